"""Binding loops to threads: launches, scopes, barriers, virtual threads and double buffers."""

import numpy as np
import pytest
from helpers.threaded import STALE, bx, by, check, found, numbers, spread, tx

import tenloom as tl
from tenloom import te, tir
from tenloom.ir.gpu import Barrier, Launch
from tenloom.ir.stmt import Allocate, For, Store

n = te.var("n")


def stencil(size):
    A = te.placeholder((size + 2,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    C = te.compute((size,), lambda i: B[i] + B[i + 2], name="C")
    return te.create_schedule(C.op), A, B, C


def check_stencil(s, args, size, *scalars):
    a = numbers(size + 2)
    return check(s, args, [*scalars, a], 2 * (a[:-2] + a[2:]))


def extents(launch):
    return {axis.thread.value: int(axis.extent) for axis in launch.axes}


def scratch(s, args):
    return {x.buffer.name: (x.buffer.scope, int(x.buffer.size)) for x in found(Allocate, s, args)}


@pytest.mark.parametrize("size", [0, 1, 13])
def test_the_host_sizes_each_launch_and_the_intermediate_between_them(size):
    s, A, B, C = stencil(n)
    spread(s[B], B.op.axis[0], 3)
    spread(s[C], C.op.axis[0], 4)
    assert len(found(Launch, s, [A, C])) == 2
    assert check_stencil(s, [A, C], size).stats.stores.get("C", 0) == size


def test_a_factor_does_not_shrink_when_its_axis_is_bound():
    s, A, B, C = stencil(5)
    s[B].compute_inline()
    spread(s[C], C.op.axis[0], 64)
    assert extents(*found(Launch, s, [A, C])) == {"blockIdx.x": 1, "threadIdx.x": 64}
    check_stencil(s, [A, C], 5)


def test_a_declared_range_fixes_the_launch_and_spare_threads_idle():
    s, A, B, C = stencil(5)
    s[B].compute_at(s[C], C.op.axis[0])
    threads = te.thread_axis((0, 8), "threadIdx.x")
    s[C].bind(C.op.axis[0], threads)
    s[B].bind(B.op.axis[0], threads)
    assert extents(*found(Launch, s, [A, C])) == {"threadIdx.x": 8}
    assert check_stencil(s, [A, C], 5).stats.stores["B"] == 7


@pytest.mark.parametrize("size_type", ["int32", "int64"])
@pytest.mark.parametrize("factor_type", ["int32", "int64"])
def test_run_time_factors_and_sizes_may_have_any_mix_of_types(size_type, factor_type):
    s, A, B, C = stencil(te.var("n", size_type))
    threads = te.var("threads", factor_type)
    block, _ = spread(s[C], C.op.axis[0], threads)
    s[B].compute_at(s[C], block)
    s[B].bind(s[B].split(B.op.axis[0], factor=threads)[1], tx)
    for count in (1, 5):
        check_stencil(s, [threads, A, C], 13, count)
    for target in ("nvptx", "rocm"):
        assert "define" in tl.build(s, [threads, A, C], target).get_source("ll")


@pytest.mark.parametrize(
    ("scope", "level", "expected"),
    [
        ("", "block", ("shared", 10)),
        ("", "thread", ("local", 2 * 3)),
        ("global", "thread", ("local", 2 * 3)),
        ("local.UB", "thread", ("local.UB", 2 * 3)),
        ("local", "virtual", ("local", 2 * 6)),
        ("shared", "thread", ("shared", 10)),
        ("shared.dyn", "thread", ("shared.dyn", 10)),
        ("warp", "thread", ("shared", 10)),
    ],
)
def test_a_scope_decides_which_threads_are_relaxed_and_never_the_result(scope, level, expected):
    """Local scratch has a copy for each of the two virtual threads."""
    s, A, B, C = stencil(19)
    block, rest = s[C].split(C.op.axis[0], factor=8)
    virtual, thread = s[C].split(rest, nparts=2)
    for axis, to in (block, bx), (virtual, te.thread_axis("vthread")), (thread, tx):
        s[C].bind(axis, to)
    s[B].set_scope(scope)
    s[B].compute_at(s[C], {"block": block, "virtual": virtual, "thread": thread}[level])
    assert scratch(s, [A, C]) == {"B": expected}
    check_stencil(s, [A, C], 19)


@pytest.mark.parametrize("scope", ["", "local", "global", "shared"])
def test_a_stage_that_binds_threads_inside_a_kernel_is_shared(scope):
    s, A, B, C = stencil(13)
    s[B].set_scope(scope)
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[1])
    s[B].bind(s[B].split(B.op.axis[0], nparts=4)[0], tx)
    assert scratch(s, [A, C]) == {"B": ("shared", 6)}
    assert len(found(Barrier, s, [A, C])) in (1, 2)  # Full blocks may have a copy of their own.
    assert check_stencil(s, [A, C], 13).stats.stores["B"] == 3 * 6 + 3


@pytest.mark.parametrize("level", [0, 1])
def test_a_shared_stage_with_no_binding_is_left_to_one_thread(level):
    s, A, B, C = stencil(8)
    s[B].set_scope("shared")
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[level])
    assert check_stencil(s, [A, C], 8).stats.stores["B"] == 2 * 6


def test_threads_that_read_only_their_own_shared_elements_need_no_barrier():
    A = te.placeholder((16,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    Tile = s.cache_read(A, "shared", [B])
    s[Tile].compute_at(s[B], spread(s[B], B.op.axis[0])[0])
    s[Tile].bind(Tile.op.axis[0], tx)
    assert not found(Barrier, s, [A, B])
    check(s, [A, B], [numbers(16)], numbers(16) + 1)


@pytest.mark.parametrize("scope", ["local", "shared"])
@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_virtual_threads_need_no_gpu_and_each_has_its_own_scratch(scope, target):
    s, A, B, C = stencil(7)
    virtual, _ = s[C].split(C.op.axis[0], nparts=2)
    s[C].bind(virtual, te.thread_axis("vthread"))
    s[B].set_scope(scope)
    s[B].compute_at(s[C], virtual)
    a, c = numbers(9), np.empty(7, "float32")
    tl.build(s, [A, C], target)(a, c)
    np.testing.assert_array_equal(c, 2 * (a[:-2] + a[2:]))


def product(rows, depth):
    """A matrix times a vector, of which each block stages four terms at a time."""
    A, X = te.placeholder((rows, depth), name="A"), te.placeholder((depth,), name="X")
    k = te.reduce_axis((0, depth), name="k")
    Y = te.compute((rows,), lambda i: te.sum(A[i, k] * X[k], axis=k), name="Y")
    s = te.create_schedule(Y.op)
    Tile = s.cache_read(X, "shared", [Y])
    s[Tile].compute_at(s[Y], s[Y].split(k, factor=4)[0])
    s[Tile].bind(s[Tile].split(Tile.op.axis[0], nparts=4)[0], tx)
    return s, [A, X, Y], Tile


def check_product(s, args, rows, depth):
    a, x = numbers(rows, depth), numbers(depth)
    return check(s, args, [a, x], a @ x)


def test_a_virtual_thread_sinks_past_the_fetch_that_does_not_depend_on_it():
    s, args, _ = product(8, 12)
    virtual, thread = s[args[2]].split(args[2].op.axis[0], factor=4)
    s[args[2]].bind(virtual, te.thread_axis("vthread"))
    s[args[2]].bind(thread, tx)
    assert extents(*found(Launch, s, args)) == {"threadIdx.x": 4}
    assert check_product(s, args, 8, 12).stats.stores["X.shared"] == 12


def test_a_double_buffer_has_two_halves_and_one_barrier_a_step():
    s, args, Tile = product(8, 40)
    spread(s[args[2]], args[2].op.axis[0])

    def barriers_in_the_loop():
        return sum(isinstance(x, Barrier) for loop in found(For, s, args) for x in loop.body)

    assert (scratch(s, args)["X.shared"][1], barriers_in_the_loop()) == (4, 2)
    s[Tile].double_buffer()
    assert (scratch(s, args)["X.shared"][1], barriers_in_the_loop()) == (8, 1)
    assert check_product(s, args, 8, 40).stats.stores["X.shared"] == 2 * 40


@pytest.mark.parametrize("depth", [0, 1, 4, 11])
def test_a_double_buffer_fetches_nothing_past_either_end(depth):
    s, args, Tile = product(5, n)
    spread(s[args[2]], args[2].op.axis[0])
    s[Tile].double_buffer()
    assert check_product(s, args, 5, depth).stats.stores.get("X.shared", 0) == 2 * depth


def test_threads_whose_loops_differ_in_length_still_meet():
    A = te.placeholder((7,), name="A")

    def prefix(i):
        k = te.reduce_axis((0, i + 1), name="k")
        return te.sum(A[k], axis=k)

    B = te.compute(A.shape, prefix, name="B")
    s = te.create_schedule(B.op)
    Tile = s.cache_read(A, "shared", [B])
    spread(s[B], B.op.axis[0])
    s[Tile].compute_at(s[B], s[B].split(s[B].op.reduce_axis[0], factor=4)[0])
    s[Tile].bind(s[Tile].split(Tile.op.axis[0], factor=4)[1], tx)
    check(s, [A, B], [numbers(7)], numbers(7).cumsum())


def test_a_stage_whose_region_is_read_from_a_tensor_is_still_a_kernel():
    A, Last = te.placeholder((9,), name="A"), te.placeholder((), "int32", "Last")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    k = te.reduce_axis((0, Last[()]), name="k")
    C = te.compute((1,), lambda _: te.sum(B[k], axis=k), name="C")
    s = te.create_schedule(C.op)
    spread(s[C], C.op.axis[0])
    s[B].bind(s[B].split(B.op.axis[0], factor=2)[1], tx)
    a = numbers(9)
    check(s, [A, Last, C], [a, np.array(5, "int32")], (a[:5] + 1).sum(keepdims=True))


def test_a_host_loop_is_not_peeled_or_prefetched_for_the_kernel_inside_it():
    Ids, Table = te.placeholder((n,), "int32", "Ids"), te.placeholder((2**16, 8), name="Table")

    def cell(i, j):
        return te.if_then_else(i + j < 9, Table[Ids[i], j], 0.0)

    B = te.compute((n, 8), cell, name="B")
    C = te.compute((n, 8), lambda i, j: Table[Ids[i], j], name="C")
    s = te.create_schedule([B.op, C.op])
    for T in B, C:
        s[T].bind(s[T].split(T.op.axis[1], nparts=2)[0], tx)
    ids, table = np.arange(11, dtype="int32")[::-1], numbers(2**16, 8)
    is_kept = np.add.outer(np.arange(11), np.arange(8)) < 9
    check(s, [Ids, Table, B, C], [ids, table], table[ids] * is_kept, table[ids])


def test_a_copy_of_uneven_tiles_skips_the_elements_that_do_not_exist():
    A = te.placeholder((2 * n,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    s[B].split(B.op.axis[0], factor=3)
    Tiles = s.cache_write(B, "local")
    Copy = s.cache_read(Tiles, "local", [B])
    Inner = s.cache_write(Copy, "local")
    for T in B, Tiles, Inner:
        s[T].bind(s[T].fuse(), bx)
    outer, thread = s[Copy].split(s[Copy].op.axis[1], factor=2)
    s[Copy].bind(thread, tx)
    s[Copy].reorder(thread, s[Copy].op.axis[0], outer)
    check(s, [A, B], [numbers(8)], numbers(8) + 1)


def running_sum():
    X, State = te.placeholder((5, 7), name="X"), te.placeholder((5, 7), name="State")
    First = te.compute((1, 7), lambda _, i: X[0, i], name="First")
    Next = te.compute((5, 7), lambda t, i: State[t - 1, i] + X[t, i], name="Next")
    return X, First, Next, te.scan(First, Next, State, name="Out")


def test_a_scan_copies_on_the_device_the_rows_that_it_cannot_compute_in_place():
    X, First, Next, Out = running_sum()
    s = te.create_schedule(Out.op)
    s[First].compute_inline()
    spread(s[Next], Next.op.axis[1])
    check(s, [X, Out], [numbers(5, 7)], numbers(5, 7).cumsum(axis=0))


@pytest.mark.parametrize("scope", ["local", "shared"])
@pytest.mark.parametrize("cooperates", [False, True])
def test_a_scan_may_run_inside_a_kernel(scope, cooperates):
    X, First, Next, Out = running_sum()
    Last = te.compute((7,), lambda i: Out[4, 6 - i], name="Last")
    s = te.create_schedule(Last.op)
    _, thread = spread(s[Last], Last.op.axis[0])
    s[First].compute_inline()
    s[Out].set_scope(scope)
    s[Out].compute_at(s[Last], thread)
    if cooperates:
        s[Next].bind(s[Next].split(Next.op.axis[1], factor=4)[1], tx)
    check(s, [X, Last], [numbers(5, 7)], numbers(5, 7).sum(axis=0)[::-1])


def test_a_store_predicate_guards_the_update_and_not_the_init():
    A = te.placeholder((4, 3), name="A")
    k = te.reduce_axis((0, 3), name="k")
    B = te.compute((4,), lambda i: te.sum(A[i, k], axis=k), name="B")
    C = te.compute((4,), lambda i: A[i, 0], name="C")
    s = te.create_schedule([B.op, C.op])
    for T in B, C:
        s[T].bind(T.op.axis[0], tx)
        s[T].set_store_predicate(tx.var < 2)
    a, is_stored = numbers(4, 3), np.arange(4) < 2
    check(s, [A, B, C], [a], a.sum(axis=1) * is_stored, np.where(is_stored, a[:, 0], STALE))


def convolution(size, channels, filters, batch, threads=2, step=2):
    """Height, width, channel, batch: the layout and the schedule that TVM's users know."""
    A = te.placeholder((size, size, channels, batch), name="A")
    W = te.placeholder((3, 3, channels, filters), name="W")
    Padded = te.compute(
        (size + 2, size + 2, channels, batch),
        lambda y, x, c, b: tir.if_then_else(
            tir.all(y >= 1, y <= size, x >= 1, x <= size), A[y - 1, x - 1, c, b], 0.0
        ),
        name="Padded",
    )
    rc, ry, rx = (te.reduce_axis((0, extent), name="r") for extent in (channels, 3, 3))
    B = te.compute(
        (size, size, filters, batch),
        lambda y, x, f, b: te.sum(Padded[y + ry, x + rx, rc, b] * W[ry, rx, rc, f], [ry, rx, rc]),
        name="B",
    )
    s = te.create_schedule(B.op)
    s[Padded].compute_inline()
    tiles = [s.cache_read(T, "shared", [B]) for T in (Padded, W)]
    strips = [s.cache_read(tile, "local", [B]) for tile in tiles]
    Sum = s.cache_write(B, "local")
    across, down = (te.thread_axis((0, threads), f"threadIdx.{x}") for x in "xy")
    y, x, f, b = s[B].op.axis
    s[B].bind(s[B].fuse(y, x), te.thread_axis("blockIdx.z"))
    levels = []
    for axis, block, thread in (f, by, down), (b, bx, across):
        outer, rest = s[B].split(axis, factor=4 * threads)
        virtual, rest = s[B].split(rest, nparts=2)
        real, own = s[B].split(rest, nparts=threads)
        s[B].bind(outer, block)
        s[B].bind(virtual, te.thread_axis((0, 2), "vthread", name=f"v{axis}"))
        s[B].bind(real, thread)
        levels.append((outer, virtual, real, own))
    s[B].reorder(*(axis for pair in zip(*levels, strict=True) for axis in pair))
    s[Sum].compute_at(s[B], real)
    outer, inner = s[Sum].split(rc, factor=step)
    s[Sum].reorder(outer, ry, rx, inner, *s[Sum].op.axis[2:])
    for tile, strip in zip(tiles, strips, strict=True):
        s[tile].compute_at(s[Sum], rx)
        s[strip].compute_at(s[Sum], inner)
        y, x, c, last = s[tile].op.axis
        row, c = s[tile].split(c, nparts=threads)
        column, last = s[tile].split(last, nparts=threads)
        _, lanes = s[tile].split(last, factor=4)
        s[tile].reorder(row, column, y, x, c, lanes)
        s[tile].bind(row, down)
        s[tile].bind(column, across)
        s[tile].vectorize(lanes)
    return s, [A, W, B]


@pytest.mark.parametrize(("channels", "filters", "batch"), [(4, 8, 8), (3, 5, 11)])
def test_a_convolution_with_virtual_threads_and_cooperative_vector_loads(channels, filters, batch):
    s, args = convolution(2, channels, filters, batch)
    a, w = numbers(2, 2, channels, batch), numbers(3, 3, channels, filters)
    padded = np.pad(a, [(1, 1), (1, 1), (0, 0), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(0, 1))
    check(s, args, [a, w], np.einsum("yxcbij,ijcf->yxfb", windows, w))
    if batch == 8:
        fetches = [x for x in found(Store, s, args, "cuda") if x.buffer.scope == "shared"]
        assert {store.value.dtype for store in fetches} == {"float32x4"}


@pytest.mark.parametrize(("size", "is_narrow"), [(2**20, True), (2**31 + 1, False), (n * n, False)])
def test_indices_are_narrow_only_where_that_is_proved(size, is_narrow):
    B = te.compute((size,), lambda i: 1.0, name="B")
    s = te.create_schedule(B.op)
    spread(s[B], B.op.axis[0], 256)
    assert [x.is_narrow for x in found(Launch, s, [n, B], "cuda")] == [is_narrow]


def test_a_gpu_schedule_is_the_same_after_saving_and_loading():
    s, args, Tile = product(te.var("rows"), n)
    block, thread = s[args[2]].split(args[2].op.axis[0], factor=4)
    declared = te.thread_axis((0, 4), "threadIdx.x")
    s[args[2]].bind(block, bx)
    s[args[2]].bind(thread, declared)
    s[args[2]].set_store_predicate(te.all(declared.var < 3, block.var < 2))
    s[Tile].double_buffer()
    loaded, loaded_args = tl.ir.load_json(tl.ir.save_json([s, args]))
    assert str(tl.lower(loaded, loaded_args)) == str(tl.lower(s, args))
    lowered = tl.lower(s, args, target="cuda")
    assert str(tl.ir.load_json(tl.ir.save_json(lowered))) == str(lowered)


def test_the_report_on_bounds_shows_bindings_and_relaxed_threads():
    s, _, B, C = stencil(16)
    s[B].set_scope("shared")
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[1])
    report = tl.explain_bounds(s)
    assert int(report[B].region[0].extent) == 6
    assert "blockIdx.x" in str(report) and "relaxing i.inner (threadIdx.x) in 0:4" in str(report)
