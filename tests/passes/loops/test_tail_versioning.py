"""Padding and sizing the register tiles at the edges of a product."""

import numpy as np
from helpers.arrays import stale, whole
from helpers.llvm_machines import AVX512

import tenloom as tl
from tenloom import te
from tenloom.ir.stmt import Allocate, For, If
from tenloom.ir.visit import statements


def tiled(m, n, term=lambda a, b: a * b, dtype="float32"):
    A, B = te.placeholder((m, 9), dtype, "A"), te.placeholder((9, n), dtype, "B")
    k = te.reduce_axis((0, 9), "k")
    C = te.compute((m, n), lambda i, j: te.sum(term(A[i, k], B[k, j]), k), "C")
    s = te.create_schedule(C.op)
    Tile = s.cache_write(C, "local")
    _, panel, i, j = s[C].tile(*C.op.axis, 8, 32)
    s[Tile].compute_at(s[C], panel)
    s[Tile].reorder(k, *Tile.op.axis)
    for stage, (rows, columns) in (s[C], (i, j)), (s[Tile], Tile.op.axis):
        stage.unroll(rows)
        stage.vectorize(columns)
    return s, [A, B, C]


def flat(s, args):
    return list(statements(tl.explain_lowering(s, args, target=AVX512)[-1].module["main"].body))


def test_the_rows_of_a_tile_are_padded_to_whole_vectors():
    shapes = {
        tuple(map(int, x.buffer.shape)) for x in flat(*tiled(8, 30)) if isinstance(x, Allocate)
    }
    assert shapes == {(8, 32)}


def test_no_loop_over_the_terms_has_a_branch():
    everything = flat(*tiled(te.var("m"), te.var("n")))
    loops = [x for x in everything if isinstance(x, For) and x.var.name == "k"]
    assert {len(loop.body) for loop in loops} >= {16, 8, 14, 4}
    assert not any(isinstance(x, If) for loop in loops for x in statements(loop.body))


def test_spare_rows_repeat_the_last_so_they_cannot_divide_by_zero():
    kernel = tl.build(*tiled(te.var("m"), te.var("n"), lambda a, b: b // a, "int32"))
    for m in range(10):
        for n in 1, 16, 17, 40:
            a, b, c = (
                abs(whole((m, 9), "int32")) + 1,
                whole((9, n), "int32"),
                stale((m, n), "int32"),
            )
            kernel(a, b, c)
            np.testing.assert_array_equal(c, (b // a[:, :, None]).sum(1))
