"""What a graph's native function promises of memory, threads, signals and sizes."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.control_graphs import COUNT, ROW, counted, module_of
from helpers.runtime_programs import run_script
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, tir
from tenloom.script import ir as I
from tenloom.script import relax as R
from tenloom.script import tir as T

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads Linux's counters")
both_runners = pytest.mark.parametrize("target", ["llvm", "interp"])

# `main(x, limit)` has three large values alive, and fails after them if x is longer than `limit`.
PRELUDE = """
import resource, numpy as np, tenloom as tl
from tenloom import relax
from tenloom.script import ir as I
from tenloom.script import relax as R
from tenloom.script import tir as T
from helpers.control_graphs import COUNT, ROW, module_of

def define(builder, x, limit):
    y = builder.emit(R.cumsum(R.cumsum(x, 0), 0))
    builder.emit(R.assert_op(R.astype(R.max(y) * 0.0, "int64") + x.struct_info.shape[0] <= limit))
    return R.cumsum(y, 0), y

built = relax.build(module_of(define, x=ROW, limit=COUNT))
main, x = relax.VirtualMachine(built, tl.cpu())["main"], np.zeros(1 << 20, "float32")
megabytes = lambda: int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20
"""


def graph(define, target="llvm", **infos):
    return relax.VirtualMachine(relax.build(module_of(define, **infos), target), tl.cpu())["main"]


@on_linux
def test_warm_calls_fault_no_pages_and_memory_stays_flat_whatever_they_do():
    script = """
faults = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_minflt
for _ in range(3):
    main(x, x.size)
before = faults()
for n in range(20):
    main(x[n:], x.size)
assert faults() - before < 10, faults() - before
before = megabytes()
for n in range(1, x.size, 4001):
    main(x[:n], x.size)
assert megabytes() - before < 40, megabytes() - before
before = megabytes()
for _ in range(50):
    try:
        main(x, 0)
    except tl.BoundsError:
        relax.VirtualMachine(built, tl.cpu())["main"](x, x.size)
    else:
        raise SystemExit("no check failed")
assert megabytes() - before < 40, megabytes() - before
"""
    run_script(PRELUDE + script, TENLOOM_NUM_THREADS="1")


@on_linux
def test_a_child_that_is_forked_during_calls_makes_its_own():
    script = """
import os, threading
done = threading.Event()
def work():
    while not done.is_set():
        main(x, x.size)
threading.Thread(target=work).start()
for _ in range(5):
    if not (child := os.fork()):
        os._exit(int(main(np.ones(3, "float32"), 3)[0].numpy()[-1]))
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end="")
done.set()
kept = main(x, x.size)  # It is freed while the interpreter shuts down.
"""
    assert run_script(PRELUDE + script, TENLOOM_NUM_THREADS="2") == "10" * 5


def test_ctrl_c_stops_a_loop_that_never_ends():
    script = """
import signal, threading, numpy as np, tenloom as tl
from tenloom import relax
from helpers.control_graphs import COUNT, module_of

define = lambda builder, n: builder.while_loop(lambda i: (i < 9, i + n), True, [n])
main = relax.VirtualMachine(relax.build(module_of(define, n=COUNT)), tl.cpu())["main"]
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    main(0)
except KeyboardInterrupt:
    print(main(4)[0].numpy())
"""
    assert run_script(script) == "16"


def test_threads_in_one_loop_each_carry_their_own_values():
    def define(builder, x, count):
        def trip(i, y):
            return i + 1 < count, i + 1, y + x

        return builder.while_loop(trip, True, [R.const(0, "int64"), x])[1]

    main = graph(define, x=ROW, count=COUNT)
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: main(np.full(n, n, "float32"), 50_000), range(40)))
    for n, result in enumerate(results):
        assert_array_equal(result.numpy(), np.full(n, 50_001 * n))


def test_a_stack_of_many_slices_grows_in_linear_time():
    def define(builder, count):
        def trip(i):
            return i + 1 < count, i + 1, R.full((16,), i, "int64")

        return builder.while_loop(trip, True, [R.const(0, "int64")])[1]

    # Copying all the earlier slices at each trip would move 6 TB.
    assert_array_equal(graph(define, count=COUNT)(300_000).numpy()[:, 7], np.arange(300_000))


def test_a_new_shape_runs_no_python_and_a_result_outlives_its_graph():
    flat, events = graph(lambda _, x: -x, x=ROW).flat(), []
    rows = [whole(n) for n in range(1, 9)]
    sys.setprofile(lambda frame, event, _: events.append(event))
    results = list(map(flat, rows))
    sys.setprofile(None)
    assert "call" not in events
    del flat
    gc.collect()
    for (result,), row in zip(results, rows, strict=True):
        assert type(result) is np.ndarray and result.ctypes.data % 64 == 0
        result += row
        assert not result.any()


@both_runners
def test_sizes_too_large_for_memory_or_for_64_bits_are_refused(target):
    def define(builder, count):
        [n] = builder.emit(R.tensor_to_shape(count)).struct_info.values
        return R.ones((n * n * n * n, 2), "int8")

    main = graph(define, target, count=COUNT)
    for count in 1 << 15, 1 << 16, 1 << 32, (1 << 63) - 1:  # Two of the products wrap to 0.
        with pytest.raises(MemoryError, match=rf"(?s)would have the shape.*is {count}, as read"):
            main(count)
    with pytest.raises(MemoryError, match="allocate"):
        main(1 << 13)
    assert main(2).shape == (16, 2)


@both_runners
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_a_size_is_read_in_its_own_type(dtype, target):
    main = graph(lambda b, x: R.tensor_to_shape(x), target, x=R.Tensor((2,), dtype))
    most = min(np.iinfo(dtype).max, (1 << 63) - 1)
    assert main(np.array([3, most], dtype)) == (3, most)
    if dtype != "uint8":
        with pytest.raises(tl.BoundsError, match="but is -1"):
            main(np.array([0, -1]).astype(dtype))


@both_runners
def test_sizes_divide_and_choose_as_in_python(target):
    sizes = ["(n - 7) // 2 + 4", "(n - 7) % 3", "T.if_then_else(n < 3, n * n, T.max(n - 9, 1))"]
    main = graph(lambda _, x: R.shape(sizes), target, x=ROW)
    for n in range(12):
        assert main(whole(n)) == ((n - 7) // 2 + 4, (n - 7) % 3, n * n if n < 3 else max(n - 9, 1))


@both_runners
def test_only_the_chosen_side_of_a_size_may_not_overflow(target):
    size = "T.if_then_else(k < n, k + n, T.if_then_else(n < 9, n, k * n))"
    main = graph(lambda *_: R.shape([size]), target, sizes=R.Shape(["k"]), x=ROW)
    assert main([1 << 62], whole(4)) == (4,)
    with pytest.raises(tl.ArgumentError, match=f"'k' is {1 << 62}"):
        main([1 << 62], whole(12))


def test_a_size_that_an_empty_axis_leaves_open_is_still_solved():
    main = graph(lambda _, x: (R.shape(["k"]), -x), x=R.Tensor(("2 * k",), "float32"))
    for k in 0, 3:
        shape, y = main(whole(2 * k))
        assert shape == (k,)
        assert_array_equal(y.numpy(), -whole(2 * k))


def test_a_kernel_that_calls_python_runs_beside_control_flow():
    @tl.register_func("native.double", override=True)
    def double(x, y):
        y.copyfrom(2 * x.numpy())

    def doubled(x):
        return te.extern(x.shape, [x], lambda a, b: tir.call_packed("native.double", a[0], b[0]))

    main = graph(lambda b, count: b.emit_te(doubled, b.emit(counted(b, count))), count=COUNT)
    assert main(3).numpy().tolist() == [0, 2, 4]


@I.ir_module
class ByHand:
    @T.prim_func
    def pairs(a: T.handle, b: T.handle, step: T.int8):
        n = T.int64()
        A, B = T.match_buffer(a, (2 * n + 1,), "int32"), T.match_buffer(b, (3 * n,), "int32")
        for i in range(3 * n):
            B[i] = A[i // 3 * 2] * T.Cast("int32", step)

    @R.function
    def main(x: R.Tensor(("m",), "int32"), steps: R.Shape(["k"])):
        m, k = T.int64(), T.int64()
        out = R.Tensor(((m - 1) // 2 * 3,), "int32")
        return R.call_tir(ByHand.pairs, (x,), out_sinfo=out, tir_vars=R.shape([k - 200]))


@both_runners
def test_a_hand_written_kernel_gets_its_sizes_solved_and_its_scalars_checked(target):
    main = relax.VirtualMachine(relax.build(ByHand, target), tl.cpu())["main"]
    for length in 1, 7:
        x = whole(length, "int32")
        assert_array_equal(main(x, [198]).numpy(), -2 * x[:-1:2].repeat(3))
    for length, k, message in [
        (4, 200, "must be 3, but is 4"),
        (3, 328, "'step' of 'pairs' must be from -128 to 127, but is 128"),
        (3, 71, "but is -129"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            main(whole(length, "int32"), [k])


def test_a_usual_call_runs_no_python():
    main, x = graph(lambda builder, x: (x + x, x * x), x=ROW), whole((5,))
    frames = []
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame))
    results = main(x)
    sys.setprofile(None)
    assert not frames
    for pair in results, main(x=x), main(np.repeat(x, 2)[::2]):
        assert [(y.dtype, y.device) for y in pair] == [("float32", tl.cpu())] * 2
        assert_array_equal([y.numpy() for y in pair], [x + x, x * x])
