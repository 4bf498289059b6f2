"""Sharing host memory with other libraries through DLPack.

NumPy does the exchange. It knows no bfloat16, so such a tensor passes through it as uint16.
"""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any

import numpy as np

from tenloom.ir.dtype import DType, as_dtype

Array = np.ndarray[tuple[int, ...], np.dtype[Any]]

_BFLOAT16 = as_dtype("bfloat16").numpy
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "V": 4, "b": 6}  # By NumPy's kind. Its bfloat16 is a "V".
_UINT_CODE, _BFLOAT_CODE = _TYPE_CODES["u"], _TYPE_CODES["V"]
_LEGACY, _VERSIONED = b"dltensor", b"dltensor_versioned"
_TENSOR_OFFSET = {_LEGACY: 0, _VERSIONED: 32}
_TYPE_CODE_OFFSET = 20  # Within a DLTensor, after `data`, `device` and `ndim`.

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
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
    )


def is_tensor(value: object) -> bool:
    """Whether `value` exports DLPack, or is a capsule."""
    return hasattr(value, "__dlpack__") or type(value).__name__ == "PyCapsule"


def import_tensor(tensor: Any) -> Array:
    """A view of a tensor's memory. `BufferError` says why there is none."""
    try:
        capsule = _capsule(tensor)
        is_legacy = _capsule_name(capsule) == _LEGACY
        has_memory = ctypes.c_void_p.from_address(_tensor(capsule)).value is not None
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
    return view.view(_BFLOAT16) if is_bfloat else view


def export_array(array: Array, **options: Any) -> Any:
    """A capsule for `array`. The options are those of `__dlpack__`."""
    if array.dtype != _BFLOAT16:
        return array.__dlpack__(**options)
    capsule = array.view(np.uint16).__dlpack__(**options)
    _type_code(capsule).value = _BFLOAT_CODE
    return capsule


def element_type(dtype: DType) -> int:
    """The DLDataType of one lane, as a little-endian integer."""
    return _TYPE_CODES[dtype.numpy.kind] | 8 * dtype.numpy.itemsize << 8 | 1 << 16


def native_exporter(tensor_type: type) -> int | None:
    """The address of a type's `dltensor_from_py_object_no_sync`, if it offers one."""
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    api = _ExchangeAPI.from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    return api.view_object if api.major == 1 else None


def _capsule(tensor: Any) -> Any:
    if not hasattr(tensor, "__dlpack__"):
        return tensor
    # PyTorch refuses to export a tensor that needs gradients, and drops a pending negation.
    if getattr(tensor, "requires_grad", False):
        tensor = tensor.detach()
    if hasattr(tensor, "is_neg") and tensor.is_neg():
        raise BufferError("its negation is pending; call resolve_neg() first")
    try:
        return tensor.__dlpack__(max_version=(1, 0))
    except TypeError:  # How the protocol detects a producer older than version 1.0.
        return tensor.__dlpack__()


def _tensor(capsule: Any) -> int:
    """The address of a capsule's DLTensor, which starts with its data pointer."""
    name = _capsule_name(capsule)
    if name not in _TENSOR_OFFSET:
        raise BufferError("the capsule is used up, or holds no DLPack tensor")
    return int(_capsule_pointer(capsule, name)) + _TENSOR_OFFSET[name]


def _type_code(capsule: Any) -> ctypes.c_uint8:
    return ctypes.c_uint8.from_address(_tensor(capsule) + _TYPE_CODE_OFFSET)
