"""Ranges of integers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT32, INT64, UINT64
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import as_index
from tenloom.ir.stmt import ExprMap


def fits_int32(value: Expr) -> bool:
    """Whether an axis with this end is an int32 value. An index counts as the size it came from."""
    if isinstance(value, IntImm) and value.dtype not in (INT64, UINT64):
        return INT32.holds(value.value)
    return value.dtype == "index" or all(map(INT32.holds, value.dtype.limits))


class Range:
    """`extent` integers from `min` on. A negative extent is as empty as zero.

    As in TVM, `Range(begin, end)` and `Range(end)` take what Python's `range` takes.
    """

    min: Expr
    extent: Expr

    def __init__(self, begin: Any, end: Any = None) -> None:
        if end is None:
            begin, end = 0, begin
        start, _ = (as_index(x, "an end of a range") for x in (begin, end))
        if isinstance(start, IntImm) and start.value == 0:
            self.min, self.extent = ops.convert(begin), ops.convert(end)
        else:
            # One signed type that holds both, so that the extent of a backward range is negative.
            ends = ops.convert(begin), ops.convert(end)
            dtype = INT32 if all(map(fits_int32, ends)) else INT64
            self.min, last = (ops.astype(x, dtype) for x in ends)
            self.extent = ops.subtract(last, self.min)

    @staticmethod
    def from_min_extent(min_value: Any, extent: Any) -> Range:
        return Interval(ops.convert(min_value), ops.convert(extent))

    make_by_min_extent = from_min_extent

    def __iter__(self) -> Iterator[Expr]:
        return iter((self.min, self.extent))

    def map(self, change: ExprMap) -> Interval:
        return Interval(change(self.min), change(self.extent))

    def __repr__(self) -> str:
        return f"Range(min={self.min}, extent={self.extent})"


class Interval(Range):
    """A range made from its least value and its extent, which is how the compiler thinks of one."""

    def __init__(self, least: Expr, extent: Expr) -> None:
        self.min, self.extent = least, extent
