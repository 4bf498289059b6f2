"""Products of 8-bit integers that no instruction takes as they are. `int8_gemm` converts them."""

from __future__ import annotations

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import Contraction, contractions
from tenloom.auto.cpu.inner_loops import put_last
from tenloom.auto.cpu.products.blocks import PRODUCT_DISCOUNT
from tenloom.auto.cpu.products.dots import dot_step, step_of
from tenloom.auto.cpu.products.panels import copy_for, panel_order, relaid
from tenloom.auto.cpu.threads import shared_out
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.pattern import Pattern
from tenloom.intrinsics.dots import GROUP
from tenloom.intrinsics.int8 import int8_gemm
from tenloom.ir.expr import Read
from tenloom.target import Target
from tenloom.target.machines import Cpu

_MIN_ROWS = 4  # With fewer, packing takes longer than the product.


def tensorize_bytes(
    pattern: Pattern, flow: Dataflow, target: Target, machine: Cpu, choices: Choices
) -> bool:
    """Schedule the stage through `int8_gemm`, if that computes it."""
    if target.kind.name != "llvm" or (found := _operands(pattern)) is None:
        return False
    way, left, right = found
    if dot_step(way, machine):
        return False
    stage, (k,), i, j = pattern.stage, pattern.op.reduce_axis, way.rows[-1], way.columns[-1]
    intrin = int8_gemm(target, left.dtype)
    depth, width = int(intrin.inputs[0].shape[1]), int(intrin.inputs[1].shape[2])  # type: ignore[call-overload]
    if pattern.extents[j] < width or pattern.extents[k] < GROUP or pattern.extents[i] < _MIN_ROWS:
        return False

    if pattern.producer(left).is_inlined or pattern.plain_axes(left)[-2:] != [i, k]:
        rows = stage.schedule[stage.schedule.cache_read(left.tensor, "global", [stage])]  # type: ignore[arg-type]
        _, summed, across = panel_order(pattern, left, (i,))
        put_last(rows, [rows.op.axis[n] for n in (*across, *summed)])
        rows = relaid(rows)
        rows.vectorize(rows.op.axis[-1])
    copy = copy_for(stage, pattern, right, flow)
    outside, (term,), (column,) = (
        [copy.op.axis[n] for n in part] for part in panel_order(pattern, right, (j,))
    )
    (panel, lane), (group, byte) = copy.split(column, width), copy.split(term, GROUP)
    put_last(copy, [*outside, panel, group, lane, byte])
    packed = relaid(copy)

    panels = ceil_div(pattern.extents[j], width)
    count = max(2, min(machine.second_cache // 4 // (depth * width), panels // (2 * machine.cores)))
    count = choices.pick(f"{stage.index}.panels", evened(panels, count), [2, 4, 8, 16])
    block, columns = stage.split(j, count * width)
    part, rows_inside = stage.split(i, nparts=ceil_div(machine.cores, ceil_div(panels, count)))
    terms, terms_inside = stage.split(k, depth)
    tasks = [*(x for x in pattern.spatial if x is not i and x is not j), block, part]
    put_last(stage, [*tasks, terms, rows_inside, columns, terms_inside])
    stage.tensorize(rows_inside, intrin)
    shared_out(stage, tasks, [pattern], machine, choices, 4 * PRODUCT_DISCOUNT)

    packed.compute_at(stage, terms)
    panel, group, _, byte = packed.op.axis[-4:]
    if pattern.is_dense(j):
        packed.reorder(group, panel)
    packed.unroll(byte)  # LLVM then interleaves four rows with vector shuffles.
    return True


def _operands(pattern: Pattern) -> tuple[Contraction, Read, Read] | None:
    """The left and right reads, if the stage is a plain product of bytes along its last axes."""
    if len(pattern.op.reduce_axis) != 1 or pattern.op.formula.init:
        return None
    for way in contractions(pattern, pattern):
        i, j = way.rows[-1:], way.columns[-1:]
        plain = Contraction(pattern, pattern, i, j)
        for dtype in ("int8", "uint8") if [*i, *j] == list(pattern.op.axis[-2:]) else ():
            if (step := step_of(plain, dtype, "int8")) and plain.packable(i, j) == [step.left]:
                return way, step.left, step.right
    return None
