"""Auditing: pretrained models on DirectML, and the time against one bare session and run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
from measuring import FUSECHECK, best, header, row, run
from pretrained import exported_language_model, minilm, resnet, whisper_encoder

from fusecheck.verification.runtimes.directml.wine import Wine

BARE = """
import sys, numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.enable_mem_pattern = False
session = onnxruntime.InferenceSession(sys.argv[1], options, [("DmlExecutionProvider", {"device_id": 0})])
session.run(None, dict(numpy.load(sys.argv[2])))
"""


def inputs_for(model: Path, folder: Path) -> Path:
    random, feed = np.random.default_rng(0), {}
    ids = random.integers(1000, 20000, (2, 128))
    text = {"input_ids": ids, "attention_mask": (np.arange(128) < [[128], [100]]) * 1, "token_type_ids": 0 * ids}
    for entry in onnx.load(model).graph.input:
        shape = [dim.dim_value for dim in entry.type.tensor_type.shape.dim]
        feed[entry.name] = text[entry.name] if entry.name in text else random.standard_normal(shape, np.float32)
    np.savez(path := folder / "inputs.npz", **feed)
    return path


def bare(model: Path, inputs: Path) -> None:
    python, environment = ([sys.executable], {}) if sys.platform == "win32" else (Wine().python(), Wine().environment())
    subprocess.run(
        [*python, "-c", BARE, model, inputs], env=os.environ | environment, input=b"", capture_output=True, check=True
    )


def audited(title: str, model: Path, folder: Path) -> None:
    start, path = time.perf_counter(), folder / "report.json"
    subprocess.run(
        [FUSECHECK, "audit", model, "--inputs", inputs_for(model, folder), "--json", path], capture_output=True
    )
    seconds, report = time.perf_counter() - start, json.loads(path.read_bytes())
    nodes = report["runtimes"]["directml"]["nodes"]
    ratios = [node["ratio"] for node in nodes if node["ratio"] is not None]
    found = "; ".join(
        f"{', '.join(f['operators'])} {'fails' if f['fails'] else 'is wrong'}" for f in report["findings"]
    )
    masked = f"{max(node['masked'] for node in nodes):.1%}"
    row(
        title,
        found or report["verdict"],
        f"{len(ratios)} of {len(nodes)}",
        f"{max(ratios):.2g}",
        masked,
        f"{seconds:.0f} s",
    )


def chain(folder: Path, nodes: int) -> Path:
    """Layers of MatMul, bias, Gelu and LayerNormalization, of width 16."""
    random, layers = np.random.default_rng(0), range(nodes // 4)
    layer = "m{0} = MatMul(x{0}, w{0}) a{0} = Add(m{0}, b{0}) u{0} = Gelu(a{0}) x{1} = LayerNormalization(u{0}, g{0})"
    body = " ".join(layer.format(n, n + 1) for n in layers)
    graph = onnx.parser.parse_graph(f"g (float[1, 4, 16] x0) => (float[1, 4, 16] x{len(layers)}) {{{body}}}")
    for n in layers:
        for name, mean, shape in ("w", 0, (16, 16)), ("b", 0, 16), ("g", 1, 16):
            graph.initializer.append(
                onnx.numpy_helper.from_array(random.normal(mean, 0.2, shape).astype("f4"), f"{name}{n}")
            )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, path := folder / f"chain-{nodes}.onnx")
    return path


def scaling(folder: Path) -> None:
    def auditing(nodes: int) -> Callable[[], object]:
        return partial(
            subprocess.run, [FUSECHECK, "audit", chain(folder, nodes), "--runtime", "cpu"], capture_output=True
        )

    small, large = best(auditing(1_000), auditing(10_000), rounds=1)
    row("An audit of 10,000 nodes", f"{large:.0f} s", f"1,000 nodes, {small:.1f} s", f"{large / small:.1f}× the time")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        header()
        scaling(folder)
        model, inputs = minilm(), inputs_for(minilm(), folder)
        ours, theirs = best(
            lambda: run(FUSECHECK, "audit", model, "--inputs", inputs), lambda: bare(model, inputs), rounds=2
        )
        row(
            "An audit of MiniLM",
            f"{ours:.1f} s",
            f"one bare session and run, {theirs:.1f} s",
            f"{ours / theirs:.1f}× the time",
        )
        print()
        header(("Model", "Result", "Nodes measured", "Worst error over bound", "Most masked in a node", "Time"))
        audited("all-MiniLM-L6-v2", model, folder)
        audited("distilgpt2", exported_language_model("distilbert/distilgpt2", folder), folder)
        audited("ResNet-18", resnet(folder), folder)
        audited("Whisper-tiny's encoder", whisper_encoder(folder), folder)
