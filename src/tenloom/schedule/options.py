"""The primitives that set loop options: what each needs of its stage, and which loops get it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tenloom.errors import ScheduleError, diagnosis, user_line
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, Cast, Expr, IntImm, Read
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.stmt import NO_OPTIONS, LoopKind, LoopOptions, checked_options
from tenloom.ir.visit import walk
from tenloom.schedule.loops import refusal, require_loops, surviving
from tenloom.schedule.relations import Split, ancestors
from tenloom.tensor.axis import AxisKind, IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, FormulaOp
from tenloom.tensor.graph import producers_first
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage

_MAX_STRAIGHT = 256  # A vectorized loop of no more steps may become straight-line code.
_OFF = {
    "tail": "axis, 'guard'",
    "pad_rows": 1,
    "strip_accumulators": 0,
    "prefetch_rows": 0,
    "stream_stores": None,
}


@dataclass(frozen=True, eq=False)
class Request:
    """One call of such a primitive. One that only turns a default off needs nothing."""

    primitive: str
    axis: IterVar | None
    options: LoopOptions
    is_on: bool
    line: str


def request(
    stage: Stage, primitive: str, is_on: bool, axis: IterVar | None = None, **options: Any
) -> None:
    require_loops(stage, f"use {primitive} on")
    given = checked_options(options, f"cannot use {primitive} on stage '{stage.name}'")
    stage.requests.append(Request(primitive, axis, given, is_on, user_line()))


def _in_force(stage: Stage) -> dict[tuple[str, IterVar | None], Request]:
    """The last for each primitive and loop. One for an axis goes to its innermost loop."""
    return {
        (x.primitive, x.axis and (surviving(stage, x.axis) or x.axis)): x for x in stage.requests
    }


def as_size_condition(stage: Stage, given: Any) -> Expr:
    condition = ops.as_condition(given)
    if condition.has_load or axis_vars([condition]) or not condition.free_vars:
        what = f"cannot specialize stage '{stage.name}' for '{condition}'"
        why = "Give a condition on symbolic sizes or scalar arguments, with no axis and no tensor."
        raise ScheduleError(diagnosis(what, why))
    return condition


def loop_options(stage: Stage, leaf: IterVar) -> LoopOptions:
    options = stage.marks[leaf].options if leaf in stage.marks else NO_OPTIONS
    for (primitive, axis), asked in _in_force(stage).items():
        is_of_rows = primitive in ("strip_accumulators", "pad_rows")
        if (stage.leaf_iter_vars[-1] if is_of_rows else axis or leaf) is leaf:
            options = options.updated(asked.options)
    return options


def require_applicable(stage: Stage) -> None:
    """This waits for lowering, since later primitives change the loops."""
    if stage.specializations and stage.is_inlined:
        what = f"cannot specialize stage '{stage.name}', which is inlined"
        raise ScheduleError(diagnosis(what, "Specialize a stage that reads it."))
    for loop, mark in stage.marks.items():
        if mark.options.min_work and has_ragged_work(stage):
            advice = "Its work depends on lengths in memory, so it is always shared. Omit min_work."
            raise refusal(stage, "count the work of", loop, advice, line=mark.line)
    for (primitive, axis), asked in _in_force(stage).items():
        why = obstacle(stage, primitive, axis) if asked.is_on else None
        if axis and axis not in set(stage.leaf_iter_vars):
            why = f"Its axis '{axis}' has gone to another stage. Call it on that one."
        if why:
            what = f"cannot use {primitive} on stage '{stage.name}'"
            advice = f"Or turn it off, with {primitive}({_OFF[primitive]})."
            raise ScheduleError(diagnosis(what, why, advice, line=asked.line))


def has_ragged_work(stage: Stage) -> bool:
    """Whether it, or a stage that is attached to it, reduces over a length in memory."""
    return any(map(_is_ragged, _inside(stage)))


def obstacle(stage: Stage, primitive: str, axis: IterVar | None = None) -> str | None:
    """Why the primitive cannot apply to the stage as it now is, if it cannot."""
    op, leaves = stage.op, stage.leaf_iter_vars
    if stage.tensorized and primitive == "tail" and axis in set(leaves[:-1]):
        is_around = leaves[leaves.index(axis) + 1] is stage.tensorized.axis
        if is_around and axis.kind is AxisKind.SPATIAL and _kind(stage, axis) is LoopKind.UNROLLED:
            return None
    if stage.is_inlined or stage.tensorized or not isinstance(op, ComputeOp) or not leaves:
        return "Only the loops of a te.compute that is neither inlined nor tensorized take it."
    if _is_on_gpu(stage):
        return "It runs in loops that are bound to a GPU's threads, and this is for CPUs."
    if primitive == "prefetch_rows":
        why = "It reads no row at an index from memory. Use prefetch for other reads."
        return None if gathered_tables(stage) else why
    if _kind(stage, leaves[-1]) is not LoopKind.VECTORIZED:
        return f"Its innermost loop, '{leaves[-1]}', is not vectorized."
    is_result = stage.origin_op in stage.schedule.outputs
    if primitive == "pad_rows":
        if is_result or stage.alignments:
            return "A result keeps its layout, as does storage_align. Use cache_write's stage."
        roots = ancestors(stage.relations, leaves[-1]).intersection(op.axis)
        return None if roots == {op.axis[-1]} else "Vectorize its last axis, fused with no other."
    if primitive == "stream_stores":
        return _why_not_streamed(stage, is_result and not op.reduce_axis)
    if not op.reduce_axis:
        return "It is no reduction. After cache_write, use the cache's stage."
    around = leaves[max(0, len(leaves) - 2)]
    is_guarded = op.formula.where is not TRUE or stage.store_predicate is not None
    calls_out = any(isinstance(x, ForeignCall) for x in walk(*op.formula.exprs))
    if is_guarded or calls_out or _has_guests(stage, leaves[-2:]):
        return f"'{around}' must only add terms: no condition, outside call or attached stage."
    if primitive == "strip_accumulators":
        is_plain = around.kind is AxisKind.REDUCTION and around not in stage.marks
        return None if is_plain else f"Put a plain reduction loop just outside '{leaves[-1]}'."
    is_tile = around.kind is AxisKind.SPATIAL and _kind(stage, around) is LoopKind.UNROLLED
    if not is_tile or is_result or axis not in set(leaves[-2:]):
        return "Rounding up needs a cache's last two loops: unrolled rows of vectorized columns."
    return None


def gathered_tables(stage: Stage) -> list[Tensor]:
    """The tensors of which the stage, or one inlined in it, reads rows at indices from memory."""

    def inlined(reader: Stage) -> list[Stage]:
        return [x for t in reader.op.input_tensors if (x := stage.schedule[t]).is_inlined]

    ops = [x.op for x in producers_first([stage], inlined) if isinstance(x.op, ComputeOp)]
    return [
        tensor_of(read)
        for op in ops
        for read in reads_in(*op.formula.values)
        if any(index.has_load for index in read.indices)
        and not (read.indices[-1].has_load and isinstance(read.indices[-1], Read | Cast))
    ]


def _why_not_streamed(stage: Stage, is_plain_result: bool) -> str | None:
    schedule, leaves = stage.schedule, stage.leaf_iter_vars
    if not is_plain_result or any(
        schedule[t] is stage for x in schedule.created for t in x.op.input_tensors
    ):
        return "Only a result that the kernel never reads, not even to add to it, can be streamed."
    splits = [x for x in stage.relations if isinstance(x, Split) and not x.counts_parts]
    whole = leaves[-1].dom and leaves[-1].dom.extent
    size = next((x.size for x in splits if x.inner is leaves[-1]), whole)
    is_short = isinstance(size, IntImm) and size.value <= _MAX_STRAIGHT
    rolled = [n for n, x in enumerate(leaves[:-1]) if _kind(stage, x) is not LoopKind.UNROLLED]
    if is_short and _has_guests(stage, leaves[max(rolled, default=0) :]):
        return "It stores a few vectors at a time, between other stages. Attach those further out."
    return None


def _inside(stage: Stage) -> list[Stage]:
    """The stage, and those attached to it however deeply."""
    return producers_first([stage], _guests)


def _guests(host: Stage) -> list[Stage]:
    return [x for x in host.schedule.created if x.attachment and x.attachment.host is host]


def _is_on_gpu(stage: Stage) -> bool:
    hosts = producers_first([stage], lambda x: [x.attachment.host] if x.attachment else [])
    return any(mark.thread for host in hosts for mark in host.marks.values())


def _is_ragged(stage: Stage) -> bool:
    return isinstance(stage.op, FormulaOp) and any(
        x.extent.has_load for x in stage.op.formula.ranges
    )


def _kind(stage: Stage, leaf: IterVar) -> LoopKind:
    return stage.marks[leaf].kind if leaf in stage.marks else LoopKind.SERIAL


def _has_guests(stage: Stage, loops: list[IterVar]) -> bool:
    """Whether a stage or a prefetch is attached at one of the loops."""
    requests = [*(x.attachment for x in _guests(stage)), *stage.lookaheads]
    return not {surviving(stage, x.axis) for x in requests if x}.isdisjoint(loops)
