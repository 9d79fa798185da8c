"""Blunts the judge one piece at a time: a wider forgiveness or mask, or a dropped question. A test must notice."""

import inspect
import textwrap
from unittest.mock import patch

import pytest

import judge_boundaries
from fusecheck.verification.judge import judge
from fusecheck.verification.judge.cut import cut_points
from fusecheck.verification.judge.run import on_runtimes, refine, witness
from fusecheck.verification.judge.run.compare import device, device_bound, equivalence, gaps, tolerance
from fusecheck.verification.reference import bounded_tensor, modes, tolerant_modes

CONSTANTS = [
    (modes, "LITERAL_RTOL", 1e-4),
    (tolerant_modes, "FOLDED_TENSOR_ULPS", 8),
    (tolerant_modes, "NOISE", bounded_tensor.Precision(1e-9, 1e-150, float("inf"))),
    (tolerance, "FLOAT64_NOISE", 2.5e-12),
    (tolerance, "BOUNDS", 40),
    (gaps, "GROSS_LOSS", 0.99),
    (witness, "NOISE", 1e-3),
    (witness, "GROSS", 1e30),
    (device_bound, "BOUNDS", 6),
    (device, "MAX_MASKED_SHARE", 0.99),
]
STATEMENTS = [
    (judge._Judging._is_valid, "validity.invalid(self.pair)", "None"),
    (judge._Judging._keeps_inputs, "interface.changed(pair)", "None"),
    (judge._Judging._note, "if judged.finding:", "if False:"),
    (on_runtimes.OnRuntimes._record_whole, "if found.finding and", "if False and"),
    (equivalence.compare, "chain(pair.feeds,", "chain(pair.feeds[:1],"),
    (tolerance.Comparison._tolerated, "2 * np.hypot", "8 * np.hypot"),
    (tolerance.Comparison._tolerant_modes, "if may_absorb else", "if True else"),
    (tolerance._far_apart, "share /= np", "share /= 1e6 * np"),
    (tolerant_modes.FoldingTolerance.rounds, "to in x.widened_from", "True"),
    (tolerant_modes.FoldingTolerance.ulps, "or _identity(array) in self.others", ""),
    (tolerant_modes.FoldingTolerance.ulps, "is_round(array) or", ""),
    (tolerant_modes.FoldingTolerance.ulps, "0.5 if", "2 if"),
    (equivalence.compare, ", pair.probes)", ")"),
    (tolerance.Comparison._tolerated, "if not self.terms.lossy and", "if False and"),
    (tolerance.Comparison._computed_badly, "if not any(", "if True or any("),
    (tolerance.Comparison._differs, "and self._overflowing", ""),
    (cut_points.CutPoints._walk, "if not cut.order and", "if"),
    (refine._refined, "any(_differs(", "any(True or _differs("),
    (refine._refined, "if judged.finding:", "if False:"),
    (witness.WitnessSearch.__call__, "self.region.is_whole or", "True or"),
    (device_bound._errors, "2 * own", "4 * own"),
    (device_bound._errors, "BOUNDS * np.minimum", "BOUNDS * np.maximum"),
    (device_bound._errors, "own > BOUNDS * bound", "own > bound"),
    (device_bound._errors, "& (gap <= allowed)", ""),
    (device_bound._errors, "np.maximum(peak or np.inf, np.abs(truth.value))", "0"),
    (device_bound._errors, "np.isnan(truth.value)", "np.isnan(found)"),
    (device._measured, "if strayed := _strayed(pair, run)", "if strayed := set()"),
    (device._worst, "max(modes", "min(modes"),
]


def rewritten(function, old, new):
    source = textwrap.dedent(inspect.getsource(function))
    assert source.count(old) == 1, "the judge has changed, and this mutant must follow it"
    defined = {}
    exec(source.replace(old, new), function.__globals__, defined)
    return inspect.unwrap(defined[function.__name__]).__code__


def is_noticed():
    modes._intended.cache_clear()
    try:
        return not all(holds() for holds in judge_boundaries.CLAIMS)
    finally:
        modes._intended.cache_clear()


@pytest.mark.parametrize("holds", judge_boundaries.CLAIMS, ids=lambda claim: claim.__name__)
def test_the_judge_is_sharp(holds):
    assert holds()


@pytest.mark.parametrize(("module", "name", "wider"), CONSTANTS, ids=[name for _, name, _ in CONSTANTS])
def test_a_wider_limit_is_noticed(module, name, wider):
    with patch.object(module, name, wider):
        assert is_noticed()


@pytest.mark.parametrize(("function", "old", "new"), STATEMENTS, ids=[old for _, old, _ in STATEMENTS])
def test_a_blunter_statement_is_noticed(function, old, new, monkeypatch):
    function = inspect.unwrap(function)
    monkeypatch.setattr(function, "__code__", rewritten(function, old, new))
    assert is_noticed()
