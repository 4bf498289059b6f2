"""Index narrowing: on a GPU, 64-bit arithmetic takes two or more instructions."""

from __future__ import annotations

from dataclasses import replace

from tenloom.analysis.context import map_body, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import Expr, Ramp
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Block, Stmt
from tenloom.ir.visit import statements, walk


def narrow_indices(function: Function) -> Function:
    """Mark each kernel in which every index, and every step toward one, provably fits 32 bits.

    with T.kernel():                    with T.kernel(index_bits=32):
        B[256 * b + t] = 0      ->          B[256 * b + t] = 0          # If b < 2**23.
    """
    has_kernels = any(isinstance(stmt, Launch) for stmt in statements(function.body))
    return map_body(function, _host) if has_kernels else function


def _host(block: Block, facts: Facts) -> Block:
    return map_statements(block, facts, _marked)


def _marked(stmt: Stmt, facts: Facts) -> Block:
    if isinstance(stmt, Launch):
        return (replace(stmt, is_narrow=_is_narrow(stmt, facts)),)
    return (map_inside(stmt, facts, _host),)


def _is_narrow(stmt: Stmt, facts: Facts) -> bool:
    # The host works out a launch's own extents.
    verdicts = [isinstance(stmt, Launch) or all(_fits(node, facts) for node in walk(*stmt.exprs))]

    def judge(block: Block, known: Facts) -> Block:
        verdicts.append(all(verdicts) and all(_is_narrow(inner, known) for inner in block))
        return block

    map_inside(stmt, facts, judge)
    return all(verdicts)


def _fits(node: Expr, facts: Facts) -> bool:
    if isinstance(node, Ramp) and node.base.dtype == INDEX:
        value = poly(node.base) + poly(node.stride) * (node.lanes - 1)
    elif node.dtype == INDEX:
        value = poly(node)
    else:
        return node.dtype.element != INDEX or (
            len(node.operands) == 1 and node.operands[0].dtype == INDEX
        )
    least, most = INT32.limits
    return facts.proves(value - least) and facts.proves(-value + most)
