"""Models with a cache: the inputs that are made for them, steps in one session, and shared buffers."""

import json

import numpy as np
import onnx
import pytest

from fusecheck.verification.audit.audit import audit
from fusecheck.verification.judge.request import Request
from fusecheck.verification.model.model import Model
from rewrite_pairs import spelt
from support import checked, fusecheck, fused, made_up, operators, reported, runtime

RANDOM = np.random.default_rng(0)
PRESENTS = "float[b, 1, t, {0}] k, float[b, 1, t, {0}] v"
CACHES = "float[b, 1, p, {0}] pk, float[b, 1, p, {0}] pv) => (float[b, s, 32] y, " + PRESENTS + ")"


def with_tables(proto, **shapes):
    arrays = {name: RANDOM.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in arrays.items())
    return proto


def grouped():
    """As onnxruntime-genai builds one, with the width of a head left open."""
    body = """q = Gather(tq, ids) n = Gather(tk, ids) sum = ReduceSum<keepdims = 0>(mask, [1]) less = Sub(sum, [1])
        last = Cast<to = 6>(less) sizes = Shape(mask) length = Gather(sizes, 1) total = Cast<to = 6>(length)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(q, n, n, pk, pv, last, total)"""
    return with_tables(
        spelt(body, "(int64[b, s] ids, int64[b, t] mask, " + CACHES.format("d")), tq=(50, 32), tk=(50, 16)
    )


def spelled(mask_length="t"):
    """Two heads share one cache, and positions end at 40."""
    body = """e = Gather(tq, ids) f = Gather(tp, positions) x = Add(e, f) h = Reshape(x, [0, 0, 2, 16])
        q = Transpose<perm = [0, 2, 1, 3]>(h) o = Gather(tk, ids) n = Unsqueeze(o, [1])
        k = Concat<axis = 2>(pk, n) v = Concat<axis = 2>(pv, n) u = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, u)
        seen = Cast<to = 9>(mask) row = Where(seen, 0., -3.e38) bias = Unsqueeze(row, [1, 2]) a = Add(s, bias)
        w = Softmax(a) m = MatMul(w, v) r = Transpose<perm = [0, 2, 1, 3]>(m) y = Reshape(r, [0, 0, 32])"""
    inputs = f"(int64[b, s] ids, int64[b, {mask_length}] mask, int64[b, s] positions, "
    return with_tables(spelt(body, inputs + CACHES.format(16)), tq=(50, 32), tk=(50, 16), tp=(40, 32))


@pytest.mark.parametrize("mask_length", ["t", "s", "p", "?"])
def test_a_step_continues_the_prompt_whatever_the_mask_is_called(mask_length):
    step, prompt, far = made_up(spelled(mask_length))
    assert [(f["pk"].shape[2], f["ids"].shape[1], f["mask"].shape[1]) for f in (prompt, step, far)] == [
        (0, 7, 7),
        (7, 3, 10),
        (26, 1, 27),
    ]
    assert step["positions"].tolist() == [[7, 8, 9]] * 2
    assert (step["mask"][:, :7] == prompt["mask"]).all()


def test_a_fixed_length_holds_for_every_step():
    assert [feed["ids"][1] for feed in checked(spelled(), spelled(), dims={"s": 2}).feeds] == [2, 2, 2]


def test_the_width_of_a_head_is_found_and_a_window_is_reached():
    plain = grouped()
    assert {feed["pk"].shape[3] for feed in made_up(plain)} == {16}
    windowed = onnx.ModelProto.FromString(plain.SerializeToString())
    windowed.graph.node[-1].attribute.append(onnx.helper.make_attribute("local_window_size", 300))
    assert [str(finding.kind) for finding in checked(plain, windowed).findings] == ["wrong"]


def test_grouped_heads_keep_their_cache_in_the_operator(any_runtime):
    result = fused(original := spelled(), any_runtime)
    [attention] = [node for node in result.graph.node if node.op_type == "MultiHeadAttention"]
    assert (attention.input[-2:], attention.output[1:]) == (["pk", "pv"], ["k", "v"])
    assert "Softmax" not in operators(result)
    assert checked(original, result, any_runtime).verdict.passed


def test_steps_run_in_one_session_until_the_model_ends(folder, capsys):
    onnx.save(spelled(), "m.onnx")
    status, report = reported("audit", "m.onnx", "--runtime", "cpu", "--steps", 20)
    assert (status, report["runtimes"]["cpu"]["steps"]) == (0, 20)
    assert fusecheck("audit", "m.onnx", "--runtime", "cpu", "--steps", 99) == 4
    assert "only 34 of 99 steps were right: the model does not take the next one" in capsys.readouterr().out


def test_a_fault_of_a_reused_session_is_found_and_said_to_be_one(monkeypatch):
    """This session keeps the result of its last call with one token, once the past is long enough."""
    cpu, single = runtime("cpu"), lambda feed: "pk" in feed and feed["pk"].shape[2] in (11, 12)
    run, holding = cpu.run, cpu.holding

    def spoil(feeds, outputs):
        if len(feeds) > 1 and single(feeds[-2]) and single(feeds[-1]) and "k" in outputs:
            outputs["k"] = outputs["k"] + 1

    def spoilt(jobs):
        done = run(jobs)
        for job, execution in zip(jobs, done, strict=True):
            for count, outputs in enumerate(execution.outputs, 1):
                spoil(job.feeds[:count], outputs)
        return done

    class Held:
        def __init__(self, jobs):
            self.inner, self.feeds, self.is_default = holding(jobs), [], bool(jobs[0].optimizing)

        def __enter__(self):
            call = self.inner.__enter__()

            def noting(feed):
                self.feeds.append(feed)
                spoil(self.feeds, (executions := call(feed))[0].outputs[0])
                return executions

            return noting if self.is_default else call

        def __exit__(self, *details):
            return self.inner.__exit__(*details)

    monkeypatch.setattr(cpu, "run", spoilt)
    monkeypatch.setattr(cpu, "holding", Held)
    request, proto = Request([cpu]), spelled()
    assert audit(Model(proto), request).verdict.passed
    report = audit(Model(proto), request, steps=10)
    assert [(f.operators, "reused" in f.message) for f in report.findings[:1]] == [(["Concat"], True)]


def test_directml_reads_a_past_only_from_a_shared_buffer(folder, directml):
    onnx.save(grouped(), "m.onnx")
    status, report = reported("audit", "m.onnx", "--steps", 4)
    assert (status, report["findings"][0]["operators"]) == (1, ["GroupQueryAttention"])
    assert "--share-cache" in report["findings"][0]["remedy"]
    (folder / "genai_config.json").write_text(json.dumps({"search": {"past_present_share_buffer": True}}))
    status, report = reported("audit", "m.onnx", "--steps", 4)
    assert (status, report["runtimes"]["directml"]["shared_cache"]) == (0, True)


def test_an_input_that_the_cpu_rejects_is_a_finding(folder, capsys):
    """The reference takes any width, and the kernel only multiples of 8."""
    body = 'y, k, v = com.microsoft.GroupQueryAttention<num_heads = 1, kv_num_heads = 1>(x, x, x, "", "", n, t)'
    signature = "(float[1, 2, 3] x) => (float[1, 2, 3] y) <int32[1] n = {1}, int32 t = {2}>"
    onnx.save(spelt(body, signature), "m.onnx")
    assert fusecheck("audit", "m.onnx", "--runtime", "cpu") == 1
    assert "head_size must be a multiple of" in capsys.readouterr().out
