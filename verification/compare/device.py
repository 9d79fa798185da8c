"""Question 5: do both models, run on a real provider, stay within the error bound around the float64 truth?"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ..model.model import Array, Feed, Model
from ..reference.bounded_tensor import Tensor, in_pieces, tensors_in_pieces
from ..reference.evaluator import CannotJudge, Evaluation
from ..reference.modes import ErrorBounded, NoOverflow, ValuesOnly
from ..runtimes.known_faults import KnownFault, Unrunnable
from ..runtimes.runtime import Execution, Failure, Job, Runtime
from .equivalence import Equivalence, compare
from .finding import Finding, Kind, symptom
from .pair import Pair
from .tolerance import BOUNDS, Outputs, alike

NO_KERNEL = "no kernel"
MAX_MASKED_SHARE = 0.9  # with a larger share of its elements masked, a run counts for nothing
# A provider leaves these to the CPU wherever they only handle shapes.
ADAPTERS = frozenset(
    {"Cast", "CastLike", "Constant", "Expand", "Identity", "Reshape", "Shape", "Transpose", "Unsqueeze"}
)
_SHAPE_WORK = ADAPTERS | {"Concat", "Gather", "If", "Loop", "Range", "Size", "Slice", "Squeeze"}


@dataclass
class Measurement:
    """`ratio` is the worst error over what it is allowed. `masked` is the share of elements that prove nothing."""

    not_run: str = ""
    fault: Finding | None = None
    ratio: float = 0.0
    masked: float = 0.0
    on_cpu: list[str] = field(default_factory=list)  # the operators that the provider left to the CPU
    feed: int = 0  # the one with the worst ratio
    failed: bool = False  # it did not load or run, although it has its kernels
    unsupported: bool = False  # it was not run because the runtime lacks the result's kernels, whatever the inputs


def measure(
    device: Runtime, judged: Sequence[tuple[Pair, Equivalence]], together: bool = True, lazy_original: bool = False
) -> list[Measurement]:
    """Whatever does not pass in a shared session is run again alone, and only that counts.

    `lazy_original` first runs the results without their originals, which can only widen what is allowed.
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
        modes[mode] = [_judge(device, *entry, original, result) for entry, original, result in runs]
    found = [_worst({mode: modes[mode][index] for mode in modes}) for index in range(len(judged))]
    suspects = [i for i, m in enumerate(found) if (together or lazy_original) and _is_suspect(m, lazy_original)]
    alone = iter(measure(device, [judged[i] for i in suspects], False) if suspects else ())
    return [next(alone) if i in suspects else measurement for i, measurement in enumerate(found)]


def _is_suspect(found: Measurement, lazy_original: bool) -> bool:
    if lazy_original and (found.unsupported or (found.fault and found.fault.known)):
        return False
    return bool(found.not_run or (found.fault and not found.fault.known))


def shows(device: Runtime, known: KnownFault) -> bool:
    """Whether the runtime still has this fault."""
    model, feed = known.shown_by()
    [run] = device.run([Job(model, [feed], device.modes[0])])
    truth = Evaluation(model, feed, NoOverflow()).outputs
    return bool(run.failure or compare_to_bound(Measurement(), [(truth, None)], [], run.outputs))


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
        return bool(found.fault and not found.fault.known), bool(found.not_run), bool(found.fault), found.ratio

    worst = modes[mode := max(modes, key=badness)]
    if worst.fault and not all(found.fault for found in modes.values()):
        worst.fault = replace(worst.fault, message=f"{worst.fault.message} Only with {mode}.")
    return worst


def _judge(device: Runtime, pair: Pair, equivalence: Equivalence, original: Execution, run: Execution) -> Measurement:
    if run.failure:
        return _known_refusal(device, pair, run) or failure(device, pair, original, run)
    here, on_cpu = ({node.operator for node in run.placement if node.on_device == side} for side in (True, False))
    result = Measurement(on_cpu=sorted(on_cpu))
    gained = {name.rpartition("::")[2] for name in pair.gained}
    tested = gained - _SHAPE_WORK or gained - ADAPTERS
    # An operator that appears on neither side was expanded into others, which must then all be on the provider.
    strayed = tested & on_cpu or (on_cpu - _SHAPE_WORK if tested - here or not here else None)
    if strayed or (on_cpu and not here):
        return replace(result, not_run=f"{', '.join(sorted(strayed or on_cpu))} fell back to the CPU", unsupported=True)
    if len(equivalence.truths) < len(pair.feeds):
        return replace(result, not_run=f"it runs, but {equivalence.unjudged}")
    if equivalence.by_itself:
        original = Execution()
    if problem := compare_to_bound(result, equivalence.truths, original.outputs, run.outputs):
        if literal := _with_stored_constants(pair, equivalence, original, run):
            return _unless_masked(replace(literal, on_cpu=result.on_cpu))
        if frozen := _without_overrides(device, pair, original, run):
            return frozen
        known = [fault for fault in device.known_faults if fault.operator in pair.after.operators and not fault.refuses]
        known += [fault for fault in device.fallback_faults if fault.operator.rpartition("::")[2] in on_cpu]
        for faults in [*([fault] for fault in known), *[known] * (len(known) > 1)]:
            if explained := _as_known(faults, pair, equivalence, original, run):
                message = f"On {device.name} {device.version}, {faults[0].cause}. {problem} It agrees with that fault."
                fault = Finding(Kind.KERNEL, message, faults[0].cause, device.name, known_in=faults[0].operator)
                return _unless_masked(replace(explained, fault=fault, on_cpu=result.on_cpu))
        # Without the float64 answer, the kernel cannot be told from the rewrite.
        result.fault = Finding(Kind.WRONG if equivalence.unjudged else Kind.KERNEL, problem, "numbers", device.name)
    return _unless_masked(result)


def _without_overrides(device: Runtime, pair: Pair, original: Execution, run: Execution) -> Measurement | None:
    """The result against the stored values, where the runtime ignores their overrides."""
    model, execution = (pair.after, run) if original.failure else (pair.before, original)
    if not (ignored := device.ignored_inputs(Job(model, pair.feeds), execution)):
        return None
    frozen = replace(pair, feeds=[{name: feed[name] for name in feed.keys() - ignored} for feed in pair.feeds])
    result = _judge(device, frozen, compare(frozen), original, run)
    if original.failure:  # so nothing says whether the rewrite brought that about
        result.not_run = "it ignores an overridden initializer, and does not run the original"
    return result


def _known_refusal(device: Runtime, pair: Pair, run: Execution) -> Measurement | None:
    for known in device.known_faults:
        if known.refuses and known.operator in pair.after.operators and pair.feeds:
            try:
                Evaluation(
                    pair.after, pair.feeds[0], ValuesOnly(), {**pair.definitions, known.operator: known.behaviour}
                )
            except Unrunnable:
                message = f"On {device.name} {device.version}, {known.cause}. The result {run.failure}: {run.reason}"
                return Measurement(
                    known.cause, Finding(Kind.KERNEL, message, known.cause, device.name, known.operator), failed=True
                )
            except CannotJudge:
                continue
    return None


def _with_stored_constants(
    pair: Pair, equivalence: Equivalence, original: Execution, run: Execution
) -> Measurement | None:
    """A result that spells an operator out may have a typed constant, which question 4 forgave and the device uses."""
    if equivalence.unjudged or equivalence.by_itself:
        return None
    truths = []
    for feed, (before, after) in zip(pair.feeds, equivalence.truths, strict=True):
        stored = Evaluation(pair.after, feed, ValuesOnly(), pair.definitions).outputs
        truths.append((before, after and {name: _moved(y, stored[name]) for name, y in after.items()}))
    return None if compare_to_bound(result := Measurement(), truths, original.outputs, run.outputs) else result


def _moved(judged: Tensor, stored: Tensor) -> Tensor:
    """No further than its own bound says that its constants can take it."""
    if not judged.unit or judged.shape != stored.shape:
        return judged
    with np.errstate(all="ignore"):
        near = np.abs(stored.value - judged.value) <= BOUNDS * judged.error
    return judged.like(np.where(near, stored.value, judged.value), judged.variance)


def _as_known(
    faults: list[KnownFault], pair: Pair, equivalence: Equivalence, original: Execution, run: Execution
) -> Measurement | None:
    """The result against what the kernels are known to compute, if that explains it."""
    definitions = {**pair.definitions, **{fault.operator: fault.behaviour for fault in faults}}
    deviant = (Evaluation(pair.after, feed, ErrorBounded(pair.irrationals), definitions) for feed in pair.feeds)
    truths = [(evaluation.outputs, evaluation.outputs) for evaluation in deviant]
    shifted = [_shifted(*entry) for entry in zip(original.outputs, equivalence.truths, truths, strict=False)]
    return None if compare_to_bound(result := Measurement(), truths, shifted, run.outputs) else result


def _unless_masked(result: Measurement) -> Measurement:
    if result.masked > MAX_MASKED_SHARE and not (result.fault and not result.fault.known):
        result.not_run = "nearly all elements are masked"
    return result


def _shifted(original: Feed, old: tuple[Outputs, object], new: tuple[Outputs, object]) -> Feed:
    """The original's results, with the same errors around another truth."""
    with np.errstate(all="ignore"):
        return {
            n: a - old[0][n].value + t.value if t.unit else a
            for n, t in new[0].items()
            if (a := original.get(n)) is not None
        }


def compare_to_bound(
    result: Measurement, truths: Sequence[tuple[Outputs, Outputs | None]], originals: list[Feed], found: list[Feed]
) -> str:
    """Fill in the ratio and the masked share, and describe the worst element if it is beyond its allowance."""
    problem, masked, total = "", 0, 0
    for index, (before, after) in enumerate(truths):
        for name in before.keys() & found[index].keys():
            truth, values = before[name], np.asarray(found[index][name])
            if values.shape != truth.shape:
                return f"Output {name!r} has shape {list(values.shape)}, not {list(truth.shape)}."
            if not values.size or values.dtype.kind in "OUS":
                continue
            original = originals[index].get(name) if originals else None
            runs = [values, original] if original is not None and original.shape == truth.shape else [values]
            peak, other = truth.peak, after[name] if after else truth
            for (start, tensors), (_, arrays) in zip(tensors_in_pieces(truth, other), in_pieces(*runs), strict=True):
                gap, allowed, mask = _errors(tensors[0], tensors[1], peak, *arrays)
                with np.errstate(all="ignore"):
                    ratios = np.where(mask | (gap == 0), 0, gap / allowed)
                masked, total = masked + int(mask.sum()), total + mask.size
                if (ratio := float(ratios[worst := ratios.argmax()])) > result.ratio:
                    result.ratio, result.feed = min(ratio, 1e30), index
                    if ratio > 1:
                        where = f"by {gap[worst]:.3g} at {list(map(int, np.unravel_index(start + worst, truth.shape)))}"
                        problem = f"Output {name!r} is off {where}; rounding allows {allowed[worst]:.2g}."
    result.masked = masked / total if total else 0.0
    return problem


def _errors(
    truth: Tensor, other: Tensor, peak: float, found: Array, original: Array | None = None
) -> tuple[Array, Array, Array]:
    def distance(array: Array) -> Array:
        gap = np.abs(array.astype(np.float64) - truth.value)
        return np.where(alike(array, truth.value), 0, np.where(np.isnan(gap), np.inf, gap))

    with np.errstate(all="ignore"):
        bound, own = truth.error, np.zeros(truth.shape)
        if original is not None:
            own = distance(original)
            # An overflow does no harm where a function saturates, as the tanh of a huge cube does.
            bound = np.where(np.isinf(bound) & (own == 0), truth.rounded(truth.value, 0.0).error, bound)
            bound = np.where((own == 0) & np.isinf(truth.value), 0, bound)
        # What question 4 forgave, such as a constant that was folded and rounded, is no fault of the device.
        forgiven = np.nan_to_num(np.abs(other.value.astype(np.float64) - truth.value), posinf=0)
        # Another formula may cancel where the original does not, as HardSwish does near −3.
        floor = peak * truth.unit.eps if truth.unit else 0
        allowed = 2 * own + BOUNDS * np.minimum(np.maximum(bound, floor), other.error) + forgiven
        gap, off = distance(found), np.isinf(bound) | np.isnan(truth.value) | (own > BOUNDS * bound)
        drowned = (allowed > (peak or np.inf)) & (gap <= allowed)
        return gap, allowed, off | drowned


def failure(device: Runtime, pair: Pair, original: Execution, run: Execution) -> Measurement:
    def fault(kind: Kind) -> Measurement:
        verb = Failure.LOAD if run.failure in (Failure.NO_KERNEL, Failure.NO_OPERATOR) else run.failure
        message = f"The result {verb} on {device.name}: {run.reason}"
        return Measurement(f"the result {verb}", Finding(kind, message, symptom(run.reason), device.name), failed=True)

    if run.failure == Failure.NO_KERNEL:
        promised = pair.target == device.name and not original.failure
        return fault(Kind.INVALID) if promised else Measurement(NO_KERNEL, unsupported=not original.failure)
    arbiter = device.arbiter()
    custom = any(name.rpartition("::")[0] not in ("", "com.microsoft") for name in pair.gained)
    if run.failure == Failure.NO_OPERATOR and (custom or original.failure or arbiter):
        return Measurement(f"{NO_KERNEL}: {run.reason}", unsupported=not original.failure)
    if original.failure and (original.failure != Failure.NO_KERNEL or run.failure in (Failure.RUN, Failure.CRASH)):
        return Measurement(f"the original fails too: {original.reason}")
    if not arbiter:
        return fault(Kind.INVALID)
    [elsewhere] = measure(arbiter, [(pair, Equivalence())])
    return Measurement("the result is invalid", elsewhere.fault, failed=True) if elsewhere.fault else fault(Kind.KERNEL)
