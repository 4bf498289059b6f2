"""The primitives that rearrange and mark one stage's loops."""

import itertools

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, lines, matmul, program, two_stages

from tenloom import te

a, b = whole((13, 7)), whole((7, 11), seed=1)
SYMBOLIC = te.var("m"), te.var("n"), te.var("depth")
either_shape = pytest.mark.parametrize("sizes", [(13, 11, 7), SYMBOLIC], ids=["fixed", "symbolic"])


def names(stage):
    return [axis.var.name for axis in stage.leaf_iter_vars]


def doubling(*shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A(*i) * 2, name="B", varargs_names=["i", "j", "k"])
    return A, B, te.create_schedule(B.op)


@either_shape
@pytest.mark.parametrize("keyword", ["factor", "nparts"])
@pytest.mark.parametrize("size", [1, 4, 7, 100])
def test_any_split_fits_any_extent_and_adds_no_work(sizes, keyword, size):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    for axis in s[C].leaf_iter_vars:
        s[C].split(parent=axis, **{keyword: size})
    stats = check(s, {A: a, B: b}, {C: a @ b})
    assert stats.stores["C"] == 13 * 11 * (1 + 7)


def test_new_axes_are_named_as_in_tvm():
    _, B, s = doubling(8, 8, 8)
    i, j, k = B.op.axis
    i_outer, j_outer, *_ = s[B].tile(x_parent=i, y_parent=j, x_factor=2, y_factor=4)
    assert names(s[B]) == ["i.outer", "j.outer", "i.inner", "j.inner", "k"]
    fused = s[B].fuse(i_outer, j_outer)
    s[B].reorder(k, fused)
    assert names(s[B]) == ["k", "i.inner", "j.inner", "i.outer.j.outer.fused"]


def test_a_factor_shrinks_to_a_smaller_extent():
    A, B, s = doubling(5)
    s[B].split(B.op.axis[0], factor=32)
    assert program(s, [A, B]) == lines("""
        for i_inner in range(5):
            B[i_inner] = A[i_inner] * T.float32(2.0)
    """)


@either_shape
def test_splits_of_splits_and_of_fused_axes_visit_each_element_once(sizes):
    A, B, s = doubling(*sizes[:2])
    i, j = B.op.axis
    j_outer, j_inner = s[B].split(j, factor=4)
    outer, _ = s[B].split(s[B].fuse(i, j_outer), factor=5)
    s[B].split(outer, nparts=3)
    s[B].split(j_inner, factor=3)
    x = whole((13, 11))
    assert check(s, {A: x}, {B: x * 2}).stores["B"] == x.size


def test_fuse_takes_any_number_of_axes():
    A, B, s = doubling(2, 3, 4)
    assert s[B].fuse(B.op.axis[0]) is B.op.axis[0]
    s[B].vectorize(s[B].fuse(*B.op.axis))
    s[B].parallel(s[B].fuse())
    assert names(s[B]) == ["singleton", "i.j.fused.k.fused"]
    x = whole((2, 3, 4))
    check(s, {A: x}, {B: x * 2})


def test_a_tensor_of_rank_zero_fuses_to_one_loop():
    A, B, s = doubling()
    s[B].split(s[B].fuse(*B.op.axis), factor=4)
    check(s, {A: np.float32(3)}, {B: 6})


def test_reduction_axes_fuse():
    A = te.placeholder((13, 7), name="A")
    y, x = te.reduce_axis((2, 13), name="y"), te.reduce_axis((1, 7), name="x")
    B = te.compute((), lambda: te.sum(A[y, x], axis=[y, x]), name="B")
    s = te.create_schedule(B.op)
    s[B].unroll(s[B].split(s[B].fuse(y, x), factor=4)[1])
    check(s, {A: a}, {B: a[2:, 1:].sum()})


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))), ids=str)
@pytest.mark.parametrize("primitive", ["vectorize", "parallel", "unroll"])
def test_a_mark_works_at_any_depth_in_any_order(order, primitive):
    A, B, C = matmul()
    s = te.create_schedule(C.op)
    s[C].reorder(*(s[C].leaf_iter_vars[n] for n in order))
    getattr(s[C], primitive)(var=C.op.axis[1])
    check(s, {A: a, B: b}, {C: a @ b})


@pytest.mark.parametrize("primitive", ["vectorize", "parallel", "unroll"])
@pytest.mark.parametrize("size", [0, 1, 37])
def test_a_mark_works_on_every_loop_of_a_symbolic_shape_at_once(primitive, size):
    A, B, s = doubling(*SYMBOLIC[:2])
    for axis in B.op.axis:
        getattr(s[B], primitive)(axis)
    x = whole((3, size))
    check(s, {A: x}, {B: x * 2})


def test_the_init_goes_before_the_outermost_reduction_loop():
    A, B, C = matmul(2, 3, 4)
    s = te.create_schedule(C.op)
    s[C].reorder(*C.op.reduce_axis, C.op.axis[1])
    assert program(s, [A, B, C]) == lines("""
        for i in range(2):
            for j in range(3):
                C[i * 3 + j] = T.float32(0.0)
            for k, j in T.grid(4, 3):
                C[i * 3 + j] = C[i * 3 + j] + A[i * 4 + k] * B[k * 3 + j]
    """)


def test_a_split_leaves_threads_outside_and_lanes_inside():
    A, B, s = doubling(8, 64)
    s[B].parallel(B.op.axis[0])
    s[B].vectorize(B.op.axis[1])
    s[B].tile(*B.op.axis, 2, 8)
    text = program(s, [A, B])
    assert "for i_outer in T.parallel(4):" in text and "j_outer, i_inner in T.grid(8, 2)" in text


@either_shape
@pytest.mark.parametrize("offset", [1, 1000, -3])
def test_prefetching_changes_no_result(sizes, offset):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    s[C].prefetch(tensor=A, var=C.op.axis[0], offset=offset)
    s[C].prefetch(B, C.op.reduce_axis[0], offset)
    check(s, {A: a, B: b}, {C: a @ b})


def test_prefetch_asks_for_each_cache_line_of_a_later_iteration():
    A, B, s = doubling(8, 64)
    s[B].prefetch(A, B.op.axis[0], 2)
    assert program(s, [A, B]).startswith(
        lines("""
        for i in range(8):
            for ax1 in range(4):
                T.prefetch(A[i * 64 + ax1 * 16 + 128])
        """)
    )


@pytest.mark.parametrize("columns", [11, te.var("n")], ids=str)
def test_storage_align_pads_the_rows_of_scratch(columns):
    A, B, C = two_stages(13, columns)
    s = te.create_schedule(C.op)
    s[B].storage_align(axis=B.op.axis[0], factor=8, offset=1)
    x = whole((13, 11))
    assert 12 * 17 + 11 <= check(s, {A: x}, {C: 2 * x + 2}).peak_elements["B"] <= 13 * 17


def test_storage_align_leaves_an_argument_as_the_caller_laid_it_out():
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    s[B].storage_align(B.op.axis[0], 8, 1)
    x = whole((13, 11))
    check(s, {A: x}, {B: x + 1, C: 2 * x + 2})
