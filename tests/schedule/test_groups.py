"""Groups, the rules for inlining, and pragmas."""

import numpy as np
import pytest
from helpers.both_targets import check, matmul, program, refused, two_stages

import tenloom as tl
from tenloom import te

a = np.arange(24, dtype="float32").reshape(4, 6)


def chain():
    A = te.placeholder((4, 6), name="A")
    B = te.compute((4, 6), lambda i, j: A[i, j] + 1, name="B")
    C = te.compute((4, 6), lambda i, j: B[i, j] + A[0, j], name="C")
    D = te.compute((4, 6), lambda i, j: C[i, 5 - j], name="D")
    E = te.compute((4, 6), lambda i, j: D[i, j] * 2, name="E")
    return A, B, C, D, E, (a + 1 + a[0])[:, ::-1] * 2


def test_a_group_attaches_the_stages_that_have_no_place_of_their_own():
    A, B, C, D, E, expected = chain()
    s = te.create_schedule(E.op)
    outer, inner = s.create_group(D, A), s.create_group(outputs=D, inputs=C, include_inputs=True)
    Cache = s.cache_read(B, "local", [C])
    assert (s[B].group, s[C].group, s[E].group, inner.group) == (outer, inner, None, outer)
    inner.compute_at(s[E], E.op.axis[1])
    outer.compute_at(s[E], E.op.axis[0])
    peaks = check(s, {A: a}, {E: expected}).peak_elements
    assert [peaks[x.name] for x in (B, Cache, C, D)] == [6, 6, 1, 1]
    outer.compute_root()
    assert check(s, {A: a}, {E: expected}).peak_elements["B"] == 24


def test_a_group_must_have_stages_and_be_attached_outside_itself():
    _, B, C, D, E, _ = chain()
    s = te.create_schedule(E.op)
    with refused(tl.ScheduleError, "no stages"):
        s.create_group(B, D)
    with refused(tl.ScheduleError, "That stage is in the group"):
        s.create_group(D, B).compute_at(s[C], C.op.axis[0])


@pytest.mark.parametrize(
    ("rule", "stored"), [("ElemWise", "CDE"), ("Broadcast", "DE"), ("Injective", "E")]
)
def test_each_rule_inlines_its_own_kind_of_stage(rule, stored):
    A, *_, E, expected = chain()
    s = te.create_schedule(E.op)
    getattr(te.schedule, f"AutoInline{rule}")(s)
    assert {name for name, n in check(s, {A: a}, {E: expected}).stores.items() if n} == set(stored)


def test_what_is_scheduled_or_must_be_in_memory_is_not_inlined():
    A, B, C, D, E, expected = chain()
    F = te.extern((1,), [E], lambda ins, outs: outs[0].vstore(0, ins[0][3, 0]))
    s = te.create_schedule(F.op)
    s[B].compute_at(s[C], C.op.axis[0])
    te.schedule.AutoInlineInjective(s)
    assert [s[x].is_inlined for x in (B, C, D, E)] == [False, False, True, False]
    check(s, {A: a}, {F: expected[3, :1]})


@pytest.mark.parametrize(("steps", "loops"), [(0, 3), (6, 2), (20, 2), (28, 1), (10**9, 0)])
def test_the_unroll_pragma_writes_out_inner_loops_up_to_its_limit(steps, loops):
    A, B, C = matmul(4, 4, 6)
    s = te.create_schedule(C.op)
    s[C].pragma(C.op.axis[0], "auto_unroll_max_step", steps)
    s[C].pragma(C.op.axis[0], "unroll_explicit", True)
    found = []
    tl.tir.stmt_functor.post_order_visit(tl.lower(s, [A, B, C])["main"].body, found.append)
    assert sum(isinstance(node, tl.tir.For) for node in found) == loops
    check(s, {A: a, B: a.T}, {C: a @ a.T})


def test_a_pragma_may_name_a_primitive_and_may_not_skip_code():
    A, _, C = two_stages()
    s = te.create_schedule(C.op)
    s[C].pragma(C.op.axis[0], "parallel")
    assert "T.parallel(13)" in program(s, [A, C])
    with refused(tl.ScheduleError, "unknown pragma 'debug_skip_region'"):
        s[C].pragma(C.op.axis[0], "debug_skip_region")
    with refused(tl.ScheduleError, "must be 0 or more"):
        s[C].pragma(C.op.axis[0], "auto_unroll_max_step", "many")
