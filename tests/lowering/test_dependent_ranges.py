"""Ranges that depend on computed tensors, and on other reduction axes."""

import numpy as np
import pytest
from helpers.both_targets import check, refused

import tenloom as tl
from tenloom import te


@pytest.mark.parametrize("form", ["where", "second reader", "attached lengths"])
def test_computed_lengths_narrow_a_region_whichever_is_read_first(form):
    X, Given = te.placeholder((2, 20), name="X"), te.placeholder((2,), "int32", name="Given")
    L = te.compute((2,), lambda i: Given[i] + 1, name="L")
    Y = te.compute(X.shape, lambda i, j: X[i, j] * 2, name="Y")

    def total(i):
        k = te.reduce_axis((0, 20 if form == "where" else L[i]))
        return te.sum(Y[i, k], axis=k, where=k < L[i] if form == "where" else None)

    Sum = te.compute((2,), total)
    Out = te.compute((2,), lambda i: Y[i, 0] + Sum[i])
    s = te.create_schedule(Out.op)
    for tensor in [Y, Sum, L] if form == "attached lengths" else [Y, Sum]:
        s[tensor].compute_at(s[Out], Out.op.axis[0])
    stats = check(s, {X: np.ones((2, 20), "float32"), Given: np.int32([2, 3])}, {Out: [8, 10]})
    assert stats.stores["Y"] == 7


def offsets_of_offsets():
    X, Starts = te.placeholder((9,), name="X"), te.placeholder((6,), "int32", name="Starts")
    Groups = te.placeholder((4,), "int32", name="Groups")

    def total(i):
        a = te.reduce_axis((Groups[i], Groups[i + 1]), name="a")
        b = te.reduce_axis((Starts[a], Starts[a + 1]), name="b")
        return te.sum(X[b] * (a + 1), axis=[a, b])

    x, starts = np.arange(9, dtype="float32"), np.int32([0, 4, 4, 5, 8, 9])
    sums = np.array([x[starts[a] : starts[a + 1]].sum() * (a + 1) for a in range(5)])
    inputs = {X: x, Starts: starts, Groups: np.int32([0, 2, 2, 5])}
    return inputs, te.compute((3,), total), [sums[:2].sum(), 0, sums[2:].sum()]


@pytest.mark.parametrize("part", [None, 0, 1])
@pytest.mark.parametrize("split_first", [False, True])
def test_rfactor_takes_an_axis_whose_extent_depends_on_another(part, split_first):
    inputs, Out, expected = offsets_of_offsets()
    s = te.create_schedule(Out.op)
    a, b = Out.op.reduce_axis
    if split_first:
        s[Out].split(a, 2)
    s.rfactor(Out, b if part is None else s[Out].split(b, 3)[part])
    check(s, inputs, {Out: expected})


@pytest.mark.parametrize("part", [None, 0, 1])
def test_rfactor_takes_the_outer_of_two_ragged_axes(part):
    inputs, Out, expected = offsets_of_offsets()
    s = te.create_schedule(Out.op)
    a = Out.op.reduce_axis[0]
    s.rfactor(Out, a if part is None else s[Out].split(a, 4)[part])
    check(s, inputs, {Out: expected})


def test_rfactor_of_an_inner_ragged_axis_still_catches_a_long_row():
    inputs, Out, _ = offsets_of_offsets()
    s = te.create_schedule(Out.op)
    s.rfactor(Out, Out.op.reduce_axis[1])
    x, _, groups = inputs.values()
    with refused(tl.BoundsError, "index 9 is out of range for axis 0 of 'X'"):
        tl.build(s, [*inputs, Out])(x, np.int32([0, *[50] * 5]), groups, np.empty(3, "float32"))


def test_rfactor_refuses_a_ragged_axis_fused_with_what_it_depends_on():
    _, Out, _ = offsets_of_offsets()
    s = te.create_schedule(Out.op)
    with refused(tl.ScheduleError, "fused into it"):
        s.rfactor(Out, s[Out].fuse(*Out.op.reduce_axis))
