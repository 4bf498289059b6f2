"""Buffers that `transform_layout` stores tile by tile, as operands of an intrinsic."""

import pytest
from helpers.arrays import stale, whole
from helpers.devices import LEFT, RIGHT, UB, Device, product
from helpers.loop_intrinsics import in_loops, recorded_calls
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir


def tiles(i, j):
    return [i // 4, j // 4, i % 4, j % 4]


def test_tile_major_caches_are_loaded_and_stored_a_tile_or_more_at_a_time():
    device, (A, B, C) = Device(), product(te.var("m"), 8, 10)
    s = te.create_schedule(C.op)
    Total = s.cache_write(C, UB)
    left, right = s.cache_read(A, LEFT, [Total]), s.cache_read(B, RIGHT, [Total])
    s[left].transform_layout(tiles)
    s[right].transform_layout(lambda k, j: [j // 4, k // 4, j % 4, k % 4])
    io, jo, i, j = s[Total].transform_layout(tiles)
    ko, k = s[Total].split(Total.op.reduce_axis[0], 4)
    s[Total].reorder(io, jo, ko, i, j, k)
    s[Total].tensorize(i, device.unit(), tail="pad")
    s[left].compute_at(s[Total], io)
    s[left].pipeline(2)
    s[C].tile(*s[C].op.axis, 4, 4)
    a, b, c = whole((7, 10)), whole((10, 8), seed=1), stale((7, 8))
    tl.build(s, [A, B, C], "device")(a, b, c)
    assert_array_equal(c, a @ b)
    assert device.transfers == {("global", LEFT): 6, ("global", RIGHT): 6, (UB, "global"): 4}


def with_packed_argument(layout):
    A, B, C = product(8, 8, 8)
    s = te.create_schedule(C.op)
    s[B].transform_layout(layout)
    io, jo, i, j = s[C].tile(*C.op.axis, 4, 4)
    ko, k = s[C].split(C.op.reduce_axis[0], 4)
    s[C].reorder(io, jo, ko, i, j, k)
    _, Tile, Unit = product(4, 4, 4)
    contiguous = tir.decl_buffer(Tile.shape, Tile.dtype, "B", offset_factor=16)
    s[C].tensorize(i, in_loops(Unit, binds={Tile: contiguous}))
    recorded_calls()
    return tl.build(s, [A, B, C], "interp")


def test_a_tile_of_a_packed_argument_is_contiguous():
    a, b, c = whole((8, 8)), whole((8, 8), seed=1), stale((8, 8))
    with_packed_argument(tiles)(a, b.reshape(2, 4, 2, 4).transpose(0, 2, 1, 3).copy(), c)
    assert_array_equal(c, a @ b)


def test_a_tile_that_crosses_blocks_is_refused():
    with pytest.raises(tl.ScheduleError, match="cross from one block into the next along axis 1"):
        with_packed_argument(lambda k, j: [j // 2, k, j % 2])
