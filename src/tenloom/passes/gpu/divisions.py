"""Loop-invariant code motion, for the divisions that a GPU's compiler will not move."""

from __future__ import annotations

from dataclasses import replace

from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, FloorDiv, FloorMod, IntImm, Var
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import For, Let
from tenloom.ir.visit import expressions, map_exprs, rebuilt, rewrite, statements, walk


def hoist_divisions(launch: Launch) -> Launch:
    """Divide by a size once, at the top of a kernel, if a loop would do the same at every step.

    for k in range(n):                       row = block // m
        if k + 2 < n:                  ->    for k in range(n):
            fetch(A[block // m, k + 2])          if k + 2 < n: fetch(A[row, k + 2])

    Each is some twenty instructions, and under a condition it would stay where it is. It runs after
    indices are narrowed, because a name hides its value's range.
    """
    inside = list(statements(launch.body))
    varying = {stmt.var for stmt in inside if isinstance(stmt, For | Let)}
    repeated = expressions(tuple(stmt for stmt in inside if isinstance(stmt, For)))
    done: dict[Expr, Expr] = {}
    names: dict[Expr, Var] = {}
    for node in walk(*repeated):
        done[node] = new = rebuilt(node, [done[x] for x in node.operands])
        if _divides_by_a_size(node) and node.free_vars.isdisjoint(varying):
            done[node] = names.setdefault(new, Var("part"))
    if not names:
        return launch
    body = map_exprs(launch.body, lambda x: rewrite(x, lambda node: names.get(node, node)))
    return replace(launch, body=(*map(Let, names.values(), names), *body))


def _divides_by_a_size(node: Expr) -> bool:
    is_division = isinstance(node, FloorDiv | FloorMod) and not isinstance(node.b, IntImm)
    return is_division and node.dtype == INDEX and not node.has_load
