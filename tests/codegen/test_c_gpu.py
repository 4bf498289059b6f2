"""OpenCL C and CUDA C from hand-written kernels. The first is run, and the second compiled."""

import re
import textwrap

import numpy as np
import pytest
from helpers import gpus
from helpers.arrays import stale, whole
from helpers.programs import buffer, index, launch, load, loop, ramp, scratch, store

import tenloom as tl
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.stmt import Allocate, Check, Evaluate, If, Let, While
from tenloom.runtime.gpu.nvrtc import compile_cuda

DTYPES = ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]
bx, by, bz = (e.Var(f"blockIdx.{axis}") for axis in "xyz")
tx, ty, tz = (e.Var(f"threadIdx.{axis}") for axis in "xyz")
n, i = e.SizeVar("n"), e.Var("i")


def build(target, params, *body, name="f", **imports):
    return tl.build(Function(name, tuple(params), body, **imports), target=target)


def agree(params, body, *args):
    """OpenCL leaves the arrays as the interpreter does."""
    function = Function("f", tuple(params), tuple(body))
    gpus.also_compile_as_cuda(function)
    results = gpus.run(tl.build(function, target="opencl"), *args)
    tl.build(function, target="interp")(*args)
    for param, actual, expected in zip(params, results, args, strict=True):
        np.testing.assert_array_equal(actual, expected, param.name)


def reversal(target, narrow):
    a, b, tile = buffer("A", n), buffer("B", n), scratch("A.shared", 8, "shared")
    at = bx * 8 + tx
    body = Allocate(tile), store(tile, tx, load(a, at)), Barrier(), store(b, at, load(tile, 7 - tx))
    return build(target, [a, b], launch({bx: n // 8, tx: 8}, *body, narrow=narrow), name="reverse")


def test_opencl_reads_like_the_program():
    assert reversal("opencl", narrow=False).get_source() == textwrap.dedent("""\
        __kernel void reverse_kernel(__global const float *restrict A, __global float *B) {
          __local float A_shared[8];
          const int blockIdx_x = get_group_id(0);
          const int threadIdx_x = get_local_id(0);
          A_shared[threadIdx_x] = A[blockIdx_x * 8 + threadIdx_x];
          barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
          B[blockIdx_x * 8 + threadIdx_x] = A_shared[7 - threadIdx_x];
        }
        """)


def test_cuda_reads_like_the_program():
    module = reversal("cuda", narrow=True)
    assert module.imported_modules[0].get_source() == textwrap.dedent("""\
        extern "C" __global__ void __launch_bounds__(8) reverse_kernel(
            const float *__restrict__ A,
            float *B) {
          __shared__ __align__(16) float A_shared[8];
          const int blockIdx_x = blockIdx.x;
          const int threadIdx_x = threadIdx.x;
          A_shared[threadIdx_x] = A[blockIdx_x * 8 + threadIdx_x];
          __syncthreads();
          B[blockIdx_x * 8 + threadIdx_x] = A_shared[7 - threadIdx_x];
        }
        """)
    with pytest.raises(tl.ArgumentError, match="Use 'cu'"):
        module.get_source("ll")


@pytest.mark.parametrize("narrow", [False, True])
def test_each_axis_has_its_own_id(narrow):
    axes = {bx: 2, by: 3, bz: 4, tx: 5, ty: 2, tz: 3}
    out, at = buffer("out", 720, "int64"), index(0)
    for var, extent in axes.items():
        at = at * extent + var
    # The product needs 64 bits even where the indices do not.
    value = at.astype("int64") * ops.const(2**31 - 1, "int64")
    value += ((tx - 3) // 2 + (ty - tz) % 4).astype("int64")
    agree([out], [launch(axes, store(out, at, value), narrow=narrow)], stale(720, "int64"))


def test_a_wide_index_does_not_wrap():
    out = buffer("out", 4, "int64")
    agree([out], [launch({tx: 4}, store(out, tx, tx * 2**30 * 8 // 3))], stale(4, "int64"))


def test_scalars_of_every_type_arrive():
    scalars, out = [e.Var("x", dtype) for dtype in DTYPES], buffer("out", len(DTYPES), "float64")
    values = [True, -3, 200, -300, 60_000, -70_000, 2**31, -(2**40), 2**63, 1.5, -2.5, 0.25, 0.1]
    body = [launch({}, *(store(out, k, x) for k, x in enumerate(scalars)))]
    agree([out, *scalars], body, stale(len(DTYPES), "float64"), *values)


@pytest.mark.parametrize("size", [1, 7])
def test_shared_buffers_of_run_time_size_lie_apart(size):
    out = buffer("out", n, "float64")
    tiles = [scratch("a", n, "shared", "int8"), scratch("b", n, "shared", "float64")]
    tiles += [scratch("c", 8, "shared", "index"), scratch("d", 8, "shared.dyn", "bool")]
    fill = [store(tile, tx, tx + k) for k, tile in enumerate(tiles)]
    total = sum(load(tile, n - 1 - tx).astype("float64") * 10**k for k, tile in enumerate(tiles))
    body = *map(Allocate, tiles), *fill, Barrier(), store(out, tx, total)
    agree([out], [launch({tx: n}, *body, narrow=True)], stale(size, "float64"))


@gpus.needs_nvrtc
def test_cuda_takes_more_than_48_kb_of_shared_memory_dynamically():
    out, tile = buffer("out", 32), scratch("tile", 2**14, "shared")
    body = Allocate(tile), store(tile, tx, 1.0), Barrier(), store(out, tx, load(tile, 31 - tx))
    roomy = "cuda -max_shared_memory_per_block=65536"
    source = build(roomy, [out], launch({tx: 32}, *body)).get_source()
    assert compile_cuda(source, "sm_80").startswith(b"\x7fELF")


@pytest.mark.parametrize("dtype", ["bool", "int8", "float16", "float32", "float64"])
@pytest.mark.parametrize(("lanes", "shift"), [(4, 0), (4, 1), (6, 2), (16, 0), (3, 0)])
def test_vectors_move_whole_wherever_they_start(dtype, lanes, shift):
    a, b = buffer("A", 80, dtype), buffer("B", 80, dtype)
    tile, own = scratch("S", 80, "shared", dtype), scratch("L", lanes, "local", dtype)
    at, mirrored = ramp(tx * lanes + shift, lanes), ramp((3 - tx) * lanes + shift, lanes)
    zeros = e.Broadcast(ops.const(0, dtype), lanes)
    body = [
        *(Allocate(tile), Allocate(own)),
        store(tile, at, e.Select(tx < 3, load(a, at), zeros)),
        Barrier(),
        store(own, ramp(0, lanes), load(tile, mirrored)),
        store(b, at, e.Select(e.LT(load(own, ramp(0, lanes)), load(a, at)), load(a, at), zeros)),
    ]
    agree([a, b], [launch({tx: 4}, *body)], whole(80, dtype), stale(80, dtype))


def test_a_wide_load_stays_under_its_condition_and_before_its_store():
    a, words = buffer("A", 9), buffer("W", 2, "int8x4")
    far = e.Select(tx < 0, load(a, ramp(2**40, 4)) * 2, load(a, ramp(0, 4)) + 1)
    body = store(a, ramp(1, 4), far), store(a, ramp(5, 4), load(a, ramp(4, 4)))
    body += (store(words, 1, load(words, 0) + load(words, 1)),)
    agree([a, words], [launch({tx: 1}, *body)], whole(9), whole((2, 4), "int8"))


@gpus.needs_nvrtc
@pytest.mark.parametrize(
    ("start", "width"), [(tx * 4, "v4"), (tx * 4 + 2, "v2"), (tx * n, ""), (i + 8, "v4")]
)
def test_cuda_moves_only_as_much_as_is_proved_aligned(start, width):
    a, b, at = buffer("A", n), buffer("B", n), ramp(start, 4)
    body = Let(i, ops.minimum(tx * 8, n * 4)), store(b, at, load(a, at) + 1)
    code = gpus.ptx(build("cuda", [a, b], launch({tx: 32}, *body)))
    assert set(re.findall(r"(ld|st)\.global(?:\.nc)?\.(v\d|)", code)) == {
        ("ld", width),
        ("st", width),
    }
    assert ".local" not in code


@gpus.needs_nvrtc
@pytest.mark.parametrize("dtype", [*DTYPES, "index", "float32x2"])
def test_cuda_shuffles_every_word_of_a_value(dtype):
    a, x = buffer("A", 32, dtype), e.Var("x", dtype)
    kernel = launch({tx: 32}, Let(x, Shuffle(load(a, tx), 4)), store(a, tx, x))
    code = gpus.ptx(build("cuda", [a], kernel))
    assert code.count("shfl.sync.bfly") == -(-as_dtype(dtype).itemsize // 4)
    with pytest.raises(tl.TargetError, match="no warp shuffles"):
        build("opencl", [a], kernel)
    with pytest.raises(tl.TargetError, match="thread_warp_size=32"):
        build("cuda", [a], launch({tx: 64}, Let(x, Shuffle(load(a, 0), 32))))


def gather_rounds():
    """Each thread gathers in every round, and the number of rounds is loaded after a check."""
    table, at, count = buffer("table", 4), buffer("at", 32, "int64"), buffer("count", 1, "int32")
    out, tile = buffer("out", 8), scratch("S", 8, "shared")
    where, rounds = e.Var("where"), e.Var("rounds")

    def gather(position):
        inside = ops.all_of(where >= 0, where < 4)
        check = Check(inside, ("thread ", tx, " reads ", where))
        return Let(where, index(load(at, position))), check, store(tile, tx, load(table, where))

    exchange = Barrier(), store(out, tx, load(out, tx) + load(tile, 7 - tx)), Barrier()
    body = [
        Allocate(tile),
        If(tx >= 0, gather(tx)),
        Let(rounds, index(load(count, 0))),
        loop(i, rounds, *exchange, *gather(i * 8 + tx + 8)),
        While(load(count, 0) < 0, (*gather(tx), *exchange)),
        Check(load(table, 0) < 100, ("the table is too large",)),
        store(out, tx, load(out, tx) * 2),
    ]
    return [table, at, count, out], [launch({tx: 8}, *body)]


def test_checks_that_pass_change_nothing():
    at = np.arange(32) * 7 % 4
    agree(*gather_rounds(), whole(4), at, np.array([3], "int32"), stale(8))


@pytest.mark.parametrize("position", [5, 13, 29])
def test_a_thread_that_fails_between_barriers_touches_no_more_memory(position):
    params, body = gather_rounds()
    module, at = build("opencl", params, *body), np.zeros(32, "int64")
    at[position] = 2**45
    arrays = [np.ones(4, "float32"), at, np.array([3], "int32"), np.zeros(8, "float32")]
    sent = [tl.nd.array(x, gpus.opencl()) for x in arrays]
    with pytest.raises(tl.BoundsError, match=f"thread 5 reads {2**45}"):
        module(*sent)
    assert sent[3].numpy()[5] == position // 8
    arrays[0][0], at[position] = 100, 0
    with pytest.raises(tl.BoundsError, match="the table is too large"):
        gpus.run(module, *arrays)


def test_oclgrind_finds_nothing_wrong_when_threads_fail_or_share_memory():
    chosen = "fails_between_barriers or checks_that_pass or lie_apart or many_threads"
    assert gpus.oclgrind("-m", "pytest", __file__, "-k", chosen) == ""


def test_oclgrind_does_report_a_missing_barrier():
    script = """if True:
        import numpy as np, tenloom as tl
        from helpers import gpus, programs as p
        from tenloom.ir import expr, function, stmt

        x, out, tile = expr.Var("threadIdx.x"), p.buffer("B", 8), p.scratch("S", 8, "shared")
        body = stmt.Allocate(tile), p.store(tile, x, 1.0), p.store(out, x, p.load(tile, 7 - x))
        racing = function.Function("f", (out,), (p.launch({x: 8}, *body),))
        gpus.run(tl.build(racing, target="opencl"), np.zeros(8, "float32"))
    """
    assert "data race at local memory" in gpus.oclgrind("-c", script)


def test_one_failure_is_reported_whole_when_many_threads_fail():
    module = build("opencl", [], launch({bx: 64, tx: 64}, Check(tx < 0, (bx, " ", bx * 3))))
    gpus.opencl()
    with pytest.raises(tl.BoundsError) as error:
        module()
    block, tripled = map(int, str(error.value).split())
    assert tripled == 3 * block


def test_an_infinite_float64_constant_keeps_its_type():
    out, goals = buffer("out", 3, "float64"), [np.inf, -np.inf, np.nan]
    steps = (
        store(out, at, ops.call("nextafter", load(out, at), ops.const(goal, "float64")))
        for at, goal in enumerate(goals)
    )
    (result,) = gpus.run(build("opencl", [out], launch({tx: 1}, *steps)), np.ones(3))
    np.testing.assert_array_equal(result, np.nextafter(1.0, goals))


def test_any_name_becomes_an_identifier():
    names = ["global", "half", "float4", "uint", "barrier", "get_local_id", "as_uint", "vload4"]
    names += ["class", "threadIdx", "failure", "cl_khr_fp64", "M_PI_F", "exp", "int32_t", "日本"]
    scalars, out = [e.Var(name, "float32") for name in names], buffer("kernel", 8)
    total = ops.call("exp", sum(scalars) * 0) + sum(scalars).astype("bfloat16").astype("float32")
    body = (
        Check(tx < 2, ("*/ é",)),
        Barrier(),
        store(out, ramp(tx * 4, 4), total + load(out, ramp(tx * 4, 4))),
    )
    agree([out, *scalars], [launch({tx: 2}, *body)], stale(8), *range(len(names)))
    for name in "9 lives", "tl_add", "x" * 500, "":
        module = build("opencl", [out], launch({tx: 8}, store(out, tx, 1.0)), name=name)
        assert gpus.run(module, stale(8))[0].tolist() == [1] * 8


def test_a_kernel_calls_the_languages_own_functions_and_imported_ones():
    out = buffer("out", 1, "int32")
    amount = ForeignCall(out.dtype, Language.C, "twice", (ops.const(3),))
    place = Address(out, (index(0),), Access.READ | Access.WRITE, None)
    add = Evaluate(ForeignCall(out.dtype, Language.C, "atomic_add", (place, amount)))
    imports = ("int twice(int x) { return 2 * x; }",)
    module = build("opencl", [out], launch({tx: 8}, add), c_imports=imports)
    assert gpus.run(module, np.zeros(1, "int32"))[0] == 48
    with pytest.raises(tl.TargetError, match=r"(?s)cannot compile.*twice"):
        gpus.run(build("opencl", [out], launch({tx: 8}, add)), np.zeros(1, "int32"))


@gpus.needs_nvrtc
def test_nvrtc_refusals_are_target_errors():
    with pytest.raises(tl.TargetError, match=r"(?s)NVRTC cannot compile.*not_a_type"):
        compile_cuda("not_a_type x;", "sm_80")
    with pytest.raises(tl.TargetError, match="sm_11"):
        compile_cuda("", "sm_11")
