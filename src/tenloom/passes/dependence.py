"""What differs from one thread to the next."""

from __future__ import annotations

from collections.abc import Iterable

from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Var
from tenloom.ir.stmt import Block, Let, Store
from tenloom.ir.visit import loaded_buffers, statements, written_buffers


def mentions(exprs: Iterable[Expr], things: set[Var | Buffer]) -> bool:
    roots = list(exprs)
    uses_variable = any(not things.isdisjoint(expr.free_vars) for expr in roots)
    return uses_variable or not things.isdisjoint(loaded_buffers(*roots))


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
