"""Other names for a buffer's memory. Reading turns each access into one of the buffer itself."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.buffer import Buffer, shifted
from tenloom.ir.expr import ONE, ZERO, Expr, Load
from tenloom.ir.foreign import Address
from tenloom.tensor.handwritten.buffers import Indices, UserBuffer


class _View(UserBuffer):
    """`storage` has no memory of its own, and gives only a name, a type and a shape."""

    def __init__(self, buffer: Buffer, whole: UserBuffer) -> None:
        super().__init__(buffer, False)
        if buffer.dtype != whole.dtype:
            what = f"'{self}' is a view of '{whole}', so it must be {whole.dtype} too"
            raise DefinitionError(diagnosis(what, "Convert elements with T.reinterpret."))
        self._whole = whole

    def as_argument(self) -> Expr:
        what = f"'{self}' is a view, which outside code cannot take whole"
        raise DefinitionError(diagnosis(what, f'Pass {self}.access_ptr("rw").'))


class Reshaped(_View):
    """`T.Buffer(shape, data=A.data)`: the elements of `A`, in order, under another shape."""

    def __init__(self, buffer: Buffer, data: Any) -> None:
        if not isinstance(data, Address) or any(index is not ZERO for index in data.indices):
            what = f"the data of '{buffer.name}' must be that of a buffer, as in data=A.data"
            raise DefinitionError(diagnosis(what))
        super().__init__(buffer, UserBuffer(data.buffer))

    def element(self, indices: Indices) -> Load:
        return Load(self._whole.storage, (self.storage.element_offset(indices),))


class Part(_View):
    """`T.match_buffer(A[i, 4:8], (4,))`: a box of `A`, less any leading axes of length one."""

    def __init__(
        self, buffer: Buffer, whole: UserBuffer, starts: Sequence[Expr], lengths: Sequence[Expr]
    ) -> None:
        super().__init__(buffer, whole)
        self._starts = starts
        shape = (ONE,) * (len(lengths) - len(buffer.shape)) + buffer.shape
        gaps = (poly(a) - poly(b) for a, b in zip(shape, lengths, strict=True))
        if len(shape) > len(lengths) or any(x.constant and not x.terms for x in gaps):
            what = f"'{self}' has the shape {self.shape}, but this part of '{self._whole}' has"
            raise DefinitionError(diagnosis(f"{what} {lengths}"))

    @property
    def data(self) -> Expr:
        # TVM's is the whole buffer's pointer, which means nothing without its `elem_offset`.
        what = f"'{self}' is a part of '{self._whole}', and has no data of its own"
        raise DefinitionError(diagnosis(what, f'For outside code, use {self}.access_ptr("rw").'))

    def element(self, indices: Indices) -> Load:
        own = (ZERO,) * (len(self._starts) - len(indices)) + indices
        return self._whole.element(tuple(map(shifted, own, self._starts)))
