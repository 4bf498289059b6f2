"""Hand schedules for a small accelerator, on each back end, against NumPy."""

import subprocess
from collections import Counter

import numpy as np
import pytest
from helpers import small_device
from helpers.arrays import stale, whole
from helpers.every_target import EVERY_TARGET, needs_cc
from numpy.testing import assert_array_equal

import tenloom as tl

bases = pytest.mark.parametrize("base", EVERY_TARGET)


def built(name, base, **options):
    return tl.build(*getattr(small_device, name)(base), small_device.register(base, **options))


def operands(m, n, depth):
    return whole((m, depth), "int8"), whole((depth, n), "int8", seed=1), stale((m, n), "int32")


@bases
def test_the_30_cubed_product(base):
    a, b, c = operands(30, 30, 30)
    built("thirty_cubed", base)(a, b, c)
    assert_array_equal(c, a.astype("int32") @ b)


def test_every_tile_reaches_the_unit_and_the_dma_does_the_padding():
    kernel, calls = built("thirty_cubed", "llvm"), Counter()
    dma, mma = map(tl.get_global_func, ("npu.dma", "npu.mma"))
    try:
        tl.register_func("npu.dma", lambda dst, src, *pads: calls.update([pads]), override=True)
        tl.register_func("npu.mma", lambda *_: calls.update(["mma"]), override=True)
        kernel(*operands(30, 30, 30))
    finally:
        tl.register_func("npu.dma", dma, override=True)
        tl.register_func("npu.mma", mma, override=True)
    assert calls.pop("mma") == 8
    assert set(calls) == {(0, 0, 0, 0), (0, 0, 0, 2), (0, 0, 2, 0), (0, 0, 2, 2)}


@bases
def test_a_ragged_reduction(base):
    lengths = np.array([0, 1, 16, 35, 17], "int32")
    a, b, c = (
        whole((5, 18, 35), "int8"),
        whole((35, 19), "int8", seed=1),
        stale((5, 18, 19), "int32"),
    )
    kernel = built("ragged", base)
    kernel(lengths, a, b, c)
    assert_array_equal(
        c, [x[:, :n].astype("int32") @ b[:n] for x, n in zip(a, lengths, strict=True)]
    )
    with pytest.raises(tl.BoundsError, match="index 35 is out of range"):
        kernel(lengths + 1, a, b, c)


@bases
def test_a_run_time_tile_size_until_it_overflows(base):
    kernel = built("run_time_tile", base)
    for rows in (1, 16, 20, 64):
        a, b, c = operands(37, 18, 21)
        kernel(a, b, c, rows)
        assert_array_equal(c, a.astype("int32") @ b)
    a, b, c = operands(200, 16, 16)
    with pytest.raises(tl.BoundsError, match=r"(?s)holds 8192 .*'C\.local\.UB' takes 13312 bytes"):
        kernel(a, b, c, 200)
    assert_array_equal(c, stale(c.shape, "int32"))


@needs_cc
@pytest.mark.parametrize("name", ["thirty_cubed", "ragged", "run_time_tile"])
def test_the_c_is_self_contained_and_free_of_warnings(name):
    source = built(name, "c").get_source()
    flags = ["-std=c11", "-Wall", "-Wextra", "-pedantic", "-Werror", "-fsyntax-only"]
    result = subprocess.run(
        ["cc", *flags, "-xc", "-"], input=source, text=True, capture_output=True
    )
    assert (result.stderr, "python" in source) == ("", False)
