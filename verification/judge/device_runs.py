"""Question 5 for a whole model: runs its regions in batches, and the result itself once."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from ..compare import device
from ..compare.device import Measurement
from ..compare.finding import Finding, Kind
from ..compare.pair import Pair
from ..compare.tolerance import loss
from ..model import traverse
from ..model.model import Model
from ..regions.refine import RegionVerdict
from ..regions.regions import Region
from ..regions.traces import Traces
from ..runtimes.runtime import Execution, Job, Runtime
from .judgement import CheckReport, Exhibit, RegionResult, RegionStatus

BATCH_ELEMENTS = 1 << 20
MOST_RUN_BYTES = 2 << 30
FAR_OFF = 0.25  # of an output's size


class Running:
    """Fills in the report. Regions share sessions, as far as their tensors may stay in memory."""

    def __init__(self, runtimes: Sequence[Runtime], pair: Pair, traces: Traces, report: CheckReport) -> None:
        self.runtimes, self.pair, self.traces, self.report = runtimes, pair, traces, report
        self._waiting: list[tuple[Pair, RegionVerdict, RegionResult]] = []
        self._elements = 0
        self._failures: dict[str, tuple[Region, RegionResult, Measurement]] = {}  # the first on each runtime

    def add(self, settled: RegionVerdict, result: RegionResult) -> None:
        if not (settled.pair and settled.equivalence.truths):
            return
        self._waiting.append((settled.pair, settled, result))
        arrays = [array for feed in settled.pair.feeds for array in feed.values()]
        arrays += [tensor.value for truth, _ in settled.equivalence.truths for tensor in truth.values()]
        self._elements += sum(array.size for array in arrays)
        if self._elements > BATCH_ELEMENTS:
            self._run()

    def finish(self) -> None:
        """A region that fails to load or run is to blame only where the whole does too, and the original does not."""
        self._run()
        if too_large := is_too_large(self.pair.after):
            self.report.notes.append("The result is over 2 GB, so its regions were run, and the whole only loaded.")
        for runtime in self.runtimes:
            self.report.runtimes[runtime.name].add(whole := run_whole(runtime, self.pair, self.traces))
            self.report.whole_on += [] if whole.not_run else [runtime.name]
            if runtime.name in self._failures and (whole.failed or too_large):
                self._blame(*self._failures[runtime.name])
            elif whole.fault and whole.fault not in self.report.findings:
                self.report.findings.append(whole.fault)

    def _run(self) -> None:
        waiting, self._waiting, self._elements = self._waiting, [], 0
        for runtime in self.runtimes if waiting else ():
            measured = device.measure(
                runtime, [(pair, settled.equivalence) for pair, settled, _ in waiting], lazy_original=True
            )
            for (_, settled, result), found in zip(waiting, measured, strict=True):
                self.report.runtimes[runtime.name].add(found)
                if found.not_run:
                    result.not_run[runtime.name] = found.not_run
                else:
                    result.ratios[runtime.name] = found.ratio
                if found.failed:
                    self._failures.setdefault(runtime.name, (settled.region, result, found))
                if found.fault and (found.fault.known or not found.failed):
                    self._blame(settled.region, result, found)

    def _blame(self, region: Region, result: RegionResult, found: Measurement) -> None:
        """Regions of one kind share a finding."""
        assert found.fault
        report, fault = (
            self.report,
            replace(found.fault, symptom=found.fault.symptom if found.fault.known else result.kind),
        )
        if not fault.known:
            result.status, result.reason = RegionStatus.FAULTY, region.worded(fault.message)
        if all((other.symptom, other.runtime) != (fault.symptom, fault.runtime) for other in report.findings):
            fault = replace(fault, message=f"{region.worded(fault.message)} Its nodes: {', '.join(result.after)}.")
            report.findings.append(fault)
            if not (fault.known or report.exhibit):
                report.exhibit = Exhibit(fault, *region.models, region.feed(found.feed), self.pair.feeds[found.feed])


def is_too_large(model: Model) -> bool:
    sizes = (
        math.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in traverse.tensors(model.proto)
    )
    return sum(sizes) > MOST_RUN_BYTES


def run_whole(runtime: Runtime, pair: Pair, traces: Traces) -> Measurement:
    """Its regions answer for the numbers. This shows that it loads and runs, and that nothing is far off.

    A model that would not fit where its regions do is only loaded, and only by the runtime that arbitrates.
    """
    feeds = [] if is_too_large(pair.after) else pair.feeds[:1]
    loader = runtime if feeds else runtime.arbiter() or runtime

    def run(model: Model) -> Execution:
        return loader.run([Job(model, [*map(model.accepted, feeds)], loader.modes[-1])])[0]

    def off(execution: Execution) -> dict[str, float]:
        outputs = execution.outputs[0] if execution.outputs else {}
        found = {
            name: (truth, np.asarray(outputs[name])) for name, truth in traces.outputs(0).items() if name in outputs
        }
        return {
            name: loss(a, b) if a.shape == b.shape else np.inf for name, (a, b) in found.items() if a.dtype.kind == "f"
        }

    if (result := run(pair.after)).failure:
        found = device.failure(loader, replace(pair, feeds=feeds), run(pair.before), result)
        if found.fault and (cause := loader.known_failure(pair.after)):
            message = f"On {loader.name} {loader.version}, {cause}. {found.fault.message}"
            found.fault = Finding(Kind.KERNEL, message, cause, loader.name, known_in="a session")
        return found
    on_cpu = sorted({node.operator for node in result.placement if not node.on_device}) if feeds else []
    if feeds and on_cpu and not any(node.on_device for node in result.placement):
        return Measurement(f"{', '.join(on_cpu)} fell back to the CPU", on_cpu=on_cpu)
    if far := {name: share for name, share in off(result).items() if share > FAR_OFF * (1 + pair.lossy)}:
        original = off(run(pair.before))
        if names := [name for name, share in far.items() if share > 4 * original.get(name, 0)]:
            return Measurement(f"as a whole it gives {names[0]!r} far from the truth", on_cpu=on_cpu)
    return Measurement(on_cpu=on_cpu)
