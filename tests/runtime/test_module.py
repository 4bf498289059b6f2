import gc
import sys
import time
import weakref

import numpy as np
import pytest
from helpers.runtime_programs import (
    buffer,
    compiled,
    function,
    index,
    load,
    loop,
    store,
    vector_add,
)
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import runtime, te
from tenloom.errors import ArgumentError, BoundsError, TargetError
from tenloom.ir.dtype import INT32
from tenloom.ir.expr import Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.stmt import Allocate, Check, LoopKind
from tenloom.runtime.support import jit
from tenloom.target import Target


def constant(name, value):
    out = buffer("Out", 1)
    return compiled(function([out], store(out, 0, value), name=name))


def test_a_group_calls_its_first_function_and_finds_the_others_by_name():
    odd = 'naïve "two"'
    group = runtime.ModuleGroup([constant("one", 1.0), constant(odd, 2.0)])
    out = np.zeros(2, "float32")
    group(out[:1])
    group[odd](out[1:])
    assert_array_equal(out, [1, 2])
    assert (group.entry_name, group.imported_modules) == ("one", [])
    with pytest.raises(ArgumentError, match=r"no function is named 'three'.*\n.*'one'"):
        group["three"]
    with pytest.raises(ArgumentError, match="two functions are named 'one'"):
        runtime.ModuleGroup([group, constant("one", 3.0)])


def test_source_is_llvm_ir_or_assembly():
    add = compiled(vector_add())
    assert add.get_source() == add.get_source("ll")
    assert "fadd" in add.get_source("ll")
    assert ".globl" in add.get_source("asm")
    with pytest.raises(ArgumentError, match=r"'cu'.*\n.*'ll' or 'asm'"):
        add.get_source("cu")


def test_code_for_another_cpu_has_source_but_cannot_be_called():
    other = "x86_64" if Target("llvm").architecture == "aarch64" else "aarch64"
    add = compiled(vector_add(kind=LoopKind.PARALLEL), f"llvm -mtriple={other}-linux-gnu")
    assert other in add.get_source("ll")
    with pytest.raises(TargetError, match=f"'add' was built for .*{other}"):
        add(*np.ones((3, 4), "float32"))


@pytest.mark.parametrize("kind", [LoopKind.SERIAL, LoopKind.PARALLEL])
@pytest.mark.parametrize("step", [1, 2], ids=["contiguous", "strided"])
def test_a_failed_check_gives_its_values_and_leaves_the_kernel_usable(kind, step, set_threads):
    set_threads(3)
    a, out = buffer("A", 1000, dtype="uint64"), buffer("Out", 1000, dtype="uint64")

    def body(i):
        yield Check(load(a, i) < 10, ("A[", i, "] is ", load(a, i), " {", -i, "}"))
        yield store(out, i, load(a, i))

    kernel = compiled(function([a, out], loop(1000, body, kind)))
    values, result = np.ones(1000 * step, "uint64")[::step], np.zeros(1000, "uint64")
    values[700] = 2**64 - 1
    with pytest.raises(BoundsError) as caught:
        kernel(values, result)
    assert str(caught.value) == f"A[700] is {2**64 - 1} {{-700}}"
    values[700] = 9
    kernel(values, result)
    assert_array_equal(result, values)


def test_scratch_that_cannot_be_allocated_is_a_memory_error():
    n = Var("n", "int64")
    scratch, out = buffer("Scratch", n, dtype="int64"), buffer("Out", 1, dtype="int64")
    fill = loop(n, lambda i: [store(scratch, i, i)])
    read = store(out, 0, load(scratch, index(n) - 1))
    kernel, result = compiled(function([n, out], Allocate(scratch), fill, read)), np.array([0])
    with pytest.raises(MemoryError, match=f"{2**58:,} bytes"):
        kernel(2**55, result)
    kernel(100_000, result)
    assert result[0] == 99_999


def test_code_is_unloaded_with_the_last_way_to_call_it(monkeypatch):
    libraries, load_object = [], jit.load_object

    def spy(*args):
        libraries.append(weakref.ref(library := load_object(*args)))
        return library

    monkeypatch.setattr(jit, "load_object", spy)
    call = constant("one", 1.0).__call__
    gc.collect()
    out = np.zeros(1, "float32")
    call(out)
    assert out[0] == 1
    del call
    assert libraries[0]() is None


def test_a_kernel_runs_without_the_interpreter_lock():
    out, result = buffer("Out", 1, dtype="int32"), np.array([77], "int32")
    is_held = ForeignCall(INT32, Language.C, "PyGILState_Check", ())
    compiled(function([out], store(out, 0, is_held)))(result)
    assert result[0] == 0


def test_calls_leave_reference_counts_as_they_were():
    add, (a, b, out) = compiled(vector_add()), np.ones((3, 4), "float32")
    strided = np.ones(8, "float32")[::2]
    before = [sys.getrefcount(x) for x in (a, strided, out)]
    nones = sys.getrefcount(None)
    for _ in range(1000):
        add(a, b, out)
        add(a, strided, out)
    assert [sys.getrefcount(x) for x in (a, strided, out)] == before
    assert abs(sys.getrefcount(None) - nones) < 500


class Clockwork(runtime.Module):
    """A module whose call takes 2 ms on a clock of its own."""

    calls = 0

    def __call__(self, *args):
        self.calls += 1

    def get_source(self, fmt=""):
        return ""


@pytest.fixture
def clockwork(monkeypatch):
    module = Clockwork("tick")
    monkeypatch.setattr(time, "perf_counter", lambda: module.calls * 0.002)
    return module


def test_timing_warms_up_then_averages_each_repeat(clockwork):
    result = clockwork.time_evaluator("tick", runtime.cpu(), number=5, repeat=3)()
    assert result.results == pytest.approx([0.002] * 3)
    assert clockwork.calls == 16


def test_a_short_repeat_is_made_again_with_more_calls(clockwork):
    result = clockwork.time_evaluator("tick", runtime.cpu(), 1, 2, min_repeat_ms=100)()
    assert result.results == pytest.approx([0.002] * 2)
    assert 100 < clockwork.calls < 150


@pytest.mark.parametrize("option", [{"number": 0}, {"repeat": 1.5}, {"min_repeat_ms": np.nan}])
def test_a_bad_timing_option_is_named(clockwork, option):
    with pytest.raises(ArgumentError, match=next(iter(option))):
        clockwork.time_evaluator("tick", runtime.cpu(), **option)


def test_a_result_prints_its_statistics():
    assert str(runtime.BenchmarkResult((0.001, 0.002, 0.006))) == (
        "mean 3.000 ms, median 2.000 ms, min 1.000 ms, max 6.000 ms, std 2.160 ms"
    )


def test_a_timer_prepares_each_repeat_and_rests_between_them(monkeypatch):
    events = []
    monkeypatch.setattr("time.sleep", events.append)
    tl.register_func("timing.prepare", lambda a: events.append("prepare"), override=True)
    A = te.compute((1,), lambda i: 1.0)
    kernel = tl.build(te.create_schedule(A.op), [A])
    options = {"cooldown_interval_ms": 250, "repeats_to_cooldown": 2, "f_preproc": "timing.prepare"}
    kernel.time_evaluator(kernel.entry_name, tl.cpu(), 1, 3, **options)(np.zeros(1, "float32"))
    assert events == ["prepare", "prepare", 0.25, "prepare"]
