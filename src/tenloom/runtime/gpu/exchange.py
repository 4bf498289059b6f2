"""Sharing CUDA memory with other libraries through DLPack."""

from __future__ import annotations

import ctypes
import math
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from tenloom.ir.dtype import DType
from tenloom.runtime import dlpack
from tenloom.runtime.gpu.driver import Memory

LEGACY_STREAM = 1  # In DLPack, in CUDA's array interface and in the driver alike.
_CUDA, _CUDA_MANAGED = 2, 13
_READ_ONLY, _IS_COPIED = 1, 2


@dataclass(frozen=True, eq=False)
class Loan:
    """Keeps a tensor's memory from its library. `lender` is the tensor, or its bare capsule."""

    lender: Any
    device_id: int

    def current_stream(self) -> int | None:
        """Where the library would now queue work for this thread, if it has a way to say."""
        stream = dlpack.work_stream(type(self.lender), _CUDA, self.device_id)
        if stream is not None:
            return stream or LEGACY_STREAM
        try:
            return self.lender.__cuda_array_interface__.get("stream") or None
        except (AttributeError, KeyError, RuntimeError, TypeError):  # It has none for this tensor.
            return None


@dataclass(frozen=True)
class DeviceTensor:
    """Row-major memory on a CUDA device, as DLPack describes it."""

    memory: Memory
    extents: tuple[int, ...]
    dtype: DType
    device_id: int


class _StandIn(np.ndarray[Any, Any]):
    memory: Memory


def is_on_cuda(value: Any) -> bool:
    """Whether `value` is a DLPack tensor or capsule in a CUDA device's memory."""
    if not dlpack.is_tensor(value):
        return False
    try:
        if hasattr(value, "__dlpack__"):
            return value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
        return dlpack.contents(value).tensor.device_type in (_CUDA, _CUDA_MANAGED)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False


def borrow(lender: Any) -> DeviceTensor:
    """A tensor's memory, ready for the legacy stream. `BufferError` says why there is none."""
    try:
        capsule = dlpack.capsule_of(lender, stream=LEGACY_STREAM)
    except (RuntimeError, TypeError, ValueError) as refusal:
        raise BufferError(str(refusal)) from refusal
    managed = dlpack.contents(capsule)
    tensor = managed.tensor
    if tensor.device_type not in (_CUDA, _CUDA_MANAGED):
        raise BufferError("it is not on the device that it names")
    dtype, extents = dlpack.dtype_of(tensor.dtype), tuple(tensor.shape[: tensor.ndim])
    size, address = math.prod(extents) * dtype.itemsize, (tensor.data or 0) + tensor.byte_offset
    if size and not tensor.data:
        raise BufferError("it has no storage")
    if size and address % dtype.itemsize:
        raise BufferError("its elements are not aligned")
    if size and tensor.strides:
        strides = tuple(tensor.strides[: tensor.ndim])
        if any(n > 1 and x != y for n, x, y in zip(extents, strides, _steps(extents), strict=True)):
            raise BufferError(f"its strides {strides} are not row-major")
    loan = Loan(lender, tensor.device_id)
    memory = Memory(address, size, loan, bool(getattr(managed, "flags", 0) & _READ_ONLY))
    dlpack.mark_used(capsule)
    if managed.deleter:
        weakref.finalize(loan, managed.deleter, ctypes.addressof(managed)).atexit = False
    return DeviceTensor(memory, extents, dtype, tensor.device_id)


def lend(source: DeviceTensor, max_version: tuple[int, int] | None, is_copy: bool) -> Any:
    """A capsule that keeps the memory alive until its consumer calls the deleter.

    A deleter may run on any thread, during an exception or after Python has ended, so it cannot
    be written in Python. NumPy exports a stand-in of one byte, and its description is overwritten.
    """
    extents = source.extents
    stand_in = _StandIn(extents, np.uint8, bytearray(1), strides=(0,) * len(extents))
    stand_in.memory = source.memory
    stand_in.flags.writeable = not source.memory.is_read_only
    capsule = stand_in.__dlpack__(max_version=max_version)
    managed = dlpack.contents(capsule)
    tensor = managed.tensor
    tensor.data, tensor.dtype = source.memory.handle, dlpack.element_type(source.dtype)
    tensor.device_type, tensor.device_id = _CUDA, source.device_id
    if tensor.strides:
        for axis, step in enumerate(_steps(extents)):
            tensor.strides[axis] = step
    if is_copy and hasattr(managed, "flags"):
        managed.flags |= _IS_COPIED
    return capsule


def _steps(extents: tuple[int, ...]) -> list[int]:
    return [math.prod(extents[axis + 1 :]) for axis in range(len(extents))]
