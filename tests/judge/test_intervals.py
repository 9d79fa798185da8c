"""Every value that the reference computes lies within its interval, in every type and at any size."""

from contextlib import suppress

import numpy as np
import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper, numpy_helper, shape_inference

from fusecheck.verification.judge.run.argue.intervals import Intervals
from fusecheck.verification.model.index import Index
from fusecheck.verification.model.model import Model
from fusecheck.verification.reference.evaluator import Evaluation, EvaluationError
from fusecheck.verification.reference.modes import ValuesOnly
from fusecheck.verification.reference.operation import CannotJudge
from fusecheck.verification.reference.registry import OPERATORS
from support import model

TYPES = (
    "FLOAT",
    "FLOAT16",
    "BFLOAT16",
    "DOUBLE",
    "FLOAT8E4M3FN",
    "FLOAT8E5M2",
    "INT4",
    "INT8",
    "UINT8",
    "INT32",
    "INT64",
)
FLOAT_ONLY = "Ceil", "Cos", "Erf", "Exp", "Floor", "Gelu", "HardSigmoid", "HardSwish", "Log", "LogSoftmax", "Mish"
ALONE = *FLOAT_ONLY, "Abs", "Neg", "Relu", "Round", "Sigmoid", "Sign", "Softmax", "Softplus", "Softsign", "Sqrt", "Tanh"
TURN = "Transpose<perm = [0, 2, 1]>"
# Each takes `$`, of the shape [1, 2, length], to `@` in that layout. `#` starts a name of its own.
STEPS = [
    *(f"@ = {name}($)" for name in ALONE),
    *(f"@ = Cast<to = {getattr(TensorProto, name)}>($)" for name in TYPES),
    *(f"#k = CastLike(pair, $) @ = {name}($, #k)" for name in ("Add", "Div", "Max", "Min", "Mul", "Sub")),
    *(f"#k = CastLike(x, $) @ = {name}($, #k)" for name in ("Add", "Div", "Mul", "Sub")),
    *(f"#k = CastLike(pair, $) #c = {name}($, #k) @ = CastLike(#c, $)" for name in ("Equal", "Greater", "LessOrEqual")),
    *(f"@ = {name}($, last)" for name in ("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")),
    '@ = Gelu<approximate = "tanh">($)',
    "@ = Mul($, $)",
    "#k = CastLike(gain, $) @ = Mul($, #k)",
    "#k = CastLike(taps, $) @ = Conv<pads = [3, 3]>($, #k)",
    "@ = AveragePool<kernel_shape = [5], pads = [2, 2], count_include_pad = 1>($)",
    "@ = MaxPool<kernel_shape = [3], pads = [1, 1]>($)",
    "@ = Pad($, pads)",
    *(f'@ = Resize<mode = "{mode}">($, "", scales)' for mode in ("linear", "cubic")),
    "#k = CastLike(pair, $) @ = Concat<axis = 2>($, #k)",
    "@ = Slice($, two, three, last)",
    f"#r = Reshape($, columns) @ = {TURN}(#r)",
    f"#t = {TURN}($) #k = CastLike(matrix, $) #m = MatMul(#t, #k) @ = {TURN}(#m)",
    "#k = CastLike(one, $) @ = LayerNormalization($, #k)",
    "#n = Size($) #k = CastLike(#n, $) @ = Add($, #k)",
    "#n = Size(x) #c = Greater(#n, three) @ = CastLike(#c, $)",
    "#z = NonZero($) #f = Cast<to = 1>(#z) #t = Cos(#f) #s = ReduceSum(#t) #k = CastLike(#s, $) @ = Add($, #k)",
]
CONSTANTS = {
    "pair": np.float32([[[3], [101]]]),
    "gain": np.float32([1]),
    "scales": np.float32([1, 1, 1.5]),
    "one": np.float32([1]),
    "taps": np.random.default_rng(0).uniform(-1, 2, (2, 2, 7)).astype("f4"),
    "matrix": np.float32([[1, -2], [3, 5]]),
    "pads": np.int64([0, 0, 0, 0, 0, 2]),
    "columns": np.int64([1, -1, 2]),
    **{name: np.int64([number]) for name, number in (("last", -1), ("two", 2), ("three", 3))},
}
RANGES = (-1, 1), (0, 101), (-5, 5), (1, 2), (2049, 2051), (-1e4, 1e4), (-1e19, 0), (3e9, 1e19)


def step(text):
    return next(each for each in STEPS if text in each)


def chain(steps):
    names = ["x", *(f"t{n}" for n in range(len(steps)))]
    lines = (s.replace("$", names[n]).replace("@", names[n + 1]).replace("#", f"t{n}_") for n, s in enumerate(steps))
    proto = model(" ".join(lines), "(float[1, 2, n] x, float[1] gain) => (float[1] y)", opset=21)
    proto.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(names[-1]))
    proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in CONSTANTS.items())
    return Model(proto)


def well_typed(steps):
    """Without the steps that do not take the type that they would get."""
    kept = []
    for each in steps:
        with suppress(shape_inference.InferenceError):
            shape_inference.infer_shapes(chain([*kept, each]).proto, check_type=True, strict_mode=True)
            kept.append(each)
    return kept or ["@ = Identity($)"]


def values(subject, feed):
    found = {}
    try:
        Evaluation(subject, feed, ValuesOnly(), observer=lambda name, tensor: found.setdefault(name, tensor))
    except (EvaluationError, CannotJudge):
        return {}
    return {name: tensor.value.astype(np.float64) for name, tensor in found.items() if tensor.value.size}


@seed(0)
@settings(max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=4), st.sampled_from(RANGES), st.sampled_from([0, 1, 2, 4]))
@example([step("tanh")], (-5, 5), 0)
@example([step(f"to = {TensorProto.FLOAT8E4M3FN}>")], (0, 101), 0)
@example([step(f"to = {TensorProto.INT32}>"), step(f"to = {TensorProto.FLOAT16}>")], (2049, 2051), 0)
@example([step(f"to = {TensorProto.INT32}>"), step("Add($, #k)"), step("Reshape"), step("ReduceMean")], (1, 2), 0)
@example([step("Sqrt"), step("LessOrEqual")], (-1, 1), 0)
@example([step("Conv")], (1, 2), 2)
@example([step("gain")], (1, 2), 0)
@example([step("Size(x)")], (1, 2), 1)
@example([step("NonZero")], (0, 101), 0)
def test_every_value_lies_within_its_interval(steps, range_, length):
    """The intervals are made at this `length` and held against others, or at 0 for a fixed one."""
    subject, random, shape = chain(well_typed(steps)), np.random.default_rng(0), (1, 2, length or 3)
    ends = tuple(np.full(shape, float(np.float32(end))) for end in range_)
    first = {"x": ends[0].astype("f4")}
    names = values(subject, first).keys()
    known = Intervals(Index(subject), OPERATORS, first, ["x"] if length else ()).of({"x": ends}, names)
    for size in (1, 2, 3, 5, 12) if length else (3,):
        anywhere = random.uniform(*range_, (3, 1, 2, size))
        corners = random.choice(range_, (2, 1, 2, size))
        for x in (*anywhere, *corners, *(np.full((1, 2, size), np.clip(at, *range_)) for at in (*range_, -0.7525))):
            for name, value in values(subject, {"x": x.astype("f4"), "gain": np.float32([size])}).items():
                if name in known:
                    assert_within(name, value, *known[name])


def assert_within(name, value, low, high):
    """Along an axis that has another size, the bounds must be the same everywhere."""
    for axis in (axis for axis in range(value.ndim) if value.shape[axis] != low.shape[axis]):
        low, high = low.max(axis, keepdims=True, initial=-np.inf), high.min(axis, keepdims=True, initial=np.inf)
    noise = 1e-14 * np.abs(np.nan_to_num(value, posinf=0, neginf=0))
    assert not ((value < low - noise) | (value > high + noise)).any(), name


@pytest.mark.parametrize(("steps", "ends"), [(["Tanh", "Conv"], (-20, 20)), (["Mul($, $)", "ReduceSum"], (0, np.inf))])
def test_intervals_say_something_at_any_size(steps, ends):
    subject, feed = chain([*map(step, steps)]), {"x": np.ones((1, 2, 4), "f4")}
    low, high = Intervals(Index(subject), OPERATORS, feed, ["x"]).of({}, ["t1"])["t1"]
    assert ends[0] <= low.min() < high.max() <= ends[1]
