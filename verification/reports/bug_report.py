"""What a maintainer gets: a script that needs no fusecheck, and text to paste into an issue."""

import inspect
from typing import Any

from onnx import ModelProto

from fusecheck.generators import Case

from .. import census
from ..reference.evaluator import Broken, Evaluation, Unknown
from ..reference.reading import Reading
from ..runtimes.runtime import PROVIDERS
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
        tolerances=_tolerances(case),
    )


def _tolerances(case: Case) -> list[dict[str, float]]:
    """For each output, the most that rounding alone can put between two right answers."""
    try:
        evaluations = [Evaluation(case.model, feed, Reading(case.irrationals)).outputs for feed in case.feeds]
    except (Broken, Unknown):
        return [{} for _ in case.feeds]
    if case.fragile:  # its bound is vast, and what it rounds away is the point
        return [dict.fromkeys(outputs, 0.01) for outputs in evaluations]
    return [
        {name: float(f"{4 * t.error[t.error < float('inf')].max(initial=0):.2g}") for name, t in outputs.items()}
        for outputs in evaluations
    ]


def bug_report(manifest: dict[str, Any], before: ModelProto, after: ModelProto | None) -> str:
    return TEMPLATES.get_template("report.md.jinja").render(manifest=manifest, before=before, after=after)
