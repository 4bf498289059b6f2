"""Recognising the loop nests that only move a box of elements, and perhaps pad it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tenloom.analysis.context import is_stable
from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero, simplify, slack_of
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import TRUE, ZERO, Expr, FloorMod, IntImm, Load, Not, Or, Select, Var
from tenloom.ir.foreign import Address
from tenloom.ir.stmt import For, LoopKind, Stmt, Store
from tenloom.ir.visit import substitute

_MAX_SLOTS = 128


@dataclass(frozen=True, eq=False)
class Side:
    """`extent` steps along the target's `axis`. After `before` of padding, `count` are copied."""

    axis: int
    extent: Expr
    stride: Expr
    before: Expr
    count: Expr
    source_stride: Expr


@dataclass(frozen=True, eq=False)
class Transfer:
    """Writes the box of `target` at the indices `start`, if `runs`. With no `source`, it only pads.

    `offset` is where the first element that is copied comes from.
    """

    target: Buffer
    start: tuple[Expr, ...]
    source: Buffer | None
    offset: Expr
    sides: tuple[Side, ...]
    pad: Expr
    runs: Expr


def as_transfer(stmt: Stmt, facts: Facts) -> Transfer | None:
    """What a nest of loops around one store does, if it is a transfer."""
    loops: list[For] = []
    store = stmt
    while isinstance(store, For) and store.kind is not LoopKind.PARALLEL and len(store.body) == 1:
        loops.append(store)
        store = store.body[0]
    if not isinstance(store, Store) or store.value.dtype != store.buffer.dtype:
        return None
    variables = {loop.var for loop in loops}
    test, load, pad = _parts(store.value)
    ends = [end for loop in loops for end in loop.exprs]
    is_box = all(x.free_vars.isdisjoint(variables) for x in (*ends, pad)) and not pad.has_load
    if not is_box or not all(is_stable(x, (stmt,)) for x in (*ends, *store.exprs)):
        return None
    steps = [_steps(store.indices, loop.var, variables, facts) for loop in loops]
    axes = [[n for n, step in enumerate(own or ()) if step.expr is not ZERO] for own in steps]
    # With an axis to each loop, no element is written twice, and so the order cannot matter.
    if any(len(own) != 1 for own in axes) or len({own[0] for own in axes}) < len(axes):
        return None
    sides = []
    for loop, own, (axis,) in zip(loops, steps, axes, strict=True):
        assert own is not None
        if not facts.proves(own[axis] - 1):
            return None
        extent = simplify(loop.stop - loop.start, facts)
        sides.append(Side(axis, extent, _stride(store.buffer, own), ZERO, ZERO, ZERO))
    firsts = {loop.var: loop.start for loop in loops}
    start = tuple(substitute(index, firsts) for index in store.indices)
    runs = simplify(ops.all_of(*(ops.less(0, side.extent) for side in sides)), facts)
    fill = Transfer(store.buffer, start, None, ZERO, tuple(sides), pad, runs)
    return fill if load is None else _from(fill, load, test, loops, facts.assuming(runs))


def copied_load(value: Expr) -> Load | None:
    """The load that `value` is, if that is all but for padding."""
    _, load, pad = _parts(value)
    return None if pad.has_load else load


def _parts(value: Expr) -> tuple[Expr, Load | None, Expr]:
    """`value` as `load if test else pad`."""
    match value:
        case Load():
            return TRUE, value, ops.const(0, value.dtype)
        case Select(test, a, b) if test.dtype.lanes == 1:
            for holds, inner, pad in (test, a, b), (_negated(test), b, a):
                inner_test, load, inner_pad = _parts(inner)
                if load is not None and (inner_test is TRUE or inner_pad is pad):
                    return ops.all_of(holds, inner_test), load, pad
    return TRUE, None, value


def _negated(test: Expr) -> Expr:
    options, stack = [], [test]
    while stack:
        if isinstance(node := stack.pop(), Or):
            stack += node.b, node.a
        else:
            options.append(node.a if isinstance(node, Not) else Not(node))
    return ops.all_of(*options)


def _steps(indices: Sequence[Expr], var: Var, others: set[Var], facts: Facts) -> list[Poly] | None:
    """How far each index moves with `var`, if all do so evenly and none goes back."""
    lines = [poly(index).linear_in(var) for index in indices]
    steps = [line[0] for line in lines if line is not None]
    is_even = all(step.free_vars.isdisjoint(others) and facts.proves(step) for step in steps)
    return steps if is_even and len(steps) == len(lines) else None


def _stride(buffer: Buffer, steps: list[Poly]) -> Expr:
    return poly(buffer.offset(tuple(step.expr for step in steps))).expr


def _from(
    fill: Transfer, load: Load, test: Expr, loops: list[For], facts: Facts
) -> Transfer | None:
    """`fill`, with `load` in place of the padding wherever `test` holds."""
    variables = {loop.var for loop in loops}
    lows = {loop.var: poly(loop.start) for loop in loops}
    highs = {loop.var: poly(loop.stop) for loop in loops}
    holds: Expr = TRUE

    def has_any() -> Expr:
        spans = (at_least_zero(highs[var] - low - 1) for var, low in lows.items())
        return simplify(ops.all_of(holds, *spans), facts)

    def safely(value: Poly) -> Poly:
        """The loops would read memory for `value` only where the conditions so far hold."""
        return poly(ops.select(has_any(), value.expr, ZERO)) if value.expr.has_load else value

    for part in ops.conjuncts(test):
        used = [loop.var for loop in loops if loop.var in part.free_vars]
        slack = slack_of(part)
        line = slack.linear_in(used[0]) if slack and len(used) == 1 else None
        if not used:
            holds = ops.all_of(has_any() if part.has_load else holds, part)
        elif line is None or line[0].terms or not line[0].constant:
            return None
        elif line[0].constant > 0:
            low = safely(rules.ceildiv(-line[1], line[0], facts))
            lows[used[0]] = rules.maximum([lows[used[0]], low], facts)
        else:
            high = safely(rules.floordiv(line[1], -line[0], facts) + 1)
            highs[used[0]] = rules.minimum([highs[used[0]], high], facts)
    sides = []
    for loop, side in zip(loops, fill.sides, strict=True):
        if (steps := _steps(load.indices, loop.var, variables, facts)) is None:
            return None
        low, high = lows[loop.var], highs[loop.var]
        before = rules.minimum([low - poly(loop.start), poly(side.extent)], facts).expr
        count = ops.select(holds, rules.maximum([high - low, Poly()], facts).expr, ZERO)
        sides.append(
            replace(side, before=before, count=count, source_stride=_stride(load.buffer, steps))
        )
    if not loops:
        # One element is a row of one, so that a condition has a count to make zero.
        one = Poly(1).expr
        sides.append(Side(-1, one, one, ZERO, ops.select(holds, one, ZERO), one))
    first = substitute(load.buffer.offset(load.indices), {v: x.expr for v, x in lows.items()})
    return replace(fill, source=load.buffer, offset=safely(poly(first)).expr, sides=tuple(sides))


def overlaid(fill: Transfer, copy: Transfer, facts: Facts) -> Transfer | None:
    """One transfer for a `fill` and the `copy` straight after, if that lies inside the fill."""
    is_pair = fill.source is None and copy.source is not None and fill.target is copy.target
    if not is_pair or fill.runs is not TRUE or len(fill.start) != len(copy.start) or not fill.sides:
        return None
    inner = {side.axis: side for side in copy.sides if side.axis >= 0}
    running = facts.assuming(copy.runs)
    is_padded = not all(running.proves(poly(x.count) - poly(x.extent)) for x in copy.sides)
    axes = [side.axis for side in fill.sides]
    if is_padded or not set(inner) <= set(axes):
        return None
    if any(poly(a).expr is not poly(b).expr for a, b in zip(fill.start, copy.start, strict=True)):
        return None
    sides = []
    for side in fill.sides:
        own = inner.get(side.axis, replace(side, extent=Poly(1).expr))
        if own.stride is not side.stride or not facts.proves(poly(side.extent) - poly(own.extent)):
            return None
        count = ops.select(copy.runs, own.extent, ZERO)
        sides.append(replace(side, count=count, source_stride=own.source_stride))
    offset = ops.select(copy.runs, copy.offset, ZERO)
    return replace(fill, source=copy.source, offset=offset, sides=tuple(sides))


def slot_of(access: Store | Load | Address) -> Expr | None:
    """The slot that an access is in, if its buffer is a ring: one indexed first by `step % slots`.

    Outside code is taken to keep within that slot, as it must when that is the last.
    """
    buffer = access.buffer
    if not buffer.shape or any(index.dtype.lanes > 1 for index in access.indices):
        return None
    offset, slots = poly(buffer.offset(access.indices)), buffer.shape[0]
    for atom in offset.atoms if isinstance(slots, IntImm) and slots.value <= _MAX_SLOTS else ():
        is_slot = isinstance(atom, FloorMod) and atom.b is slots
        if is_slot and offset.split(atom)[0].expr is poly(buffer.element_strides[0]).expr:
            return atom
    return None
