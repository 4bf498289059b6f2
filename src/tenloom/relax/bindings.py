"""The body of a graph: blocks of bindings, and a result."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.relax.expr import Expr, Var


@dataclass(frozen=True, eq=False)
class VarBinding:
    """`var = value`. The operands of `value` are variables, constants, shapes or tuples of them."""

    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class BindingBlock:
    """Bindings, in order."""

    bindings: Sequence[VarBinding]


class DataflowBlock(BindingBlock):
    """A block that keeps its `DataflowVar`s to itself."""


@dataclass(frozen=True, eq=False)
class SeqExpr:
    """A function's blocks, and then its result."""

    blocks: Sequence[BindingBlock]
    body: Expr
