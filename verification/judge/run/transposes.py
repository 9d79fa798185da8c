"""A session without its optimizer transposes a constant on every run. For a tied embedding that is most of the time."""

import copy
import math

from onnx import TensorProto, helper

from ...model.model import Model
from ...model.traverse import qualified, reads

LARGE = 1 << 20  # elements


def with_transposed_products(model: Model) -> Model:
    """Each MatMul by the Transpose of a large stored matrix reads that matrix itself."""
    stored = model.initializers.items()
    large = {
        n for n, t in stored if t.data_type == TensorProto.FLOAT and len(t.dims) == 2 and math.prod(t.dims) > LARGE
    }
    turned = {
        node.output[0]: node.input[0]
        for node in model.proto.graph.node
        if qualified(node) == "Transpose"
        and node.input[0] in large - model.inputs
        and node.output[0] not in model.outputs
        and all(a.ints == [1, 0] for a in node.attribute)
    }
    for node in model.proto.graph.node if turned else ():
        for name in node.input[:1] if qualified(node) == "MatMul" else reads(node):
            turned.pop(name, None)
    if not turned:
        return model
    proto = copy.deepcopy(model.proto)
    for node in list(proto.graph.node):
        if not turned.keys().isdisjoint(node.output):
            proto.graph.node.remove(node)
        elif qualified(node) == "MatMul" and node.input[1] in turned:
            node.op_type, node.domain, node.input[1] = "FusedMatMul", "com.microsoft", turned[node.input[1]]
            node.attribute.append(helper.make_attribute("transB", 1))
    if all(entry.domain != "com.microsoft" for entry in proto.opset_import):
        proto.opset_import.add(domain="com.microsoft", version=1)
    return model.derived(proto)
