"""Arrays with TVM's interface."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, cast

import numpy as np

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType, as_dtype
from tenloom.runtime import autograd, dlpack
from tenloom.runtime.devices import Device, cpu, cuda, driver_of
from tenloom.runtime.dlpack import Array
from tenloom.runtime.gpu import exchange
from tenloom.runtime.gpu.memory import Memory
from tenloom.target.kinds import CPU

ALIGNMENT = 64
_HOST = cpu()


class NDArray:
    """An array. On the host, `memory` is a NumPy view of it, with a last axis for vector lanes."""

    __slots__ = ("__weakref__", "device", "dtype", "memory")

    def __init__(self, memory: Array, dtype: DType, device: Device = _HOST) -> None:
        self.memory = memory
        self.dtype = dtype
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.memory.shape[:-1] if self.dtype.lanes > 1 else self.memory.shape

    def numpy(self) -> Array:
        """A copy, as a NumPy array."""
        return self.memory.copy()

    def copyfrom(self, source_array: object) -> NDArray:
        """Fill this array from another of its shape, converting the values to its dtype."""
        source = _values(source_array)
        _require_shape(source.shape, self.memory.shape)
        if not self.memory.flags.writeable:
            raise ArgumentError(diagnosis("cannot copy into a read-only array"))
        if repeats_elements(self.memory):
            what = "cannot copy into an array whose elements share memory"
            raise ArgumentError(diagnosis(what, "Copy into a contiguous array."))
        self.memory[...] = source
        self._record_copy(source_array)
        return self

    def _record_copy(self, source: object) -> None:
        """A copy out of PyTorch leaves its gradient on purpose, but one into a tensor does not."""
        if autograd.tensor_of(self) is not None:
            autograd.record_call("copyfrom", [source], [self])

    def _lasting_view(self) -> Array:
        """The memory, as a view that may be kept for any time."""
        # A view of its own, so that setting its shape cannot change this array's.
        return self.memory.view()

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy into another array, or into a new one on a device."""
        if isinstance(target, Device):
            target = empty(self.shape, self.dtype, target)
        if not isinstance(target, NDArray):
            raise ArgumentError(
                diagnosis(
                    f"cannot copy to a {type(target).__name__}", "Give an NDArray or a device."
                )
            )
        return target.copyfrom(self)

    def __setitem__(self, where: Any, source: object) -> None:
        if not isinstance(where, slice) or where != slice(None):
            what = f"cannot assign to the part {where!r} of an array"
            raise ArgumentError(diagnosis(what, "Assign to all of it, as a[:] = x."))
        self.copyfrom(source)

    def same_as(self, other: object) -> bool:
        return self is other

    # The names of TVM 0.6 and 0.7.
    asnumpy = property(operator.attrgetter("numpy"))
    to_dlpack = property(operator.attrgetter("__dlpack__"))
    context = ctx = property(operator.attrgetter("device"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.memory if copy else self._lasting_view(), dtype=dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.export_array(self._lasting_view(), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.memory.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<tenloom.nd.NDArray shape={self.shape}, {self.device}>\n{self.memory!r}"

    def __str__(self) -> str:
        return str(self.memory)


class TensorView(NDArray):
    """An array in the memory of the PyTorch tensor `lender`, which must hear of every write."""

    __slots__ = ("lender",)

    def __init__(self, memory: Array, dtype: DType, lender: object) -> None:
        super().__init__(memory, dtype)
        self.lender = lender

    def __reduce__(self) -> tuple[Any, ...]:
        return NDArray, (self.memory, self.dtype)


class DeviceArray(NDArray):
    """A row-major array in a GPU's memory. `extents` has a last axis for vector lanes."""

    __slots__ = ("extents", "storage")

    def __init__(
        self, storage: Memory, extents: tuple[int, ...], dtype: DType, device: Device
    ) -> None:
        self.storage = storage
        self.extents = extents
        self.dtype = dtype
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return self.extents[:-1] if self.dtype.lanes > 1 else self.extents

    @property
    def lender(self) -> object:
        """The tensor of another library whose memory this is, if any."""
        return getattr(self.storage.owner, "lender", None)

    def numpy(self) -> Array:
        """A copy on the host, made once the device's earlier work is done."""
        return downloaded([self])[0]

    def copyfrom(self, source_array: object) -> NDArray:
        if self.storage.is_read_only:
            raise ArgumentError(diagnosis("cannot copy into a read-only array"))
        twin = device_view(source_array, "the source array", may_copy=True)
        if twin is not None and (twin.device, twin.dtype) == (self.device, self.dtype):
            _require_shape(twin.extents, self.extents)
            if not twin.storage.overlaps(self.storage):
                self._move(twin.storage, self.storage)
                self._record_copy(source_array)
                return self
        source = _values(source_array) if twin is None else twin.numpy()
        _require_shape(source.shape, self.extents)
        self._move(_as_bytes(np.ascontiguousarray(source, self.dtype.numpy)), self.storage)
        self._record_copy(source_array)
        return self

    def _move(self, source: Memory | Array, target: Memory | Array) -> None:
        if self.storage.size:
            driver_of(self.device).copy(source, target, self.storage.size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"NumPy cannot view an array on {self.device} without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(  # type: ignore[override]
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`stream` is the consumer's, and is made to wait for the work that is queued so far."""
        from tenloom.runtime.gpu.cuda import Cuda

        if dl_device == (CPU, 0) and copy is not False:
            return dlpack.export_array(self.numpy(), max_version=max_version, copy=copy)
        driver = driver_of(self.device)
        if not isinstance(driver, Cuda) or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"an array on {self.device} cannot be shared; copy it with .numpy()")
        if stream is not None and not (isinstance(stream, int) and -1 <= stream < 2**64):
            raise ValueError(f"{stream!r} is not the number of a CUDA stream")
        storage = (cast(DeviceArray, self.copyto(self.device)) if copy else self).storage
        driver.lend(storage, None if stream == -1 else stream or exchange.LEGACY_STREAM)
        tensor = exchange.DeviceTensor(storage, self.extents, self.dtype, self.device.device_id)
        return exchange.lend(tensor, max_version, bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self.numpy(), self.shape, self.dtype, self.device)

    def __repr__(self) -> str:
        return f"<tenloom.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())


def downloaded(arrays: Sequence[DeviceArray]) -> list[Array]:
    """A copy on the host of each of one device's arrays, for a single wait."""
    copies = [np.empty(x.extents, x.dtype.numpy) for x in arrays]
    pairs = zip(arrays, copies, strict=True)
    driver_of(arrays[0].device).download([(x.storage, _as_bytes(copy)) for x, copy in pairs])
    return copies


def empty_beside(others: Sequence[DeviceArray], like: DeviceArray) -> DeviceArray:
    """An unwritten array `like` one. It is in PyTorch's memory if any of the `others` is."""
    extents, dtype = like.extents, like.dtype
    for other in others:
        if (lender := autograd.tensor_of(other)) is not None:
            memory = exchange.torch_empty(lender, extents, dtype).memory
            return DeviceArray(memory, extents, dtype, like.device)
    memory = driver_of(like.device).memory(_byte_count(extents, dtype.numpy))
    return DeviceArray(memory, extents, dtype, like.device)


def host_view(value: object, what: str) -> Array | None:
    """The memory of any kind of array, or None if `value` is none. Errors call it `what`."""
    if isinstance(value, DeviceArray):
        raise ArgumentError(
            diagnosis(
                f"{what} must be on the host, but is on {value.device}",
                "Copy it with .numpy() or .copyto(tl.cpu()), or build for that device.",
            )
        )
    if isinstance(value, NDArray):
        return value.memory
    if isinstance(value, np.ndarray | np.generic):
        refuse_masked(value, what)
        return np.asarray(value)
    if not dlpack.is_tensor(value):
        return None
    try:
        return dlpack.import_tensor(value)
    except BufferError as refusal:
        raise ArgumentError(
            diagnosis(
                f"cannot reach the memory of {what}: {refusal}",
                "Pass a dense tensor that is on the CPU.",
            )
        ) from refusal


def refuse_masked(value: object, what: str) -> None:
    """Refuse a masked array, or lists that hold one: its memory has the hidden elements too."""
    if (masked := sys.modules.get("numpy.ma")) is None:
        return
    if isinstance(value, masked.MaskedArray):
        raise ArgumentError(
            diagnosis(
                f"{what} is a masked array, and its mask would be lost",
                "Pass x.filled(value), or pass x.data and the mask as two arrays.",
            )
        )
    holders = list, tuple, masked.MaskedArray
    if isinstance(value, list | tuple) and any(issubclass(x, holders) for x in {*map(type, value)}):
        for item in value:
            refuse_masked(item, what)


def is_plain(array: Array) -> bool:
    """Whether a kernel can take it as it is."""
    return array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative


def repeats_elements(array: Array) -> bool:
    """Whether some axis steps by less than the span of the axes with smaller strides."""
    if array.flags.c_contiguous:
        return False
    span = array.itemsize
    for stride, extent in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if extent > 1 and stride < span:
            return True
        span += stride * (extent - 1)
    return False


def device_view(value: object, what: str, may_copy: bool = False) -> DeviceArray | None:
    """The memory of any kind of array on a GPU, or None if `value` is none.

    For an array that is only read, it `may_copy` one that is not dense.
    """
    if isinstance(value, DeviceArray):
        return value
    if not exchange.is_on_cuda(value):
        return None
    try:
        tensor = exchange.borrow(value, may_copy)
    except BufferError as refusal:
        raise ArgumentError(
            diagnosis(
                f"cannot reach the memory of {what}: {refusal}",
                "Pass a dense, row-major tensor, such as x.contiguous() or x.copy() gives.",
            )
        ) from refusal
    gpu = cuda(tensor.device_id)
    if not hasattr(value, "__dlpack__"):  # A bare capsule cannot say which stream is writing it.
        gpu.sync()
    return DeviceArray(tensor.memory, tensor.extents, tensor.dtype, gpu)


def as_number(value: object, what: str) -> float | None:
    """A real number, or the one in an array of rank 0. It is None if `value` is neither."""
    view = host_view(value, what)
    number: Any = view.item() if view is not None and view.ndim == 0 else value
    if isinstance(number, numbers.Integral):
        return int(number)
    return float(number) if isinstance(number, numbers.Real) else None


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An unwritten NumPy array that starts on a cache line."""
    storage = np.empty(_byte_count(shape, dtype) + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, storage, -storage.ctypes.data % ALIGNMENT)


def side_by_side(shapes: Sequence[tuple[int, ...]], dtypes: Sequence[Any]) -> list[Array]:
    """Unwritten NumPy arrays in one block of memory, each on a cache line."""
    sizes = map(_byte_count, shapes, dtypes)
    *starts, total = accumulate((size + -size % ALIGNMENT for size in sizes), initial=0)
    block = aligned_empty((total,), np.dtype(np.uint8))
    return [
        np.ndarray(x, y, block, start) for x, y, start in zip(shapes, dtypes, starts, strict=True)
    ]


def empty(shape: Any, dtype: object = "float32", device: Device = _HOST) -> NDArray:
    """An unwritten array. Its extents are integers or constant expressions."""
    kind = as_dtype(dtype)
    if not isinstance(device, Device):
        raise ArgumentError(diagnosis(f"{device!r} is not a device", "Use tl.cpu() or tl.device."))
    try:
        extents = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
        extents += (kind.lanes,) * (kind.lanes > 1)
        if device.device_type == CPU:
            return NDArray(aligned_empty(extents, kind.numpy), kind, device)
        size = _byte_count(extents, kind.numpy)
    except (TypeError, ValueError) as refusal:
        raise ArgumentError(
            diagnosis(
                f"cannot make an array of shape {shape}: {refusal}",
                "Give each extent as a known integer that is not negative.",
            )
        ) from None
    return DeviceArray(driver_of(device).memory(size), extents, kind, device)


def array(arr: object, device: Device = _HOST) -> NDArray:
    """A copy of an array, or of anything that NumPy makes one from."""
    arr = device_view(arr, "the source array", may_copy=True) or arr
    if isinstance(arr, NDArray):
        return empty(arr.shape, arr.dtype, device).copyfrom(arr)
    source = _values(arr)
    return empty(source.shape, source.dtype, device).copyfrom(source)


def from_dlpack(dltensor: object) -> NDArray:
    """An array that shares the memory of a DLPack tensor or capsule."""
    if (shared := device_view(dltensor, "the tensor")) is not None:
        return shared
    memory = host_view(dltensor, "the tensor")
    if isinstance(dltensor, NDArray):
        memory = dltensor._lasting_view()
    if memory is None:
        raise ArgumentError(
            diagnosis(
                f"a {type(dltensor).__name__} is not a DLPack tensor", "Use tl.nd.array to copy it."
            )
        )
    if (tensor := autograd.tensor_of(dltensor)) is not None:
        return TensorView(memory, as_dtype(memory.dtype), tensor)
    return NDArray(memory.view(), as_dtype(memory.dtype))


def _restored(values: Array, shape: tuple[int, ...], dtype: DType, device: Device) -> NDArray:
    return empty(shape, dtype, device).copyfrom(values)


def _byte_count(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    if any(extent < 0 for extent in shape):
        raise ValueError("an extent is negative")
    return math.prod(shape) * dtype.itemsize


def _as_bytes(contiguous: Array) -> Array:
    """Drivers take buffers, and NumPy's bfloat16 arrays are none."""
    return contiguous.reshape(-1).view(np.uint8)


def _require_shape(source: tuple[int, ...], target: tuple[int, ...]) -> None:
    if source != target:
        raise ArgumentError(diagnosis(f"cannot copy shape {source} into shape {target}"))


def _values(source: object) -> Array:
    if (remote := device_view(source, "the source array", may_copy=True)) is not None:
        return remote.numpy()
    view = host_view(source, "the source array")
    try:
        values = np.asarray(source) if view is None else view
    except ValueError as refusal:
        raise ArgumentError(diagnosis(f"cannot make an array: {refusal}")) from None
    refuse_masked(source, "the source array")
    if not np.can_cast(values.dtype, np.longdouble):
        raise ArgumentError(diagnosis(f"an array holds real numbers, but got {values.dtype}"))
    return values
