"""Writes a node for another version of its operator. Axes, say, are an attribute in one and an operand in another."""

from typing import Any

import numpy as np
from onnx import AttributeProto

from ..graph.builder import OPSETS
from .blanks import Blank
from .operators import Signature, signature
from .seed_graph import content_of, is_constant

AS_ATTRIBUTE = {"constant_value": "value", "K": "k"}  # the roles whose attribute had another name


def for_version(op: str, found: Signature, operands: list[Any], attributes: dict[str, Any], results: int) -> None:
    """Edits `operands` and `attributes`."""
    newest = signature(op, max(OPSETS)) or found
    while found.max_input < len(operands) <= len(newest.inputs):
        role = newest.inputs[len(operands) - 1].role
        name, last = AS_ATTRIBUTE.get(role, role), operands[-1]
        if (
            last is not None
            and is_constant(last)
            and not isinstance(content_of(last), Blank)
            and name in found.attributes
        ):
            array = np.asarray(content_of(last))
            kind = found.attributes[name].type
            attributes[name] = array.tolist() if kind in (AttributeProto.INTS, AttributeProto.FLOATS) else array.item()
        elif last is not None:
            break
        operands.pop()
    for slot, formal in enumerate(found.inputs):
        name = AS_ATTRIBUTE.get(formal.role, formal.role)
        if name in attributes and name not in found.attributes and slot >= len(operands):
            value = attributes.pop(name)
            operands += [*[None] * (slot - len(operands)), [value] if name == "k" else value]
    if "num_outputs" in found.attributes and len(operands) == 1:
        attributes["num_outputs"] = results
