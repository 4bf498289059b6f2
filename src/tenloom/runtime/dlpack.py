"""DLPack's structures, and sharing host memory with other libraries through them.

NumPy does the exchange. It knows no bfloat16, so such a tensor passes through it as uint16.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenloom.ir.dtype import DType, as_dtype

Array = np.ndarray[tuple[int, ...], np.dtype[Any]]

_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}  # By NumPy's kind.
_UINT_CODE, _BFLOAT_CODE = _TYPE_CODES["u"], 4
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
_USED = {_LEGACY: b"used_dltensor", _VERSIONED: b"used_dltensor_versioned"}
DTYPE_NAMES = ["bool", "bfloat16", "float16", "float32", "float64"]
DTYPE_NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_Deleter = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
_WorkStream = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p)


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Managed(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", ctypes.c_void_p), ("deleter", _Deleter))


class ManagedVersioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", _Deleter),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


class _ExchangeAPI(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("previous", ctypes.c_void_p),
        ("allocate", ctypes.c_void_p),
        ("from_object", ctypes.c_void_p),
        ("to_object", ctypes.c_void_p),
        ("view_object", ctypes.c_void_p),
        ("work_stream", _WorkStream),
    )


def is_tensor(value: object) -> bool:
    """Whether `value` exports DLPack, or is a capsule."""
    return hasattr(value, "__dlpack__") or type(value).__name__ == "PyCapsule"


def import_tensor(tensor: Any) -> Array:
    """A view of a tensor's memory. `BufferError` says why there is none."""
    try:
        capsule = capsule_of(tensor)
        is_legacy = _capsule_name(capsule) == _LEGACY
        has_memory = contents(capsule).tensor.data is not None
        code = _type_code(capsule)
        is_bfloat = code.value == _BFLOAT_CODE
        if is_bfloat:
            code.value = _UINT_CODE
        view = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **options: capsule))
    except (RuntimeError, TypeError, ValueError) as refusal:
        raise BufferError(str(refusal)) from refusal
    if view.size and not has_memory:
        raise BufferError("it has no storage")
    if is_legacy:
        # The old format has no read-only flag, which NumPy takes to mean read-only.
        interface = view.__array_interface__ | {"data": (view.ctypes.data, False)}
        view = np.asarray(SimpleNamespace(__array_interface__=interface, owner=view))
    return view.view(as_dtype("bfloat16").numpy) if is_bfloat else view


def export_array(array: Array, **options: Any) -> Any:
    """A capsule for `array`. The options are those of `__dlpack__`."""
    if array.dtype.name != "bfloat16":
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT_CODE
    return capsule


def element_type(dtype: DType) -> int:
    """The DLDataType of one lane, as a little-endian integer."""
    code = _BFLOAT_CODE if dtype.element == "bfloat16" else _TYPE_CODES[dtype.numpy.kind]
    return code | 8 * dtype.element.itemsize << 8 | 1 << 16


_DTYPES = {element_type(dtype): dtype for dtype in map(as_dtype, DTYPE_NAMES)}


def dtype_of(element: int) -> DType:
    """The inverse of `element_type`."""
    code, bits, lanes = element & 0xFF, element >> 8 & 0xFF, element >> 16
    if element not in _DTYPES:
        raise BufferError(f"its dtype (code {code}, bits {bits}, lanes {lanes}) is not supported")
    return _DTYPES[element]


def native_exporter(tensor_type: type) -> int | None:
    """The address of a type's `dltensor_from_py_object_no_sync`, if it offers one."""
    api = _exchange_api(tensor_type)
    return None if api is None else api.view_object


def work_stream(tensor_type: type, device_type: int, device_id: int) -> int | None:
    """The current stream of a type's library, if it offers `current_work_stream`."""
    api, stream = _exchange_api(tensor_type), ctypes.c_void_p()
    if api is None:
        return None
    api.work_stream(device_type, device_id, ctypes.byref(stream))
    return stream.value or 0


def capsule_of(tensor: Any, **options: Any) -> Any:
    """A tensor's capsule, of version 1 if possible. The options are those of `__dlpack__`."""
    if not hasattr(tensor, "__dlpack__"):
        return tensor
    # PyTorch refuses to export a tensor that needs gradients, and drops a pending negation.
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise BufferError("its negation is pending; call resolve_neg() first")
    try:
        return tensor.__dlpack__(max_version=(1, 0), **options)
    except TypeError:  # How the protocol detects a producer older than version 1.0.
        return tensor.__dlpack__(**options)


def contents(capsule: Any) -> Managed | ManagedVersioned:
    """What a capsule points to, which lasts until it is dropped or its deleter is called."""
    name = _capsule_name(capsule)
    if name not in _USED:
        raise BufferError("the capsule is used up, or holds no DLPack tensor")
    address = _capsule_pointer(capsule, name)
    if name == _LEGACY:
        return Managed.from_address(address)
    managed = ManagedVersioned.from_address(address)
    if managed.major != 1:
        raise BufferError(f"it is in version {managed.major} of DLPack, not 1")
    return managed


def mark_used(capsule: Any) -> None:
    """Take over the duty to call the deleter."""
    _rename_capsule(capsule, _USED[_capsule_name(capsule)])


def _exchange_api(tensor_type: type) -> _ExchangeAPI | None:
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    api = _ExchangeAPI.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return api if api.major == 1 else None


def _type_code(capsule: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_buffer(contents(capsule).tensor, Tensor.dtype.offset)
