"""Convolutions and pools: the operators that slide a window over an image."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from ...model.model import Array
from ..bounded_tensor import Tensor
from ..kinds import Extent, Ranking, Stride, declare, extreme, kinks
from ..operation import Definitions, Operation, require
from ..ops import arithmetic
from ..ops.reductions import lowest
from .linear import activated
from .products import bilinear

WIDE = 8  # a narrower window has shown all that it does at the sizes that are always tried
MOST_COLUMNS = 1 << 20  # elements of all patches together
DROPS_PADDING_WINDOWS = 22  # the opset from which a pool's last window may not start in the padding


class Window:
    """Where each tap of a kernel falls on an image of these spatial sizes."""

    def __init__(self, op: Operation, image: Sequence[int], kernel: Sequence[int], spreads: bool = False) -> None:
        rank, mode = len(kernel), op.get("auto_pad", b"NOTSET")
        require(len(image) == rank, f"its kernel has {rank} axes, and its input {len(image)}")
        require(all(kernel), f"its kernel {list(kernel)} is empty")
        self.image, self.kernel = np.array(image), tuple(kernel)
        self.strides, self.dilations = (np.array(op.get(name) or [1] * rank) for name in ("strides", "dilations"))
        self.spans = (np.array(kernel) - 1) * self.dilations + 1
        self.front, self.back = np.reshape(op.get("pads") or [0] * 2 * rank, (2, rank)) * (mode != b"VALID")
        if mode.startswith(b"SAME"):
            total = np.maximum((-(-self.image // self.strides) - 1) * self.strides + self.spans - self.image, 0)
            self.front = (total + (mode == b"SAME_LOWER")) // 2
            self.back = total - self.front
        room = self.image + self.front + self.back - self.spans
        self.sizes = room // self.strides + 1
        reach = np.maximum(self.spans, self.strides)  # from this size on, every tap and every remainder has occurred
        declare(*map(Extent, (self.image - reach)[reach > WIDE].tolist()))
        if (stride := max(op.get("strides") or [1])) > 1:
            declare(Stride(1 / stride if spreads else stride))
        is_contrib = op.node.domain == "com.microsoft"  # these are what the CPU's kernels make of them
        if op.get("ceil_mode") and (mode != b"VALID" or is_contrib):  # the formula for VALID counts whole windows only
            may_be_padding = op.opset < DROPS_PADDING_WINDOWS and not is_contrib
            starts_inside = self.sizes * self.strides < self.image + self.front
            self.sizes = self.sizes + ((room % self.strides > 0) & (starts_inside | may_be_padding))
        self.overhang = np.maximum((self.sizes - 1) * self.strides - room, 0)

    def places(self, counts: Sequence[int] | Array) -> Iterator[tuple[Any, Any]]:
        axes = zip(self.kernel, self.dilations.tolist(), self.strides.tolist(), map(int, counts), strict=True)
        slices = [
            [slice(n * gap, n * gap + count * step, step) for n in range(taps)] for taps, gap, step, count in axes
        ]
        return zip(np.ndindex(*self.kernel), itertools.product(*slices), strict=True)

    def patches(self, image: Array, padding: Any = 0, beyond: Any = 0) -> Iterator[tuple[Any, Array]]:
        require((self.sizes > 0).all(), f"its window {self.spans.tolist()} exceeds the input {self.image.tolist()}")
        for widths, fill in ((self.front, self.back), padding), ((0 * self.front, self.overhang), beyond):
            if np.any(widths):
                image = np.pad(image, [(0, 0), (0, 0), *zip(*widths, strict=True)], constant_values=fill)
        return ((tap, image[:, :, *place]) for tap, place in self.places(self.sizes))


def _with_bias(y: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return y
    require(bias.shape == y.shape[1:2], f"the bias has shape {bias.shape}, for {y.shape[1]} channels")
    return y + bias.reshaped(-1, *[1] * (len(y.shape) - 2))


def conv(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    groups, window = op.get("group", 1), Window(op, x.shape[2:], weight.shape[2:])
    require(x.shape[1] == weight.shape[1] * groups, f"weights {weight.shape} do not fit an input of shape {x.shape}")

    def product(image: Array, filters: Array) -> Array:
        total: Any = 0
        if image.size * math.prod(window.kernel) <= MOST_COLUMNS:  # one product, which copies no weights
            stacked = np.stack([patch for _, patch in window.patches(image)], 2)
            depth = math.prod(weight.shape[1:])
            total = filters.reshape(groups, -1, depth) @ stacked.reshape(len(image), groups, depth, window.sizes.prod())
            return np.reshape(total, (len(image), len(filters), *window.sizes))
        for tap, patch in window.patches(image):
            columns = patch.reshape(len(image), groups, weight.shape[1], math.prod(window.sizes))
            total += np.ascontiguousarray(filters[..., *tap]).reshape(groups, -1, weight.shape[1]) @ columns
        return np.reshape(total, (len(image), len(filters), *window.sizes))

    return _with_bias(bilinear(product, x, weight, math.prod(weight.shape[1:])), bias)


def _conv_transpose(op: Operation, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    groups, window, mode = op.get("group", 1), Window(op, x.shape[2:], weight.shape[2:], True), op.get("auto_pad", b"")
    require(x.shape[1] == weight.shape[0], f"weights {weight.shape} do not fit an input of shape {x.shape}")
    require(window.image.all(), f"an image of {x.shape} has no places to spread")
    whole = (window.image - 1) * window.strides + window.spans + (op.get("output_padding") or 0)
    front, sizes = window.front, whole - window.front - window.back
    if op.get("output_shape") or mode.startswith(b"SAME"):
        sizes = np.array(op.get("output_shape", window.image * window.strides)[-len(whole) :])
        front = (np.maximum(whole - sizes, 0) + (mode != b"SAME_UPPER")) // 2
    batch, depth = x.shape[0], x.shape[1] // groups

    def product(image: Array, filters: Array) -> Array:
        total = np.zeros((batch, groups * weight.shape[1], *np.maximum(whole, front + sizes)))
        columns = image.reshape(batch, groups, depth, math.prod(window.image))

        def spread(taps: Array) -> Array:
            result = taps.reshape(groups, depth, math.prod(taps.shape[1:])).swapaxes(1, 2) @ columns
            return np.reshape(result, (*total.shape[:2], *taps.shape[2:], *image.shape[2:]))

        every = spread(filters) if total.size * math.prod(window.kernel) <= MOST_COLUMNS else None
        for tap, place in window.places(window.image):
            total[:, :, *place] += (
                spread(np.ascontiguousarray(filters[..., *tap])) if every is None else every[:, :, *tap]
            )
        return total[:, :, *map(slice, front, front + sizes)]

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
        return (patch for _, patch in window.patches(image, outside, outside))

    def rows(image: Array) -> Array:
        return np.stack([patch.ravel() for patch in taps(image.astype(np.float64), -np.inf)], -1)

    y = x.select(lambda image: reduce(np.maximum, taps(image, fill)), lambda _: [Ranking(x, rows)])
    if (is_empty := ~reduce(np.logical_or, taps(np.ones((1, 1, *x.shape[2:]), bool), False))).any() and x.value.size:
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
    inside = window.patches(np.ones((1, 1, *x.shape[2:])), op.get("count_include_pad", 0))
    counts = reduce(np.add, (patch for _, patch in inside))
    return _open_where(op, _window_sums(window, x) / x.like(np.maximum(counts, 1)), counts == 0)


def _window_sums(window: Window, x: Tensor) -> Tensor:
    return x.moved(lambda image: np.stack([patch for _, patch in window.patches(image)])).sum([0])[0]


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
