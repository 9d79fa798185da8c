"""The models as the sweep runs them: with more to compare, and with less to compute."""

import copy
import math
from collections.abc import Sequence

from onnx import TensorProto, helper

from ...base.dtypes import is_float
from ...model.model import Model
from ...model.traverse import qualified, reads
from ..cut.regions import Regions

LARGE = 1 << 20  # elements
MOST_CUTS = 8  # the last ones
FEW_WEIGHTS, MOST_WEIGHTS = 1 << 22, 1 << 25  # that are copied, unless they lie in a file
SAME = 1e-5  # the distance of a cut that is no mere guess
CUT = "(the sweep's cut)"  # begins the names of those outputs


def with_cuts(models: Sequence[Model], regions: Regions) -> Sequence[Model]:
    """With changed tensors as further outputs, since any decision behind them may hide a difference.

    A large model is copied for that only if some changed output is a label or a flag, which hides nearly everything.
    """
    cut_points, types = regions.cut_points, regions.cut_points.traces.dtypes
    is_hidden = any(name in types and not is_float(types[name]) for name in cut_points.changed_outputs())
    is_large = any(m.weight_count > (MOST_WEIGHTS if is_hidden else FEW_WEIGHTS) for m in models)
    if regions.terms.lossy or (is_large and not (is_hidden and all(m.folder for m in models))):
        return models
    exact = (cut for cut in cut_points.cuts if not (cut.unchanged or cut.order) and cut.distance < SAME)
    inner = (cut for cut in exact if cut.before not in models[0].outputs and cut.dtype is not None)
    if not (cuts := [cut for cut in inner if cut.dtype == types[cut.before] and is_float(cut.dtype)][-MOST_CUTS:]):
        return models

    def exposing(model: Model, names: Sequence[str]) -> Model:
        proto = copy.deepcopy(model.proto)
        for number, (name, cut) in enumerate(zip(names, cuts, strict=True)):
            code = helper.np_dtype_to_tensor_dtype(types[cut.before])
            proto.graph.node.append(helper.make_node("Identity", [name], [output := f"{CUT} {number}"]))
            proto.graph.output.append(helper.make_tensor_value_info(output, code, None))
        return model.derived(proto)

    sides = (cut_points.old.model, [cut.before for cut in cuts]), (cut_points.new.model, [cut.after for cut in cuts])
    return [exposing(*side) for side in sides]


def with_transposed_products(model: Model) -> Model:
    """Each MatMul by the Transpose of a large stored matrix reads that matrix itself.

    A session without its optimizer transposes it on every run. For a tied embedding that is most of the time.
    """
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
