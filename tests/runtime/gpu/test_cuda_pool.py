"""The pool and the order of streams, by the rules that the mock driver enforces."""

import gc

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.mock_streams import Graph, Stream, allocations
from numpy.testing import assert_array_equal

import tenloom as tl


@tl.jit
def centered(x):
    """Two kernels, with scratch between them."""
    return x - tl.topi.sum(x, axis=0)


def test_the_mock_notices_work_in_no_certain_order(mock):
    array = tl.nd.array(whole(3), tl.cuda())
    with pytest.raises(AssertionError, match="may still be in use"):
        Stream().submit(lambda: None, reads=[allocations[array.storage.handle]])


def test_dropping_arrays_and_modules_calls_no_driver(mock):
    double = tl.jit(lambda x: x * 2)
    array = double(tl.nd.array(whole(3), tl.cuda()))
    mock.calls.clear()
    del array, double
    gc.collect()
    assert not mock.calls


def test_a_warm_call_of_jit_neither_allocates_nor_waits(mock):
    x = tl.nd.array(whole((5, 300)), tl.cuda())
    centered(x)
    mock.calls.clear()
    for _ in range(3):
        centered(x)
    assert set(mock.calls) == {"cuLaunchKernel", "cuCtxPushCurrent", "cuCtxPopCurrent"}


def test_kernels_go_to_the_callers_stream_and_share_scratch_safely(mock, torch):
    values, results = torch.from_numpy(whole((5, 300))), []
    for side in Stream(), torch.cuda.default_stream(), Stream(), Stream():
        with torch.cuda.stream(side):
            x = values.cuda()
            mock.calls.clear()
            results.append(centered(x))
        assert len(side.queue) >= mock.calls["cuLaunchKernel"] > 0 == mock.calls["wait"]
        if side is not torch.cuda.default_stream():
            side.destroy()
    torch.cuda.synchronize()
    assert all(torch.equal(x.cpu(), values - values.sum(0)) for x in results)


def test_memory_that_was_lent_is_not_reused_while_another_stream_may_read_it(mock):
    tl.cuda().empty_cache()
    array, side = tl.nd.array(whole(70_001), tl.cuda()), Stream()
    address, capsule = array.storage.handle, array.__dlpack__(stream=side.handle)
    side.submit(lambda: None, reads=[allocations[address]])
    del array, capsule
    other = tl.nd.array(whole(70_001), tl.cuda())
    tl.cuda().sync()
    assert (
        other.storage.handle != address == tl.nd.empty(70_001, "float32", tl.cuda()).storage.handle
    )


def test_the_pool_gives_way_when_memory_runs_out_or_lies_idle(mock, monkeypatch):
    def held():
        return sum(len(x.bytes) for x in allocations.values())

    tl.cuda().empty_cache()
    before, unit = held(), 1 << 20
    monkeypatch.setattr(mock, "TOTAL_BYTES", before + 80 * unit)
    for size in 1, 3, 30, 40:
        tl.nd.empty(size * unit, "uint8", tl.cuda())
    assert held() == before + 40 * unit
    tl.cuda().empty_cache()
    arrays = [tl.nd.empty(x * unit, "uint8", tl.cuda()) for x in (70, 3)]
    del arrays[1]
    tl.nd.empty(9 * unit, "uint8", tl.cuda())
    assert held() == before + 79 * unit


def test_copies_from_the_host_are_done_with_their_source_on_return(mock):
    sources = [
        np.full(size, n, "uint8") for n, size in enumerate([5, 5 << 20, 5 << 20, 9 << 20, 5])
    ]
    arrays = []
    for source in sources:
        arrays.append(tl.nd.array(source, tl.cuda()))
        source[:] = 99
    assert all((x.numpy() == n).all() for n, x in enumerate(arrays))


def test_work_beside_another_librarys_capture_leaves_it_intact(mock, increment):
    with Graph(Stream()) as graph:
        a, b = tl.nd.array(whole(12_345), tl.cuda()), tl.nd.empty(12_345, "float32", tl.cuda())
        increment(a, b)
        assert_array_equal(b.numpy(), whole(12_345) + 1)
        del a, b
    assert not graph


def test_a_failed_check_in_a_replay_stops_the_device(mock, torch, lookup):
    args = torch.arange(7.0).cuda(), torch.tensor([1, 6, 2]).cuda(), torch.zeros(3).cuda()
    lookup(*args)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        lookup(*args)
        with pytest.raises(tl.TargetError, match="copy to the host while a CUDA graph"):
            tl.nd.from_dlpack(args[2]).numpy()
    args[1].add_(1)
    graph.replay()
    with pytest.raises(tl.TargetError, match="ASSERT"):
        tl.cuda().sync()
        tl.cuda().sync()
    tl.runtime.devices.driver_of(tl.cuda())._assertion = None  # As a new process would have it.
