import re
import shutil
import subprocess
from dataclasses import replace

import llvmlite.binding as llvm
import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_gpus import GPUS, run
from helpers.programs import buffer, index, launch, load, loop, ramp, scratch, store
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.errors import BoundsError, TargetError
from tenloom.interp import Interpreter
from tenloom.ir import expr as e
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.numerics.functions import FLOAT_BINARY, FLOAT_UNARY
from tenloom.ir.stmt import Allocate, Check, Let, Prefetch

bx, tx, ty = Var("blockIdx.x"), Var("threadIdx.x"), Var("threadIdx.y")
i, n = Var("i"), Var("n")
A, B = buffer("A", n), buffer("B", n)
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float16", "bfloat16", "float32", "float64"]

gpus = pytest.mark.parametrize("gpu", GPUS)


def function(params, *body, **fields):
    return Function("f", tuple(params), body, **fields)


def assemble(built, folder, chip="sm_75"):
    """Hold PTX against NVIDIA's assembler, where there is one."""
    source = built.get_source("asm")
    if ".target sm_" in source and shutil.which("ptxas"):
        (folder / "f.ptx").write_text(source)
        subprocess.run(["ptxas", f"-arch={chip}", "f.ptx"], cwd=folder, check=True)


def reversal(size, narrow=False):
    """Each block of 8 reverses its part, through a thread's own memory and two shared buffers."""
    S, T = scratch("S", size, "shared", "int8"), scratch("T", size, "shared")
    L, at = scratch("L", 64, "local"), bx * 8 + tx
    body = (
        *map(Allocate, (S, T, L)),
        Prefetch(A, (at,)),
        loop(i, 64, store(L, i, load(A, at) + i.astype("float32"))),
        store(S, tx, tx),
        store(T, tx, load(L, n % 64) - (n % 64).astype("float32")),
        Barrier(),
        store(B, at, load(T, index(load(S, 7 - tx)))),
    )
    return function((A, B), launch({bx: n // 8, tx: 8}, *body, narrow=narrow))


@gpus
@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("size", [8, n + 3], ids=["static", "dynamic"])
def test_each_memory_is_in_its_own_address_space(gpu, size, narrow, tmp_path):
    a, b = whole(24), stale(24)
    built = run(reversal(size, narrow), gpu, a, b)
    assert_array_equal(b.reshape(3, 8), a.reshape(3, 8)[:, ::-1])
    assemble(built, tmp_path)
    if gpu == "nvptx":
        spaces = re.findall(r"\b(?:ld|st)\.(\w+)", built.get_source("ptx"))
        assert set(spaces) == {"param", "global", "shared", "local"}
    else:
        spaces = re.findall(
            r"\b(ds|global|flat)_(?:load|store|read|write)", built.get_source("asm")
        )
        assert set(spaces) == {"ds", "global"}


@gpus
def test_a_barrier_orders_global_memory(gpu):
    first, second = store(B, tx, 1.0), store(B, (tx + 1) % 4, load(A, tx))
    body = first, Barrier(), second, Barrier(), store(B, tx + 4, load(B, tx))
    a, b = whole(8), stale(8)
    run(function((A, B), launch({tx: 4}, *body)), gpu, a, b)
    assert_array_equal(b[4:], np.roll(a[:4], 1))


@gpus
def test_every_axis_has_its_own_id(gpu):
    names = [f"{level}Idx.{letter}" for level in ("block", "thread") for letter in "zyx"]
    axes = dict(zip(map(Var, names), (2, 3, 4, 4, 3, 2), strict=True))
    C = buffer("C", (*axes.values(), 6), "int64")
    body = [store(C, (*axes, number), var) for number, var in enumerate(axes)]
    c = stale((*axes.values(), 6), "int64")
    run(function((C,), launch(axes, *body)), gpu, c)
    assert_array_equal(c, np.stack(np.indices(axes.values()), -1))


@pytest.mark.parametrize("gpu", [*GPUS, "rocm -mcpu=gfx1100"])
def test_a_shuffle_moves_every_type(gpu, tmp_path):
    number, far = ty * 8 + tx, tl.target.Target(gpu).thread_warp_size // 2 + 1
    params, body, arrays = [], [], []
    for dtype, lanes in [(dtype, 1) for dtype in DTYPES] + [("float16", 3), ("int64", 2)]:
        source, result = buffer("A", 64 * lanes, dtype), buffer("B", 64 * lanes, dtype)
        at = number if lanes == 1 else ramp(number * lanes, lanes)
        moved = Var("moved", as_dtype(dtype).with_lanes(lanes))
        params += [source, result]
        body += [Let(moved, Shuffle(load(source, at), far)), store(result, at, moved)]
        size = 64 * moved.dtype.itemsize
        bits = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, size, "uint8")
        arrays += [x.view(source.dtype.numpy) for x in (bits, np.zeros_like(bits))]
    assemble(run(function(params, launch({ty: 8, tx: 8}, *body)), gpu, *arrays), tmp_path)
    for source, result in zip(arrays[::2], arrays[1::2], strict=True):
        rows, moved = (x.view("uint8").reshape(64, -1) for x in (source, result))
        assert_array_equal(moved, rows[np.arange(64) ^ far])


@gpus
def test_scalars_of_every_type_arrive(gpu):
    scalars = [Var("s", dtype) for dtype in DTYPES]
    values = [True, -3, 200, -300, -70_000, 2**31 + 5, -(2**40), 2**63, 1.5, -2.5, 0.25, 0.1]
    C, c = buffer("C", len(values), "float64"), stale(len(values), "float64")
    body = [store(C, number, scalar) for number, scalar in enumerate(scalars)]
    run(function((C, *scalars), launch({}, *body)), gpu, c, *values)
    assert c.tolist() == values


@gpus
def test_narrow_indices_take_32_bits_and_agree_with_the_interpreter(gpu):
    x, C = (tx - 5) * n, buffer("C", (12, 12), "int64")
    parts = [op(x, y) for op in (e.FloorDiv, e.FloorMod, e.Div) for y in (index(7), 3 - tx)]
    parts += [x // 4, x % 4, e.Min(x, n), e.Max(x, n)]
    body = [store(C, tx * 12 + number, part) for number, part in enumerate(parts)]
    body.append(loop(i, 2, store(C, tx * 12 + 10 + i, x * i)))
    kernel = function((C, n), launch({tx: 12}, *body, narrow=True))
    actual, expected = stale((12, 12), "int64"), stale((12, 12), "int64")
    source = run(kernel, gpu, actual, 100_003).get_source("ll")
    Interpreter(kernel)(expected, 100_003)
    assert_array_equal(actual, expected)
    assert not re.search(r"= (mul|[su]div|[su]rem)( \w+)* i64", source)


@gpus
def test_wide_indices_do_not_wrap(gpu):
    C, c = buffer("C", 4, "int64"), stale(4, "int64")
    run(function((C, n), launch({tx: 4}, store(C, tx, tx * 2**31 + n))), gpu, c, 2**40)
    assert_array_equal(c, np.arange(4) * 2**31 + 2**40)


@gpus
def test_a_failed_check_is_reported_and_holds_up_no_barrier(gpu, tmp_path):
    check = Check(e.LT(tx, n), ("thread ", tx, " of ", n))
    kernel = function((B,), launch({tx: 4}, check, Barrier(), store(B, tx, 1.0)))
    assemble(run(kernel, gpu, stale(4)), tmp_path)
    b = np.zeros(4, "float32")
    with pytest.raises(BoundsError, match="thread 3 of 3"):
        run(kernel, gpu, b[:3])
    assert b.tolist() == [1, 1, 1, 0]


def test_aligned_vectors_are_one_instruction():
    at = ramp(tx * 4, 4)
    kernel = function((A, B), launch({tx: 4}, store(B, at, load(A, at)), narrow=True))
    ptx = tl.build(kernel, target="nvptx").get_source("ptx")
    assert len(re.findall(r"(ld|st)\.global", ptx)) == 2


@gpus
def test_vector_accesses_of_every_pattern_agree_with_the_interpreter(gpu, tmp_path):
    body, mask = [], e.LT(ramp(tx, 4), e.Broadcast(index(4), 4))
    patterns = [(step, active) for step in (1, -1, 2, 5, n // 100) for active in (None, mask)]
    for number, (step, active) in enumerate(patterns):
        at = ramp((number * 2 + tx) * 20 + 3, 4, step)
        body.append(store(B, at, load(A, at, active), active))
    kernel = function((A, B), launch({tx: 2}, *body))
    a, actual, expected = whole(400), np.zeros(400, "float32"), np.zeros(400, "float32")
    assemble(run(kernel, gpu, a, actual), tmp_path)
    Interpreter(kernel)(a, expected)
    assert_array_equal(actual, expected)


@gpus
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_math_needs_no_library(gpu, dtype, tmp_path):
    lacking = {"pow", "exp10", "sin", "cos", "tan"} if dtype == "float64" else set()
    X, Y = buffer("X", 2, dtype), buffer("Y", 64, dtype)
    x, y = load(X, 0), load(X, 1)
    values = [e.Call(dtype, name, (x,)) for name in sorted(FLOAT_UNARY - lacking)]
    values += [e.Call(dtype, name, (x, y)) for name in sorted(FLOAT_BINARY - lacking)]
    values += [op(x, y) for op in (e.Div, e.Mod, e.Min, e.Max)]
    values += [x.astype(other).astype(dtype) for other in DTYPES]
    kernel = function((X, Y), launch({}, *(store(Y, *each) for each in enumerate(values))))
    given, actual, expected = (np.full(size, 0.75, X.dtype.numpy) for size in (2, 64, 64))
    given[1] = 0.3
    built = run(kernel, gpu, given, actual)
    Interpreter(kernel)(given, expected)
    rtol = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-6, "float64": 2e-15}[dtype]
    np.testing.assert_allclose(actual.astype("float64"), expected.astype("float64"), rtol)
    assert not re.search(r"\.extern \.func|s_swappc", built.get_source("asm"))
    assemble(built, tmp_path)


@gpus
def test_a_huge_expression_gets_a_function_of_its_own(gpu, tmp_path):
    value = load(A, tx)
    for _ in range(5001):
        value = value + load(A, 0)
    a, b = whole(2), stale(2)
    assemble(run(function((A, B), launch({tx: 2}, store(B, tx, value))), gpu, a, b), tmp_path)
    assert_array_equal(b, a + 5001 * a[0])


@gpus
def test_imported_llvm_is_linked_in_and_nothing_else_is(gpu):
    def calling(language, name):
        call = ForeignCall(A.dtype, language, name, (load(A, tx),))
        return function((A, B), launch({tx: 2}, store(B, tx, call)))

    twice = "define float @twice(float %x) { %y = fadd float %x, %x ret float %y }"
    a, b = whole(2), stale(2)
    run(replace(calling(Language.C, "twice"), llvm_imports=(twice,)), gpu, a, b)
    assert_array_equal(b, 2 * a)
    run(calling(Language.LLVM, "llvm.fabs"), gpu, a, b)
    assert_array_equal(b, abs(a))
    with pytest.raises(TargetError, match=r"'sinf'.*links no library"):
        tl.build(calling(Language.C, "sinf"), target=gpu)
    with pytest.raises(TargetError, match=r"cannot compile llvm\.asin"):
        tl.build(calling(Language.LLVM, "llvm.asin"), target=gpu)


@gpus
def test_what_the_chip_cannot_do_is_refused(gpu):
    with pytest.raises(TargetError, match="most of them for 'L'"):
        tl.build(function((), launch({}, Allocate(scratch("L", 1 << 20, "local")))), target=gpu)
    with pytest.raises(TargetError, match="-thread_warp_size"):
        tl.build(function((), launch({tx: 128}, Let(i, Shuffle(tx, 64)))), target=gpu)


@pytest.mark.parametrize("spec", ["nvptx -mcpu=sm_35", "rocm -mcpu=gfx700", "rocm -mcpu=generic"])
def test_a_chip_without_shuffles_is_refused(spec):
    with pytest.raises(TargetError, match=r"unknown \w+ GPU"):
        tl.target.Target(spec)


@pytest.mark.parametrize(
    ("gpu", "mark", "magic"),
    [("nvptx", "ptx_kernel", b"//"), ("rocm", "amdgpu_kernel", b"\x7fELF")],
)
def test_a_module_gives_verified_ir_and_its_object(gpu, mark, magic):
    [kernels] = tl.build(reversal(8), target=gpu).imported_modules
    assert mark in kernels.get_source() and kernels.object_code.startswith(magic)
    llvm.parse_assembly(kernels.get_source("ll")).verify()


def test_calling_a_rocm_kernel_says_what_is_missing():
    with pytest.raises(TargetError, match="no driver"):
        tl.build(reversal(8), target="rocm")(whole(8), stale(8))


@gpus
def test_a_scheduled_reduction_gives_numpys_answer(gpu, tmp_path):
    rows, columns = te.var("rows"), te.var("columns", "int64")
    X, k = te.placeholder((rows, columns)), te.reduce_axis((0, columns))
    Y = te.compute((rows,), lambda row: te.sum(X[row, k], k))
    s = te.create_schedule(Y.op)
    s[Y].bind(Y.op.axis[0], te.thread_axis("blockIdx.x"))
    s[Y].bind(s[Y].split(k, 128)[1], te.thread_axis("threadIdx.x"))
    x, y = whole((3, 301)), stale(3)
    [lowered] = tl.lower(s, [X, Y], target=gpu).values()
    assemble(run(lowered, gpu, x, y), tmp_path)
    assert_array_equal(y, x.sum(1))
