"""The rules for CPUs. docs/autoschedule.md describes them."""

from __future__ import annotations

from collections.abc import Set

from tenloom.auto.attention import attentions
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.cpu.attention import schedule_attention
from tenloom.auto.cpu.maps import STENCIL_ROWS
from tenloom.auto.cpu.masks import bound_masked_terms
from tenloom.auto.cpu.options import choose_memory_options
from tenloom.auto.cpu.products.blocks import Product
from tenloom.auto.cpu.products.bytes import tensorize_bytes
from tenloom.auto.cpu.products.chains import schedule_chain
from tenloom.auto.cpu.products.paired import schedule_paired
from tenloom.auto.cpu.products.register_tiles import best_register_tile
from tenloom.auto.cpu.products.transforms import schedule_transformed
from tenloom.auto.cpu.reductions import share_terms
from tenloom.auto.cpu.steps import schedule_scans
from tenloom.auto.cpu.threads import share_ragged_work
from tenloom.auto.cpu.tiling import schedule_group
from tenloom.auto.cpu.updates import schedule_update, share_update
from tenloom.auto.cpu.windows import schedule_window
from tenloom.auto.dataflow import Dataflow, inside_scans
from tenloom.auto.grouping import FusionGroup, groups_of, hosted_contractions
from tenloom.auto.pattern import Pattern
from tenloom.auto.updates import updates_of
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.target.machines import Cpu
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import Tensor, tensor_of


def schedule_cpu(
    schedule: Schedule, target: Target, machine: Cpu, choices: Choices, constants: Set[Tensor]
) -> None:
    stepped = inside_scans(schedule.stages)
    parts = [
        share_terms(Pattern(stage), machine)
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp) and stage.op.reduce_axis and stage not in stepped
    ]
    parts += [share_update(x, machine, choices) for x in updates_of(schedule)]
    flow = Dataflow(schedule, choices, STENCIL_ROWS, constants, has_vectors=True)
    flow.whole.update(filter(None, parts))
    schedule_scans(flow, machine, choices)
    for stage in [x for x in flow.patterns if x not in stepped]:
        if stage in flow.patterns and stage not in flow.taken and _is_narrow(stage, flow):
            _schedule_product(flow.patterns[stage], flow, machine, choices)
    for pattern in list(flow.patterns.values()):
        for rule in schedule_paired, schedule_transformed:
            if pattern.stage not in flow.taken:
                rule(pattern, flow, machine, choices)
    for update in flow.updates:
        schedule_update(update, machine, choices)
    for stage, pattern in list(flow.patterns.items()):
        if stage not in flow.taken and tensorize_bytes(pattern, flow, target, machine, choices):
            flow.taken.add(stage)
    for attention in attentions(flow):
        schedule_attention(attention, flow, machine, choices)
    bound_masked_terms(flow, machine, choices)
    # A contraction that stands alone computes the operands that it packs, so it comes before the
    # groups that would otherwise have them.
    products = hosted_contractions(flow)
    chains = [x for x in (groups_of(flow, products) if products else ()) if _is_chain(x, choices)]
    flow.taken.update(x.stage for group in chains for x in group.patterns)
    for group in chains:
        schedule_chain(group, flow, machine, choices)
    for pattern in (x for x in products.values() if x.stage not in flow.taken):
        _schedule_product(pattern, flow, machine, choices)
    for pattern in [x for x in flow.patterns.values() if x.stage not in flow.taken]:
        schedule_window(pattern, flow, machine, choices)
    for group in groups_of(flow, {}):
        schedule_group(group, machine, choices)
    for stage in schedule.stages:
        share_ragged_work(stage)
        choose_memory_options(stage, machine, choices)


def _schedule_product(pattern: Pattern, flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    host = flow.epilogue(pattern.stage) or pattern  # A later one may have inlined its epilogue.
    if plan := best_register_tile(pattern, host, flow, machine, choices):
        Product(plan, flow, machine, choices).schedule()


def _is_narrow(stage: Stage, flow: Dataflow) -> bool:
    """Whether it sums over narrow weights by groups, or for one row, which no chain can take."""
    parts = flow.partial_sums(stage)
    pattern = parts or flow.patterns[stage]
    if not parts and contractions(pattern, pattern):
        return False
    weights = (x for x in map(tensor_of, pattern.reads) if flow.is_packed_ahead(x, pattern.stage))
    return bool(pattern.reducing) and any(x.dtype.itemsize < 4 for x in weights)


def _is_chain(group: FusionGroup, choices: Choices) -> bool:
    """Whether it has more than one contraction and that one's epilogue."""
    hosts = group.contractions
    own = {*hosts, *(x.stage for x in hosts.values())}
    is_more = len(hosts) > 1 or any(x.stage not in own for x in group.patterns)
    return bool(hosts and is_more and choices.pick(f"{group.leader.stage.index}.chain", 1, [0]))
