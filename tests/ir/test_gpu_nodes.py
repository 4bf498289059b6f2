import pytest
from helpers.programs import buffer, index, launch, load, loop, scratch, store

from tenloom.errors import InternalError
from tenloom.ir import load_json, save_json, structural_equal
from tenloom.ir.expr import Var
from tenloom.ir.function import Function, Level
from tenloom.ir.gpu import Barrier, Shuffle
from tenloom.ir.stmt import Allocate, For, If, Let, LoopKind, Thread
from tenloom.ir.text.printer import format_block
from tenloom.ir.verify import verify
from tenloom.lowering.program import missing_arguments
from tenloom.passes.normalize.simplify import simplify_function

bx, tx, i, n = Var("blockIdx.x"), Var("threadIdx.x"), Var("i"), Var("n")
v = Var("v", "float32")
B, S = buffer("B", n), scratch("S", n, "shared")
SWAP = Let(v, Shuffle(load(S, tx), 1))
KERNEL = launch({bx: n, tx: 32}, Allocate(S), Barrier(), SWAP, store(B, bx, v), narrow=True)
BOUND = For(i, index(0), n, (store(B, i, 0.0),), LoopKind.THREAD, Thread.Y)


def function(*body):
    return Function("f", (B,), body, level=Level.LOOPS)


def test_kernels_print_in_the_style_of_tvmscript():
    verify(function(BOUND, KERNEL))
    assert format_block((BOUND, KERNEL)).splitlines() == [
        'for i in T.thread_binding(n, thread="threadIdx.y"):',
        "    B[i] = T.float32(0.0)",
        "with T.kernel(index_bits=32):",
        '    blockIdx_x = T.launch_thread("blockIdx.x", n)',
        '    threadIdx_x = T.launch_thread("threadIdx.x", 32)',
        '    S = T.alloc_buffer((n,), "float32", scope="shared")',
        '    T.tvm_storage_sync("shared")',
        "    v: T.float32 = T.tvm_warp_shuffle_xor(S[threadIdx_x], 1)",
        "    B[blockIdx_x] = v",
    ]


@pytest.mark.parametrize(
    ("stmt", "fault"),
    [
        (launch({}, launch({})), "inside another"),
        (Barrier(), "a barrier is outside any GPU kernel"),
        (Let(i, Shuffle(n, 1)), "a shuffle is outside any GPU kernel"),
        (launch({}, Let(i, Shuffle(n, 1) + 1)), "whole value of a let"),
        (launch({}, Let(i, Shuffle(n, 0))), "positive distance"),
        (launch({}, loop(i, 2, Barrier(), kind="vectorized")), "in a vectorized loop"),
        (launch({tx: 1, Var("threadIdx.x"): 1}), "distinct hardware axes"),
        (launch({Var("vthread"): 1}), "distinct hardware axes"),
        (launch({tx: load(B, 0)}), "reads memory"),
        (launch({bx: 2, tx: bx}), "out of scope"),
        (launch({}, If(n < 2, (Allocate(S),))), "not at the top"),
        (launch({}, Allocate(scratch("L", n, "local"))), "no constant size"),
        (loop(i, 2, kind="thread_binding"), "names a thread"),
        (For(i, index(1), n, (), LoopKind.THREAD, Thread.X), "starts at zero"),
    ],
)
def test_ill_formed_kernels_are_refused(stmt, fault):
    with pytest.raises(InternalError, match=fault):
        verify(function(stmt))


def test_passes_know_the_axes_of_a_launch():
    guarded = function(launch({bx: n, tx: 4}, If(bx < n, (store(B, bx + tx // 4, 0.0),))))
    assert missing_arguments(guarded) == []
    [kernel] = simplify_function(guarded).body
    assert repr(kernel.body) == "(B[blockIdx_x] = T.float32(0.0),)"


def test_kernels_survive_saving():
    saved = function(BOUND, KERNEL)
    loaded = load_json(save_json(saved))
    assert loaded.script() == saved.script() and structural_equal(loaded, saved)
