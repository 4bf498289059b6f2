"""Divergence analysis: what differs from one thread to the next."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tenloom.arith.poly import Poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Block, Let, Store
from tenloom.ir.visit import loaded_buffers, statements, written_buffers


def mentions(exprs: Iterable[Expr], things: set[Var | Buffer]) -> bool:
    roots = list(exprs)
    uses_variable = any(not things.isdisjoint(expr.free_vars) for expr in roots)
    return uses_variable or not things.isdisjoint(loaded_buffers(*roots))


def is_injective(index: Poly, counts: Mapping[Var, Poly], spread: float = 0) -> bool:
    """Whether `index` tells the values of these variables, as a number does its digits.

    Each takes so many values in a row. Anything from 0 to `spread` may have been added.
    """
    digits = []
    for var, count in counts.items():
        step, _ = index.linear_in(var) or (Poly(), None)
        weight = 0 if step.terms else abs(step.constant)
        digits.append((weight, math.inf if count.terms else count.constant))
    for weight, length in sorted(digits):
        if weight <= spread:
            return False
        spread += weight * (length - 1)
    return True


def dependents(body: Block, variables: Iterable[Var], private: set[Buffer]) -> set[Var | Buffer]:
    """The `variables`, and the names and `private` buffers in `body` that follow from them."""
    found: set[Var | Buffer] = set(variables)
    count = -1
    while count < len(found):
        count = len(found)
        for stmt in statements(body):
            if mentions(stmt.exprs, found):
                if isinstance(stmt, Let):
                    found.add(stmt.var)
                elif isinstance(stmt, Store) or stmt.blocks or any(x.has_load for x in stmt.exprs):
                    found |= written_buffers((stmt,)) & private
    return found
