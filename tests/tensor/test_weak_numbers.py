"""Arithmetic on sizes, axes and Python numbers, and Python's logic on symbols."""

import numpy as np
import pytest
from helpers.both_targets import check, refused
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import DefinitionError, relax, te, topi
from tenloom.script import from_source

either_shape = pytest.mark.parametrize("symbolic", [None, True])
X4 = np.float32([10, 20, 30, 40])


def each(function):
    return lambda X: te.compute(X.shape, lambda i: function(X[i], i, X.shape[0]))


@either_shape
def test_dividing_by_the_number_of_pairs_does_not_wrap(symbolic):
    n = 50_000
    f = tl.jit(lambda X: X / (X.shape[0] * (X.shape[0] - 1)), symbolic=symbolic)
    assert_allclose(f(np.ones(n, "float32"))[0], 1 / (n * (n - 1)), rtol=1e-6)


@either_shape
@pytest.mark.parametrize(
    "dtype, formula",
    [
        ("float32", lambda x, i, n: x * (i * i)),
        ("float32", lambda x, i, n: x * (i * n // 7)),
        ("float32", lambda x, i, n: x * abs(i - n * n)),
        ("float64", lambda x, i, n: x / (n**3 * 0.1)),
        ("float64", lambda x, i, n: x * (1 << i % 40)),
        ("float64", lambda x, i, n: x * (n << 20)),
        ("int32", lambda x, i, n: x + i * (i + 1) // 2 % 1001),
        ("int32", lambda x, i, n: (x << 30) // (n * n)),
        ("int32", lambda x, i, n: x < n * n),
        ("int64", lambda x, i, n: x + i * n),
    ],
)
def test_integer_arithmetic_on_sizes_and_axes_is_pythons(dtype, formula, symbolic):
    n = 60_000
    x = np.ones(n, dtype)
    expected = formula(np.ones(n, "int64" if "int" in dtype else "float64"), np.arange(n), n)
    assert_allclose(tl.jit(each(formula), symbolic=symbolic)(x), expected, rtol=1e-7)


@pytest.mark.parametrize(
    "function", [lambda X, n: X * (n * n), lambda X, n: topi.where(X > 0, n * n, 0)]
)
def test_sizes_that_do_not_fit_the_int32_that_they_meet_are_refused(function):
    for symbolic, error in (None, DefinitionError), (True, tl.BoundsError):
        f = tl.jit(lambda X: function(X, X.shape[0]), symbolic=symbolic)
        assert (f(np.ones(300, "int32")) == 90_000).all()
        with refused(error, "int32", "4900000000"):
            f(np.ones(70_000, "int32"))


def test_a_symbolic_output_shape_is_worked_out_in_64_bits():
    f = tl.jit(lambda X: te.compute(X.shape[0] * 44100 // 48000, lambda i: X[i]), symbolic=True)
    assert f(np.ones(70_000, "float32")).shape == (64_312,)


@pytest.mark.parametrize("value", [7, 200, 300, -200])
@pytest.mark.parametrize(
    "dtype, function",
    [
        ("uint32", lambda X, v: X + v),
        ("uint8", lambda X, v: topi.clip(X, v, None)),
        ("uint8", lambda X, v: topi.clip(X, 0, v)),
        ("uint8", lambda X, v: topi.nn.pad(X, [1], [0], v)),
        ("uint8", lambda X, v: topi.where(X > 0, X, v)),
    ],
)
def test_marking_an_integer_changes_neither_a_value_nor_a_type(dtype, function, value):
    x = np.array([0, 100], dtype)
    found = tl.jit(function, symbolic="v")(x, value)
    np.testing.assert_array_equal(found, tl.jit(function)(x, value), strict=True)


def test_a_graph_refuses_a_size_that_its_tensors_type_cannot_hold():
    x = relax.Var("x", relax.TensorStructInfo(("n",), "uint8"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.less(x, x.struct_info.shape[0])))
    main = relax.VirtualMachine(relax.build(builder.get()), tl.cpu())["main"]
    assert main(np.full(255, 100, "uint8")).numpy().all()
    with refused(tl.BoundsError, "300", "uint8"):
        main(np.full(300, 100, "uint8"))


def test_python_gets_all_the_digits_of_a_number_made_of_constants():
    n = te.placeholder((3,)).shape[0]
    assert (float(n * 0.1), int(n * 0.5)) == (3 * 0.1, 1)


def test_a_comparison_of_constants_past_int32_is_known():
    n = te.placeholder((60_000,)).shape[0]
    assert bool(n * n > 2**31) and not bool(n * n < 0)


@either_shape
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda X: X * (1.0 / X.shape[0]), [1 / 3] * 3),
        (lambda X: X * te.sqrt(2.0), [2**0.5] * 3),
        (lambda X: te.compute(X.shape, lambda i: X[i] * (i * 0.1)), [0, 0.1, 0.2]),
        (lambda X: X * te.rsqrt(X.shape[0]), [3**-0.5] * 3),
        (lambda X: X * X.shape[0] ** -0.5, [3**-0.5] * 3),
        (lambda X: X * -te.max(te.log(X.shape[0]), 0.1), [-np.log(3)] * 3),
        (each(lambda x, i, n: x * te.if_then_else(i < 1, 0.1, 0.7)), [0.1, 0.7, 0.7]),
        (each(lambda x, i, n: x * te.if_then_else(x > 0, 0.1, 1.0 / n)), [0.1] * 3),
        (each(lambda x, i, n: x * te.sin(i * np.pi / n)), np.sin(np.arange(3) * np.pi / 3)),
        (each(lambda x, i, n: x * ((i + 0.3) % 0.7)), (np.arange(3) + 0.3) % 0.7),
    ],
)
def test_a_function_of_doubles_keeps_double_precision(function, expected, symbolic):
    assert_allclose(tl.jit(function, symbolic=symbolic)(np.ones(3)), expected, rtol=1e-14)


def test_a_number_is_rounded_once_where_it_meets_a_tensor_or_is_converted():
    X, x = te.placeholder((100,), name="X"), np.ones(100, "float32")
    D, steps = te.placeholder((100,), "float64", name="D"), np.arange(100)
    expected = {
        te.compute((100,), lambda i: X[i] * (i * 0.1 - 5.0)): np.float32(steps * 0.1 - 5),
        te.compute((100,), lambda i: i * 0.1): np.float32(steps * 0.1),
        te.compute((100,), lambda i: (i * 0.29).astype("int32")): (steps * 0.29).astype("int32"),
        te.compute((100,), lambda i: D[i] * (i * 0.1).astype("float32")): np.float32(steps * 0.1),
        te.compute((100,), lambda i: D[i] * (i * te.const(0.1))): np.float32(steps)
        * np.float32(0.1),
    }
    assert [x.dtype for x in expected] == ["float32", "float32", "int32", "float64", "float64"]
    check(None, {X: x, D: np.ones(100)}, expected)
    saved = te.create_prim_func([X, D, *expected])
    tl.ir.assert_structural_equal(tl.ir.load_json(tl.ir.save_json(saved)), saved)
    tl.ir.assert_structural_equal(from_source(saved.script()), saved)


@either_shape
@pytest.mark.parametrize("dtype, n", [("float16", 100_000), ("bfloat16", 257)])
def test_a_size_is_not_rounded_to_16_bits(dtype, n, symbolic):
    x = np.full(n, 1000, te.placeholder((), dtype).dtype.numpy)
    mean = tl.jit(lambda X: X / X.shape[0], symbolic=symbolic)(x)
    assert mean.dtype == x.dtype and mean[0] == np.float32(1000 / n).astype(x.dtype)


@pytest.mark.parametrize("signed", ["int8", "int16", "int32", "int64"])
@pytest.mark.parametrize("unsigned", ["uint8", "uint16", "uint32", "uint64"])
def test_signed_and_unsigned_tensors_meet_as_in_numpy(signed, unsigned):
    A, B = te.placeholder((3,), signed, name="A"), te.placeholder((3,), unsigned, name="B")
    a, b = np.array([-1, 5, 100], signed), np.array([np.iinfo(unsigned).max, 5, 3], unsigned)
    expected = {A < B: a < b, B <= A: b <= a, A.equal(B): a == b}
    if unsigned == "uint64":
        with refused(DefinitionError, "uint64", "astype"):
            A // B
    else:
        expected |= {A * B: a * b, B // A: b // a}
        assert (A * B).dtype == (a * b).dtype.name
    check(None, {A: a, B: b}, expected)


def test_an_unsigned_hash_of_an_axis_stays_unsigned():
    Keys, keys = te.placeholder((4,), "uint32", name="Keys"), np.uint32([1, 2**31, 7, 2**32 - 1])
    Hashes = te.compute((4,), lambda i: (Keys[i] * 2654435761 + i) >> 7)
    expected = (keys * np.uint32(2654435761) + np.arange(4, dtype="uint32")) >> 7
    check(None, {Keys: keys}, {Hashes: expected})


@pytest.mark.parametrize(
    "body",
    [
        lambda X, K, i: 0.0 if K[i] == 0 else X[i],
        lambda X, K, i: te.if_then_else(not K[i] == 0, X[i], 0.0),  # noqa: SIM201
        lambda X, K, i: te.if_then_else(K[i] == 0 and i > 1, X[i], 0.0),
        lambda X, K, i: te.if_then_else(i == 0 or i == 5, 0.0, X[i]),
        lambda X, K, i: te.if_then_else(i in (0, 5), 0.0, X[i]),
        lambda X, K, i: 0.0 if X[i] != X[i] else X[i],
        lambda X, K, i: X[i] if (i, K[i]) == (0, 0) else 0.0,
        lambda X, K, i: X[i] if K == 0 else 0.0,
        lambda X, K, i: X[i] if K else 0.0,
        lambda X, K, i: X[i] if K[i] in np.array([0, 1]) else 0.0,
        lambda X, K, i: X[i] if te.reduce_axis((0, 2)) else 0.0,
    ],
    ids=[
        "conditional",
        "not",
        "and",
        "or",
        "in",
        "nan",
        "tuple",
        "tensor",
        "whole",
        "array",
        "axis",
    ],
)
def test_python_logic_on_an_undecided_equality_is_refused(body):
    X, K = te.placeholder((6,), name="X"), te.placeholder((6,), "int32", name="K")
    with refused(DefinitionError, "not known until the kernel runs", "te.if_then_else"):
        te.compute((6,), lambda i: body(X, K, i))


def test_a_set_or_a_dict_cannot_miss_a_symbol_in_silence():
    X, scales = te.placeholder((6,), name="X"), {4: 2.0}
    with refused(DefinitionError, "look up 'i'", "te.if_then_else"):
        te.compute((6,), lambda i: 0.0 if i in {0, 5} else X[i])
    with refused(DefinitionError, "look up '4'", "int(...)"):
        tl.jit(lambda X: X * scales.get(X.shape[0], 1.0))(X4)
    assert_allclose(tl.jit(lambda X: X * scales.get(int(X.shape[0]), 1.0))(X4), X4 * 2)
    assert type(X[0]).__hash__ is object.__hash__


def test_marking_a_shape_symbolic_does_not_change_a_branch():
    def f(X):
        return X * 2 if X.shape[0] % 2 == 0 else X * 3

    assert_allclose(tl.jit(f)(X4), X4 * 2)
    with refused(DefinitionError, "te.if_then_else"):
        tl.jit(f, symbolic=True)(X4)


def test_a_reducers_step_cannot_branch_on_an_equality():
    first = te.comm_reducer(lambda x, y: y if x == 0 else x, lambda t: 0)
    K, k = te.placeholder((6,), "int32", name="K"), te.reduce_axis((0, 6))
    with refused(DefinitionError, "'x == 0'", "te.if_then_else"):
        first(K[k], axis=k)


def test_an_equality_that_is_decided_still_branches():
    n = te.var("n")
    X, Y = te.placeholder((4, n), name="X"), te.placeholder((60_000, n), name="Y")

    def body(i, j):
        is_alike = X.shape[0] == 4 and X.shape[1] == Y.shape[1] and Y.shape[0] * Y.shape[0] != 0
        return X[i, j] * (2 if is_alike and i == i and X in [X, Y] else 3)

    x = np.ones((4, 2), "float32")
    check(None, {X: x}, {te.compute(X.shape, body): x * 2})


def test_outside_a_traced_function_axes_and_tensors_can_be_looked_up_in_lists():
    A = te.placeholder((4, 4))
    B = te.compute((4, 4), lambda i, j: A[i, j])
    assert [A, B].index(B) == list(B.op.axis).index(B.op.axis[1]) == 1
