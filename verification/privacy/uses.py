"""What a model does with each of its tensors: whether one only ever gives a shape, axes or the like."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

from ..model import traverse


class Use(Enum):
    DATA = auto()
    STRUCTURE = auto()  # it is, or is moved into, an operand that says how tensors are laid out
    SIZES = auto()  # such an operand is computed from it
    SETTING = auto()  # it is structure if it is one number: an exponent, an ε, the index of one slice
    ROOT = auto()  # a root or a power is taken of it, so a number that is added to make it is an ε


Uses = dict[str, set[Use]]
Body = GraphProto | FunctionProto

# The operands of the standard's operators that are structure. Any operand that no table here lists is data.
STRUCTURE = {
    **dict.fromkeys(("ConstantOfShape", "BlackmanWindow", "HammingWindow", "HannWindow"), (0,)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "SplitToSequence"), (1,)),
    **dict.fromkeys(("TopK", "CumSum", "Trilu", "OneHot", "Upsample", "CenterCropPad", "AffineGrid"), (1,)),
    **dict.fromkeys(("SequenceAt", "SequenceErase"), (1,)),
    **dict.fromkeys(("SequenceInsert", "MaxUnpool", "NonMaxSuppression"), (2,)),
    **dict.fromkeys(("Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "STFT"), (1, 3)),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Loop": (0, 1),
    "If": (0,),
}
SETTINGS = {"Pow": (1,), "Dropout": (1, 2), "Gather": (1,)}
UNREAD = {"Shape": 0, "Size": 0, "CastLike": 1}  # only its shape or its type counts
MOVES = {"Identity", "Cast", "CastLike", "Concat", "Reshape", "Squeeze", "Unsqueeze", "Slice", "Transpose", "Expand"}
ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Min", "Max", "Floor", "Ceil", "Equal", "Where", "Gather"}
_LAYOUT = {Use.STRUCTURE, Use.SIZES}


def uses_in(model: ModelProto) -> list[tuple[Body, Uses]]:
    """Each graph, subgraph and function, with the uses of its tensors. A name may mean another tensor in each."""
    walk = _Walk(model.functions)
    walk.body(model.graph)
    for key in walk.functions:
        walk.parameters(key)
    return walk.found


def _names(entries: Iterable[object]) -> list[str]:
    return [str(getattr(entry, "name", entry)) for entry in entries]


class _Walk:
    def __init__(self, functions: Sequence[FunctionProto]) -> None:
        self.functions = defaultdict[tuple[str, str, str], list[FunctionProto]](list)  # an invalid model has twins
        for function in functions:
            self.functions[function.domain, function.name, function.overload].append(function)
        self.found: list[tuple[Body, Uses]] = []
        self._parameters: dict[tuple[str, str, str], list[set[Use]]] = {}

    def body(self, body: Body) -> Uses:
        """Goes from the outputs back, so that a node's results have all their uses when it is reached."""
        uses: Uses = defaultdict(set, {name: {Use.DATA} for name in _names(body.output)})
        for node in reversed(body.node):
            for name, its in zip(node.input, self._operands(node, uses), strict=True):
                uses[name] |= its
            for graph in traverse.subgraphs(node):
                own = _names([*graph.input, *graph.initializer, *(name for n in graph.node for name in n.output)])
                inner = self.body(graph)
                for name in inner.keys() - own:
                    uses[name] |= inner[name]
        self.found.append((body, uses))
        return uses

    def parameters(self, key: tuple[str, str, str]) -> list[set[Use]]:
        """The uses of a function's inputs. None are known while it is being walked, should it call itself."""
        if key not in self._parameters:
            self._parameters[key] = []
            for function in self.functions[key]:
                uses = self.body(function)
                self._parameters[key] = [uses[name] for name in function.input]
        return self._parameters[key]

    def _operands(self, node: NodeProto, uses: Uses) -> Iterator[set[Use]]:
        key, operator = (node.domain, node.op_type, node.overload), traverse.qualified(node)
        results = {use for name in node.output for use in uses[name]} or {Use.DATA}
        for slot in range(len(node.input)):
            if key in self.functions:
                known = self.parameters(key)
                yield known[slot] if slot < len(known) else {Use.DATA}
            else:
                yield _operand(operator, slot, results)


def _operand(operator: str, slot: int, results: set[Use]) -> set[Use]:
    if UNREAD.get(operator) == slot:
        return set()
    if slot in STRUCTURE.get(operator, ()) or (operator.startswith("Reduce") and "::" not in operator and slot):
        return {Use.STRUCTURE}
    if operator in MOVES:
        return results
    if operator in ARITHMETIC and results <= _LAYOUT:
        return {Use.SIZES}
    if operator == "Range" or slot in SETTINGS.get(operator, ()) or (operator == "Add" and results == {Use.ROOT}):
        return {Use.SETTING}
    return {Use.ROOT if operator in ("Sqrt", "Pow") else Use.DATA}
