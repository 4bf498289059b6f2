"""The walk from an output back to the inputs, one tensor at a time."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from typing import Any, NamedTuple

from tenloom.autodiff.derivatives import Flow, pulled_back
from tenloom.autodiff.reducers import Shares, shares
from tenloom.autodiff.stages import added_up, inside
from tenloom.autodiff.sums import Sum, solved
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr, IntImm, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import ordered, substitute, walk
from tenloom.tensor.axis import AxisVar, same_size, within
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Operation, Shape, Tensor, as_tensors, tensor_of, tensors_in

_MAX_PERIOD = 256


class _Use(NamedTuple):
    """The adjoint of one read, at each point of its reader's `loops`."""

    loops: dict[Var, Interval]
    indices: tuple[Expr, ...]
    flow: Flow


def gradient(output: Tensor, inputs: Any, head: Tensor | None = None) -> list[Tensor]:
    """For each of `inputs`, the product of `head` with the derivative of `output` by that input.

    `head` has the shape `prefix + output.shape`, and each result `prefix + input.shape`. By default
    it is the identity, so a result is the whole Jacobian, or for an output of rank 0 the gradient.
    """
    (output,) = as_tensors([output], "the output and inputs of a gradient")
    wanted = as_tensors(inputs, "the output and inputs of a gradient")
    for tensor in output, *wanted:
        _check_floats(tensor)
    prefix: dict[Var, Expr] = {AxisVar(f"h{n}"): x for n, x in enumerate(_prefix(output, head))}
    order = operations([output.op])
    moving = set(wanted)
    for op in order:
        if not moving.isdisjoint(op.input_tensors):
            moving.update(x for x in op.outputs if x.dtype.is_float)

    def seed(indices: Sequence[Expr]) -> Flow:
        if head is not None:
            return Flow((), head(*prefix, *indices))
        same = (e.EQ(as_index(i), h) for i, h in zip(indices, prefix, strict=True))
        return Flow(tuple(same), ops.const(1, output.dtype))

    uses: dict[Tensor, list[_Use]] = defaultdict(list)
    own: dict[Var, Interval] = {
        AxisVar(f"i{n}"): Interval(ZERO, as_index(x)) for n, x in enumerate(output.shape)
    }
    uses[output].append(_Use(own, tuple(own), seed(list(own))))
    adjoints: dict[Tensor, Tensor] = {}
    for op in reversed(order):
        reached = [x for x in op.outputs if x in uses]
        adjoints |= {x: _adjoint(x, uses[x], prefix) for x in reached}
        if reached and not moving.isdisjoint(op.input_tensors):
            at = [axis.var for axis in _as_compute(op).axis]
            flows = {
                x.value_index: seed(at) if x is output else Flow((), adjoints[x](*prefix, *at))
                for x in reached
            }
            for tensor, use in _uses_by(_as_compute(op), flows, moving):
                uses[tensor].append(use)
    return [adjoints[x] if x in adjoints else _adjoint(x, [], prefix) for x in wanted]


def _check_floats(tensor: Tensor) -> None:
    if not tensor.dtype.is_float or tensor.dtype.lanes > 1:
        raise DefinitionError(
            diagnosis(
                f"a gradient needs tensors of scalar floats, but '{tensor.name}' is {tensor.dtype}",
                "Differentiate a float tensor by float tensors. Others may take part as constants.",
            )
        )


def _prefix(output: Tensor, head: Tensor | None) -> Shape:
    if head is None:
        return output.shape
    _check_floats(*as_tensors([head], "the head, output and inputs of a gradient"))
    count = head.ndim - output.ndim
    if count < 0 or not all(map(same_size, head.shape[count:], output.shape)):
        raise DefinitionError(
            diagnosis(
                f"the shape {head.shape} of the head '{head.name}' "
                f"does not end in the shape {output.shape} of '{output.name}'",
                "The head is the gradient that arrives at the output, with any leading axes.",
            )
        )
    return head.shape[:count]


def _as_compute(op: Operation) -> ComputeOp:
    if not isinstance(op, ComputeOp):
        raise DefinitionError(
            diagnosis(
                f"cannot differentiate through '{op.name}', which is not a te.compute",
                "Take the gradient by its result, write its own backward step, and pass that",
                "as the head of a second te.gradient.",
                line=op.line,
            )
        )
    return op


def _uses_by(
    op: ComputeOp, flows: dict[int, Flow], moving: Set[Tensor]
) -> Iterator[tuple[Tensor, _Use]]:
    """The adjoint of each read that `op` makes of a `moving` tensor, from those of its outputs."""
    formula, step = op.formula, op.formula.combiner
    flows = {n: flow.given(formula.domain) for n, flow in flows.items()}
    for tensor in tensors_in(step.result + step.identity_element) if step else ():
        if tensor in moving:
            raise DefinitionError(
                diagnosis(
                    f"cannot differentiate '{op.name}' by '{tensor.name}', which its reducer reads",
                    "Read it in the terms, or in init=.",
                    line=op.line,
                )
            )
    plain = Shares([(formula.values[n], flow) for n, flow in flows.items()], [])
    terms, starts = shares(op, flows) if step else plain
    for seeds, axes in (terms, op.root_axes), (starts, op.axis):
        loops = dict[Var, Interval](zip((x.var for x in axes), op.root_ranges, strict=False))
        wanted = pulled_back(seeds, lambda x: isinstance(x, Read) and tensor_of(x) in moving, op)
        for read, flow in wanted:
            assert isinstance(read, Read)
            _check_floats(tensor_of(read))
            yield tensor_of(read), _Use(loops, read.indices, flow)


def _adjoint(tensor: Tensor, uses: list[_Use], prefix: dict[Var, Expr]) -> Any:
    """For each element of `tensor`, the sum over every read that lands on it."""
    own: dict[Var, Expr] = {AxisVar(f"ax{n}"): extent for n, extent in enumerate(tensor.shape)}
    axes, name = prefix | own, f"{tensor.name}.grad"
    sums = [part for use in uses for part in solved(_landing(use, list(own)), inside(axes))]
    periods = _periods(sums, own)
    if not periods:
        return added_up(sums, axes, tensor.dtype, name)
    # Under a stride, each phase is a plain convolution of its own, whose loops divide nothing.
    phases: dict[Var, Var] = {var: AxisVar(f"{var.name}.phase") for var in periods}
    split = {phases[var]: ops.const(period) for var, period in periods.items()} | axes
    split |= {var: ops.ceildiv(own[var], period) for var, period in periods.items()}
    element = [var * periods[var] + phases[var] if var in periods else var for var in own]
    sums = [part for use in uses for part in solved(_landing(use, element), inside(split))]
    parts = added_up(sums, split, tensor.dtype, f"{name}.phases")
    whole = parts(*(v % n for v, n in periods.items()), *(v // periods.get(v, 1) for v in axes))
    return added_up([Sum({}, (), whole)], axes, tensor.dtype, name)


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


def _landing(use: _Use, element: Sequence[Expr]) -> Sum:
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
