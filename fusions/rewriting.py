"""What a rule is, and how it describes the nodes that replace a site.

Every rule keeps two invariants: it never edits the graph, and its result has the root's type and shape.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from .algebra import Expr
from .graph import Array, Dim, Node, Value
from .guards import Guard, Refused, mismatch
from .matching import Formula, Site
from .targets import Kernel, Target

Operand = Value | str | Array
S = TypeVar("S", bound=Site)
OVERRIDE_COUNTS = Guard("override-counts", "{} may be overridden, which DirectML would ignore in a new {} node")


class Replacement:
    """Collects new nodes. Each method returns a name that later nodes can take as an operand."""

    def __init__(self, pattern: str, site: Site, target: Target, kernel: Kernel | None) -> None:
        self.pattern, self.site, self.target, self._kernel = pattern, site, target, kernel
        self.graph = site.root.scope.graph
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.main: NodeProto | None = None
        self.inexact = ""
        self.sizes: dict[Dim, int] = {}  # symbolic dimensions that the weights fix
        self.free_axes = list(range(len(site.x.shape or ()) - max(1, len(site.axes))))  # any size will do

    @property
    def kernel(self) -> Kernel:
        return self._kernel or self.target.kernel(self.pattern)

    def op(self, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> str:
        self._check_overrides(op_type, operands)
        output = self.graph.fresh_name(f"{self.site.root.name}/{op_type}")
        inputs = [self._name(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, [output], output, None, domain, **attributes))
        return output

    def fused(self, *operands: Operand, **attributes: Any) -> str:
        """The target's operator for this pattern."""
        kernel, dtype = self.kernel, self.site.root.dtype
        self.target.admit(kernel, dtype, self.graph.opset)
        output = self.op(kernel.op_type, *operands, domain=kernel.domain, **kernel.attributes, **attributes)
        self.main, self.inexact = self.nodes[-1], kernel.inexact.get(dtype, "")
        return output

    def typed(self, value: Value) -> Operand:
        """`value` in the root's type, for a site that widens its input on the way."""
        dtype = self.site.root.dtype
        return value if value.dtype == dtype else self.op("Cast", value, to=dtype)

    def reshape(self, operand: Operand, shape: Iterable[int]) -> str:
        return self.op("Reshape", operand, np.array(list(shape), np.int64))

    def _check_overrides(self, op_type: str, operands: Iterable[Operand]) -> None:
        """DirectML freezes the initializers of nodes with static shapes. In a static site they are frozen already."""
        read = [operand for operand in operands if isinstance(operand, Value | str)]
        overridable = [value for value in read if isinstance(value, Value) and value.default is not None]
        if overridable and all(isinstance(value, Value) and value.is_static for value in read):
            OVERRIDE_COUNTS.require(self.site.x.is_static, overridable[0], op_type)

    def _name(self, operand: Operand) -> str:
        if isinstance(operand, Value):
            return operand.name
        if isinstance(operand, str):
            return operand
        name = self.graph.fresh_name(f"{self.site.root.name}/constant")
        self.constants.append(numpy_helper.from_array(operand, name))
        return name


@dataclass(frozen=True)
class Rule(Generic[S]):
    """From a node in `anchors`, `find` proposes sites, and `emit` says what replaces one."""

    pattern: str
    anchors: frozenset[str]
    find: Callable[[Node], Iterable[S | Refused]]
    emit: Callable[[S, Replacement], Operand]
    kernel: Kernel | None = None


def number(site: Site, name: str) -> float:
    """The weight `name`, for an attribute."""
    weight = site.weights[name]
    if isinstance(weight, Value):
        raise mismatch(f"{name} is {weight}, which is not a constant scalar")
    return weight


def rule(
    pattern: str, *, emits: Kernel | None = None, native: dict[str, Callable[[Node], Site | None]] | None = None
) -> Callable[[Callable[..., Expr]], Rule[Site]]:
    """Make a rule of a formula in `x`, whose other parameters become the operator's float attributes.

    `native` reads the operators that are the formula in one node.
    """

    def decorate(function: Callable[..., Expr]) -> Rule[Site]:
        formula, readers = Formula(function), native or {}
        if formula.core is None:
            raise ValueError(f"the formula of {pattern} needs a function call, such as erf or tanh")

        def find(anchor: Node) -> Iterable[Site | Refused]:
            if anchor.op in readers:
                return filter(None, [readers[anchor.op](anchor)])
            return formula.around(anchor)

        def emit(site: Site, new: Replacement) -> Operand:
            return new.fused(new.typed(site.x), **{name: number(site, name) for name in formula.weights})

        return Rule(pattern, frozenset([formula.core.function, *readers]), find, emit, emits)

    return decorate
