"""Gives each value its type and shape, by ONNX's inference on a copy of the graph that has no weights."""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import count

import onnx
from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
    ValueInfoProto,
    helper,
    numpy_helper,
)

from .constant_folding import constant
from .graph import Graph, Node, Scope, Value, bodies
from .shape_rules import SHAPES, reshaped
from .symbolic_dims import Derived, Dim, Shape

LARGEST_SHAPE_TENSOR = 64
APART = "\x1f"  # between a name and the number of its subgraph
SKIP_NORMS = ("com.microsoft::SkipLayerNormalization", "com.microsoft::SkipSimplifiedLayerNormalization")
# ONNX has no schema for these, and would stop inferring at them. Each keeps its first input's type and shape.
LIKE_FIRST_INPUT = {
    "Erfc",
    "LayerNormalization",
    "SimplifiedLayerNormalization",
    "GroupNormalization",
    "com.microsoft::BiasGelu",
    "com.microsoft::FastGelu",
    "com.microsoft::Gelu",
    "com.microsoft::GroupNorm",
    "com.microsoft::QuickGelu",
    "com.microsoft::RotaryEmbedding",
    *SKIP_NORMS,
}
ONE_TYPE_THROUGHOUT = {"Add", "Sub", "Mul", "Div", "Max", "Neg", "Sqrt", "Erf", "Tanh", "Sigmoid", "Identity"}


def infer(graph: Graph, inputs: Sequence[ValueInfoProto] = ()) -> None:
    """Annotate `graph`. A function body has no declared types, and takes them from `inputs`."""
    skeleton = ModelProto(ir_version=max(graph.model.ir_version, 8), opset_import=graph.imports)
    skeleton.functions.extend(graph.model.functions)
    body = graph.top.proto
    skeleton.graph.node.extend(body.node)
    if isinstance(body, FunctionProto):
        skeleton.graph.input.extend(inputs)
    else:
        _copy_declarations(graph.top, body, skeleton.graph)
    symbols = count()
    for declared in skeleton.graph.input:
        for dim in declared.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or (not dim.HasField("dim_value") and dim.dim_param in ("", "?", "None")):
                dim.dim_param = f"?input{next(symbols)}"
    graph.symbols = {d.dim_param for entry in skeleton.graph.input for d in entry.type.tensor_type.shape.dim} - {""}
    _prepare(graph.top, skeleton.graph, dynamic=bool(graph.symbols))
    if graph.scopes[1:]:
        _rename_apart(skeleton.graph, {}, count())
    # Contradictory declarations leave only what is declared, and the rules refuse where that is too little.
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        skeleton = onnx.shape_inference.infer_shapes(skeleton, data_prop=True)
    _read(graph.top, skeleton.graph)
    for node in graph.nodes():
        if node.op in ONE_TYPE_THROUGHOUT and not (node.output.dtype and node.inputs[0].dtype):
            _share_type([*node.inputs, node.output])
    _refine(graph)


def _copy_declarations(scope: Scope, body: GraphProto, skeleton: GraphProto) -> None:
    skeleton.input.extend(entry for entry in body.input if scope.values[entry.name].initializer is None)
    skeleton.output.extend(body.output)
    skeleton.value_info.extend(entry for entry in body.value_info if scope.find(entry.name).producer)
    for tensor in body.initializer:
        if scope.values[tensor.name].initializer is None:
            continue
        if math.prod(tensor.dims[:]) <= LARGEST_SHAPE_TENSOR and tensor.data_location != TensorProto.EXTERNAL:
            skeleton.initializer.append(tensor)
        else:
            skeleton.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


def _prepare(scope: Scope, skeleton: GraphProto, dynamic: bool) -> None:
    if scope.parent or isinstance(scope.proto, FunctionProto):
        _import_integers(scope, skeleton)
    for index, node in enumerate(scope.nodes):
        if node.op in LIKE_FIRST_INPUT or node.op == "com.microsoft::BiasSplitGelu":
            skeleton.node[index].CopyFrom(_stand_in(node))
        elif node.subgraphs:
            for inner, body in zip(node.subgraphs, _bodies(skeleton.node[index]), strict=True):
                _prepare(inner, body, dynamic)
        elif scope.graph.arguments:
            for attribute in skeleton.node[index].attribute:
                if (argument := scope.graph.arguments.get(attribute.ref_attr_name)) is not None:
                    name = attribute.name
                    attribute.CopyFrom(argument)
                    attribute.name = name
    for declared in [*skeleton.value_info, *skeleton.output]:
        producer = scope.find(declared.name).producer
        # People make a batch dynamic by editing the inputs alone, which leaves stale sizes everywhere else.
        stale = dynamic and producer is not None and "::" not in producer.op
        for dim in declared.type.tensor_type.shape.dim:
            if dim.dim_value < 0 or dim.dim_param in ("?", "None") or (stale and dim.HasField("dim_value")):
                dim.Clear()


def _rename_apart(graph: GraphProto, names: Mapping[str, str], numbers: Iterator[int]) -> None:
    """ONNX keeps the sizes that it computes by their tensors' names, so one branch would get those of its sibling."""
    entries: list[ValueInfoProto | TensorProto] = [*graph.input, *graph.initializer, *graph.value_info, *graph.output]
    for entry in entries:
        entry.name = names.get(entry.name, entry.name)
    for node in graph.node:
        if names:
            node.input[:], node.output[:] = ([names.get(n, n) for n in each] for each in (node.input, node.output))
        for body in _bodies(node):
            mark, made = f"{APART}{next(numbers)}", (name for inner in body.node for name in inner.output if name)
            own = {
                name: name + mark
                for name in (*made, *(x.name for x in body.input), *(t.name for t in body.initializer))
            }
            _rename_apart(body, {**names, **own}, numbers)


def _import_integers(scope: Scope, skeleton: GraphProto) -> None:
    """Inference does not see the axes and sizes that come from an outer scope, or from a function's caller."""
    for value in dict.fromkeys(value for node in scope.nodes for value in node.inputs):
        stored = value.scope is not scope and (value.initializer is not None or value.made_by("Constant"))
        array = constant(value) if stored and _is_small(value) else value.folded
        if array is not None and array.dtype.kind == "i":
            skeleton.initializer.append(numpy_helper.from_array(array, value.name))


def _stand_in(node: Node) -> NodeProto:
    x, y = node.proto.input[:1], node.proto.output[:1]
    if node.op in LIKE_FIRST_INPUT:
        return helper.make_node("Identity", x, y)
    halves = 2 if node.scope.graph.opset >= 18 else None
    return helper.make_node("Split", x, [*y, f"{y[0]}?gate"], axis=-1, num_outputs=halves)


def _bodies(node: NodeProto) -> list[GraphProto]:
    return [body for attribute in node.attribute for body in bodies(attribute)]


def _read(scope: Scope, inferred: GraphProto) -> None:
    for declared in [*inferred.value_info, *inferred.output, *inferred.input]:
        value = scope.values.get(declared.name.partition(APART)[0])
        if value is not None and (dtype := declared.type.tensor_type.elem_type):
            value.type, value.dtype = declared.type, dtype
    for index, node in enumerate(scope.nodes):
        if node.subgraphs:
            for inner, body in zip(node.subgraphs, _bodies(inferred.node[index]), strict=True):
                _read(inner, body)


def _refine(graph: Graph) -> None:
    """ONNX loses sizes where they are computed, broadcast or lie in an outer scope. Carry them further."""
    lossy = {"Reshape", "Expand", "Range", "Slice", "com.microsoft::MultiHeadAttention", *SKIP_NORMS}
    lossy.update(SHAPES if graph.symbols else ())
    queue = [(node.order, node) for node in graph.nodes() if node.op in lossy]
    seen = {node for _, node in queue}
    heapq.heapify(queue)
    while queue:
        node = heapq.heappop(queue)[1]
        for reader in {reader for value in annotate(node) for reader in value.uses} - seen:
            seen.add(reader)
            heapq.heappush(queue, (reader.order, reader))


def annotate(node: Node) -> list[Value]:
    """Infer one node from what is now known of its inputs. Returns the outputs whose shape changed."""
    changed = []
    for value, (dtype, shape) in zip(node.outputs, _types(node), strict=False):
        value.dtype = value.dtype or dtype
        if shape is not None:
            # An exporter may have given a size the name that we derive for it.
            same = shape == value.shape and [*map(type, shape)] == [*map(type, value.shape)]
            changed += [] if same else [value]
            value.refined = shape
    return changed


def _types(node: Node) -> list[tuple[int, Shape | None]]:
    if node.op == "Reshape":
        return [(node.inputs[0].dtype, reshaped(node))]
    if node.op in LIKE_FIRST_INPUT:
        like = node.inputs[0].dtype, node.inputs[0].shape
        return [like, (0, None), (0, None), like] if node.op in SKIP_NORMS else [like]
    if node.op in SHAPES and (first := node.inputs[0].shape) is not None:
        typed = node.output.dtype or (node.inputs[0].dtype if "::" in node.op else 0)
        if typed and (shape := SHAPES[node.op](node, first)) is not None:
            return [(typed, _merged(node.output, shape))]
        if not typed and (inferred := _inferred(node)) and inferred[0][0]:
            node.output.dtype = inferred[0][0]
            return _types(node)
    return _inferred(node)


def _inferred(node: Node) -> list[tuple[int, Shape | None]]:
    opset, inputs = node.scope.graph.opset, [value for value in node.inputs if value.name]
    if node.subgraphs or not onnx.defs.has(node.op, opset) or any(a.ref_attr_name for a in node.proto.attribute):
        return []
    types = {value.name: helper.make_tensor_type_proto(value.dtype, value.shape) for value in inputs}
    integers = (value for value in inputs if value.dtype == TensorProto.INT64 and _is_small(value))
    known = {value.name: numpy_helper.from_array(array) for value in integers if (array := constant(value)) is not None}
    try:
        found = onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op, opset), node.proto, types, known, None, list(node.scope.graph.imports)
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return []
    symbols = {dim: dim for value in inputs for dim in value.shape or ()}  # a derived size comes back as its name

    def shape(value: Value, tensor: TypeProto.Tensor) -> Shape | None:
        dims = (d.dim_value if d.HasField("dim_value") else symbols.get(d.dim_param, "") for d in tensor.shape.dim)
        return _merged(value, tuple(dims)) if tensor.HasField("shape") else None

    tensors = [found.get(value.name, TypeProto()).tensor_type for value in node.outputs]
    return [(tensor.elem_type, shape(value, tensor)) for value, tensor in zip(node.outputs, tensors, strict=True)]


def _merged(value: Value, found: Shape) -> Shape | None:
    """A size beats a symbol, and a symbol that comes from the inputs beats one that is derived or made up."""
    earlier = value.shape or tuple(map(value.unknown, range(len(found))))

    def better(old: Dim, new: Dim) -> Dim:
        vaguer = isinstance(old, int) or (isinstance(new, Derived) and old in value.scope.graph.symbols)
        return old if new == "" or (isinstance(new, str) and vaguer) else new

    return tuple(map(better, earlier, found)) if len(earlier) == len(found) else None


def _is_small(value: Value) -> bool:
    return math.prod(dim for dim in value.shape or () if isinstance(dim, int)) <= LARGEST_SHAPE_TENSOR


def _share_type(values: list[Value]) -> None:
    """After an unknown operator, the constants beside a tensor still tell its type."""
    dtype = max(value.dtype for value in values)
    for value in values:
        value.dtype = dtype
