"""Lets a runtime's kernel stand in for an operator that the reference does not define."""

from collections.abc import Sequence
from typing import Any

from ..model.model import Feed, Model
from ..model.traverse import qualified
from ..reference.evaluator import ANY_OTHER
from ..reference.fallback import alone, observed
from ..reference.operation import Definitions, Operation
from ..reference.registry import OPERATORS
from .runtime import Failure, Job, Runtime


def with_kernels(runtimes: Sequence[Runtime]) -> Definitions:
    """The reference's definitions, and a kernel for any other operator. The CPU is asked first."""
    unknown: set[tuple[str, str]] = set()  # by runtime, since every try would cost a session
    preferred = list(dict.fromkeys([*(runtime.arbiter() or runtime for runtime in runtimes), *runtimes]))

    def by_kernel(op: Operation, *operands: Any) -> list[Any]:
        model = Model(alone(op, operands))

        def run(feeds: list[Feed]) -> list[Any]:
            for runtime in (runtime for runtime in preferred if (runtime.name, qualified(op.node)) not in unknown):
                [done] = runtime.run([Job(model, [*map(model.accepted, feeds)], runtime.modes[0])])
                if not done.failure:
                    return [[outputs[name] for name in model.outputs] for outputs in done.outputs]
                if done.failure == Failure.NO_OPERATOR:
                    unknown.add((runtime.name, qualified(op.node)))
            raise NotImplementedError

        return observed(op, operands, run)

    return {**OPERATORS, ANY_OTHER: by_kernel}
