"""Brings tensors from and to the form that the fused operators take, [batch, token, head·width]."""

from dataclasses import dataclass
from itertools import permutations

from ...ir.constant_folding import constant
from ...ir.graph import Array, Node, Scope, Value
from ...ir.symbolic_dims import Shape, product
from ...match.layouts import Layout, View, onward, views
from ...rewrite.rule import Operand, Replacement
from ...rewrite.weights import known_shape

AS_IS, TOKENS_FIRST, TRANSPOSED = (0, 1, 2, 3), (0, 2, 1, 3), (0, 1, 3, 2)


@dataclass(frozen=True)
class Heads:
    """`value`, reshaped to `split` and transposed by `perm`, is [batch, head, token, width]."""

    value: Value
    split: Shape
    perm: tuple[int, ...] = AS_IS

    @property
    def shape(self) -> Shape:
        return tuple(self.split[axis] for axis in self.perm)

    def within(self, view: View) -> Layout | None:
        layout = view.layout.reshaped(self.split)
        return layout and layout.transposed(*self.perm)

    def spelled(self, new: Replacement) -> Operand:
        x = with_four_axes(new, self.value, self.split)
        return x if self.perm == AS_IS else new.op("Transpose", x, perm=list(self.perm))


def with_four_axes(new: Replacement, value: Value, split: Shape) -> Operand:
    shape = known_shape(value)
    if len(shape) == 4:
        return value
    if split[4 - len(shape) :] == shape:
        return new.along("Unsqueeze", value, *range(4 - len(shape)))
    if split[:2] == shape[:2] and product(*split[2:]) == shape[2]:
        return new.reshape(value, [0, 0, *map(int, split[2:])])
    spaced = new.along("Unsqueeze", value, 1)
    return spaced if split[1] == 1 else new.reshape(spaced, [-1, int(split[1]), 0, 0])


def target(shape: Shape, wanted: Shape) -> list[int] | None:
    """For a Reshape, if a constant can say it."""
    entries = [d if isinstance(d, int) else 0 if shape[i : i + 1] == (d,) else -1 for i, d in enumerate(wanted)]
    return entries if entries.count(-1) < 2 else None


def tokens_of(new: Replacement, spelled: Operand, heads: int, width: int) -> Operand:
    return new.reshape(new.op("Transpose", spelled, perm=list(TOKENS_FIRST)), [0, 0, heads * width])


def as_tokens(new: Replacement, heads: Heads, scaled: bool) -> tuple[Operand, float]:
    """From the tensor that takes the fewest nodes, and the factor that is left out on the way if it may be `scaled`."""
    batch, count, tokens, width = heads.shape
    wanted, options = (batch, tokens, product(count, width)), []
    for view in views(heads.value, scaled):
        shape, layout = known_shape(view.source), heads.within(view)
        order = layout and layout.transposed(*TOKENS_FIRST).order
        orders = permutations(range(4)) if len(shape) == 4 else [tuple(range(len(shape)))]
        for perm in orders:
            moved = Layout.of(shape).transposed(*perm)
            if moved.order == order and (entries := target(moved.shape, wanted)):
                steps = list(perm) if list(perm) != sorted(perm) else None, entries if moved.shape != wanted else None
                options.append((2 * bool(steps[0]) + bool(steps[1]), -len(view.nodes), view, *steps))
                break
    if not options:
        return tokens_of(new, heads.spelled(new), int(count), int(width)), 1.0
    *_, view, turned, reshaped = min(options, key=lambda option: option[:2])
    new.through.update(view.nodes)
    x: Operand = new.op("Transpose", view.source, perm=turned) if turned else view.source
    return new.reshape(x, reshaped) if reshaped else x, view.factor


def as_heads(new: Replacement, heads: Heads, scaled: bool) -> tuple[Operand, float]:
    """From the earliest tensor that has the same four axes, in any order, and the factor that is left out."""
    for view in reversed(list(views(heads.value, scaled))):
        shape, layout = known_shape(view.source), heads.within(view)
        if len(shape) == 4:
            for perm in permutations(range(4)):
                if Layout.of(shape).transposed(*perm) == layout:
                    new.through.update(view.nodes)
                    return Heads(view.source, shape, perm).spelled(new), view.factor
    return heads.spelled(new), 1.0


def offset(tokens: Value, scope: Scope) -> tuple[Node, Value, Array] | None:
    """The Add of a constant vector that makes these tokens, with its operands."""
    if (add := tokens.made_by("Add")) and add.scope is scope:
        for x, other in add.inputs, add.inputs[::-1]:
            if (
                x.shape == tokens.shape
                and other.shape == known_shape(tokens)[-1:]
                and (vector := constant(other)) is not None
            ):
                return add, x, vector
    return None


def unrepeated(heads: Heads, scaled: bool) -> tuple[Heads, View] | None:
    """The fewer heads, each of which an Expand repeats for a group of queries, and the view that begins at them."""
    for view in views(heads.value, scaled):
        expand, wide = view.source.made_by("Expand"), known_shape(view.source)
        if not (expand and expand.scope is heads.value.scope and len(wide) == 5 and isinstance(wide[1], int)):
            continue
        few = (*wide[:2], *wide[3:])
        in_groups = heads.within(view) == Layout.of(wide).reshaped(heads.shape) and few[2:] == heads.shape[2:]
        if in_groups and few[0] == heads.shape[0] and expand.inputs[0].shape == (*few[:2], 1, *few[2:]):
            for inner in views(expand.inputs[0]):
                if inner.source.shape == few and inner.layout.reshaped(few) == Layout.of(few):
                    return Heads(inner.source, few), view._replace(nodes=(*inner.nodes, expand, *view.nodes))
    return None


def appended(heads: Heads, scaled: bool) -> tuple[Node, View] | None:
    """The Concat that appends these keys or values to their past."""
    for view in views(heads.value, scaled):
        concat = view.source.made_by("Concat")
        joins_tokens = concat and len(concat.inputs) == 2 and concat.attribute("axis") in (2, -2)
        as_cached = view.source.shape == heads.shape and heads.within(view) == Layout.of(heads.shape)
        if concat and joins_tokens and as_cached and concat.scope is heads.value.scope:
            return concat, view
    return None


def results(heads: Heads) -> list[tuple[Value, tuple[Node, ...]]]:
    """The later tensors that hold `heads` token by token, best first, each with the nodes up to it."""
    start = View(heads.value, Layout.of(known_shape(heads.value)), ())
    layout, (batch, count, tokens, width) = heads.within(start), heads.shape
    order, merged = layout and layout.transposed(*TOKENS_FIRST).order, (batch, tokens, product(count, width))
    found = [
        (value, view.nodes)
        for value, view in onward(start, heads.value)
        if view.layout.order == order and target(merged, known_shape(value))
    ]
    return sorted(found, key=lambda entry: (entry[0].shape != merged, -len(entry[1])))
