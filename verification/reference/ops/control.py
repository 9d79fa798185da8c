"""The operators that run subgraphs. Each definition also gets a function that runs one."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from ...base.errors import BeyondLimit
from ...model.model import Array
from ...model.traverse import label, qualified
from ..bounded_tensor import Tensor, joined
from ..kinds import NO_CAP, Cap, Equality, declare, is_watched
from ..operation import Definitions, Operation

Body = Callable[..., list[Any]]


class TooLong(BeyondLimit):
    """A Loop has more trips than its model allows."""


def _if(op: Operation, body: Body, condition: Tensor) -> list[Any]:
    """Where rounding may take the other branch, there is no bound."""
    declare(Equality(condition, 0))
    results = body(op.attributes["then_branch" if condition.value.item() else "else_branch"])
    if not condition.variances.any():
        return results
    return [x.like(x.value, np.full(x.shape, np.inf)) if isinstance(x, Tensor) else x for x in results]


def _stacked(pieces: Sequence[Tensor], axis: int = 0) -> Tensor:
    if not pieces:
        raise NotImplementedError("the shape of a scan output without any trip")
    return joined([piece.moved(lambda array: np.expand_dims(array, axis)) for piece in pieces], axis)


def _loop(op: Operation, body: Body, trips: Any, going: Any = None, *state: Any) -> list[Any]:
    carried, tested, most = list(state), going is not None, op.model.most_trips
    scans: list[list[Tensor]] = []
    going = going or op.mode.given(np.array(True))
    endless = (trips is None or trips.value.item() > most) and (not tested or _never_stops(op.attributes["body"]))
    while (trips is None or len(scans) < trips.value.item()) and (not tested or going.value.item()):
        if len(scans) == most or endless:
            raise TooLong(f"{label(op.node)} runs more than {most:,} times")
        turn = op.mode.given(np.array(len(scans), np.int64))
        turn.fixed = is_watched()  # so that a watcher can tell a condition that only counts the trips
        going, *results = body(op.get("body"), turn, going, *carried)
        carried = results[: len(state)]
        scans.append(results[len(state) :])
    is_going = not tested or bool(going.value.item())
    if (tested and not going.fixed) or (trips is not None and len(scans) == trips.value.item()):
        declare(Cap(len(scans), NO_CAP if trips is None else min(trips.value.item(), NO_CAP), is_going))
    declared = op.attributes["body"].output[1 + len(state) : 1 + len(op.node.output)]
    if not scans:
        return [*carried, *(op.mode.given(_without_trips(each)) for each in declared)]
    return [*carried, *(_stacked([trip[slot] for trip in scans]) for slot in range(len(declared)))]


def _without_trips(output: ValueInfoProto) -> Array:
    """Only its declaration can say what shape a scan output then has."""
    tensor = output.type.tensor_type
    if not (tensor.elem_type and tensor.HasField("shape") and all(dim.dim_value > 0 for dim in tensor.shape.dim)):
        raise NotImplementedError("the shape of a scan output without any trip")
    return np.zeros(
        [0, *(dim.dim_value for dim in tensor.shape.dim)], helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    )


def _never_stops(body: GraphProto) -> bool:
    """Whether it hands its condition on as it is, so that the number of trips is known before the first."""
    copies = {node.output[0]: node.input[0] for node in body.node if qualified(node) == "Identity"}
    name = body.output[0].name
    while name in copies:
        name = copies.pop(name)
    constants = (
        a.t for node in body.node if node.op_type == "Constant" and name in node.output for a in node.attribute
    )
    return name == body.input[1].name or any(any(t.int32_data) or any(t.raw_data) for t in constants)


def _scan(op: Operation, body: Body, *operands: Tensor) -> list[Any]:
    if op.opset < 9:
        raise NotImplementedError("Scan over batches")
    states = len(operands) - op.attributes["num_scan_inputs"]
    carried, rows, scans = list(operands[:states]), [], []

    def layout(side: str, slot: int) -> tuple[int, int]:
        axes, backwards = (op.get(f"scan_{side}_{name}") for name in ("axes", "directions"))
        return axes[slot] if axes else 0, -1 if backwards and backwards[slot] else 1

    for slot, x in enumerate(operands[states:]):
        axis, step = layout("input", slot)
        leading = (slice(None),) * (axis % len(x.shape))
        rows.append([x[*leading, index] for index in range(x.shape[axis])][::step])
    for row in zip(*rows, strict=True):
        results = body(op.get("body"), *carried, *row)
        carried = results[:states]
        scans.append(results[states:])
    layouts = (layout("output", slot) for slot in range(len(op.node.output) - states))
    return [*carried, *(_stacked([t[slot] for t in scans][::step], axis) for slot, (axis, step) in enumerate(layouts))]


DEFINITIONS: Definitions = {"If": _if, "Loop": _loop, "Scan": _scan}
