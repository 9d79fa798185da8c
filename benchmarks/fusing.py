"""Fusing: long chains of Gelu sites, a model with 3 GB of weights, and any model files that are named."""

import math
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnx
from measuring import FUSECHECK, best, cost, header, row
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnxruntime.transformers.onnx_model_bert import BertOnnxModel
from onnxscript import ir
from onnxscript.rewriter.ort_fusions.gelu import fuse_gelu

from fusecheck.fusions import fuse

OPTIMIZE_MODEL = """
import sys
from onnxruntime.transformers.optimizer import optimize_model
optimize_model(sys.argv[1], "gpt2").save_model_to_file(sys.argv[2])
"""


def chain(sites: int, width: int = 8, weights: str = "") -> ModelProto:
    """In the one spelling that every peer knows. With `weights`, a data file, each site follows a MatMul."""
    numbers = {"root": math.sqrt(2), "one": 1, "half": 0.5}
    nodes, stored, size = [], [], 4 * width * width
    for i in range(sites):
        stored += [numpy_helper.from_array(np.float32(number), f"{name}{i}") for name, number in numbers.items()]
        x = f"x{i}"
        if weights:
            stored.append(TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[width, width]))
            stored[-1].data_location = TensorProto.EXTERNAL
            for key, value in {"location": weights, "offset": i * size, "length": size}.items():
                stored[-1].external_data.add(key=key, value=str(value))
            nodes.append(helper.make_node("MatMul", [x, f"w{i}"], [x := f"m{i}"]))
        steps = [
            ("Div", [x, f"root{i}"], f"a{i}"),
            ("Erf", [f"a{i}"], f"b{i}"),
            ("Add", [f"b{i}", f"one{i}"], f"c{i}"),
            ("Mul", [x, f"c{i}"], f"d{i}"),
            ("Mul", [f"d{i}", f"half{i}"], f"x{i + 1}"),
        ]
        nodes += [helper.make_node(op, inputs, [output], f"to_{output}") for op, inputs, output in steps]
    x, y = ([helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [2, width])] for i in (0, sites))
    graph = helper.make_graph(nodes, "chain", x, y, stored)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)])


def ours(model: ModelProto) -> ModelProto:
    return fuse(model).model


def ort_python(model: ModelProto) -> ModelProto:
    wrapper = BertOnnxModel(ModelProto.FromString(model.SerializeToString()))
    wrapper.fuse_gelu()
    return wrapper.model


def onnxscript(model: ModelProto) -> ModelProto:
    fuse_gelu(converted := ir.from_proto(model))
    return ir.to_proto(converted)


def fusing_all(tool: Callable[[ModelProto], ModelProto], model: ModelProto) -> None:
    assert {node.op_type for node in tool(model).graph.node} == {"Gelu"}, f"{tool.__name__} left some sites"


def allocated(model: ModelProto) -> float:
    tracemalloc.start()
    ours(model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def chains() -> None:
    short, long = chain(1000), chain(10_000)
    small, peer = best(*(partial(fusing_all, tool, short) for tool in (ours, ort_python)))
    row("1,000 Gelu sites", f"{small:.2f} s", f"ONNX Runtime's fusers, {peer:.2f} s", f"{peer / small:.1f}× faster")
    large, peer = best(*(partial(fusing_all, tool, long) for tool in (ours, onnxscript)))
    row("10,000 Gelu sites", f"{large:.2f} s", f"onnxscript's Gelu rules, {peer:.2f} s", f"{peer / large:.1f}× faster")
    few, many = allocated(short), allocated(long)
    growth = f"{large / small:.1f}× the time, {many / few:.1f}× the memory"
    row("The same, against 1,000", f"{many:.0f} MB allocated", f"1,000 sites, {few:.0f} MB", growth)


def external_data(folder: Path) -> None:
    sites, width = 48, 4096
    onnx.save(chain(sites, width, "weights"), folder / "large.onnx")
    with (folder / "weights").open("wb") as file:
        file.truncate(sites * width * width * 4)
    (folder / "elsewhere").mkdir()
    us = cost(FUSECHECK, "fuse", folder / "large.onnx", "-o", folder / "elsewhere" / "fused.onnx")
    peer = cost(sys.executable, "-c", "import onnx, sys; onnx.load(sys.argv[1])", folder / "large.onnx")
    figures = f"{us.megabytes:.0f} MB", f"`onnx.load` alone, {peer.megabytes:.0f} MB"
    row("3.2 GB of external data, to another folder", *figures, f"{peer.megabytes / us.megabytes:.0f}× less memory")


def whole_process(model: Path, folder: Path) -> None:
    commands = (
        (FUSECHECK, "fuse", model, "--target", "cpu", "-o", folder / "ours.onnx"),
        (sys.executable, "-c", OPTIMIZE_MODEL, model, folder / "peer.onnx"),
    )
    us, peer = map(min, zip(*([cost(*command) for command in commands] for _ in range(3)), strict=True))
    row(
        f"`fuse` on {model.stem} ({model.stat().st_size / 1e6:.0f} MB), whole process",
        f"{us.seconds:.1f} s, {us.megabytes:.0f} MB",
        f"`optimize_model`, {peer.seconds:.1f} s, {peer.megabytes:.0f} MB",
        f"{peer.seconds / us.seconds:.1f}× faster, {peer.megabytes / us.megabytes:.1f}× less memory",
    )


if __name__ == "__main__":
    header()
    chains()
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:]:
            whole_process(Path(name), Path(scratch))
        external_data(Path(scratch))
