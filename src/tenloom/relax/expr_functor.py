"""Base classes for a user's own passes."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any, TypeVar

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import IRModule
from tenloom.relax.bindings import DataflowBlock, VarBinding
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import (
    Call,
    Constant,
    DataflowVar,
    Expr,
    ShapeExpr,
    Tuple,
    TupleGetItem,
    Var,
    as_operand,
    as_value,
)
from tenloom.relax.function import Function
from tenloom.relax.rewriting import follow_sizes, mapped, on_operands

__all__ = ["PyExprMutator", "PyExprVisitor", "mutator", "visitor"]

Class = TypeVar("Class", bound=type)

_METHODS: dict[type, str] = {
    Call: "visit_call_",
    Constant: "visit_constant_",
    DataflowVar: "visit_dataflow_var_",
    Function: "visit_function_",
    GlobalVar: "visit_global_var_",
    ShapeExpr: "visit_shape_expr_",
    Tuple: "visit_tuple_",
    TupleGetItem: "visit_tuple_getitem_",
    Var: "visit_var_",
}


def visitor(cls: Class) -> Class:
    """TVM needs this decorator. Here a subclass works without it."""
    return cls


mutator = visitor


class PyExprVisitor:
    """Goes through a function. Override `visit_call_`, `visit_var_` and their kin."""

    def visit_expr(self, expr: Any) -> Any:
        """Visit a function or a value, by the method for its kind."""
        if type(expr) not in _METHODS:
            kind = f"{type(expr).__module__}.{type(expr).__name__}"
            what = f"visit_expr takes a relax.Function or one of its values, but got a {kind}"
            raise ArgumentError(diagnosis(what))
        return getattr(self, _METHODS[type(expr)])(expr)

    def visit_function_(self, op: Function) -> Any:
        for binding in op.bindings:
            self.visit_var_binding_(binding)
        self.visit_expr(op.body.body)

    def visit_var_binding_(self, binding: VarBinding) -> None:
        self.visit_expr(binding.value)

    def _visit_operands(self, op: Expr) -> Any:
        """Visit each operand."""
        for operand in op.operands:
            self.visit_expr(operand)

    visit_call_ = visit_tuple_ = visit_tuple_getitem_ = visit_constant_ = _visit_operands
    visit_var_ = visit_global_var_ = visit_shape_expr_ = _visit_operands

    def visit_dataflow_var_(self, op: DataflowVar) -> Any:
        return self.visit_var_(op)


class PyExprMutator(PyExprVisitor):
    """Rebuilds a function from what its methods return. They may emit through `builder_`."""

    def __init__(self, mod: IRModule | None = None) -> None:
        self.builder_ = BlockBuilder(mod)
        self._new_vars: dict[Expr, Expr] = {}
        self._new_sizes: dict[tir.Var, tir.Expr] = {}

    def visit_function_(self, op: Function) -> Function:
        self._new_sizes = {}
        with self.builder_.drafting(op.params, op.attrs) as made:
            for block in op.body.blocks:
                is_dataflow = isinstance(block, DataflowBlock)
                with self.builder_.dataflow() if is_dataflow else nullcontext():
                    for binding in block.bindings:
                        self.visit_var_binding_(binding)
            self.builder_.emit_func_output(self.visit_expr(self._resized(op.body.body)))
        return made[0]

    def visit_var_binding_(self, binding: VarBinding) -> None:
        var, value = binding.var, self.visit_expr(self._resized(binding.value))
        emit = self.builder_.emit if isinstance(var, DataflowVar) else self.builder_.emit_output
        self._new_vars[var] = emit(self._current(as_value(value)), var.name_hint)
        follow_sizes(binding.value, self._new_vars[var], self._new_sizes)

    def _resized(self, value: Expr) -> Expr:
        """A call that was made anew defines other sizes, which those after it must use."""
        return mapped(value, self._new_vars, self._new_sizes) if self._new_sizes else value

    def visit_expr_post_order(self, expr: Expr) -> Any:
        """`expr`, on what visiting its operands gives."""
        return on_operands(expr, [as_operand(self.visit_expr(x)) for x in expr.operands])

    visit_call_ = visit_tuple_ = visit_tuple_getitem_ = visit_constant_ = visit_expr_post_order  # type: ignore[assignment]
    visit_global_var_ = visit_shape_expr_ = visit_expr_post_order  # type: ignore[assignment]

    def visit_var_(self, op: Expr) -> Any:
        return self._new_vars.get(op, op)

    def lookup_binding(self, var: Var) -> Expr | None:
        """The value that a variable of the new function, or of the old one, now has."""
        return self.builder_.lookup_binding(self.visit_var_(var))

    def _current(self, value: Expr) -> Expr:
        """A method may return a node that it has not visited, which holds the old variables."""
        operands = list(map(self._current, value.operands))
        return self._new_vars.get(value, on_operands(value, operands))
