"""Small cases of faults that the random pipelines found."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check
from helpers.llvm_machines import AVX512

import tenloom as tl
from tenloom import te


def test_rfactor_needs_no_bound_on_another_ragged_axis():
    A, Lengths = te.placeholder((4, 5), name="A"), te.placeholder((4,), "int32", "Lengths")

    def repeated(i):
        times, k = te.reduce_axis((0, Lengths[i]), "times"), te.reduce_axis((0, i + 1), "k")
        return te.sum(A[i, k], axis=[times, k])

    B = te.compute((4,), repeated, name="B")
    s = te.create_schedule(B.op)
    s.rfactor(B, B.op.reduce_axis[1])
    a, lengths = whole((4, 5)), np.array([2, 0, 9, 1], "int32")
    check(s, {A: a, Lengths: lengths}, {B: np.tril(a).sum(1) * lengths})


def test_an_output_may_be_attached_where_an_input_says_what_is_read():
    A, Rows = te.placeholder((3,), name="A"), te.placeholder((4,), "int32", "Rows")
    B = te.compute((3,), lambda i: A[i] + 1, name="B")
    C = te.compute((4,), lambda i: B[Rows[i]], name="C")
    s = te.create_schedule([B.op, C.op])
    s[B].compute_at(s[C], C.op.axis[0])
    a, rows = whole((3,)), np.array([2, 0, 2, 1], "int32")
    check(s, {A: a, Rows: rows}, {B: a + 1, C: a[rows] + 1})


@pytest.mark.parametrize("way", ["factor", "nparts"])
def test_the_fixed_part_of_a_ragged_axis_may_run_outside_its_row(way):
    A, Lengths = te.placeholder((5, 7), name="A"), te.placeholder((5,), "int32", "Lengths")

    def prefix(i):
        k = te.reduce_axis((0, Lengths[i]), "k")
        return te.sum(A[i, k], axis=k)

    B = te.compute((5,), prefix, name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.reduce_axis[0], **{way: 3})
    fixed, ragged = (inner, outer) if way == "factor" else (outer, inner)
    s[B].reorder(fixed, *s[B].split(B.op.axis[0], 2), ragged)
    a, lengths = whole((5, 7)), np.array([2, 0, 7, -1, 4], "int32")
    check(s, {A: a, Lengths: lengths}, {B: (a * (np.arange(7) < lengths[:, None])).sum(1)})


def test_a_read_that_is_never_made_still_needs_its_producer_in_scope():
    A = te.placeholder((3, 3), name="A")
    B = te.compute((3, 3), lambda i, j: A[i, j] + 1, name="B")
    C = te.compute((3, 3), lambda i, j: B[i, j], name="C")
    D = te.compute((3, 3), lambda i, j: te.if_then_else(2 * j == 1, B[i, j], 0.0), name="D")
    s = te.create_schedule([C.op, D.op])
    s[B].compute_at(s[C], C.op.axis[0])
    with pytest.raises(tl.ScheduleError, match="'D' reads it outside"):
        tl.lower(s, [A, C, D])


def test_a_stage_that_is_never_read_does_not_hold_its_producers_back():
    A = te.placeholder((3,), name="A")
    B = te.compute((3,), lambda i: A[i] + 1, name="B")
    Unread = te.compute((3,), lambda i: B[i], name="Unread")
    C = te.compute((3,), lambda i: B[i] + te.if_then_else(i < 0, Unread[i], 0.0), name="C")
    s, a = te.create_schedule(C.op), whole((3,))
    for tensor in B, Unread:
        s[tensor].compute_at(s[C], C.op.axis[0])
    check(s, {A: a}, {C: a + 1})


def test_a_stage_at_a_loop_across_threads_stays_inside_the_loops_before_it():
    A, k = te.placeholder((7,), name="A"), te.reduce_axis((0, 7), "k")
    B = te.compute((7,), lambda i: A[i] * 2, name="B")
    Sum = te.compute((), lambda: te.sum(B[k], axis=k), name="Sum")
    s, a, total = te.create_schedule(Sum.op), whole((7,)), np.zeros((), "float32")
    outer, inner = s[Sum].split(k, 2)
    s[Sum].bind(inner, te.thread_axis("threadIdx.x"))
    s[B].compute_at(s[Sum], inner)
    s[s.cache_read(A, "local", [B])].compute_at(s[Sum], outer)
    kernel = tl.build(s, [A, Sum], "interp")
    kernel(a, total)
    assert (total, kernel.stats.peak_elements["B"]) == (2 * a.sum(), 1)


def test_a_long_loop_that_may_stop_early_is_not_unrolled_around_other_loops():
    n, k = te.var("n"), te.reduce_axis((0, 5), "k")
    A = te.placeholder((n, 5), name="A")
    Sums = te.compute((n,), lambda i: te.sum(A[i, k], axis=k), name="Sums")
    s, a = te.create_schedule(Sums.op), whole((45, 5))
    s[Sums].unroll(s[Sums].split(Sums.op.axis[0], 32)[1])
    assert str(tl.lower(s, [A, Sums])).count("for ") < 40
    check(s, {A: a}, {Sums: a.sum(1)})


@pytest.mark.parametrize("size", [3, 19])
def test_a_division_in_a_branch_gives_every_lane_its_address(size):
    n = te.var("n")
    A, Keep = te.placeholder((n, 2 * n), name="A"), te.placeholder((2 * n, 3 * n), "int32", "Keep")
    B = te.compute((3 * n, 2 * n), lambda i, j: te.if_then_else(Keep[j, i] > 0, A[i % n, j], 0.0))
    a, keep = whole((size, 2 * size)), whole((2 * size, 3 * size), "int32")
    check(None, {A: a, Keep: keep}, {B: np.where(keep.T > 0, np.tile(a, (3, 1)), 0)})


def test_warps_combine_along_y_beside_an_x_of_one_thread():
    A, k = te.placeholder((100,), name="A"), te.reduce_axis((0, 100), "k")
    Sum = te.compute((), lambda: te.sum(A[k], axis=k), name="Sum")
    s, a, total = te.create_schedule(Sum.op), whole((100,)), np.zeros((), "float32")
    rest, x = s[Sum].split(k, 1)
    s[Sum].bind(x, te.thread_axis("threadIdx.x"))
    s[Sum].bind(s[Sum].split(rest, 64)[1], te.thread_axis("threadIdx.y"))
    tl.build(s, [A, Sum], "interp")(a, total)
    assert total == a.sum()


def test_a_vector_with_no_active_lane_loads_nothing():
    n = te.var("n")
    A = te.placeholder(((n + 15) // 16,), name="A")
    B = te.compute((n,), lambda i: A[i // 16], name="B")
    s, a, b = te.create_schedule(B.op), whole((1,)), np.zeros(5, "float32")
    s[B].vectorize(s[B].split(B.op.axis[0], 64)[1])
    tl.build(tl.lower(s, [A, B], target=AVX512), target="interp")(a, b)
    assert (b == a).all()


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_a_ragged_axis_has_no_more_parts_than_its_data_has_positions(dtype):
    A, Starts = te.placeholder((9,), name="A"), te.placeholder((4,), dtype, "Starts")

    def segment(i):
        k = te.reduce_axis((Starts[i], Starts[i + 1]), "k")
        return te.sum(A[k], axis=k)

    B = te.compute((3,), segment, name="B")
    s = te.create_schedule(B.op)
    assert s.rfactor(B, B.op.reduce_axis[0]).shape[0] == 9
    a, starts = whole((9,)), np.array([0, 0, 9, 9], dtype)
    check(s, {A: a, Starts: starts}, {B: np.array([0, a.sum(), 0], "float32")})


@pytest.mark.parametrize("count", [0, 3, 5])
def test_a_fixed_part_of_a_triangle_moves_outside_a_loaded_axis(count):
    A, Count = te.placeholder((5, 5), name="A"), te.placeholder((), "int32", "Count")
    k = te.reduce_axis((0, Count[()]), "k")
    r = te.reduce_axis((0, k + 1), "r")
    Sum = te.compute((), lambda: te.sum(A[k, r], axis=[k, r]), name="Sum")
    s, a = te.create_schedule(Sum.op), whole((5, 5))
    outer, inner = s[Sum].split(r, 2)
    s[Sum].reorder(inner, k, outer)
    check(s, {A: a, Count: np.array(count, "int32")}, {Sum: np.tril(a)[:count].sum()})


def test_a_readers_fused_loop_leaves_the_constant_extents_of_a_stored_stage():
    A = te.placeholder((te.var("n"), 128), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
    s = te.create_schedule(C.op)
    s[C].fuse(C.op.axis[0], s[C].split(C.op.axis[1], 64)[0])
    assert "T.min" not in str(tl.lower(s, [A, C]))
    for rows in 0, 3:
        a, c = np.ones((rows, 128), "float32"), np.empty((rows, 128), "float32")
        tl.build(s, [A, C])(a, c)
        assert (c == 4).all()
