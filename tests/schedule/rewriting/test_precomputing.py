"""`precompute`, `absorb_inlined` and `cache_accumulators`, against NumPy."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te


def run(s, args, *arrays):
    result = stale(tuple(map(int, args[-1].shape)), args[-1].dtype)
    tl.build(s, args, "interp")(*arrays, result)
    return result


def test_a_window_is_staged_over_the_reader_s_axes_and_the_schedule_replays():
    X, W = te.placeholder((12,), name="X"), te.placeholder((3,), name="W")
    Twice = te.compute((12,), lambda i: X[i] * 2.0 + 1.0, name="Twice")
    k = te.reduce_axis((1, 4), "k")
    Y = te.compute((5,), lambda i: te.sum(Twice[2 * i + k] * W[k - 1], k), name="Y")
    s = te.create_schedule(Y.op)
    s[Twice].compute_inline()
    s.absorb_inlined(Y)
    term = s[Y].op.formula.values[0].a
    Columns = s.precompute(Y, term, [k, None, Y.op.axis[0]], "local")
    s.precompute(Columns, s[Columns].op.formula.values[0].a, s[Columns].op.axis, "local")
    assert list(Columns.shape) == [3, 1, 5]

    x, w, printed = whole((12,)), whole((3,), seed=1), {"Y": Y}
    wanted = [(x[2 * i + 1 : 2 * i + 4] * 2 + 1) @ w for i in range(5)]
    exec(s.script(), printed)
    assert_array_equal(run(s, [X, W, Y], x, w), wanted)
    assert_array_equal(run(printed["s"], [X, W, Y], x, w), wanted)
    assert_array_equal(run(*tl.ir.load_json(tl.ir.save_json([s, [X, W, Y]])), x, w), wanted)


def test_a_range_from_data_is_bounded_by_what_it_indexes():
    X, Ends = te.placeholder((9,), name="X"), te.placeholder((4,), "int32", name="Ends")

    def total(i):
        k = te.reduce_axis((Ends[i], Ends[i + 1]), "k")
        return te.sum(X[k] * X[k], k)

    Y = te.compute((3,), total, name="Y")
    s = te.create_schedule(Y.op)
    Squares = s.precompute(Y, Y.op.formula.values[0], Y.op.reduce_axis, "local")
    s[Squares].compute_at(s[Y], s[Y].split(Y.op.reduce_axis[0], 2)[0])
    x = whole((9,))
    wanted = [x[:4] @ x[:4], 0, x[4:] @ x[4:]]
    assert_array_equal(run(s, [X, Ends, Y], x, np.array([0, 4, 4, 9], "int32")), wanted)
    with pytest.raises(tl.BoundsError):
        run(s, [X, Ends, Y], x, np.array([0, 4, 4, 10], "int32"))


def test_what_cannot_be_precomputed_is_refused():
    X = te.placeholder((8, 8), name="X")
    Y = te.compute((8, 8), lambda i, j: te.if_then_else(j > 0, X[i, j - 1] * 2.0, 0.0), name="Y")
    s, (i, j), choice = te.create_schedule(Y.op), Y.op.axis, Y.op.formula.values[0]
    for value, axes, why in [
        (X[j, i], [i, j], "not a part"),
        (choice, [i], "depends on the axis 'j'"),
        (choice, [i, j, i], "each axis once"),
        (choice.true_value, [i, j], "condition keeps its reads in range"),
    ]:
        with pytest.raises(tl.ScheduleError, match=why):
            s.precompute(Y, value, axes, "local")


def test_absorbing_keeps_the_check_of_a_doubtful_read():
    Ids, X = te.placeholder((2,), "int32", name="Ids"), te.placeholder((9,), name="X")
    Short = te.compute((4,), lambda i: X[i], name="Short")
    Y = te.compute((2,), lambda i: Short[Ids[i]], name="Y")
    s = te.create_schedule(Y.op)
    s[Short].compute_inline()
    s.absorb_inlined(Y)
    with pytest.raises(tl.BoundsError, match="Short"):
        run(s, [Ids, X, Y], np.array([1, 6], "int32"), whole((9,)))


def test_the_accumulators_of_a_half_precision_sum_are_float32():
    X, k = te.placeholder((2, 3000), "float16", name="X"), te.reduce_axis((0, 3000), "k")
    Y = te.compute((2,), lambda i: te.sum(X[i, k], k), name="Y")
    s = te.create_schedule(Y.op)
    assert s.cache_accumulators(Y, "local").dtype == "float32"
    assert_array_equal(run(s, [X, Y], np.ones((2, 3000), "float16")), [3000, 3000])


def test_the_terms_of_a_16_bit_sum_are_not_rounded_by_a_stage_of_their_own():
    A, B = (te.placeholder((2,), "float16", name) for name in "AB")
    k = te.reduce_axis((0, 2), "k")
    C = te.compute((1,), lambda _: te.sum(A[k] * te.max(B[k], 0), k), name="C")
    s = te.create_schedule(C.op)
    s.precompute(C, C.op.formula.values[0].b, [k], "local")
    with pytest.raises(tl.ScheduleError, match="Use cache_accumulators first"):
        s.precompute(C, s[C].op.formula.values[0], [k], "local")
    wide = s[s.cache_accumulators(C, "local")].op
    s.precompute(wide.output(0), wide.formula.values[0], wide.reduce_axis, "local")
    assert run(s, [A, B, C], np.float16([300, -300]), np.float16([300, 299])) == 300


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_inlined_16_bit_tensor_is_still_rounded_once_absorbed(dtype):
    A, B = (te.placeholder((2,), dtype, name) for name in "AB")
    P = te.compute((2,), lambda i: (A[i] * B[i]).astype("float16"), name="P")
    k = te.reduce_axis((0, 2), "k")
    C = te.compute((1,), lambda _: te.sum(P[k], k), name="C")
    s = te.create_schedule(C.op)
    s[P].compute_inline()
    s.absorb_inlined(C)
    a, b = np.array([[33, -1], [65, 2144]], dtype)  # 2145 rounds to 2144.
    assert run(s, [A, B, C], a, b) == 0
