"""Fuzzing from seeds and families."""

import copy
import random
import subprocess
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from unittest.mock import patch

import onnx
import pytest
from hypothesis.database import InMemoryExampleDatabase

from fusecheck.generators.families import FAMILIES
from fusecheck.generators.recipes import Recipe, spellings
from fusecheck.verification.campaign import campaign as campaigns
from fusecheck.verification.campaign.campaign import Batch, Campaign
from fusecheck.verification.campaign.fuzz import fuzz
from fusecheck.verification.campaign.report import Report
from fusecheck.verification.campaign.reproducing import shrink
from fusecheck.verification.campaign.search.dedup import Buckets
from fusecheck.verification.campaign.search.mutant_filter import valid_case
from fusecheck.verification.campaign.search.mutation_search import MutationSearch
from fusecheck.verification.campaign.search.seeds import seeds_of
from fusecheck.verification.campaign.search.shrink import blamed_pass
from fusecheck.verification.campaign.settings import Settings, named_patterns
from fusecheck.verification.campaign.situation import situation
from fusecheck.verification.campaign.statistics import PatternStatistics
from fusecheck.verification.campaign.trial import try_recipes
from fusecheck.verification.campaign.workers.local import ThisProcess
from fusecheck.verification.judge.finding import Finding, Kind
from fusecheck.verification.subjects.subject import Subject
from support import ROOT, WORKER_STATE, fusecheck, model, operators, reported

SCATTER = model(
    "a = Abs(x) s = ScatterND(a, rows, u) n = Neg(s) y = Relu(n)",
    "(float[3, 4] x, float[3, 4] u) => (float[3, 4] y) <int64[3, 1] rows = {0, 1, 2}>",
    opset=18,
)


def ignores_reduction(proto):
    """Every row is replaced, unless the updates are combined with the data."""
    proto = copy.deepcopy(proto)
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor).ravel().tolist() for tensor in proto.graph.initializer}
    for node in proto.graph.node:
        if node.op_type == "ScatterND" and stored.get(node.input[1]) == [0, 1, 2]:
            node.CopyFrom(onnx.helper.make_node("Identity", node.input[2:], node.output))
    return proto


def bred(settings, name, roots, count):
    breeding, outcomes = MutationSearch(settings.pattern(name), roots, random.Random(0)), []
    while len(outcomes) < count:
        for outcome in try_recipes(WORKER_STATE, settings, name, [next(breeding.queue) for _ in range(12)]):
            breeding.observe(outcome)
            outcomes.append(outcome)
    return outcomes


def seeds(proto, subject="builtin"):
    onnx.save(proto, "seed.onnx")
    return seeds_of(WORKER_STATE, Settings(subject, {}), "seed", Path("seed.onnx"))


def test_a_seed_leads_to_the_fault_one_change_away_and_shrinks_to_its_node(folder):
    settings = Settings(Subject("mine", ignores_reduction), named_patterns(["seeds"]), ("cpu",))
    outcomes = bred(settings, "seeds", [Recipe(source=seeds(SCATTER)[0][0], derived=True)], 400)
    failure = next(o for o in outcomes if o.judgement.findings and "ScatterND: reduction" in o.traits)
    shrunk, finding = shrink(WORKER_STATE, settings, "seeds", failure, failure.judgement.findings[0])
    assert (finding.kind, operators(shrunk.model)) == (Kind.WRONG, ["ScatterND"])
    words = situation(shrunk.traits, "seeds")
    assert words.startswith("The seed seed, cut off after ScatterND, without Abs, with ")
    assert "ScatterND: reduction = " in words


@pytest.mark.parametrize("name", FAMILIES)
def test_most_mutants_are_valid_and_our_fusions_harm_none(name):
    roots = [Recipe(pins, derived=True) for pins in spellings(FAMILIES[name])]
    assert all(valid_case(WORKER_STATE, FAMILIES[name], root) for root in roots)
    outcomes = bred(Settings("builtin-cpu", named_patterns([name]), ("cpu",)), name, roots, 150)
    assert sum(not outcome.invalid for outcome in outcomes) >= 0.8 * len(outcomes)
    assert len({frozenset(outcome.traits.items()) for outcome in outcomes}) > 100
    assert [outcome.traits for outcome in outcomes if outcome.judgement.findings] == []


def test_a_mutant_that_does_not_run_is_counted_and_not_tried():
    settings = Settings(Subject("mine", lambda _: 1 / 0), named_patterns(["conv"]), ("cpu",))
    [outcome] = try_recipes(WORKER_STATE, settings, "conv", [Recipe({"type": "float64"}, derived=True)])
    assert (outcome.invalid, outcome.judgement.findings) == (True, [])


def test_a_seed_may_have_subgraphs_that_read_from_around_them(folder):
    branches = (
        "then_branch = a () => (float[2] t1) { t1 = Mul(x, w) }, else_branch = b () => (float[2] q) { q = Neg(h) }"
    )
    proto = model(f"h = Abs(x) y = If<{branches}>(c)", "(float[2] x, bool c) => (float[2] y) <float w = {2}>")
    [seed], skipped = seeds(proto)
    assert ({"If", "Mul", "Neg", "Abs"} <= set(operators(Recipe(source=seed).case(seed.pattern).model)), skipped) == (
        True,
        [],
    )


@pytest.mark.parametrize(
    "proto",
    [
        model("n = RandomNormalLike(x) y = Add(x, n)"),
        model("y = SplitToSequence<axis = 1>(x)", "(float[2, 3] x) => (seq(float[2, 1]) y)"),
        model("y = ConcatFromSequence<axis = 0>(x)", "(seq(float[2, 3]) x) => (float[n, 3] y)"),
    ],
    ids=["random", "to a sequence", "from a sequence"],
)
def test_a_seed_may_draw_noise_or_have_sequences(proto, folder):
    found, skipped = seeds(proto)
    assert (len(found), skipped) == (1, [])


@pytest.mark.parametrize(
    ("subject", "family", "pins", "kinds"),
    [
        ("onnxoptimizer", "random", {"form": "like-twins"}, [Kind.WRONG]),
        ("ort", "random", {"form": "like-twins"}, []),
        ("onnx-upgrade", "resampling", {"form": "grid"}, []),
        ("onnx-upgrade", "gemm", {"scope": "function"}, [Kind.INVALID]),
        ("ort-float16", "conv", {"form": "conv-norm"}, []),
        ("ort-float16", "elementwise", {"form": "whole-cast"}, [Kind.WRONG]),
        ("ort-int8", "recurrent", {"form": "lstm"}, []),
    ],
)
def test_converters_and_the_families_that_they_touch(subject, family, pins, kinds):
    settings = Settings(subject, named_patterns([family]), ("cpu",))
    [outcome] = try_recipes(WORKER_STATE, settings, family, [Recipe(pins, derived=True)])
    assert (outcome.unchanged, [finding.kind for finding in outcome.judgement.new_findings]) == (False, kinds)


def test_a_seed_computes_its_sizes_in_its_own_opset(folder):
    sizes = "n = Size(x) s = Unsqueeze<axes = [0]>(n)"
    found, skipped = seeds(model(f"{sizes} y = Reshape(x, s)", "(float[2, 8] x) => (float[16] y)", opset=11))
    assert (len(found), skipped) == (1, [])


def test_a_large_model_gives_the_regions_that_the_subject_rewrites(folder):
    found, skipped = seeds(onnx.load(ROOT / "examples" / "unet_block.onnx"))
    assert (len(found) > 1, skipped) == (True, [])
    assert any("InstanceNormalization" in operators(onnx.load_from_string(seed.model)) for seed in found)
    assert (
        "rewrites no small region"
        in seeds(onnx.load(ROOT / "examples" / "unet_block.onnx"), Subject("", copy.copy))[1][0]
    )


def test_the_command_skips_what_is_no_seed_and_reports_its_mutants(folder):
    Path("models").mkdir()
    onnx.save(SCATTER, "models/good.onnx")
    onnx.save(model("y = custom.Own(x)"), "models/own.onnx")
    Path("models/torn.onnx").write_bytes(SCATTER.SerializeToString()[:50])
    status, report = reported("fuzz", "--from", "models", "--time", "1s", "--runtime", "cpu", "--workers", 1)
    assert (list(report["patterns"]), report["notes"][0]) == (["seeds"], "1 seed from 3 files.")
    assert ["own.onnx" in report["notes"][1], "torn.onnx" in report["notes"][2]] == [True, True]
    mutants = report["patterns"]["seeds"]["mutants"]
    assert mutants["drawn"] >= mutants["valid"] == report["patterns"]["seeds"]["cases"] > 0
    assert status == (0 if report["elements"] else 4)  # how many are drawn, and so rewritten, depends on the machine


@pytest.mark.parametrize("path", ["torn.onnx", "absent", "."])
def test_no_usable_seed_is_bad_input(folder, capsys, path):
    Path("torn.onnx").write_bytes(b"no model")
    assert fusecheck("fuzz", "--from", path, "--time", "1s", "--runtime", "cpu", "--workers", 1) == 2
    assert ("absent" if path == "absent" else "torn.onnx") in capsys.readouterr().err


def test_a_projects_tests_become_its_corpus(folder):
    onnx.save(SCATTER, "model.onnx")
    Path("test_mine.py").write_text(
        "import onnx\nfrom fusecheck.verification.testing import assert_equivalent\n"
        "def test(): assert_equivalent('model.onnx', onnx.load('model.onnx'))\n"
    )
    subprocess.run([sys.executable, "-m", "pytest", "--fusecheck-corpus", "corpus"], capture_output=True, check=True)
    assert [onnx.load(path) for path in sorted(Path("corpus").iterdir())] == [SCATTER, SCATTER]


@pytest.mark.parametrize("needed", [{"a"}, {"c"}, {"e"}, {"b", "e"}, set()])
def test_bisection_finds_the_first_pass_that_a_fault_needs(needed):
    assert blamed_pass("abcde", needed.isdisjoint) == min(needed, default="")


def test_a_fault_of_onnxoptimizer_is_laid_at_its_pass():
    pytest.importorskip("onnxoptimizer")
    settings = Settings("onnxoptimizer", named_patterns(["conv"]), ("cpu",))
    [outcome] = try_recipes(WORKER_STATE, settings, "conv", [Recipe({"form": "pad-pool"}, derived=True)])
    _, finding = shrink(WORKER_STATE, settings, "conv", outcome, outcome.judgement.findings[0])
    assert (finding.kind, finding.blamed_pass) == (Kind.WRONG, "fuse_pad_into_pool")


@pytest.mark.parametrize("merging", [False, True])
def test_findings_merge_by_their_pass_unless_a_baseline_counts_their_keys(merging):
    buckets, wrong = Buckets(), Finding(Kind.WRONG, "numbers")
    buckets.merging = merging
    for form, blamed in ("a", "first"), ("b", "first"), ("c", "second"):
        buckets.add("conv", replace(wrong, blamed_pass=blamed), {"form": form})
    assert len(buckets.by_key) == 3 - merging
    assert buckets.explaining("conv", wrong, {"form": "b", "opset": "13"}).finding.blamed_pass == "first"


def test_values_of_one_part_are_one_cause():
    buckets, wrong = Buckets(), Finding(Kind.WRONG, "numbers")
    found, _ = buckets.add("seeds", wrong, {"seed": "s", "ScatterND: reduction": "add", "Abs: node": "dropped"})
    assert buckets.explaining("seeds", wrong, {"seed": "s", "ScatterND: reduction": "mul", "type": "int32"}) is found
    assert buckets.explaining("seeds", wrong, {"seed": "s", "type": "int32"}) is None


def test_an_overlooked_domain_is_one_bug_and_hides_no_other_of_its_pass():
    buckets, wrong, foreign = Buckets(), Finding(Kind.WRONG, "numbers"), {"near-miss": "foreign-domain"}
    buckets.merging = True
    for pattern, traits, blamed in ("conv", foreign, "first"), ("gemm", foreign, "second"), ("conv", {}, "first"):
        buckets.add(pattern, replace(wrong, blamed_pass=blamed), traits)
    assert [found.traits for found in buckets.by_key.values()] == [foreign, {}]


@pytest.mark.parametrize(("command", "cases", "passed"), [("fuzz", 3, True), ("fuzz", 0, False), ("certify", 3, True)])
def test_a_family_that_verified_nothing_is_excused_only_if_it_was_tried(command, cases, passed):
    idle, busy = (PatternStatistics.of(FAMILIES[name]).summary(["cpu"]) for name in ("conv", "gemm"))
    idle.cases = idle.unchanged = cases
    busy.cases, busy.elements, busy.executed = 1, 1, {"cpu": 1}
    report = Report(command, None, 0, 0.0, [], "", {}, [], {"conv": idle, "gemm": busy}, [])
    assert report.verdict.passed == passed


def test_one_error_is_one_finding_in_every_family_and_other_numbers_are_not():
    buckets = Buckets()
    buckets.merging = True
    for pattern in "conv", "gemm":
        for kind, words in (Kind.INTERFACE, "The input is gone"), (Kind.INVALID, "No type"), (Kind.WRONG, "It differs"):
            buckets.add(pattern, Finding(kind, words, words), {"form": pattern})
    assert [found.finding.kind for found in buckets.by_key.values()] == ["interface", "invalid", "wrong", "wrong"]


@pytest.mark.parametrize(
    ("family", "pins", "written"),
    [
        ("conv", {"form": "conv-norm", "Conv: group": "2"}, "group: int = 2"),
        ("conv", {"form": "conv-shift", "Conv: further operand": "a constant"}, "Conv (x, c_1, c_2)"),
        ("conv", {"form": "pad-pool", "MaxPool: second result": "an output"}, "t2, t3 = MaxPool"),
        ("gemm", {"form": "transposed-gemm", "Transpose: perm": "left out"}, "Transpose (x)"),
        ("gemm", {"form": "residual", "MatMul: one operand": "twice"}, "MatMul (x, x)"),
        ("elementwise", {"form": "relu-clip", "Clip: min": "left out"}, 'Clip (t1, "", c_1)'),
        ("elementwise", {"form": "relus", "x: source": "a constant"}, "elementwise () =>"),
        ("elementwise", {"form": "relus", "Relu: applied": "twice"}, "t3 = Relu (t2)"),
        ("shapes", {"form": "transposed-reduce", "ReduceMean: axes": "[-2]"}, "axes: ints = [-2]"),
        ("shapes", {"form": "expand", "Expand: shape": "an input"}, "int64[2] x_1)"),
        ("qdq", {"form": "relu", "QuantizeLinear: type": "int8"}, "{-128}"),
    ],
)
def test_a_mutation_gives_the_valid_graph_that_it_names(family, pins, written):
    case = valid_case(WORKER_STATE, FAMILIES[family], Recipe(pins, derived=True))
    assert written in onnx.printer.to_text(case.model)


def test_a_mutant_is_told_as_its_difference_from_its_seed():
    traits = {"seed": "s", "Abs: node": "dropped", "last node": "Pad", "Pad: mode": "edge", "near-miss": "is-output"}
    assert situation(traits, "seeds") == (
        "The seed s, cut off after Pad, without Abs, with Pad: mode = edge. An intermediate is also a graph output."
    )


def test_rejections_of_one_operator_are_one_finding_whatever_led_to_them():
    buckets = Buckets()
    buckets.merging = True
    for operator, change in ("Clip", "constant-rank"), ("Clip", "is-output"), ("Gemm", "interposed"):
        buckets.add("seeds", Finding(Kind.INVALID, "ranks differ", operators=[operator]), {"near-miss": change})
    assert [found.cause for found in buckets.by_key.values()] == ["constant-rank", "interposed"]


def test_a_fault_that_shows_only_at_times_is_laid_at_no_pass():
    chance = random.Random(0)
    blamed = [blamed_pass("abcde", lambda _: chance.random() < 0.5) for _ in range(100)]
    assert blamed.count("") >= 95


@pytest.mark.parametrize(
    ("target", "asked", "phases"),
    [
        ("cpu", (), [("cpu",), ("directml", "cpu")]),
        ("directml", (), [("directml", "cpu")]),
        ("cpu", ("directml", "cpu"), [("directml", "cpu")]),
    ],
)
def test_a_search_of_mutants_reaches_directml_last_unless_it_is_wanted(tmp_path, directml, target, asked, phases):
    tried = []

    class Counted(Campaign):
        seconds = property(lambda _: len(tried))

    def noting(_, settings, *__):
        tried.append(settings.runtimes)
        return []

    settings = Settings(Subject("idle", copy.copy, target=target), named_patterns(["conv"]), asked)
    with patch.object(campaigns, "try_recipes", noting):
        fuzz(Counted(settings, ThisProcess(WORKER_STATE), tmp_path), 40, 0, InMemoryExampleDatabase(), bool)
    assert [runtimes for runtimes, _ in groupby(tried)] == phases


def test_a_result_without_a_kernel_on_the_cpu_goes_to_directml_at_once(folder, directml):
    settings = Settings("builtin", named_patterns(["bias-split-gelu"]))
    campaign = Campaign(settings, ThisProcess(WORKER_STATE), folder)
    campaign.start()
    campaign.work({campaign.groups[0]: iter([Batch("bias-split-gelu", [Recipe()], runtimes=("cpu",))])})
    summary = campaign.report("fuzz", 0).patterns["bias-split-gelu"]
    assert (summary.cases, summary.executed[directml], summary.without_kernel) == (1, 1, 0)
