"""An index that comes out of a stored table is one of that table's entries. An interval would have all between."""

from dataclasses import replace

import numpy as np
from onnx import NodeProto

from ....model import traverse
from ....model.index import Index
from ....model.model import Array
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import attributes_of
from ....reference.kinds import Lookup
from ...prepare.inputs.roles import MOVING

ENCODER = "ai.onnx.ml::LabelEncoder"
PICKING = (MOVING - {"Cast"}) | {"Gather", "Split", "Tile"}  # each element of the result is one of the first operand's
DEFAULTS = {"int64": -1, "string": b"_Unused"}  # an encoder's, by the type of its values


def with_every_code(lookup: Lookup, node: NodeProto, index: Index) -> Lookup | None:
    """The node's lookup, with all the indices that it can ever get, if those are known."""
    if traverse.qualified(node) not in ("Gather", ENCODER) or (codes := _codes(node.input[-1], index)) is None:
        return None
    if codes.dtype.kind == "S":  # a text is looked up by its place among the keys
        codes = np.flatnonzero(np.isin(attributes_of(node).get("keys_strings", []), codes))
    return replace(lookup, index=Tensor(codes, codes.dtype))


def _codes(name: str, index: Index) -> Array | None:
    if name not in index.producers:
        is_stored = name in index.stored and name not in index.model.inputs
        table = index.model.array(index.stored[name]) if is_stored else np.zeros(())
        return np.unique(table) if table.dtype.kind in "iu" else None
    node = index.nodes[index.producers[name]]
    operator, attributes = traverse.qualified(node), attributes_of(node)
    if operator in PICKING:
        return _codes(node.input[0], index)
    if operator == "Constant" and node.attribute[0].HasField("t"):
        return np.unique(table) if (table := index.model.array(node.attribute[0].t)).dtype.kind in "iu" else None
    for kind, default in DEFAULTS.items() if operator == ENCODER and "default_tensor" not in attributes else ():
        if values := attributes.get(f"values_{kind}s"):
            return np.unique([*values, attributes.get(f"default_{kind}", default)])
    return None
