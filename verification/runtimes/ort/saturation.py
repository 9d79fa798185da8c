"""Without VNNI, an x86 processor adds two products of unsigned and signed bytes in 16 bits, where they may saturate."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ...model.model import Array
from ...reference.bounded_tensor import Tensor
from ...reference.nn.conv_pool import Window
from ...reference.operation import Operation
from ...reference.registry import OPERATORS
from ..known_faults import KnownFault, unbounded

CAUSE = "products of 8-bit integers saturate on a processor without VNNI (quantize with reduce_range)"
EXAMPLE = "() => (int32[1, 1] y) <uint8[1, 2] a = {255, 255}, int8[2, 1] b = {127, 127}> {y = MatMulInteger(a, b)}"
EXAMPLE_RESULT = 2 * 255 * 127


def _saturated(a: Array, b: Array) -> Any:
    """The elements of the product in which two neighbouring terms exceed 16 bits."""
    if b.dtype != np.int8 or b.ndim != 2:
        return b.dtype == np.int8
    rows = a.reshape(-1, len(b)).astype(np.int32) + 128 * (a.dtype == np.int8)
    found = np.zeros((len(rows), b.shape[1]), bool)
    for start in range(0, len(b) - 1, 2):
        pair = b[start : start + 2].astype(np.int32)
        risky = np.flatnonzero(np.abs(pair.sum(0)) > 128)
        found[:, risky] |= np.abs(rows[:, start : start + 2] @ pair[:, risky]) >= 2**15
    return found.reshape(*a.shape[:-1], -1)


def _product(left: int, right: int) -> Callable[..., Any]:
    def where(op: Operation, *operands: Tensor) -> Any:
        a, b = operands[left], operands[right]
        a = OPERATORS["DynamicQuantizeLinear"](op, a)[0] if a.unit else a
        return _saturated(a.value.T if op.get("transA") else a.value, b.value.T if op.get("transB") else b.value)

    return where


def _convolution(op: Operation, x: Tensor, _: Tensor, zero: Tensor, weights: Tensor, *__: Tensor) -> Any:
    """Its terms run through the channels of one tap after the other."""
    image, groups = np.moveaxis(x.value, -1, 1) if op.get("channels_last") else x.value, op.get("group", 1)
    taps = Window(op, image.shape[2:], weights.shape[2:]).taps(image, zero.value.item())
    rows = np.moveaxis(np.stack([*taps], -1), 1, -1)
    parts = zip(np.split(rows, groups, -1), np.split(np.moveaxis(weights.value, 1, -1), groups), strict=True)
    if weights.dtype != np.int8:
        return False
    found = np.concatenate([_saturated(a.reshape(*a.shape[:-2], -1), b.reshape(len(b), -1).T) for a, b in parts], -1)
    return found if op.get("channels_last") else np.moveaxis(found, -1, 1)


SATURATION_FAULTS = tuple(
    KnownFault(operator, CAUSE, unbounded(operator, where), EXAMPLE)
    for operator, where in {
        "MatMulInteger": _product(0, 1),
        "QLinearMatMul": _product(0, 3),
        "QLinearConv": _convolution,
        "com.microsoft::QLinearConv": _convolution,
        "com.microsoft::QGemm": _product(0, 3),
        "com.microsoft::MatMulIntegerToFloat": _product(0, 1),
        "com.microsoft::DynamicQuantizeMatMul": _product(0, 1),
        "com.microsoft::DynamicQuantizeLSTM": lambda _, x, w, r, *__: any(
            each.dtype == np.int8 and np.abs(each.value.astype(int)).max() > 64 for each in (w, r)
        ),
        "com.microsoft::QAttention": lambda op, *operands: np.any(_product(0, 1)(op, *operands)),
    }.items()
)
