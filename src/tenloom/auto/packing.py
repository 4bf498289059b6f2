"""Laying out a contraction's constant operands ahead of time, as its kernel would on each call."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from tenloom.auto.choices import Choices
from tenloom.auto.cpu.panels import panel_order
from tenloom.auto.cpu.register_tiles import RegisterTile, best_register_tile
from tenloom.auto.dataflow import Dataflow
from tenloom.ir import ops
from tenloom.ir.expr import Expr, IntImm, Read
from tenloom.ir.index import as_index
from tenloom.ir.visit import has_load, rewrite
from tenloom.schedule.schedule import create_schedule
from tenloom.target import Target
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Operation, Tensor, placeholder, tensor_of


def pack_constants(
    outputs: Sequence[Tensor], constants: Collection[Tensor], target: Target
) -> tuple[list[Tensor], dict[Tensor, Tensor]]:
    """The same outputs, reading panels in place of those `constants` that are worth packing.

    Each new placeholder comes with the tensor that fills it, which reads one of the constants.
    """
    if target.is_gpu:
        return list(outputs), {}
    flow = Dataflow(create_schedule(list(outputs)), Choices(), constants=set(constants))
    plans: dict[Operation, RegisterTile] = {}
    for stage, pattern in flow.patterns.items():
        host = flow.epilogue(stage) or pattern
        plan = best_register_tile(pattern, host, flow, target.machine, Choices())
        if plan and plan.is_packed_ahead and not flow.stepped:
            plans[stage.op] = plan
    layouts: dict[Tensor, Tensor] = {}
    new: dict[Tensor, Tensor] = {}
    for op in producers_first([x.op for x in outputs], lambda op: [x.op for x in op.input_tensors]):
        changed = _reading_panels(plans[op], layouts) if op in plans else op
        if any(tensor in new for tensor in op.input_tensors):
            changed = changed.reading(new)
        if changed is not op:
            new.update(zip(op.outputs, changed.outputs, strict=True))
    return [new.get(x, x) for x in outputs], layouts


def _reading_panels(plan: RegisterTile, layouts: dict[Tensor, Tensor]) -> Operation:
    way, width = plan.way, plan.width
    op: ComputeOp = way.pattern.op
    orders = {}
    for read in way.packable(way.columns, way.rows):
        outside, summed, (across,) = panel_order(way.pattern, read, way.columns)
        layout = _panels(tensor_of(read), outside, across, summed, width)
        packed = placeholder(layout.shape, layout.dtype, layout.name)
        layouts[packed], orders[tensor_of(read)] = layout, (packed, outside, across, summed)

    def change(node: Expr) -> Expr:
        if not isinstance(node, Read) or tensor_of(node) not in orders:
            return node
        (packed, outside, across, summed), at = orders[tensor_of(node)], node.indices
        panel, lane = at[across] // width, at[across] % width
        return packed(*(at[n] for n in outside), panel, *(at[n] for n in summed), lane)

    formula = op.formula.map(lambda expr: rewrite(expr, change, enter=has_load))
    return op.with_formula(formula, op.reduce_axis)


def _panels(source: Tensor, outside: list[int], across: int, summed: list[int], width: int) -> Any:
    """`source` with its axis `across` cut into panels, the last of which is filled with zeros."""
    extent = as_index(source.shape[across])
    assert isinstance(extent, IntImm)

    def element(*indices: Expr) -> Expr:
        at = dict(zip([*outside, across, *summed], indices, strict=False))
        at[across] = at[across] * width + indices[-1]
        value = source(*(at[n] for n in range(source.ndim)))
        return ops.select(at[across] < extent, value, ops.const(0, source.dtype))

    before, after = ([source.shape[n] for n in part] for part in (outside, summed))
    shape = [*before, -(-extent.value // width), *after, width]
    return compute(shape, element, f"{source.name}_panels")
