"""Runs the whole result once. Its regions answer for the numbers, since no bound stays sharp."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fusecheck.fusions.ir.external_data import stored_length

from ...model import traverse
from ...model.model import Array, Model
from ...runtimes.runtime import Execution, Job, Runtime
from ..finding import Kind
from ..pair import Pair
from .compare import device
from .compare.device import Measurement
from .compare.gaps import loss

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
        first = replace(pair, feeds=feeds)
        found = device.refused(loader, first, result) or device.failure(loader, first, run(pair.before), result)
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
