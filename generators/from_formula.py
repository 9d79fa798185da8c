"""Makes a pattern of formulas."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .graph import constants
from .graph.axes import Axes, parsed, shape_of
from .graph.builder import OPSETS, Builder, InvalidGraph
from .graph.terms import Setting, Term, spell_all, term
from .graph.values import Shape, TensorRef
from .mutation.seeds import Seed, seed_of
from .recipes import Recipe, spellings
from .spec import Pattern, any_shape

Form = Callable[..., Term | Sequence[Term]]
DISTINCT_SIZES = (2, 3, 8, 6, 4, 10, 12)


def pattern(
    name: str,
    *forms: Form,
    fused_as: str | Iterable[str] = (),
    opset: int = min(OPSETS),
    inputs: Mapping[str, str] | None = None,
    weights: Mapping[str, str] | None = None,
    sizes: Mapping[str, int | tuple[int, ...]] | None = None,
    beside: Iterable[str] = (),
) -> Pattern:
    """Declare a pattern by one or more ways of writing its formula, which may have several results.

    `inputs` and `weights` name the axes of its tensors, and `sizes` fixes some. Without them the first parameter has
    any shape, and a further one is a weight along the last axis. A parameter whose default is a tuple of numbers is a
    scalar that takes each of them. `fused_as` names operators as "Mish" or "com.microsoft::Gelu", `beside` those that
    may stay beside them, and `opset` is the first at which they exist. Without `fused_as`, only soundness is judged.
    """
    try:
        tensors = _Tensors(_parsed(inputs), _parsed(weights), sizes or {})
        found = replace(declared(name, forms, fused_as, opset, tensors), beside=frozenset(beside), declared=True)
        found = replace(found, opsets=(opset, *OPSETS)) if opset < min(OPSETS) else found
        Recipe().attempt(found)
        for pins in spellings(found):
            Recipe(pins, derived=True).attempt(found)
    except InvalidGraph as error:
        raise ValueError(f"the pattern {name} is no valid graph: {' '.join(str(error).split())}") from None
    return found


def examples_of(pattern: Pattern) -> list[Seed]:
    """The plainest case of each form, as seeds."""
    seeds = []
    for number, pins in enumerate(spellings(pattern), 1):
        case = Recipe(pins | {"value-info": "present"}, derived=True).attempt(pattern)
        assert case
        seed = seed_of(case.model, case.feeds[0], f"example {number}")
        seeds.append(
            replace(seed, annotated=True, private=False, pattern_name=pattern.name, irrationals=case.irrationals)
        )
    return seeds


def _parsed(tensors: Mapping[str, str] | None) -> dict[str, Axes]:
    return {name: parsed(text) for name, text in (tensors or {}).items()}


@dataclass(frozen=True)
class _Tensors:
    inputs: dict[str, Axes] = field(default_factory=dict)
    weights: dict[str, Axes] = field(default_factory=dict)
    fixed: Mapping[str, int | tuple[int, ...]] = field(default_factory=dict)

    def sizes(self, b: Builder) -> dict[str, int]:
        """An axis that only inputs have, and outside any group, may be open."""
        groups = [group for axes in (self.inputs | self.weights).values() for group in axes]
        closed = {name for group in groups if len(group) > 1 for name in group}
        closed |= {name for axes in self.weights.values() for group in axes for name in group}
        spread, sizes = b.pick("sizes", "small", "square", "thin"), {}
        for index, name in enumerate(dict.fromkeys([*(name for group in groups for name in group), *self.fixed])):
            size = 4 if spread == "square" else DISTINCT_SIZES[index % len(DISTINCT_SIZES)]
            if name in self.fixed:
                sizes[name] = b.pick(name, *map(int, np.atleast_1d(self.fixed[name])))
            else:
                sizes[name] = size if name in closed else b.free(1 if spread == "thin" else size, name, named=True)
        return sizes

    def argument(self, b: Builder, parameter: inspect.Parameter, x: TensorRef, sizes: dict[str, int]) -> Any:
        if parameter.name in self.inputs:
            return term(b.input(shape_of(self.inputs[parameter.name], sizes), x.dtype))
        if parameter.name in self.weights:
            return term(constants.weight(b, shape_of(self.weights[parameter.name], sizes), x))
        if parameter.default is not parameter.empty:
            return Setting(b.pick(parameter.name, *parameter.default))
        if self.inputs:
            raise InvalidGraph(
                f"{parameter.name} is in neither inputs nor weights, and has no tuple of numbers as its default"
            )
        return term(constants.weight(b, x.shape[-1:], x, 1.0))


def declared(
    name: str, forms: Sequence[Form], fused_as: str | Iterable[str], opset: int = min(OPSETS), given: Any = None
) -> Pattern:
    """Without trying it out."""
    tensors: _Tensors = given or _Tensors()
    labels = {
        f"form-{index}" if form.__name__ == "<lambda>" else form.__name__.strip("_").replace("_", "-"): form
        for index, form in enumerate(forms, 1)
    }
    parameters = {label: list(inspect.signature(form).parameters.values()) for label, form in labels.items()}
    firsts = {listed[0].name for listed in parameters.values() if listed}
    if unknown := {*tensors.inputs, *tensors.weights} - {p.name for listed in parameters.values() for p in listed}:
        raise InvalidGraph(f"{min(unknown)} is no parameter of its formula")
    if not firsts or (
        (tensors.inputs or tensors.weights) and not (len(firsts) == 1 and firsts <= tensors.inputs.keys())
    ):
        raise InvalidGraph("every form must start with the same parameter, and inputs must name it")
    first = tensors.inputs.get(min(firsts))

    def shape(b: Builder) -> Shape:
        return any_shape(b) if first is None else shape_of(first, tensors.sizes(b))

    def site(b: Builder, x: TensorRef) -> TensorRef:
        b.require_opset(opset)
        label, sizes = b.pick("form", *labels), {} if first is None else tensors.sizes(b)
        sizes |= {group[0]: size for group, size in zip(first or (), x.shape, strict=False) if len(group) == 1}
        results = labels[label](term(x), *(tensors.argument(b, p, x, sizes) for p in parameters[label][1:]))
        y, *others = spell_all(b, [results] if isinstance(results, Term) else results, sizes)
        b.body.escaping += others
        return y

    unweighted = all(p.default is not p.empty for listed in parameters.values() for p in listed[1:])
    operators = frozenset([fused_as] if isinstance(fused_as, str) else fused_as)
    return Pattern(name, site, operators, shape, elementwise=unweighted and first is None)
