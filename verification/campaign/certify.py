"""A run of fixed size: the cases that every run holds, and then some from a seed."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from fusecheck.generators import Pattern
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.mutation.seeds import SEEDS, Seed
from fusecheck.generators.recipes import Pins, Recipe, core, described, new_options, pins_of, random_recipes

from ..judge.finding import Finding, Kind
from ..subjects.subject import BUILTIN
from .campaign import Batch, Campaign, Lost
from .gate.replaying import replay
from .neighbourhood.examples import gathered
from .neighbourhood.rounds import explore
from .report import Report
from .reproducing import SavedCase
from .search.dedup import bucket_of, home_of
from .trial import known_faults

DEFAULT_EXAMPLES = 200
THOROUGH_FROM = 100
BATCH_SIZE = 96


def certify(
    campaign: Campaign,
    examples: Callable[[str], int],
    seed: int,
    graph_seed: int,
    covered: Mapping[str, Sequence[str]],
    saved: Sequence[SavedCase],
) -> Report:
    """`graph_seed` draws the random graphs, and `seed` their inputs. `examples` is each pattern's size.

    The `saved` cases come first. A pattern in `covered` runs those fixed cases, and nothing that the generators have
    learnt since they were named.
    """
    fixed: dict[str, list[Pins]] = {}
    replays, interrupted = [], False
    try:
        campaign.start()
        replays = [replay(campaign, each) for each in saved]
        batches, further = list[Batch](), list[Batch]()
        for name in (name for name, source in campaign.settings.patterns.items() if source != SEEDS):
            pattern = campaign.settings.pattern(name)
            fixed[name], others = _cases(pattern, covered.get(name), examples(name), graph_seed, seed)
            recipes = [Recipe(pins, derived=True) for pins in fixed[name]]
            if pattern.mutable_graph and name in covered:
                recipes = [recipe for recipe in recipes if _is_still_offered(pattern, recipe)]
                if gone := len(fixed[name]) - len(recipes):
                    campaign.notes.append(f"Not run: {gone} of the baseline's {name} cases no longer exist.")
            batches += Batch(name, recipes, fixed=True).split(BATCH_SIZE)
            further += Batch(name, others).split(BATCH_SIZE)
        with suppress(Lost):
            around = _still_covered(campaign, gathered(campaign, is_gate=True), covered)
            for name, seeds in around.items():
                fixed[name] = [*fixed.get(name, ()), *({"seed": each.name} for each in seeds)]
            campaign.work_everywhere([*batches, *further])
            explore(campaign, around, examples, graph_seed, seed)
        if campaign.settings.subject_name in BUILTIN:
            with suppress(Lost):
                _measure_known_faults(campaign)
    except KeyboardInterrupt:
        interrupted = True
    report = replace(campaign.report("certify", seed, interrupted), graph_seed=graph_seed, replays=replays)
    for name, summary in report.patterns.items():
        summary.fixed_cases, summary.examples = sorted(map(described, fixed.get(name, ()))), examples(name)
    return report


def _still_covered(
    campaign: Campaign, around: dict[str, list[Seed]], covered: Mapping[str, Sequence[str]]
) -> dict[str, list[Seed]]:
    """A baseline from before declared patterns had a neighbourhood goes on without it, until it is updated."""
    older = [
        name
        for name in around.keys() & covered.keys()
        if campaign.settings.pattern(name).declared and not any(case.startswith("seed=") for case in covered[name])
    ]
    campaign.notes += [f"Updating the baseline would add the neighbourhood of {name}." for name in sorted(older)]
    return {name: seeds for name, seeds in around.items() if name not in older}


def _cases(
    pattern: Pattern, covered: Sequence[str] | None, examples: int, graph_seed: int, seed: int
) -> tuple[list[Pins], list[Recipe]]:
    """The fixed cases, which a baseline counts, and the others."""
    own = core(pattern, examples >= THOROUGH_FROM)
    if covered is None:
        return own, list(random_recipes(pattern, examples, graph_seed, seed))
    names = {name for name in covered if not name.startswith("seed=")}
    fixed = [pins for pins in (own if names <= set(map(described, own)) else core(pattern)) if described(pins) in names]
    if pattern.mutable_graph:  # which mutant is the plainest with some option changes as the mutations grow
        earlier = map(pins_of, sorted(names - set(map(described, fixed))))
        forms = {pins.get("form") for pins in core(pattern)}
        fixed += [pins for pins in earlier if pins.get("form") in forms]
    new = new_options(pattern, fixed)
    # A run that is larger than its baseline's also tries each near miss in the other spellings.
    spelt = [pins for pins in own if described(pins) not in names and new.isdisjoint(pins.items())]
    return fixed, [
        *(Recipe(pins, derived=True) for pins in spelt),
        *random_recipes(pattern, examples, graph_seed, seed, new),
    ]


def _is_still_offered(pattern: Pattern, recipe: Recipe) -> bool:
    """A mutant without one of its choices is another case, whose accepted findings would count again."""
    case = recipe.pins not in core(pattern) and recipe.case(pattern)
    return not case or all(
        option in case.offered.get(name, ()) for name, option in recipe.pins.items() if name != NEAR_MISS
    )


def _measure_known_faults(campaign: Campaign) -> None:
    """Check that each is still there. Our fusions refuse sites for them, so one that is gone must be noticed."""
    fused = {operator for name in campaign.statistics for operator in campaign.settings.pattern(name).fused_as}
    operators = {operator for operator in fused if home_of(operator) in campaign.statistics}
    for group in campaign.groups:
        for finding, shows in campaign.ask(group, known_faults, operators):
            device, pattern = group.devices[finding.runtime].device, home_of(finding.known_in)
            if not shows:
                statement = f"A known fault is gone on {device}: {finding.cause} no longer."
                finding = Finding(Kind.KERNEL, "known deviation gone", statement, runtime=finding.runtime)
            bucket = bucket_of(pattern, finding, finding.cause)
            if device not in (devices := campaign.buckets.by_key.setdefault(bucket.key, bucket).devices):
                devices.append(device)
