"""Certify an optimizer from pytest. See docs/gate.md."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

import pytest
from onnx import ModelProto

from fusecheck.generators import Case, Pattern

from .campaign import baseline as baselines
from .campaign.crew import Crew
from .campaign.gate import gated
from .campaign.run import Run
from .campaign.settings import Settings, anchored, named_patterns
from .campaign.trial import try_case
from .errors import BadInput, Unavailable
from .plugin import PROFILES, PROPERTY
from .reports import wording
from .runtimes.runtime import PROVIDERS, canonical
from .subjects.subject import Subject

__all__ = ["assert_sound", "certification"]


def certification(
    subject: str | Callable[[ModelProto], ModelProto],
    patterns: Iterable[str | Pattern] = (),
    *,
    claims: Iterable[str] = (),
    runtimes: Sequence[str] = (),
    baseline: str | Path | None = None,
) -> Callable[..., None]:
    """A test for each pattern and runtime. Assign it to a name that starts with `test_`.

    The subject must fuse every valid variant of the patterns in `claims`, and of those that you declare yourself.
    `runtimes` that are named must be there. A relative `baseline` lies beside the test's file.
    """
    settings = Settings.of(_reference(subject), named_patterns(patterns), claims)

    @pytest.mark.parametrize("pattern", settings.patterns)
    def test(request: pytest.FixtureRequest, pattern: str, fusecheck_runtime: str) -> None:
        own = replace(settings, patterns={pattern: settings.patterns[pattern]}, runtimes=(fusecheck_runtime,))
        required = bool(runtimes or request.config.option.fusecheck_runtime)
        try:
            failure = _certify(request, own, required, request.path.parent / baseline if baseline else None)
        except BadInput as error:
            failure = str(error)
        if failure:
            pytest.fail(failure, pytrace=False)

    vars(test)["runtimes"] = runtimes
    return test


def runtimes_of(metafunc: pytest.Metafunc) -> list[str]:
    names = metafunc.config.option.fusecheck_runtime or vars(metafunc.function)["runtimes"] or PROVIDERS
    try:
        return list(dict.fromkeys(map(canonical, names)))
    except BadInput as error:
        problem = str(error)
    pytest.fail(problem, pytrace=False)


def _reference(subject: str | Callable[..., Any]) -> str:
    """The subject runs in a worker, which survives its crashes and finds it by name."""
    if isinstance(subject, str):
        return anchored(subject)
    module, name = sys.modules.get(getattr(subject, "__module__", "")), getattr(subject, "__qualname__", "<")
    if module is None or "<" in name or attrgetter(name)(module) is not subject:
        raise TypeError(f"{subject!r} cannot be imported by name; wrap it in a function at the top level of a module")
    file = Path(inspect.getfile(module))
    return f"{module.__name__}:{name}" if file.with_name("__init__.py").exists() else f"{file.resolve()}:{name}"


def _certify(request: pytest.FixtureRequest, settings: Settings, required: bool, path: Path | None) -> str:
    """Returns the failures, as text."""
    options, [pattern], [runtime] = request.config.option, settings.patterns, settings.runtimes
    update = options.fusecheck_update_baseline and path is not None
    accepted = baselines.opened(path, update)
    examples = PROFILES.get(options.fusecheck_profile, None if accepted else PROFILES["quick"])

    def note(line: str) -> None:
        request.node.user_properties.append((PROPERTY, line))

    def skip(reason: str) -> NoReturn:
        note(f"{pattern} on {runtime}: not run: {reason}")
        pytest.skip(f"not run on {runtime}: {reason}")

    with closing(Crew()) as crew:
        try:
            run = Run(settings, crew, request.config.invocation_params.dir / options.fusecheck_out)
        except Unavailable as error:
            if required:
                raise
            if accepted and not update and accepted.patterns.get(pattern, {}).get("runs", {}).get(runtime):
                return f"The baseline {path} covers {runtime}, which no longer runs: {error}"
            skip(f"{wording.not_certified(runtime)} {error}")
        report = gated(run, examples, options.fusecheck_seed, path, accepted, update)
    summary = report["patterns"][pattern]
    for line in [*report["notes"], *wording.caveats(report)]:
        note(line)
    for finding in report["findings"]:
        if finding["known"]:
            note(f"known finding {finding['key']}: {finding['cause']}")
    if failures := wording.failures(report):
        return "\n\n".join(failures)
    if reason := wording.why_not_run(report, summary, runtime):
        skip(f"{reason}; no fault in {summary['cases']} cases otherwise")
    worst, [device] = max(entry["worst_ratio"] for entry in summary["runs"]), report["devices"]
    counts = f"{summary['fused']}/{summary['variants']} variants fused, {summary['executed'][runtime]} cases run"
    note(f"{pattern} on {runtime} ({device['device']}): {counts}, worst error {wording.ratio(worst)} of its bound")
    return ""


def assert_sound(case: Case, after: ModelProto, runtime: str = "cpu") -> None:
    """Assert that `after` is a correct rewrite of `case.model`, whether or not it fuses anything.

    A rewrite whose meaning cannot be judged fails. Where `runtime` has no kernel for it, float64 decides alone.
    """
    __tracebackhide__ = True
    if after is case.model:
        raise ValueError("this is the case's own model; rewrite a copy, or there is nothing to compare with")
    name = canonical(runtime)
    verdict = try_case(Settings(Subject("", lambda _: after), {}, (name,)), case)[0].verdict
    if faults := [f"{fault.kind}: {fault.message}" for fault in verdict.faults if not fault.known]:
        raise AssertionError("\n".join(faults))
    if verdict.unjudged and verdict.measurements[name].not_run:
        raise AssertionError(f"could not judge: {verdict.unjudged}")
