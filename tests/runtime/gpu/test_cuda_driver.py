"""What only the mock driver can show: failures, contexts and lifetimes."""

import gc
import multiprocessing

import pytest
from helpers.arrays import stale, whole
from helpers.mock_streams import LEGACY
from helpers.programs import buffer, launch, store
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.ir.function import Function
from tenloom.runtime.gpu.cuda import Cuda


def fill(target):
    out = buffer("Out", 1)
    return tl.build(Function("f", (out,), (launch({}, store(out, 0, 5.0)),)), target=target)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [("NO_DEVICE", "CUDA_VISIBLE_DEVICES"), ("NOT_INITIALIZED", "spawn"), ("STUB_LIBRARY", "580")],
)
def test_a_driver_that_cannot_start_gives_its_reason_and_the_remedy(mock, status, remedy):
    mock.failures["cuInit"] = status
    with pytest.raises(tl.TargetError, match=f"(?s)own words, CUDA_ERROR_{status}.*{remedy}"):
        Cuda(0)


def test_an_old_driver_and_a_missing_device_are_refused(mock, monkeypatch):
    with pytest.raises(tl.TargetError, match=r"no device cuda\(2\): NVIDIA's driver offers 2"):
        tl.cuda(2).sync()
    monkeypatch.setattr(mock, "version", 12_040)
    with pytest.raises(tl.TargetError, match=r"(?s)for CUDA 12\.4.*580"):
        Cuda(0)


def test_ptx_for_a_newer_gpu_is_refused_with_the_assemblers_log(mock):
    with pytest.raises(tl.TargetError, match=r"(?s)INVALID_PTX.*-arch.*\.target is higher"):
        fill("nvptx -arch=sm_90")(tl.nd.empty(1, "float32", tl.cuda()))


@pytest.mark.filterwarnings("error")
def test_a_fault_is_reported_by_a_use_and_not_by_the_collector(mock):
    there = tl.nd.array(whole(3), tl.cuda())
    mock.failures.update(cuCtxSynchronize="ILLEGAL_ADDRESS", cuStreamSynchronize="ILLEGAL_ADDRESS")
    with pytest.raises(tl.TargetError, match="restarted"):
        tl.cuda().sync()
    del there


def test_each_device_works_in_its_own_context_and_keeps_the_callers(mock, increment):
    mock.thread.contexts.append("the caller's")
    first, second = (tl.nd.array(whole(3), tl.cuda(number)) for number in (0, 1))
    for source in first, second, first.copyto(tl.cuda(1)):
        result = tl.nd.array(stale(3), source.device)
        increment(source, result)
        assert_array_equal(result.numpy(), whole(3) + 1)
    with pytest.raises(tl.ArgumentError, match=r"cuda\(0\), but got an array on cuda\(1\)"):
        increment(first, second)
    assert mock.thread.contexts.pop() == "the caller's"


def test_a_call_does_not_wait_and_what_it_uses_outlives_it(mock):
    gc.collect()
    tl.cuda().empty_cache()
    before = len(mock.allocations), len(mock.modules)
    module, out = fill("nvptx"), tl.nd.array(stale(1), tl.cuda())
    module(out)
    assert mock.stream(LEGACY, 0).queue
    del module
    gc.collect()
    assert out.numpy() == 5
    del out
    tl.cuda().empty_cache()
    assert (len(mock.allocations), len(mock.modules)) == before


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_process_is_refused(mock):
    tl.cuda().sync()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        answer = pool.apply_async(tl.cuda().sync)
        with pytest.raises(tl.TargetError, match="forked"):
            answer.get(60)
