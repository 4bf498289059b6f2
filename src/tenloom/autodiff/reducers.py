"""How the adjoint of a reduction's total is shared among its terms.

A sum gives it to each. A reducer that chooses gives it to the term that it chose, and a product
weighs it by the other factors. For any other, the total is the step applied to a term and the total
of all the rest, so the step's own derivative gives the share.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.autodiff.derivatives import Flow, pulled_back
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import isnan
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import is_fixed
from tenloom.tensor.compute import ComputeOp, Formula, FormulaOp, spatial_axis
from tenloom.tensor.reduction import Combiner, Reducer
from tenloom.tensor.update import UpdateOp


class Shares(NamedTuple):
    """Expressions with their adjoints: those inside the reduction's loops, and its `init`."""

    terms: list[tuple[Expr, Flow]]
    starts: list[tuple[Expr, Flow]]


class Reduction:
    """How a compute or an update makes the element at `element`, from `formula.init` and terms."""

    def __init__(self, source: FormulaOp) -> None:
        self.source, self.name, self.line = source, source.name, source.line
        self.element, self.reduce_axis = source.axis, source.reduce_axis
        self.formula = source.formula
        if isinstance(source, UpdateOp):
            self.element = tuple(spatial_axis(f"i{n}", x) for n, x in enumerate(source.shape))
            init = tuple(x(*self.element) for x in source.initial)
            self.formula = replace(source.formula, init=init)

    def helper(self, role: str, formula: Formula) -> list[Expr]:
        """The totals of another reduction over the same axes."""
        source, name = self.source, f"{self.name}.{role}"
        helper: FormulaOp = ComputeOp(name, source.axis, source.reduce_axis, formula)
        if isinstance(source, UpdateOp):
            initial = ComputeOp(f"{name}.initial", self.element, (), Formula(formula.init)).outputs
            axes = source.axis, source.reduce_axis
            helper = UpdateOp(name, source.shape, initial, *axes, replace(formula, init=()))
        return [total(*self.element) for total in helper.outputs]


def shares(op: Reduction, adjoints: Mapping[int, Flow]) -> Shares:
    """From the adjoints of some outputs of `op`, by number."""
    formula, step = op.formula, op.formula.combiner
    assert step is not None
    found, others = Shares([], []), {}
    for n, flow in adjoints.items():
        result, own = step.result[n], {step.lhs[n], step.rhs[n]}
        is_plain = set(result.operands[-2:]) == own
        counted = flow.given(formula.where)
        if is_plain and isinstance(result, e.Add):
            term, start = counted, flow
        elif is_plain and isinstance(result, e.Mul):
            term, start = _among_factors(op, n, counted, flow)
        elif result is step.rhs[n] or (is_plain and isinstance(result, e.Min | e.Max | e.Select)):
            term, start = _to_the_chosen(op, step, n, counted, flow)
        else:
            others[n] = flow
            continue
        found.terms.append((formula.values[n], term))
        found.starts.extend((init, start) for init in formula.init[n : n + 1])
    if others:
        found.terms.extend(_through_step(op, step, others, _all_but_one(op, step), False))
    if others and formula.init:
        rest = op.helper("terms", replace(formula, init=()))
        found.starts.extend(_through_step(op, step, others, rest, True))
    return found


def _among_factors(op: Reduction, n: int, term: Flow, start: Flow) -> tuple[Flow, Flow]:
    """Zeros are counted apart from the product of the other factors, which can then be divided."""

    def parted(factor: Expr) -> tuple[Expr, Expr]:
        is_zero = ops.equal(factor, 0)
        return ops.select(is_zero, ops.const(1, factor.dtype), factor), is_zero.astype(INT64)

    def weighed(flow: Flow, factor: Expr) -> Flow:
        divisor, own_zeros = parted(factor)
        return flow.given(ops.equal(zeros, own_zeros)).times(product / divisor)

    value, init = op.formula.values[n], op.formula.init[n : n + 1]
    reducer = Reducer(lambda x, y: (x[0] * y[0], x[1] + y[1]), lambda *_: (1, 0), "prod")
    step = reducer(parted(value), op.reduce_axis)[0].combiner
    formula = replace(op.formula, values=parted(value), combiner=step)
    product, zeros = op.helper("factors", replace(formula, init=parted(*init) if init else ()))
    return weighed(term, value), weighed(start, *init) if init else start


def _to_the_chosen(
    op: Reduction, step: Combiner, n: int, term: Flow, start: Flow
) -> tuple[Flow, Flow]:
    """The reduction runs again, carrying each term's position with it.

    Comparing a term with the total instead would miss it if the two were rounded differently.
    """
    formula, result = op.formula, step.result[n]
    positions: list[Expr] = [axis.var for axis in op.reduce_axis] or [ops.const(0)]
    left, right = (tuple(Var(side, x.dtype) for x in positions) for side in "pq")
    keeps_left: Expr
    if result is step.rhs[n]:
        kept, identity, keeps_left = list[int](), tuple[Expr, ...](), e.FALSE
    elif isinstance(result, e.Select):
        kept, identity = list(range(len(step.result))), step.identity_element
        is_left = result.true_value is step.lhs[n]
        keeps_left = result.condition if is_left else ops.logical_not(result.condition)
    else:
        is_least = isinstance(result, e.Min)
        kept, identity = [n], (ops.const(math.inf if is_least else -math.inf, result.dtype),)
        keeps_left = _is_first_best(step.lhs[n], step.rhs[n], left, right, is_least)

    def picked(items: Sequence[Expr]) -> tuple[Expr, ...]:
        return tuple(items[index] for index in kept)

    carrying = Combiner(
        f"arg{step.name}",
        (*(step.lhs[index] for index in kept), *left),
        (*(step.rhs[index] for index in kept), *right),
        (
            *picked(step.result),
            *(ops.select(keeps_left, *x) for x in zip(left, right, strict=True)),
        ),
        (*identity, *(ops.max_value(x.dtype) for x in positions)),
    )
    before_all = [ops.min_value(x.dtype) for x in positions]
    init = (*picked(formula.init), *before_all) if formula.init else ()
    values = *picked(formula.values), *positions
    totals = op.helper("chosen", replace(formula, values=values, combiner=carrying, init=init))
    pairs = list(zip(totals[len(kept) :], positions, strict=True))
    return (
        term.given(*(e.EQ(as_index(chosen), as_index(own)) for chosen, own in pairs)),
        start.given(e.EQ(pairs[0][0], before_all[0])),
    )


def _is_first_best(
    x: Expr, y: Expr, left: Sequence[Expr], right: Sequence[Expr], is_least: bool
) -> Expr:
    """Whether `x` at `left` is chosen over `y` at `right`. NaN wins, and then the first."""

    def beats(a: Expr, b: Expr) -> Expr:
        return (a < b if is_least else a > b) | (isnan(a) & ~isnan(b))

    is_earlier = left[-1] < right[-1]
    for p, q in zip(left[-2::-1], right[-2::-1], strict=True):
        is_earlier = (p < q) | (ops.equal(p, q) & is_earlier)
    return beats(x, y) | (is_earlier & ~beats(y, x))


def _all_but_one(op: Reduction, step: Combiner) -> list[Expr]:
    """The totals without the term at the reduction's own axes."""
    formula = op.formula
    if isinstance(op.source, UpdateOp):
        what = f"cannot differentiate the reducer '{step.name}' of the update '{op.name}'"
        advice = "Use a sum, a product, a reducer that chooses one term, or none."
        raise DefinitionError(diagnosis(what, advice, line=op.line))
    if not all(is_fixed(span.extent) for span in formula.ranges):
        raise DefinitionError(
            diagnosis(
                f"cannot differentiate the reducer '{step.name}' over the varying range of "
                f"'{op.name}'",
                "Give its axes fixed extents, and leave terms out with where=.",
                line=op.line,
            )
        )
    pairs = list(zip(op.reduce_axis, formula.ranges, strict=True))
    spare = [spatial_axis(f"{axis}.but", ops.maximum(span.extent, 0)) for axis, span in pairs]
    offsets = [as_index(axis) - span.min for axis, span in pairs]
    is_other = ops.any_of(*(e.NE(k, as_index(x)) for k, x in zip(offsets, spare, strict=True)))
    without = replace(formula, where=ops.all_of(formula.where, is_other))
    helper = ComputeOp(f"{op.name}.others", [*op.element, *spare], op.reduce_axis, without)
    return [total(*op.element, *offsets) for total in helper.outputs]


def _through_step(
    op: Reduction, step: Combiner, adjoints: Mapping[int, Flow], rest: list[Expr], is_start: bool
) -> list[tuple[Expr, Flow]]:
    """The adjoints of a term or of the start, which the step joins to the `rest`."""
    own, where = (op.formula.init, e.TRUE) if is_start else (op.formula.values, op.formula.where)
    values = dict(zip(step.lhs + step.rhs, [*rest, *own], strict=True))
    seeds = [(step.result[n], flow.given(where)) for n, flow in adjoints.items()]
    return [
        (substitute(var, values), flow.substituted(values))
        for var, flow in pulled_back(seeds, set(step.rhs).__contains__, op.source)
    ]
