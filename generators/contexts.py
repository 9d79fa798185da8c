"""What surrounds a valid site: neighbours, more sites, a scope, and bystanders that a rewrite must not harm."""

from functools import partial

import numpy as np

from . import scopes
from .graph.builder import Builder
from .graph.values import Free, TensorRef, both
from .spec import Pattern

ANY_NUMBER = 99


def write_model(b: Builder, pattern: Pattern) -> list[TensorRef]:
    """The graph's outputs."""
    if pattern.mutable_graph:
        return [*pattern.mutable_graph(b), *b.main.escaping]
    outputs = scopes.anywhere(b, partial(_sites, b, pattern, _before(b, b.input(pattern.shape(b)))))
    return [*outputs, *b.main.escaping, *_bystanders(b, outputs[0])]


def _before(b: Builder, x: TensorRef) -> TensorRef:
    width = x.shape[-1] if x.shape and not isinstance(x.shape[-1], Free) else 0
    match b.pick("before", "nothing", "bias", "matmul", "scale", "split"):
        case "bias" if width:
            return b.op("Add", x, b.initializer(b.numbers.normal(0, 1, width).astype(x.dtype)))
        case "matmul" if width and 1 < len(x.shape) < 5:  # DirectML has no MatMul of rank 5
            matrix = b.numbers.normal(0, width**-0.5, (width, width)).astype(x.dtype)
            return b.op("MatMul", x, b.initializer(matrix), shape=x.shape)
        case "scale":
            return b.op("Mul", x, b.initializer(np.array(0.75, x.dtype)))
        case "split" if fixed := [axis for axis, size in enumerate(x.shape) if not isinstance(size, Free)]:
            axis, half = fixed[-1], x._replace(name="")
            whole = b.inputs[0] = x._replace(shape=(*x.shape[:axis], 2 * x.shape[axis], *x.shape[axis + 1 :]))
            x, b.sibling = b.node(
                "Split", [whole, b.initializer(np.array([x.shape[axis]] * 2))], [half, half], axis=axis
            )
    return x


def _sites(b: Builder, pattern: Pattern, x: TensorRef, is_near_miss: bool = True) -> list[TensorRef]:
    """A near miss is the last site."""
    outputs = []
    if (sites := b.pick("sites", "one", "chained", "side-by-side")) != "one":
        first = _site(b, pattern, x, False)
        if sites == "chained" and list(map(both, first.shape)) == list(map(both, x.shape)) and first.dtype == x.dtype:
            x = first
        else:
            outputs.append(first)
    y = _site(b, pattern, x, is_near_miss and bool(b.near_miss))
    match b.pick("after", "nothing", "neg", "gate", "twice"):
        case "neg":
            y = b.op("Neg", y)
        case "gate":
            y = b.op("Mul", y, b.op("Softsign", b.input(y.shape, y.dtype)))
        case "twice":
            outputs.append(b.op("Abs", y))
    return [y, *outputs]


def _site(b: Builder, pattern: Pattern, x: TensorRef, is_near_miss: bool) -> TensorRef:
    widened = x.dtype == np.float16 and b.pick("precision", "plain", "widened") == "widened"
    inner = b.cast(x, np.float32) if widened else x
    with b.site(is_near_miss):
        y = pattern.site(b, inner)
    b.sites += not is_near_miss
    b.may_remain.update(dict.fromkeys(pattern.beside, ANY_NUMBER))
    return b.cast(y, x.dtype) if widened else y


def _bystanders(b: Builder, y: TensorRef) -> list[TensorRef]:
    stored = {tensor.name for tensor in b.main.initializers or ()} - {value.name for value in b.inputs}
    own = [value for value in b.constants if value.name in stored or value in b.main.values]
    lone = np.array([1.5, 2.5], b.dtype)
    match b.pick(
        "bystander", "none", "unused-input", "constant-output", "deep-initializer", "shared-constant", "name-taken"
    ):
        case "unused-input":
            b.input((2,))
        case "constant-output":
            with b.inside(type(b.main)(b.main.nodes, None)):
                return [b.initializer(lone, body=b.body)]
        case "deep-initializer":
            return [scopes.read_in_subgraph(b, b.initializer(lone), depth=2)]
        case "shared-constant" if own:
            b.may_remain.update(["Identity", "ConstantOfShape"])
            return [b.op("Mul", b.input(own[-1].shape, own[-1].dtype), own[-1])]
        case "name-taken":
            names = [
                f"{y.name}/constant",
                f"{y.name}/Reshape",
                f"{y.name}/Gelu",
                f"{y.name}_fused",
                "Gelu_0",
                "GroupNorm_0_gamma",
            ]
            return b.node(
                "Sum", [b.input((2,)), *(b.initializer(lone, name) for name in names)], [TensorRef("", b.dtype, (2,))]
            )
    return []
