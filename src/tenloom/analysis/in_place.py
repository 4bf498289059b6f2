"""Dependence analysis for calls in which an output is the very memory of an input.

    for i in range(n):               for i in range(n):
        New[i] = W[i] - G[i]             New[i] = W[n - 1 - i]
    New may be W                     W must be copied

Each read of the input must be in the store that replaces that element, and no store may reach the
element sooner. That is proved where the stores go through memory in order. Since a value then flows
only into the store over it, code that was compiled for separate arrays cannot move the two apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from tenloom.analysis.context import entry_facts
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LE, LT, ONE, ZERO, Broadcast, Expr, FloorDiv, Ramp, Var
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.index import as_index
from tenloom.ir.stmt import Block, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import accesses, loaded_buffers, loads_in, statements, substitute, walk

_MOST_STORES = 24  # Each pair takes a proof.


@dataclass(frozen=True, eq=False)
class _Loop:
    var: Var
    is_serial: bool


@dataclass(frozen=True)
class _Site:
    """Where a statement is: in some loops, under conditions that include their ranges."""

    loops: tuple[_Loop, ...] = ()
    conditions: tuple[Expr, ...] = ()
    may_repeat: bool = False  # Whether it is in a `while`, or in any other unknown statement.

    def given(self, *tests: Expr) -> _Site:
        known = (x for test in tests for x in ops.conjuncts(test) if not x.has_load)
        return replace(self, conditions=(*self.conditions, *known))

    def in_loop(self, var: Var, start: Expr, stop: Expr, is_serial: bool) -> _Site:
        inner = replace(self, loops=(*self.loops, _Loop(var, is_serial)))
        return inner.given(LE(start, var), LT(var, stop))


@dataclass(frozen=True)
class _Write:
    """It stores to no offset below `first`, nor at or past any of the `stops`."""

    site: _Site
    first: Expr
    stops: tuple[Expr, ...]
    reads_input: bool


def may_overwrite(function: Function, source: Buffer, output: Buffer) -> bool:
    """Whether a lowered function is sure to give the same result if `output` is `source`."""
    pointed_at = {x.buffer for x in accesses(function.body) if isinstance(x, Address)}
    if source.dtype != output.dtype or source in pointed_at or output in pointed_at:
        return False
    for stmt in statements(function.body):
        if source in loaded_buffers(*stmt.exprs) and not _replaces_reads(stmt, source, output):
            return False
    writes = [_write(*x, source) for x in _stores(function.body, output, _Site(), {})]
    known = [x for x in writes if x is not None]
    if not len(known) == len(writes) <= _MOST_STORES:
        return False
    facts = entry_facts(function.params)
    return all(
        _stays_clear(other, reader, n < position, facts)
        for position, reader in enumerate(known)
        if reader.reads_input
        for n, other in enumerate(known)
    )


def _replaces_reads(stmt: Stmt, source: Buffer, output: Buffer) -> bool:
    if not isinstance(stmt, Store) or stmt.buffer is not output:
        return False
    return all(
        source.offset(x.indices) is output.offset(stmt.indices)
        and (stmt.mask is None or x.mask is stmt.mask)
        for x in loads_in(*stmt.exprs)
        if x.buffer is source
    )


def _stores(
    block: Block, output: Buffer, site: _Site, lets: dict[Var, Expr]
) -> Iterator[tuple[Store, _Site]]:
    """In the order of the text, with values in place of their names."""
    for written in block:
        stmt = written.map_exprs(lambda x: substitute(x, lets))
        match stmt:
            case Let(var, value):
                lets = lets | {var: value}
            case Store() if stmt.buffer is output:
                yield stmt, site
            case For(var, start, stop, body, kind):
                inner = site.in_loop(var, start, stop, kind is LoopKind.SERIAL)
                yield from _stores(body, output, inner, lets)
            case Launch(axes, body):
                inner = reduce(lambda s, x: s.in_loop(x.var, ZERO, x.extent, False), axes, site)
                yield from _stores(body, output, inner, lets)
            case If(condition, then, otherwise):
                yield from _stores(then, output, site.given(condition), lets)
                yield from _stores(otherwise, output, site.given(ops.logical_not(condition)), lets)
            case _:
                for body in stmt.blocks:
                    yield from _stores(body, output, replace(site, may_repeat=True), lets)


def _write(store: Store, site: _Site, source: Buffer) -> _Write | None:
    first = store.buffer.offset(store.indices)
    counts = [as_index(first.dtype.lanes)]
    if isinstance(first, Ramp) and first.stride is ONE:
        first = first.base
    match store.mask:
        case LT(Ramp(base, stride), Broadcast(count)) if base is ZERO and stride is ONE:
            counts += [] if count.has_load else [count]
    if first.dtype.lanes > 1 or first.has_load or site.may_repeat:
        return None
    stops = tuple(first + count for count in counts)
    return _Write(site, first, stops, source in loaded_buffers(*store.exprs))


def _stays_clear(other: _Write, reader: _Write, is_above: bool, facts: Facts) -> bool:
    """Whether `other` misses what `reader` reads, at every step that may come before it."""
    own = [x.var for x in other.site.loops]
    pairs = zip(other.site.loops, reader.site.loops, strict=False)
    shared = [a for a, b in pairs if a is b]

    def is_clear(depth: int, order: int) -> bool:
        """The first `depth` loops are at one step, and the next is behind or ahead by `order`."""
        fresh: dict[Var, Expr] = {var: Var(var.name) for var in own[depth:]}
        tests = [*reader.site.conditions, *(substitute(x, fresh) for x in other.site.conditions)]
        if order:
            tests.append(LT(*(fresh[own[depth]], own[depth])[::-order]))
        gaps = [reader.first - substitute(x, fresh) for x in other.stops]
        gaps += [substitute(other.first, fresh) - x for x in reader.stops]
        # The guards of a tail can lead a proof astray that needs only the loops' own ranges.
        plain = [x for x in tests if not any(isinstance(y, FloorDiv) for y in walk(x))]
        known = (reduce(Facts.assuming, x, facts) for x in (tests, plain))
        return any(x.contradictory or any(x.proves(poly(gap)) for gap in gaps) for x in known)

    return (not is_above or is_clear(len(shared), 0)) and all(
        is_clear(depth, -1) and (loop.is_serial or is_clear(depth, 1))
        for depth, loop in enumerate(shared)
    )
