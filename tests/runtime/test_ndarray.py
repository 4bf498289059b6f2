import gc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tenloom import nd, runtime
from tenloom.errors import ArgumentError, TargetError, TenloomError
from tenloom.ir import ops
from tenloom.target import Target


@pytest.mark.parametrize("shape", [(), (1,), (3, 5), (100_000,)])
def test_an_array_is_an_aligned_copy(shape):
    source = np.random.default_rng(0).random(shape)
    array, expected = nd.array(source, nd.cpu()), source.copy()
    source[...] = 0
    array.numpy()[...] = 0
    assert (array.shape, array.dtype) == (shape, "float64")
    assert np.asarray(array).ctypes.data % 64 == 0
    assert_array_equal(array.numpy(), expected)


def test_a_shape_may_be_one_integer_or_hold_constants():
    assert nd.empty(0).shape == (0,)
    assert nd.empty([ops.const(2), np.int64(3)], "int8").numpy().shape == (2, 3)
    vectors = nd.array(nd.empty(ops.const(2), "float32x4"))
    assert (vectors.shape, vectors.dtype, vectors.numpy().shape) == ((2,), "float32x4", (2, 4))


@pytest.mark.parametrize(
    "make",
    [
        lambda: nd.empty((-1,)),
        lambda: nd.empty((-2, -2)),
        lambda: nd.empty((2.5,)),
        lambda: nd.empty(2, "float32", "cpu"),
        lambda: nd.array(["text"]),
        lambda: nd.array([[1], [2, 3]]),
        lambda: nd.empty(1).copyfrom(["text"]),
        lambda: nd.empty(2).copyfrom(np.zeros(1)),
        lambda: nd.empty(2).copyto(np.zeros(2)),
        lambda: nd.from_dlpack([1]),
    ],
)
def test_bad_input_is_a_tenloom_error(make):
    with pytest.raises(TenloomError):
        make()


def test_copies_convert_values_and_share_nothing():
    first = nd.empty(3, "int32").copyfrom([1.0, 2.0, 3.0])
    second, third = first.copyto(nd.cpu()), first.copyto(nd.empty(3, "float32"))
    first.copyfrom(np.zeros(3))
    assert second.numpy().tolist() == third.numpy().tolist() == [1, 2, 3]


@pytest.mark.parametrize("dtype", [np.bool_, np.float32, ml_dtypes.bfloat16])
@pytest.mark.slow
def test_dlpack_shares_memory_and_keeps_it_alive(dtype):
    first = nd.array(np.zeros(3, dtype))
    second, third = nd.from_dlpack(first.__dlpack__(max_version=(1, 0))), first.__dlpack__()
    nd.from_dlpack(third).copyfrom([1, 0, 1])
    del first, third
    gc.collect()
    assert_array_equal(second.numpy(), np.array([1, 0, 1], dtype), strict=True)


def test_a_capsule_can_be_used_once():
    capsule = np.ones(2).__dlpack__()
    nd.from_dlpack(capsule)
    with pytest.raises(ArgumentError, match="used up"):
        nd.from_dlpack(capsule)


def test_a_read_only_tensor_stays_read_only():
    class Foreign:
        __dlpack__ = np.frombuffer(bytes(8)).__dlpack__

    with pytest.raises(ArgumentError, match="read-only"):
        nd.from_dlpack(Foreign()).copyfrom([1.0])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pytorch_shares_memory_both_ways(dtype):
    torch = pytest.importorskip("torch")
    array = nd.empty(2, dtype).copyfrom([1.5, 2])
    tensor = torch.from_dlpack(array)
    assert tensor.dtype == getattr(torch, dtype)
    tensor *= 2
    assert array.numpy().tolist() == [3, 4]
    nd.from_dlpack(tensor).copyfrom([5, 6])
    assert tensor.tolist() == [5, 6]


@pytest.mark.parametrize("name", ["cpu", "llvm -mcpu=native", "interp", 1, Target("llvm")])
def test_cpu_targets_name_the_host(name):
    assert runtime.device(name, 0) == runtime.cpu()
    assert runtime.device(name).exist


def test_an_unknown_device_is_named():
    with pytest.raises(TargetError, match="unknown device 'abacus'"):
        runtime.device("abacus")
    with pytest.raises(TargetError, match=r"cannot use Device\(99, 0\)"):
        runtime.Device(99, 0).sync()
