"""Judging: verdicts a second on each runtime, two workers against one, and starting up."""

import json
import sys
import tempfile
from pathlib import Path

import no_telemetry  # noqa: F401

import numpy as np
import onnxruntime
from hypothesis import HealthCheck, Phase, given, settings
from measuring import FUSECHECK, best, cost, header, last_release, row, run

from fusecheck.fusions import fuse
from fusecheck.generators import Case, variants
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import random_recipes
from fusecheck.verification.campaign.certify import BATCH_SIZE
from fusecheck.verification.campaign.settings import Settings
from fusecheck.verification.campaign.trial import try_recipes
from fusecheck.verification.campaign.workers.worker_state import WorkerState
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.directml.provider import FUSION_ON
from fusecheck.verification.runtimes.runtime import Job

WORKER_STATE = WorkerState()
CASES = 4 * BATCH_SIZE
RECIPES = list(random_recipes(PATTERNS["gelu"], CASES, 0, 0))[:CASES]


def verdicts(name: str) -> None:
    """Generate, fuse and judge, as one worker of a campaign does."""
    for start in range(0, CASES, BATCH_SIZE):
        outcomes = try_recipes(
            WORKER_STATE, Settings("builtin", {"gelu": "gelu"}, (name,)), "gelu", RECIPES[start:][:BATCH_SIZE]
        )
        assert not any(outcome.judgement.findings for outcome in outcomes)


@settings(
    max_examples=CASES,
    phases=[Phase.generate],
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(variants("gelu"))
def bare_loop(case: Case) -> None:
    """A Hypothesis draw, two sessions and allclose."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    models = case.model, fuse(case.model).model
    before, after = (
        onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, case.feeds[0]) for model in models
    )
    np.allclose(before[0], after[0])


def session_for_each_graph() -> None:
    """The same cases, run once before and once after, and not judged."""
    for recipe in RECIPES:
        case = recipe.case(PATTERNS["gelu"])
        models = case.model, fuse(case.model).model
        WORKER_STATE.runtimes.get("directml").run([Job(Model(model), case.feeds, FUSION_ON) for model in models])


def rates(title: str, peer: str, ours: float, theirs: float) -> None:
    row(title, f"{CASES / ours:.0f} a second", f"{peer}, {CASES / theirs:.0f} a second", f"{theirs / ours:.2f}×")


def fuzzed(workers: int, folder: Path) -> float:
    """In a new folder, so that it does not resume another run."""
    folder.mkdir()
    options = "--runtime", "cpu", "--time", "40s", "--seed", 0, "--workers", workers, "--json", "report.json"
    run(FUSECHECK, "fuzz", *options, "--pattern", "gelu", "--pattern", "attention", folder=folder)
    result = json.loads((folder / "report.json").read_bytes())
    return sum(pattern["cases"] for pattern in result["patterns"].values()) / result["seconds"]


if __name__ == "__main__":
    header()
    rates("Gelu verdicts on the CPU", "a bare loop", *best(lambda: verdicts("cpu"), bare_loop))
    on_device = best(lambda: verdicts("directml"), session_for_each_graph, rounds=2)
    rates("Gelu verdicts on DirectML", "a session for each graph", *on_device)
    ours, bare = best(lambda: run(FUSECHECK, "--help"), lambda: run(sys.executable, "-c", "pass"), rounds=20)
    row("`fusecheck --help`", f"{ours * 1000:.0f} ms", f"`python -c pass`, {bare * 1000:.0f} ms", f"{ours / bare:.1f}×")
    with tempfile.TemporaryDirectory() as scratch:
        one, two = (fuzzed(workers, Path(scratch, str(workers))) for workers in (1, 2))
        title = "`fuzz` of `gelu` and `attention`, with two workers"
        row(title, f"{two:.0f} a second", f"one worker, {one:.0f} a second", f"{two / one:.2f}×")
        now, then = (cost(each, "certify", "--out", scratch) for each in (FUSECHECK, last_release(Path(scratch))))
        spent = f"{now.seconds:.0f} s, {now.cpu_seconds:.0f} s of CPU time", f"0.2.0, {then.cpu_seconds:.0f} s"
        row(
            "A default `certify`, on DirectML and the CPU",
            *spent,
            f"{now.cpu_seconds / then.cpu_seconds:.2f}× the time",
        )
