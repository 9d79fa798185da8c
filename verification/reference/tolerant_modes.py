"""The readings whose error is what a rewrite may have changed: by rounding constants, or by a loss that is allowed."""

import math
from collections.abc import Container, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..model.model import Array
from .bounded_tensor import NOISE, Precision, Tensor, Variance, precision
from .modes import Mode, is_round, is_uniform
from .ops import control, movement, sequences
from .weights import LARGE, off_by

FOLDED_TENSOR_ULPS = 2
FOLDING_EPS = 2.0**-23  # tools fold constants in float32, or in the node's own type as a device would
FEW_STEPS = 2.0**-22
LONGEST_SUM = 1 << 14  # terms
FACTORS = "Div", "MatMul", "Mul"
WEIGHING = "Conv", "ConvTranspose", "Gemm", "MatMul"
ARITHMETIC = frozenset({"Add", "Div", "Mul", "Sub"})
ROUNDING = ARITHMETIC | {"Cos", "DequantizeLinear", "Exp", "Log", "MatMul", "Pow", "Reciprocal", "Sin", "Sqrt"}
INDIRECT = {*control.DEFINITIONS, *sequences.DEFINITIONS}  # they read more than the tensors among their operands
# Folding any other operator takes several steps, or an approximation.
PLAIN = {*ROUNDING, "Cast", "CastLike", *movement.DEFINITIONS, *INDIRECT} - {"MatMul"}
# Far out, these curves equal their limits in every type but float64, and a rewrite may put one for the other.
LIMITS: dict[str, Any] = {"Erf": np.sign, "Sigmoid": np.sign, "Softplus": np.abs, "Tanh": np.sign}
UNSEEN = 2.0**-24  # of a number: float32 rounds so much away


class Change(NamedTuple):
    """Whether a rewrite may have computed constants at all, and whether it made an attention operator.

    That operator keeps its weights wide, where the original casts them to one of the `input_types` for the values.
    A fused operator may likewise stay wide up to its result, where the original casts to the `result_types` earlier.
    """

    folded: bool
    attends: bool
    input_types: Container[object] = ()
    result_types: Container[object] = ()
    scales_a_product: bool = False  # it made one that takes in its operands' factors, as attention does


class FoldingTolerance(Mode):
    """`other` has read the other model of the pair, whose constants need no forgiving where they are kept.

    `literal` takes irrational constants as stored, for a rewrite that computed with them.
    `absorbed` leaves out the rounding of Casts that return a widened value to its type.
    """

    approximation_weight = 0.0

    def __init__(
        self, plain: Mode, other: Mode, rewritten: bool, absorbed: bool, literal: bool, change: Change
    ) -> None:
        super().__init__(plain.irrationals)
        self.change, self.keeps_ties = change, not rewritten
        self.others = {_identity(array) for array in other.constants}
        own = {_identity(array) for array in plain.constants}
        own |= {_identity(-array) for array in plain.constants if array.size == 1}  # negating rounds nothing
        self.rounded = [array for array in other.constants if not (is_round(array) or _identity(array) in own)]
        # By the id of a tensor, which is kept so that the id stays its own.
        self.shifts: dict[int, tuple[Tensor, Array]] = {}
        self.has_halves = rewritten and other.coarsest >= np.finfo(np.float16).eps
        self.rewritten, self.absorbed, self.literal = rewritten, absorbed, literal

    def unit(self, dtype: np.dtype[Any]) -> Precision:
        return NOISE

    def rounds(self, x: Tensor, to: np.dtype[Any]) -> bool:
        if self.literal and x.fixed:  # a tool that folded a computed constant has rounded it
            return True
        is_moved = (
            to in x.widened_from
            or to in self.change.result_types
            or (self.change.attends and to in self.change.input_types)
        )
        return not (self.absorbed and is_moved)

    def ulps(self, array: Array) -> float:
        if not self.change.folded or is_round(array) or _identity(array) in self.others:
            return 0.0
        return 0.5 if is_uniform(array) else FOLDED_TENSOR_ULPS

    def threshold_ulps(self, array: Array) -> float:
        return self.ulps(array) if array.size else 0.0

    def interpret(self, tensor: Tensor, array: Array) -> None:
        if self.has_halves and array.dtype == np.float32 and is_uniform(array) and _is_half(array.flat[0]):
            array = array.astype(np.float16)  # a tool that computes float16 in float32 stores its numbers widened
        if (true := self.intended(array)) is None:
            tensor.variance = off_by(self.ulps(array), array)
        elif self.literal:
            # One site may keep a constant that the next has lost, so this holds wherever it occurs.
            tensor.variance = (true - float(array.flat[0])) ** 2
        else:
            tensor.value = np.full(array.shape, true)

    def taken(self, operator: str, operands: list[Any]) -> list[Any]:
        """A tool may fold a node of constants by running its kernel, and the result then has that kernel's error."""
        tensors = [x for x in operands if x is not None]
        is_scaling = operator in ("Div", "Mul") and not all(x.fixed for x in tensors)
        if (self.change.attends or self.change.scales_a_product) and is_scaling and not self.rewritten:
            # One rounding of a computed scale moves all terms of a score alike; a bound takes them as independent.
            terms = max(max(x.shape[-2:], default=1) for x in tensors)
            return [x.like(x.value, x.variance * terms) if x.fixed and x.stored is None else x for x in tensors]
        if operator in WEIGHING and id(x := operands[0]) in self.shifts:
            # A shift that is folded through weights is rounded in each term, however far those then cancel.
            rounding = self.shifts[id(x)][1] * max(FOLDING_EPS, precision(x.dtype).eps / 2)
            return [x.like(x.value, x.variances + np.square(rounding)), *operands[1:]]
        if self.rewritten or operator in PLAIN or not all(isinstance(x, Tensor) and x.fixed for x in tensors):
            return operands
        return [Tensor(x.value, x.dtype, precision(x.dtype), x.variance) if x and x.unit else x for x in operands]

    def settled(self, operator: str, operands: Sequence[Tensor], result: Tensor) -> Tensor:
        operands = operands[:1] if operator == "CastLike" else operands  # the other only lends its type
        if operator not in INDIRECT:
            result.fixed = operator in ("Shape", "Size") or (bool(operands) and all(x.fixed for x in operands))
            result.fixed |= result.stored is not None
            result.foldable = all(operand.foldable or operand.unit is None for operand in operands)
        if result.fixed and result.unit:
            result.unit = NOISE
        if not operator.startswith("Cast"):
            result.widened_from = result.widened_from.union(*(operand.widened_from for operand in operands))
        if operator in LIMITS and result.dtype != np.float64:
            gap = np.abs(result.value - LIMITS[operator](operands[0].value))
            result.variance = result.variance + np.square(np.where(gap <= UNSEEN * np.abs(result.value), gap, 0))
        if operator not in ROUNDING or result.unit is None:
            return result
        short = result.value.astype(np.float16) == result.value
        if result.foldable and not self.rewritten:
            # All of a model may follow from integer inputs, such as tokens, so those excuse no narrow rounding.
            eps = max(FOLDING_EPS, precision(result.dtype).eps / 2) if result.fixed else FOLDING_EPS
            result.variance = result.variance + np.square(np.where(short, 0, result.value) * eps)
        elif operator in FACTORS and not self.rewritten and any(self._is_merged(operator, x) for x in operands):
            result.merges = 1 + max(x.merges for x in operands)
            eps = precision(result.dtype).accumulating / 2
            if operator == "MatMul":
                return _with_merged_matrices(operands, result)
            if result.merges > 1:  # one factor can be exact, but the product of two was rounded whatever it multiplies
                short = np.False_
            result.variance = result.variance + np.square(np.where(short, 0, result.value) * eps)
        if not self.rewritten and self.change.folded and (shift := self._shift(operator, operands)) is not None:
            self.shifts[id(result)] = result, shift
        if operator in ARITHMETIC and short.any():  # such results are exact, and a tie among them is a real one
            result.variance = np.where(short & (sum(x.variances for x in operands) == 0), 0, result.variance)
        return result

    def _shift(self, operator: str, operands: Sequence[Tensor]) -> Array | None:
        """What constants that the rewrite lacks have added to the result, if any have.

        Shifts that cancel leave nothing to round, unless a rounded constant shows that each may have been folded apart.
        """

        def added(x: Tensor) -> Array | None:
            if id(x) in self.shifts:
                return self.shifts[id(x)][1]
            return x.value if x.stored is not None and _identity(x.stored) not in self.others else None

        if operator in ("Add", "Sub"):
            signs = 1, 1 if operator == "Add" else -1
            terms = [sign * term for sign, term in zip(signs, map(added, operands), strict=True) if term is not None]
            return np.asarray(sum(map(np.abs, terms) if self.rounded else terms)) if terms else None
        if operator in ("Div", "Mul"):
            x, factor = operands[::-1] if operator == "Mul" and operands[0].stored is not None else operands
            if id(x) in self.shifts and factor.stored is not None:
                return np.asarray(self.shifts[id(x)][1] * factor.value ** (1 if operator == "Mul" else -1))
        return None

    def _is_merged(self, operator: str, x: Tensor) -> bool:
        """Whether the result lacks this factor. Its reciprocal is rounded, and so is its product with the next one."""
        if x.stored is None or _identity(x.stored) in self.others:
            return False
        return operator == "MatMul" or (x.stored.size == 1 and abs(math.frexp(x.value.item())[0]) != 0.5)


def _is_half(number: np.float32) -> bool:
    return bool(number == number.astype(np.float16))


def _with_merged_matrices(operands: Sequence[Tensor], result: Tensor) -> Tensor:
    """Multiplying out a chain of matrices in float32 rounds each term of each sum."""
    if result.merges > 1:
        a, b = (np.abs(x.value) for x in operands)
        result.variance = result.variance + np.square(FOLDING_EPS * (a @ b)) * math.log2(a.shape[-1] + 1)
    return result


class LossTolerance(FoldingTolerance):
    """It also forgives narrower weights and one step of each quantization. Narrowing an activation changes nothing."""

    calibrated_steps = (
        2  # GPTQ hands each weight's error on to the later ones, which then lie further than one step off
    )

    def rounds(self, x: Tensor, to: np.dtype[Any]) -> bool:
        return False

    def interpret(self, tensor: Tensor, array: Array) -> None:
        super().interpret(tensor, array)
        if self.rewritten and array.dtype == np.float16:  # converters move tiny numbers to the first few above zero
            tensor.variance = tensor.variance + np.where(np.abs(tensor.value) < FEW_STEPS, FEW_STEPS**2, 0) * (
                array != 0
            )

    def quantization_variance(self, may_be_calibrated: bool) -> float:
        if not self.rewritten:
            return 0.0
        return float(self.calibrated_steps**2 if may_be_calibrated else 1)

    def loss_variance(self, quantized: Array, steps: Tensor) -> Variance:
        return np.maximum(np.square(quantized - steps.value), 1) if self.rewritten else 0.0


class CalibratedLossTolerance(LossTolerance):
    """For an input that was sought out, and may drive activations out of their calibrated range.

    What is cut off has one sign throughout, so it adds up in a sum. A range that ends at 0 stands for a Relu.
    """

    def loss_variance(self, quantized: Array, steps: Tensor) -> Variance:
        variance = np.asarray(super().loss_variance(quantized, steps))
        # A later quantization does not limit it, since the original's value may lie outside that range too.
        return np.where((variance > 1) & (quantized != 0), variance * LONGEST_SUM, variance) + steps.variance


def _identity(array: Array) -> int:
    """The same for any arrangement of the same numbers, and for any repetition or widening of a few."""
    if array.size < LARGE:
        return _of_distinct(array.tobytes(), array.dtype)
    if isinstance(mapped := array.base, np.memmap) and mapped.filename and mapped.nbytes == array.nbytes:
        status = Path(mapped.filename).stat()
        version = status.st_ino, status.st_mtime_ns, status.st_ctime_ns
        return _of_stored(mapped.filename, mapped.offset, array.size, array.itemsize, version)
    return int(array.view(f"u{array.itemsize}").sum(dtype=np.uint64))


@lru_cache(maxsize=4096)
def _of_stored(file: str, offset: int, size: int, width: int, _version: object) -> int:
    """Weights in a file are read through once, and not for each comparison."""
    return int(np.memmap(file, f"u{width}", "r", offset, size).sum(dtype=np.uint64))


@lru_cache(maxsize=64)
def _of_distinct(content: bytes, dtype: np.dtype[Any]) -> int:
    return hash(np.unique(np.frombuffer(content, dtype).astype(np.float64)).tobytes())
