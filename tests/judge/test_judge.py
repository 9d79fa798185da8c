"""The judge must catch planted faults, and must not blame rounding."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import helper, numpy_helper

from fusecheck.verification.judge.pair import Pair
from fusecheck.verification.judge.request import Rewrite
from fusecheck.verification.judge.run.compare import device, equivalence, known_deviations
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.directml.faults import DIRECTML_FAULTS
from fusecheck.verification.runtimes.ort.faults import CPU_FAULTS
from fusecheck.verification.runtimes.runtime import Job
from rewrite_pairs import having
from support import GELU, case, fused, judged, kinds, model, runtime, verdict

both_types = pytest.mark.parametrize("dtype", ["float32", "float16"])


def planted(original, op_type, /, becomes=None, **attributes):
    result = fused(original.model)
    [node] = [node for node in result.graph.node if node.op_type == op_type]
    node.op_type = becomes or op_type
    for attribute in node.attribute:
        if attribute.name in attributes:
            attribute.CopyFrom(helper.make_attribute(attribute.name, attributes[attribute.name]))
    return Rewrite(Model(original.model), Model(result), original.feeds, original.irrationals)


def found(rewrite, *runtimes):
    return [str(finding.kind) for finding in judged(rewrite, *runtimes).findings]


@both_types
def test_tanh_for_erf(dtype):
    assert found(planted(case("gelu", type=dtype), "Gelu")) == []
    assert found(planted(case("gelu", type=dtype), "Gelu", becomes="FastGelu")) == ["wrong"]


def test_a_divisor_of_1_415():
    gelu = model("y = com.microsoft.Gelu(x)")
    assert kinds(model(GELU.replace("1.4142135", "1.4142")), gelu) == []
    assert kinds(model(GELU.replace("1.4142135", "1.415")), gelu) == ["wrong"]


@both_types
@pytest.mark.parametrize("fault", [{"epsilon": 1e-6}, {"groups": 1}, {"activation": 0}], ids=str)
def test_a_wrong_group_norm(dtype, fault):
    original = case("group-norm", type=dtype, swish="yes")
    assert found(planted(original, "GroupNorm")) == []
    assert found(planted(original, "GroupNorm", **fault)) == ["wrong"]


def test_the_device_alone_catches_a_wrong_result(any_runtime):
    """As it must where the reference does not know the operator."""
    rewrites = planted(case("quick-gelu"), "QuickGelu"), planted(case("quick-gelu"), "QuickGelu", alpha=1.703)
    right, wrong = (Pair(each.before, each.after, list(each.feeds)) for each in rewrites)
    truth = equivalence.compare(right)
    for both in [(right, truth), (wrong, truth)], [(wrong, truth), (right, truth)]:
        measured = device.measure(runtime(any_runtime), both)
        assert [bool(m.finding) for m in measured] == [pair is wrong for pair, _ in both]


def test_the_fast_gelu_deviation_is_measured(directml):
    result = judged(planted(case("fast-gelu"), "FastGelu"), directml, "cpu")
    assert [(fault.kind, fault.runtime, fault.known) for fault in result.findings] == [("kernel", "directml", True)]


def test_no_kernel_is_not_a_pass_and_not_a_fault():
    result = judged(planted(case("group-norm"), "GroupNorm"), "cpu")
    assert (result.findings, result.measurements["cpu"].not_run) == ([], "no kernel for com.microsoft::GroupNorm")


def test_a_kernel_that_the_target_lacks_is_a_fault():
    assert found(replace(planted(case("group-norm"), "GroupNorm"), target="cpu"), "cpu") == ["invalid"]


def test_a_node_that_falls_back_to_the_cpu_has_not_run_on_directml(directml):
    before = model("t = Relu(x) y = Det(t)", "(float[3, 3] x) => (float y)")
    after = model("t = Relu(x) u = Det(t) y = Det(t)", "(float[3, 3] x) => (float y)")
    assert verdict(before, after, directml).measurements[directml].not_run == "Det fell back to the CPU"


def test_an_unknown_operator_cannot_be_judged():
    result = verdict(model(GELU), model("y = custom.Gelu(x)"), "cpu")
    assert result.findings == []
    assert "does not know custom::Gelu" in result.unjudged
    assert result.measurements["cpu"].not_run


def test_a_fault_beside_an_unknown_operator_still_shows():
    assert kinds(model("t = custom.Op(x) y = Relu(t)"), model("t = custom.Op(x) y = Abs(t)")) == ["wrong"]


@pytest.mark.parametrize(
    "signature",
    [
        "(float[2, 8] x) => (float[2, 8] y)",
        "(float[2, 8] x, float[1] spare) => (float[2, 8] y)",
        "(float[2, 8] x, float[2] spare = {1, 2}) => (float[2, 8] y)",
        "(float[2] spare, float[2, 8] x) => (float[2, 8] y)",
    ],
)
def test_a_changed_interface(signature):
    before = model("y = Relu(x)", "(float[2, 8] x, float[2] spare) => (float[2, 8] y)")
    assert kinds(before, model("y = Relu(x)", signature)) == ["interface"]


def test_a_dangling_tensor_is_invalid():
    assert kinds(model(GELU), model("y = Relu(gone)")) == ["invalid"]


def test_an_original_that_overflows_is_masked(any_runtime):
    short = "(float[4] x) => (float[4] y)"
    before, after = model("s = Mul(x, x) y = Div(s, x)", short), model("y = Identity(x)", short)
    result = verdict(before, after, any_runtime, feeds=[{"x": np.array([1, 2, 3, 1e30], np.float32)}])
    assert (result.findings, result.measurements[any_runtime].masked) == ([], 0.25)


def test_computing_float16_in_float32_is_no_fault():
    half = "(float16[64] x) => (float16[64] y)"
    widened = "w = Cast<to = 1>(x) t = {}(w) y = Cast<to = 10>(t)"
    assert kinds(model("y = Tanh(x)", half), model(widened.format("Tanh"), half), "cpu") == []
    assert kinds(model("y = Tanh(x)", half), model(widened.format("Erf"), half)) == ["wrong"]


def test_a_detour_through_float64_is_no_fault():
    half = "(float16[64] x) => (float16[64] y)"
    before = "t = Tanh(x) w = Cast<to = 1>(t) a = Abs(w) d = Cast<to = 11>(a) f = Cast<to = 1>(d) y = Cast<to = 10>(f)"
    after = "v = Cast<to = 1>(x) t = Tanh(v) a = Abs(t) y = Cast<to = 10>(a)"
    assert kinds(model(before, half), model(after, half)) == []


@pytest.mark.parametrize(("stash_type", "found"), [(1, []), (11, ["wrong"])])
def test_a_float64_norm_may_compute_in_its_stash_type(stash_type, found):
    signature = "(double[4, 8] x, double[8] g) => (double[4, 8] y)"
    norm = f"y = LayerNormalization<stash_type = {stash_type}>(x, g)"
    narrowed = "f = Cast<to = 1>(x) d = Cast<to = 11>(f) y = LayerNormalization<stash_type = 11>(d, g)"
    assert kinds(model(norm, signature), model(narrowed, signature)) == found


def test_rounding_float32_work_through_float16_is_a_fault():
    signature = "(float16[64] x) => (float[64] y)"
    before = model("w = Cast<to = 1>(x) y = Tanh(w)", signature)
    after = model("w = Cast<to = 1>(x) t = Tanh(w) n = Cast<to = 10>(t) y = Cast<to = 1>(n)", signature)
    assert kinds(before, after) == ["wrong"]


def test_dropping_a_lossy_cast_is_a_fault():
    assert kinds(model("n = Cast<to = 10>(x) y = Cast<to = 1>(n)"), model("y = Identity(x)")) == ["wrong"]


def attention(keep, gain=1.0):
    return model(
        f"""one = Constant<value = float {{1}}>() lowest = Constant<value = float {{-3.4028235e38}}>()
        gain = Constant<value = float {{{gain}}}>() mask = Cast<to = 1>(m) keep = {keep}
        drop = Sub(one, keep) bias = Mul(drop, lowest) g = Mul(x, gain) s = Add(g, bias) y = Softmax(s)""",
        "(float[2, 8] x, int64[2, 8] m) => (float[2, 8] y)",
    )


MASKED_FEEDS = [{"x": np.linspace(-2, 2, 16, dtype=np.float32).reshape(2, 8), "m": np.tri(2, 8, 5, np.int64)}]


@pytest.mark.parametrize("keep", ["Identity(mask)", "Mul(mask, one)"])
def test_an_attention_mask_does_not_widen_the_bound(keep):
    evaluation = equivalence.compare(Pair(Model(attention(keep)), Model(attention(keep)), MASKED_FEEDS))
    assert evaluation.truths[0][0]["y"].error.max() < 1e-6
    assert kinds(attention(keep), attention(keep, gain=1.001), feeds=MASKED_FEEDS) == ["wrong"]


def cancelling(size, last):
    """One offset is computed, since a constant that is added and taken away again is read as a way to round."""
    offsets = ", ".join(map(str, np.linspace(size, 2 * size, 8)))
    big = f"big = Constant<value = float[8] {{{offsets}}}>()"
    return model(f"{big} s = Add(x, big) n = Neg(big) d = Add(s, n) y = {last}(d)")


def test_a_bound_that_allows_anything_is_no_pass(any_runtime):
    result = verdict(cancelling(1e9, "Identity"), cancelling(1e9, "Identity"), any_runtime)
    assert "masked" in result.measurements[any_runtime].not_run


def test_a_gross_difference_that_rounding_explains_is_no_pass():
    assert not verdict(cancelling(1e15, "Identity"), cancelling(1e15, "Neg")).verdict.passed


def test_long_sums_in_a_large_output_raise_no_false_alarm(any_runtime):
    """DirectML adds term by term, and refuses this original, so the bound alone must cover a language model's head."""
    signature = "(float[2048, 256] a, float[256, 2048] b) => (float[2048, 2048] y)"
    before = model("s = Shape(a) r = Reshape<allowzero = 1>(a, s) y = MatMul(r, b)", signature)
    a, b = np.random.default_rng(0).standard_normal((2, 2048, 256), np.float32)
    a[:, 0] *= 300  # an outlier channel keeps every partial sum large
    result = verdict(before, model("y = MatMul(a, b)", signature), any_runtime, feeds=[{"a": a, "b": b.T.copy()}])
    assert (result.findings, result.measurements[any_runtime].not_run) == ([], "")
    assert result.measurements[any_runtime].ratio < 0.6


def test_float16_that_drifts_one_way_raises_no_false_alarm(any_runtime):
    """As in attention scores: DirectML truncates each product, and a sum of squares keeps all of that."""
    signature = "(float16[4, 512] x0, float16[512] w) => (float16[4, 4] y)"
    chain = " ".join(f"x{i + 1} = Mul(x{i}, w)" for i in range(12)) + " t = Transpose(x12)"
    before = model(f"{chain} s = Shape(t) r = Reshape<allowzero = 1>(t, s) y = MatMul(x12, r)", signature)
    random = np.random.default_rng(0)
    feed = {"x0": random.normal(0, 1, (4, 512)).astype("f2"), "w": random.uniform(0.95, 1.05, 512).astype("f2")}
    result = verdict(before, model(f"{chain} y = MatMul(x12, t)", signature), any_runtime, feeds=[feed])
    assert (result.findings, result.measurements[any_runtime].not_run) == ([], "")


def test_a_flat_image_raises_no_false_alarm(directml):
    """Its GroupNorm kernel adds term by term, and equal terms round the same way each time."""
    signature = "(float[4, 256, 1, 128] x, float[128] g, float[128] b) => (float[4, 256, 1, 128] y)"
    norm = "y = com.microsoft.GroupNorm<activation = 0, groups = 64, channels_last = 1>({}, g, b)"
    before = model(f"s = Shape(x) r = Reshape<allowzero = 1>(x, s) {norm.format('r')}", signature)
    flat = np.random.default_rng(0).normal(0.5, 1, (4, 1, 1, 128)).repeat(256, 1).astype("f4")
    feed = {"x": flat, "g": np.ones(128, "f4"), "b": np.zeros(128, "f4")}
    result = verdict(before, model(norm.format("x"), signature), directml, feeds=[feed])
    assert (result.findings, result.measurements[directml].not_run) == ([], "")
    assert result.measurements[directml].ratio < 0.6


@pytest.mark.parametrize("inverse", ["Reciprocal(d)", "Pow(d, power)"])
def test_a_divisor_that_may_round_to_zero_leaves_no_bound(inverse):
    constants = "big = Constant<value = float {8388608}>() power = Constant<value = float {-0.5}>()"
    graph = Model(model(f"{constants} s = Add(x, big) d = Sub(s, big) y = {inverse}", "(float[2] x) => (float[2] y)"))
    [(truth, _)] = equivalence.compare(Pair(graph, graph, [{"x": np.float32([0.75, 100])}])).truths
    assert np.isinf(truth["y"].error).tolist() == [True, False]


def test_an_override_that_directml_ignores_in_both_models_is_not_blamed_on_the_rewrite(directml):
    """The original rounds 0.75 to 1, which happens to make up for the lost 0.25, so that it is not masked."""
    signature = "(float[2] x, float[2] b) => (float[2] y) <float[2] b = {0, 0}>"
    big = "big = Constant<value = float[2] {8388608, 8388609}>()"
    before = model(f"{big} s = Add(x, big) d = Sub(s, big) y = Add(d, b)", signature)
    feeds = [{"x": np.float32([0.75, 50]), "b": np.float32([0.25, 0])}]
    result = verdict(before, model("y = Add(x, b)", signature), directml, feeds=feeds)
    assert (result.findings, result.measurements[directml].not_run) == ([], "")


def test_an_override_that_directml_ignores_once_the_model_loads_is_neither_a_finding_nor_a_pass(directml):
    def scaled(attribute):
        signature = "(float[2, 8] x, float[1] c) => (float[16] y) <float[1] c = {2}, int64[1] all = {-1}>"
        return model(f"flat = Reshape{attribute}(x, all) y = Mul(flat, c)", signature)

    feeds = [{"x": np.ones((2, 8), np.float32), "c": np.float32([3])}]
    result = verdict(scaled("<allowzero = 1>"), scaled(""), directml, feeds=feeds)
    assert result.findings == []
    assert "ignores an overridden initializer" in result.measurements[directml].not_run


@pytest.mark.parametrize("operator", ["Gleu", "com.microsoft.Gleu"])
def test_an_operator_that_its_domain_lacks_is_invalid_on_any_runtime(operator):
    assert kinds(model(GELU), model(f"y = {operator}(x)")) == ["invalid"]
    assert kinds(model("t = Erfc(x) y = Neg(t)"), model(f"t = Erfc(x) y = {operator}(t)")) == ["invalid"]


def test_every_known_fault_shows_on_exactly_the_versions_that_it_names(any_runtime):
    tested = runtime(any_runtime)
    for fault in CPU_FAULTS if any_runtime == "cpu" else DIRECTML_FAULTS:
        assert known_deviations.shows(tested, fault) == (fault in tested.known_faults), fault.cause


def test_a_sum_that_rises_and_cancels_raises_no_false_alarm(directml):
    """As attention over a long sequence does, whose values follow the position."""
    product = model("y = MatMul(p, v)", "(float[256, 4096] p, float[4096, 64] v) => (float[256, 64] y)")
    random, wave = np.random.default_rng(0), np.sign(np.linspace(-1, 1, 4096))[:, None]
    feed = {"p": random.uniform(0.9, 1.1, (256, 4096)), "v": wave * random.uniform(0.9, 1.1, (4096, 64))}
    pair = Pair(Model(product), Model(product), [Model(product).accepted(feed)])
    [found] = device.measure(runtime(directml), [(pair, replace(equivalence.compare(pair), by_itself=True))])
    assert (found.finding, found.not_run) == (None, "")


@pytest.mark.parametrize(
    "body",
    [
        "f = Sigmoid(w)",
        "f = Softmax(w)",
        "p = MatMul(w, w) half = Slice(p, zero, twelve) f = Resize(half, , scales)",
    ],
)
def test_constants_may_be_folded_by_a_kernel_and_no_worse(body):
    def holding(nodes, **arrays):
        proto = model(nodes, "(float[24, 24] x) => (float[24, 24] y)")
        proto.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in arrays.items())
        return proto

    stored = {"w": np.random.default_rng(0).normal(0, 6, (24, 24)).astype(np.float32)}
    stored |= {"zero": np.array([0]), "twelve": np.array([12]), "scales": np.array([2, 1], np.float32)}
    [run] = runtime("cpu").run([Job(Model(holding(f"{body} y = Identity(f)", **stored)), [{"x": stored["w"]}])])
    before, folded = holding(f"{body} y = Mul(x, f)", **stored), run.outputs[0]["y"]
    assert kinds(before, holding("y = Mul(x, f)", f=folded)) == []
    assert kinds(before, holding("y = Mul(x, f)", f=folded * np.float32(1.0002))) == ["wrong"]


@pytest.mark.parametrize("first", [1.53, 1.54])
@pytest.mark.parametrize("scaling", ["Identity(s)", "Mul(s, two)", "Mul(two, s)", "Div(s, half)"])
def test_a_shift_that_is_folded_through_weights_is_rounded_even_to_a_round_number(first, scaling):
    w = np.float32([[first], [-0.57], [1.66], [-1.87], [-1.25]])
    stored = {"w": w, "shift": np.float32(1.5), "two": np.float32(2), "half": np.float32(0.5)}
    bias = np.round(w.sum() * (1.5 if scaling == "Identity(s)" else 3), 3)

    def holding(nodes, **more):
        return having(nodes, "(float[2, 5] x) => (float[2, 1] y)", **stored, **more)

    before = holding(f"s = Add(x, shift) t = {scaling} y = MatMul(t, w)")
    folded = f"s = Identity(x) t = {scaling} p = MatMul(t, w) y = Add(p, bias)"
    assert kinds(before, holding(folded, bias=bias)) == []
    assert kinds(before, holding(folded, bias=bias + np.float32(2**-15))) == ["wrong"]


@pytest.mark.parametrize(("name", "fault"), [("float", 2**-20), ("float16", 2**-10)])
def test_shifts_that_cancel_excuse_nothing(name, fault):
    dtype = np.float32 if name == "float" else np.float16
    stored = {"w": np.random.default_rng(0).normal(0, 1, (5, 3)).astype(dtype), "s": dtype(3), "e": dtype(fault)}

    def holding(nodes):
        return having(nodes, f"({name}[2, 5] x) => ({name}[2, 3] y)", **stored)

    before, plain = holding("a = Add(x, s) b = Sub(a, s) y = MatMul(b, w)"), holding("y = MatMul(x, w)")
    assert kinds(before, plain) == []
    assert kinds(before, holding("p = MatMul(x, w) y = Add(p, e)")) == ["wrong"]
    assert kinds(holding("a = Add(x, s) b = Sub(a, s) c = Add(b, e) y = MatMul(c, w)"), plain) == ["wrong"]


def test_what_an_input_selects_is_no_constant_and_is_judged_as_sharply():
    def gelu(nodes):
        signature = "(int64[8] x) => (float16[8] y) <float16[4] table = {15360, 48128, 16384, 49152}>"
        return model(f"row = Gather(table, x) y = {nodes}(row)", signature, opset=20)

    feeds = [{"x": np.arange(8) % 4}]
    assert kinds(gelu("Gelu"), gelu('Gelu<approximate = "tanh">'), feeds=feeds) == ["wrong"]


@pytest.mark.parametrize("order", [0, 1])
def test_the_indices_of_a_pool_count_through_the_whole_tensor(order):
    def pool(order):
        attributes = f"kernel_shape = [2, 2], pads = [1, 0, 0, 1], storage_order = {order}"
        return model(f"top, y = MaxPool<{attributes}>(x)", "(float[2, 3, 4, 5] x) => (int64[2, 3, 4, 5] y)")

    judgement = verdict(pool(order), pool(order), "cpu")
    assert (judgement.findings, judgement.measurements["cpu"].not_run) == ([], "")
    assert kinds(pool(order), pool(1 - order)) == ["wrong"]


def test_a_constant_that_only_takes_its_type_from_an_input_may_be_folded():
    def scaled(nodes, **stored):
        proto = model(f"{nodes} y = Mul(wide, root)", "(float16[2, 8] x) => (float[2, 8] y)")
        proto.graph.node.insert(0, helper.make_node("Cast", ["x"], ["wide"], to=1))
        proto.graph.initializer.extend(numpy_helper.from_array(np.array(a), name) for name, a in stored.items())
        return proto

    before = scaled("width = CastLike(n, x) narrow = Sqrt(width) r = Cast<to = 1>(narrow) root = Mul(r, r)", n=7)
    root = np.float32(np.sqrt(np.float16(7))) ** 2
    assert (kinds(before, scaled("", root=root)), kinds(before, scaled("", root=root * 1.01))) == ([], ["wrong"])


def test_a_node_that_directml_leaves_to_the_cpu_has_the_known_faults_of_that(directml):
    def capped(extra):
        body = f"n = Neg(x) {extra} y = Attention<softcap = 0.5, is_causal = 1>(n, n, n)"
        return model(body, "(float[1, 1, 4, 8] x) => (float[1, 1, 4, 8] y) <int64[1] all = {-1}>", opset=23)

    unloadable = capped("flat = Reshape<allowzero = 1>(x, all)")  # so the original cannot excuse the result
    assert [fault.known_in for fault in verdict(unloadable, capped(""), directml).findings] == ["Attention"]


@pytest.mark.parametrize(
    "source",
    [
        "s = SequenceConstruct(x) t = SequenceAt(s, first)",
        "t = If<then_branch = a () => (float16[2, 8] p) {p = Neg(x)}, "
        "else_branch = b () => (float16[2, 8] q) {q = Abs(x)}>(yes)",
    ],
)
@pytest.mark.parametrize(("right", "near"), [("Gelu(t)", 'Gelu<approximate = "tanh">(t)'), ("Sin(t)", "Mul(near, t)")])
def test_what_a_sequence_or_a_branch_hands_on_is_no_constant(source, right, near):
    def graph(last):
        stored = "<int64 first = {0}, bool yes = {1}, float16 near = {15360}>"
        return model(f"{source} y = {last}", f"(float16[2, 8] x) => (float16[2, 8] y) {stored}", opset=20)

    size = 0.02 if right == "Sin(t)" else 1.0  # where the two differ by less than float16 rounds
    feeds = [{"x": np.linspace(-size, size, 16).astype(np.float16).reshape(2, 8)}]
    assert kinds(graph(right), graph(near), feeds=feeds) == ["wrong"]


@pytest.mark.parametrize("source", ["t = Gather(table, x)", "q = Cast<to = 3>(x) t = DequantizeLinear(q, step)"])
def test_what_integer_inputs_select_is_no_constant(source):
    def graph(approximation):
        cubic = "c = Mul(t, t) d = Mul(c, t) e = Mul(d, k) f = Add(t, e) g = Mul(f, root) h = Tanh(g)"
        curve = cubic if approximation else "g = Mul(t, half_root) h = Erf(g)"
        result = model(
            f"{source} {curve} i = Add(h, one) j = Mul(t, i) y = Mul(j, half)",
            "(int64[16] x) => (float16[16] y)",
            opset=20,
        )
        numbers = {"table": np.linspace(0.5, 2, 16), "step": 0.125, "k": 0.044715, "one": 1, "half": 0.5}
        for name, number in (numbers | {"root": (2 / np.pi) ** 0.5, "half_root": 0.5**0.5}).items():
            result.graph.initializer.append(numpy_helper.from_array(np.array(number, np.float16), name))
        return result

    assert kinds(graph(False), graph(True), feeds=[{"x": np.arange(16)}]) == ["wrong"]


@pytest.mark.parametrize(("divisor", "times"), [(3, 2), (7, 3)])
def test_divisors_may_be_merged_into_one_factor_in_float32(divisor, times):
    divisor, signature = np.float32(divisor), "(float[2, 8] t0) => (float[2, 8] y) <float c = {%r}>"
    chain = " ".join(f"t{n + 1} = Div(t{n}, c)" for n in range(times))
    before = model(f"{chain} y = Neg(t{times})", signature % float(divisor))
    factor = np.prod([1 / divisor] * times, dtype=np.float32)
    for off, expected in (0, []), (2e-6, ["wrong"]):
        assert kinds(before, model("t = Mul(t0, c) y = Neg(t)", signature % (float(factor) * (1 + off)))) == expected


def test_an_overflow_that_the_original_shares_is_no_fault():
    pins = {"sizes": "square", "key_heads": "grouped", "scale": "on-both", "cache": "past", "mask": "padding"}
    original = case("attention", type="float16", weights="inputs", scope="loop", **pins)
    result, numbers = fused(original.model), np.float16([65504, 65376, 0.18, -3.3, 1e-4, -1e-5, -1e-5, 0.18])
    for seed in range(145, 160):
        draw = np.random.default_rng(seed).choice
        feed = {name: draw(numbers if x.dtype == "f2" else [0, 1], x.shape) for name, x in original.feeds[0].items()}
        assert kinds(original.model, result, feeds=[feed]) == []
