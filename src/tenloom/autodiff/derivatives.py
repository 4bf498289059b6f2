"""The chain rule inside one expression."""

from __future__ import annotations

import math as constants
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import takewhile
from typing import Any, NamedTuple

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import Expr, FloatImm, Var
from tenloom.ir.numerics import math
from tenloom.ir.visit import substitute, walk
from tenloom.tensor.tensor import Operation


class Flow(NamedTuple):
    """An adjoint: `amount` where all `conditions` hold, and nothing elsewhere.

    Each condition may guard the reads of those after it, and all guard those of `amount`.
    """

    conditions: tuple[Expr, ...]
    amount: Expr

    def given(self, *tests: Any) -> Flow:
        return Flow((*self.conditions, *ops.conjuncts(ops.all_of(*tests))), self.amount)

    def times(self, factor: Any) -> Flow:
        if isinstance(self.amount, FloatImm) and self.amount.value == 1:
            return Flow(self.conditions, ops.promote(self.amount, factor)[1])
        return Flow(self.conditions, self.amount * factor)

    def substituted(self, values: Mapping[Var, Expr]) -> Flow:
        conditions = tuple(substitute(x, values) for x in self.conditions)
        return Flow(conditions, substitute(self.amount, values))

    @property
    def expr(self) -> Expr:
        nothing = ops.const(0, self.amount.dtype)
        return ops.select(ops.all_of(*self.conditions), self.amount, nothing)


def position_tests(conditions: Sequence[Expr]) -> list[Expr]:
    """The first conditions, up to one that looks at a float."""
    return list(takewhile(lambda x: not any(y.dtype.is_float for y in walk(x)), conditions))


def _sign(x: Expr) -> Expr:
    return ops.select(x > 0, 1, ops.select(x < 0, -1, 0)).astype(x.dtype)


def _unless_zero(x: Expr, slope: Expr) -> Expr:
    return ops.select(ops.equal(x, 0), 0, slope)


_LN2, _LN10 = constants.log(2), constants.log(10)

# From a function's arguments and then its result, its derivative by each. `None` is zero.
SLOPES: dict[str, Callable[..., list[Any]]] = {
    "exp": lambda x, y: [y],
    "exp2": lambda x, y: [y * _LN2],
    "exp10": lambda x, y: [y * _LN10],
    "expm1": lambda x, y: [math.exp(x)],
    "log": lambda x, y: [1 / x],
    "log2": lambda x, y: [1 / (x * _LN2)],
    "log10": lambda x, y: [1 / (x * _LN10)],
    "log1p": lambda x, y: [1 / (1 + x)],
    "sqrt": lambda x, y: [0.5 / y],
    "rsqrt": lambda x, y: [-0.5 * y / x],
    "sigmoid": lambda x, y: [y * (1 - y)],
    "erf": lambda x, y: [2 / constants.pi**0.5 * math.exp(-(x * x))],
    "sin": lambda x, y: [math.cos(x)],
    "cos": lambda x, y: [-math.sin(x)],
    "tan": lambda x, y: [1 + y * y],
    "asin": lambda x, y: [math.rsqrt((1 - x) * (1 + x))],
    "acos": lambda x, y: [-math.rsqrt((1 - x) * (1 + x))],
    "atan": lambda x, y: [1 / (1 + x * x)],
    "sinh": lambda x, y: [math.cosh(x)],
    "cosh": lambda x, y: [math.sinh(x)],
    "tanh": lambda x, y: [1 - y * y],
    "asinh": lambda x, y: [math.rsqrt(x * x + 1)],
    "acosh": lambda x, y: [math.rsqrt((x - 1) * (x + 1))],
    "atanh": lambda x, y: [1 / ((1 - x) * (1 + x))],
    "abs": lambda x, y: [_sign(x)],
    "pow": lambda a, b, y: [_unless_zero(b, b * a ** (b - 1)), _unless_zero(a, y * math.log(a))],
    "atan2": lambda a, b, y: [b / (a * a + b * b), -a / (a * a + b * b)],
    "hypot": lambda a, b, y: [_unless_zero(y, a / y), _unless_zero(y, b / y)],
    "copysign": lambda a, b, y: [_sign(a) * _sign(y), None],
    "nextafter": lambda a, b, y: [1, None],
    **dict.fromkeys(("floor", "ceil", "trunc", "round", "nearbyint"), lambda x, y: [None]),
}


def pulled_back(
    seeds: Sequence[tuple[Expr, Flow]], is_wanted: Callable[[Expr], bool], owner: Operation
) -> Iterator[tuple[Expr, Flow]]:
    """The adjoint of each wanted read or variable, from the adjoints of some expressions."""
    moving: dict[Expr, None] = {}
    for node in walk(*(root for root, _ in seeds)):
        if is_wanted(node) or any(x in moving for x in node.operands):
            moving[node] = None
    arriving: dict[Expr, list[Flow]] = defaultdict(list)
    for root, flow in seeds:
        arriving[root].append(flow)
    for node in reversed(moving):
        if node not in arriving or not node.dtype.is_float:
            continue
        flow = _joined(arriving[node])
        if is_wanted(node):
            yield node, flow
        elif not isinstance(node, e.Read):
            for operand, onward in zip(node.operands, _onward(node, flow, owner), strict=True):
                if onward is not None:
                    arriving[operand].append(onward)


def _joined(flows: list[Flow]) -> Flow:
    """The sum, as one flow, so that nested choices do not multiply the ways to reach a read."""
    if len(flows) == 1:
        return flows[0]
    shared = 0
    for tests in zip(*(flow.conditions for flow in flows), strict=False):
        if len(set(tests)) > 1:
            break
        shared += 1
    rests = [Flow(flow.conditions[shared:], flow.amount) for flow in flows]
    total = Flow(flows[0].conditions[:shared], reduce(ops.add, (rest.expr for rest in rests)))
    ways = dict.fromkeys(ops.all_of(*rest.conditions) for rest in rests)
    if e.TRUE in ways or any(ops.logical_not(way) in ways for way in ways):
        return total
    return total.given(ops.any_of(*ways))


def _onward(node: Expr, flow: Flow, owner: Operation) -> list[Flow | None]:
    """What each operand gets of the adjoint of `node`."""
    match node:
        case e.Cast():
            return [flow]  # The adjoint keeps the wider type, to be summed in.
        case e.Add():
            return [flow, flow]
        case e.Sub():
            return [flow, flow.times(-1)]
        case e.Mul(a, b):
            return [flow.times(b), flow.times(a)]
        case e.Div(_, b):
            share = Flow(flow.conditions, flow.amount / b)
            return [share, share.times(-node)]
        case e.Mod(a, b):
            return [flow, flow.times(math.round_((node - a) / b))]
        case e.Select(test, _, _) if test.dtype.lanes == 1:
            return [None, flow.given(test), flow.given(ops.logical_not(test))]
        case e.Min(a, b) | e.Max(a, b):
            return [_if_chosen(node, a, b, flow), _if_chosen(node, b, a, flow)]
        case e.Call(_, name, args) if name in SLOPES:
            return [None if x is None else flow.times(x) for x in SLOPES[name](*args, node)]
    raise DefinitionError(
        diagnosis(
            f"cannot differentiate '{node}' in '{owner.name}'",
            "Write it with arithmetic, te.if_then_else and te's math functions.",
            line=owner.line,
        )
    )


def _if_chosen(node: Expr, own: Expr, other: Expr, flow: Flow) -> Flow:
    """At a tie a constant takes all, so that relu is flat at 0. Otherwise each side takes half."""
    lesser, greater = (own, other) if isinstance(node, e.Min) else (other, own)
    if not other.has_load and not other.free_vars:
        return flow.given(lesser < greater)
    return flow.given(lesser <= greater).times(ops.select(ops.equal(own, other), 0.5, 1))
