"""Which graphs `certify --kernels` and `fuzz --kernels` try."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

from fusecheck.generators.operators import built
from fusecheck.generators.recipes import Recipe, described

from ...kernels.cases import fixed_cases, operator_of, pattern_of, random_cases
from ...kernels.known import documented
from ...kernels.trial import RAN
from ..campaign import Batch, Campaign
from ..report import Report
from ..trial import TrialResult
from ..workers.devices import DeviceGroup
from .campaign import KernelCampaign
from .tasks import KernelResult

RANDOM_BATCH = 8
GIVE_UP_AFTER = 16  # graphs of an operator, none of which a device ran
FAILURES_SHARE = 0.2


def certify_kernels(
    campaign: Campaign, examples: Callable[[str], int], seed: int, graph_seed: int, covered: Mapping[str, Sequence[str]]
) -> Report:
    """The fixed cases, or those of them that a baseline has `covered`, and then some `examples` of each operator.

    `graph_seed` draws those graphs, and `seed` their numbers. An operator's fixed cases are one batch, so that what
    one leaves behind on a device reaches the same others in every run.
    """
    fixed: dict[str, Sequence[str]] = {}
    interrupted = False
    try:
        campaign.start()
        batches = []
        for name in campaign.settings.patterns:
            today = {described(pins): pins for pins in fixed_cases(operator_of(name))}
            listed = {*fixed.setdefault(name, covered.get(name, [*today]))}
            if gone := len(listed - today.keys()):
                campaign.notes.append(f"Not run: {gone} of the baseline's {name} cases no longer exist.")
            batches.append(Batch(name, [Recipe(pins) for case, pins in today.items() if case in listed], fixed=True))
            drawn = islice(random_cases(operator_of(name), graph_seed), examples(name))
            batches += Batch(name, [Recipe(pins, data=abs(seed)) for pins in drawn]).split(RANDOM_BATCH)
        campaign.work_everywhere(batches)
    except KeyboardInterrupt:
        interrupted = True
    report = replace(campaign.report("certify", seed, interrupted), graph_seed=graph_seed)
    for name, summary in report.patterns.items():
        summary.fixed_cases, summary.examples = sorted(fixed.get(name, ())), examples(name)
    if not report.incomplete:
        report.notes += _no_longer_there(report, campaign.runtimes)
    return report


def _no_longer_there(report: Report, runtimes: Sequence[str]) -> Iterator[str]:
    seen = {(found.finding.runtime, found.pattern, found.cause) for found in report.findings}
    for runtime in runtimes:
        for fault in documented(runtime):
            if (name := pattern_of(fault.operator)) in report.patterns and (runtime, name, fault.cause) not in seen:
                yield f"A known fault did not show on {runtime}: {fault.cause}."


def fuzz_kernels(campaign: KernelCampaign, seconds: float, seed: int, stopped: Callable[[], bool]) -> Report:
    """Each operator begins with its plainest graph, and gets a share of the rest that grows with its choices."""
    campaign.start()
    campaign.failures_share, chance = FAILURES_SHARE, random.Random(seed)
    names, end = [*campaign.settings.patterns], campaign.seconds + seconds
    chance.shuffle(names)
    graphs = {name: random_cases(operator_of(name), seed) for name in names}
    shares = {name: len(built(operator_of(name), {}).offered) ** 2 + 1 for name in names}
    tried, ran = Counter[str](), set[str]()

    def plan(group: DeviceGroup) -> Iterator[Batch]:
        turns = dict.fromkeys(names, 0)
        while turns and not ((campaign.seconds > end and campaign.done) or stopped()):
            name = min(turns, key=lambda name: turns[name] / shares[name])
            if tried[name] >= GIVE_UP_AFTER and name not in ran:
                del turns[name]
                continue
            drawn = [*islice(graphs[name], RANDOM_BATCH)] if turns[name] else [{}]
            new = (pins for pins in drawn if not all(campaign.faults.foretell(r, name, pins) for r in group.devices))
            turns[name] += 1
            yield Batch(name, [Recipe(pins, data=chance.randrange(256)) for pins in new])

    def observe(batch: Batch, result: TrialResult) -> None:
        tried[batch.pattern] += 1
        if isinstance(result, KernelResult) and any(outcome in RAN for outcome in result.outcomes.values()):
            ran.add(batch.pattern)

    campaign.work({group: plan(group) for group in campaign.groups}, observe)
    return replace(campaign.report("fuzz", seed), interrupted=stopped())
