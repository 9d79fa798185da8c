"""ONNX Runtime's DirectML provider, with its quirks. On Linux it runs under Wine."""

import sys
from collections.abc import Iterable, Sequence

import numpy as np

from ...model.model import Model
from ...model.traverse import reads
from ..ort.backend import Backend, Launch, SetUp, directly
from ..ort.provider import Provider
from ..runtime import Execution, Job
from .faults import DIRECTML_FAULTS
from .install import install, require_system
from .packing import run_packed
from .wine import Wine

FUSION_OFF, FUSION_ON = "graph fusion off", "graph fusion on"


class DirectML(Provider):
    shares_sessions = True

    def run_together(self, jobs: Sequence[Job]) -> list[Execution]:
        return run_packed(self, jobs)

    def rejects(self, model: Model) -> str:
        return "DirectML rejects a Reshape with allowzero" if model.has_allowzero else ""

    def known_failure(self, model: Model) -> str:
        nodes = model.proto.graph.node
        read = {*model.outputs, *(name for node in nodes for name in reads(node))}
        dead = any(read.isdisjoint(node.output) for node in nodes)
        return "graph fusion fails on a node whose result nothing reads" if dead else ""

    def known_whim(self, job: Job) -> str:
        is_empty = any(not array.size for feed in job.feeds for array in feed.values())
        return "a Loop over empty tensors ends early at times" if is_empty and "Loop" in job.model.operators else ""

    def ignored_inputs(self, job: Job, execution: Execution) -> set[str]:
        """Graph fusion freezes the overridable initializers of nodes with static shapes."""
        overridden = {name for feed in job.feeds for name in feed if name in job.model.overridable}
        if execution.failure or not overridden:
            return set()
        without = [{name: feed[name] for name in feed.keys() - overridden} for feed in job.feeds]
        [again] = self.run([Job(job.model, without, FUSION_ON)])
        outputs = zip(execution.outputs, again.outputs, strict=False)
        same = all(np.asarray(a[name]).tobytes() == np.asarray(b[name]).tobytes() for a, b in outputs for name in a)
        return overridden if same and not again.failure else set()


def _launches(python: str) -> Iterable[Launch]:
    if sys.platform == "win32":
        return directly(python)
    wine = Wine()
    return [Launch(wine.python(python), wine.environment, "Wine, lavapipe: a software device")]


DIRECTML = Backend(
    "directml",
    "DirectML",
    "DmlExecutionProvider",
    package="onnxruntime-directml",
    options={"device_id": 0},  # without a number it looks for adapters through DXCore, which Wine lacks
    modes={FUSION_OFF: {"ep.dml.disable_graph_fusion": "1"}, FUSION_ON: {}},
    memory="dml",
    faults=DIRECTML_FAULTS,
    launches=_launches,
    set_up=None if sys.platform == "win32" else SetUp(require_system, install),
    runtime=DirectML,
)
