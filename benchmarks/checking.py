"""Checking: against two bare runs, Polygraphy and the last release. checking.py FOLDER

FOLDER keeps the models between runs, and the peers' environments. Polygraphy is four times slower beside PyTorch.
"""

import sys
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
import pretrained
from measuring import FUSECHECK, VERDICTS, Cost, cost, header, installed, last_release, row, run
from onnx import TensorProto, helper

ROUNDS = 2
FOLDER = Path(sys.argv[1]).resolve()
BARE = """
import sys, numpy, onnxruntime
for model in sys.argv[2:]:
    onnxruntime.InferenceSession(model).run(None, dict(numpy.load(sys.argv[1])))
"""
LOOP = """<ir_version: 9, opset_import: ["" : 18]>
g (float[16] x) => (float[16] y) <int64 n = {1000}, bool c = {1}, float half = {0.5}, float two = {2}> {
    y = Loop(n, c, x) <body = b (int64 i, bool go, float[16] s) => (bool on, float[16] t) {
        on = Identity(go) m = HALVED p = Add(m, x) t = Tanh(p)
    }>
}"""


def polygraphy(before: Path, after: Path, inputs: Path) -> Cost:
    """As its manual compares two models: one run saves the outputs, and another loads them."""
    program = installed(FOLDER, "polygraphy", "polygraphy", "colored", "onnx", "onnxruntime")
    loader, saved = inputs.with_name("loader.py"), inputs.with_suffix(".json")
    loader.write_text(f"import numpy\ndef load_data():\n    yield dict(numpy.load({str(inputs)!r}))\n")
    options = "--onnxrt", "--data-loader-script", loader, "--atol", 1e-2
    a = cost(program, "run", before, *options, "--save-outputs", saved)
    b = cost(program, "run", after, *options, "--load-outputs", saved)
    return Cost(a.seconds + b.seconds, max(a.megabytes, b.megabytes), a.cpu_seconds + b.cpu_seconds)


def compare(title: str, before: Path, after: Path, feed: dict, is_given: bool = True) -> None:
    """The peers always need the feed."""
    np.savez(inputs := after.with_suffix(".npz"), **feed)
    check = "check", before, after, *(["--inputs", inputs] if is_given else []), "--runtime", "cpu"
    rounds = [
        (
            cost(FUSECHECK, *check, statuses=VERDICTS),
            cost(sys.executable, "-c", BARE, inputs, before, after),
            polygraphy(before, after, inputs),
            cost(last_release(FOLDER), *check, statuses=VERDICTS),
        )
        for _ in range(ROUNDS)
    ]
    ours, *peers = (Cost(*map(min, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True))
    ratios = (f"{ours.cpu_seconds / peer.cpu_seconds:.2g}×, {ours.megabytes / peer.megabytes:.2g}×" for peer in peers)
    row(title, f"{ours.cpu_seconds:.1f} s, {ours.megabytes:,.0f} MB", *ratios)


def transformer(before: Path, model_type: str) -> tuple[Path, Path, dict]:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(before), model_type).save_model_to_file(str(after := FOLDER / f"{model_type}.opt.onnx"))
    ids = np.random.default_rng(0).integers(1000, 20000, (2, 128))
    feed = {"input_ids": ids, "attention_mask": (np.arange(128) < [[128], [100]]) * 1, "token_type_ids": 0 * ids}
    return before, after, {entry.name: feed[entry.name] for entry in onnx.load(before).graph.input}


def voice() -> tuple[Path, Path, dict]:
    run(Path(sys.executable).with_name("onnxslim"), before := pretrained.kokoro(), after := FOLDER / "kokoro.slim.onnx")
    random = np.random.default_rng(0)
    style, speed = random.normal(0, 0.1, (1, 256)).astype(np.float32), np.ones(1, np.float32)
    return before, after, {"input_ids": random.integers(1, 170, (1, 60)), "style": style, "speed": speed}


def loop() -> tuple[Path, Path, dict]:
    paths = FOLDER / "times.onnx", FOLDER / "over.onnx"
    for path, halved in zip(paths, ("Mul(s, half)", "Div(s, two)"), strict=True):
        onnx.save(onnx.parser.parse_model(LOOP.replace("HALVED", halved)), path)
    return *paths, {"x": np.linspace(-1, 1, 16, dtype=np.float32)}


def layers(count: int, width: int, rows: int) -> tuple[Path, Path, dict]:
    """Each layer's MatMul and Add become a Gemm. The weights are random, in one external file."""
    random, size, stored = np.random.default_rng(0), 4 * width * width, []
    with (FOLDER / "weights").open("wb") as file:
        for n in range(count):
            (random.standard_normal((width, width), np.float32) / np.float32(width**0.5)).tofile(file)
            stored.append(
                TensorProto(name=f"w{n}", dims=[width] * 2, data_type=TensorProto.FLOAT, data_location="EXTERNAL")
            )
            for key, value in ("location", "weights"), ("offset", n * size), ("length", size):
                stored[-1].external_data.add(key=key, value=str(value))
    stored.append(onnx.numpy_helper.from_array(random.standard_normal(width, np.float32), "b"))
    paths = FOLDER / "apart.onnx", FOLDER / "fused.onnx"
    for path, layer in zip(
        paths, ("p{0} = MatMul(x{0}, w{0}) s{0} = Add(p{0}, b)", "s{0} = Gemm(x{0}, w{0}, b)"), strict=True
    ):
        body = " ".join(f"{layer.format(n)} x{n + 1} = Tanh(s{n})" for n in range(count))
        graph = onnx.parser.parse_graph(f"g (float[n, {width}] x0) => (float[n, {width}] x{count}) {{{body}}}")
        graph.initializer.extend(stored)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10), path)
    return *paths, {"x0": random.standard_normal((rows, width), np.float32)}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    header(("Model", "CPU time and memory", "Against two bare runs", "Against Polygraphy", "Against 0.2.0"))
    compare("all-MiniLM-L6-v2, 90 MB", *(minilm := transformer(pretrained.minilm(), "bert")))
    compare("The same without inputs, which fails", *minilm, is_given=False)
    compare("gpt2, 500 MB", *transformer(pretrained.exported_language_model("openai-community/gpt2", FOLDER), "gpt2"))
    compare("40 layers of 67 MB, as external data", *layers(40, 4096, 16))
    compare("One layer, on an input of 32 MB", *layers(1, 100, 80_000))
    compare("A Loop of 1,000 trips, without inputs", *loop(), is_given=False)
    before, after, sentence = voice()
    np.savez(inputs := FOLDER / "sentence.npz", **sentence)
    ours, bare = (
        cost(FUSECHECK, "check", before, after, "--runtime", "cpu"),
        cost(sys.executable, "-c", BARE, inputs, before, after),
    )
    ratios = f"{ours.cpu_seconds / bare.cpu_seconds:.2g}×, {ours.megabytes / bare.megabytes:.2g}×"
    row("Kokoro-82M, without inputs", f"{ours.cpu_seconds:.1f} s, {ours.megabytes:,.0f} MB", ratios, "", "")
