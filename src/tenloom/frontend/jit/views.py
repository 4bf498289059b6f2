"""Layout propagation: a trace, rewritten to read strided arguments where they lie.

    X = base.T                      X = base.T
    Y[i, j] = exp(X[i, j])    ->    Y'[j, i] = exp(X[i, j]),  Y = Y'.T

Each argument becomes a view of its base, which the scheduler inlines. A stage that goes through
transposed tensors element by element is stored transposed too, and so may a result be.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tenloom.auto.reordering import commutes, following
from tenloom.frontend.jit.layouts import Layout, Order
from tenloom.frontend.jit.tracing import Trace
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import ONE, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import ordered
from tenloom.tensor.axis import IterVar, size_var
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.graph import operations
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Operation, Tensor, placeholder, reads_in, tensor_of


class ViewTrace(NamedTuple):
    """`trace` takes bases in place of views, and then the `sizes` and the steps that were None.

    Each output that has a layout among `results` is stored in it.
    """

    trace: Trace
    sizes: list[Var]
    results: list[Layout | None]


def through_views(traced: Trace, layouts: Sequence[Layout | None], reorders: bool) -> ViewTrace:
    """For inputs that have these `layouts`. Only if it `reorders` may the results get any."""
    inputs, steps = [*traced.inputs], list[Var]()
    tensors: dict[Tensor, Tensor] = {}
    orders: dict[Tensor, Order] = {}
    for n, (tensor, layout) in enumerate(zip(traced.inputs, layouts, strict=True)):
        if layout and isinstance(tensor, Tensor):
            known = [x or size_var(f"{tensor.name}.step", INT64) for x in layout.steps]
            steps += [x for x in known if isinstance(x, Var)]
            layout = layout._replace(steps=tuple(map(as_index, known)))
            shape = layout.base_shape([*map(as_index, tensor.shape)])
            inputs[n] = base = placeholder(shape, tensor.dtype, tensor.name)
            tensors[tensor], orders[tensor] = _view(tensor, base, layout), layout.order
    # A base need not show its view's extents.
    sizes = ordered({var for x in tensors for var in x.op.free_vars}.difference(inputs))
    stored = _propagate(traced, tensors, orders)
    is_kept = [reorders and x in stored and x.dtype.lanes == 1 for x in traced.outputs]
    pairs = [*zip(traced.outputs, is_kept, strict=True)]
    outputs = [stored[x] if keeps else tensors.get(x, x) for x, keeps in pairs]
    results = [Layout(orders[x]) if keeps else None for x, keeps in pairs]
    trace = replace(traced, inputs=[*inputs, *sizes, *steps], outputs=outputs)
    return ViewTrace(trace, [*sizes], results)


def _view(tensor: Tensor, base: Tensor, layout: Layout) -> Tensor:
    """It has the name and the shape of `tensor`, which errors cite."""

    def element(*indices: Expr) -> Expr:
        return base(*layout.base_indices([*map(as_index, tensor.shape)], [*map(as_index, indices)]))

    view: Tensor = compute(tensor.shape, element, tensor.name)
    return view


def _propagate(
    traced: Trace, tensors: dict[Tensor, Tensor], orders: dict[Tensor, Order]
) -> dict[Tensor, Tensor]:
    """Add what replaces each stage to `tensors`. The result has the bases of those in `orders`."""
    stages = operations(x.op for x in traced.outputs)
    scans = [op for op in stages if isinstance(op, ScanOp)]
    # A scan's stages keep their axes, of which the first is time.
    stepped = {x.op for op in scans for x in (*op.state_placeholder, *op.input_tensors)}
    stored: dict[Tensor, Tensor] = {}
    for op in stages:
        if not isinstance(op, ScanOp) and any(x.op in stepped for x in op.input_tensors):
            stepped.add(op)
        if tensors.keys().isdisjoint(op.input_tensors):
            continue
        new, order = op.reading(tensors), None
        if isinstance(op, ComputeOp) and op not in stepped:
            new, order = _reordered(op, new, orders)
        for old, made in zip(op.outputs, new.outputs, strict=True):
            tensors[old] = _view(old, made, Layout(order)) if order else made
            if order:
                stored[old], orders[old] = made, order
    return stored


def _reordered(
    old: ComputeOp, new: Operation, orders: Mapping[Tensor, Order]
) -> tuple[Operation, Order | None]:
    """`new`, with its axes and its terms in the order in which `old` finds them in memory."""
    assert isinstance(new, ComputeOp)
    formula, reads = new.formula, reads_in(*old.formula.values)
    extents = {x: span.extent for x, span in zip(old.root_axes, old.root_ranges, strict=True)}
    axes = _agreed(old.axis, extents, reads, orders)
    terms = [*old.reduce_axis]
    own = {x.var for x in terms}
    is_box = all(own.isdisjoint(end.free_vars) for span in formula.ranges for end in span)
    if formula.combiner and len(terms) > 1 and is_box and commutes(formula.combiner):
        spans = dict(zip(terms, formula.ranges, strict=True))
        terms = _agreed(terms, extents, reads, orders)
        formula = replace(formula, ranges=tuple(spans[x] for x in terms))
    made = ComputeOp(old.name, axes, terms, formula, old.tag, old.attrs)
    made.line = old.line
    places = {axis: n for n, axis in enumerate(old.axis)}
    order = tuple(places[axis] for axis in axes)
    return made, None if order == tuple(sorted(order)) else order


def _agreed(
    axes: Sequence[IterVar],
    extents: Mapping[IterVar, Expr],
    reads: Sequence[Read],
    orders: Mapping[Tensor, Order],
) -> list[IterVar]:
    """`axes` in the order of the reads that move with each, if those agree and one is of a view."""
    moving = [axis for axis in axes if extents[axis] is not ONE]
    votes, has_view = set(), False
    for read in reads:
        order = orders.get(tensor_of(read), range(len(read.indices)))
        places = [[n for n in order if x.var in read.indices[n].free_vars] for x in moving]
        if all(len(x) == 1 for x in places) and len({x[0] for x in places}) == len(moving):
            votes.add(tuple(following(read, moving, order)))
            has_view |= tensor_of(read) in orders
    if len(votes) != 1 or not has_view:
        return [*axes]
    chosen = iter(votes.pop())
    return [axis if extents[axis] is ONE else next(chosen) for axis in axes]
