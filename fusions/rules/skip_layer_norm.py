"""LayerNormalization(x + skip), over the last axis. The norm is already one node."""

from collections.abc import Iterator

from ..graph import Node
from ..guards import Guard
from ..matching import Site
from ..rewriting import Operand, Replacement, Rule, number
from ..weights import channel_sizes, known_shape, spread

SAME_SHAPES = Guard("same-shapes", "{} and {} are not known to have the same shape")
RANK_2_OR_3 = Guard("rank-2-or-3", "SkipLayerNormalization needs an input of rank 2 or 3, and {} has rank {}")
LAST_AXIS_ONLY = Guard("last-axis-only", "{} normalizes more than the last axis")


def _find(norm: Node) -> Iterator[Site]:
    add = norm.inputs[0].made_by("Add")
    if add and add.scope is norm.scope:
        x, skip = add.inputs
        shape = known_shape(x)
        SAME_SHAPES.require(shape == skip.shape, x, skip)
        RANK_2_OR_3.require(len(shape) in (2, 3), x, len(shape))
        LAST_AXIS_ONLY.require(norm.attribute("axis", -1) in (-1, len(shape) - 1), norm.label)
        weights = {"skip": skip, "gamma": norm.inputs[1], "beta": norm.optional_input(2) or 0.0}
        yield Site(x, norm.output, frozenset([add, norm]), weights | {"epsilon": norm.attribute("epsilon", 1e-5)})


def _emit(site: Site, new: Replacement) -> Operand:
    skip, gamma, beta = (site.weights[name] for name in ("skip", "gamma", "beta"))
    assert not isinstance(skip, float)
    sizes = channel_sizes(new, known_shape(site.x), [-1], gamma, beta)
    vectors = [spread(new, weight, [-1], sizes, sizes) for weight in (gamma, beta)]
    return new.fused(site.x, skip, *vectors, epsilon=number(site, "epsilon"))


skip_layer_norm = Rule("skip-layer-norm", frozenset(["LayerNormalization"]), _find, _emit)
