"""Helpers for shapes and for hand-written schedules."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.schedule.schedule import Schedule
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Operation
from tenloom.topi import shapes, tag

__all__ = [
    "equal_const_int",
    "get_const_int",
    "get_const_tuple",
    "prod",
    "ravel_index",
    "simplify",
    "traverse_inline",
    "unravel_index",
]


def simplify(expr: Any) -> Any:
    """An integer expression in its simplest form, which for a constant is a Python int."""
    return shapes.tidy(expr)


def get_const_int(expr: Any) -> int:
    """The value of a constant integer expression."""
    return shapes.as_int(simplify(expr), "the argument of get_const_int")


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[int | Expr, ...]:
    """A shape with Python ints for its constant extents. Symbolic ones stay as they are."""
    pairs = [(extent, simplify(extent)) for extent in in_tuple]
    return tuple(value if isinstance(value, int) else extent for extent, value in pairs)


def equal_const_int(expr: Any, value: int) -> bool:
    """Whether `expr` is the constant `value`."""
    return bool(simplify(expr) == value)


def prod(x: Iterable[Any]) -> Any:
    """The product of some extents."""
    return simplify(shapes.volume(x))


def ravel_index(indices: Iterable[Any], shape: Iterable[Any]) -> Any:
    """The position of an element in row-major order."""
    extents = list(shape)
    return shapes.ravel(shapes.one_each(indices, len(extents), "the indices"), extents)


def unravel_index(idx: Any, shape: Iterable[Any]) -> list[Expr]:
    """The indices of the element at a position in row-major order."""
    return shapes.unravel(as_index(idx), list(shape))


def traverse_inline(s: Schedule, final_op: Operation, callback: Callable[[Operation], Any]) -> None:
    """Inline the injective stages that lead to `final_op`, back to the first that are not.

    `callback` gets the operation of each stage on the way, producers first.
    """

    def producers(op: Operation) -> list[Operation]:
        inputs = op.input_tensors if tag.is_injective(op.tag) else ()
        return [x.op for x in inputs if isinstance(x.op, ComputeOp)]

    for op in producers_first([final_op], producers):
        if tag.is_injective(op.tag) and op not in s.outputs:
            s[op].compute_inline()
        callback(op)
