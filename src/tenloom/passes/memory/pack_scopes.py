"""Giving each buffer in one of an accelerator's scopes its place there."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from tenloom.analysis.context import after, entry_facts
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, normalized, simplify
from tenloom.errors import TargetError, diagnosis
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT64, INDEX, as_dtype
from tenloom.ir.expr import TRUE, ZERO, Expr, Var
from tenloom.ir.foreign import Access, Address
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, For, Free, Let, Place, Stmt, Store
from tenloom.ir.visit import accesses, has_load, statements
from tenloom.target import Scope, Target

_SCRATCH_ALIGNMENT = 64  # What every back end gives an `Allocate`.
_MAX_VALUES = Check.MAX_VALUES - 1  # Besides the total.


@dataclass(eq=False)
class _Life:
    """One `Allocate`. `first` and `last` count statements, and the rest bytes."""

    buffer: Buffer
    first: int
    last: int
    size: Poly
    offset: Poly

    def meets(self, other: _Life) -> bool:
        return self.first <= other.last and other.first <= self.last


def pack_scopes(function: Function, target: Target) -> Function:
    """Put the buffers of each scope in one space. Those that are never alive together share.

    A = alloc(256); fill A                 UB = alloc(512)
    B = alloc(256); fill B; free A   ->    A = place(UB + 0); fill A
    C = alloc(256); fill C from B          B = place(UB + 256); fill B
                                           C = place(UB + 0); fill C from B

    Each iteration of a parallel loop has a space of its own, as each core has its own scratchpad.
    What is alive around that loop still counts against the capacity.
    """
    scopes = dict(target.kind.scopes)
    _refuse_unknown_scopes(function, scopes, target)
    for name, scope in scopes.items():
        if not any(
            isinstance(x, Place) and x.buffer.scope == name for x in statements(function.body)
        ):
            function = packed(function, name, scope)
    return function


def _refuse_unknown_scopes(function: Function, scopes: Mapping[str, Scope], target: Target) -> None:
    for buffer in (x.buffer for x in statements(function.body) if isinstance(x, Allocate)):
        if "." in buffer.scope and buffer.scope not in scopes:
            raise TargetError(
                diagnosis(
                    f"'{buffer.name}' is in the scope '{buffer.scope}', which '{target}' lacks",
                    f"Its scopes are {', '.join(map(repr, scopes))}.",
                )
            )


def packed(function: Function, name: str, scope: Scope, must_fit: bool = True) -> Function:
    """`function`, with the buffers of one scope in their places."""
    lives: list[_Life] = []
    _find_lives(function.body, name, itertools.count(), lives)
    if not lives:
        return function
    entry = tuple(itertools.takewhile(lambda stmt: isinstance(stmt, Check), function.body))
    facts = reduce(lambda known, stmt: after(stmt, known), entry, entry_facts(function.params))
    unit = Poly(max(scope.alignment, *(x.buffer.dtype.element.itemsize for x in lives)))
    for life in lives:
        life.size = rules.ceildiv(_bytes(life.buffer, facts), unit, facts) * unit
    largest = [replace(x, size=Poly(int(min(facts.most(x.size), 2**63)))) for x in lives]
    _lay_out_tightly(largest)
    if _end(largest, facts).constant <= scope.capacity or not any(x.size.terms for x in lives):
        lives = largest
    else:
        _lay_out_in_slots(lives, facts)
    checks = _fit(lives, name, scope, facts, _ways_out(function.body, name)) if must_fit else ()
    body = _Placer(name, scope, iter(lives), facts).with_space(function.body[len(entry) :])
    return replace(function, body=(*entry, *checks, *body))


def slack_of(scope: Scope) -> int:
    """The bytes that its space has to spare, to start at a multiple of the alignment."""
    return max(scope.alignment - _SCRATCH_ALIGNMENT, 0)


def _find_lives(block: Block, scope: str, clock: Iterator[int], lives: list[_Life]) -> None:
    alive: dict[Buffer, _Life] = {}
    for stmt in block:
        now = next(clock)
        match stmt:
            case Allocate(buffer) if buffer.scope == scope:
                alive[buffer] = _Life(buffer, now, now, Poly(), Poly())
                lives.append(alive[buffer])
            case Free(buffer) if buffer in alive:
                alive.pop(buffer).last = now
        for inner in stmt.blocks:
            _find_lives(inner, scope, clock, lives)
    end = next(clock)
    for life in alive.values():
        life.last = end


def _bytes(buffer: Buffer, facts: Facts) -> Poly:
    factors = (normalized(poly(factor), facts) for factor in buffer.size_factors)
    return reduce(Poly.__mul__, factors, Poly(buffer.dtype.itemsize))


def _end(lives: Sequence[_Life], facts: Facts) -> Poly:
    ends = {(end := life.offset + life.size).expr: end for life in lives}
    return rules.maximum(ends.values(), facts)


def _lay_out_tightly(lives: list[_Life]) -> None:
    """The best packing is NP-hard, so take the best of first fit in three orders."""
    orders = (
        sorted(lives, key=lambda life: -life.size.constant),
        sorted(lives, key=lambda life: life.first - life.last),
        lives,
    )
    fits = map(_first_fit, orders)
    best = min(fits, key=lambda fit: max(at + life.size.constant for life, at in fit.items()))
    for life, offset in best.items():
        life.offset = Poly(offset)


def _first_fit(lives: Sequence[_Life]) -> dict[_Life, int]:
    offsets: dict[_Life, int] = {}
    for life in lives:
        taken = sorted((at, x.size.constant) for x, at in offsets.items() if x.meets(life))
        offset = 0
        for start, size in taken:
            if offset + life.size.constant > start:
                offset = max(offset, start + size)
        offsets[life] = offset
    return offsets


def _lay_out_in_slots(lives: list[_Life], facts: Facts) -> None:
    """Run-time sizes cannot be compared yet, so buffers take turns in slots that fit them all."""
    slots: list[list[_Life]] = []
    for life in lives:
        free = [slot for slot in slots if not slot[-1].meets(life)]
        roomy = [slot for slot in free if any(facts.proves(x.size - life.size) for x in slot)]
        if not free:
            slots.append([])
        (roomy or free or slots[-1:])[0].append(life)
    offset = Poly()
    for slot in slots:
        for life in slot:
            life.offset = offset
        offset += rules.maximum([life.size for life in slot], facts)


def _fit(lives: list[_Life], name: str, scope: Scope, facts: Facts, advice: list[str]) -> Block:
    """Refuse a certain overflow, and check for a possible one."""
    total = _end(lives, facts)
    holds = simplify(at_least_zero(Poly(scope.capacity) - total), facts)
    buffers = list(dict.fromkeys(life.buffer for life in lives))
    # A product of sizes may wrap around in 64 bits, and then seem to fit.
    risky = (x.size_factors for x in buffers if facts.most(_bytes(x, facts)) > 2**56)
    for factors in dict.fromkeys(risky):
        size = reduce(ops.multiply, (ops.astype(x, FLOAT64) for x in factors))
        holds = ops.all_of(ops.less_equal(size, float(scope.capacity)), holds)
    if holds is TRUE:
        return ()
    listed = list({(x.name, _bytes(x, facts).expr): None for x in buffers})
    what = f"the scope '{name}' holds {scope.capacity} bytes, but its buffers need "
    sharing = f"Each is aligned to {scope.alignment}, and those never alive together share."
    if facts.least(total) > scope.capacity:
        lines = [f"'{label}' takes {size} bytes." for label, size in listed]
        raise TargetError(diagnosis(f"{what}{total.expr}", *lines, sharing, *advice))
    message: list[str | Expr] = [what, total.expr]
    evaluated = [size for _, size in listed if size.free_vars][:_MAX_VALUES]
    for label, size in listed:
        is_evaluated = bool(evaluated) and evaluated[0] is size
        message += (
            f"\n  '{label}' takes ",
            evaluated.pop(0) if is_evaluated else str(size),
            " bytes.",
        )
    return (Check(holds, (*message, "\n  ".join(["", sharing, *advice]))),)


def _ways_out(body: Block, scope: str) -> list[str]:
    """What to do about an overflow of the scope."""
    ragged = {x.var for x in statements(body) if isinstance(x, For) and any(map(has_load, x.exprs))}
    windows = {
        f"'{access.buffer.name}'": None
        for access in accesses(body)
        for index in (access.indices if isinstance(access, Store) else access.operands)
        if access.buffer.scope == scope and (index.has_load or index.free_vars & ragged)
    }
    advice = ["Make the tiles smaller, or attach their stages further in."]
    if windows:
        advice += [
            f"Data decides the window in {' and '.join(windows)}, so it has room for the largest.",
            "To stream it in pieces, split its reader's axes and attach it to the outer parts.",
            "Or give it a size with bound_storage, which each call then checks.",
        ]
    return advice


class _Placer:
    """Meets the `Allocate`s of a scope in the order in which their `lives` were found."""

    def __init__(self, name: str, scope: Scope, lives: Iterator[_Life], facts: Facts) -> None:
        self._name, self._scope, self._lives, self._facts = name, scope, lives, facts

    def with_space(self, block: Block) -> Block:
        """`block`, after the space for what it allocates outside its parallel loops."""
        own: list[_Life] = []
        marked = self._marked(block, own)
        if not own:
            return marked
        slack = slack_of(self._scope)
        size = (_end(own, self._facts) + slack).expr
        space = Buffer(self._name, as_dtype("uint8"), (size,), self._name)
        head: Block = (Allocate(space),)
        start = Poly()
        if slack:
            address = ops.astype(Address(space, (ZERO,), Access.READ, None), INDEX)
            first = Var(f"{self._name}.start")
            head += (Let(first, ops.floormod(ops.negative(address), self._scope.alignment)),)
            start = poly(first)
        offsets = (((start + life.offset).expr,) for life in own)
        pointers = (Address(space, at, Access.READ | Access.WRITE, None) for at in offsets)
        return head + self._placed(marked, pointers)

    def _marked(self, block: Block, own: list[_Life]) -> Block:
        """`block` with its parallel loops done, while `own` gets the lives outside them."""
        done: list[Stmt] = []
        for stmt in block:
            if self._is_ours(stmt) and isinstance(stmt, Allocate):
                own.append(next(self._lives))
            change = self.with_space if stmt.is_parallel else lambda x: self._marked(x, own)
            done.append(stmt.map_blocks(change))
        return tuple(done)

    def _placed(self, block: Block, pointers: Iterator[Expr]) -> Block:
        done: list[Stmt] = []
        for stmt in block:
            if stmt.is_parallel:
                done.append(stmt)
            elif not self._is_ours(stmt):
                done.append(stmt.map_blocks(lambda inner: self._placed(inner, pointers)))
            elif isinstance(stmt, Allocate):
                done.append(Place(stmt.buffer, next(pointers)))
        return tuple(done)

    def _is_ours(self, stmt: Stmt) -> bool:
        return isinstance(stmt, Allocate | Free) and stmt.buffer.scope == self._name
