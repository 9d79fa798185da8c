"""Compares two models in float64 on one input, and works out how far they may differ.

Both are first evaluated with their error bounds. If the values agree to float64's noise, which is the usual case, the
formulas are the same. Otherwise both are evaluated again in a tolerant mode, whose error is only what a rewrite may
change: the rounding of the constants that it folded, and Casts that it moved. A difference beyond that is a fault,
however narrow the type. Last, a result that has the same formula must not compute it much worse in its own types.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import product

import numpy as np

from ....base.dtypes import is_float
from ....model.model import Array, Feed, Model
from ....model.traverse import all_nodes
from ....reference.bounded_tensor import FLOAT64_NOISE, PIECE, Tensor, precision, tensors_in_pieces
from ....reference.evaluator import Evaluation, signature
from ....reference.kinds import StepListener, watched_by
from ....reference.modes import ErrorBounded, Mode, OverflowDetector, Perturbed, RoundedPerNode, ValuesOnly, WhereExact
from ....reference.operation import CannotJudge
from ....reference.registry import FUSED
from ....reference.tolerant_modes import FOLDING_EPS, CalibratedLossTolerance, Change, FoldingTolerance, LossTolerance
from ...finding import Difference, Measure
from ...pair import Pair
from ...prepare.inputs.roles import has_fixed_scales
from .exact_ties import differ_at_a_tie
from .gaps import FAR_SHARE, alike, gross_loss, loss

Outputs = dict[str, Tensor]
Tolerance = Callable[[str, Tensor, Tensor], Array]  # from an output's name, and what is expected and found

BOUNDS = 4  # errors add in squares, so a bound is like a deviation, and a right result lies within four
HALF = np.dtype(np.float16)
WHOLE_BY_CHANCE = 1 / 4  # so coarse a last place often makes a rounded constant whole
FEW_DIGITS = 12  # half of float32's
CUT_SHORT = 0.01  # of the largest value, which is 500 times what such a constant may be off
LAST_DIGITS = 16  # ulps; more than any folding is forgiven
FEW_ELEMENTS = 16  # so few may cancel to nearly nothing, and then any loss is large
FAR_ULPS, MANY_ELEMENTS = 2**10, 0.01  # no rounding is believed to explain so many ulps in this share of the elements


class Comparison:
    def __init__(self, pair: Pair, feed: Feed, before: Evaluation, is_probe: bool = False) -> None:
        self.pair, self.terms, self.feed, self.before = pair, pair.terms, feed, before
        self.after = self._run(pair.after, ErrorBounded(pair.irrationals))
        self.loss = 0.0
        self.may_saturate = is_probe and pair.terms.lossy and has_fixed_scales(pair.after)

    def difference(self) -> Difference | None:
        """The first output that is off by more than is allowed. Raises CannotJudge."""
        if Counter(map(signature, self.before.unknown)) != Counter(map(signature, self.after.unknown)):
            return None
        borrowed = self.before.borrowed or self.after.borrowed  # a kernel's own rounding is then in the values
        agree = not self._first(self._slack) if borrowed else self._agree_to_noise()
        if not agree and (found := self._beyond_tolerance()):
            self._require_a_model_of_the_loss()
            if self._scores_pass_the_fill():
                raise CannotJudge("the original's scores overflow float16, so its mask hides nothing")
            return found
        found = self._lost() if self.terms.lossy else self._computed_badly()
        return found and replace(found, in_own_types=True)

    def _require_a_model_of_the_loss(self) -> None:
        """A kernel that stands in for a quantized operator does not say how much its format may lose."""
        quantized = [name for name in self.after.borrowed - self.before.borrowed if re.search("::Q[A-Z]|Quant", name)]
        if self.terms.lossy and quantized and not self._lost():
            raise CannotJudge(f"the reference does not know how much {min(quantized)} may lose")

    def _run(self, model: Model, mode: Mode) -> Evaluation:
        return Evaluation(model, self.feed, mode, self.terms.definitions)

    def _agree_to_noise(self) -> bool:
        """Whether they differ by no more than float64 rounds. Its bound is the types' own, scaled down."""
        scale = BOUNDS * FLOAT64_NOISE / self.before.mode.coarsest

        def agree(a: Tensor, b: Tensor) -> bool:
            if a.value.size <= PIECE and not np.count_nonzero(a.value != b.value):
                return True
            peak = None
            for _, (x, y) in tensors_in_pieces(a, b):
                if not (same := alike(x.value, y.value)).all():
                    if a.unit is None:
                        return False
                    error, peak = np.minimum(x.error, y.error), a.peak if peak is None else peak
                    noise = np.minimum(np.where(error < np.inf, error, 0), peak) * scale
                    if not (same | (np.abs(x.value - y.value) <= noise)).all():
                        return False
            return True

        # In a float64 model the noise is no smaller than the bounds, and the tolerant modes decide.
        with np.errstate(all="ignore"):
            return scale < 1 and all(a.shape == b.shape and agree(a, b) for a, b in self._outputs)

    @property
    def _outputs(self) -> list[tuple[Tensor, Tensor]]:
        return [(a, self.after.outputs[name]) for name, a in self.before.outputs.items() if name in self.after.outputs]

    def _beyond_tolerance(self) -> Difference | None:
        difference = None
        for old, new in self._tolerant_modes():
            expected, found = self._run(self.pair.before, old).outputs, self._run(self.pair.after, new).outputs
            if difference := self._first(self._tolerated, expected, found):
                continue
            if self.terms.lossy:
                return None
            if turned := self._turned_at_a_tie(expected, found, _is_unrounded(old.rounded, new.rounded)):
                return turned
            if any(_far_apart(expected[name], found[name]) for name in expected.keys() & found.keys()):
                raise CannotJudge("the results lie far apart, but rounding could explain any result")
            # Casts that moved may round elsewhere, but no more than the original's own types do.
            return self._first(lambda _, a, __: BOUNDS * a.error) if old.absorbed else None
        return difference

    def _turned_at_a_tie(self, expected: Outputs, found: Outputs, is_exact: bool) -> Difference | None:
        """A rounded constant may turn a step, as few floats lie at its edge. Whole numbers do: ⌊41 · (1/41)⌋ is 0.

        So on those, and on any if no constant was rounded, the result must keep what the original computes exactly.
        """
        is_whole = all(_is_whole(x) for x in self.feed.values() if is_float(x.dtype))
        if not (is_exact or is_whole):
            return None
        if is_exact and differ_at_a_tie(self.pair, self.feed, expected, found):
            return self._first(lambda _, a, __: np.asarray(FAR_SHARE * a.peak if a.unit else 0), expected, found)

        def is_far(a: Tensor, b: Tensor) -> Array:
            with np.errstate(all="ignore"):
                return np.asarray(np.abs(b.value.astype(np.float64) - a.value) > FAR_ULPS * _eps(a) * a.peak)

        for name, a in expected.items():
            if name in found and a.dtype.kind != "O" and (off := is_far(a, found[name])).any():
                with watched_by(steps := StepListener()):
                    old = self._run(self.pair.before, WhereExact()).outputs[name]
                if (is_whole or steps.has_heard) and a.shape == old.shape == (new := self._rounded[name]).shape:
                    shown = np.where(
                        off & (old.error == 0) & (old.value == a.value) & is_far(a, new), new.value, a.value
                    )
                    if difference := self._differs(name, a, a.like(shown), lambda *_: np.zeros(())):
                        return difference
        return None

    def _tolerant_modes(self) -> Iterator[tuple[FoldingTolerance, FoldingTolerance]]:
        """For each side, the modes under which the two may agree, the most tolerant last."""
        pair, before, after = self.pair, self.before.mode, self.after.mode
        old, new = (_casts(model) for model in (pair.before, pair.after))
        # An operator may take in a site's Casts, and a provider that lacks float16 kernels wraps each node in some.
        may_absorb = not self.terms.lossy and (new - old or (old and (pair.gained.keys() & FUSED or not new)))
        mode = CalibratedLossTolerance if self.may_saturate else LossTolerance if self.terms.lossy else FoldingTolerance
        results = {y.dtype for y in self.before.outputs.values()}
        fused_into = results if pair.gained.keys() & FUSED and len(results) == 1 else ()
        scales = any("FusedMatMul" in name for name in pair.gained)
        change = Change(self._may_have_folded(), self._attends, [*pair.before.input_types.values()], fused_into, scales)
        absorbing = (False, True) if may_absorb else (False,)
        for absorbed, literal in product(absorbing, (False, True)):
            yield (
                mode(before, after, False, absorbed, literal, change),
                mode(after, before, True, absorbed, literal, change),
            )

    @property
    def _attends(self) -> bool:
        return any("Attention" in name for name in self.pair.gained)

    def _may_have_folded(self) -> bool:
        """Not if the nodes are the same, and each constant is the old one but for its last digits."""
        old, new = self.before.mode.constants, self.after.mode.constants
        changed = (self.pair.before.operators - self.pair.after.operators) + self.pair.gained
        if self.terms.lossy or changed.keys() - {"Constant", "Identity"} or len(old) != len(new):
            return True
        with np.errstate(all="ignore"):
            return not all(
                (a.shape, a.dtype) == (b.shape, b.dtype) and np.allclose(a, b, LAST_DIGITS * precision(a.dtype).eps, 0)
                for a, b in zip(old, new, strict=True)
            )

    def _tolerated(self, name: str, a: Tensor, b: Tensor) -> Array:
        """Both sides' tolerance. The result's is capped, or it could earn any by cancelling large constants."""
        own = np.nan_to_num(b.error, posinf=0)
        if not self.terms.lossy and (own > BOUNDS * self.before.outputs[name].error).any():
            own = np.minimum(own, self._slack(name, self.before.outputs[name], b))
        return np.asarray(2 * np.hypot(a.error, own))

    def _slack(self, name: str, a: Tensor, _: Tensor) -> Array:
        """The most that another way to compute the original may be off. It follows from the original alone."""
        return np.asarray(BOUNDS * (a.error + self._perturbed[name].error + _eps(a) * a.peak))

    def _computed_badly(self) -> Difference | None:
        """Where the result overflows or cancels in its own types, and the original does not."""
        if not any(_much_coarser(a, b) for a, b in self._outputs):
            return None
        exact = self._run(self.pair.after, ValuesOnly()).outputs
        if self.pair.irrationals and (
            magnified := self._first(self._cut_short, after=exact) and self._as_stored(exact)
        ):
            return magnified
        # Its constants have been judged, so only its arithmetic counts here.
        expected = {
            name: a.like(exact[name].value, a.variance) for name, a in self.before.outputs.items() if name in exact
        }

        def first(found: Outputs) -> Difference | None:
            return self._first(lambda *each: 2 * self._slack(*each), expected, found)

        return first(self._rounded) and first(self._where_the_original_holds(expected))

    def _cut_short(self, name: str, a: Tensor, b: Tensor) -> Array:
        """What a constant that stands for an irrational may cost. As a sine's frequency it would cost far more."""
        return np.asarray(2 * self._slack(name, a, b) + CUT_SHORT * a.peak)

    def _as_stored(self, found: Outputs) -> Difference | None:
        stored = self._run(self.pair.before, ValuesOnly()).outputs
        expected = {name: a.like(stored[name].value, a.variance) for name, a in self.before.outputs.items()}
        return self._first(self._cut_short, expected, found)

    def _where_the_original_holds(self, exact: Outputs) -> Outputs:
        """The result in its own types, but exact where the original overflows too. A bound may not show that."""
        old, found = self._rounded_original, dict(self._rounded)
        for name, y in exact.items():
            if y.unit and y.shape == old[name].shape == found[name].shape:
                is_lost = np.isfinite(self.before.outputs[name].value) & ~np.isfinite(old[name].value)
                found[name] = found[name].like(np.where(is_lost, y.value, found[name].value))
        return found

    def _lost(self) -> Difference | None:
        limit = float(np.finfo(float).max) if self.may_saturate else gross_loss(self.terms.max_loss)
        for name, expected in self.before.outputs.items():
            if expected.unit and name in self._rounded:
                lost = loss(expected.value, self._rounded[name].value)
                self.loss = max(self.loss, lost)
                if lost > limit and (expected.value.size >= FEW_ELEMENTS or lost == np.inf):
                    return Difference(name, Measure.LOSS, lost, self.terms.max_loss or 0)
        return None

    @cached_property
    def _perturbed(self) -> Outputs:
        return self._run(self.pair.before, Perturbed()).outputs

    @cached_property
    def _rounded(self) -> Outputs:
        return self._run(self.pair.after, RoundedPerNode()).outputs

    @cached_property
    def _rounded_original(self) -> Outputs:
        return self._run(self.pair.before, RoundedPerNode()).outputs

    @cached_property
    def _overflowing(self) -> set[str]:
        self._run(self.pair.before, mode := OverflowDetector(self.pair.irrationals))
        return mode.operators

    def _fails_by_itself(self, name: str) -> Array:
        """Where the original gives no number. A bound of ∞ only says that it may not, so a run must show it."""
        exact, own = self.before.outputs[name], self._rounded_original[name].value
        is_kept = np.isclose(own, exact.value, FAR_SHARE, 0) if own.shape == exact.shape else np.False_
        return np.asarray(~np.isfinite(exact.value) | (np.isinf(exact.error) & ~is_kept))

    def _scores_pass_the_fill(self) -> bool:
        """Whether the original's scores overflow float16, and so fall below the lowest number that hides keys."""
        fills = (array.size == 1 and array.item() == -precision(HALF).largest for array in self.before.mode.constants)
        return self._attends and any(fills) and "Where" in self.pair.before.operators and "MatMul" in self._overflowing

    def _first(
        self, tolerance: Tolerance, before: Outputs | None = None, after: Outputs | None = None
    ) -> Difference | None:
        after = after or self.after.outputs
        for name, expected in (before or self.before.outputs).items():
            if name in after and (difference := self._differs(name, expected, after[name], tolerance)):
                return difference
        return None

    def _differs(self, name: str, expected: Tensor, found: Tensor, tolerance: Tolerance) -> Difference | None:
        if expected.shape != found.shape:
            return Difference(name, Measure.SHAPE, found=found.shape, expected=expected.shape)
        if (same := alike(expected.value, found.value)).all():
            return None
        if "O" in (expected.dtype.kind, found.dtype.kind):
            return Difference(name, Measure.TEXT)
        with np.errstate(all="ignore"):
            allowed = np.broadcast_to(tolerance(name, expected, found), same.shape)
            gap = np.abs(found.value.astype(np.float64) - expected.value.astype(np.float64))
            # A gap of 0 is between large integers that float64 cannot tell apart.
            agree = same | ((gap <= allowed) & (gap > 0) & np.isfinite(gap))
        if not (agree | np.isfinite(gap)).all() and self._overflowing:
            agree |= ~np.isfinite(gap) & self._fails_by_itself(name)
        infinite = [x for x in self.feed.values() if is_float(x.dtype) and np.isinf(x).any()] if not agree.all() else []
        if infinite and "IsInf" not in self.pair.before.operators:
            # The original has lost these elements to an earlier overflow. A −∞ may be a mask's, and then is meant.
            agree |= np.isnan(expected.value) & (np.isinf(found.value) | any(np.isposinf(x).any() for x in infinite))
            # Unless the original expects infinities, it has already failed where they came about.
            if any(map(_fills_float16, infinite)) and "IsNaN" not in self.pair.before.operators:
                agree |= np.isnan(expected.value) | np.isnan(found.value)
        if agree.all():
            return None
        worst = np.unravel_index(np.where(agree, -1, np.nan_to_num(gap, nan=np.inf)).argmax(), gap.shape)
        error, index = float(np.nan_to_num(gap[worst], nan=np.inf, posinf=np.inf)), tuple(map(int, worst))
        was, now = float(expected.value[worst]), float(found.value[worst])
        return Difference(name, Measure.ELEMENT, error, float(allowed[worst]), index, found=now, expected=was)


def _is_unrounded(added: list[Array], removed: list[Array]) -> bool:
    """Whether the new constants are whole, or they and those that they replace have few binary digits."""
    if all(_is_whole(x) and np.abs(x).max() * precision(x.dtype).eps < WHOLE_BY_CHANCE for x in added):
        return True
    return all(x.itemsize >= 4 and _is_whole(np.frexp(x)[0] * 2**FEW_DIGITS) for x in (*added, *removed))


def _is_whole(x: Array) -> bool:
    return bool((x == np.trunc(x)).all())


def _fills_float16(x: Array) -> bool:
    """Whether its finite numbers reach up to the end of that type. A mask's −∞ stands among ordinary ones."""
    return 1 / 16 < Tensor(x, x.dtype).peak / precision(HALF).largest <= 1


def _eps(tensor: Tensor) -> float:
    return precision(tensor.dtype).eps if tensor.unit else 0.0


def _much_coarser(a: Tensor, b: Tensor) -> bool:
    if b.is_exact or a.shape != b.shape:
        return False
    if b.value.size <= PIECE and np.count_nonzero(b.variances <= (2 * BOUNDS) ** 2 * a.variance) == b.value.size:
        return False
    floor = _eps(a) * a.peak
    return any((y.error > 2 * BOUNDS * (x.error + floor)).any() for _, (x, y) in tensors_in_pieces(a, b))


def _casts(model: Model) -> Counter[object]:
    """Each Cast, told by its type and the operator before it, since a rewrite may rename every tensor."""
    nodes = list(all_nodes(model.proto))
    producers = {name: node.op_type for node in nodes for name in node.output}
    casts = (node for node in nodes if node.op_type in ("Cast", "CastLike"))
    return Counter((*(a.i for a in node.attribute), producers.get(node.input[0])) for node in casts)


def _far_apart(a: Tensor, b: Tensor) -> bool:
    if "O" in (a.dtype.kind, b.dtype.kind) or not a.peak:
        return False
    with np.errstate(all="ignore"):
        share = np.nan_to_num(np.abs(b.value.astype(np.float64) - a.value.astype(np.float64)), posinf=0)
        share /= np.maximum(a.peak, np.nan_to_num(np.abs(a.value.astype(np.float64))))
    # Attributes are float32 even in a float64 model, so a default that is written out moves by that rounding.
    is_off = share > max(FAR_ULPS * _eps(a), FOLDING_EPS)
    is_unbounded = np.isinf(a.variances) & (is_off & np.isinf(a.variances)).any()
    return bool(
        (share > FAR_SHARE).any()
        or (a.unit and is_off.any() and max(is_off.mean(), is_unbounded.mean()) > MANY_ELEMENTS)
    )
