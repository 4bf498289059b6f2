"""Reductions across threads, with shuffles and without."""

from functools import partial

import numpy as np
import pytest
from helpers import threaded
from helpers.threaded import bx, found, numbers, spread, tx, ty

import tenloom as tl
from tenloom import te
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.stmt import If, Let

m, n = te.var("m"), te.var("n")


@pytest.fixture(params=[1, 4], ids="warps of {}".format)
def check(request):
    return partial(threaded.check, target=f"interp -thread_warp_size={request.param}")


def row_sums(rows, width, reducer=te.sum, **options):
    A = te.placeholder((rows, width), name="A")
    k = te.reduce_axis((0, width), name="k")
    B = te.compute((rows,), lambda i: reducer(A[i, k], axis=k, **options), name="B")
    return te.create_schedule(B.op), A, B, k


def bind_rows(stage, rows=2):
    block, row = stage.split(stage.op.axis[0], factor=rows)
    stage.bind(block, bx)
    stage.bind(row, ty)
    return row


@pytest.mark.parametrize("threads", [1, 2, 5, 8])
def test_the_classic_reduction_with_rfactor_and_a_store_predicate(check, threads):
    s, A, B, k = row_sums(m, n)
    Parts = s.rfactor(B, s[B].split(k, factor=threads)[1])
    bind_rows(s[B])
    s[B].bind(s[B].op.reduce_axis[0], tx)
    s[Parts].compute_at(s[B], s[B].op.reduce_axis[0])
    s[B].set_store_predicate(tx.var.equal(0))
    for shape in (5, 13), (3, 0), (0, 3):
        a = numbers(*shape)
        assert check(s, [A, B], [a], a.sum(axis=1)).stats.stores.get("B", 0) == len(a)


def test_idle_threads_contribute_the_identity(check):
    s, A, B, k = row_sums(3, 5, te.max)
    bind_rows(s[B])
    s[B].bind(s[B].split(k, factor=8)[1], tx)
    a = numbers(3, 5) - 9
    check(s, [A, B], [a], a.max(axis=1))


def test_the_init_counts_once_and_where_guards_each_term(check):
    A = te.placeholder((3, 11), name="A")
    k = te.reduce_axis((0, 11), name="k")
    B = te.compute((3,), lambda i: te.sum(A[i, k], k, where=k % 3 > 0, init=A[i, 0]), name="B")
    s = te.create_schedule(B.op)
    bind_rows(s[B])
    s[B].bind(s[B].split(k, nparts=4)[0], tx)
    a = numbers(3, 11)
    check(s, [A, B], [a], a[:, np.arange(11) % 3 > 0].sum(axis=1) + a[:, 0])


@pytest.mark.parametrize("width", [0, 1, 7, 8])
def test_the_number_of_threads_may_be_a_size_even_an_empty_one(check, width):
    s, A, B, k = row_sums(3, n)
    s[B].bind(B.op.axis[0], bx)
    s[B].bind(k, tx)
    check(s, [A, B], [numbers(3, width)], numbers(3, width).sum(axis=1))


def test_a_tree_of_unknown_depth_puts_no_barrier_under_a_condition():
    s, A, B, k = row_sums(1, n)
    s[B].bind(k, tx)
    assert found(Barrier, s, [A, B], "opencl")
    assert not [x for x in found(If, s, [A, B], "opencl") if Barrier in map(type, x.then)]


def test_more_threads_than_a_tree_combines_are_refused_at_the_launch():
    s, A, B, k = row_sums(1, n)
    s[B].bind(k, tx)
    with pytest.raises(tl.BoundsError, match="cannot reduce across 4097 threads"):
        tl.build(s, [A, B], "interp")(numbers(1, 4097), numbers(1))


def test_two_axes_reduce_to_a_scalar_with_no_block_bound(check):
    A = te.placeholder((3, 4), name="A")
    j, k = te.reduce_axis((0, 3), name="j"), te.reduce_axis((0, 4), name="k")
    B = te.compute((), lambda: te.sum(A[j, k], axis=[j, k]), name="B")
    s = te.create_schedule(B.op)
    s[B].bind(j, ty)
    s[B].bind(k, tx)
    check(s, [A, B], [numbers(3, 4)], np.array(numbers(3, 4).sum()))


def test_a_reduction_may_run_along_y_beside_rows_along_x(check):
    s, A, B, k = row_sums(7, 9)
    spread(s[B], B.op.axis[0])
    s[B].bind(s[B].split(k, factor=3)[1], ty)
    s[B].set_store_predicate(ty.var.equal(2))
    check(s, [A, B], [numbers(7, 9)], numbers(7, 9).sum(axis=1))


def test_a_store_predicate_may_name_the_reduction_axis(check):
    s, A, B, k = row_sums(3, 4)
    s[B].bind(B.op.axis[0], bx)
    s[B].bind(k, tx)
    s[B].set_store_predicate(k.var.equal(0))
    check(s, [A, B], [numbers(3, 4)], numbers(3, 4).sum(axis=1))


@pytest.mark.parametrize("threads", [3, 8])
def test_a_tuple_is_combined_as_one(check, threads):
    def first_greatest(x, y):
        keep = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0]))
        return te.if_then_else(keep, x[0], y[0]), te.if_then_else(keep, x[1], y[1])

    argmax = te.comm_reducer(first_greatest, lambda a, b: (te.max_value(a), te.min_value(b)))
    A = te.placeholder((5, 19), name="A")
    k = te.reduce_axis((0, 19), name="k")
    Place, Peak = te.compute((5,), lambda i: argmax((k.var, A[i, k]), axis=k), name="T")
    s = te.create_schedule(Place.op)
    Parts, _ = s.rfactor(Place, s[Place].split(k, factor=threads)[1])
    bind_rows(s[Place])
    s[Place].bind(s[Place].op.reduce_axis[0], tx)
    s[Parts].compute_at(s[Place], s[Place].op.reduce_axis[0])
    a = numbers(5, 19)
    check(s, [A, Place, Peak], [a], a.argmax(axis=1).astype("int32"), a.max(axis=1))


@pytest.mark.parametrize("scope", ["local", "shared"])
def test_every_thread_can_read_a_result_that_only_the_first_is_told_to_store(check, scope):
    _, A, B, k = row_sums(3, 7)
    C = te.compute(A.shape, lambda i, j: A[i, j] - B[i], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], bind_rows(s[C]))
    s[C].bind(s[C].split(C.op.axis[1], factor=4)[1], tx)
    s[B].set_scope(scope)
    s[B].bind(s[B].split(k, factor=4)[1], tx)
    s[B].set_store_predicate(tx.var.equal(0))
    a = numbers(3, 7)
    check(s, [A, C], [a], a - a.sum(axis=1, keepdims=True))


def test_ragged_rows_share_a_block_and_reduce_across_threads(check):
    Starts, Data = te.placeholder((m + 1,), "int32", "Starts"), te.placeholder((n,), name="Data")

    def segment(i):
        k = te.reduce_axis((Starts[i], Starts[i + 1]), name="k")
        return te.sum(Data[k], axis=k)

    B = te.compute((m,), segment, name="B")
    s = te.create_schedule(B.op)
    bind_rows(s[B])
    s[B].bind(s[B].split(B.op.reduce_axis[0], factor=4)[1], tx)
    starts, data = np.array([0, 9, 9, 10, 13, 20], "int32"), numbers(20)
    sums = np.array([x.sum() for x in np.split(data, starts[1:-1])])
    kernel = check(s, [Starts, Data, B], [starts, data], sums)
    with pytest.raises(tl.BoundsError, match="index 19 is out of range"):
        kernel(starts, data[:19], sums)


def test_a_vectorized_loop_around_a_reduction_across_threads_stays_a_loop(check):
    s, A, B, k = row_sums(4, 4)
    s[B].bind(s[B].fuse(), bx)
    s[B].vectorize(B.op.axis[0])
    s[B].bind(k, tx)
    check(s, [A, B], [numbers(4, 4)], numbers(4, 4).sum(axis=1))


@pytest.mark.parametrize(
    ("target", "threads", "shuffles", "waits"),
    [
        ("cuda", 32, 5, False),
        ("cuda", 128, 5, True),
        ("cuda", 24, 0, True),
        ("rocm", 64, 6, False),
        ("opencl", 32, 0, True),
    ],
)
def test_whole_warps_shuffle_where_the_target_can(target, threads, shuffles, waits):
    s, A, B, k = row_sums(3, threads)
    s[B].bind(B.op.axis[0], bx)
    s[B].bind(k, tx)
    assert sum(isinstance(x.value, Shuffle) for x in found(Let, s, [A, B], target)) == shuffles
    assert bool(found(Barrier, s, [A, B], target)) == waits
