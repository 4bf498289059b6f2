"""Adjoints of reads at positions that are data. No equation finds who read an element.

So the reader's own loops run again, and store. For a gather they add up the adjoint itself. For
segments of rows they only note which segments hold each row, and the sum is an ordinary stage.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from tenloom.autodiff.derivatives import Flow
from tenloom.autodiff.uses import Loops, Use, ragged_vars
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64, INT64
from tenloom.ir.expr import LE, LT, ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import AxisVar, within
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.declared import DeclaredBuffer
from tenloom.tensor.extern import ExternOp, extern
from tenloom.tensor.reduction import widened
from tenloom.tensor.tensor import Tensor, reads_in, tensors_in

_MOST_ROUNDINGS = 64  # An element that gets more terms than this needs a float64 total.


class ScatterAdd(ExternOp):
    """Zeros, with the amount of each of `uses` added at its indices. Those give its own adjoint."""

    saved_as = ExternOp
    uses: Sequence[Use]


def is_scattered(use: Use) -> bool:
    """Whether it is a gather, or reads segments of single elements, too few for a loop each."""
    if any(not x.free_vars.isdisjoint(use.loops) for x in reads_in(*use.indices)):
        return True
    loops, unsolved = _segment_loops(use)
    return bool(unsolved) and len(loops) == len(use.loops)


def _segment_loops(use: Use) -> tuple[Loops, list[Var]]:
    """The loops that pick a row of a segment, and those among them that no index gives away."""
    ragged = ragged_vars(use.loops)
    needed = {var for x in use.indices if not x.free_vars.isdisjoint(ragged) for var in x.free_vars}
    owners: set[Var] = set()
    for var, span in reversed(use.loops.items()):
        if var in needed | owners:
            owners |= {x for end in span for x in end.free_vars if x in use.loops}
    loops = {var: span for var, span in use.loops.items() if var in needed | owners}
    moved_by = [index.free_vars & use.loops.keys() for index in use.indices]
    return loops, [var for var in loops if var in owners and {var} not in moved_by]


def scatter_add(uses: Sequence[Use], shape: Sequence[Expr], name: str) -> Tensor:
    """The sum of `uses` in a tensor of `shape`, in at least 32 bits."""
    is_double = any(use.flow.amount.dtype == FLOAT64 for use in uses)

    def body(_: Any, outputs: list[DeclaredBuffer]) -> Any:
        ib, [out] = IRBuilder(), outputs
        if is_double:
            _add_up(ib, uses, out)
            return ib.get()
        with ib.if_scope(_has_few_hits(ib, uses, shape)):
            _add_up(ib, uses, out)
        with ib.else_scope():
            totals = ib.allocate(FLOAT64, shape, f"{name}.totals").asobject()
            _add_up(ib, uses, totals)
            _fill(ib, out, totals.vload)
        return ib.get()

    exprs = (x for use in uses for x in (*_positions(use), use.flow.expr))
    plain = extern([shape], tensors_in(exprs), body, name, FLOAT64 if is_double else FLOAT32).op
    fields = plain.inputs, plain.input_placeholders, plain.output_placeholders, plain.body
    op = ScatterAdd(name, plain.shapes, *fields)
    op.uses = uses
    return op.output(0)


def _add_up(ib: IRBuilder, uses: Sequence[Use], totals: DeclaredBuffer) -> None:
    _fill(ib, totals, lambda _: 0)
    for use in uses:
        row = _row_vars(use)
        loops = {v: span for v, span in use.loops.items() if v not in row}
        with _running(ib, loops | {v: use.loops[v] for v in row}, use.flow.conditions) as here:
            at, term = [*map(here, use.indices)], here(use.flow.amount)
            term = widened(term, FLOAT32) if term.dtype.is_half else term
            ib.emit(totals.vstore(at, totals.vload(at) + term.astype(totals.dtype)))


def _row_vars(use: Use) -> list[Var]:
    """The loops that only step along the last axes. They are best innermost."""
    row: list[Var] = []
    for count in range(len(use.indices), 0, -1):
        var = next((v for v in use.loops if as_index(v) is use.indices[count - 1]), None)
        others = *use.indices[: count - 1], *(end for span in use.loops.values() for end in span)
        if var is None or any(var in x.free_vars for x in others):
            break
        row.insert(0, var)
    return row


def _has_few_hits(ib: IRBuilder, uses: Sequence[Use], shape: Sequence[Expr]) -> Any:
    """Counting costs little beside whole rows. Beside single elements, it is not worth trying."""
    rows = [_row_vars(use) for use in uses]
    for use, row in zip(uses, rows, strict=True):
        if not row or any(not x.free_vars.isdisjoint(row) for x in use.flow.conditions):
            return False
    most = ib.allocate(INT64, 1, "most", "local")
    most[0] = ops.const(0, INT64)
    for use, row in zip(uses, rows, strict=True):
        hits = ib.allocate(INT64, shape[: -len(row)], "hits").asobject()
        _fill(ib, hits, lambda _: 0)
        loops = {var: span for var, span in use.loops.items() if var not in row}
        is_read = [use.loops[var].extent > 0 for var in row]
        with _running(ib, loops, [*is_read, *use.flow.conditions]) as here:
            at = [*map(here, use.indices[: -len(row)])]
            ib.emit(hits.vstore(at, hits.vload(at) + 1))
            most[0] = ops.maximum(most[0], hits.vload(at))
    return most[0] <= _MOST_ROUNDINGS


class Owners:
    """Which segments hold each row. Stages that run over the same segments share the answer."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Sequence[Tensor]] = {}
        self._var = cache(lambda depth, dtype: AxisVar(f"v{depth}", dtype))

    def limited(self, use: Use, tensor: Tensor) -> Use:
        """`use`, under conditions that keep a segment between the first and last to hold its row.

        They are true of every term, and are there for the solver to make into a loop's ends.
        """
        loops, unsolved = _segment_loops(use)
        moved_by = [index.free_vars & use.loops.keys() for index in use.indices]
        axes = [n for n, moving in enumerate(moved_by) if moving and moving <= loops.keys()]
        at, shape = [use.indices[n] for n in axes], [tensor.shape[n] for n in axes]
        flow = use.flow
        for var in unsolved:
            first, stop = (as_index(x(*at)) for x in self._ends(var, loops, at, shape, tensor.name))
            limits = LE(first, as_index(var)), LT(as_index(var), stop)
            flow = Flow((*flow.conditions, *_inside(at, shape), *limits), flow.amount)
        return use._replace(flow=flow)

    def _ends(
        self, var: Var, loops: Loops, at: Sequence[Expr], shape: Sequence[Expr], name: str
    ) -> Sequence[Tensor]:
        """For each element, the least `var` that reaches it, and one past the greatest."""
        same = {x: self._var(depth, x.dtype) for depth, x in enumerate(loops)}
        positions = var, *(end for span in loops.values() for end in span), *at
        key = tuple(substitute(x, same) for x in positions), tuple(shape)

        def body(_: Any, ends: list[DeclaredBuffer]) -> Any:
            ib, (first, stop) = IRBuilder(), ends
            _fill(ib, first, lambda _: 0)
            _fill(ib, stop, lambda _: 0)
            with _running(ib, loops, _inside(at, shape)) as here:
                place, own = [*map(here, at)], here(var)
                low, high = ib.let("low", first.vload(place)), ib.let("high", stop.vload(place))
                ib.emit(first.vstore(place, ops.select(low < high, ops.minimum(low, own), own)))
                last = ops.select(low < high, ops.maximum(high - 1, own), own)
                ib.emit(stop.vstore(place, last + 1))
            return ib.get()

        if key not in self._known:
            inputs = tensors_in(positions)
            self._known[key] = extern([shape, shape], inputs, body, f"{name}.owners", var.dtype)
        return self._known[key]


def _inside(indices: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
    spans = (Interval(ZERO, as_index(extent)) for extent in shape)
    return [x for test in map(within, indices, spans) for x in test.operands]


def _positions(use: Use) -> list[Expr]:
    return [*(end for span in use.loops.values() for end in span), *use.indices]


@contextmanager
def _running(
    ib: IRBuilder, loops: Loops, conditions: Sequence[Expr], kind: str = "serial"
) -> Iterator[Callable[[Expr], Expr]]:
    """Opens the loops, the first of that `kind`. What it gives puts an expression in them."""
    values: dict[Var, Expr] = {}
    here = partial(substitute, values=values)
    with ExitStack() as scopes:
        for var, span in loops.items():
            ends = here(span.min), here(span.min + span.extent)
            loop = ib.for_range(*ends, var.name, INT64, "serial" if values else kind)
            values[var] = as_index(scopes.enter_context(loop))
        scopes.enter_context(ib.if_scope(here(ops.all_of(*conditions))))
        yield here


def _fill(ib: IRBuilder, buffer: DeclaredBuffer, value: Callable[[Any], Any]) -> None:
    loops: Loops = {AxisVar("i"): Interval(ZERO, as_index(extent)) for extent in buffer.shape}
    with _running(ib, loops, (), "parallel") as here:
        at = [*map(here, loops)]
        ib.emit(buffer.vstore(at, ops.astype(value(at), buffer.dtype)))
