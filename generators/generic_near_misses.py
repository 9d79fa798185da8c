"""The near misses that apply to any pattern. Each changes one spot of a site that is otherwise valid."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from .graph.builder import Builder, Spot
from .graph.constants import Constant
from .graph.values import Array, TensorRef
from .scopes import read_in_subgraph

FOREIGN_DOMAIN = "foreign"
Where = Callable[[list[Spot]], list[int]]


@dataclass(frozen=True)
class GenericNearMiss:
    """`where` lists the spots that `apply` can change. `numerical` twists change the site's result."""

    meaning: str
    where: Where
    apply: Callable[[Builder, Any], Any]
    pins: dict[str, str] = field(default_factory=dict)
    numerical: bool = True


def _of(kind: str, test: Callable[[Any], object] = lambda _: True) -> Where:
    return lambda spots: [index for index, spot in enumerate(spots) if spot.kind == kind and test(spot.subject)]


def _constants(*roles: str) -> Where:
    return _of("constant", lambda constant: constant.role in roles)


def _repeated_reads(spots: list[Spot]) -> list[int]:
    reads = Counter(spot.subject.name for spot in spots if spot.kind == "read")
    return _of("read", lambda value: reads[value.name] > 1)(spots)


def _reads_of_input(spots: list[Spot]) -> list[int]:
    reads = _of("read")(spots)
    return [index for index in _repeated_reads(spots) if spots[index].subject == spots[reads[0]].subject]


def _intermediates(spots: list[Spot]) -> list[int]:
    return _of("result")(spots)[:-1]


def _scalars(spots: list[Spot]) -> list[int]:
    def is_scalar(c: Constant) -> bool:
        return c.broadcasts and c.role != "weight" and c.array.size == 1 and c.array.ndim <= len(c.beside.shape)

    return _of("constant", is_scalar)(spots)


def _off(b: Builder, constant: Constant) -> Constant:
    array = constant.array
    if constant.role == "exponent":
        return constant._replace(array=array * array.dtype.type(2))
    factor = b.pick("off-by", 5.6e-4, 1e-4, 0.2)
    moved = np.asarray(np.where(array, array.astype(np.float64) * (1 + factor), factor)).astype(array.dtype)
    return constant._replace(array=np.asarray(np.where(moved == array, np.nextafter(array, 2 * array), moved)))


def _different(constant: Constant) -> Any:
    return np.asarray(constant.array * 2 if constant.role == "exponent" else constant.array * 1.5 + 0.25)


def _higher_rank(_: Builder, constant: Constant) -> Constant:
    return constant._replace(array=constant.array.reshape((1,) * (len(constant.beside.shape) + 1)))


def _vector(_: Builder, constant: Constant) -> Constant:
    """Its first entry is right, which is all that some fusers look at."""
    array = np.full(constant.beside.shape[-1], _different(constant).item(), constant.array.dtype)
    array[0] = constant.array.item()
    return constant._replace(array=array)


def _has_columns(spots: list[Spot]) -> list[int]:
    widths = {index: spots[index].subject.beside.shape[-1:] for index in _scalars(spots)}
    return [index for index, width in widths.items() if width and type(width[0]) is int and width[0] > 1]


def overridable(b: Builder, default: Array, override: Array) -> TensorRef:
    value = b.initializer(default)
    b.inputs.append(value)
    b.feeds[value.name] = None, override
    return value


def _shadowed(b: Builder, constant: Constant) -> TensorRef:
    outer = b.initializer(constant.array)
    b.body.carried.append((b.initializer(_different(constant)), outer))
    return outer


def _escape(how: Callable[[Builder, TensorRef], TensorRef]) -> Callable[[Builder, TensorRef], TensorRef]:
    def escape(b: Builder, value: TensorRef) -> TensorRef:
        b.body.escaping.append(how(b, value))
        return value

    return escape


def _foreign(b: Builder, node: NodeProto) -> None:
    """A model-local function with a standard operator's name, and another meaning."""
    if not b.functions or b.functions[-1].domain != FOREIGN_DOMAIN:
        inputs = [f"in{slot}" for slot in range(len(node.input))]
        body = [helper.make_node(node.op_type, inputs, ["usual"]), helper.make_node("Softsign", ["usual"], ["out"])]
        b.functions.append(helper.make_function(FOREIGN_DOMAIN, node.op_type, inputs, ["out"], body, []))
    node.domain = FOREIGN_DOMAIN


def _cancelling(b: Builder, value: TensorRef) -> TensorRef:
    """(v + big) − big is v in algebra, and a whole number in floating point."""
    big = b.initializer(np.array(1 / np.finfo(value.dtype).eps, value.dtype))
    return b.op("Sub", b.op("Add", value, big), big)


SQUARE = {"sizes": "square", "dimensions": "static", "sites": "one", "rank": "2", "normalized-axes": "1"}
GENERIC_NEAR_MISSES = {
    "other-operand": GenericNearMiss(
        "One operand is another tensor", _repeated_reads, lambda b, value: b.input(value.shape, value.dtype)
    ),
    "sibling-output": GenericNearMiss(
        "One operand is another output of the same Split",
        _reads_of_input,
        lambda b, _: b.sibling,
        {"before": "split", "sites": "one", "precision": "plain"},
    ),
    "interposed": GenericNearMiss(
        "Another operator sits inside the site", _intermediates, lambda b, value: b.op("Softsign", value)
    ),
    "constant-off": GenericNearMiss("A constant is off", _constants("coefficient", "exponent"), _off),
    "constant-rank": GenericNearMiss(
        "A constant's rank raises the result's", _scalars, _higher_rank, {"axes": "negative"}, numerical=False
    ),
    "constant-vector": GenericNearMiss(
        "A constant is a vector, of which only the first entry is right", _has_columns, _vector
    ),
    "overridable": GenericNearMiss(
        "A constant is an initializer that a caller may override",
        _constants("coefficient", "exponent", "setting", "weight"),
        lambda b, constant: overridable(b, constant.array, _different(constant)),
    ),
    "shadowed": GenericNearMiss(
        "A Loop input shadows a constant",
        _constants("coefficient", "exponent", "setting"),
        _shadowed,
        {"scope": "loop"},
    ),
    "sibling-branch": GenericNearMiss(
        "The other branch has a different constant of the same name",
        _constants("coefficient", "exponent", "setting"),
        lambda _, constant: constant._replace(array=_different(constant)),
        {"scope": "if", "branch-names": "reused", "constants": "local-initializer"},
    ),
    "second-reader": GenericNearMiss(
        "An intermediate has a second reader",
        _intermediates,
        _escape(lambda b, value: b.op("Neg", value)),
        numerical=False,
    ),
    "is-output": GenericNearMiss(
        "An intermediate is also a graph output", _intermediates, _escape(lambda _, value: value), numerical=False
    ),
    "read-by-subgraph": GenericNearMiss(
        "An intermediate is read by a subgraph", _intermediates, _escape(read_in_subgraph), numerical=False
    ),
    "foreign-domain": GenericNearMiss(
        "One operator is a local function with a standard name",
        _of("node", lambda node: not node.attribute and not node.domain and len(node.output) == 1),
        _foreign,
    ),
    "lossy-cast": GenericNearMiss(
        "An intermediate is rounded through float16",
        _intermediates,
        lambda b, value: b.cast(b.cast(value, np.float16), value.dtype),
        {"type": "float32"},
    ),
    "cancellation": GenericNearMiss(
        "A large constant is added and subtracted, which rounds", _intermediates, _cancelling, numerical=False
    ),
    "mean-drops-axes": GenericNearMiss(
        "A mean has keepdims=0", _of("mean", lambda mean: mean[0] == (-1,)), lambda _, mean: (mean[0], False), SQUARE
    ),
    "mean-other-axis": GenericNearMiss(
        "One mean is over another axis",
        _of("mean", lambda mean: mean[0] == (-1,)),
        lambda _, mean: ((-2,), True),
        SQUARE,
    ),
    "setting-negative": GenericNearMiss(
        "A setting, such as ε, is negative",
        _constants("setting"),
        lambda _, constant: constant._replace(array=np.asarray(-constant.array)),
        {"values": "ordinary"},
    ),
}
