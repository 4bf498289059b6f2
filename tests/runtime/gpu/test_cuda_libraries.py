"""DLPack and stream order with PyTorch and CuPy. Only CuPy needs a real device."""

import gc
import sys

import pytest
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl

SIZE = 100_003
CYCLES = 200_000_000  # Long enough that work on another stream would overtake.


@pytest.fixture
def cupy(torch):
    if "helpers.mock_cuda" in sys.modules:
        pytest.skip("CuPy needs a real device")
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["bool", "int8", "bfloat16", "float16", "float64"])
def test_pytorch_shares_memory_both_ways(dev, torch, dtype):
    ours = tl.nd.array(whole((3, 5), dtype), dev)
    address, theirs = ours.storage.handle, torch.from_dlpack(ours)
    assert (theirs.data_ptr(), theirs.dtype) == (address, getattr(torch, dtype))
    row = tl.nd.from_dlpack(theirs[1])
    assert row.storage.handle == theirs[1].data_ptr()
    del ours, theirs
    gc.collect()
    assert_array_equal(row.numpy(), whole((3, 5), dtype)[1], strict=True)


def test_pytorchs_tensors_are_checked(torch, increment):
    a, b = torch.ones(4).cuda().requires_grad_(), torch.zeros(8).cuda()
    increment(a, b[4:])
    assert b.tolist() == [0] * 4 + [2] * 4
    with pytest.raises(tl.ArgumentError, match="contiguous"):
        increment(a, b[::2])
    with pytest.raises(tl.ArgumentError, match="must be an array on the device"):
        increment(a, torch.zeros(4))


@pytest.mark.parametrize("slow", ["theirs", "ours"])
def test_a_call_takes_its_turn_on_pytorchs_stream(torch, increment, slow):
    values = torch.from_numpy(whole(SIZE)).cuda()
    a, b, seen = (torch.zeros_like(values) for _ in range(3))
    side = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(side if slow == "theirs" else torch.cuda.default_stream()):
        torch.cuda._sleep(CYCLES)
    with torch.cuda.stream(side):
        a.copy_(values)
        increment(a, b)
        seen.copy_(b)
        a.zero_()
    torch.cuda.synchronize()
    assert_array_equal(seen.cpu().numpy(), whole(SIZE) + 1)


def test_pytorchs_stream_waits_for_an_export(dev, torch, increment):
    a, b, side = tl.nd.array(whole(SIZE), dev), tl.nd.array(stale(SIZE), dev), torch.cuda.Stream()
    torch.cuda._sleep(CYCLES)
    increment(a, b)
    with torch.cuda.stream(side):
        assert_array_equal(torch.from_dlpack(b).cpu().numpy(), whole(SIZE) + 1)


def test_cupy_shares_memory_both_ways(dev, cupy):
    ours = tl.nd.array(whole((3, 5)), dev)
    theirs = cupy.from_dlpack(ours)
    row = tl.nd.from_dlpack(theirs[1])
    assert (theirs.data.ptr, row.storage.handle) == (ours.storage.handle, theirs[1].data.ptr)
    del ours, theirs
    gc.collect()
    assert_array_equal(row.numpy(), whole((3, 5))[1])


@pytest.mark.parametrize("slow", ["theirs", "ours"])
def test_a_call_takes_its_turn_on_cupys_stream(dev, torch, cupy, increment, slow):
    values, a, b = map(cupy.asarray, (whole(SIZE), stale(SIZE), stale(SIZE)))
    side = cupy.cuda.Stream(non_blocking=True)
    dev.sync()
    theirs = torch.cuda.ExternalStream(side.ptr)
    with torch.cuda.stream(theirs if slow == "theirs" else torch.cuda.default_stream()):
        torch.cuda._sleep(CYCLES)
    with side:
        a.data.copy_from_device_async(values.data, a.nbytes, side)
        increment(a, b)
        assert_array_equal(b.get(), whole(SIZE) + 1)


def test_cupys_stream_waits_for_an_export(dev, torch, cupy, increment):
    a, b = tl.nd.array(whole(SIZE), dev), tl.nd.array(stale(SIZE), dev)
    torch.cuda._sleep(CYCLES)
    increment(a, b)
    with cupy.cuda.Stream(non_blocking=True):
        assert_array_equal(cupy.from_dlpack(b).get(), whole(SIZE) + 1)


def test_a_model_leaves_cuda_tensors_on_the_device(torch):
    layer, x = torch.nn.Linear(8, 4).requires_grad_(False), torch.randn(8, 3).T
    expected = layer(x)
    if torch.cuda.is_available():  # The mock's tensors cannot be exported.
        layer = layer.cuda()
    model = tl.compile(layer, (x.to(layer.weight.device),), target="cuda")
    result = model(x.cuda())
    assert result.is_cuda
    torch.testing.assert_close(result.cpu(), expected)
    torch.testing.assert_close(model(x), expected)


def test_a_tensor_may_be_on_a_gpu_that_is_not_the_current_one(torch, increment):
    if not tl.cuda(1).exist:
        pytest.skip("there is only one GPU")
    a, b = torch.ones(3).cuda(1), torch.zeros(3).cuda(1)
    increment(a, b)
    assert b.tolist() == [2, 2, 2]
    result = tl.jit(lambda x: x * 3)(b)
    assert (result.device, result.tolist()) == (b.device, [6, 6, 6])


def test_a_failed_check_never_reaches_pytorch_as_a_result(torch, lookup):
    table, ids = torch.arange(7.0).cuda(), torch.tensor([1, 7, 2]).cuda()
    with pytest.raises(tl.BoundsError, match="'Table', of size 7"):
        lookup(table, ids, torch.zeros(3).cuda())
    lookup(table, ids, ours := tl.nd.empty(3, "float32", tl.cuda()))
    with pytest.raises(tl.BoundsError, match="'Table', of size 7"):
        torch.from_dlpack(ours)
