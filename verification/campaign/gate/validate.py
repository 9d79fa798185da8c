"""Whether a baseline fits a run. A name that matches nothing would switch a check off, so it is an error."""

from collections.abc import Collection, Iterator
from difflib import get_close_matches

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import misspelt

from ...base.errors import BadInput
from ...runtimes.pool import BACKENDS, DEFAULT_RUNTIMES, SUFFIX
from ..settings import Settings
from .baseline import FLAGS, Baseline


def check_fit(baseline: Baseline, settings: Settings, runtimes: Collection[str], updating: bool) -> None:
    if problem := next(_misnamed(baseline, settings, updating), ""):
        raise BadInput(f"in the baseline {baseline.path}, {problem}")
    covered, asked = (
        {name for record in baseline.patterns.values() for name in record.runs},
        runtimes or DEFAULT_RUNTIMES,
    )
    if not updating and covered.isdisjoint(asked):
        has = f"it covers {', '.join(sorted(covered)) or 'no runtime'}"
        raise BadInput(
            f"the baseline {baseline.path} has nothing on {' or '.join(asked)}: {has}; update it with {FLAGS}"
        )


def _misnamed(baseline: Baseline, settings: Settings, updating: bool) -> Iterator[str]:
    known = [*PATTERNS, *FAMILIES, *settings.patterns]
    for name, record in baseline.patterns.items():
        if name not in known and not record.own:
            close = get_close_matches(name, known, 1, 0.75)
            hint = f"did you mean {close[0]}? " if close else ""
            yield f"patterns.{name} names no pattern; {hint}if another run declares it, add own = true"
        for runtime in record.runs:
            if (plain := runtime.partition("@")[0]) not in BACKENDS and not plain.endswith(SUFFIX):
                yield f"patterns.{name}.runs.{runtime} names no runtime"
        if updating or name not in settings.patterns:
            continue
        for variant in record.fused:
            pins = dict(pin.partition("=")[::2] for pin in variant.split() if variant != "plain")
            if problem := misspelt(settings.pattern(name), pins):
                yield f"patterns.{name}.fused has {variant!r}, but {problem}"
