"""A read out of range is refused at build if it is certain, and otherwise at the call."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.both_targets import check, next_line, refused

import tenloom as tl
from tenloom import BoundsError, te


@pytest.mark.parametrize("size", [8, te.var("n")], ids=str)
@pytest.mark.parametrize("shift", [1, -1])
@pytest.mark.parametrize("plan", ["plain", "vectorize", "inline", "cache"])
def test_a_certain_overrun_names_the_tensor_the_reader_and_its_line(size, shift, plan):
    A = te.placeholder((size,), name="A")
    line = next_line()
    B = te.compute((size,), lambda i: A[i + shift], name="B")
    C = te.compute((size,), lambda i: B[i], name="C")
    s = te.create_schedule(C.op)
    match plan:
        case "vectorize":
            s[B].vectorize(B.op.axis[0])
        case "inline":
            s[B].compute_inline()
        case "cache":
            s[s.cache_read(A, "local", [B])].compute_at(s[B], B.op.axis[0])
    index = f"index {size if shift > 0 else -1} "
    with refused(BoundsError, index, "axis 0 of 'A'", f"'B' {line}", "te.if_then_else"):
        tl.build(s, [A, C], checks=False)


def test_an_overrun_into_the_next_row_is_an_overrun():
    A = te.placeholder((4, 6), name="A")
    B = te.compute((3, 6), lambda i, j: A[i, j + 1], name="B")
    with refused(BoundsError, "index 6", "axis 1 of 'A'"):
        tl.build(te.create_schedule(B.op), [A, B])


def test_an_overrun_in_elements_that_nothing_reads_is_none():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i + 1], name="B")
    a = whole(8)
    check(None, {A: a}, {te.compute((7,), lambda i: B[i]): a[1:]})


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_an_overrun_that_depends_on_sizes_is_raised_before_anything_is_written(target):
    A = te.placeholder((te.var("n"),), name="A")
    First = te.compute((4,), lambda i: 1.0, name="First")
    B = te.compute((4,), lambda i: First[i] + A[2 * i], name="B")
    kernel = tl.build(te.create_schedule(B.op), [A, First, B], target)
    a, first, b = whole(7), stale(4), stale(4)
    with refused(BoundsError, "index 6", "axis 0 of 'A', of size 6", "'B'"):
        kernel(a[:6], first, b)
    assert (first == 77).all() and (b == 77).all()
    kernel(a, first, b)
    assert (b == 1 + a[::2]).all()


def test_an_overrun_at_tiny_sizes_only_is_left_to_the_call():
    n = te.var("n")
    A = te.placeholder((n,), "int32", "A")

    def first_few(i):
        k = te.reduce_axis((i, 3), "k")
        return te.sum(A[te.max(te.min(i, n - 1), 0)], axis=k)

    B = te.compute((2 * n + 2,), first_few, "B")
    kernel, out = tl.build(te.create_schedule(B.op), [A, B]), np.zeros(6, "int32")
    kernel(np.array([5, 7], "int32"), out)
    assert out.tolist() == [15, 14, 7, 0, 0, 0]
    with pytest.raises(tl.BoundsError, match="index 0 is out of range"):
        kernel(np.zeros(0, "int32"), out[:2])
