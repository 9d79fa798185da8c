"""Tells an input that a node rejects from a bug in the reference, which must not drop that input from a search.

A definition declares a broken contract with `require`. Any other exception is put to the CPU's kernel, and counts as a
rejection only if the kernel rejects the same operands. Otherwise it is noted here, where it is raised. So it leaves
the verdict "not verified", whichever search met it and whatever that search then does.
"""

import traceback
from typing import Any

from ..model.model import Model
from ..model.traverse import label, qualified, subgraphs
from ..reference.evaluator import MISFITS, signature
from ..reference.fallback import alone
from ..reference.operation import Operation
from .runtime import Failure, Job, Runtime


class Triage:
    """For one rewrite. NumPy's errors for shapes and indices that do not fit are believed if no kernel can tell.

    Unless it is `thorough`, no kernel is asked about those, since a session costs as much as a generated case.
    """

    def __init__(self, cpu: Runtime | None, thorough: bool) -> None:
        self.cpu, self.thorough = cpu, thorough
        self.bugs: list[str] = []
        self._answers: dict[object, bool | None] = {}

    def is_rejection(self, op: Operation, operands: list[Any], error: Exception) -> bool:
        """The kernel is asked once for each kind of node and each line that raises."""
        is_misfit = isinstance(error, MISFITS)
        if is_misfit and not self.thorough:
            return True
        lines = tuple((frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__))
        if self._answers.get(key := (signature(op.node), type(error), lines)) is None:
            self._answers[key] = self._kernel_rejects(op, operands)
        if self._answers[key] or (is_misfit and self._answers[key] is None):
            return True
        if not self.bugs:
            self.bugs.append(
                f"the reference raised {type(error).__name__} at {label(op.node)} on an input that may be valid; "
                f"this is a bug in fusecheck's {qualified(op.node)}"
            )
        return False

    def _kernel_rejects(self, op: Operation, operands: list[Any]) -> bool | None:
        """None if it cannot tell. Kernels check little of an empty tensor."""
        if not self.cpu or any(subgraphs(op.node)) or op.node.op_type in {f.name for f in op.model.proto.functions}:
            return None
        try:
            model = Model(alone(op, operands))
        except NotImplementedError:
            return None
        feed = model.accepted({f"in{slot}": x.value for slot, x in enumerate(operands) if x is not None})
        [done] = self.cpu.run([Job(model, [feed], self.cpu.modes[0])])
        if done.failure in (Failure.NO_KERNEL, Failure.NO_OPERATOR):
            return None
        if done.failure:
            return True
        arrays = (*feed.values(), *done.outputs[0].values())
        return False if all(getattr(array, "size", 1) for array in arrays) else None
