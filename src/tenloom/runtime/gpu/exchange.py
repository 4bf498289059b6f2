"""Sharing CUDA memory with other libraries through DLPack, or directly with PyTorch."""

from __future__ import annotations

import ctypes
import math
import sys
import weakref
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir.dtype import DType, as_dtype
from tenloom.runtime import dlpack
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.gpu.memory import Memory

LEGACY_STREAM = 1  # In DLPack, in CUDA's array interface and in the driver alike.
_CUDA, _CUDA_MANAGED = 2, 13
_READ_ONLY, _IS_COPIED = 1, 2


@dataclass(eq=False)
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


@dataclass(eq=False)
class _TorchLoan(Loan):
    """The tensor may be given other memory later, so its `storage` is held too."""

    storage: Any

    def current_stream(self) -> int:
        # PyTorch's own compiler calls this. The public way takes ten times as long.
        return sys.modules["torch"]._C._cuda_getCurrentRawStream(self.device_id) or LEGACY_STREAM


class DeviceTensor(NamedTuple):
    """Row-major memory on a CUDA device, as DLPack describes it."""

    memory: Memory
    extents: tuple[int, ...]
    dtype: DType
    device_id: int


class _StandIn(np.ndarray[Any, Any]):
    memory: Memory


def is_on_cuda(value: Any) -> bool:
    """Whether `value` is a DLPack tensor or capsule in a CUDA device's memory."""
    if is_torch(type(value)) and value.is_cuda:
        return sys.modules["torch"].version.hip is None
    if not dlpack.is_tensor(value):
        return False
    try:
        if hasattr(value, "__dlpack__"):
            return value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)
        return dlpack.contents(value).tensor.device_type in (_CUDA, _CUDA_MANAGED)
    except (AttributeError, BufferError, RuntimeError, TypeError, ValueError):
        return False


def borrow(lender: Any, may_copy: bool = False) -> DeviceTensor:
    """A tensor's memory. `BufferError` says why there is none.

    It is ready for its library's current stream, or for the legacy one if that is unknown. Where
    it `may_copy`, a PyTorch tensor can have any strides.
    """
    try:
        if is_torch(type(lender)) and lender.is_cuda:
            return _from_torch(lender.resolve_neg().contiguous() if may_copy else lender)
        stream = None
        if hasattr(lender, "__dlpack_device__"):
            stream = Loan(lender, lender.__dlpack_device__()[1]).current_stream()
        capsule = dlpack.capsule_of(lender, stream=stream or LEGACY_STREAM)
    except (RuntimeError, TypeError, ValueError) as refusal:
        raise BufferError(str(refusal)) from refusal
    return _from_capsule(lender, capsule)


def _from_torch(tensor: Any) -> DeviceTensor:
    """PyTorch's `__dlpack__` is slow, and refuses a tensor on a GPU that is not the current one."""
    if tensor.is_neg():
        raise BufferError("its negation is pending; call resolve_neg() first")
    if tensor.layout is not sys.modules["torch"].strided:
        raise BufferError(f"its layout is {tensor.layout}")
    if not tensor.is_contiguous():
        raise BufferError(f"its strides {tensor.stride()} are not row-major")
    dtype, device_id = _torch_dtype(tensor.dtype), tensor.get_device()
    loan = _TorchLoan(tensor, device_id, tensor.untyped_storage())
    memory = _memory(tensor.data_ptr(), 0, tensor.nbytes, dtype, loan)
    return DeviceTensor(memory, tuple(tensor.shape), dtype, device_id)


@cache
def _torch_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name not in dlpack.DTYPE_NAMES:
        raise BufferError(f"its dtype {name} is not supported")
    return as_dtype(name)


def _memory(start: int | None, offset: int, size: int, dtype: DType, loan: Loan) -> Memory:
    address = (start or 0) + offset
    if size and not start:
        raise BufferError("it has no storage")
    if size and address % dtype.itemsize:
        raise BufferError("its elements are not aligned")
    return Memory(address, size, loan, is_shared=True)


def _from_capsule(lender: Any, capsule: Any) -> DeviceTensor:
    managed = dlpack.contents(capsule)
    tensor = managed.tensor
    if tensor.device_type not in (_CUDA, _CUDA_MANAGED):
        raise BufferError("it is not on the device that it names")
    dtype, extents = dlpack.dtype_of(tensor.dtype), tuple(tensor.shape[: tensor.ndim])
    size, loan = math.prod(extents) * dtype.itemsize, Loan(lender, tensor.device_id)
    memory = _memory(tensor.data, tensor.byte_offset, size, dtype, loan)
    if size and tensor.strides:
        strides = tuple(tensor.strides[: tensor.ndim])
        if any(n > 1 and x != y for n, x, y in zip(extents, strides, _steps(extents), strict=True)):
            raise BufferError(f"its strides {strides} are not row-major")
    memory.is_read_only = bool(getattr(managed, "flags", 0) & _READ_ONLY)
    dlpack.mark_used(capsule)
    if managed.deleter:
        weakref.finalize(loan, managed.deleter, ctypes.addressof(managed)).atexit = False
    return DeviceTensor(memory, extents, dtype, tensor.device_id)


def torch_empty(sibling: Any, extents: tuple[int, ...], dtype: DType) -> DeviceTensor:
    """An unwritten tensor on the GPU of another, from PyTorch's allocator."""
    return _from_torch(sibling.new_empty(extents, dtype=_torch_name(dtype)))


@cache
def _torch_name(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.numpy.name)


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
