"""Gradients through recurrences."""

import numpy as np
import pytest
from helpers.gradients import check_gradient, loads_of_gradient
from helpers.operators import Run, random

import tenloom as tl
from tenloom import te, topi


def recurrent(X, W):
    """The step holds a product, and divides by what is zero in the row that it never reads."""
    state, k = te.placeholder(X.shape, X.dtype), te.reduce_axis((0, X.shape[1]))
    Mixed = te.compute(X.shape, lambda t, j: te.sum(state[t - 1, k] * W[k, j], axis=k))
    Scaled = te.compute(X.shape, lambda t, j: Mixed[t, j] * X[t - 1, j] / t)
    update = te.compute(X.shape, lambda t, j: te.tanh(Scaled[t, j] + X[t, j]))
    return te.scan(te.compute((1, X.shape[1]), lambda _, j: X[0, j] * W[0, j]), update, state)


def coupled(X, W):
    """Two states and a counter, which look back two rows. Only one is used."""
    a, b, n = (te.placeholder(X.shape, x) for x in (X.dtype, X.dtype, "int32"))
    inits = te.compute((2, X.shape[1]), lambda t, j: (X[t, j], W[t, j], t))

    def step(t, j):
        mixed = te.sin(a[t - 1, j]) * b[t - 2, j]
        return mixed + X[t, j], a[t - 2, j] * W[0, j] / n[t - 1, j], n[t - 1, j] + 1

    return te.scan(inits, te.compute(X.shape, step), [a, b, n])[0]


def gated(X, W):
    """One of its sums does not depend on the state, and has no row 0."""
    shape = X.shape[0] + 1, X.shape[1]
    state, k = te.placeholder(shape, X.dtype), te.reduce_axis((0, X.shape[1]))

    def gate(t, j):
        return te.sum(X[t - 1, k] * W[j, k], axis=k) + te.sum(state[t - 1, k] * W[k, j], axis=k)

    Gate = te.compute((shape[0], 6), lambda t, j: gate(t, j % 3) * j)
    update = te.compute(shape, lambda t, j: te.sigmoid(Gate[t, j]) * te.tanh(Gate[t, j + 3]))
    return te.scan(te.compute((1, X.shape[1]), lambda _, j: W[0, j]), update, state)


CASES = {
    "gated": gated,
    "recurrent": recurrent,
    "coupled": coupled,
    "stacked": lambda X, W: gated(recurrent(X, W), W),
    "cumsum": lambda X, W: topi.cumsum(topi.matmul(X, W), 0) * X,
    "cumprod": lambda X, W: topi.cumprod(X, 1, exclusive=True) + topi.sum(W),
}


def arrays(steps):
    return random(steps, 3, dtype="float64"), random(3, 3, dtype="float64")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_the_gradient_is_right_and_its_work_is_linear(name):
    check_gradient(CASES[name], *arrays(6), symbolic=[6])
    small, large = (loads_of_gradient(CASES[name], *arrays(n)) for n in (20, 80))
    assert large < 5 * small


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_an_automatic_schedule_gives_the_same(name):
    def slopes(*inputs):
        return te.gradient(topi.sum(topi.sin(CASES[name](*inputs))), inputs)

    found = tl.jit(slopes)(*arrays(9))
    for got, expected in zip(found, Run(slopes, *arrays(9)).outputs, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-9)


def test_a_step_may_read_all_earlier_rows():
    def define(X):
        state = te.placeholder(X.shape, X.dtype)

        def step(t):
            k = te.reduce_axis((0, t))
            return te.tanh(te.sum(state[k] * X[t - k], axis=k))

        return te.scan(te.compute((1,), X.__call__), te.compute(X.shape, step), state)

    check_gradient(define, random(5, dtype="float64"))


def test_second_derivatives_and_jacobians():
    check_gradient(
        lambda X, W: te.gradient(topi.sum(recurrent(X, W)), W)[0], *arrays(4), symbolic=[]
    )
    jacobian = Run(lambda X: te.gradient(topi.cumsum(X), X), random(4)).outputs[0]
    np.testing.assert_array_equal(jacobian, np.tri(4))


@pytest.mark.parametrize(("shape", "axis"), [((2, 700), 1), ((700, 2), 0)])
def test_a_long_running_sum(shape, axis):
    head = random(*shape)
    found = tl.jit(lambda X, H: te.gradient(topi.cumsum(X, axis), X, H)[0])(head * 2, head)
    expected = np.flip(np.flip(head, axis).astype("float64").cumsum(axis), axis)
    np.testing.assert_allclose(found, expected, atol=1e-4)
