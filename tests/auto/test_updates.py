"""The automatic schedules of updates."""

import numpy as np
import pytest
from helpers import gpus
from helpers.operators import random

import tenloom as tl
from tenloom import te, topi


def ids(limit, *shape):
    return np.random.default_rng(0).integers(0, limit, shape)


def added(shape, at, values):
    np.add.at(totals := np.zeros(shape), at, values)
    return totals


def cases(count):
    """For each: a definition, its arrays, and the result."""
    rows, few, many = random(count // 100, 200), ids(7, count), ids(count // 100, count // 100)
    places, at = ids(200, *rows.shape), np.arange(len(rows))[:, None]
    last = np.zeros_like(rows)
    last[many] = rows
    return {
        "histogram": (lambda i: topi.bincount(i, 9), [few], np.bincount(few, minlength=9)),
        "weights": (
            lambda i, w: topi.bincount(i, 9, w),
            [few, random(count)],
            added(9, few, random(count)),
        ),
        "segments": (
            lambda x, i: topi.unsorted_segment_sum(x, i, x.shape[0]),
            [rows, many % 3],
            added(rows.shape, many % 3, rows),
        ),
        "elements": (
            lambda x, i: topi.scatter_elements(x * 0, i, x, 1, "add"),
            [rows, places],
            added(rows.shape, (at, places), rows),
        ),
        "replacing": (lambda x, i: topi.index_put(x * 0, [i], x), [rows, many], last),
    }


@pytest.mark.parametrize("name", cases(100))
def test_it_is_parallel_and_the_same_for_any_number_of_threads(name):
    define, arrays, wanted = cases(1_000_000)[name]
    args, found = tl.jit(define).trace(*arrays), []
    s = tl.autoschedule(args[-1])
    (stage,) = (x for x in s.stages if isinstance(x.op, te.UpdateOp))
    assert f"s[{stage.name.replace('.', '_')}].parallel(" in s.script()
    kernel, before = tl.build(s, args), tl.runtime.num_threads()
    try:
        for count in 1, 3:
            tl.runtime.set_num_threads(count)
            found.append(np.empty(wanted.shape, args[-1].dtype.numpy))
            kernel(*arrays, found[-1])
    finally:
        tl.runtime.set_num_threads(before)
    np.testing.assert_array_equal(*found)
    np.testing.assert_allclose(found[0], wanted, 1e-5, 2e-4)


@pytest.mark.parametrize("name", cases(100))
@pytest.mark.parametrize("target", ["interp", "opencl"])
def test_a_gpu_needs_no_atomics(name, target):
    """The interpreter refuses a race."""
    define, arrays, wanted = cases(900 if target == "interp" else 30_000)[name]
    args = tl.jit(define).trace(*arrays)
    s, found = tl.autoschedule(args[-1], "opencl"), np.empty(wanted.shape, args[-1].dtype.numpy)
    if target == "interp":
        tl.build(s, args, target)(*arrays, found)
    else:
        gpus.opencl()
        found = gpus.run(tl.build(s, args, target), *arrays, found)[-1]
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-4)
