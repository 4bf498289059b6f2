"""The results of a graph's native function as Python's objects: the Python side of `results.ll`."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from tenloom.ir.dtype import BOOL, DType
from tenloom.runtime.devices import Device
from tenloom.runtime.ndarray import NDArray
from tenloom.runtime.support import jit, scratch

# Places in NumPy's table of C functions, which are part of its ABI.
_NUMPY_SYMBOLS = {"PyArray_Type": 2, "PyArray_NewFromDescr": 94, "PyArray_SetBaseObject": 282}

_Collect = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object, ctypes.c_void_p)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Results:
    """Each result has a rank, and a type unless it is a shape. They start at a slot.

    They come as a tuple of NumPy's arrays, or with a `device` of tenloom's. One that `is_single`
    comes by itself.
    """

    def __init__(
        self,
        first_slot: int,
        kinds: Sequence[tuple[int, DType | None]],
        device: Device | None = None,
        is_single: bool = False,
    ) -> None:
        words = [len(kinds), first_slot, is_single, id(NDArray) if device else 0, id(device)]
        words += map(member_offset, ("memory", "dtype", "device"))
        descriptors = [dtype and dtype.numpy for _, dtype in kinds]
        for (rank, dtype), descriptor in zip(kinds, descriptors, strict=True):
            words += rank, id(descriptor) if dtype else 0, id(dtype)
        self.layout = struct.pack(f"{len(words)}q", *words), (kinds, descriptors, device)
        self.slot_count = first_slot + sum(rank + (dtype is not None) for rank, dtype in kinds)
        self.collector = _library()["tenloom_collect"]

    def collect(self, slots: int) -> tuple[Any, ...]:
        """Take the results from the slots at this address."""
        results: tuple[Any, ...] = _Collect(self.collector)(self.layout, slots)
        return results


def member_offset(name: str) -> int:
    """Where an `NDArray` holds one of its attributes."""
    sample = NDArray(np.empty(0, bool), BOOL)
    layout = ctypes.string_at(id(sample), NDArray.__basicsize__)
    return layout.index(struct.pack("P", id(getattr(sample, name))))


def numpy_symbols() -> dict[str, int]:
    """The addresses of the parts of NumPy's C interface that the runtime uses."""
    from numpy._core._multiarray_umath import _ARRAY_API  # type: ignore[attr-defined, import-not-found, unused-ignore]

    table = ctypes.cast(_capsule_pointer(_ARRAY_API, None), ctypes.POINTER(ctypes.c_size_t))
    return {symbol: table[place] for symbol, place in _NUMPY_SYMBOLS.items()}


@jit.once
def _library() -> jit.Library:
    imports = numpy_symbols() | {"tenloom_free": scratch.allocator()["tenloom_free"]}
    library = jit.load_support("results.ll", ["tenloom_collect"], imports=imports)
    # An array may outlive this module at exit, and runs this code when it is freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((library, scratch.allocator())))
    return library
