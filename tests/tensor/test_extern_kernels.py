"""GPU kernels that are written by hand."""

import numpy as np
import pytest
from helpers.threaded import bx, check, found, numbers, spread, tx

import tenloom as tl
from tenloom import te, tir
from tenloom.ir.gpu import Barrier, Launch


def by_hand(write, size, result_size=None):
    A = te.placeholder((size,), name="A")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        write(ib, ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]))
        return ib.get()

    B = te.extern((size if result_size is None else result_size,), [A], body, name="B")
    return te.create_schedule(B.op), [A, B]


def sync(ib):
    ib.emit(tir.call_intrin("int32", "tir.tvm_storage_sync", "shared"))


@pytest.mark.parametrize("size", [0, 13])
def test_each_scope_with_thread_extents_is_a_kernel(size):
    n = te.var("n")

    def write(ib, a, b):
        middle = ib.allocate("float32", (n,), "middle", "global")
        for source, target in (a, middle), (middle, b):
            with ib.new_scope():
                ib.scope_attr(tx, "thread_extent", 4)
                ib.scope_attr(bx, "thread_extent", (n + 3) // 4)
                i = bx * 4 + tx
                with ib.if_scope(i < n):
                    target[i] = source[n - 1 - i] * 2

    s, args = by_hand(write, n)
    assert len(found(Launch, s, args)) == 2
    check(s, args, [numbers(size)], numbers(size) * 4)


@pytest.mark.parametrize("barrier", [sync, lambda ib: None], ids=["by hand", "automatic"])
def test_a_tree_in_shared_memory(barrier):
    def write(ib, a, b):
        parts = ib.allocate("float32", (8,), "parts", "shared")
        ib.scope_attr(bx, "thread_extent", 2)
        ib.scope_attr(tx, "thread_extent", 8)
        parts[tx] = a[bx * 8 + tx]
        barrier(ib)
        for distance in (4, 2, 1):
            with ib.if_scope(tx < distance):
                parts[tx] += parts[tx + distance]
            barrier(ib)
        with ib.if_scope(tx.equal(0)):
            b[bx] = parts[0]

    s, args = by_hand(write, 16, 2)
    assert len(found(Barrier, s, args)) == 4
    check(s, args, [numbers(16)], numbers(16).reshape(2, 8).sum(axis=1))


def test_the_same_index_in_two_threads_needs_a_barrier():
    def write(ib, a, b):
        ib.scope_attr(tx, "thread_extent", 8)
        pairs = ib.allocate("float32", (4,), "pairs", "shared")
        with ib.if_scope((tx % 2).equal(1)):
            pairs[tx // 2] = a[tx]
        b[tx] = pairs[tx // 2]

    check(*by_hand(write, 8), [numbers(8)], numbers(8)[1::2].repeat(2))


def test_a_shared_condition_is_read_between_barriers():
    def write(ib, a, b):
        ib.scope_attr(tx, "thread_extent", 4)
        left = ib.allocate("int32", (1,), "left", "shared")
        b[tx] = a[tx]
        with ib.if_scope(tx.equal(3)):
            left[0] = 3
        with ib.while_loop(left[0] > 0):
            b[tx] += 1.0
            with ib.if_scope(tx.equal(3)):
                left[0] -= 1

    check(*by_hand(write, 4), [numbers(4)], numbers(4) + 3)


def test_each_virtual_thread_has_its_own_scratch():
    def write(ib, a, b):
        virtual = te.thread_axis("vthread")
        ib.scope_attr(tx, "thread_extent", 2)
        ib.scope_attr(virtual, "virtual_thread", 3)
        own = ib.allocate("float32", (2, 2), "own", "local")
        own[1, 1] = a[virtual * 2 + tx]
        b[virtual * 2 + tx] = own[1, 1]

    check(*by_hand(write, 6), [numbers(6)], numbers(6))


def test_plain_code_in_a_shared_stage_is_left_to_one_thread():
    def write(ib, a, b):
        b[0] = 0.0
        with ib.for_range(0, 5) as i:
            b[0] += a[i]

    _, (A, B) = by_hand(write, 5, 1)
    C = te.compute((5,), lambda i: A[i] - B[0], name="C")
    s = te.create_schedule(C.op)
    s[B].set_scope("shared")
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[1])
    check(s, [A, C], [numbers(5)], numbers(5) - numbers(5).sum())


def waits_in_a_branch(ib, a, b):
    ib.scope_attr(tx, "thread_extent", 4)
    with ib.if_scope(tx < 2):
        sync(ib)


def exchanges_in_a_branch(ib, a, b):
    ib.scope_attr(tx, "thread_extent", 4)
    tile = ib.allocate("float32", (4,), "tile", "shared")
    with ib.if_scope(tx < 2):
        tile[tx] = a[tx]
        b[tx] = tile[1 - tx]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (waits_in_a_branch, r"(?s)barrier, inside the condition.*varies by thread"),
        (exchanges_in_a_branch, r"(?s)barrier for 'tile', inside the condition.*varies by thread"),
        (lambda ib, a, b: sync(ib), "outside any GPU kernel"),
        (lambda ib, a, b: ib.scope_attr("x", "thread_extent", 4), "is no thread axis"),
        (lambda ib, a, b: ib.scope_attr(tx, "thread_extent", bx + 1), "cannot depend on an axis"),
        (lambda ib, a, b: tir.call_intrin("", "tir.tvm_storage_sync", "global"), "a new kernel"),
    ],
)
def test_mistakes_are_refused(write, message):
    with pytest.raises(tl.TenloomError, match=message):
        tl.lower(*by_hand(write, 4))


def test_a_kernel_cannot_be_attached_inside_another():
    def write(ib, a, b):
        ib.scope_attr(tx, "thread_extent", 4)
        b[tx] = a[tx]

    _, (A, B) = by_hand(write, 4)
    C = te.compute((4,), lambda i: B[i], name="C")
    s = te.create_schedule(C.op)
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[1])
    with pytest.raises(tl.ScheduleError, match="'B' inside a kernel"):
        tl.lower(s, [A, C])


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_a_shuffle_picks_lanes_of_several_vectors(target):
    picks = [7, 0, 4, 4]

    def mixed(ins, outs):
        low, high = (ins[0].vload([start], "int32x4") for start in (0, 4))
        with pytest.raises(tl.DefinitionError, match="constants below their 4 lanes"):
            tir.Shuffle([low], picks)
        return outs[0].vstore([0], tir.Shuffle([low + 1, high * low], picks))

    A = te.placeholder((8,), "int32")
    B = te.extern((4,), [A], mixed)
    a, b = np.arange(3, 11, dtype="int32"), np.zeros(4, "int32")
    tl.build(te.create_schedule(B.op), [A, B], target)(a, b)
    assert b.tolist() == np.concatenate([a[:4] + 1, a[4:] * a[:4]])[picks].tolist()
