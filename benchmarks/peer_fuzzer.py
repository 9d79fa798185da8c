"""NNSmith on ONNX Runtime, with a process on each core, and the passes that its reports lead to."""

import os
import pickle
import runpy
import subprocess
import sys
from collections import Counter
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
import onnxruntime
from measuring import header, row

from fusecheck.verification.campaign.search.shrink import blamed_pass
from fusecheck.verification.subjects.passes import of_ort

LEVELS = onnxruntime.GraphOptimizationLevel


def fuzz(folder: Path, seconds: int) -> None:
    def start(name: str, seed: int, time: int) -> subprocess.Popen[bytes]:
        options = f"fuzz.time={time}s", f"fuzz.seed={seed}", f"fuzz.root={name}"
        command = [sys.executable, __file__, "model.type=onnx", "backend.type=onnxruntime", *options]
        with (folder / f"{name}.log").open("wb") as log:
            return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    folder.mkdir(parents=True)
    start("warm-up", 0, 1).wait()  # it first tries which operators the runtime has
    for process in [start(f"run-{core}", core, seconds) for core in range(os.cpu_count() or 1)]:
        process.wait()


def blamed(report: Path) -> str:
    """NNSmith compares with PyTorch, so a report is the optimizer's only if the model is right without it."""
    feed = pickle.loads((report / "oracle.pkl").read_bytes())["input"]

    def run(level: LEVELS, without: list[str]) -> list[np.ndarray] | None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level, options.log_severity_level = level, 4
        try:
            session = onnxruntime.InferenceSession(report / "model.onnx", options, disabled_optimizers=set(without))
            return session.run(None, {entry.name: feed[entry.name] for entry in session.get_inputs()})
        except Exception:
            return None

    def fails(without: list[str]) -> bool:
        found = run(LEVELS.ORT_ENABLE_ALL, without)
        return found is None or not all(
            a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3, equal_nan=True)  # NNSmith's own tolerance
            for a, b in zip(found, plain, strict=True)
        )

    if (plain := run(LEVELS.ORT_DISABLE_ALL, [])) is None or not fails([]):
        return ""
    return blamed_pass(of_ort(), fails) or "no pass that can be switched off"


def compare(folder: Path, seconds: int) -> None:
    if not find_spec("nnsmith"):
        print("\nNNSmith is not installed, so `ort` has no peer.\n")
        return
    if not folder.exists():
        fuzz(folder, seconds)
    passes = Counter(blamed(model.parent) for model in sorted(folder.glob("run-*/bug-*/model.onnx")))
    print()
    header(["NNSmith's reports on `ort`", "Cause"])
    for name, count in passes.most_common():
        row(count, name or "not the optimizer")
    print()


if __name__ == "__main__":
    import torch

    # NNSmith 0.1.0 was written for an older onnx, and for the TorchScript exporter.
    onnx._serialize = onnx.ModelProto.SerializeToString
    torch.onnx.export = partial(torch.onnx.export, dynamo=False)
    runpy.run_module("nnsmith.cli.fuzz", run_name="__main__")
