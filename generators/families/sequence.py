"""Sequences of tensors, which optimizers turn into Split and Concat."""

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, tensor

x = tensor("x", 4, 3)
pair, rows = node("SequenceConstruct", x, node("Abs", x)), node("SplitToSequence", x, axis=0)


def at(sequence: Term, position: int) -> Term:
    return node("SequenceAt", sequence, np.array(position))


FORMS = {
    "element": node("Neg", at(pair, 1)),
    "concat": node("ConcatFromSequence", pair, axis=0),
    "stack": node("ConcatFromSequence", pair, axis=0, new_axis=1),
    "row": at(rows, 1),
    "chunk": at(node("SplitToSequence", x, np.array(3), axis=0), 1),
    "parts": at(node("SplitToSequence", x, [1, 3], axis=0), 0),
    "split-concat": node("ConcatFromSequence", rows, axis=1),
    "inserted": node("ConcatFromSequence", node("SequenceInsert", pair, node("Neg", x), np.array(1)), axis=0),
    "erased": node("ConcatFromSequence", node("SequenceErase", rows, np.array(1)), axis=0),
    "length": node("SequenceLength", rows) + node("Size", x),
    "output": node("SplitToSequence", node("Neg", x), [1, 3], axis=0),
}
