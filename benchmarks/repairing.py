"""Repairs of pretrained models: an overflow in float16, and DirectML's faults. repairing.py FOLDER [PART...]

FOLDER keeps the exported models between runs. The parts are `float16` and `directml`.
"""

import json
import math
import sys
import time
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
import pretrained
from auditing import inputs_for
from measuring import FUSECHECK, VERDICTS, cost, header, row
from onnxconverter_common.auto_mixed_precision import auto_convert_mixed_precision
from onnxruntime.transformers.onnx_model import OnnxModel
from transformers import AutoTokenizer

PROMPT = "The capital of France is Paris, and the capital of Italy is"


def reported(folder: Path, *arguments: object) -> tuple[float, dict]:
    spent = cost(FUSECHECK, *arguments, "--json", path := folder / "report.json", statuses=VERDICTS)
    return spent.seconds, json.loads(path.read_bytes())


def share_in_float16(path: Path) -> str:
    stored = onnx.load(path, load_external_data=False).graph.initializer
    sizes = {
        code: sum(math.prod(tensor.dims) for tensor in stored if tensor.data_type == code)
        for code in (onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT)
    }
    return f"{sizes[onnx.TensorProto.FLOAT16] / sum(sizes.values()):.1%}"


def prompt(path: Path) -> dict:
    ids = np.array([AutoTokenizer.from_pretrained(pretrained.SMOLLM)(PROMPT).input_ids])
    feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "position_ids": np.arange(ids.size)[None]}
    for entry in onnx.load(path, load_external_data=False).graph.input[3:]:
        _, heads, _, width = (dim.dim_value for dim in entry.type.tensor_type.shape.dim)
        feed[entry.name] = np.zeros((1, heads, 0, width), np.float32)
    return feed


def float16(folder: Path) -> None:
    original, half, repaired = pretrained.smollm(folder), folder / "half.onnx", folder / "mixed.onnx"
    if not half.exists():
        (wrapper := OnnxModel(onnx.load(original))).convert_float_to_float16(keep_io_types=True)
        wrapper.save_model_to_file(str(half))
    np.savez(inputs := folder / "prompt.npz", **(feed := prompt(original)))

    def checked(path: Path, *options: object) -> tuple[float, dict]:
        lossy = "--allow-lossy", "--inputs", inputs, "--runtime", "cpu"
        return reported(folder, "check", original, path, *lossy, *options)

    def outcome(report: dict) -> str:
        return "; ".join([report["verdict"], *(each["cause"] or each["message"] for each in report["findings"])])

    header(("Step", "Verdict", "Weights in float16", "Time, against the `check`"))
    unit, report = checked(half)
    row("`check`", outcome(report), share_in_float16(half), f"{unit:.0f} s")
    seconds, repair = (found := checked(half, "--repair", repaired))[0], found[1]["repair"]
    verdict = repair["obstacle"] or f"passed, with {len(repair['restored'])} nodes kept wide"
    row("`check --repair`", verdict, repair["written"] and share_in_float16(repaired), f"{seconds / unit:.1f}×")
    start = time.perf_counter()
    try:
        peer = auto_convert_mixed_precision(onnx.load(original), feed, rtol=0.1, atol=0.1, keep_io_types=True)
    except Exception as error:
        row("`auto_mixed_precision`", f"It fails: {error!r}"[:200], "", "")
        return
    seconds = time.perf_counter() - start
    onnx.save(peer, path := folder / "peer.onnx")
    row("`auto_mixed_precision`", outcome(checked(path)[1]), share_in_float16(path), f"{seconds / unit:.1f}×")


def directml(folder: Path) -> None:
    header(("Model", "Respelt", "Then", "Nodes measured", "Time, against the `audit` of the result"))
    models = pretrained.exported_language_model("distilbert/distilgpt2", folder), pretrained.whisper_encoder(folder)
    for model in models:
        given, repaired = ("--inputs", inputs_for(model, folder)), folder / "respelt.onnx"
        seconds, report = reported(folder, "audit", model, *given, "--repair", repaired)
        if not (repair := report["repair"])["written"]:
            row(model.stem, repair["obstacle"], "", "", "")
            continue
        unit, report = reported(folder, "audit", repaired, *given)
        ratios = [node["ratio"] for node in report["runtimes"]["directml"]["nodes"]]
        changes = "; ".join(f"{len(each['nodes'])} {each['operator']} {each['words']}" for each in repair["respelt"])
        measured = f"{len(ratios) - ratios.count(None)} of {len(ratios)}"
        row(model.stem, changes, report["verdict"], measured, f"{seconds:.0f} s, {seconds / unit:.1f}×")


if __name__ == "__main__":
    (kept := Path(sys.argv[1])).mkdir(exist_ok=True)
    for part in float16, directml:
        if part.__name__ in (sys.argv[2:] or [part.__name__]):
            part(kept)
