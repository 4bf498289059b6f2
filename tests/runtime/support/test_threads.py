import ctypes
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.runtime_programs import buffer, compiled, function, load, loop, run_script, store
from numpy.testing import assert_array_equal

from tenloom import runtime
from tenloom.codegen.llvm import toolchain
from tenloom.errors import ArgumentError
from tenloom.ir.expr import Var
from tenloom.ir.stmt import LoopKind
from tenloom.runtime.support import threads

Task = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
ParallelFor = ctypes.CFUNCTYPE(ctypes.c_int32, Task, ctypes.c_void_p, ctypes.c_int64)


def parallel_for(count, task):
    run = ParallelFor(threads.pool()["tenloom_parallel_for"])
    return run(Task(lambda closure, begin, end: task(begin, end) or 0), None, count)


@pytest.mark.parametrize("count", [-1, 0, 1, 2, 7, 1000, 2**62])
@pytest.mark.parametrize("workers", [1, 2, 5])
def test_chunks_cover_the_range_once(count, workers, set_threads):
    set_threads(workers)
    chunks = []
    assert parallel_for(count, lambda *chunk: chunks.append(chunk)) == 0
    reached = 0
    for begin, end in sorted(chunks):
        assert reached == begin < end
        reached = end
    assert reached == max(count, 0)


def test_exactly_the_chosen_number_of_threads_take_part(set_threads):
    for count in (4, 2, 1, 3, 4):
        set_threads(count)
        seen, everyone = set(), threading.Barrier(count, timeout=60)

        def task(begin, end):
            if threading.get_ident() not in seen:
                seen.add(threading.get_ident())
                everyone.wait()
            time.sleep(0.001)

        parallel_for(1000, task)
        assert len(seen) == runtime.num_threads() == count
        assert not everyone.broken
        time.sleep(0.02)  # Lets the workers fall asleep, so that the next loop must wake them.


def test_a_stalled_thread_holds_up_only_its_own_chunk(set_threads):
    set_threads(2)
    stalled, rest_done = [], threading.Event()

    def task(begin, end):
        if begin == 0:
            stalled.append((end, rest_done.wait(60)))
        elif end == 1000:
            rest_done.set()

    parallel_for(1000, task)
    [(end, was_released)] = stalled
    assert was_released
    assert end <= 250


def test_no_chunk_starts_after_a_failure(set_threads):
    set_threads(2)
    chunks = []
    assert parallel_for(10_000, lambda *chunk: chunks.append(chunk) or 5) == 5
    assert len(chunks) <= 2
    assert parallel_for(10, lambda begin, end: 0) == 0


def test_nested_loops_and_concurrent_callers_run_each_iteration_once(set_threads):
    set_threads(3)
    n = Var("n")
    out = buffer("Out", n, 5, dtype="int32")

    def row(i):
        def bump(j):
            return [store(out, i * 5 + j, load(out, i * 5 + j) + 1)]

        return [loop(5, bump, LoopKind.PARALLEL)]

    kernel = compiled(function([out], loop(n, row, LoopKind.PARALLEL)))

    def count_calls(rows):
        counts = np.zeros((rows, 5), "int32")
        for _ in range(2000):
            kernel(counts)
        return counts

    with ThreadPoolExecutor(4) as callers:
        for counts in callers.map(count_calls, [1, 2, 97, 3000]):
            assert_array_equal(counts, 2000)


@pytest.mark.parametrize("count", [0, -1, 2.0, "2", 10**6])
def test_a_bad_number_of_threads_is_refused(count):
    with pytest.raises(ArgumentError, match="number of threads must be a whole number"):
        runtime.set_num_threads(count)


def test_the_environment_sets_the_threads_and_a_bad_value_can_be_corrected():
    script = """
        import os, pytest
        from tenloom import errors, runtime
        with pytest.raises(errors.ArgumentError, match="TENLOOM_NUM_THREADS .* 'many'"):
            compiled(vector_add(kind=LoopKind.PARALLEL))
        os.environ["TENLOOM_NUM_THREADS"] = "3"
        compiled(vector_add(kind=LoopKind.PARALLEL))
        print(runtime.num_threads())
    """
    assert run_script(script, TENLOOM_NUM_THREADS="many") == "3"


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"OMP_NUM_THREADS": "37"}, 37),
        ({"OMP_NUM_THREADS": " 37 , 2"}, 37),
        ({"OMP_NUM_THREADS": "37", "TENLOOM_NUM_THREADS": "5"}, 5),
        ({"OMP_NUM_THREADS": "37", "TENLOOM_NUM_THREADS": ""}, 37),
        ({"OMP_NUM_THREADS": ""}, 11),
    ],
)
def test_openmps_variable_comes_after_tenlooms_own(environment, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(threads, "_threads", None)
    monkeypatch.setattr(threads, "usable_cpus", lambda: 11)
    assert runtime.num_threads() == expected


def test_a_bad_openmp_variable_costs_a_warning(monkeypatch):
    monkeypatch.setattr(os, "environ", {"OMP_NUM_THREADS": "many"})
    monkeypatch.setattr(threads, "_threads", None)
    with pytest.warns(RuntimeWarning, match="OMP_NUM_THREADS is 'many'"):
        assert runtime.num_threads() == threads.usable_cpus()


@pytest.mark.parametrize(
    ("triple", "instruction"), [("x86_64-linux-gnu", "pause"), ("aarch64-linux-gnu", "isb")]
)
def test_a_polling_thread_pauses(triple, instruction):
    text = Path(threads.__file__).with_name("pool.ll").read_text() + threads.processor_functions(
        triple
    )
    machine = toolchain.machine(triple, "", "")
    with toolchain.parsed(machine, text) as module:
        assert f"\t{instruction}" in machine.emit_assembly(module)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs affinity masks")
def test_the_default_follows_the_affinity_mask_and_more_threads_share_one_core():
    script = """
        import numpy as np
        from tenloom import runtime
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        print(runtime.num_threads())
        runtime.set_num_threads(4)
        add, (a, b, c) = compiled(vector_add(kind=LoopKind.PARALLEL)), np.ones((3, 9999), "f")
        for _ in range(500):
            add(a, b, c)
        print(c.sum())
    """
    assert run_script(script).split() == ["1", "19998.0"]


def test_fork_and_exit_are_clean_while_another_thread_runs_a_kernel():
    script = """
        import signal, threading
        import numpy as np
        from tenloom.ir.stmt import Allocate
        n = Var("n")
        out, scratch = buffer("Out", n), buffer("Scratch", n)
        fill = loop(n, lambda i: [store(scratch, i, i)], LoopKind.PARALLEL)
        flip = loop(n, lambda i: [store(out, i, load(scratch, n - 1 - i))], LoopKind.PARALLEL)
        kernel = compiled(function([out], Allocate(scratch), fill, flip))
        running = threading.Event()

        def keep_busy(result=np.zeros(100_000, "f")):
            while True:
                kernel(result)
                running.set()

        threading.Thread(target=keep_busy, daemon=True).start()
        running.wait()
        for _ in range(10):
            if (child := os.fork()) == 0:
                signal.alarm(60)
                result = np.zeros(100_000, "f")
                kernel(result)
                has_workers = sys.platform != "linux" or len(os.listdir("/proc/self/task")) >= 3
                os._exit(not (has_workers and (result[::-1] == np.arange(100_000)).all()))
            print(os.waitpid(child, 0)[1], end="")
    """
    assert run_script(script, TENLOOM_NUM_THREADS="3") == "0" * 10
