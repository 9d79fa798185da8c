"""The shapes that ONNX's inference loses where sizes are symbols, or are computed from other shapes."""

from collections.abc import Callable

from .constant_folding import NOT_A_SIZE, dimensions
from .graph import Node, Value
from .symbolic_dims import Derived, Dim, Shape, broadcast, least, product, quotient, total

ENDLESS = 2**31 - 1  # a Slice that ends here or later takes all


def reshaped(node: Node) -> Shape | None:
    """The shape that a Reshape yields, in the symbols of its input wherever that can be shown."""
    source, inferred = node.inputs[0].shape, node.output.shape
    target = dimensions(node.inputs[1]) if len(node.inputs) > 1 else None
    if target is None or source is None:
        return inferred
    if not node.attribute("allowzero"):
        target = [source[i] if dim == 0 and i < len(source) else dim for i, dim in enumerate(target)]
    if -1 in target:
        target[target.index(-1)] = quotient(product(*source), product(*(d for d in target if d != -1))) or NOT_A_SIZE
    if inferred is None or len(inferred) != len(target):
        inferred = tuple(node.output.unknown(axis) for axis in range(len(target)))
    return tuple(
        other if not _is_size(dim) or (isinstance(dim, str) and dim not in source and isinstance(other, int)) else dim
        for dim, other in zip(target, inferred, strict=True)
    )


def _is_size(dim: Dim) -> bool:
    return dim >= 0 if isinstance(dim, int) else not dim.endswith(NOT_A_SIZE)


def slice_bounds(node: Node) -> dict[int, tuple[Dim, Dim, Dim]] | None:
    """The start, end and step of each axis that a Slice cuts. None unless the axes are known."""
    given = [dimensions(value) if (value := node.optional_input(slot)) else [] for slot in range(1, 5)]
    if len(node.inputs) == 1:
        given = [node.attribute(name, []) for name in ("starts", "ends", "axes", "steps")]
    (starts, ends, axes, steps), shape = given, node.inputs[0].shape
    if not (shape and starts and ends) or axes is None or steps is None or any(isinstance(a, str) for a in axes):
        return None
    bounds = zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=False)
    return {int(axis) % len(shape): (start, end, step) for axis, start, end, step in bounds}


def _sliced(node: Node, shape: Shape) -> Shape | None:
    if (bounds := slice_bounds(node)) is None:
        return None

    def size(whole: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
        match whole, start, end, step:
            case int(length), int(), int(), int() if step:
                return len(range(length)[slice(start, end, step)])
            case _, 0, _, 1 if _is_size(end):
                return whole if isinstance(end, int) and end >= ENDLESS else least(whole, end)
        return ""

    return tuple(size(dim, *bounds[axis]) if axis in bounds else dim for axis, dim in enumerate(shape))


def _expanded(node: Node, shape: Shape) -> Shape | None:
    target = dimensions(node.inputs[1])
    return broadcast(shape, tuple(target)) if target is not None and all(map(_is_size, target)) else None


def _tiled(node: Node, shape: Shape) -> Shape | None:
    repeats = dimensions(node.inputs[1]) or ()
    if len(repeats) != len(shape):
        return None
    return tuple(product(size, times) if _is_size(times) else "" for size, times in zip(shape, repeats, strict=True))


def _counted(node: Node, _: Shape) -> Shape | None:
    start, limit, step = (dimensions(value) or [NOT_A_SIZE] for value in node.inputs)
    return (limit[0],) if (start, step) == ([0], [1]) and isinstance(limit[0], str) and _is_size(limit[0]) else None


def _known(values: list[Value]) -> list[Shape]:
    shapes = [shape for value in values if (shape := value.shape) is not None]
    return shapes if len(shapes) == len(values) else []


def _joined(node: Node, shape: Shape) -> Shape | None:
    shapes = _known(node.inputs)
    if not shape or {len(other) for other in shapes} != {len(shape)}:
        return None
    along, columns = node.attribute("axis", 0) % len(shape), enumerate(zip(*shapes, strict=True))
    return tuple(total(*dims) if axis == along else min(dims, key=_vagueness) for axis, dims in columns)


def _vagueness(dim: Dim) -> int:
    return 0 if isinstance(dim, int) else 1 + isinstance(dim, Derived) + 2 * dim.startswith(("?", "unk__"))


def _broadcast(node: Node, _: Shape) -> Shape | None:
    return broadcast(*shapes) if (shapes := _known(node.inputs)) else None


def _multiplied(node: Node, left: Shape) -> Shape | None:
    right = node.inputs[1].shape or ()
    return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1]) if min(len(left), len(right)) > 1 else None


def _flattened(node: Node, shape: Shape) -> Shape:
    axis = node.attribute("axis", 1)
    return product(*shape[:axis]), product(*shape[axis:])


def _attended(node: Node, shape: Shape) -> Shape | None:
    values = (value.shape or ()) if (value := node.optional_input(2)) else ()
    return (*shape[:2], values[2]) if len(shape) == len(values) == 3 else None


_COMPARISONS = ("And", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Or")
# Each gets the node and the shape of its first input. An empty symbol stands for a size that it cannot tell.
SHAPES: dict[str, Callable[[Node, Shape], Shape | None]] = {
    **dict.fromkeys(("Add", "Div", "Max", "Min", "Mul", "Pow", "Sub", "Where", *_COMPARISONS), _broadcast),
    "Concat": _joined,
    "Expand": _expanded,
    "Flatten": _flattened,
    "MatMul": _multiplied,
    "Range": _counted,
    "Slice": _sliced,
    "Tile": _tiled,
    "com.microsoft::MultiHeadAttention": _attended,
}
