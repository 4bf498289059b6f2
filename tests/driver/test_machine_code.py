"""The assembly of tuned schedules, for CPUs that need not be this one."""

import re

import pytest
from helpers.arrays import whole
from helpers.both_targets import check, matmul
from helpers.llvm_machines import ARM, AVX2, AVX512

import tenloom as tl
from tenloom import te

# Lanes of float32, registers in a row of the tile, and a fused multiply-add of a whole register.
MACHINES = [
    pytest.param(AVX2, 8, 2, r"vfmadd\d+ps.*ymm", id="avx2"),
    pytest.param(AVX512, 16, 4, r"vfmadd\d+ps.*zmm", id="avx512"),
    pytest.param(ARM, 4, 4, r"fmla\s+v\d+\.4s", id="arm"),
]
ROWS = 6
SPILL = r"[yz]mm.*\(%rsp\)|\(%rsp\).*[yz]mm|\bq\d+, \[(sp|x29)"  # A vector on the stack.


def gemm(sizes, width):
    A, B, C = matmul(*sizes)
    s = te.create_schedule(C.op)
    Sum = s.cache_write(C, "local")
    Panel = s.cache_read(B, "global", [Sum])
    i_outer, j_outer, i_inner, j_inner = s[C].tile(*C.op.axis, ROWS, width)
    s[C].reorder(j_outer, i_outer)
    s[C].parallel(j_outer)
    s[Sum].compute_at(s[C], i_outer)
    s[Sum].reorder(*Sum.op.reduce_axis, *Sum.op.axis)
    for tensor, (row, column) in (C, (i_inner, j_inner)), (Sum, Sum.op.axis):
        s[tensor].unroll(row)
        s[tensor].vectorize(column)
    s[Panel].compute_at(s[C], j_outer)
    s[Panel].vectorize(Panel.op.axis[1])
    return s, [A, B, C]


def summing_loops(kernel):
    """The blocks of assembly that multiply, add, and jump back to their own label."""
    parts = re.split(r"^(\.LBB\w+):", kernel.get_source("asm"), flags=re.MULTILINE)
    blocks = zip(parts[1::2], parts[2::2], strict=True)
    loops = [re.match(rf"(?s).*{re.escape(label)}\n", text) for label, text in blocks]
    return [loop[0] for loop in loops if loop and re.search("fmadd|fmla", loop[0])]


@pytest.mark.parametrize(("target", "lanes", "registers", "fma"), MACHINES)
def test_a_prime_sized_product_keeps_its_sums_in_registers(target, lanes, registers, fma):
    kernel = tl.build(*gemm((509, 503, 499), lanes * registers), target)
    loops = summing_loops(kernel)
    counts = [len(re.findall(fma, loop)) for loop in loops]
    assert all(counts) and any(count % (ROWS * registers) == 0 for count in counts)
    assert [loop for loop in loops if re.search(SPILL, loop)] == []


@pytest.mark.parametrize(("target", "lanes", "registers", "fma"), MACHINES)
def test_a_tile_too_large_for_the_registers_is_seen_to_spill(target, lanes, registers, fma):
    kernel = tl.build(*gemm((ROWS, 2 * lanes * registers, 499), 2 * lanes * registers), target)
    assert any(re.search(SPILL, loop) for loop in summing_loops(kernel))


@pytest.mark.parametrize("sizes", [(13, 37, 5), (te.var("m"), te.var("n"), te.var("k"))], ids=str)
def test_that_schedule_is_right(sizes):
    s, (A, B, C) = gemm(sizes, 16)
    a, b = whole((13, 5)), whole((5, 37), seed=1)
    check(s, {A: a, B: b}, {C: a @ b})


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "erf", "sigmoid"])
def test_vector_math_calls_no_library(name):
    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: getattr(te, name)(A[i]), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    kernel = tl.build(s, [A, B], AVX2)
    assert re.search(r"vfmadd\d+ps.*ymm", kernel.get_source("asm"))
    assert not re.search(r"(exp|log|tanh|erf)f\b", kernel.get_source("asm"))
