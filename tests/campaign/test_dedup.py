import pytest

from fusecheck.verification.campaign.search.dedup import Buckets
from fusecheck.verification.judge.finding import Finding, Kind, gist

WRONG = Finding(Kind.WRONG, "numbers")
TWICE = Finding(Kind.INVALID, "a name is used twice")
UNSORTED = Finding(Kind.INVALID, "the nodes are not sorted")
CHAINED = {"type": "float16", "sites": "chained"}


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ((WRONG, CHAINED | {"form": "a"}), (WRONG, CHAINED | {"scope": "if"}), True),
        ((WRONG, CHAINED | {"form": "a"}), (WRONG, CHAINED | {"near-miss": "other-operand"}), True),
        ((TWICE, {"scope": "if"}), (TWICE, {"scope": "loop", "near-miss": "is-output"}), True),
        ((WRONG, CHAINED), (WRONG, {"type": "float16", "near-miss": "other-operand"}), False),
        ((WRONG, {"type": "float16"}), (WRONG, {"type": "float16", "near-miss": "constant-off"}), False),
        ((WRONG, {"scope": "if"}), (WRONG, {"scope": "loop"}), False),
        ((TWICE, {"scope": "if"}), (TWICE, {"near-miss": "is-output"}), False),
        ((TWICE, {"scope": "if"}), (UNSORTED, {"scope": "if", "near-miss": "is-output"}), False),
    ],
)
def test_shrunk_failures_merge_only_where_they_fail_alike_and_need_the_same_surroundings(first, second, merged):
    buckets = Buckets()
    buckets.add("gelu", *first)
    buckets.add("gelu", *second)
    assert len(buckets.by_key) == (1 if merged else 2)


def test_an_error_has_one_gist_wherever_it_shows():
    inner = "[ShapeInferenceError] (op_type:Add, node name: a): {} has inconsistent type tensor(double)"
    nested = "[ShapeInferenceError] Inference error(s): (op_type:Loop, node name: b): " + inner
    assert gist(inner.format("B")) == gist(nested.format("scale")) == "has inconsistent type tensor"
    assert gist("Bad axis ==> Context: Bad node spec") == gist("Bad axis") != gist("Bad type")
