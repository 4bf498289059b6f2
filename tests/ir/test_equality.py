import pytest
from helpers import saved_programs as programs

import tenloom as tl
from tenloom import te
from tenloom.ir import Range, structural_equal
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.stmt import Evaluate, For


def pipeline(name="A", constant=1.0, factor=4, shares_size=True):
    n = te.var(name)
    A = te.placeholder((n,), name=name)
    B = te.placeholder((n if shares_size else te.var("m"),), name=f"{name}2")
    C = te.compute((n,), lambda i: A[i] + B[i] * constant, name=f"{name}3")
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], factor=factor)
    return C, s, tl.lower(s, [A, B, C])


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"name": "Z"}, [True, True, True]),
        ({"factor": 5}, [True, False, False]),
        ({"constant": 2.0}, [False, False, False]),
        ({"shares_size": False}, [False, False, False]),
    ],
)
def test_only_names_may_differ(change, expected):
    assert list(map(structural_equal, pipeline(), pipeline(**change))) == expected
    assert list(map(structural_equal, pipeline(**change), pipeline())) == expected


def test_free_variables_and_tensors_are_themselves_unless_mapped():
    x, y = te.var("x"), te.var("x")
    A, B = te.placeholder((4,)), te.placeholder((4,))
    for left, right in (x + 1, y + 1), (A[0], B[0]), (Range(x), Range(y)), (x - y, y - x):
        assert structural_equal(left, left) and not structural_equal(left, right)
        assert structural_equal(left, right, map_free_vars=True)
    assert not structural_equal(x - y, x - x, map_free_vars=True)
    assert not structural_equal(x - x, x - y, map_free_vars=True)
    assert structural_equal([A, A[0]], [B, B[0]])


def test_a_reduction_binds_its_axis():
    A = te.placeholder((4,))
    j, k, longer = (te.reduce_axis((0, extent)) for extent in (3, 3, 4))
    assert structural_equal(te.sum(A[j], axis=j), te.sum(A[k], axis=k))
    assert not structural_equal(te.sum(A[j], axis=j), te.max(A[k], axis=k))
    assert not structural_equal(te.sum(A[j], axis=j), te.sum(A[longer], axis=longer))


def test_sibling_loops_may_share_a_variable_on_one_side_only():
    def nest(outer, inner, value):
        return For(outer, ZERO, ONE, (For(inner, ZERO, ONE, (Evaluate(value),)),))

    i, j, a, b, c, d = map(Var, "ijabcd")
    shared = [nest(i, j, i - j), nest(i, j, i - j)]
    assert structural_equal(shared, [nest(a, b, a - b), nest(c, d, c - d)])
    assert not structural_equal(shared, [nest(a, b, a - b), nest(b, a, a - b)])


def test_constants_compare_by_type_and_bits():
    assert structural_equal(te.const(3), 3) and not structural_equal(4, te.const(3))
    assert structural_equal(te.const(float("nan")), te.const(float("nan")))
    assert not structural_equal(te.const(0.0), te.const(-0.0))
    assert not structural_equal(te.const(1, "int32"), te.const(1, "int64"))


def test_a_program_made_twice_is_equal():
    assert structural_equal(programs.hand_written(), programs.hand_written())
    assert not structural_equal(programs.hand_written(), programs.scheduled_product())


def test_a_range_takes_its_ends_as_in_tvm():
    spans = Range(5), Range(2, 7), Range.from_min_extent(2, 7), te.reduce_axis(Range(2, 7)).dom
    assert [(int(x.min), int(x.extent)) for x in spans] == [(0, 5), (2, 5), (2, 7), (2, 5)]
    assert all(isinstance(span, Range) for span in spans)
