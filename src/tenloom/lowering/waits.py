"""Wait insertion, for an accelerator whose copies are asynchronous."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import takewhile
from typing import NamedTuple

from tenloom.analysis.transfers import slot_of
from tenloom.arith.facts import Facts
from tenloom.errors import TargetError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import Async, Wait, handle
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT64
from tenloom.ir.expr import LT, ONE, ZERO, Expr, IntImm, Load, Var
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, For, If, Let, Stmt, Store, While
from tenloom.ir.visit import accesses, is_write, loaded_buffers, statements, written_buffers
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.copies import device_code, queue_of
from tenloom.lowering.emit.binding import instantiate
from tenloom.passes.memory.free_early import used_buffers
from tenloom.target import Target


def place_waits(function: Function, target: Target) -> Function:
    """Wait for a transfer before its memory is used, reused or freed, and no sooner.

    How many transfers follow one depends on sizes and edges, so the kernel numbers them. It keeps
    a scoreboard, with the last that wrote or read each slot of each buffer.

    issue(Tile[(k + 1) % 2])          issue(Tile[(k + 1) % 2]); issued += 1
    use(Tile[k % 2])            ->    filled[(k + 1) % 2] = issued
                                      wait(pending=issued - filled[k % 2])
                                      use(Tile[k % 2])

    Nothing is in flight when a call ends, even by a failed check.
    """
    changing = written_buffers(function.body)
    entry = tuple(takewhile(lambda stmt: isinstance(stmt, Check), function.body))
    body = _Core(function.body[len(entry) :], changing, target).with_waits()
    return replace(function, body=entry + body)


class _Route(NamedTuple):
    """The scopes that a queue's transfers go between."""

    source: str
    destination: str


class _Use(NamedTuple):
    """That the transfers of a route write a buffer, or read it."""

    route: _Route
    buffer: Buffer
    writes: bool


class _Hazard(NamedTuple):
    """The last such transfer in one slot of the buffer, or with None, in any."""

    use: _Use
    slot: Expr | None


class _Core:
    """The waits of one `body` that a core runs: the function's, or a parallel loop's."""

    def __init__(self, body: Block, changing: set[Buffer], target: Target) -> None:
        self._body, self._changing, self._target = body, changing, target
        self._issued: dict[_Route, Load] = {}
        self._ended: dict[_Route, Load] = {}
        self._scores: dict[_Use, Buffer] = {}
        for stmt in _transfers(body):
            if (route := _route(stmt)) not in self._issued:
                name = f"{route.source}.to.{route.destination}"
                self._issued[route] = Load(Buffer(f"{name}.issued", INDEX, ()), ())
                self._ended[route] = Load(Buffer(f"{name}.ended", INDEX, ()), ())
            for use, slot in self._marks(stmt):
                if use not in self._scores or slot is not None:
                    name = f"{use.buffer.name}.{'filled' if use.writes else 'emptied'}"
                    shape = (ONE if slot is None else use.buffer.shape[0],)
                    self._scores[use] = Buffer(name, INDEX, shape)
        # A result that nothing else touches is waited for only at the end.
        needed = {hazard.use for hazard in self._hazards(body)}
        own = {x.buffer for x in statements(body) if isinstance(x, Allocate)}
        self._scores = {x: y for x, y in self._scores.items() if x in needed or x.buffer in own}

    def with_waits(self) -> Block:
        counters = [x.buffer for x in (*self._issued.values(), *self._ended.values())]
        board = [*counters, *self._scores.values()]
        cells = [cell for buffer in board for cell in _cells(buffer, None)]
        start = (*map(Allocate, board), *(Store(x.buffer, x.indices, ZERO) for x in cells))
        return start + self._block(self._body, frozenset()) + self._drain()

    def _block(self, block: Block, outer: frozenset[_Hazard]) -> Block:
        """`block` with its waits, but for the hazards that an `outer` one has dealt with."""
        own = {x.buffer for x in block if isinstance(x, Allocate)}
        own &= {use.buffer for use in self._scores}
        last = {x: stmt for stmt in block if own for x in own & used_buffers((stmt,))}
        done, covered = list[Stmt](), set(outer)
        for stmt in block:
            hazards, marks = self._hazards((stmt,)), self._marks(*_transfers((stmt,)))
            renewed = {mark.use for mark in marks}
            if stmt.blocks and not isinstance(stmt, Async):
                # A wait goes as far out as it can, which for a parallel loop is outside.
                inner = _introduced(stmt)
                hazards = [x for x in hazards if x.use.buffer not in inner]
                known = [x for x in hazards if x.slot is None or _is_known(x.slot, inner)]
                if stmt.is_parallel:
                    hazards = [x if x in set(known) else _Hazard(x.use, None) for x in hazards]
                else:
                    hazards = self._hazards((stmt.map_blocks(lambda _: ()),))
                    hazards += [x for x in known if x.use not in renewed]
            done += self._waits(hazards, covered)
            covered = {x for x in covered if x.use not in renewed}
            done += self._statement(stmt, frozenset(covered))
            freed = (use for use in self._scores if last.get(use.buffer) is stmt)
            done += self._waits((_Hazard(use, None) for use in freed), covered)
        return tuple(done)

    def _statement(self, stmt: Stmt, covered: frozenset[_Hazard]) -> Block:
        match stmt:
            case For(body=body) if stmt.is_parallel:
                # Another core cannot wait for this one's transfers when its check fails.
                may_fail = any(isinstance(x, Check) for x in statements(body))
                loop = replace(stmt, body=_Core(body, self._changing, self._target).with_waits())
                return *(self._drain() if may_fail else ()), loop
            case Async(body=body, regions=[_, _]):
                issued = self._issued[_route(stmt)]
                marks = [mark for mark in self._marks(stmt) if mark.use in self._scores]
                cells = (x for mark in marks for x in self._cells(mark))
                return (
                    replace(stmt, body=self._block(body, covered | {*self._hazards(body)})),
                    Store(issued.buffer, (), ops.add(issued, 1)),
                    *(Store(x.buffer, x.indices, issued) for x in cells),
                )
            case Check(condition) if self._issued:
                return If(ops.logical_not(condition), self._drain()), stmt
            case While(condition, body):
                # The condition is read again after each round.
                return (While(condition, self._block((*body, If(condition, ())), covered)[:-1]),)
        return (stmt.map_blocks(lambda inner: self._block(inner, covered)),)

    def _marks(self, *transfers: Async) -> list[_Hazard]:
        """What the transfers leave for others to wait for. A constant may be read at any time."""
        return [
            _Hazard(_Use(_route(stmt), region.buffer, is_write(region)), self._slot(region))
            for stmt in transfers
            for region in stmt.regions
            if isinstance(region, Address) and region.buffer in self._changing
        ]

    def _hazards(self, block: Block) -> list[_Hazard]:
        """What must have ended before the accesses in `block`."""
        found = []
        for stmt in _outside_transfers(block):
            is_transfer = isinstance(stmt, Async) and bool(stmt.regions)
            route = _route(stmt) if isinstance(stmt, Async) and is_transfer else None
            for access in accesses((stmt.map_blocks(lambda _: ()),)):
                for use, scores in self._scores.items():
                    if use.buffer is access.buffer and (use.writes or is_write(access)):
                        is_in_order = use.route == route and use.writes and is_write(access)
                        slot = None if scores.shape[0] is ONE else self._slot(access)
                        found += [] if is_in_order else [_Hazard(use, slot)]
        return found

    def _slot(self, access: Store | Load | Address) -> Expr | None:
        slot = slot_of(access)
        return slot if slot is None or self._changing.isdisjoint(loaded_buffers(slot)) else None

    def _waits(self, hazards: Iterable[_Hazard], covered: set[_Hazard]) -> Iterator[Stmt]:
        for hazard in hazards:
            if hazard not in covered and _Hazard(hazard.use, None) not in covered:
                covered.add(hazard)
                number = reduce(ops.maximum, list[Expr](self._cells(hazard)))
                yield self._wait(hazard.use.route, number, handle(hazard.use.buffer))

    def _drain(self) -> Block:
        return tuple(self._wait(route, issued) for route, issued in self._issued.items())

    def _wait(self, route: _Route, number: Expr, *buffers: Expr) -> Stmt:
        """Wait for the transfer with that `number`, unless an earlier wait has covered it."""
        ended, pending = self._ended[route], ops.subtract(self._issued[route], number)
        count, user = Var("pending", INT64), f"the wait of '{self._target}'"
        assert self._target.kind.wait is not None
        wanted = "source_scope, destination_scope, pending"
        code = device_code(self._target.kind.wait, (*route, count), wanted, user)
        if code is None:
            why = "Return a statement for every pair of scopes that the issue takes."
            raise TargetError(diagnosis(f"{user} has nothing for {queue_of(*route)}", why))
        body = instantiate(code, {}, Frame(Facts()), {count: pending}, user)
        wait = Wait(queue_of(*route), pending, buffers, body)
        return If(LT(ended, number), (wait, Store(ended.buffer, (), number)))

    def _cells(self, hazard: _Hazard) -> list[Load]:
        return _cells(self._scores[hazard.use], hazard.slot)


def _cells(scores: Buffer, slot: Expr | None) -> list[Load]:
    if slot is not None or not scores.shape:
        return [Load(scores, () if slot is None else (slot,))]
    (count,) = scores.shape
    assert isinstance(count, IntImm)
    return [Load(scores, (IntImm(INDEX, n),)) for n in range(count.value)]


def _transfers(block: Block) -> Iterator[Async]:
    """Those that the core itself starts."""
    for stmt in block:
        if isinstance(stmt, Async) and len(stmt.regions) == 2:
            yield stmt
        elif not stmt.is_parallel:
            yield from _transfers(sum(stmt.blocks, ()))


def _outside_transfers(block: Block) -> Iterator[Stmt]:
    """Every statement, but those that start a transfer: its regions say what they touch."""
    for stmt in block:
        yield stmt
        if not (isinstance(stmt, Async) and stmt.regions):
            yield from _outside_transfers(sum(stmt.blocks, ()))


def _route(transfer: Async) -> _Route:
    return _Route(*(x.buffer.scope for x in transfer.regions if isinstance(x, Address)))


def _introduced(stmt: Stmt) -> set[Var | Buffer]:
    inside = list(statements((stmt,)))
    variables = (x.var for x in inside if isinstance(x, For | Let))
    return {*variables, *(x.buffer for x in inside if isinstance(x, Allocate))}


def _is_known(slot: Expr, inner: set[Var | Buffer]) -> bool:
    return not slot.has_load and slot.free_vars.isdisjoint(inner)
