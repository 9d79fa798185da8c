"""An ONNX Runtime provider, behind a worker process."""

import atexit
import platform
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray
from onnx import TensorProto, helper

from ..errors import BadInput, Unavailable
from . import wine, worker
from .process import Died, Process, Raised, TimedOut

Feed = dict[str, NDArray[Any]]
SECONDS_PER_GRAPH = 60
SECONDS_PER_FILE = 1800
PROVIDERS = {"directml": worker.DIRECTML, "cpu": worker.CPU}


class Job(NamedTuple):
    model: bytes | str  # serialized, or a path
    feeds: list[Feed]
    graph_fusion: bool = False


@dataclass
class Run:
    """What came of a job. If it failed, `stage` is where: load, run, crash or timeout."""

    stage: str
    error: str = ""
    outputs: list[Feed] = field(default_factory=list)
    placement: list[tuple[bool, str, str]] = field(default_factory=list)  # on the provider?, node name, operator

    @property
    def lacks_kernel(self) -> bool:
        return bool(
            re.search(
                r"NOT_IMPLEMENTED|Could not find an implementation|Failed to find kernel|Provider type for", self.error
            )
        )

    @property
    def lacks_operator(self) -> bool:
        return bool(
            re.search(r"not a registered function/op|No Op registered|official(ly)? released|IR version", self.error)
        )

    @property
    def reason(self) -> str:
        """The error, without the source locations that ONNX Runtime puts in front."""
        text = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(self.error.split()))
        return re.sub(r"\S+\.(cc|h|cpp)[:(]\d+\S* (\S+ )?(\S+::.*?\)( const)? )?", "", text)[:400]


class Runtime:
    def __init__(self, name: str) -> None:
        self.name, self.provider = name, PROVIDERS.get(name, name)
        self.graph_fusion_modes = (False, True) if self.provider == worker.DIRECTML else (False,)
        under_wine = self.provider == worker.DIRECTML and sys.platform != "win32"
        python = wine.python() if under_wine else [sys.executable]
        script = str(Path(worker.__file__).resolve())
        self._process = Process([*python, "-P", script], wine.environment if under_wine else dict)
        atexit.register(self._process.close)
        try:
            about = self._process.call("describe", self.provider, seconds=SECONDS_PER_GRAPH)
        except (Died, Raised) as error:
            raise Unavailable(f"runtime {name} does not start: {error}") from error
        if self.provider not in about["providers"]:
            offered = ", ".join(about["providers"])
            raise Unavailable(f"runtime {name} is not in this ONNX Runtime, which offers {offered}")
        self.version: str = about["version"]
        self.device: str = about["device"] or platform.processor() or platform.machine()
        if under_wine:
            self.device += " (Wine, lavapipe: a software device)"
        self._probe()

    def run(self, jobs: Sequence[Job]) -> list[Run]:
        runs: list[Run] = []
        step = len(jobs)
        while rest := [tuple(job) for job in jobs[len(runs) :][:step]]:
            seconds = SECONDS_PER_FILE if isinstance(rest[0][0], str) else SECONDS_PER_GRAPH + len(rest)
            try:
                runs += [Run(**result) for result in self._process.call("run", self.provider, rest, seconds=seconds)]
            except Died as death:
                if len(rest) == 1:
                    runs.append(Run("timeout" if isinstance(death, TimedOut) else "crash", str(death)))
                step = 1
                continue
            # After a failure on the device, DirectML's later sessions crash, hang or give wrong numbers.
            last = runs[-1]
            if last.error and self.provider != worker.CPU and not (last.lacks_kernel or last.lacks_operator):
                self._process.kill()
        return runs

    def _probe(self) -> None:
        """A provider can be listed and still have no device, and ONNX Runtime then falls back to the CPU."""
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [2]) for name in "xy")
        graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "probe", [x], [y])
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])
        [run] = self.run([Job(model.SerializeToString(), [])])
        if not any(here for here, _, _ in run.placement):
            raise Unavailable(f"runtime {self.name} has no device: {run.reason or 'it fell back to the CPU'}")


def canonical(name: str) -> str:
    """The one name of a runtime that may also be called by its provider."""
    if name.lower() in PROVIDERS:
        return name.lower()
    short = {provider: short for short, provider in PROVIDERS.items()}
    if name in short or name.endswith("ExecutionProvider"):
        return short.get(name, name)
    import onnxruntime

    for provider in onnxruntime.get_all_providers():
        if provider.lower() == f"{name.lower()}executionprovider":
            return str(short.get(provider, provider))
    raise BadInput(f"unknown runtime {name!r}; use directml, cpu or the name of an ONNX Runtime provider")


@cache
def runtime(name: str) -> Runtime:
    """This process's instance of a runtime. Raises Unavailable."""
    return Runtime(name)


def select(requested: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """The runtimes to use, and why each default one that is left out cannot run."""
    if requested:
        return [runtime(name).name for name in dict.fromkeys(map(canonical, requested))], {}
    usable, absent = [], {}
    for name in PROVIDERS:
        try:
            usable.append(runtime(name).name)
        except Unavailable as error:
            absent[name] = str(error)
    return usable, absent
