"""ONNX Runtime's DirectML provider, with its quirks. On Linux it runs under Wine."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...model.model import Model
from ...model.traverse import reads
from .. import worker
from ..known_faults import of_version
from ..ort.provider import WORKER, Provider
from ..process import Process
from ..runtime import Execution, Job, Runtime
from .faults import DIRECTML_FAULTS
from .packing import run_packed
from .wine import Wine

FUSION_OFF, FUSION_ON = "graph fusion off", "graph fusion on"


class DirectML(Provider):
    modes: tuple[str, ...] = FUSION_OFF, FUSION_ON
    shares_sessions = True

    def __init__(self, cpu: Callable[[], Runtime]) -> None:
        wine = None if sys.platform == "win32" else Wine()
        process = Process([*wine.python(), *WORKER], wine.environment) if wine else None
        super().__init__("directml", worker.DIRECTML, cpu, process)
        self.known_faults = of_version(DIRECTML_FAULTS, self.version)
        if wine:
            self.device += " (Wine, lavapipe: a software device)"

    def settings(self, mode: str) -> tuple[dict[str, Any], dict[str, str]]:
        # Without a device number, DirectML looks for adapters through DXCore, which Wine lacks.
        return {"device_id": 0}, {"ep.dml.disable_graph_fusion": "0" if mode == FUSION_ON else "1"}

    def run_together(self, jobs: Sequence[Job]) -> list[Execution]:
        return run_packed(self, jobs)

    def rejects(self, model: Model) -> str:
        return "DirectML rejects a Reshape with allowzero" if model.has_allowzero else ""

    def known_failure(self, model: Model) -> str:
        nodes = model.proto.graph.node
        read = {*model.outputs, *(name for node in nodes for name in reads(node))}
        dead = any(read.isdisjoint(node.output) for node in nodes)
        return "graph fusion fails on a node whose result nothing reads" if dead else ""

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
