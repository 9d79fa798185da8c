"""`check` on other people's rewrites: it finds its own witness, and raises no false alarm."""

import pytest

from rewrite_pairs import RIGHT, WRONG, spelt
from support import checked


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_rewrite_is_found(name):
    signature, *bodies = WRONG[name]
    report = checked(*(spelt(body, signature) for body in bodies))
    assert [str(fault.kind) for fault in report.findings] == ["wrong"]
    assert report.findings[0].counterexample.witness.keys() == report.feeds[0].keys()


@pytest.mark.parametrize("name", RIGHT)
def test_a_right_rewrite_is_verified(name):
    signature, *bodies = RIGHT[name]
    report = checked(*(spelt(body, signature) for body in bodies))
    assert (report.findings, report.verdict.unverified) == ([], ())
