"""Writes reproduce.py, which shows a fault with ONNX Runtime alone."""

import inspect
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from ..base.text import render
from ..judge.finding import Finding, Kind
from ..judge.run.compare.gaps import largest_gap
from ..judge.run.compare.tolerance import BOUNDS, Outputs
from ..model.model import Array, Feed, Model
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import Evaluation, EvaluationError
from ..reference.modes import ErrorBounded, NoOverflow
from ..reference.operation import CannotJudge
from ..reference.ops.control import TooLong
from ..runtimes.ort.provider import CPU
from ..runtimes.pool import backend_of
from ..runtimes.worker import BEYOND_NUMPY
from ..subjects import optimizers
from ..subjects.subject import BUILTIN, SESSIONS

Limits = dict[str, float]  # by output
LARGEST_LIMIT = 1e30


def expectation(finding: Finding, feed: Feed, subject: str) -> tuple[Feed, Limits]:
    """The right outputs in float64, and how far from them the script lets a runtime be."""
    example = finding.counterexample
    assert example

    def outputs(model: Model | None) -> Outputs:
        try:
            return Evaluation(model, feed, NoOverflow() if finding.stage else ErrorBounded()).outputs if model else {}
        except (EvaluationError, CannotJudge, TooLong):
            return {}

    old, new = outputs(example.before), outputs(example.after)
    truths = (new or old) if finding.kind == Kind.KERNEL else old
    limits = {name: _limit(truth, new.get(name)) for name, truth in truths.items()}
    if truths is old and _is_lossy(subject):
        # A right result lies beyond rounding too, so the script looks for half the fault.
        gaps = (largest_gap(truth.value, new[name].value) for name, truth in old.items() if name in new)
        limits = dict.fromkeys(limits, min(max(gaps, default=LARGEST_LIMIT) / 2, LARGEST_LIMIT))
    return {name: truth.value for name, truth in truths.items()}, {n: float(f"{x:.2g}") for n, x in limits.items()}


def _is_lossy(subject: str) -> bool:
    return subject in optimizers.OPTIMIZERS and optimizers.OPTIMIZERS[subject].lossy


def _limit(expected: Tensor, found: Tensor | None) -> float:
    """Four bounds, or half the fault if that is less: the original's bound would hide that a rounding was removed."""

    def largest(array: Array) -> float:
        return float(np.abs(array[np.isfinite(array)]).max(initial=0))

    allowed = BOUNDS * largest(expected.error)
    if found and found.unit and expected.unit and found.shape == expected.shape:
        with np.errstate(invalid="ignore"):
            half_gap = largest(np.asarray(found.value - expected.value)) / 2
        if BOUNDS * largest(found.error) < half_gap:
            return min(allowed, half_gap)
    return allowed


def script(finding: Finding, subject: str, runs: Sequence[tuple[str, str, Limits]]) -> str:
    """Each of the `runs` names a file of inputs and one of expected outputs. A `subject` makes the result anew."""
    example = finding.counterexample
    assert example
    if _is_lossy(subject) and finding.kind != Kind.KERNEL:  # on the other inputs it loses only what it may
        widest = max((limit for *_, limits in runs for limit in limits.values()), default=0)
        runs = [(inputs, outputs, dict.fromkeys(limits, widest)) for inputs, outputs, limits in runs]
    graph = example.before.proto.graph
    types = {entry.type.tensor_type.elem_type for entry in (*graph.input, *graph.output)}
    operators = example.after.operators if example.after else {}
    backend, optimizing = (backend_of(name or CPU.name) for name in (finding.runtime, SESSIONS.get(subject)))
    lacks_kernels = not finding.runtime and any(
        f"com.microsoft::{name}" in operators for name in ("GroupNorm", "BiasSplitGelu")
    )
    return render(
        __package__,
        "reproduce.py.jinja",
        finding=finding,
        runs=runs,
        subject=subject,
        source=_source_of(subject),
        builtin=BUILTIN.get(subject),
        backend=backend,
        optimizing=optimizing if subject in SESSIONS else None,
        devices={each.name: each for each in (backend, optimizing) if each is not CPU}.values(),
        entries=backend.modes.get(finding.session_mode, {}),
        lacks_kernels=lacks_kernels,
        beyond_numpy=any(name in TensorProto.DataType.Name(code).lower() for code in types for name in BEYOND_NUMPY),
    )


def _source_of(subject: str) -> str:
    if subject not in optimizers.OPTIMIZERS:
        return ""
    function = optimizers.OPTIMIZERS[subject].rewrite
    source = inspect.getsource(function).replace(f"def {function.__name__}(", "def optimize(")

    for helper in optimizers.with_contrib, optimizers.converted:
        if helper.__name__ in function.__code__.co_names:
            source += f"\n\n{inspect.getsource(helper)}"
    return source
