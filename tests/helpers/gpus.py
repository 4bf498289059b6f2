"""Running on OpenCL and compiling as CUDA, where this machine can."""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import tenloom as tl
from tenloom.runtime.gpu.nvrtc import compile_cuda

HAS_NVRTC = all(
    find_spec(parent) and find_spec(f"{parent}.{child}")
    for parent, child in [("cuda", "bindings"), ("nvidia", "cu13")]
)
needs_nvrtc = pytest.mark.skipif(not HAS_NVRTC, reason="the extra 'cuda' is not installed")


def opencl():
    """The OpenCL device. Without one, the test is skipped with the reason."""
    return _opencl_unless("")


def required_opencl():
    """The OpenCL device that the tests install. Only its being too old for the CPU is excused."""
    return _opencl_unless("PoCL is too old")


def _opencl_unless(excuse):
    try:
        tl.opencl().sync()
    except tl.TargetError as error:
        if excuse not in str(error):
            raise
        pytest.skip(" ".join(str(error).split()))
    return tl.opencl()


def run(module, *args):
    """The arguments after a call on OpenCL, which is given copies of the arrays."""
    sent = [tl.nd.array(x, opencl()) if isinstance(x, np.ndarray) else x for x in args]
    module(*sent)
    return [x.numpy() if isinstance(x, tl.nd.NDArray) else x for x in sent]


def oclgrind(*python_args):
    """Run Python with Oclgrind as its OpenCL device, and give the races and faults reported."""
    if not (shutil.which("oclgrind") and find_spec("pyopencl")):
        pytest.skip("Oclgrind or pyopencl is not installed")
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    with tempfile.NamedTemporaryFile("r") as log:
        command = ["oclgrind", "--data-races", "--uniform-writes", "--log", log.name]
        # Its optimizer makes intrinsics that it cannot run, and could drop a racing access.
        command += ["--build-options", "-cl-opt-disable"]
        subprocess.run([*command, sys.executable, *python_args], env=environment, check=True)
        return log.read()


def ptx(module):
    return compile_cuda(module.get_source(), "compute_80").decode()


def also_compile_as_cuda(function):
    """Generate CUDA, and have NVRTC accept it if that is installed."""
    module = tl.build(function, target="cuda")
    assert not HAS_NVRTC or ".entry" in ptx(module)
