"""Documented faults of a runtime's kernels. They are measured on every run, and do not fail it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from packaging.version import Version

from ..model.model import Feed, Model
from ..reference.bounded_tensor import Tensor
from ..reference.operation import CannotJudge, Definition, Operation, filled
from ..reference.registry import OPERATORS

MOST_OPERANDS = 20


class Unrunnable(CannotJudge):
    """The kernel does not take these operands. The evaluator hands this on, as it is no bug of a definition."""


@dataclass(frozen=True)
class KnownFault:
    """`behaviour` defines what the kernel computes instead, so that it can be held against that.

    `example` is a graph in ONNX's text form that shows the fault on inputs of `example_mean`, spread by 1.
    """

    operator: str
    cause: str
    behaviour: Definition
    example: str
    example_mean: float = 0.0
    fixed_in: str = ""
    opset: int = 17  # of the example
    refuses: bool = False  # it fails to load or run, where `behaviour` raises Unrunnable

    def shown_by(self) -> tuple[Model, Feed]:
        header = f'<ir_version: 10, opset_import: ["" : {self.opset}, "com.microsoft" : 1]>'
        model, random = Model(onnx.parser.parse_model(f"{header} example {self.example}")), np.random.default_rng(0)
        shapes = {
            name: [dim.dim_value for dim in type_.tensor_type.shape.dim] for name, type_ in model.required.items()
        }
        return model, {name: random.normal(self.example_mean, 1, shape).astype("f4") for name, shape in shapes.items()}


def unbounded(operator: str, where: Callable[..., Any]) -> Definition:
    """For a kernel whose result means nothing in the elements that `where` tells from the operation and operands."""

    def behaviour(op: Operation, *operands: Tensor | None) -> list[Tensor]:
        results, wrong = OPERATORS[operator](op, *operands), where(op, *filled(operands, MOST_OPERANDS))
        listed = results if isinstance(results, list) else [results]
        return [y.like(y.value, np.where(wrong, np.inf, y.variances)) for y in listed]

    return behaviour


def refusing(operator: str, when: Callable[..., Any]) -> Definition:
    def behaviour(op: Operation, *operands: Tensor | None) -> Any:
        if when(op, *filled(operands, MOST_OPERANDS)):
            raise Unrunnable
        return OPERATORS[operator](op, *operands)

    return behaviour


def contrib_fault(operator: str, cause: str, when: Callable[..., Any], signature: str, node: str) -> KnownFault:
    """`when` gets the operation and the list of its operands. A kernel that "fails" does so instead of running."""
    refuses = cause.startswith("fails")
    behaviour = (refusing if refuses else unbounded)(
        name := f"com.microsoft::{operator}", lambda op, *x: bool(when(op, x))
    )
    results, _, call = node.partition(" = ")
    return KnownFault(
        name,
        f"{operator} {cause}",
        behaviour,
        f"{signature} {{{results} = com.microsoft.{operator}{call}}}",
        refuses=refuses,
    )


def of_version(faults: Iterable[KnownFault], version: str) -> tuple[KnownFault, ...]:
    return tuple(fault for fault in faults if not fault.fixed_in or Version(version) < Version(fault.fixed_in))
