"""Control flow, checks, scratch memory and parallel loops."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import AVX2, AVX512, MACHINES, buffer, compiled, function, index, run

from tenloom.codegen.llvm import emit_kernel
from tenloom.codegen.llvm.memory.accesses import PADDING
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Check, For, Free, If, Let, LoopKind, Store, While
from tenloom.target import Target

PARALLEL, SERIAL = LoopKind.PARALLEL, LoopKind.SERIAL
i, j, n = e.Var("i"), e.Var("j"), e.SizeVar("n")


def loop(var, stop, *body, start=0, kind=SERIAL):
    return For(var, index(start), index(stop), body, kind)


def load(array, *at):
    return e.Load(array, tuple(map(index, at)))


def store(array, at, value):
    return Store(array, (index(at),), ops.astype(value, array.dtype))


@pytest.mark.parametrize("kind", [SERIAL, PARALLEL])
@pytest.mark.parametrize(("start", "stop"), [(-3, 4), (2, 3), (2, 2), (3, -1)])
def test_a_loop_covers_its_range_once(start, stop, kind):
    out, first, last = buffer("out", "int32", 10), e.Var("first"), e.Var("last")
    body = store(out, i + 3, load(out, i + 3) + 1)
    counts = np.zeros(10, "int32")
    run(
        function([out, first, last], loop(i, last, body, start=first, kind=kind)),
        counts,
        start,
        stop,
    )
    assert counts.tolist() == [int(start <= x - 3 < stop) for x in range(10)]


def test_the_ends_of_a_loop_and_the_value_of_a_let_are_read_once():
    data, old = buffer("data", "int64", 2), e.Var("old", "int64")
    kernel = function(
        [data],
        Let(old, load(data, 0)),
        loop(i, ops.astype(load(data, 0), "index"), store(data, 0, load(data, 0) + 1)),
        store(data, 1, old),
    )
    array = np.array([5, 0])
    run(kernel, array)
    assert array.tolist() == [10, 5]


def test_a_value_is_used_again_only_while_it_holds():
    a, b, out = buffer("a", "int64", 2), buffer("b", "int64", 1), buffer("out", "int64", 6)
    n, x = e.SizeVar("n"), e.Var("x")
    first, other = e.Load(a, (e.ZERO,)), e.Load(b, (e.ZERO,))

    def put(where, place, value):
        return Store(where, (index(place),), ops.astype(value, "int64"))

    kernel = function(
        [a, b, out, n],
        *(put(out, 0, first + other), put(a, 0, first + 1), put(out, 1, first + other)),
        If(other > 0, (put(b, 0, other * 2), Let(x, n), put(out, 2, x // 3 + n // 2))),
        If(n > 0, (Let(x, n * 2), put(out, 3, x // 3))),
        *(put(out, 4, other), put(out, 5, n // 2)),
    )
    for given, expected in (10, [11, 12, 7, 6, 20, 4]), (-1, [0, 1, 0, 6, -1, 4]):
        result = np.zeros(6, "int64")
        run(kernel, np.int64([1, 0]), np.int64([given]), result, 9)
        assert result.tolist() == expected


def test_while_and_if_count_the_collatz_steps():
    x, steps = buffer("x", "int32"), buffer("steps", "int32")
    is_even = ops.equal(load(x) % 2, 0)
    step = If(is_even, (Store(x, (), load(x) // 2),), (Store(x, (), load(x) * 3 + 1),))
    count = np.zeros((), "int32")
    body = While(ops.not_equal(load(x), 1), (step, Store(steps, (), load(steps) + 1)))
    run(function([x, steps], body), 27, count)
    assert count == 111


@pytest.mark.parametrize("machine", MACHINES)
def test_a_task_sees_scalars_vectors_sizes_and_scratch(machine):
    dtypes = ["bool", "int8", "uint16", "float16", "bfloat16", "float32", "float64", "int64"]
    scalars = [e.Var("x", dtype) for dtype in dtypes]
    out, shared = buffer("out", "float64", n, 3), buffer("shared", "float64", 1)
    odd = e.Var("odd", "boolx3")
    total = sum((ops.astype(x, "float64") for x in scalars), load(shared, 0) + i + n)
    row = Store(out, (e.Ramp(i * 3, e.ONE, 3),), ops.select(odd, total, 0.0))
    kernel = function(
        [out, *scalars],
        Allocate(shared),
        store(shared, 0, 1000),
        Let(odd, ops.equal(e.Ramp(n, e.ONE, 3) % 2, 1)),
        loop(i, n, row, kind=PARALLEL),
    )
    values, result = [True, -2, 65535, 0.5, 0.25, 8, 16, 2**40], stale((5, 3), "float64")
    run(kernel, result, *values, 5, on=machine)
    np.testing.assert_array_equal(result, np.outer(sum(values) + 1005 + np.arange(5), [1, 0, 1]))


def test_a_parallel_loop_inside_another_runs_serially():
    out, result = buffer("out", "int32", 4, 3), stale((4, 3), "int32")
    inner = loop(j, 3, store(out, i * 3 + j, i * 10 + j), kind=PARALLEL)
    outcome = run(function([out], loop(i, 4, inner, kind=PARALLEL)), result)
    assert outcome.tasks == [(2, 4), (0, 2)]
    np.testing.assert_array_equal(result, np.add.outer([0, 10, 20, 30], [0, 1, 2]))


def test_a_task_never_rewrites_the_masked_lanes_of_a_buffer_that_it_shares():
    shared, lanes = buffer("shared", "int32", 8), e.Ramp(e.ZERO, e.ONE, 8)
    own_lane = Store(shared, (lanes,), ops.const(1, "int32x8"), ops.equal(lanes, i))
    kernel = function([], Allocate(shared), loop(i, 8, own_lane, kind=PARALLEL))
    assert "llvm.masked.store" in emit_kernel(kernel, Target()).text


@pytest.mark.parametrize("kind", [SERIAL, PARALLEL])
@pytest.mark.parametrize(("spec", "register"), [(AVX2, "ymm"), (AVX512, "zmm")])
def test_llvm_vectorizes_a_plain_loop_with_no_test_for_overlap(spec, register, kind):
    a, b = buffer("a", "float32", n), buffer("b", "float32", n)
    code = compiled(function([a, b], loop(i, n, store(b, i, load(a, i) + 1.0), kind=kind)), spec)
    assert register in code.assembly
    assert "memcheck" not in code.optimized_ir


def test_the_first_failed_check_reports_its_values_and_stops_the_kernel():
    data, out = buffer("data", "int8", n), buffer("out", "int8", n)
    value = load(data, i)
    passing = Check(ops.less(n, 100), ("too long",))
    failing = Check(value >= 0, ("at ", i, ": ", value, ops.astype(value, "uint8")))
    rows = loop(i, n, failing, store(out, i, value), kind=PARALLEL)
    kernel, result = function([data, out], passing, rows, store(out, 5, 0)), stale(6, "int8")
    outcome = run(kernel, [1, -2, 3, 4, -5, 6], result, 6)
    assert outcome.status != 0
    assert emit_kernel(kernel, Target()).checks[outcome.failure[0] - 1] is failing
    assert outcome.failure[1:5] == [4, -5, 251, 0]
    assert result.tolist() == [1, 77, 77, 4, 77, 77]


def reversing(scratch, data, row, size):
    """Statements that reverse one row of `data` by way of `scratch`."""
    return (
        Allocate(scratch),
        loop(j, size, store(scratch, j, load(data, row * size + j))),
        loop(j, size, store(data, row * size + j, load(scratch, size - 1 - j))),
    )


@pytest.mark.parametrize(
    ("size", "kind", "requests"),
    [(100, SERIAL, 0), (100, PARALLEL, 0), (5000, SERIAL, 1), (5000, PARALLEL, 2), (n, SERIAL, 1)],
)
def test_scratch_is_requested_once_a_call_or_task_unless_it_is_small(size, kind, requests):
    data, scratch = buffer("data", "float32", 6, size), buffer("scratch", "float32", size)
    versions = If(
        i < 5, reversing(scratch, data, i, size), reversing(scratch, data, index(5), size)
    )
    kernel = function([data], loop(i, 6, versions, kind=kind))
    length = 33 if size is n else size
    values = whole((6, length))
    expected = values[:, ::-1].copy()
    outcome = run(kernel, values, *[length] * len(kernel.sizes))
    assert outcome.requests == [4 * length + PADDING] * requests
    np.testing.assert_array_equal(values, expected)


def test_the_stack_holds_a_bounded_total_and_prefers_small_buffers():
    sizes = [4096] * 10 + [16]
    outcome = run(function([], *(Allocate(buffer("scratch", "float32", size)) for size in sizes)))
    assert outcome.requests == [16384 + PADDING] * 7


def test_free_releases_at_once():
    data = buffer("data", "float32", n)
    stages = [buffer("scratch", "float32", n) for _ in range(3)]
    body = [stmt for each in stages for stmt in (*reversing(each, data, e.ZERO, n), Free(each))]
    values = np.arange(5, dtype="float32")
    outcome = run(function([data], *body), values, 5)
    assert (len(outcome.requests), outcome.peak, values.tolist()) == (3, 1, [4, 3, 2, 1, 0])


@pytest.mark.parametrize("culprit", range(4))
def test_every_failure_frees_what_is_held(culprit):
    a, b, c = (buffer(name, "int8", 10**5) for name in "abc")
    which = e.Var("which")
    checks = [Check(ops.not_equal(which, number), ()) for number in range(4)]
    tasks = loop(i, 4, Allocate(c), checks[2], kind=PARALLEL)
    kernel = function(
        [which], Allocate(a), checks[0], Allocate(b), checks[1], Free(a), tasks, checks[3]
    )
    outcome = run(kernel, culprit)
    assert (outcome.failure[0], outcome.live) == (culprit + 1, {})


@pytest.mark.parametrize(
    ("shape", "size", "reported"),
    [
        ((n,), 1000, 8000),
        ((n, n), 2**32, 2**63 - 1),
        ((n * n + 1,), 2**32, 2**63 - 1),
        ((2**40, 2**40), 0, 2**63 - 1),
    ],
)
def test_scratch_that_cannot_be_had_fails_with_its_size(shape, size, reported):
    held, scratch = buffer("held", "int8", n * 0 + 1), buffer("scratch", "float64", *shape)
    outcome = run(function([n], Allocate(held), loop(i, 2, Allocate(scratch))), size, limit=4096)
    assert outcome.status != 0
    assert outcome.failure[:2] == [-1, reported]


def test_scratch_that_is_never_reached_cannot_fail():
    unreached = If(ops.less(n, 0), (Allocate(buffer("scratch", "float64", n)),))
    assert run(function([n], loop(i, 2, unreached)), 1000, limit=0).status == 0


@pytest.mark.parametrize(
    "name", ["", "a b", 'x"\n%0', "größe", "0", "entry", "failure", "define", "i32", "x" * 5000]
)
def test_any_name_is_only_a_name(name):
    a, b, scratch = (buffer(name, "int32", 3) for _ in range(3))
    var, scale = e.Var(name), e.Var(name, "int32")
    body = (
        Allocate(scratch),
        store(scratch, 0, load(a, var) * scale),
        store(b, var, load(scratch, 0)),
    )
    result = stale(3, "int32")
    run(Function(name, (a, b, scale), (loop(var, 3, *body, kind=PARALLEL),)), [1, 2, 3], result, 2)
    assert result.tolist() == [2, 4, 6]
