"""Gradients of gathers and of ragged sums, and how their work grows."""

import numpy as np
import pytest
from helpers.gradients import check_gradient, loads_of_gradient
from helpers.operators import random

import tenloom as tl
from tenloom import te, topi


def over(Starts, i, term, reducer=te.sum):
    r = te.reduce_axis((Starts[i], Starts[i + 1]), "r")
    return reducer(term(r), axis=r)


def bag(Table, Ids, Starts):
    shape = Starts.shape[0] - 1, Table.shape[1]
    return te.compute(shape, lambda i, j: over(Starts, i, lambda r: Table[Ids[r], j]))


def pooling(Data, _, Starts):
    count, (rows, width) = Starts.shape[0] - 1, Data.shape
    Peak = te.compute((count,), lambda i: over(Starts, i, lambda r: Data[r, 0], te.max))
    Exp = te.compute((count, rows), lambda i, r: te.exp(Data[r, 0] - Peak[i]))

    def body(i, j):
        total = over(Starts, i, lambda r: Exp[i, r])
        return over(Starts, i, lambda r: Exp[i, r] * Data[r, j]) / te.max(total, 0.5)

    return te.compute((count, width), body)


def ragged_twice(Data, _, Starts):
    def body(i, j):
        r = te.reduce_axis((2 * i, 2 * i + 2))
        k = te.reduce_axis((Starts[r], Starts[r + 1]))
        return te.sum(te.sin(Data[k, j]), axis=[r, k])

    return te.compute(((Starts.shape[0] - 1) // 2, Data.shape[1]), body)


CASES = {
    "take": lambda Table, Ids, _: topi.take(Table, Ids, 0) * topi.sum(Table),
    "elements": lambda Table, Ids, _: te.compute(Ids.shape, lambda p: Table[Ids[p], p % 3]),
    "segments": lambda Data, _, Starts: topi.segment_mean(Data, Starts),
    "bag": bag,
    "pooling": pooling,
    "ragged twice": ragged_twice,
}


def arrays(rows, dtype="float64"):
    rng = np.random.default_rng(0)
    starts = np.sort(rng.integers(1, rows, rows // 2 + 1)).astype("int32")
    return random(rows, 3, dtype=dtype), rng.integers(0, rows, rows), starts


@pytest.mark.parametrize("name", CASES)
def test_the_gradient_is_right_and_its_work_is_linear(name):
    check_gradient(CASES[name], *arrays(10), symbolic=[10, 6])
    small, large = (loads_of_gradient(CASES[name], *arrays(n)) for n in (40, 160))
    assert large < 5 * small


def test_segments_may_overlap_in_any_order():
    def define(Data, Starts):
        return te.compute((4,), lambda i: over(Starts, i, lambda r: te.sin(Data[r]) * i))

    check_gradient(define, random(9, dtype="float64"), np.int64([2, 8, 0, 1, 6]), symbolic=[9])


@pytest.mark.parametrize("name", ["take", "bag", "pooling"])
def test_a_second_derivative_passes_through(name):
    def slope(Data, *rest):
        return te.gradient(topi.sum(topi.sin(CASES[name](Data, *rest))), Data)[0]

    check_gradient(slope, *arrays(6), symbolic=[])


@pytest.mark.parametrize("count", [5, 300_000])
def test_a_row_that_is_gathered_often_does_not_drift(count):
    @tl.jit
    def slope(Table, Ids):
        return te.gradient(topi.sum(topi.take(Table, Ids, 0) * 0.1), Table)[0]

    found = slope(random(2, 3), np.ones(count, "int32"))
    np.testing.assert_allclose(found, [[0] * 3, [count * 0.1] * 3], rtol=1e-6)
