import pytest
from helpers.threaded import bx, by, spread, tx

import tenloom as tl
from tenloom import te

n = te.var("n")


def pipeline(size=4096):
    A = te.placeholder((size,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    C = te.compute(A.shape, lambda i: B[i] + 1, name="C")
    return te.create_schedule(C.op), A, B, C


def segments(dtype="int32"):
    Lengths, Data = te.placeholder((8,), dtype, "Lengths"), te.placeholder((8, n), name="Data")

    def row(i):
        k = te.reduce_axis((0, Lengths[i]), name="k")
        return te.sum(Data[i, k], axis=k)

    Sum = te.compute((8,), row, name="Sum")
    return te.create_schedule(Sum.op), [Lengths, Data, Sum], Sum


@pytest.mark.parametrize(
    ("target", "most"),
    [("cuda", 1024), ("nvptx", 1024), ("opencl", 256), ("interp -max_num_threads=8", 8)],
)
def test_too_many_threads(target, most):
    s, A, B, C = pipeline()
    s[B].compute_inline()
    spread(s[C], C.op.axis[0], 2048)
    message = f"(?s)'C' needs 2048 threads in a block.* allows {most}.*smaller factor"
    with pytest.raises(tl.TargetError, match=message):
        tl.build(s, [A, C], target)
    tl.build(s, [A, C], f"{target.split()[0]} -max_num_threads=2048")


@pytest.mark.parametrize("target", ["cuda", "opencl", "rocm"])
def test_too_much_shared_memory(target):
    s, A, B, C = pipeline(2**16)
    block, _ = s[C].split(C.op.axis[0], factor=2**15)
    s[C].bind(block, bx)
    s[B].compute_at(s[C], block)
    with pytest.raises(tl.TargetError, match=r"(?s)'C' needs 131072 bytes.*'B' has.*smaller tiles"):
        tl.build(s, [A, C], target)


@pytest.mark.parametrize("target", ["cuda", "opencl", "nvptx", "rocm"])
def test_a_stage_with_no_thread_binding(target):
    s, A, _, C = pipeline()
    spread(s[C], C.op.axis[0])
    with pytest.raises(tl.TargetError, match=r"(?s)stage 'B' has no thread binding.*Bind its"):
        tl.build(s, [A, C], target)
    s, args, _ = segments()
    with pytest.raises(tl.TargetError, match="stage 'Sum' has no thread binding"):
        tl.build(s, args, target)


def test_unequal_extents_on_one_thread_axis():
    s, A, B, C = pipeline()
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0], 8)[0])
    s[B].bind(s[B].split(B.op.axis[0], factor=4)[1], tx)
    with pytest.raises(tl.ScheduleError, match=r"(?s)two extents.*4 .*'B'.*8 .*'C'.*same extent"):
        tl.lower(s, [A, C])


@pytest.mark.parametrize("dtype", ["int32", "uint16"])
def test_a_barrier_in_a_loop_whose_length_varies_by_thread(dtype):
    s, args, Sum = segments(dtype)
    Tile = s.cache_read(args[1], "shared", [Sum])
    spread(s[Sum], Sum.op.axis[0])
    s[Tile].compute_at(s[Sum], s[Sum].op.reduce_axis[0])
    with pytest.raises(tl.ScheduleError, match=r"(?s)'k' of stage 'Sum'.*varies by thread.*local"):
        tl.lower(s, args)


def test_a_launch_whose_size_is_in_a_tensor():
    s, args, Sum = segments()
    s[Sum].bind(Sum.op.reduce_axis[0], tx)
    with pytest.raises(tl.ScheduleError, match=r"(?s)'Sum'.*not known at the launch.*Split it"):
        tl.lower(s, args)


def test_a_host_loop_whose_length_is_in_a_tensor():
    Count = te.placeholder((), "int32", "Count")
    k = te.reduce_axis((0, Count[()]), name="k")
    B = te.compute((4,), lambda i: te.sum(k * i, axis=k), name="B")
    s = te.create_schedule(B.op)
    s[B].reorder(k, B.op.axis[0])
    s[B].bind(B.op.axis[0], tx)
    with pytest.raises(tl.ScheduleError, match=r"(?s)'k' of stage 'B'.*on the host.*Reorder"):
        tl.lower(s, [Count, B])


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        (te.thread_axis("vthread"), "A vthread needs a constant extent"),
        (te.thread_axis((0, 8), "threadIdx.x"), "was declared with 8"),
    ],
)
def test_a_symbolic_extent_where_a_fixed_one_is_needed(axis, message):
    s, A, _, C = pipeline(n)
    s[C].bind(C.op.axis[0], axis)
    with pytest.raises(tl.ScheduleError, match=message):
        tl.lower(s, [A, C])


def test_local_scratch_of_a_size_that_varies():
    s, A, B, C = pipeline(n)
    thread, _ = s[C].split(C.op.axis[0], nparts=4)
    s[C].bind(thread, tx)
    s[B].compute_at(s[C], thread)
    with pytest.raises(tl.ScheduleError, match=r"(?s)'B' in a size that varies.*'shared'"):
        tl.lower(s, [A, C])


def test_blocks_inside_a_kernel():
    s, A, B, C = pipeline()
    s[B].compute_at(s[C], spread(s[C], C.op.axis[0])[0])
    s[B].bind(B.op.axis[0], by)
    with pytest.raises(tl.ScheduleError, match=r"(?s)stage 'B'.*cannot wait for each other"):
        tl.lower(s, [A, C])


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda stage, i, k: te.thread_axis("thread.x"), "unknown thread axis"),
        (lambda stage, i, k: te.thread_axis((1, 4), "threadIdx.x"), r"must be \(0, extent\)"),
        (lambda stage, i, k: stage.bind(i, "threadIdx.x"), "is no thread axis"),
        (lambda stage, i, k: stage.bind(k, bx), "cannot be combined along blockIdx.x"),
        (lambda stage, i, k: (stage.bind(i, tx), stage.bind(k, tx)), "'i' is already bound"),
        (lambda stage, i, k: (stage.bind(i, tx), stage.split(i, 2)), "its final shape"),
        (lambda stage, i, k: stage.set_store_predicate(k.dom.extent > 0), "may read no tensor"),
    ],
)
def test_a_primitive_is_refused_at_the_call(mistake, message):
    s, _, Sum = segments()
    with pytest.raises(tl.ScheduleError, match=message):
        mistake(s[Sum], *Sum.op.axis, *Sum.op.reduce_axis)
