"""A stage in a scan may get a region wider than one row. Its spare elements must not run."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, refused

import tenloom as tl
from tenloom import te


def time_inside(s, tensor):
    """A cache in which a row's elements are strided, so that no box fits them."""
    t, i = tensor.op.axis
    s[tensor].reorder(i, t)
    s[tensor].fuse(i, t)
    return s.cache_write(tensor, "local")


def cached_twice(s, tensor):
    cache = time_inside(s, tensor)
    s[cache].split(cache.op.axis[0], 3)
    s.cache_write(cache, "local")


def cached_and_copied(s, tensor):
    s.cache_read(time_inside(s, tensor), "local", [tensor])


def fused_around_the_cache(s, tensor):
    s[tensor].fuse(*tensor.op.axis)
    s.cache_write(tensor, "local")
    s[tensor].fuse(*tensor.op.axis)


def cached_after_the_cache(s, tensor):
    s.cache_write(tensor, "local")
    time_inside(s, tensor)


SCHEDULES = [
    time_inside,
    cached_twice,
    cached_and_copied,
    fused_around_the_cache,
    cached_after_the_cache,
]


def knapsack(X, Lag, state):
    """Both the row that is read and whether it is read depend on the data."""

    def best(t, i):
        return te.if_then_else(Lag[i] <= t, state[t - Lag[i], i], 0) + X[t, i]

    return te.compute(X.shape, best, "best")


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("has_stage", [False, True])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_rows_read_under_a_condition(schedule, has_stage, is_symbolic):
    n = te.var("n")
    shape = (5, 2 * n if is_symbolic else 4)
    X, Lag = te.placeholder(shape, "int32", "X"), te.placeholder(shape[1:], "int32", "Lag")
    state = te.placeholder(shape, "int32", "state")
    update = best = knapsack(X, Lag, state)
    if has_stage:
        update = te.compute(shape, lambda t, i: best[t, i], "update")
    Rows = te.scan(te.compute((1, shape[1]), lambda t, i: X[t, i]), update, state)
    s = te.create_schedule(Rows.op)
    schedule(s, update)
    x, lag = whole((5, 4), "int32"), np.array([1, 2, 1, 3], "int32")
    rows = x.copy()
    for t, i in np.ndindex(*x.shape):
        rows[t, i] += rows[t - lag[i], i] if lag[i] <= t else 0
    stats = check(s, {n: 2, X: x, Lag: lag}, {Rows: rows})
    assert stats.loads["X"] == x.size


def test_the_parts_of_a_cached_sum_keep_its_time():
    W, state = te.placeholder((3, 3), "int32", "W"), te.placeholder((4, 3), "int32", "state")
    k = te.reduce_axis((0, 3), "k")
    update = te.compute((4, 3), lambda t, i: te.sum(state[t - 1, k], k, where=W[i, k] > 0), "next")
    Rows = te.scan(te.compute((1, 3), lambda t, i: i + 1), update, state)
    s = te.create_schedule(Rows.op)
    s.rfactor(time_inside(s, update), k)
    w = np.array([[1, 0, 1], [0, 1, 0], [1, 1, 1]], "int32")
    rows = [np.linalg.matrix_power(w, t) @ [1, 2, 3] for t in range(4)]
    check(s, {W: w}, {Rows: np.array(rows)})


@pytest.mark.parametrize("schedule", [*SCHEDULES, lambda s, tensor: None])
@pytest.mark.parametrize("first", [1, 2])
def test_a_stage_that_is_read_at_two_times_has_both(schedule, first):
    X, state = te.placeholder((6, 3), "int32", "X"), te.placeholder((6, 3), "int32", "state")
    kept = te.compute((6, 3), lambda t, i: te.if_then_else(X[t, i] > 0, state[t - 1, i], 1), "kept")
    update = te.compute((6, 3), lambda t, i: kept[t, i] + te.if_then_else(t > 1, kept[t - 1, i], 0))
    Rows = te.scan(te.compute((first, 3), lambda t, i: X[t, i]), update, state)
    s, x = te.create_schedule(Rows.op), whole((6, 3), "int32")
    schedule(s, update)
    x[0], rows = 1, np.ones_like(x)
    rows[1] = x[1]
    for t in range(first, 6):
        rows[t] = np.where(x[t] > 0, rows[t - 1], 1)
        rows[t] += np.where(x[t - 1] > 0, rows[t - 2], 1) if t > 1 else 0
    check(s, {X: x}, {Rows: rows})


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_row_to_come_is_still_refused(schedule):
    X, Lag = te.placeholder((5, 4), "int32", "X"), te.placeholder((4,), "int32", "Lag")
    state = te.placeholder((5, 4), "int32", "state")
    update = knapsack(X, Lag, state)
    Rows = te.scan(te.compute((1, 4), lambda t, i: X[t, i]), update, state)
    s, x = te.create_schedule(Rows.op), whole((5, 4), "int32")
    schedule(s, update)
    with refused(tl.BoundsError, "the rows of 'state' so far"):
        check(s, {X: x, Lag: np.array([1, 0, 1, 1], "int32")}, {Rows: x})


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("form", ["halfway", "loaded", "history"])
def test_a_stage_that_is_read_at_earlier_rows_stops_at_the_step(schedule, form):
    X, Row = te.placeholder((6, 3), "int32", "X"), te.placeholder((6,), "int32", "Row")
    state = te.placeholder((6, 3), "int32", "state")
    kept = te.compute((6, 3), lambda t, i: te.if_then_else(X[t, i] > 0, state[t - 1, i], 1), "kept")

    def body(t, i):
        if form == "history":
            r = te.reduce_axis((1, t + 1), "r")
            return te.sum(kept[r, i], axis=r)
        return kept[(t + 1) // 2 if form == "halfway" else te.max(te.min(Row[t], t), 1), i] + 1

    update = te.compute((6, 3), body, "update")
    Rows = te.scan(te.compute((1, 3), lambda t, i: X[t, i]), update, state)
    s, x, row = te.create_schedule(Rows.op), whole((6, 3), "int32"), [0, 9, 1, -2, 3, 5]
    schedule(s, update)
    rows = x.copy()
    for t in range(1, 6):
        known = np.where(x[1 : t + 1] > 0, rows[:t], 1)
        chosen = (t + 1) // 2 if form == "halfway" else np.clip(row[t], 1, t)
        rows[t] = known.sum(0) if form == "history" else known[chosen - 1] + 1
    check(s, {X: x, Row: np.array(row, "int32")}, {Rows: rows})
