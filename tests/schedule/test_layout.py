"""`transform_layout`, against NumPy's reshape and transpose."""

import numpy as np
import pytest
from helpers.both_targets import check, matmul, program, refused, two_stages

import tenloom as tl
from tenloom import te, tir

rng = np.random.default_rng(0)
a = rng.integers(0, 99, (6, 16)).astype("float32")

LAYOUTS = {
    "transposed": (lambda i, j: [j, i], lambda x: x.T),
    "blocked": (lambda i, j: [j // 4, i, j % 4], lambda x: x.reshape(6, 4, 4).swapaxes(0, 1)),
    "flat": (lambda i, j: [j * 6 + i], lambda x: x.T.ravel()),
    "twice split": (
        lambda i, j: [j % 2, j // 8, te.AXIS_SEPARATOR, i, j // 2 % 4],
        lambda x: x.reshape(6, 2, 4, 2).transpose(3, 1, 0, 2),
    ),
    "reshaped": (
        lambda i, j: [(i * 16 + j) % 3, (i * 16 + j) // 3],
        lambda x: x.reshape(32, 3).T,
    ),
    "split and fused": (
        lambda i, j: [j // 4 * 6 + i, 0, j % 4],
        lambda x: x.reshape(6, 4, 4).swapaxes(0, 1).reshape(24, 1, 4),
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_arguments_and_scratch_take_the_new_layout(name):
    mapping, move = LAYOUTS[name]
    A, B, C = two_stages(6, 16)
    s = te.create_schedule(C.op)
    assert s[A].transform_layout(mapping) is None
    s[B].transform_layout(mapping)
    loops = s[C].transform_layout(mapping)
    assert loops == s[C].leaf_iter_vars and len(loops) == move(a).ndim
    s[C].vectorize(loops[-1])
    check(s, {A: move(a)}, {C: move(2 * a + 2)})


def test_a_layout_may_be_uneven_symbolic_attached_and_transformed_again():
    A, B, C = two_stages(te.var("n"), te.var("m"))
    s = te.create_schedule(C.op)
    s[B].transform_layout(lambda i, j: [j // 5, i, j % 5])
    s[B].transform_layout(lambda *at: at[::-1])
    check(s, {A: a}, {C: 2 * a + 2})
    s[B].compute_at(s[C], s[C].tile(*C.op.axis, 4, 7)[1])
    check(s, {A: a}, {C: 2 * a + 2})


def test_a_reduction_keeps_its_loop_inside_the_new_ones():
    A, B, C = matmul(6, 6, 16)
    s = te.create_schedule(C.op)
    s[C].transform_layout(lambda i, j: [j, i])
    check(s, {A: a, B: a.T + 1}, {C: (a @ (a.T + 1)).T})


def test_a_layout_is_saved_and_printed_with_its_schedule():
    A, B, C = two_stages(6, 16)
    s = te.create_schedule(C.op)
    s[A].transform_layout(LAYOUTS["flat"][0])
    s[B].pragma(s[B].transform_layout(LAYOUTS["blocked"][0])[1], "auto_unroll_max_step", 4)
    again, *args = tl.ir.load_json(tl.ir.save_json([s, A, C]))
    exec(s.script(), printed := {"C": C})
    assert program(again, args) == program(printed["s"], [A, C]) == program(s, [A, C])


@pytest.mark.parametrize(
    "mapping",
    [
        lambda i, j: [i],
        lambda i, j: [i, j // 4],
        lambda i, j: [i + j],
        lambda i, j: [i * 15 + j],
        lambda i, j: [i * 16 + j + 1],
        lambda i, j: [i, j, j],
        lambda i, j: [i, j // 4, j % 3],
        lambda i, j: [i, j // 2, j % 4],
        lambda i, j: [i * j, j],
        lambda i, j: [i, 15 - j],
        None,
    ],
)
def test_a_map_that_is_no_split_fuse_or_reorder_is_refused(mapping):
    _, B, C = two_stages(6, 16)
    s = te.create_schedule(C.op)
    with refused(tl.ScheduleError, "cannot transform the layout of 'B'"):
        s[B].transform_layout(mapping)
    assert s[B].leaf_iter_vars == list(B.op.axis) and not s.history


def test_a_layout_comes_before_other_primitives_and_not_under_hand_written_code():
    A, B, C = two_stages()
    D = te.extern((1,), [B], lambda ins, outs: outs[0].vstore(0, ins[0][1, 2]))
    E = te.extern((1,), [B], lambda ins, outs: tir.call_packed("f", *ins, *outs))
    for Out in D, E:
        s = te.create_schedule(Out.op)
        s[B].transform_layout(lambda i, j: [j, i])
        with refused(tl.ScheduleError, "A te.extern addresses it"):
            tl.lower(s, [A, Out])
    s = te.create_schedule(C.op)
    s[B].split(B.op.axis[0], 2)
    with refused(tl.ScheduleError, "Transform the layout first"):
        s[B].transform_layout(lambda i, j: [j, i])
