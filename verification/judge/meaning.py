"""Question 4: do both models compute the same, in float64?"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from ..model.model import Array, Feed, Model
from ..model.walking import all_nodes, qualified
from ..reference.evaluator import Broken, Evaluation, TooLong, Unknown, signature
from ..reference.operators import FUSED
from ..reference.reading import Forgiving, Reading
from ..reference.tensor import FLOAT64_NOISE, Tensor
from .faults import Fault, Kind, symptom
from .pair import Pair

Outputs = dict[str, Tensor]
BOUNDS = 4  # a right result lies within this many error bounds of the truth


@dataclass
class Meaning:
    """`truths` holds, for each feed, the original's outputs and, where they could be computed, the result's."""

    fault: Fault | None = None
    unjudged: str = ""
    truths: list[tuple[Outputs, Outputs | None]] = field(default_factory=list)
    elements: int = 0  # that were compared
    undefined: bool = False  # whether `unjudged` is for want of an operator's definition, and so holds for any input
    feed: Feed = field(default_factory=dict)  # the one that shows the fault


def compare(pair: Pair) -> Meaning:
    meaning = Meaning()
    for feed in pair.feeds:
        try:
            before = Evaluation(pair.before, feed, Reading(pair.irrationals))
        except (Broken, Unknown) as error:
            return Meaning(unjudged=f"the original cannot be evaluated: {error}")
        after = None
        try:
            after = Evaluation(pair.after, feed, Reading(pair.irrationals))
            unknown = [*after.unknown, *before.unknown]
            if unknown:
                meaning.unjudged, meaning.undefined = f"the reference does not know {qualified(unknown[0])}", True
            if Counter(map(signature, before.unknown)) == Counter(map(signature, after.unknown)):
                meaning.fault = _difference(pair, feed, before, after)
        except Unknown as error:
            meaning.unjudged = str(error)
        except TooLong as error:
            if pair.after.path:
                raise
            meaning.fault = Fault(Kind.TIMEOUT, f"In the result, {error}.", "endless Loop")
        except Broken as error:
            if not before.unknown:
                meaning.fault = Fault(Kind.INVALID, f"In the result, {error}.", symptom(str(error)))
        if meaning.fault:
            return Meaning(meaning.fault, feed=feed)
        if not before.unknown:
            meaning.truths.append((before.outputs, after.outputs if after and not after.unknown else None))
        meaning.elements += sum(int((t.value == t.value).sum()) for t in before.outputs.values())
    if not meaning.elements:
        meaning.unjudged = "the original gives only NaN, or nothing, on these inputs"
    return meaning


def forgiving(pair: Pair, before: Reading, after: Reading) -> Iterator[tuple[Forgiving, Forgiving]]:
    """The readings under which the two may agree, the most forgiving last."""
    old, new = (_casts(model) for model in (pair.before, pair.after))
    # A fusion may take in a site's Casts, and a provider that lacks float16 kernels wraps each node in some.
    may_absorb = new - old or (old and pair.gained.keys() & FUSED)
    for absorbed, literal in product((False, True) if may_absorb else (False,), (False, True)):
        yield (Forgiving(before, after, False, absorbed, literal), Forgiving(after, before, True, absorbed, literal))


def _casts(model: Model) -> set[str]:
    return {node.output[0] for node in all_nodes(model.proto) if node.op_type in ("Cast", "CastLike")}


def _difference(pair: Pair, feed: Feed, before: Evaluation, after: Evaluation) -> Fault | None:
    """Most pairs agree to float64's own noise. For the others, what may be forgiven is worked out."""
    scale = 4 * FLOAT64_NOISE / before.reading.coarsest

    def noise(a: Tensor, b: Tensor) -> Array:
        return np.asarray(np.minimum(np.nan_to_num(np.minimum(a.error, b.error), posinf=0), a.peak) * scale)

    if scale < 1e-4 and not _first(before.outputs, after.outputs, noise):
        return None
    fault = None
    for old, new in forgiving(pair, before.reading, after.reading):
        expected, found = Evaluation(pair.before, feed, old).outputs, Evaluation(pair.after, feed, new).outputs
        if not (fault := _first(expected, found, forgiven)):
            if _first(expected, found, _gross):
                raise Unknown("the results lie far apart, but rounding could explain any result")
            # Casts that moved may round elsewhere, but no more than the original's own types do.
            return _first(before.outputs, after.outputs, lambda a, _: BOUNDS * a.error) if old.absorbed else None
    return fault


def forgiven(a: Tensor, b: Tensor) -> Array:
    """A result that is itself unbounded must not widen what it is allowed."""
    return np.asarray(2 * np.hypot(a.error, np.nan_to_num(b.error, posinf=0)))


def _gross(a: Tensor, _: Tensor) -> Array:
    return np.full(a.shape, a.peak / 8 or np.inf)


def _first(before: Outputs, after: Outputs, tolerance: Callable[[Tensor, Tensor], Array]) -> Fault | None:
    for name, expected in before.items():
        if name in after and (how := differs(expected, after[name], tolerance)):
            return Fault(Kind.WRONG, f"Output {name!r} {how}.", "shape" if "shape" in how[:10] else "numbers")
    return None


def differs(expected: Tensor, found: Tensor, tolerance: Callable[[Tensor, Tensor], Array]) -> str:
    if expected.shape != found.shape:
        return f"has shape {list(found.shape)}, not {list(expected.shape)}"
    if np.array_equal(expected.value, found.value):
        return ""
    if {expected.value.dtype.kind, found.value.dtype.kind} - set("biuf"):
        return "holds other values"
    with np.errstate(all="ignore"):
        allowed = tolerance(expected, found)
        gap = np.abs(found.value - expected.value.astype(np.float64))
        agree = (gap <= allowed) | (found.value == expected.value) | np.isnan(expected.value) | np.isinf(allowed)
        if not expected.unit:
            agree &= (gap > 0) | (found.value == expected.value)  # large integers that float64 cannot tell apart
    if agree.all():
        return ""
    worst = np.unravel_index(np.where(agree, -1, np.nan_to_num(gap, nan=np.inf)).argmax(), gap.shape)
    return f"differs by {gap[worst]:.3g} at {list(map(int, worst))}; rounding allows {allowed[worst]:.2g}"
