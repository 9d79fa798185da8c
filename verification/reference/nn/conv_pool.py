"""Convolutions and pools: the operators that slide a window over an image."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...model.model import Array
from ..bounded_tensor import Tensor
from ..kinds import Extent, Ranking, Stride, declare, extreme, kinks
from ..operation import Definitions, EmptyImage, Operation, require
from ..ops import arithmetic
from ..ops.reductions import lowest
from .linear import activated
from .products import bilinear

WIDE = 8  # a narrower window has shown all that it does at the sizes that are always tried
MOST_COLUMNS = 1 << 20  # elements of all patches together
DROPS_PADDING_WINDOWS = 22  # the opset from which a pool's last window may not start in the padding


class Axis(NamedTuple):
    """A window has `taps` that lie a `gap` apart. It takes `size` places on an axis of this `length`, with its pads."""

    length: int
    taps: int
    stride: int
    gap: int
    span: int
    front: int
    back: int
    size: int


def _require_places(shape: Sequence[int]) -> None:
    if not all(shape[2:]):
        raise EmptyImage(f"an image of {tuple(shape)} has no places")


class Window:
    """Where each tap of a kernel falls on an image of these spatial sizes."""

    def __init__(self, op: Operation, image: Sequence[int], kernel: Sequence[int], spreads: bool = False) -> None:
        rank, mode = len(kernel), op.get("auto_pad", b"NOTSET")
        require(len(image) == rank, f"its kernel has {rank} axes, and its input {len(image)}")
        require(all(kernel), f"its kernel {list(kernel)} is empty")
        strides, dilations = (op.get(name) or [1] * rank for name in ("strides", "dilations"))
        pads = [pad * (mode != b"VALID") for pad in op.get("pads") or [0] * 2 * rank]
        require(len(pads) == 2 * rank == 2 * len(strides) == 2 * len(dilations), f"its lists are not for {rank} axes")
        require(min([1, *strides, *dilations]) > 0, "a stride or a dilation is not positive")
        is_contrib = op.node.domain == "com.microsoft"  # these are what the CPU's kernels make of them
        rounds_up = op.get("ceil_mode") and (mode != b"VALID" or is_contrib)  # VALID counts whole windows only
        may_be_padding = op.opset < DROPS_PADDING_WINDOWS and not is_contrib
        self.axes = list[Axis]()
        for length, taps, stride, gap, front, back in zip(
            image, kernel, strides, dilations, pads, pads[rank:], strict=False
        ):
            span = (taps - 1) * gap + 1
            if mode.startswith(b"SAME"):
                total = max((-(-length // stride) - 1) * stride + span - length, 0)
                front = (total + (mode == b"SAME_LOWER")) // 2
                back = total - front
            room = length + front + back - span
            size = room // stride + 1
            size += bool(rounds_up and room % stride and (size * stride < length + front or may_be_padding))
            self.axes.append(Axis(length, taps, stride, gap, span, front, back, size))
            # From this size on, every tap and every remainder has occurred.
            if (reach := max(span, stride)) > WIDE:
                declare(Extent(length - reach))
        if (stride := max([1, *strides])) > 1:
            declare(Stride(1 / stride if spreads else stride))
        self.kernel, self.sizes = tuple(kernel), [axis.size for axis in self.axes]

    def patches(self, image: Array, padding: Any = 0, beyond: Any = 0) -> Array:
        """A view, with the axes of the batch, the channels, the kernel and the result. It copies only to pad."""
        axes, spans = self.axes, [axis.span for axis in self.axes]
        if min([1, *self.sizes]) == 0:
            _require_places(image.shape)
        require(min([1, *self.sizes]) > 0, f"its window {spans} exceeds the input {[axis.length for axis in axes]}")
        require(all(min(axis.front, axis.back) >= 0 for axis in axes), "a pad is negative")
        padded = [axis.front + axis.length + axis.back for axis in axes]
        whole = [max(n, (axis.size - 1) * axis.stride + axis.span) for axis, n in zip(axes, padded, strict=True)]
        if whole != list(image.shape[2:]):
            inner, image = image, np.full((*image.shape[:2], *whole), beyond, image.dtype)
            if padding != beyond:
                image[:, :, *map(slice, padded)] = padding
            image[:, :, *(slice(axis.front, axis.front + axis.length) for axis in axes)] = inner
        taps = [axis.gap * step for axis, step in zip(axes, image.strides[2:], strict=True)]
        places = [axis.stride * step for axis, step in zip(axes, image.strides[2:], strict=True)]
        shape = *image.shape[:2], *self.kernel, *self.sizes
        return as_strided(image, shape, (*image.strides[:2], *taps, *places), writeable=False)

    def taps(self, image: Array, padding: Any = 0, beyond: Any = 0) -> Iterator[Array]:
        """What each tap of the kernel sees."""
        patches = self.patches(image, padding, beyond)
        return (patches[:, :, *tap] for tap in self.each_tap())

    def in_padding(self) -> Array:
        """For each place, whether all of its taps miss the image."""
        missing = np.zeros((), bool)
        for a in self.axes:
            taps = np.add.outer(np.arange(a.size) * a.stride - a.front, np.arange(a.taps) * a.gap)
            missing = missing[..., None] | ((taps < 0) | (taps >= a.length)).all(1)
        return missing

    def each_tap(self) -> Iterator[Any]:
        return itertools.product(*map(range, self.kernel))


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    require(bias.shape == y.shape[1:2], f"the bias has shape {bias.shape}, for {y.shape[1]} channels")
    return y + bias.reshaped(-1, *[1] * (len(y.shape) - 2))


def conv(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    groups, window = op.get("group", 1), Window(op, x.shape[2:], weight.shape[2:])
    require(x.shape[1] == weight.shape[1] * groups, f"weights {weight.shape} do not fit an input of shape {x.shape}")
    depth = math.prod(weight.shape[1:])

    def product(image: Array, filters: Array) -> Array:
        patches, places = window.patches(image), math.prod(window.sizes)
        if image.size * math.prod(window.kernel) <= MOST_COLUMNS:  # one product, which copies no weights
            total: Any = filters.reshape(groups, -1, depth) @ patches.reshape(len(image), groups, depth, places)
        else:
            total = 0
            for tap in window.each_tap():
                columns = patches[:, :, *tap].reshape(len(image), groups, weight.shape[1], places)
                total += np.ascontiguousarray(filters[..., *tap]).reshape(groups, -1, weight.shape[1]) @ columns
        return np.asarray(total.reshape(len(image), len(filters), *window.sizes))

    return _with_bias(bilinear(product, x, weight, depth), bias)


def _conv_transpose(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    groups, window, mode = op.get("group", 1), Window(op, x.shape[2:], weight.shape[2:], True), op.get("auto_pad", b"")
    require(x.shape[1] == weight.shape[0], f"weights {weight.shape} do not fit an input of shape {x.shape}")
    _require_places(x.shape)
    lengths, _, strides, _, spans, front, back, _ = np.array(window.axes).T
    whole = (lengths - 1) * strides + spans + (op.get("output_padding") or 0)
    sizes = whole - front - back
    if op.get("output_shape") or mode.startswith(b"SAME"):
        sizes = np.array(op.get("output_shape", lengths * strides)[-len(whole) :])
        front = (np.maximum(whole - sizes, 0) + (mode != b"SAME_UPPER")) // 2
    batch, depth = x.shape[0], x.shape[1] // groups
    shape = batch, groups * weight.shape[1], *np.maximum(whole, front + sizes).tolist()
    kept = [*map(slice, front.tolist(), (front + sizes).tolist())]
    slices = [[slice(n * a.gap, n * a.gap + a.length * a.stride, a.stride) for n in range(a.taps)] for a in window.axes]
    places = [*zip(window.each_tap(), itertools.product(*slices), strict=True)]

    def product(image: Array, filters: Array) -> Array:
        total, columns = np.zeros(shape), image.reshape(batch, groups, depth, math.prod(x.shape[2:]))

        def spread(taps: Array) -> Array:
            result = taps.reshape(groups, depth, math.prod(taps.shape[1:])).swapaxes(1, 2) @ columns
            return np.reshape(result, (*total.shape[:2], *taps.shape[2:], *image.shape[2:]))

        every = spread(filters) if total.size * math.prod(window.kernel) <= MOST_COLUMNS else None
        for tap, place in places:
            total[:, :, *place] += (
                spread(np.ascontiguousarray(filters[..., *tap])) if every is None else every[:, :, *tap]
            )
        return total[:, :, *kept]

    return _with_bias(bilinear(product, x, weight, depth * math.prod(window.kernel)), bias)


def _fused_conv(
    op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None, z: Tensor | None = None
) -> Tensor:
    y, names = conv(op, x, weight, bias), ("min", "max") if op.get("activation") == b"Clip" else ("alpha", "beta")
    return activated(op, y if z is None else y + z, **dict(zip(names, op.get("activation_params", ()), strict=False)))


def channels_last(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x.moved(lambda array: np.moveaxis(array, -1, 1))).moved(lambda array: np.moveaxis(array, 1, -1))


def _nhwc_conv(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return channels_last(lambda image: conv(op, image, weight.moved(lambda w: np.moveaxis(w, -1, 1)), bias), x)


def _open_where(op: Operation, y: Tensor, is_empty: Array) -> Tensor:
    """The standard gives no maximum and no average for a window in which nothing counts."""
    return y.like(y.value, np.where(is_empty, op.mode.unspecified, y.variances)) if is_empty.any() else y


def _max_pool(op: Operation, x: Tensor) -> list[Tensor]:
    window, fill = Window(op, x.shape[2:], op.attributes["kernel_shape"]), lowest(x)

    def taps(image: Array, outside: Any) -> Iterator[Array]:
        return window.taps(image, outside, outside)

    def rows(image: Array) -> Array:
        patches, rank = window.patches(image.astype(np.float64), -np.inf, -np.inf), len(window.kernel)
        return np.moveaxis(patches, range(2, 2 + rank), range(-rank, 0)).reshape(-1, math.prod(window.kernel))

    y = x.select(lambda image: reduce(np.maximum, taps(image, fill)), lambda _: [Ranking(x, rows)])
    if x.value.size and (is_empty := window.in_padding()).any():
        # Minus infinity would swallow every fault in what follows. The least of the image wins nowhere either.
        least = x.value.min(tuple(range(2, len(x.shape))), keepdims=True)
        y = _open_where(op, y.like(np.where(is_empty, least, y.value), y.variance), is_empty)
    if not op.wants(1):
        return [y]
    places = np.arange(x.value.size).reshape(x.shape)
    if op.get("storage_order"):  # each image is numbered by columns
        places = places.reshape(*x.shape[:2], *x.shape[:1:-1]).transpose(0, 1, *range(len(x.shape) - 1, 1, -1))
    numbers, highest = np.stack([*taps(places, -1)]), np.stack([*taps(x.value + x.error, -np.inf)])
    first = ((np.stack([*taps(x.value, fill)]) == y.value) & (numbers >= 0)).argmax(0, keepdims=True)
    # The standard does not say which of equal elements wins, and rounding may make others equal.
    tied = (highest >= y.value - y.error).sum(0) > 1
    indices = np.take_along_axis(numbers, first, 0)[0]
    return [y, Tensor(indices, np.dtype(np.int64), None, np.where(tied, np.inf, 0.0))]


def average_pool(op: Operation, x: Tensor) -> Tensor:
    window = Window(op, x.shape[2:], op.attributes["kernel_shape"])
    # What a last window has beyond the padding never counts, as in PyTorch and on the CPU.
    counts = reduce(np.add, window.taps(np.ones((1, 1, *x.shape[2:])), op.get("count_include_pad", 0)))
    return _open_where(op, _window_sums(window, x) / x.like(np.maximum(counts, 1)), counts == 0)


def _window_sums(window: Window, x: Tensor) -> Tensor:
    return x.moved(lambda image: np.stack([*window.taps(image)])).sum([0])[0]


def _lp_pool(op: Operation, x: Tensor) -> Tensor:
    window, p, power = (
        Window(op, x.shape[2:], op.attributes["kernel_shape"]),
        op.get("p", 2),
        arithmetic.DEFINITIONS["Pow"],
    )
    total = _window_sums(window, power(op, x.select(np.abs, kinks(0)), x.like(float(p))))
    y: Tensor = power(op, total, x.like(1 / p))
    return y


def _global_max_pool(_: Operation, x: Tensor) -> Tensor:
    _require_places(x.shape)
    axes = tuple(range(2, len(x.shape)))
    return x.select(lambda image: image.max(axes, keepdims=True), extreme(axes, 1))


def global_average_pool(_: Operation, x: Tensor) -> Tensor:
    return x.mean(range(2, len(x.shape)))


DEFINITIONS: Definitions = {
    "Conv": conv,
    "ConvTranspose": _conv_transpose,
    "com.microsoft::FusedConv": _fused_conv,
    "com.microsoft::NhwcConv": _nhwc_conv,
    "MaxPool": _max_pool,
    "AveragePool": average_pool,
    "LpPool": _lp_pool,
    "GlobalAveragePool": global_average_pool,
    "GlobalMaxPool": _global_max_pool,
}
