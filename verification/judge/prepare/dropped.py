"""Gives up inputs and outputs of the original that the result may lack, as another build of one model does.

The result then implies a value for such an input. The original is made to compute that value itself.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ...base.errors import BadInput
from ...model.model import Model
from ...reference.evaluator import Evaluation, EvaluationError
from ...reference.modes import ValuesOnly
from ...reference.operation import CannotJudge, Definitions
from ..run.compare.gaps import relative_gap
from .inputs.decoder import Decoder
from .inputs.made_up import made_up
from .inputs.roles import Role, uses_of


class Implied(NamedTuple):
    """The original without some inputs or outputs, and what is assumed of them."""

    model: Model
    assumptions: list[str]


def without(before: Model, after: Model, names: Sequence[str], definitions: Definitions) -> Implied:
    """Raises BadInput for a name that the original lacks, or that the result has."""
    found = Implied(before, [])
    for name in dict.fromkeys(names):
        if name not in (*before.required, *before.outputs):
            raise BadInput(f"--dropped (dropped=): {before.name} has no input or output {name!r}")
        if name in (*after.inputs, *after.outputs):
            raise BadInput(f"--dropped (dropped=): {after.name} still has {name!r}")
    if outputs := [name for name in before.outputs if name in names]:
        proto = copy.deepcopy(before.proto)
        for place in sorted(map(before.outputs.index, outputs), reverse=True):
            del proto.graph.output[place]
        if not proto.graph.output:
            raise BadInput(f"--dropped (dropped=): no output of {before.name} is left")
        found = Implied(before.derived(proto), [f"the output {name} is not needed" for name in outputs])
    if not (inputs := [name for name in before.required if name in names]):
        return found
    # Each input first gets the value that suits its use, and then another if the two agree better on that.
    ways = {name: list(_ways(found.model, name, inputs)) for name in inputs}
    chosen = {name: each[0] for name, each in ways.items()}
    for name in inputs:
        chosen[name] = min(
            ways[name], key=lambda way: _gap(_fed(found.model, chosen | {name: way}), after, definitions)
        )
    return Implied(
        _fed(found.model, chosen), [*(f"{name} {way.words}" for name, way in chosen.items()), *found.assumptions]
    )


class _Way(NamedTuple):
    words: str
    nodes: list[NodeProto]


class _Writer(list[NodeProto]):
    def __init__(self, name: str) -> None:
        self.name = name

    def __call__(self, operator: str, *operands: str | list[int] | int, **attributes: object) -> str:
        names = [
            x if isinstance(x, str) else self("Constant", value=numpy_helper.from_array(np.array(x, np.int64)))
            for x in operands
        ]
        self.append(helper.make_node(operator, names, [result := f"{self.name} (implied {len(self)})"], **attributes))  # type: ignore[arg-type]
        return result

    def size(self, tensor: str, axis: int) -> str:
        return self("Gather", self("Shape", tensor), [axis])


def _ways(model: Model, name: str, dropped: Sequence[str]) -> Iterator[_Way]:
    """The values that a builder leaves out: positions, a mask of ones, and zeros."""
    tensor, decoder, role = model.required[name].tensor_type, Decoder.of(model), uses_of(model)[name].role
    mask = next((n for n, use in uses_of(model).items() if use.role == Role.MASK and n not in dropped), "")
    counts = len(tensor.shape.dim) and (
        role == Role.POSITION or (role == Role.INDEX and uses_of(model)[name].limit > 2)
    )
    fills = ["ones", "zeros"] if role == Role.MASK else ["zeros", "ones"]
    positions = [] if not counts else ["count", "mask"] if mask else ["count"]
    for kind in *positions, *fills:
        op = _Writer(name)
        sizes = [_size(op, model, name, axis, dropped, decoder) for axis in range(len(tensor.shape.dim))]
        if kind == "count":
            start = op.size(decoder.caches[0].past, decoder.caches[0].axis) if decoder else [0]
            value = op("Add", op("Range", 0, op("Gather", sizes[-1], 0), 1), start)
            words = "counts on from the length of the past" if decoder else "counts up from 0"
        elif kind == "mask":
            counted = op("Sub", op("CumSum", op("Cast", mask, to=TensorProto.INT64), -1), 1)
            first = op("Sub", op.size(mask, 1), sizes[-1])
            value = op("Relu", op("Cast", op("Slice", counted, first, op.size(mask, 1), [1]), to=TensorProto.FLOAT))
            words = f"counts the tokens that {mask} keeps"
        else:
            value, words = op("Identity", int(kind == "ones")), f"holds {kind}"
        op("Cast", op("Expand", value, op("Concat", *sizes, axis=0)) if sizes else value, to=tensor.elem_type)
        op[-1].output[0] = name
        yield _Way(words, op)


def _size(op: _Writer, model: Model, name: str, axis: int, dropped: Sequence[str], decoder: Decoder | None) -> str:
    """From its declaration, or from another input that has the same dimension."""
    own = model.required[name].tensor_type.shape.dim
    if (dim := own[axis]).dim_value > 0:
        return op("Identity", [dim.dim_value])
    if decoder and name in decoder.masks and axis == len(own) - 1:
        return op("Add", op.size(decoder.caches[0].past, decoder.caches[0].axis), op.size(decoder.tokens, 1))
    others = {other: t.tensor_type.shape.dim for other, t in model.required.items() if other not in dropped}
    namesakes = [
        (other, n) for other, dims in others.items() for n, d in enumerate(dims) if d.dim_param == dim.dim_param != ""
    ]
    alike = [(other, axis) for other, dims in others.items() if len(dims) == len(own)]
    if not (namesakes or alike):
        raise BadInput(
            f"--dropped (dropped=): no other input of {model.name} gives the size of axis {axis} of {name!r}"
        )
    return op.size(*(namesakes or alike)[0])


def _fed(model: Model, ways: dict[str, _Way]) -> Model:
    proto = copy.deepcopy(model.proto)
    for place in reversed([place for place, entry in enumerate(proto.graph.input) if entry.name in ways]):
        del proto.graph.input[place]
    for node in reversed([node for way in ways.values() for node in way.nodes]):
        proto.graph.node.insert(0, node)
    return model.derived(proto)


def _gap(before: Model, after: Model, definitions: Definitions) -> float:
    """By its order of magnitude, so that rounding prefers no value to an earlier one."""
    with suppress(EvaluationError, CannotJudge, BadInput):
        [feed] = made_up(before, definitions, 1)[:1]
        old, new = (Evaluation(model, feed, ValuesOnly(), definitions).outputs for model in (before, after))
        gap = max((relative_gap(y.value, new[name].value) for name, y in old.items() if name in new), default=np.inf)
        return float(np.ceil(np.log10(max(gap, 1e-3))))
    return np.inf
