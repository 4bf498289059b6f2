"""CUDA on a machine that has none."""

import io
import os
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import gpus

import tenloom as tl

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
COMMAND = ROOT / "tools" / "check_gpu.py"


needs_cc = pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="no cc")


@gpus.needs_nvrtc
@needs_cc
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_the_cuda_tests_pass_on_a_mock_driver(marks):
    files = [x.name for x in sorted(HERE.glob("test_cuda_*.py")) if x.name != Path(__file__).name]
    command = [sys.executable, "-m", "pytest", "-qrs", "-p", "helpers.mock_cuda", "-m", marks]
    done = subprocess.run([*command, *files], cwd=HERE, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "no CUDA device" not in done.stdout and "mock driver" not in done.stdout


def test_a_missing_extra_is_named():
    script = "import sys, tenloom; sys.modules['cuda'] = None; tenloom.cuda().sync()"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "TargetError" in done.stderr and "pip install 'tenloom[cuda]'" in done.stderr


@gpus.needs_nvrtc
@pytest.mark.skipif(shutil.which("nvidia-smi") is not None, reason="there is a driver")
def test_a_missing_driver_is_named():
    with pytest.raises(tl.TargetError, match=r"Install NVIDIA's driver|Check nvidia-smi"):
        tl.nd.empty(3, "float32", tl.cuda())


def check_gpu(folder, *args):
    """The status and the report of a run in which platformdirs is missing."""
    (folder / "platformdirs.py").write_text("raise ImportError")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    del environment["TENLOOM_CACHE_DIR"]
    done = subprocess.run([sys.executable, COMMAND, *args], cwd=folder, env=environment)
    return done.returncode, (folder / "gpu-report.txt").read_text("utf-8")


def test_the_gpu_command_fails_without_a_gpu(tmp_path):
    if tl.cuda().exist:
        pytest.skip("there is a GPU")
    status, report = check_gpu(tmp_path)
    assert status == 1 and "TargetError" in report and "## tests" not in report


@gpus.needs_nvrtc
@needs_cc
@pytest.mark.slow
def test_the_gpu_command_runs_on_the_mock_driver(tmp_path, monkeypatch):
    pytest.importorskip("torch")
    sanitizer = tmp_path / "compute-sanitizer"
    sanitizer.write_text('#!/bin/sh\necho "$2"; shift 8; "$@"; exit 1')
    sanitizer.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    only = "checks", "memory", "products", "ragged", "model"
    status, report = check_gpu(tmp_path, "--mock", "--only", *only)
    verdicts = re.findall(r"^(passed|FAILED): ([\w ]+),", report, re.MULTILINE)
    assert status == 1 and verdicts.pop() == ("FAILED", "memcheck checks"), report
    assert sorted(verdicts) == sorted(("passed", x) for x in ("machine", *only))
    assert re.search(r"\| MiniLM in plain PyTorch, 1x\d+ \|[\d. |]+x \| 2x, m", report)


def test_the_gpu_command_stops_a_job_that_runs_out_of_time():
    runner, report = runpy.run_path(str(COMMAND))["Runner"], io.StringIO()
    command = [sys.executable, "-c", "import time; print('begun'); time.sleep(600)"]
    assert not runner(report, False, "", ())._run("nap", command, time.monotonic() + 1)
    assert "OUT OF TIME: nap" in report.getvalue()


@pytest.mark.slow
def test_the_benchmark_does_not_time_a_wrong_result():
    torch = pytest.importorskip("torch")
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "gpu.py"))
    for wrong in torch.full((3,), 1.001), torch.full((3,), torch.nan), torch.ones(1):
        case = benchmark["Case"]("add", 1, lambda: (lambda: wrong, lambda: torch.ones(3)))
        with pytest.raises(AssertionError, match="differs from PyTorch"):
            benchmark["row"](case)
