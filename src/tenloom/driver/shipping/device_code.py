"""A GPU's kernels as a file of their own, which TVM's programs save, load and import again."""

from __future__ import annotations

from tenloom.driver.gpu.module import DeviceModule
from tenloom.errors import ArgumentError, diagnosis
from tenloom.runtime.gpu.nvrtc import compile_cuda
from tenloom.runtime.module import Module, source_in

FORMATS = ("cl", "cu", "ptx")
_OLDEST_NVIDIA = "compute_75"


class SavedDeviceCode(Module):
    """The text of a file in one of `FORMATS`."""

    def __init__(self, name: str, fmt: str, text: str) -> None:
        super().__init__(name)
        self.format, self._text = fmt, text

    def __call__(self, *args: object) -> None:
        raise ArgumentError(
            diagnosis(
                "kernels cannot be called on their own",
                "Load the module that they were saved from, and call that.",
            )
        )

    def get_source(self, fmt: str = "") -> str:
        return source_in(fmt, {self.format: lambda: self._text})


def source_text(module: Module, fmt: str) -> str:
    """As `get_source`, but CUDA is compiled if PTX is wanted."""
    if fmt == "ptx" and isinstance(module, DeviceModule) and "cu" in module.formats:
        return compile_cuda(module.get_source(), _OLDEST_NVIDIA).rstrip(b"\0").decode()
    return module.get_source(fmt)


def is_saved_from(module: object, host: Module) -> bool:
    """Whether `module` holds the same kernels as `host`."""
    fmt = module.format if isinstance(module, SavedDeviceCode) else ""
    if not isinstance(module, SavedDeviceCode | DeviceModule):
        return False
    wanted = module.get_source().splitlines()
    return any(source_text(own, fmt).splitlines() == wanted for own in host.imported_modules)
