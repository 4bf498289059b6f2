"""A GPU's kernels as a file of their own, which TVM's programs save, load and import again."""

from __future__ import annotations

from tenloom.driver.gpu.module import DeviceModule
from tenloom.runtime.gpu.nvrtc import compile_cuda
from tenloom.runtime.module import Module

FORMATS = ("cl", "cu", "ptx")
_OLDEST_NVIDIA = "compute_75"


def source_text(module: Module, fmt: str) -> str:
    """As `get_source`, but CUDA is compiled if PTX is wanted."""
    if fmt == "ptx" and isinstance(module, DeviceModule) and "cu" in module.formats:
        return compile_cuda(module.get_source(), _OLDEST_NVIDIA).rstrip(b"\0").decode()
    return module.get_source(fmt)


def is_saved_from(module: object, host: Module) -> bool:
    """Whether `module` holds the same kernels as `host`."""
    if not isinstance(module, DeviceModule):
        return False
    fmt, wanted = module.formats[0], module.get_source().splitlines()
    return any(source_text(own, fmt).splitlines() == wanted for own in host.imported_modules)
