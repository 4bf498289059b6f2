"""Products of dequantized tensors, against NumPy in float64."""

import numpy as np
import pytest
from helpers.graphs import graph_of, run
from helpers.llvm_machines import ARM, AVX2, AVX512

import tenloom as tl
from tenloom import relax
from tenloom.script import relax as R

RANDOM = np.random.default_rng(0)
FILTERS = RANDOM.integers(-128, 128, (24, 18, 3, 3), "int8")
SCALES = RANDOM.random(24, "float32")


def dequantized(codes, scale, zero, axis=0):
    dtype = codes.struct_info.dtype
    return R.dequantize(codes, R.const(np.float32(scale)), R.const(zero, dtype), axis)


def convolution(x):
    filters = dequantized(R.const(FILTERS), SCALES, 0)
    return R.nn.conv2d(dequantized(x, 0.25, 37), filters, strides=(1, 2), padding=(1, 0, 2, 1))


@pytest.mark.parametrize(("dtype", "target"), [("int8", "llvm"), ("uint8", AVX2)])
def test_a_convolution_pads_with_the_zero_point(dtype, target):
    if not tl.target.Target(target).runs_here:
        pytest.skip(f"cannot run {target}")
    image = RANDOM.integers(-128, 256, (2, 18, 5, 8)).astype(dtype)
    padded = np.pad((image - 37.0) * 0.25, [(0, 0), (0, 0), (1, 2), (0, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))[:, :, :, ::2]
    expected = np.einsum("ncyxij,fcij,f->nfyx", windows, FILTERS, SCALES)
    np.testing.assert_allclose(run(convolution, image, target=target).numpy(), expected, 3e-7)


@pytest.mark.parametrize(
    ("target", "instruction"), [(AVX512, "vpdpbusd"), (f"{ARM} -mattr=+dotprod", "sdot")]
)
def test_a_convolution_takes_the_instruction_whatever_its_sign(target, instruction):
    graph = graph_of(convolution, np.zeros((1, 18, 5, 8), "int8" if target == AVX512 else "uint8"))
    assert instruction in relax.build(graph, target).get_source("asm")


@pytest.mark.parametrize(("zero", "axis"), [(0, 0), (5, 0), (0, 1)])
def test_a_linear_layer_whatever_its_weights_zero_and_axis(zero, axis):
    weights, x = FILTERS.reshape(24, -1)[:, :24], RANDOM.integers(0, 256, (3, 24), "uint8")

    def define(x):
        return R.linear(dequantized(x, 0.5, 200), dequantized(R.const(weights), SCALES, zero, axis))

    real = (weights - float(zero)) * np.expand_dims(SCALES, 1 - axis)
    np.testing.assert_allclose(run(define, x).numpy(), (x - 200.0) * 0.5 @ real.T, 1e-5, 0.02)
