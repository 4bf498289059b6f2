"""Loops from the IR builder get the checks that loops from text do."""

import numpy as np
import pytest
from helpers.arrays import stale
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir

KINDS = {"parallel": "T.parallel", "vectorize": "T.vectorized"}
every_kind = pytest.mark.parametrize("kind", KINDS)


def statements(write, *buffers):
    ib = tir.ir_builder.create()
    write(ib, *map(ib.buffer_ptr, buffers))
    return ib.get()


def as_extern(write, size, scalars):
    A = te.placeholder((size,), name="A")
    B = te.extern((size,), [A], lambda ins, outs: statements(write, *ins, *outs), name="B")
    return tl.build(te.create_schedule(B.op), [A, B, *scalars])


def as_function(write, size, scalars):
    A, B = (tir.decl_buffer((size,), name=name) for name in "AB")
    return tl.build(tir.PrimFunc([A, B, *scalars], statements(write, A, B)))


def as_intrinsic(write, size, scalars):
    A, X = te.placeholder((size,), name="A"), te.placeholder((size,), name="X")
    B, Y = te.compute((size,), lambda i: A[i], "B"), te.compute((size,), lambda i: X[i], "Y")
    intrinsic = te.decl_tensor_intrin(Y.op, lambda ins, outs: statements(write, *ins, *outs))
    s = te.create_schedule(B.op)
    s[B].tensorize(B.op.axis[0], intrinsic)
    return tl.build(s, [A, B, *scalars])


def from_builder(build):
    def make(kind, count, line, size, **scalars):
        def write(ib, A, B):
            with ib.for_range(0, count, kind=kind) as i:
                exec(line, {"A": A, "B": B, "i": i, "T": tir, **scalars})

        return build(write, size, scalars.values())

    return make


def from_text(kind, count, line, size, **scalars):
    params = [f"{name}: T.Buffer(({size},))" for name in "AB"] + [f"{x}: T.int32" for x in scalars]
    loop = f"for i in {KINDS[kind]}({count}): {line}"
    return tl.build(tl.script.from_source(f"@T.prim_func\ndef f({', '.join(params)}):\n  {loop}"))


FRONT_ENDS = {
    "text": from_text,
    **{x.__name__: from_builder(x) for x in (as_extern, as_function, as_intrinsic)},
}
every_front_end = pytest.mark.parametrize("make", FRONT_ENDS.values(), ids=list(FRONT_ENDS))


@every_front_end
@every_kind
@pytest.mark.parametrize(
    ("count", "line"),
    [
        (64, "B[i + 1] = B[i] + A[i]"),
        (64, "B[i] = B[i + 1]"),
        (64, "B[0] += A[i]"),
        (64, "B[i // 2] = A[i]"),
        (64, "B[i] = B[63 - i]"),
        (64, "B[A[i].astype('int32')] += 1"),
        (20000, "B[3 * i + 30000] = B[3 * i]"),
    ],
)
def test_iterations_that_race_are_refused(make, kind, count, line):
    with pytest.raises(tl.ScheduleError, match="race"):
        make(kind, count, line, 100000)


@every_front_end
@every_kind
@pytest.mark.parametrize(
    "line", ["B[i] += A[i]", "B[i + 32] = B[i] + 1", "B[2 * i] = B[2 * i + 1]", "B[63 - i] = A[i]"]
)
def test_independent_iterations_run(make, kind, line):
    A, B, got = np.arange(64, dtype="float32") * 3, *np.tile(np.arange(64, dtype="float32"), (2, 1))
    make(kind, 32, line, 64)(A, got)
    for i in range(32):
        exec(line, {"A": A, "B": B, "i": i})
    assert_array_equal(got, B)


@every_front_end
def test_vectors_that_overlap_race(make):
    make("parallel", 8, "B[T.Ramp(4 * i, 1, 4)] = A[T.Ramp(2 * i, 1, 4)]", 64)
    make("parallel", 8, "B[T.Ramp(2 * i, 1, 4)] = A[T.Ramp(2 * i, 1, 4)]", 64)
    for line in (
        "B[T.Ramp(2 * i, 1, 4)] = A[T.Ramp(4 * i, 1, 4)]",
        "B[T.Ramp(4 * i, 1, 4)] = B[T.Ramp(4 * i + 1, 1, 4)]",
    ):
        with pytest.raises(tl.ScheduleError, match="race"):
            make("parallel", 8, line, 64)


@pytest.mark.parametrize("front_end", ["text", "as_extern", "as_function"])
@every_kind
def test_a_distance_that_the_call_gives_is_checked_at_the_call(front_end, kind):
    kernel = FRONT_ENDS[front_end](kind, 16, "B[i + 20 + m] = B[i + 20] + 1", 64, m=te.var("m"))
    a = np.zeros(64, "float32")
    for m in -20, -16, 0, 16:
        b, expected = np.tile(np.arange(64, dtype="float32"), (2, 1))
        kernel(a, b, m)
        expected[20 + m : 36 + m] = expected[20:36] + 1
        assert_array_equal(b, expected)
    for m in -15, -1, 1, 15:
        with pytest.raises(tl.BoundsError, match="race"):
            kernel(a, b, m)


@every_front_end
def test_a_vectorized_loop_in_which_data_may_make_a_recurrence_runs_in_order(make):
    kernel = make("vectorize", 63, "B[i + 1] = B[A[i].astype('int32')] + 1", 64)
    kernel(np.arange(64, dtype="float32"), b := np.zeros(64, "float32"))
    assert_array_equal(b, np.arange(64))


def test_a_vectorized_recurrence_in_an_extern_is_refused_at_its_line():
    def write(ib, a, b):
        b[0] = 0.0
        with ib.for_range(0, 64, kind="vectorize") as k:
            b[k + 1] = b[k] + a[k]

    with pytest.raises(tl.ScheduleError, match=r"(?s)'i' as a vector.*checks\.py:.*B\[i \+ 1\]"):
        as_extern(write, 65, ())


def test_each_iteration_of_a_parallel_loop_gets_its_own_temporary():
    def write(ib, a, b):
        total = ib.allocate("float32", (1,), "total", "local")
        with ib.for_range(0, 100000, kind="parallel") as i:
            total[0] = a[i]
            with ib.for_range(0, 50):
                total[0] += a[i]
            b[i] = total[0]

    a, b = np.arange(100000, dtype="float32"), stale((100000,))
    as_extern(write, 100000, ())(a, b)
    assert_array_equal(b, a * 51)


def two_loops_on_one_axis(ib, a, b):
    first, second = te.thread_axis("threadIdx.x"), te.thread_axis("threadIdx.x")
    ib.scope_attr(first, "thread_extent", 8)
    ib.scope_attr(second, "thread_extent", 8)
    b[first * 8 + second] = a[0]


def threads_that_add_into_one_element(ib, a, b):
    ib.scope_attr(thread := te.thread_axis("threadIdx.x"), "thread_extent", 8)
    b[0] += a[thread]


def a_barrier_in_no_kernel(ib, a, b):
    with ib.for_range(0, 8, kind="parallel"):
        ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))


@pytest.mark.parametrize("build", [as_extern, as_function])
@pytest.mark.parametrize(
    ("write", "message"),
    [
        (two_loops_on_one_axis, "always equal"),
        (threads_that_add_into_one_element, "race"),
        (a_barrier_in_no_kernel, "outside any GPU kernel"),
    ],
)
def test_mistakes_with_threads_are_refused(build, write, message):
    with pytest.raises(tl.TenloomError, match=message):
        build(write, 64, ())


def test_a_size_var_of_a_function_is_never_negative():
    kernel = from_builder(as_function)("parallel", 1, "B[i] = A[i]", te.size_var("m") + 2)
    kernel(*np.zeros((2, 2), "float32"))
    with pytest.raises(tl.TenloomError, match="must be at least 0"):
        kernel(*np.zeros((2, 1), "float32"))
