"""Runs the neighbourhoods of a certification, round by round."""

import random
from collections.abc import Callable, Mapping, Sequence

from fusecheck.generators.mutation.seeds import Seed
from fusecheck.generators.recipes import Recipe

from ..campaign import Batch, Campaign
from ..trial import TrialResult
from .plan import Neighbourhood

BATCH_SIZE, RULE_BATCH_SIZE = 48, 2000
MOST_ON_DEVICES = 12  # cases of a neighbourhood, each rewritten in another way
DEVICE_TYPES = "float32", "float16"


def explore(
    campaign: Campaign, examples: Mapping[str, Sequence[Seed]], sizes: Callable[[str], int], graph_seed: int, seed: int
) -> None:
    """The examples of one rule or pattern share a neighbourhood, and each of a user's models has its own."""

    def chance(pattern: str, first: Seed) -> random.Random:
        return random.Random(f"{pattern} {first.name} {graph_seed}")

    plans = [
        (name, Neighbourhood(group, sizes(name), chance(name, group[0]), seed << 16, bool(campaign.subject.rules)))
        for name, seeds in examples.items()
        for group in ([each for each in seeds if not each.private], *([each] for each in seeds if each.private))
        if group
    ]
    owners = {(name, each): plan for name, plan in plans for each in plan.around}
    sampled: dict[Neighbourhood, dict[object, Recipe]] = {plan: {} for _, plan in plans}

    def observe(batch: Batch, result: TrialResult) -> None:
        if batch.counted and result.recipe.source:
            plan = owners[batch.pattern, result.recipe.source]
            plan.observe(result)
            is_typical = result.dtype in DEVICE_TYPES or len(result.recipe.pins) == 1
            if batch.fixed and result.fused and is_typical and not (result.judgement.findings or result.invalid):
                sampled[plan].setdefault(result.rewrite, result.recipe)

    is_sampling = campaign.settings.samples_devices and campaign.runtimes != ["cpu"]
    first, rounds = ("cpu",) if is_sampling else (), [(name, plan.rounds()) for name, plan in plans]
    # Where another test has the CPU, this one needs only the fixed cases, to sample from.
    only_fixed = is_sampling and "cpu" not in campaign.runtimes
    while due := [
        Batch(name, step.recipes, step.fixed, runtimes=first, screening=step.screening)
        for name, steps in rounds
        if (step := next(steps, None)) and (step.fixed or not only_fixed)
    ]:
        # A rule is so quick that a second worker would cost a fifth more for its start alone.
        size = RULE_BATCH_SIZE if campaign.subject.rules else BATCH_SIZE
        campaign.work_everywhere([part for batch in due for part in batch.split(size)], observe)
    if is_sampling:
        devices = tuple(name for name in campaign.runtimes if name != "cpu")
        samples = ((name, [*sampled[plan].values()][:MOST_ON_DEVICES]) for name, plan in plans)
        campaign.work_everywhere([Batch(name, recipes, True, False, devices) for name, recipes in samples if recipes])
