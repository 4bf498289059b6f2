"""The host's side of a call on a GPU: arrays, arguments, launches and intermediates."""

import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import gpus
from helpers.arrays import stale, whole
from helpers.programs import buffer, index, launch, load, loop, scratch, store
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.ir import ops
from tenloom.ir.dtype import INT32
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier
from tenloom.ir.stmt import Allocate, Check, Evaluate, Free, If, Let
from tenloom.runtime.devices import driver_of
from tenloom.runtime.gpu.memory import Memory
from tenloom.runtime.ndarray import DeviceArray
from tenloom.runtime.signature import Signature
from tenloom.target.kinds import KINDS

bx, tx, n, m, i = Var("blockIdx.x"), Var("threadIdx.x"), SizeVar("n"), SizeVar("m"), Var("i")
A, B = buffer("A", n), buffer("B", n)


def build(params, *body, target="opencl"):
    return tl.build(Function("f", tuple(params), body), target=target)


def increment(source, result, amount=1):
    return launch({bx: n}, store(result, bx, load(source, bx) + amount))


@pytest.fixture
def dev():
    return gpus.opencl()


@pytest.fixture
def calls(dev, monkeypatch):
    """The names of the driver's methods, as they are called."""
    log, driver = [], driver_of(dev)
    for name in "_allocate", "_transfer", "_launch", "synchronize":

        def logged(*args, name=name, method=getattr(driver, name), **named):  # noqa: B008
            log.append(name.lstrip("_"))
            return method(*args, **named)

        monkeypatch.setattr(driver, name, logged)
    return log


@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_arrays_go_to_a_device_and_back(dev, dtype, shape):
    values = np.asarray(whole(shape, dtype)).T
    there = tl.nd.array(values, dev)
    assert (there.shape, there.dtype, there.device) == (values.shape, dtype, dev)
    wider = tl.nd.empty(values.shape, "float64", dev).copyfrom(there)
    for other in there.copyto(dev), there.copyto(tl.cpu()), copy.deepcopy(there), wider:
        assert_array_equal(other.numpy(), values.astype(other.dtype.numpy), strict=True)
    assert_array_equal(np.asarray(there.copyfrom(there)), values)


def test_device_arrays_have_lanes_and_refuse_bad_shapes(dev):
    vectors = tl.nd.empty(3, "int8x4", dev).copyfrom(whole((3, 4)))
    assert vectors.shape == (3,) and "opencl(0)" in repr(vectors)
    assert_array_equal(tl.nd.array(vectors).numpy(), whole((3, 4)))
    with pytest.raises(tl.ArgumentError, match=r"shape \(3,\) into shape \(3, 4\)"):
        vectors.copyfrom(whole(3))
    with pytest.raises(tl.ArgumentError, match="negative"):
        tl.nd.empty((-1, -1), "float32", dev)
    with pytest.raises(MemoryError, match="cannot allocate"):
        tl.nd.empty(2**70, "float32", dev)


def test_an_array_in_the_wrong_memory_is_refused_with_the_remedy(dev):
    module, there = build([A, B], increment(A, B)), tl.nd.array(whole(3), dev)
    for wrong in whole(3), tl.nd.array(whole(3)), [1, 2, 3]:
        with pytest.raises(tl.ArgumentError, match=r"(?s)'B'.*tl.nd.array\(x, tl.opencl\(0\)\)"):
            module(there, wrong)
    with pytest.raises(tl.ArgumentError, match=r"on the device cuda\(0\), but got .* opencl\(0\)"):
        build([A, B], increment(A, B), target="cuda")(there, there)
    for target in "llvm", "interp":
        with pytest.raises(tl.ArgumentError, match=r"(?s)'A'.*is on opencl\(0\).*\.numpy\(\)"):
            build([A], loop(i, n, store(A, i, 1.0)), target=target)(there)


def test_device_arguments_are_checked_like_any_others(dev):
    module, three = build([A, B], increment(A, B)), tl.nd.array(whole(3), dev)
    for other, message in [
        (tl.nd.empty(4, "float32", dev), "'n' is 3, from axis 0 of 'A'"),
        (tl.nd.empty(3, "int32", dev), "must have dtype float32"),
        (tl.nd.empty((3, 1), "float32", dev), "must have rank 1"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            module(three, other)
    with pytest.raises(tl.ArgumentError, match="takes 2 arguments"):
        module(three)


def test_memories_at_addresses_overlap_when_they_share_a_byte():
    spans = [(start, size) for start in range(1, 6) for size in range(4)]
    for a, p in spans:
        for b, q in spans:
            shared = set(range(a, a + p)) & set(range(b, b + q))
            assert Memory(a, p).overlaps(Memory(b, q)) == bool(shared)


def test_the_host_runs_loops_branches_and_arithmetic():
    x, step, count = Var("x", "float32"), Var("step", "float32"), Var("count")
    rounds = If(i % 2 < 1, (increment(B, B, step),), (increment(B, B, i.astype("float32")),))
    lets = (
        Let(step, 1 / x),
        Let(count, index(ops.call("sqrt", n.astype("float32")).astype("int32"))),
    )
    module = build([B, x], *lets, loop(i, count, rounds))
    for size, value, added in [(17, 0.5, 8), (4, 0.5, 3), (1, 0.0, np.inf), (1, -0.0, -np.inf)]:
        assert_array_equal(gpus.run(module, whole(size), value)[0], whole(size) + added)


def test_a_call_never_takes_the_scalars_of_an_earlier_one():
    x = Var("x", "float32")
    module = build([B, x], increment(B, B, x))
    for value in 1, 1.5, np.float32(2), np.int32(2**30), 1, 2:
        assert gpus.run(module, whole(1) * 0, tl.nd.array(value))[0] == value
        assert gpus.run(module, whole(1) * 0, value)[0] == value


def test_an_array_that_vectors_need_aligned_is_copied_if_it_is_not():
    signature = Signature(Function("f", (A,), ()))
    at = [DeviceArray(Memory(address, 32), (8,), A.dtype, tl.cuda()) for address in (4096, 4100)]
    assert [signature.device_memories([x], {A: 16})[1] for x in at] == [[], [0]]


def test_a_chain_reuses_two_intermediates_and_never_waits(dev, calls):
    stages = [A, *(buffer("T", n) for _ in range(9))]
    body = []
    for source, result in zip(stages, stages[1:], strict=False):  # noqa: RUF007
        body += [Allocate(result), increment(source, result), *[Free(source)] * (source is not A)]
    module = build([A, B], *body, increment(stages[-1], B))
    a, b = tl.nd.array(whole(100_003), dev), tl.nd.array(stale(100_003), dev)
    calls.clear()
    module(a, b)
    assert calls.count("allocate") <= 2
    calls.clear()
    module(a, b)
    assert calls == ["launch"] * 10
    assert_array_equal(b.numpy(), whole(100_003) + 10)


def test_threads_share_a_module_but_not_its_intermediates(dev):
    middle = buffer("T", n)
    module = build([A, B], Allocate(middle), increment(A, middle), increment(middle, B))

    def is_right(seed):
        values = whole(50 + seed % 3, seed=seed)
        return (gpus.run(module, values, stale(len(values)))[1] == values + 2).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(100)))


def test_an_empty_launch_runs_nothing(dev, calls):
    middle = buffer("T", n)
    fewer = launch({bx: n - 5, tx: n + 10**6}, store(B, 0, 1.0))
    gpus.run(build([A, B], Allocate(middle), increment(A, middle), fewer), whole(0), whole(0))
    assert "launch" not in calls


TILE, OWN = scratch("tile", (m, m), "shared"), scratch("own", 2**22, "local")
HUGE = buffer("huge", (m, m))


@pytest.mark.parametrize(
    ("later", "error", "message"),
    [
        ([launch({tx: m}, store(B, 0, 1.0))], tl.TargetError, f"'B' needs {2**32} threads"),
        ([launch({bx: m}, store(B, 0, 1.0))], tl.TargetError, "blocks along blockIdx.x"),
        (
            [
                launch(
                    {}, Allocate(TILE), store(TILE, 0, 1.0), Barrier(), store(B, 0, load(TILE, 0))
                )
            ],
            tl.TargetError,
            f"{2**66} bytes of shared memory for 'tile'",
        ),
        ([Allocate(HUGE), increment(A, HUGE)], MemoryError, "cannot allocate"),
        ([Check(m < 5, ("m is ", m))], tl.BoundsError, f"m is {2**32}"),
    ],
)
def test_run_time_sizes_are_refused_before_anything_is_written(dev, later, error, message):
    b = tl.nd.array(stale(3), dev)
    with pytest.raises(error, match=message):
        build([A, B, m], increment(A, B), *later)(tl.nd.array(whole(3), dev), b, 2**32)
    assert_array_equal(b.numpy(), stale(3))


def test_local_scratch_that_would_overflow_a_stack_is_refused():
    body = Allocate(OWN), store(OWN, n, 1.0), store(B, tx, load(OWN, n * n))
    with pytest.raises(tl.TargetError):
        gpus.run(build([B], launch({tx: 8}, *body)), stale(8))


def test_no_kernel_runs_after_one_that_fails(dev):
    module = build([A, B], launch({bx: n}, Check(load(A, bx) < 10, ("at ", bx))), increment(A, B))
    b = tl.nd.array(stale(3), dev)
    with pytest.raises(tl.BoundsError, match="at 2"):
        module(tl.nd.array(np.array([0, 0, 10], "float32"), dev), b)
    assert_array_equal(b.numpy(), stale(3))
    assert_array_equal(gpus.run(module, whole(3), stale(3))[1], whole(3) + 1)


def test_a_loop_of_kernels_with_barriers_stops_at_its_first_failure(dev):
    tile = scratch("tile", 2, "shared")
    swap = Allocate(tile), store(tile, tx, load(B, 2 * bx + tx)), Barrier()
    check = Check(load(tile, 1 - tx) < 3, ("round ", i))
    body = *swap, check, store(B, 2 * bx + tx, load(tile, 1 - tx) + 1)
    module = build([B], loop(i, 9, launch({bx: n // 2, tx: 2}, *body)))
    b = tl.nd.array(np.float32([0, 0, -90, -90]), dev)
    with pytest.raises(tl.BoundsError, match="round 3"):
        module(b)
    assert b.numpy()[0] == 3 and b.numpy()[2] in (-87, -86)


def test_timing_waits_for_the_device(dev, calls):
    module, args = build([A, B], increment(A, B)), [tl.nd.array(whole(3), dev) for _ in "AB"]
    calls.clear()
    module.time_evaluator("f", dev, number=2, repeat=2)(*args)
    assert calls == ["launch", "synchronize", *["launch", "launch", "synchronize"] * 2]
    with pytest.raises(tl.ArgumentError, match=r"Use tl.opencl\(0\)"):
        module.time_evaluator("f", tl.cpu())


@pytest.mark.parametrize(
    ("target", "stmt", "message"),
    [
        ("llvm", increment(A, B), "binds loops to GPU threads"),
        ("c", increment(A, B), "binds loops to GPU threads"),
        ("cuda", loop(i, n, store(B, i, 1.0)), "'B' has no thread binding"),
        ("cuda", If(load(A, 0) < 1, (increment(A, B),)), "outside any GPU kernel"),
        ("opencl", launch({}, Allocate(scratch("L", n, "local"))), "'L' has the run-time shape"),
        (
            "opencl",
            launch({}, Evaluate(ForeignCall(INT32, Language.PYTHON, "g", ()))),
            "the Python function 'g'",
        ),
    ],
)
def test_work_in_the_wrong_place_is_refused_at_build(target, stmt, message):
    with pytest.raises(tl.TargetError, match=message):
        build([A, B], stmt, target=target)


def test_a_missing_device_can_be_named_but_not_used():
    tl.target.register("my-gpu", base="rocm", max_num_threads=2048)
    try:
        missing = [tl.device("my-gpu", 0), tl.opencl(99), tl.cuda(99)]
    finally:
        del KINDS["my-gpu"]
    assert missing[0] == tl.rocm()
    for gpu in missing:
        assert not gpu.exist
        with pytest.raises(tl.TargetError, match=r"(?i)rocm|opencl|cuda"):
            tl.nd.array(whole(3), gpu)
    with pytest.raises(tl.TargetError, match="count from 0"):
        tl.opencl(-1)


def test_only_running_needs_the_extras():
    script = """if True:
        import sys
        sys.modules["pyopencl"] = sys.modules["cuda"] = None
        import tenloom as tl
        from tenloom.runtime.gpu.nvrtc import compile_cuda

        for target in "opencl", "cuda":
            tl.build(tl.ir.function.Function("f", (), ()), target=target).get_source()
        for use in tl.opencl().sync, lambda: compile_cuda("", "sm_80"):
            try:
                use()
            except tl.TargetError as error:
                print(error)
    """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "tenloom[opencl]" in printed and "tenloom[cuda]" in printed


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_is_refused_where_it_would_hang(dev):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        answer = pool.apply_async(dev.sync)
        with pytest.raises(tl.TargetError, match="forked"):
            answer.get(60)
