"""Running PTX instructions lane by lane, from their records."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from tenloom.errors import BoundsError, diagnosis
from tenloom.interp.gpu import Meeting, Running
from tenloom.interp.memory import Array, Memory
from tenloom.ir.dtype import as_dtype
from tenloom.target.instructions import (
    BANK_ROWS,
    ROW_BYTES,
    WARP,
    CopyAsync,
    Fragment,
    Instruction,
    LoadMatrices,
    MatrixMultiply,
)


class Element(NamedTuple):
    """The value of an address among an instruction's operands."""

    memory: Memory
    offset: int

    def span(self, size: int, instruction: Instruction) -> Array:
        """The offsets of so many bytes from here, which the hardware needs to be aligned."""
        buffer = self.memory.buffer
        if self.offset * buffer.dtype.itemsize % size:
            what = f"{instruction.opcode} is given element {self.offset} of '{buffer.name}'"
            raise BoundsError(diagnosis(what, f"It needs an address aligned to {size} bytes."))
        return np.arange(self.offset, self.offset + size // buffer.dtype.itemsize)


def runner(instruction: Instruction) -> Callable[..., Running]:
    """What one lane does with its operands, at one place in a program."""
    match instruction:
        case MatrixMultiply():
            exchange = partial(_multiplied, instruction)
            return partial(_multiply, Meeting(opcode=instruction.opcode, exchange=exchange))
        case LoadMatrices():
            exchange = partial(_dealt, instruction)
            return partial(
                _load, instruction, Meeting(opcode=instruction.opcode, exchange=exchange)
            )
        case CopyAsync():
            return partial(_copy, instruction)
    return _group


@cache
def _places(fragment: Fragment, rows: int, count: int) -> tuple[Array, Array]:
    """The row and the column of each lane's `count` elements."""
    return fragment.element(np.arange(WARP)[:, None], np.arange(count), rows)


def _gathered(fragment: Fragment, rows: int, held: Array) -> Array:
    """The matrix of which each lane holds one row of `held`."""
    matrix = np.empty((rows, held.size // rows), np.float64)
    matrix[_places(fragment, rows, held.shape[1])] = held.astype(np.float64)
    return matrix


def _multiply(meeting: Meeting, *operands: Any) -> Running:
    totals = [x for x in operands if isinstance(x, Element)]
    sums = yield meeting, ([memory.load(at) for memory, at in totals], operands[len(totals) :])
    for (memory, at), value in zip(totals, sums, strict=True):
        memory.store(at, value)


def _multiplied(instruction: MatrixMultiply, offers: Sequence[Any]) -> Array:
    """Products are exact, and the hardware does not say how it rounds their sum."""
    (rows, columns, depth), fragment = instruction.shape, instruction.factors
    a_type, b_type, total_type = (as_dtype(x).numpy for x in instruction.dtypes)
    totals, words = zip(*offers, strict=True)
    packed, count = np.array(words, np.uint32), rows * depth // (WARP * fragment.run)
    a = _gathered(fragment, rows, packed[:, :count].copy().view(a_type))
    b = _gathered(fragment, columns, packed[:, count:].copy().view(b_type))
    sums = (
        np.array(totals, np.float64) + (a @ b.T)[_places(instruction.totals, rows, len(totals[0]))]
    )
    exact: Array = sums if total_type.kind == "f" else sums.astype(np.int64)
    return exact.astype(total_type)


def _load(instruction: LoadMatrices, meeting: Meeting, *operands: Element) -> Running:
    *results, source = operands
    row = source.memory.load_lanes(source.span(ROW_BYTES, instruction))
    words = yield meeting, (source, row)
    for (memory, at), word in zip(results, words, strict=True):
        memory.store(at, word)


def _dealt(instruction: LoadMatrices, offers: Sequence[tuple[Element, Array]]) -> Array:
    sources, rows = zip(*offers, strict=True)
    for first in range(0, WARP, BANK_ROWS):
        _count_conflicts(sources[first : first + BANK_ROWS])
    matrices = np.array(rows).view(np.uint16).reshape(-1, BANK_ROWS, BANK_ROWS)
    if instruction.transposes:
        matrices = matrices.transpose(0, 2, 1)
    halves = matrices[:, *_places(instruction.fragment, BANK_ROWS, instruction.fragment.run)]
    return np.ascontiguousarray(halves).view(np.uint32)[..., 0].T


def _count_conflicts(rows: Sequence[Element]) -> None:
    """The rows of a matrix are read in one cycle, and one more for each that shares its banks."""
    memory = rows[0].memory
    pieces = {row.offset * memory.buffer.dtype.itemsize // ROW_BYTES for row in rows}
    busiest = max(Counter(piece % BANK_ROWS for piece in pieces).values())
    memory.stats.bank_conflicts[memory.buffer.name] += busiest - 1


def _group(*operands: Any) -> Running:
    """The `Async` or the `Wait` around a commit or a wait says the same, and is what is checked."""
    yield from ()


def _copy(instruction: CopyAsync, target: Element, source: Element, read: int) -> Running:
    places, dtype = target.span(instruction.size, instruction), target.memory.buffer.dtype
    values, count = np.zeros(len(places), dtype.numpy), read // dtype.itemsize
    if count:
        values[:count] = source.memory.load_lanes(
            source.span(instruction.size, instruction)[:count]
        )
    target.memory.store_lanes(places, values)
    yield from ()
