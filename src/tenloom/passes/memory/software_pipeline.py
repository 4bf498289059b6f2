"""Software pipelining: the loads of later iterations, and the stores of earlier ones, overlap."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache

from tenloom.analysis.context import entry_facts, inside_loop, map_inside
from tenloom.analysis.transfers import copied_load
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import SHARED_QUEUE, Async, Wait, handle
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, For, If, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    statements,
    substitute,
    substitute_block,
    written_buffers,
)
from tenloom.passes.memory.accesses import used_from_outside
from tenloom.passes.memory.replicas import in_replica, replicated
from tenloom.passes.memory.steps import Steps, boxed

_ANY_LEAD = 1 << 62  # A loop's end is read for whole runs of the loop ahead.


@dataclass(frozen=True, eq=False)
class Pipeline:
    """A request to give the buffers of a `stage` so many slots. One statement fills them.

    A stage that `is_emptied` is read only by copies. If it `is_store`, it never runs ahead. One
    that `is_optional` was attached to a loop of one iteration, so it is now in some other loop.
    """

    stage: str
    depth: int
    line: str
    is_emptied: bool
    is_store: bool
    is_optional: bool


def pipeline_loops(function: Function, pipelines: Mapping[Buffer, Pipeline]) -> Function:
    """Give each pipelined buffer a ring of slots, and fill a load's slots some steps ahead.

    for k in range(n):            Tile = alloc(3, 64)
        Tile = alloc(64)          for k in range(2):
        fill(Tile, k)       ->        if k < n: fill(Tile[k], k)
        use(Tile)                 for k in range(n):
                                      if k + 2 < n: fill(Tile[(k + 2) % 3], k + 2)
                                      use(Tile[k % 3])

    The steps run on through as many outer loops as they can, so that the prologue runs once. A
    store's slots only rotate. On an accelerator, `place_waits` later makes either one overlap.
    """
    if not pipelines:
        return function
    is_gpu = any(isinstance(x, For) and x.thread for x in statements(function.body))
    body = _Pipeliner(pipelines, is_gpu).block(function.body, entry_facts(function.params))
    return replace(function, body=body)


@dataclass(eq=False)
class _Level:
    """A serial loop, the `facts` around it, and what is to go `before` it."""

    loop: For
    facts: Facts
    before: list[Stmt] = field(default_factory=list)


@dataclass(eq=False)
class _Member:
    """A pipelined stage of one loop. Its `fill` runs `lead` steps ahead, or for a store, none."""

    request: Pipeline
    buffers: list[Buffer]
    fill: Stmt
    inputs: set[Buffer]
    lead: int = 0
    slots: int = 0


@dataclass(frozen=True)
class _Ring:
    """A buffer that the last of the `levels` fills `lead` steps ahead, all through them."""

    levels: Sequence[_Level]
    lead: int


class _Pipeliner:
    def __init__(self, pipelines: Mapping[Buffer, Pipeline], is_gpu: bool) -> None:
        self._pipelines, self._is_gpu = pipelines, is_gpu
        self._rings: dict[Buffer, _Ring] = {}
        self._ring = cache(replicated)  # Versions of a loop share one, as they did its buffer.

    def block(self, block: Block, facts: Facts, around: Sequence[_Level] = ()) -> Block:
        """`around` has the serial loops that the block is directly in, outermost first."""
        done: list[Stmt] = []
        for stmt in block:
            if isinstance(stmt, For) and stmt.kind in (LoopKind.SERIAL, LoopKind.UNROLLED):
                levels = (*around, level := _Level(stmt, facts))
                self._pipeline(levels)
                body = self.block(level.loop.body, inside_loop(level.loop, facts), levels)
                done += *level.before, replace(level.loop, body=body)
            elif isinstance(stmt, If) and stmt.condition is TRUE:
                done.append(replace(stmt, then=self.block(stmt.then, facts, around)))
            else:
                done.append(map_inside(stmt, facts, self.block))
        return tuple(done)

    def _pipeline(self, levels: Sequence[_Level]) -> None:
        own = levels[-1]
        loop, (guard, body) = own.loop, _guarded(own.loop.body)
        if not (members := self._members(body, guard)):
            return
        box, exists = boxed(loop)
        levels = self._crossed(levels, box, members, ops.all_of(exists, guard))
        if len(levels) > 1:
            loop, guard = box, ops.all_of(exists, guard)
        steps = Steps((*(x.loop for x in levels[:-1]), loop))
        rings = {x: self._ring(x, Poly(m.slots).expr) for m in members for x in m.buffers}
        self._rings |= {rings[x]: _Ring(levels, m.lead) for m in members for x in m.buffers}

        def in_slots(block: Block) -> Block:
            for x in members:
                slot = ops.floormod(steps.now, x.slots)
                block = in_replica(block, {old: rings[old] for old in x.buffers}, slot)
            return block

        loads = [replace(x, fill=in_slots((x.fill,))[0]) for x in members if x.lead]
        moved = {x.fill for x in members if x.lead}
        rest = in_slots(tuple(x for x in body if x not in moved and not _makes(x, rings)))
        fetcher = _Fetcher(steps, guard, loads, rings, self._is_gpu)
        rest = rest if guard is TRUE else (If(guard, rest),)
        own.loop = replace(loop, body=fetcher.ahead() + rest)
        prologue = self.block(fetcher.prologue(), levels[0].facts)
        levels[0].before += *map(Allocate, rings.values()), *prologue

    def _members(self, body: Block, guard: Expr) -> list[_Member]:
        """The pipelined stages that `body` computes, producers first, with their leads."""
        owned: dict[Pipeline, list[Buffer]] = {}
        for stmt in body:
            if isinstance(stmt, Allocate) and (request := self._pipelines.get(stmt.buffer)):
                owned.setdefault(request, []).append(stmt.buffer)
        changing, members = _changed_by(body) if owned else set(), []
        for request, buffers in owned.items():
            fill = next((x for x in body if buffers[0] in written_buffers((x,))), None)
            if fill is None:
                continue
            inputs = {*used_from_outside((fill,))[0], *loaded_buffers(guard)}.difference(buffers)
            late = sorted(x.name for x in inputs & changing)
            is_load = not late and not request.is_store
            if is_load or request.is_emptied:
                members.append(_Member(request, buffers, fill, inputs, int(is_load), request.depth))
                changing -= set(buffers) if is_load else set()
            elif not request.is_optional:
                raise _cannot_run_ahead(request, late[0])
        for member in (x for x in reversed(members) if x.lead):
            leads = {x.fill: x.lead for x in members}
            readers = [x for x in body if x is not member.fill and _reads(x, member.buffers)]
            ahead = [leads.get(reader, 0) for reader in readers] or [0]
            member.lead = max(ahead) + member.request.depth - 1
            member.slots = member.lead - min(ahead) + 1
        return members

    def _crossed(
        self, levels: Sequence[_Level], box: For, members: Sequence[_Member], guard: Expr
    ) -> Sequence[_Level]:
        """The last of the `levels` and those around it that the steps can run on through."""
        # A thread block's barriers are placed by comparing slots, which needs a plain loop.
        first = 0 if not self._is_gpu else len(levels) - 1
        loops = [*(x.loop for x in levels[:-1]), box]
        own = {buffer for x in members for buffer in x.buffers}
        for n in reversed(range(first, len(levels) - 1)):
            ends = [end for loop in loops[n + 1 :] for end in loop.exprs]
            changing, fixed = _changed_by(loops[n].body), loaded_buffers(guard, *ends)
            needs = [(x, m.lead) for m in members for x in (m.inputs - own if m.lead else ())]
            if any(loops[n].var in end.free_vars for end in ends) or not all(
                self._is_ready(buffer, lead, levels, loops, n, changing)
                for buffer, lead in [*needs, *((x, _ANY_LEAD) for x in fixed)]
            ):
                return levels[n + 1 :]
        return levels[first:]

    def _is_ready(
        self,
        buffer: Buffer,
        lead: int,
        levels: Sequence[_Level],
        loops: Sequence[For],
        n: int,
        changing: set[Buffer],
    ) -> bool:
        """Whether `buffer` can be read `lead` steps early, in another iteration of loop `n`."""
        ring = self._rings.get(buffer)
        if ring is None or ring.levels[-1] not in levels[n:]:
            return buffer not in changing
        steps = 1
        for m in range(levels.index(ring.levels[-1]) + 1, len(levels)):
            extent = poly(loops[m].stop) - poly(loops[m].start)
            steps *= int(max(1, levels[m].facts.least(extent)))
        return levels[n] in ring.levels and lead <= ring.lead * steps


class _Fetcher:
    """Writes the statements that fill the `loads` ahead. On a GPU, it also counts their groups."""

    def __init__(
        self,
        steps: Steps,
        guard: Expr,
        loads: Sequence[_Member],
        rings: Mapping[Buffer, Buffer],
        is_gpu: bool,
    ) -> None:
        self._steps, self._guard, self._loads = steps, guard, loads
        self._copies = [x for x in loads if is_gpu and _fills_shared_memory(x)]
        count = len(self._copies)
        # Every step starts a group for each copy, so the groups after any one are a constant.
        later = [(x.request.depth - 1) * count - 1 - n for n, x in enumerate(self._copies)]
        buffers = tuple(handle(rings[old]) for x in self._copies for old in x.buffers)
        self._wait = (Wait(SHARED_QUEUE, Poly(min(later)).expr, buffers),) if later else ()

    def ahead(self) -> Block:
        return self._wait + self._fills(poly(self._steps.now))

    def prologue(self) -> Block:
        """The fills that the steps before the first would have made."""
        if not self._loads:
            return ()
        step, count = Var("prologue"), max(x.lead for x in self._loads)
        fills = self._fills(poly(self._steps.first) + poly(step) - count)
        is_chain = any(x.lead >= x.request.depth for x in self._copies)
        loop = For(step, ZERO, Poly(count).expr, (self._wait if is_chain else ()) + fills)
        return (If(self._steps.runs, (loop,)),)

    def _fills(self, step: Poly) -> Block:
        leads = dict.fromkeys(x.lead for x in self._loads)
        positions = {lead: self._steps.at(step + lead) for lead in leads}
        block: Block = tuple(x for position in positions.values() for x in position.names)
        for load in self._loads:
            position = positions[load.lead]
            exists = ops.all_of(position.exists, substitute(self._guard, position.values))
            fill = If(exists, substitute_block((load.fill,), position.values))
            block += (Async(SHARED_QUEUE, (fill,)) if load in self._copies else fill,)
        return block


def _fills_shared_memory(member: _Member) -> bool:
    """Whether it only copies from a GPU's global memory to a block's."""
    stores = [x for x in statements((member.fill,)) if isinstance(x, Store)]
    loads = [copied_load(store.value) for store in stores]
    return (
        all(x.scope.startswith("shared") for x in written_buffers((member.fill,)))
        and all(load is not None and load.buffer.scope == "global" for load in loads)
        and bool(stores)
    )


def _guarded(body: Block) -> tuple[Expr, Block]:
    """The condition that a loop's whole body is under, and what is under it."""
    match body:
        case [If(condition, then, ())]:
            return condition, then
    return TRUE, body


def _makes(stmt: Stmt, buffers: Mapping[Buffer, Buffer]) -> bool:
    return isinstance(stmt, Allocate) and stmt.buffer in buffers


def _reads(stmt: Stmt, buffers: Sequence[Buffer]) -> bool:
    return not loaded_buffers(*expressions((stmt,))).isdisjoint(buffers)


def _changed_by(block: Block) -> set[Buffer]:
    return written_buffers(block) | {x.buffer for x in statements(block) if isinstance(x, Allocate)}


def _cannot_run_ahead(request: Pipeline, source: str) -> ScheduleError:
    return ScheduleError(
        diagnosis(
            f"cannot pipeline '{request.stage}'",
            f"It needs '{source}', which the same loop computes, so it cannot be filled ahead.",
            f"Pipeline '{source}' too, or attach that further out, or inside '{request.stage}'.",
            line=request.line,
        )
    )
