"""Whether a documented fault of a runtime explains what it did."""

from collections.abc import Sequence

import numpy as np

from ....model.model import Feed
from ....reference.evaluator import Evaluation
from ....reference.modes import ErrorBounded, NoOverflow, ValuesOnly
from ....reference.operation import CannotJudge
from ....runtimes.known_faults import KnownFault, Unrunnable
from ....runtimes.runtime import Job, Runtime
from ...pair import Pair
from .device_bound import Accuracy, Truths, compare_to_bound
from .tolerance import Outputs


def shows(device: Runtime, known: KnownFault) -> bool:
    """Whether the runtime still has this fault."""
    model, feed = known.shown_by()
    [run] = device.run([Job(model, [feed], device.modes[0])])
    truth = Evaluation(model, feed, NoOverflow()).outputs
    return bool(run.failure or compare_to_bound([(truth, None)], run.outputs).difference)


def known_refusal(device: Runtime, pair: Pair) -> KnownFault | None:
    """The documented fault for which a kernel does not take the result's operands."""
    for known in device.known_faults:
        if known.refuses and known.operator in pair.after.operators:
            definitions = {**pair.terms.definitions, known.operator: known.behaviour}
            try:
                for feed in pair.feeds:
                    Evaluation(pair.after, feed, ValuesOnly(), definitions)
            except Unrunnable:
                return known
            except CannotJudge:
                continue
    return None


def known_deviation(
    device: Runtime, pair: Pair, on_cpu: Sequence[str], truths: Truths, found: Sequence[Feed], originals: Sequence[Feed]
) -> tuple[KnownFault, Accuracy] | None:
    """The documented fault whose numbers the outputs agree with, and how well. Each is tried alone, and then all."""
    known = [fault for fault in device.known_faults if fault.operator in pair.after.operators and not fault.refuses]
    known += [fault for fault in device.fallback_faults if fault.operator.rpartition("::")[2] in on_cpu]
    trials = [[fault] for fault in known]
    if len(known) > 1:
        trials.append(known)
    for faults in trials:
        definitions = {**pair.terms.definitions, **{fault.operator: fault.behaviour for fault in faults}}
        mode = ErrorBounded(pair.irrationals)
        deviant = [Evaluation(pair.after, feed, mode, definitions).outputs for feed in pair.feeds]
        shifted = [_shifted(run, old, new) for run, (old, _), new in zip(originals, truths, deviant, strict=False)]
        if not (accuracy := compare_to_bound([(new, new) for new in deviant], found, shifted)).difference:
            return faults[0], accuracy
    return None


def _shifted(original: Feed, old: Outputs, new: Outputs) -> Feed:
    """The original's results, with the same errors around another truth."""
    with np.errstate(all="ignore"):
        return {
            name: original[name] - old[name].value + truth.value
            if truth.unit and original[name].shape == truth.shape
            else original[name]
            for name, truth in new.items()
            if name in original
        }
