"""`pytest --fusecheck-watch`, on someone else's unchanged tests."""

import inspect
import re
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import onnx
import pytest

from fusecheck.verification.pytest_plugin.corpus import name_for
from fusecheck.verification.pytest_plugin.watch import verdicts
from fusecheck.verification.pytest_plugin.watch.calls import Call, Seen
from fusecheck.verification.pytest_plugin.watch.intercept import Target, Unwatchable, watch_imports
from fusecheck.verification.pytest_plugin.watch.recorder import Recorder
from fusecheck.verification.pytest_plugin.watch.tally import Outcome
from fusecheck.verification.pytest_plugin.watch.verdicts import verdict_on
from support import fusecheck

OPTIMIZER = '''
import onnx

def graph(body, inputs="float[4] x", outputs="float[4] y", opset=18):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "vendor" : 1]>'
    return onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{ {body} }}")

def twice(operator, **ports):
    return graph(f"t = {operator}(x) y = {operator}(t)", **ports)

def optimize(model):
    """Drop the second of two equal operators, which is right for Relu and wrong for Neg."""
    nodes = model.graph.node
    if len(nodes) == 2 and nodes[0].op_type == nodes[1].op_type:
        nodes[0].output[0] = nodes.pop().output[0]
    return model
'''
CONFTEST = """
import pytest
from optimizer import optimize, twice

@pytest.fixture
def prepared():
    return optimize(twice("Neg"))

@pytest.fixture
def tidied():
    yield
    optimize(twice("Neg"))
"""
TESTS = """
import threading, unittest
import pytest
from optimizer import graph, optimize, twice

@pytest.mark.parametrize("operator", ["Relu", "Abs"], ids=["a/b:c", "A/B:C"])
def test_right(operator):
    optimize(twice(operator))

def test_unchanged():
    optimize(graph("y = Neg(x)"))

def test_invalid_original():
    optimize(twice("Neg", outputs="int64[4] y"))

def test_raises():
    with pytest.raises(AttributeError):
        optimize(None)

@pytest.mark.xfail(strict=True)
def test_known():
    optimize(twice("Neg"))

def test_wrong_but_caught():
    try:
        optimize(model=twice("Neg"))
    except BaseException:
        pass

def test_wrong_in_a_fixture(prepared):
    pass

def test_wrong_in_a_thread():
    thread = threading.Thread(target=optimize, args=[twice("Neg")])
    thread.start()
    thread.join()

def test_wrong_and_skipped():
    optimize(twice("Neg"))
    pytest.skip()

class Old(unittest.TestCase):
    def test_wrong_and_failing(self):
        optimize(twice("Neg"))
        self.fail("its own reason")

def test_teardown(tidied):
    pass
"""
WATCH = "--fusecheck-watch=optimizer:optimize"
exec(OPTIMIZER, SCOPE := {})
graph, twice, optimize = SCOPE["graph"], SCOPE["twice"], SCOPE["optimize"]
BEFORE, AFTER = twice("Relu"), optimize(twice("Relu"))


def serialized(model):
    return model.SerializeToString(deterministic=True)


@pytest.fixture
def suite(pytester):
    pytester.makepyfile(optimizer=OPTIMIZER, conftest=CONFTEST, test_it=TESTS)
    return pytester.runpytest_subprocess


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_each_wrong_rewrite_fails_its_test_and_the_right_ones_become_seeds(suite, options):
    if options:
        pytest.importorskip("xdist")
    result = suite(WATCH, "--fusecheck-corpus=corpus", "--fusecheck-runtime=cpu", *options)
    result.assert_outcomes(passed=6, failed=5, errors=1, xfailed=1)
    failed = [line.split()[1] for line in result.outlines if line.startswith("FAILED")]
    assert all("test_wrong" in name for name in failed)
    result.stdout.fnmatch_lines(["*its own reason", "optimizer:optimize made a wrong rewrite.", "  Output 'y' *"])
    result.stdout.fnmatch_lines(
        [
            "optimizer:optimize: 10 rewrites: 2 passed, 7 wrong, 1 not verified; 1 call changed nothing; 1 call raised",
            "  not verified  test_it.py::test_invalid_original: the original is invalid: *",
        ]
    )
    seeds = {path.name[:-14]: onnx.load(path) for path in Path("corpus").iterdir()}
    assert seeds == {"test_it-test_right-a-b-c": twice("Relu"), "test_it-test_right-A-B-C": twice("Abs")}
    if not options:
        subject = "--subject", "optimizer.py:optimize", "--runtime", "cpu", "--workers", 1
        status = fusecheck("fuzz", *subject, "--from", "corpus", "--time", "1s")
        assert status in (0, 1, 4)  # 2 would mean that no seed is usable; what is found depends on the machine


def test_a_watch_that_verified_nothing_is_not_green(suite):
    result = suite(WATCH, "--fusecheck-watch=optimizer.py:twice", "-k", "unchanged or invalid")
    result.assert_outcomes(passed=2)
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Not verified: optimizer:optimize made no rewrite *", "*2 watch unmet*"])
    result = suite(WATCH, "--fusecheck-watch=json:detect_encoding", "-k", "right")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["Not verified: no test called json:detect_encoding *"])


def test_a_wrong_rewrite_in_a_conftest_fails_the_run(suite, pytester):
    pytester.makeconftest(f"{CONFTEST}\noptimize(twice('Neg'))")
    result = suite("--fusecheck-watch=optimizer.py:optimize", "-k", "right")
    assert result.ret == pytest.ExitCode.TESTS_FAILED
    result.stdout.fnmatch_lines(["*: 2 passed, 1 wrong, *", "  wrong  (outside any test): Output 'y' *"])


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_bad_options_get_one_message_each_and_no_test_runs(suite, options):
    if options:
        pytest.importorskip("xdist")
    result = suite("--fusecheck-watch=absent:optimize", "--fusecheck-runtime=abacus", *options)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.assert_outcomes()
    output = result.stdout.str() + result.stderr.str()
    assert output.count("No module named 'absent'") == output.count("unknown runtime 'abacus'") == 1
    assert "Traceback" not in output


def test_without_the_option_the_plugin_imports_nothing_large():
    code = "import sys, fusecheck.verification.pytest_plugin; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if name in ("onnx", "numpy") or ".watch" in name] == []


CALLABLES = """
import functools

def plain(value, step=1, *, scale=1):
    return (value + step) * scale

def enclosing(step):
    return lambda value: value + step

class Base:
    def method(self, value): return value + 1
    def __call__(self, value): return value + 1
    @classmethod
    def of_class(cls, value): return value + 1
    @staticmethod
    def static(value): return value + 1

class Child(Base):
    pass

def generator():
    yield

closure, compiled, instance, number = enclosing(1), functools.partial(plain, step=1), Child(), 3
REGISTRY = {"plain": plain}
"""


@pytest.fixture
def watching(folder, monkeypatch):
    """Starts a watch, and gives the list of its calls' last arguments."""
    Path("callables.py").write_text(CALLABLES)
    Path("broken.py").write_text("raise SystemExit('no licence')")
    monkeypatch.syspath_prepend(folder)
    calls = []

    def observer(function, args, kwargs):
        calls.append(args[-1])
        return function(*args, **kwargs)

    def start(name):
        watch_imports([target := Target(name, folder, observer, monkeypatch)], monkeypatch)
        return target, calls

    yield start
    sys.modules.pop("callables", None)


@pytest.mark.parametrize("module", ["callables", "callables.py"])
@pytest.mark.parametrize(
    ("name", "meant", "other"),
    [
        ("plain", "REGISTRY['plain'](1)", "closure(5)"),
        ("closure", "closure(1)", "enclosing(1)(5)"),
        ("compiled", "compiled(1)", "plain(5)"),
        ("Child.method", "instance.method(1)", "Base().method(5)"),
        ("Child.of_class", "instance.of_class(1)", "Base.of_class(5)"),
        ("Child.static", "instance.static(1)", "plain(5)"),
        ("instance", "instance(1)", "Child()(5)"),
        ("instance.method", "instance.method(1)", "Child().method(5)"),
    ],
)
def test_every_kind_of_callable_is_watched_and_no_other(watching, module, name, meant, other):
    _, calls = watching(f"{module}:{name}")
    exec("from callables import *", scope := {})
    assert (eval(meant, scope), eval(other, scope), calls) == (2, 6, [1])


@pytest.mark.parametrize("name", ["plain", "compiled"])
def test_an_earlier_import_is_watched_until_the_end_of_the_run(watching, monkeypatch, name):
    user = sys.modules[__name__]
    monkeypatch.setattr(user, "imported", getattr(__import__("callables"), name), raising=False)
    original, signature = user.imported, inspect.signature(user.imported)
    target, calls = watching(f"callables:{name}")
    target.require()
    assert (user.imported(1, scale=3), inspect.signature(user.imported)) == (6, signature)
    monkeypatch.undo()
    assert (original(7), calls) == (8, [1])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("callables:Base.absent", "has no Base.absent"),
        ("callables:Base", "is a class"),
        ("callables:number", "no function"),
        ("callables:generator", "generator"),
        ("absent.py:plain", "does not exist"),
        ("broken:plain", "SystemExit: no licence"),
    ],
)
def test_what_cannot_be_watched_is_refused(watching, name, message):
    with pytest.raises(Unwatchable, match=message):
        watching(name)[0].require()


def seen(function, *args, **kwargs):
    call = Call(function, args, kwargs)
    return call.ended_with(function(*args, **kwargs))


def pairs(calls):
    return [each.problem or (*map(onnx.load_from_string, (each.before, each.after)),) for each in calls]


@dataclass(slots=True)
class Result:
    original: object
    model: object


def spoil(model):
    model.graph.ClearField("node")
    return AFTER


@pytest.mark.parametrize(
    "function",
    [
        optimize,
        spoil,
        lambda model: optimize(model) and 1,
        lambda model: (True, AFTER),
        lambda model: Result(model, AFTER),
        lambda model: (SimpleNamespace(model=AFTER), {"fused": 1}),
        lambda model: serialized(AFTER),
        lambda model: onnx.save(AFTER, "made.onnx") or Path("made.onnx"),
    ],
)
def test_the_result_is_found_wherever_it_is(folder, function):
    assert pairs(seen(function, twice("Relu"))) == [(BEFORE, AFTER)]


def test_a_model_that_an_object_holds():
    holder = SimpleNamespace(model=twice("Relu"), log=MagicMock(spec=onnx.ModelProto))
    assert pairs(seen(lambda self: setattr(self, "model", AFTER), holder)) == [(BEFORE, AFTER)]


def test_paths_in_and_out(folder):
    def convert(source, target, settings="settings.json"):
        onnx.save(optimize(onnx.load(source)), target)

    Path("settings.json").write_text("[]")
    onnx.save(BEFORE, "in.onnx")
    onnx.save(twice("Neg"), "stale.onnx")
    assert pairs(seen(convert, "in.onnx", Path("new"), "settings.json")) == [(BEFORE, AFTER)]
    assert pairs(seen(convert, target="stale.onnx", source="in.onnx")) == [(BEFORE, AFTER)]
    assert pairs(seen(convert, "in.onnx", "in.onnx")) == [(BEFORE, AFTER)]


def test_onnx_ir_models_with_their_external_weights(folder):
    ir = pytest.importorskip("onnx_ir")
    model = graph("t = Mul(x, w) y = Identity(t)")
    model.graph.initializer.append(onnx.numpy_helper.from_array(ir.tensor([1.0, 2, 3, 4]).numpy().astype("f"), "w"))
    Path("models").mkdir()
    onnx.save(model, "models/m.onnx", save_as_external_data=True, size_threshold=0)

    def edit(model):
        model.graph[1].op_type = "Neg"
        return ir.passes.PassResult(model, True)

    [call] = seen(edit, ir.load("models/m.onnx"))
    outcome, findings = verdict_on(call, [])
    assert outcome == Outcome.WRONG and "Neg" in findings


def test_an_unclear_call_is_not_verified(folder):
    onnx.save(BEFORE, "in.onnx")
    Path("torn.onnx").write_text("torn")
    for function, args, reason in [
        (lambda a, b: AFTER, [BEFORE, twice("Neg")], "several models"),
        (lambda: AFTER, [], "no model"),
        (lambda path: None, ["in.onnx"], "no model was returned"),
        (lambda model: object(), [BEFORE], "no model was returned"),
        (lambda path: AFTER, ["torn.onnx"], "the original cannot be read"),
    ]:
        [call] = seen(function, *args)
        assert reason in call.problem and verdict_on(call, []) == (Outcome.NOT_VERIFIED, call.problem)


def test_large_models_do_not_pile_up_until_their_test_ends(monkeypatch):
    monkeypatch.setattr("fusecheck.verification.pytest_plugin.watch.recorder.LARGEST_IN_MEMORY", 0)
    recorder, large = Recorder([], None), edited(twice("Neg"), doc_string="x" * 10**6)
    tracemalloc.start()
    for function in [optimize, lambda model: model] * 5:
        recorder.observe("optimize", function, (edited(large),), {})
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 10**6
    assert [record.outcome for record in recorder.judge("test")] == ["wrong", "changed nothing"] * 5


def test_of_a_recursion_only_the_outermost_call_with_a_model_is_judged():
    recorder = Recorder([], None)

    def step(given, depth=0):
        if isinstance(given, list):
            return [watched(each) for each in given]
        return watched(graph("y = Neg(x)"), 1) if depth == 0 else AFTER

    def watched(*args):
        return recorder.observe("step", step, args, {})

    watched([BEFORE, twice("Abs")])
    assert [record.outcome for record in recorder.judge("test")] == ["passed", "wrong", "not verified"]


def edited(model, **fields):
    copy = onnx.load_from_string(serialized(model))
    copy.MergeFrom(onnx.ModelProto(**fields))
    return copy


NAMELESS = onnx.GraphProto(name="")
ROW, RESHAPE = ("float[n] x", "float[1, 6] y"), "s = Constant<value_ints=[1, 6]>() y = Reshape(x, s)"
HALF = {"inputs": "float16[4] x", "outputs": "float16[4] y"}
HEAD = "a = Constant<value_ints=[0]>() b = Constant<value_ints=[9]>() y = Slice(x, a, b)"
COPY = graph("y = Identity(x)", "float[n] x", "float[n] y")
BEYOND = "i = Constant<value_ints=[0, 1, 2, 9]>() y = Gather(x, i)"


@pytest.mark.parametrize(
    ("before", "after", "options", "outcome", "reason"),
    [
        (graph(BEYOND), AFTER, (), Outcome.NOT_VERIFIED, ""),
        (graph("y = vendor.Op(x)"), graph("z = Relu(x)", outputs="float[4] z"), (), Outcome.NOT_VERIFIED, "original"),
        (BEFORE, graph("y = vendor.Op(x)"), (), Outcome.NOT_VERIFIED, "could not judge"),
        (BEFORE, graph("y = Relu(absent)"), (), Outcome.WRONG, "invalid"),
        (BEFORE, twice("Relu", **HALF), ("fp16",), Outcome.NOT_VERIFIED, "asks for another model, with 'fp16'"),
        (BEFORE, twice("Relu", **HALF), ("fast",), Outcome.WRONG, "float16"),
        (BEFORE, graph("t = Relu(x)", outputs="float[4] t"), ("t:fp32",), Outcome.NOT_VERIFIED, "asks for"),
        (graph(HEAD, "float[n] x", "float[n] y"), COPY, (), Outcome.NOT_VERIFIED, "declares a size n for 'y'"),
        (graph(HEAD, "float[n] x", "float[m] y"), COPY, (), Outcome.WRONG, "has shape"),
        (BEFORE, edited(BEFORE, producer_name="optimizer"), (), Outcome.UNCHANGED, ""),
        (graph("y = Relu(x)", opset=onnx.defs.onnx_opset_version()), twice("Neg"), (), Outcome.WRONG, "differs"),
        (edited(BEFORE, graph=NAMELESS), edited(AFTER, graph=NAMELESS), (), Outcome.PASSED, ""),
        (twice("Neg", inputs="float[] x"), graph("y = Neg(x, x)", "float[] x"), (), Outcome.WRONG, "invalid"),
        (graph("y = Flatten<axis=0>(x)", *ROW), graph(RESHAPE, *ROW), (), Outcome.NOT_VERIFIED, "rules out"),
        (BEFORE, twice("Neg"), ("y", "fp32"), Outcome.WRONG, "differs"),
    ],
)
def test_only_the_functions_own_faults_are_wrong(before, after, options, outcome, reason):
    found, detail = verdict_on(Seen(serialized(before), serialized(after), options=options), [])
    assert found == outcome and reason in detail


@pytest.mark.parametrize("error", [MemoryError(), pytest.fail.Exception("Timeout")])
def test_a_judge_that_is_stopped_neither_passes_nor_fails(monkeypatch, error):
    monkeypatch.setattr(verdicts, "judged", MagicMock(side_effect=error))
    outcome, reason = verdict_on(Seen(serialized(BEFORE), serialized(AFTER)), [])
    assert outcome == Outcome.NOT_VERIFIED and type(error).__name__ in reason


def test_a_named_runtime_must_run_the_result():
    """The CPU has no Neg for bfloat16, and another runtime may not stand in."""
    ports = {"inputs": "bfloat16[4] x", "outputs": "bfloat16[4] y"}
    models = graph("t = Neg(x) y = Identity(t)", **ports), graph("y = Neg(x)", **ports)
    outcome, reason = verdict_on(Seen(*map(serialized, models)), ["cpu"])
    assert outcome == Outcome.NOT_VERIFIED and "not run on cpu" in reason and "directml" not in reason


def test_seeds_have_names_that_every_file_system_keeps_apart():
    tests = ["a/t.py::T::x[1]", "b/t.py::T::x[1]", "a/t.py::t::X[1]", "con", "t.py::é[<*?>]", f"t.py::x[{'9' * 500}]"]
    names = [name_for(test) for test in tests]
    assert len({name.lower() for name in names}) == len(tests)
    assert all(re.fullmatch(r"\w[\w-]{9,90}", name, re.ASCII) for name in names)
    assert names[0].startswith("t-T-x-1-") and names[-1].startswith("t-x-999")
