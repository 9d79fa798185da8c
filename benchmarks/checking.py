"""Checking: real models after optimize_model, against two bare runs and against Polygraphy."""

import sys
import tempfile
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
from measuring import FUSECHECK, Cost, cost, header, row
from onnx import TensorProto, helper
from pretrained import exported_language_model, minilm

ROUNDS = 2
BARE = """
import sys, numpy, onnxruntime
for model in sys.argv[2:]:
    onnxruntime.InferenceSession(model).run(None, dict(numpy.load(sys.argv[1])))
"""
POLYGRAPHY = str(Path(sys.executable).with_name("polygraphy"))


def polygraphy(before: Path, after: Path, inputs: Path) -> Cost:
    """As its manual compares two models: one run saves the outputs, and another loads them."""
    loader, saved = inputs.with_name("loader.py"), inputs.with_suffix(".json")
    loader.write_text(f"import numpy\ndef load_data():\n    yield dict(numpy.load({str(inputs)!r}))\n")
    options = "--onnxrt", "--data-loader-script", loader, "--atol", 1e-2
    first = cost(POLYGRAPHY, "run", before, *options, "--save-outputs", saved)
    second = cost(POLYGRAPHY, "run", after, *options, "--load-outputs", saved)
    return Cost(first.seconds + second.seconds, max(first.megabytes, second.megabytes))


def compare(title: str, before: Path, after: Path, feed: dict) -> None:
    np.savez(inputs := after.with_suffix(".npz"), **feed)
    check = FUSECHECK, "check", before, after, "--inputs", inputs, "--runtime", "cpu", "--strict"
    rounds = [
        (cost(*check), cost(sys.executable, "-c", BARE, inputs, before, after), polygraphy(before, after, inputs))
        for _ in range(ROUNDS)
    ]
    ours, *peers = (Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True))
    ratios = (
        f"{ours.seconds / peer.seconds:.2g}× the time, {ours.megabytes / peer.megabytes:.2g}× the memory"
        for peer in peers
    )
    row(title, f"{ours.seconds:.1f} s, {ours.megabytes:.0f} MB", *ratios)


def transformer(title: str, before: Path, folder: Path, model_type: str) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(before), model_type).save_model_to_file(str(after := folder / f"{model_type}.opt.onnx"))
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 128))
    feed = {"input_ids": ids, "attention_mask": (np.arange(128) < [[128], [100]]) * 1, "token_type_ids": 0 * ids}
    compare(title, before, after, {entry.name: feed[entry.name] for entry in onnx.load(before).graph.input})


def layers(folder: Path, count: int, width: int, rows: int, title: str) -> None:
    """Each layer's MatMul and Add become a Gemm. The weights are random, in one external file."""
    random, size, stored = np.random.default_rng(0), 4 * width * width, []
    with (folder / "weights").open("wb") as file:
        for n in range(count):
            (random.standard_normal((width, width), np.float32) / np.float32(width**0.5)).tofile(file)
            stored.append(
                TensorProto(name=f"w{n}", dims=[width] * 2, data_type=TensorProto.FLOAT, data_location="EXTERNAL")
            )
            for key, value in ("location", "weights"), ("offset", n * size), ("length", size):
                stored[-1].external_data.add(key=key, value=str(value))
    stored.append(onnx.numpy_helper.from_array(random.standard_normal(width, np.float32), "b"))
    paths = folder / "apart.onnx", folder / "fused.onnx"
    for path, layer in zip(
        paths, ("p{0} = MatMul(x{0}, w{0}) s{0} = Add(p{0}, b)", "s{0} = Gemm(x{0}, w{0}, b)"), strict=True
    ):
        body = " ".join(f"{layer.format(n)} x{n + 1} = Tanh(s{n})" for n in range(count))
        graph = onnx.parser.parse_graph(f"g (float[n, {width}] x0) => (float[n, {width}] x{count}) {{{body}}}")
        graph.initializer.extend(stored)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    compare(title, *paths, {"x0": random.standard_normal((rows, width), np.float32)})


if __name__ == "__main__":
    header(("Model", "fusecheck check", "Against two bare runs", "Against Polygraphy"))
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        transformer("all-MiniLM-L6-v2, 90 MB", minilm(), folder, "bert")
        transformer("gpt2, 500 MB", exported_language_model("openai-community/gpt2", folder), folder, "gpt2")
        layers(folder, 40, 4096, 16, "40 layers of 67 MB, as external data")
        layers(folder, 1, 100, 100_000, "One layer, on an input of 40 MB")
