"""Index overflow checks: 64-bit data could make an index wrap and slip past a range check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT64, UINT64
from tenloom.ir.expr import Expr, IntImm, Load, Var
from tenloom.ir.index import INDEX_LIMIT
from tenloom.ir.stmt import Allocate, For

Ways = frozenset[int]  # The directions, 1 and -1, in which a value may go to any length.


def limits_on_ends(stmt: For | Allocate, facts: Facts) -> Iterator[tuple[Expr, Expr]]:
    """Each load or scalar in a loop's ends or a buffer's shape, with a condition that limits it.

    A value that `min` caps may be as large as it likes, so a type's maximum can mean "all". So may
    a scalar to which nothing is added, and one that is the step of a loop, as a split's factor is.
    """
    is_length = isinstance(stmt, For) and stmt.start is e.ZERO and isinstance(stmt.stop, e.Cast)
    ends = list(map(poly, stmt.exprs if isinstance(stmt, For) else stmt.buffer.shape))
    for data, _, free in _uses(ends, frozenset([-1] if is_length else [])):
        if isinstance(data, Load):
            yield from ((data, limit) for limit in _limits(data, free, facts))
    for data, factor, free in _uses(ends, frozenset([-1, 1])):
        if isinstance(data, Var) and not factor.terms:
            yield from ((data, limit) for limit in _limits(data, free, facts))


def limits_on(value: Poly, facts: Facts) -> list[Expr]:
    """Conditions under which `value` does not wrap."""
    uses = _uses([value], frozenset())
    limits = [limit for data, _, free in uses for limit in _limits(data, free, facts)]
    return [*limits, *limits_on_products(value, facts)]


def limits_on_products(value: Poly, facts: Facts) -> Iterator[Expr]:
    """Conditions under which no multiple of a load wraps, perhaps all the way back into range."""
    for data, factor, _ in _uses([value], frozenset()):
        size = rules.maximum([factor, -factor, Poly(1)], facts)
        if data.has_load and size.expr is not e.ONE:
            most = rules.floordiv(Poly(INDEX_LIMIT), size, facts)
            yield e.LE(data, ops.astype(most.expr, data.dtype))
            if data.dtype.is_signed:
                yield e.LE(ops.astype((-most).expr, data.dtype), data)


def _limits(data: Expr, free: Ways, facts: Facts) -> Iterator[Expr]:
    # The upper half of uint64 turns into negative indices.
    may_be_negative = not facts.proves(poly(e.Cast(INDEX, data)))
    if 1 not in free or (may_be_negative and data.dtype.is_unsigned):
        yield e.LE(data, IntImm(data.dtype, INDEX_LIMIT))
    if -1 not in free and may_be_negative and data.dtype.is_signed:
        yield e.LE(IntImm(data.dtype, -INDEX_LIMIT), data)


def _uses(values: Iterable[Poly], outermost: Ways) -> Iterator[tuple[Expr, Poly, Ways]]:
    """The 64-bit data in `values`, each with what it is multiplied by, and how far it may go."""
    pending = [(value, outermost) for value in values]
    for value, free in pending:
        for atom in value.atoms:
            factor, rest = value.split(atom)
            is_unit = not factor.terms and abs(factor.constant) == 1
            # A type's last value can only have something taken from it.
            ways = frozenset(w * factor.constant for w in free if is_unit and not _adds(rest * w))
            match atom:
                case e.Cast(_, data) if data.dtype in (INT64, UINT64):
                    yield data, factor, ways
                case e.Min() | e.Max():
                    capped = ways | {1 if isinstance(atom, e.Min) else -1}
                    pending += [(poly(operand), capped) for operand in atom.operands]
                case e.FloorDiv(dividend, _):
                    pending.append((poly(dividend), frozenset()))


def _adds(rest: Poly) -> bool:
    return rest.constant > 0 or any(weight > 0 for weight in rest.terms.values())
