"""The block form: statements for one element, at axes that are bound to the loops around them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tenloom.ir.expr import TRUE, Expr, Var
from tenloom.ir.stmt import Block, ExprMap, Stmt


@dataclass(frozen=True, eq=False)
class BlockAxis:
    """The index `var` is `value`, which runs from `start` up to `stop` as the loops go round."""

    var: Var
    start: Expr
    stop: Expr
    value: Expr
    is_reduction: bool

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return self.start, self.stop, self.value


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class NamedBlock(Stmt):
    """`T.block`: run `body` if `where` holds, with the `axes` bound in order.

    `init` runs once for each element, before its first term, and also if it has none. An `identity`
    is a promise that `body` is an associative, commutative step which these values do not affect.
    What a block reads and writes is not stored, since its statements say that.
    """

    name: str
    axes: tuple[BlockAxis, ...]
    body: Block
    init: Block = ()
    where: Expr = TRUE
    identity: tuple[Expr, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    tag: str = ""

    @property
    def exprs(self) -> tuple[Expr, ...]:
        return *(x for axis in self.axes for x in axis.exprs), self.where, *self.identity

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.init, self.body

    def map_exprs(self, change: ExprMap) -> Stmt:
        axes = tuple(
            replace(x, start=change(x.start), stop=change(x.stop), value=change(x.value))
            for x in self.axes
        )
        identity = tuple(map(change, self.identity))
        return replace(self, axes=axes, where=change(self.where), identity=identity)

    def map_blocks(self, change: Callable[[Block], Block]) -> Stmt:
        return replace(self, init=change(self.init), body=change(self.body))
