"""The numbers at which two graphs may part ways, read from their constants."""

import operator
from collections.abc import Iterator, Sequence
from itertools import chain, permutations, product

from onnx import AttributeProto, helper

from ....model import traverse
from ....model.model import Model, once_per_model
from ....reference.ops.declared import keys_of
from .constants import folded
from .roles import TESTING

LARGEST = 1e4  # of a float input, unless the graph has a threshold beyond
LARGEST_THRESHOLD = 1e30
MOST_NUMBERS, MOST_COMBINED = 48, 8
THRESHOLDS = TESTING | {"Clip", "Max", "Min", "Shrink", "ThresholdedRelu"}
UNDOING = {"Add": operator.sub, "Sub": operator.add, "Mul": operator.truediv, "Div": operator.mul}
WINDOWS = THRESHOLDS | {"Add", "Attention", "Div", "GroupQueryAttention", "Mod", "Slice", "Sub", "Trilu"}


def numbers_of(models: Sequence[Model], operators: frozenset[str] | None = None) -> list[float]:
    """The finite numbers that these operators, or any, take as small operands or attributes."""
    taken = (each for model in models for each in _taken(model))
    found = dict.fromkeys(
        x for operator, numbers in taken if operators is None or operator in operators for x in numbers
    )
    return [x for x in found if not isinstance(x, complex) and abs(x) < LARGEST_THRESHOLD]


@once_per_model
def _taken(model: Model) -> list[tuple[str, list[float]]]:
    """Each node's operator and numbers."""
    constants, taken = folded(model), []
    for node in traverse.all_nodes(model.proto):
        found = [x for name in node.input if name in constants for x in constants[name].ravel().tolist()]
        if attributes := [*node.attribute]:
            found += [a.f for a in attributes if a.type == AttributeProto.FLOAT]
            found += [a.i for a in attributes if "window" in a.name or a.name == "ignore_index"]
            found += [i for a in attributes if a.name in ("starts", "ends") for i in a.ints]
            found += keys_of(node)[:MOST_NUMBERS].tolist()
        taken.append((node.op_type, found))
    return taken


def float_range(models: Sequence[Model]) -> float:
    """A Cast to 16 bits is a threshold too."""
    targets = (
        a.i for model in models for node in traverse.all_nodes(model.proto) for a in node.attribute if a.name == "to"
    )
    narrowing = any(
        helper.tensor_dtype_to_np_dtype(code).itemsize == 2 for code in set(targets) & helper.get_all_tensor_dtypes()
    )
    return max([LARGEST, *(4 * abs(x) for x in (*numbers_of(models, THRESHOLDS), narrowing * 2**16))])


def _traced_back(model: Model) -> Iterator[float]:
    """For each threshold behind shifts and scales, the number that they turn into it."""
    constants = {name: array.item() for name, array in folded(model).items() if array.size == 1}
    producers = {name: node for node in traverse.all_nodes(model.proto) for name in node.output}
    for node in (node for node in producers.values() if node.op_type in THRESHOLDS):
        for number, name in product([constants[name] for name in node.input if name in constants], node.input):
            for _ in range(MOST_COMBINED):
                if (
                    (step := producers.get(name)) is None
                    or step.op_type not in UNDOING
                    or not constants.get(step.input[1])
                ):
                    break
                number, name = UNDOING[step.op_type](number, constants[step.input[1]]), step.input[0]
                yield from [number] if abs(number) < LARGEST_THRESHOLD else []


def telling_numbers(models: Sequence[Model]) -> list[float]:
    """Thresholds first. What one more operation makes of them reaches a tie behind a shift or a scale."""
    plain = list(
        dict.fromkeys([*numbers_of(models, THRESHOLDS), *chain(*map(_traced_back, models)), *numbers_of(models)])
    )[:MOST_NUMBERS]
    pairs = permutations(plain[:MOST_COMBINED], 2)
    combined = (x for a, b in pairs for x in (a - b, a + b, a * b, a / (b or 1), abs(a) ** 0.5))
    return list(dict.fromkeys([*plain, *(-x for x in plain), 0, 1, -1, *combined]))
