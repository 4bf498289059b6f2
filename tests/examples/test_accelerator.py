"""The example device, with no hand schedule, against PyTorch."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers.every_target import needs_cc
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import te, tir, topi

pytestmark = needs_cc


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    names = "device", "programs", "simulator"
    return SimpleNamespace(**{x: importlib.import_module(f"accelerator.{x}") for x in names})


def references(torch, weights):
    F, w = torch.nn.functional, {x: torch.from_numpy(y).double() for x, y in weights.items()}

    def roi_max_pooling(x, regions):
        crops = (x[n, :, y0 : y1 + 1, x0 : x1 + 1] for n, x0, y0, x1, y1 in regions.long())
        return torch.stack([F.adaptive_max_pool2d(crop, 4) for crop in crops])

    def network(x):
        x = F.max_pool2d(F.conv2d(x, w["w1"], w["b1"], padding=1).relu(), 2)
        x = F.conv2d(x, w["w2"], w["b2"], stride=2, padding=1).relu()
        return F.linear(x.mean((2, 3)), w["w3"], w["b3"]).softmax(-1)

    return {
        "product": torch.matmul,
        "layer": lambda x, w, bias: (x @ w + bias).relu(),
        "convolution": lambda x, w: F.conv2d(x, w, padding=1),
        "softmax": lambda x: x.softmax(-1),
        "roi_max_pooling": roi_max_pooling,
        "network": network,
    }


@pytest.mark.parametrize(
    "name", ["product", "layer", "convolution", "softmax", "roi_max_pooling", "network"]
)
@pytest.mark.slow
def test_a_program_runs_on_the_units_and_matches_pytorch(example, name):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnx")
    function, arrays = getattr(example.programs, name)(example.device.register())
    reference = references(torch, example.programs.weights())[name]
    other_sizes = [example.programs.random(*x) for x in [(17, 1), (1, 130), (130,)]]
    for inputs in [arrays, other_sizes] if name == "layer" else [arrays]:
        result, cycles = example.simulator.simulate(function, *inputs)
        wanted = reference(*(torch.from_numpy(x).double() for x in inputs)).numpy()
        assert_allclose(result, wanted, rtol=1e-4, atol=1e-5 * abs(wanted).max())
        assert cycles.dma and cycles.matrix + cycles.vector
    report = tl.explain_device(function if name == "network" else function.build(*arrays))
    assert {x.stage for x in report.fallbacks} <= {"roi_edges0", "roi_edges1"}


def test_the_matrix_unit_is_busy_for_nine_tenths_of_a_500_cubed_product(example):
    function, arrays = example.programs.product(example.device.register())
    result, cycles = example.simulator.simulate(function, *arrays)
    assert_allclose(result, arrays[0] @ arrays[1], atol=1e-3)
    assert cycles.matrix == 32**3 * 16 and cycles.matrix >= 0.9 * cycles.total


@pytest.mark.parametrize("route", [("global", "local.L0A"), ("local.UB", "global")])
def test_a_removed_wait_is_caught(example, route):
    def wait(*given):
        return (
            tir.call_extern("int32", "abs", 0)
            if given[:2] == route
            else example.device.wait(*given)
        )

    function = tl.jit(topi.matmul, target=example.device.register("careless", wait=wait))
    a, results = example.programs.random(40, 40), []
    with pytest.raises(RuntimeError, match="nothing waited"):
        example.simulator.simulate(lambda: results.append(function(a, a)))
    assert np.isnan(results[0]).all()


def test_the_same_program_runs_as_c(example):
    A = te.placeholder((40, 40), name="A")
    B, target = topi.nn.relu(topi.matmul(A, A)), example.device.register("npu-c", "c")
    kernel, a = (
        tl.build(tl.autoschedule(B, target), [A, B], target),
        example.programs.random(40, 40),
    )
    example.simulator.simulate(kernel, a, b := np.empty_like(a))
    assert_allclose(b, np.maximum(a @ a, 0), atol=1e-4)
    assert "npu_mma(" in kernel.get_source()
