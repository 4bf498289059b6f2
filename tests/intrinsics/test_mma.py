"""The instructions of tensor cores, and schedules that use them by hand."""

import numpy as np
import pytest
from helpers.tensor_cores import assert_close, drawn

import tenloom as tl
from tenloom import te, topi
from tenloom.target.instructions import LOADS, MULTIPLIES

# From the PTX manual's "Matrix Fragments for mma.m16n8k16" and "for mma.m16n8k32": the row and the
# column of element i in the lane whose groupID is g and whose threadID_in_group is t.
MANUAL = {
    16: (
        lambda g, t, i: (g if i in (0, 1, 4, 5) else g + 8, 2 * t + (i & 1) + 8 * (i >= 4)),
        lambda g, t, i: (2 * t + (i & 1) + 8 * (i >= 2), g),
    ),
    32: (
        lambda g, t, i: (g if i < 4 or 8 <= i < 12 else g + 8, 4 * t + (i & 3) + 16 * (i >= 8)),
        lambda g, t, i: (4 * t + (i & 3) + 16 * (i >= 4), g),
    ),
}


@pytest.mark.parametrize("instruction", MULTIPLIES, ids=lambda x: x.opcode)
def test_the_fragments_are_those_of_the_ptx_manual(instruction):
    depth = instruction.shape[2]
    a, b = MANUAL[depth]
    for lane in range(32):
        g, t = lane >> 2, lane % 4
        for i in range(depth // 2):
            assert instruction.factors.element(lane, i, 16) == a(g, t, i)
        for i in range(depth // 4):
            assert instruction.factors.element(lane, i, 8)[::-1] == b(g, t, i)
        for i in range(4):
            place = (g if i < 2 else g + 8), 2 * t + (i & 1)
            assert instruction.totals.element(lane, i, 16) == place
            assert instruction.totals.holder(*place, 16) == (lane, i)
        assert LOADS[False].fragment.element(lane, 1, 8) == (g, 2 * t + 1)


def by_hand(layout="nn", swizzles=True, run=2, is_in_lanes=False, depth=64, pads=True):
    """One warp for each 16 x 16 results."""
    A = te.placeholder((te.var("m"), 70), "float16", name="A")
    B = te.placeholder((70, 13), "float16", name="B")
    C = topi.matmul(A, B, out_dtype="float32")
    s, lane = te.create_schedule(C.op), te.thread_axis("threadIdx.x")
    (i, j), k = C.op.axis, C.op.reduce_axis[0]
    if pads:
        *tiles, Totals = s.as_matmul(C, i, j, (16, 16, depth), layout)
    else:
        Totals = s.cache_write(C, "warp")
        tiles = [s.cache_read(x, "shared", [Totals]) for x in (A, B)]
    (block, i), (j, pair) = s[C].split(i, 16), s[C].split(j, run)
    (i, group), (j, member) = s[C].split(i, 8), s[C].split(j, 4)
    s[C].reorder(block, group, member, i, j, pair)
    s[C].bind(block, te.thread_axis("blockIdx.x"))
    s[C].bind(lanes := s[C].fuse(group, member), lane)
    s[Totals].set_scope("warp")
    s[Totals].compute_at(s[C], lanes if is_in_lanes else block)
    step, k = s[Totals].split(Totals.op.reduce_axis[0], depth)
    s[Totals].reorder(step, *Totals.op.axis, k)
    intrin = tl.intrinsics.mma("float16", (16, 16, depth), layout)
    s[Totals].tensorize(Totals.op.axis[0], intrin, "loops" if pads else "pad")
    for Tile in tiles:
        s[Tile].set_scope("shared")
        s[Tile].compute_at(s[Totals], step)
        s[Tile].bind(s[Tile].split(s[Tile].fuse(*Tile.op.axis), 32)[1], lane)
        if swizzles:
            s[Tile].swizzle()
    return s, [A, B, C]


def checked(s, args):
    kernel = tl.build(s, args, "interp")
    a, b, c = (
        drawn((11, 70), "float16"),
        drawn((70, 13), "float16", 1),
        np.ones((11, 13), "float32"),
    )
    kernel(a, b, c)
    assert_close(c, a.astype("float64") @ b)
    return kernel


@pytest.mark.parametrize("layout", ["nn", "nt", "tn", "tt"])
def test_each_layout_multiplies_with_no_bank_conflict(layout):
    assert checked(*by_hand(layout)).stats.bank_conflicts.total() == 0


def test_without_the_swizzle_a_column_lies_in_the_same_banks():
    conflicts = checked(*by_hand("nt", swizzles=False)).stats.bank_conflicts
    # Two steps of four loads, of four matrices whose eight rows are 128 bytes apart.
    assert list(conflicts.values()) == [2 * 4 * 4 * 7] * 2


def test_plain_caches_serve_if_the_edges_are_padded():
    checked(*by_hand(pads=False))


def test_a_lane_may_read_only_the_totals_that_it_holds():
    with pytest.raises(
        tl.ScheduleError, match=r"another's registers(.|\n)*i % 8 \* 4 \+ j // 2 % 4"
    ):
        tl.lower(*by_hand(run=1))


def test_the_totals_must_be_outside_the_loop_over_lanes():
    with pytest.raises(tl.ScheduleError, match="A warp runs this intrinsic"):
        tl.lower(*by_hand(is_in_lanes=True))


@pytest.mark.parametrize("width, is_cached, reason", [(16, False, "kept whole"), (6, True, "of 4")])
def test_a_swizzle_that_cannot_be_made_is_refused(width, is_cached, reason):
    A = te.placeholder((8, width), name="A")
    s = te.create_schedule((B := topi.exp(A)).op)
    s[s.cache_read(A, "local", [B]) if is_cached else B].swizzle()
    with pytest.raises(tl.ScheduleError, match=f"cannot swizzle(.|\n)*{reason}"):
        tl.lower(s, [A, B])


@pytest.mark.parametrize(
    "args, reason",
    [
        (("float32",), "Use float16, bfloat16"),
        (("int8", (16, 16, 16), "nt"), r"multiple of \(16, 16, 32\)"),
        (("float16", 16), "multiple of"),
        (("float16", (128, 64, 16)), "smaller tile"),
        (("int8", (16, 16, 32), "nn"), "use a layout in"),
    ],
)
def test_an_intrinsic_that_the_hardware_lacks_is_refused(args, reason):
    with pytest.raises(tl.DefinitionError, match=reason):
        tl.intrinsics.mma(*args)


PROGRAM = """
@T.prim_func
def main(Out: T.Buffer((32,), "uint32")):
    for lane in T.thread_binding(32, thread="threadIdx.x"):
        Tile = T.alloc_buffer((264,), "uint16", scope="shared")
        Words = T.alloc_buffer((4,), "uint32", scope="local")
        for n in range(8):
            Tile[8 * lane + n] = T.Cast("uint16", 8 * lane + n)
        Words[1] = T.uint32(0)
        if lane < {lanes}:
            T.call_ptx(
                "ldmatrix.sync.aligned.m8n8.x4{form}.shared.b16",
                T.address_of(Words[0], "w"), T.address_of(Words[1], "w"),
                T.address_of(Words[2], "w"), T.address_of(Words[3], "w"),
                T.address_of(Tile[8 * lane + {offset}], "r"),
            )
        Out[lane] = Words[1]
"""


def loaded(form="", lanes=32, offset=0):
    function = tl.script.from_source(PROGRAM.format(form=form, lanes=lanes, offset=offset))
    tl.build(function, target="interp")(words := np.empty(32, "uint32"))
    return words.view("uint16").reshape(8, 8)


def test_four_lanes_in_a_row_get_a_row_of_a_matrix_or_of_its_transpose():
    second = np.arange(64, 128).reshape(8, 8)
    assert (loaded() == second).all() and (loaded(".trans") == second.T).all()


@pytest.mark.parametrize(
    "fault, reason",
    [
        ({"lanes": 16}, "only some threads of a warp reach ldmatrix"),
        ({"offset": 2}, "aligned to 16 bytes"),
        ({"form": ".sideways"}, "cannot call the instruction"),
    ],
)
def test_a_misuse_of_an_instruction_is_reported(fault, reason):
    with pytest.raises(tl.TenloomError, match=reason):
        loaded(**fault)
