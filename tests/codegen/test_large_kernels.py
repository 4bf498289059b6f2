"""Transposes, streamed stores and the choice to wake threads, through whole kernels."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import AVX2, AVX512, run

import tenloom as tl
from tenloom import te, tir


def transposing(shape, dtype, rows, lanes):
    X = te.placeholder(shape, dtype, "X")
    Y = te.compute(shape[::-1], lambda i, j: X[j, i], "Y")
    s = te.create_schedule(Y.op)
    _, _, i, j = s[Y].tile(*Y.op.axis, rows, lanes)
    s[Y].unroll(i)
    s[Y].vectorize(j)
    return s, [X, Y]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "uint8", "bool"])
@pytest.mark.parametrize(("rows", "lanes"), [(16, 16), (3, 8), (7, 32), (20, 4)])
def test_a_tile_is_transposed_whatever_its_shape(dtype, rows, lanes):
    x, y = whole((45, 43), dtype), stale((43, 45), dtype)
    tl.build(*transposing((45, 43), dtype, rows, lanes))(x, y)
    np.testing.assert_array_equal(y, x.T)


def test_a_transpose_of_unknown_size_has_masked_edges():
    kernel = tl.build(*transposing((te.var("m"), te.var("n")), "float32", 8, 8))
    for shape in (1, 1), (8, 8), (13, 21), (16, 7):
        x, y = whole(shape), stale(shape[::-1])
        kernel(x, y)
        np.testing.assert_array_equal(y, x.T)


def test_a_square_is_transposed_with_no_load_of_a_single_element():
    code = tl.build(*transposing((64, 64), "float32", 16, 16), AVX512).get_source("asm")
    assert "vmovups" in code and "vmovss" not in code and "gather" not in code


@pytest.mark.parametrize("step", [2, 3, 4])
def test_the_masked_end_of_a_short_stride_is_shuffled_not_gathered(step):
    X = te.placeholder((26 * step + 1,), name="X")
    Y = te.compute((27,), lambda i: X[i * step], "Y")
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[0])
    assert "gather" not in tl.build(s, [X, Y], AVX512).get_source("asm")
    x, y = whole(26 * step + 1), stale(27)
    tl.build(s, [X, Y])(x, y)
    np.testing.assert_array_equal(y, x[::step])


def doubling(size):
    X = te.placeholder((size,), name="X")
    Y = te.compute((size,), lambda i: X[i] * 2, "Y")
    s = te.create_schedule(Y.op)
    outer, inner = s[Y].split(Y.op.axis[0], 8192)
    s[Y].parallel(outer)
    s[Y].vectorize(inner)
    return s, [X, Y]


def test_only_a_large_result_is_streamed_and_then_fenced():
    small, large = (tl.build(*doubling(n), AVX2).get_source("asm") for n in (1 << 18, 1 << 23))
    assert "movnt" not in small
    assert "movnt" in large and "sfence" in large


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_streamed_result_may_have_any_alignment(offset):
    x, room = whole(4_000_037), stale(4_000_037 + 8)
    tl.build(*doubling(te.var("n")))(x, room[offset:][: len(x)])
    np.testing.assert_array_equal(room, np.pad(2 * x, (offset, 8 - offset), constant_values=77))


def test_vectors_may_be_stored_at_a_place_that_the_loop_names():
    n = te.size_var("n")
    Shifts = te.placeholder((n,), "int64", "Shifts")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, n, "i") as i:
            shift = ib.let("shift", ins[0].vload([i]))
            ib.emit(outs[0].vstore([i * 4 + shift], tir.const(1, "float32x4")))
        return ib.get()

    Y = te.extern((n * 4 + 3,), [Shifts], body, dtype="float32")
    tl.build(te.create_schedule(Y.op), [Shifts, Y])(np.array([1, 3]), y := np.zeros(11, "float32"))
    assert y.tolist() == [0, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1]


@pytest.mark.parametrize(("size", "is_shared"), [(20_000, False), (2_000_000, True)])
def test_a_parallel_loop_of_unknown_size_wakes_threads_only_for_much_work(size, is_shared):
    x, y = whole(size), stale(size)
    outcome = run(tl.lower(*doubling(te.var("n")))["main"], x, y, size)
    assert bool(outcome.tasks) == is_shared
    np.testing.assert_array_equal(y, 2 * x)
