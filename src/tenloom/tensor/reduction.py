"""Reducers, and the reductions that they make."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import DType
from tenloom.ir.expr import TRUE, Expr, Max, Min, Var
from tenloom.ir.stmt import ExprMap
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import AxisKind, IterVar


@dataclass(frozen=True, eq=False)
class Combiner:
    """An associative, commutative step: `result` joins the totals `lhs` and the terms `rhs`."""

    name: str
    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[Expr, ...]
    identity_element: tuple[Expr, ...]

    def __call__(self, totals: Sequence[Expr], terms: Sequence[Expr]) -> tuple[Expr, ...]:
        values = dict(zip(self.lhs + self.rhs, [*totals, *terms], strict=True))
        return tuple(substitute(result, values) for result in self.result)

    def map(self, change: ExprMap) -> Combiner:
        result, identity = (tuple(map(change, x)) for x in (self.result, self.identity_element))
        return Combiner(self.name, self.lhs, self.rhs, result, identity)


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Reduce(Expr):
    """One value of a reduction. It can only be the whole body of a `compute`.

    It is `init`, or else the identity, combined with `source` wherever `condition` holds.
    """

    combiner: Combiner
    source: tuple[Expr, ...]
    axis: tuple[IterVar, ...]
    condition: Expr
    init: tuple[Expr, ...]
    value_index: int

    def __post_init__(self) -> None:
        self._derive(self.source[self.value_index].dtype, *self.source, self.condition, *self.init)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        count = len(self.source)
        source, condition, init = operands[:count], operands[count], operands[count + 1 :]
        return Reduce(
            self.combiner, tuple(source), self.axis, condition, tuple(init), self.value_index
        )

    def __repr__(self) -> str:
        terms = ", ".join(map(repr, self.source))
        where = "" if self.condition is TRUE else f", where={self.condition}"
        init = f", init={list(self.init)}" if self.init else ""
        return f"{self.combiner.name}({terms}, axis={list(self.axis)}{where}{init})"


class Reducer:
    """Call it with `axis` to reduce, as `te.sum(A[i, k], axis=k)`, or on values, as `te.max(a, b)`.

    `where` leaves terms out. `init` is the value to start from, in place of the identity.
    """

    def __init__(
        self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str
    ) -> None:
        self.fcombine, self.fidentity, self.__name__ = fcombine, fidentity, name

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if len(args) > 1 and not keywords and not _looks_like_axes(args[1]):
            return reduce(self.fcombine, args)
        return self._reduction(*args, **keywords)

    def _reduction(self, expr: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        several = isinstance(expr, tuple | list)
        source = tuple(map(ops.convert, expr if several else [expr]))
        dtypes = [term.dtype for term in source]
        combiner = self._combiner(dtypes, several)
        fields = (
            combiner if init is None else neutral(combiner),
            source,
            _checked_axes(axis if isinstance(axis, tuple | list) else [axis]),
            TRUE if where is None else _checked_condition(where),
            () if init is None else self._typed(init, dtypes, "init"),
        )
        outputs = tuple(Reduce(*fields, index) for index in range(len(source)))
        return outputs if several else outputs[0]

    def _combiner(self, dtypes: list[DType], several: bool) -> Combiner:
        lhs, rhs = (tuple(Var(name, dtype) for dtype in dtypes) for name in "xy")
        result = self.fcombine(lhs, rhs) if several else self.fcombine(lhs[0], rhs[0])
        identity = self._typed(self.fidentity(*dtypes), dtypes, "identity")
        return Combiner(self.__name__, lhs, rhs, self._typed(result, dtypes, "result"), identity)

    def _typed(self, given: Any, dtypes: list[DType], role: str) -> tuple[Expr, ...]:
        values = given if isinstance(given, tuple | list) else [given]
        if len(values) != len(dtypes):
            raise DefinitionError(
                diagnosis(
                    f"'{self.__name__}' reduces {len(dtypes)} values, "
                    f"but its {role} has {len(values)}"
                )
            )
        return tuple(map(ops.astype, values, dtypes))


def neutral(combiner: Combiner) -> Combiner:
    """Partial results start from the identity, and a finite one would beat an infinite `init`."""
    identity = list(combiner.identity_element)
    for n, (result, x, y) in enumerate(
        zip(combiner.result, combiner.lhs, combiner.rhs, strict=True)
    ):
        if x.dtype.is_float and (result is Min(x, y) or result is Max(x, y)):
            identity[n] = ops.const(math.inf if isinstance(result, Min) else -math.inf, x.dtype)
    return replace(combiner, identity_element=tuple(identity))


def _looks_like_axes(value: Any) -> bool:
    is_axis = isinstance(value, IterVar) and value.kind is AxisKind.REDUCTION
    return is_axis or isinstance(value, tuple | list)


def _checked_condition(where: Any) -> Expr:
    condition = ops.as_condition(where)
    if condition.dtype.lanes > 1:
        raise DefinitionError(
            diagnosis(
                f"where must be one bool, but '{condition}' is {condition.dtype}",
                "To choose lane by lane, use te.if_then_else in the term.",
            )
        )
    return condition


def _checked_axes(axes: Sequence[Any]) -> tuple[IterVar, ...]:
    for position, axis in enumerate(axes):
        if not isinstance(axis, IterVar) or axis.kind is not AxisKind.REDUCTION or not axis.dom:
            raise DefinitionError(
                diagnosis(
                    f"cannot reduce over '{axis}'",
                    "Make an axis with te.reduce_axis, index with it, and pass it as axis=.",
                )
            )
        if any(axis is earlier for earlier in axes[:position]):
            raise DefinitionError(diagnosis(f"axis '{axis}' is reduced over twice"))
    return tuple(axes)


def comm_reducer(
    fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Reducer:
    """A reducer of your own, from `fcombine(x, y)` and `fidentity(*dtypes)`.

    The step must be associative and commutative. To reduce several values at once, work on tuples.
    """
    for role, function in ("fcombine", fcombine), ("fidentity", fidentity):
        if not callable(function):
            raise DefinitionError(
                diagnosis(
                    f"the {role} of '{name}' must be a function, but is {function!r}",
                    "For a product: te.comm_reducer(lambda x, y: x * y, lambda t: te.const(1, t)).",
                )
            )
    return Reducer(fcombine, fidentity, name)


sum_ = Reducer(ops.add, lambda dtype: ops.const(0, dtype), "sum")
min_ = Reducer(ops.minimum, ops.max_value, "min")
max_ = Reducer(ops.maximum, ops.min_value, "max")
