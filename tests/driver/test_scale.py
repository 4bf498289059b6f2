"""Large programs build, with work in proportion to their size, and blow-ups are refused."""

import itertools
import sys

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, matmul, refused

import tenloom as tl
from tenloom import te

SHAPES = ["terms", "root", "inlined", "attached"]


def large(shape, size):
    """`size` stages in a chain, or one stage of `size` terms."""
    A = te.placeholder((16 + size,), "int32", name="A")
    if shape == "terms":
        Sum = te.compute((16,), lambda i: sum(A[i + j] for j in range(size)), name="Sum")
        return te.create_schedule(Sum.op), [A, Sum]
    chain = [A]
    for number in range(size):
        chain.append(te.compute((16,), lambda i: chain[-1][i] + 1, name=f"T{number}"))
    s = te.create_schedule(chain[-1].op)
    outer, _ = s[chain[-1]].split(chain[-1].op.axis[0], factor=4)
    for tensor in chain[1:-1]:
        if shape == "inlined":
            s[tensor].compute_inline()
        elif shape == "attached":
            s[tensor].compute_at(s[chain[-1]], outer)
    return s, [A, chain[-1]]


@pytest.mark.slow
def test_an_expression_of_ten_thousand_terms():
    s, (A, Sum) = large("terms", 10_000)
    a = whole(10_016, "int32")
    check(s, {A: a}, {Sum: [a[i : i + 10_000].sum() for i in range(16)]})


@pytest.mark.parametrize("shape", SHAPES[1:])
@pytest.mark.slow
def test_a_chain_of_a_thousand_stages(shape):
    s, (A, Last) = large(shape, 1000)
    a = whole(1016, "int32")
    check(s, {A: a}, {Last: a[:16] + 1000})


@pytest.mark.parametrize("shape", SHAPES)
def test_lowering_makes_calls_in_proportion_to_the_size(shape):
    def calls(size):
        count = [0]

        def tally(frame, event, arg):
            count[0] += 1

        sys.setprofile(tally)
        try:
            tl.lower(*large(shape, size))
        finally:
            sys.setprofile(None)
        return count[0]

    assert calls(200) < 5.5 * calls(40)


def test_a_long_chain_keeps_its_threads_scratch_and_checks():
    n = te.var("n")
    A, Picks = te.placeholder((n,), name="A"), te.placeholder((n,), "int32", name="Picks")
    chain = [A]
    for number in range(110):
        chain.append(te.compute((n,), lambda i: chain[-1][i] + A[Picks[i]], name=f"T{number}"))
    s = te.create_schedule(chain[-1].op)
    s[chain[50]].parallel(chain[50].op.axis[0])
    s[chain[49]].compute_at(s[chain[50]], s[chain[50]].split(chain[50].op.axis[0], nparts=2)[0])
    kernel, a, out = tl.build(s, [A, Picks, chain[-1]]), whole(5), whole(5)
    assert "tenloom_parallel_for" in kernel.get_source("ll")
    with refused(tl.BoundsError, "index 5"):
        kernel(a, np.arange(1, 6, dtype="int32"), out)
    kernel(a, np.zeros(5, "int32"), out)
    assert (out == a + 110 * a[0]).all()


def test_too_much_unrolling_is_refused():
    A, B, C = matmul(100, 100, 100)
    s = te.create_schedule(C.op)
    for axis in s[C].leaf_iter_vars:
        s[C].unroll(axis)
    with refused(tl.ScheduleError, "'i', 'j', 'k' of 'C'", "unroll only the inner"):
        tl.lower(s, [A, B, C])


def test_a_long_statement_counts_as_several_when_it_is_unrolled():
    A = te.placeholder((9000,), name="A")
    B = te.compute((8000,), lambda i: sum(A[i + j] for j in range(1000)), name="B")
    s = te.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    with refused(tl.ScheduleError, "'i' of 'B'", "unroll only the inner"):
        tl.lower(s, [A, B])


def inlined_chain(size, depth, shrink, element):
    chain = [te.placeholder((size,), "int32", name="A")]
    for number in range(depth):
        size = shrink(size)
        chain.append(te.compute((size,), lambda i: element(chain[-1], i), name=f"T{number}"))
    s = te.create_schedule(chain[-1].op)
    for tensor in chain[1:-1]:
        s[tensor].compute_inline()
    return s, [chain[0], chain[-1]]


def test_inlining_that_doubles_at_each_stage_is_refused():
    tree = inlined_chain(2**30, 30, lambda n: n // 2, lambda X, i: X[2 * i] + X[2 * i + 1])
    with refused(tl.ScheduleError, "inlining 'T", "test_scale.py:", "compute_at or compute_root"):
        tl.lower(*tree)


def test_inlined_stencils_share_their_reads():
    s, (A, Last) = inlined_chain(40, 30, lambda n: n - 1, lambda X, i: X[i + 1] - X[i])
    a = whole(40, "int32")
    check(s, {A: a}, {Last: np.diff(a, 30)})


def test_loops_nested_too_deep_are_refused():
    args = [te.placeholder((), name="A")]
    for _ in range(3):
        axes = [te.reduce_axis((0, 2)) for _ in range(34)]
        args.append(te.compute((), lambda: te.sum(args[-1](), axis=axes)))
    s, args = te.create_schedule(args[-1].op), [args[0], args[-1]]
    for producer, reader in itertools.pairwise(s.stages[1:]):
        producer.compute_at(reader, reader.op.reduce_axis[-1])
    with refused(tl.ScheduleError, "more than 100 deep", "to one loop"):
        tl.lower(s, args)
