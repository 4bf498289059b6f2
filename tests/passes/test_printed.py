"""What each pass leaves in a small program."""

import pytest
from helpers.both_targets import lines, program

from tenloom import te


def copy(size, index=lambda A, i: i, out=None):
    A = te.placeholder((size,), "int32", name="A")
    B = te.compute((size if out is None else out,), lambda i: A[index(A, i)], name="B")
    return te.create_schedule(B.op), A, B


def test_an_index_that_is_proved_in_range_is_not_checked():
    n = te.var("n")
    s, A, B = copy(n, lambda A, i: n - 1 - i)
    assert "T.check" not in program(s, [A, B])


def test_an_index_that_depends_on_sizes_is_checked_before_the_loop():
    s, A, B = copy(te.var("n"), out=8)
    checked, trusted = program(s, [A, B]), program(s, [A, B], checks=False)
    loop = "for i in range(8):\n    B[i] = A[i]"
    assert "T.check" in checked and checked.endswith(loop)
    assert "T.check" not in trusted and trusted.endswith(loop)


def test_accesses_are_flat_and_simplified():
    A = te.placeholder((4, 6), "int32", name="A")
    B = te.compute((4, 5), lambda i, j: A[(4 * i + 2) // 4 % 8, te.min(j + 1, 5)], name="B")
    assert program(te.create_schedule(B.op), [A, B]) == lines("""
        for i, j in T.grid(4, 5):
            B[i * 5 + j] = A[i * 6 + j + 1]
    """)


def test_the_tail_of_a_split_is_peeled():
    s, A, B = copy(30)
    s[B].split(B.op.axis[0], factor=8)
    assert program(s, [A, B]) == lines("""
        for i_outer, i_inner in T.grid(3, 8):
            B[i_outer * 8 + i_inner] = A[i_outer * 8 + i_inner]
        for i_inner in range(6):
            B[i_inner + 24] = A[i_inner + 24]
    """)


def test_padding_leaves_the_interior():
    A = te.placeholder((30,), "int32", name="A")
    B = te.compute((32,), lambda i: te.if_then_else(te.all(i > 0, i < 31), A[i - 1], 0), name="B")
    assert "for i in range(1, 31):\n    B[i] = A[i - 1]" in program(te.create_schedule(B), [A, B])


def test_an_unrolled_loop_is_written_out():
    s, A, B = copy(3)
    s[B].unroll(B.op.axis[0])
    assert program(s, [A, B]) == "B[0] = A[0]\nB[1] = A[1]\nB[2] = A[2]"


def test_an_unrolled_loop_with_no_constant_bound_stays_a_loop():
    s, A, B = copy(te.var("n"))
    s[B].unroll(B.op.axis[0])
    assert program(s, [A, B]).endswith("for i in range(n):\n    B[i] = A[i]")


def test_a_vectorized_loop_is_cut_into_registers():
    s, A, B = copy(16)
    s[B].vectorize(B.op.axis[0])
    assert program(s, [A, B]) == "B[0:8] = A[0:8]\nB[8:16] = A[8:16]"


@pytest.mark.parametrize("size", [13, 1013])
def test_a_prime_extent_leaves_no_scalar_store(size):
    s, A, B = copy(size)
    s[B].vectorize(B.op.axis[0])
    stores = [line.split(" = ")[0] for line in program(s, [A, B]).splitlines() if "A" in line]
    assert stores and all(":" in store or "T.Ramp" in store for store in stores)


def test_scratch_is_freed_after_its_last_reader():
    _, A, B = copy(8)
    C = te.compute((8,), lambda i: B[i], name="C")
    D = te.compute((8,), lambda i: C[i], name="D")
    assert "C[i] = B[i]\nT.free(B)\nfor" in program(te.create_schedule(D.op), [A, D])
