"""RNN, GRU and LSTM, with the states, lengths and moves that exporters put around them."""

from typing import Any

import numpy as np

from ..graph.terms import Term
from ..mutation.seed_graph import node, results, stored, tensor

GATES, HIDDEN = {"RNN": 1, "GRU": 3, "LSTM": 4}, 3
x = tensor("x", 3, 2, 4)  # steps, batch, features
lengths = tensor("lengths", 2, dtype=np.int32, values=np.array([3, 2], np.int32))
state, zeros = tensor("state", 1, 2, HIDDEN), np.zeros((1, 2, HIDDEN), np.float32)


def layer(op: str, source: Term, *others: Any, ways: int = 1, **attributes: Any) -> list[Term]:
    """All hidden states, and the last. `others` follow the bias."""
    rows = GATES[op] * HIDDEN
    weights = stored(ways, rows, 4) / 2, stored(ways, rows, HIDDEN) / 2, stored(ways, 2 * rows)
    return results(node(op, source, *weights, *others, hidden_size=HIDDEN, **attributes), 2)


FORMS = {
    "rnn": node("Squeeze", layer("RNN", x)[0], [1]),
    "gru": node("Squeeze", layer("GRU", x)[0], [1]),
    "lstm": node("Squeeze", layer("LSTM", x)[0], [1]),
    "zero-state": layer("GRU", x, None, zeros)[1],
    "zero-cell": layer("LSTM", x, None, state, zeros)[1],
    "zero-hidden": layer("LSTM", x, None, zeros, state)[1],
    "filled-state": layer("RNN", x, None, node("ConstantOfShape", [1, 2, HIDDEN]))[1],
    "lengths": layer("LSTM", x, lengths, zeros)[1],
    "peepholes": layer("LSTM", x, None, zeros, zeros, stored(1, 3 * HIDDEN))[1],
    "both-ways": node("Transpose", layer("LSTM", x, ways=2, direction="bidirectional")[0], perm=[0, 2, 1, 3]),
    "batch-first": layer("GRU", node("Transpose", tensor("rows", 2, 3, 4), perm=[1, 0, 2]))[1],
    "last-step": node("Gather", layer("LSTM", x)[0], np.array(-1), axis=0),
}
