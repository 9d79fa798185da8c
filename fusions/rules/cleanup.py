"""Exact rewrites that remove a node or make it runnable."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np
from onnx import TensorProto, helper

from ..guards import Guard, mismatch
from ..ir.constant_folding import dimensions
from ..ir.graph import Node, Value
from ..ir.shape_rules import reshaped
from ..match.scalar_matcher import Site, single
from ..rewrite.rule import Operand, Replacement, Rule

LOSSLESS_MIDDLE = Guard("lossless-middle", "{} loses information that the Cast after it cannot restore")


def _cleanup(op: str, applies: Callable[[Node], object], emit: Callable[[Site, Replacement], Operand]) -> Rule[Site]:
    return Rule("cleanup", frozenset([op]), lambda node: [single(node)] if applies(node) else [], emit)


def _input(site: Site, _: Replacement) -> Operand:
    return site.x


@cache
def holds(wide: int, narrow: int) -> bool:
    """Whether every value of type `narrow` is also one of type `wide`."""
    if not (wide and narrow):
        return False
    to, source = helper.tensor_dtype_to_np_dtype(wide), helper.tensor_dtype_to_np_dtype(narrow)
    if not (to.isbuiltin == source.isbuiltin == 1) or not {to.kind, source.kind} <= set("biuf"):
        return wide == narrow
    if source.kind in "iu" and to.kind == "f":  # NumPy calls int64 to float64 safe
        return source.itemsize < to.itemsize
    return bool(np.can_cast(source, to))


def _find_cascade(cast: Node) -> Iterator[Site]:
    first = cast.inputs[0].made_by("Cast")
    if first and first.scope is cast.scope:
        source, middle, last = first.inputs[0], first.attribute("to"), cast.attribute("to")
        # An integer that is out of range wraps around, whereas the same number as a float need not.
        through_float = source.dtype in _INTEGERS and middle not in _INTEGERS and last in _INTEGERS
        same_route = last != TensorProto.STRING and (not through_float or holds(last, source.dtype))
        LOSSLESS_MIDDLE.require(holds(middle, source.dtype) and same_route, first.label)
        yield Site(source, cast.output, frozenset([first, cast] if _only_reader(first.output) else [cast]))


def _only_reader(value: Value) -> bool:
    return len(value.uses) == 1 and not value.is_output


def _emit_cascade(site: Site, new: Replacement) -> Operand:
    assert site.root.producer
    cast = site.root.producer
    new.through.update(filter(None, [cast.inputs[0].producer]))
    return new.op("Cast", site.x, **{a.name: cast.attribute(a.name) for a in cast.proto.attribute})


def _keeps_shape(reshape: Node) -> bool:
    return None is not reshape.inputs[0].shape == reshaped(reshape)


def _beside_instance_norm(reshape: Node) -> bool:
    """Even where it changes nothing, it marks a GroupNorm, so it stays until that rule has run."""
    return any(
        node and node.op == "InstanceNormalization" for node in (reshape.inputs[0].producer, *reshape.output.uses)
    )


def holds_minus_one(shape: Value) -> bool:
    concat = shape.made_by("Concat")
    return any(-1 in (dimensions(piece) or ()) for piece in (concat.inputs if concat else [shape]))


def _without_allowzero(site: Site, new: Replacement) -> Operand:
    """DirectML rejects the pair, and ONNX forbids a zero beside a -1, so the attribute says nothing."""
    assert site.root.producer
    return new.op("Reshape", *site.root.producer.inputs)


def _one_minus_erf(site: Site, new: Replacement) -> Operand:
    """tf2onnx writes Erfc, which is no ONNX operator."""
    if not site.x.dtype:
        raise mismatch(f"the type of {site.x} is not known")
    return new.op("Sub", np.ones((), site.x.numpy_type), new.op("Erf", site.x))


_INTEGERS = {code for name, code in TensorProto.DataType.items() if "INT" in name}
CLEANUPS = (
    _cleanup("Identity", lambda node: True, _input),
    Rule("cleanup", frozenset(["Cast"]), _find_cascade, _emit_cascade),
    _cleanup("Cast", lambda node: node.attribute("to") == node.inputs[0].dtype, _input),
    _cleanup("Reshape", lambda node: _keeps_shape(node) and not _beside_instance_norm(node), _input),
    _cleanup(
        "Reshape", lambda node: node.attribute("allowzero") and holds_minus_one(node.inputs[1]), _without_allowzero
    ),
    _cleanup("Erfc", lambda node: True, _one_minus_erf),
)
LAST_CLEANUP = _cleanup("Reshape", _keeps_shape, _input)
