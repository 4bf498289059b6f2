"""One vector's worth of a loop, as vector statements."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import chain

from tenloom.analysis.context import is_stable
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import slack_of
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX, as_dtype
from tenloom.ir.expr import FALSE, ONE, TRUE, ZERO, Broadcast, Expr, Load, Ramp, Var
from tenloom.ir.stmt import Allocate, Block, Check, For, Free, If, Let, Stmt, Store
from tenloom.ir.visit import Descent, descend, expressions, statements
from tenloom.passes.memory.accesses import Indices, spliceable, with_buffers

_MAX_MASKS = 256  # For one value. They can double with each choice that it is under.


class NotVectorizable(Exception):
    """The loop must stay a loop."""


def in_lanes(body: Block, lane: Var, first: Poly, width: int, exists: Expr) -> Block:
    """`for lane in range(first, first + width): if exists: body`, with every lane at once.

    What does not use `lane` is evaluated once, unmasked, so it must be safe to.
    """
    lanes = _Lanes(lane, first, width)
    existing = lanes.narrowed(_Active(), exists)
    return lanes.block(body, _Active(existing.condition, existing.mask))


@dataclass(frozen=True, eq=False)
class _Active:
    """The lanes that run: as a condition on the lane, and as a mask."""

    condition: Expr = TRUE
    mask: Expr | None = None
    may_be_none: bool = False
    loaded: Mapping[Expr, Expr] = field(default_factory=dict)  # By the tests that led here.


class _Lanes:
    def __init__(self, lane: Var, first: Poly, width: int) -> None:
        self.lane, self.first, self.width = lane, first, width
        self.vectors: dict[Var, Expr] = {lane: Ramp(first.expr, ONE, width)}
        self._done: dict[tuple[Expr, Expr | None, bool], Expr] = {}
        self._copies: dict[Expr, int] = {}

    def block(self, block: Block, active: _Active) -> Block:
        return tuple(
            new for stmt in self._replicated(block) for new in self._statement(stmt, active)
        )

    def narrowed(self, active: _Active, condition: Expr, vector: Expr | None = None) -> _Active:
        if condition is TRUE:
            return active
        if vector is None:
            vector = self._wide(descend(self._value(condition, active)))
        mask = vector if active.mask is None else e.And(active.mask, vector)
        return _Active(ops.all_of(active.condition, condition), mask, may_be_none=True)

    def _replicated(self, block: Block) -> Block:
        """Give each lane its own copy of the scratch, interleaved so that accesses stay dense."""
        wide = {
            old: Buffer(old.name, old.dtype, ((poly(old.size) * self.width).expr,), old.scope)
            for old in (stmt.buffer for stmt in block if isinstance(stmt, Allocate))
        }

        def interleaved(old: Buffer, indices: Indices) -> Indices:
            return ((poly(old.offset(indices)) * self.width + poly(self.lane) - self.first).expr,)

        return with_buffers(block, wide, interleaved)

    def _statement(self, stmt: Stmt, active: _Active) -> Block:
        def value(expr: Expr) -> Expr:
            return descend(self._value(expr, active))

        match stmt:
            case Allocate() | Free():
                return (stmt,)
            case Store(buffer, (offset,), stored) if self.lane in offset.free_vars:
                offsets = (self._wide(value(offset)),)
                return (Store(buffer, offsets, self._wide(value(stored)), active.mask),)
        is_uniform = all(self._is_uniform(expr, active) for expr in stmt.exprs)
        match stmt:
            case Let(var, named) if not is_uniform:
                vector = self.vectors[var] = Var(var.name, var.dtype.with_lanes(self.width))
                return (Let(vector, self._wide(value(named))),)
            case Let() | If() | For() if is_uniform:
                return (stmt.map_blocks(lambda block: self.block(block, active)),)
            case If(test, then, otherwise) if is_stable(test, (stmt,)) and _stores(stmt):
                branches = (then, test), (otherwise, ops.logical_not(test))
                blocks = [self.block(b, self.narrowed(active, t)) for b, t in branches if b]
                return tuple(new for block in blocks for new in spliceable(block))
        in_turn = self._lane_by_lane(stmt, active)
        if not _stores(stmt) and (trigger := _trigger(stmt)).has_load:
            # Checks seldom fail, so test all lanes at once. The loop then finds the first that did.
            failing = self.narrowed(active, trigger).mask
            if failing is not None and self.width.bit_count() == 1:
                return (If(_any_lane(failing), in_turn),)
        return in_turn

    def _lane_by_lane(self, stmt: Stmt, active: _Active) -> Block:
        """Iterations are independent, so one statement may run for all lanes before the next."""
        if active.condition is not TRUE:
            stmt = If(active.condition, (stmt,))
        used = {var for expr in expressions((stmt,)) for var in expr.free_vars}
        if any(var in used for var in self.vectors if var is not self.lane):
            raise NotVectorizable
        return (For(self.lane, self.first.expr, (self.first + self.width).expr, (stmt,)),)

    def _is_uniform(self, expr: Expr, active: _Active) -> bool:
        # Where no lane may be active, even a load that all lanes share needs the mask.
        return expr.free_vars.isdisjoint(self.vectors) and not (
            expr.has_load and active.may_be_none
        )

    def _wide(self, expr: Expr) -> Expr:
        return expr if expr.dtype.lanes > 1 else Broadcast(expr, self.width)

    def _line(self, value: Poly, active: _Active) -> tuple[Poly, Poly] | None:
        """The step from lane to lane and the value in the first, if all steps are the same."""
        step, rest = value.split(self.lane)
        if all(self._is_uniform(x, active) for x in chain(*step.terms, *rest.terms)):
            return step, step * self.first + rest
        return None

    def _value(self, node: Expr, active: _Active) -> Descent[Expr]:
        """`node` in every lane: a vector, or a scalar if it is the same in all."""
        if self._is_uniform(node, active):
            return node
        if isinstance(node, Var):
            return self.vectors[node]
        if node in active.loaded:
            return active.loaded[node]
        key = (node, active.mask, active.may_be_none) if node.has_load else (node, None, False)
        if key not in self._done:
            self._copies[node] = self._copies.get(node, 0) + 1
            if self._copies[node] > _MAX_MASKS:
                raise NotVectorizable
            self._done[key] = yield from self._varying(node, active)
        return self._done[key]

    def _varying(self, node: Expr, active: _Active) -> Descent[Expr]:
        if node.dtype == INDEX and (line := self._line(poly(node), active)):
            return Ramp(line[1].expr, line[0].expr, self.width)
        slack = slack_of(node) if node.dtype.is_bool else None
        if slack and (line := self._line(slack, active)) and not line[0].terms:
            # Comparing the lane's number with a scalar needs no 64-bit vector.
            (step, rest), numbers = line, Ramp(ZERO, ONE, self.width)
            if step.constant == -1:
                return e.LT(numbers, self._wide((rest + 1).expr))
            if step.constant == 1:
                return e.LE(self._wide((-rest).expr), numbers)
        if isinstance(node, (e.Select, e.Logical)):
            return (yield self._choice(node, active))  # type: ignore[no-any-return]
        operands = []
        for operand in node.operands:
            operands.append(self._wide((yield self._value(operand, active))))
        match node, operands:
            case Load(buffer), _:
                return Load(buffer, (operands[0] if operands else self._wide(ZERO),), active.mask)
            case e.Cast(dtype), [Ramp(base, stride)] if dtype.is_integer and base.dtype == INDEX:
                return Ramp(ops.astype(base, dtype), ops.astype(stride, dtype), self.width)
        return node.with_operands(operands)

    def _choice(self, node: Expr, active: _Active) -> Descent[Expr]:
        test, *branches = node.operands
        if isinstance(node, e.Logical):
            branches = [branches[0], FALSE] if isinstance(node, e.And) else [TRUE, branches[0]]
        choice = yield self._value(test, active)
        values, loaded = [], dict(active.loaded)
        for load in _always_loaded(test):  # A branch need not read these again under its mask.
            loaded[load] = yield self._value(load, active)
        for branch, holds in zip(branches, (True, False), strict=True):
            taken = active
            if choice.dtype != BOOL and branch.has_load:
                condition, mask = (test, choice) if holds else (e.Not(test), e.Not(choice))
                taken = replace(self.narrowed(active, condition, mask), loaded=loaded)
            values.append(self._wide((yield self._value(branch, taken))))
        if isinstance(node, e.Logical) and choice.dtype != BOOL:
            return node.with_operands([choice, values[isinstance(node, e.Or)]])
        return e.Select(choice, *values)


def _trigger(stmt: Stmt) -> Expr:
    """A condition without which the statement does nothing."""
    match stmt:
        case Check(condition):
            return ops.logical_not(condition)
        case If(condition, then, ()):
            is_plain = all(isinstance(inner, Check | If) for inner in then)
            return ops.all_of(condition, ops.any_of(*map(_trigger, then)) if is_plain else TRUE)
    return TRUE


def _any_lane(mask: Expr) -> Expr:
    """Whether some lane is true: each is a byte, and up to eight of those are tested as a word."""
    while (lanes := mask.dtype.lanes) > 1:
        words = as_dtype(f"uint{8 * min(lanes, 8)}").with_lanes(max(lanes // 8, 1))
        mask = ops.as_condition(e.Call(words, "reinterpret", (ops.astype(mask, f"uint8x{lanes}"),)))
    return mask


def _always_loaded(test: Expr) -> list[Load]:
    """The loads that no condition guards, those in the conditions themselves included."""
    reached, seen = [test], {test}
    for node in reached:
        certain = node.operands[:1] if isinstance(node, e.Select | e.Logical) else node.operands
        reached += [x for x in certain if x.has_load and x not in seen]
        seen.update(certain)
    return [node for node in reached if isinstance(node, Load)]


def _stores(stmt: Stmt) -> bool:
    return any(isinstance(inner, Store) for inner in statements((stmt,)))
