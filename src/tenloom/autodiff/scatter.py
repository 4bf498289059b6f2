"""Adjoints of reads at positions that are data. No equation finds who read an element.

So the reader's own loops become an update. For a gather it adds up the adjoint itself. For
segments of rows it only notes which segments hold each row, and the sum is an ordinary stage.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cache

from tenloom.autodiff.derivatives import Flow
from tenloom.autodiff.uses import Loops, Use, ragged_vars
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, FLOAT64
from tenloom.ir.expr import LE, LT, ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import AxisVar, within
from tenloom.tensor.compute import Formula, compute
from tenloom.tensor.reduction import Reducer, sum_, widened
from tenloom.tensor.tensor import Tensor, reads_in
from tenloom.tensor.update import update_op


def _hull(a: Sequence[Expr], b: Sequence[Expr]) -> list[Expr]:
    """The least range that holds two others, either of which may be empty."""
    both = ops.minimum(a[0], b[0]), ops.maximum(a[1], b[1])
    ends = zip(a, b, both, strict=True)
    return [ops.select(a[0] < a[1], ops.select(b[0] < b[1], z, x), y) for x, y, z in ends]


_SPAN = Reducer(_hull, lambda *_: (0, 0), "hull")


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
    dtype = FLOAT64 if any(use.flow.amount.dtype == FLOAT64 for use in uses) else FLOAT32
    total: Tensor = compute(shape, lambda *_: ops.const(0, dtype), f"{name}.initial")
    for loops, indices, (conditions, amount) in uses:
        term = widened(amount, FLOAT32) if amount.dtype.is_half else amount
        formula = Formula(
            (term.astype(dtype),),
            sum_.combiner([dtype], False),
            where=ops.all_of(*conditions),
            position=tuple(map(as_index, indices)),
        )
        total = update_op(name, total.shape, [total], loops, formula).output(0)
    return total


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

        if key not in self._known:
            step = _SPAN.combiner([var.dtype] * 2, True)
            empty = compute(shape, lambda *_: step.identity_element, f"{name}.owners.initial")
            ends = ops.astype(var, var.dtype), ops.astype(var + 1, var.dtype)
            formula = Formula(ends, step, where=ops.all_of(*_inside(at, shape)), position=(*at,))
            owners = update_op(f"{name}.owners", empty[0].shape, empty, loops, formula)
            self._known[key] = owners.outputs
        return self._known[key]


def _inside(indices: Sequence[Expr], shape: Sequence[Expr]) -> list[Expr]:
    spans = (Interval(ZERO, as_index(extent)) for extent in shape)
    return [x for test in map(within, indices, spans) for x in test.operands]
