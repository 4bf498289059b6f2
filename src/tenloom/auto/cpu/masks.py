"""A mask is a bound: where a reduction is to skip the terms that its mask removes."""

from __future__ import annotations

from collections.abc import Sequence

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.auto.attention import QUERY_BLOCK, Attention
from tenloom.auto.choices import Choices
from tenloom.auto.contraction import contractions
from tenloom.auto.cpu.reductions import dense_terms
from tenloom.auto.cpu.tiling import schedule_group
from tenloom.auto.dataflow import Dataflow
from tenloom.auto.grouping import FusionGroup
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import ZERO, FloorDiv, IntImm
from tenloom.ir.visit import rewrite, walk
from tenloom.schedule.rewriting.bounding import term_bounds, walked_axis
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Tensor

_BLOCKS = range(16, 2 * QUERY_BLOCK + 1, 16)  # Whole vectors, of any width.
_MIN_TERMS = 256  # Fewer take no longer than a row's margins do.


def bound_masked_terms(flow: Dataflow, machine: Cpu, choices: Choices) -> None:
    """For each long reduction whose rows can have ranges of their own and still use vectors."""
    for stage, pattern in list(flow.patterns.items()):
        if stage in flow.taken or pattern.volume(pattern.op.reduce_axis) < _MIN_TERMS:
            continue
        if (bounds := term_bounds(pattern.op, scan=False)) is None or contractions(
            pattern, pattern
        ):
            continue
        used = frozenset().union(*(x.free_vars for x in bounds.margins))
        has_lanes = dense_terms(pattern) or all(x.var not in used for x in pattern.spatial[-1:])
        if has_lanes and choices.pick(f"{stage.index}.bound", 1, [0]):
            made = stage.schedule.bound_terms(stage.origin_op.output(0))
            flow.refresh(stage)
            _schedule_margins(made, pattern, flow, machine, choices)


def bound_keys(
    attention: Attention,
    query: IterVar | None,
    block: int,
    flow: Dataflow,
    machine: Cpu,
    choices: Choices,
) -> None:
    """Give each `block` of steps along `query` one range of keys, which is as short as can be."""
    scores = attention.scores
    is_long = scores.extents[attention.key] > QUERY_BLOCK or not scores.is_constant(attention.key)
    for pattern in (x for x in attention.stages[1:] if x.op.reduce_axis):
        rows = query and attention.own(pattern, query)
        if pattern.is_ragged:
            period = rows and range_period(pattern, rows)
            is_wanted = rows in set(pattern.bounding) and not (period and period % block == 0)
        else:
            is_wanted = is_long and term_bounds(pattern.op, scan=True) is not None
        if is_wanted:
            stage = pattern.stage
            made = stage.schedule.bound_terms(stage.origin_op.output(0), rows, block, scan=True)
            _schedule_margins(made, pattern, flow, machine, choices)


def can_share_ranges(attention: Attention, query: IterVar) -> bool:
    """Whether `bound_keys` can give a block of queries, and all their columns, one range."""
    ragged = [x for x in attention.stages if attention.own(x, query) in set(x.bounding)]
    is_even = attention.column not in set(attention.product.bounding)
    return is_even and all(walked_axis(x.op) for x in ragged)


def has_one_range(attention: Attention, query: IterVar) -> bool:
    """Whether every step along `query` takes the same keys, as the heads of a group do."""
    product = attention.product
    is_settled = product.is_ragged or term_bounds(product.op, scan=True) is None
    return is_settled and all(
        attention.own(x, query) not in set(x.bounding) for x in attention.stages
    )


def has_own_ranges(pattern: Pattern, rows: IterVar) -> bool:
    """Whether the range of a reduction may change from each row to the next."""
    return rows in set(pattern.bounding) and not range_period(pattern, rows)


def range_period(pattern: Pattern, rows: IterVar) -> int | None:
    """So many rows share each range, if the definition says so and a block may be that long."""
    row, ends = pattern.vars[rows], [simplify(x, Facts()) for x in pattern.formula.ranges[0]]
    match [x for x in walk(*ends) if isinstance(x, FloorDiv) and x.a is row]:
        case [FloorDiv(_, IntImm(_, size)) as block] if size in _BLOCKS:
            rest = (rewrite(end, lambda x: ZERO if x is block else x) for end in ends)
            return None if any(row in x.free_vars for x in rest) else size
    return None


def _schedule_margins(
    made: Sequence[Tensor], reader: Pattern, flow: Dataflow, machine: Cpu, choices: Choices
) -> None:
    """They stay at the root, and so must what they read. Only a scan has much to do."""
    for stage in (reader.stage.schedule[x] for x in made):
        pattern = Pattern(stage)
        flow.whole.update(pattern.producers)
        if pattern.reducing and not pattern.is_ragged:
            schedule_group(FusionGroup(pattern, pattern.spatial), machine, choices)
        elif not pattern.reads and stage.op.num_outputs == 1:
            stage.compute_inline()
