"""What the rules decide. tests/fuzz checks their results on random programs."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import ARM, AVX2, AVX512

import tenloom as tl
from tenloom import te, topi
from tenloom.auto.building.packing import Packing
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import scheduled
from tenloom.ir.stmt import Allocate, For, LoopKind
from tenloom.ir.visit import statements
from tenloom.target import Target

TARGETS = [AVX2, AVX512, ARM]


def product(m, n, depth, dtype="float32", wide="float32"):
    A, B = te.placeholder((m, depth), dtype, "A"), te.placeholder((depth, n), dtype, "B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k].astype(wide) * B[k, j].astype(wide), k), "C")
    return [A, B, C]


def lowered(args, target="llvm"):
    steps = tl.explain_lowering(tl.autoschedule(args[-1], target), args, target=target)
    return list(statements(steps[0].module["main"].body))


def scratch(args, target="llvm"):
    """The elements of each buffer that the kernel allocates."""
    buffers = [x.buffer for x in lowered(args, target) if isinstance(x, Allocate)]
    return {x.name: int(np.prod([int(n) for n in x.shape])) for x in buffers}


def is_parallel(args):
    return any(isinstance(x, For) and x.kind is LoopKind.PARALLEL for x in lowered(args))


def run(args, *arrays, shape=None):
    out = stale(shape or [int(n) for n in args[-1].shape], str(args[-1].dtype))
    tl.build(tl.autoschedule(args[-1]), args)(*arrays, out)
    return out


@pytest.mark.parametrize("target", TARGETS)
def test_a_large_product_is_packed_and_its_tile_fits_the_registers(target):
    sizes = scratch(product(512, 1000, 400), target)
    registers = (16 if target == AVX2 else 32) * Target(target).vector_bytes // 4
    assert registers // 2 <= sizes.pop("C.local") == sizes.pop("C.local.earlier") < registers
    assert [name[0] for name in sizes] == ["B"]


def test_a_small_kernel_stays_on_one_thread_and_a_large_one_does_not():
    assert not is_parallel(product(30, 30, 30))
    assert is_parallel(product(300, 300, 300))
    for size, expected in (1000, False), (1_000_000, True):
        X = te.placeholder((size,), name="X")
        assert is_parallel([X, X * 2]) == expected


def test_an_epilogue_is_fused_so_the_product_is_never_stored():
    A, B, C = product(200, 200, 50)
    args = [A, B, topi.nn.relu(C + 1)]
    assert max(scratch(args).values()) < 200 * 200
    a, b = whole((200, 50)), whole((50, 200), seed=1)
    np.testing.assert_array_equal(run(args, a, b), np.maximum(a @ b + 1, 0))


def test_softmax_keeps_only_a_few_rows_at_a_time():
    X = te.placeholder((500, 1000), name="X")
    args = [X, topi.nn.softmax(X)]
    assert max(scratch(args).values()) <= 8 * 1000
    x = whole((500, 1000))
    np.testing.assert_allclose(run(args, x), np.exp(x) / np.exp(x).sum(1, keepdims=True), 1e-5)


def test_the_schedule_depends_on_neither_names_nor_tags():
    def decisions(name):
        A, k = te.placeholder((90, 90), name=name), te.reduce_axis((0, 90))
        C = te.compute((90, 90), lambda i, j: te.sum(A[i, k] * A[k, j], k), name, tag=name)
        return [step.primitive for step in tl.autoschedule(C).history]

    assert decisions("matmul") == decisions("softmax") != []


def test_a_sum_with_one_result_uses_threads_and_vectors():
    X = te.placeholder((3_000_001,), name="X")
    args = [X, topi.sum(X)]
    kinds = {x.kind for x in lowered(args) if isinstance(x, For)}
    assert {LoopKind.PARALLEL, LoopKind.VECTORIZED} <= kinds
    x = whole(3_000_001)
    assert run(args, x) == x.sum(dtype="float64")


def test_a_reducer_that_keeps_the_first_of_equal_values_is_not_reordered():
    def step(x, y):
        return te.if_then_else(x[1] >= y[1], x[0], y[0]), te.max(x[1], y[1])

    argmax = te.comm_reducer(step, lambda a, b: (te.const(-1, a), te.min_value(b)))
    X, k = te.placeholder((20, 500), name="X"), te.reduce_axis((0, 500), "k")
    Place, _ = te.compute((20,), lambda i: argmax((k.var, X[i, k]), axis=k))
    x = whole((20, 500))
    np.testing.assert_array_equal(run([X, Place + 0], x), x.argmax(1))


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_product_of_bytes_goes_to_the_dot_product_instruction(dtype):
    A, B = te.placeholder((37, 203), dtype, "A"), te.placeholder((203, 131), "int8", "B")
    k = te.reduce_axis((0, 203), "k")
    C = te.compute(
        (37, 131), lambda i, j: te.sum(A[i, k].astype("int32") * B[k, j].astype("int32"), k)
    )
    assert "vpdpbusd" in tl.build(tl.autoschedule(C, AVX512), [A, B, C], AVX512).get_source("asm")
    rng = np.random.default_rng(0)
    a, b = (rng.integers(0, 256, [int(n) for n in X.shape]).astype(str(X.dtype)) for X in (A, B))
    np.testing.assert_array_equal(run([A, B, C], a, b), a.astype("int32") @ b.astype("int32"))


def test_one_symbolic_product_serves_every_size():
    args = product(te.var("m"), te.var("n"), te.var("depth"))
    kernel = tl.build(tl.autoschedule(args[-1]), args)
    sizes = [(m, n, 5) for m in range(18) for n in (0, 1, 15, 16, 17, 33, 64, 81)]
    for m, n, depth in [*sizes, (9, 9, 0), (1100, 150, 70)]:
        a, b, c = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
        kernel(a, b, c)
        np.testing.assert_array_equal(c, a @ b)


def test_packed_weights_give_the_same_result_with_no_copy_in_the_kernel():
    X, W = te.placeholder((60, 100), name="X"), te.placeholder((203, 100), name="W")
    Y = topi.nn.relu(topi.nn.dense(X, W))
    schedule = scheduled([Y], Target("llvm"), Choices(), {W})
    x, w, y = whole((60, 100)), whole((203, 100), seed=1), stale((60, 203))
    loops = tl.explain_lowering(schedule, [X, W, Y])[0].module["main"]
    assert sum(isinstance(x, Allocate) for x in statements(loops.body)) == 1
    tl.build(schedule, [X, W, Y])(x, Packing.of(schedule[W].layout).applied(w), y)
    np.testing.assert_array_equal(y, np.maximum(x @ w.T, 0))


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (7, 1)])
def test_a_window_with_channels_last_takes_its_padding_and_its_epilogue(size, stride, is_symbolic):
    shape = 2, 37, 23, 83
    A = te.placeholder([te.var(x) for x in "nhw"] + [83] if is_symbolic else shape, name="A")
    W = te.placeholder((size, size, 1, 83), name="W")
    B = tl.topi.nn.relu(tl.topi.nn.conv(A, W, stride, size // 2, 1, 83, "NHWC"))
    schedule = tl.autoschedule(B)
    stored = [x for x in schedule.stages if not (x.is_inlined or x.attachment) and x.op.axis]
    assert [x.op for x in stored] == [B.op]
    a, w = whole(shape), whole((size, size, 1, 83))
    padded = np.pad(a, [(0, 0), *[(size // 2,) * 2] * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
    expected = np.einsum("nyxcij,ijc->nyxc", windows[:, ::stride, ::stride], w[:, :, 0]).clip(0)
    b = np.empty(expected.shape, "float32")
    tl.build(schedule, [A, W, B])(a, w, b)
    np.testing.assert_array_equal(b, expected)


def test_a_product_fuses_its_columns_only_over_a_constant_extent():
    def fuses_pixels(width):
        X, W = te.placeholder((64, te.var("h"), width)), te.placeholder((64, 96))
        k = te.reduce_axis((0, 64))
        Y = te.compute((96, *X.shape[1:]), lambda f, y, x: te.sum(X[k, y, x] * W[k, f], k))
        return ".fuse(y, x)" in str(tl.autoschedule(Y, "llvm"))

    assert fuses_pixels(7)
    assert not fuses_pixels(te.var("w"))


def vector_extents(args):
    loops = [x for x in lowered(args, AVX512) if isinstance(x, For)]
    return [str(x.stop) for x in loops if x.kind is LoopKind.VECTORIZED]


def test_the_short_rows_of_a_slice_share_vectors():
    X = te.placeholder((40, 6), name="X")
    assert vector_extents([X, te.compute((38, 3), lambda i, j: X[i + 2, 2 * j])]) == ["114"]


def test_a_sum_of_every_other_element_is_in_vectors():
    X, k = te.placeholder((2000,), name="X"), te.reduce_axis((0, 1000), "k")
    args, x = [X, te.compute((), lambda: te.sum(X[2 * k], k))], whole((2000,))
    assert vector_extents(args)
    assert run(args, x) == x[::2].sum()


def test_a_tile_has_room_for_what_its_stages_read_twice():
    X = te.placeholder((1200, 767), name="X")
    assert max(scratch([X, topi.argmin(X, 1)], AVX512).values()) <= 64


def test_a_stage_of_many_reads_is_not_inlined_into_a_gather():
    X, At = te.placeholder((1007,), name="X"), te.placeholder((1000,), "int32", "At")
    Sums = te.compute((1000,), lambda i: sum(X[i + k] for k in range(8)), "Sums")
    assert "Sums" in scratch([X, At, te.compute((1000,), lambda i: Sums[At[i]])])


@pytest.mark.parametrize("shape", [(43, 70), (3, 1, 21, 18)])
def test_a_scan_along_rows_keeps_only_a_tile_of_them(shape):
    X = te.placeholder(shape, "float64", "X")
    args, x = [X, topi.cumprod(X, -1)], np.random.default_rng(0).uniform(0.5, 2, shape)
    assert scratch(args, AVX512)["cumprod"] <= 8 * (shape[-1] + 1)
    np.testing.assert_array_equal(run(args, x), x.cumprod(-1))


def test_a_slice_is_stored_before_it_is_cut_into_other_rows():
    X = te.placeholder((22, 450), name="X")
    Part = te.compute((22, 437), lambda i, j: X[i, j + 2], "Part")
    assert "Part" in scratch([X, topi.reshape(Part, (437, 22))])
    assert not scratch([X, topi.reshape(Part, (-1,))])
    assert not scratch([X, topi.reshape(topi.reshape(X * 2, (45, 220)), (450, 22))])


def test_the_small_operand_of_a_window_is_transposed_once():
    X, W = te.placeholder((200, 32), name="X"), te.placeholder((32, 5), name="W")
    Turned, k = topi.transpose(W), te.reduce_axis((0, 5), "k")
    Y = te.compute((196, 32), lambda i, c: te.sum(X[i + k, c] * Turned[k, c], k), "Y")
    assert Turned.name in scratch([X, W, Y])
