"""The time and the counts of each kernel call."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.control_graphs import COUNT, module_of

import tenloom as tl
from tenloom import relax, te
from tenloom.script import relax as R

ROWS = R.Tensor(("n", 8), "float32")


def profile(define, *args, **infos):
    main = relax.VirtualMachine(relax.build(module_of(define, **infos)), tl.cpu())["main"]
    return main.profile(*args, repeat=1)


def test_a_product_counts_two_for_each_term_and_a_table_only_the_rows_that_are_read():
    def define(builder, x, ids):
        with builder.layer("dense"):
            y = builder.emit(x @ R.const(whole((8, 20))) + 1.0)
        return y, R.take(R.const(whole((1000, 4))), ids, axis=0)

    ids = R.Tensor(("k",), "int64")
    dense, rows = profile(define, whole((5, 8)), np.int64([1, 2, 3]), x=ROWS, ids=ids)
    assert (dense.layers, dense.calls, dense.flops) == (("dense",), 1, 5 * 20 * (2 * 8 + 1))
    assert dense.bytes == pytest.approx(4 * (5 * 8 + 8 * 20 + 5 * 20), abs=4)
    assert (rows.flops, rows.bytes) == (0, 3 * 8 + 2 * 3 * 4 * 4)
    assert 0 < dense.seconds < 1


def test_a_loop_adds_up_its_trips_and_a_branch_that_is_not_taken_is_left_out():
    def define(builder, x, count):
        def trip(i, y):
            with builder.layer("grow"):
                return i + 1 < count, i + 1, builder.emit(R.concat([y, y]) * 2.0)

        def untaken():
            with builder.layer("untaken"):
                return builder.emit(-x)

        _, y = builder.while_loop(trip, True, [R.const(0, "int64"), x])
        return builder.cond(count < 0, untaken, lambda: y)

    steps = profile(define, whole((1, 8)), 3, x=ROWS, count=COUNT)
    assert [(x.calls, x.flops) for x in steps if x.flops] == [(3, 16 + 32 + 64)]
    assert not any("untaken" in x.layers for x in steps)


def test_a_triangle_counts_as_half_and_a_ragged_range_not_at_all():
    def sums(x, stop):
        def element(i):
            k = te.reduce_axis((0, stop(i)), "k")
            return te.sum(x[k, 0], k)

        return te.compute(x.shape[:1], element)

    def define(builder, x, ends):
        ragged = builder.emit_te(lambda x, ends: sums(x, lambda i: ends[i]), x, ends)
        return ragged, builder.emit_te(lambda x: sums(x, lambda i: i), x)

    ends = R.Tensor(("n",), "int32")
    ragged, triangle = profile(define, whole((100, 8)), np.ones(100, "int32"), x=ROWS, ends=ends)
    assert (ragged.flops, ragged.bytes) == (None, 4 * 100 * (8 + 1 + 1))
    assert triangle.flops == pytest.approx(sum(range(100)), rel=0.02)
