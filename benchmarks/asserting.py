"""`assert_equivalent` on small right pairs, against two sessions that each run once. asserting.py [BEFORE.onnx...]

The pairs are those of our tests, or else the named files, each with its twin, named "after" for "before".
"""

import statistics
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

import no_telemetry  # noqa: F401

from fusecheck.verification.testing import assert_equivalent  # isort: skip
import onnx
import onnxruntime
import psutil
from measuring import header, row
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

from fusecheck.verification.judge.prepare.inputs.made_up import made_up
from fusecheck.verification.model.model import Model


def pairs() -> list[tuple[onnx.ModelProto, onnx.ModelProto]]:
    if paths := [*map(Path, sys.argv[1:])]:
        twins = (each.with_name("after".join(each.name.rsplit("before", 1))) for each in paths)
        return [*zip(map(onnx.load, paths), map(onnx.load, twins), strict=True)]
    sys.path.append(str(Path(__file__).parents[1] / "tests" / "helpers"))
    from hidden_faults import RIGHT
    from rewrite_pairs import RIGHT as SPELT
    from rewrite_pairs import spelt

    return [*RIGHT.values(), *((spelt(a, signature), spelt(b, signature)) for signature, a, b in SPELT.values())]


def spent() -> float:
    """The CPU time so far, with the workers'."""
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def bare(models: tuple[onnx.ModelProto, ...]) -> float:
    feed, start = made_up(Model(models[0]))[0], time.process_time()
    for model in models:
        onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    return time.process_time() - start


def judged(models: tuple[onnx.ModelProto, ...]) -> float:
    start = spent()
    with suppress(AssertionError):
        assert_equivalent(*models)
    return spent() - start


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    times = []
    for models in pairs():
        with suppress(InvalidArgument, Fail):  # the peer's one input may not fit
            times.append((min(judged(models) for _ in range(2)), min(bare(models) for _ in range(5))))
    header(("Pairs", "Median time", "Median ratio", "Worst ratio"))
    ratios, median = [ours / peer for ours, peer in times], statistics.median(ours for ours, _ in times)
    row(len(times), f"{median * 1000:.0f} ms", f"{statistics.median(ratios):.0f}×", f"{max(ratios):.0f}×")
