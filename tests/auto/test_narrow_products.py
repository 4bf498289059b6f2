"""Products of narrow types take the CPU's dot-product instructions, and are right without them."""

import numpy as np
import pytest
from helpers.llvm_machines import ARM, AVX2, X86

import tenloom as tl
from tenloom import te
from tenloom.script import from_source

ZEN4 = f"{X86} -mcpu=znver4"


def product(shape, dtypes, total, is_transposed=False):
    rows, columns, depth = shape
    A = te.placeholder((rows, depth), dtypes[0], "A")
    B = te.placeholder((columns, depth) if is_transposed else (depth, columns), dtypes[1], "B")
    k = te.reduce_axis((0, depth), "k")

    def cell(i, j):
        right = B[j, k] if is_transposed else B[k, j]
        return te.sum(A[i, k].astype(total) * right.astype(total), k)

    return [A, B, te.compute((rows, columns), cell, "C")]


@pytest.mark.parametrize(
    ("dtypes", "total", "target", "instruction"),
    [
        (["bfloat16"] * 2, "bfloat16", ZEN4, "vdpbf16ps"),
        (["bfloat16"] * 2, "float32", f"{ARM} -mattr=+bf16", "bfdot"),
        (["int8", "uint8"], "int32", f"{X86} -mcpu=alderlake", "vpdpbusd"),
        (["int16"] * 2, "int32", AVX2, "vpmaddwd"),
    ],
)
def test_a_product_takes_its_targets_instruction(dtypes, total, target, instruction):
    args = product((24, 64, 64), dtypes, total)
    assert instruction in tl.build(tl.autoschedule(args[2], target), args, target).get_source("asm")


@pytest.mark.parametrize(
    ("dtypes", "total", "is_transposed", "target"),
    [
        (["bfloat16"] * 2, "bfloat16", True, "llvm"),
        (["bfloat16"] * 2, "float32", False, AVX2),
        (["float16"] * 2, "float16", False, "llvm"),
        (["uint8", "int8"], "int32", True, "llvm"),
        (["int16"] * 2, "int32", False, AVX2),
    ],
)
def test_sums_with_a_tail_along_every_axis_are_exact(dtypes, total, is_transposed, target):
    if not tl.target.Target(target).runs_here:
        pytest.skip(f"cannot run {target}")
    args = product((te.var("rows"), 83, 301), dtypes, total, is_transposed)
    kernel = tl.build(tl.autoschedule(args[2], target), args, target)
    random = np.random.default_rng(0)
    for rows in 1, 20:
        a, b = random.integers(0, 9, (rows, 301)), random.integers(-8, 9, (301, 83))
        c = np.empty((rows, 83), args[2].dtype.numpy)
        stored = b.T if is_transposed else b
        kernel(*(x.astype(y.dtype.numpy, "C") for x, y in zip((a, stored), args, strict=False)), c)
        np.testing.assert_array_equal(c, (a @ b).astype("float32").astype(c.dtype))


def test_a_schedule_for_an_instruction_runs_without_it_and_prints_as_text_that_parses():
    args = product((5, 19, 7), ["bfloat16"] * 2, "float32")
    s = tl.autoschedule(args[2], ZEN4)
    lowered = tl.lower(s, args, target=ZEN4)
    assert "T.dot_product" in lowered.script()
    tl.ir.assert_structural_equal(from_source(lowered.script()), lowered)
    a, b = np.arange(35).reshape(5, 7), np.arange(133).reshape(7, 19)
    c = np.empty((5, 19), "float32")
    tl.build(s, args, "interp")(*(x.astype(args[0].dtype.numpy) for x in (a, b)), c)
    np.testing.assert_array_equal(c, a @ b)


def test_types_that_no_instruction_takes_are_refused():
    with pytest.raises(tl.DefinitionError, match="no dot-product instruction takes 'float16'"):
        tl.intrinsics.dot_product("float16", "float16")


@pytest.mark.parametrize(("dtype", "total"), [("int8", "int32"), ("float32", "float32")])
def test_a_product_by_groups_that_is_written_by_hand(dtype, total):
    A, B = te.placeholder((3, 9, 8), dtype, "A"), te.placeholder((3, 8, 40), dtype, "B")
    U, V = te.placeholder((9, 3), name="U"), te.placeholder((3, 40), name="V")
    k, g = te.reduce_axis((0, 8), "k"), te.reduce_axis((0, 3), "g")
    Parts = te.compute(
        (3, 9, 40), lambda h, i, j: te.sum(A[h, i, k].astype(total) * B[h, k, j].astype(total), k)
    )
    C = te.compute((9, 40), lambda i, j: te.sum(Parts[g, i, j] * U[i, g] * V[g, j], g))
    random, inputs = np.random.default_rng(0), [A, B, U, V]
    arrays = [random.integers(-9, 9, [*map(int, x.shape)]).astype(x.dtype.numpy) for x in inputs]
    c = np.empty((9, 40), "float32")
    tl.build(tl.autoschedule(C), [*inputs, C])(*arrays, c)
    wide = (x.astype("float64") for x in arrays)
    np.testing.assert_array_equal(c, np.einsum("gik,gkj,ig,gj->ij", *wide))
