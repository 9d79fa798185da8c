"""Generated cases and mutants, rewritten rightly or with a fault."""

from hypothesis import assume
from hypothesis import strategies as st

from fusecheck import generators
from fusecheck.generators.families import FAMILIES
from fusecheck.generators.graph.builder import InvalidGraph
from fusecheck.generators.recipes import random_recipes
from fusecheck.verification.campaign.search.mutant_filter import valid_case
from support import WORKER_STATE, fused

LOOK_ALIKES = {"Add": "Sub", "Mul": "Add", "Gelu": "FastGelu", "Erf": "Tanh", "Relu": "Abs", "Sigmoid": "Tanh"}


@st.composite
def mutants(draw):
    pattern, seed = FAMILIES[draw(st.sampled_from(sorted(FAMILIES)))], draw(st.integers(0, 999))
    try:
        case = valid_case(WORKER_STATE, pattern, next(iter(random_recipes(pattern, 1, seed, seed))))
    except InvalidGraph:
        case = None
    assume(case)
    return case


@st.composite
def pairs(draw):
    """A case, and its model fused. Half of the time an operator is then swapped for a look-alike."""
    patterns = st.sampled_from(["gelu", "quick-gelu", "layer-norm", "rms-norm", "cleanup"])
    case = draw(patterns.flatmap(generators.cases) | mutants())
    assume(case.dtype in ("float32", "float16") and case.traits.get("values") != "every-float16")
    after = fused(case.model, "cpu")
    if (swappable := [node for node in after.graph.node if node.op_type in LOOK_ALIKES]) and draw(st.booleans()):
        node = draw(st.sampled_from(swappable))
        node.op_type = LOOK_ALIKES[node.op_type]
    return case, after
