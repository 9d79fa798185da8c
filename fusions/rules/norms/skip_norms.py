"""A LayerNorm or an RMSNorm of x + skip, over the last axis. The norm is already one node.

In a pre-norm transformer the sum is read again, and comes from the fused operator's fourth output.
"""

from collections.abc import Iterator

from ...guards import Guard, mismatch
from ...ir.graph import Node, Value
from ...match.scalar_matcher import Site
from ...rewrite.rule import Operand, Replacement, Rule, number
from ...rewrite.weights import channel_sizes, known_shape, spread

SUM_OUTPUT = 3
SAME_SHAPES = Guard("same-shapes", "neither {} nor {} is known to have the shape of their sum")
RANK_2_OR_3 = Guard("rank-2-or-3", "the operator needs an input of rank 2 or 3, and {} has rank {}")
LAST_AXIS_ONLY = Guard("last-axis-only", "{} normalizes more than the last axis")
NO_NEGATIVE_EPSILON = Guard("no-negative-epsilon", "the CPU's kernel rejects the negative epsilon of {}")


def _find(norm: Node) -> Iterator[Site]:
    total = norm.inputs[0]
    add = total.made_by("Add")
    if not add or add.scope is not norm.scope:
        return
    shape = known_shape(total)
    x, skip = sorted(add.inputs, key=lambda value: value.shape != shape)
    if len(known_shape(skip)) < 2:  # a bias
        return
    SAME_SHAPES.require(x.shape == shape, x, skip)
    RANK_2_OR_3.require(len(shape) in (2, 3), x, len(shape))
    LAST_AXIS_ONLY.require(norm.attribute("axis", -1) in (-1, len(shape) - 1), norm.label)
    NO_NEGATIVE_EPSILON.require((epsilon := norm.attribute("epsilon", 1e-5)) >= 0, norm.label)
    if norm.output.dtype != x.dtype:
        raise mismatch(f"{norm.label} changes the type")
    weights = {"skip": skip, "gamma": norm.inputs[1], "epsilon": epsilon}
    if norm.op == "LayerNormalization":
        weights["beta"] = norm.optional_input(2) or 0.0
    read_again = total.is_output or len(total.uses) > 1
    yield Site(x, norm.output, frozenset([add, norm]), weights, extras=(total,) if read_again else ())


def _emit(site: Site, new: Replacement) -> Operand:
    skip, weights = site.weights["skip"], [site.weights[name] for name in ("gamma", "beta") if name in site.weights]
    assert isinstance(skip, Value)
    shape = known_shape(site.x)
    sizes = channel_sizes(new, shape, [-1], *weights)
    new.target.require_gain(new.pattern, sizes[0])
    vectors = [spread(new, weight, [-1], sizes, sizes) for weight in weights]
    whole: Operand = skip
    if skip.shape != shape:  # DirectML's kernels take a smaller skip, and do not broadcast it
        new.equal += [pair for pair in zip(known_shape(skip)[::-1], shape[::-1], strict=False) if pair[0] != 1]
        new.free_axes = []
        whole = new.op("Expand", skip, new.op("Shape", site.x))
    y = new.fused(site.x, whole, *vectors, epsilon=number(site, "epsilon"))
    new.extras = new.outputs(SUM_OUTPUT) if site.extras else []
    return y


skip_layer_norm = Rule("skip-layer-norm", frozenset(["LayerNormalization"]), _find, _emit)
skip_rms_norm = Rule("skip-rms-norm", frozenset(["SimplifiedLayerNormalization", "RMSNormalization"]), _find, _emit)
