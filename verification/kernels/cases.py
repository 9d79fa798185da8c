"""The graphs of an operator that every certification holds, each given by its choices."""

import random
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, product

from fusecheck.generators.operators import built, operators
from fusecheck.generators.operators.graphs import FORMS, ONE_IN

from ..base.errors import BadInput
from ..triage.shrinking import Traits
from .known import examples_of

NEIGHBOURS = "before", "after", "also an output"
# What strains a narrow type shows only where these come together.
STRAINS = (
    {"type": "float16", "values": "large"},
    {"type": "float16", "values": "large-mean", "sizes": "long"},
    {"type": "float16", "sizes": "tall"},
)


def named_operators(names: Sequence[str]) -> list[str]:
    """All, if none is named. A contrib operator goes by its name with or without its domain."""
    found = [*map(_called, names)]
    if not all(found):
        raise BadInput(f"with --kernels a pattern is an operator, and there is no {names[found.index([])]!r}")
    return list(dict.fromkeys(name for listed in found for name in listed)) or [*operators()]


def _called(name: str) -> list[str]:
    """A standard operator's name also stands for its contrib twin, if that has a form to build it by."""
    twins = (each for each in operators() if each.endswith(f"::{name}") and (each in FORMS or name not in operators()))
    return [*(each for each in operators() if name in (each, pattern_of(each))), *twins]


def pattern_of(operator: str) -> str:
    """Its name in reports and baselines, and of its reproducers' folders, which cannot have a colon."""
    return operator.replace("::", ".")


def operator_of(pattern: str) -> str:
    return "::".join(pattern.rsplit(".", 1))


@cache
def fixed_cases(operator: str) -> list[Traits]:
    """The plainest graph, each option of each choice alone, and each pair of types or of attributes.

    Then the strains, and the examples of documented faults. The plain ones come first.
    """
    singles, options = _each_option(operator)
    types = [name for name in options if _is_type(name)]
    attributes = [name for name in options if any(name in each.attributes for each in operators()[operator].values())]
    if "::" in operator and operator not in FORMS:  # hardly any of its graphs is valid
        types = attributes = []
    pairs = (
        {one: first, other: second}
        for one, other in (*combinations(types, 2), *combinations(attributes, 2))
        for first, second in product(options[one], options[other])
    )
    further = (built(operator, pins).traits for pins in (*pairs, *STRAINS, *examples_of(operator)))
    return sorted({frozenset(traits.items()): traits for traits in (*singles, *further)}.values(), key=len)


def settings_of(operator: str) -> list[Traits]:
    """The fixed cases that differ from the plainest in nothing but what decides whether a device gets the node."""
    others = ("opset", "parameters", "dimensions")
    return [case for case in fixed_cases(operator) if all(name in others or _is_type(name) for name in case)]


def _is_type(choice: str) -> bool:
    return choice in ("type", "to") or choice.startswith("type of ")


def _each_option(operator: str) -> tuple[list[Traits], dict[str, list[str]]]:
    """For each option, the plainest graph that has it: some are offered only after another choice. And the options."""
    found: list[Traits] = [{}]
    options: dict[str, list[str]] = {}
    for pins in found:
        for name, offered in built(operator, pins).offered.items():
            fresh = [option for option in offered[1:] if option not in options.setdefault(name, [])]
            options.setdefault(name, []).extend(fresh)
            found += [pins | {name: option} for option in fresh]
    return found, options


def random_cases(operator: str, seed: int) -> Iterator[Traits]:
    chance = random.Random(f"{operator} {seed}")

    def draw(_: str, options: Sequence[str]) -> int:
        return 0 if chance.randrange(ONE_IN) else chance.randrange(len(options))

    while True:
        yield built(operator, {}, draw=draw).traits
