"""Makes a rule of a formula."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import defs

from .guards import Refused, mismatch
from .ir.graph import Node, Value
from .match.scalar_matcher import Formula, Site
from .match.tensor_matcher import TensorFormula, Unified
from .rewrite.rule import Operand, Replacement, Rule, number
from .targets import TARGET_OPSET, Kernel

Emits = Kernel | Callable[..., Any]


def rule(
    pattern: str,
    *,
    emits: Emits | None = None,
    native: dict[str, Callable[[Node], Site | None]] | None = None,
    inputs: Mapping[str, str] | None = None,
) -> Callable[[Callable[..., Any]], Rule[Any]]:
    """Make a rule of a formula in `x`, or in the tensors whose axes `inputs` names.

    Its other parameters become the operator's float attributes. `native` reads the operators that are the formula in
    one node. `emits` may be a function that writes several nodes.
    """

    def decorate(function: Callable[..., Any]) -> Rule[Any]:
        if inputs is not None:
            return _over_tensors(pattern, TensorFormula(function, inputs), emits)
        formula, first = Formula(function), next(iter(inspect.signature(function).parameters))
        if formula.weights and any(getattr(leaf, "op", "") == "MatMul" for leaf in formula.expression.leaves()):
            raise ValueError(f"the formula of {pattern} multiplies matrices, and so needs inputs= to name them")
        # Products, layouts, and operators with attributes or further operands need the matcher for tensors.
        if formula.expression.leaves() or callable(emits):
            return _over_tensors(pattern, TensorFormula(function, {first: "..."}), emits)
        return _over_one(pattern, formula, emits, native or {})

    return decorate


def _over_one(
    pattern: str, formula: Formula, emits: Kernel | None, readers: dict[str, Callable[[Node], Site | None]]
) -> Rule[Site]:
    if formula.core is None:
        raise ValueError(f"the formula of {pattern} needs a function call, such as erf or tanh")

    def find(anchor: Node) -> Iterable[Site | Refused]:
        if anchor.op in readers:
            return filter(None, [readers[anchor.op](anchor)])
        return formula.around(anchor)

    def emit(site: Site, new: Replacement) -> Operand:
        return new.fused(new.typed(site.x), **{name: number(site, name) for name in formula.weights})

    return Rule(pattern, frozenset([formula.core.function, *readers]), find, emit, emits)


def _over_tensors(pattern: str, formula: TensorFormula, emits: Emits | None) -> Rule[Unified]:
    axes = {name for groups in formula.axes.values() for group in groups for name in group}
    asked = list(inspect.signature(emits).parameters)[1:] if callable(emits) else formula.parameters
    if unknown := [name for name in asked if name not in {*formula.parameters, *axes}]:
        raise ValueError(f"{pattern} emits with {unknown[0]!r}, which is no parameter of its formula and no axis")

    def emit(site: Unified, new: Replacement) -> Operand:
        new.free_axes = []
        given = {name: _argument(site, new, name, name in formula.axes) for name in asked}
        if callable(emits):
            made = emits(lambda *operands, **attributes: _node(new, *operands, **attributes), **given)
        else:
            tensors = [given.pop(name) for name in formula.axes]
            made = [new.fused(*tensors, **given), *new.outputs(*range(1, len(site.results)))]
        names = dict(zip(site.results, [made] if isinstance(made, str) else made, strict=True))
        new.extras = [names[value] for value in site.extras]
        return str(names[site.root])

    return Rule(pattern, formula.anchors, formula.at, emit, None if callable(emits) else emits)


def _argument(site: Unified, new: Replacement, name: str, is_tensor: bool) -> Any:
    if is_tensor and isinstance(tensor := site.weights[name], Value):
        return new.typed(tensor) if tensor.numpy_type.kind == "f" else tensor
    if name in site.weights:
        return number(site, name)
    if not isinstance(size := site.sizes.get(name), int):
        raise mismatch(f"the size of the axis {name} is not known")
    return size


def _fits(op_type: str, opset: int, operands: int, attributes: Iterable[str]) -> bool:
    """Whether that version of a standard operator takes so many operands, and these attributes."""
    if not defs.has(op_type, opset):
        return not defs.has(op_type)  # ONNX Runtime has some of its own in the standard domain
    schema = defs.get_schema(op_type, opset)
    return schema.min_input <= operands <= schema.max_input and schema.attributes.keys() >= {*attributes}


def _node(new: Replacement, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> str | list[str]:
    """A list is a constant of integers, and a number one of the result's type."""
    domain, _, op_type = op.rpartition("::")
    if domain:
        new.target.admit(Kernel(op_type, domain), new.site.root.dtype, new.graph.opset)
    elif not _fits(op_type, opset := new.graph.opset, len(operands), attributes):
        later = range(opset + 1, defs.onnx_opset_version() + 1)
        needed = next((other for other in later if _fits(op_type, other, len(operands), attributes)), "another")
        TARGET_OPSET.require(False, op_type, needed, opset)
    listed = (np.array(x, np.int64) if isinstance(x, list) else x for x in operands)
    typed = (new.number(x) if isinstance(x, float | int) else x for x in listed)
    first = new.op(op_type, *typed, domain=domain, **attributes)
    new.main = new.nodes[-1] if domain or not new.main else new.main
    return [first, *new.outputs(*range(1, outputs))] if outputs > 1 else first
