"""Compares two models in float64 on one input, and works out what may be forgiven."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product

import numpy as np

from ..model.model import Array, Feed, Model
from ..model.traverse import all_nodes
from ..reference.bounded_tensor import FLOAT64_NOISE, Tensor, in_pieces, precision, tensors_in_pieces
from ..reference.evaluator import CannotJudge, Evaluation, signature
from ..reference.modes import ErrorBounded, Mode, OverflowDetector, Perturbed, RoundedPerNode, ValuesOnly
from ..reference.registry import FUSED
from ..reference.tolerant_modes import FoldingTolerance, LossTolerance, Mode
from .finding import Finding, Kind
from .pair import Pair

Outputs = dict[str, Tensor]
Tolerance = Callable[[str, Tensor, Tensor], Array]  # from an output's name, and what is expected and found
BOUNDS = 4  # a right result lies within this many error bounds of the truth
RAISING_THE_LIMIT = "set another limit with --max-loss or max_loss="
FEW_ELEMENTS = 16  # so few may cancel to nearly nothing, and then any loss is large


class Comparison:
    """`typed` tells that the fault is in the result's own types, and would not show in float64."""

    def __init__(self, pair: Pair, feed: Feed, before: Evaluation) -> None:
        self.pair, self.feed, self.before = pair, feed, before
        self.after = self._run(pair.after, ErrorBounded(pair.irrationals))
        self.typed, self.loss = False, 0.0

    def fault(self) -> Finding | None:
        """Raises Unknown."""
        if Counter(map(signature, self.before.unknown)) != Counter(map(signature, self.after.unknown)):
            return None
        if self.before.borrowed or self.after.borrowed:  # a kernel's own rounding is in the values
            fault = None if not self._first(self._slack) else self._beyond_forgiving()
        else:
            fault = None if self._agree_to_noise() else self._beyond_forgiving()
        if fault:
            return fault
        fault = self._lost() if self.pair.lossy else self._computed_badly()
        self.typed = bool(fault)
        return fault

    def _run(self, model: Model, mode: Mode) -> Evaluation:
        return Evaluation(model, self.feed, mode, self.pair.definitions)

    def _agree_to_noise(self) -> bool:
        """Most pairs do, and then nothing more needs evaluating."""
        scale = 4 * FLOAT64_NOISE / self.before.mode.coarsest

        def agree(a: Tensor, b: Tensor) -> bool:
            peak = a.peak
            for _, (x, y) in tensors_in_pieces(a, b):
                if not (same := alike(x.value, y.value)).all():
                    if a.unit is None:
                        return False
                    noise = np.minimum(np.nan_to_num(np.minimum(x.error, y.error), posinf=0), peak) * scale
                    if not (same | (np.abs(x.value - y.value) <= noise)).all():
                        return False
            return True

        with np.errstate(all="ignore"):
            return scale < 1e-4 and all(a.shape == b.shape and agree(a, b) for a, b in self._outputs)

    @property
    def _outputs(self) -> list[tuple[Tensor, Tensor]]:
        return [(a, self.after.outputs[name]) for name, a in self.before.outputs.items() if name in self.after.outputs]

    def _beyond_forgiving(self) -> Finding | None:
        fault = None
        for old, new in self._forgiving():
            expected, found = self._run(self.pair.before, old).outputs, self._run(self.pair.after, new).outputs
            if fault := self._first(self._forgiven, expected, found):
                continue
            if self.pair.lossy:
                return None
            if any(_far_apart(expected[name], found[name]) for name in expected.keys() & found.keys()):
                raise CannotJudge("the results lie far apart, but rounding could explain any result")
            # Casts that moved may round elsewhere, but no more than the original's own types do.
            return self._first(lambda _, a, __: BOUNDS * a.error) if old.absorbed else None
        return fault

    def _forgiving(self) -> Iterator[tuple[FoldingTolerance, FoldingTolerance]]:
        """The readings under which the two may agree, the most forgiving last."""
        pair, before, after = self.pair, self.before.mode, self.after.mode
        old, new = (_casts(model) for model in (pair.before, pair.after))
        # An operator may take in a site's Casts, and a provider that lacks float16 kernels wraps each node in some.
        may_absorb = not pair.lossy and (new - old or (old and (pair.gained.keys() & FUSED or not new)))
        mode = LossTolerance if pair.lossy else FoldingTolerance
        for absorbed, literal in product((False, True) if may_absorb else (False,), (False, True)):
            yield mode(before, after, False, absorbed, literal), mode(after, before, True, absorbed, literal)

    def _forgiven(self, name: str, a: Tensor, b: Tensor) -> Array:
        """A result must not widen what it is allowed, by being unbounded or by cancelling large constants."""
        own = np.nan_to_num(b.error, posinf=0)
        if not self.pair.lossy and (own > BOUNDS * self.before.outputs[name].error).any():
            own = np.minimum(own, self._slack(name, self.before.outputs[name], b))
        return np.asarray(2 * np.hypot(a.error, own))

    def _slack(self, name: str, a: Tensor, _: Tensor) -> Array:
        """The most that another way to compute the original may be off. It follows from the original alone."""
        return np.asarray(BOUNDS * (a.error + self._perturbed[name].error + _eps(a) * a.peak))

    def _computed_badly(self) -> Finding | None:
        """The same formula may still overflow or cancel, where the original does not."""
        if not any(_much_coarser(a, b) for a, b in self._outputs):
            return None
        # Its constants have been judged, so only its arithmetic counts here.
        exact = self._run(self.pair.after, ValuesOnly()).outputs
        expected = {
            name: a.like(exact[name].value, a.variance) for name, a in self.before.outputs.items() if name in exact
        }
        return self._first(lambda *each: 2 * self._slack(*each), expected, self._typed, " in its own types")

    def _lost(self) -> Finding | None:
        for name, expected in self.before.outputs.items():
            if expected.unit and name in self._typed:
                lost = loss(expected.value, self._typed[name].value)
                self.loss = max(self.loss, lost)
                if lost > self.pair.most_loss and (expected.value.size >= FEW_ELEMENTS or lost == np.inf):
                    how = (
                        "overflows its type" if lost == np.inf else f"loses {lost:.1%} of its size; {RAISING_THE_LIMIT}"
                    )
                    return Finding(Kind.WRONG, f"Output {name!r} {how}.", "numbers")
        return None

    @cached_property
    def _perturbed(self) -> Outputs:
        return self._run(self.pair.before, Perturbed()).outputs

    @cached_property
    def _typed(self) -> Outputs:
        return self._run(self.pair.after, RoundedPerNode()).outputs

    @cached_property
    def _left_range(self) -> bool:
        self._run(self.pair.before, mode := OverflowDetector(self.pair.irrationals))
        return mode.left_range

    def _first(
        self, tolerance: Tolerance, before: Outputs | None = None, after: Outputs | None = None, where: str = ""
    ) -> Finding | None:
        after = after or self.after.outputs
        for name, expected in (before or self.before.outputs).items():
            if name in after and (how := self._differs(name, expected, after[name], tolerance, where)):
                return Finding(Kind.WRONG, f"Output {name!r} {how}.", "shape" if "shape" in how[:10] else "numbers")
        return None

    def _differs(self, name: str, expected: Tensor, found: Tensor, tolerance: Tolerance, where: str) -> str:
        if expected.shape != found.shape:
            return f"has shape {list(found.shape)}, not {list(expected.shape)}"
        if (same := alike(expected.value, found.value)).all():
            return ""
        if "O" in (expected.dtype.kind, found.dtype.kind):
            return "holds other values"
        with np.errstate(all="ignore"):
            allowed = np.broadcast_to(tolerance(name, expected, found), same.shape)
            gap = np.abs(found.value.astype(np.float64) - expected.value.astype(np.float64))
            # A gap of 0 is between large integers that float64 cannot tell apart.
            agree = same | ((gap <= allowed) & (gap > 0) & np.isfinite(gap))
        if not (agree | np.isfinite(gap)).all() and self._left_range:
            agree |= ~np.isfinite(gap)
        if agree.all():
            return ""
        worst = np.unravel_index(np.where(agree, -1, np.nan_to_num(gap, nan=np.inf)).argmax(), gap.shape)
        place = f"at {list(map(int, worst))}{where}"
        if not np.isfinite(gap[worst]):
            return f"is {found.value[worst]:.3g} {place}, not {expected.value[worst]:.3g}"
        return f"differs by {gap[worst]:.3g} {place}; rounding allows {allowed[worst]:.2g}"


def alike(a: Array, b: Array) -> Array:
    return np.asarray((a == b) | ((a != a) & (b != b)))


def loss(truth: Array, found: Array) -> float:
    """The root mean square of the difference, over that of the truth. Infinite where a number was lost."""
    squares = np.zeros(2)
    with np.errstate(all="ignore"):
        for _, pieces in in_pieces(truth, found):
            a, b = (piece[np.isfinite(pieces[0])].astype(np.float64) for piece in pieces)
            squares += np.square(a).sum(), np.square(b - a).sum()
    return float(np.sqrt(squares[1] / (squares[0] or 1))) if np.isfinite(squares[1]) else np.inf


def _eps(tensor: Tensor) -> float:
    return precision(tensor.dtype).eps if tensor.unit else 0.0


def _much_coarser(a: Tensor, b: Tensor) -> bool:
    if b.is_exact or a.shape != b.shape:
        return False
    floor = _eps(a) * a.peak
    return any((y.error > 2 * BOUNDS * (x.error + floor)).any() for _, (x, y) in tensors_in_pieces(a, b))


def _casts(model: Model) -> set[str]:
    return {node.output[0] for node in all_nodes(model.proto) if node.op_type in ("Cast", "CastLike")}


def _far_apart(a: Tensor, b: Tensor) -> bool:
    """In any element by much, or in many by more than a thousand ulps."""
    if "O" in (a.dtype.kind, b.dtype.kind) or not a.peak:
        return False
    with np.errstate(all="ignore"):
        share = np.nan_to_num(np.abs(b.value.astype(np.float64) - a.value.astype(np.float64)), posinf=0) / a.peak
    return bool((share > 1 / 8).any() or (a.unit and (share > 2**10 * _eps(a)).mean() > 0.01))
