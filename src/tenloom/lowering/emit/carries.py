"""Wide carries: a scan that keeps each running total in float64, and rounds only what it stores.

for t in range(1, n):                  for t in range(1, n):
    S[t] = S[t - 1] + X[t]      ->         carry = (S[0] if t == 1 else carry) + float64(X[t])
                                           S[t] = float32(carry)
"""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT32, FLOAT64
from tenloom.ir.expr import ONE, TRUE, Expr, Load, Read
from tenloom.ir.numerics.functions import MULTIPLY_ADD
from tenloom.ir.stmt import Block, Store
from tenloom.ir.visit import has_load, substitute, walk
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.emit.storage import Storage
from tenloom.schedule.stage import Stage
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Tensor


def carry_path(value: Expr, state: Tensor, element: Sequence[Expr]) -> list[Expr]:
    """The sums, choices and conversions that lead from an element's last value to `value`.

    The reads of that last value are in it too, and operands come first. Most scans have none.
    """
    previous = [(poly(x) - (n == 0)).expr for n, x in enumerate(element)]
    path: dict[Expr, None] = {}
    for node in walk(value, enter=has_load):
        if isinstance(node, Read):
            indices = (poly(index).expr for index in node.indices)
            if node.tensor is state and all(x is y for x, y in zip(indices, previous, strict=True)):
                path[node] = None
        elif node.dtype.is_float and any(x in path for x in _carriers(node)):
            path[node] = None
    return list(path) if value in path else []


def _carriers(node: Expr) -> tuple[Expr, ...]:
    """The operands that the node passes on, or adds to."""
    match node:
        case e.Add() | e.Cast():
            return node.operands
        case e.Sub(a, _):
            return (a,)
        case e.Select(_, a, b):
            return a, b
        case e.InRange():
            return (node.value,)
        case e.Call(_, name, (_, _, addend)) if name == MULTIPLY_ADD:
            return (addend,)
    return ()


def carried_update(stage: Stage, bounds: Bounds, storage: Storage, result: Load) -> Block:
    """The statements for one element of a scan's update, if it has a carry. The scan allocates it.

    Unasked, 16-bit floats get one of float32 wherever they can, as their sums do.
    """

    def without(why: str) -> Block:
        if stage.carry_widened_at is None:
            return ()
        what = f"cannot widen the carry of stage '{stage.name}'"
        raise ScheduleError(diagnosis(what, why, line=stage.carry_widened_at))

    if not (stage.carry_widened_at or (result.dtype.is_half and stage.op.num_outputs == 1)):
        return ()
    plan, scan = bounds.plans[stage], bounds.definitions.enclosing.get(stage)
    output = stage.origin_op.output(0)
    if scan is None or not isinstance(scan.op, ScanOp) or output not in set(scan.op.update):
        return without("It is not the update of a scan.")
    readers = {access.reader for access in bounds.accesses[stage]}
    if stage.attachment or readers - {scan} or plan.region.box[0].extent is not ONE:
        return without("It must be computed once in each step, for the scan alone.")
    state = next(
        x for x, y in zip(scan.op.state_placeholder, scan.op.update, strict=True) if y is output
    )
    definition = bounds.definitions[stage]
    value, (step, *place) = definition.formula.values[0], definition.variables.values()
    if plan.formula.combiner or not (path := carry_path(value, state, [step, *place])):
        return without(f"It does not add to the same element of '{state.name}', a row back.")
    if plan.nest.stores is not TRUE:
        return without("Its store predicate may skip a step.")

    window = storage.windows[state]
    rows, at = window.buffer, window.indices((step, *place))[1:]
    dtype = (FLOAT64 if stage.carry_widened_at else FLOAT32).with_lanes(value.dtype.lanes)
    carry = Load(Buffer(f"{scan.name}.carry", dtype, rows.shape[1:], rows.scope), at)
    storage.allocations[scan].append(carry.buffer)
    is_first = ops.equal(step, bounds.interface.index(scan.op.steps.min))
    wide: dict[Expr, Expr] = {}

    def widened(node: Expr) -> Expr:
        return wide[node] if node in wide else ops.astype(node, dtype)

    for node in path:
        match node:
            case Read():
                wide[node] = ops.select(is_first, widened(node), carry)
            case e.InRange(index, extent, inner):
                wide[node] = node.with_operands([index, extent, widened(inner)])
            case e.Cast(_, inner):
                wide[node] = widened(inner)
            case e.Select(condition, a, b):
                wide[node] = e.Select(condition, widened(a), widened(b))
            case e.Call(_, name, operands):
                wide[node] = ops.call(name, *map(widened, operands))
            case _:
                wide[node] = node.with_operands([*map(widened, node.operands)])
    total, kept = (substitute(x, plan.nest.values) for x in (wide[value], carry))
    assert isinstance(kept, Load)
    return (
        Store(kept.buffer, kept.indices, simplify(total, plan.nest.core.facts)),
        Store(result.buffer, result.indices, ops.astype(kept, result.dtype)),
    )
