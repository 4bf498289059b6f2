"""Which part of an intrinsic runs on which tile, and on what memory."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.loop_intrinsics import PARTS, in_loops, recorded_calls, strided
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir
from tenloom.schedule.history import replay

treatments = pytest.mark.parametrize("treatment", ["loops", "pad", "partial"])


def row_sums(rows, length, **options):
    A = te.placeholder((rows, length), name="A")
    k = te.reduce_axis((0, length), name="k")
    return A, te.compute((rows,), lambda i: te.sum(A[i, k], axis=k, **options), name="B")


def doubled(size):
    A = te.placeholder((size,), name="A")
    return A, te.compute((size,), lambda i: A[i] * 2, name="B")


def tensorized(tensor, unit, factors, treatment="loops", **options):
    """Split each axis by its factor, or with None keep it whole, and tensorize the inner parts."""
    s = te.create_schedule(tensor.op)
    pairs = zip(tensor.op.root_axes, factors, strict=True)
    parts = [[axis] if x is None else s[tensor].split(axis, x) for axis, x in pairs]
    s[tensor].reorder(*(x for part in parts for x in part[:-1]), *(part[-1] for part in parts))
    intrin = in_loops(unit, partial_tiles=treatment == "partial", **options)
    s[tensor].tensorize(parts[0][-1], intrin, "pad" if treatment == "pad" else "loops")
    return s


def run(s, args, *inputs, target="interp"):
    """The result, whose shape is constant, and the intrinsic's calls."""
    out, calls = stale([int(x) for x in args[-1].shape], args[-1].dtype), recorded_calls()
    tl.build(s, args, target)(*inputs, out)
    return out, calls


@pytest.mark.parametrize(
    ("parts", "factor", "expected"),
    [
        (PARTS, None, ["body"]),
        (PARTS, 4, ["reset", "update", "update"]),
        (("body", "update"), 4, ["body", "update"]),
        (("reset", "update"), None, ["reset", "update"]),
        (("body",), 8, ["body"]),
    ],
)
def test_the_reduction_loops_outside_decide_which_parts_run(parts, factor, expected):
    A, B = row_sums(2, 8)
    s = tensorized(B, row_sums(2, factor or 8)[1], [None, factor], parts=parts)
    a = whole((2, 8))
    b, calls = run(s, [A, B], a)
    assert_array_equal(b, a.sum(1))
    assert [part for part, _ in calls] == expected


@treatments
@pytest.mark.parametrize("parts", [PARTS, ("body", "update")])
@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_a_ragged_reduction_is_tiled_row_by_row(treatment, parts, target):
    Starts, Data = te.placeholder((6,), "int32", "Starts"), te.placeholder((20, 3), name="Data")

    def total(n, c):
        r = te.reduce_axis((Starts[n], Starts[n + 1]), "r")
        return te.sum(Data[r, c], axis=r)

    Sums = te.compute((5, 3), total, "Sums")
    X, k = te.placeholder((4, 3), name="X"), te.reduce_axis((0, 4), "k")
    unit = te.compute((3,), lambda c: te.sum(X[k, c], axis=k))
    s = te.create_schedule(Sums.op)
    (n, c), (outer, inner) = Sums.op.axis, s[Sums].split(Sums.op.reduce_axis[0], 4)
    s[Sums].reorder(n, outer, c, inner)
    intrin = in_loops(unit, parts, partial_tiles=treatment == "partial")
    s[Sums].tensorize(c, intrin, "pad" if treatment == "pad" else "loops")

    starts, data = np.array([0, 0, 3, 12, 12, 20], "int32"), whole((20, 3))
    sums, calls = run(s, [Starts, Data, Sums], starts, data, target=target)
    assert_array_equal(sums, [rows.sum(0) for rows in np.split(data, starts[1:-1])])
    assert sum(part != "reset" for part, _ in calls) == (4 if treatment == "loops" else 6)
    starts[-1] = 24
    with pytest.raises(tl.BoundsError, match="index 20 is out of range for axis 0 of 'Data'"):
        run(s, [Starts, Data, Sums], starts, data, target=target)


@treatments
@pytest.mark.parametrize("factor", [None, 4])
def test_an_empty_reduction_writes_its_identity_without_a_reset(treatment, factor):
    A, B = row_sums(3, te.var("length"))
    s = tensorized(B, row_sums(2, 4)[1], [2, factor], treatment, parts=("body", "update"))
    b, calls = run(s, [A, B], whole((3, 0)))
    assert_array_equal(b, np.zeros(3))
    assert calls == []


@treatments
def test_a_gathered_row_is_checked_before_the_intrinsic_reads_it(treatment):
    Table, Ids = te.placeholder((5, 6), name="Table"), te.placeholder((3,), "int32", "Ids")
    B = te.compute((3, 6), lambda i, j: Table[Ids[i], j] * 2, name="B")
    s = te.create_schedule(B.op)
    intrin = in_loops(doubled(4)[1], partial_tiles=treatment == "partial")
    s[B].tensorize(s[B].split(B.op.axis[1], 4)[1], intrin, "pad" if treatment == "pad" else "loops")
    table, ids = whole((5, 6)), np.array([4, 0, 2], "int32")
    assert_array_equal(run(s, [Table, Ids, B], table, ids)[0], table[ids] * 2)
    ids[1] = 5
    with pytest.raises(tl.BoundsError, match="index 5 is out of range for axis 0 of 'Table'"):
        run(s, [Table, Ids, B], table, ids, target="llvm")


def test_an_intrinsic_may_gather_by_itself():
    def lookup(size):
        Table, Ids = te.placeholder((5,), name="Table"), te.placeholder((size,), "int32", "Ids")
        return Table, Ids, te.compute((size,), lambda i: Table[Ids[i]], name="B")

    args = lookup(6)
    s = tensorized(args[2], lookup(4)[2], [4], "partial")
    table, ids = whole(5), np.array([4, 0, 2, 2, 1, 3], "int32")
    assert_array_equal(run(s, args, table, ids)[0], table[ids])
    with pytest.raises(tl.BoundsError, match="index 5 is out of range for axis 0 of 'Table'"):
        run(s, args, table, ids + 1, target="llvm")


@treatments
def test_an_init_of_the_stages_own_is_kept(treatment):
    A, B = row_sums(3, 6, init=5.0)
    s = tensorized(B, row_sums(2, 4)[1], [2, 4], treatment)
    a = whole((3, 6))
    b, calls = run(s, [A, B], a)
    assert_array_equal(b, a.sum(1) + 5)
    assert {part for part, _ in calls} == {"update"}


def test_tiles_that_a_condition_cuts_across_run_as_loops():
    A, k = te.placeholder((8, 8), name="A"), te.reduce_axis((0, 8), "k")
    B = te.compute((8,), lambda i: te.sum(A[i, k], axis=k, where=k <= i), name="B")
    s = tensorized(B, row_sums(2, 2)[1], [2, 2], parts=("body", "update"))
    a = whole((8, 8))
    b, calls = run(s, [A, B], a)
    assert_array_equal(b, np.tril(a).sum(1))
    assert len(calls) == 6
    with pytest.raises(tl.ScheduleError, match="not smaller boxes"):
        tl.lower(tensorized(B, row_sums(2, 2)[1], [2, 2], "pad"), [A, B])


@treatments
def test_an_intrinsic_may_have_the_same_where(treatment):
    def masked(rows, length):
        A, Keep = te.placeholder((rows, length), name="A"), te.placeholder((length,), name="Keep")
        k = te.reduce_axis((0, length), "k")
        return A, Keep, te.compute((rows,), lambda i: te.sum(A[i, k], k, where=Keep[k] > 0), "B")

    args, a, keep = masked(3, 7), whole((3, 7)), whole(7, seed=1)
    s = tensorized(args[2], masked(2, 4)[2], [2, 4], treatment)
    assert_array_equal(run(s, args, a, keep)[0], a[:, keep > 0].sum(1))
    with pytest.raises(tl.ScheduleError, match=r"skip the points where not .*Keep"):
        tl.lower(tensorized(args[2], row_sums(2, 4)[1], [2, 4], treatment), args)


@treatments
def test_an_intrinsic_may_have_several_outputs(treatment):
    def both(size):
        A = te.placeholder((size,), name="A")
        return A, *te.compute((size,), lambda i: (A[i] + 1, A[i] * A[i]), name="B")

    args, a, first, second = both(6), whole(6), stale(6), stale(6)
    recorded_calls()
    tl.build(tensorized(args[1], both(4)[1], [4], treatment), args, "interp")(a, first, second)
    assert_array_equal([first, second], [a + 1, a * a])


@treatments
def test_a_stencil_with_a_guarded_read_stays_in_range(treatment):
    def stencil(size):
        A = te.placeholder((size + 2,), name="A")
        return A, te.compute((size,), lambda i: te.if_then_else(A[i] > 0, A[i + 2], A[i + 1]), "B")

    (A, B), a = stencil(7), whole(9)
    b, _ = run(tensorized(B, stencil(4)[1], [4], treatment), [A, B], a)
    assert_array_equal(b, np.where(a[:7] > 0, a[2:], a[1:8]))


@treatments
def test_an_attached_stage_is_tiled_where_its_region_is_clipped(treatment):
    A, B = doubled(10)
    C = te.compute((10,), lambda i: te.if_then_else(i > 0, B[i - 1], 0.0) + B[i], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    intrin = in_loops(doubled(5)[1], partial_tiles=treatment == "partial")
    s[B].tensorize(B.op.axis[0], intrin, "pad" if treatment == "pad" else "loops")
    a = whole(10)
    c, calls = run(s, [A, C], a)
    assert_array_equal(c, 2 * (a + np.r_[0, a[:-1]]))
    assert [x for _, x in calls] == {"loops": [5], "pad": [5] * 3, "partial": [4, 5, 3]}[treatment]


@treatments
def test_a_symbolic_intrinsic_takes_a_run_time_factor(treatment):
    (A, B), factor, a = doubled(10), te.var("factor"), whole(10)
    s = tensorized(B, doubled(te.var("n"))[1], [factor], treatment)
    b, calls = run(s, [A, factor, B], a, 4)
    assert_array_equal(b, a * 2)
    expected = {"loops": [4, 4], "pad": [4, 4, 4], "partial": [4, 4, 2]}
    assert [size for _, size in calls] == expected[treatment]


@treatments
def test_a_run_time_factor_may_not_exceed_a_fixed_intrinsic(treatment):
    (A, B), factor, a, b = doubled(10), te.var("factor"), whole(10), stale(10)
    kernel = tl.build(tensorized(B, doubled(4)[1], [factor], treatment), [A, factor, B], "interp")
    recorded_calls()
    with pytest.raises(tl.BoundsError, match=r"has 5 steps of 'i.inner', but .* takes at most 4"):
        kernel(a, 5, b)
    assert_array_equal(b, stale(10))
    kernel(a, 3, b)
    assert_array_equal(b, a * 2)


def test_a_scalar_parameter_stands_for_what_is_fixed_in_a_tile():
    X, scale = te.placeholder((4,), name="X"), te.var("scale", "float32")
    unit = te.compute((4,), lambda j: X[j] * scale)

    def implement(ins, outs, scalars):
        return outs[0].vstore(0, ins[0].vload(0, "float32x4") * scalars[0])

    options = {"scalar_params": [scale], "default_buffer_params": {"offset_factor": 1}}
    intrin = te.decl_tensor_intrin(unit.op, implement, **options)
    A, Scales = te.placeholder((3, 9), name="A"), te.placeholder((3,), name="Scales")
    B = te.compute((3, 9), lambda i, j: A[i, j] * (Scales[i] + i), name="B")
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[1], 4)[1], intrin)
    a, scales = whole((3, 9)), whole(3, seed=1)
    b, _ = run(s, [A, Scales, B], a, scales, target="llvm")
    assert_array_equal(b, a * (scales + np.arange(3))[:, None])


def test_padded_scratch_has_the_declared_strides():
    X, unit = row_sums(2, 4)
    A, B = row_sums(3, 6)
    s = tensorized(B, unit, [2, 4], "pad", binds={X: strided(X, strides=[6, 1])})
    a = whole((3, 6))
    assert_array_equal(run(s, [A, B], a)[0], a.sum(1))


@pytest.mark.parametrize("size", [3, 10])
def test_a_cache_gets_the_rows_that_a_contiguous_intrinsic_demands(size):
    (A, B), (X, unit) = row_sums(size, size), row_sums(4, 4)
    s = tensorized(B, unit, [4, 4], "partial", binds={X: strided(X, strides=None)})
    cache = s.cache_read(A, "local", [B])
    s[cache].compute_at(s[B], s[B].leaf_iter_vars[1])
    a = whole((size, size))
    assert_array_equal(run(s, [A, B], a)[0], a.sum(1))
    assert int(tl.explain_bounds(s)[cache].storage[1]) == 4


@pytest.mark.parametrize(
    "term",
    [
        lambda a, b, c: c + b * a,
        lambda a, b, c: c + a * b,
        lambda a, b, c: b * a + c,
    ],
)
def test_operands_that_commute_match_in_either_order(term):
    def define(size, term):
        A, B = te.placeholder((size, size), name="A"), te.placeholder((size,), name="B")
        k = te.reduce_axis((0, size), "k")
        return A, B, te.compute((size,), lambda i: te.sum(term(A[i, k], B[k], A[i, k]), k), "C")

    A, B, C = define(8, term)
    s = tensorized(C, define(4, lambda a, b, c: a * b + c)[2], [4, 4])
    a, b = whole((8, 8)), whole(8, seed=1)
    c, calls = run(s, [A, B, C], a, b)
    assert_array_equal(c, a @ b + a.sum(1))
    assert calls.count(("update", 4)) == 4


@treatments
@pytest.mark.parametrize("shape", [(3, 8), (2, 3, 4), (te.var("n"), 12)])
def test_a_part_of_a_fused_loop_is_a_tile_if_it_keeps_within_a_row(shape, treatment):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    _, inner = s[B].split(s[B].fuse(*B.op.axis), 4)
    intrin = in_loops(doubled(4)[1], partial_tiles=treatment == "partial")
    s[B].tensorize(inner, intrin, "pad" if treatment == "pad" else "loops")
    a, calls = whole([x if isinstance(x, int) else 5 for x in shape]), recorded_calls()
    b = stale(a.shape)
    tl.build(s, [A, B], "interp")(a, b)
    assert_array_equal(b, a * 2)
    assert calls == [("body", 4)] * (a.size // 4)


def test_a_tile_that_never_runs_makes_no_demands():
    (A, B), (X, unit) = doubled(0), doubled(4)
    s = tensorized(B, unit, [4], binds={X: strided(X, offset_factor=0)})
    assert run(s, [A, B], whole(0))[1] == []


def test_only_edge_tiles_are_copied():
    A, B = doubled(14)
    kernel = tl.build(tensorized(B, doubled(4)[1], [4], "pad"), [A, B], "interp")
    recorded_calls()
    kernel(whole(14), stale(14))
    assert kernel.stats.stores["B.padded"] == 4


def test_full_tiles_run_without_a_test_and_an_edge_in_a_vector():
    (A, B), (_, unit) = doubled(te.var("n")), doubled(4)
    intrin = te.decl_tensor_intrin(
        unit.op,
        lambda ins, outs: tir.call_extern("int32", "twice", outs[0].access_ptr("w")),
        default_buffer_params={"offset_factor": 1},
    )
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrin)
    lines = [line.strip() for line in str(tl.lower(s, [A, B])).splitlines()]
    assert "twice" in lines[lines.index("for i_outer in range(n // 4):") + 1]
    assert "predicate" in lines[-1]


def test_tensorize_is_replayed_with_the_other_primitives():
    A, B = row_sums(5, 7)
    s, again = tensorized(B, row_sums(2, 4)[1], [2, 4], "pad"), te.create_schedule(B.op)
    replay(again, s.history)
    assert "padded" in str(tl.lower(again, [A, B])) == str(tl.lower(s, [A, B]))


def test_the_bounds_of_a_tensorized_stage_can_be_explained():
    A, B = row_sums(3, 7)
    s = tensorized(B, row_sums(4, 4)[1], [4, 4], "pad")
    s[s.cache_read(A, "local", [B])].compute_at(s[B], s[B].leaf_iter_vars[1])
    report = tl.explain_bounds(s)
    assert "A.local" in str(report)
    assert int(report[B].loops["i.inner"].extent) == 4
