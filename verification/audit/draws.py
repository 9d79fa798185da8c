"""Whether a runtime's random operators draw from the right distribution. All else is audited on fixed noise."""

from collections.abc import Iterator

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ..judge.finding import Counterexample, Finding, Kind, Stage
from ..model.model import Array, Model
from ..model.noise import POOL, without_chance
from ..model.traverse import label
from ..reference.evaluator import signature
from ..reference.registry import OPERATORS
from ..runtimes.runtime import Runtime
from . import session

# Between the distribution functions of two samples of this size. Chance exceeds it once in 10⁹ tries.
LARGEST_DISTANCE = 3.3 * np.sqrt(2 / POOL)
FEED = {"x": np.full(POOL, 0.25, np.float32)}


def wrong_draws(runtime: Runtime, model: Model) -> Iterator[Finding]:
    for node in {signature(node): node for node in model.proto.graph.node if model.draws(node)}.values():
        alone = _alone(model, node)
        fixed, run = without_chance(alone, alone), session.run(runtime, alone, [FEED])
        assert fixed
        [expected] = session.evaluated(fixed[0], [FEED], OPERATORS)
        if run.failure or _distance(expected["y"], run.outputs[0]["y"]) > LARGEST_DISTANCE:
            statement = f"It {run.failure}: {run.reason}" if run.failure else "It draws from another distribution."
            example = Counterexample(alone, None, [FEED], optimized=True)
            yield Finding(
                Kind.KERNEL,
                "distribution",
                statement,
                counterexample=example,
                operators=[node.op_type],
                nodes=[label(node)],
                runtime=runtime.name,
                failure=run.failure,
                stage=Stage.KERNEL,
            )


def _alone(model: Model, node: NodeProto) -> Model:
    proto = ModelProto(ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import)
    graph, stored = proto.graph, {"ratio": np.array(0.25, np.float32), "training": np.array(True)}
    graph.name = "draw"
    operands = ["x", *stored][: len(node.input)]
    draw = graph.node.add(op_type=node.op_type, input=operands, output=["y"])
    draw.attribute.extend(helper.make_attribute("shape", [POOL]) if a.name == "shape" else a for a in node.attribute)
    graph.input.append(helper.make_tensor_value_info("x", TensorProto.FLOAT, [POOL]))
    graph.output.append(ValueInfoProto(name="y"))
    graph.initializer.extend(numpy_helper.from_array(stored[name], name) for name in operands[1:])
    return Model(proto)


def _distance(expected: Array, found: Array) -> float:
    """Kolmogorov and Smirnov's, with the numbers rounded so that a type's own rounding does not count."""
    a, b = (np.sort(np.asarray(x, np.float16).ravel()) for x in (expected, found))
    points = np.concatenate([a, b])
    return float(np.abs(a.searchsorted(points, "right") / a.size - b.searchsorted(points, "right") / b.size).max())
