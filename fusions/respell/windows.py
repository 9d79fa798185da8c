"""Other spellings of convolutions and pools."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .formulas import in_float32
from .spelling import spelling
from .terms import END, Call, Term

MOST_TAPS = 128
DROPS_PADDING_WINDOWS = 22  # the opset


class Window:
    """A node's attributes for each spatial axis, with its automatic padding worked out."""

    def __init__(self, c: Call, x: Term, weights: Term | None = None) -> None:
        self.c, self.x = c, x
        self.kernel = np.array(c.get("kernel_shape") or [weights and weights.fixed(axis) for axis in range(2, x.rank)])
        self.rank, self.mode = len(self.kernel), c.get("auto_pad", "NOTSET")
        self.strides, self.dilations = (np.array(c.get(name) or [1] * self.rank) for name in ("strides", "dilations"))
        self.spans = (self.kernel - 1) * self.dilations + 1
        self.front, self.back = np.reshape(c.get("pads") or [0] * 2 * self.rank, (2, -1)) * (self.mode != "VALID")
        if self.mode.startswith("SAME") and c.node.op != "ConvTranspose":
            rest = -self.sizes() % self.strides if (self.strides > 1).any() else 0
            total = np.maximum(rest + self.spans - self.strides, 0)
            self.front = (total + (self.mode == "SAME_LOWER")) // 2
            self.back = total - self.front

    def sizes(self) -> Any:
        return np.array([self.x.fixed(axis) for axis in range(2, 2 + self.rank)])

    def overhang(self) -> Any:
        """How far a last window reaches beyond the padding. From opset 22 it may not start in the padding."""
        if not self.c.get("ceil_mode") or self.mode == "VALID" or (self.strides == 1).all():
            return 0 * self.back
        room = self.sizes() + self.front + self.back - self.spans
        start = (room // self.strides + 1) * self.strides - self.front
        kept = (room % self.strides > 0) & ((start < self.sizes()) | (self.c.opset < DROPS_PADDING_WINDOWS))
        if self.c.node.op != "LpPool":  # a window in which nothing counts has no maximum and no average
            self.c.require((start < self.sizes() + self.back * self.c.get("count_include_pad", 0))[kept].all())
        return np.where(kept, -room % self.strides, 0)

    def padded(self, x: Term, front: Any, back: Any, fill: float = 0.0) -> Term:
        if not np.any([front, back]):
            return x
        # A session would fold the Pad back into the node.
        return x.op("Pad", [0, 0, *map(int, front), 0, 0, *map(int, back)], fill).fenced()


def _lowest(c: Call, x: Term) -> float:
    c.require(x.is_float and not c.wants(1))
    return -math.inf


def _conv_on_padded(c: Call, x: Term, weights: Term, bias: Term | None = None) -> list[Term]:
    window = Window(c, x, weights)
    c.require(np.any([window.front, window.back]))
    return c.again(window.padded(x, window.front, window.back), weights, bias, pads=None, auto_pad=None)


def _pooled(c: Call, x: Term, pool: Callable[[Term], Term]) -> Term:
    """`pool` takes whole windows only. An average is then divided by the share of each window that counts."""
    window = Window(c, x)
    back = window.back + window.overhang()
    y = pool(window.padded(x, window.front, back, _lowest(c, x) if c.node.op == "MaxPool" else 0))
    uncounted = window.overhang() if c.get("count_include_pad") else (window.front, back)
    if c.node.op != "AveragePool" or not np.any(uncounted):
        return y
    ones = c.term(1, x.dtype).op("Expand", c.sizes(1, 1, *map(x.size, range(2, 2 + window.rank))))
    ones = window.padded(ones, window.front, window.back, c.get("count_include_pad", 0))
    return y / pool(window.padded(ones, 0 * back, window.overhang()))


def _pool_on_padded(c: Call, x: Term) -> Term:
    window, plain = Window(c, x), dict.fromkeys(["pads", "auto_pad", "ceil_mode", "count_include_pad"])
    c.require(np.any([window.front, window.back]) or c.get("ceil_mode"))
    rounds_up = c.get("ceil_mode") and window.mode != "VALID"
    if c.get("count_include_pad") and rounds_up and (window.back <= window.spans - window.strides).all():
        # No window can start in the padding, so this needs no sizes.
        return c.again(window.padded(x, window.front, window.back), **plain | {"ceil_mode": 1})[0]
    return _pooled(c, x, lambda image: c.again(image, **plain)[0])


def _taps(window: Window, image: Term) -> list[tuple[tuple[int, ...], Term]]:
    """What each element of the kernel meets, as it slides over the padded image."""
    window.c.require(math.prod(window.kernel) <= MOST_TAPS)
    axes, found = list(range(2, 2 + window.rank)), []
    for tap in np.ndindex(*window.kernel):
        starts = np.array(tap) * window.dilations
        ends = [int(end) or END for end in starts + 1 - window.spans]
        found.append((tap, image.op("Slice", starts.tolist(), ends, axes, window.strides.tolist())))
    return found


def _pool_by_taps(c: Call, x: Term) -> Term:
    window, p = Window(c, x), c.get("p", 2)

    def pool(image: Term) -> Term:
        taps = [each for _, each in _taps(window, image)]
        if c.node.op == "MaxPool":
            return reduce(lambda a, b: a.op("Max", b), taps)
        if c.node.op == "AveragePool":
            return reduce(Term.__add__, taps) / len(taps)
        return reduce(Term.__add__, (each.op("Abs").op("Pow", p) for each in taps)).op("Pow", 1 / p)

    return _pooled(c, x, pool)


def _per_channel(bias: Term, rank: int) -> Term:
    return bias.reshaped(-1, *[1] * rank)


def _conv_by_taps(c: Call, x: Term, weights: Term, bias: Term | None = None) -> Term:
    """One product of matrices, with the taps as further channels."""
    window, groups = Window(c, x, weights), c.get("group", 1)
    taps = [each for _, each in _taps(window, window.padded(x, window.front, window.back))]
    depth, places = weights.fixed(1) * len(taps), taps[0].op("Shape").sliced(0, 2, END)
    stacked = c.op("Concat", *(each.op("Unsqueeze", axes=[2]) for each in taps), axis=2)
    y = weights.reshaped(groups, -1, depth) @ stacked.reshaped(0, groups, depth, places.op("ReduceProd"))
    y = y.reshaped(0, weights.fixed(0), places)
    return y + _per_channel(bias, window.rank) if bias else y


def _margins(c: Call, window: Window) -> tuple[Any, Any]:
    """What a transposed convolution cuts off its whole result, at either end. At the back it may add instead."""
    extra = np.array(c.get("output_padding") or [0] * window.rank)
    if c.get("output_shape"):
        total = (window.sizes() - 1) * window.strides + window.spans + extra - c.get("output_shape")[-window.rank :]
    elif window.mode.startswith("SAME"):
        total = window.spans + extra - window.strides
    else:
        return window.front, window.back - extra
    c.require((total >= 0).all())
    front = (total + (window.mode != "SAME_UPPER")) // 2
    return front, total - front - extra


def _trimmed(window: Window, y: Term, bias: Term | None) -> Term:
    front, back = _margins(window.c, window)
    y = window.padded(y, 0 * front, np.maximum(-back, 0))
    if np.any([front, back > 0]):
        y = y.op("Slice", front.tolist(), [-int(n) if n > 0 else END for n in back], list(range(2, 2 + window.rank)))
    return y.fenced() + _per_channel(bias, window.rank) if bias else y


def _cropped(c: Call, x: Term, weights: Term, bias: Term | None = None) -> Term:
    plain = dict.fromkeys(["pads", "auto_pad", "output_padding", "output_shape"])
    c.require(bias or any(c.get(name) for name in plain))
    return _trimmed(Window(c, x, weights), c.again(x, weights, **plain)[0], bias)


def _transposed_as_conv(c: Call, x: Term, weights: Term, bias: Term | None = None) -> Term:
    """Zeros go between the image's elements, and the mirrored kernel slides over that."""
    window, groups, image = Window(c, x, weights), c.get("group", 1), x
    last = x.rank - 1
    for axis in range(last, 1, -1):  # each comes last in turn, where a Reshape keeps the others even if they are empty
        stride, span = int(window.strides[axis - 2]), int(window.spans[axis - 2])
        if stride > 1:
            spread = image.op("Unsqueeze", axes=[x.rank]).op("Pad", [0] * (2 * x.rank + 1) + [stride - 1])
            image = spread.reshaped(*[0] * last, x.size(axis) * stride)
            image = image.sliced(last, 0, span - stride) if stride > span else image
        image = image.transposed(0, 1, last, *range(2, last)) if last > 2 else image
    inward, outward, kernel = weights.fixed(0) // groups, weights.fixed(1), window.kernel.tolist()
    swapped = weights.reshaped(groups, inward, outward, -1).transposed(0, 2, 1, 3).sliced(3, -1, -END, -1)
    padded = window.padded(
        image, window.spans - 1, np.maximum(window.spans - window.strides, 0)
    )  # zeros end it already
    y = padded.op("Conv", swapped.reshaped(-1, inward, *kernel), group=groups, dilations=window.dilations.tolist())
    return _trimmed(window, y, bias)


def _two_axes(c: Call, x: Term, weights: Term | None = None, bias: Term | None = None) -> Term:
    c.require(x.rank == 3 and not c.wants(1))
    firsts = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}
    changed = {name: [first, c.get(name)[-1]] for name, first in firsts.items() if c.get(name)}
    if pads := c.get("pads"):
        changed["pads"] = [0, pads[0], 0, pads[1]]
    lifted = [each.op("Unsqueeze", axes=[2]) for each in (x, weights) if each]
    return c.again(*lifted, *filter(None, [bias]), **changed)[0].op("Squeeze", axes=[2])


POOLS = "MaxPool AveragePool LpPool"
explicit_pads = spelling("explicit-pads", "behind a Pad", {"Conv": _conv_on_padded, POOLS: _pool_on_padded})
cropped = spelling("cropped", "without padding, and then cut to size", {"ConvTranspose": _cropped})
two_axes = spelling("two-axes", "on two spatial axes", {f"Conv ConvTranspose {POOLS}": _two_axes})
taps = spelling(
    "taps",
    "from plainer operators",
    {"Conv": _conv_by_taps, "ConvTranspose": _transposed_as_conv, POOLS: in_float32(_pool_by_taps)},
)
