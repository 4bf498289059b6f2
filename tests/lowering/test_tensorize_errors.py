"""What cannot be tensorized is refused, with the reason."""

import re
import textwrap

import pytest
from helpers.arrays import stale, whole
from helpers.loop_intrinsics import in_loops, recorded_calls, strided

import tenloom as tl
from tenloom import te, tir


def product(size, term=lambda A, B, i, j, k: A[i, k] * B[k, j], reducer=te.sum, dtype="float32"):
    A, B = (te.placeholder((size, size), dtype, name) for name in "AB")
    k = te.reduce_axis((0, size), "k")
    return te.compute((size, size), lambda i, j: reducer(term(A, B, i, j, k), axis=k), "C")


def tiled(C, factors=(4, 4, 4)):
    """The schedule, and its outer and inner loops."""
    s = te.create_schedule(C.op)
    outer, inner = zip(*map(s[C].split, C.op.root_axes, factors), strict=True)
    s[C].reorder(*outer, *inner)
    return s, outer, inner


def refusal(s, C, axis, intrin=None):
    s[C].tensorize(axis, intrin or in_loops(product(4)))
    with pytest.raises(tl.ScheduleError) as caught:
        tl.lower(s, [*C.op.input_tensors, C])
    return str(caught.value)


def test_a_mismatch_shows_both_computations_and_marks_the_first_difference():
    C = product(4, lambda A, B, i, j, k: A[i, k] * (B[k, j] + 1))
    first, rest = refusal(te.create_schedule(C.op), C, C.op.axis[0]).split("\n", 1)
    assert first.startswith("cannot tensorize axis 'i' of stage 'C' (test_tensorize_errors.py:")
    assert textwrap.dedent(rest) == textwrap.dedent("""\
        The computations differ, first at the marks.
          the intrinsic 'unit'             | the loops
          for i in range(4):               | for i in range(4):
          for j in range(4):               | for j in range(4):
          for k in range(4):               | for k in range(4):
          C[i, j] = sum(A[i, k] * B[k, j]) | C[i, j] = sum(A[i, k] * (B[k, j] + T.float32(1.0)))
                                  ^^^^^^^  |                          ^^^^^^^^^^^^^^^^^^^^^^^^
            by x + y                       |   by x + y
            from T.float32(0.0)            |   from T.float32(0.0)
        Inline or rewrite until the two bodies are the same.""")


@pytest.mark.parametrize(
    ("options", "factors", "why"),
    [
        ({}, (4, 2, 4), "takes 4 steps of 'j', and the tile has 2"),
        ({}, (4, 4, 8), "takes 4 steps of 'k', and the tile has 8"),
        ({"dtype": "float64"}, (4, 4, 4), "One is float32, and the other float64"),
        ({"reducer": te.max}, (4, 4, 4), r"by x \+ y +\| +by T.max\(x, y\)\n +\^{5} +\| +\^{11}"),
        ({"term": lambda A, B, i, j, k: A[i, k] * B[j, k]}, (4, 4, 4), "offset fixed for the tile"),
    ],
)
def test_each_kind_of_difference_is_named(options, factors, why):
    C = product(16, **options)
    s, _, inner = tiled(C, factors)
    assert re.search(why, refusal(s, C, inner[0]))


def test_one_input_of_the_intrinsic_stands_for_one_window():
    unit = product(4, lambda A, B, i, j, k: A[i, k] * A[k, j])
    for term, why in [
        (lambda A, B, i, j, k: A[i, k] * B[k, j], "'A' already stands for 'A'"),
        (lambda A, B, i, j, k: A[i, k] * A[k, j], "Another read has put the start of 'A' at"),
    ]:
        C = product(8, term)
        s, _, inner = tiled(C)
        assert why in refusal(s, C, inner[0], in_loops(unit))


def test_a_reduction_does_not_match_an_elementwise_intrinsic():
    X, C = te.placeholder((4, 4), name="X"), product(8)
    s, _, inner = tiled(C)
    assert "Only the loops reduce" in refusal(s, C, inner[0], in_loops(X + 1))


def test_a_tile_must_be_a_box():
    C = product(16)
    s, outer, inner = tiled(C)
    s[C].reorder(inner[0], outer[0])
    assert "gaps along 'i'" in refusal(s, C, outer[0])
    s = te.create_schedule(C.op)
    _, part = s[C].split(s[C].fuse(*C.op.axis), 5)
    assert "from one row into the next" in refusal(s, C, part)
    s = te.create_schedule(C.op)
    i, j = C.op.axis
    _, part = s[C].split(s[C].fuse(i, s[C].split(j, 2)[0]), 3)
    assert "not a box in 'i' and 'j.outer'" in refusal(s, C, part)


def test_a_range_may_not_change_within_a_tile():
    A = te.placeholder((8, 8), name="A")

    def prefix(i, j):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(A[i, k] * A[k, j], axis=k)

    C = te.compute((8, 8), prefix, "C")
    s, _, inner = tiled(C)
    assert "The range of 'k' changes with 'i'" in refusal(s, C, inner[0])


def test_nothing_may_be_attached_inside_a_tile():
    C = product(8)
    s, _, inner = tiled(C)
    s[s.cache_read(C.op.input_tensors[0], "local", [C])].compute_at(s[C], inner[0])
    assert "'A.local' is computed at 'i.inner', a loop that the" in refusal(s, C, inner[0])


def test_a_tile_is_one_threads_work():
    C = product(8)
    s, _, inner = tiled(C)
    s[C].bind(inner[1], te.thread_axis("threadIdx.x"))
    assert "'j.inner' is bound to a thread" in refusal(s, C, inner[0])
    s, _, inner = tiled(C)
    s[C].set_store_predicate(C.op.axis[0] < 3)
    assert "Drop the store predicate" in refusal(s, C, inner[0])


def test_a_window_may_not_start_before_its_tensor():
    def reversal(size):
        A = te.placeholder((size,), name="A")
        return te.compute((size,), lambda i: A[size - 1 - i], "B")

    B = reversal(6)
    s = te.create_schedule(B.op)
    inner = s[B].split(B.op.axis[0], 4)[1]
    assert "before its memory" in refusal(s, B, inner, in_loops(reversal(4), partial_tiles=True))
    s[B].tensorize(inner, in_loops(reversal(4)), "pad")
    a, b = whole(6), stale(6)
    recorded_calls()
    tl.build(s, [*B.op.input_tensors, B], "interp")(a, b)
    assert b.tolist() == a[::-1].tolist()


def test_a_split_reduction_needs_an_update():
    C = product(8)
    s, _, inner = tiled(C)
    assert "it has no update" in refusal(s, C, inner[0], in_loops(product(4), ["body"]))


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"strides": None}, "It is not contiguous. Declare its strides"),
        ({"offset_factor": 0}, "Declare it with offset_factor=1"),
        ({"offset_factor": 8}, "The offset modulo 8 must be 0"),
        ({"scope": "local"}, "declared in the scope 'local'"),
    ],
)
def test_a_window_must_fit_its_declared_buffer(options, why):
    C, unit = product(8), product(4)
    s, _, inner = tiled(C)
    A = unit.op.input_tensors[0]
    assert why in refusal(s, C, inner[0], in_loops(unit, binds={A: strided(A, **options)}))


def test_an_intrinsic_that_leaves_its_valid_shape_is_stopped():
    A, X = te.placeholder((6,), name="A"), te.placeholder((4,), name="X")
    B = A + 1
    intrin = te.decl_tensor_intrin(
        (X + 1).op,
        lambda ins, outs: outs[0].vstore(0, ins[0].vload(0, "float32x4") + 1),
        default_buffer_params={"offset_factor": 1},
        partial_tiles=True,
    )
    s = te.create_schedule(B.op)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrin)
    with pytest.raises(
        tl.BoundsError, match="index 3 is out of range for axis 0 of 'X', of size 2"
    ):
        tl.lower(s, [A, B])


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"op": "C"}, "Pass the .op of a te.compute"),
        ({"fcompute": lambda ins: 0}, r"must take \(ins, outs\)"),
        ({"fcompute": lambda ins, outs: None}, "returns no body"),
        ({"fcompute": lambda ins, outs: (0, 0)}, r"\(body, reset, update\)"),
        ({"fcompute": lambda ins, outs: "code"}, "must be a statement"),
        ({"scalar_params": [1.5]}, "made with te.var"),
        ({"scalar_params": 3}, "list"),
        ({"binds": [1]}, "dict"),
        ({"default_buffer_params": {"shape": 1}}, "default_buffer_params"),
    ],
)
def test_a_malformed_declaration_is_refused(changes, why):
    given = {"op": product(4).op, "fcompute": lambda ins, outs: tir.call_packed("f")} | changes
    with pytest.raises(tl.DefinitionError, match=why):
        te.decl_tensor_intrin(**given)


def test_the_arguments_of_tensorize_are_checked_at_once():
    C = product(8)
    stage = te.create_schedule(C.op)[C]
    with pytest.raises(tl.ScheduleError, match="Give tail='loops' or 'pad', not 'zero'"):
        stage.tensorize(C.op.axis[0], in_loops(product(4)), tail="zero")
    with pytest.raises(tl.ScheduleError, match=r"Pass what te\.decl_tensor_intrin returns"):
        stage.tensorize(C.op.axis[0], product(4))
