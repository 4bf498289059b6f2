"""What the list of arguments means."""

import pytest
from helpers.arrays import stale, whole
from helpers.both_targets import check, next_line, refused, two_stages

import tenloom as tl
from tenloom import ArgumentError, te

A, B, C = two_stages()
a = whole((13, 11))


@pytest.mark.parametrize("place", ["root", "inlined", "attached", "cached"])
@pytest.mark.parametrize("is_output", [False, True])
def test_a_listed_tensor_is_written_whole_wherever_it_is_computed(place, is_output):
    Corner = te.compute((2, 3), lambda i, j: C[i + 1, j], name="Corner")
    s = te.create_schedule([Corner.op, C.op] if is_output else Corner.op)
    match place:
        case "inlined":
            s[B].compute_inline()
            s[C].compute_inline()
        case "attached":
            s[C].compute_at(s[Corner], Corner.op.axis[0])
            s[B].compute_at(s[C], C.op.axis[1])
        case "cached":
            s.cache_write(B, "local")
            s.cache_read(C, "local", [Corner])
    check(s, {A: a}, {Corner: 2 * a[1:3, :3] + 2, B: a + 1, C: 2 * a + 2})


@pytest.mark.parametrize("is_inlined", [False, True])
def test_a_cache_may_be_listed(is_inlined):
    s = te.create_schedule(C.op)
    Cache = s.cache_write(B, "local")
    if is_inlined:
        s[Cache].compute_inline()
    check(s, {A: a}, {Cache: a + 1, s[B].op.output(0): a + 1, C: 2 * a + 2})


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_arguments_come_in_any_order_and_may_be_unused(target):
    spare, Spare = te.var("spare"), te.placeholder((te.var("n"),), name="Spare")
    c = stale((13, 11))
    tl.build(te.create_schedule(C.op), (C, spare, Spare, A), target)(c, 1, whole(3), a)
    assert (c == 2 * a + 2).all()


def test_a_missing_input_prints_and_does_not_build():
    s = te.create_schedule(C.op)
    assert "A[y * 11 + x]" in str(tl.lower(s, [C]))
    with refused(ArgumentError, "uses 'A'", "List every input", next_line()):
        tl.build(s, [C])


def test_a_variable_that_no_shape_gives_must_be_listed():
    scale = te.var("scale", "float32")
    k = te.reduce_axis((0, te.var("count")), name="k")
    Out = te.compute((), lambda: te.sum(scale * k, axis=k), name="Out")
    with refused(ArgumentError, "'count', 'scale'", "every variable", next_line()):
        tl.build(te.create_schedule(Out.op), [Out])


def test_a_result_that_the_schedule_does_not_compute_is_refused():
    with refused(ArgumentError, "does not compute 'C'", "te.create_schedule", next_line()):
        tl.build(te.create_schedule(B.op), [A, B, C])


BAD = {
    "twice": ([A, A, C], "'A' is listed twice"),
    "a number": ([A, 3, C], "argument 1"),
    "an axis": ([A, C, C.op.axis[0]], "argument 2"),
    "an array": ([a, C], "ndarray"),
    "a nested list": ([[A, C]], "argument 0"),
    "no list": (C, "Pass a list"),
}


@pytest.mark.parametrize("step", [tl.lower, tl.build])
@pytest.mark.parametrize(("args", "phrase"), BAD.values(), ids=BAD)
def test_a_bad_list_is_refused(step, args, phrase):
    with refused(ArgumentError, phrase, next_line()):
        step(te.create_schedule(C.op), args)
