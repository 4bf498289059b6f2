"""The few things that the virtual machine does to arrays, on the host and on a GPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType
from tenloom.runtime import ndarray
from tenloom.runtime.devices import Device, driver_of
from tenloom.runtime.ndarray import DeviceArray, NDArray

Extents = tuple[int, ...]

_SMALL = 1 << 12  # Aligning an array of fewer elements would take longer than it saves.


class HostMemory:
    """Its arrays are NumPy's, which kernels take fastest."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def argument(self, value: Any, label: str) -> Any:
        array = value.memory if type(value) is NDArray else value
        if type(array) is not np.ndarray and (array := ndarray.host_view(value, label)) is None:
            what = f"{label} must be an array, but got a value of type {type(value).__name__}"
            advice = "Pass a NumPy array, a tl.nd array or a DLPack tensor."
            raise ArgumentError(diagnosis(what, advice))
        return array if array.flags.c_contiguous else np.ascontiguousarray(array)

    def numpy_type(self, array: Any) -> Any:
        return array.dtype

    def constant(self, array: NDArray) -> Any:
        return array.memory

    def block(self, size: int) -> Any:
        return ndarray.aligned_empty((size,), np.dtype(np.uint8))

    def within(self, block: Any, shape: Extents, dtype: DType) -> Any:
        return np.ndarray(shape, dtype.numpy, block)

    def maker(self, shape: Extents, dtype: DType, count: int) -> Any:
        """What gives a new array each time that it is called."""
        return partial(np.empty if count < _SMALL else ndarray.aligned_empty, shape, dtype.numpy)

    def reshaped(self, array: Any, shape: Extents) -> Any:
        return array.reshape(shape)

    def result(self, array: Any, dtype: DType, is_borrowed: bool) -> NDArray:
        return NDArray(np.array(array, dtype.numpy) if is_borrowed else array, dtype, self.device)


class GpuMemory(HostMemory):
    def argument(self, value: Any, label: str) -> Any:
        array = ndarray.device_view(value, label)
        if array is None or array.device != self.device:
            got = (
                f"one on {value.device}"
                if isinstance(value, NDArray)
                else f"a {type(value).__name__}"
            )
            raise ArgumentError(
                diagnosis(
                    f"{label} must be an array on the device {self.device}, but got {got}",
                    f"Copy it there with tl.nd.array(x, tl.{self.device}).",
                )
            )
        return array

    def numpy_type(self, array: Any) -> Any:
        return array.dtype.numpy

    def constant(self, array: NDArray) -> Any:
        return array.copyto(self.device)

    def block(self, size: int) -> Any:
        return driver_of(self.device).memory(size)

    def within(self, block: Any, shape: Extents, dtype: DType) -> Any:
        return DeviceArray(block, shape, dtype, self.device)

    def maker(self, shape: Extents, dtype: DType, count: int) -> Any:
        return partial(ndarray.empty, shape, dtype, self.device)

    def reshaped(self, array: Any, shape: Extents) -> Any:
        return DeviceArray(array.storage, shape, array.dtype, self.device)

    def result(self, array: Any, dtype: DType, is_borrowed: bool) -> NDArray:
        result: NDArray = array.copyto(self.device) if is_borrowed else array
        return result
