"""Whether the inputs, the overridable initializers, the outputs, and their types and shapes are unchanged."""

from collections.abc import Iterator

from onnx import TypeProto

from ..base.text import type_text
from .finding import Finding, Kind
from .pair import Pair


def changed(pair: Pair) -> Finding | None:
    before, after = pair.before.proto, pair.after.proto
    if before.graph.input == after.graph.input and before.graph.output == after.graph.output:
        stored = [{tensor.name for tensor in model.graph.initializer} & pair.before.inputs for model in (before, after)]
        if stored[0] == stored[1]:
            return None
    (required, optional), (now_required, now_optional) = (
        (m.required, m.overridable) for m in (pair.before, pair.after)
    )
    if before.ir_version < 4:  # raising the version is no promise that the listed weights are now overridable
        now_optional = {}
    outputs, now_outputs = ({entry.name: entry.type for entry in model.graph.output} for model in (before, after))
    changes = [
        *_compare("input", required, now_required),
        *_compare("overridable initializer", optional, now_optional),
        *_compare("output", outputs, now_outputs),
    ]
    if not changes:
        return None
    return Finding(Kind.INTERFACE, changes[0][0], " ".join(statement for _, statement in changes[:4]))


def takes_same_inputs(pair: Pair) -> bool:
    """Whether the original's inputs are enough to run the result."""
    required = pair.before.required
    return all(required.get(name) == type_ for name, type_ in pair.after.required.items())


def _compare(role: str, old: dict[str, TypeProto], new: dict[str, TypeProto]) -> Iterator[tuple[str, str]]:
    for name, type_ in old.items():
        if name not in new:
            yield f"{role} removed", f"The {role} {name!r} is gone."
        elif not _keeps(type_, new[name], refinable=role == "output"):
            was, now = type_text(type_), type_text(new[name])
            yield f"{role} retyped", f"The {role} {name!r} was {was} and is now {now}."
    for name in (name for name in new if name not in old):
        yield f"{role} added", f"The {role} {name!r} is new."
    if old.keys() == new.keys() and list(old) != list(new) and role != "overridable initializer":
        yield f"{role}s reordered", f"The {role}s are in another order."


def _keeps(old: TypeProto, new: TypeProto, refinable: bool) -> bool:
    """Whether `new` is the same type. Inference may learn more of an output's shape, and rename its open sizes."""
    if old == new or not old.HasField("tensor_type"):
        return old.WhichOneof("value") in (None, new.WhichOneof("value"))
    was, now = old.tensor_type, new.tensor_type
    if was.elem_type != now.elem_type:
        return False
    if not was.HasField("shape"):
        return refinable
    if not now.HasField("shape") or len(was.shape.dim) != len(now.shape.dim):
        return False
    sizes = [[dim.dim_value if dim.HasField("dim_value") else -1 for dim in type_.shape.dim] for type_ in (was, now)]
    return all(a == b or (a < 0 and (refinable or b < 0)) for a, b in zip(*sizes, strict=True))
