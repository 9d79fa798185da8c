"""Runs pairs on a real provider, and decides what came of each: a measurement, a finding, or "not run"."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ....model.index import Index
from ....model.model import Model
from ....reference.bounded_tensor import Tensor
from ....reference.evaluator import Evaluation
from ....reference.modes import ValuesOnly
from ....runtimes.runtime import Execution, Failure, Job, Runtime
from ...finding import Finding, Kind, Measure, differing, gist, rejected_operators
from ...pair import Pair
from .device_bound import Accuracy, compare_to_bound
from .equivalence import Equivalence, compare
from .known_deviations import known_deviation, known_refusal
from .tolerance import BOUNDS

NO_KERNEL = "no kernel"
MAX_MASKED_SHARE = 0.9  # with more, the few elements that are left are likely the ones that any kernel gets right
# A provider leaves these to the CPU wherever they only handle shapes.
ADAPTERS = frozenset(
    {"Cast", "CastLike", "Constant", "Expand", "Identity", "Reshape", "Shape", "Transpose", "Unsqueeze"}
)
_SHAPE_WORK = ADAPTERS | {"Concat", "Gather", "If", "Loop", "Range", "Size", "Slice", "Squeeze"}


@dataclass
class Measurement:
    """`ratio` is the worst error over what it is allowed. `masked` is the share of elements that prove nothing."""

    not_run: str = ""  # the reason
    finding: Finding | None = None
    ratio: float = 0.0
    masked: float = 0.0
    feed_index: int = 0  # of the worst ratio
    on_cpu: list[str] = field(default_factory=list)  # the operators that the provider left to the CPU
    failed: bool = False  # it did not load or run, although it has its kernels
    # The provider runs the original, but the result's new nodes have no kernel there, or only one on the CPU.
    no_kernel: bool = False
    fell_back: bool = False

    @property
    def unsupported(self) -> bool:
        return self.no_kernel or self.fell_back

    @property
    def is_faulty(self) -> bool:
        return bool(self.finding and not self.finding.known)

    def joined(self, other: "Measurement") -> "Measurement":
        """The two as parts of one model, which has run only if both have."""
        first = other if other.not_run and not self.not_run else self
        on_cpu, masked = sorted({*self.on_cpu, *other.on_cpu}), max(self.masked, other.masked)
        return replace(first, ratio=max(self.ratio, other.ratio), masked=masked, on_cpu=on_cpu)


def measure(
    device: Runtime, judged: Sequence[tuple[Pair, Equivalence]], together: bool = True, lazy_original: bool = False
) -> list[Measurement]:
    """Run each pair in each of the device's session modes, and keep the worst.

    Three short cuts can only pass a pair: sharing a session, keeping a device, and leaving out the original, which can
    only widen what is allowed. Whatever does not pass with them is run again without, and only that counts.
    """
    together = together and len(judged) > 1 and device.shares_sessions
    modes = {}
    originals = [Execution(Failure.LOAD, "it was not tried")] * len(judged) if lazy_original else []
    for mode in device.modes:
        # An original's faults in a further mode matter only to a suspect.
        befores = [] if (together or lazy_original) and originals else [(pair, pair.before) for pair, _ in judged]
        done = _run(device, befores + [(pair, pair.after) for pair, _ in judged], mode, together)
        originals, results = done[: len(befores)] or originals, done[len(befores) :]
        runs = zip(judged, originals, results, strict=True)
        modes[mode] = [_measured(device, *entry, original, result) for entry, original, result in runs]
    found = [_worst({mode: modes[mode][index] for mode in modes}) for index in range(len(judged))]
    suspects = [i for i, each in enumerate(found) if _is_suspect(device, each, together, lazy_original)]
    alone = iter(measure(device.isolated(), [judged[i] for i in suspects], False) if suspects else ())
    return [next(alone) if i in suspects else measurement for i, measurement in enumerate(found)]


def _is_suspect(device: Runtime, found: Measurement, together: bool, lazy_original: bool) -> bool:
    if not (together or lazy_original):
        return device.isolated() is not device and (found.is_faulty or found.masked > MAX_MASKED_SHARE)
    if lazy_original and (found.unsupported or (found.finding and found.finding.known)):
        return False
    return bool(found.not_run or found.is_faulty)


def _run(device: Runtime, models: list[tuple[Pair, Model]], mode: str, together: bool) -> list[Execution]:
    # A user's own file is given its chance.
    spared = ["" if m.path or not device.rejects(pair.before) else device.rejects(m) for pair, m in models]
    jobs = [
        Job(m, [*map(m.accepted, pair.feeds)], mode) for (pair, m), why in zip(models, spared, strict=True) if not why
    ]
    done = iter(device.run_together(jobs) if together else device.run(jobs))
    return [Execution(Failure.LOAD, why) if why else next(done) for why in spared]


def _worst(modes: dict[str, Measurement]) -> Measurement:
    def badness(mode: str) -> tuple[bool, bool, bool, float]:
        found = modes[mode]
        return found.is_faulty, bool(found.not_run), bool(found.finding), found.ratio

    worst = modes[mode := max(modes, key=badness)]
    if worst.finding and not all(found.finding for found in modes.values()):
        worst.finding = replace(worst.finding, session_mode=mode)
    return worst


def _measured(device: Runtime, pair: Pair, truth: Equivalence, original: Execution, run: Execution) -> Measurement:
    if run.failure:
        return refused(device, pair, run) or failure(device, pair, original, run)
    on_cpu = sorted({node.operator for node in run.placement if not node.on_device})
    if strayed := _strayed(pair, run):
        return Measurement(f"{', '.join(sorted(strayed))} fell back to the CPU", on_cpu=on_cpu, fell_back=True)
    if len(truth.truths) < len(pair.feeds):
        return Measurement(f"it runs, but {truth.unjudged}", on_cpu=on_cpu)
    if truth.by_itself:
        original = Execution()
    accuracy, finding = compare_to_bound(truth.truths, run.outputs, original.outputs), None
    if difference := accuracy.difference:
        if literal := _with_stored_constants(pair, truth, original, run):
            accuracy = literal
        elif difference.measure == Measure.SHAPE and (whim := device.known_whim(Job(pair.after, pair.feeds))):
            return Measurement(whim, on_cpu=on_cpu)
        elif frozen := _without_overrides(device, pair, original, run):
            return frozen
        elif explained := known_deviation(device, pair, on_cpu, truth.truths, run.outputs, original.outputs):
            known, accuracy = explained
            finding = Finding(Kind.KERNEL, known.cause, "", difference, runtime=device.name, known_in=known.operator)
        else:  # without the float64 answer, the kernel cannot be told from the rewrite
            finding = differing(difference, Kind.WRONG if truth.unjudged else Kind.KERNEL, device.name)
    result = Measurement("", finding, accuracy.ratio, accuracy.masked, accuracy.feed_index, on_cpu)
    if result.masked > MAX_MASKED_SHARE and not result.is_faulty:
        result.not_run = "nearly all elements are masked"
    return result


def _strayed(pair: Pair, run: Execution) -> set[str]:
    """The operators that had to run on the device for the run to count, and ran on the CPU."""
    here, on_cpu = ({node.operator for node in run.placement if node.on_device == side} for side in (True, False))
    gained = {name.rpartition("::")[2] for name in pair.gained}
    if here and on_cpu - _SHAPE_WORK:  # arithmetic on sizes belongs there too
        index = Index(pair.after)
        on_sizes = Counter(node.op_type for node in index.nodes if not index.is_computing(node))
        left = Counter(node.operator for node in run.placement if not node.on_device) - on_sizes
        on_cpu, gained = on_cpu & left.keys(), gained - (on_cpu - left.keys())
    tested = gained - _SHAPE_WORK or gained - ADAPTERS
    if not here or tested & on_cpu:
        return tested & on_cpu or on_cpu - _SHAPE_WORK or on_cpu
    # An operator that appears on neither side was expanded into others, which must then all be on the provider.
    return on_cpu - _SHAPE_WORK if tested - here else set()


def _without_overrides(device: Runtime, pair: Pair, original: Execution, run: Execution) -> Measurement | None:
    """The result against the stored values, where the runtime ignores their overrides."""
    model, execution = (pair.after, run) if original.failure else (pair.before, original)
    if not (ignored := device.ignored_inputs(Job(model, [*map(model.accepted, pair.feeds)]), execution)):
        return None
    feeds = [{name: feed[name] for name in feed.keys() - ignored} for feed in pair.feeds]
    frozen = replace(pair, feeds=feeds, probes=())
    result = _measured(device, frozen, compare(frozen), original, run)
    if original.failure:  # so nothing says whether the rewrite brought that about
        result.not_run = "it ignores an overridden initializer, and does not run the original"
    return result


def _with_stored_constants(pair: Pair, truth: Equivalence, original: Execution, run: Execution) -> Accuracy | None:
    """The result against its constants as they are stored. Float64 took a truncated one for the exact number."""
    if truth.unjudged or truth.by_itself:
        return None
    truths = []
    for feed, (before, after) in zip(pair.feeds, truth.truths, strict=True):
        stored = Evaluation(pair.after, feed, ValuesOnly(), pair.terms.definitions).outputs
        truths.append((before, after and {name: _moved(y, stored[name]) for name, y in after.items()}))
    accuracy = compare_to_bound(truths, run.outputs, original.outputs)
    return None if accuracy.difference else accuracy


def _moved(judged: Tensor, stored: Tensor) -> Tensor:
    """`judged`, with the values of `stored` where those lie within its own bound."""
    if not judged.unit or judged.shape != stored.shape:
        return judged
    with np.errstate(all="ignore"):
        near = np.abs(stored.value - judged.value) <= BOUNDS * judged.error
    return judged.like(np.where(near, stored.value, judged.value), judged.variance)


def refused(device: Runtime, pair: Pair, run: Execution) -> Measurement | None:
    if not (known := known_refusal(device, pair)):
        return None
    finding = replace(_failing(Kind.KERNEL, device, run), cause=known.cause, known_in=known.operator)
    return Measurement(known.cause, finding, failed=True)


def _failing(kind: Kind, device: Runtime, run: Execution) -> Finding:
    how = Failure.LOAD if run.failure in (Failure.NO_KERNEL, Failure.NO_OPERATOR) else run.failure
    statement, operators = f"The result {how} on {device.name}: {run.reason}", rejected_operators(run.reason)
    return Finding(kind, gist(run.reason), statement, operators=operators, runtime=device.name, failure=how)


def failure(device: Runtime, pair: Pair, original: Execution, run: Execution) -> Measurement:
    """Decide who is to blame for a result that does not load or run: the rewrite, the device, or nobody."""

    def blamed(kind: Kind) -> Measurement:
        finding = _failing(kind, device, run)
        return Measurement(f"the result {finding.failure}", finding, failed=True)

    if run.failure == Failure.NO_KERNEL:
        promised = pair.terms.target == device.name and not original.failure
        named = [
            name for name in pair.after.operators if re.search(rf"\b{re.escape(name.split(':')[-1])}\b", run.reason)
        ]
        reason = (
            f"{NO_KERNEL} for {min(named, key=lambda name: run.reason.index(name.split(':')[-1]))}"
            if named
            else NO_KERNEL
        )
        return blamed(Kind.INVALID) if promised else Measurement(reason, no_kernel=not original.failure)
    arbiter = device.arbiter()
    custom = any(name.rpartition("::")[0] not in ("", "com.microsoft") for name in pair.gained)
    if run.failure == Failure.NO_OPERATOR and (custom or original.failure or arbiter):
        return Measurement(f"{NO_KERNEL}: {run.reason}", no_kernel=not original.failure)
    if original.failure and (original.failure != Failure.NO_KERNEL or run.failure in (Failure.RUN, Failure.CRASH)):
        return Measurement(f"the original fails too: {original.reason}")
    if not arbiter:
        return blamed(Kind.INVALID)
    [elsewhere] = measure(arbiter, [(pair, Equivalence())])
    return (
        Measurement("the result is invalid", elsewhere.finding, failed=True)
        if elsewhere.finding
        else blamed(Kind.KERNEL)
    )
