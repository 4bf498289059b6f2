"""Arrays, as `tvm.nd` spells them."""

from tenloom.runtime.devices import cpu, cuda, device, opencl, rocm
from tenloom.runtime.ndarray import NDArray, array, empty, from_dlpack

__all__ = ["NDArray", "array", "cpu", "cuda", "device", "empty", "from_dlpack", "opencl", "rocm"]
