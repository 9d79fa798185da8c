"""Plants one fault in a model. Most are needles, which show only at one size, row, token or value.

Each comes with a hidden input, on which ONNX Runtime confirms that the fault moves an output.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import no_telemetry  # noqa: F401

import numpy as np
import onnx
import onnxruntime
from onnx import ModelProto, TensorProto, helper, numpy_helper

from fusecheck.verification.judge.prepare.inputs.filler import Filler
from fusecheck.verification.judge.prepare.inputs.input_shapes import sizer, variants
from fusecheck.verification.judge.prepare.inputs.roles import Role
from fusecheck.verification.model.model import Model

LOOK_ALIKES = {"Add": "Sub", "Mul": "Div", "Erf": "Tanh", "Sigmoid": "Tanh", "Relu": "Abs", "Softmax": "Hardmax"}
VISIBLE = 1e-4  # of an output's largest value


def outputs(model: ModelProto, feed: dict) -> list[np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)


@dataclass
class Planting:
    """`model` is a copy to be changed. `activations` are its float32 tensors on the hidden `feed`."""

    model: ModelProto
    feed: dict
    activations: dict
    random: np.random.Generator

    def pick(self, options):
        options = list(options)
        return options[self.random.integers(len(options))]

    def op(self, operator: str, *operands, **attributes) -> str:
        names = [x if isinstance(x, str) else self.op("Constant", value=numpy_helper.from_array(x)) for x in operands]
        self.added.append(helper.make_node(operator, names, [name := f"planted {len(self.added)}"], **attributes))
        return name

    def reroute(self, change: Callable[[str, np.ndarray], str]) -> None:
        """Let the readers of one activation read what `change` makes of it."""
        name, self.added = self.pick(self.activations), []
        nodes = list(self.model.graph.node)
        place, changed = (
            next(n for n, node in enumerate(nodes) if name in node.output) + 1,
            change(name, self.activations[name]),
        )
        for node in nodes[place:]:
            node.input[:] = [changed if each == name else each for each in node.input]
        del self.model.graph.node[:]
        self.model.graph.node.extend([*nodes[:place], *self.added, *nodes[place:]])

    def scaled_if(self, condition: Callable[[], str]) -> None:
        self.reroute(lambda x, _: self.op("Mul", x, self.op("Where", condition(), floats(1.5), floats(1))))

    def tokens(self) -> str:
        return self.pick(name for name, use in Filler(Model(self.model)).uses.items() if use.role == Role.INDEX)

    def change_constant(self, fits: Callable[[TensorProto], bool], change: Callable[[np.ndarray], None]) -> None:
        graph = self.model.graph
        stored = [*graph.initializer, *(a.t for node in graph.node for a in node.attribute if a.HasField("t"))]
        tensor = self.pick(t for t in stored if t.data_type == TensorProto.FLOAT and fits(t))
        change(array := numpy_helper.to_array(tensor).copy())
        tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))


def floats(number: float) -> np.ndarray:
    return np.array(number, np.float32)


def one_size(p: Planting) -> None:
    dims = [
        (e.name, n) for e in p.model.graph.input for n, d in enumerate(e.type.tensor_type.shape.dim) if not d.dim_value
    ]
    name, axis = p.pick(dims)
    size = np.array(p.feed[name].shape[axis])
    p.scaled_if(lambda: p.op("Equal", p.op("Gather", p.op("Shape", name), np.array(axis)), size))


def one_token(p: Planting) -> None:
    name = p.tokens()
    token = np.array(p.pick(p.feed[name].ravel()))

    def is_there() -> str:
        count = p.op("ReduceSum", p.op("Cast", p.op("Equal", name, token), to=TensorProto.FLOAT), keepdims=0)
        return p.op("Greater", count, floats(0))

    p.scaled_if(is_there)


def one_row(p: Planting) -> None:
    name = p.tokens()
    table = p.pick(node.input[0] for node in p.model.graph.node if node.op_type == "Gather" and node.input[1] == name)
    row = p.pick(p.feed[name].ravel())
    p.change_constant(lambda t: t.name == table, lambda array: np.negative(array[row], array[row]))


def one_weight(p: Planting) -> None:
    def change(array: np.ndarray) -> None:
        array.flat[p.random.integers(array.size)] += np.abs(array).max()

    p.change_constant(lambda t: np.prod(t.dims) > 8, change)


def one_scalar(p: Planting) -> None:
    p.change_constant(lambda t: np.prod(t.dims) == 1, lambda array: np.divide(array, 1.01, array))


def the_largest_value(p: Planting) -> None:
    p.reroute(lambda x, seen: p.op("Min", x, floats(seen.max() - 0.02 * np.abs(seen).max())))


def a_narrow_band(p: Planting) -> None:
    def change(x: str, seen: np.ndarray) -> str:
        size, centre = np.abs(seen).max(), floats(p.pick(seen.ravel()))
        inside = p.op("Less", p.op("Abs", p.op("Sub", x, centre)), floats(size * 1e-5))
        return p.op("Where", inside, p.op("Add", x, floats(size)), x)

    p.reroute(change)


def a_steep_tail(p: Planting) -> None:
    """It has no threshold, and is lost in rounding below the largest values."""

    def change(x: str, seen: np.ndarray) -> str:
        size = np.abs(seen).max()
        return p.op(
            "Add",
            x,
            p.op(
                "Mul",
                p.op("Sigmoid", p.op("Mul", p.op("Sub", x, floats(seen.max())), floats(400 / size))),
                floats(size),
            ),
        )

    p.reroute(change)


def a_smooth_bump(p: Planting) -> None:
    """It has no threshold, and is flat to the last digit outside a narrow range."""

    def change(x: str, seen: np.ndarray) -> str:
        size = np.abs(seen).max()
        distance = p.op("Mul", p.op("Sub", x, floats(p.pick(seen.ravel()))), floats(1e4 / size))
        return p.op("Add", x, p.op("Mul", p.op("Exp", p.op("Neg", p.op("Mul", distance, distance))), floats(size)))

    p.reroute(change)


def one_position(p: Planting) -> None:
    """The last one that the hidden input has, along some axis."""

    def change(x: str, seen: np.ndarray) -> str:
        axis = p.random.integers(seen.ndim)
        places = p.op("Range", np.array(0), p.op("Gather", p.op("Shape", x), np.array(axis)), np.array(1))
        column = p.op("Reshape", places, np.array([-1, *[1] * (seen.ndim - 1 - axis)]))
        return p.op("Where", p.op("Equal", column, np.array(seen.shape[axis] - 1)), p.op("Neg", x), x)

    p.reroute(change)


def the_mean(p: Planting) -> None:
    """A threshold on a whole tensor, just below where the hidden input has it."""

    def change(x: str, seen: np.ndarray) -> str:
        mean = p.op("Div", p.op("ReduceSum", p.op("Abs", x), keepdims=0), p.op("Cast", p.op("Size", x), to=1))
        return p.op("Where", p.op("Greater", mean, floats(0.999 * np.abs(seen).mean())), p.op("Neg", x), x)

    p.reroute(change)


def two_tokens(p: Planting) -> None:
    name = p.tokens()

    def has(token: np.ndarray) -> str:
        count = p.op("ReduceSum", p.op("Cast", p.op("Equal", name, token), to=TensorProto.FLOAT), keepdims=0)
        return p.op("Greater", count, floats(0))

    p.scaled_if(lambda: p.op("And", *(has(np.array(p.pick(p.feed[name].ravel()))) for _ in range(2))))


def swapped_operands(p: Planting) -> None:
    nodes = (node for node in p.model.graph.node if node.op_type in ("Concat", "Div", "Sub", "Where"))
    node = p.pick(node for node in nodes if node.output[0] in p.activations)
    node.input[-2:] = node.input[-2:][::-1]


def a_dropped_node(p: Planting) -> None:
    def has_twin(node: onnx.NodeProto) -> bool:
        shapes = {p.activations[name].shape for name in (*node.input[:1], *node.output) if name in p.activations}
        return len(shapes) == 1 and {*node.input[:1], *node.output} <= p.activations.keys() and bool(node.input)

    node = p.pick(filter(has_twin, p.model.graph.node))
    node.CopyFrom(helper.make_node("Identity", node.input[:1], node.output))


def another_operator(p: Planting) -> None:
    node = p.pick(
        node for node in p.model.graph.node if node.op_type in LOOK_ALIKES and node.output[0] in p.activations
    )
    node.op_type = LOOK_ALIKES[node.op_type]


KINDS = (
    one_size,
    one_token,
    one_row,
    one_weight,
    one_scalar,
    the_largest_value,
    a_narrow_band,
    a_steep_tail,
    another_operator,
    a_smooth_bump,
    one_position,
    the_mean,
    two_tokens,
    swapped_operands,
    a_dropped_node,
)


def _hidden(model: ModelProto, random: np.random.Generator) -> tuple[dict, dict]:
    filler, (batch, other) = Filler(Model(model)), random.integers([1, 3], [4, 60])
    filler.random, spread = random, random.choice([1, 3, 20])
    shapes = next(variants(filler.model, {}, sizer(int(batch), int(other))))
    feed = filler.feed(shapes, lambda _, shape: random.normal(0, spread, shape))
    exposed, read = copy.deepcopy(model), {name for node in model.graph.node for name in node.input}
    names = [name for node in model.graph.node for name in node.output if name in read and node.op_type != "Constant"]
    exposed.graph.ClearField("output")
    exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = zip(names, outputs(exposed, feed), strict=True)
    return feed, {name: x for name, x in values if x.dtype == np.float32 and x.size > 8 and 0 < np.abs(x).max() < 1e4}


def planted(model: ModelProto, seed: int, tries: int) -> Iterator[tuple[str, ModelProto]]:
    """Each kind in turn, where the model allows it and the fault shows."""
    for number in range(tries):
        random, kind = np.random.default_rng([seed, number]), KINDS[number % len(KINDS)]
        try:
            kind(planting := Planting(copy.deepcopy(model), *_hidden(model, random), random))
            pairs = list(zip(outputs(model, planting.feed), outputs(planting.model, planting.feed), strict=True))
        except Exception:  # the model has no place for this kind, or does not take that size
            continue
        if any(not np.allclose(a, b, 0, VISIBLE * np.abs(a).max()) for a, b in pairs):
            yield kind.__name__.replace("_", " "), planting.model
