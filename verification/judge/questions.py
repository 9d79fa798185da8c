"""Asks of a rewrite whether it is valid, keeps the interface, means the same, and runs the same."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from ..compare import device, equivalence, interface, validity
from ..compare.device import Measurement
from ..compare.finding import Finding
from ..compare.pair import Pair
from ..runtimes.runtime import Runtime

FEWEST_AT_ONCE = 12  # fewer would not share enough sessions


@dataclass
class Answers:
    """`unjudged` says why the float64 comparison gave no answer, if it gave none."""

    faults: list[Finding] = field(default_factory=list)
    unjudged: str = ""
    undefined: bool = False  # it is unjudged for want of an operator's definition
    elements: int = 0  # that were compared in float64
    measurements: dict[str, Measurement] = field(default_factory=dict)

    @property
    def lacks_kernels(self) -> bool:
        """Whether each runtime lacks a kernel for the result, although it has those of the original."""
        lacking = [m.unsupported and m.not_run.startswith(device.NO_KERNEL) for m in self.measurements.values()]
        return bool(lacking) and all(lacking)


Sound = tuple[Pair, equivalence.Equivalence, Answers]


def judge(pairs: Iterable[Pair], runtimes: Sequence[Runtime]) -> list[Answers]:
    """A result that is invalid or means something else is not run, since no kernel could be to blame.

    While the runtimes work on some pairs, the next are made and judged on paper.
    """
    answered: list[Answers] = []
    sound: list[Sound] = []
    running: list[Future[None]] = []
    with ThreadPoolExecutor(1) as waiter:
        for pair in pairs:
            answered.append(answers := Answers())
            if found := _on_paper(pair, answers):
                sound.append((pair, found, answers))
            if len(sound) >= FEWEST_AT_ONCE and all(future.done() for future in running[-1:]):
                running.append(waiter.submit(_on_runtimes, sound, runtimes))
                sound = []
        for future in running:
            future.result()
    _on_runtimes(sound, runtimes)
    for answers in answered:
        for runtime in runtimes:
            answers.measurements.setdefault(runtime.name, Measurement("the rewrite is faulty"))
    return answered


def _on_runtimes(sound: list[Sound], runtimes: Sequence[Runtime]) -> None:
    for runtime in runtimes if sound else ():
        # Where sessions are costly, the originals, which have most of the nodes, are run only for suspects.
        judged = [(pair, found) for pair, found, _ in sound]
        measurements = device.measure(runtime, judged, lazy_original=runtime.shares_sessions)
        for (_, _, answers), measurement in zip(sound, measurements, strict=True):
            answers.measurements[runtime.name] = measurement
            if measurement.fault and measurement.fault not in answers.faults:
                answers.faults.append(measurement.fault)


def are_comparable(pair: Pair, answers: Answers) -> bool:
    """Questions 2 and 3."""
    if fault := validity.invalid(pair):
        answers.faults.append(fault)
        answers.unjudged = "the result is invalid"
        return False
    if fault := interface.changed(pair):
        answers.faults.append(fault)
        required, optional = pair.before.required, pair.before.overridable
        needed = pair.after.required
        if any(name not in required or required[name] != type_ for name, type_ in needed.items()):
            answers.unjudged = "the two take different inputs"
            return False
        # An initializer that can no longer be overridden is an interface change, and not also a wrong result.
        frozen = optional.keys() - pair.after.inputs
        pair.feeds = [{name: array for name, array in feed.items() if name not in frozen} for feed in pair.feeds]
    return True


def _on_paper(pair: Pair, answers: Answers) -> equivalence.Equivalence | None:
    if not are_comparable(pair, answers):
        return None
    found = equivalence.compare(pair)
    answers.unjudged, answers.undefined, answers.elements = found.unjudged, found.undefined, found.elements
    if found.fault:
        answers.faults.insert(0, found.fault)
        return None
    return found
