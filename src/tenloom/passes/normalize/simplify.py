"""Simplification of statements."""

from __future__ import annotations

from tenloom.analysis.context import calls_out, map_body, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.ir.expr import FALSE, LT, TRUE, Max, Min
from tenloom.ir.function import Function
from tenloom.ir.stmt import Block, Check, Evaluate, For, If, Stmt
from tenloom.ir.visit import substitute_block
from tenloom.passes.memory.accesses import spliceable


def simplify_function(function: Function) -> Function:
    """Simplify each expression under the loops and branches around it, and drop what never runs.

    for o in range(3, 4):
        for i in range(min(8, 30 - 8 * o)):    ->    for i in range(6):
            A[8 * o + i] = 0                             A[i + 24] = 0
    """
    return map_body(function, simplify_block)


def simplify_block(block: Block, facts: Facts) -> Block:
    return () if facts.contradictory else map_statements(block, facts, _statement)


def _statement(stmt: Stmt, facts: Facts) -> Block:
    stmt = stmt.map_exprs(lambda expr: simplify(expr, facts))
    match stmt:
        case Check(condition) if condition is TRUE:
            return ()
        case Evaluate(value) if not calls_out(value):
            return ()
        case If(condition, then, otherwise) if condition is TRUE or condition is FALSE:
            return simplify_block(spliceable(then if condition is TRUE else otherwise), facts)
        case For(var, start, stop, body) if _runs_at_most_once(stmt, facts):
            return _statement(If(LT(start, stop), substitute_block(body, {var: start})), facts)
    stmt = map_inside(stmt, facts, simplify_block)
    return () if isinstance(stmt, For | If) and not any(stmt.blocks) else (stmt,)


def _runs_at_most_once(loop: For, facts: Facts) -> bool:
    # Spreading a choice or a load through the body would hide more than the loop does.
    start = poly(loop.start)
    is_plain = not any(atom.has_load or isinstance(atom, Min | Max) for atom in start.atoms)
    return is_plain and facts.most(poly(loop.stop) - start) <= 1
