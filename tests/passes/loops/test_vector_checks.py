"""The range check of a gather in a vectorized loop tests a whole vector at once."""

import numpy as np
import pytest
from helpers.every_target import EVERY_TARGET
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.stmt import For, If
from tenloom.ir.visit import statements


def gathering(dtype, length, keeps=lambda i: True):
    Table, At = te.placeholder((9,), dtype, "Table"), te.placeholder((length,), "int32", "At")
    Taken, zero = topi.take(Table, At), te.const(0, dtype)
    Out = te.compute(At.shape, lambda i: te.if_then_else(keeps(i), Taken[i], zero), "Out")
    s = te.create_schedule(Out.op)
    s[Taken].compute_inline()
    s[Out].vectorize(Out.op.axis[0])
    return s, [Table, At, Out]


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(
    ("dtype", "length"), [("float32", 37), ("int8", 150), ("float64", 3), ("float32", te.var("n"))]
)
def test_the_first_bad_index_is_reported_in_whichever_lane(dtype, length, target):
    kernel, count = tl.build(*gathering(dtype, length), target), length
    count = count if isinstance(count, int) else 37
    table, at = np.arange(1, 10).astype(dtype), np.arange(count, dtype="int32") % 18 - 9
    kernel(table, at, out := np.empty(count, dtype))
    assert_array_equal(out, table[at])
    for lane in range(count):
        wrong = at.copy()
        wrong[lane:] = 1 << 30
        wrong[lane] = bad = (9, -10)[lane % 2]
        with pytest.raises(tl.BoundsError, match=f"index {bad} is out of range"):
            kernel(table, wrong, out)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_an_index_that_is_not_used_may_be_anything(target):
    kernel = tl.build(*gathering("float32", 21, lambda i: i % 3 == 0), target)
    table, at = np.arange(9, dtype="float32"), np.full(21, 1 << 30, "int32")
    at[::3] = range(7)
    kernel(table, at, out := np.empty(21, "float32"))
    assert_array_equal(out, np.where(at < 9, at, 0))


def test_lanes_are_visited_only_once_one_has_failed():
    body = tl.lower(*gathering("float32", 4))["main"].body
    assert not any(isinstance(stmt, For) for stmt in body)
    (branch,) = (stmt for stmt in statements(body) if isinstance(stmt, If))
    assert isinstance(branch.then[0], For)
