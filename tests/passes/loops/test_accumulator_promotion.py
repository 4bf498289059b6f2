"""Ragged reductions over rows that are too wide for the registers."""

import numpy as np
import pytest
from helpers.arrays import stale
from helpers.segments import Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

targets = pytest.mark.parametrize("target", ["interp", "llvm"])


def is_held(s, args):
    return "_held" in str(tl.lower(s, args))


@targets
@pytest.mark.parametrize("is_cached", [False, True])
def test_strips_cover_every_width_and_length_once(is_cached, target):
    p = Segments(gathers=True, width=te.var("width"))
    if is_cached:
        p.by_rows()
    else:
        p.stage.reorder(p.r, p.j)
        p.stage.vectorize(p.j)
    assert is_held(p.s, p.args)
    f, ids = p.build(target), np.arange(140) % 24
    for width in 0, 1, 15, 16, 31, 32, 33, 63, 64, 65, 96, 97, 128, 129, 195:
        p.check(f, [0, 0, 64, 65, 9, 140], ids, width)
    with pytest.raises(tl.TenloomError, match=r"'Data'.*Ids\[140\] = 24"):
        p.check(f, [0, 141], [*ids, 24], width=70)


def test_a_row_that_fits_the_registers_is_left_whole():
    narrow, wide = (Segments(width=width).by_rows() for width in (64, 300))
    assert not is_held(narrow.s, narrow.args)
    assert is_held(wide.s, wide.args)
    wide.check(wide.build("llvm"))


@targets
def test_several_totals_keep_the_order_of_their_terms(target):
    Data = te.placeholder((70, te.var("width")), name="Data")
    Length = te.placeholder((1,), dtype="int32", name="Length")
    r = te.reduce_axis((0, Length[0]), name="r")
    both = te.comm_reducer(
        lambda x, y: (x[0] + y[0], x[1] * 3 + y[1]), lambda a, b: (te.const(0, a), te.const(0, b))
    )
    Sum, Hash = te.compute(
        Data.shape[1:], lambda j: both((Data[r, j], (r + j).astype("uint8")), axis=r), name="Both"
    )
    s = te.create_schedule(Sum.op)
    s[Sum].reorder(r, Sum.op.axis[0])
    s[Sum].vectorize(Sum.op.axis[0])
    assert is_held(s, [Data, Length, Sum, Hash])
    data = np.random.default_rng(0).standard_normal((70, 77), "float32")
    sums, hashes = stale(77), stale(77, "uint8")
    tl.build(s, [Data, Length, Sum, Hash], target)(data, np.int32([70]), sums, hashes)
    assert_array_equal(sums, data.cumsum(axis=0)[-1])
    expected = [sum((k + j) * 3 ** (69 - k) for k in range(70)) % 256 for j in range(77)]
    assert_array_equal(hashes, expected)
