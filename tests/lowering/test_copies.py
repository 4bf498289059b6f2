"""A device's copy intrinsic in place of loops."""

import random

import numpy as np
import pytest
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir

UB = "local.UB"


def device(most_axes=9):
    """An interpreted device, and the list of the transfers that its DMA makes."""
    made = []

    @tl.register_func("test.dma", override=True)
    def move(src, dst, value, *pads):
        widths = list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))
        dst.copyfrom(np.pad(src.numpy(), widths, constant_values=value))
        made.append((src.shape, widths))

    def dma(src, dst, before, after, value):
        if len(dst.shape) <= most_axes:
            return tir.call_packed("test.dma", src, dst, value, *before, *after)

    tl.target.register("dma", base="interp", scopes={UB: tl.target.Scope(1 << 16)}, copy=dma)
    return made


def through_scope(Source, tile):
    """The schedule that doubles `Source` tile by tile, with each tile of it in the scope."""
    Out = te.compute(Source.shape, lambda i, j: Source[i, j] * 2, name="Out")
    s = te.create_schedule(Out.op)
    if isinstance(Source.op, te.PlaceholderOp):
        Source = s.cache_read(Source, UB, [Out])
    s[Source].set_scope(UB)
    s[Source].compute_at(s[Out], s[Out].tile(*Out.op.axis, *tile)[1])
    return s, Out


@pytest.mark.parametrize(
    ("most_axes", "expected"),
    [(2, [(2, 4), (2, 1), (1, 4), (1, 1)]), (1, [(4,), (4,), (1,), (1,), (4,), (1,)]), (0, [])],
)
def test_a_cache_stage_becomes_as_few_transfers_as_the_device_takes(most_axes, expected):
    made, A = device(most_axes), te.placeholder((3, 5), name="A")
    s, Out = through_scope(A, (2, 4))
    a, out = whole((3, 5)), stale((3, 5))
    tl.build(s, [A, Out], "dma")(a, out)
    assert_array_equal(out, a * 2)
    assert [shape for shape, _ in made] == expected


@pytest.mark.parametrize("seed", range(12))
def test_a_padded_and_strided_read_is_one_transfer_for_each_tile(seed):
    rng, made = random.Random(seed), device()
    m, n, top, left, step = (rng.randint(1, 6) for _ in range(5))
    tile, value = (rng.randint(2, 5), rng.randint(2, 5)), te.var("value", "float32")
    rows, columns = (te.var("m"), te.var("n")) if seed % 2 else (m, n)
    A = te.placeholder((columns, rows, step), name="A")

    def padded(i, j):
        read = A[j - left, i - top, 0]
        if seed % 3:
            return te.if_then_else(
                te.all(top <= i, i < rows + top, left <= j, j < columns + left), read, value
            )
        return te.if_then_else(
            te.any(i < top, i >= rows + top, j < left, j >= columns + left), value, read
        )

    Padded = te.compute((rows + 2 * top, columns + 2 * left), padded, name="Padded")
    s, Out = through_scope(Padded, tile)
    a, out = whole((n, m, step)), stale((m + 2 * top, n + 2 * left))
    tl.build(s, [A, Out, value], "dma")(a, out, 0.5)
    assert_array_equal(
        out, 2 * np.pad(a[..., 0].T, [(top, top), (left, left)], constant_values=0.5)
    )
    assert len(made) == -(-out.shape[0] // tile[0]) * -(-out.shape[1] // tile[1])


def test_a_ragged_row_reads_its_length_only_where_it_has_one():
    made, n = device(), te.var("n")
    Starts = te.placeholder((n + 1,), "int32", name="Starts")
    Data = te.placeholder((te.var("total"),), name="Data")

    def element(i, j):
        exists = te.all(i < n, j < Starts[i + 1] - Starts[i])
        return te.if_then_else(exists, Data[Starts[i] + j], -1.0)

    s, Out = through_scope(te.compute((n + 2, 3), element, name="Rows"), (1, 3))
    out = stale((4, 3))
    kernel = tl.build(s, [Starts, Data, Out], "dma")
    kernel(np.array([0, 2, 2], "int32"), np.array([1, 2], "float32"), out)
    assert out.tolist() == [[2, 4, -2]] + [[-2] * 3] * 3
    assert made == [((2,), [(0, 1)])] + [((0,), [(0, 3)])] * 3
    with pytest.raises(tl.BoundsError, match="index 2 is out of range for axis 0 of 'Data'"):
        kernel(np.array([0, 3, 3], "int32"), np.array([1, 2], "float32"), out)


def test_arithmetic_stays_in_loops():
    made, A = device(), te.placeholder((3, 5), name="A")
    s, Out = through_scope(te.compute(A.shape, lambda i, j: A[i, j] + 1), (2, 4))
    a, out = whole((3, 5)), stale((3, 5))
    tl.build(s, [A, Out], "dma")(a, out)
    assert (made, out.tolist()) == ([], (2 * a + 2).tolist())


def test_a_copy_written_as_loops_is_range_checked():
    def one_too_many(src, dst, *_):
        ib = tir.ir_builder.create()
        with ib.for_range(0, 5) as j:
            ib.emit(dst.vstore([0, j], 0))
        return ib.get()

    tl.target.register("bad", base="llvm", scopes={UB: tl.target.Scope(64)}, copy=one_too_many)
    A = te.placeholder((4, 4), name="A")
    s, Out = through_scope(A, (2, 4))
    with pytest.raises(tl.BoundsError, match="the copy intrinsic of 'bad' writes it"):
        tl.build(s, [A, Out], "bad")
