"""Asks of a rewrite whether it is valid, keeps the interface, means the same, and runs the same."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from . import device, interface, meaning, validity
from .device import Measurement
from .findings import Fault
from .pair import Pair
from .runtimes.runtime import Feed, runtime


@dataclass
class Verdict:
    """`unjudged` says why the float64 comparison gave no answer, if it gave none."""

    faults: list[Fault] = field(default_factory=list)
    unjudged: str = ""
    measurements: dict[str, Measurement] = field(default_factory=dict)
    telling_feed: Feed | None = None  # one on which the meanings differ


def judge(pairs: Sequence[Pair], runtimes: Sequence[str]) -> list[Verdict]:
    """A result that is invalid or means something else is not run, since no kernel could be to blame."""
    verdicts = [Verdict() for _ in pairs]
    sound = [
        (pair, found, verdict)
        for pair, verdict in zip(pairs, verdicts, strict=True)
        if (found := _on_paper(pair, verdict))
    ]
    for name in runtimes if sound else ():
        measurements = device.measure(runtime(name), [(pair, found) for pair, found, _ in sound])
        for (_, _, verdict), measurement in zip(sound, measurements, strict=True):
            verdict.measurements[name] = measurement
            if measurement.fault and measurement.fault not in verdict.faults:
                verdict.faults.append(measurement.fault)
    for verdict in verdicts:
        for name in runtimes:
            verdict.measurements.setdefault(name, Measurement("the rewrite is faulty"))
    return verdicts


def _on_paper(pair: Pair, verdict: Verdict) -> meaning.Meaning | None:
    if fault := validity.invalid(pair):
        verdict.faults.append(fault)
        verdict.unjudged = "the result is invalid"
        return None
    if fault := interface.changed(pair):
        verdict.faults.append(fault)
        required, optional = interface.inputs(pair.before.proto)
        needed = interface.inputs(pair.after.proto)[0]
        if any(name not in required or required[name] != type_ for name, type_ in needed.items()):
            verdict.unjudged = "the two take different inputs"
            return None
        # An initializer that can no longer be overridden is an interface change, and not also a wrong result.
        frozen = optional.keys() - pair.after.inputs
        pair.feeds = [{name: array for name, array in feed.items() if name not in frozen} for feed in pair.feeds]
    found = meaning.compare(pair)
    verdict.unjudged = found.unjudged
    if found.fault:
        verdict.faults.insert(0, found.fault)
        verdict.telling_feed = found.feed
        return None
    return found
