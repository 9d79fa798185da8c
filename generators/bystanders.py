"""Small graphs that stand beside an example. A pass over the whole graph meets them too, and must do them no harm.

Most are twins that differ in one respect only, or tensors that are needed in one unusual way only.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from onnx import numpy_helper

from .graph.builder import ABSENT, Body, Builder
from .graph.values import Array, TensorRef
from .scopes import in_branches, read_in_subgraph

BYSTANDER = "bystander"
TAKEN_NAMES = "results named as the subject's", "weights named as the subject's"
ROW = np.arange(1, 7, dtype=np.float32)
Outputs = list[TensorRef]


def bystanders(b: Builder, names: Sequence[str]) -> Outputs:
    """The outputs of the one that is chosen. `names` are those that the subject gives to what it adds."""
    taken = [partial(_named_results, names=names), partial(_named_weights, names=names)] if names else []
    offered = dict(zip(TAKEN_NAMES, taken, strict=False)) | BYSTANDERS
    if (chosen := b.pick(BYSTANDER, "none", *offered)) == "none":
        return []
    return offered[chosen](b, b.input(ROW.shape, ROW.dtype))


def _named_results(b: Builder, x: TensorRef, names: Sequence[str]) -> Outputs:
    return [b.op("Neg", *b.node("Softsign", [x], [x._replace(name=name)])) for name in names]


def _named_weights(b: Builder, x: TensorRef, names: Sequence[str]) -> Outputs:
    return [b.op("Mul", x, b.initializer(ROW + n, name)) for n, name in enumerate(names)]


def _draws(b: Builder, x: TensorRef) -> Outputs:
    sources = [("RandomUniformLike", [x]), ("RandomNormalLike", [b.initializer(ROW)])]
    twins = [[b.op(op, *operands) for _ in range(2)] for op, operands in sources]
    twins.append([b.node("RandomNormal", [], [x._replace(name="")], shape=x.shape)[0] for _ in range(2)])
    return [b.op("Add", x, b.op("Sub", *each)) for each in twins]


def _dropouts(b: Builder, x: TensorRef) -> Outputs:
    b.require_opset(12)
    settings = b.initializer(np.array(0.5, np.float32)), b.initializer(np.array(True))
    return [b.op("Sub", *(b.op("Dropout", x, *settings) for _ in range(2)))]


def _split(b: Builder, x: TensorRef, count: int) -> Outputs:
    parts = [x._replace(name="", shape=(ROW.size // count,))] * count
    return b.node("Split", [x], parts, **({"num_outputs": count} if b.opset >= 18 else {}))


def _further_results(b: Builder, x: TensorRef) -> Outputs:
    image = b.input((1, 1, 6), x.dtype)
    pooled = image._replace(name="", shape=(1, 1, 5))
    results = [[pooled], [pooled, ABSENT], [pooled, pooled._replace(dtype=np.dtype(np.int64))]]
    made = [y for each in results for y in b.node("MaxPool", [image], each, kernel_shape=[2]) if y.name]
    return [b.op("Neg", y) for y in (*made, *_split(b, x, 3), *_split(b, x, 2))]


def _twin_constants(b: Builder, _: TensorRef, arrays: Sequence[Array]) -> Outputs:
    stored = [*map(b.initializer, arrays)]
    stored += [b.op("Constant", value=numpy_helper.from_array(a), shape=a.shape, dtype=a.dtype) for a in arrays]
    return [b.op("Add", b.input((1,), each.dtype), each) for each in stored]


def _unused(b: Builder, x: TensorRef) -> Outputs:
    b.op("Neg", b.op("Mul", x, b.initializer(ROW)))
    b.initializer(ROW)
    b.input(x.shape, x.dtype)
    b.inputs.append(default := b.initializer(-ROW))
    b.feeds[default.name] = None, None
    return []


def _local_weights(b: Builder, x: TensorRef) -> Outputs:
    def branch(array: Array) -> Outputs:
        return [b.op("Mul", x, b.initializer(array, "local weights", b.body))]

    return in_branches(b, partial(branch, ROW), partial(branch, -ROW))


def _twin_branches(b: Builder, x: TensorRef) -> Outputs:
    """Two Ifs whose nodes have the same operands, and whose branches read other tensors."""
    condition, outputs = b.input((), bool), []
    b.feeds[condition.name] = np.array(True), np.array(False)
    for read in b.op("Abs", x), b.op("Softsign", x):
        with b.inside(Body()) as body:
            branch = b.graph(body, "branch", [], [b.op("Neg", read)])
        outputs += b.node("If", [condition], [x._replace(name="")], then_branch=branch, else_branch=branch)
    return [b.op("Sub", *outputs)]


def _swapped(b: Builder, x: TensorRef) -> Outputs:
    y = b.input(x.shape, x.dtype)
    return [b.op("Softsign", b.op("Sub", *operands)) for operands in ((x, y), (y, x))]


def _gaps(b: Builder, x: TensorRef) -> Outputs:
    b.require_opset(11)
    bound = b.initializer(np.array(0.5, np.float32))
    return [b.op("Neg", b.op("Clip", x, *bounds)) for bounds in ([bound], [ABSENT, bound])]


BYSTANDERS: dict[str, Callable[[Builder, TensorRef], Outputs]] = {
    "twin draws": _draws,
    "twin dropouts": _dropouts,
    "twins with other results": _further_results,
    "twins with swapped operands": _swapped,
    "twins with an operand in another place": _gaps,
    "twins with other subgraphs": _twin_branches,
    "twin outputs": lambda b, x: [b.op("Softsign", x), b.op("Softsign", x)],
    "twin constants of other types": partial(_twin_constants, arrays=[ROW, ROW.view(np.int32), ROW.astype(np.int32)]),
    "twin constants of other shapes": partial(_twin_constants, arrays=[ROW, ROW[None], ROW[:, None]]),
    "twin constants, nearly equal": partial(_twin_constants, arrays=[ROW, ROW * np.float32(1 + 5e-6)]),
    "constants that are outputs": lambda b, _: [
        b.initializer(ROW),
        b.initializer(ROW),
        b.op("Neg", b.initializer(ROW)),
    ],
    "an input that is an output": lambda b, x: [x, b.op("Identity", x)],
    "only a second result": lambda b, x: [b.op("Neg", _split(b, x, 2)[1])],
    "read only in a subgraph": lambda b, x: [read_in_subgraph(b, y, 2) for y in (b.op("Abs", x), b.initializer(ROW))],
    "weights in branches": _local_weights,
    "unused tensors": _unused,
}
