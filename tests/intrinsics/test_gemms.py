"""The shipped intrinsics, through the schedules of examples/tensorized_gemm.py."""

import re
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import ARM, AVX2, AVX512, X86, run
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import intrinsics, te
from tenloom.interp import Interpreter

EXAMPLE = Path(__file__).parents[2] / "examples" / "tensorized_gemm.py"
int8_gemm, small_gemm = map(runpy.run_path(str(EXAMPLE)).get, ["int8_gemm", "small_gemm"])
DOTPROD = f"{ARM} -mcpu=neoverse-n1"
dtypes = pytest.mark.parametrize("dtype", ["int8", "uint8"])


def operands(m, n, depth, dtype):
    """Bytes of every value. The first rows and columns are extremes, on which sums saturate."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a = rng.integers(limits.min, limits.max, (m, depth), dtype, endpoint=True)
    b = rng.integers(-128, 127, (depth, n), "int8", endpoint=True)
    a[:1], a[1:2], b[:, :1], b[:, 1:2] = limits.min, limits.max, -128, 127
    return a, b, stale((m, n), "int32")


def lowered(schedule_and_arguments, target):
    return tl.lower(*schedule_and_arguments, target=target)["main"]


@pytest.mark.parametrize(
    ("target", "name"),
    [
        (AVX512, "avx512_vnni"),
        (f"{X86} -mcpu=skylake-avx512", "avx2"),
        (AVX2, "avx2"),
        (DOTPROD, "arm_dotprod"),
        (ARM, "portable"),
        ("c", "portable"),
    ],
)
def test_a_target_gets_the_best_instructions_that_it_has(target, name):
    assert intrinsics.int8_gemm(target).name == f"int8_gemm_{name}"


def test_the_left_operand_must_be_bytes():
    with pytest.raises(tl.DefinitionError, match="Use 'int8' or 'uint8'"):
        intrinsics.int8_gemm(dtype="int16")


@dtypes
@pytest.mark.parametrize("target", [AVX512, AVX2, DOTPROD, X86], ids=["vnni", "avx2", "arm", "x86"])
@pytest.mark.slow
def test_an_int8_product_is_exact_on_each_machine_that_can_run_it(target, dtype):
    size = 15, 37, 1027
    a, b, c = operands(*size, dtype)
    assert run(lowered(int8_gemm(*size, target, dtype), target), a, b, c, on=target).status == 0
    assert_array_equal(c, a.astype("int32") @ b)


@pytest.mark.slow
def test_one_int8_kernel_takes_every_size():
    kernel = tl.build(*int8_gemm(*map(te.var, "mnk")))
    for size in (24, 64, 64), (1, 1, 1), (13, 531, 3), (5, 7, 2050), (3, 5, 0), (0, 5, 4):
        a, b, c = operands(*size, "int8")
        kernel(a, b, c)
        assert_array_equal(c, a.astype("int32") @ b)


@pytest.mark.parametrize("target", ["c", "interp"])
def test_the_portable_int8_kernel_needs_no_llvm(target):
    if target == "c" and not shutil.which("cc"):
        pytest.skip("no C compiler")
    a, b, c = operands(4, 9, 14, "uint8")
    tl.build(*int8_gemm(4, 9, 14, target, "uint8"), target)(a, b, c)
    assert_array_equal(c, a.astype("int32") @ b)


def vpdpbusd(totals, unsigned, signed):
    """As Intel's manual has it. The instruction sees bits, whatever type the caller gave them."""
    products = unsigned.view("uint8").astype("int32") * signed.view("int8")
    return totals + products.reshape(16, 4).sum(1, dtype="int32")


@dtypes
@pytest.mark.parametrize("size", [(13, 35, 70), (2, 32, 3)])
def test_the_vnni_kernel_is_exact_and_in_range_with_its_instruction_emulated(size, dtype):
    a, b, c = operands(*size, dtype)
    function = lowered(int8_gemm(*size, AVX512, dtype), AVX512)
    Interpreter(function, lambda call: vpdpbusd)(a, b, c)
    assert_array_equal(c, a.astype("int32") @ b)


def hottest_loop(assembly, instruction):
    """The lines of the branch-free loop that has the most of `instruction`."""
    loops = re.findall(r"(?m)^(\.LBB\w+):\n((?:\t.*\n)*?)\t(?:j\w+|b\.\w+)\t\1$", assembly)
    return max((body for _, body in loops), key=lambda x: x.count(instruction)).splitlines()


@dtypes
@pytest.mark.parametrize(
    ("target", "instruction", "count"),
    [(AVX512, "vpdpbusd", 24), (AVX2, "vpmaddwd", 12), (DOTPROD, "dot", 24)],
    ids=["vnni", "avx2", "arm"],
)
@pytest.mark.slow
def test_the_int8_inner_loop_keeps_its_totals_in_registers(target, instruction, count, dtype):
    kernel = tl.build(*int8_gemm(24, 128, 1024, target, dtype), target)
    loop = hottest_loop(kernel.get_source("asm"), instruction)
    found = sum(instruction in line for line in loop)
    assert found >= count and found % count == 0
    stores = [line for line in loop if re.search(r"^\tst|mm\d+, -?\d*\(|Spill|Reload", line)]
    assert stores == []
    assert len(loop) <= 3 * found


@pytest.mark.parametrize("cpu", ["znver4", "cascadelake"])
def test_the_vnni_inner_loop_spends_nothing_on_signs_or_edges(cpu):
    target = f"{X86} -mcpu={cpu}"
    kernel = tl.build(*int8_gemm(23, 61, 1019, target), target)
    loop = hottest_loop(kernel.get_source("asm"), "vpdpbusd")
    vector_work = {line.split()[0] for line in loop if "zmm" in line}
    assert {x for x in vector_work if not x.startswith("vmovdq")} == {"vpdpbusd", "vpbroadcastd"}


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_the_float32_micro_kernel_takes_partial_tiles_of_every_size(target):
    kernel = tl.build(*small_gemm(*map(te.var, "mnk")), target)
    for m, n, depth in (30, 30, 30), (1, 1, 1), (7, 67, 2), (12, 64, 3), (5, 9, 0):
        a, b, c = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
        kernel(a, b, c)
        assert_array_equal(c, a @ b)


@pytest.mark.parametrize("target", [AVX512, AVX2, ARM], ids=["avx512", "avx2", "arm"])
def test_the_float32_micro_kernel_is_right_on_each_machine_that_can_run_it(target):
    a, b, c = whole((31, 30)), whole((30, 30), seed=1), stale((31, 30))
    assert run(lowered(small_gemm(31, 30, 30, target), target), a, b, c, on=target).status == 0
    assert_array_equal(c, a @ b)


def test_the_float32_micro_kernel_adds_up_a_split_sum():
    s, (A, B, C) = small_gemm(9, 21, 11)
    *outer, i, j, k = s[C].leaf_iter_vars
    k_outer, k_inner = s[C].split(k, 4)
    s[C].reorder(k_outer, *outer, i, j, k_inner)
    a, b, c = whole((9, 11)), whole((11, 21), seed=1), stale((9, 21))
    tl.build(s, [A, B, C])(a, b, c)
    assert_array_equal(c, a @ b)


def test_the_avx512_float32_loop_masks_its_loads_and_stores_nothing():
    kernel = tl.build(*small_gemm(30, 30, 300, AVX512), AVX512)
    loop = hottest_loop(kernel.get_source("asm"), "vfmadd")
    assert sum("vfmadd" in line and "zmm" in line for line in loop) >= 12
    assert any("{%k" in line for line in loop)
    assert [line for line in loop if re.search(r"mm\d+, -?\d*\(|Spill|Reload", line)] == []


def test_the_example_runs(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.endswith("is exact: True\n")
