"""The `specialize` primitive: loop versioning, on conditions that the call decides."""

from __future__ import annotations

from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.expr import EQ, Expr, FloorMod, IntImm, Var
from tenloom.ir.index import widen_comparisons
from tenloom.ir.stmt import Block, If
from tenloom.ir.visit import substitute, substitute_block
from tenloom.lowering.interface import Interface
from tenloom.schedule.stage import Stage


def specialized(stage: Stage, loops: Block, interface: Interface) -> Block:
    """A copy of the stage's loops for each condition. Passes then simplify each by its own.

    for j in T.vectorized(n): ...    ->    if n == 16: for j in T.vectorized(16): ...
                                           else:       for j in T.vectorized(n): ...
    """
    versions = loops
    for given in reversed(stage.specializations):
        test = widen_comparisons(substitute(given, interface.sizes))
        known: dict[Var, Expr] = {}
        for part in ops.conjuncts(test):
            match part:
                case EQ(Var() as size, IntImm() as value):
                    known[size] = value
                case EQ(FloorMod(Var() as size, IntImm() as step), IntImm() as rest):
                    known.setdefault(size, size // step * step + rest)
        versions = (If(simplify(test, interface.facts), substitute_block(loops, known), versions),)
    return versions
