import sys
from types import SimpleNamespace

import pytest

import tenloom as tl
from tenloom.runtime.gpu.opencl import OpenCL

OUTDATED = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-unknown-linux-gnu-generic"
CURRENT = "OpenCL 3.0 PoCL HSTR: pthread-x86_64-pc-linux-gnu-skylake-avx512"


def offer(monkeypatch, *versions):
    devices = [SimpleNamespace(type=2, version=version, name=version) for version in versions]
    library = SimpleNamespace(
        get_platforms=lambda: [SimpleNamespace(get_devices=lambda: devices)],
        device_type=SimpleNamespace(GPU=4),
        Context=list,
        CommandQueue=list,
    )
    monkeypatch.setitem(sys.modules, "pyopencl", library)


def test_a_pocl_that_does_not_know_the_cpu_is_passed_over(monkeypatch):
    offer(monkeypatch, OUTDATED, CURRENT)
    assert OpenCL(0).name() == CURRENT


@pytest.mark.parametrize(("versions", "advice"), [([OUTDATED], "too old"), ([], "pip install")])
def test_without_a_device_the_error_says_what_to_install(monkeypatch, versions, advice):
    offer(monkeypatch, *versions)
    with pytest.raises(tl.TargetError, match=advice):
        OpenCL(0)
