"""Certify an optimizer, or a runtime's kernels, from pytest. See docs/testing.md."""

import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import MappingProxyType
from typing import Any

import hypothesis
import pytest
from onnx import ModelProto

from fusecheck.generators import Case, Pattern
from fusecheck.generators.examples.onnxscript_rules import applied, rules_in
from fusecheck.generators.graph.builder import InvalidGraph

from .base.errors import BadInput
from .base.text import printable
from .campaign.search.mutant_filter import runnable
from .campaign.settings import Settings, anchored, named_patterns
from .campaign.trial import try_where_it_runs
from .campaign.workers.worker_state import WorkerState
from .judge.finding import Finding
from .judge.judgement import Judgement
from .judge.prepare.dropped import without
from .judge.prepare.inputs import from_files
from .judge.prepare.narrowing.ranges import stated_ranges
from .judge.request import Request, Rewrite, loss_limit
from .model.model import Array
from .pytest_plugin.certification_test import Certification
from .pytest_plugin.corpus import save_pair
from .pytest_plugin.kernel_test import KernelCertification
from .pytest_plugin.options import CORPUS
from .pytest_plugin.pairs import explanation, judged, opened, worker_state
from .reference.registry import OPERATORS
from .reports import check as reports
from .subjects.loading import reference_to
from .subjects.rules import rule_names
from .subjects.subject import Subject

__all__ = ["assert_equivalent", "assert_sound", "certification", "kernel_certification", "rewritten"]


def certification(
    subject: str | Callable[[ModelProto], ModelProto] | object,
    patterns: Iterable[str | Pattern] = (),
    *,
    seeds: Iterable[ModelProto | str | Path] | str | Path = (),
    claims: Iterable[str] | None = None,
    runtimes: Sequence[str] = (),
    baseline: str | Path | None = None,
) -> Callable[..., None]:
    """A test for each pattern and runtime. Assign it to a name that starts with `test_`.

    The subject is a name, a function, a command, or onnxscript rules, each of which is a pattern of its own. `seeds`
    are models that it rewrites, or their files or folders. It must fuse every valid variant of the patterns in `claims`
    and of those that you declare with `fused_as`; with `claims=[]`, of none. `runtimes` that are named must be there.
    A relative `baseline` or seed lies beside the test's file.
    """
    named, rules = list(patterns), rules_in(subject)
    settings = Settings.of("" if rules else _reference(subject), named_patterns(named), claims)
    settings = replace(settings, runtimes=tuple(runtimes), default_patterns=not named)
    given = [seeds] if isinstance(seeds, ModelProto | str | Path) else list(seeds)
    tests = Certification(
        settings, Path(baseline) if baseline else None, given, rule_names(rules), isinstance(subject, str)
    )
    return _as_test(tests, subject)


def kernel_certification(
    operators: Sequence[str] = (), *, runtimes: Sequence[str] = (), baseline: str | Path | None = None
) -> Callable[..., None]:
    """`certify --kernels`, as a test for each operator and runtime. Assign it to a name that starts with `test_`.

    The `runtimes` must be there, and are DirectML if none is named. A relative `baseline` lies beside the test's file.
    """
    with _as_value_error():
        settings = Settings.of_kernels(operators, runtimes)
    return _as_test(KernelCertification(settings, Path(baseline) if baseline else None))


def _as_test(tests: Certification | KernelCertification, subject: object = None) -> Callable[..., None]:
    def test(
        request: pytest.FixtureRequest, fusecheck_workspace: WorkerState, pattern: str, fusecheck_runtime: str
    ) -> None:
        tests.run(request, fusecheck_workspace, pattern, fusecheck_runtime)

    vars(test).update(certification=tests, rules=subject)  # the subject's process finds them here
    return test


def _reference(subject: Any) -> str:
    """The subject runs in a worker, which survives its crashes and finds it by name."""
    if isinstance(subject, str):
        return anchored(subject)
    if not callable(subject) or (isinstance(subject, type) and hasattr(subject, "rule")):
        raise TypeError(f"{subject!r} is neither a function nor an onnxscript rule, a set or a list of rules")
    module, name = sys.modules.get(getattr(subject, "__module__", "")), getattr(subject, "__qualname__", "<")
    if module is None or "<" in name or attrgetter(name)(module) is not subject:
        raise TypeError(f"{subject!r} cannot be imported by name; wrap it in a function at the top level of a module")
    return reference_to(module, name)


def rewritten(
    subject: str | Callable[[ModelProto], ModelProto] | object, model: ModelProto, without: Collection[int] = ()
) -> ModelProto:
    """What any subject of `certification` makes of a copy of the model. The test fails if the subject does.

    `without` leaves out the rules at these places.
    """
    __tracebackhide__ = True
    if rules := rules_in(subject):
        return applied([rule for place, rule in enumerate(rules) if place not in without], model, Counter())
    with _as_value_error():
        started = worker_state().subject(Settings(_reference(subject), {}))
    left_out = [name for place, name in enumerate(started.inspector.rules) if place in without]
    if isinstance(result := started.rewrite(model, left_out), Finding):
        raise AssertionError(printable(result.message))
    return result


def assert_sound(case: Case, after: ModelProto, runtime: str = "") -> None:
    """Assert that `after` is a correct rewrite of `case.model`, whether or not it fuses anything.

    What cannot be verified fails too. Without a `runtime` the CPU runs it, and DirectML where the CPU has no kernel.
    """
    __tracebackhide__ = True
    if after is case.model:
        raise ValueError("this is the case's own model; rewrite a copy, or there is nothing to compare with")
    # The rewrite may have edited the case's model on its way to a copy.
    case = replace(case, model=ModelProto.FromString(case.original))
    named = tuple(each.name for each in worker_state().runtimes.select([runtime])[0]) if runtime else ()
    if case.is_mutant and after != case.model:
        try:
            case = worker_state().perform(runnable, case)
        except InvalidGraph as error:
            if hypothesis.currently_in_test_context():
                hypothesis.reject()
            raise AssertionError(printable(f"could not judge this case, since {error}")) from None
    result = worker_state().perform(try_where_it_runs, Settings(Subject("", lambda _: after), {}, named), case)
    if not (result.unchanged or result.invalid):
        _assert_passed(result.judgement)


def _assert_passed(judgement: Judgement) -> None:
    __tracebackhide__ = True
    if not judgement.verdict.passed:
        raise AssertionError(explanation(judgement))


def assert_equivalent(
    before: ModelProto | str | Path,
    after: ModelProto | str | Path,
    *,
    inputs: Sequence[Mapping[str, Array]] = (),
    ranges: Mapping[str, tuple[float, float]] = MappingProxyType({}),
    runtimes: Sequence[str] = (),
    allow_lossy: bool = False,
    max_loss: float | None = None,
    dropped: Sequence[str] = (),
) -> None:
    """Assert that `fusecheck check` passes the pair. What it cannot verify fails too.

    Named `runtimes` must all run it. Without any, the CPU does, and DirectML where the CPU has no kernel.
    With `allow_lossy`, each output may lose `max_loss` of its size, by default 0.1, and its loss is printed.
    The inputs and outputs named in `dropped` may be missing from `after`.
    Each assumption from `inputs` or `ranges` gives a warning. Values that make no sense raise ValueError.
    """
    __tracebackhide__ = True
    with _as_value_error():
        max_loss = loss_limit(allow_lossy, max_loss)
    if isinstance(after, ModelProto) and after is before:
        raise ValueError("both are the same object; an optimizer that edits in place must be given a copy")
    try:
        old, new = opened(before), opened(after)
        with _as_value_error():
            old, implied = without(old, new, dropped, OPERATORS)
            pair = Rewrite(old, new)
            stated_ranges(pair.before, ranges)
        feeds = [
            (
                f"inputs[{n}]",
                from_files.fitted(
                    [each for each in feed.items() if each[0] not in dropped], pair.before, {}, f"inputs[{n}]"
                ),
            )
            for n, feed in enumerate(inputs)
        ]
        judgement = judged(pair, runtimes, Request((), inputs=feeds, ranges=ranges, max_loss=max_loss, implied=implied))
    except BadInput as error:
        raise AssertionError(printable(f"could not judge: {error}")) from None
    for line in reports.losses(judgement):
        print(printable(line))
    _assert_passed(judgement)
    for assumption in judgement.assumptions:
        warnings.warn(printable(f"the models are known to be equivalent only if {assumption}"), stacklevel=2)
    if folder := os.environ.get(CORPUS):
        save_pair(Path(folder), before, after)


@contextmanager
def _as_value_error() -> Iterator[None]:
    """A test that expects an AssertionError must not pass for a mistake in its own arguments."""
    try:
        yield
    except BadInput as error:
        raise ValueError(printable(str(error))) from None
