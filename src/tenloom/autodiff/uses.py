"""From the adjoint of a stage to those of the reads that it makes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Set
from typing import NamedTuple

from tenloom.autodiff.derivatives import Flow, position_tests, pulled_back
from tenloom.autodiff.reducers import Reduction, Shares, shares
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.expr import ZERO, Call, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.tensor.axis import AxisVar, axis_vars
from tenloom.tensor.compute import ComputeOp, Formula, FormulaOp, is_map
from tenloom.tensor.tensor import Operation, Tensor, tensor_of, tensors_in
from tenloom.tensor.update import UpdateOp

Loops = dict[Var, Interval]  # The outermost first.


class Use(NamedTuple):
    """The adjoint of one read, at each point of its reader's `loops`."""

    loops: Loops
    indices: tuple[Expr, ...]
    flow: Flow


def whole_use(tensor: Tensor, flow: Callable[..., Flow]) -> Use:
    """Each element is read once, with the adjoint `flow(*indices)`."""
    own: Loops = {AxisVar(f"i{n}"): Interval(ZERO, as_index(x)) for n, x in enumerate(tensor.shape)}
    return Use(own, tuple(own), flow(*own))


def ragged_vars(loops: Loops) -> list[Var]:
    return [var for var, span in loops.items() if any(map(has_load, span))]


def check_floats(tensor: Tensor) -> None:
    if not tensor.dtype.is_float or tensor.dtype.lanes > 1:
        raise DefinitionError(
            diagnosis(
                f"a gradient needs tensors of scalar floats, but '{tensor.name}' is {tensor.dtype}",
                "Differentiate a float tensor by float tensors. Others may take part as constants.",
            )
        )


def as_compute(op: Operation) -> ComputeOp:
    if not isinstance(op, ComputeOp):
        raise DefinitionError(
            diagnosis(
                f"cannot differentiate through '{op.name}', which is hand-written",
                "Take the gradient by its result, write its own backward step, and pass that",
                "as the head of a second te.gradient.",
                line=op.line,
            )
        )
    return op


def uses_by(
    op: ComputeOp, given: Mapping[int, Flow], moving: Set[Tensor]
) -> Iterator[tuple[Tensor, Use]]:
    """The adjoint of each read that `op` makes of a `moving` tensor, from those of its outputs."""
    formula, step = op.formula, op.formula.combiner
    flows = {n: flow.given(formula.domain) for n, flow in given.items()}
    _require_fixed_reducer(op, moving)
    plain = Shares([(formula.values[n], flow) for n, flow in flows.items()], [])
    terms, starts = shares(Reduction(op), flows) if step else plain
    for seeds, axes in (terms, op.root_axes), (starts, op.axis):
        loops = Loops(zip((x.var for x in axes), op.root_ranges, strict=False))
        yield from uses_in(seeds, loops, moving, op)


def with_shared_amounts(op: ComputeOp, uses: list[tuple[Tensor, Use]]) -> list[tuple[Tensor, Use]]:
    """The uses by a map, with its costly amounts worked out in one stage of its own shape.

    This is for a map that reads a tensor at several places, as an LSTM's step reads its gates. That
    tensor's adjoint would otherwise evaluate the whole derivative once for each place.
    """
    own = {axis.var for axis in op.axis}
    costly = {
        n: use.flow.expr
        for n, (_, use) in enumerate(uses)
        if any(isinstance(x, Call) and x.has_load for x in walk(use.flow.amount))
    }
    places = Counter(uses[n][0] for n in costly)
    if op.reduce_axis or max(places.values(), default=0) < 2:
        return uses
    if not own.issuperset(axis_vars(costly.values())):
        return uses
    amounts = list(dict.fromkeys(costly.values()))
    stage = ComputeOp(f"{op.name}.shares", op.axis, (), Formula(tuple(amounts)))
    stored = {amount: x(*op.axis) for amount, x in zip(amounts, stage.outputs, strict=True)}

    def reading(use: Use, amount: Expr) -> Use:
        tests = use.flow.conditions  # One of floats may still keep a gather in range.
        kept = tests if any(map(has_load, use.indices)) else position_tests(tests)
        return use._replace(flow=Flow(tuple(kept), stored[amount]))

    return [(x, reading(use, costly[n]) if n in costly else use) for n, (x, use) in enumerate(uses)]


def uses_by_update(
    op: UpdateOp, given: Mapping[Tensor, Callable[..., Flow]], moving: Set[Tensor]
) -> Iterator[tuple[Tensor, Use]]:
    """Each element is a reduction, from its initial value, of the points that land on it."""
    _require_fixed_reducer(op, moving)
    reduction = Reduction(op)
    element = [axis.var for axis in reduction.element]
    terms, starts = shares(reduction, {x.value_index: flow(*element) for x, flow in given.items()})
    landing = dict[Var, Expr](zip(element, op.formula.position, strict=True))
    terms = [(term, flow.substituted(landing)) for term, flow in terms]
    points = Loops(zip((x.var for x in op.root_axes), op.root_ranges, strict=True))
    yield from uses_in(terms, points, moving, op)
    whole = Loops({x: Interval(ZERO, as_index(n)) for x, n in zip(element, op.shape, strict=True)})
    yield from uses_in(starts, whole, moving, op)


def _require_fixed_reducer(op: FormulaOp, moving: Set[Tensor]) -> None:
    step = op.formula.combiner
    for tensor in tensors_in(step.result + step.identity_element) if step else ():
        if tensor in moving:
            raise DefinitionError(
                diagnosis(
                    f"cannot differentiate '{op.name}' by '{tensor.name}', which its reducer reads",
                    "Read it in the terms, or in init=.",
                    line=op.line,
                )
            )


def uses_in(
    seeds: list[tuple[Expr, Flow]], loops: Loops, moving: Set[Tensor], owner: Operation
) -> Iterator[tuple[Tensor, Use]]:
    """The same for expressions with adjoints, which `owner` evaluates in `loops`."""
    for read, flow in pulled_back(seeds, lambda x: _reads_one_of(x, moving), owner):
        assert isinstance(read, Read)
        check_floats(tensor_of(read))
        yield tensor_of(read), Use(loops, read.indices, flow)


def _reads_one_of(node: Expr, tensors: Set[Tensor]) -> bool:
    return isinstance(node, Read) and tensor_of(node) in tensors


def without_pairs(op: ComputeOp, inlinable: Set[Tensor]) -> ComputeOp:
    """`op`, with the formula in place of each map that it reads by both segment and row.

    Such a map is defined for all pairs and read at few. Its adjoint would be summed over all.
    """
    loops = Loops(zip((x.var for x in op.root_axes), op.root_ranges, strict=True))
    ragged = ragged_vars(loops)
    owners = {x for var in ragged for end in loops[var] for x in end.free_vars if x in loops}

    def inlined(node: Expr) -> Expr:
        if not (isinstance(node, Read) and tensor_of(node) in inlinable):
            return node
        source = tensor_of(node).op
        if not is_map(source) or any(node.free_vars.isdisjoint(x) for x in (ragged, owners)):
            return node
        values = dict[Var, Expr](zip((x.var for x in source.axis), node.indices, strict=True))
        return rewrite(substitute(as_compute(source).body[0], values), inlined, enter=has_load)

    if not owners:
        return op
    formula = op.formula.map(lambda x: rewrite(x, inlined, enter=has_load))
    return op.with_formula(formula, op.reduce_axis)
