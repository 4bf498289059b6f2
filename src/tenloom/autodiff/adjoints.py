"""From the adjoints of a tensor's reads to its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tenloom.autodiff.scatter import Owners, is_scattered, scatter_add
from tenloom.autodiff.stages import added_up, inside
from tenloom.autodiff.sums import Sum, solved
from tenloom.autodiff.uses import Loops, Use
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import ordered, substitute, walk
from tenloom.tensor.axis import AxisVar, within
from tenloom.tensor.tensor import Tensor

_MAX_PERIOD = 256


def adjoint(tensor: Tensor, uses: list[Use], prefix: dict[Var, Expr], owners: Owners | None) -> Any:
    """For each element of `tensor`, the sum over every read that lands on it.

    With no `owners` it is made of computes alone, which can run in the step of a scan.
    """
    own: dict[Var, Expr] = {AxisVar(f"ax{n}"): extent for n, extent in enumerate(tensor.shape)}
    axes, name, extra = prefix | own, f"{tensor.name}.grad", []
    if owners:
        leading: Loops = {var: Interval(ZERO, as_index(x)) for var, x in prefix.items()}
        gathers = [
            Use(leading | x.loops, (*prefix, *x.indices), x.flow) for x in uses if is_scattered(x)
        ]
        uses = [owners.limited(use, tensor) for use in uses if not is_scattered(use)]
        if gathers:
            scattered = scatter_add(gathers, [*axes.values()], f"{name}.scattered")
            if not uses and scattered.dtype == tensor.dtype:
                return scattered
            extra.append(Sum({}, (), scattered(*axes)))
    sums = [part for use in uses for part in solved(_landing(use, list(own)), inside(axes))]
    periods = _periods(sums, own)
    if not periods:
        return added_up([*sums, *extra], axes, tensor.dtype, name)
    # Under a stride, each phase is a plain convolution of its own, whose loops divide nothing.
    phases: dict[Var, Var] = {var: AxisVar(f"{var.name}.phase") for var in periods}
    split = {phases[var]: ops.const(period) for var, period in periods.items()} | axes
    split |= {var: ops.ceildiv(own[var], period) for var, period in periods.items()}
    element = [var * periods[var] + phases[var] if var in periods else var for var in own]
    sums = [part for use in uses for part in solved(_landing(use, element), inside(split))]
    parts = added_up(sums, split, tensor.dtype, f"{name}.phases")
    whole = parts(*(v % n for v, n in periods.items()), *(v // periods.get(v, 1) for v in axes))
    return added_up([Sum({}, (), whole), *extra], axes, tensor.dtype, name)


def _periods(sums: list[Sum], axes: dict[Var, Expr]) -> dict[Var, int]:
    """The small constants that the reductions divide some of the axes by."""
    periods: dict[Var, int] = {}
    for node in walk(*(total.term for total in sums if total.spans)):
        if isinstance(node, e.FloorDiv) and isinstance(node.b, IntImm) and node.b.value > 1:
            for var in ordered(node.free_vars & axes.keys()):
                period = math.lcm(periods.get(var, 1), node.b.value)
                if period <= _MAX_PERIOD:
                    periods[var] = period
    return periods


def _landing(use: Use, element: Sequence[Expr]) -> Sum:
    """The sum of a read's adjoints where it reads `element`."""
    fresh: dict[Var, Var] = {var: AxisVar(var.name) for var in use.loops}
    spans: dict[Var, Interval] = {}
    for var, given in use.loops.items():
        span = given.map(lambda end: substitute(end, fresh))
        # An outer variable may be solved for a value outside its range, with no bound to load.
        used = {v for end in span for v in end.free_vars}
        is_safe = ops.all_of(*(within(v, outer) for v, outer in spans.items() if v in used))
        spans[fresh[var]] = span.map(lambda x: ops.select(is_safe, x, ZERO) if x.has_load else x)
    equations = map(e.EQ, use.indices, element)
    return Sum(spans, (*use.flow.conditions, *equations), use.flow.amount).substituted({**fresh})
