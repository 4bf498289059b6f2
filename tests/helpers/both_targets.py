"""Builds through the public API, and holds the compiled and the interpreted kernel to NumPy."""

import contextlib
import inspect
import textwrap
from pathlib import Path

import numpy as np
import pytest
from helpers.arrays import stale

import tenloom as tl
from tenloom import te


def check(schedule, inputs, outputs, rtol=0.0):
    """`inputs` and `outputs` map the kernel's arguments to values. Returns the interpreter's stats.

    With `schedule` None, the outputs get the default one.
    """
    schedule = schedule or te.create_schedule([tensor.op for tensor in outputs])
    for target in ("llvm", "interp"):
        kernel = tl.build(schedule, [*inputs, *outputs], target)
        results = [stale(np.shape(x), tensor.dtype.numpy) for tensor, x in outputs.items()]
        kernel(*inputs.values(), *results)
        for result, (tensor, expected) in zip(results, outputs.items(), strict=True):
            where = f"'{tensor.name}' on {target}"
            if tensor.dtype.is_float:
                wide = result.astype("float64"), np.asarray(expected).astype("float64")
                np.testing.assert_allclose(*wide, rtol=rtol, atol=rtol, err_msg=where)
            else:
                np.testing.assert_array_equal(result, expected, err_msg=where)
    return kernel.stats


def program(schedule, args, **options):
    """The body of what `lower` prints, with vectors of 256 bits whatever this machine has."""
    avx2 = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
    text = str(tl.lower(schedule, args, target=avx2, **options)["main"])
    body = text.split("):\n", 1)[1].splitlines()
    return lines("\n".join(x for x in body if "T.match_buffer" not in x and "T.func_attr" not in x))


def lines(text):
    return textwrap.dedent(text).strip()


def next_line():
    """How an error names the line after the caller's."""
    caller = inspect.currentframe().f_back
    return f"({Path(caller.f_code.co_filename).name}:{caller.f_lineno + 1})"


@contextlib.contextmanager
def refused(kind, *phrases):
    """The block must raise `kind`, with every phrase in its message."""
    with pytest.raises(kind) as caught:
        yield
    assert [phrase for phrase in phrases if phrase not in str(caught.value)] == [], caught.value


def matmul(rows=13, columns=11, depth=7):
    A = te.placeholder((rows, depth), name="A")
    B = te.placeholder((depth, columns), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((rows, columns), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    return A, B, C


def two_stages(rows=13, columns=11):
    """`C = 2 * (A + 1)`, by way of `B`."""
    A = te.placeholder((rows, columns), name="A")
    B = te.compute(A.shape, lambda y, x: A[y, x] + 1, name="B")
    C = te.compute(A.shape, lambda i, j: B[i, j] * 2, name="C")
    return A, B, C
