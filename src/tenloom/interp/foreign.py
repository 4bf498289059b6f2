"""Calls from an interpreted program to outside code."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tenloom.errors import TargetError, diagnosis
from tenloom.interp.memory import Array, Memory
from tenloom.interp.operations import Operation, scalar
from tenloom.interp.transfers import Group
from tenloom.ir.expr import Expr
from tenloom.ir.foreign import Access, Address, ForeignCall, Language
from tenloom.runtime import NDArray, get_global_func
from tenloom.runtime.support.callbacks import returned_number

# Gives the function that runs a call to C or to an LLVM intrinsic. That function takes ints,
# floats, NumPy vectors and integer addresses.
Native = Callable[[ForeignCall], Callable[..., Any]]


class Pointer(int):
    """The value of an `Address`: a real address, which remembers what it points into."""

    memory: Memory
    access: Access
    start: int
    layout: tuple[int, ...]

    @classmethod
    def of(cls, node: Address, memory: Memory, *operands: int) -> Pointer:
        rank = len(node.indices)
        start = memory.unchecked_offset(operands[:rank])
        pointer = cls(memory.data.ctypes.data + start * node.buffer.dtype.itemsize)
        pointer.memory, pointer.access = memory, node.access
        pointer.start, pointer.layout = start, operands[rank:]
        if node.layout is None:
            pointer.expose()
        return pointer

    def expose(self) -> None:
        """Give up on knowing which elements get written through this pointer."""
        if Access.WRITE in self.access:
            self.memory.assume_written_from(self.start)

    def rest(self) -> Array:
        """The memory from here on."""
        return self.memory.data[self.start :]

    def offsets(self) -> Array:
        """Where the elements of the array that the layout describes are, in its shape."""
        rank, offsets = len(self.layout) // 2, np.array(self.start)
        for extent, stride in zip(self.layout[:rank], self.layout[rank:], strict=True):
            offsets = offsets[..., None] + stride * np.arange(extent)
        return offsets

    def hand_over(self, group: Group) -> None:
        """Let a group of transfers use that array."""
        self.memory.hand_over(group, self.offsets().ravel(), Access.WRITE in self.access)

    def array(self) -> NDArray:
        """The array that the layout describes. All of it counts as accessed."""
        offsets = self.offsets()
        shape, strides = offsets.shape, self.layout[offsets.ndim :]
        # The write goes first: code that may do both is free to write an element, then read it.
        if Access.WRITE in self.access:
            self.memory.record_write(offsets.ravel())
        if Access.READ in self.access:
            self.memory.record_read(offsets.ravel())
        data, dtype = self.memory.data, self.memory.buffer.dtype
        view = np.lib.stride_tricks.as_strided(
            data[self.start :].view(f"u{data.itemsize}"),  # as_strided cannot keep bfloat16.
            (*shape, *data.shape[1:]),
            (*(stride * dtype.itemsize for stride in strides), *data.strides[1:]),
        )
        return NDArray(view.view(data.dtype), dtype)


def caller(call: ForeignCall, native: Native | None) -> Operation:
    """The function from the values of the arguments of `call` to whatever the callee returns."""
    if call.language is Language.PYTHON:

        def function(*args: Any) -> Any:
            return get_global_func(call.name)(*args)

    elif native is None:
        raise TargetError(
            diagnosis(
                f"the interpreter cannot run the native function '{call.name}'",
                "Build for 'llvm', or call a Python function with call_packed.",
            )
        )
    else:
        function = native(call)

    return lambda *values: function(*map(partial(_argument, call.language), call.args, values))


def result(call: ForeignCall, returned: Any) -> Any:
    """What the callee returned, as a value of the call's type. Nothing counts as zero."""
    dtype, number = call.dtype, 0 if returned is None else returned
    if dtype.lanes > 1:
        return np.broadcast_to(number, dtype.lanes).astype(dtype.numpy)
    if call.language is Language.PYTHON:
        number = returned_number(call, returned)
    return scalar(dtype, number)


def _argument(language: Language, node: Expr, value: Any) -> Any:
    if language is Language.PYTHON and isinstance(node, Address) and node.layout is not None:
        return value.array()
    if isinstance(value, Pointer):
        value.expose()
        value.memory.in_flight.check_pointer(value.start, Access.WRITE in value.access)
    if node.dtype.lanes > 1:
        return value.copy()
    return (float if node.dtype.is_float else bool if node.dtype.is_bool else int)(value)
