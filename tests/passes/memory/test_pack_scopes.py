"""Buffers in an accelerator's scopes: where they go, and when they are refused."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.every_target import EVERY_TARGET
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir

UB = "local.UB"
bases = pytest.mark.parametrize("base", EVERY_TARGET)


def device(base, capacity, alignment=32):
    tl.target.register("packed", base=base, scopes={UB: tl.target.Scope(capacity, alignment)})
    return "packed"


def chain(size, scope=UB):
    """Five stages in the scope, each the reverse of the one before plus one, in changing types."""
    A = last = te.placeholder((size,), name="A")
    stages = []
    for n, dtype in enumerate(["int32", "float32", "int32", "float32", "int32", "float32"]):
        last = te.compute((size,), lambda i: (last[size - 1 - i] + 1).astype(dtype), name=f"S{n}")
        stages.append(last)
    s = te.create_schedule(last.op)
    for stage in stages[:-1]:
        s[stage].set_scope(scope)
    return s, [A, last]


@bases
@pytest.mark.parametrize("size", [64, te.var("n")], ids=str)
def test_a_chain_needs_room_for_two_stages(size, base):
    a, out = whole(64), stale(64)
    tl.build(*chain(size), device(base, 2 * 256))(a, out)
    assert_array_equal(out, a + 6)


def test_an_overflow_is_refused_at_build_with_the_buffers_listed():
    message = r"(?s)'local\.UB' holds 511 bytes, but .* need 512.*'S0' takes 240 bytes.*'S4' takes"
    with pytest.raises(tl.TargetError, match=message):
        tl.build(*chain(60), device("llvm", 511))
    with pytest.raises(tl.TargetError, match=message):
        tl.build(tl.lower(*chain(60)), target="packed")


@bases
def test_an_overflow_at_a_call_comes_before_any_write_even_without_checks(base):
    s, (A, Last) = chain(te.var("n"))
    Early = te.compute(A.shape, lambda i: A[i], name="Early")
    both = te.create_schedule([Early.op, Last.op])
    for stage in s.stages:
        both[stage.op].set_scope(stage.scope)
    kernel = tl.build(both, [A, Early, Last], device(base, 512), checks=False)
    early = stale(65)
    with pytest.raises(tl.BoundsError, match=r"(?s)need 576.*'S0' takes 260 bytes"):
        kernel(whole(65), early, stale(65))
    assert_array_equal(early, stale(65))


def pointers(sizes, kind="serial", rounds=1):
    """A kernel that tells Python where its scratch is. The last buffer is inside a loop."""

    def body(ins, outs):
        ib = tir.ir_builder.create()
        outer = [ib.allocate(dtype, shape, scope=UB).asobject() for dtype, shape in sizes[:-1]]
        with ib.for_range(0, rounds, kind=kind):
            inner = ib.allocate(*sizes[-1], scope=UB).asobject()
            addresses = (x.access_ptr("w").astype("uint64") for x in (*outer, inner))
            ib.emit(tir.call_packed("test.where", *addresses))
        return ib.get()

    Out = te.extern((1,), [], body, dtype="int32")
    return te.create_schedule(Out.op), [Out]


@bases
@pytest.mark.parametrize("alignment", [1, 32, 512])
def test_buffers_are_aligned_and_apart(alignment, base):
    seen = []
    tl.register_func("test.where", lambda *addresses: seen.extend(addresses), override=True)
    sizes = [("int8", 3), ("float64", 5), ("int16", 1)]
    tl.build(*pointers(sizes), device(base, 2048, alignment))(stale(1, "int32"))
    spans = sorted(
        (at, at + np.dtype(t).itemsize * n) for at, (t, n) in zip(seen, sizes, strict=True)
    )
    assert [
        at % max(alignment, np.dtype(t).itemsize) for at, (t, _) in zip(seen, sizes, strict=True)
    ] == [0] * 3
    assert spans[0][1] <= spans[1][0] and spans[1][1] <= spans[2][0]


@bases
def test_a_size_that_wraps_around_is_still_an_overflow(base):
    side = te.var("side")
    s, args = pointers([("int8", (side, side, side, side))])
    with pytest.raises(tl.BoundsError, match="holds 512 bytes"):
        tl.build(s, [*args, side], device(base, 512))(stale(1, "int32"), 2**16)


def test_what_is_alive_around_a_parallel_loop_counts():
    with pytest.raises(tl.TargetError, match="need 512"):
        tl.lower(*pointers([("int8", 256)] * 2, "parallel", 4), target=device("llvm", 500))


@bases
def test_each_thread_has_its_own_space(base):
    A = te.placeholder((2000 if base == "llvm" else 6, 64), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, 63 - j] * B[i, j], name="C")
    s = te.create_schedule(C.op)
    s[B].set_scope(UB)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].parallel(C.op.axis[0])
    text = str(tl.lower(s, [A, C], target=device(base, 256)))
    assert text.index("T.parallel") < text.index("T.alloc_buffer((256,)")
    a, c = whole(tuple(map(int, A.shape))), stale(tuple(map(int, A.shape)))
    tl.build(s, [A, C], "packed")(a, c)
    assert_array_equal(c, (a + 1) * (a + 1)[:, ::-1])


def test_a_misspelt_scope_is_refused():
    with pytest.raises(tl.TargetError, match=r"(?s)'local\.ub', which 'packed' lacks.*'local\.UB'"):
        tl.build(*chain(8, "local.ub"), device("llvm", 512))


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda: tl.target.Scope(0), "capacity must be"),
        (lambda: tl.target.Scope(64, 24), "power of 2"),
        (lambda: tl.target.register("x", base="c", scopes={UB: 64}), "Scope"),
        (lambda: tl.target.register("x", base="c", copy=print), "needs scopes"),
    ],
)
def test_a_bad_description_is_refused(describe, message):
    with pytest.raises(tl.TargetError, match=message):
        describe()
