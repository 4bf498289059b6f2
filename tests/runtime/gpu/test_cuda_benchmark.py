"""The GPU benchmark's own logic, with the mock driver beside PyTorch on the CPU."""

import importlib
from pathlib import Path
from types import SimpleNamespace

import pytest

SIZES = {
    "add": (5,),
    "row_sum": (1, 5),
    "softmax": (1, 5),
    "gemm": (3, 5, 2),
    "cumulative_sum": (2, 3),
    "convolution": (2, 3, 5, 4),
    "csr_times_dense": (3, 7, 5, 2),
}


@pytest.fixture
def benchmark(mock, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("threadpoolctl")
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    module, times = importlib.import_module("gpu"), iter([4.0, 5.0] * len(SIZES))
    event = SimpleNamespace(record=lambda: None, synchronize=lambda: None)
    event.elapsed_time = lambda end: next(times)
    monkeypatch.setattr(torch.cuda, "Event", lambda enable_timing: event)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Mock")
    assert module.SIZES.keys() == SIZES.keys()
    settings = {"SIZES": SIZES, "TARGETS": ["nvptx"], "TORCH_DEVICE": "cpu"}
    for name, value in (settings | {"ROUNDS": 1, "CALLS": 1}).items():
        monkeypatch.setattr(module, name, value)
    return module


def test_every_kernel_gets_a_ratio_beside_its_aim(benchmark, capsys):
    benchmark.main()
    printed = capsys.readouterr().out
    assert "| add | 5 | 4.000 | 5.000 | 0.80x (missed) | 0.9x |" in printed
    assert "| gemm | 3 x 5 x 2 | 4.000 | 5.000 | 0.80x (met) | 0.7x |" in printed
    assert printed.count("0.80x") == 7


def test_a_wrong_result_is_not_timed(benchmark, monkeypatch):
    monkeypatch.setitem(benchmark.EXAMPLES, "softmax", benchmark.EXAMPLES["cumulative_sum"])
    with pytest.raises(AssertionError, match="nvptx"):
        benchmark.row("softmax")
