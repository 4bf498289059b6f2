"""Kernels launched through CUDA's driver. These run on a real device, and on the mock."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.gpu_references import (
    EXAMPLES,
    add,
    convolution,
    csr_times_dense,
    cumulative_sum,
    gemm,
    row_sum,
    softmax,
)
from helpers.programs import buffer, launch, load, scratch, store
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier
from tenloom.ir.stmt import Allocate, Check

IS_MOCK = "helpers.mock_cuda" in sys.modules
bx, tx, n = Var("blockIdx.x"), Var("threadIdx.x"), SizeVar("n")
A, B = buffer("A", n), buffer("B", n)

targets = pytest.mark.parametrize("target", ["cuda", "nvptx"])


# The mock takes only the smaller sizes.
CASES = {
    add: [(1031,), (1_000_003,)],
    gemm: [(7, 13, 11), (257, 389, 131)],
    row_sum: [(2, 131), (211, 4099)],
    softmax: [(2, 131), (211, 4099)],
    cumulative_sum: [(3, 11), (37, 1031)],
    convolution: [(2, 5, 11, 3), (5, 37, 41, 7)],
    csr_times_dense: [(5, 13, 7, 11), (211, 1031, 127, 67)],
}


def run(dev, module, *args):
    sent = [tl.nd.array(x, dev) if isinstance(x, np.ndarray) else x for x in args]
    module(*sent)
    return [x.numpy() for x in sent if isinstance(x, tl.nd.NDArray)][-1]


def build(target, params, *body):
    return tl.build(Function("f", tuple(params), body), target=target)


@targets
@pytest.mark.parametrize("is_symbolic", [False, True], ids=["prime", "symbolic"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_the_examples_give_numpys_answers(dev, target, case, is_symbolic):
    if IS_MOCK and is_symbolic == (target == "cuda"):
        pytest.skip("the mock would run the same IR again")
    for sizes in CASES[case][: 1 if IS_MOCK else None]:
        declared = [te.var(f"n{k}") for k in range(len(sizes))] if is_symbolic else sizes
        module = tl.build(*EXAMPLES[case.__name__](*declared), target)
        inputs, expected = case(*sizes)
        result = run(dev, module, *inputs, stale(expected.shape))
        assert_allclose(result, expected, rtol=1e-5 if case is softmax else 0)


@targets
def test_scalars_of_every_width_arrive(dev, target):
    values = {"int8": -3, "float64": 0.1, "bool": True, "float16": 1.5, "int64": -(2**40)}
    values |= {"uint16": 65535, "float32": -2.25, "bfloat16": 3.0, "int32": -(2**31)}
    scalars, out = [Var(f"x_{dtype}", dtype) for dtype in values], buffer("Out", 9, "float64")
    stores = [store(out, position, x) for position, x in enumerate(scalars)]
    module = build(target, [*scalars, out], launch({}, *stores))
    assert run(dev, module, *values.values(), stale(9, "float64")).tolist() == [*values.values()]


@targets
def test_a_failed_check_is_reported_and_leaves_the_device_usable(dev, target):
    body = Check(load(A, bx) < 10, ("too large at ", bx)), store(B, bx, load(A, bx))
    module = build(target, [A, B], launch({bx: n}, *body))
    with pytest.raises(tl.BoundsError, match="too large at 2"):
        run(dev, module, np.array([0, 0, 10], "float32"), stale(3))
    assert_array_equal(run(dev, module, whole(3), stale(3)), whole(3))


@targets
def test_shared_memory_goes_beyond_48_kb_up_to_the_devices_limit(dev, target):
    size = SizeVar("size")
    tile = scratch("tile", size, "shared")
    fill, empty = store(tile, size - 1 - tx, load(A, tx)), store(B, tx, load(tile, size - n + tx))
    module = build(target, [A, B, size], launch({tx: n}, Allocate(tile), fill, Barrier(), empty))
    assert_array_equal(run(dev, module, whole(7), stale(7), 15_000), whole(7)[::-1])
    with pytest.raises(tl.TargetError, match="4000000 bytes of shared memory"):
        run(dev, module, whole(7), stale(7), 10**6)
    with pytest.raises(tl.TargetError, match="1025 threads in a block"):
        run(dev, module, whole(1025), stale(1025), 2000)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "int64"])
@pytest.mark.parametrize("shape", [(), (0, 3), (5, 7)])
def test_arrays_go_to_the_device_and_back(dev, dtype, shape):
    values = np.asarray(whole(shape, dtype))
    assert_array_equal(tl.nd.array(values, dev).copyto(dev).numpy(), values, strict=True)


def test_any_thread_may_call(dev, increment):
    def is_right(seed):
        values = whole(3, seed=seed)
        return (run(dev, increment, values, stale(3)) == values + 1).all()

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(is_right, range(12)))


@pytest.mark.parametrize("size", [2**44, 2**70])
def test_too_much_memory_is_a_memory_error(dev, size):
    with pytest.raises(MemoryError, match=r"cuda\(0\) cannot allocate"):
        tl.nd.empty(size, "uint8", dev)
