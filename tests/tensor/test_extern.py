"""`te.extern`, with bodies from the IR builder."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.every_target import EVERY_TARGET
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir


def written(shape, inputs, fill, **options):
    """An extern whose `fill` gets a builder, then a pointer for each input and each output."""

    def body(ins, outs):
        ib = tir.ir_builder.create()
        fill(ib, *map(ib.buffer_ptr, ins + outs))
        return ib.get()

    return te.extern(shape, inputs, body, **{"name": "out", **options})


def built(args, target="llvm", **options):
    return tl.build(te.create_schedule(args[-1].op), args, target, **options)


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("kind", ["serial", "parallel", "vectorize", "unroll"])
def test_an_extern_sits_between_computed_stages(kind, target):
    m, n = te.var("m"), te.var("n")
    A = te.placeholder((m, n + 2), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j + 2] * 2, name="B")

    def transpose(ib, b, c):
        with ib.for_range(0, n) as j, ib.for_range(0, m, kind=kind) as i:
            c[j * m + i] = b[i, j] + i

    C = written((n, m), [B], transpose)
    D = te.compute((n, m), lambda i, j: C[i, j] + B[j, 0], name="D")
    a, d = whole((19, 7)), stale((5, 19))
    built([A, D], target)(a, d)
    assert_array_equal(d, a[:, 2:].T * 2 + np.arange(19) + a[:, 2] * 2)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_while_branches_lets_and_scratch_count_collatz_steps(target):
    A = te.placeholder((te.var("n"),), "int32", name="A")

    def collatz(ib, a, steps, peaks):
        with ib.for_range(0, A.shape[0], kind="parallel") as i:
            x = ib.allocate("int32", (1,), scope="local")
            x[0], steps[i], peaks[i] = a[i], 0, a[i].astype("int64")
            with ib.while_loop(x[0] > 1):
                old = ib.let("old", x[0])
                with ib.if_scope(old % 2 == 0):
                    x[0] = old // 2
                with ib.else_scope():
                    x[0] = 3 * old + 1
                steps[i] += 1
                peaks[i] = te.max(peaks[i], x[0])

    outputs = written([A.shape, A.shape], [A], collatz, dtype=["int32", "int64"])
    steps, peaks = stale(4, "int32"), stale(4, "int64")
    built([A, *outputs], target)(np.array([1, 6, 7, 27], "int32"), steps, peaks)
    assert (steps.tolist(), peaks.tolist()) == ([0, 8, 16, 111], [1, 16, 52, 9232])


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_vectors_move_through_ramps_and_vload(target):
    n = te.var("n")
    A = te.placeholder((n, 8), name="A")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, n) as i:
            evens = ib.buffer_ptr(ins[0])[tir.Ramp(0, 2, 4) + i * 8]
            total = evens + ins[0].vload([i, 4], "float32x4") * tir.Broadcast(2.0, 4)
            ib.emit(outs[0].vstore([i, 0], total + tir.Ramp(i, 1, 4)))
        return ib.get()

    a, c = whole((3, 8)), stale((3, 4))
    built([A, te.extern((n, 4), [A], body)], target)(a, c)
    assert_array_equal(c, a[:, ::2] + a[:, 4:] * 2 + np.add.outer(range(3), range(4)))


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_loop_reads_its_end_once_though_the_body_changes_it(target):
    A = te.placeholder((1,), "int32")

    def fill(ib, a, out):
        out[0] = a[0]
        with ib.for_range(0, out[0]) as i, ib.for_range(0, te.min(4, 9 - 4 * i), kind="unroll"):
            out[0] += 1

    out = stale(1, "int32")
    built([A, written((1,), [A], fill)], target)(np.array([3], "int32"), out)
    assert out[0] == 3 + 9


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_scatter_is_checked_before_it_writes_out_of_range(target):
    Where = te.placeholder((te.var("n"),), "int32", name="Where")

    def histogram(ib, where, counts):
        with ib.for_range(0, 4) as i:
            counts[i] = 0
        with ib.for_range(0, Where.shape[0]) as i:
            counts[where[i]] = i

    f, memory = built([Where, written((4,), [Where], histogram)], target), np.full(8, -1, "int32")
    f(np.array([3, 1], "int32"), memory[:4])
    with pytest.raises(tl.BoundsError, match=r"(?s)index 5 .* 'out'.*Where\[1\] = 5.*written by"):
        f(np.array([3, 5], "int32"), memory[:4])
    assert memory[4:].tolist() == [-1] * 4


def test_a_certain_overrun_is_refused_at_build():
    A = te.placeholder((8,), name="A")

    def fill(ib, a, out):
        with ib.for_range(0, 8) as i:
            out[i] = a[i + 1]

    with pytest.raises(tl.BoundsError, match="index 8 is out of range for axis 0 of 'A'"):
        built([A, written((8,), [A], fill)])


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_checking_a_range_repeats_no_call(target):
    calls = []
    tl.register_func("test.ask", lambda: calls.append(0) or 1, override=True)
    A = te.placeholder((te.var("n"),), name="A")

    def fill(ib, a, out):
        with ib.for_range(0, 2) as i, ib.if_scope(tir.call_packed("test.ask")):
            out[i] = a[i] + tir.Select(ib.let("yes", tir.call_packed("test.ask")), a[i + 1], 0)

    out = stale(2)
    built([A, written((2,), [A], fill)], target)(np.array([1, 2, 4], "float32"), out)
    assert (len(calls), out.tolist()) == (4, [3, 6])


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_python_gets_arrays_and_its_exception_reaches_the_caller(target):
    @tl.register_func("test.sort", override=True)
    def sort(source, result, limit):
        if limit < 0:
            raise KeyError("negative")
        result.copyfrom(np.minimum(np.sort(source.numpy()), limit))

    limit = te.var("limit")
    A = te.placeholder((2, te.var("n")), name="A")
    B = te.extern(A.shape, [A], lambda ins, outs: tir.call_packed("test.sort", *ins, *outs, limit))
    f, a, b = built([A, limit, B], target), whole((2, 9)), stale((2, 9))
    f(a, 1, b)
    assert_array_equal(b, np.minimum(np.sort(a), 1))
    with pytest.raises(KeyError, match="negative"):
        f(a, -1, b)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_declared_strides_see_a_cached_and_padded_input(target):
    A = te.placeholder((3, 5), name="A")
    row = te.var("row")

    def fill(ib, a, out):
        with ib.for_range(0, 15) as i:
            out[i] = a[i] + row

    B = written((15,), [A], fill, in_buffers=[tir.decl_buffer((3, 5), strides=[row, 1])])
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "local", [B])
    s[cache].storage_align(cache.op.axis[0], 8, 0)
    a, b = whole((3, 5)), stale(15)
    tl.build(s, [A, B], target)(a, b)
    assert_array_equal(b, a.ravel() + 8)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_declared_alignment_is_checked(target):
    A = te.placeholder((4,), name="A")
    ins = [tir.decl_buffer((4,), data_alignment=32)]
    B = te.extern((), [A], lambda ins, outs: outs[0].vstore([], A[3]), in_buffers=ins)
    f, a, b = built([A, B], target), tl.nd.array(np.arange(5, dtype="float32")), stale(())
    f(np.from_dlpack(a)[:4], b)
    assert b == 3
    with pytest.raises(tl.BoundsError, match="'A' to be aligned to 32 bytes"):
        f(np.from_dlpack(a)[1:], b)


def escaping_variable(ib, a, out):
    with ib.for_range(0, 2, name="late") as i:
        out[i] = 0
    out[i] = 1


def escaping_scratch(ib, a, out):
    with ib.new_scope():
        scratch = ib.allocate("float32", 1, name="gone")
    out[0] = scratch[0]


@pytest.mark.parametrize(
    ("fill", "message"),
    [
        (escaping_variable, "uses 'late' outside the block"),
        (escaping_scratch, "'gone' where that has no memory"),
        (lambda ib, a, out: a.__setitem__(0, 1.0), "writes to its input 'A'"),
        (lambda ib, a, out: a.asobject().vload(0, "int8"), "as int8, where it holds"),
        (lambda ib, a, out: ib.allocate("int8", 1).__setitem__(0, a[0]), "must be int8"),
        (lambda ib, a, out: ib.allocate("int8", 1).__setitem__(0, 1.5), "must be int8"),
        (lambda ib, a, out: out.__setitem__(slice(0, 2), a[0:4]), "in 4 lanes, where it holds"),
        (lambda ib, a, out: a.asobject().access_ptr("r", 2), "write offset=2"),
        (lambda ib, a, out: out.__setitem__(0, te.placeholder(1, name="Z")[0]), "'Z' directly"),
        (lambda ib, a, out: a[0, 0], "has 1 axes, but is given 2"),
        (lambda ib, a, out: ib.let("x", a[tir.call_packed("f")]), "would call 'f' twice"),
        (lambda ib, a, out: a[tir.Ramp(0, 1, 2) // 2], "not evenly spaced"),
        (lambda ib, a, out: ib.else_scope(), "straight after an if_scope"),
        (lambda ib, a, out: ib.for_range(0, 2, kind="fast"), "unknown kind of loop 'fast'"),
        (lambda ib, a, out: ib.scope_attr(0, "mystery", 1), "unknown attribute 'mystery'"),
        (lambda ib, a, out: ib.emit("text"), "must be a statement"),
        (lambda ib, a, out: ib.allocate("int8", ib.let("k", a[0].astype("int32"))), "unbounded"),
    ],
)
def test_a_malformed_body_is_refused(fill, message):
    A = te.placeholder((4,), name="A")
    with pytest.raises(tl.DefinitionError, match=message):
        built([A, written((4,), [A], fill)])


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("size", [0, 1, 6])
def test_an_attached_extern_and_its_input_are_still_whole(size, target):
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[i] + 1, name="B")

    def reverse(ib, b, c):
        with ib.for_range(0, n) as i:
            c[i] = b[n - 1 - i]

    C = written((n,), [B], reverse)
    D = te.compute((n,), lambda i: B[i] * C[i], name="D")
    s = te.create_schedule(D.op)
    outer, _ = s[D].split(D.op.axis[0], 4)
    s[D].parallel(outer)
    s[B].compute_at(s[D], outer)
    s[C].compute_at(s[D], outer)
    a, d = whole(size), stale(size)
    tl.build(s, [A, D], target)(a, d)
    assert_array_equal(d, (a + 1) * (a + 1)[::-1])


def test_reading_the_state_of_a_scan_is_refused():
    State = te.placeholder((4, 2), name="State")
    Step = written((4, 2), [State], lambda *_: None)
    Rows = te.scan(te.compute((1, 2), lambda t, i: 0.0), Step, State, name="Rows")
    with pytest.raises(tl.ScheduleError, match="reads the state of the scan 'Rows'"):
        built([Rows])


def test_an_inlined_input_is_refused():
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: A[i] + 1, name="B")
    C = written((4,), [B], lambda *_: None)
    s = te.create_schedule(C.op)
    s[B].compute_inline()
    with pytest.raises(tl.ScheduleError, match=r"cannot inline 'B' into the te\.extern 'out'"):
        tl.lower(s, [A, C])


def test_binds_take_a_declaration_of_the_tensor_and_no_other():
    n = te.var("n")
    A = te.placeholder((n, 3), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    strided = tir.decl_buffer(A.shape, strides=[te.var("s"), te.var("t")], offset_factor=1)
    a, b = whole((3, 4)).T, stale((4, 3))
    built([strided, B], binds={A: strided, B: tir.decl_buffer(B.shape)})(a, b)
    assert_array_equal(b, a + 1)
    for other in (
        tir.decl_buffer((n, 4)),
        tir.decl_buffer(A.shape, "int8"),
        tir.decl_buffer(A.shape, elem_offset=2),
        tir.decl_buffer(A.shape, scope="shared"),
    ):
        with pytest.raises(tl.ArgumentError, match="cannot bind 'A'"):
            built([A, B], binds={A: other})


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_tensors_of_vectors_compute_reduce_and_schedule(target):
    n, k = te.var("n"), te.reduce_axis((0, 3))
    A = te.placeholder((n, 3), "float32x4", name="A")
    Scale = te.placeholder((n,), name="Scale")
    B = te.compute((n, 3), lambda i, j: te.abs(A[i, j]) * Scale[i] + tir.Ramp(j, 1, 4), name="B")
    C = te.compute((n,), lambda i: te.sum(tir.Select(B[i, k] > 1, B[i, k], 0), k), name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[C].split(C.op.axis[0], 4)
    s[C].vectorize(inner)
    s[B].compute_at(s[C], outer)
    a, scale, c = whole((7, 3, 4)), whole(7, seed=1), stale((7, 4))
    tl.build(s, [A, Scale, C], target)(a, scale, c)
    b = abs(a) * scale[:, None, None] + np.add.outer(range(3), range(4))
    assert_array_equal(c, np.where(b > 1, b, 0).sum(1))


def copied_in_vectors(predicate):
    A = te.placeholder((te.var("n"),), name="A")

    def body(ins, outs):
        ib, n = tir.ir_builder.create(), A.shape[0]
        with ib.for_range(0, n // 4 + 2) as i:
            mask = predicate(tir.Ramp(i * 4, 1, 4), n)
            value = ins[0].vload(i * 4, "float32x4", predicate=mask)
            ib.emit(outs[0].vstore(i * 4, value + 1, predicate=mask))
        return ib.get()

    return A, te.extern(A.shape, [A], body, name="B")


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("predicate", [lambda x, n: x < n, lambda x, n: n - 1 >= x])
def test_a_predicate_keeps_a_vector_inside_its_array(predicate, target):
    kernel = built(copied_in_vectors(predicate), target)
    for n in 0, 3, 8, 10:
        a, b = whole(n), np.zeros(n + 8, "float32")
        kernel(a, b[:n])
        assert_array_equal(b, [*(a + 1), *[0] * 8])


def test_the_lanes_that_a_predicate_keeps_are_checked():
    with pytest.raises(tl.TenloomError, match="out of range"):
        built(copied_in_vectors(lambda x, n: x <= n))(whole(6), stale(6))
    with pytest.raises(tl.DefinitionError, match="must keep the first of a vector's lanes"):
        copied_in_vectors(lambda x, n: x > n)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_the_builder_takes_slices_and_converts_what_it_stores_as_text_does(target):
    A = te.placeholder((8,), "int8", name="A")

    def fill(ib, a, out):
        out[0:4] = a[0:8:2]
        out[4] = 0.1

    a, out = whole(8).astype("int8"), stale(5, "float64")
    built([A, written((5,), [A], fill, dtype="float64")], target)(a, out)
    assert_array_equal(out, [*a[::2], 0.1])


def test_statements_are_joined_without_a_builder():
    A = te.placeholder((2,), name="A")

    def swap(ins, outs):
        return tir.stmt_seq(*(outs[0].vstore(i, ins[0][1 - i]) for i in range(2)))

    a, b = np.array([1, 2], "float32"), stale(2)
    built([A, te.extern((2,), [A], swap)])(a, b)
    assert_array_equal(b, [2, 1])
