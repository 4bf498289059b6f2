"""Refusing hand-written loops that run at once but depend on each other.

A schedule cannot say such a thing. Here the loops are run on indices alone, for a sample of
their iterations, so a refusal comes with two that do meet. Positions that are read from memory are
taken to differ, unless something is accumulated there.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, Load, Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Barrier, Combine, is_hardware, is_shared
from tenloom.ir.numerics.fold import ELEMENTWISE
from tenloom.ir.ops import all_of, conjuncts, logical_not
from tenloom.ir.stmt import Allocate, Block, Check, For, If, Let, LoopKind, Stmt, Store, Thread
from tenloom.ir.visit import (
    expressions,
    has_load,
    loaded_buffers,
    loads_in,
    map_exprs,
    ordered,
    statements,
    walk,
    written_buffers,
)
from tenloom.passes.normalize.opaque_blocks import Site
from tenloom.passes.safety.check_ranges import unchecked

_ROWS = 2048  # Iterations that are followed, of a whole nest.
_DISTANCES = 3
_SIZE = 4096  # What every size is taken to be.
_SCALARS = range(37, 1 << 20, 4)  # A second try, for the parameters that are in no shape.
_MIX = 0x5851F42D4C957F2D
_UFUNCS: dict[type[Expr], Any] = {**ELEMENTWISE, e.Cast: np.int64}
AT_ONCE = {LoopKind.PARALLEL: "in parallel", LoopKind.VECTORIZED: "as a vector"}


@dataclass(frozen=True, eq=False)
class _Rows:
    """Some iterations of the `loops`. `opaque` variables have stand-ins for data as values."""

    count: int
    values: dict[Var, Any] = field(default_factory=dict)
    loops: tuple[For, ...] = ()
    opaque: frozenset[Var] = frozenset()

    def taken(self, rows: Any) -> _Rows:
        return replace(self, count=len(rows), values={k: v[rows] for k, v in self.values.items()})


@dataclass(frozen=True, eq=False)
class _Access:
    stmt: Stmt
    place: Load | Store
    rows: _Rows


class _Write(NamedTuple):
    """`owner` has the iteration of each of the `loops`. A read has no `value`."""

    owner: tuple[int, ...]
    value: int | None
    place: Load | Store
    loops: list[For | None]


def refuse_races(function: Function, site: Site) -> Function:
    """Race detection, with each loop of the `site` at its first step.

    for i in T.parallel(n):    ->    ScheduleError: iteration 0 writes B[i + 1],
        B[i + 1] = B[i]              and iteration 1 reads that element as B[i]
    """
    outer = {loop.var for loop in site.loops}
    loops = [x for x in statements(function.body) if isinstance(x, For) and _runs_at_once(x)]
    if all(map(_is_elementwise, loops)):
        return function
    body, firsts = map_exprs(function.body, unchecked), dict.fromkeys(outer, np.array([0]))
    sizes = {var for x in function.buffers for extent in x.shape for var in extent.free_vars}
    scalars = [x for x in function.params if isinstance(x, Var) and x not in sizes | outer]
    try:
        _search(body, firsts)
    except ScheduleError:
        if not scalars:
            raise
        # It is for the caller to pass numbers that keep iterations apart, if there are any.
        _search(body, firsts | {x: np.array([n]) for x, n in zip(scalars, _SCALARS, strict=False)})
    return function


def _is_elementwise(loop: For) -> bool:
    """Whether each iteration plainly keeps to one element of its own of all that is written."""
    if loop.thread or not all(isinstance(x, Store) for x in loop.body):
        return False
    stores = [x for x in loop.body if isinstance(x, Store)]
    offsets = {x.buffer: x.buffer.offset(x.indices) for x in stores}
    for offset in offsets.values():
        line = offset.dtype == INDEX and poly(offset).linear_in(loop.var)
        if not line or offset.has_load or line[0].terms or not line[0].constant:
            return False
    places: list[Load | Store] = [*stores, *loads_in(*expressions(loop.body))]
    return all(
        x.buffer.offset(x.indices) is offsets[x.buffer] for x in places if x.buffer in offsets
    )


def _search(body: Block, scalars: dict[Var, Any]) -> None:
    finder = _Finder(written_buffers(body))
    with np.errstate(all="ignore"):
        finder.follow(body, _Rows(1, scalars))
        for (region, buffer), accesses in finder.accesses.items():
            if any(isinstance(access.place, Store) for access in accesses):
                finder.compare(region, buffer, accesses)


def _runs_at_once(loop: For) -> bool:
    return loop.kind in AT_ONCE or loop.thread is not None


def _depth(block: Block) -> int:
    inner = (isinstance(x, For) + max(map(_depth, x.blocks), default=0) for x in block)
    return max(inner, default=0)


class _Finder:
    def __init__(self, written: set[Buffer]) -> None:
        self.accesses: dict[tuple[For, Buffer], list[_Access]] = defaultdict(list)
        self._written, self._homes = written, dict[Buffer, tuple[For, ...]]()
        self._unique = 0

    def follow(self, block: Block, rows: _Rows) -> None:
        for stmt in block:
            self._record(stmt, rows)
            match stmt:
                case Allocate(buffer):
                    self._homes[buffer] = rows.loops
                case Let(var, value):
                    opaque = rows.opaque if self._is_known(value, rows) else rows.opaque | {var}
                    values = rows.values | {var: self._value(value, rows)}
                    rows = replace(rows, values=values, opaque=opaque)
                case Check(condition):
                    rows = self._where(condition, rows)
                case If(condition, then, otherwise):
                    self.follow(then, self._where(condition, rows))
                    self.follow(otherwise, self._where(logical_not(condition), rows))
                case For():
                    self.follow(stmt.body, self._inside(stmt, rows))
                case _ if not isinstance(stmt, Combine):
                    self.follow(sum(stmt.blocks, ()), rows)

    def _record(self, stmt: Stmt, rows: _Rows) -> None:
        kernel = next((x for x in rows.loops if is_hardware(x.thread)), None)
        regions = [
            x for x in rows.loops if _runs_at_once(x) and (x is kernel or not is_hardware(x.thread))
        ]
        if not regions or not rows.count:
            return
        loads = loads_with_paths(Facts(), *stmt.exprs, widen=True)
        for place, conditions in *((x, path.conditions) for x, path in loads), (stmt, []):
            if not isinstance(place, Load | Store) or place.buffer not in self._written:
                continue
            access = _Access(stmt, place, self._where(all_of(*conditions), rows))
            for region in regions if place.mask is None else ():
                is_own = region in self._homes.get(place.buffer, ())
                if not is_own or (region is kernel and is_shared(place.buffer)):
                    self.accesses[region, place.buffer].append(access)

    def _is_known(self, expr: Expr, rows: _Rows) -> bool:
        if expr.has_load or not rows.opaque.isdisjoint(expr.free_vars):
            return False
        is_plain = (type(x) in _UFUNCS or isinstance(x, Var | e.IntImm) for x in walk(expr))
        return all(is_plain) and not any(x.dtype.is_float for x in walk(expr))

    def _value(self, expr: Expr, rows: _Rows) -> Any:
        """In each row, `expr`, or else a number that is the same wherever `expr` is sure to be."""
        expr = expr.base if isinstance(expr, e.Ramp) else expr
        if not self._is_known(expr, rows):
            mixed = np.full(rows.count, id(expr) * _MIX % (1 << 63))
            if not self._written.isdisjoint(loaded_buffers(expr)):
                self._unique += rows.count
                return (mixed + self._unique - np.arange(rows.count)) * _MIX
            for var in ordered(expr.free_vars):
                mixed = (mixed + rows.values.get(var, 0)) * _MIX
            return mixed
        done: dict[Expr, Any] = {}
        for node in walk(expr):
            if isinstance(node, Var):
                done[node] = rows.values.get(node, _SIZE)
            elif isinstance(node, e.IntImm):
                done[node] = np.int64(INDEX.wrap(node.value))
            else:
                done[node] = _UFUNCS[type(node)](*(done[x] for x in node.operands))
        return np.broadcast_to(np.asarray(done[expr], np.int64), rows.count)

    def _where(self, condition: Expr, rows: _Rows) -> _Rows:
        for test in conjuncts(condition):
            if self._is_known(test, rows):
                rows = rows.taken(np.flatnonzero(self._value(test, rows)))
            elif isinstance(test, e.EQ) and any(self._counts(x, rows) for x in test.operands):
                rows = rows.taken(np.arange(0))  # Data picks the iteration, as in `i == Pivot[0]`.
        return rows

    def _counts(self, expr: Expr, rows: _Rows) -> bool:
        """Whether `expr` tells apart the iterations of every loop that runs at once."""
        counters = {loop.var for loop in rows.loops if _runs_at_once(loop)}
        return bool(counters) and counters <= expr.free_vars and self._is_known(expr, rows)

    def _inside(self, loop: For, rows: _Rows) -> _Rows:
        for outer in rows.loops if is_hardware(loop.thread) else ():
            if outer.thread is loop.thread:  # Loops on one axis share its index.
                values = rows.values | {loop.var: rows.values[outer.var]}
                return replace(rows, values=values, loops=(*rows.loops, loop))
        start = self._value(loop.start, rows)
        is_known = all(self._is_known(end, rows) for end in loop.exprs)
        lengths = self._value(loop.stop, rows) - start if is_known else np.full(rows.count, 2)
        room = _ROWS / max(rows.count, 1)
        width = max(int(room ** (1 / _depth((loop,)))), 2 if room >= 1 / 8 else 1)
        early = max(width // 2, min(width, 2))
        distances = self._distances(loop) if room >= 1 / 8 else []
        firsts = np.array(sorted({*range(early), *distances}))
        lasts = lengths[:, None] - np.arange(width - early, 0, -1)
        steps = np.hstack([np.broadcast_to(firsts, (rows.count, len(firsts))), lasts])
        is_new = np.arange(steps.shape[1]) < len(firsts)
        row, column = np.nonzero((is_new | (steps >= early)) & (steps < lengths[:, None]))
        inner = rows.taken(row)
        inner.values[loop.var] = start[row] + steps[row, column]
        opaque = rows.opaque if self._is_known(loop.start, rows) else rows.opaque | {loop.var}
        return replace(inner, loops=(*rows.loops, loop), opaque=opaque)

    def _distances(self, loop: For) -> list[int]:
        """Far iterations tend to meet at a constant of their indices, as in `A[i % 5000]`."""
        nodes = *walk(*expressions(loop.body), enter=has_load), *statements(loop.body)
        places = [x for x in nodes if isinstance(x, Load | Store) and x.buffer in self._written]
        indices = [i for x in places for i in x.indices if loop.var in i.free_vars]
        constants = {abs(x.value) for x in walk(*indices) if isinstance(x, e.IntImm)}
        return sorted(x for x in constants if x < 1 << 60)[-_DISTANCES:]

    def compare(self, region: For, buffer: Buffer, accesses: list[_Access]) -> None:
        """Barriers, placed or written, part the statements of a block's threads."""
        has_barrier = is_hardware(region.thread) and any(
            isinstance(x, Barrier) for x in statements(region.body)
        )
        is_tile = is_hardware(region.thread) and is_shared(buffer) and buffer in self._homes
        if not is_tile:
            self._compare(region, accesses, "blockIdx" if has_barrier else "")
        if is_tile or has_barrier:
            for stmt in dict.fromkeys(access.stmt for access in accesses):
                self._compare(region, [x for x in accesses if x.stmt is stmt], "threadIdx")

    def _compare(self, region: For, accesses: list[_Access], tag: str) -> None:
        writes: dict[object, list[_Write]] = defaultdict(list)
        for access in sorted(accesses, key=lambda x: isinstance(x.place, Load)):
            rows, place = access.rows, access.place
            owners = _owners(region, rows, tag)
            self._refuse_scatter(access, list(filter(None, owners)))
            is_held = rows.loops[: rows.loops.index(region)] if tag != "threadIdx" else rows.loops
            held = [rows.values[x.var] for x in is_held if not _is_among(x, owners)]
            zeros = np.zeros(rows.count, np.int64)
            keys = _zipped([self._value(place.buffer.offset(place.indices), rows), *held])
            who = _zipped([zeros if x is None else rows.values[x.var] for x in owners])
            stored: list[int | None] = [None] * rows.count
            if isinstance(place, Store):  # Two that write the same value do no harm.
                stored = self._value(place.value, rows).tolist()
            for key, owner, value in zip(keys, who, stored, strict=True):
                earlier = writes[key]
                for write in earlier:
                    if write.owner != owner and write.value != value:
                        raise _race(write, _Write(owner, value, place, owners))
                # Two different writes are enough for any later access to differ from.
                if (
                    value is not None
                    and len(earlier) < 2
                    and (not earlier or earlier[0][:2] != (owner, value))
                ):
                    earlier.append(_Write(owner, value, place, owners))

    def _refuse_scatter(self, access: _Access, owners: list[For]) -> None:
        store, rows = access.place, access.rows
        if not isinstance(store, Store) or element(store) not in set(
            walk(store.value, enter=has_load)
        ):
            return
        counters = {loop.var for loop in rows.loops}
        plain = [
            set(walk(x, enter=lambda x: not isinstance(x, Load))) & counters for x in store.indices
        ]
        gathers = any(
            not own and not self._is_known(x, rows)
            for x, own in zip(store.indices, plain, strict=True)
        )
        told = set().union(*plain)
        for loop in owners if gathers and rows.opaque.isdisjoint(told) else ():
            if loop.var not in told and len(np.unique(rows.values[loop.var])) > 1:
                why = f"They add into {element(store)}, where two of them may meet."
                raise race_error(loop, why)


def _owners(region: For, rows: _Rows, tag: str) -> list[For | None]:
    """The loops that tell who runs a row. Outside an axis's loops, its first thread does."""
    if not is_hardware(region.thread):
        return [region]
    loops = {x.thread: x for x in rows.loops}
    return [loops.get(x) for x in Thread if x is not Thread.VIRTUAL and x.value.startswith(tag)]


def _is_among(loop: For, owners: list[For | None]) -> bool:
    shares_an_axis = any(x and x.thread is loop.thread for x in owners)
    return loop in owners or (is_hardware(loop.thread) and shares_an_axis)


def element(place: Load | Store) -> Expr:
    return Load(place.buffer, place.indices)


def _zipped(columns: list[Any]) -> list[tuple[int, ...]]:
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _race(write: _Write, other: _Write) -> ScheduleError:
    n = next(n for n, x in enumerate(other.owner) if x != write.owner[n])
    loop, verb = other.loops[n] or write.loops[n], "reads" if other.value is None else "writes"
    assert loop is not None
    return race_error(
        loop,
        f"Iteration {write.owner[n]} writes {element(write.place)}, and iteration "
        f"{other.owner[n]} {verb} that element as {element(other.place)}.",
    )


def race_error(loop: For, why: str) -> ScheduleError:
    how = AT_ONCE.get(loop.kind) or f"on {loop.thread and loop.thread.value}"
    what = f"cannot run the loop over '{loop.var}' {how}, because its iterations race"
    advice = "Make it a plain loop, or give each iteration elements of its own."
    return ScheduleError(diagnosis(what, why, advice, line=loop.var.line))
