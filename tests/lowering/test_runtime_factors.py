"""Split factors that are known only at the call, and the regions and storage of tiles."""

import re

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.segments import Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

targets = pytest.mark.parametrize("target", ["interp", "llvm"])
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


def squares(*shape):
    A = te.placeholder(shape, name="A")
    Square = te.compute(shape, lambda *i: A[i] * A[i], name="Square")
    Out = te.compute(shape, lambda *i: Square[i] - 1.0, name="Out")
    return te.create_schedule(Out.op), A, Square, Out


def tiled(**split):
    """One axis, split as `split` says, each a function of its size."""
    n = te.var("n")
    s, A, Square, Out = squares(n)
    outer, _ = s[Out].split(Out.op.axis[0], **{key: of(n) for key, of in split.items()})
    s[Square].compute_at(s[Out], outer)
    return s, [A, Out]


def check_squares(f, shape, *scalars, most=None):
    a, out = whole(shape), stale(shape)
    f(a, out, *scalars)
    assert_array_equal(out, a * a - 1)
    if hasattr(f, "stats") and a.size:
        assert f.stats.stores["Square"] == a.size
        assert f.stats.peak_elements["Square"] <= most


@targets
@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_factor_of_any_type_makes_a_producer_compute_and_allocate_one_tile(dtype, target):
    tile = te.var("tile", dtype=dtype)
    s, args = tiled(factor=lambda n: tile)
    f = tl.build(s, [*args, tile], target)
    for size in 1, 7, 127, min(np.iinfo(dtype).max, 2**63 - 1):
        for n in 0, 300:
            check_squares(f, n, size, most=min(size, n))


@targets
@pytest.mark.parametrize("dtype", INTEGERS)
def test_nparts_of_any_type_makes_a_producer_compute_and_allocate_one_part(dtype, target):
    parts = te.var("parts", dtype=dtype)
    s, args = tiled(nparts=lambda n: parts)
    f = tl.build(s, [*args, parts], target)
    for count in 1, 7, 127:
        for n in 0, 5, 300:
            check_squares(f, n, count, most=-(-n // count))


@targets
def test_a_factor_may_be_an_expression_of_shapes_alone(target):
    f = tl.build(*tiled(factor=lambda n: n // 4 + 1), target)
    for n in 0, 3, 30:
        check_squares(f, n, most=n // 4 + 1)


@targets
def test_rows_per_tile_may_be_worked_out_from_a_memory_budget(target):
    h, w, budget = te.var("h"), te.var("w"), te.var("budget", dtype="uint64")
    s, A, Square, Out = squares(h, w)
    outer, _ = s[Out].split(Out.op.axis[0], factor=te.max(budget // (4 * w), 1))
    s[Square].compute_at(s[Out], outer)
    s[Out].parallel(outer)
    s[Square].vectorize(Square.op.axis[1])
    f = tl.build(s, [A, Out, budget], target)
    for size, rows in (0, 1), (200, 4), (10**12, 10):
        check_squares(f, (10, 11), size, most=rows * 11)


@targets
def test_two_run_time_factors_tile_a_stencil_with_its_halo(target):
    h, w, ty, tx = map(te.var, ["h", "w", "ty", "tx"])
    A = te.placeholder((h + 2, w + 1), name="A")
    Twice = te.compute(A.shape, lambda y, x: A[y, x] * 2.0, name="Twice")
    Out = te.compute((h, w), lambda y, x: Twice[y, x] + Twice[y + 2, x + 1], name="Out")
    s = te.create_schedule(Out.op)
    _, x_outer, _, x_inner = s[Out].tile(*Out.op.axis, ty, tx)
    s[Twice].compute_at(s[Out], x_outer)
    s[Out].vectorize(x_inner)
    f = tl.build(s, [A, Out, ty, tx], target)
    a, out = whole((12, 24)), stale((10, 23))
    f(a, out, 3, 9)
    assert_array_equal(out, 2 * (a[:-2, :-1] + a[2:, 1:]))
    assert target != "interp" or f.stats.peak_elements["Twice"] == 5 * 10


@targets
@pytest.mark.parametrize("split", ["factor", "nparts"])
@pytest.mark.parametrize("then", ["cache", "rfactor inner", "rfactor outer"])
def test_a_ragged_axis_takes_a_run_time_split(then, split, target):
    p, size = Segments(), te.var("size", dtype="uint16")
    Cache = p.s.cache_read(p.Data, "local", [p.Sums]) if then == "cache" else None
    outer, inner = p.stage.split(p.stage.op.reduce_axis[0], **{split: size})
    if Cache is not None:
        p.s[Cache].compute_at(p.stage, outer)
    else:
        p.s.rfactor(p.Sums, inner if then == "rfactor inner" else outer)
    f = tl.build(p.s, [*p.args, size], target)
    for value in 1, 4, 50:
        p.check(lambda *arrays: f(*arrays, value))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
@pytest.mark.parametrize("split", ["factor", "nparts"])
def test_no_code_is_emitted_for_a_negative_factor(split, dtype):
    tile = te.var("tile", dtype=dtype)
    s, args = tiled(**{split: lambda n: tile})
    text = str(tl.lower(s, [*args, tile]))
    assert text.count("T.check") == 1
    assert not re.search(r"T\.max|if_then_else|Select|\bif\b", text)


@targets
@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("split", ["factor", "nparts"])
@pytest.mark.parametrize("value", [0, -3])
def test_the_call_refuses_a_factor_below_one_before_it_writes(value, split, checks, target):
    tile = te.var("tile")
    s, args = tiled(**{split: lambda n: tile})
    f, out = tl.build(s, [*args, tile], target, checks=checks), stale(9)
    with pytest.raises(tl.TenloomError, match=f"at least 1.*tile.* {value}"):
        f(whole(9), out, value)
    assert_array_equal(out, stale(9))
    check_squares(f, 9, 3, most=3)


@targets
def test_the_call_refuses_a_budget_too_small_for_one_element(target):
    budget = te.var("budget", dtype="uint32")
    s, args = tiled(factor=lambda n: budget // 4)
    with pytest.raises(tl.TenloomError, match=r"at least 1.*budget.* 0"):
        tl.build(s, [*args, budget], target)(whole(9), stale(9), 3)


@targets
@pytest.mark.parametrize("factor", [4, 7, 16, "tile"])
@pytest.mark.parametrize("shape", [(5, 7), (3, 4, 5)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_under_fuse_then_split_a_producer_computes_each_element_once(
    is_symbolic, shape, factor, target
):
    tile = te.var("tile")
    s, A, Square, Out = squares(*(te.var(f"n{n}") if is_symbolic else n for n in shape))
    outer, _ = s[Out].split(s[Out].fuse(*Out.op.axis), tile if factor == "tile" else factor)
    s[Square].compute_at(s[Out], outer)
    check_squares(tl.build(s, [A, Out, tile], target), shape, 6, most=np.prod(shape))


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_under_fuse_then_split_storage_is_the_rows_that_a_tile_touches(is_symbolic):
    s, A, Square, Out = squares(*((te.var("h"), te.var("w")) if is_symbolic else (40, 7)))
    s[Square].compute_at(s[Out], s[Out].split(s[Out].fuse(*Out.op.axis), factor=4)[0])
    check_squares(tl.build(s, [A, Out], "interp"), (40, 7), most=2 * 7)


@targets
@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_padding_narrows_what_a_producer_computes(is_symbolic, is_tiled, target):
    n = te.var("n") if is_symbolic else 10
    A = te.placeholder((n,), name="A")
    Twice = te.compute((n,), lambda i: A[i] * 2.0, name="Twice")
    Padded = te.compute(
        (n + 6,), lambda i: te.if_then_else(te.all(i >= 3, i < n + 1), Twice[i - 3], 0.0), "Padded"
    )
    s = te.create_schedule(Padded.op)
    if is_tiled:
        s[Twice].compute_at(s[Padded], s[Padded].split(Padded.op.axis[0], factor=4)[0])
    f, a, out = tl.build(s, [A, Padded], target), whole(10), stale(16)
    f(a, out)
    assert_array_equal(out, np.pad(2 * a[:8], (3, 5)))
    if target == "interp":
        assert f.stats.stores["Twice"] == 8
        assert f.stats.peak_elements["Twice"] <= (4 if is_tiled else 8)


def test_each_part_of_a_concatenation_is_computed_once():
    n, m = te.var("n"), te.var("m")
    A, B = te.placeholder((n,), name="A"), te.placeholder((m,), name="B")
    Left, Right = (te.compute(T.shape, lambda i: -T[i], name=f"Minus{T.name}") for T in (A, B))
    Out = te.compute((n + m,), lambda i: te.if_then_else(i < n, Left[i], Right[i - n]), "Out")
    s = te.create_schedule(Out.op)
    outer, _ = s[Out].split(Out.op.axis[0], factor=4)
    for T in Left, Right:
        s[T].compute_at(s[Out], outer)
    f, a, b, out = tl.build(s, [A, B, Out], "interp"), whole(9), whole(6, seed=1), stale(15)
    f(a, b, out)
    assert_array_equal(out, -np.concatenate([a, b]))
    assert (f.stats.stores["MinusA"], f.stats.stores["MinusB"]) == (9, 6)


def test_with_symbolic_shapes_a_constant_tile_has_constant_storage():
    s, A, Square, Out = squares(te.var("h"), te.var("w"))
    s[Square].compute_at(s[Out], s[Out].tile(*Out.op.axis, 4, 8)[1])
    assert "Square = T.alloc_buffer((4, 8)" in str(tl.lower(s, [A, Out]))
    check_squares(tl.build(s, [A, Out], "interp"), (13, 21), most=32)
