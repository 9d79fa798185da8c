"""The kinds of the operators that have no definition here, and whose values come from `onnx.reference` or a kernel.

An operator that declares nothing is opaque.
"""

import math
from collections.abc import Callable
from itertools import permutations
from typing import Any

import numpy as np
from onnx import NodeProto, numpy_helper

from ...model.model import Array
from ...model.traverse import qualified
from ..bounded_tensor import Tensor
from ..kinds import (
    Curve,
    Equality,
    Extent,
    Logic,
    Lookup,
    Opaque,
    Race,
    Staircase,
    Stride,
    Threshold,
    declare,
    declare_wrap,
    is_watched,
    ranked,
)
from ..operation import Operation, require
from .activations import FLAT_EXP, sigmoid
from .movement import constant_value, looks_up
from .reductions import reduced_axes

IN_THE_OPERANDS = frozenset({"center_point_box"})  # attributes that an opaque node declares through its operands
Declaration = Callable[..., Any]  # from an Operation and its operands to None, or to the first operand to go on with


def declared(op: Operation, operands: list[Any]) -> list[Any]:
    """Declare what the node decides. Gives the operands to compute it with."""
    if not is_watched():
        return operands
    first = KINDS.get(qualified(op.node), _opaque)(op, *operands)
    return [first, *operands[1:]] if isinstance(first, Tensor) else operands


def has_size_from_data(node: NodeProto) -> bool:
    """Whether the shape of a result may depend on the values of any operand."""
    return KINDS.get(qualified(node)) in (_filter, _suppression, _unique)


def keys_of(node: NodeProto) -> Array:
    """The numbers that an encoder of ai.onnx.ml looks its input up in."""
    for a in (a for a in node.attribute if a.name.startswith(("keys_", "cats_"))):
        keys = numpy_helper.to_array(a.t) if a.HasField("t") else np.array(a.ints or a.floats)
        if keys.size and keys.dtype.kind in "fi":
            return keys
    return np.arange(0)


def _opaque(_: Operation, *operands: Any) -> None:
    declare(Opaque(operands))


def _smooth(*_: Any) -> None:
    """It is smooth, or only moves its operands, or works on each bit of integers, which owe values of their own."""


def _top(op: Operation, x: Tensor, k: Tensor | None = None) -> Tensor:
    count, axis = op.get("k") if k is None else int(k.value.item()), op.get("axis", -1)
    declare(Extent(x.shape[axis] - count))
    if op.get("sorted", 1) != 1 or op.get("largest", 1) not in (0, 1):  # a kernel may give them in any order
        declare(Opaque([x]))
    return ranked(x, axis, 1 if op.get("largest", 1) else -1, count)


def _product(op: Operation, x: Tensor, operand: Tensor | None = None) -> None:
    """A product of many factors is flat where it underflows, and a zero hides the other factors."""
    axes, is_zero = tuple(reduced_axes(op, x, operand)), x.value == 0
    if x.unit:
        declare(Curve(x.like(np.log(np.abs(x.value)).sum(axes, keepdims=True)), FLAT_EXP, -FLAT_EXP))
    else:  # a factor counts where no other is zero
        other_zeros = is_zero.sum(axes, keepdims=True) - is_zero
        declare(Race(-1.0 * other_zeros - ~is_zero * (np.abs(x.value) <= 1)))


def _gather(op: Operation, x: Tensor, index: Tensor) -> None:
    looks_up(x, index, op.get("axis", 0))


def _gather_nd(op: Operation, x: Tensor, index: Tensor) -> None:
    for place in range(index.shape[-1]):
        looks_up(x, index[..., place], op.get("batch_dims", 0) + place)
    if (table := constant_value(x)) is not None and index.shape[-1] > 1 and table.size and not op.get("batch_dims"):
        grid = x.shape[: index.shape[-1]]
        cells = np.ravel_multi_index(tuple(np.moveaxis(index.value, -1, 0)), grid, "wrap")
        rows = table.reshape(math.prod(grid), -1)
        declare(Lookup(index.like(cells), range(len(rows)), rows, grid))


def _scatter(op: Operation, x: Tensor, index: Tensor, updates: Tensor) -> None:
    """Updates that are added may meet in one place. One that takes a maximum counts only where it beats the others."""
    if op.get("reduction", b"none") == b"none" or not updates.value.size:
        return
    places = np.arange(x.value.size).reshape(x.shape)
    if op.node.op_type == "ScatterND":
        places = places[*np.moveaxis(index.value, -1, 0)]
    else:
        grid = list(np.indices(index.shape))
        grid[op.get("axis", 0)] = index.value
        places = places[*grid]
    if not (sign := {b"max": 1, b"min": -1}.get(op.get("reduction"))):
        if op.get("reduction") == b"add":
            declare_wrap(
                lambda start, added: start.ravel() + np.bincount(places.ravel(), added.ravel(), start.size), x, updates
            )
        if places.size > 1 and not index.fixed:
            declare(Threshold(Tensor(-np.diff(np.sort(places, None)).min(), np.dtype(np.int64)), 0, "above"))
        return
    best = sign * x.value.astype(np.float64).ravel()
    np.maximum.at(best, places, sign * updates.value.astype(np.float64))
    behind = sign * updates.value - best[places]
    is_alone = np.bincount(places[behind == 0], minlength=x.value.size)[places] == 1
    declare(Threshold(updates, x.like(x.value.ravel()[places])), Race(np.where(is_alone, behind, behind - 1e-300)))


def _one_hot(op: Operation, index: Tensor, depth: Tensor, _: Tensor) -> None:
    if index.unit:
        declare(Staircase(index))


def _weighted_loss(_: Operation, x: Tensor, target: Tensor, weights: Tensor | None = None) -> None:
    if weights:
        looks_up(weights, target, 0)


def _filter(op: Operation, x: Tensor, condition: Tensor | None = None) -> None:
    if (kept := condition or x).dtype.kind != "O":
        declare(Equality(kept, 0))


def _suppression(op: Operation, boxes: Tensor, *others: Tensor | None) -> None:
    """It is opaque, but boxes are the same whether their corners or their centres are given, and in either order."""
    require(boxes.shape[2:] == (4,), f"its boxes have the shape {boxes.shape}")
    a, b = boxes.value[..., :2], boxes.value[..., 2:]
    ends = np.stack([a - b / 2, a + b / 2] if op.get("center_point_box") else [np.minimum(a, b), np.maximum(a, b)])
    turned = ends[..., ::-1] if ends[..., 0].sum() > ends[..., 1].sum() else ends
    declare(Opaque([boxes.like(turned), *others]))


def _unique(*_: Any) -> None:
    """It turns on ties alone, which every region owes."""


def _remainder(_: Operation, x: Tensor, divisor: Tensor) -> None:
    require(x.unit or divisor.value.all(), "it divides by 0")
    declare(Staircase(x.like(x.value / divisor.value.astype(np.float64))))


def _shifted(op: Operation, x: Tensor, count: Tensor) -> None:
    if op.get("direction") == b"RIGHT" and count.fixed:
        declare(Staircase(x.like(x.value / 2.0**count.value)))


def _masked(_: Operation, *operands: Tensor) -> None:
    """Like a remainder or a quotient, a constant mask changes something where the values outgrow a run of its bits."""
    for x, mask in permutations(operands):
        if (
            mask.fixed
            and mask.value.size == 1
            and not x.fixed
            and (bits := mask.value.item() ^ mask.value.item() << 1) > 1
        ):
            bits &= ~1
            declare(Staircase(x.like(x.value / float(bits & -bits))))


def _shrink(op: Operation, x: Tensor) -> None:
    declare(Threshold(x, op.get("lambd", 0.5), "below"), Threshold(x, -op.get("lambd", 0.5), "above"))


def _triangle(_: Operation, x: Tensor, k: Tensor | None = None) -> None:
    diagonal = 0 if k is None else int(k.value.item())
    declare(Extent(x.shape[-1] - diagonal), Extent(x.shape[-2] + diagonal))


def _crop_or_pad(op: Operation, x: Tensor, shape: Tensor) -> None:
    axes = op.get("axes") or range(len(x.shape))
    declare(*(Extent(x.shape[axis] - size) for axis, size in zip(axes, shape.value.tolist(), strict=False)))


def declare_resize(op: Operation, x: Tensor, *operands: Tensor | None) -> None:
    """An axis that grows is computed in another way than one that shrinks."""
    given = next((each.value for each in reversed(operands) if each and each.value.size), None)
    if given is None or given.dtype.kind == "f":
        factors = [scale for scale in (op.get("scales", ()) if given is None else given.ravel().tolist()) if scale > 0]
        if (scales := next((each for each in operands if each and each.value is given), None)) and not scales.fixed:
            declare(Staircase(scales))  # the new size is a computed scale times the old one, rounded down
    else:
        axes = op.get("axes") or range(len(x.shape))
        pairs = [(x.shape[axis], size) for axis, size in zip(axes, given.ravel().tolist(), strict=False)]
        declare(*(Extent(old - new, switches=True) for old, new in pairs))
        factors = [new / old for old, new in pairs if old and new]
    declare(Stride(1 / min((factor for factor in factors if factor != 1), default=1)))


def declare_samples(op: Operation, x: Tensor, grid: Tensor) -> None:
    """Outside the image a sample reads the padding. A stored image is a table, with a row for each pixel."""
    declare(Curve(grid, -1, 1))
    if is_watched() and (image := constant_value(x)) is not None and image.size and grid.shape[-1] == image.ndim - 2:
        sizes = np.array(image.shape[2:])
        corners = int(op.get("align_corners", 0))
        places = np.rint((np.nan_to_num(grid.value[..., ::-1]) + 1) / 2 * (sizes - corners) - (1 - corners) / 2)
        pixels = np.ravel_multi_index(tuple(np.moveaxis(places.clip(0, sizes - 1).astype(int), -1, 0)), image.shape[2:])
        table = image.reshape(-1, sizes.prod()).T
        declare(Lookup(Tensor(pixels, np.dtype(np.int64)), range(len(table)), table))


def _either(_: Operation, a: Tensor, b: Tensor) -> None:
    declare(Logic([a, b], lambda p, q: np.minimum(np.maximum(p, q), -np.minimum(p, q)), a.like(a.value ^ b.value)))


def _gated(_: Operation, x: Tensor, *__: Any) -> None:
    sigmoid(x)


def _encoder(op: Operation, x: Tensor) -> None:
    if x.dtype.kind != "O":
        declare(Lookup(x, np.unique(keys_of(op.node))))
        return
    texts = op.get("keys_strings") or op.get("cats_strings") or ()
    places = {text.decode(errors="replace"): place for place, text in enumerate(texts)}
    found = np.array([places.get(text, np.nan) for text in x.value.ravel()], float)
    declare(Lookup(Tensor(found[~np.isnan(found)], found.dtype), np.array([*places.values()])))


def _each(declaration: Declaration, names: str, domain: str = "") -> dict[str, Declaration]:
    return {f"{domain}::{name}" if domain else name: declaration for name in names.split()}


KINDS: dict[str, Declaration] = {
    **_each(_smooth, "Acos Acosh Asin Asinh Atan Atanh Cosh Expm1 Log1p Sinh Tan"),
    **_each(_smooth, "AffineGrid Col2Im DeformConv Det DFT GlobalLpPool LpNormalization"),
    **_each(declare_resize, "Resize Upsample"),
    **_each(_smooth, "BlackmanWindow EyeLike HammingWindow HannWindow MelWeightMatrix"),
    **_each(_smooth, "BatchNormalization Einsum"),  # in the forms that we do not define
    **_each(_smooth, "MaxUnpool TensorScatter"),
    **_each(_smooth, "BitCast BitwiseNot"),
    **_each(_masked, "BitwiseAnd BitwiseOr BitwiseXor"),
    "BitShift": _shifted,
    **_each(_weighted_loss, "NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"),
    **_each(_smooth, "Affine Crop ImageScaler MemcpyFromHost MemcpyToHost Scale"),
    **_each(_smooth, "FeatureVectorizer LinearRegressor Normalizer Scaler", "ai.onnx.ml"),
    "ai.onnx.ml::ArrayFeatureExtractor": lambda _, x, index: looks_up(x, index, -1),
    **_each(_smooth, "CDist ConvTransposeWithDynamicPads ExpandDims Inverse Pad Range UnfoldTensor", "com.microsoft"),
    **_each(_smooth, "MatMulBnb4 MatMulFpQ4 MatMulInteger16", "com.microsoft"),
    # A session writes these for the operator of the same name, whose decisions the other side declares.
    **_each(_smooth, "AveragePool Conv GlobalAveragePool GlobalMaxPool MaxPool Upsample", "com.microsoft.nchwc"),
    **_each(_smooth, "ReorderInput ReorderOutput", "com.microsoft.nchwc"),
    **_each(_smooth, "NhwcMaxPool", "com.microsoft"),
    **_each(_scatter, "Scatter ScatterElements ScatterND"),
    **_each(_filter, "Compress NonZero"),
    **_each(_gather_nd, "GatherND com.microsoft::GatherND"),
    **_each(declare_samples, "GridSample com.microsoft::GridSample"),
    **_each(_triangle, "Trilu com.microsoft::Trilu"),
    **_each(_unique, "Unique com.microsoft::Unique"),
    **_each(_encoder, "CategoryMapper LabelEncoder OneHotEncoder", "ai.onnx.ml"),
    "ai.onnx.ml::Binarizer": lambda op, x: declare(Threshold(x, op.get("threshold", 0.0), "below")),
    "ai.onnx.ml::Imputer": lambda op, x: declare(
        Equality(x, op.get("replaced_value_float", op.get("replaced_value_int64", 0)))
    ),
    "Celu": lambda _, x: declare(Threshold(x, 0)),
    "CenterCropPad": _crop_or_pad,
    "CumSum": lambda _, x, axis: declare_wrap(lambda array: array.sum(axis.value.item()), x),
    "DepthToSpace": lambda op, _: declare(Stride(1 / op.get("blocksize", 1))),
    "GatherElements": _gather,
    "Mod": _remainder,
    "NonMaxSuppression": _suppression,
    "OneHot": _one_hot,
    "ReduceProd": _product,
    "Shrink": _shrink,
    "SpaceToDepth": lambda op, _: declare(Stride(op.get("blocksize", 1))),
    "STFT": lambda _, x, step, *__: declare(Stride(step.value.item())),
    "SwiGLU": _gated,
    "TopK": _top,
    "Xor": _either,
}
