"""GroupNorm, with its scale, its bias and a Swish, where they follow.

Reshape [N, G, -1] ── InstanceNormalization ──┐
Reshape [N, …, G, C/G] ── (x − mean)/√(var + ε) ┴─ Reshape back ─┬─ ·γ + β ── y·σ(y)
GroupNormalization ──────────────────────────────────────────────┘
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...guards import Guard, Refused, mismatch
from ...ir.constant_folding import required_constant
from ...ir.graph import Node, Value
from ...ir.shape_rules import reshaped
from ...ir.symbolic_dims import Shape
from ...match.polynomial import Expr, sigmoid
from ...match.scalar_matcher import Formula, Site, single
from ...rewrite.rule import Operand, Replacement, Rule, number
from ...rewrite.weights import channel_sizes, known_shape, spread
from .layer_norm import ROOTS, SEVERAL_ELEMENTS, STANDARDIZED, around_root

KEEPS_BATCH = Guard("keeps-batch", "{} mixes the samples of a batch")
RESTORES_SHAPE = Guard("restores-shape", "{} is not known to restore the input's shape")
PLAIN_INSTANCE_NORM = Guard("plain-instance-norm", "{} has a scale or a bias of its own")
GROUPS_DIVIDE = Guard("groups-divide", "{} groups do not divide {} channels")
GROUPS_CHANNELS = Guard("groups-channels", "{} does not split the last axis alone into groups")
MEAN_WITHIN_GROUP = Guard("mean-within-group", "the mean is over axes {}, not over one group of one sample")


@Formula
def AFFINE(x: Expr, gamma: Expr, beta: Expr) -> Expr:
    return x * gamma + beta


@Formula
def SWISH(x: Expr) -> Expr:
    return x * sigmoid(x)


@dataclass(frozen=True, kw_only=True)
class Grouped(Site):
    """Its weights broadcast against `weighted`, along `weight_axes`."""

    groups: int
    channels_last: bool
    weighted: Shape
    weight_axes: tuple[int, ...]
    swish: bool = False


def _find(anchor: Node) -> Iterator[Grouped | Refused]:
    for core in _CORES[anchor.op](anchor):
        if isinstance(core, Refused):
            yield core
            continue
        sites = [core]
        if (core.weights["gamma"], core.weights["beta"]) == (1, 0):
            shape = known_shape(core.x)
            plain = replace(core, weighted=shape, weight_axes=(-1 if core.channels_last else 1 - len(shape),))
            sites = [*map(plain.then, AFFINE.after(core.root)), plain]
        for site in sites:
            yield from (replace(site.then(tail), swish=True) for tail in SWISH.after(site.root))
            yield site


def _instance_norm(norm: Node) -> Iterator[Grouped]:
    if not (into := norm.inputs[0].made_by("Reshape")):
        return
    scale, bias = (required_constant(value) for value in norm.inputs[1:])
    if scale is None or bias is None:
        raise mismatch(f"the scale or bias of {norm.label} is not constant")
    PLAIN_INSTANCE_NORM.require(np.all(scale == 1) and np.all(bias == 0), norm.label)
    shape = known_shape(into.inputs[0])
    KEEPS_BATCH.require((reshaped(into) or ())[:1] == shape[:1], into.label)
    site = single(norm, gamma=1.0, beta=0.0, epsilon=norm.attribute("epsilon", 1e-5))
    yield from _reshaped_back(into, site, scale.size, False, shape, (1 - len(shape),))


def _moments(root_of_variance: Node) -> Iterator[Grouped | Refused]:
    for site in around_root(STANDARDIZED, root_of_variance):
        # Anything else is a LayerNorm, whose own rule has the better reason for a refusal.
        if isinstance(site, Site) and (into := site.x.made_by("Reshape")) and site.axes[-2:] != (-2, -1):
            shape, grouped = known_shape(into.inputs[0]), reshaped(into) or ()
            if len(grouped) < 3 or not isinstance(groups := grouped[-2], int):
                continue
            GROUPS_CHANNELS.require(grouped[:-2] == shape[:-1], into.label)
            within = (*range(1 - len(grouped), -2), -1)
            MEAN_WITHIN_GROUP.require(site.axes == within, list(site.axes))
            SEVERAL_ELEMENTS.require(any(grouped[axis] != 1 for axis in site.axes))
            yield from _reshaped_back(into, site, groups, True, grouped, (-2, -1))


def _reshaped_back(
    into: Node, site: Site, groups: int, channels_last: bool, weighted: Shape, weight_axes: tuple[int, ...]
) -> Iterator[Grouped]:
    x = into.inputs[0]
    backs = [node for node in site.root.uses if node.op == "Reshape" and node.scope is into.scope]
    if not backs and not channels_last:
        raise mismatch(f"{site.root} is not reshaped back")
    for back in backs:
        RESTORES_SHAPE.require(reshaped(back) == x.shape, back.label)
        yield Grouped(
            x,
            back.output,
            site.nodes | {into, back},
            site.weights,
            groups=groups,
            channels_last=channels_last,
            weighted=weighted,
            weight_axes=weight_axes,
        )


def _standard(norm: Node) -> Iterator[Grouped]:
    x, gamma, beta = norm.inputs
    groups, channels = norm.attribute("num_groups"), known_shape(x)[1]
    weights: dict[str, Value | float] = {"gamma": gamma, "beta": beta, "epsilon": norm.attribute("epsilon", 1e-5)}
    weighted: Shape = (channels,)
    if norm.scope.graph.opset < 21:  # one scale for each group, not for each channel
        if not isinstance(channels, int):
            raise mismatch("the number of channels is not known")
        weighted = (channels // groups, groups)
    axes = tuple(range(-len(weighted), 0))
    nodes = frozenset([norm])
    yield Grouped(
        x, norm.output, nodes, weights, groups=groups, channels_last=False, weighted=weighted, weight_axes=axes
    )


def _emit(site: Grouped, new: Replacement) -> Operand:
    shape, kernel = known_shape(site.x), new.kernel
    if len(shape) < 2:
        raise mismatch(f"{site.x} has no channels")
    gamma, beta = site.weights["gamma"], site.weights["beta"]
    sizes = channel_sizes(new, site.weighted, site.weight_axes, gamma, beta)
    channels = math.prod(sizes)
    GROUPS_DIVIDE.require(channels % site.groups == 0, site.groups, channels)
    channel_axis = len(shape) - 1 if site.channels_last else 1
    new.equal.append((shape[channel_axis], channels))
    new.free_axes = [axis for axis in range(len(shape)) if axis != channel_axis]

    def vector(weight: Value | float) -> Operand:
        if site.channels_last or len(sizes) == 1:
            return spread(new, weight, site.weight_axes, sizes, (channels,))
        per_group = spread(new, weight, site.weight_axes, sizes, sizes)
        if isinstance(per_group, np.ndarray):
            return per_group.T.ravel()
        return new.reshape(new.op("Transpose", per_group), [channels])

    operands, epsilon = (vector(gamma), vector(beta)), number(site, "epsilon")
    x: Operand = site.x
    last = site.channels_last or new.target.channels_last
    if not kernel.domain:
        if site.swish:
            raise mismatch("the standard GroupNormalization has no activation")
        x = _channels_moved(new, x, len(shape), site.channels_last, False)
        normed = new.fused(x, *operands, num_groups=site.groups, epsilon=epsilon)
        return _channels_moved(new, normed, len(shape), False, site.channels_last)

    if len(shape) != 4:
        area = _area(new, site.x, range(1, len(shape) - 1) if site.channels_last else range(2, len(shape)))
        x = new.op("Reshape", x, new.sizes(0, *((area, 1, channels) if site.channels_last else (channels, area, 1))))
    x = _channels_moved(new, x, 4, site.channels_last, last)
    attributes = {"groups": site.groups, "activation": int(site.swish), "channels_last": int(last)}
    y = _channels_moved(new, new.fused(x, *operands, epsilon=epsilon, **attributes), 4, last, site.channels_last)
    if len(shape) == 4:
        return y
    if sum(isinstance(dim, str) for dim in shape) > 1:
        return new.op("Reshape", y, new.op("Shape", site.x))
    return new.reshape(y, [0, *(dim if isinstance(dim, int) else -1 for dim in shape[1:])])


def _area(new: Replacement, x: Value, axes: range) -> Operand | int:
    """The product of these sizes. A -1 would mean nothing beside a batch of 0."""
    batch, *_ = shape = known_shape(x)
    if len(fixed := [size for axis in axes if isinstance(size := shape[axis], int)]) == len(axes):
        return math.prod(fixed)
    if isinstance(batch, int):
        return -1
    return new.op("ReduceProd", new.op("Gather", new.op("Shape", x), np.array(axes, np.int64)))


def _channels_moved(new: Replacement, x: Operand, rank: int, are_last: bool, go_last: bool) -> Operand:
    if are_last == go_last:
        return x
    return new.op("Transpose", x, perm=[0, *range(2, rank), 1] if go_last else [0, rank - 1, *range(1, rank - 1)])


_CORES = {"InstanceNormalization": _instance_norm, "GroupNormalization": _standard, **dict.fromkeys(ROOTS, _moments)}
group_norm = Rule("group-norm", frozenset(_CORES), _find, _emit)
