"""Whether the result passes the full checker. Whether it loads is seen on the runtimes."""

import math
from collections.abc import Iterator

import onnx
from onnx import ModelProto, TensorProto, helper

from fusecheck.fusions.ir.external_data import loaded

from ...model import traverse
from ...model.model import Model
from ...privacy.quotes import without_values
from ...reference.registry import OPERATORS
from ...runtimes.ort import schemas
from ..finding import Finding, Kind, gist, rejected_operators
from ..pair import Pair

LARGEST_KEPT = 1024
UNDEFINED = "the operator is not defined"
ONNX_DOMAINS = ("", "ai.onnx.ml", "ai.onnx.preview.training")
ASIDE = "registered.by.onnxruntime"


def invalid(pair: Pair) -> Finding | None:
    """The checker's complaint about the result, unless it has the same one about the original."""
    strict = pair.terms.target == "onnx"
    problem = checked(pair.after, strict)
    if problem and gist(problem) != gist(checked(pair.before, strict)):
        statement = f"The checker rejects the result: {problem}"
        return Finding(Kind.INVALID, gist(problem), statement, operators=rejected_operators(problem))
    if name := next(_undefined(pair), ""):
        return Finding(
            Kind.INVALID, UNDEFINED, f"The result has the operator {name}, which its domain does not define."
        )
    return None


def is_only_stale(model: Model) -> bool:
    """Whether the checker objects to nothing but the types and shapes that are noted for inner tensors."""
    proto = _skeleton(model)
    for graph in proto.graph, *(graph for node in traverse.all_nodes(proto) for graph in traverse.subgraphs(node)):
        graph.ClearField("value_info")
    return bool(checked(model)) and not checked(Model(proto))


def _undefined(pair: Pair) -> Iterator[str]:
    """The checker knows nothing of ONNX Runtime's domains, and stops at the first fault of ONNX's."""
    local = {f"{function.domain}::{function.name}".removeprefix("::") for function in pair.after.proto.functions}
    for name in sorted(pair.gained.keys() - OPERATORS.keys() - local - pair.before.operators.keys()):
        domain, _, op_type = name.rpartition("::")
        if domain in ONNX_DOMAINS and not onnx.defs.has(op_type, domain):
            yield name
        if domain in schemas.DOMAINS and name not in schemas.defined():
            yield name


def checked(model: Model, strict: bool = False) -> str:
    """The checker's complaint, if it has one."""
    proto, version = model.proto, traverse.opset(model.proto)
    # ONNX Runtime registers these in the standard domain, beyond what ONNX defines or still endorses.
    lenient = {"SimplifiedLayerNormalization"}
    lenient |= {"LayerNormalization"} if version < 17 else {"GroupNormalization"} if 18 <= version < 21 else set()
    aside = (lenient & {"GroupNormalization"} if strict else lenient) & model.operators.keys()
    ports = *proto.graph.input, *proto.graph.output
    if aside or model.folder or not all(entry.type.tensor_type.HasField("shape") for entry in ports):
        proto = _skeleton(model)
        for body in (proto, *proto.functions):
            body.opset_import.add(domain=ASIDE, version=1)  # type: ignore[attr-defined]
        for node in (node for body in (proto.graph, *proto.functions) for node in traverse.nested(body.node)):  # type: ignore[attr-defined]
            if traverse.qualified(node) in aside:
                node.domain = ASIDE
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError, RuntimeError) as error:
        return without_values(" ".join(str(error).split()))[:400]
    return ""


def _skeleton(model: Model) -> ModelProto:
    """A copy whose large weights are inputs, since the checker would copy them several times."""
    source, graph = model.proto, model.proto.graph
    copy = ModelProto(ir_version=source.ir_version, opset_import=source.opset_import, functions=source.functions)
    copy.graph.name = graph.name
    for field in "node", "input", "output", "value_info", "sparse_initializer":
        getattr(copy.graph, field).extend(getattr(graph, field))
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= LARGEST_KEPT:
            copy.graph.initializer.append(tensor)
        elif tensor.name not in model.inputs:
            copy.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    for entry in (*copy.graph.input, *copy.graph.output):  # runtimes accept an unknown rank, the checker does not
        if entry.type.HasField("tensor_type") and not entry.type.tensor_type.HasField("shape"):
            _leave_rank_open(copy, entry)
    for tensor in traverse.tensors(copy):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(loaded(tensor, model.folder))
    return copy


def _leave_rank_open(model: ModelProto, entry: onnx.ValueInfoProto) -> None:
    """Declare a stand-in instead, and link it to the tensor by a node that inference cannot see through."""
    name, entry.name = entry.name, f"{entry.name} (of unknown rank)"
    entry.type.tensor_type.shape.SetInParent()
    if any(entry is other for other in model.graph.input):
        model.graph.node.insert(0, helper.make_node("Open", [entry.name], [name], domain=ASIDE))
    else:
        model.graph.node.append(helper.make_node("Open", [name], [entry.name], domain=ASIDE))
