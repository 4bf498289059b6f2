import numpy as np
import pytest
from helpers.gradients import check_gradient
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import te, tir, topi
from tenloom.autodiff.derivatives import SLOPES
from tenloom.ir.numerics import functions, math
from tenloom.topi import nn


def doubles(*shapes):
    return [random(*shape, dtype="float64", seed=n) for n, shape in enumerate(shapes)]


def along(extent, reducer, term, start=0, **options):
    k = te.reduce_axis((start, extent), "k")
    return reducer(term(k), axis=k, **{name: x(k) for name, x in options.items()})


def test_every_math_function_has_a_derivative():
    assert SLOPES.keys() >= functions.FLOAT_UNARY | functions.FLOAT_BINARY


@pytest.mark.parametrize("name", sorted(functions.FLOAT_UNARY))
def test_functions_of_one_argument(name):
    x = np.float64([0.2, 0.7]) + (name == "acosh")
    function = getattr(math, name, math.round_)
    check_gradient(lambda A: te.compute((2,), lambda i: function(A[i])), x, symbolic=())


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: a / b - b * abs(a),
        lambda a, b: te.power(abs(a), b) + te.power(a, 3),
        lambda a, b: math.atan2(a, b) + math.hypot(a, b) * math.copysign(a, b),
        lambda a, b: math.nextafter(a, b) + te.fmod(3 * a, b) + 2 * (5 * a % b) + a // b,
        lambda a, b: te.max(a, b) + 2 * te.min(a, b * b) + te.max(a, 0) + te.min(0.3, b),
        lambda a, b: te.if_then_else(a > 0, te.log(a) * b, te.sqrt(-a)),
        lambda a, b: a * b.astype("int32"),
    ],
)
def test_formulas_of_two_values(formula):
    arrays = doubles((9,), (9,))
    check_gradient(
        lambda A, B: te.compute((9,), lambda i: formula(A[i], B[i])), *arrays, symbolic=()
    )


def test_deeply_nested_choices_stay_small():
    def element(x):
        for _ in range(12):
            x = te.if_then_else(x > 0, x - 0.1, 0.9 * x)
        return x

    check_gradient(lambda A: te.compute((5,), lambda i: element(A[i])), *doubles((5,)), symbolic=())


OPERATORS = {
    "broadcast": (lambda a, b: a * b + b, (2, 1, 3), (4, 1)),
    "matmul": (topi.matmul, (5, 2, 3), (3, 4)),
    "diagonal": (lambda a: topi.einsum("ii,ij->j", a, a), (3, 3)),
    "reshape": (lambda a: topi.reshape(a, (a.shape[2], -1)), (2, 3, 4)),
    "tile": (lambda a: topi.repeat(topi.tile(a, (2, 3)), 2, 1), (2, 3)),
    "slices": (lambda a: topi.strided_slice(a, [1, -1], [9, 0], [2, -3]), (6, 7)),
    "concatenate": (lambda a, b: topi.concatenate([a, b, a], 1), (2, 3), (2, 4)),
    "split": (lambda a: topi.multiply(*topi.split(a, 2)), (6,)),
    "softmax": (nn.softmax, (2, 4)),
    "layer_norm": (lambda *a: nn.gelu(nn.layer_norm(*a, -1)), (2, 4), (4,), (4,)),
    "conv": (lambda x, w: nn.conv1d(x, w, 1, 1), (2, 1, 6), (4, 1, 3)),
    "strided": (lambda x, w: nn.conv2d(x, w, (2, 3), 1, (1, 2)), (1, 1, 6, 7), (2, 1, 3, 2)),
    "max_pool": (lambda x: nn.pool2d(x, 3, 2, 1, 1, "max"), (1, 1, 5, 4)),
    "avg_pool": (lambda x: nn.pool1d(x, 2, 2, 1, 0, "avg", True), (1, 2, 5)),
    "adaptive": (lambda x: nn.adaptive_pool(x, (3, 2), "avg"), (1, 1, 5, 4)),
    "extremes": (lambda a: topi.max(a, 0) * topi.min(a) + topi.prod(a, 0), (3, 4)),
    "empty": (lambda a, b: topi.matmul(a, b), (2, 0), (0, 3)),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_operators(name):
    define, *shapes = OPERATORS[name]
    check_gradient(define, *doubles(*shapes))


def test_a_network_runs_as_machine_code():
    def loss(x, w, v):
        features = nn.pool2d(nn.relu(nn.conv2d(x, w, 1, 1, 1)), 2, 2, 1, 0, "max")
        return topi.sum(nn.log_softmax(nn.dense(nn.flatten(features), v)))

    arrays = doubles((5, 2, 4, 4), (3, 2, 3, 3), (2, 12))
    check_gradient(loss, *arrays, symbolic=(), target="llvm")


def test_gathers_add_up_repeated_positions():
    picks = np.int32([2, 0, 2, 7, 2])
    check_gradient(lambda a, i: topi.take(a, i, 0, mode="clip"), *doubles((3, 2)), picks)
    check_gradient(lambda a, i: topi.take(a, i, 0), *doubles((3, 2)), np.int32([2, -3, -1, 0]))
    x, values = doubles((2, 4), (3,))
    check_gradient(nn.sparse_dense, x, values, np.int32([0, 3, 3]), np.int32([0, 2, 2, 3]))


@pytest.mark.parametrize("name", ["sum", "mean", "min"])
def test_segments(name):
    reduce = getattr(topi, f"segment_{name}")
    check_gradient(lambda *a: topi.tanh(reduce(*a)), *doubles((7, 2)), np.int32([1, 3, 3, 6]))


def test_a_ragged_bound_is_not_loaded_for_rows_that_are_not_read():
    def define(A, Lengths):
        return te.compute(Lengths.shape, lambda i: along(Lengths[i], te.sum, lambda k: A[i + 1, k]))

    check_gradient(define, *doubles((5, 4)), np.int32([4, 0, 2]))


def test_windows_at_loaded_offsets():
    def define(A, B, Starts):
        return te.compute((3,), lambda i: along(2, te.sum, lambda k: A[Starts[i] + k] * B[k]))

    check_gradient(define, *doubles((6,), (2,)), np.int32([4, 0, 1]), symbolic=[6])


product = te.comm_reducer(lambda x, y: x * y, lambda t: te.const(1, t))
either = te.comm_reducer(lambda x, y: x + y - x * y, lambda t: te.const(0, t))
widest = te.comm_reducer(lambda x, y: te.if_then_else(abs(x) < abs(y), y, x), lambda t: 0)


@pytest.mark.parametrize("reducer", [te.sum, te.max, te.min, product, either, widest])
def test_reducers_with_a_condition_and_a_start(reducer):
    def define(A, B):
        def row(i):
            options = {"where": lambda k: k > i, "init": lambda _: B[i]}
            return along(A.shape[1], reducer, lambda k: A[i, k - 1] * A[i, k], 1, **options)

        return te.compute(B.shape, row)

    check_gradient(define, *doubles((5, 4), (5,)), symbolic=[5])


def test_a_product_with_zeros():
    check_gradient(lambda a: topi.prod(a, 1), np.float64([[2, 0, 3], [0, 5, 0], [1, 2, 4]]))


def test_a_reducer_of_tuples():
    def step(x, y):
        return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0], x[2] + y[2]

    def define(A, B):
        reducer = te.comm_reducer(step, lambda *_: (1, 0, 0))
        p, q, r = te.compute((2,), lambda i: along(3, reducer, lambda k: (A[i, k], B[k], B[k])))
        return p * q + r

    check_gradient(define, *doubles((2, 3), (3,)), symbolic=())


def test_ties_and_kinks():
    def slope(define):
        return lambda a: te.gradient(topi.sum(define(a)), a)

    x = np.float32([0, 2, 2, -1])
    check(slope(topi.max), np.float32([0, 1, 0, 0]), x)
    check(slope(nn.relu), np.float32([0, 1, 1, 0]), x)
    check(slope(topi.abs), np.sign(x), x)
    check(slope(lambda a: topi.maximum(a, topi.flip(a))), np.float32([2, 1, 1, 0]), x)


def test_the_default_head_gives_the_jacobian():
    a, x = random(2, 3), random(3)
    by_a = np.einsum("pi,k->pik", np.eye(2, dtype="float32"), x)
    check(lambda A, X: te.gradient(topi.matmul(A, X), [X, A]), [a, by_a], a, x)


def test_a_head_may_have_leading_axes():
    a, x, head = random(2, 3), random(3), random(4, 5, 2)
    check(lambda A, X, H: te.gradient(topi.matmul(A, X), X, head=H), head @ a, a, x, head)


def test_inputs_may_be_computed_unused_or_the_output():
    def define(A, B):
        Twice = A * 2
        Y = topi.sum(Twice * Twice)
        return te.gradient(Y, [Twice, A, B, Y])

    a = random(3)
    check(define, [4 * a, 8 * a, np.zeros(2, "float32"), np.float32(1)], a, random(2))


def test_second_derivatives():
    def hessian(A):
        return te.gradient(te.gradient(topi.sum(A * A * topi.flip(A)), A)[0], A)

    check(hessian, np.float32([[6, 10], [10, 4]]), np.float32([2, 3]))


def test_narrow_floats_are_summed_wide():
    run = Run(
        lambda a, b: te.gradient(topi.sum(a * b), a), *(np.ones(n, "float16") for n in (1, 2100))
    )
    assert run.outputs[0].tolist() == [2100]


def test_what_cannot_be_differentiated_is_named():
    A, N = te.placeholder((4,), name="A"), te.placeholder((4,), "int32", name="N")
    state = te.placeholder((4,), name="state")
    first, rest = te.compute((1,), lambda t: A[0]), te.compute((4,), lambda t: state[t - 1] + A[t])
    Sums = te.scan(first, rest, state, name="Sums")
    Outside = te.extern((4,), [A], lambda ins, outs: tir.call_packed("f", *ins, *outs), "Outside")
    scaled = te.comm_reducer(lambda x, y: x + y + A[0] * x * y, lambda t: 0)
    for output, inputs, head, text in [
        (A, N, None, "'N' is int32"),
        (N, A, None, "'N' is int32"),
        (A, [np.zeros(4)], None, "must be tensors"),
        (A, A, te.placeholder((4, 2), name="H"), r"head 'H' does not end in the shape"),
        (Outside, A, None, "through 'Outside'"),
        (Sums, state, None, "by 'state', which is in the step of 'Sums'"),
        (te.compute((4,), lambda i: tir.call_extern("float32", "f", A[i]), "E"), A, None, "in 'E'"),
        (topi.reinterpret(topi.exp(A), "int32").astype("bool"), A, None, "is bool"),
        (te.compute((4,), lambda i: along(i, either, A), "R"), A, None, "varying range of 'R'"),
        (te.compute((), lambda: along(4, scaled, A)), A, None, "its reducer reads"),
    ]:
        with pytest.raises(tl.DefinitionError, match=text):
            te.gradient(output, inputs, head)
    assert te.gradient(Sums * 2, Sums)[0].ndim == 2
