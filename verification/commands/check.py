"""fusecheck check"""

from argparse import Namespace
from dataclasses import asdict

from .. import inputs, models
from ..divergence import first_divergence
from ..files import check_writable, write_json
from ..findings import Fault, Kind
from ..judge import Verdict, judge
from ..pair import Pair
from ..reports import terminal
from ..runtimes.runtime import runtime, select

FORMAT = 1


def run(options: Namespace) -> int:
    if options.json:
        check_writable(options.json)
    before, after = models.load(options.before), models.load(options.after)
    was_unsorted = models.put_in_order(before)
    runtimes, absent = select(options.runtime)
    pair = Pair(before, after, inputs.from_file(options.inputs, before) if options.inputs else inputs.made_up(before))
    try:
        if models.put_in_order(after) and not was_unsorted:
            raise models.Malformed(f"The nodes of {after.path} are not in topological order")
        [verdict] = judge([pair], runtimes)
    except models.Malformed as error:
        verdict = Verdict([Fault(Kind.INVALID, f"{error}.")], "the result is invalid")
    wrong = verdict.telling_feed is not None and verdict.faults[0].kind == Kind.WRONG
    divergence = first_divergence(pair, verdict.telling_feed or {}) if wrong else None
    failed = any(not fault.known for fault in verdict.faults)
    executed = [name for name, measurement in verdict.measurements.items() if not measurement.not_run]
    report = {
        "format": FORMAT,
        "command": "check",
        "before": str(options.before),
        "after": str(options.after),
        "passed": not failed and (not verdict.unjudged or bool(executed)),
        "feeds": [{name: list(array.shape) for name, array in feed.items()} for feed in pair.feeds],
        "could_not_judge": verdict.unjudged,
        "findings": [
            {"kind": str(f.kind), "message": f.message, "runtime": f.runtime, "known": f.known} for f in verdict.faults
        ],
        "divergence": asdict(divergence) if divergence else None,
        "runtimes": {
            name: {
                "device": runtime(name).device,
                "executed": not m.not_run,
                "not_run": m.not_run,
                "worst_ratio": None if m.not_run else m.ratio,
                "masked_share": m.masked,
                "on_cpu": m.on_cpu,
            }
            for name, m in verdict.measurements.items()
        },
        "unavailable": absent,
    }
    if options.json:
        write_json(options.json, report)
    terminal.show_check(report)
    return int(failed)
