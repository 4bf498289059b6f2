"""Swizzling: a column of a tile is spread over the banks of shared memory, with no padding."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.foreign import Address, ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.visit import expressions, has_load, walk
from tenloom.passes.memory.accesses import Indices, map_accesses
from tenloom.target.instructions import BANK_ROWS, ROW_BYTES


def swizzle(function: Function, buffers: Mapping[Buffer, str]) -> Function:
    """Rotate the 16-byte pieces of each row, so that no 8 rows have a piece in the same banks.

    A[i, 8 * p + j]    ->    A[i, 8 * ((p + i) % 8) + j]        # With rows of 64 float16.

    A piece stays whole, so vectors, `cp.async` and `ldmatrix` still move it in one access.
    `buffers` has the line that asked for each.
    """
    if not buffers:
        return function

    def refusal(buffer: Buffer, why: str) -> ScheduleError:
        return ScheduleError(
            diagnosis(f"cannot swizzle '{buffer.name}'", why, line=buffers[buffer])
        )

    def moved(buffer: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
        if buffer not in buffers:
            return buffer, indices
        piece = max(1, ROW_BYTES // buffer.dtype.itemsize)
        pitch = poly(buffer.element_strides[-2]).expr if len(buffer.shape) > 1 else None
        if not isinstance(pitch, IntImm) or pitch.value % piece:
            why = f"It needs rows of a multiple of {piece} elements, but is {list(buffer.shape)}."
            raise refusal(buffer, why)
        if any(index.dtype.lanes > 1 for index in indices):
            raise refusal(buffer, "Hand-written code moves vectors of it.")
        if len(indices) == 1:  # Barriers are placed by comparing the indices of whole slots.
            steps = zip(
                buffer.element_strides, (buffer.size, *buffer.element_strides), strict=False
            )
            indices = tuple(indices[0] % outer // own for own, outer in steps)
        return buffer, (
            *indices[:-1],
            _rotated(indices[-1], indices[-2], piece, pitch.value // piece),
        )

    for call in walk(*expressions(function.body), enter=has_load):
        if isinstance(call, ForeignCall) and call.language is not Language.PTX:
            for x in walk(call):
                if isinstance(x, Address) and x.buffer in buffers:
                    raise refusal(x.buffer, f"'{call.name}' is given its address.")
    return replace(function, body=map_accesses(function.body, moved))


def _rotated(position: Expr, row: Expr, piece: int, pieces: int) -> Expr:
    """Rows of so many `pieces` start in the same banks every few, and only those need differ."""
    group = math.gcd(pieces, BANK_ROWS)
    own = position // piece
    turned = own // group * group + (own + row // (BANK_ROWS // group)) % group
    return turned * piece + position % piece
