"""Question 5: do both models, run on a real provider, stay within the error bound around the float64 truth?"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from . import interface
from .findings import Fault, Kind
from .meaning import BOUNDS, Meaning, Outputs, compare
from .pair import Model, Pair
from .reference.evaluator import Evaluation
from .reference.reading import Reading
from .reference.registry import OPERATORS
from .reference.tensor import Array, Tensor
from .runtimes.packing import run_packed
from .runtimes.runtime import Feed, Job, Run, Runtime, runtime
from .validity import symptom

ERF_FORM = "FastGelu computes the erf form"
MOST = 0.9  # with a larger share of its elements masked, a run counts for nothing
# A provider leaves these to the CPU wherever they only handle shapes.
ADAPTERS = frozenset(
    {"Cast", "CastLike", "Constant", "Expand", "Identity", "Reshape", "Shape", "Transpose", "Unsqueeze"}
)
_SHAPE_WORK = ADAPTERS | {"Concat", "Gather", "If", "Loop", "Size", "Slice", "Squeeze"}


@dataclass
class Measurement:
    """`ratio` is the worst error over what it is allowed. `masked` is the share of elements that prove nothing."""

    not_run: str = ""
    fault: Fault | None = None
    ratio: float = 0.0
    masked: float = 0.0
    on_cpu: list[str] = field(default_factory=list)  # the operators that the provider left to the CPU


def measure(device: Runtime, judged: Sequence[tuple[Pair, Meaning]], packed: bool = True) -> list[Measurement]:
    """Whatever does not pass in a packed session is run again alone, and only that counts."""
    packed = packed and len(judged) > 1 and device.name == "directml"
    modes = []
    originals: list[Run] = []
    for mode in device.graph_fusion_modes:
        # Compiling a long graph is slow, and an original's faults in that mode matter only to a suspect.
        befores = [] if packed and originals else [(pair, pair.before) for pair, _ in judged]
        done = _run(device, befores + [(pair, pair.after) for pair, _ in judged], mode, packed)
        originals, results = done[: len(befores)] or originals, done[len(befores) :]
        modes.append([_judge(device, *entry, *runs) for entry, *runs in zip(judged, originals, results, strict=True)])
    found = [_worst(list(measurements)) for measurements in zip(*modes, strict=True)]
    suspects = [i for i, m in enumerate(found) if packed and (m.not_run or (m.fault and not m.fault.known))]
    alone = iter(measure(device, [judged[i] for i in suspects], False) if suspects else ())
    return [next(alone) if i in suspects else measurement for i, measurement in enumerate(found)]


def _run(device: Runtime, models: list[tuple[Pair, Model]], graph_fusion: bool, packed: bool) -> list[Run]:
    # Each such failure would cost a restart. A user's own file is given its chance.
    spared = [
        device.name == "directml" and not m.path and m.has_allowzero and pair.before.has_allowzero for pair, m in models
    ]
    items = [(m, list(map(m.accepted, pair.feeds))) for (pair, m), skip in zip(models, spared, strict=True) if not skip]
    if packed:
        runs = iter(run_packed(device, [(model.proto, feeds) for model, feeds in items], graph_fusion))
    else:
        runs = iter(device.run([Job(model.for_runtime(), feeds, graph_fusion) for model, feeds in items]))
    return [Run("load", "DirectML rejects a Reshape with allowzero") if skip else next(runs) for skip in spared]


def _worst(modes: list[Measurement]) -> Measurement:
    worst = max(modes, key=lambda m: (bool(m.fault and not m.fault.known), bool(m.not_run), bool(m.fault), m.ratio))
    if worst.fault and not all(mode.fault for mode in modes):
        state = "on" if worst is modes[-1] else "off"
        worst.fault = replace(worst.fault, message=f"{worst.fault.message} Only with graph fusion {state}.")
    return worst


def _judge(device: Runtime, pair: Pair, meaning: Meaning, original: Run, run: Run) -> Measurement:
    if run.error:
        return _failure(device, pair, original, run)
    here, on_cpu = ({op for on_device, _, op in run.placement if on_device == side} for side in (True, False))
    result = Measurement(on_cpu=sorted(on_cpu))
    tested = {name.rpartition("::")[2] for name in pair.gained} - ADAPTERS
    # An operator that appears on neither side was expanded into others, which must then all be on the provider.
    strayed = tested & on_cpu or (on_cpu - _SHAPE_WORK if tested - here or not here else None)
    if strayed or (on_cpu and not here):
        return replace(result, not_run=f"{', '.join(sorted(strayed or on_cpu))} fell back to the CPU")
    if len(meaning.truths) < len(pair.feeds):
        return replace(result, not_run=f"it runs, but {meaning.unjudged}")
    problem = _hold(result, meaning.truths, original.outputs, run.outputs)
    if problem and device.name == "directml" and (frozen := _as_frozen(device, pair, original)):
        return _judge(device, frozen, compare(frozen), original, run)
    if problem and device.name == "directml" and "com.microsoft::FastGelu" in pair.after.operators:
        truths = [(erf_form := _with_erf_form(pair, feed), erf_form) for feed in pair.feeds]
        shifted = [_shifted(*entry) for entry in zip(original.outputs, meaning.truths, truths, strict=False)]
        if not _hold(as_erf := Measurement(on_cpu=result.on_cpu), truths, shifted, run.outputs):
            message = f"DirectML's {ERF_FORM}. {problem} It agrees with the erf form."
            as_erf.fault = Fault(Kind.KERNEL, message, ERF_FORM, device.name, known=True)
            return _unless_masked(as_erf)
    if problem:  # without the float64 answer, the kernel cannot be told from the rewrite
        result.fault = Fault(Kind.WRONG if meaning.unjudged else Kind.KERNEL, problem, "numbers", device.name)
    return _unless_masked(result)


def _as_frozen(device: Runtime, pair: Pair, original: Run) -> Pair | None:
    """The pair without its overrides, if DirectML's graph fusion ignored them in the original too."""
    optional = interface.inputs(pair.before.proto)[1].keys()
    if original.error or not any(optional & feed.keys() for feed in pair.feeds):
        return None
    frozen = replace(pair, feeds=[{name: feed[name] for name in feed.keys() - optional} for feed in pair.feeds])
    [again] = _run(device, [(frozen, pair.before)], graph_fusion=True, packed=False)
    outputs = zip(original.outputs, again.outputs, strict=False)
    same = all(np.asarray(a[name]).tobytes() == np.asarray(b[name]).tobytes() for a, b in outputs for name in a)
    return frozen if same and not again.error else None


def _unless_masked(result: Measurement) -> Measurement:
    if result.masked > MOST and not (result.fault and not result.fault.known):
        result.not_run = "nearly all elements are masked"
    return result


def _with_erf_form(pair: Pair, feed: Feed) -> Outputs:
    definitions = OPERATORS | {"com.microsoft::FastGelu": OPERATORS["com.microsoft::Gelu"]}
    return Evaluation(pair.after.proto, feed, Reading(pair.irrationals, pair.after.folder), None, definitions).outputs


def _shifted(original: Feed, old: tuple[Outputs, object], new: tuple[Outputs, object]) -> Feed:
    """The original's results, with the same errors around another truth."""
    with np.errstate(all="ignore"):
        return {
            n: a - old[0][n].value + t.value if t.unit else a
            for n, t in new[0].items()
            if (a := original.get(n)) is not None
        }


def _hold(
    result: Measurement, truths: Sequence[tuple[Outputs, Outputs | None]], originals: list[Feed], found: list[Feed]
) -> str:
    """Fill in the ratio and the masked share, and describe the worst element if it is beyond its allowance."""
    problem, masked, total = "", 0, 0
    for index, (before, after) in enumerate(truths):
        for name in before.keys() & found[index].keys():
            truth, values = before[name], np.asarray(found[index][name])
            if values.shape != truth.shape:
                return f"Output {name!r} has shape {list(values.shape)}, not {list(truth.shape)}."
            if not values.size or values.dtype.kind not in "biuf":
                continue
            original = originals[index].get(name) if originals else None
            gap, allowed, mask = _errors(truth, after[name] if after else truth, original, values)
            with np.errstate(all="ignore"):
                ratios = np.where(mask | (gap == 0), 0, gap / allowed)
            masked, total = masked + int(mask.sum()), total + mask.size
            if (ratio := float(ratios.max())) > result.ratio:
                result.ratio, worst = min(ratio, 1e30), np.unravel_index(ratios.argmax(), ratios.shape)
                if ratio > 1:
                    place = list(map(int, worst))
                    problem = (
                        f"Output {name!r} is off by {gap[worst]:.3g} at {place}; rounding allows {allowed[worst]:.2g}."
                    )
    result.masked = masked / total if total else 0.0
    return problem


def _errors(truth: Tensor, other: Tensor, original: Array | None, found: Array) -> tuple[Array, Array, Array]:
    def distance(array: Array) -> Array:
        gap = np.abs(array.astype(np.float64) - truth.value)
        return np.where(array == truth.value, 0, np.where(np.isnan(gap), np.inf, gap))

    with np.errstate(all="ignore"):
        bound, own = truth.error, np.zeros(truth.shape)
        if original is not None and original.shape == truth.shape:
            own = distance(original)
            # An overflow does no harm where a function saturates, as the tanh of a huge cube does.
            bound = np.where(np.isinf(bound) & (own == 0), truth.rounded(truth.value, 0.0).error, bound)
        # What question 4 forgave, such as a constant that was folded and rounded, is no fault of the device.
        forgiven = np.nan_to_num(np.abs(other.value.astype(np.float64) - truth.value), posinf=0)
        allowed = 2 * own + BOUNDS * np.minimum(bound, other.error) + forgiven
        gap, off = distance(found), np.isinf(bound) | np.isnan(truth.value) | (own > BOUNDS * bound)
        drowned = (allowed > (truth.peak or np.inf)) & (gap <= allowed)
        return gap, allowed, off | drowned


def _failure(device: Runtime, pair: Pair, original: Run, run: Run) -> Measurement:
    def fault(kind: Kind) -> Measurement:
        verb = {"load": "does not load", "run": "fails to run"}.get(run.stage, "brings down the runtime")
        message = f"The result {verb} on {device.name}: {run.reason}"
        return Measurement(f"the result {verb}", Fault(kind, message, symptom(run.reason), device.name))

    if run.lacks_kernel:
        return fault(Kind.INVALID) if pair.target == device.name and not original.error else Measurement("no kernel")
    custom = any(name.rpartition("::")[0] not in ("", "com.microsoft") for name in pair.gained)
    if run.lacks_operator and (custom or original.error or device.name != "cpu"):
        return Measurement(f"no kernel: {run.reason}")
    if original.error and (not original.lacks_kernel or run.stage != "load"):
        return Measurement(f"the original fails too: {original.reason}")
    if device.name == "cpu":
        return fault(Kind.INVALID)
    [on_cpu] = measure(runtime("cpu"), [(pair, Meaning())])
    return Measurement("the result is invalid", on_cpu.fault) if on_cpu.fault else fault(Kind.KERNEL)
