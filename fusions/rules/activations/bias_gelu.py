"""Gelu(x + bias), with a bias along the last axis. The Gelu is already one node."""

from collections.abc import Iterator

from ...ir.graph import Node, Value
from ...match.scalar_matcher import Site
from ...rewrite.rule import Operand, Replacement, Rule
from ...rewrite.weights import channel_sizes, known_shape, spread


def biased(add: Node) -> tuple[Value, Value]:
    """The input and the bias of an Add: the bias is the operand with a single axis, or else the constant."""
    x, bias = sorted(add.inputs, key=lambda v: (v.shape is not None and len(v.shape) == 1, v.initializer is not None))
    return x, bias


def bias_vector(site: Site, new: Replacement) -> Operand:
    sizes = channel_sizes(new, known_shape(site.x), [-1], site.weights["bias"])
    return spread(new, site.weights["bias"], [-1], sizes, sizes)


def _find(gelu: Node) -> Iterator[Site]:
    add = gelu.inputs[0].made_by("Add")
    if add and add.scope is gelu.scope:
        x, bias = biased(add)
        if x.shape and bias.shape and len(bias.shape) == 1:
            yield Site(x, gelu.output, frozenset([add, gelu]), {"bias": bias})


def _emit(site: Site, new: Replacement) -> Operand:
    return new.fused(site.x, bias_vector(site, new))


bias_gelu = Rule("bias-gelu", frozenset(["com.microsoft::Gelu"]), _find, _emit)
