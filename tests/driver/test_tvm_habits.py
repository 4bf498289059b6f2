"""Small things that programs written for TVM do, and the errors for near misses."""

import operator

import ml_dtypes
import numpy as np
import pytest
from both_targets import check, next_line, refused, two_stages

import tenloom as tl
from tenloom import te


def test_disable_predication_leaves_the_result_alone():
    A, _, C = two_stages()
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[1], factor=4, disable_predication=True)
    check(s, {A: np.ones((13, 11), "float32")}, {C: np.full((13, 11), 4)})


def test_get_const_tuple_gives_ints_and_keeps_variables():
    n = te.var("n")
    shape = tl.topi.utils.get_const_tuple(te.placeholder((3, n, n + 2 - n)).shape)
    assert shape == (3, n, 2)
    assert type(shape[0]) is type(shape[2]) is int


def test_assert_allclose_has_an_absolute_tolerance_and_does_not_broadcast():
    tl.testing.assert_allclose(tl.nd.array(np.float32([1e-8, 1])), [0, 1])
    tl.testing.assert_allclose(np.ones(2, ml_dtypes.bfloat16), [1, 1.001], rtol=1e-2)
    for wrong in [1, 1.1], [1]:
        with pytest.raises(AssertionError):
            tl.testing.assert_allclose([1.0, 1.0], wrong)


def test_an_equality_has_a_dtype():
    assert (te.var("n") == 1).dtype == "bool"


def test_a_vast_int_is_a_float_beside_a_float():
    A = te.placeholder((), "float64")
    check(None, {A: np.array(2.0)}, {te.compute((), lambda: A() * -(10**30)): -2e30})


@pytest.mark.parametrize(("dtype", "literal"), [("uint64", -1), ("int64", 2**63)])
def test_a_comparison_with_a_number_outside_the_type_is_exact(dtype, literal):
    A, a = te.placeholder((2,), dtype), [np.iinfo(dtype).min, np.iinfo(dtype).max]
    outputs = {
        te.compute((2,), lambda i: compare(A[i], literal)): [compare(x, literal) for x in a]
        for compare in (operator.lt, operator.ge, operator.eq, operator.ne)
    }
    check(None, {A: np.array(a, dtype)}, outputs)


def test_an_abstract_numpy_type_is_no_dtype():
    with refused(tl.DefinitionError, "unknown dtype 'floating'"):
        te.placeholder((2,), np.floating)
    assert te.placeholder((2,), ml_dtypes.bfloat16).dtype == "bfloat16"


def test_a_module_names_its_functions_when_one_is_missing():
    A, _, C = two_stages()
    module = tl.lower(te.create_schedule(C.op), [A, C], name="double")
    with refused(tl.ArgumentError, "no function is named 'main'", "\n  There is 'double'"):
        module["main"]
    assert "main" not in module


def test_the_unroll_limit_names_the_line_of_the_unroll():
    A, _, C = two_stages(1, 10_000)
    s = te.create_schedule(C.op)
    line = next_line()
    s[C].unroll(C.op.axis[1])
    with refused(tl.ScheduleError, "cannot unroll 'j'", line):
        tl.lower(s, [A, C])
