"""The arrays that a kernel lends to a Python callback, which may keep them or views of them.

An array starts as a view of the kernel's memory, and becomes a copy if it outlives the callback.
A NumPy or DLPack view cannot be moved like that, so it must be safe from the start. One of the
kernel's arguments is kept alive by the view. Scratch is copied, and written back on return.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from types import SimpleNamespace

import numpy as np
from numpy.lib.array_utils import byte_bounds

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.dtype import DType
from tenloom.ir.foreign import Access, Address
from tenloom.runtime.dlpack import Array
from tenloom.runtime.ndarray import NDArray


class LentArray(NDArray):
    """An array of a callback's. While it has `loans`, it does not own its memory."""

    __slots__ = ("loans",)

    def __init__(self, memory: Array, dtype: DType, loans: Loans) -> None:
        super().__init__(memory, dtype)
        self.loans: Loans | None = loans

    def _lasting_view(self) -> Array:
        if self.loans is not None:
            self.loans.secure(self)
        return super()._lasting_view()

    def __reduce__(self) -> tuple[object, ...]:
        return NDArray, (self.numpy(), self.dtype)


class Loans:
    """The arrays of one call to Python, by a kernel that was given `arguments`."""

    def __init__(self, arguments: Sequence[object]) -> None:
        self._arguments = arguments
        self._lent: list[weakref.ref[LentArray]] = []
        self._copies: list[tuple[Array, Array, Array]] = []  # Scratch, as it was, and its copy.

    def lend(self, address: Address, pointer: int, layout: Sequence[int]) -> NDArray:
        """The array at `pointer`. `layout` has its extents, and then its strides in elements."""
        array = LentArray(_memory(address, pointer, layout), address.buffer.dtype, self)
        self._lent.append(weakref.ref(array))
        return array

    def secure(self, array: LentArray) -> None:
        """Give `array` memory that lasts as long as any view of it."""
        for owner in self._arguments:
            if isinstance(owner, np.ndarray) and np.may_share_memory(owner, array.memory):
                _move(array, 0, owner)
                return
        # Arrays that overlap move together, so that each still sees what is written to another.
        group = [array]
        for member in group:
            others = [x for x in self._alive() if x.loans and all(x is not y for y in group)]
            group += [x for x in others if np.may_share_memory(x.memory, member.memory)]
        starts, ends = zip(*(byte_bounds(x.memory) for x in group), strict=True)
        start, size = min(starts), min(x.memory.itemsize for x in group)
        count = (max(ends) - start) // size if array.memory.size else 0
        scratch = _view(start, [count], [size], np.dtype(f"u{size}"), is_writable=True)
        copy = scratch.copy()
        if any(x.memory.flags.writeable for x in group):
            self._copies.append((scratch, copy.copy(), copy))
        for member in group:
            _move(member, copy.ctypes.data - start, copy)
            member.loans = None

    def settle(self) -> None:
        """End the call. An array that is kept, if only by a traceback, becomes a copy."""
        for scratch, before, after in self._copies:
            # Only what has changed, since other threads may be writing the rest.
            np.copyto(scratch, after, where=after != before)
        self._copies.clear()
        for array in self._alive():
            array.memory, array.loans = array.memory.copy(), None

    def _alive(self) -> list[LentArray]:
        return [array for reference in self._lent if (array := reference()) is not None]


class TransferArray(NDArray):
    """An array of a callback that starts a transfer. It stays the kernel's memory if it is kept."""

    __slots__ = ()

    def _lasting_view(self) -> Array:
        what = "cannot make a NumPy or DLPack view of an array that is in a transfer"
        raise ArgumentError(diagnosis(what, "Keep the array itself. Use .numpy() and .copyfrom()."))


class TransferLoans:
    """The arrays of all the transfers of one call of a kernel."""

    def __init__(self) -> None:
        self._lent = weakref.WeakValueDictionary[int, NDArray]()

    def lend(self, address: Address, pointer: int, layout: Sequence[int]) -> NDArray:
        """As `Loans.lend`."""
        array = TransferArray(_memory(address, pointer, layout), address.buffer.dtype)
        self._lent[id(array)] = array
        return array

    def settle(self) -> None:
        """End the kernel's call. Its scratch is gone by now, so an array that is kept is zeros."""
        for array in list(self._lent.values()):
            array.memory = np.zeros(array.memory.shape, array.memory.dtype)


def _memory(address: Address, pointer: int, layout: Sequence[int]) -> Array:
    dtype, rank = address.buffer.dtype, len(layout) // 2
    shape = [max(extent, 0) for extent in layout[:rank]]
    strides = [stride * dtype.itemsize for stride in layout[rank:]]
    if dtype.lanes > 1:
        shape.append(dtype.lanes)
        strides.append(dtype.element.itemsize)
    return _view(pointer, shape, strides, dtype.numpy, Access.WRITE in address.access)


def _move(array: NDArray, distance: int, owner: Array) -> None:
    old = array.memory
    pointer = old.ctypes.data + distance
    array.memory = _view(pointer, old.shape, old.strides, old.dtype, old.flags.writeable, owner)


def _view(
    pointer: int,
    shape: Sequence[int],
    strides: Sequence[int],
    dtype: np.dtype[np.generic],
    is_writable: bool,
    owner: object = None,
) -> Array:
    interface = {
        "version": 3,
        "data": (pointer, not is_writable),
        "typestr": f"|V{dtype.itemsize}",  # The interface has no spelling for bfloat16.
        "shape": tuple(shape),
        "strides": tuple(strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).view(dtype)
