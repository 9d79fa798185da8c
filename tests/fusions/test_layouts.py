"""Layouts and sizes, held against NumPy."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fusecheck.fusions.ir.functions import graphs
from fusecheck.fusions.ir.symbolic_dims import broadcast, least, product, quotient, total
from fusecheck.fusions.match.layouts import Layout
from support import model

SHAPES = [(24,), (2, 12), (4, 6), (6, 4), (2, 3, 4), (3, 1, 8), (2, 2, 3, 2)]


def positions(layout):
    runs = [run for axis in layout.axes for run in axis]
    steps = itertools.product(*(range(0, size * stride, stride) for size, stride in runs))
    return np.array([layout.offset + sum(step) for step in steps]).reshape(layout.shape)


@settings(max_examples=300)
@given(st.data())
def test_a_layout_says_where_each_element_comes_from(data):
    array = np.arange(24).reshape(data.draw(st.sampled_from(SHAPES)))
    layout = Layout.of(array.shape)
    for move in data.draw(st.lists(st.sampled_from("rts"), max_size=5)):
        if move == "r":
            array = array.reshape(data.draw(st.sampled_from(SHAPES if array.size == 24 else [(-1,), (1, -1)])))
            layout = layout.reshaped(array.shape)
        elif move == "t":
            perm = data.draw(st.permutations(range(array.ndim)))
            array, layout = array.transpose(perm), layout.transposed(*perm)
        elif taken := range(array.shape[-1])[data.draw(st.slices(array.shape[-1]))]:
            array, layout = array[..., list(taken)], layout.sliced(array.ndim - 1, taken)
        if layout is None:
            return
        assert positions(layout).tolist() == array.tolist()


def test_two_ways_to_move_open_axes_are_one_layout():
    keys = Layout.of(("b", "s", 16)).reshaped(("b", "s", 2, 8))
    merged = keys.transposed(0, 2, 1, 3).reshaped((product("b", 2), "s", 8))
    assert merged.transposed(0, 2, 1).reshaped(("b", 2, 8, "s")) == keys.transposed(0, 2, 3, 1)
    assert keys.reshaped(("b", 2, "s", 8)) != keys.transposed(0, 2, 1, 3)


def test_arithmetic_on_sizes():
    assert quotient(product("s", 6, "b"), product("b", 3)) == product(2, "s")
    assert (quotient("s", 2), quotient(6, "s"), quotient(6, 0)) == (None, None, None)
    assert total("past", total("s", 1)) == total(1, "s", "past") != total("s", "past")
    assert broadcast(("b", "s", 8), (1, least(512, "s"), 8)) == ("b", "s", 8)
    assert broadcast(("a",), ("b",)) == broadcast(("b",), broadcast(("a",), ("b",))) not in (("a",), ("b",))


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("cut = Slice(table, zero, s, one) y = Add(x, cut)", ("b", "s")),
        ("n = Squeeze(s) r = Range(nought, n, unit) c = Cast<to = 1>(r) y = Mul(c, x)", ("b", "s")),
        ("all = Shape(x) is = Equal(all, minus) to = Where(is, one, all) y = Expand(single, to)", ("b", "s")),
        ("twice = Mul(s, two) both = Concat<axis = 1>(x, x) y = Flatten<axis = 0>(both)", (1, "b*sum(s, s)")),
    ],
)
def test_sizes_that_onnx_loses(body, shape):
    stored = "zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] minus = {-1}, int64 nought = {0}"
    signature = (
        f"(float[b, s] x, float[1, 9] table, float single) => (float[] y) <int64[1] {stored}, int64 unit = {{1}}>"
    )
    graph = next(graphs(model(f"s = Shape<start = 1>(x) {body}", signature), ""))
    assert graph.top.values["y"].shape == shape
