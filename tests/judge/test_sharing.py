"""What saves work, by sharing it between regions or between cores, changes no verdict."""

from unittest.mock import patch

import numpy as np
import onnxruntime
import pytest

from fusecheck.verification.judge.cut import ahead
from fusecheck.verification.judge.run import swept_models
from fusecheck.verification.judge.run.argue import arguments
from fusecheck.verification.model.model import Model
from hidden_faults import W, pair
from support import checked


def layers(*changes):
    """In each layer the original squares a Sigmoid, and the result does what its change says."""

    def body(sides):
        steps = (
            f"s{n} = Sigmoid(x{n}) t{n} = Transpose(s{n}) u{n} = Transpose(t{n}) "
            + side.format(n=n)
            + f" x{n + 1} = MatMul(r{n}, w)"
            for n, side in enumerate(sides)
        )
        return f"x0 = Tanh(x) {' '.join(steps)} y = Neg(x{len(sides)})"

    return pair(body(["r{n} = Mul(s{n}, u{n})"] * len(changes)), body(changes), w=W)


SQUARED, DOUBLED = "r{n} = Pow(s{n}, 2.)", "r{n} = Add(s{n}, s{n})"


@pytest.mark.parametrize("changes", [[SQUARED] * 4, [SQUARED, SQUARED, DOUBLED, SQUARED]])
def test_regions_get_the_same_verdicts_on_any_number_of_cores(changes, monkeypatch):
    monkeypatch.setattr(ahead, "FEWEST_ELEMENTS", 0)
    found = []
    for cores in 1, 3:
        monkeypatch.setattr(ahead, "usable_cores", lambda cores=cores: cores)
        with patch.object(ahead, "_pools", wraps=ahead._pools) as pools:
            judgement = checked(*layers(*changes))
        assert pools.called == (cores > 1)
        found.append((judgement.verdict.passed, judgement.findings, judgement.regions))
    assert found[0] == found[1]
    assert found[0][0] == (DOUBLED not in changes)


def test_twins_that_need_a_wider_region_share_its_exploration():
    def body(count, product):
        steps = (
            f"c{n} = Cos(x{n}) s{n} = Sin(x{n}) {product.format(n=n)} x{n + 1} = MatMul(r{n}, w)" for n in range(count)
        )
        return f"x0 = Tanh(x) {' '.join(steps)} y = Neg(x{count})"

    explorations = []
    for count in 3, 6:
        products = "m{n} = Mul(c{n}, s{n}) r{n} = Sum(m{n}, m{n}, 1.)", "p{n} = Add(c{n}, s{n}) r{n} = Mul(p{n}, p{n})"
        with patch.object(arguments, "explored", wraps=arguments.explored) as explored:
            assert checked(*pair(*(body(count, each) for each in products), w=W)).verdict.passed
        explorations.append(explored.call_count)
    assert explorations[0] == explorations[1] > 2


@pytest.mark.parametrize(("reader", "is_folded"), [("MatMul(x, t)", True), ("MatMul(t, t)", False)])
def test_a_product_with_a_transposed_matrix_is_swept_without_the_transpose(reader, is_folded, monkeypatch):
    monkeypatch.setattr(swept_models, "LARGE", 0)
    proto, _ = pair(*[f"t = Transpose(w) y = {reader}"] * 2, "(float[8, 8] x) => (float[8, 8] y)", w=W)
    quicker = swept_models.with_transposed_products(Model(proto))
    assert ("Transpose" not in quicker.operators) == is_folded
    sessions = (onnxruntime.InferenceSession(each.SerializeToString()) for each in (proto, quicker.proto))
    np.testing.assert_allclose(*(each.run(None, {"x": W})[0] for each in sessions), atol=1e-5)
