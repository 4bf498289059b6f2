"""Tensor cores and pipelined products, on a real device. The mock cannot run their instructions."""

import sys

import pytest
from helpers.tensor_cores import CASES, FLOAT32_CASES

import tenloom as tl

ALL_CASES = CASES | FLOAT32_CASES

pytestmark = pytest.mark.skipif("helpers.mock_cuda" in sys.modules, reason="the driver is a mock")


@pytest.mark.parametrize("target", ["cuda", "nvptx -arch=sm_80"])
@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("name", ALL_CASES)
def test_a_product_matches_pytorch(dev, name, size, target):
    if pytest.importorskip("torch").cuda.get_device_capability() < (8, 0):
        pytest.skip("the device is older than sm_80")
    case = ALL_CASES[name]
    args = case.tensors(sizes := getattr(case, size))
    kernel = tl.build(tl.autoschedule(args[-1], target), args, target)

    def run(*arrays):
        sent = [tl.nd.array(x, dev) for x in arrays]
        kernel(*sent)
        arrays[-1][...] = sent[-1].numpy()

    case.check(run, sizes, args[-1].dtype)
