"""Visiting and rewriting statements, as a user's pass does.

Wherever one is taken, a statement may also be a block, what a builder made, or an expression.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops, visit
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Block, Stmt
from tenloom.ir.support.containers import StmtSeq
from tenloom.tensor.handwritten.builder import as_block

__all__ = ["ir_transform", "post_order_visit", "pre_order_visit", "substitute"]

Change = Callable[[Any], Any] | None

# What TVM calls the nodes that have another name here.
_TVM_NAMES = {
    "AxisVar": "Var",
    "Check": "AssertStmt",
    "ForeignCall": "Call",
    "If": "IfThenElse",
    "Let": "LetStmt",
    "Load": "BufferLoad",
    "Read": "ProducerLoad",
    "Store": "BufferStore",
}


def post_order_visit(stmt: Any, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each statement and expression, after those inside it."""

    def visitor(node: Any) -> None:
        fvisit(node)

    ir_transform(stmt, None, visitor)


def pre_order_visit(stmt: Any, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` on each statement and expression, and on those inside it if it returns true."""
    ir_transform(stmt, lambda node: None if fvisit(node) else node, None)


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    """An expression or a statement, with values in place of variables."""
    values: dict[Var, Expr] = {}
    for key, value in vmap.items():
        if not isinstance(var := ops.convert(key), Var):
            raise DefinitionError(diagnosis(f"cannot substitute for '{var}', which is no variable"))
        values[var] = as_index(value) if var.dtype == INDEX else ops.convert(value)
    if isinstance(node, Operand):
        return visit.substitute(node.as_expr(), values)
    return _like(node, visit.substitute_block(as_block(node, "what is substituted in"), values))


def ir_transform(
    stmt: Any, preorder: Change, postorder: Change, only_enable: Sequence[str] | None = None
) -> Any:
    """Replace each node by what `preorder` gives for it, or else by what `postorder` gives.

    `postorder` sees a node once those inside it are replaced. None keeps a node. `only_enable`
    names the kinds of node to call them on, as in `["tir.For"]`.
    """
    rewriter = _Rewriter(preorder, postorder, only_enable)
    if isinstance(stmt, Operand):
        return rewriter.expr(stmt.as_expr())
    return _like(stmt, rewriter.block(as_block(stmt, "what is visited")))


def _like(given: Any, block: Block) -> Any:
    return block[0] if len(block) == 1 and not isinstance(given, tuple) else StmtSeq(block)


class _Rewriter:
    def __init__(self, before: Change, after: Change, kinds: Sequence[str] | None) -> None:
        self._before, self._after = before, after
        self._kinds = {str(kind).removeprefix("tir.") for kind in kinds or ()}

    def _call(self, change: Change, node: Expr | Stmt) -> Any:
        name = type(node).__name__
        is_enabled = not self._kinds or not self._kinds.isdisjoint({name, _TVM_NAMES.get(name)})
        return change(node) if change and is_enabled else None

    def block(self, block: Block) -> Block:
        return StmtSeq(new for stmt in block for new in self._statement(stmt))

    def _statement(self, stmt: Stmt) -> Block:
        result = self._call(self._before, stmt)
        if result is None:
            new = stmt.map_exprs(self.expr).map_blocks(self.block)
            # A pass may look for the very nodes that it collected earlier.
            is_same = (new.exprs, new.blocks) == (stmt.exprs, stmt.blocks)
            stmt = stmt if is_same else new
            result = self._call(self._after, stmt)
        return (stmt,) if result is None else as_block(result, "what replaces a statement")

    def expr(self, root: Expr) -> Expr:
        done: dict[Expr, Expr] = {}

        def replace(node: Expr, result: Any) -> None:
            if result is not None:
                done[node] = as_index(result) if node.dtype == INDEX else ops.convert(result)

        def enter(node: Expr) -> bool:
            replace(node, self._call(self._before, node))
            return node not in done

        for node in visit.walk(root, enter=enter):
            done[node] = visit.rebuilt(node, [done[x] for x in node.operands])
            replace(node, self._call(self._after, done[node]))
        return done[root]
