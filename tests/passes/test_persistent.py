"""A scan's steps run in one launch, unless a block would need another block's results."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.programs import buffer, launch, load, loop, store
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import For, If
from tenloom.ir.visit import statements
from tenloom.passes.gpu.persistent import make_persistent


def host_loops(function):
    loops = (x for x in statements(function.body) if isinstance(x, For))
    return sum(any(isinstance(x, Launch) for x in statements(each.body)) for each in loops)


def shifted(X):
    """Each element needs its neighbour's state."""
    State, width = te.placeholder(X.shape), X.shape[1]
    Twice = te.compute(X.shape, lambda t, i: te.exp(State[t - 1, i] * 0) + State[t - 1, i])
    Step = te.compute(X.shape, lambda t, i: Twice[t, (i + 1) % width] - Twice[t, 0] + X[t, i])
    return te.scan(te.compute((1, width), lambda _, i: X[0, i]), Step, State)


def shifted_in_numpy(x):
    rows = [x[0]]
    for row in x[1:]:
        rows.append(np.roll(rows[-1], -1) - rows[-1][0] + row)
    return rows


@pytest.mark.parametrize(
    ("define", "reference", "shape", "is_symbolic", "loops"),
    [
        (topi.cumsum, np.cumsum, (200,), False, 0),
        (topi.cumsum, np.cumsum, (200,), True, 0),
        (lambda X: topi.cumsum(X, 0), lambda x: x.cumsum(0), (67, 3, 5), True, 0),
        (shifted, shifted_in_numpy, (5, 19), False, 0),
        (shifted, shifted_in_numpy, (5, 19), True, 1),
    ],
)
def test_a_scan_takes_few_launches_and_has_no_race(define, reference, shape, is_symbolic, loops):
    X = te.placeholder([te.var(f"n{n}") if is_symbolic else n for n in shape])
    args, limits = [X, define(X)], "-max_num_threads=8"
    s = tl.autoschedule(args[1], f"cuda {limits}")
    (function,) = tl.lower(s, args, target=f"interp {limits}").values()
    assert host_loops(function) == loops
    tl.build(function, target="interp")(x := whole(shape), out := stale(shape))
    assert_array_equal(out, reference(x))


block, t, S = Var("blockIdx.x"), Var("t"), buffer("S", (9, 4))


def step(row, column, source):
    return store(S, (row, column), load(S, source) + 1)


@pytest.mark.parametrize(
    ("bodies", "loops"),
    [
        ([step(t + 1, block, (t, block))], 0),
        ([step(t + 1, block, (t, block)), step(0, block, (t + 1, block))], 0),
        ([step(t + 1, block, (t, 3 - block))], 1),
        ([step(t + 1, block, (t, 0))], 1),
        ([step(t + 1, (block + t) % 4, (t, (block + t) % 4))], 1),
        ([If(block % 2 < t % 2, (step(t + 1, block // 2, (t, block // 2)),))], 1),
    ],
)
def test_blocks_that_read_each_other_still_wait_for_the_host(bodies, loops):
    function = Function("f", (S,), (loop(t, 8, *(launch({block: 4}, x) for x in bodies)),))
    assert host_loops(make_persistent(function)) == loops
