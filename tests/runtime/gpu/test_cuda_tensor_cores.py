"""Tensor cores and pipelined products, on a real device, and at small sizes on the mock."""

import sys

import pytest
from helpers.tensor_cores import CASES, FLOAT32_CASES

import tenloom as tl

ALL_CASES = CASES | FLOAT32_CASES
IS_MOCK = "helpers.mock_cuda" in sys.modules

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("target", ["nvptx -arch=sm_80"] + ["cuda"] * (not IS_MOCK))
@pytest.mark.parametrize("size", ["small"] + ["large"] * (not IS_MOCK))
@pytest.mark.parametrize("name", ALL_CASES)
def test_a_product_matches_pytorch(dev, name, size, target):
    if not tl.target.Target("cuda").has_tensor_cores:
        pytest.skip("the device is older than sm_80")
    case = ALL_CASES[name]
    args = case.tensors(sizes := getattr(case, size))
    kernel = tl.build(tl.autoschedule(args[-1], target), args, target)

    def run(*arrays):
        sent = [tl.nd.array(x, dev) for x in arrays]
        kernel(*sent)
        arrays[-1][...] = sent[-1].numpy()

    case.check(run, sizes, args[-1].dtype)
