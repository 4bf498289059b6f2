"""Helpers for shapes."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import as_index

__all__ = ["get_const_tuple"]


def get_const_tuple(in_tuple: Iterable[Any]) -> tuple[int | Expr, ...]:
    """A shape with Python ints for its constant extents. Symbolic ones stay as they are."""

    def plain(extent: Any) -> int | Expr:
        value = simplify(as_index(extent, "an extent"), Facts())
        return value.value if isinstance(value, IntImm) else ops.convert(extent)

    return tuple(map(plain, in_tuple))
