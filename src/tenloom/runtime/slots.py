"""Slots: the 64-bit words in which values cross between Python and machine code.

An integer is extended to 64 bits, and a float of any width is stored as a double.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable

from tenloom.ir.dtype import INT64, DType
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Check

FAILURE_SLOTS = 1 + Check.MAX_VALUES  # The reason, and what its message shows.
ALLOCATION_FAILED = -1
CALLBACK_RAISED = -2


def to_slot(value: float, dtype: DType) -> int:
    """The word that holds `value`, as a signed integer."""
    if dtype.is_float:
        return int(struct.unpack("q", struct.pack("d", float(value)))[0])
    return int(value != 0) if dtype.is_bool else INT64.wrap(int(value))


def from_slot(word: int, dtype: DType) -> float:
    """The value that a word holds."""
    if dtype.is_float:
        return float(struct.unpack("d", struct.pack("q", word))[0])
    return bool(word) if dtype.is_bool else dtype.wrap(word)


def failure_text(check: Check, words: Iterable[int]) -> str:
    """The message of a check, given the values of the expressions in it."""
    values = iter(words)
    return "".join(
        str(part.dtype.wrap(next(values))) if isinstance(part, Expr) else part
        for part in check.message
    )
