"""Writes a subgraph of an example anew. Its nodes stay as they are, but its names and its weights are a choice."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from .builder import Builder, reads

WEIGHTS, SAME_NAMES, DIRECT = "with weights", "with the same names", "reading directly"
SUBGRAPHS = WEIGHTS, SAME_NAMES, f"{WEIGHTS}, {SAME_NAMES}", DIRECT
SCALED = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64


def rebuilt(
    b: Builder, original: GraphProto, captured: Mapping[str, Any], name_of: Callable[[Any], str], how: str
) -> GraphProto:
    """It gets names of its own, under which it also reads what is `captured` from around it, unless `how` differs."""
    needed, prefix = set(reads(helper.make_node("If", [], [], body=original))), b.name("inner") + "/"
    graph, prefix = deepcopy(original), "inner/" if SAME_NAMES in how else prefix
    if WEIGHTS in how:
        _scale_last_output(graph, b.local_names + 1)
    outer = {name: name_of(source) for name, source in captured.items() if name in needed}
    direct = outer if how == DIRECT else {}
    _rename(graph, lambda name: direct.get(name, prefix + name))
    for name in (name for name in outer if name not in direct):
        graph.node.insert(0, helper.make_node("Identity", [outer[name]], [prefix + name]))
    return graph


def _scale_last_output(graph: GraphProto, factor: int) -> None:
    output = graph.output[-1]
    if (code := output.type.tensor_type.elem_type) in SCALED:
        stored = np.array(factor, helper.tensor_dtype_to_np_dtype(code))
        graph.initializer.append(numpy_helper.from_array(stored, "own weights"))
        graph.node.append(helper.make_node("Mul", [output.name, "own weights"], ["own result"]))
        output.name = "own result"


def _rename(graph: GraphProto, renamed: Callable[[str], str]) -> None:
    for entry in [*graph.input, *graph.output, *graph.value_info]:
        entry.name = renamed(entry.name)
    for stored in graph.initializer:
        stored.name = renamed(stored.name)
    for node in graph.node:
        for names in node.input, node.output:
            names[:] = [name and renamed(name) for name in names]
        for attribute in (attribute for attribute in node.attribute if attribute.HasField("g")):
            _rename(attribute.g, renamed)
