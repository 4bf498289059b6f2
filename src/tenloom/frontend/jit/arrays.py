"""The arrays of a call: telling calls apart quickly, and making outputs of the caller's kind."""

from __future__ import annotations

import ctypes
import math
import mmap
import sys
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import fields, is_dataclass
from functools import cache, partial
from operator import attrgetter
from types import FunctionType, MethodType, NoneType
from typing import Any
from weakref import WeakSet

import numpy as np

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.frontend.jit.layouts import Order, dense_strides
from tenloom.frontend.jit.values import has_identity, has_native_state
from tenloom.ir.dtype import DType, as_dtype
from tenloom.ir.operand import Operand
from tenloom.runtime import ndarray
from tenloom.runtime.autograd import is_torch
from tenloom.runtime.devices import Device
from tenloom.runtime.ndarray import NDArray, device_view, host_view
from tenloom.runtime.support.shortcut import numpy_allocator
from tenloom.target.kinds import CPU

FLOATS = (float, np.floating)
PLAIN = (bool, int, str, NoneType)
_BYTES_FOR_HUGE_PAGES = 4 << 20

METHOD_OWNERS: WeakSet[type] = WeakSet()  # The classes that have a method under `jit`.


def is_array(value: object) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def as_nd(array: object, name: str) -> NDArray:
    """Any kind of array as one of tenloom's, without a copy."""
    if isinstance(array, NDArray):
        return array
    if (remote := device_view(array, name, may_copy=True)) is not None:
        return remote
    memory = host_view(array, name)
    assert memory is not None
    try:
        return NDArray(memory, as_dtype(memory.dtype))
    except DefinitionError:
        advice = "Convert it to bool, an integer type or a float type of up to 64 bits."
        raise ArgumentError(diagnosis(f"{name} has dtype {memory.dtype}", advice)) from None


def constant_key(value: Any) -> tuple[Any, ...]:
    """Equal only for constants that a function cannot tell apart, as it can 1, 1.0 and True."""
    if isinstance(value, FLOATS):
        return float, float(value).hex()
    if is_keyed_by_address(value):
        return _address(value)
    try:
        hash(value)
    except TypeError:
        raise ArgumentError(
            diagnosis(
                f"cannot pass a {type(value).__name__} to a function under jit",
                "Pass arrays, numbers, other hashable values, and lists or tuples of those.",
            )
        ) from None
    return type(value), None if is_dataclass(type(value)) else value, _parts_key(value)


def is_keyed_by_address(value: Any) -> bool:
    """Whether `value` is told from others by which object it is, with a key that does not hold it.

    A later object may get its address. So its kernels go when it does, and if it cannot be watched
    for that, their guards still compare all that is read of it.
    """
    kind = type(value)
    if not is_dataclass(kind):
        return _is_addressed(kind)
    try:
        hash(value)
    except TypeError:
        return True
    return has_identity(kind)


def _is_addressed(kind: type) -> bool:
    if kind is FunctionType or not METHOD_OWNERS.isdisjoint(kind.__mro__):
        return True
    return has_identity(kind) and not has_native_state(kind) and kind not in (object, NoneType)


def _address(value: Any) -> tuple[Any, ...]:
    return type(value), id(value)


def _parts_key(value: Any) -> object:
    """What `==` overlooks in a container: the types of its parts, and fields that it leaves out."""
    kind = type(value)
    if isinstance(value, tuple | frozenset):
        keys = [(type(x), constant_key(x)) for x in value]
        return tuple(keys) if isinstance(value, tuple) else frozenset(keys)
    if is_dataclass(kind) and kind.__eq__ is not object.__eq__:
        return tuple([_field_key(getattr(value, x.name, None), x.compare) for x in fields(kind)])
    return None


def _field_key(value: Any, is_compared: bool) -> tuple[Any, ...]:
    """A field that `==` leaves out may hold anything, its own owner included."""
    if is_compared or isinstance(value, (*PLAIN, *FLOATS)):
        with suppress(ArgumentError):
            return type(value), constant_key(value)
    return type(value), MethodType(id, value)  # It holds the value, and compares by `is`.


def _plain_key(value: Any) -> tuple[Any, ...]:
    return type(value), value


class _KeyMakers(dict[type, Callable[[Any], Hashable]]):
    """For each type of argument, what gives all that the plan of a call depends on."""

    def __missing__(self, kind: type) -> Callable[[Any], Hashable]:
        maker: Callable[[Any], Hashable] = constant_key
        if kind in PLAIN or issubclass(kind, np.integer | np.bool_ | np.dtype):
            maker = _plain_key
        elif issubclass(kind, np.ndarray):
            maker = attrgetter("__class__", "shape", "dtype", "strides")
        elif is_torch(kind):
            maker = partial(_tensor_key, sys.modules["torch"].strided)
        elif issubclass(kind, NDArray):
            maker = attrgetter("shape", "dtype", "device")
        elif issubclass(kind, FLOATS):
            maker = type  # Its value is for the kernel.
        elif issubclass(kind, Operand):
            maker = _matching_nothing
        elif hasattr(kind, "__dlpack__") and not issubclass(kind, np.generic):
            maker = _foreign_key
        elif issubclass(kind, list | tuple):
            maker = _sequence_key
        elif not is_dataclass(kind) and _is_addressed(kind):
            maker = _address
        self[kind] = maker
        return maker


KEY_MAKERS = _KeyMakers()


def _tensor_key(strided: object, tensor: Any) -> tuple[Any, ...]:
    strides = tensor.layout is strided and tensor.stride()
    return type(tensor), tensor.shape, tensor.dtype, strides, tensor.device, tensor.requires_grad


def _sequence_key(items: Any) -> Hashable:
    keys = [constant_key(x) if isinstance(x, FLOATS) else KEY_MAKERS[type(x)](x) for x in items]
    return type(items), *keys


def _matching_nothing(_: object) -> Hashable:
    return object()


def _foreign_key(array: object) -> tuple[Any, ...]:
    view = as_nd(array, f"a {type(array).__name__}")
    return type(array), view.shape, view.dtype, view.device


def allocator(
    arrays: list[Any], device: Device, shape: tuple[int, ...], dtype: DType, order: Order | None
) -> Callable[[], Any]:
    """What makes an output: PyTorch's if any of `arrays` is, else tenloom's, else NumPy's."""
    extents = shape + (dtype.lanes,) * (dtype.lanes > 1)
    if tensors := [x for x in arrays if is_torch(type(x))]:
        element = getattr(sys.modules["torch"], dtype.numpy.name)
        return tensor_allocator(extents, element, tensors[0].device, order)
    if device.device_type != CPU or any(isinstance(x, NDArray) for x in arrays):
        return partial(ndarray.empty, shape, dtype, device)
    strides = dense_strides(extents, order, dtype.numpy.itemsize)
    return numpy_allocator(extents, strides, dtype.numpy)


def tensor_allocator(
    shape: Sequence[int], dtype: Any, device: Any, order: Order | None = None
) -> Callable[[], Any]:
    """What makes a dense PyTorch tensor."""
    torch, size = sys.modules["torch"], math.prod(shape) * dtype.itemsize
    layout = tuple(shape), tuple(dense_strides(shape, order))
    # Inductor's own allocator skips the dispatcher, which takes longer than a small kernel.
    direct = getattr(torch._C._dynamo.guards, "_empty_strided_cpu", None)
    if device.type != "cpu" or direct is None:
        return partial(torch.empty_strided, *layout, dtype=dtype, device=device)
    make = partial(direct, *layout, dtype)
    has_advice = hasattr(mmap, "MADV_HUGEPAGE") and size >= _BYTES_FOR_HUGE_PAGES
    return (lambda: _in_huge_pages(make())) if has_advice else make


def _in_huge_pages(tensor: Any) -> Any:
    """As NumPy asks for its own arrays. The faults of small pages take longer than most kernels."""
    skipped = -tensor.data_ptr() % mmap.PAGESIZE
    _madvise()(tensor.data_ptr() + skipped, tensor.nbytes - skipped, mmap.MADV_HUGEPAGE)
    return tensor


@cache
def _madvise() -> Callable[[int, int, int], int]:
    kind = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
    return kind(("madvise", ctypes.CDLL(None)))
