"""Questions that TVM's programs ask of expressions and statements."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom import tir
from tenloom.arith import Analyzer
from tenloom.ir import ops, structural_equal
from tenloom.ir.expr import Expr, Var
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Stmt
from tenloom.ir.support.containers import nested
from tenloom.ir.visit import ordered
from tenloom.tensor.handwritten.builder import as_block


def expr_deep_equal(lhs: Any, rhs: Any) -> bool:
    """Whether two expressions, or two statements, are written alike."""
    if isinstance(lhs, Operand | int | float) and isinstance(rhs, Operand | int | float):
        return bool(ops.convert(lhs) == ops.convert(rhs))
    return structural_equal(lhs, rhs)


def undefined_vars(node: Operand, defs: Sequence[Var] | None = None) -> list[Var]:
    """The variables of an expression, but for `defs`."""
    return ordered(ops.convert(node).free_vars - set(defs or ()))


def stmt_list(stmt: Any) -> list[Stmt]:
    """The statements of a sequence."""
    return list(nested(as_block(stmt, "what stmt_list is given")))


def detect_linear_equation(expr: Any, var_list: Sequence[Var]) -> list[Expr]:
    """Each variable's coefficient and then the rest, or nothing if `expr` is not linear in them."""
    analyzer, value = Analyzer(), ops.convert(expr)
    origin = {var: tir.const(0, var.dtype) for var in var_list}
    rest = tir.stmt_functor.substitute(value, origin)
    units = (origin | {var: tir.const(1, var.dtype)} for var in var_list)
    slopes = [tir.stmt_functor.substitute(value, unit) - rest for unit in units]
    line = sum(map(ops.multiply, slopes, var_list), rest)
    is_linear = analyzer.can_prove_equal(value, line)
    return [analyzer.simplify(x) for x in (*slopes, rest)] if is_linear else []
