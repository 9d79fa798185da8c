"""What it takes to run one node on a device and hold it against float64, in the units of `cut/work.py`.

It is foreseen from shapes alone. It decides at which sizes a node is run, and never what a run shows.
"""

import math
from collections.abc import Sequence

from onnx import NodeProto

from ....model.traverse import nested, subgraphs
from ....reference.registry import OPERATORS
from ...cut.work import WORK_OF_A_NODE
from ...plan.costs import CONVOLVED_AT_ONCE, MULTIPLIED_AT_ONCE

Shape = tuple[int, ...]
BORROWED = 100  # times, for an operator that `onnx.reference` may compute element by element
BORROWED_WHOLE = "DepthToSpace", "SpaceToDepth", "TopK", "Trilu"  # it does not for these
NODES_OF_A_STEP = 20  # of a recurrence
WORK_OF_A_SCORE = 2


def effort(node: NodeProto, operands: Sequence[Shape], results: Sequence[Shape]) -> float:
    """Results that are not foreseen are taken to be as large as the largest operand."""
    sizes = [*map(math.prod, operands)]
    made = sum(map(math.prod, results)) if results else max(sizes, default=0)
    name, first = node.op_type, operands[0] if operands else ()
    if name in ("Shape", "Size"):
        return WORK_OF_A_NODE
    if name.startswith("Gather"):  # most of a table is only sent
        return WORK_OF_A_NODE + sum(sizes) / 8 + made
    work, longest = float(WORK_OF_A_NODE + sum(sizes) + made), max(first, default=1)
    if any(subgraphs(node)):
        inner, longest = sum(1 for _ in nested([node])), max((n for shape in operands for n in shape), default=1)
        return inner * (work + (0 if name == "If" else WORK_OF_A_NODE * longest))
    if "Attention" in name and len(first) > 2:
        return work + WORK_OF_A_SCORE * _scores(node, operands)
    if name.endswith(("LSTM", "GRU", "RNN")):
        return work + NODES_OF_A_STEP * (WORK_OF_A_NODE * max(first[:2], default=1) + made)
    if "Conv" in name and operands[1:]:
        return work + made * math.prod(operands[1][1:]) / CONVOLVED_AT_ONCE
    if "MatMul" in name or "Gemm" in name or name in ("CumSum", "Einsum", "DFT", "STFT"):
        is_last = "MatMul" in name and not any(a.name == "transA" and a.i for a in node.attribute)
        return work + made * (first[-1] if first and is_last else longest) / MULTIPLIED_AT_ONCE
    if window := next((a.ints for a in node.attribute if a.name == "kernel_shape"), None):
        return work + made * math.prod(window)
    is_defined = name in OPERATORS or any(each.endswith(f"::{name}") for each in OPERATORS)
    return work if is_defined or name in BORROWED_WHOLE else BORROWED * work


def _scores(node: NodeProto, operands: Sequence[Shape]) -> int:
    queries = operands[0]
    heads = next((a.i for a in node.attribute if a.name in ("num_heads", "q_num_heads")), 1)
    keys = max(shape[-2] for shape in operands if len(shape) > 2)
    return math.prod(queries[:-1]) * (heads if len(queries) == 3 else 1) * keys
