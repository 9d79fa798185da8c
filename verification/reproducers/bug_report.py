"""What a maintainer gets: a script that needs no fusecheck, and text to paste into an issue."""

import inspect
from typing import Any

import numpy as np
from onnx import ModelProto

from fusecheck.generators import Case
from fusecheck.generators.case import NEAR_MISS
from fusecheck.generators.families import MUTATED
from fusecheck.generators.generic_near_misses import GENERIC_NEAR_MISSES
from fusecheck.generators.mutation.mutator import LAST_NODE, is_pruning
from fusecheck.generators.mutation.seeds import SEEDS
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import spellings

from ..base.text import render
from ..compare.tolerance import BOUNDS, Outputs
from ..model import traverse
from ..model.model import Array, Feed, Model
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import CannotJudge, Evaluation, EvaluationError
from ..reference.modes import ErrorBounded
from ..reference.ops.control import TooLong
from ..runtimes.pool import PROVIDERS
from ..subjects import optimizers
from ..subjects.subject import BUILTIN

UNSAID = ("seed", "form", "position", NEAR_MISS)


def situation(traits: dict[str, str], pattern: str) -> str:
    """What is special about a case."""
    if pattern in MUTATED or "seed" in traits:
        return _mutations(traits, SEEDS if "seed" in traits else pattern)
    name, rest = (
        traits.get(NEAR_MISS, ""),
        [f"{n}={option}" for n, option in traits.items() if n not in (NEAR_MISS, "position")],
    )
    own = PATTERNS[pattern].near_misses if pattern in PATTERNS else {}
    meaning = (
        GENERIC_NEAR_MISSES[name].meaning
        if name in GENERIC_NEAR_MISSES
        else own[name].meaning
        if name in own
        else "The tensors are float64"
    )
    opening = f"{meaning} (near miss {name})" if name else "A valid variant"
    return f"{opening}{', with ' * bool(rest)}{' '.join(rest)}."


def _mutations(traits: dict[str, str], pattern: str) -> str:
    """A mutant, as it differs from its seed."""
    plain = pattern if pattern == SEEDS else spellings(MUTATED[pattern])[0]["form"]
    origin = f"The seed {traits['seed']}" if "seed" in traits else f"The graph {traits.get('form', plain)}"
    dropped = [name.partition(": ")[0] for name in traits if is_pruning(name) and name != LAST_NODE]
    changes = [f"{name} = {option}" for name, option in traits.items() if name not in UNSAID and not is_pruning(name)]
    clauses = [
        *([f"cut off after {traits[LAST_NODE]}"] if LAST_NODE in traits else []),
        *([f"without {' or '.join(dropped)}"] if dropped else []),
        *([f"with {'; '.join(changes)}"] if changes else []),
    ]
    change = f" {GENERIC_NEAR_MISSES[traits[NEAR_MISS]].meaning}." if NEAR_MISS in traits else ""
    return f"{', '.join([origin, *(clauses or ['as it is'] * (not change))])}.{change}"


def script(manifest: dict[str, Any], case: Case, after: ModelProto | None) -> str:
    name, source = manifest["subject"]["name"], ""
    if name in optimizers.OPTIMIZERS:
        function = optimizers.OPTIMIZERS[name].rewrite
        source = inspect.getsource(function).replace(f"def {function.__name__}(", "def optimize(")
        if name == "ort-directml":
            source = source.replace('"CPUExecutionProvider"', '"DmlExecutionProvider"')
        if "_with_contrib" in source:
            source += f"\n\n{inspect.getsource(optimizers._with_contrib)}"
    return render(
        __package__,
        "reproduce.py.jinja",
        manifest=manifest,
        source=source,
        builtin=BUILTIN.get(name),
        provider=PROVIDERS.get(manifest["runtime"] or "cpu", manifest["runtime"]),
        operators=traverse.operators(after) if after else {},
        tolerances=_tolerances(case, after if manifest["kind"] == "wrong" else None),
    )


def _tolerances(case: Case, after: ModelProto | None) -> list[dict[str, float]]:
    """For each feed and output, the most that rounding alone can put between two right answers."""

    def outputs(model: ModelProto | None, feed: Feed) -> Outputs:
        try:
            return Evaluation(Model(model), feed, ErrorBounded(case.irrationals)).outputs if model else {}
        except (EvaluationError, TooLong, CannotJudge):
            return {}

    evaluations = [(outputs(case.model, feed), outputs(after, feed)) for feed in case.feeds]
    if case.fragile:  # its bound is vast, and what it rounds away is the point
        return [dict.fromkeys(old, 0.01) for old, _ in evaluations]
    return [{name: float(f"{tolerance(old[name], new.get(name)):.2g}") for name in old} for old, new in evaluations]


def tolerance(expected: Tensor, found: Tensor | None) -> float:
    """The original's bound includes its narrow Casts, and would hide their removal."""

    def largest(array: Array) -> float:
        return float(np.abs(array[np.isfinite(array)]).max(initial=0))

    allowed = BOUNDS * largest(expected.error)
    if found and found.unit and expected.unit and found.shape == expected.shape:
        with np.errstate(invalid="ignore"):
            half_gap = largest(np.asarray(found.value - expected.value)) / 2
        if BOUNDS * largest(found.error) < half_gap:
            return min(allowed, half_gap)
    return allowed


def bug_report(manifest: dict[str, Any], before: ModelProto, after: ModelProto | None) -> str:
    return render(__package__, "report.md.jinja", situation=situation, manifest=manifest, before=before, after=after)
