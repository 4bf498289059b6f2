"""Arrays, as `tvm.nd` spells them."""

from tenloom.runtime.devices import cpu, device
from tenloom.runtime.ndarray import NDArray, array, empty, from_dlpack

__all__ = ["NDArray", "array", "cpu", "device", "empty", "from_dlpack"]
