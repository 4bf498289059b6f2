"""Where a stage is computed, and the stages that caching and `rfactor` add."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, lines, matmul, program, two_stages

from tenloom import te

x, a, b = whole((13, 11)), whole((13, 7)), whole((7, 11), seed=1)
SYMBOLIC = te.var("m"), te.var("n"), te.var("depth")
either_shape = pytest.mark.parametrize("sizes", [(13, 11, 7), SYMBOLIC], ids=["fixed", "symbolic"])


@either_shape
@pytest.mark.parametrize(("depth", "stored"), [(0, 4 * 11), (1, 4 * 3), (2, 3), (3, 1)])
def test_an_attached_stage_keeps_what_one_iteration_reads(sizes, depth, stored):
    A, B, C = two_stages(*sizes[:2])
    s = te.create_schedule(C.op)
    s[B].compute_at(parent=s[C], scope=s[C].tile(*C.op.axis, 4, 3)[depth])
    stats = check(s, {A: x}, {C: 2 * x + 2})
    assert (stats.peak_elements["B"], stats.stores["B"]) == (stored, x.size)


def test_an_attached_stage_follows_a_loop_that_is_split_afterwards():
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].split(C.op.axis[0], factor=4)
    assert check(s, {A: x}, {C: 2 * x + 2}).peak_elements["B"] == 11


@pytest.mark.parametrize("primitive", ["parallel", "vectorize", "unroll"])
def test_each_iteration_of_a_marked_loop_has_its_own_scratch(primitive):
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    getattr(s[C], primitive)(C.op.axis[0])
    s[B].compute_at(s[C], C.op.axis[0])
    check(s, {A: x}, {C: 2 * x + 2})


def test_an_inlined_stage_stores_nothing():
    A, B, C = two_stages(2, 3)
    s = te.create_schedule(C.op)
    s[B].compute_inline()
    assert program(s, [A, C]) == lines("""
        for i, j in T.grid(2, 3):
            C[i * 3 + j] = (A[i * 3 + j] + T.float32(1.0)) * T.float32(2.0)
    """)


def test_compute_root_undoes_inlining_and_attaching():
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    plain = program(s, [A, C])
    for place in s[B].compute_inline, lambda: s[B].compute_at(s[C], C.op.axis[0]):
        place()
        assert program(s, [A, C]) != plain
        s[B].compute_root()
        assert program(s, [A, C]) == plain


def test_a_stage_attaches_around_readers_that_are_attached_or_inlined():
    A, B, C = two_stages()
    D = te.compute(A.shape, lambda i, j: B[i, 10 - j] + 3, name="D")
    E = te.compute(A.shape, lambda i, j: C[i, j] * D[i, j], name="E")
    s = te.create_schedule(E.op)
    s[B].compute_at(s[E], E.op.axis[0])
    s[C].compute_at(s[E], E.op.axis[1])
    s[D].compute_inline()
    stats = check(s, {A: x}, {E: (2 * x + 2) * (x[:, ::-1] + 4)})
    assert dict(stats.peak_elements) == {"B": 11, "C": 1}


def test_a_stage_at_the_root_computes_only_what_is_read():
    A, B, _ = two_stages()
    Corner = te.compute((2, 3), lambda i, j: B[i + 5, j + 1], name="Corner")
    assert check(None, {A: x}, {Corner: x[5:7, 1:4] + 1}).stores["B"] == 6


def test_a_scope_is_shown_and_changes_no_result():
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    s[B].set_scope(scope="local.UB")
    assert 'scope="local.UB"' in program(s, [A, C])
    check(s, {A: x}, {C: 2 * x + 2})


def test_stages_lists_producers_first_with_the_new_ones_named_as_in_tvm():
    A, _, C = matmul()
    s = te.create_schedule(C.op)
    Sum = s.cache_write(tensor=C, scope="local")
    Shared = s.cache_read(tensor=A, scope="shared", readers=[Sum])
    s.cache_read(Shared, "local", Sum.op)
    s.rfactor(tensor=Sum, axis=s[Sum].op.reduce_axis[0])
    names = ["A", "A.shared", "A.shared.local", "B", "C.local.rf", "C.local", "C"]
    assert [stage.op.name for stage in s.normalize().stages] == names


def test_two_schedules_of_one_definition_are_independent():
    A, B, C = matmul()
    first, second = te.create_schedule(C.op), te.create_schedule([C.op])
    plain = program(second, [A, B, C])
    first.cache_read(A, "local", [C])
    first.rfactor(C, first[C].split(C.op.reduce_axis[0], factor=2)[1])
    assert program(second, [A, B, C]) == plain != program(first, [A, B, C])


@either_shape
def test_cache_read_makes_a_stage_with_loops_of_its_own(sizes):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    j_outer, j_inner = s[C].split(j, factor=4)
    s[C].reorder(j_outer, i, k, j_inner)
    Panel = s.cache_read(B, "local", [C])
    s[Panel].compute_at(s[C], j_outer)
    s[Panel].vectorize(s[Panel].op.axis[1])
    stats = check(s, {A: a, B: b}, {C: a @ b})
    assert (stats.peak_elements["B.local"], stats.stores["B.local"]) == (7 * 4, b.size)


def test_cache_read_redirects_only_the_readers_that_are_listed():
    A, B, _ = two_stages()
    C = te.compute(A.shape, lambda i, j: A[12 - i, j] * B[i, j], name="C")
    s = te.create_schedule(C.op)
    Cache = s.cache_read(A, "local", [B])
    assert list(s[B].op.input_tensors) == [Cache] and list(s[C].op.input_tensors) == [A, B]
    s[Cache].compute_at(s[B], B.op.axis[0])
    check(s, {A: x}, {C: x[::-1] * (x + 1)})


@either_shape
def test_cache_write_moves_the_reduction_to_a_tile(sizes):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    Sum = s.cache_write(C, "global")
    assert not s[C].op.reduce_axis
    _, j_outer, _, j_inner = s[C].tile(*C.op.axis, x_factor=4, y_factor=8)
    s[C].vectorize(j_inner)
    s[Sum].compute_at(s[C], j_outer)
    i, j = s[Sum].op.axis
    k_outer, k_inner = s[Sum].split(s[Sum].op.reduce_axis[0], factor=4)
    s[Sum].reorder(k_outer, i, k_inner, j)
    s[Sum].unroll(k_inner)
    s[Sum].vectorize(j)
    stats = check(s, {A: a, B: b}, {C: a @ b})
    assert (stats.peak_elements["C.global"], stats.stores["C"]) == (4 * 8, 13 * 11)


@either_shape
@pytest.mark.parametrize("is_attached", [False, True])
def test_cache_write_after_splits_takes_the_loops_as_its_axes(sizes, is_attached):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, 4, 3)
    s[C].reorder(j_inner, i_inner)
    s[C].fuse(i_outer, j_outer)
    Sum = s.cache_write(C, "local")
    assert Sum.shape[1:] == (3, 4) and s[C].leaf_iter_vars == list(C.op.axis)
    if is_attached:
        s[Sum].compute_at(s[C], s[C].tile(*C.op.axis, 4, 3)[1])
    assert check(s, {A: a, B: b}, {C: a @ b}).stores["C.local"] == 13 * 11 * (1 + 7)


def test_caches_stack_on_a_stage_that_others_read():
    A, B, C = two_stages()
    s = te.create_schedule(C.op)
    inner = s.cache_write(s.cache_write(B, "shared"), "local")
    s.cache_read(A, "local", [inner])
    s[B].compute_inline()
    stats = check(s, {A: x}, {C: 2 * x + 2})
    assert sorted(stats.stores) == ["A.local", "B.shared", "B.shared.local", "C"]


@either_shape
@pytest.mark.parametrize("part", [0, 1], ids=["outer", "inner"])
@pytest.mark.parametrize("factor_axis", [0, 1, -1])
def test_rfactor_makes_a_reduction_loop_spatial(sizes, part, factor_axis):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    loop = s[C].split(C.op.reduce_axis[0], factor=3)[part]
    Partial = s.rfactor(C, loop, factor_axis=factor_axis)
    axis = s[Partial].op.axis[factor_axis]
    assert axis.var.name == loop.var.name
    (s[Partial].vectorize if part else s[Partial].parallel)(axis)
    s[Partial].compute_at(s[C], s[C].op.axis[0])
    assert check(s, {A: a, B: b}, {C: a @ b}).peak_elements["C.rf"] == 3 * 11


def test_rfactor_applies_init_once_and_where_to_every_part():
    A = te.placeholder((13, 11), name="A")
    y, z = te.reduce_axis((1, 13), name="y"), te.reduce_axis((0, 11), name="z")
    B = te.compute((), lambda: te.sum(A[y, z], axis=[y, z], where=y != z, init=100), name="B")
    s = te.create_schedule(B.op)
    Partial = s.rfactor(B, s[B].split(s[B].fuse(y, z), nparts=5)[0])
    s.rfactor(Partial, s[Partial].split(s[Partial].op.reduce_axis[0], factor=4)[1], 1)
    s.rfactor(B, s[B].split(s[B].op.reduce_axis[0], factor=2)[0])
    check(s, {A: x}, {B: 100 + np.where(np.eye(13, 11), 0, x)[1:].sum()})


def test_a_reduction_axis_that_rfactor_leaves_whole_is_still_the_users():
    A = te.placeholder((13, 11), name="A")
    y, z = te.reduce_axis((0, 13), name="y"), te.reduce_axis((0, 11), name="z")
    B = te.compute((), lambda: te.sum(A[y, z], axis=[y, z]), name="B")
    s = te.create_schedule(B.op)
    Partial = s.rfactor(B, y)
    s[Partial].unroll(s[Partial].split(z, factor=4)[1])
    check(s, {A: x}, {B: x.sum()})


def test_parts_that_get_no_term_hold_the_identity():
    A = te.placeholder((te.var("n"),), name="A")
    k = te.reduce_axis((0, A.shape[0]), name="k")
    B = te.compute((), lambda: te.max(A[k], axis=k), name="B")
    s = te.create_schedule(B.op)
    Partial = s.rfactor(B, s[B].split(k, factor=16)[1])
    s[Partial].reorder(*Partial.op.reduce_axis, *Partial.op.axis)
    s[Partial].vectorize(*Partial.op.axis)
    check(s, {A: np.float32([-5, -3, -4])}, {B: -3})
