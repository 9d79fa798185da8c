"""What a model does with each input, which says what values the input may take. Its name says nothing."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import product

import numpy as np
from onnx import NodeProto, TensorProto

from ....base.dtypes import is_float
from ....model import traverse
from ....model.index import Index
from ....model.model import MEASURING, SMALL, Model, once_per_model
from ....reference.ops.declared import keys_of
from .constants import folded
from .scopes import with_unique_names

NORMS = "ReduceL1", "ReduceL2", "ReduceSumSquare"
MIXING = frozenset({"Conv", "ConvTranspose", "Einsum", "FusedConv", "FusedGemm", "FusedMatMul", "Gemm", "MatMul"})
MOVING = frozenset({"Cast", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Squeeze", "Transpose", "Unsqueeze"})
COMPARING = frozenset({"Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"})
TESTING = COMPARING | {"And", "Not", "Or"}
HIDING = 16  # a score that is lowered by less still counts
LOWEST = -1e30
RECURRENT = "GRU", "LSTM", "RNN"
# The operands of each operator that are one of these.
MASKS = {"Attention": (3,), "MultiHeadAttention": (4,), "EmbedLayerNormalization": (7,), "QAttention": (5,)}
SIZES = {
    **dict.fromkeys(("Expand", "Reshape", "Split", "Tile", "TopK", "OneHot", "Pad", "BitShift"), (1,)),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "CumSum", "ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin"), (1,)),
    **dict.fromkeys(("AffineGrid", "CenterCropPad", "SplitToSequence", "Upsample"), (1,)),
    **dict.fromkeys(("BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    "MaxUnpool": (2,),
    "MelWeightMatrix": (0, 1),
    "STFT": (1, 3),
    **dict.fromkeys(RECURRENT, (4,)),
    "Loop": (0,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Slice": (1, 2, 3, 4),
    "Attention": (6,),
    "GroupQueryAttention": (5, 6),
}
# For an operand that is an index, the operand that it is looked up in.
TABLES = {
    **{name: {1: 0} for name in ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")},
    "GatherBlockQuantized": {1: 0},
    "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3},
    "RoiAlign": {2: 0},
    "RotaryEmbedding": {1: 2, 3: 1},
    "GroupQueryAttention": {9: 7},
}


class Role(Enum):
    """The first that applies holds."""

    LAST_TOKEN = auto()
    ALL_TOKENS = auto()
    INDEX = auto()
    MASK = auto()
    SIZE = auto()
    BOUND = auto()  # of a Slice, or an exponent: small and positive as a rule, but it may be any number
    POSITION = auto()
    DIVISOR = auto()
    FREE = auto()


class Reading(Enum):
    FLAG = auto()  # as yes or no
    NUMBER = auto()  # it is itself compared with other numbers
    COUNT = auto()  # what is computed from it is, such as a mask's running sum


@dataclass(frozen=True)
class Use:
    """An index lies below `limit`, and a length up to it, if that is known.

    `special` tells that the model expects NaN or infinities in this input, or, of a mask, a row that is all padding.
    """

    role: Role
    limit: int = 0
    special: bool = False
    inferring: bool = False  # it is the shape of a Reshape, in which −1 stands for the rest
    splits: tuple[str, int] | None = None  # the input and the axis to whose size it adds up
    is_direct: bool = True  # as an index. Behind arithmetic, the rows of its table say little of its range
    tables: tuple[tuple[str, int], ...] = ()  # the inputs in which it is looked up, each with an axis
    stretches: frozenset[str] = frozenset()  # the sizes that are computed from a float, such as the speed of a voice
    hides: bool = False  # it is a float that goes into a Softmax which expects a whole row of −∞
    parts: frozenset[str] = frozenset()  # the indices and sizes that give it its role, if they may be only parts of it
    masks: bool = False  # it takes scores out of a Softmax, whatever else it does
    marks_padding: bool = False  # as a mask it hides where it is true, and not where it is false


def has_fixed_scales(model: Model) -> bool:
    """Whether it quantizes activations to a range that was calibrated, and that other inputs would leave."""
    return any(re.search(r"(^|::)(QuantizeLinear|QLinear|QGemm)", name) for name in model.operators)


def uses_of(model: Model) -> dict[str, Use]:
    return dict(_uses(model))


@once_per_model
def _uses(model: Model) -> dict[str, Use]:
    return _Uses(model).of


class _Uses:
    def __init__(self, model: Model) -> None:
        self.model = model = with_unique_names(Index(model).model if model.proto.functions else model)
        self.constants = folded(model)
        self.stored, self.producers = dict(traverse.named_tensors(model.proto)), dict[str, NodeProto]()
        self.readers: dict[str, list[tuple[NodeProto, int]]] = defaultdict(list)
        for node in traverse.all_nodes(model.proto):
            self.producers |= dict.fromkeys(node.output, node)
            for slot, name in enumerate(node.input):
                self.readers[name].append((node, slot))
        graph = model.proto.graph
        declared = (*graph.input, *graph.value_info)
        self.shapes = {entry.name: [dim.dim_value for dim in entry.type.tensor_type.shape.dim] for entry in declared}
        self.shapes |= {name: list(tensor.dims) for name, tensor in self.stored.items()}
        self.of = {name: self._use(name) for name in model.required}

    def _use(self, name: str) -> Use:
        dtype = self.model.input_types[name]
        whole = dtype is not None and not is_float(dtype)
        roles, limits, guarded, hides, reached = {Role.FREE}, [], False, False, list(self._reached(name))
        readers = [node for node, *_ in reached if node.op_type in ("Mul", "Where")]
        may_hide = dtype == np.dtype(bool) or any(self._may_hide(node, slot) for node, slot, *_ in reached)
        direct, tables, gates = list[int](), list[tuple[str, int]](), False
        # A size that follows only from answers of yes or no limits no value.
        unanswered = {(id(node), slot) for node, slot, *_ in self._reached(name, ends_at=TESTING)}
        for node, slot, moved, tested in reached:
            operator = node.op_type
            if slot in TABLES.get(operator, ()) and not tested and (whole or moved):
                limits.append(self._rows(node, TABLES[operator][slot]))
                roles.add(Role.INDEX)
                direct += limits[-1:] if moved else []
                tables += self._open_rows(node, TABLES[operator][slot]) if moved else []
            if (operator == "Softmax" and tested and may_hide) or (
                slot in MASKS.get(operator, ()) and (whole or tested)
            ):
                gates = True
            if slot in SIZES.get(operator, ()) and (whole or moved) and (id(node), slot) in unanswered:
                if operator in RECURRENT:
                    limits.append(self._rows(node, 0))
                roles.add(Role.BOUND if operator == "Slice" and slot < 3 else Role.SIZE)
            if whole and slot == 1 and operator == "Pow":
                roles.add(Role.BOUND)
            if operator == "GroupQueryAttention" and slot in (5, 6):
                roles.add(Role.MASK if len(self.shapes[name]) > 1 and not moved else Role(slot - 4))
            if whole and operator in ("Sin", "Cos"):
                roles.add(Role.POSITION)
            if whole and slot == 1 and operator in ("Div", "Mod"):
                roles.add(Role.DIVISOR)
            if operator == "Softmax":
                after = [reader for reader, _ in self.readers.get(node.output[0], ())]
                guarded |= any(reader.op_type == "IsNaN" or reader in readers for reader in after)
                source = self.producers.get(node.input[0])
                hides |= any(reader.op_type == "IsNaN" for reader in after) or bool(source and self._is_floor(source))
        roles.update([self._hiding_role(name)] if gates else [])
        role = min(roles, key=lambda role: role.value)
        inferring = any(node.op_type == "Reshape" and slot == 1 for node, slot in self.readers.get(name, ()))
        splits = (
            (node.input[0], next((a.i for a in node.attribute if a.name == "axis"), 0))
            for node, slot in self.readers.get(name, ())
            if node.op_type in ("Split", "SplitToSequence") and slot == 1 and node.input[0] in self.model.required
        )
        limit = min(filter(None, direct if any(direct) else limits), default=0)
        is_cut = any(node.op_type in ("Gather", "Slice", "Split") and not slot for node, slot, *_ in reached)
        guards = (
            node.input[slot]
            for node, slot, *_ in reached
            if slot in (*TABLES.get(node.op_type, ()), *SIZES.get(node.op_type, ()))
        )
        return Use(
            role,
            limit,
            guarded if role == Role.MASK else not whole and self._is_screened(name),
            inferring,
            next(splits, None),
            bool(direct),
            tuple(tables),
            frozenset(
                node.input[slot] for node, slot, *_ in reached if not whole and slot in SIZES.get(node.op_type, ())
            ),
            hides and not whole and role == Role.FREE,
            frozenset(guards if role in (Role.INDEX, Role.SIZE, Role.BOUND) and is_cut else ()),
            Role.MASK in roles or (gates and len(self.shapes[name]) > 1),
            role == Role.MASK and self._slopes(name) == {-1},
        )

    def _hiding_role(self, name: str) -> Role:
        """Of an input that takes scores out of a Softmax. Lengths and positions do so too, by being compared."""
        if (dtype := self.model.input_types[name]) == np.dtype(bool):
            return Role.MASK
        shape, readings = self.shapes[name], self._readings(name)
        if dtype is None or is_float(dtype):
            return Role.MASK if shape[1:] and Reading.NUMBER not in readings else Role.FREE
        if set(shape[1:]) <= {1}:
            return Role.MASK if shape[1:] and readings == {Reading.FLAG} else Role.SIZE
        return Role.MASK if Reading.FLAG in readings and Reading.NUMBER not in readings else Role.POSITION

    def _readings(self, name: str) -> set[Reading]:
        """How it is read on each path, up to the first comparison."""
        found = set[Reading]()
        for node, slot, moved, _ in self._reached(name, ends_at=TESTING):
            if node.op_type in COMPARING and self._orders(node, slot, 1 if moved else 2):  # two masks may be added
                found.add(Reading.NUMBER if moved else Reading.COUNT)
            elif slot in MASKS.get(node.op_type, ()) or self._tests(node, slot, True):
                found.add(Reading.FLAG)
        return found

    def _orders(self, node: NodeProto, slot: int, most: int) -> bool:
        """Whether the comparison would be pointless for an operand that lies between 0 and `most`."""
        source, number = self.producers.get(node.input[slot]), self._uniform(node.input[1 - slot])
        is_distance = source and source.op_type == "Sub" and all(self._uniform(each) is None for each in source.input)
        return bool(is_distance) or number is None or abs(number) > most

    def _slopes(self, name: str) -> set[int]:
        """The signs with which the scores of each Softmax follow it. One that is not known is 0."""
        pending, found = [(name, 1)], set[int]()
        seen = set(pending)
        for current, sign in pending:
            for node, slot in self.readers.get(current, ()):
                if node.op_type == "Softmax" or node.op_type in MASKS:
                    found.add(sign if node.op_type == "Softmax" or slot in MASKS[node.op_type] else 0)
                elif (own := sign * self._slope(node, slot)) and (node.output[0], own) not in seen:
                    seen.add((node.output[0], own))
                    pending.append((node.output[0], own))
        return found

    def _slope(self, node: NodeProto, slot: int) -> int:
        others = [self._uniform(name) for place, name in enumerate(node.input) if place != slot and name]
        match node.op_type, slot, others:
            case ("Not" | "Neg", _, _) | ("Sub", 1, _) | ("Equal", _, [0]):
                return -1
            case ("Mul", _, [float(factor)]) | ("Div", 0, [float(factor)]):
                return int(np.sign(np.nan_to_num(factor)))
            case "Where", 0, [a, b]:
                return int((b or 0) <= -HIDING) - int((a or 0) <= -HIDING)
            case ("Add" | "Sub" | "And" | "Or" | "Where", _, _) | ("Equal", _, [1]):
                return 1
        return int(node.op_type in MOVING and not slot)

    def _is_screened(self, name: str) -> bool:
        """Whether a node looks for NaN or infinities in its values, which may go into and out of any subgraph."""
        pending, seen = [name], {name}
        for current in pending if self._has_screens else ():
            nodes = [node for node, *_ in self._reached(current, through_products=True)]
            if any(map(self._screens, nodes)):
                return True
            reached = {current, *(output for node in nodes for output in node.output)}
            crossing = {inner for outer, inner in self._crossings if outer in reached} - seen
            seen |= crossing
            pending += sorted(crossing)
        return False

    @cached_property
    def _has_screens(self) -> bool:
        return any(map(self._screens, traverse.all_nodes(self.model.proto)))

    @cached_property
    def _crossings(self) -> list[tuple[str, str]]:
        """From each operand of a node to the inputs of its subgraphs, and from their outputs to its results."""
        found = list[tuple[str, str]]()
        for node in traverse.all_nodes(self.model.proto):
            for graph in traverse.subgraphs(node):
                inputs, outputs = ([entry.name for entry in entries] for entries in (graph.input, graph.output))
                found += [*product([*node.input, *outputs], inputs), *product(outputs, node.output)]
        return found

    def _screens(self, node: NodeProto) -> bool:
        compared = [self.constants.get(other, 0) for other in node.input if node.op_type in TESTING]
        return (
            node.op_type in ("IsNaN", "IsInf")
            or not all(np.isfinite(array).all() for array in (*compared, keys_of(node)))
            or any(math.isnan(a.f) for a in node.attribute)
            or (node.op_type == "Equal" and node.input[0] == node.input[1])
        )

    def _is_floor(self, node: NodeProto) -> bool:
        """Whether it only keeps −∞ out."""
        return node.op_type in ("Clip", "Max") and any(
            (self._uniform(name) or 0) < LOWEST for name in node.input if name
        )

    def _may_hide(self, node: NodeProto, slot: int) -> bool:
        """Whether it may take a score out of a Softmax. A factor that is known to be small cannot."""
        others = (self._uniform(name) for place, name in enumerate(node.input) if place != slot)
        scales = node.op_type in ("Div", "Mul", "Where") and any(
            x is None or not 1 / HIDING < abs(x or 1) < HIDING for x in others
        )
        return scales or node.op_type in ("Log", "Reciprocal")

    def _reached(
        self, name: str, through_products: bool = False, ends_at: Container[str] = ()
    ) -> Iterator[tuple[NodeProto, int, bool, bool]]:
        """Each operand that its values reach, with whether they were only moved, and whether they became yes or no."""
        dtype = self.model.input_types.get(name)
        whole = dtype is not None and not is_float(dtype)
        pending = [(name, True, dtype == np.dtype(bool))]
        seen = set(pending)
        for current, moved, tested in pending:
            for node, slot in self.readers.get(current, ()):
                yield node, slot, moved, tested
                operator = node.op_type
                ends = slot in TABLES.get(operator, ()) or slot in SIZES.get(operator, ()) or operator in ends_at
                # Positions reach their sines through a product with the frequencies.
                if (
                    ends
                    or operator in (*MEASURING, "Softmax", *MASKS)
                    or (operator in MIXING and not (whole or through_products))
                ):
                    continue
                tests = (moved or whole) and self._tests(node, slot, whole)
                state = moved and operator in MOVING, (tested or tests) and operator not in MIXING
                following = {(output, *state) for output in node.output} - seen
                seen |= following
                pending += sorted(following)

    def _tests(self, node: NodeProto, slot: int, whole: bool) -> bool:
        if node.op_type == "Cast":
            return any(a.name == "to" and a.i == TensorProto.BOOL for a in node.attribute)
        if node.op_type in ("Add", "Sub"):  # 1 − m, or for an integer m − 1, which may be spelt −m + 1 or m + −1
            number, source = self._uniform(node.input[1 - slot]), self.producers.get(node.input[slot])
            scales = [*map(self._uniform, source.input)] if whole and source and source.op_type == "Mul" else []
            if number and abs(number) >= HIDING and (number if node.op_type == "Sub" else -number) in scales:
                return True  # k · m − k
            if node.op_type == "Sub":
                return number == 1 and (whole or slot == 1)
            return whole and number == (1 if source and self._negates(source) else -1)
        return node.op_type == "Equal" or (whole and node.op_type in TESTING)

    def _negates(self, node: NodeProto) -> bool:
        return node.op_type == "Neg" or (node.op_type == "Mul" and -1 in map(self._uniform, node.input))

    def _uniform(self, name: str) -> float | None:
        """The one number that fills a tensor, whatever its shape."""
        node = self.producers.get(name)
        if name in self.constants:
            array = self.constants[name]
        elif name in self.stored and math.prod(self.stored[name].dims) <= SMALL:
            array = self.model.array(self.stored[name])
        elif node and node.op_type == "ConstantOfShape":
            array = next((self.model.array(a.t) for a in node.attribute), np.zeros(1))
        else:
            is_spread = node and node.op_type in (*MOVING, "CastLike", "Tile") and node.input[0] != name
            return self._uniform(node.input[0]) if node and is_spread else None
        return float(array.flat[0]) if array.size and (array == array.flat[0]).all() else None

    def _open_rows(self, node: NodeProto, table: int) -> list[tuple[str, int]]:
        if table >= len(node.input) or (name := node.input[table]) not in self.model.required:
            return []
        first = next((a.i for a in node.attribute if a.name in ("axis", "batch_dims")), 0)
        width = (self.shapes.get(node.input[1]) or [0])[-1] if node.op_type.endswith("ND") else 1
        return [(name, axis) for axis in range(first, first + width)]

    def _rows(self, node: NodeProto, table: int) -> int:
        shape = self.shapes.get(node.input[table], []) if table < len(node.input) else []
        axis = next((a.i for a in node.attribute if a.name == "axis"), 0)
        rows = min(shape, default=0) if node.op_type.endswith("ND") else shape[axis] if shape[axis:] else 0
        return max(rows, 0)
