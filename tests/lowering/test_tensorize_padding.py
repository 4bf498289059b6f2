"""Padding leaves every result as it is, or is refused."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.loop_intrinsics import in_loops, recorded_calls
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te


def padded(define, length, unit=4):
    """`define(length)`'s tensors, built with the last one's reduction in padded tiles."""
    *_, B = args = define(length)
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.reduce_axis[0], unit)
    s[B].reorder(outer, *B.op.axis, inner)
    s[B].tensorize(B.op.axis[0], in_loops(define(unit)[-1]), tail="pad")
    recorded_calls()
    return tl.build(s, args, "interp")


def reduction(reducer, term, dtype="float32", **options):
    def define(length):
        A, k = te.placeholder((2, length), dtype, "A"), te.reduce_axis((0, length), "k")
        return A, te.compute((2,), lambda i: reducer(term(A[i, k]), axis=k, **options), "B")

    return define


@pytest.mark.parametrize(
    ("reducer", "term", "reference"),
    [
        (te.max, lambda a: a, lambda a: a.max(1)),
        (te.min, lambda a: -a, lambda a: (-a).min(1)),
        (te.sum, lambda a: a + 1, lambda a: (a + 1).sum(1)),
        (te.sum, lambda a: (a - 2) * (a - 2), lambda a: ((a - 2) ** 2).sum(1)),
        (te.sum, te.exp, lambda a: np.exp(a).sum(1)),
        (te.sum, lambda a: te.max(a + 20, 0.0), lambda a: (a + 20).sum(1)),
        (te.max, lambda a: 0.5 * a + 1, lambda a: (0.5 * a + 1).max(1)),
    ],
)
def test_the_padding_suits_the_reducer_and_the_body(reducer, term, reference):
    a, b = -1 - abs(whole((2, 7))), stale(2)
    padded(reduction(reducer, term), 7)(a, b)
    assert_allclose(b, reference(a), rtol=1e-6)


@pytest.mark.parametrize(
    ("reducer", "term", "dtype"),
    [
        ("max", lambda a: a.astype("int32"), "int8"),
        ("min", lambda a: a.astype("float32"), "uint8"),
        ("max", lambda a: a.astype("uint16"), "int8"),
        ("max", abs, "float32"),
    ],
)
def test_an_extreme_is_padded_with_the_weakest_term_that_there_can_be(reducer, term, dtype):
    a = np.array([[-100] * 7, range(7)]).astype(dtype)
    b = stale(2, term(a).dtype)
    padded(reduction(getattr(te, reducer), term, dtype), 7)(a, b)
    assert_array_equal(b, getattr(term(a), reducer)(1))


def test_a_max_that_starts_below_every_number_stays_there():
    a, b = np.full((2, 7), -np.inf, "float32"), stale(2)
    padded(reduction(te.max, lambda a: a, init=-np.inf), 7)(a, b)
    assert_array_equal(b, a[:, 0])


@pytest.mark.parametrize(
    ("reducer", "term", "dtype"),
    [
        (te.sum, lambda a: a * a + 1, "float32"),
        (te.max, te.sin, "float32"),
        (te.max, lambda a: a.astype("uint8").astype("int32") + 1, "int8"),
        # Rounded, 0.1 * 0.1 cancels. Fused into the subtraction, it does not.
        (te.sum, lambda a: a * 0.1 - np.float32(0.1) * np.float32(0.1), "float32"),
    ],
)
def test_a_body_that_no_value_silences_is_refused(reducer, term, dtype):
    define = reduction(reducer, term, dtype)
    with pytest.raises(tl.ScheduleError, match=r"(?s)cannot be padded.*step of 'k'.*tail='loops'"):
        padded(define, 7)
    padded(define, 8)  # With no edge there is nothing to refuse.


def test_an_argmax_is_padded_with_both_its_identities():
    argmax = te.comm_reducer(
        lambda x, y: tuple(te.if_then_else(x[1] >= y[1], a, b) for a, b in zip(x, y, strict=True)),
        lambda index, value: (te.const(-1, index), te.min_value(value)),
    )

    def define(length):
        A, k = te.placeholder((2, length), name="A"), te.reduce_axis((0, length), "k")
        Ids = te.placeholder((length,), "int32", "Ids")
        return A, Ids, *te.compute((2,), lambda i: argmax((Ids[k], A[i, k]), axis=k), "B")

    a, at, best = -1 - abs(whole((2, 7))), stale(2, "int32"), stale(2)
    padded(define, 7)(a, np.arange(7, dtype="int32"), at, best)
    assert_array_equal([at, best], [a.argmax(1), a.max(1)])


def correlation(dtype):
    def define(length):
        X, W = te.placeholder((length + 2,), dtype, "X"), te.placeholder((length,), dtype, "W")
        k = te.reduce_axis((0, length), "k")
        return X, W, te.compute((3,), lambda i: te.sum(X[i + k] * W[k], axis=k), "B")

    return define


def test_a_zero_silences_a_real_integer():
    x, w, b = whole(9, "int32"), whole(7, "int32", seed=1), stale(3, "int32")
    padded(correlation("int32"), 7)(x, w, b)
    assert_array_equal(b, np.correlate(x, w))


def test_a_zero_does_not_silence_a_real_float():
    with pytest.raises(
        tl.ScheduleError, match="real elements of 'X', which may be infinite or NaN"
    ):
        padded(correlation("float32"), 7)


def test_a_packed_operand_is_padded_inside_its_last_group():
    def define(length):
        A, P = (
            te.placeholder((2, length), name="A"),
            te.placeholder(((length + 3) // 4, 4), name="P"),
        )
        k = te.reduce_axis((0, length), "k")
        return A, P, te.compute((2,), lambda i: te.sum(A[i, k] * P[k // 4, k % 4], axis=k), "B")

    a, p, b = whole((2, 15)), whole((4, 4), seed=1), stale(2)
    p[3, 3] = np.nan
    padded(define, 15, unit=8)(a, p, b)
    assert_array_equal(b, a @ p.ravel()[:15])
