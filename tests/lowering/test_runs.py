"""A tile of fused axes wraps from row to row, and is still stored as one tile."""

import pytest
from helpers.arrays import stale, whole
from helpers.both_targets import check
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shape", [(5, 37), (3, 4, 11)])
@pytest.mark.parametrize("factor", [1, 6, 50])
def test_a_fused_and_split_tile_allocates_only_itself(symbolic, shape, factor):
    X = te.placeholder([te.var(f"n{d}") for d in range(len(shape))] if symbolic else shape)
    Twice = te.compute(X.shape, lambda *i: X(*i) * 2.0, name="Twice")
    Out = te.compute(X.shape, lambda *i: Twice(*i) + 1.0, name="Out")
    s = te.create_schedule(Out.op)
    s[Twice].compute_at(s[Out], s[Out].split(s[Out].fuse(*Out.op.axis), factor)[0])
    f = tl.build(s, [X, Out], "interp")
    x, out = whole(shape), stale(shape)
    f(x, out)
    assert_array_equal(out, x * 2 + 1)
    assert f.stats.stores["Twice"] == x.size
    assert f.stats.peak_elements["Twice"] <= factor


def test_a_packed_layout_is_kept_when_its_last_panel_is_partial():
    B = te.placeholder((5, 21), name="B")
    Panels = te.compute((3, 5, 8), lambda p, k, j: B[k, p * 8 + j], name="Panels")
    Out = te.compute((5, 21), lambda k, j: Panels[j // 8, k, j % 8], name="Out")
    s = te.create_schedule(Out.op)
    outer, inner = s[Out].split(Out.op.axis[1], 16)
    s[Out].reorder(outer, Out.op.axis[0], inner)
    s[Panels].compute_at(s[Out], outer)
    assert "T.alloc_buffer((2, 5, 8)" in str(tl.lower(s, [B, Out]))


@pytest.mark.parametrize("rows", [0, 1, 2, 5])
@pytest.mark.parametrize("factor", [None, 4, "run-time"])
def test_a_run_whose_bound_is_loose_stays_inside_its_storage(rows, factor):
    n, size = te.var("n"), te.var("size")
    A = te.placeholder((n, 3), "int32", "A")
    B = te.compute((n, 3), lambda i, j: A[i, j] + 1, "B")
    C = te.compute((n, 3), lambda i, j: B[i, j] + 2 * B[i, 2 - j], "C")
    s = te.create_schedule(C.op)
    fused = s[C].fuse(*C.op.axis)
    if factor:
        s[B].compute_at(s[C], s[C].split(fused, size if factor == "run-time" else factor)[0])
    a = whole((rows, 3), "int32")
    check(s, {A: a, size: 20}, {C: a + 2 * a[:, ::-1] + 3})


@pytest.mark.parametrize("reach", [0, 2])
def test_a_reshaping_readers_tiles_leave_no_limit_on_a_stage_at_the_root(reach):
    a, b, n = te.var("a"), te.var("b"), te.var("n")
    X = te.placeholder((a, b, n), name="X")
    Twice = te.compute(X.shape, lambda *i: X(*i) * 2.0, name="Twice")
    Flat = te.compute((a, b * n), lambda i, j: Twice[i, j // n, j % n], name="Flat")
    Out = te.compute((a, b * n - reach), lambda i, j: Flat[i, j] + Flat[i, j + reach], name="Out")
    s = te.create_schedule(Out.op)
    s[Flat].compute_inline()
    s[Out].fuse(Out.op.axis[0], s[Out].split(Out.op.axis[1], 8)[0])
    assert "only where" not in str(tl.explain_bounds(s)[Twice])
    x = whole((3, 4, 5))
    flat = x.reshape(3, 20) * 2
    check(s, {X: x}, {Out: flat[:, : 20 - reach] + flat[:, reach:]})
