"""Operators that decide by rules which the search cannot follow, such as a tree's. Agreeing on some inputs says little.

So each must have a *twin* on the other side: the same operator and attributes, on the same operands.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from onnx import NodeProto

from ....model.model import Array
from ....model.traverse import label, qualified
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import signature
from ....reference.registry import OPERATORS
from ..compare.tolerance import relative_gap

STANDARD = frozenset(
    {"MaxRoiPool", "NonMaxSuppression", "RegexFullMatch", "StringNormalizer", "StringSplit", "TfIdfVectorizer"}
)
# The other operators of ai.onnx.ml are opaque. These are smooth, only move their operands, or have known branches.
CLEAR_IN_ML = frozenset(
    {
        *("ArrayFeatureExtractor", "Binarizer", "CategoryMapper", "FeatureVectorizer", "LabelEncoder"),
        *("LinearRegressor", "Normalizer", "OneHotEncoder", "SVMRegressor", "Scaler"),
    }
)
SAME = 1e-6  # of an operand's size; folding constants moves it by less


class Decision(NamedTuple):
    node: NodeProto
    operands: list[Array]


def is_opaque(node: NodeProto, results: Sequence[Any]) -> bool:
    """Of an operator that only a kernel knows, the results tell: bytes are quantized numbers, and the rest labels."""
    if node.domain in ("", "ai.onnx"):
        return node.op_type in STANDARD
    if node.domain == "ai.onnx.ml":
        return node.op_type not in CLEAR_IN_ML
    whole = (y.dtype for y in results if isinstance(y, Tensor) and not y.unit)
    return qualified(node) not in OPERATORS and any(dtype.kind == "b" or dtype.itemsize > 1 for dtype in whole)


def without_twin(old: Sequence[Decision], new: Sequence[Decision]) -> str:
    """The first node that lacks one, in words."""
    for own, others in (old, new), (new, old):
        for each in own:
            if not any(_are_twins(each, other) for other in others):
                return f"{label(each.node)} or its operands changed, and the search cannot follow its decisions"
    return ""


def _are_twins(a: Decision, b: Decision) -> bool:
    alike = signature(a.node) == signature(b.node) and len(a.operands) == len(b.operands)
    return alike and all(relative_gap(x, y) <= SAME for x, y in zip(a.operands, b.operands, strict=True))
