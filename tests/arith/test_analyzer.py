"""The analyzer, in a user's own variables."""

import pytest

import tenloom as tl
from tenloom import te

x, y = te.var("x"), te.var("y")


def test_simplified_expressions_keep_the_users_types():
    simplify, A = tl.arith.Analyzer().simplify, te.placeholder((9,), "int32")
    assert simplify(x * 4 + y - x * 2 - 2 * x) is y
    assert simplify((x * 4 + 6) // 4) is x + 1
    assert simplify(A[x + 1 - x] + y - y) is A[1]
    assert simplify(te.var("z", "int64") * 0 + 5) is te.const(5, "int64")


def test_proofs_use_ranges_values_and_scoped_constraints():
    analyzer = tl.arith.Analyzer()
    analyzer.bind(x, tl.ir.Range(2, 8))
    bound = analyzer.const_int_bound(x * 3 + 1)
    assert (bound.min_value, bound.max_value) == (7, 22)
    assert analyzer.const_int_bound(te.size_var("n")) == tl.arith.ConstIntBound(0, bound.POS_INF)
    with analyzer.constraint_scope(y > x):
        assert analyzer.can_prove(y >= 3) and not analyzer.can_prove(y >= 4)
    assert not analyzer.can_prove(y >= 3)
    analyzer.bind(y, x // 8)
    assert analyzer.simplify(y).value == 0


def test_inferred_bounds_compare_with_expressions_written_by_hand():
    A = te.compute((x,), lambda i: i)
    s = te.create_schedule(A.op)
    outer, _ = s[A].split(A.op.axis[0], 8)
    extent = te.schedule.InferBound(s)[outer].extent
    tl.testing.assert_prim_expr_equal(extent, (x - 1) // 8 + 1)
    with pytest.raises(AssertionError, match="cannot prove"):
        tl.testing.assert_prim_expr_equal(extent, x // 8)
