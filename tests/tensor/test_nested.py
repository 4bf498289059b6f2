import numpy as np
import pytest
from helpers.operators import check, random

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.operand import tvm_rules

X = random(5, 7)
STARTS = np.int32([0, 2, 2, 5])


def along(stop, term, start=0, reducer=te.sum, **options):
    k = te.reduce_axis((start, stop), "k")
    return reducer(term(k), axis=k, **{name: x(k) for name, x in options.items()})


def row_sum(A, i):
    return along(A.shape[1], lambda k: A[i, k])


def test_a_stage_has_only_the_axes_that_its_reduction_uses():
    def define(A):
        total = along(A.shape[0], lambda i: row_sum(A, i))
        return te.compute(A.shape, lambda i, j: A[i, j] - row_sum(A, i) / A.shape[1] + total)

    check(define, X - X.mean(1, keepdims=True) + X.sum(), X)
    assert [x.ndim for x in define(te.placeholder((5, 7))).op.input_tensors] == [2, 1, 0]


def test_a_reduction_that_is_used_twice_is_one_stage():
    def body(i):
        total = row_sum(A, i)
        for _ in range(40):
            total = te.if_then_else(total > 0, total, total * 0.5)
        return total

    A = te.placeholder((5, 7))
    assert len(te.compute((5,), body).op.input_tensors) == 1


def test_an_axis_may_be_reduced_over_inside_its_own_reduction():
    def define(A):
        k = te.reduce_axis((0, A.shape[1]))
        return te.compute(
            A.shape[:1], lambda i: te.sum(te.exp(A[i, k] - te.max(A[i, k], k)), k, A[i, k] > 0)
        )

    check(define, (np.exp(X - X.max(1, keepdims=True)) * (X > 0)).sum(1), X)


def test_a_guarded_reduction_reads_nothing_where_its_guard_fails():
    def define(A, Starts, Picks):
        def body(i):
            segment = along(Starts[i + 1], lambda r: A[r, 0], Starts[i], init=lambda _: A[i + 2, 1])
            return (
                te.if_then_else(i < 3, segment, -1.0),
                te.if_then_else(Picks[i] < 0, 0.0, row_sum(A, Picks[i])),
                te.all(i > 0, row_sum(A, i - 1) > 0),
                along(5, lambda r: row_sum(A, r + i), where=lambda r: r + i < 5),
            )

        return te.compute((5,), body)

    picks, sums = np.int32([4, -1, 0, -9, 2]), X.sum(1)
    segments = np.float32([*(X[STARTS[i] : STARTS[i + 1], 0].sum() for i in range(3)), -1, -1])
    segments[:3] += X[2:, 1]
    picked, later = sums[picks.clip(0)] * (picks >= 0), sums[::-1].cumsum()[::-1]
    expected = segments, picked, np.append(False, sums[:-1] > 0), later
    check(define, expected, X, STARTS, picks, symbolic=[7])


def test_reductions_nest_in_ragged_and_triangular_ranges_and_in_their_ends():
    def define(A, Starts):
        def body(i):
            count = along(7, lambda k: A[i, k] > 0)
            return (
                along(Starts[i + 1], lambda r: te.tanh(row_sum(A, r)), Starts[i]),
                along(i + 1, lambda r: abs(along(7, lambda k: A[r + 2, k] * A[i, k]))),
                along(count, lambda k: A[i, k]),
            )

        return te.compute((3,), body)

    rows = [
        (
            np.tanh(X[STARTS[i] : STARTS[i + 1]].sum(1)).sum(),
            abs(X[2 : i + 3] @ X[i]).sum(),
            X[i, : (X[i] > 0).sum()].sum(),
        )
        for i in range(3)
    ]
    check(define, list(np.float32(rows).T), X, STARTS, symbolic=[5])


def test_a_step_of_a_scan_may_hold_a_reduction():
    @tl.jit
    def recurrent(A, W):
        state = te.placeholder(A.shape)

        def step(t, j):
            return te.tanh(A[t, j] + along(7, lambda k: state[t - 1, k] * W[k, j]))

        return te.scan(te.compute((1, 7), A.__call__), te.compute(A.shape, step), state)

    w, expected = random(7, 7), X.copy()
    for t in range(1, 5):
        expected[t] = np.tanh(X[t] + expected[t - 1] @ w)
    np.testing.assert_allclose(recurrent(X, w), expected, atol=1e-5)


def test_an_inner_reduction_that_no_shape_can_hold_is_refused():
    A, N = te.placeholder((5, 7)), te.placeholder((1,), "int64")
    with pytest.raises(tl.DefinitionError, match="axis 'k', whose range has no limit"):
        te.compute((), lambda: along(N[0], lambda r: row_sum(A, r % 5)))


def test_tvms_programs_still_need_a_stage_for_each_reduction():
    A = te.placeholder((5, 7))
    with tvm_rules(), pytest.raises(tl.DefinitionError, match=r"a te\.compute of its own"):
        te.compute((5,), lambda i: row_sum(A, i) / 7)
    with tvm_rules(), pytest.raises(tl.DefinitionError, match=r"te\.comm_reducer"):
        te.compute((5,), lambda i: (row_sum(A, i), row_sum(A, 0)))


def test_equality_of_whole_tensors_is_a_mask_whose_truth_is_identity():
    keys = np.int32([0, 1, 0, 2, 1, 0, 3])
    expected = keys == 0, X * (keys != 1), np.int64(1), np.ones_like(X, bool)
    check(
        lambda A, K: (K == 0, A * (K != 1), topi.sum(A.shape[0] - 2 == K), A == A),
        expected,
        X,
        keys,
    )
    A, B, C = te.placeholder((2,)), te.placeholder((2,)), te.placeholder((3,))
    assert [C, B, A].index(A) == 2 and A != B and {A: 1, B: 2}[B] == 2
    with pytest.raises(tl.DefinitionError, match="cannot broadcast"):
        A * (A == C)
    with pytest.raises(tl.DefinitionError, match="truth of"):
        tl.jit(lambda K: K if K == 0 else -K)(keys)


def test_an_integer_is_raised_to_a_power_that_varies():
    base, exponent = np.int32([3, -1, 2, 7]), np.int32([21, -3, -1, 0])
    expected = np.int32([np.int64(3**21).astype("int32"), -1, 0, 1]), 2 ** (np.arange(4) * 20)
    check(lambda B, E: (B**E, te.compute((4,), lambda i: 2 ** (i * 20))), expected, base, exponent)
