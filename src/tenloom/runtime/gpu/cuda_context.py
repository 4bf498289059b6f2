"""A CUDA device's primary context, which PyTorch and CuPy use too, through cuda-bindings."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tenloom.errors import TargetError, diagnosis

_OLDEST_VERSION = 13_000  # That of the extra's bindings and NVRTC.
_UPDATE = "Install NVIDIA's driver, release 580 or later. get_source() needs none."
_RESTART = "A kernel has faulted, and CUDA stays unusable until the process is restarted."
WARM_UP = "Make the same call once before the capture, with its arrays on the device."
_REMEDIES = {
    "CUDA_ERROR_NO_DEVICE": "Check nvidia-smi and CUDA_VISIBLE_DEVICES.",
    "CUDA_ERROR_NOT_INITIALIZED": "If this process was forked from one that used CUDA, "
    "start it with multiprocessing's method 'spawn'.",
    "CUDA_ERROR_STUB_LIBRARY": _UPDATE,
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "Restart the machine, or install NVIDIA's driver again.",
    "CUDA_ERROR_INVALID_PTX": "Build for this device's architecture or an older one, with -arch.",
    "CUDA_ERROR_UNSUPPORTED_PTX_VERSION": "Update NVIDIA's driver, or build with an older -arch.",
    "CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED": WARM_UP,
    "CUDA_ERROR_ASSERT": _RESTART,
    "CUDA_ERROR_ILLEGAL_ADDRESS": _RESTART,
    "CUDA_ERROR_MISALIGNED_ADDRESS": _RESTART,
    "CUDA_ERROR_LAUNCH_FAILED": _RESTART,
}


class Context:
    """Current inside a `with` block. `cu` is the driver's API.

    A thread's current context is also PyTorch's current device, so the block puts it back.
    """

    def __init__(self, number: int) -> None:
        cu = self.cu = _library()
        self.label = f"cuda({number})"
        self.check(cu.cuInit(0), "start")
        count = self.check(cu.cuDeviceGetCount(), "start")
        if number >= count:
            what = f"there is no device cuda({number}): NVIDIA's driver offers {count}"
            raise TargetError(diagnosis(what, _REMEDIES["CUDA_ERROR_NO_DEVICE"]))
        self.device = self.check(cu.cuDeviceGet(number), "start")
        self._handle = self.check(cu.cuDevicePrimaryCtxRetain(self.device), "start")

    def __enter__(self) -> None:
        self.check(self.cu.cuCtxPushCurrent(self._handle), "be used")

    def __exit__(self, *details: object) -> None:
        self.cu.cuCtxPopCurrent()

    @contextmanager
    def beside_captures(self) -> Iterator[None]:
        """Otherwise a call that allocates or waits would end any thread's capture of a graph."""
        exchange = self.cu.cuThreadExchangeStreamCaptureMode
        relaxed = self.cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        mode = self.check(exchange(relaxed), "be used")
        try:
            yield
        finally:
            exchange(mode)

    def attribute(self, name: str) -> int:
        """The value of `CU_DEVICE_ATTRIBUTE_` and `name`."""
        attribute = getattr(self.cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        answer = self.cu.cuDeviceGetAttribute(attribute, self.device)
        return int(self.check(answer, "report its limits"))

    def check(self, answer: tuple[Any, ...], doing: str) -> Any:
        """Each call gives its status, then any result."""
        status = answer[0]
        if not status:
            return answer[-1]
        text = self.cu.cuGetErrorString(status)[1] or b"unknown error"
        what = f"{self.label} cannot {doing}: {text.decode(errors='replace')}, {status.name}"
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise MemoryError(what)
        raise TargetError(diagnosis(what, *_REMEDIES.get(status.name, "").splitlines()))


def _library() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise TargetError(
            diagnosis(
                f"a CUDA device needs cuda-bindings: {error}",
                "Install it with: pip install 'tenloom[cuda]'.",
            )
        ) from None
    try:
        status, version = driver.cuDriverGetVersion()  # The first call loads the library.
    except RuntimeError as error:
        what = f"a CUDA device needs NVIDIA's driver: {str(error).splitlines()[0]}"
        raise TargetError(diagnosis(what, _UPDATE)) from None
    if not status and version < _OLDEST_VERSION:  # Any failure recurs in cuInit.
        what = f"NVIDIA's driver is for CUDA {version // 1000}.{version % 1000 // 10}, not 13"
        raise TargetError(diagnosis(what, _UPDATE))
    return driver
