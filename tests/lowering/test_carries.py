"""A scan that is a running sum does not drift under an automatic schedule."""

import numpy as np
import pytest
from helpers.both_targets import refused
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import ScheduleError, te


def scanned(X, step):
    state = te.placeholder(X.shape, X.dtype, name="state")
    init = te.compute((1, *X.shape[1:]), lambda *i: X(*i), name="init")
    update = te.compute(X.shape, lambda t, *j: step(state(t - 1, *j), X(t, *j), t), name="update")
    return te.scan(init, update, state, name="Sums")


def adding(before, x, t):
    return before + x


@pytest.mark.parametrize("symbolic", [None, True])
@pytest.mark.parametrize("dtype, rtol", [("float32", 1e-7), ("float16", 1e-3), ("bfloat16", 4e-3)])
@pytest.mark.parametrize("shape", [(300_000,), (20_000, 19)])
def test_a_running_sum_is_rounded_once_in_each_row(shape, dtype, rtol, symbolic):
    x = np.full(shape, 0.1, te.placeholder((), dtype).dtype.numpy)
    sums = tl.jit(lambda X: scanned(X, adding), symbolic=symbolic)(x)
    assert_allclose(np.float64(sums), np.float64(x).cumsum(0), rtol=rtol)


@pytest.mark.parametrize("target", ["llvm", "interp", "cuda"])
def test_a_weighted_running_sum_that_starts_again_keeps_its_meaning(target):
    def step(before, x, t):
        return te.if_then_else(t % 200 == 0, 0, before) + x * x - 1

    X = te.placeholder((450, 2), name="X")
    Sums = scanned(X, step)
    s = tl.autoschedule(Sums, target)
    assert "widen_carry" in s.script()
    x, sums = np.random.default_rng(0).random((2, 450, 2), "float32") + 1
    kernel = tl.build(
        tl.lower(s, [X, Sums], target=target), target="llvm" if target == "llvm" else "interp"
    )
    kernel(x, sums)
    terms = np.float64(x) ** 2 - 1
    terms[0] = x[0]
    expected = np.concatenate([part.cumsum(0) for part in np.split(terms, [200, 400])])
    assert_allclose(sums, expected, rtol=1e-7)


def test_a_recurrence_that_is_no_running_sum_keeps_its_own_type():
    X = te.placeholder((1000, 4), name="X")
    Decayed = scanned(X, lambda before, x, t: before * 0.5 + x)
    s = tl.autoschedule(Decayed)
    assert "float64" not in str(tl.lower(s, [X, Decayed]))
    s[Decayed.op.update[0]].widen_carry()
    with refused(ScheduleError, "carry of stage 'update'", "does not add to the same element"):
        tl.lower(s, [X, Decayed])


def test_only_a_scans_update_has_a_carry():
    X = te.placeholder((4,), name="X")
    Y = X + 1
    s = te.create_schedule(Y.op)
    s[Y].widen_carry()
    with refused(ScheduleError, "not the update of a scan"):
        tl.lower(s, [X, Y])


def test_a_16_bit_running_sum_keeps_rising_under_the_plain_schedule():
    X = te.placeholder((5000,), "float16", name="X")
    Sums, sums = scanned(X, adding), np.empty(5000, "float16")
    tl.build(te.create_schedule(Sums.op), [X, Sums])(np.ones(5000, "float16"), sums)
    assert (sums == np.arange(1, 5001).astype("float16")).all()
