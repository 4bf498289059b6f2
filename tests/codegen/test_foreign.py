"""Calls to C functions, LLVM intrinsics and Python."""

import ctypes
import math
import struct

import numpy as np
import pytest
from helpers.arrays import stale
from helpers.llvm_machines import ARM, AVX2, AVX512, buffer, compiled, function, index, run

import tenloom as tl
from tenloom import te, tir
from tenloom.codegen.llvm import emit_kernel
from tenloom.codegen.llvm.memory.accesses import PADDING
from tenloom.errors import TargetError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.ir.stmt import Allocate, Evaluate, For, Let, LoopKind, Store
from tenloom.target import Target

FILL = """
define void @fill(ptr %out, i32 %count, float %value) #0 {
entry:
  br label %loop
loop:
  %i = phi i32 [0, %entry], [%next, %loop]
  %at = getelementptr float, ptr %out, i32 %i
  %twice = call float @twice(float %value)
  store float %twice, ptr %at
  %next = add i32 %i, 1
  %more = icmp slt i32 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}
declare float @twice(float)
attributes #0 = { noinline optnone "target-cpu"="x86-64" "target-features"="+avx512f" }
"""
TWICE = "define float @twice(float %x) { %y = fadd float %x, %x  ret float %y }"
DOT = """
define <16 x i32> @dot(<16 x i32> %sum, <64 x i8> %a) #0 {
  %r = call <16 x i32> @llvm.x86.avx512.vpdpbusd.512(<16 x i32> %sum, <64 x i8> %a, <64 x i8> %a)
  ret <16 x i32> %r
}
attributes #0 = { "target-features"="+avx512vnni" }
"""


def foreign(language, dtype, name, *args):
    return ForeignCall(as_dtype(dtype), language, name, tuple(map(ops.convert, args)))


def address(array, at=0, layout=None):
    return Address(array, (index(at),), Access.READ | Access.WRITE, layout)


def first(dtype):
    return e.Load(buffer("x", dtype, 1), (e.ZERO,))


def storing(call, imports=()):
    out = buffer("out", call.dtype, 1)
    inputs = dict.fromkeys(arg.buffer for arg in call.args if isinstance(arg, e.Load))
    return function([out, *inputs], Store(out, (e.ZERO,), call), imports=imports)


def test_a_c_function_of_the_process_may_also_serve_a_built_in():
    out, x = buffer("out", "float64", 3), e.Var("x", "float64")
    kernel = function(
        [out, x],
        Store(out, (index(0),), foreign(Language.C, "float64", "asinh", x)),
        Store(out, (index(1),), ops.call("asinh", x)),
        Evaluate(foreign(Language.C, "int32", "memset", address(out, 2), 0, index(8))),
    )
    result = stale(3, "float64")
    run(kernel, result, 2.0)
    np.testing.assert_allclose(result, [math.asinh(2), math.asinh(2), 0], rtol=1e-14)


def test_imported_functions_are_inlined_and_take_indices_as_ints():
    out, i, row = buffer("out", "float32", 3, 4), e.Var("i"), e.Var("row", "handle")
    fill = foreign(Language.C, "int32", "fill", row, index(3), ops.astype(i, "float64"))
    rows = For(
        i, e.ZERO, index(3), (Let(row, address(out, i * 4)), Evaluate(fill)), LoopKind.PARALLEL
    )
    kernel, result = function([out], rows, imports=(FILL, TWICE, TWICE, DOT)), stale((3, 4))
    run(kernel, result)
    assert result.tolist() == [[0, 0, 0, 77], [2, 2, 2, 77], [4, 4, 4, 77]]
    optimized = compiled(kernel, "llvm").optimized_ir
    assert "@fill" not in optimized and "@twice" not in optimized


@pytest.mark.parametrize(
    ("name", "dtype", "values", "expected"),
    [
        ("llvm.ctpop", "uint8x2", [[7, 255]], [3, 8]),
        ("llvm.ctpop.v2i8", "uint8x2", [[7, 255]], [3, 8]),
        ("llvm.fma", "float32", [[2], [3], [4]], [10]),
        ("llvm.fabs", "float16", [[-1.5]], [1.5]),
    ],
)
def test_an_intrinsic_needs_no_type_suffix(name, dtype, values, expected):
    result = stale(len(expected), as_dtype(dtype).numpy)
    run(
        storing(foreign(Language.LLVM, dtype, name, *(first(dtype) for _ in values))),
        result,
        *values,
    )
    assert result.tolist() == expected


@pytest.mark.skipif(hasattr(ctypes.CDLL(None), "__truncsfbf2"), reason="the helper is loaded")
def test_an_intrinsic_that_needs_a_missing_helper_is_refused():
    call = foreign(Language.LLVM, "bfloat16", "llvm.sqrt", first("bfloat16"))
    with pytest.raises(TargetError, match=r"(?s)llvm\.sqrt.*__truncsfbf2"):
        compiled(storing(call), AVX2)


@pytest.mark.parametrize("imported", [False, True])
def test_an_instruction_compiles_only_for_a_cpu_that_has_it(imported):
    sums, a = first("int32x16"), first("int8x64")
    if imported:
        kernel = storing(foreign(Language.C, "int32x16", "dot", sums, a), (DOT,))
    else:
        kernel = storing(
            foreign(Language.LLVM, "int32x16", "llvm.x86.avx512.vpdpbusd.512", sums, a, a)
        )
    assert "vpdpbusd" in compiled(kernel, AVX512).assembly
    for spec in (AVX2, ARM):
        with pytest.raises(TargetError, match=r"(?s)cannot compile.*llvm\.x86\.avx512\.vpdpbusd"):
            compiled(kernel, spec)


@pytest.mark.parametrize(
    ("language", "name", "args", "imports", "message"),
    [
        (Language.C, "no such 'größe'", [], (), "unknown C symbol \"no such 'größe'\""),
        (Language.C, "__class__", [], (), "unknown C symbol '__class__'"),
        (Language.C, "missing", [], (TWICE,), "unknown C symbol 'missing'"),
        (Language.C, "fill", [], (FILL,), "unknown C symbol 'twice'"),
        (Language.C, "twice", [], (TWICE,), r"(?s)twice\(\) -> float32.*\(float\) -> float"),
        (Language.C, "twice", [1], (TWICE,), r"twice\(int32\) -> float32 does not fit"),
        (Language.C, "twice", [1.0], ("define oops",), "(?s)malformed.*define oops"),
        (
            Language.C,
            "f",
            [],
            ("define float @f() { %x = fneg float %x ret float %x }",),
            "malformed",
        ),
        (Language.C, "twice", [1.0], (TWICE.replace("define", "define fastcc"),), "convention"),
        (Language.LLVM, "llvm.nothing", [1.0], (), "unknown LLVM intrinsic 'llvm.nothing'"),
        (Language.LLVM, "sqrt", [1.0], (), "unknown LLVM intrinsic 'sqrt'"),
        (Language.LLVM, "llvm.fma", [1.0], (), r"llvm.fma\(float32\) -> float32 does not fit"),
        (Language.LLVM, "llvm.ctpop", [1.0], (), r"llvm.ctpop\(float32\) -> float32 does not fit"),
        (Language.PYTHON, "f", [ops.const(1, "int8x2")], (), "passes a vector"),
    ],
)
def test_bad_outside_code_is_refused_by_name(language, name, args, imports, message):
    with pytest.raises(TargetError, match=message):
        emit_kernel(storing(foreign(language, "float32", name, *args), imports), Target())


def test_python_receives_wide_arguments_and_returns_through_slot_zero():
    out, seen = buffer("out", "float32", 4), []
    small = [ops.const(-2, "int8"), ops.const(200, "uint8"), ops.const(1.5, "float16"), True]
    call = foreign(Language.PYTHON, "float32", "f", address(out, 1, (index(3), e.ONE)), *small)

    def python(site, slots):
        seen.extend([site.name, *slots[1:8]])
        ctypes.cast(slots, ctypes.POINTER(ctypes.c_double))[0] = 2.5
        return 0

    result = stale(4)
    run(function([out], Store(out, (e.ZERO,), call + call)), result, python=python)
    (double,) = struct.unpack("q", struct.pack("d", 1.5))
    assert seen == ["f", result.ctypes.data + 4, 3, 1, -2, 200, double, 1]
    assert result[0] == 5


def test_a_python_exception_stops_the_kernel():
    out, result = buffer("out", "int32", 1), stale(1, "int32")
    call = foreign(Language.PYTHON, "int32", "f")
    kernel = function([out], Allocate(buffer("big", "int8", 10**5)), Store(out, (e.ZERO,), call))
    outcome = run(kernel, result, python=lambda site, slots: 1)
    assert outcome.status != 0
    assert (result[0], outcome.requests, outcome.live) == (77, [10**5 + PADDING], {})


@pytest.mark.parametrize("target", ["llvm", "interp"])
@pytest.mark.parametrize("steps", [(1, 1), (1, 2), (1, 2, 1), (2, 1, 3)])
def test_of_two_imports_of_one_function_the_later_counts(steps, target):
    A = te.placeholder((4,), "int32")
    B = te.compute((4,), lambda i: tir.call_pure_extern("int32", "bump", A[i]))
    s = te.create_schedule(B.op)
    for step in steps:
        source = f"""
            @step = constant i32 {step}
            define internal i32 @helper() {{ ret i32 {step}0 }}
            define i32 @bump(i32 %x) {{
              %ones = load i32, ptr @step
              %tens = call i32 @helper()
              %both = add i32 %ones, %tens
              %sum = add i32 %x, %both
              ret i32 %sum
            }}"""
        s[B].pragma(B.op.axis[0], "import_llvm", source)
    a, b = np.arange(4, dtype="int32"), np.zeros(4, "int32")
    tl.build(s, [A, B], target)(a, b)
    assert b.tolist() == (a + 11 * steps[-1]).tolist()
