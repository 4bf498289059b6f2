"""Memory safety: each doubtful index is proved, refused, or checked as rarely as can be."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Any

from tenloom.analysis.context import (
    after,
    assuming,
    calls_out,
    entry_facts,
    inside_loop,
    is_in_range,
)
from tenloom.arith.facts import Facts
from tenloom.arith.paths import Path, loads_with_paths
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero, simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import LT, TRUE, Expr, InRange, Load, Var
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, For, If, Let, LoopKind, Stmt, While
from tenloom.ir.visit import (
    certain_loads,
    has_load,
    loaded_buffers,
    loads_in,
    map_exprs,
    rewrite,
    statements,
    walk,
    written_buffers,
)
from tenloom.passes.safety.overflow_checks import limits_on, limits_on_ends, limits_on_products
from tenloom.passes.safety.overrun import Entry, refuse_certain_overrun

_MAX_VALUES = Check.MAX_VALUES - 2  # Besides the index and the extent.


def check_ranges(function: Function, at_run_time: bool = True) -> Function:
    """Replace each `InRange` by a proof, or by a check outside every loop that it can leave.

    A cheap test on the range's ends comes first. Only if that fails do the loops run, empty but for
    the check, so that an error is exact and a loose bound raises none.

    for r in range(Lengths[n]):          if Lengths[n] > 11:
        Sums[n] += Data[r]          ->       for r in range(Lengths[n]): assert r < 11
                                         for r in range(Lengths[n]): Sums[n] += Data[r]
    """
    body = _Checker(function, at_run_time).block(function.body, entry_facts(function.params))
    return replace(function, body=map_exprs(body, unchecked))


def unchecked(expr: Expr) -> Expr:
    return rewrite(expr, lambda x: x.value if isinstance(x, InRange) else x, enter=has_load)


@dataclass(eq=False)
class _Position:
    """A statement on the way to an access. A check placed here goes at the end of `done`."""

    done: list[Stmt]
    facts: Facts
    stmt: Stmt
    entry: Entry | None = None  # How the next position is reached. None is a way with no way back.
    placed: set[object] = field(default_factory=set)

    @cached_property
    def changed(self) -> set[Buffer | Var]:
        lets = [stmt.var for stmt in statements((self.stmt,)) if isinstance(stmt, Let)]
        return {*written_buffers((self.stmt,)), *lets}

    def lets_out(self, exprs: list[Expr]) -> bool:
        """Whether `exprs` can be worked out before this statement, for all that it does inside."""
        used = loaded_buffers(*exprs).union(*(expr.free_vars for expr in exprs))
        if self.entry is None or not used.isdisjoint(self.changed):
            return False
        if calls_out(*exprs, *self.stmt.exprs):
            return False
        loop, loads = self.entry, loads_in(*exprs)
        return not (isinstance(loop, For) and any(loop.var in x.free_vars for x in loads))


class _Checker:
    def __init__(self, function: Function, at_run_time: bool) -> None:
        self.params, self.at_run_time = set(function.params), at_run_time
        self.on_entry = {stmt.exprs[0] for stmt in takewhile(_is_check, function.body)}
        self.way: list[_Position] = []

    def block(self, block: Block, facts: Facts) -> Block:
        done: list[Stmt] = []
        for stmt in block:
            position = _Position(done, facts, stmt)
            self.way.append(position)
            done.append(self._statement(stmt, position))
            self.way.pop()
            facts = after(stmt, facts)
        return tuple(done)

    def _statement(self, stmt: Stmt, here: _Position) -> Stmt:
        facts = here.facts
        self._check_reads(stmt.exprs, facts)
        match stmt:
            case Allocate():
                self._limit_ends(stmt, f"the size of '{stmt.buffer.name}'", here)
            case For():
                self._limit_ends(stmt, f"an end of the loop over '{stmt.var.name}'", here)
                here.entry = stmt
                return replace(stmt, body=self.block(stmt.body, inside_loop(stmt, facts)))
            case If(condition, then, otherwise):
                branches = []
                for branch, test in (then, condition), (otherwise, ops.logical_not(condition)):
                    here.entry = test
                    branches.append(branch and self.block(branch, assuming(facts, test, branch)))
                return If(condition, *branches)
            case Async(body=body) | Wait(body=body):
                here.entry = TRUE
                return replace(stmt, body=self.block(body, facts))
            case While(condition, body):
                # The condition is read again after each round, so it is checked again there.
                *checked, _ = self.block((*body, If(condition, ())), facts)
                return While(condition, tuple(checked))
        return stmt

    def _limit_ends(self, stmt: For | Allocate, what: str, here: _Position) -> None:
        for value, condition in limits_on_ends(stmt, here.facts) if self.at_run_time else ():
            if self._is_placed(condition):
                continue
            check = Check(condition, (f"{what} is out of range, with ", *self._shown(value)))
            if value in self.params:
                self.on_entry.add(condition)
                self._place_on_entry((check,))
            else:
                here.placed.add(condition)
                here.done.append(check)

    def _place_on_entry(self, block: Block) -> None:
        """What depends on sizes and scalars alone can fail before anything is written."""
        done = self.way[0].done
        start = len(list(takewhile(_is_check, done)))
        done[start:start] = block

    def _is_placed(self, condition: Expr) -> bool:
        return condition in self.on_entry or any(condition in x.placed for x in self.way)

    def _holds(self, slack: Poly, facts: Facts) -> Expr:
        """That `slack` is at least zero, and not by having wrapped."""
        limits = (x for x in limits_on(slack, facts) if not self._is_placed(x))
        return ops.all_of(*limits, at_least_zero(slack))

    def _check_reads(self, exprs: Iterable[Expr], facts: Facts) -> None:
        if any(isinstance(node, InRange) for node in walk(*exprs, enter=has_load)):
            seen: set[tuple[Expr, Expr, Path]] = set()
            for node, path in loads_with_paths(facts, *exprs, widen=True):
                if isinstance(node, InRange) and (node.index, node.extent, path) not in seen:
                    seen.add((node.index, node.extent, path))
                    self._check(node, path)

    def _check(self, demand: InRange, path: Path) -> None:
        index, extent = (poly(simplify(x, path.facts)) for x in (demand.index, demand.extent))
        slacks = [slack for slack in (index, extent - 1 - index) if not path.facts.proves(slack)]
        if not slacks:
            return
        depth, entries = len(self.way) - 1, list[Entry](path.conditions)
        exprs = [index.expr, extent.expr, *path.conditions]
        if self.at_run_time:
            _refuse_repeated_call(demand, exprs)
        while (
            depth and self.way[depth - 1].lets_out(exprs) and not self._is_threads_own(depth, exprs)
        ):
            depth -= 1
            entry = self.way[depth].entry
            assert entry is not None
            entries.insert(0, entry)
            exprs += entry.exprs if isinstance(entry, For) else [entry]
        here = self.way[depth]
        if depth == 0 and not any(expr.has_load for expr in exprs):
            refuse_certain_overrun(demand, slacks, entries, here.facts)
        entries = _relevant(entries, [index.expr, extent.expr], here.facts)
        key = (
            index.expr,
            extent.expr,
            *((x.var, *x.exprs) if isinstance(x, For) else x for x in entries),
        )
        if self.at_run_time and key not in here.placed:
            here.placed.add(key)
            holds = ops.all_of(*limits_on_products(index, path.facts), *map(at_least_zero, slacks))
            shown: Any = demand
            if not demand.index.free_vars <= index.free_vars:  # Some of its loops may be gone.
                shown = demand.with_operands([index.expr, demand.extent, demand.value])
            check = Check(holds, self._message(shown, entries))
            block = self._screened(check, slacks, entries, path.facts, here.facts)
            if depth == 0 and all(not x.has_load and self._is_size(x, here) for x in exprs):
                self._place_on_entry(block)
            else:
                here.done += block

    def _is_threads_own(self, depth: int, exprs: list[Expr]) -> bool:
        """A check leaves a GPU thread's loop only for the host, which can read no data."""
        loop = self.way[depth - 1].stmt
        if not isinstance(loop, For) or loop.thread is None:
            return False
        around = [expr for position in self.way[:depth] for expr in position.stmt.exprs]
        names = [stmt for x in self.way[:depth] for stmt in x.done if isinstance(stmt, Let)]
        return bool(names) or any(expr.has_load for expr in exprs + around)

    def _is_size(self, expr: Expr, here: _Position) -> bool:
        return expr.free_vars.isdisjoint(stmt.var for stmt in here.done if isinstance(stmt, Let))

    def _screened(
        self, check: Check, slacks: list[Poly], entries: list[Entry], inner: Facts, outer: Facts
    ) -> Block:
        """`check` inside `entries`, with the cheap test before the first loop among them."""
        loops = [entry for entry in entries if isinstance(entry, For)]
        body: Block = (check,)
        for entry in reversed(entries):
            if not isinstance(entry, For):
                body = (If(entry, body),)
                continue
            body = (replace(entry, body=body, kind=LoopKind.SERIAL, thread=None),)
            if entry is loops[0]:
                safe = set(certain_loads(entry.exprs))
                if entries[-1] is entry:
                    safe.update(certain_loads([check.condition]))
                varying = {loop.var for loop in loops}

                def varies(atom: Expr) -> bool:
                    doubtful = (x for x in loads_in(atom) if x not in safe)
                    return not varying.isdisjoint(atom.free_vars) or not all(
                        self._is_in_range(load, outer) for load in doubtful
                    )

                lows = [Relaxation(varies, outer).lows(slack, inner) for slack in slacks]
                sides = ([self._holds(low, outer) for low in side] for side in lows)
                fits = ops.all_of(*(ops.any_of(*side) for side in sides))
                body = (If(ops.all_of(LT(*entry.exprs), ops.logical_not(fits)), body),)
        return body

    def _is_in_range(self, load: Load, facts: Facts) -> bool:
        return load.buffer in self.params and is_in_range(load, facts)

    def _message(self, demand: InRange, entries: list[Entry]) -> tuple[str | Expr, ...]:
        parts: list[str | Expr] = ["index ", demand.index, " is out of range for "]
        parts += f"{demand.place}, of size ", demand.extent
        ends = [
            end for x in entries for end in (x.exprs if isinstance(x, For) else ops.conjuncts(x))
        ]
        joint, count = ", with ", 0
        for load in certain_loads([demand.index, *ends]):
            count += 1 + len(load.indices)
            if load.dtype.is_integer and count <= _MAX_VALUES:
                parts += joint, *self._shown(load)
                joint = " and "
        verb = "written" if demand.is_write else "read"
        return (*parts, f"\n  It is {verb} by {demand.reader}." if demand.reader else "")

    def _shown(self, load: Expr) -> tuple[str | Expr, ...]:
        if not isinstance(load, Load):
            return f"'{load}' = ", load
        if load.buffer not in self.params:
            return load, f" read from '{load.buffer.name}'"
        indices: list[str | Expr] = [x for index in load.indices for x in (", ", index)]
        return f"{load.buffer.name}[", *indices[1:], "] = ", load


def _refuse_repeated_call(demand: InRange, exprs: list[Expr]) -> None:
    """A function that is called for the check and again for the access may answer differently."""
    for node in walk(*exprs, enter=has_load):
        if isinstance(node, ForeignCall) and node.language is not Language.LLVM:
            raise DefinitionError(
                diagnosis(
                    f"checking an index of {demand.place} would call '{node.name}' twice",
                    f"In {demand.reader}, name the call's result with ib.let, or give it a",
                    "te.compute of its own.",
                )
            )


def _relevant(entries: list[Entry], exprs: list[Expr], facts: Facts) -> list[Entry]:
    """The entries, with each loop that nothing inside depends on reduced to whether it runs."""
    runs = []
    for entry in entries:
        test = LT(*entry.exprs) if isinstance(entry, For) else entry
        runs.append(simplify(test, facts) is TRUE)
        facts = facts.in_loop(entry.var, *entry.exprs) if isinstance(entry, For) else facts
    used: set[Var] = set().union(*(expr.free_vars for expr in exprs))
    kept: list[Entry] = []
    for entry, always in zip(reversed(entries), reversed(runs), strict=True):
        if isinstance(entry, For) and entry.var in used:
            kept.append(entry)
            used |= entry.start.free_vars | entry.stop.free_vars
        elif not always:
            kept.append(test := LT(*entry.exprs) if isinstance(entry, For) else entry)
            used |= test.free_vars
    return kept[::-1]


def _is_check(stmt: Stmt) -> bool:
    return isinstance(stmt, Check)
