"""Certifies each spelling on the graphs that the operators' generator draws for it."""

import pytest
from hypothesis import Phase, given, settings

from fusecheck.fusions.respell import SPELLINGS, respell
from fusecheck.generators.operators import built, operators
from fusecheck.generators.operators.graphs import FORMS
from fusecheck.generators.strategies import operator_graphs
from fusecheck.verification.judge.request import MANY_CASES, Rewrite
from fusecheck.verification.kernels.trial import Outcome, vetted
from fusecheck.verification.model.model import Model
from support import judged, runtime

EXAMPLES = 60
FEWER = {"weighted-sums": 20, "on-cpu": 20}  # the first writes large graphs, and the second the same for any node
RARE = {  # too seldom drawn
    "default-scale": [("com.microsoft::MultiHeadAttention", {"scale": "0.0"})],
    "function-body": [("HardSwish", {"type": "float32"})],
    "wider-type": [("Softmax", {"type": "float16"})],
    "on-cpu": [("LSTM", {"P": "present"}), ("Softmax", {"type": "float16"})],
    "gathers": [("Pad", {"mode": "wrap", "pads": "(7, 6)"}), ("Pad", {"mode": "reflect", "dimensions": "open"})],
    "formula": [("Einsum", {"equation": "ij,jk,kl->il", "dimensions": "open"})],
    "weighted-sums": [
        ("DFT", {"parts": "2", "inverse": "1", "onesided": "1"}),
        ("RoiAlign", {"boxes": "outside"}),
        ("GridSample", {"padding_mode": "reflection", "reach": "4.0"}),
    ],
}
EVERY = [name for name in FORMS if name in operators()]


def verdict(how, graph):
    """None if the graph is not valid, or the spelling is not for it."""
    if (trial := vetted(graph, runtime("cpu"))).outcome != Outcome.RIGHT:
        return None
    done = respell(trial.model.proto, how, ["y0"])
    rewrite = Rewrite(trial.model, Model(done.model), [graph.feed], generated=True)
    return judged(rewrite, "cpu", budget=MANY_CASES) if done.nodes else None


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_means_what_its_node_means(name):
    how, passed = SPELLINGS[name], []

    @settings(max_examples=FEWER.get(name, EXAMPLES), phases=[Phase.generate])
    @given(operator_graphs(EVERY if "*" in how.writers else [each for each in how.writers if each in operators()]))
    def check(graph):
        if judgement := verdict(how, graph):
            assert [finding.message for finding in judgement.new_findings] == [], graph.traits
            passed.append(judgement.verdict.passed)

    check()
    for operator, traits in RARE.get(name, ()):
        assert verdict(how, built(operator, traits)).verdict.passed, (operator, traits)
    assert any(passed) or name in RARE
