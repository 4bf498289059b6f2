"""A failed check is raised by the next wait. These run on a real device, and on the mock."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.arrays import stale
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.runtime.gpu.checks import RECORDS

GOOD, BAD = [6, 0, 2], [1, 7, 2]


@pytest.fixture
def call(dev, lookup):
    table = tl.nd.array(np.arange(7, dtype="float32"), dev)

    def call(ids, out=None):
        out = out or tl.nd.array(stale(3), dev)
        lookup(table, tl.nd.array(np.int64(ids), dev), out)
        return out

    return call


def test_results_that_depend_on_a_failure_never_come_back_as_good(dev, call, increment):
    before, bad, later = call(GOOD), call(BAD), tl.nd.empty(3, "float32", dev)
    increment(bad.copyto(dev), later)
    with pytest.raises(tl.BoundsError, match="'Table', of size 7"):
        dev.sync()
    dev.sync()
    assert_array_equal(before.numpy(), [7, 1, 3])
    for spoiled in bad, later, later.copyto(dev):
        with pytest.raises(tl.BoundsError, match=r"(?s)of size 7.*earlier call"):
            spoiled.numpy()
    assert_array_equal(call(GOOD, out=bad).numpy(), [7, 1, 3])
    assert_array_equal(later.copyfrom([1, 2, 3]).numpy(), [1, 2, 3])


def test_a_failure_is_raised_though_its_results_are_never_read(call):
    call(BAD)
    good = call(GOOD)
    with pytest.raises(tl.BoundsError):
        good.numpy()
    assert_array_equal(good.numpy(), [7, 1, 3])


def test_a_thread_hears_only_of_its_own_failures_and_of_those_that_it_reads(dev, call):
    with ThreadPoolExecutor(1) as other:
        bad = other.submit(call, BAD).result()
        assert_array_equal(call(GOOD).numpy(), [7, 1, 3])
        with pytest.raises(tl.BoundsError):
            other.submit(dev.sync).result()
        with pytest.raises(tl.BoundsError):
            bad.numpy()


def test_a_failure_outlasts_more_calls_than_there_are_records(call):
    results = [call(BAD if n == 5 else GOOD) for n in range(RECORDS + 9)]
    with pytest.raises(tl.BoundsError):
        results[5].numpy()
    assert all(x.numpy().tolist() == [7, 1, 3] for x in results[:5] + results[6:])


def test_no_kernel_of_a_call_runs_after_one_that_fails(dev, call):
    out = tl.nd.array(stale(3), dev)
    out.__dlpack__()  # Another library could now read it, so a call has to wait.
    with pytest.raises(tl.BoundsError):
        call(BAD, out)
    assert_array_equal(out.numpy(), stale(3))
