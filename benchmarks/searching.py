"""Searching: the distinct faults that `fuzz` finds in a minute, against Hypothesis's own engine on the same mutants."""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

import no_telemetry  # noqa: F401

from hypothesis import HealthCheck, Phase, given, seed, settings, target
from hypothesis import strategies as st
from hypothesis.database import InMemoryExampleDatabase
from measuring import header, row

from fusecheck.generators.case import NEAR_MISS, near_miss_names
from fusecheck.generators.families import FAMILIES
from fusecheck.generators.recipes import Recipe, spellings
from fusecheck.verification.campaign.campaign import Campaign
from fusecheck.verification.campaign.fuzz import fuzz
from fusecheck.verification.campaign.reproducing import shrink
from fusecheck.verification.campaign.search.dedup import Buckets
from fusecheck.verification.campaign.settings import Settings, named_patterns
from fusecheck.verification.campaign.trial import try_recipes
from fusecheck.verification.campaign.workers.local import ThisProcess
from fusecheck.verification.campaign.workers.worker_state import WorkerState

SECONDS = 60
WORKER_STATE = WorkerState()


class TimeIsUp(BaseException):
    pass


class Found(Exception):
    pass


@st.composite
def mutants(draw: st.DrawFn) -> tuple[str, Recipe]:
    """Up to three mutations. Drawing every choice at once gives hardly any valid graph."""
    pattern = FAMILIES[draw(st.sampled_from(list(FAMILIES)[:5]))]
    pins = draw(st.sampled_from(spellings(pattern)))
    for _ in range(draw(st.integers(0, 3))):
        if case := Recipe(pins, derived=True).case(pattern):
            moves = [
                (name, option) for name, options in case.offered.items() for option in options[1:] if name != "form"
            ]
            pins = pins | dict([draw(st.sampled_from(moves + [(NEAR_MISS, n) for n in near_miss_names(pattern)]))])
    return pattern.name, Recipe(pins, draw(st.integers(0, 255)), wildness=1e-9, derived=True)


def ours(tested: Settings, number: int) -> int:
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(ThisProcess(WORKER_STATE)) as workers:
        report = fuzz(Campaign(tested, workers, Path(folder)), SECONDS, number, InMemoryExampleDatabase(), bool)
    return sum(bucket.seconds <= SECONDS for bucket in report.findings)


def with_hypothesis(tested: Settings, number: int, shrinking: bool) -> int:
    """Either way, our buckets say what is new, and our shrinking finds the pass."""
    buckets, end = Buckets(), time.monotonic() + SECONDS
    buckets.merging = True

    def enter(name, outcome, fault) -> None:
        case, finding = shrink(WORKER_STATE, tested, name, outcome, fault)
        buckets.add(name, finding, case.traits)

    @settings(
        max_examples=400,  # it targets in the second half of them
        phases=[Phase.generate, Phase.target, Phase.shrink],
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(mutants())
    def search(mutant: tuple[str, Recipe]) -> None:
        if time.monotonic() > end:
            raise TimeIsUp
        for outcome in try_recipes(WORKER_STATE, tested, mutant[0], [mutant[1]]):
            target(bool(outcome.fused) * (1 + len(outcome.traits)))
            for fault in outcome.judgement.findings:
                if not buckets.explaining(mutant[0], fault, outcome.traits):
                    if shrinking:
                        raise Found(mutant[0], outcome, fault)
                    enter(mutant[0], outcome, fault)

    with contextlib.suppress(TimeIsUp):
        for round_ in range(10**6):
            try:
                seed(f"{number} {round_}")(search)()
            except Found as found:
                enter(*found.args)
            except Exception:  # a subject that fails only at times makes Hypothesis give up
                continue
    return len(buckets.by_key)


if __name__ == "__main__":
    header(["Subject", "`fuzz`", "Hypothesis draws and targets", "It shrinks too"])
    with contextlib.closing(WORKER_STATE):
        for subject in sys.argv[1:] or ["ort", "onnxoptimizer"]:
            tested = Settings(subject, named_patterns(list(FAMILIES)[:5]), ("cpu",))
            WORKER_STATE.subject(tested), WORKER_STATE.runtimes.get("cpu")
            row(f"`{subject}`", ours(tested, 0), *(with_hypothesis(tested, 0, shrinks) for shrinks in (False, True)))
