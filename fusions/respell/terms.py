"""Writes the nodes of another spelling as expressions."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from ..guards import Refused, mismatch
from ..ir.constant_folding import constant
from ..ir.graph import Array, Node, Value
from ..ir.symbolic_dims import Shape
from ..rewrite.rule import Replacement
from ..targets import TARGET_OPSET

FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
GIVING_BOOL = "Equal", "Greater", "Less", "IsNaN", "IsInf"
GIVING_INT64 = "Shape", "Size", "ArgMax", "ArgMin"
END = 2**62  # of a Slice that runs to the end


class Term:
    """A tensor that the old node read, or a new one. A number beside it takes its type, and a list is of integers."""

    def __init__(self, call: Call, operand: Value | str, dtype: int, shape: Shape | None = None) -> None:
        self.call, self.operand, self.dtype, self._shape = call, operand, dtype, shape
        self.has_no_zero = False  # it holds sizes, of which none can be 0

    @property
    def shape(self) -> Shape:
        if self._shape is None:
            raise mismatch(f"the rank of {self.operand!r} is not known")
        return self._shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return self.dtype in FLOATS

    @property
    def array(self) -> Array:
        if not isinstance(self.operand, Value) or (array := constant(self.operand)) is None:
            raise mismatch(f"{self.operand!r} is not a constant")
        return array

    def fixed(self, axis: int) -> int:
        if not isinstance(size := self.shape[axis], int):
            raise mismatch(f"a size of {self.operand!r} is open")
        return size

    def size(self, axis: int) -> Term:
        """As a vector of one entry."""
        if self._shape is not None and isinstance(size := self._shape[axis], int):
            return self.call.term([size])
        return self.op("Shape").op("Gather", [axis % self.rank if self._shape else axis])

    def op(self, op_type: str, *others: Any, **attributes: Any) -> Term:
        return self.call.op(op_type, self, *others, **attributes)

    def like(self, other: Term) -> Term:
        """It has the shape of `other`."""
        return Term(self.call, self.operand, self.dtype, other._shape)

    def cast(self, dtype: int) -> Term:
        return self if dtype == self.dtype else self.op("Cast", to=dtype).like(self)

    def never_zero(self) -> Term:
        """For a size that the operator cannot have at 0, such as the width of a head."""
        self.has_no_zero = True
        return self

    def reshaped(self, *sizes: Term | int) -> Term:
        """The number 0 keeps the size of its axis, as in a Reshape. A 0 in a Term is a size like any other."""
        c = self.call
        if not c.may_be_empty or all(size.has_no_zero for size in sizes if isinstance(size, Term)):
            return self.op("Reshape", c.sizes(*sizes))
        # `allowzero` came late, and DirectML fails on it once a session has made a size into -1. So the first 0
        # becomes -1 and the others 1, which an Expand then makes 0 again.
        shape = c.sizes(*(size or self.size(axis) for axis, size in enumerate(sizes)))
        zeros = shape.op("Equal", 0).cast(TensorProto.INT64)
        first = zeros * (zeros.op("CumSum", 0) < 2).cast(TensorProto.INT64)
        return self.op("Reshape", shape + zeros - first * 2).op("Expand", shape)

    def transposed(self, *order: int) -> Term:
        y = self.op("Transpose", perm=order)
        return Term(self.call, y.operand, y.dtype, self._shape and tuple(self._shape[axis] for axis in order))

    def sliced(self, axis: int, start: Term | int, end: Term | int, step: int = 1) -> Term:
        return self.op("Slice", self.call.sizes(start), self.call.sizes(end), [axis], [step])

    def fenced(self) -> Term:
        """The same numbers, behind nodes that no optimizer looks through."""
        if self.dtype in (*FLOATS, TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64):
            return (-(-self)).like(self)  # noqa: B002
        return self.op("Not").op("Not") if self.dtype == TensorProto.BOOL else self.op("Max", self).like(self)

    def __neg__(self) -> Term:
        return self.op("Neg")

    def __add__(self, other: Any) -> Term:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Term:
        return self.op("Sub", other)

    def __rsub__(self, other: Any) -> Term:
        return self.call.op("Sub", other, self)

    def __mul__(self, other: Any) -> Term:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Term:
        return self.op("Div", other)

    def __rtruediv__(self, other: Any) -> Term:
        return self.call.op("Div", other, self)

    def __matmul__(self, other: Any) -> Term:
        return self.op("MatMul", other)

    def __lt__(self, other: Any) -> Term:
        return self.op("Less", other)

    def __gt__(self, other: Any) -> Term:
        return self.op("Greater", other)

    def where(self, then: Any, otherwise: Any) -> Term:
        return self.op("Where", then, otherwise)

    def __radd__(self, other: float) -> Term:
        return self + other

    def __rmul__(self, other: float) -> Term:
        return self * other


class Call:
    """The node to be respelt. A spelling that does not apply to it raises Refused."""

    def __init__(self, node: Node, new: Replacement) -> None:
        self.node, self.new, self.opset = node, new, new.graph.opset
        self.operands = [Term(self, value, value.dtype, value.shape) if value.name else None for value in node.inputs]
        self.may_be_empty = not all(value.is_static and all(value.shape or ()) for value in node.inputs if value.name)

    def get(self, name: str, default: Any = None) -> Any:
        """A float default is rounded as the attribute would be."""
        value = self.node.attribute(name, float(np.float32(default)) if isinstance(default, float) else default)
        return value.decode() if isinstance(value, bytes) else value

    def wants(self, slot: int) -> bool:
        return any(value.uses or value.is_output for value in self.node.outputs[slot : slot + 1] if value.name)

    def require(self, condition: object) -> None:
        if not condition:
            raise Refused("form", f"this spelling is not for {self.node.label}")

    def term(self, value: Any, dtype: int = TensorProto.INT64) -> Term:
        if isinstance(value, Term):
            return value
        code = TensorProto.INT64 if isinstance(value, list | tuple) else dtype
        array = value if isinstance(value, np.ndarray) else np.array(value, helper.tensor_dtype_to_np_dtype(code))
        term = Term(self, self.new.name_of(array), helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        return term.never_zero() if array.all() else term

    def sizes(self, *entries: Term | int) -> Term:
        if not any(isinstance(entry, Term) for entry in entries):
            return self.term(list(entries))
        parts = [entry if isinstance(entry, Term) else self.term([entry]) for entry in entries]
        return self.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def op(self, op_type: str, *operands: Any, **attributes: Any) -> Term:
        """A standard operator. `axes` become an operand in the opsets that want them so."""
        TARGET_OPSET.require(onnx.defs.has(op_type, self.opset, ""), op_type, "a later one", self.opset)
        schema = onnx.defs.get_schema(op_type, self.opset)
        if "axes" in attributes and "axes" not in schema.attributes:
            operands = (*operands, list(attributes.pop("axes")))
        typed = [x for x in operands[op_type == "Where" :] if isinstance(x, Term)]
        terms = [x if x is None else self.term(x, typed[0].dtype if typed else 0) for x in operands]
        dtype = next(x for x in terms[op_type == "Where" :] if x).dtype
        fits = len(terms) <= schema.max_input and attributes.keys() <= schema.attributes.keys()
        TARGET_OPSET.require(fits and takes(schema, terms), op_type, "a later one for this", self.opset)
        dtype = TensorProto.BOOL if op_type in GIVING_BOOL else TensorProto.INT64 if op_type in GIVING_INT64 else dtype
        name = self.new.op(op_type, *(x.operand if x else "" for x in terms), **attributes)
        return Term(self, name, attributes.get("to", dtype))

    def again(self, *operands: Term | None, **changed: Any) -> list[Term]:
        """The node itself, on other operands. An attribute that is None is left out."""
        old, new = self.node.proto, self.new
        while operands[-1] is None:
            operands = operands[:-1]
        names = [new.op(old.op_type, *(x.operand if x else "" for x in operands), domain=old.domain)]
        names += new.outputs(*(slot for slot, value in enumerate(self.node.outputs) if slot and value.name))
        made: NodeProto = new.nodes[-1]
        made.attribute.extend(attribute for attribute in old.attribute if attribute.name not in changed)
        made.attribute.extend(helper.make_attribute(*item) for item in changed.items() if item[1] is not None)
        first, own = operands[0], self.operands[0]

        def dtype(value: Value) -> int:
            return first.dtype if first and own and value.dtype in (0, own.dtype) else value.dtype

        return [Term(self, name, dtype(value)) for name, value in zip(made.output, self.node.outputs, strict=False)]


def takes(schema: onnx.defs.OpSchema, terms: list[Term | None]) -> bool:
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    formal = [schema.inputs[min(slot, len(schema.inputs) - 1)].type_str for slot in range(len(terms))]
    names = [term and term.dtype and f"tensor({TensorProto.DataType.Name(term.dtype).lower()})" for term in terms]
    return all(
        not name or name in allowed.get(key, [key]) or key == "S" for name, key in zip(names, formal, strict=True)
    )
