"""Reduction ranges that come from tensors and from output indices, under every primitive."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.segments import STARTS, Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

targets = pytest.mark.parametrize("target", ["interp", "llvm"])
gathering = pytest.mark.parametrize("gathers", [False, True])


def split_the_ragged_axis(p):
    p.stage.split(p.r, factor=4)


def split_the_ragged_axis_into_parts(p):
    p.stage.split(p.r, nparts=3)


def split_the_ragged_axis_twice(p):
    p.stage.split(p.stage.split(p.r, factor=5)[1], factor=2)


def split_the_rows(p):
    p.stage.split(p.i, factor=3)


def unroll_part_of_the_ragged_axis(p):
    p.stage.unroll(p.stage.split(p.r, factor=4)[1])


def unroll_the_whole_ragged_axis(p):
    p.stage.unroll(p.r)


def unroll_rows(p):
    p.stage.unroll(p.stage.split(p.i, factor=2)[1])


def vectorize_inside_the_ragged_loop(p):
    p.stage.reorder(p.r, p.j)
    p.stage.vectorize(p.j)


def vectorize_around_the_ragged_loop(p):
    p.stage.vectorize(p.j)


def vectorize_rows_of_different_lengths(p):
    outer, inner = p.stage.split(p.i, factor=4)
    p.stage.reorder(outer, p.j, inner)
    p.stage.vectorize(inner)


def parallel_rows(p):
    p.stage.parallel(p.i)


def fuse_the_outer_axes(p):
    p.stage.fuse(p.i, p.j)


def fuse_split_and_parallel(p):
    p.stage.parallel(p.stage.split(p.stage.fuse(p.i, p.j), factor=5)[0])


def cache_write_at_the_root(p):
    p.s.cache_write(p.Sums, "global")


def cache_write_a_row(p):
    p.by_rows()


def cache_write_a_tile(p):
    Tile = p.s.cache_write(p.Sums, "local")
    p.s[Tile].compute_at(p.stage, p.stage.tile(p.i, p.j, 3, 4)[1])


def cache_write_under_fuse_and_split(p):
    Tile = p.s.cache_write(p.Sums, "local")
    p.s[Tile].compute_at(p.stage, p.stage.split(p.stage.fuse(p.i, p.j), factor=5)[0])


def rfactor_the_inner_part(p):
    p.s.rfactor(p.Sums, p.stage.split(p.r, factor=4)[1])


def rfactor_the_outer_of_some_parts(p):
    Parts = p.s.rfactor(p.Sums, p.stage.split(p.r, nparts=3)[0])
    p.s[Parts].parallel(Parts.op.axis[0])


def rfactor_a_ragged_number_of_parts(p):
    p.s.rfactor(p.Sums, p.stage.split(p.r, factor=4)[0])


def rfactor_into_lanes_inside_the_row(p):
    Lanes = p.s.rfactor(p.Sums, p.stage.split(p.r, factor=8)[1], factor_axis=2)
    p.s[Lanes].compute_at(p.stage, p.stage.op.axis[1])
    p.s[Lanes].reorder(Lanes.op.reduce_axis[0], Lanes.op.axis[2])
    p.s[Lanes].vectorize(Lanes.op.axis[2])


@targets
@gathering
@pytest.mark.parametrize(
    "schedule",
    [
        split_the_ragged_axis,
        split_the_ragged_axis_into_parts,
        split_the_ragged_axis_twice,
        split_the_rows,
        unroll_part_of_the_ragged_axis,
        unroll_the_whole_ragged_axis,
        unroll_rows,
        vectorize_inside_the_ragged_loop,
        vectorize_around_the_ragged_loop,
        vectorize_rows_of_different_lengths,
        parallel_rows,
        fuse_the_outer_axes,
        fuse_split_and_parallel,
        cache_write_at_the_root,
        cache_write_a_row,
        cache_write_a_tile,
        cache_write_under_fuse_and_split,
        rfactor_the_inner_part,
        rfactor_the_outer_of_some_parts,
        rfactor_a_ragged_number_of_parts,
        rfactor_into_lanes_inside_the_row,
    ],
)
@pytest.mark.slow
def test_a_primitive_keeps_the_sums_and_the_errors(schedule, gathers, target):
    p = Segments(gathers)
    schedule(p)
    f = p.build(target)
    p.check(f)
    p.check(f, starts=[9, 2, 20])
    p.check(f, starts=[900, 900, -40, -50])
    p.check(f, starts=[5])
    indexed = "'Ids'" if gathers else "'Data'"
    with pytest.raises(tl.TenloomError, match=f"{indexed}.* 1000"):
        p.check(f, starts=[0, 3, 1000])
    with pytest.raises(tl.TenloomError, match=f"{indexed}.* -2"):
        p.check(f, starts=[-2, 3, 5])
    if gathers:
        with pytest.raises(tl.TenloomError, match=r"index 24 .*'Data'"):
            p.check(f, starts=[0, 2, 5], ids=[1, 2, 3, 24, 0])
    p.check(f)


@targets
@pytest.mark.parametrize(
    ("cached", "gathers"), [("Starts", False), ("Data", False), ("Ids", True), ("Data", True)]
)
@pytest.mark.parametrize("level", ["root", "i.outer", "i.inner", "j", "r.outer", "r.inner"])
@pytest.mark.slow
def test_cache_read_at_any_level(level, cached, gathers, target):
    p = Segments(gathers, width=3)
    Cache = p.s.cache_read(getattr(p, cached), "local", [p.Sums])
    p.stage.split(p.i, factor=3)
    p.stage.split(p.stage.op.reduce_axis[0], factor=4)
    if level != "root":
        p.s[Cache].compute_at(p.stage, next(x for x in p.stage.leaf_iter_vars if x.name == level))
    if cached == "Starts" and level.startswith("r."):
        with pytest.raises(tl.TenloomError, match=r"Starts\.local.*\n.*outside that loop"):
            p.build(target)
        return
    f = p.build(target)
    p.check(f)
    p.check(f, starts=[900, 900, -40, -50])
    with pytest.raises(tl.TenloomError, match=f"'{'Ids' if gathers else 'Data'}'.* 1000"):
        p.check(f, starts=[0, 3, 1000])
    if gathers:
        with pytest.raises(tl.TenloomError, match=r"index -1 .*'Data'"):
            p.check(f, starts=[0, 2, 5], ids=[1, 2, 3, -1, 0])


@targets
@pytest.mark.parametrize("scope", ["global", "shared", "local", "local.UB"])
def test_bounds_indices_and_data_all_cached_in_any_scope(scope, target):
    p = Segments(gathers=True)
    for tensor in p.Starts, p.Ids, p.Data:
        p.s[p.s.cache_read(tensor, scope, [p.Sums])].compute_at(p.stage, p.i)
    p.check(p.build(target))


@pytest.mark.parametrize("level", ["i", "r.outer", "r.inner"])
def test_a_cache_inside_the_row_loop_copies_that_row_and_no_more(level):
    p = Segments()
    Cache = p.s.cache_read(p.Data, "local", [p.Sums])
    outer, inner = p.stage.split(p.stage.op.reduce_axis[0], factor=4)
    p.stage.reorder(outer, inner, p.j)
    p.s[Cache].compute_at(p.stage, {"i": p.i, "r.outer": outer, "r.inner": inner}[level])
    f = p.build("interp")
    p.check(f, starts=[2, 5, 5, 16, 9, 10])
    assert f.stats.stores[Cache.name] == (3 + 11 + 1) * 13
    assert f.stats.peak_elements[Cache.name] <= {"i": 24, "r.outer": 4, "r.inner": 1}[level] * 13


def test_a_cache_inside_the_ragged_loop_copies_one_gathered_row():
    p = Segments(gathers=True)
    Cache = p.s.cache_read(p.Data, "local", [p.Sums])
    (r,) = p.stage.op.reduce_axis
    p.stage.reorder(r, p.j)
    p.s[Cache].compute_at(p.stage, r)
    f = p.build("interp")
    p.check(f)
    assert f.stats.stores[Cache.name] == STARTS[-1] * 13
    assert f.stats.peak_elements[Cache.name] == 13


@targets
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "uint64"])
def test_bounds_may_have_any_integer_type(dtype, target):
    p = Segments(gathers=True, dtype=dtype).by_rows()
    f = p.build(target)
    p.check(f)
    p.check(f, starts=[9, 2, 20, 0])


def prefix_sums(ends, rows=6):
    """`Sums[i]` adds `Data[r]` over the range `ends(Lengths, i)`."""
    Data = te.placeholder((12,), name="Data")
    Lengths = te.placeholder((rows,), dtype="int32", name="Lengths")

    def cell(i):
        r = te.reduce_axis(ends(Lengths, i), name="r")
        return te.sum(Data[r], axis=r)

    Sums = te.compute((rows,), cell, name="Sums")
    return te.create_schedule(Sums.op), [Data, Lengths, Sums]


def check_prefix_sums(f, ranges, lengths=(3, 0, 5, -2, 1, 4)):
    data, out = whole(12), stale(len(lengths))
    f(data, np.int32(lengths), out)
    assert_array_equal(out, [data[list(ranges(n, i))].sum() for i, n in enumerate(lengths)])


@targets
@pytest.mark.parametrize(
    ("ends", "ranges"),
    [
        (lambda L, i: (0, L[i]), lambda n, i: range(n)),
        (lambda L, i: (L[i] + 2, 12), lambda n, i: range(n + 2, 12)),
        (lambda L, i: (i, i + L[i]), lambda n, i: range(i, i + n)),
        (lambda L, i: (0, L[i] * 2 + 1), lambda n, i: range(n * 2 + 1)),
        (lambda L, i: (0, L[i] * L[i] // 3), lambda n, i: range(n * n // 3)),
        (lambda L, i: (0, te.min(L[i], i)), lambda n, i: range(min(n, i))),
        (lambda L, i: (0, L[i] % 4), lambda n, i: range(n % 4)),
        (
            lambda L, i: (1, te.if_then_else(L[i] < 0, 12, L[i])),
            lambda n, i: range(1, n if n >= 0 else 12),
        ),
        (lambda L, i: (0, i + 1), lambda n, i: range(i + 1)),
        (lambda L, i: (i, 6), lambda n, i: range(i, 6)),
        (lambda L, i: (te.max(i - 2, 0), i), lambda n, i: range(max(i - 2, 0), i)),
        (lambda L, i: (i, 5 - i), lambda n, i: range(i, 5 - i)),
    ],
)
def test_either_end_may_be_any_integer_expression(ends, ranges, target):
    s, args = prefix_sums(ends)
    Sums = args[-1]
    Cache = s.cache_read(args[0], "local", [Sums])
    s[Cache].compute_at(s[Sums], s[Sums].split(Sums.op.axis[0], factor=4)[1])
    s[Sums].unroll(s[Sums].split(s[Sums].op.reduce_axis[0], factor=2)[1])
    check_prefix_sums(tl.build(s, args, target), ranges)


@targets
@pytest.mark.parametrize("place", ["root", "inline", "tile", "row"])
def test_an_end_may_be_read_from_a_computed_tensor(place, target):
    def ends(Lengths, i):
        return 0, te.compute(Lengths.shape, lambda k: Lengths[k] * 2, name="Twice")[i]

    s, args = prefix_sums(ends)
    stage, twice = s[args[-1]], next(x for x in s.stages if x.op.name == "Twice")
    outer, inner = stage.split(stage.op.axis[0], factor=4)
    if place == "inline":
        twice.compute_inline()
    elif place != "root":
        twice.compute_at(stage, outer if place == "tile" else inner)
    f = tl.build(s, args, target)
    check_prefix_sums(f, lambda n, i: range(2 * n))
    with pytest.raises(tl.TenloomError, match=r"index 12 .*'Data'"):
        check_prefix_sums(f, None, lengths=(0, 0, 0, 0, 0, 7))


@targets
def test_starts_may_be_a_running_sum_of_lengths(target):
    def ends(Lengths, i):
        def before(k):
            q = te.reduce_axis((0, k), name="q")
            return te.sum(Lengths[q], axis=q)

        Starts = te.compute((7,), before, name="Starts")
        return Starts[i], Starts[i + 1]

    lengths = 3, 0, 4, 0, 1, 4
    f = tl.build(*prefix_sums(ends), target)
    check_prefix_sums(f, lambda n, i: range(sum(lengths[:i]), sum(lengths[:i]) + n), lengths)


@targets
@pytest.mark.parametrize(
    ("ends", "ranges"),
    [
        (lambda L, i: (0, i + 1), lambda n, i: range(i + 1)),
        (lambda L, i: (i, 6), lambda n, i: range(i, 6)),
        (lambda L, i: (0, te.min(L[i], 4)), lambda n, i: range(min(n, 4))),
    ],
)
def test_a_ragged_loop_with_a_known_cap_moves_outside_its_row_under_a_guard(ends, ranges, target):
    s, args = prefix_sums(ends)
    stage = s[args[-1]]
    stage.reorder(stage.op.reduce_axis[0], stage.op.axis[0])
    stage.vectorize(stage.op.axis[0])
    check_prefix_sums(tl.build(s, args, target), ranges)


@pytest.mark.parametrize("is_split", [False, True])
def test_a_ragged_loop_with_no_cap_is_refused_outside_its_row_naming_both_axes(is_split):
    p = Segments()
    row = p.stage.split(p.i, factor=2)[1] if is_split else p.i
    p.stage.reorder(p.r, p.j, row)
    with pytest.raises(tl.TenloomError, match=f"'r'.*'{row.name}'.*test_ragged.py"):
        p.build("interp")


@targets
def test_one_reduction_axis_may_range_up_to_another(target):
    A = te.placeholder((7, 7), name="A")
    y = te.reduce_axis((0, 7), name="y")
    x = te.reduce_axis((0, y + 1), name="x")
    Total = te.compute((1,), lambda _: te.sum(A[y, x], axis=[y, x]), name="Total")
    s = te.create_schedule(Total.op)
    s[Total].reorder(x, y)
    a, out = whole((7, 7)), stale(1)
    tl.build(s, [A, Total], target)(a, out)
    assert out[0] == np.tril(a).sum()


@targets
def test_a_causal_reduction_computes_only_the_lower_triangle_of_its_producer(target):
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    Pairs = te.compute((n, n), lambda i, k: A[i] * A[k], name="Pairs")

    def cell(i):
        k = te.reduce_axis((0, i + 1), name="k")
        return te.sum(Pairs[i, k], axis=k)

    Out = te.compute((n,), cell, name="Out")
    f = tl.build(te.create_schedule(Out.op), [A, Out], target)
    a, out = whole(9), stale(9)
    f(a, out)
    assert_array_equal(out, a * a.cumsum())
    assert target != "interp" or f.stats.stores["Pairs"] == 45


product = te.comm_reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype), name="product")


@targets
@pytest.mark.parametrize("is_factored", [False, True])
@pytest.mark.parametrize(
    ("reducer", "identity"),
    [(te.sum, 0), (te.max, -(2**31)), (te.min, 2**31 - 1), (product, 1)],
)
def test_an_empty_or_negative_range_gives_the_identity(reducer, identity, is_factored, target):
    Data = te.placeholder((4,), dtype="int32", name="Data")
    Ends = te.placeholder((5, 2), dtype="int32", name="Ends")

    def cell(i):
        r = te.reduce_axis((Ends[i, 0], Ends[i, 1]), name="r")
        return reducer(Data[r], axis=r)

    Out = te.compute((5,), cell, name="Out")
    s = te.create_schedule(Out.op)
    if is_factored:
        s.rfactor(Out, s[Out].split(Out.op.reduce_axis[0], nparts=2)[0])
    ends, out = [[0, 0], [3, 1], [99, 99], [2**31 - 1, -(2**31)], [2, 3]], stale(5, "int32")
    tl.build(s, [Data, Ends, Out], target)(np.int32([5, 6, 7, 8]), np.int32(ends), out)
    assert_array_equal(out, [identity] * 4 + [7])


@targets
def test_two_negative_ranges_fused_are_still_empty(target):
    A = te.placeholder((4, 4), name="A")
    Sizes = te.placeholder((2,), dtype="int32", name="Sizes")
    y, x = (te.reduce_axis((0, Sizes[n]), name=name) for n, name in enumerate("yx"))
    Total = te.compute((1,), lambda _: te.sum(A[y, x], axis=[y, x]), name="Total")
    s = te.create_schedule(Total.op)
    s[Total].split(s[Total].fuse(y, x), factor=4)
    f, a = tl.build(s, [A, Sizes, Total], target), whole((4, 4))
    for sizes, total in ((-2, -3), 0), ((0, 9), 0), ((3, 2), a[:3, :2].sum()):
        out = stale(1)
        f(a, np.int32(sizes), out)
        assert out[0] == total
