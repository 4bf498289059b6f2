import itertools
import random

import numpy as np
import pytest
from helpers.arrays import stale
from helpers.programs import buffer, index, launch, load, loop, ramp, scratch, store

from tenloom.errors import BoundsError
from tenloom.interp import Interpreter
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.stmt import Allocate, Evaluate, If, Let

bx, tx, ty = Var("blockIdx.x"), Var("threadIdx.x"), Var("threadIdx.y")
i, v = Var("i"), Var("v", "float32")
B, S, L = buffer("B", 64), scratch("S", 8, "shared"), scratch("L", 2, "local")


def run(*body):
    b, kernel = stale(64), Interpreter(Function("f", (B,), body))
    kernel(b)
    return b, kernel.stats


def reversal(*between):
    fill, drain = store(S, tx, bx * 8 + tx), store(B, bx * 8 + tx, load(S, 7 - tx))
    return launch({bx: 8, tx: 8}, Allocate(S), fill, *between, drain)


def test_threads_see_each_other_across_a_barrier():
    b, stats = run(reversal(Barrier()))
    np.testing.assert_array_equal(b.reshape(8, 8), np.arange(64).reshape(8, 8)[:, ::-1])
    assert (stats.stores["S"], stats.loads["S"], stats.peak_elements["S"]) == (64, 64, 8)


def test_a_missing_barrier_is_reported():
    with pytest.raises(BoundsError, match=r"S\[7\] is read while still unwritten"):
        run(reversal())
    with pytest.raises(BoundsError) as error:
        run(reversal(Barrier(), store(S, tx, 1.0)))
    assert "threads of a block, with no barrier between, race on S[4]" in str(error.value)
    assert (
        "read where blockIdx.x = 0 and threadIdx.x = 3,"
        " and written where blockIdx.x = 0 and threadIdx.x = 4"
    ) in str(error.value)


def test_only_the_end_of_a_launch_orders_blocks():
    write, read = store(B, bx, 1.0), store(B, bx + 8, load(B, 0))
    with pytest.raises(BoundsError, match=r"blocks race on B\[0\]"):
        run(launch({bx: 2}, write, Barrier(), read))
    assert run(launch({bx: 2}, write), launch({bx: 2}, read))[0][8:10].tolist() == [1, 1]


def test_scratch_starts_unwritten_in_each_block_and_thread():
    for memory, axis in [(S, bx), (L, tx)]:
        first = If(axis < 1, (store(memory, 0, 1.0),))
        with pytest.raises(BoundsError, match="unwritten"):
            run(launch({axis: 2}, Allocate(memory), first, store(B, axis, load(memory, 0))))


def test_a_thread_keeps_its_own_values_across_barriers_at_any_depth():
    body = (Barrier(), store(B, tx, load(L, 0) + v))
    for _ in range(40):
        body = (loop(Var("i"), 1, *body),)
    own = Allocate(L), store(L, 0, tx), Let(v, tx.astype("float32") * 10)
    assert run(launch({tx: 3}, *own, *body))[0][:3].tolist() == [0, 11, 22]


def test_a_shuffle_numbers_threads_with_x_fastest():
    number = ty * 8 + tx
    swap = Let(v, Shuffle(number.astype("float32"), 9))
    b, _ = run(launch({ty: 8, tx: 8}, swap, store(B, number, v)))
    np.testing.assert_array_equal(b, np.arange(64) ^ 9)
    with pytest.raises(BoundsError, match="outside a block of 8 threads"):
        run(launch({ty: 1, tx: 8}, swap))


@pytest.mark.parametrize("meet", [Barrier(), Let(v, Shuffle(tx.astype("float32"), 1))])
def test_every_thread_must_reach_the_same_meeting(meet):
    with pytest.raises(BoundsError, match=r"(?s)only some.*x = 0 has finished"):
        run(launch({tx: 2}, loop(i, tx, meet)))
    with pytest.raises(BoundsError, match=r"(?s)only some.*elsewhere"):
        run(launch({tx: 2}, If(tx < 1, (meet,), (meet,))))


@pytest.mark.parametrize("extent", [0, -1])
def test_an_empty_launch_runs_nothing(extent):
    assert not run(launch({bx: 2, tx: extent}, store(B, 0, 1.0)))[1].stores
    assert run(launch({}, store(B, 0, 1.0)))[1].stores["B"] == 1


@pytest.mark.parametrize("wide", [tx * 2**30, ramp(tx, 2, 2**31 - 2), index(2**31), i])
def test_a_narrow_launch_keeps_its_promise(wide):
    outer = Let(i, index(-(2**31) - 1))
    run(outer, launch({tx: 3}, Evaluate(wide)))
    with pytest.raises(BoundsError, match="32 bits"):
        run(outer, launch({tx: 3}, Evaluate(wide), narrow=True))


def test_races_are_exactly_those_of_brute_force():
    rng, verdicts = random.Random(0), []
    for _ in range(500):
        body, accesses, interval = [], [], 0
        for _ in range(5):
            kind = rng.choice(["read", "read", "write", "barrier", "shuffle"])
            if kind == "barrier":
                body.append(Barrier())
                interval += 1
            elif kind == "shuffle":
                body.append(Let(Var("v"), Shuffle(tx, 1)))
            else:
                p, q, r = rng.choice([0, 8, 8, 8, 8]), rng.randrange(2), rng.randrange(3)
                at, count = bx * p + tx * q + r, rng.randint(1, 2)
                access = store(B, at, 0.0) if kind == "write" else Evaluate(load(B, at))
                body.append(If(tx < count, (access,)))
                accesses += [
                    (b * p + t * q + r, kind, b, t, interval)
                    for b in range(2)
                    for t in range(count)
                ]
        expected = any(
            x[0] == y[0] and x[1] == "write" and (x[2] != y[2] or (x[3] != y[3] and x[4] == y[4]))
            for x, y in itertools.product(accesses, repeat=2)
        )
        try:
            run(launch({bx: 2, tx: 2}, *body))
            verdicts.append(False)
        except BoundsError:
            verdicts.append(True)
        assert verdicts[-1] == expected, body
    assert 100 < sum(verdicts) < 400
