"""An index into an inlined stage is checked before that stage's own checks read with it."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, refused

import tenloom as tl
from tenloom import te

FAR = 2**30
BODIES = {
    "gather": lambda A, Rows, i: A[Rows[i]],
    "gather twice": lambda A, Rows, i: A[Rows[Rows[i]]],
    "masked": lambda A, Rows, i: te.if_then_else(Rows[i] >= 0, A[i * i % 4], 0),
}
EXPECTED = {
    "gather": lambda a, rows: a[rows],
    "gather twice": lambda a, rows: a[rows[rows]],
    "masked": lambda a, rows: a[np.arange(4) ** 2 % 4],
}


def refuses(s, args, given, *phrases):
    for target in ("interp", "llvm"):
        with refused(tl.BoundsError, *phrases):
            tl.build(s, args, target)(*given)


@pytest.mark.parametrize("name", BODIES)
@pytest.mark.parametrize("has_stage_between", [False, True])
@pytest.mark.parametrize("is_loaded", [False, True])
def test_a_wild_index_into_an_inlined_gather(name, has_stage_between, is_loaded):
    A, Rows = te.placeholder((te.var("n"),), name="A"), te.placeholder((4,), "int32", "Rows")
    Picks, shift = te.placeholder((2,), "int32", "Picks"), te.var("shift")
    Inner = Gathered = te.compute((4,), lambda i: BODIES[name](A, Rows, i), "Gathered")
    if has_stage_between:
        Inner = te.compute((4,), lambda i: Gathered[i], "Between")
    Out = te.compute((2,), lambda j: Inner[Picks[j] if is_loaded else j + shift], "Out")
    s = te.create_schedule(Out.op)
    s[Gathered].compute_inline()
    s[Inner].compute_inline()
    a, rows, picks = whole((4,)), np.array([2, 0, 3, 1], "int32"), np.array([1, 2], "int32")
    check(s, {A: a, Rows: rows, Picks: picks, shift: 1}, {Out: EXPECTED[name](a, rows)[1:3]})
    given = a, rows, picks + FAR, FAR, np.zeros(2, "float32")
    refuses(s, [A, Rows, Picks, shift, Out], given, f"axis 0 of '{Inner.name}'", "read by 'Out'")


def test_one_inlined_check_that_two_conditional_reads_share():
    A, Rows = te.placeholder((4, 3), name="A"), te.placeholder((4,), "int32", "Rows")
    Picks = te.placeholder((3,), "int32", "Picks")
    Gathered = te.compute((4, 3), lambda i, k: A[Rows[i], k], "Gathered")

    def both(j):
        left = te.if_then_else(j > 0, Gathered[Picks[j], j - 1], 0)
        return left + te.if_then_else(j < 2, Gathered[Picks[j], j + 1], 0)

    Out = te.compute((3,), both, "Out")
    s = te.create_schedule(Out.op)
    s[Gathered].compute_inline()
    for picks in FAR * np.eye(3, dtype="int32"):
        given = whole((4, 3)), np.zeros(4, "int32"), picks, np.zeros(3, "float32")
        refuses(s, [A, Rows, Picks, Out], given, "axis 0 of 'Gathered'")
