"""What a rule is, and how it describes the nodes that replace a site.

Every rule keeps two invariants: it never edits the graph, and its result has the root's type and shape.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from ..guards import Guard, Refused, mismatch
from ..ir.graph import Array, Node, Value
from ..ir.symbolic_dims import Dim
from ..match.scalar_matcher import Site
from ..targets import DECLINED, LAST_DIRECTML_OPSET, Kernel, Target

Operand = Value | str | Array
S = TypeVar("S", bound=Site)
OVERRIDE_COUNTS = Guard("override-counts", "{} may be overridden, which DirectML would ignore in a new {} node")


class Replacement:
    """Collects new nodes. Each method returns a name that later nodes can take as an operand."""

    def __init__(self, pattern: str, site: Site, target: Target, kernel: Kernel | None) -> None:
        self.pattern, self.site, self.target, self._kernel = pattern, site, target, kernel
        self.graph = site.root.scope.graph
        self.dtype = site.root.dtype  # in which the fused operator works
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self.main: NodeProto | None = None
        self.is_fused, self.inexact = False, ""
        self.keeps_overrides = True  # it refuses a node in which DirectML would ignore one
        self.extras: list[str] = []  # what stands for each of the site's
        # For the excerpt:
        self.through: set[Node] = (
            set()
        )  # nodes before the site that the new ones bypass, and that others may still read
        self.equal: list[tuple[Dim, Dim]] = []  # sizes that are equal whenever the site runs
        self.smaller: dict[int, int] = {}  # large sizes, and small ones that do as well wherever they occur
        self.free_axes: list[int] | None = None  # of x, where any size will do; by default all before its weights'

    @property
    def kernel(self) -> Kernel:
        return self._kernel or self.target.kernel(self.pattern)

    def op(self, op_type: str, *operands: Operand, domain: str = "", **attributes: Any) -> str:
        if self.keeps_overrides:
            self._check_overrides(op_type, operands)
        output = self.graph.fresh_name(f"{self.site.root.name}/{op_type}")
        inputs = [self.name_of(operand) for operand in operands]
        self.nodes.append(helper.make_node(op_type, inputs, [output], output, None, domain, **attributes))
        return output

    def fused(self, *operands: Operand, **attributes: Any) -> str:
        """The target's operator for this pattern."""
        kernel, dtype = self.kernel, self.dtype
        self.target.admit(kernel, dtype, self.graph.opset)
        output = self.op(kernel.op_type, *operands, domain=kernel.domain, **kernel.attributes, **attributes)
        self.main, self.is_fused, self.inexact = self.nodes[-1], True, kernel.inexact.get(dtype, "")
        return output

    def outputs(self, *slots: int) -> list[str]:
        """Further results of the last node."""
        node = self.nodes[-1]
        for slot in range(1, max(slots, default=0) + 1):
            node.output.append(self.graph.fresh_name(f"{node.output[0]}/{slot}") if slot in slots else "")
        return [node.output[slot] for slot in slots]

    def along(self, op_type: str, operand: Operand, *axes: int) -> str:
        """An operator whose axes were once an attribute."""
        if self.graph.opset < (18 if op_type == "ReduceMax" else 13):
            return self.op(op_type, operand, axes=list(axes))
        return self.op(op_type, operand, np.array(axes, np.int64))

    def extent(self, operand: Operand, axis: int, size: Dim) -> Operand:
        """The `size` of an axis, as a vector of one entry."""
        if isinstance(size, int):
            return np.array([size], np.int64)
        return self.op("Gather", self.op("Shape", operand), np.array([axis], np.int64))

    def sizes(self, *entries: Operand | int) -> Operand:
        parts = [np.array([entry], np.int64) if isinstance(entry, int) else entry for entry in entries]
        known = [part for part in parts if isinstance(part, np.ndarray)]
        return np.concatenate(known) if len(known) == len(parts) else self.op("Concat", *parts, axis=0)

    def number(self, number: float) -> Array:
        return np.array(number, helper.tensor_dtype_to_np_dtype(self.dtype))

    def typed(self, value: Value) -> Operand:
        """`value` in the root's type, for a site that widens its input on the way."""
        dtype = self.site.root.dtype
        return value if value.dtype == dtype else self.op("Cast", value, to=dtype)

    def reshape(self, operand: Operand, shape: Iterable[int]) -> str:
        return self.op("Reshape", operand, np.array(list(shape), np.int64))

    def _check_overrides(self, op_type: str, operands: Iterable[Operand]) -> None:
        """DirectML freezes the initializers of nodes with static shapes. In a static site that it runs, it did."""
        read = [operand for operand in operands if isinstance(operand, Value | str)]
        overridable = [value for value in read if isinstance(value, Value) and value.default is not None]
        if overridable and all((value if isinstance(value, Value) else self.site.x).is_static for value in read):
            declined = self.graph.opset > LAST_DIRECTML_OPSET or any(node.op in DECLINED for node in self.site.nodes)
            on_cpu = self.target.name == "directml" and declined
            OVERRIDE_COUNTS.require(self.site.x.is_static and not on_cpu, overridable[0], op_type)

    def name_of(self, operand: Operand) -> str:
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
