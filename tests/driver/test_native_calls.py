"""C functions and LLVM intrinsics, called from a definition, on each target."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.every_target import EVERY_TARGET, needs_cc
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te, tir

COUNTER_IN_LLVM = """
@total = internal global i32 0
define void @bump(i32 %by) {
  %old = load i32, ptr @total
  %new = add i32 %old, %by
  store i32 %new, ptr @total
  ret void
}
define i32 @report(ptr %out) {
  %now = load i32, ptr @total
  store i32 %now, ptr %out
  ret i32 7
}
"""
COUNTER_IN_C = """
static int total;
static void bump(int by) { if (by) { total += by; } }
static int report(int *out) { *out = total; return 7; }
"""


def mapped(dtype, function, target, values):
    A = te.placeholder((len(values),), dtype, name="A")
    B = te.compute(A.shape, lambda i: function(A[i]), name="B")
    result = np.empty_like(values)
    tl.build(te.create_schedule(B.op), [A, B], target)(values, result)
    return result


def counted(target, **imports):
    def body(ins, outs):
        ib = tir.ir_builder.create()
        with ib.for_range(0, 5) as i:
            ib.emit(tir.call_extern("void", "bump", i))
        ib.emit(
            outs[0].vstore(0, tir.call_extern("int32", "report", outs[0].access_ptr("w", offset=1)))
        )
        return ib.get()

    Out = te.extern((2,), [], body, dtype="int32")
    s = te.create_schedule(Out.op)
    for pragma, source in imports.items():
        s[Out].pragma(None, pragma, source)
    out = stale(2, "int32")
    tl.build(s, [Out], target)(out)
    return out.tolist()


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_function_of_the_c_library_is_called(target):
    values = np.array([8, 27, -1], "float64")
    result = mapped(
        "float64", lambda x: tir.call_pure_extern("float64", "fdim", x, x / 2), target, values
    )
    assert_array_equal(result, [4, 13.5, 0])


@pytest.mark.parametrize("target", ["interp", "llvm"])
@pytest.mark.parametrize("count", [[], [tir.const(2, "uint32")]])
def test_an_intrinsic_takes_vectors_and_constants_with_or_without_a_count(count, target):
    def leading_zeros(x):
        return tir.call_llvm_pure_intrin("uint8x4", "llvm.ctlz", *count, x, False)

    values = np.arange(0, 256, 32, dtype="uint8").reshape(2, 4)
    expected = [[8 - int(x).bit_length() for x in row] for row in values]
    assert_array_equal(mapped("uint8x4", leading_zeros, target, values), expected)


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_an_intrinsic_may_write_memory_and_return_nothing(target):
    def body(ins, outs):
        pointers = outs[0].access_ptr("w"), ins[0].data
        return tir.call_llvm_intrin("void", "llvm.memcpy", *pointers, 24, False)

    A = te.placeholder((6,))
    B = te.extern((6,), [A], body)
    a, b = whole(6), stale(6)
    tl.build(te.create_schedule(B.op), [A, B], target)(a, b)
    assert_array_equal(b, a)


def test_call_intrin_names_a_built_in_function():
    values = np.array([4, 9], "float32")
    result = mapped("float32", lambda x: tir.call_intrin("float32", "tir.sqrt", x), "llvm", values)
    assert_array_equal(result, [2, 3])
    with pytest.raises(tl.DefinitionError, match=r"unknown built-in function 'tir\.cbrt'"):
        tir.call_intrin("float32", "tir.cbrt", 1.0)


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_imported_llvm_shares_its_state_between_calls(target, tmp_path):
    (path := tmp_path / "counter.ll").write_text(COUNTER_IN_LLVM)
    assert counted(target, import_llvm=str(path)) == [7, 10]


@needs_cc
@pytest.mark.parametrize("target", ["interp", "c"])
def test_imported_c_shares_its_state_between_calls(target):
    assert counted(target, import_c=COUNTER_IN_C) == [7, 10]


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_with_both_imports_each_target_takes_its_own(target):
    assert counted(target, import_c=COUNTER_IN_C, import_llvm=COUNTER_IN_LLVM) == [7, 10]


def test_llvm_refuses_what_only_c_defines():
    with pytest.raises(tl.TargetError, match="calls 'bump', which only its imported C defines"):
        counted("llvm", import_c=COUNTER_IN_C)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_an_unknown_symbol_is_named(target):
    with pytest.raises(tl.TargetError, match=r"unknown (C )?symbol '(bump|report)'"):
        counted(target)


def test_an_intrinsic_may_be_called_again_with_the_types_that_it_once_had():
    def step(totals, x):
        return tir.call_llvm_pure_intrin("int32x16", "llvm.x86.avx512.vpdpbusd.512", totals, x, x)

    A = te.placeholder((4,), "int32x16")
    B = te.compute((4,), lambda i: step(step(A[i], A[i]), A[i]))
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=cascadelake"
    assert "vpdpbusd" in tl.build(te.create_schedule(B.op), [A, B], target).get_source("asm")


def test_an_instruction_that_the_target_lacks_is_named():
    name = "llvm.x86.avx512.vpermilvar.ps.512"

    def permuted(x):
        return tir.call_llvm_pure_intrin("float32x16", name, x, x.astype("int32x16"))

    with pytest.raises(tl.TargetError, match=f"cannot compile {name}"):
        mapped("float32x16", permuted, "llvm -mtriple=x86_64-linux-gnu", whole((1, 16)))


@pytest.mark.parametrize(
    ("imports", "message"),
    [
        ({"unroll_everything": 1}, "unknown pragma 'unroll_everything'"),
        ({"import_llvm": "missing.ll"}, r"cannot read 'missing\.ll'"),
        ({"import_c": None}, "needs source code"),
        ({"import_llvm": "not IR"}, "malformed"),
    ],
)
def test_a_bad_pragma_is_refused(imports, message):
    with pytest.raises(tl.TenloomError, match=message):
        counted("llvm", **imports)
