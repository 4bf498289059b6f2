"""Which accesses can move several lanes at once."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.codegen.c.lanes import offset
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, DType
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.stmt import Block, Let, Store
from tenloom.ir.visit import choice, statements, walk

_WIDEST = 16  # Bytes, and so the most lanes too.


@dataclass(frozen=True, eq=False)
class WideAccess:
    """Adjacent scalars of a buffer from the offset `start`, to be moved one `piece` at a time."""

    buffer: Buffer
    start: Expr
    piece: DType


class Vectors:
    """The accesses of one kernel to `memories`, which are outside the thread."""

    def __init__(self, body: Block, memories: set[Buffer], must_be_aligned: bool) -> None:
        self._memories = memories
        self._must_be_aligned = must_be_aligned
        self._factors: dict[Var, int] = {}
        # Sibling blocks may bind one variable to different values.
        for stmt in statements(body):
            if isinstance(var := getattr(stmt, "var", None), Var) and var.dtype == INDEX:
                factor = self._factor(stmt.value) if isinstance(stmt, Let) else 1
                self._factors[var] = min(factor, self._factors.get(var, _WIDEST))

    def wide(self, access: e.Load | Store) -> WideAccess | None:
        buffer = access.buffer
        dtype = access.dtype if isinstance(access, e.Load) else access.value.dtype
        is_stored_as_held = dtype.element not in ("bool", "index", "handle")
        if access.mask is not None or buffer not in self._memories or not is_stored_as_held:
            return None
        first = buffer.offset(access.indices)
        if isinstance(first, e.Ramp) and first.stride is ONE:
            first = first.base
        if dtype.lanes == 1 or first.dtype.lanes > 1:
            return None
        start = offset(buffer, first, ZERO, buffer.dtype)
        lanes = min(_lowest_bit(dtype.lanes), _WIDEST // dtype.element.itemsize)
        if self._must_be_aligned:
            lanes = min(lanes, self._factor(start))
        return WideAccess(buffer, start, dtype.with_lanes(lanes)) if lanes > 1 else None

    def wide_loads(self, expr: Expr) -> dict[Expr, WideAccess]:
        """Those that evaluating `expr` is certain to make."""
        certain = walk(expr, enter=lambda x: x.has_load and x.dtype.lanes > 1 and not choice(x))
        return {x: wide for x in certain if isinstance(x, e.Load) and (wide := self.wide(x))}

    def _factor(self, index: Expr) -> int:
        """A power of two that divides `index`."""
        factors: dict[Expr, int] = {}
        for node in walk(index, enter=lambda node: node.dtype == INDEX):
            match node:
                case Var():
                    factor = self._factors.get(node, 1)
                case IntImm(_, value):
                    factor = _lowest_bit(value)
                case e.Mul(a, b):
                    factor = min(factors[a] * factors[b], _WIDEST)
                case e.Add() | e.Sub() | e.Min() | e.Max() | e.Mod() | e.FloorMod() | e.Select():
                    factor = min(factors[x] for x in node.operands[-2:])
                case _:
                    factor = 1
            factors[node] = factor
        return factors[index]


def _lowest_bit(value: int) -> int:
    return min(value & -value or _WIDEST, _WIDEST)
