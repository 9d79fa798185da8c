"""Whether the inputs, the overridable initializers, the outputs, their types and shapes, and the metadata are kept."""

from collections.abc import Iterator, Mapping

import numpy as np
from onnx import TypeProto

from ...base.dtypes import type_text
from ...model.model import Model
from ...model.traverse import reads
from ...reference.ops.movement import dense
from ..finding import Finding, Kind
from ..pair import Pair

METADATA_LOST = "metadata lost"
MOST_STATED = 4


def changed(pair: Pair) -> Finding | None:
    if not (changes := [*_signature_changes(pair), *_sparse_default_changes(pair), *_metadata_changes(pair)]):
        return None
    return Finding(Kind.INTERFACE, changes[0][0], " ".join(statement for _, statement in changes[:MOST_STATED]))


def lost_metadata(before: Model, after: Model) -> dict[str, str]:
    """The original's entries that the result lacks, or has with another value. Applications read them."""
    old, new = ({entry.key: entry.value for entry in model.proto.metadata_props} for model in (before, after))
    return {key: value for key, value in old.items() if new.get(key) != value}


def _metadata_changes(pair: Pair) -> Iterator[tuple[str, str]]:
    """Only keys are named, since a value may be a whole vocabulary."""
    lost, keys = lost_metadata(pair.before, pair.after), {entry.key for entry in pair.after.proto.metadata_props}
    gone, other = [key for key in lost if key not in keys], [key for key in lost if key in keys]
    for names, how in (gone, "lost"), (other, "another value for"):
        if names:
            more = f" and {len(names) - MOST_STATED} more" if names[MOST_STATED:] else ""
            listed = ", ".join(map(repr, names[:MOST_STATED]))
            yield METADATA_LOST, f"The model's metadata has {how} {listed}{more}."


def _sparse_default_changes(pair: Pair) -> Iterator[tuple[str, str]]:
    """Such an input is judged as one without a default."""
    old, new = (
        {
            each.values.name: dense(each, model)
            for each in model.proto.graph.sparse_initializer
            if each.values.name in model.inputs
        }
        for model in (pair.before, pair.after)
    )
    for name in (
        name
        for name in old
        if name not in new or not np.array_equal(old[name], new[name], equal_nan=old[name].dtype.kind == "f")
    ):
        yield "default changed", f"The input {name!r} has not kept its sparse default."


def _signature_changes(pair: Pair) -> list[tuple[str, str]]:
    before, after = pair.before.proto, pair.after.proto
    if before.graph.input == after.graph.input and before.graph.output == after.graph.output:
        stored = [{tensor.name for tensor in model.graph.initializer} & pair.before.inputs for model in (before, after)]
        if stored[0] == stored[1]:
            return []
    (required, optional), (now_required, now_optional) = (
        (m.required, m.overridable) for m in (pair.before, pair.after)
    )
    if before.ir_version < 4:  # raising the version is no promise that the listed weights are now overridable
        now_optional = {}
    outputs, now_outputs = ({entry.name: entry.type for entry in model.graph.output} for model in (before, after))
    return [
        *_compare("input", required, now_required),
        *_compare("overridable initializer", optional, now_optional),
        *_compare("output", outputs, now_outputs),
    ]


def misdeclared(before: Model, after: Model, shapes: Mapping[str, tuple[int, ...]]) -> Finding | None:
    """An output whose declaration is new, and contradicts the `shapes` that the tensors have on some input."""
    sizes = {
        dim.dim_param: size
        for name, type_ in after.required.items()
        for dim, size in zip(type_.tensor_type.shape.dim, shapes.get(name, ()), strict=False)
        if dim.dim_param
    }

    def misfits(type_: TypeProto, shape: tuple[int, ...]) -> set[int]:
        dims = enumerate(zip(type_.tensor_type.shape.dim, shape, strict=False))
        declared = (
            (n, d.dim_value if d.HasField("dim_value") else sizes.get(d.dim_param, -1), size) for n, (d, size) in dims
        )
        return {axis for axis, promised, size in declared if 0 <= promised != size}

    old = {entry.name: entry.type for entry in before.proto.graph.output}
    for entry in (entry for entry in after.proto.graph.output if entry.name in shapes and entry.name in old):
        if misfits(entry.type, shape := shapes[entry.name]) - misfits(old[entry.name], shape):
            statement = f"The output {entry.name!r} is declared as {type_text(entry.type)}, and can be {list(shape)}."
            return Finding(Kind.INTERFACE, "output misdeclared", statement)
    return None


def takes_same_inputs(pair: Pair) -> bool:
    """Whether the original's inputs are enough to run the result, which takes all that the original reads."""
    required, read = pair.before.required, {name for node in pair.before.proto.graph.node for name in reads(node)}
    if (required.keys() & read) - pair.after.inputs:
        return False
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
    if (kind := old.WhichOneof("value")) in ("sequence_type", "optional_type") and new.HasField(kind):
        return _keeps(getattr(old, kind).elem_type, getattr(new, kind).elem_type, refinable)
    if old == new or kind != "tensor_type":
        return kind in (None, new.WhichOneof("value"))
    was, now = old.tensor_type, new.tensor_type
    if was.elem_type != now.elem_type:
        return False
    if not was.HasField("shape"):
        return refinable
    if not now.HasField("shape") or len(was.shape.dim) != len(now.shape.dim):
        return False
    sizes = [[dim.dim_value if dim.HasField("dim_value") else -1 for dim in type_.shape.dim] for type_ in (was, now)]
    return all(a == b or (a < 0 and (refinable or b < 0)) for a, b in zip(*sizes, strict=True))
