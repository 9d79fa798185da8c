"""Certifies each spelling of each operator on every element type that it accepts, and on empty tensors."""

import random
from contextlib import suppress
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper

from fusecheck.fusions.respell import SPELLINGS, respell
from fusecheck.generators.operators import built, operators
from fusecheck.generators.operators.graphs import FORMS
from fusecheck.verification.audit import session
from fusecheck.verification.audit.per_node import representable
from fusecheck.verification.judge.run.compare.device_bound import compare_to_bound
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError
from fusecheck.verification.reference.modes import NoOverflow, ValuesOnly
from fusecheck.verification.reference.operation import CannotJudge
from kernel_forms import f
from support import model, runtime

TRIES = 12  # for a graph to which a spelling applies
PLAIN = "before", "after", "beside", "sizes"
# These never look at the operator.
SOME = dict.fromkeys(["fence", "barrier", "on-cpu"], ("Identity", "Split", "Equal"))
RARE = {
    "without-allowzero": {"allowzero": "1", "target": "inferred"},
    "default-scale": {"scale": "0.0"},
}  # too seldom drawn


def as_bfloat16(proto, feed):
    """Raises InferenceError if the operator does not take it."""
    for entry in proto.graph.input:
        if entry.type.tensor_type.elem_type == TensorProto.FLOAT16:
            entry.type.tensor_type.elem_type = TensorProto.BFLOAT16
    for tensor in (tensor for tensor in proto.graph.initializer if tensor.data_type == TensorProto.FLOAT16):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(ml_dtypes.bfloat16), tensor.name))
    onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True)
    return proto, {name: x.astype(ml_dtypes.bfloat16) if x.dtype == np.float16 else x for name, x in feed.items()}


def drawn(operator, dtype, tries, traits):
    """Graphs of that one node, with open sizes, each with its inputs."""
    chance = random.Random(operator)
    traits = traits | {"dimensions": "open", "type": "float16" if dtype == "bfloat16" else dtype}

    def draw(name, options):
        return 0 if name in PLAIN or chance.random() < 0.5 else chance.randrange(len(options))

    for seed in range(tries):
        graph = built(operator, traits, seed, draw)
        with suppress(onnx.shape_inference.InferenceError):
            yield as_bfloat16(graph.model, graph.feed) if dtype == "bfloat16" else (graph.model, graph.feed)


def emptied(feed):
    """Without each axis of the first input in turn, and those of the other inputs that are as long."""
    for size in dict.fromkeys(next((x.shape for x in feed.values()), ())):
        yield {name: x[*(slice(0 if n == size else None) for n in x.shape), ...] for name, x in feed.items()}


def truth_of(proto, feed):
    """None if the input is not valid, or the reference does not know."""
    with suppress(EvaluationError, CannotJudge):
        if not (run := Evaluation(Model(proto), feed, NoOverflow())).unknown:
            return {name: representable(y) for name, y in run.outputs.items()}
    return None


def in_float64(proto, feed, truth):
    """What is wrong with its results, if anything is."""
    try:
        outputs = Evaluation(Model(proto), feed, ValuesOnly()).outputs
    except EvaluationError as error:
        return str(error)
    if outputs["y0"].dtype != truth["y0"].dtype:
        return f"it gives {outputs['y0'].dtype}"
    return compare_to_bound([(truth, None)], [{name: y.value for name, y in outputs.items()}]).difference


def on_cpu(proto, feed, truth):
    """Why it does not run on an empty tensor, or has another shape.

    The numbers are float64's to judge. For a sum of no terms, some kernels return whatever their memory held.
    """
    run = session.run(runtime("cpu"), Model(proto), [feed], optimizing=None)
    if run.failure:
        return run.reason
    return next((f"it has shape {y.shape}" for name, y in run.outputs[0].items() if y.shape != truth[name].shape), None)


def cases(how, operator):
    """For each type that it accepts: a graph, its respelling, and its inputs."""
    types = built(operator, {}).offered.get("type", ("float32",))
    for dtype in [*types, *["bfloat16"] * ("float16" in types)]:
        for proto, feed in drawn(operator, dtype, 1 if "*" in how.writers else TRIES, RARE.get(how.name, {})):
            if (done := respell(proto, how, ["y0"])).nodes and truth_of(proto, feed):
                yield dtype, proto, done.model, feed
                break


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SPELLINGS)
def test_each_type_and_each_empty_axis(name):
    how, faults, empties = SPELLINGS[name], [], 0
    listed = SOME.get(name) or (FORMS if "*" in how.writers else how.writers)
    for operator in (each for each in listed if each in operators() and not each.startswith("Sequence")):
        for turn, (dtype, before, after, full) in enumerate(cases(how, operator)):
            empty = [*emptied(full)]
            for feed in full, *(empty[turn % len(empty) :][:1] if turn and empty else empty):
                if truth := truth_of(before, feed):
                    empties += feed is not full
                    fault, kernel = in_float64(after, feed, truth), partial(on_cpu, feed=feed, truth=truth)
                    if not (fault or turn or feed is full) and not kernel(before):
                        fault = kernel(after)
                    if fault:
                        faults.append(f"{operator} of {dtype}{[x.shape for x in feed.values()]}: {fault}")
    assert faults == []
    assert empties


def respelt(name, body, signature, opset=20):
    done = respell(model(body, signature, opset), SPELLINGS[name], ["y"])
    return done.nodes and Model(done.model)


@pytest.mark.parametrize("opset", [11, 20])
@pytest.mark.parametrize("shape", [(2, 0, 3), (0, 0, 3), (2, 3, 0), (2, 1, 3)])
def test_a_size_of_0_is_not_copied_from_another_axis(shape, opset, any_runtime):
    result, x = respelt("another-rank", "y = Relu(x)", "(float[A, B, C] x) => (float[A, B, C] y)", opset), f(*shape)
    assert Evaluation(result, {"x": x}, ValuesOnly()).outputs["y"].shape == shape
    np.testing.assert_array_equal(session.run(runtime(any_runtime), result, [{"x": x}]).outputs[0]["y"], x.clip(0))


@pytest.mark.parametrize(
    ("operator", "dtype", "right"),
    [("ReduceMax", "int8", -128), ("ReduceMin", "uint8", 255), ("ReduceMax", "bool", False)],
)
def test_the_extreme_of_nothing_is_the_narrow_types(operator, dtype, right):
    signature = f"({dtype}[2, N] x) => ({dtype}[2, 1] y) <int64[1] a = {{1}}>"
    result = respelt("wider-type", f"y = {operator}(x, a)", signature)
    y = session.run(runtime("cpu"), result, [{"x": np.zeros((2, 0), dtype)}]).outputs[0]["y"]
    assert y.tolist() == [[right], [right]]


@pytest.mark.parametrize(
    ("body", "signature"),
    [
        ("y = Attention(q, q, q, m)", "(float[1, 2, 3, 4] q, bool[3, 3] m) => (float[1, 2, 3, 4] y)"),
        ("y = DequantizeLinear(x, s, z)", "(int8[4] x, float s, int8 z) => (float[4] y)"),
        ('y = Resize<mode = "cubic">(x, "", s)', "(uint8[2, 4] x, float[2] s) => (uint8[2, 8] y)"),
        ("y = Clip(x, low)", "(float16[4] x, float16 low) => (float16[4] y)"),
    ],
)
def test_a_type_that_is_part_of_the_meaning_is_not_widened(body, signature):
    assert not respelt("wider-type", body, signature, 23)


@pytest.mark.parametrize(
    ("body", "is_sound"),
    [
        ("y = Celu<alpha = 0.5>(x)", True),
        ("y = Celu<alpha = -0.5>(x)", False),
        ("y = LayerNormalization<axis = 1>(x, w)", True),
        ("y = LayerNormalization<axis = 0>(x, w)", False),
        ("y = ReduceLogSumExp(x)", False),
    ],
)
def test_a_body_that_goes_against_its_text_is_not_taken(body, is_sound):
    assert bool(respelt("function-body", body, "(float[2, 3] x, float[3] w) => (float[A, B] y)")) == is_sound
