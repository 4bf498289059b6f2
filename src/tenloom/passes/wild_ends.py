"""Loop ends in 64-bit data, which could make index arithmetic wrap and slip past a range check."""

from __future__ import annotations

from collections.abc import Iterator

from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir.expr import Expr, IntImm, Load
from tenloom.ir.stmt import For

_LIMIT = 1 << 60  # No array is as long, and a few such values add up safely.


def limits_on_ends(loop: For) -> Iterator[tuple[Load, Expr]]:
    """Each load that the loop's ends use, with a condition that keeps it within the limit.

    A value that `min` caps may be as large as it likes, so a type's maximum can mean "all".
    """
    # Each expression comes with the directions in which it may go to any length.
    is_length = loop.start is e.ZERO and isinstance(loop.stop, e.Cast)
    pending = [(end, frozenset([-1] if is_length else [])) for end in loop.exprs if end.has_load]
    for expr, free in pending:
        value = poly(expr)
        for atom in filter(lambda atom: atom.has_load, value.atoms):
            factor = value.split(atom)[0]
            is_unit = not factor.terms and abs(factor.constant) == 1
            ways = frozenset(way * factor.constant for way in free if is_unit)
            match atom:
                case e.Cast(_, Load(buffer) as load) if buffer.dtype.bits == 64:
                    if 1 not in ways:
                        yield load, e.LE(load, IntImm(load.dtype, _LIMIT))
                    if -1 not in ways and load.dtype.is_signed:
                        yield load, e.LE(IntImm(load.dtype, -_LIMIT), load)
                case e.Min() | e.Max():
                    capped = ways | {1 if isinstance(atom, e.Min) else -1}
                    pending += [(operand, capped) for operand in atom.operands]
                case e.FloorDiv(dividend, _):
                    pending.append((dividend, frozenset()))
