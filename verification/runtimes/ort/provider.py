"""An ONNX Runtime provider, behind a worker process."""

import copy
import math
import platform
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import ExternalDataInfo

from ...base.errors import BeyondLimit, NoDevice, Unavailable
from ...base.scratch import scratch_folder
from ...model.model import BINARY, SMALL, Array, Feed, Model, format_of
from .. import worker
from ..known_faults import KnownFault, of_version
from ..process import Died, Process, Raised
from ..runtime import Execution, Failure, Job, Optimizing, Placement, Runtime
from .backend import Backend, Launch
from .caches import caches
from .faults import CPU_FAULTS
from .passes import with_rules
from .saturation import EXAMPLE_RESULT, SATURATION_FAULTS

SECONDS_PER_GRAPH = 60
SECONDS_PER_STEP = 600  # of a whole model, perhaps on a software device
LARGE_GRAPH = 1 << 23  # bytes, beyond which it gets the time of a file
SECONDS_PER_FILE = 24 * 3600  # the command's own limit comes first
WORKER = "-P", str(Path(worker.__file__).resolve())
PROBE = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> g (float[2] x) => (float[2] y) {y = Relu(x)}')
CPU = Backend("cpu", "The CPU provider", "CPUExecutionProvider", faults=CPU_FAULTS)
NO_KERNEL = "NOT_IMPLEMENTED|Could not find an implementation|Failed to find kernel|Provider type for"
NO_OPERATOR = "not a registered function/op|No Op registered|official(ly)? released|IR version"
NO_STRING_VALUES = "OrtValues is currently only supported from non-string"
NO_MEMORY = "bad.alloc|Failed to allocate memory|^MemoryError|Unable to allocate"


class Provider:
    shares_sessions = shares_caches = is_isolated = False

    def __init__(self, name: str, backend: Backend, cpu: Callable[[], Runtime]) -> None:
        """`name` may end in @ and the Python that is to run it."""
        self.name, self.backend, self._cpu = name, backend, cpu
        self.modes, self.uncompiled = tuple(backend.modes), next(iter(backend.modes.values()))
        *earlier, last = backend.launches(name.partition("@")[2])
        for launch in earlier:
            with suppress(NoDevice):
                self._start(launch)
                break
        else:
            self._start(last)
        self.known_faults = of_version(backend.faults, self.version)
        if self._is_cpu and self._saturates():
            self.known_faults += SATURATION_FAULTS

    @property
    def _is_cpu(self) -> bool:
        return self.backend is CPU

    @property
    def fallback_faults(self) -> tuple[KnownFault, ...]:
        """Saturation belongs to the processor, so the CPU provider of any build shows whether it is there."""
        if self._is_cpu:
            return ()
        saturating = (fault for fault in self._cpu().known_faults if fault in SATURATION_FAULTS)
        return *of_version(CPU_FAULTS, self.version), *saturating

    def _saturates(self) -> bool:
        [run] = self.run([Job(SATURATION_FAULTS[0].shown_by()[0], [{}])])
        return any(outputs["y"].item() != EXAMPLE_RESULT for outputs in run.outputs)

    def _start(self, launch: Launch) -> None:
        self._process = Process([*launch.python, *WORKER], launch.environment)
        try:
            about = self._describe()
        except BaseException:
            self.close()
            raise
        self.version: str = about["version"]
        device = about["device"] or platform.processor() or platform.machine()
        self.device: str = f"{device} ({launch.remark})" if launch.remark else device

    def _describe(self) -> Any:
        backend, unusable = self.backend, NoDevice if self.backend.set_up else Unavailable
        advice = f"; add one with: fusecheck setup {backend.name}" if backend.set_up else ""
        try:
            about = self._process.call("describe", backend.provider, backend.plugin, seconds=SECONDS_PER_GRAPH)
        except (Died, Raised) as error:
            raise unusable(f"runtime {self.name} does not start: {error}") from error
        if not about["provider"]:
            adding = f"; add it with: pip install {backend.package}" if backend.package else ""
            offered = ", ".join(about["providers"])
            raise Unavailable(f"runtime {self.name} is not in this ONNX Runtime, which offers {offered}{adding}")
        if not (about["places"] or self._is_cpu):
            raise Unavailable(f"runtime {self.name} needs ONNX Runtime 1.24 or later, which tells where each node ran")
        self._access = about["provider"], about["plugin"], dict(backend.options), backend.memory
        # A provider can be listed and still have no device, and ONNX Runtime then falls back to the CPU.
        [probe] = self.run([Job(Model(PROBE), [], self.modes[0])])
        if not any(node.on_device for node in probe.placement):
            raise unusable(f"runtime {self.name} has no device: {probe.reason or 'it fell back to the CPU'}{advice}")
        return about

    def _keep_device(self) -> None:
        if self._access[1]:
            anchor = b"" if self.is_isolated else PROBE.SerializeToString()
            with suppress(Raised):
                self._process.call("keep_device", self._access, anchor, seconds=SECONDS_PER_GRAPH)

    @cached_property
    def operators(self) -> frozenset[str]:
        with suppress(Died, Raised):
            return frozenset(self._process.call("operators", self._access[0], seconds=SECONDS_PER_GRAPH))
        return frozenset()

    @cached_property
    def always_compiles(self) -> bool:
        with scratch_folder() as folder:
            [run] = self.run([Job(Model(PROBE), [], self.modes[0], Optimizing(saved=str(folder / "probe.onnx")))])
        return "compiled nodes" in run.reason

    @cached_property
    def passes(self) -> list[str]:
        try:
            logged = self._process.call(
                "transformers", self._access, PROBE.SerializeToString(), seconds=SECONDS_PER_GRAPH
            )
        except (Died, Raised):
            logged = []
        return with_rules(logged)

    def run(self, jobs: Sequence[Job]) -> list[Execution]:
        messages = [self._message(job) for job in jobs]
        done: list[Execution] = []
        step = len(jobs)
        while rest := messages[len(done) :][:step]:
            large = any(isinstance(source, str) or len(source) > LARGE_GRAPH or weights for source, *_, weights in rest)
            seconds = SECONDS_PER_FILE if large else SECONDS_PER_GRAPH + len(rest)
            try:
                self._keep_device()
                done += map(_execution, self._process.call("run", self._access, rest, seconds=seconds))
            except Died as death:
                if len(rest) == 1:
                    done.append(Execution(Failure.CRASH, str(death)))
                step = 1
                continue
            # After a failure on a device, later sessions may crash, hang or give wrong numbers.
            if done[-1].failure in (Failure.LOAD, Failure.RUN) and not self._is_cpu:
                self._process.kill()
        return done

    def _message(self, job: Job) -> tuple[Any, ...]:
        entries = dict(self.backend.modes[job.mode or self.modes[-1]])
        # Packing would read all weights, and pays only over many runs.
        entries["session.disable_prepacking"] = str(int(not job.feeds))
        if job.in_place and job.model.folder:
            entries[worker.WEIGHTS_FOLDER] = str(Path(job.model.folder).absolute())
            source: bytes | str = job.model.proto.SerializeToString()
            weights = worker.Weights()
        else:
            source, weights = _source(job.model)
        feeds = [{name: _packed(array) for name, array in feed.items()} for feed in job.feeds]
        shared = {c.present: c.past for c in caches(job.model) if c.can_share} if self.shares_caches else {}
        entries.update(job.optimizing.entries if job.optimizing else ())
        return source, feeds, shared, entries, job.optimizing and job.optimizing[:-1], weights

    def run_together(self, jobs: Sequence[Job]) -> list[Execution]:
        return self.run(jobs)

    @contextmanager
    def holding(self, jobs: Sequence[Job]) -> Iterator[Callable[[Feed], list[Execution]]]:
        def hold(held: Sequence[Job]) -> None:
            with suppress(Died, Raised):
                self._keep_device()
                messages = [self._message(job._replace(feeds=[])) for job in held]
                self._process.call("hold", self._access, messages, seconds=SECONDS_PER_FILE)

        def run(feed: Feed, first: int = 0, count: int = len(jobs)) -> list[Execution]:
            accepted = (job.model.accepted(feed) for job in jobs[first : first + count])
            feeds = [{name: _packed(array) for name, array in each.items()} for each in accepted]
            try:
                results = self._process.call("run_held", first, feeds, seconds=SECONDS_PER_STEP * count)
            except (Died, Raised, MemoryError) as error:
                if not self._process.is_running:
                    hold(jobs)
                if count == 1:
                    return [Execution(Failure.RUN, str(error))]
                [alone] = run(feed, first, 1)  # to see which is to blame
                return [alone, *([] if alone.failure else run(feed, first + 1, count - 1))]
            return [
                Execution(Failure.RUN, each) if isinstance(each, str) else Execution(outputs=[_unpacked(each)])
                for each in results
            ]

        hold(jobs)
        try:
            yield run
        finally:
            if self._process.is_running:
                hold([])

    def sharing_caches(self) -> Runtime:
        twin = copy.copy(self)
        twin.shares_caches = True
        vars(twin).pop("_isolated", None)
        return twin

    def isolated(self) -> Runtime:
        return self._isolated if self._access[1] and not self.is_isolated else self

    @cached_property
    def _isolated(self) -> Runtime:
        twin = copy.copy(self)
        twin.is_isolated = True
        return twin

    def rejects(self, model: Model) -> str:
        return ""

    def known_failure(self, model: Model) -> str:
        return ""

    def known_whim(self, job: Job) -> str:
        return ""

    def ignored_inputs(self, job: Job, execution: Execution) -> set[str]:
        return set()

    def arbiter(self) -> Runtime | None:
        return None if self._is_cpu else self._cpu()

    def close(self) -> None:
        self._process.close()


def _source(model: Model) -> tuple[bytes | str, worker.Weights]:
    """The worker may have been started in another folder. It reads the large weights of a derived model itself."""
    if model.path and format_of(model.path) == BINARY:
        return str(model.path.absolute()), {}
    weights: worker.Weights = {}
    if model.folder:
        for tensor in model.proto.graph.initializer:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
            if tensor.data_location == TensorProto.EXTERNAL and math.prod(tensor.dims) > SMALL and dtype.isbuiltin == 1:
                place = ExternalDataInfo(tensor)
                file = Path(model.folder, place.location).absolute()
                weights[tensor.name] = str(file), place.offset or 0, dtype.str, tuple(tensor.dims)
    return model.with_weights(weights).SerializeToString(), weights


def _packed(array: Array) -> Array | worker.Packed:
    if array.dtype.isbuiltin == 1 or not any(name in array.dtype.name for name in worker.BEYOND_NUMPY):
        return array
    tensor = numpy_helper.from_array(array)
    return tensor.data_type, array.shape, tensor.raw_data


def _unpacked(outputs: dict[str, Any]) -> Feed:
    def array(code: int, shape: tuple[int, ...], content: bytes) -> Array:
        return numpy_helper.to_array(TensorProto(data_type=code, dims=shape, raw_data=content))

    return {name: array(*y) if isinstance(y, tuple) else y for name, y in outputs.items()}


def _execution(result: dict[str, Any]) -> Execution:
    placement = [Placement(*node) for node in result.get("placement", ())]
    if "error" not in result:
        return Execution(outputs=[*map(_unpacked, result["outputs"])], placement=placement)
    error = " ".join(result["error"].split())
    if re.search(NO_MEMORY, error):
        raise MemoryError(error)
    if NO_STRING_VALUES in error:
        raise BeyondLimit(
            "ONNX Runtime's Python API cannot give strings to a model that returns a type which NumPy lacks"
        )
    missing = (
        f
        for words, f in ((NO_KERNEL, Failure.NO_KERNEL), (NO_OPERATOR, Failure.NO_OPERATOR))
        if re.search(words, error)
    )
    # ONNX Runtime puts its status and its source locations in front.
    reason = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", error)
    reason = re.sub(r"\S+\.(cc|h|cpp)[:(]\d+\S* (\S+ )?(\S+::.*?\)( const)? )?", "", reason)[:400]
    return Execution(next(missing, Failure.RUN if "placement" in result else Failure.LOAD), reason, [], placement)
