"""Reducers, and the reductions that they make."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, INT64, DType
from tenloom.ir.expr import TRUE, Add, Call, Cast, Div, Expr, Max, Min, Mul, Select, Sub, Var
from tenloom.ir.operand import tracing
from tenloom.ir.stmt import ExprMap
from tenloom.ir.visit import substitute, walk
from tenloom.tensor.axis import AxisKind, IterVar

_ARITHMETIC = (Add, Sub, Mul, Div, Min, Max, Select)
_BITWISE_CALLS = (
    "reinterpret",
    "nextafter",
    "popcount",
    "clz",
)  # Their results depend on the type's bits.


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
    """One value of a reduction. `compute` gives it a stage, of which it is the whole body.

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
        self,
        fcombine: Callable[..., Any],
        fidentity: Callable[..., Any],
        name: str,
        as_term: ExprMap = lambda term: term,
    ) -> None:
        self.fcombine, self.fidentity, self.__name__ = fcombine, fidentity, name
        self._as_term = as_term

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if len(args) > 1 and not keywords and not _looks_like_axes(args[1]):
            return reduce(self.fcombine, args)
        return self._reduction(*args, **keywords)

    def _reduction(self, expr: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        several = isinstance(expr, tuple | list)
        source = tuple(self._as_term(ops.convert(x)) for x in (expr if several else [expr]))
        dtypes = [term.dtype for term in source]
        combiner = self.combiner(dtypes, several)
        fields = (
            combiner if init is None else neutral(combiner),
            source,
            _checked_axes(axis if isinstance(axis, tuple | list) else [axis]),
            TRUE if where is None else checked_condition(where),
            () if init is None else self._typed(init, dtypes, "init"),
        )
        outputs = tuple(Reduce(*fields, index) for index in range(len(source)))
        return outputs if several else outputs[0]

    def combiner(self, dtypes: list[DType], several: bool) -> Combiner:
        """Its step for terms of these types, which it takes as a tuple if there are `several`."""
        lhs, rhs = (tuple(Var(name, dtype) for dtype in dtypes) for name in "xy")
        with tracing():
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
            identity[n] = extreme(x.dtype, 1 if isinstance(result, Min) else -1)
    return replace(combiner, identity_element=tuple(identity))


def _looks_like_axes(value: Any) -> bool:
    is_axis = isinstance(value, IterVar) and value.kind is AxisKind.REDUCTION
    return is_axis or isinstance(value, tuple | list)


def checked_condition(where: Any) -> Expr:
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


def widened(term: Expr, dtype: DType) -> Expr:
    """`term` in the wider `dtype`, with its arithmetic done there. Conversions stay as written."""

    def is_arithmetic(node: Expr) -> bool:
        if isinstance(node, Call):
            return node.dtype == term.dtype and node.name not in _BITWISE_CALLS
        return node.dtype == term.dtype and isinstance(node, _ARITHMETIC) and not node.dtype.is_bool

    done: dict[Expr, Expr] = {}

    def wide(node: Expr) -> Expr:
        return done[node] if node in done else ops.astype(node, dtype)

    for node in walk(term, enter=is_arithmetic):
        kept = node.operands[:1] if isinstance(node, Select) else ()
        operands = (*kept, *map(wide, node.operands[len(kept) :]))
        if isinstance(node, Call):
            done[node] = Call(dtype, node.name, operands)
        elif isinstance(node, Max) and node.a is node.b and node.dtype.is_unsigned:
            done[node] = ops.absolute(operands[0])
        else:
            done[node] = node.with_operands(operands)
    return wide(term)


def in_float32(term: Expr) -> Expr:
    """A term of a 16-bit reduction. A conversion at its very top waits, and rounds the total."""
    if not term.dtype.is_half:
        return term
    wide = FLOAT32.with_lanes(term.dtype.lanes)
    return ops.astype(term.value, wide) if isinstance(term, Cast) else widened(term, wide)


def rounded_types(step: Combiner) -> set[DType]:
    """The float types in which a step rounds. One that only chooses, as a maximum, has none."""
    computed = (x for x in walk(*step.result) if isinstance(x, Add | Sub | Mul | Div | Call))
    return {x.dtype for x in computed if x.dtype.is_float}


def is_sum(step: Combiner) -> bool:
    """Whether each total is the plain sum of its own terms."""
    steps = zip(step.result, step.lhs, step.rhs, strict=True)
    return all(isinstance(result, Add) and {*result.operands} == {x, y} for result, x, y in steps)


def step_in_float32(step: Combiner) -> Combiner:
    """The same step, with float32 in place of 16-bit floats."""
    wide = {x: Var(x.name, in_float32(x).dtype) for x in step.lhs + step.rhs}
    return Combiner(
        step.name,
        tuple(wide[x] for x in step.lhs),
        tuple(wide[x] for x in step.rhs),
        tuple(substitute(in_float32(x), wide) for x in step.result),
        tuple(map(in_float32, step.identity_element)),
    )


def _summand(term: Expr) -> Expr:
    is_narrow = not term.dtype.is_float and term.dtype.bits < 32
    return widened(term, INT64.with_lanes(term.dtype.lanes)) if is_narrow else term


def extreme(dtype: DType, sign: int) -> Expr:
    """The value that none of `dtype` is above, or for a `sign` of -1, below."""
    if dtype.is_float:
        return ops.const(sign * math.inf, dtype)
    return ops.max_value(dtype) if sign > 0 else ops.min_value(dtype)


sum_ = Reducer(ops.add, lambda dtype: ops.const(0, dtype), "sum", _summand)
min_ = Reducer(ops.minimum, lambda dtype: extreme(dtype, 1), "min")
max_ = Reducer(ops.maximum, lambda dtype: extreme(dtype, -1), "max")
