"""Running a GPU schedule wherever this machine can."""

import numpy as np
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir.visit import statements

STALE = 77
bx, by = te.thread_axis("blockIdx.x"), te.thread_axis("blockIdx.y")
tx, ty = te.thread_axis("threadIdx.x"), te.thread_axis("threadIdx.y")


def numbers(*shape, dtype="float32"):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(len(shape) + sum(shape)).integers(-4, 5, shape).astype(dtype)


def check(s, args, given, *expected, target="interp"):
    """Hold a schedule to its outputs, which follow the `given` arguments. Gives the kernel."""
    kernel = tl.build(s, args, target)
    outputs = [np.full_like(array, STALE) for array in expected]
    kernel(*given, *outputs)
    for output, array in zip(outputs, expected, strict=True):
        assert_array_equal(output, array)
    tl.build(s, args, "opencl -max_num_threads=1024")  # All its work is in kernels.
    return kernel


def spread(stage, axis, threads=4):
    block, thread = stage.split(axis, factor=threads)
    stage.bind(block, bx)
    stage.bind(thread, tx)
    return block, thread


def found(kind, s, args, target="interp"):
    """The lowered program's statements of one kind."""
    body = tl.lower(s, args, target=target)["main"].body
    return [stmt for stmt in statements(body) if isinstance(stmt, kind)]
