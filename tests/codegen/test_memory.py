"""Vector loads and stores."""

import ctypes
import mmap
import re

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import (
    ARM,
    AVX2,
    AVX512,
    MACHINES,
    buffer,
    compiled,
    function,
    index,
    run,
)

from tenloom.codegen.llvm import emit_kernel
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.stmt import Allocate, For, Prefetch, Store
from tenloom.target import Target

STRIDES = [1, -1, 0, 2, 3, 4, -2, 5, -7]


def ramp(base, stride, lanes):
    return e.Ramp(index(base), index(stride), lanes)


def below(count, lanes):
    return ops.less(ramp(0, 1, lanes), count)


def at_page_end(values):
    """A copy of `values` that is followed by memory which cannot be touched."""
    pages = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "uint8")
    guard = ctypes.c_void_p(pages.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = pages[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("float32", 8), ("float64", 2), ("int8", 5), ("bool", 3), ("float16", 1), ("int32", 65)],
)
def test_every_pattern_of_offsets_reads_and_writes_its_elements(dtype, lanes, masked, machine):
    size, base, count = 1000, 500, lanes // 2 if masked else lanes
    source, order = buffer("source", dtype, size), buffer("order", "int64", lanes)
    start, stride, active = e.Var("start"), e.Var("stride"), e.Var("active")
    mask, dense = below(active, lanes) if masked else None, ramp(0, 1, lanes)
    shuffled = np.random.default_rng(0).permutation(size)[:lanes]
    patterns = [(ramp(start, step, lanes), base + step * np.arange(lanes)) for step in STRIDES] + [
        (ramp(start, stride, lanes), base + 6 * np.arange(lanes)),
        (e.Broadcast(start, lanes), np.full(lanes, base)),
        (ops.astype(e.Load(order, (dense,)), dense.dtype), shuffled),
    ]
    if lanes > 8:
        patterns = patterns[::4]
    read, written = (
        buffer("read", dtype, len(patterns), lanes),
        buffer("out", dtype, len(patterns), size),
    )
    body = []
    for row, (offsets, _) in enumerate(patterns):
        body.append(
            Store(read, (ramp(row * lanes, 1, lanes),), e.Load(source, (offsets,), mask), mask)
        )
        match offsets:
            case e.Ramp(first, step):
                offsets = e.Ramp(first + row * size, step, lanes)
            case _:
                offsets += row * size
        body.append(Store(written, (offsets,), e.Load(source, (dense,)), mask))

    values = whole(size, "int8").clip(0).astype(dtype)
    gathered, scattered = stale((len(patterns), lanes), dtype), stale((len(patterns), size), dtype)
    expected_gathered, expected_scattered = gathered.copy(), scattered.copy()
    for row, (_, offsets) in enumerate(patterns):
        expected_gathered[row, :count] = values[offsets[:count]]
        expected_scattered[row, offsets[:count]] = values[:count]
    kernel = function([source, order, read, written, start, stride, active], *body)
    run(kernel, values, shuffled, gathered, scattered, base, 6, count, on=machine)
    np.testing.assert_array_equal(gathered, expected_gathered)
    np.testing.assert_array_equal(scattered, expected_scattered)


@pytest.mark.parametrize(
    ("stride", "lanes", "count"), [(1, 8, 3), (1, 6, 6), (2, 8, 8), (3, 7, 7), (2, 8, 3)]
)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_nothing_past_the_last_active_lane_is_touched(dtype, stride, lanes, count):
    size, active = stride * (count - 1) + 1, e.Var("active")
    data, at = buffer("data", dtype, size), (ramp(0, stride, lanes),)
    mask = below(active, lanes) if count < lanes else None
    value = e.Load(data, at, mask)
    array, expected = at_page_end(np.arange(size, dtype=dtype)), np.arange(size, dtype=dtype)
    expected[::stride] *= 2
    run(function([data, active], Store(data, at, value + value, mask)), array, count)
    np.testing.assert_array_equal(array, expected)


def test_adjacent_strided_loads_may_have_one_lane():
    data, out = buffer("data", "float32", 16), buffer("out", "float32", 1)
    first, second = (e.Load(data, (ramp(start, 8, 1),)) for start in (2, 3))
    run(function([data, out], Store(out, (e.ZERO,), first * second)), range(16), result := stale(1))
    assert result[0] == 6


def test_a_broadcast_with_every_lane_masked_off_reads_nothing():
    data, active = buffer("data", "float32", 4), e.Var("active")
    mask = below(active, 4)
    past_the_end = e.Load(data, (e.Broadcast(index(4), 4),), mask)
    array = at_page_end(stale(4))
    run(function([data, active], Store(data, (ramp(0, 1, 4),), past_the_end, mask)), array, 0)
    assert (array == 77).all()


@pytest.mark.parametrize("stride", [1, -1, 2])
def test_a_buffer_of_vectors_is_indexed_by_whole_vectors(stride):
    source, result, active = buffer("a", "int16x3", 9), buffer("b", "int16x3", 5), e.Var("active")
    mask = below(active, 4)
    kernel = function(
        [source, result, active],
        Store(result, (ramp(0, 1, 4),), e.Load(source, (ramp(3, stride, 4),), mask), mask),
        Store(result, (index(4),), e.Load(source, (index(8),))),
    )
    values, out = whole((9, 3), "int16"), stale((5, 3), "int16")
    run(kernel, values, out, 3)
    np.testing.assert_array_equal(out, [*values[3::stride][:3], [77] * 3, values[8]])


@pytest.mark.parametrize("stride", [1, 3, -2])
def test_a_lane_mask_is_right_at_any_distance_from_its_bound(stride):
    bounds = np.array([*range(-20, 30), 2**32 + 7, 2**31, -(2**32) + 7, 2**62, -(2**62)])
    limits, out = buffer("limits", "int64", len(bounds)), buffer("out", "bool", len(bounds), 6, 8)
    i, base = e.Var("i"), e.Var("base")
    x, y = ramp(base, stride, 8), e.Broadcast(ops.astype(e.Load(limits, (i,)), "index"), 8)
    tests = [e.LT(x, y), e.LE(x, y), e.LT(y, x), e.LE(y, x), e.EQ(x, y), e.NE(y, x)]
    stores = tuple(Store(out, (ramp(i * 48 + n * 8, 1, 8),), test) for n, test in enumerate(tests))
    result = np.zeros((len(bounds), 6, 8), bool)
    run(
        function([limits, out, base], For(i, e.ZERO, index(len(bounds)), stores)), bounds, result, 5
    )
    a, b = 5 + stride * np.arange(8), bounds[:, None]
    np.testing.assert_array_equal(
        result, np.stack([a < b, a <= b, b < a, b <= a, a == b, a != b], 1)
    )


def masked_column_sums():
    rows, columns, k = e.SizeVar("rows"), e.SizeVar("columns"), e.Var("k")
    data, out = buffer("data", "float32", rows, columns), buffer("out", "float32", columns)
    total, mask, lanes = buffer("total", "float32", 16), below(columns, 16), (ramp(0, 1, 16),)
    row = e.Load(data, (ramp(k * columns, 1, 16),), mask)
    return function(
        [data, out],
        Allocate(total),
        Store(total, lanes, ops.const(0, "float32x16"), mask),
        For(k, e.ZERO, rows, (Store(total, lanes, e.Load(total, lanes, mask) + row * row, mask),)),
        Store(out, lanes, e.Load(total, lanes, mask), mask),
    )


@pytest.mark.parametrize("machine", MACHINES)
def test_a_masked_accumulator_sums(machine):
    values, out = whole((7, 13)), stale(13)
    run(masked_column_sums(), values, out, 7, 13, on=machine)
    np.testing.assert_array_equal(out, (values * values).sum(0))


@pytest.mark.parametrize(
    ("spec", "fused"),
    [(AVX2, r"vfmadd\w+\s.*ymm"), (AVX512, r"vfmadd\w+\s.*zmm"), (ARM, r"fmla\s+v")],
)
def test_a_masked_accumulator_stays_in_registers(spec, fused):
    code = compiled(masked_column_sums(), spec)
    assert "alloca" not in code.optimized_ir
    assert "x i64>" not in code.optimized_ir
    assert not re.search(
        r"= select <16 x i1>", emit_kernel(masked_column_sums(), Target(spec)).text
    )
    assert re.search(fused, code.assembly)


@pytest.mark.parametrize("earlier", ["whole", "wider", "shifted", "scalar", "looped", "loaded"])
def test_a_masked_store_keeps_what_another_store_put_in_scratch(earlier):
    out, scratch = buffer("out", "int32", 4), buffer("scratch", "int32", 8)
    count, i, lanes = e.Var("count"), e.Var("i"), (ramp(2, 1, 4),)
    mask = below(e.Cast(INDEX, e.Load(out, (e.ZERO,))) if earlier == "loaded" else count, 4)

    def fill(value, mask, at=lanes):
        return Store(scratch, at, ops.astype(value, "int32x4"), mask)

    stores = {
        "whole": [fill(1, None), fill(2, mask)],
        "wider": [fill(1, below(count + 1, 4)), fill(2, mask)],
        "shifted": [fill(1, mask, (ramp(3, 1, 4),)), fill(2, mask)],
        "scalar": [Store(scratch, (index(4),), ops.const(1)), fill(2, mask)],
        "looped": [For(i, e.ZERO, count, (fill(i + 1, below(3 - i, 4)),))],
        "loaded": [fill(1, mask), Store(out, (e.ZERO,), ops.const(2)), fill(2, mask)],
    }
    copy = Store(out, (ramp(0, 1, 4),), e.Load(scratch, lanes), below(3, 4))
    result = np.full(4, 3, "int32")
    run(function([out, count], Allocate(scratch), *stores[earlier], copy), result, 2)
    assert result.tolist() == [2, 2, 1, 3]


def test_a_prefetch_may_be_out_of_range():
    data = buffer("data", "float32", 1)
    kernel = function([data], Prefetch(data, (index(1 << 40),)))
    assert run(kernel, stale(1)).status == 0
    assert "prefetcht0" in compiled(kernel, AVX2).assembly
