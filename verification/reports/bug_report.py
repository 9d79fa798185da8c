"""What a maintainer gets: a script that needs no fusecheck, and text to paste into an issue."""

import inspect
from typing import Any

import numpy as np
from onnx import ModelProto

from fusecheck.generators import Case

from .. import census
from ..meaning import BOUNDS, Outputs
from ..reference.evaluator import Broken, Evaluation, Unknown
from ..reference.reading import Reading
from ..reference.tensor import Array, Tensor
from ..runtimes.runtime import PROVIDERS, Feed
from ..subjects import optimizers
from ..subjects.subject import BUILTIN
from .certificates import TEMPLATES


def script(manifest: dict[str, Any], case: Case, after: ModelProto | None) -> str:
    name, source = manifest["subject"]["name"], ""
    if name in optimizers.OPTIMIZERS:
        function = optimizers.OPTIMIZERS[name].rewrite
        source = inspect.getsource(function).replace(f"def {function.__name__}(", "def optimize(")
        if "_with_contrib" in source:
            source += f"\n\n{inspect.getsource(optimizers._with_contrib)}"
    return TEMPLATES.get_template("reproduce.py.jinja").render(
        manifest=manifest,
        source=source,
        builtin=BUILTIN.get(name),
        provider=PROVIDERS.get(manifest["runtime"] or "cpu", manifest["runtime"]),
        operators=census.operators(after) if after else {},
        tolerances=_tolerances(case, after if manifest["kind"] == "wrong" else None),
    )


def _tolerances(case: Case, after: ModelProto | None) -> list[dict[str, float]]:
    """For each feed and output, the most that rounding alone can put between two right answers."""

    def outputs(model: ModelProto | None, feed: Feed) -> Outputs:
        try:
            return Evaluation(model, feed, Reading(case.irrationals)).outputs if model else {}
        except (Broken, Unknown):
            return {}

    evaluations = [(outputs(case.model, feed), outputs(after, feed)) for feed in case.feeds]
    if case.fragile:  # its bound is vast, and what it rounds away is the point
        return [dict.fromkeys(old, 0.01) for old, _ in evaluations]
    return [{name: float(f"{_tolerance(old[name], new.get(name)):.2g}") for name in old} for old, new in evaluations]


def _tolerance(expected: Tensor, found: Tensor | None) -> float:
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
    return TEMPLATES.get_template("report.md.jinja").render(manifest=manifest, before=before, after=after)
