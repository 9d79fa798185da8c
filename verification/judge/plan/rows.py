"""The rows that stand out in a stored table, such as the zeros of a padding token.

A rewrite behind a lookup may rest on what nearly all rows hold, and a draw of indices seldom meets the exception.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np
from onnx import NodeProto, TensorProto, helper

from ...model.model import FEW_NUMBERS, Array, Feed, Model
from ...model.traverse import all_nodes, named_tensors
from ...reference.ops.declared import keys_of
from ..prepare.inputs.roles import MOVING, TABLES
from ..prepare.narrowing.assumptions import constrained
from ..prepare.narrowing.ranges import integer_limits
from .dimensions import Sweep

AT_EACH_END = 3  # distinct values of a trait, whose rows are taken


def reading_outliers(inputs: Sweep) -> Iterator[Feed]:
    """Small feeds that read the outliers of each table whose index is an input."""
    for name, indices in _indices(inputs.model).items():
        feed = inputs.small("none")
        x, (low, high) = feed[name], integer_limits(feed[name].dtype)
        held = np.array([index for index in indices if low <= index <= high], x.dtype)
        for start in range(0, len(held), x.size) if x.size else ():
            yield constrained(feed | {name: np.resize(held[start:], x.shape)}, inputs.assumptions)


def _indices(model: Model) -> dict[str, dict[int, None]]:
    """For each input, in order. It may have been moved on its way to the lookup."""
    found = dict[str, dict[int, None]]()
    inputs = {name: name for name in model.required if (dtype := model.input_types[name]) and dtype.kind in "iu"}
    stored = {name: t for name, t in named_tensors(model.proto) if t.data_type != t.STRING} if inputs else {}
    for node in (node for node in all_nodes(model.proto) if not inputs.keys().isdisjoint(node.input)):
        if node.op_type in MOVING and node.input[0] in inputs:
            inputs[node.output[0]] = inputs[node.input[0]]
        for index, keys, table in _lookups(model, stored, node):
            if index in inputs and table.size:
                found.setdefault(inputs[index], {}).update(dict.fromkeys(keys[_outliers(table)].tolist()))
    return found


def _lookups(model: Model, stored: Mapping[str, TensorProto], node: NodeProto) -> Iterator[tuple[str, Array, Array]]:
    """The node's indices, each with its keys, and with a table that has a row of numbers for each key."""
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    values = attributes.get("values_floats") or attributes.get("values_int64s")
    if values and (keys := keys_of(node)).size and keys.dtype.kind == "i":
        yield node.input[0], keys, np.resize(values, (len(keys), 1))
    for index, slot in TABLES.get(node.op_type, {}).items():
        if max(index, slot) < len(node.input) and (tensor := stored.get(node.input[slot])) and tensor.dims:
            rows = np.moveaxis(model.array(tensor), attributes.get("axis", 0), 0)
            yield node.input[index], np.arange(len(rows)), rows.reshape(len(rows), math.prod(rows.shape[1:]))


def _outliers(table: Array) -> list[int]:
    """The last row, and those with the least and the greatest of each trait: its ends, its size and its few cells."""
    low, high = (end.astype(float) for end in (table.min(1), table.max(1)))
    traits = [np.maximum(-low, high), *(table.T.astype(float) if table.shape[1] <= FEW_NUMBERS else (low, high))]
    firsts = (np.unique(trait, return_index=True)[1] for trait in traits)
    return [len(table) - 1, *(row for rows in firsts for row in (*rows[:AT_EACH_END], *rows[-AT_EACH_END:]))]
