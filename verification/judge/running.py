"""Question 5 for a whole model: runs its regions in batches, and the result itself once."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from onnx import helper

from ..model import walking
from ..model.model import Model
from ..runtimes.runtime import Execution, Job, Runtime
from . import device
from .comparison import loss
from .device import Measurement
from .meaning import Meaning
from .pair import Pair
from .traces import Traces

BATCH_ELEMENTS = 1 << 20
MOST_RUN_BYTES = 2 << 30
FAR_OFF = 0.25  # of an output's size
Receiver = Callable[[Runtime, Measurement], None]


class Batches:
    """Regions share sessions, as far as their tensors may stay in memory."""

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self.runtimes, self.elements = runtimes, 0
        self.waiting: list[tuple[Pair, Meaning, Receiver]] = []

    def add(self, pair: Pair, meaning: Meaning, receiver: Receiver) -> None:
        self.waiting.append((pair, meaning, receiver))
        self.elements += sum(array.size for feed in pair.feeds for array in feed.values())
        self.elements += sum(tensor.value.size for truth, _ in meaning.truths for tensor in truth.values())
        self.elements += sum(math.prod(tensor.dims) for tensor in pair.after.proto.graph.initializer) // 4
        if self.elements > BATCH_ELEMENTS:
            self.run()

    def run(self) -> None:
        waiting, self.waiting, self.elements = self.waiting, [], 0
        for runtime in self.runtimes if waiting else ():
            found = device.measure(runtime, [(pair, meaning) for pair, meaning, _ in waiting])
            for (*_, receiver), measurement in zip(waiting, found, strict=True):
                receiver(runtime, measurement)


def is_too_large(model: Model) -> bool:
    sizes = (
        math.prod(t.dims) * helper.tensor_dtype_to_np_dtype(t.data_type).itemsize for t in walking.tensors(model.proto)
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
        return device.failure(loader, replace(pair, feeds=feeds), run(pair.before), result)
    on_cpu = sorted({node.operator for node in result.placement if not node.on_device}) if feeds else []
    if feeds and on_cpu and not any(node.on_device for node in result.placement):
        return Measurement(f"{', '.join(on_cpu)} fell back to the CPU", on_cpu=on_cpu)
    if far := {name: share for name, share in off(result).items() if share > FAR_OFF * (1 + pair.lossy)}:
        original = off(run(pair.before))
        if names := [name for name, share in far.items() if share > 4 * original.get(name, 0)]:
            return Measurement(f"as a whole it gives {names[0]!r} far from the truth", on_cpu=on_cpu)
    return Measurement(on_cpu=on_cpu)
