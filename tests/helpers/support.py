"""Small models, and ways to judge them, for the tests."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import onnx

from fusecheck.fusions import fuse
from fusecheck.generators.patterns import PATTERNS
from fusecheck.generators.recipes import Recipe
from fusecheck.verification.campaign.workers.worker_state import WorkerState
from fusecheck.verification.cli import main
from fusecheck.verification.judge.judge import judge
from fusecheck.verification.judge.prepare.inputs.made_up import made_up as made_up_for
from fusecheck.verification.judge.request import ONE_CASE, THOROUGH, Request, Rewrite
from fusecheck.verification.model import traverse
from fusecheck.verification.model.model import Model

ROOT = Path(__file__).parents[2]
WORKER_STATE = WorkerState()
FAULTY = Path(__file__).with_name("faulty_subjects.py")
COMMAND = sys.executable, "-c", "import sys; from fusecheck.verification.cli import main; sys.exit(main())"
GELU = """
    half = Constant<value = float {0.5}>()
    one = Constant<value = float {1}>()
    root = Constant<value = float {1.4142135}>()
    scaled = Div(x, root)
    curve = Erf(scaled)
    gate = Add(curve, one)
    gated = Mul(x, gate)
    y = Mul(gated, half)
"""


def model(body, signature="(float[2, 8] x) => (float[2, 8] y)", opset=17, functions="", ir=10):
    imports = f'"" : {opset}, "com.microsoft" : 1, "custom" : 1'
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: [{imports}]> g {signature} {{{body}}}{functions}")


# A default session of ONNX Runtime's CPU provider drops all three nodes, and then lacks the output.
DANGLING = model("d = Dropout(x) u = Div(o, o) y = Mul(d, u)", "(float[4] x) => (float[4] y) <float o = {1}>")


def with_weights(path):
    """Save a MatMul whose matrix lies in a file beside it, and then a Gelu."""
    proto = model(f"x = MatMul(u, w) {GELU}", "(float[2, 64] u) => (float[2, 8] y)")
    weights = np.random.default_rng(0).random((64, 8), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin")


def case(pattern, **pins):
    return Recipe({name.replace("_", "-"): str(option) for name, option in pins.items()}).case(PATTERNS[pattern])


def fused(proto, *arguments, **options):
    return fuse(proto, *arguments, allow_inexact=True, **options).model


def operators(proto):
    return [node.op_type for node in traverse.all_nodes(proto) if node.op_type != "Constant"]


def runtime(name):
    return WORKER_STATE.runtimes.get(name)


def made_up(proto):
    return made_up_for(Model(proto))


def judged(rewrite, *runtimes, feeds=(), budget=ONE_CASE, **options):
    """`feeds` stand for a user's own inputs, and then there are no probes."""
    inputs = [("given", feed) for feed in feeds]
    return judge([rewrite], Request([*map(runtime, runtimes)], inputs=inputs, budget=budget, **options))[0]


def verdict(before, after, *runtimes, **options):
    return judged(Rewrite(Model(before), Model(after)), *runtimes, **options)


def kinds(before, after, *runtimes, **options):
    return [str(finding.kind) for finding in verdict(before, after, *runtimes, **options).findings]


def checked(before, after, *runtimes, **options):
    """As `fusecheck check` does."""
    return verdict(before, after, *(runtimes or ["cpu"]), budget=THOROUGH, **options)


def fusecheck(*arguments):
    return main(list(map(str, arguments)))


def reported(*arguments):
    """The exit status and the JSON of a command."""
    status = fusecheck(*arguments, "--json", "report.json")
    return status, json.loads(Path("report.json").read_bytes())


def campaign(subject, *options, command="certify", pattern="gelu"):
    """A small run on the CPU. `subject` is a function in faulty_subjects.py, or any other subject."""
    name = f"{FAULTY}:{subject}" if f"def {subject}(" in FAULTY.read_text() else subject
    size = ("--examples", 8) if command == "certify" else ()
    return reported(
        command, "--subject", name, "--pattern", pattern, "--runtime", "cpu", "--workers", 1, *size, *options
    )


def without_progress(errors):
    """The lines of a command's error stream, but for those that a slow machine adds."""
    return [line for line in errors.splitlines() if not re.match(r"\d+ s: ", line)]
