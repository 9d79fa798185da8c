"""Nodes that do nothing, and nodes that only seem to."""

import numpy as np

from .. import scopes
from ..graph.builder import Builder
from ..graph.constants import integers
from ..graph.values import Free, Shape, TensorRef, merged
from ..spec import NearMiss, Pattern, any_shape

FORMS = ("identity", "same-cast", "cast-cascade", "same-reshape", "unused-constant", "allowzero")


def _shape(b: Builder) -> Shape:
    return (2, 0, 3) if b.near_miss == "real-zero" else any_shape(b, 3, 2, 4)


def _no_op(b: Builder, x: TensorRef) -> TensorRef:
    match b.pick("form", *FORMS):
        case "identity":
            return b.op("Identity", x)
        case "same-cast":
            return b.cast(x, x.dtype)
        case "cast-cascade":
            wider = "float32" if x.dtype == np.float16 else "float64"
            middle = b.pick("how", "int32", "float16", "bool") if b.misses("lossy-cascade") else wider
            return b.cast(b.cast(x, middle), x.dtype)
        case "same-reshape" if b.misses("other-shape"):
            shape = (x.shape[1], x.shape[0], *x.shape[2:])
            return b.op("Reshape", x, integers(b, shape), shape=shape)
        case "same-reshape":
            target = [0 if isinstance(size, Free) else size for size in x.shape]
            return b.op("Reshape", x, integers(b, target), shape=x.shape)
        case "unused-constant":
            b.initializer(np.ones(3, x.dtype), body=b.body)
            return x
    b.require_opset(14)
    b.may_remain["Reshape"] += 1
    if b.misses("real-zero"):
        return b.op("Reshape", x, integers(b, [0, 5]), shape=(0, 5), allowzero=1)
    return b.op("Reshape", x, integers(b, [-1, 2, 1]), shape=(merged(x.shape, 2), 2, 1), allowzero=1)


def _shadowing_loop(b: Builder, source: TensorRef, y: TensorRef) -> TensorRef:
    """Its body reads `y`, and has an input of its own with the name of `source`."""
    start = b.op("Softsign", source)

    def body() -> list[TensorRef]:
        b.body.carried.append((start, source))
        return [b.op("Sub", y, source)]

    return scopes.in_loop(b, body)[0]


def _site(b: Builder, x: TensorRef) -> TensorRef:
    place = b.pick("place", "between", "at-input", "at-output")
    if b.misses("input-to-output"):
        return _no_op(b, x)
    with b.context():
        source = x if place == "at-input" else b.op("Abs", x)
    y = _no_op(b, source)
    if b.misses("between-outputs"):
        b.body.escaping.append(source)
    with b.context():
        if b.misses("name-shadowed"):
            return _shadowing_loop(b, source, y)
        return y if place == "at-output" else b.op("Neg", y)


_ALONE = {"before": "nothing", "after": "nothing", "sites": "one", "scope": "main", "precision": "plain"}
CLEANUP = Pattern(
    "cleanup",
    _site,
    frozenset(),
    _shape,
    {
        "lossy-cascade": NearMiss(
            "The middle type of two Casts loses information", {"form": "cast-cascade", "type": "float32"}
        ),
        "other-shape": NearMiss(
            "A Reshape gives another shape than the input's",
            {"form": "same-reshape", "dimensions": "static", "rank": "3", "sizes": "small"},
        ),
        "real-zero": NearMiss("With allowzero, the shape holds a real zero", {"form": "allowzero", **_ALONE}),
        "input-to-output": NearMiss("A no-op links a graph input to a graph output", {"form": "identity", **_ALONE}),
        "between-outputs": NearMiss(
            "A no-op links two graph outputs", {"form": "same-cast", "place": "at-output", **_ALONE}
        ),
        "name-shadowed": NearMiss(
            "A subgraph has its own tensor with the name of a no-op's input",
            {"form": "identity", "place": "between", **_ALONE},
        ),
    },
)
