"""Runs the whole result once, and measures its loss. Its regions answer for the numbers, since no bound stays sharp."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from fusecheck.fusions.ir.external_data import stored_length

from ..compare import device
from ..compare.device import Measurement
from ..compare.device_bound import LARGEST_RATIO
from ..compare.finding import Difference, Finding, Kind, Measure, differing
from ..compare.pair import Pair
from ..compare.tolerance import largest_gap, loss
from ..model import traverse
from ..model.model import Array, Model
from ..reference.evaluator import Evaluation
from ..reference.modes import RoundedPerNode
from ..regions.traces import Traces
from ..runtimes.runtime import Execution, Job, Runtime

MOST_RUN_BYTES = 2 << 30
FAR_OFF = 0.25  # of an output's size. Float16 loses a few percent through a deep model, and garbage about all of it
WORSE_THAN_ORIGINAL = 4  # times, since a model may be so ill-conditioned that the original is far off too


def is_too_large(model: Model) -> bool:
    tensors = (tensor for tensor in traverse.tensors(model.proto) if tensor.data_type != tensor.STRING)
    return sum(map(stored_length, tensors)) > MOST_RUN_BYTES


def run_whole(runtime: Runtime, pair: Pair, truths: Mapping[str, Array]) -> tuple[Measurement, int]:
    """Whether it loads and runs on the first feed with nothing far off, and how many elements were compared.

    A model that would not fit where its regions do is only loaded, and only on the CPU.
    """
    feeds = [] if is_too_large(pair.after) else pair.feeds[:1]
    loader = runtime if feeds else runtime.arbiter() or runtime

    def run(model: Model) -> Execution:
        return loader.run([Job(model, [*map(model.accepted, feeds)], loader.modes[-1])])[0]

    def losses(execution: Execution) -> dict[str, float]:
        found = {name: np.asarray(y) for outputs in execution.outputs for name, y in outputs.items() if name in truths}
        return {name: loss(truths[name], y) if truths[name].shape == y.shape else np.inf for name, y in found.items()}

    if (result := run(pair.after)).failure:
        found = device.failure(loader, replace(pair, feeds=feeds), run(pair.before), result)
        if found.finding and (cause := loader.known_failure(pair.after)):
            found.finding = replace(found.finding, kind=Kind.KERNEL, cause=cause, known_in="a session")
        return found, 0
    on_cpu = sorted({node.operator for node in result.placement if not node.on_device}) if feeds else []
    if on_cpu and not any(node.on_device for node in result.placement):
        return Measurement(f"{', '.join(on_cpu)} fell back to the CPU", on_cpu=on_cpu), 0
    lost, limit = losses(result), FAR_OFF + (pair.terms.max_loss or 0)
    if far := {name: share for name, share in lost.items() if share > limit}:
        original = losses(run(pair.before))
        if names := [name for name, share in far.items() if share > WORSE_THAN_ORIGINAL * original.get(name, 0)]:
            return Measurement(f"as a whole it gives {names[0]!r} far from the truth", on_cpu=on_cpu), 0
    return Measurement(on_cpu=on_cpu), sum(int(np.sum(truths[name] == truths[name])) for name in lost)


def measure_losses(result: Model, traces: Traces, feeds: int) -> dict[str, dict[str, float]]:
    """For each output, the most that ideal kernels lose on any feed. Raises EvaluationError and CannotJudge."""
    losses: dict[str, dict[str, float]] = {}
    for index in range(feeds):
        found = Evaluation(result, traces.feeds[index], RoundedPerNode(), traces.definitions).outputs
        for name, truth in traces.outputs(index).items():
            if name in found and truth.shape == found[name].shape:
                now = {"relative": loss(truth, found[name].value), "largest": largest_gap(truth, found[name].value)}
                losses[name] = {key: min(max(x, losses.get(name, now)[key]), LARGEST_RATIO) for key, x in now.items()}
    return losses


def beyond_limit(losses: Mapping[str, Mapping[str, float]], max_loss: float) -> Iterator[Finding]:
    for name, lost in losses.items():
        if (share := lost["relative"]) > max_loss:
            yield differing(Difference(name, Measure.LOSS, share if share < LARGEST_RATIO else np.inf, max_loss))
