"""CUDA on a machine that has none."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import gpus

import tenloom as tl

HERE = Path(__file__).parent
ROOT = HERE.parents[2]


@gpus.needs_nvrtc
@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="it needs Linux's cc")
@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.slow)])
def test_the_cuda_tests_pass_on_a_mock_driver(marks):
    files = [x.name for x in sorted(HERE.glob("test_cuda_*.py")) if x.name != Path(__file__).name]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qrs",
        "-p",
        "helpers.mock_cuda",
        "-m",
        marks,
        *files,
    ]
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True)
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


def test_the_benchmark_says_that_it_is_skipped():
    if tl.cuda().exist:
        pytest.skip("there is a GPU")
    script = ROOT / "benchmarks" / "gpu.py"
    assert subprocess.check_output([sys.executable, script], text=True).startswith("Skipped")
