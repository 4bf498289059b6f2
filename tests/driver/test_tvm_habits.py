"""Small things that programs written for TVM do, and the errors for near misses."""

import operator

import ml_dtypes
import numpy as np
import pytest
from helpers.both_targets import check, next_line, refused, two_stages

import tenloom as tl
from tenloom import te, tir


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


def test_shapes_take_whole_floats_and_join_with_lists():
    A = te.placeholder((64 / 32, 3))
    assert te.placeholder([5] + A.shape[:1] + [7]).shape == (5, 2, 7)  # noqa: RUF005
    with refused(tl.DefinitionError, "must be an integer"):
        te.placeholder((2.5,))


def test_an_input_bound_to_broadcast_repeats_along_its_unit_axes():
    A, B = (te.placeholder((te.var("n"), te.var("m"))) for _ in "AB")
    C = te.compute((te.var("n"), te.var("m")), lambda i, j: A[i, j] - B[i, j])
    s = te.create_schedule(C.op)
    s.cache_read(B, "local", [C])
    binds = {t: tir.decl_buffer(t.shape, buffer_type="auto_broadcast") for t in (A, B)}
    kernel, c = tl.build(s, [A, B, C], binds=binds), np.zeros((3, 4), "float32")
    a = np.arange(12, dtype="float32").reshape(3, 4)
    for x, y in (a, a[:1]), (a[:, :1], a[1:2]), (a[:1, :1], a):
        kernel(x, y, c)
        np.testing.assert_array_equal(c, x - y)
    with refused(tl.BoundsError, "index 2 is out of range"):
        kernel(a, a[:2], c)


def test_trace_prints_its_values_or_lets_an_action_replace_the_last(capsys):
    tl.register_func("habits.negate", lambda x: -x, override=True)
    A = te.placeholder((2,), "float64")
    B = te.compute((2,), lambda i: tir.trace([i, A[i]]) + 2 * tir.trace([A[i]], "habits.negate"))
    check(None, {A: np.array([0.5, 3])}, {B: [-0.5, -3]})
    assert capsys.readouterr().out == "0 0.5\n1 3.0\n" * 2


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_ldexp_rounds_once_at_every_exponent(dtype):
    info, powers = np.finfo(dtype), np.int32([*range(-2200, 2200, 7), 2**31 - 1, -(2**31)])
    a = np.array([0, -1.7, info.max, info.smallest_subnormal * 7, np.inf], dtype)
    A, P = te.placeholder(a.shape, dtype), te.placeholder(powers.shape, "int32")
    B = te.compute((len(a), len(powers)), lambda i, j: tir.ldexp(A[i], P[j]))
    with np.errstate(over="ignore"):
        check(None, {A: a, P: powers}, {B: np.ldexp(a[:, None], powers)})


@pytest.mark.parametrize("shift", [-3, 0, 1])
def test_q_multiply_shift_rounds_halves_up(shift):
    a, A = np.arange(-20, 20, dtype="int32"), te.placeholder((40,), "int32")
    B = te.compute((40,), lambda i: tir.q_multiply_shift(A[i], 3 << 29, 31, shift))
    check(None, {A: a}, {B: np.floor(a * 0.75 * 2.0**shift + 0.5)})


def test_a_tag_scope_tags_what_is_defined_in_it_and_does_not_nest():
    make = te.tag_scope("inner")(lambda: te.compute((1,), lambda i: i))
    assert make().op.tag == make().op.tag == "inner"
    with te.tag_scope(tag="outer"):
        assert te.compute((1,), lambda i: i).op.tag == "outer"
        with pytest.raises(ValueError, match="do not nest"):
            make()
    assert te.compute((1,), lambda i: i).op.tag == ""


def test_a_target_keeps_tvms_hints_and_may_be_a_dict():
    target = tl.target.Target({"kind": "llvm", "libs": ["a", "b"], "device": "arm_cpu"}, "llvm")
    assert target == tl.target.Target("llvm --system-lib") == target.host
    again = tl.target.Target(str(target))
    assert (again.libs, again.keys, again.built_in) == (["a", "b"], ("arm_cpu", "cpu"), "llvm")


def test_check_numerical_grads_tells_a_gradient_from_its_double():
    x, y = np.array([1.0, -2.0]), np.array([3.0, 0.5])
    tl.testing.check_numerical_grads(lambda x, y: (x * x * y).sum(), [x, y], [2 * x * y, x * x])
    with pytest.raises(AssertionError, match="gradient of input x"):
        tl.testing.check_numerical_grads(lambda x: (x * x).sum(), {"x": x}, {"x": 4 * x})


def test_a_temporary_folder_lasts_as_long_as_its_object():
    folder = tl.contrib.utils.tempdir()
    (folder / "file").touch()
    assert folder.listdir() == ["file"]
    path = folder.path
    del folder
    assert not path.exists()
