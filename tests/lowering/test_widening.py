"""Edge tiles that are padded where they lie, and stages that a user rounds up."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.devices import LEFT, RIGHT, UB, Blocked, Device, product
from helpers.loop_intrinsics import in_loops, recorded_calls
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

ROUTES = {("global", UB), (UB, LEFT), (UB, RIGHT), (UB, "global")}


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_the_dma_pads_and_the_unit_clears(is_symbolic):
    device, (m, n, depth) = Device(), (11, 6, 13)
    kernel = Blocked(device, map(te.var, "mnk") if is_symbolic else (m, n, depth)).build()
    a, b, d = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
    a[-1, -1], b[0, -1] = np.inf, np.nan
    kernel(a, b, d)
    with np.errstate(invalid="ignore"):
        assert_array_equal(d, np.maximum((a[:, :, None] * b).sum(1) - 1, 0))
    assert set(device.transfers) == ROUTES
    assert device.calls == {"clear": 3 * 2, "multiply": 3 * 2 * 4}
    assert kernel.stats.stores["C"] == 16 * device.calls.total()


def tiled(C, intrin, cached=(), factors=(4,), at_root=False):
    s = te.create_schedule(C.op)
    Total = s.cache_write(C, "local")
    io, jo, i, j = s[Total].tile(*Total.op.axis, 4, 4)
    steps, k = [], s[Total].op.reduce_axis[0]
    for factor in factors:
        outer, k = s[Total].split(k, factor)
        steps.append(outer)
    s[Total].reorder(io, jo, *steps, i, j, k)
    s[Total].tensorize(i, intrin, tail="pad")
    for tensor in cached:
        cache = s.cache_read(tensor, "local", [Total])
        if not at_root:
            s[cache].compute_at(s[Total], steps[0])
    return s


def tropical(m, n, depth, **options):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    return A, B, te.compute((m, n), lambda i, j: te.max(A[i, k] + B[k, j], k, **options), "C")


@pytest.mark.parametrize("options", [{}, {"init": -40.0}])
def test_a_cache_is_padded_with_what_the_reducer_ignores(options):
    A, B, C = tropical(5, 1, 7, **options)
    kernel = tl.build(tiled(C, in_loops(tropical(4, 4, 4)[2]), [A, B]), [A, B, C], "interp")
    a, b, c = whole((5, 7)) - 20, whole((7, 1)) - 20, stale((5, 1))
    recorded_calls()
    kernel(a, b, c)
    assert_array_equal(c, (a[:, :, None] + b).max(1, initial=options.get("init", -np.inf)))
    assert not any("padded" in name for name in kernel.stats.stores)


def test_a_short_tile_with_real_data_after_it_goes_through_scratch():
    A, B, C = product(4, 4, 12)
    s = tiled(C, in_loops(product(4, 4, 4)[2]), [A, B], factors=(6, 4), at_root=True)
    a, b, c = whole((4, 12)), whole((12, 4), seed=1), stale((4, 4))
    recorded_calls()
    tl.build(s, [A, B, C], "interp")(a, b, c)
    assert_array_equal(c, a @ b)


@pytest.mark.parametrize("lanes", [(4, 4, 4), (2, 8, 3)])
@pytest.mark.parametrize("n", [9, te.var("n")])
def test_a_chain_of_intrinsics_passes_its_edges_on_in_place(lanes, n):
    def stages(length):
        X = te.placeholder((2, length), name="X")
        k = te.reduce_axis((0, length), "k")
        return X, [
            lambda T: te.compute(T.shape, lambda i, j: T[i, j] - 20, "Lower"),
            lambda T: te.compute(T.shape, lambda i, j: T[i, j] * 2, "Twice"),
            lambda T: te.compute((2,), lambda i: te.max(T[i, k], axis=k), "Peak"),
        ]

    X, steps = stages(n)
    tensors = [X]
    for step in steps:
        tensors.append(step(tensors[-1]))
    s = te.create_schedule(tensors[-1].op)
    s.cache_read(X, "local", [tensors[1]])
    for number, (tensor, width) in enumerate(zip(tensors[1:], lanes, strict=True)):
        stage, (Tile, units) = s[tensor], stages(width)
        rows, columns = stage.leaf_iter_vars
        stage.reorder(stage.split(columns, width)[0], rows)
        stage.tensorize(rows, in_loops(units[number](Tile)), tail="pad")
    kernel, x, peaks = tl.build(s, [X, tensors[-1]], "interp"), whole((2, 9)), stale(2)
    recorded_calls()
    kernel(x, peaks)
    assert_array_equal(peaks, (x.max(1) - 20) * 2)
    assert not any("padded" in name for name in kernel.stats.stores)
    assert kernel.stats.stores["Lower"] == 2 * (12 if lanes[0] == 4 else 10 + 7)


def test_readers_that_need_different_padding_each_get_theirs():
    def reduced(T, reducer):
        k = te.reduce_axis((0, T.shape[1]), "k")
        return te.compute((2,), lambda i: reducer(T[i, k], axis=k))

    X = te.placeholder((2, 7), name="X")
    results = [reduced(X, reducer) for reducer in (te.sum, te.max)]
    s = te.create_schedule([x.op for x in results])
    s.cache_read(X, "local", results)
    for tensor, reducer in zip(results, (te.sum, te.max), strict=True):
        rows, columns = s[tensor].leaf_iter_vars
        s[tensor].reorder(s[tensor].split(columns, 4)[0], rows)
        s[tensor].tensorize(rows, in_loops(reduced(te.placeholder((2, 4)), reducer)), tail="pad")
    x, sums, peaks = whole((2, 7)) - 20, stale(2), stale(2)
    recorded_calls()
    tl.build(s, [X, *results], "interp")(x, sums, peaks)
    assert_array_equal([sums, peaks], [x.sum(1), x.max(1)])


def test_an_operand_that_pads_itself_is_still_one_transfer():
    device, X = Device(), te.placeholder((3, 5), name="X")
    Framed = te.compute((5, 5), lambda i, k: te.if_then_else(te.all(i > 0, i < 4), X[i - 1, k], 0))
    B, k = te.placeholder((5, 4), name="B"), te.reduce_axis((0, 5), "k")
    C = te.compute((5, 4), lambda i, j: te.sum(Framed[i, k] * B[k, j], axis=k), "C")
    s = tiled(C, in_loops(product(4, 4, 4)[2]))
    s[Framed].set_scope(UB)
    x, b, c = whole((3, 5)), whole((5, 4), seed=1), stale((5, 4))
    recorded_calls()
    tl.build(s, [X, B, C], "device")(x, b, c)
    assert_array_equal(c, np.pad(x, [(1, 1), (0, 0)]) @ b)
    assert device.transfers == {("global", UB): 1}


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("is_attached", [False, True])
def test_a_stage_that_is_rounded_up_has_only_full_tiles(is_symbolic, is_attached):
    n = te.var("n") if is_symbolic else 30
    X, size = te.placeholder((n,), name="X"), (n + 15) // 16 * 16
    Padded = te.compute((size,), lambda i: te.if_then_else(i < n, X[i], 0), "Padded")
    Twice = te.compute((size,), lambda i: Padded[i] * 2, "Twice")
    Y = te.compute((n,), lambda i: Twice[i], "Y")
    s, V = te.create_schedule(Y.op), te.placeholder((16,))
    unit = in_loops(te.compute((16,), lambda i: V[i] * 2))
    s[Twice].tensorize(s[Twice].split(Twice.op.axis[0], 16)[1], unit)
    s[Twice].round_up(Twice.op.axis[0], 16)
    if is_attached:
        s[Twice].compute_at(s[Y], s[Y].split(Y.op.axis[0], 16)[0])
    x, y, calls = whole(30), stale(30), recorded_calls()
    tl.build(s, [X, Y], "interp")(x, y)
    assert_array_equal(y, x * 2)
    assert calls == [("body", 16)] * 2


def test_rounding_past_the_end_of_a_tensor_is_refused():
    C = product(30, 30, 30)[2]
    with pytest.raises(tl.ScheduleError, match=r"(?s)30 elements are not whole tiles.*tail='pad'"):
        te.create_schedule(C.op)[C].round_up(C.op.axis[0], 16)
