"""The share of planted faults that `check` catches, leaves not verified, and passes: adversary.py TRIES MODEL..."""

import sys
from collections import Counter, defaultdict
from contextlib import closing

import no_telemetry  # noqa: F401

import onnx
from measuring import header, row
from planting import planted

from fusecheck.verification.judge.decide.verdict import Status
from fusecheck.verification.judge.judge import judge
from fusecheck.verification.judge.request import Request, Rewrite
from fusecheck.verification.model.model import Model
from fusecheck.verification.runtimes.pool import Runtimes

if __name__ == "__main__":
    verdicts, columns = defaultdict(Counter), (Status.FAILED, Status.NOT_VERIFIED, Status.PASSED)
    with closing(Runtimes()) as pool:
        for seed, path in enumerate(sys.argv[2:]):
            for kind, faulty in planted(model := onnx.load(path), seed, int(sys.argv[1])):
                [judgement] = judge([Rewrite(Model(model), Model(faulty))], Request([pool.get("cpu")]))
                for name in kind, "all":
                    verdicts[name][judgement.verdict.status] += 1
                print(f"{judgement.verdict.status}: {kind}, in {path}", file=sys.stderr, flush=True)
    header(("Fault", "Caught", "Not verified", "Passed"))
    for kind in sorted(verdicts, key=lambda name: name == "all"):
        row(kind.capitalize(), *(verdicts[kind][status] for status in columns))
