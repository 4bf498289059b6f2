import math

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.both_targets import check, next_line, refused

import tenloom as tl
from tenloom import DefinitionError, te, tir


def test_every_spelling_of_a_read_is_the_same_element():
    A = te.placeholder((3, 4), name="A")
    reads = [
        lambda i, j: A[i, j],
        lambda i, j: A(i, j),
        lambda i, j: A[i][j],
        lambda *indices: A[indices],
        lambda *indices: A(*indices),
        lambda i, *rest: A(i, *rest),
    ]
    a = whole((3, 4))
    check(None, {A: a}, {te.compute(A.shape, read): a for read in reads})


def test_axes_are_named_after_the_parameters():
    def names(tensor):
        return [axis.var.name for axis in tensor.op.axis]

    assert names(te.compute((2, 3), lambda y, x: x + y)) == ["y", "x"]
    assert names(te.compute((2, 3), lambda *i: i[0])) == ["i0", "i1"]
    assert names(te.compute((2, 3), lambda *i: i[0], varargs_names=["h", "w"])) == ["h", "w"]
    assert names(te.compute((2,), lambda i, scale=3: i * scale)) == ["i"]


def test_a_definition_can_be_inspected_as_in_tvm():
    n = te.var("n")
    A = te.placeholder(shape=(n, 4), dtype="int8", name="A")
    k = te.reduce_axis(dom=(1, 4), name="k")
    B = te.compute(shape=(n,), fcompute=lambda i: te.sum(A[i, k], axis=k), name="B", tag="rows")
    assert (A.ndim, A.dtype, A.op.dtype, A[0].dtype, A.op.shape) == (2, *["int8"] * 3, A.shape)
    assert A.shape[0].same_as(n) and A.shape[1].value == int(A.shape[1]) == 4
    assert (B.op.name, B.op.tag, B.op.num_outputs, B.value_index) == ("B", "rows", 1, 0)
    assert B.op.output(0) is B and list(B.op.input_tensors) == [A]
    assert B.op.reduce_axis[0] is k and (k.dom.min.value, k.dom.extent.value) == (1, 3)
    assert isinstance(A.op, te.PlaceholderOp) and isinstance(B.op.body[0], tir.Reduce)


def test_one_compute_gives_several_outputs_of_different_types():
    A = te.placeholder((5,), name="A")
    B, C = te.compute((5,), lambda i: (A[i] + 2, (A[i] * 3).astype("int16")), name="BC")
    D = te.compute((5,), lambda i: B[i] - C[i], name="D")
    a = whole(5)
    assert (B.name, C.name, B.op is C.op) == ("BC.v0", "BC.v1", True)
    check(None, {A: a}, {B: a + 2, C: a * 3})
    check(None, {A: a}, {C: a * 3, D: 2 - 2 * a})


def test_a_shape_may_be_one_bare_extent_or_numpy_integers():
    n = te.var("n")
    assert te.placeholder(n).shape[0] is n
    for shape in 3, [3], np.int64(3), np.array([3]):
        assert te.placeholder(shape).shape == (3,)


def test_rank_zero_tensors_are_read_with_or_without_a_call():
    A, S = te.placeholder((4,), name="A"), te.placeholder((), name="S")
    k = te.reduce_axis((0, 4), name="k")
    Total = te.compute((), lambda: te.sum(A[k] * S, axis=k), name="Total")
    Next = te.compute((), lambda: Total() + S[()], name="Next")
    Copy = te.compute((), lambda: S, name="Copy")
    a, s = whole(4), np.array(3, "float32")
    check(None, {A: a, S: s}, {Total: 3 * a.sum(), Next: 3 * a.sum() + 3, Copy: 3})


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_tensors_may_have_no_elements(shape, is_symbolic):
    A = te.placeholder((te.var("m"), te.var("n")) if is_symbolic else shape, name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    k = te.reduce_axis((0, A.shape[1]), name="k")
    C = te.compute(A.shape[:1], lambda i: te.sum(B[i, k], axis=k), name="C")
    check(None, {A: whole(shape)}, {C: np.zeros(shape[0])})


@pytest.mark.parametrize("size", [0, 1, 9])
def test_sizes_are_solved_from_shapes_that_are_linear_in_them(size):
    n, m = te.var("n"), te.size_var("m")
    A, B = te.placeholder((n + 1,), name="A"), te.placeholder((8 * m,), name="B")
    C = te.compute((n, m), lambda i, j: A[i + 1] - A[i] + B[8 * j + 7] + n * m, name="C")
    a, b = whole(size + 1), whole(24)
    check(None, {A: a, B: b}, {C: np.diff(a)[:, None] + b[7::8] + size * 3})


def test_scalar_arguments_keep_their_types():
    scale, shift = te.var("scale", dtype="float32"), te.var("shift", dtype="int64")
    flag, start = te.var("flag", dtype="bool"), te.var("start")
    A = te.placeholder((9,), name="A")
    B = te.compute((4,), lambda i: te.if_then_else(flag, A[i + start] * scale, 0), name="B")
    C = te.compute((4,), lambda i: shift + i, name="C")
    a = whole(9)
    given = {scale: 0.5, A: a, shift: 2**40, flag: True, start: 5}
    check(None, given, {B: a[5:] / 2, C: 2**40 + np.arange(4)})


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_a_size_that_is_also_an_argument_must_agree_with_the_shapes(target):
    n = te.var("n")
    A = te.compute((n,), lambda i: n - i, name="A")
    kernel, out = tl.build(te.create_schedule(A.op), [n, A], target), stale(3, "int32")
    kernel(3, out)
    assert out.tolist() == [3, 2, 1]
    with refused(tl.ArgumentError, "'A'", "(4,)", "(3,)"):
        kernel(4, out)


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_a_size_var_is_never_negative(target):
    n = te.size_var("n")
    A = te.compute((2,), lambda i: n + i, name="A")
    with refused(tl.TenloomError, "'n'", "-1"):
        tl.build(te.create_schedule(A.op), [n, A], target)(-1, stale(2, "int32"))


def test_arithmetic_on_whole_tensors_broadcasts():
    n, scale = te.var("n"), te.var("scale", "float32")
    A, B = te.placeholder((n, 1, 4), name="A"), te.placeholder((3, 1), name="B")
    S = te.placeholder((), name="S")
    a, b = whole((2, 1, 4)), whole((3, 1), seed=1)
    expected = {
        A + B: a + b,
        2 - B * A: 2 - b * a,
        -A / 4: -a / 4,
        scale * B: 2 * b,
        B[0, 0] - A: b[0, 0] - a,
        S * A + n: 5 * a + 2,
        np.float32(3) * B: 3 * b,
        A < B: a < b,
        B.astype("int8") % 4: b % 4,
    }
    check(None, {A: a, B: b, S: np.float32(5), scale: 2.0}, expected)


def test_if_then_else_guards_a_read():
    A = te.placeholder((te.var("n"),), name="A")
    n = A.shape[0]
    Padded = te.compute((n + 4,), lambda i: te.if_then_else(te.all(i >= 2, i < n + 2), A[i - 2], 0))
    Other = te.compute((n + 4,), lambda i: tir.if_then_else(te.any(i < 2, i - 2 >= n), 0, A[i - 2]))
    Chosen = te.compute((n,), lambda i: tir.Select(A[i] > 0, A[i], i))
    a = whole(7)
    expected = {Padded: np.pad(a, 2), Other: np.pad(a, 2), Chosen: np.where(a > 0, a, range(7))}
    check(None, {A: a}, expected)


def test_equality_is_a_comparison_inside_an_expression_and_identity_outside():
    Eye = te.compute((3, 3), lambda i, j: te.if_then_else(i == j, 1, 0))
    Rest = te.compute((3, 3), lambda i, j: i != j)
    check(None, {}, {Eye: np.eye(3), Rest: ~np.eye(3, dtype=bool)})
    n, m = te.var("n"), te.var("n")
    assert n == n and n != m and te.const(3) == 3 and te.const(3, "int64") == te.const(3)


A = te.placeholder((4, 6), name="A")
k = te.reduce_axis((0, 6), name="k")
BAD_BODIES = {
    "too few indices": (lambda i: A[i], ["'A' has 2 axes", "one index for each"]),
    "too many indices": (lambda i: A[i, 0, 0], ["'A' has 2 axes", "3 indices"]),
    "a float index": (lambda i: A[i, 0.5], ["an index of 'A'", "astype"]),
    "a slice": (lambda i: A[i, 1:3], ["slice"]),
    "no value": (lambda i: None, ["NoneType"]),
    "no values": (lambda i: (), ["'B' gives no value"]),
    "integer division": (lambda i: i / 2, ["'/'", "Use //"]),
    "python's if": (lambda i: 1 if A[i, 0] > 0 else 0, ["te.if_then_else"]),
    "python's max": (lambda i: max(A[i, 0], 0), ["te.max"]),
    "a chained comparison": (lambda i: 0 < i < 3, ["te.all"]),
    "an axis that is not reduced": (lambda i: A[i, k], ["'B' uses the axis 'k'"]),
    "too many parameters": (lambda i, j: A[i, j], ["'B' has 1 axes", "(i, j)"]),
    "no function": (3, ["'B' needs a Python function", "lambda"]),
}


@pytest.mark.parametrize(("body", "phrases"), BAD_BODIES.values(), ids=BAD_BODIES)
def test_a_bad_body_is_refused(body, phrases):
    with refused(DefinitionError, "test_compute.py:", *phrases):
        te.compute((4,), body, name="B")


@pytest.mark.parametrize("body", [lambda i: [1, 2][i], lambda i: math.exp(i), np.ones(2).take])
def test_plain_python_on_an_index_fails_with_a_note_of_the_way_out(body):
    with pytest.raises(TypeError, match=r"'B' runs once, on symbolic indices"):
        te.compute((2,), lambda i: body(i), name="B")


@pytest.mark.parametrize("shape", [(2.5,), (-1,), (A[0, 0].astype("int32"),), (k,)], ids=str)
def test_a_bad_shape_is_refused_at_the_users_line(shape):
    with refused(DefinitionError, "shape", "'P'", next_line()):
        te.placeholder(shape, name="P")


def test_shapes_that_do_not_broadcast_are_both_named():
    with refused(DefinitionError, "(4, 6) of 'A'", "(4,) of 'V'", next_line()):
        A + te.placeholder((4,), name="V")


def test_a_size_is_an_integer_and_attrs_are_a_dict():
    with refused(DefinitionError, "size_var must be an integer", "'n'", next_line()):
        te.size_var("n", "float32")
    with refused(DefinitionError, "attrs of 'B'", next_line()):
        te.compute((1,), lambda i: i, "B", attrs=3)


def test_a_missing_output_is_refused():
    with refused(DefinitionError, "'A' has no output 1"):
        A.op.output(1)
