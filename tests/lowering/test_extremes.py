"""Lengths, indices, factors and starting values at the ends of their types."""

import numpy as np
import pytest
from helpers.both_targets import check, refused

import tenloom as tl
from tenloom import te

n = te.var("n")
A = te.placeholder((n,), name="A")
a = np.arange(1, 11, dtype="float32")
GREATEST = [("int64", 2**63 - 1), ("uint64", 2**63), ("uint64", 2**64 - 1)]


def masked(limit, comparison):
    """`2 * A` where `i` passes the comparison, from a stage that computes no more than that."""
    B = te.compute((n,), lambda i: A[i] * 2, name="B")
    return te.compute((n,), lambda i: te.if_then_else(getattr(i, comparison)(limit), B[i], 0.0))


@pytest.mark.parametrize(("dtype", "value"), GREATEST)
def test_a_capped_length_or_index_may_be_the_greatest_value(dtype, value):
    L, t = te.placeholder((), dtype, name="L"), te.var("t", dtype)
    outputs = {}
    for length in L(), t:
        k = te.reduce_axis((0, te.min(length, n)))
        outputs[te.compute((), lambda: te.sum(A[k], axis=k))] = a.sum()
        outputs[te.compute((), lambda: A[te.max(te.min(length, n - 1), 0)])] = a[-1]
    outputs[te.compute((), lambda: A[L() // (value // 5)])] = a[5]
    check(None, {A: a, L: np.array(value, dtype), t: value}, outputs)


@pytest.mark.parametrize(("dtype", "value"), [*GREATEST, ("int64", -(2**63))])
def test_an_axis_may_be_compared_with_any_loaded_value(dtype, value):
    L = te.placeholder((), dtype, name="L")
    outputs = {
        masked(L(), name): 2 * a * getattr(0, name)(value)
        for name in ("__lt__", "__le__", "__gt__", "__ge__")
    }
    check(None, {A: a, L: np.array(value, dtype)}, outputs)


def test_a_uint64_length_narrows_what_is_computed():
    L = te.placeholder((), "uint64", name="L")
    expected = 2 * a * (np.arange(10) < 3)
    stats = check(None, {A: a, L: np.array(3, "uint64")}, {masked(L(), "__lt__"): expected})
    assert stats.stores["B"] == 3


def test_a_scalar_that_would_wrap_a_region_is_refused_before_any_write():
    t = te.var("t", "int64")
    C = masked(t, "__le__")
    out = np.ones(10, "float32")
    with refused(tl.BoundsError, f"'t' = {2**63 - 1}"):
        tl.build(te.create_schedule(C.op), [A, t, C])(a, 2**63 - 1, out)
    assert (out == 1).all()


def test_a_window_that_would_wrap_back_into_range_is_caught():
    Start = te.placeholder((), "int64", name="Start")
    C = te.compute((4,), lambda j: A[Start() + j])
    kernel = tl.build(te.create_schedule(C.op), [A, Start, C])
    with refused(tl.BoundsError, f"index {2**63 - 1} is out of range"):
        kernel(a, np.array(2**63 - 1), np.empty(4, "float32"))


def test_a_constant_factor_may_be_the_greatest_value():
    B = te.compute((n,), lambda i: A[i] + 1)
    s = te.create_schedule(B.op)
    s[B].split(B.op.axis[0], 2**63 - 1)
    check(s, {A: a}, {B: a + 1})


def test_a_factor_that_would_wrap_a_stencils_tile_is_refused():
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    C = te.compute((n - 2,), lambda i: B[i] + B[i + 2], name="C")
    s, t = te.create_schedule(C.op), te.var("t", "int64")
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], t)[0])
    with refused(tl.BoundsError, f"'t' = {2**63 - 1}"):
        tl.build(s, [A, t, C])(a, 2**63 - 1, np.empty(8, "float32"))


def test_factors_that_would_wrap_are_refused():
    B = te.compute((n,), lambda i: A[i] + 1, name="B")
    C = te.compute((n,), lambda i: B[i] * 2, name="C")
    s, t = te.create_schedule(C.op), te.var("t", "int64")
    outer, _ = s[C].split(s[C].split(C.op.axis[0], t)[0], t)
    s[B].compute_at(s[C], outer)
    kernel, out = tl.build(s, [A, t, C]), np.empty(10, "float32")
    with refused(tl.BoundsError, "factors of axis 'i' of 'C' multiply", str(2**32)):
        kernel(a, 2**32, out)
    kernel(a, 2**31, out)
    np.testing.assert_array_equal(out, (a + 1) * 2)


@pytest.mark.parametrize(("dtype", "start"), [("int64", 2**33), ("uint32", 3 * 10**9)])
def test_an_axis_as_a_value_holds_both_its_ends(dtype, start):
    Ends = te.placeholder((2,), dtype, name="Ends")
    k = te.reduce_axis((Ends[0], Ends[1]))
    Last = te.compute((), lambda: te.max(k, axis=k))
    check(None, {Ends: np.array([start, start + 3], dtype)}, {Last: start + 2})


def test_the_extent_of_an_axis_has_a_type_that_arrays_have():
    k = te.reduce_axis((1, n))
    Count = te.compute((), lambda: k.dom.extent)
    check(None, {A: a}, {Count: 9})
    assert Count.dtype == "int32"


def test_a_product_of_constant_extents_does_not_wrap():
    rows, columns = te.placeholder((2**16, 2**16)).shape
    assert te.compute((rows * columns,), lambda i: i).shape == (2**32,)


@pytest.mark.parametrize(("reducer", "init"), [(te.max, -np.inf), (te.min, np.inf)])
def test_rfactor_keeps_an_infinite_init(reducer, init):
    k = te.reduce_axis((0, n))
    B = te.compute((), lambda: reducer(A[k], axis=k, init=init))
    s = te.create_schedule(B.op)
    s.rfactor(B, s[B].split(k, 4)[1])
    check(s, {A: np.full(3, init, "float32")}, {B: init})


@pytest.mark.parametrize("target", ["llvm", "interp"])
@pytest.mark.parametrize("scale", [4, -8, n])
def test_a_multiple_of_a_gathered_index_cannot_wrap_back_into_range(scale, target):
    Rows = te.placeholder((1,), "int64", name="Rows")
    Out = te.compute((1, 4), lambda i, j: A[Rows[i] * scale + j])
    kernel = tl.build(te.create_schedule(Out.op), [A, Rows, Out], target)
    data, out = np.arange(16, dtype="float32"), np.empty((1, 4), "float32")
    for row in 2**62, 2**62 + 1, -(2**63), 2**63 - 1:
        with pytest.raises(tl.TenloomError, match=rf"Rows\[0\] = {row}"):
            kernel(data, np.array([row]), out)
    kernel(data, np.array([0]), out)
    assert out.tolist() == [[0, 1, 2, 3]]
