"""Iterations, whose expressions are small as graphs and vast as trees."""

from types import SimpleNamespace

import numpy as np
import pytest
from helpers import gpus
from helpers.arrays import stale
from helpers.every_target import EVERY_TARGET
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te, topi

STEPS, N = 20, 37
SCALARS = SimpleNamespace(where=te.if_then_else, both=te.all, least=te.min)
ARRAYS = SimpleNamespace(where=np.where, both=np.logical_and, least=np.minimum)


def saturating(x, i, n, ops):
    z = x[i]
    for _ in range(STEPS):
        z = ops.where(z < 2, z * z + 0.125, z)
    return z


def mandelbrot(x, i, n, ops):
    real = imaginary = count = x[i] * 0
    for _ in range(STEPS):
        is_near = real * real + imaginary * imaginary < 4
        real, imaginary, count = (
            ops.where(is_near, real * real - imaginary * imaginary - x[i], real),
            ops.where(is_near, 2 * real * imaginary + x[n - 1 - i] / 2, imaginary),
            ops.where(is_near, count + 1, count),
        )
    return count


def newton(x, i, n, ops):
    z = x[i] + 1
    for _ in range(STEPS):
        z = ops.where(z * z - x[i] > 1e-9, z - (z * z - x[i]) / (2 * z), z)
    return z


def one_sided(x, i, n, ops):
    """No step is certain to need the one before."""
    z = x[i]
    for step in range(STEPS):
        z = ops.where(x[(i + step) % n] < 1, z / 2, 0.25) + ops.where(i > step, z, 1.0)
    return z


def collatz(x, i, n, ops):
    z = i
    for _ in range(STEPS):
        z = ops.where(z % 2 == 0, z // 2, (3 * z + 1) % n)
    return x[z]


def binary_search(x, i, n, ops):
    low, high = i * 0, i * 0 + n
    for _ in range(STEPS):
        middle = (low + high) // 2
        is_above = ops.both(low < high, x[ops.least(middle, n - 1)] < x[i] * 0.7)
        low, high = ops.where(is_above, middle + 1, low), ops.where(is_above, high, middle)
    return low.astype("float64")


def repeated_condition(x, i, n, ops):
    holds = i > 3
    for step in range(STEPS):
        holds = ops.both(holds, ops.both(holds, x[i] > step / 40))
    return ops.where(holds, x[i], 0.0)


ITERATIONS = [saturating, mandelbrot, newton, one_sided, collatz, binary_search, repeated_condition]
X = np.linspace(0.01, 1.5, N)


def defined(iteration, size):
    A = te.placeholder((size,), "float64")
    return A, te.compute(A.shape, lambda i: iteration(A, i, A.shape[0], SCALARS))


@pytest.mark.parametrize("iteration", ITERATIONS)
@pytest.mark.parametrize(
    ("target", "size"), [("llvm", N), ("llvm", te.var("n")), ("interp", N), ("opencl", N)], ids=str
)
@pytest.mark.slow
def test_an_iteration_builds_and_gives_numpys_answer(iteration, target, size):
    A, B = defined(iteration, size)
    kernel, out = tl.build(tl.autoschedule(B, target), [A, B], target), stale((N,), "float64")
    if target == "opencl":
        _, out = gpus.run(kernel, X, out)
    else:
        kernel(X, out)
    assert_allclose(out, iteration(X, np.arange(N), N, ARRAYS), rtol=1e-8)


@pytest.mark.parametrize("symbolic", [False, True])
def test_an_iteration_on_whole_tensors_builds(symbolic):
    class Whole:
        def __init__(self, tensor):
            self.tensor = tensor

        def __getitem__(self, _):
            return self.tensor

    for iteration in saturating, mandelbrot:
        whole = tl.jit(lambda A: iteration(Whole(A), 0, 1, topi), symbolic=symbolic)
        assert_allclose(whole(X), iteration(Whole(X), 0, 1, ARRAYS), rtol=1e-8)


@pytest.mark.parametrize("iteration", [saturating, mandelbrot, newton])
def test_an_iteration_on_data_still_runs_in_vectors(iteration):
    A, B = defined(iteration, 64)
    assert "float64x" in str(tl.lower(tl.autoschedule(B), [A, B]))


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_chase_reads_only_where_its_condition_holds_and_checks_each_step(target):
    Next = te.placeholder((te.var("n"),), "int32", "Next")

    def last(i):
        at = Next[i]
        for _ in range(STEPS):
            at = te.if_then_else(at >= 0, Next[at], at)
        return at

    Last = te.compute(Next.shape, last)
    kernel = tl.build(tl.autoschedule(Last), [Next, Last], target)
    links, out = np.arange(-1, N - 1, dtype="int32"), stale((N,), "int32")
    links[0] = -(2**31)
    kernel(links, out)
    assert_array_equal(out, [i - STEPS - 1 if i > STEPS else -(2**31) for i in range(N)])
    links[5] = N
    with pytest.raises(tl.BoundsError, match=f"index {N} is out of range .*'Next'"):
        kernel(links, out)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_an_iteration_under_a_guard_reads_nothing_outside_it(target):
    A = te.placeholder((N,), "float64")
    B = te.compute(
        (N + 1,), lambda i: te.if_then_else(i < N, saturating(A, i, N, SCALARS), 0.0), "B"
    )
    s, out = te.create_schedule(B.op), stale((N + 1,), "float64")
    s[B].vectorize(B.op.axis[0])
    tl.build(s, [A, B], target)(X, out)
    assert_allclose(out, [*saturating(X, np.arange(N), N, ARRAYS), 0], rtol=1e-8)
