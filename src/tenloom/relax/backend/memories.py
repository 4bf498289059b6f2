"""The few things that the executor does to arrays, on the host and on a GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType
from tenloom.runtime import ndarray
from tenloom.runtime.copies import plain_copy
from tenloom.runtime.devices import Device, driver_of
from tenloom.runtime.gpu.driver import Driver
from tenloom.runtime.gpu.plans import Recording
from tenloom.runtime.ndarray import DeviceArray, NDArray

Extents = tuple[int, ...]


class HostMemory:
    """Its arrays are NumPy's, which kernels take fastest. A block is bytes, and has a `size`."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def argument(self, value: Any, label: str) -> Any:
        array = value.memory if type(value) is NDArray else value
        if type(array) is not np.ndarray and (array := ndarray.host_view(value, label)) is None:
            what = f"{label} must be an array, but got a value of type {type(value).__name__}"
            advice = "Pass a NumPy array, a tl.nd array or a DLPack tensor."
            raise ArgumentError(diagnosis(what, advice))
        return array if ndarray.is_plain(array) else plain_copy(array)

    def numpy_type(self, array: Any) -> Any:
        return array.dtype

    def constant(self, array: NDArray) -> Any:
        return array.memory

    def block(self, size: int) -> Any:
        return ndarray.aligned_empty((size,), np.dtype(np.uint8))

    def within(self, block: Any, shape: Extents, dtype: DType) -> Any:
        return np.ndarray(shape, dtype.numpy, block)

    def block_of(self, array: Any) -> Any:
        return array.reshape(-1).view(np.uint8)

    def copy(self, source: Any, target: Any, size: int, offset: int = 0) -> None:
        """Put the first `size` bytes of one block at `offset` in another."""
        target[offset : offset + size] = source[:size]

    def elements(self, block: Any, count: int, dtype: DType) -> list[int]:
        """The first elements of a block, once the kernels that write them have run."""
        return list(map(int, np.ndarray(count, dtype.numpy, block).tolist()))


class GpuMemory(HostMemory):
    """Its work goes to the device, or to a `recording`."""

    def __init__(self, device: Device, recording: Recording | None = None) -> None:
        super().__init__(device)
        self._recording = recording

    @property
    def queue(self) -> Driver | Recording:
        return self._recording or driver_of(self.device)

    def argument(self, value: Any, label: str) -> Any:
        array = ndarray.device_view(value, label, may_copy=True)
        if array is None or array.device != self.device:
            got = (
                f"one on {(array or value).device}"
                if isinstance(array or value, NDArray)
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
        return self.queue.memory(size)

    def within(self, block: Any, shape: Extents, dtype: DType) -> Any:
        return DeviceArray(block, shape, dtype, self.device)

    def block_of(self, array: Any) -> Any:
        return array.storage

    def copy(self, source: Any, target: Any, size: int, offset: int = 0) -> None:
        if size:
            self.queue.copy(source, target, size, offset)

    def elements(self, block: Any, count: int, dtype: DType) -> list[int]:
        on_host = np.empty(count * dtype.itemsize, np.uint8)
        self.copy(block, on_host, on_host.size)
        return super().elements(on_host, count, dtype)
