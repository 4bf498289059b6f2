"""The matrix product that the benchmarks time, and the demo's steps toward it."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers.arrays import stale, whole
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

EXAMPLES = Path(__file__).parents[2] / "examples"
gemm = runpy.run_path(str(EXAMPLES / "gemm.py"))["gemm"]
SIZES = [(1, 1, 1), (7, 1031, 5), (12, 128, 16), (37, 67, 13), (5, 9, 0), (0, 3, 2)]


def check(kernel, m, n, depth):
    a, b, c = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
    kernel(a, b, c)
    assert_array_equal(c, a @ b)


@pytest.mark.parametrize("target", ["llvm", "interp"])
@pytest.mark.parametrize("size", SIZES)
def test_the_product_is_right_whether_or_not_the_tiles_divide(size, target):
    check(tl.build(*gemm(*size), target), *size)


def test_one_build_takes_every_size():
    kernel = tl.build(*gemm(te.var("m"), te.var("n"), te.var("depth")))
    for size in SIZES:
        check(kernel, *size)


@pytest.mark.slow
def test_the_demo_checks_and_times_each_step_and_ends_with_a_profile():
    command = [sys.executable, EXAMPLES / "demo.py", "37", "67", "13"]
    lines = subprocess.check_output(command, text=True).splitlines()
    assert sum(line.endswith("x") for line in lines) == 7
    assert "100.0%" in lines[-1] and "kernels" in lines[-1]
