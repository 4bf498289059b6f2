"""The prover and the simplifier for a user's expressions, behind TVM's interface."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT32, INT64, DType
from tenloom.ir.expr import TRUE, Expr, SizeVar, Var
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.numerics.fold import fold
from tenloom.ir.ranges import Range
from tenloom.ir.visit import ordered, rewrite, substitute, walk


@dataclass(frozen=True)
class ConstIntBound:
    """The least and the greatest value of an integer. An end that is not known is an `_INF`."""

    min_value: int
    max_value: int

    POS_INF = (1 << 63) - 1
    NEG_INF = -POS_INF


class Analyzer:
    """Simplifies and proves, given what is known of some variables.

    As in an index, arithmetic on signed integers of 32 and 64 bits is assumed not to overflow.
    """

    def __init__(self) -> None:
        self._known: list[Expr] = []
        self._values: dict[Var, Expr] = {}

    def bind(self, var: Any, expr: Any) -> None:
        """Give a variable a value, or a `Range` that it is in."""
        name = _variable(var)
        if isinstance(expr, Range):
            self._known += ops.less_equal(expr.min, name), ops.less(name, expr.min + expr.extent)
        else:
            self._values[name] = substitute(ops.convert(expr), self._values)

    def update(self, var: Any, info: ConstIntBound, override: bool = False) -> None:
        """Give a variable constant bounds. With `override`, forget what was known of it."""
        name = _variable(var)
        if override:
            self._known = [x for x in self._known if name not in x.free_vars]
        if info.min_value > info.NEG_INF:
            self._known.append(ops.less_equal(info.min_value, name))
        if info.max_value < info.POS_INF:
            self._known.append(ops.less_equal(name, info.max_value))

    @contextmanager
    def constraint_scope(self, constraint: Any) -> Iterator[None]:
        """A block in which the condition is taken to hold."""
        condition = ops.as_condition(constraint)
        self._known.append(condition)
        try:
            yield
        finally:
            self._known.remove(condition)

    def simplify(self, expr: Any, steps: int = 2) -> Expr:
        """An equal expression, in normal form. One step always gets there."""
        value = ops.convert(expr)
        kinds = {var.dtype for var in value.free_vars} | {value.dtype}
        dtype = INDEX if INDEX in kinds else INT64 if INT64 in kinds else INT32
        return ops.astype(_narrowed(self._simplified(value)[0], dtype), value.dtype)

    canonical_simplify = rewrite_simplify = simplify

    def can_prove(self, expr: Any, strength: object = None) -> bool:
        """Whether the condition is sure to hold. False does not say that it fails."""
        return self._simplified(ops.as_condition(expr))[0] is TRUE

    def can_prove_equal(self, lhs: Any, rhs: Any) -> bool:
        """Whether two expressions are sure to have one value."""
        a, b = ops.promote(lhs, rhs)
        return self._simplified(a)[0] is self._simplified(b)[0] or self.can_prove(ops.equal(a, b))

    def const_int_bound(self, expr: Any) -> ConstIntBound:
        """Constants that an integer lies between."""
        value, facts = self._simplified(as_index(expr, "what const_int_bound bounds"))
        least, most = facts.least(poly(value)), facts.most(poly(value))
        return ConstIntBound(
            ConstIntBound.NEG_INF if math.isinf(least) else int(least),
            ConstIntBound.POS_INF if math.isinf(most) else int(most),
        )

    def _simplified(self, value: Expr) -> tuple[Expr, Facts]:
        value, *known = (substitute(x, self._values) for x in (value, *self._known))
        value, *known = (rewrite(x, _in_indices) for x in (value, *known))
        variables = ordered(value.free_vars.union(*(x.free_vars for x in known)))
        known += [ops.less_equal(0, var) for var in variables if isinstance(var, SizeVar)]
        facts = Facts().assuming(widen_comparisons(ops.all_of(*known)))
        is_index = value.dtype in (INT32, INT64)
        return simplify(as_index(value) if is_index else widen_comparisons(value), facts), facts


def _in_indices(node: Expr) -> Expr:
    """Where a user's integer met an index, such as an inferred bound, it was converted whole."""
    is_promoted = isinstance(node, e.Cast) and node.dtype == INDEX
    return as_index(node.operands[0]) if is_promoted and node.operands[0].dtype.is_integer else node


def _variable(var: Any) -> Var:
    name = ops.convert(var)
    if not isinstance(name, Var):
        raise DefinitionError(diagnosis(f"cannot bind '{name}', which is not a variable"))
    return name


def _narrowed(value: Expr, dtype: DType) -> Expr:
    """`value` with its arithmetic on indices done in `dtype`, but for the indices of its reads."""
    done: dict[Expr, Expr] = {}

    def converted(node: Expr) -> Expr:
        if node in done or node.dtype != INDEX:
            return done.get(node, node)
        return ops.astype(node.value if isinstance(node, e.Cast) else node, dtype)

    def is_arithmetic(node: Expr) -> bool:
        is_conversion = isinstance(node, e.Cast) and node.dtype != INDEX
        return is_conversion or isinstance(node, e.Binary | e.Not | e.Select | e.Call)

    for node in walk(value, enter=is_arithmetic):
        operands = [converted(x) for x in node.operands]
        is_cast = isinstance(node, e.Cast)
        done[node] = (
            ops.astype(operands[0], node.dtype) if is_cast else fold(node.with_operands(operands))
        )
    return converted(value)
