"""Random programs with branches, loops and masks, as graphs and in NumPy."""

import random

import numpy as np
import pytest
from helpers.arrays import whole

import tenloom as tl
from tenloom import relax
from tenloom.script import from_source
from tenloom.script import relax as R

WEIGHTS = whole((4, 4), seed=1)


class InNumPy:
    ops, concat, const = np, staticmethod(np.concatenate), staticmethod(np.asarray)
    emit = staticmethod(np.asarray)

    def cond(self, predicate, if_true, if_false):
        return if_true() if predicate else if_false()

    def while_loop(self, body, predicate, carried):
        slices = []
        while predicate:
            predicate, *carried, row = body(*carried)
            slices.append(row)
        return *carried, np.reshape(np.float32(slices), (-1, 4))


class InGraph(relax.BlockBuilder):
    ops, concat, const = R, staticmethod(R.concat), staticmethod(R.const)


def program(way, seed, values, depth):
    """A matrix of four columns of small whole numbers, from any of `values`."""
    choose, values, ops = random.Random(seed), list(values), way.ops
    weights, zero = way.const(WEIGHTS), way.const(np.int64(0))
    for _ in range(3):
        a, b, seeds = values[-1], choose.choice(values), [choose.random() for _ in range(2)]

        def inner(n, *more, seeds=seeds):
            return program(way, seeds[n], [*values, *more], depth - 1)

        def trip(i, y):
            z = way.emit(inner(0, y))
            return i < 1, i + 1, z[:9], ops.sum(z, 0)

        match choose.randrange(10 if depth else 6):
            case 0:
                made = a @ weights + ops.sum(b, 0)
            case 1:
                made = a[a[:, 1] > 0.0] * 2.0
            case 2:
                made = way.concat([b, -a])
            case 3:
                made = ops.reshape(ops.abs(a)[::2, ::-1], (-1,))[:, None] * weights[0]
            case 4:
                made = ops.zeros((b.shape[0], 4), "float32") + ops.sum(a, 0)
            case 5:
                made = ops.sort(a, 0) + 1.0
            case 6:
                made = way.cond(ops.sum(b) > 0.0, lambda: inner(0), lambda: inner(1))
            case 7:
                made = way.cond(b.shape[0] > 3, lambda: inner(0), lambda b=b: b)
            case kind:
                made = way.while_loop(trip, ops.sum(b) > -5.0, [zero, a])[kind - 7]
        values.append(way.emit(way.emit(made)[:12] % 7.0 - 3.0 if choose.random() < 0.7 else made))
    return values[-1]


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_a_random_program_gives_what_numpy_does(seed):
    builder, x = InGraph(), relax.Var("x", R.Tensor(("n", 4), "float32"))
    with builder.function("main", [x]):
        builder.emit_func_output(program(builder, seed, [x], 2))
    module = builder.get()
    tl.ir.assert_structural_equal(from_source(module.script()), module)
    main = relax.VirtualMachine(relax.build(module), tl.cpu())["main"]
    for rows in 5, 0, 1, 9, 2:
        given = whole((rows, 4), seed=rows)
        np.testing.assert_array_equal(main(given).numpy(), program(InNumPy(), seed, [given], 2))
