"""Lets a runtime's kernel stand in for an operator that the reference does not define."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..model.model import Feed, Model
from ..model.traverse import qualified
from ..reference.bounded_tensor import Tensor
from ..reference.evaluator import ANY_OTHER, VETTING, signature
from ..reference.fallback import alone, observed
from ..reference.operation import Definitions, Operation
from ..reference.registry import OPERATORS
from .runtime import Failure, Job, Runtime

VETTED_CALLS = 3  # of each distinct node, which are those on ordinary inputs, and the first on NaN
DISAGREEMENT = 0.02  # of a result's size. Float16 rounds by less, and another meaning moves it by more


def with_kernels(runtimes: Sequence[Runtime], vetting: bool = False) -> Definitions:
    """The reference's definitions, and a kernel for any other operator. The CPU is asked first.

    With `vetting` `onnx.reference` counts only for the nodes on which the kernel agrees with it.
    """
    calls, distrusted = Counter[object](), set[object]()
    unknown: set[tuple[str, str]] = set()  # by runtime, since every try would cost a session
    preferred = list(dict.fromkeys([*(runtime.arbiter() or runtime for runtime in runtimes), *runtimes]))

    def by_kernel(op: Operation, *operands: Any) -> list[Any]:
        model = Model(alone(op, operands))

        def run(feeds: list[Feed]) -> list[Any]:
            for runtime in (runtime for runtime in preferred if (runtime.name, qualified(op.node)) not in unknown):
                [done] = runtime.run([Job(model, [*map(model.accepted, feeds)], runtime.modes[0])])
                if not done.failure:
                    return [[outputs[name] for name in model.outputs] for outputs in done.outputs]
                if done.failure == Failure.RUN and not runtime.arbiter():  # the CPU says what an operator takes
                    raise ValueError(done.reason)
                if done.failure == Failure.NO_OPERATOR:
                    unknown.add((runtime.name, qualified(op.node)))
            raise NotImplementedError

        return observed(op, operands, run)

    def is_trusted(op: Operation, results: list[Any], *operands: Any) -> bool:
        has_nan = any(x and x.unit and np.isnan(x.value).any() for x in operands)  # which each treats in its own way
        calls[key := (signature(op.node), op.opset, has_nan, *map(bool, operands))] += 1
        if calls[key] <= VETTED_CALLS:
            with suppress(NotImplementedError, ValueError):
                exact = (x and x.like(x.value) for x in operands)
                if any(a and _disagree(a, b) for a, b in zip(results, by_kernel(op, *exact), strict=True)):
                    distrusted.add(key)
        return key not in distrusted

    return {**OPERATORS, ANY_OTHER: by_kernel} | ({VETTING: is_trusted} if vetting else {})


def _disagree(a: Tensor, b: Tensor) -> bool:
    if a.shape != b.shape:
        return True
    if not a.unit:
        differs = a.value != b.value
        if a.dtype.kind in "iu" and not b.is_exact:  # either may have rounded the other way
            differs = np.abs(a.value - b.value.astype(np.float64)) > 1
        return bool(np.count_nonzero(differs) > a.value.size * DISAGREEMENT)
    gaps = np.abs(a.value - b.value)
    return bool((gaps[np.isfinite(gaps)] > DISAGREEMENT * a.largest).any())
