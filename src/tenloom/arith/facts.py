"""What is known at a point in a program, and what follows from it.

A fact is `polynomial >= 0`, filed under its highest atom as a limit on that atom. To bound a
polynomial, its highest atom is replaced by each of its limits in turn, as in Fourier-Motzkin
elimination, until a constant is left. Answers are always true, and not always the best.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from tenloom.arith.poly import Poly, poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import FALSE, ONE, Expr, IntImm, Var

_UNIT = Poly(1)
_MAX_STEPS = 150  # For one question, and for the consequences of one fact.
_MAX_LOST = 100  # Questions that may run out of steps, before the rest get only a few.
_FEW_STEPS = 20
_MAX_DEPTH = 30
_MAX_ITERATED_DEPTH = 2
_MAX_LIMITS = 8  # On one side of one atom.


class Limit(NamedTuple):
    """On the atom `x` and the side `sign`: `scale * sign * x + offset >= 0`, with `scale > 0`."""

    scale: Poly
    offset: Poly


class _Effort:
    """What has been spent on the question in hand, and in `total` on all of them."""

    steps = depth = total = lost = 0

    @property
    def limit(self) -> int:
        return _MAX_STEPS if self.lost < _MAX_LOST else _FEW_STEPS


class Facts:
    """An immutable set of facts. Loads in them must keep their values for as long as it is used."""

    def __init__(self, parent: Facts | None = None) -> None:
        self._parent = parent
        self._limits: dict[tuple[Expr, int], tuple[Limit, ...]] = {}
        self._truths: dict[Expr, bool] = {}
        self._effort: _Effort = parent._effort if parent else _Effort()
        self.contradictory: bool = parent.contradictory if parent else False
        if parent:
            self._limits, self._truths = dict(parent._limits), parent._truths
        # Each fact as it was given, since one with products may not survive being filed.
        self._stated: dict[object, int] = dict(parent._stated) if parent else {}
        self._lowest_new: Any = None  # The lowest rank that has more limits than in the parent.
        # For each sum that was asked about: a lower bound, and the lowest goal that was missed.
        self._found: dict[object, tuple[float, float]] = {}
        self._deadline = 0
        self._children: dict[Expr, Facts] = {}
        self.simplified: dict[Expr, Expr] = {}  # A cache that belongs to `simplify`.

    @property
    def is_spent(self) -> bool:
        """Whether so many questions ran out of steps that new facts would answer better."""
        return self._effort.lost > _MAX_LOST // 4

    def assuming(self, condition: Expr) -> Facts:
        """These facts and the scalar `condition`."""
        if condition not in self._children:
            child = self._children[condition] = Facts(self)
            child._learn(condition)
        return self._children[condition]

    def in_loop(self, var: Var, start: Expr, stop: Expr) -> Facts:
        return self.assuming(e.And(e.LE(start, var), e.LT(var, stop)))

    def truth_of(self, condition: Expr) -> bool | None:
        """Whether a condition that is no inequality was assumed, or its opposite was."""
        return self._truths.get(condition)

    def proves(self, value: Poly) -> bool:
        """Whether `value >= 0` follows."""
        return self._bound(value, 0) >= 0

    def most(self, value: Poly) -> float:
        return -self.least(-value)

    def least(self, value: Poly) -> float:
        """An integer that `value` is never below, or minus infinity."""
        return self._bound(value, None)

    def _bound(self, value: Poly, goal: int | None) -> float:
        """A lower bound: the best to be found, or the first that meets `goal`."""
        if not value.terms:
            return value.constant
        content = value.content
        unit = value.reduced(content)  # Only its terms count.
        goal = None if goal is None else -((value.constant - goal) // content)
        key, effort = unit.key, self._effort
        stated = self._stated.get(key, -math.inf)
        if goal is not None and stated >= goal:
            return stated * content + value.constant
        # Facts about higher atoms have no bearing, and older facts have more answers ready.
        facts, top = self, max([monomial[-1].rank for monomial in unit.terms])
        while facts._parent and (facts._lowest_new is None or facts._lowest_new > top):
            facts = facts._parent
        least, missed = facts._found.get(key, (-math.inf, math.inf))
        if missed > least + 1 if goal is None else least < goal < missed:
            effort.steps = effort.steps + 1 if effort.depth else 0
            if effort.steps <= effort.limit and effort.depth <= _MAX_DEPTH:
                effort.depth, effort.total = effort.depth + 1, effort.total + 1
                least = max(least, facts._eliminate(Poly(0, unit.terms), goal))
                effort.depth -= 1
                effort.lost += not effort.depth and effort.steps > effort.limit
                # A part that only ran out of steps may do better as a question of its own.
                if effort.steps <= effort.limit or not effort.depth:
                    missed = least + 1 if goal is None else goal if least < goal else missed
                facts._found[key] = least, missed
        return max(least, stated) * content + value.constant

    def sign(self, value: Poly) -> int:
        """1 if `value` is never negative, -1 if it is never positive, and otherwise 0."""
        return 1 if self.proves(value) else -1 if self.proves(-value) else 0

    def stated_limits(self, atom: Expr, sign: int) -> tuple[Limit, ...]:
        return self._limits.get((atom, sign), ())

    def cases(self, value: Poly, atoms: list[Expr]) -> list[tuple[Facts, Poly]]:
        """Cases that a lower bound must cover, if one of `atoms` may go either of two ways."""
        for atom in atoms:
            if isinstance(atom, e.Min | e.Max | e.Select):
                if _is_iterated(atom) and self._effort.depth > _MAX_ITERATED_DEPTH:
                    continue
                factor, rest = value.split(atom)
                a, b = (factor * poly(x) + rest for x in atom.operands[-2:])
                if isinstance(atom, e.Select):
                    test = atom.condition
                    return [(self.assuming(test), a), (self.assuming(ops.logical_not(test)), b)]
                if self.proves(factor if isinstance(atom, e.Min) else -factor):
                    return [(self, a), (self, b)]
        return []

    def _eliminate(self, value: Poly, goal: int | None) -> float:
        best = -math.inf
        for bound in self._attempts(value, value.atoms, goal):
            best = max(best, bound)
            if (goal is not None and best >= goal) or self._effort.steps > self._effort.limit:
                break
        return best

    def _attempts(self, value: Poly, atoms: list[Expr], goal: int | None) -> Iterator[float]:
        """A lower bound from each way to be rid of the highest atom."""
        factor, rest = value.split(atoms[0])
        sign = self.sign(factor)
        # The newest limit is the likeliest to be the tightest.
        for limit in reversed(self.stated_limits(atoms[0], sign)):
            yield self._at_limit(factor * sign, rest, limit, goal)
        if cases := self.cases(value, atoms):
            (first_facts, first), (second_facts, second) = cases
            least = first_facts._bound(first, goal)
            if least > -math.inf if goal is None else least >= goal:
                yield min(least, second_facts._bound(second, goal))
        elif sign:
            for limit in self.defined_limits(atoms[0], sign, rest):
                yield self._at_limit(factor * sign, rest, limit, goal)

    def _at_limit(self, weight: Poly, rest: Poly, limit: Limit, goal: int | None) -> float:
        """A lower bound on `weight * x + rest`, given that `scale * x + offset >= 0`."""
        scale, offset = limit
        times = weight.over(scale)
        if times is not None:
            return self._bound(rest - times * offset, goal)
        scaled = rest * scale - weight * offset
        if not scale.terms:
            least = self._bound(scaled, None if goal is None else (goal - 1) * scale.constant + 1)
            return least if math.isinf(least) else -(-least // scale.constant)
        # The value is at least `guess` if, scaled, it is above the multiple below that.
        least = -math.inf
        for guess in (0, 1) if goal is None else (goal,):
            if not self.proves(scaled - scale * (guess - 1) - 1):
                break
            least = guess
        return least

    def defined_limits(self, atom: Expr, sign: int, beside: Poly) -> Iterator[Limit]:
        """The limits that an atom has by its nature. `beside` is the rest of the sum it is in."""
        match atom:
            case e.Min() | e.Max() if (sign > 0) == isinstance(atom, e.Max):
                yield from (Limit(_UNIT, poly(x) * -sign) for x in atom.operands)
            case e.FloorDiv(a, b):
                dividend, divisor = poly(a), poly(b)
                if self.proves(divisor - 1):
                    yield Limit(divisor, divisor - 1 - dividend if sign > 0 else dividend)
                if divisor.terms and self.proves(divisor) and self.proves(dividend):
                    yield Limit(_UNIT, Poly() if sign > 0 else dividend)
                if divisor.terms and sign < 0 and self.proves(divisor - 1):
                    yield from self._row_counts(dividend, divisor)
            case e.FloorMod(a, b) if self.proves(poly(b) - 1):
                dividend, divisor = poly(a), poly(b)
                if sign > 0:
                    yield Limit(_UNIT, Poly())
                else:
                    yield Limit(_UNIT, divisor - 1)
                    if self.proves(dividend):
                        yield Limit(_UNIT, dividend)
                if beside.free_vars & a.free_vars:
                    yield Limit(_UNIT, (poly(e.FloorDiv(a, b)) * divisor - dividend) * sign)
            case e.Cast(_, data):
                end = _data_range(data)[sign < 0]
                if end is not None:
                    yield Limit(_UNIT, Poly(end * -sign))

    def _row_counts(self, position: Poly, width: Poly) -> Iterator[Limit]:
        """Upper limits on `position // width`: under `rows * width`, it is under `rows`."""
        for atom in position.atoms[:1]:
            factor, rest = position.split(atom)
            if not factor.terms and factor.constant > 0:
                limits = *self.stated_limits(atom, -1), *self.defined_limits(atom, -1, Poly())
                for offset in (x.offset for x in limits if x.scale.expr is ONE):
                    rows, left = (factor * offset + rest + 1).divide(width)
                    if (rows.terms or rows.constant > 0) and self.proves(-left):
                        yield Limit(_UNIT, rows - 1)

    def _learn(self, condition: Expr) -> None:
        stack, seen = [(condition, True)], set()
        while stack:
            node, truth = claim = stack.pop()
            if claim in seen:
                continue
            seen.add(claim)
            match node:
                case IntImm():
                    self.contradictory |= (node is FALSE) == truth
                case e.Not(inner):
                    stack.append((inner, not truth))
                case e.Logical(a, b) if isinstance(node, e.And) == truth:
                    stack += (b, truth), (a, truth)
                case e.LT(a, b) | e.LE(a, b) if a.dtype == INDEX:
                    slack = poly(b) - poly(a) - isinstance(node, e.LT)
                    self._add(slack if truth else -slack - 1)
                case e.LT(a, b) | e.LE(a, b) if _converts_exactly(a):
                    # Data that guards a read is the same data that indexes it.
                    stack.append((type(node)(ops.astype(a, INDEX), ops.astype(b, INDEX)), truth))
                    self._truths = {**self._truths, node: truth}
                case e.EQ(a, b) | e.NE(a, b) if a.dtype == INDEX:
                    difference = poly(a) - poly(b)
                    if isinstance(node, e.EQ) == truth:
                        self._add(difference)
                        self._add(-difference)
                    elif sign := self.sign(difference):
                        self._add(difference * sign - 1)
                    self._truths = {**self._truths, node: truth}
                case _:
                    self._truths = {**self._truths, node: truth}

    def _add(self, fact: Poly, depth: int = 0) -> None:
        """Learn `fact >= 0`, and what it implies about lower atoms."""
        if not fact.terms:
            self.contradictory |= fact.constant < 0
            return
        if not depth:
            self._deadline = self._effort.total + self._effort.limit
        if depth > 6 or self.proves(fact):
            return
        fact = fact.reduced(fact.content)
        self._stated[fact.key] = -fact.constant
        atoms = fact.atoms
        choices = [atom for atom in atoms if not isinstance(atom, e.Select)]
        if cases := self.cases(fact, choices):
            for _, case in cases:
                self._add(case, depth + 1)
            return
        if (option := self._only_option(fact, atoms)) is not None:
            self._add(option, depth + 1)
            return
        atom = atoms[0]
        factor, rest = fact.split(atom)
        if not rest.terms and rest.constant < 0 and factor.terms:
            # A positive product of non-negative factors has no factor of zero.
            parts = [poly(atom), factor]
            if any(self.proves(part) for part in parts):
                for part in parts:
                    self._add(part - 1, depth + 1)
        sign = self.sign(factor)
        scale = factor * sign
        if not self.proves(scale - 1) or any(x is atom for x in scale.atoms):
            return
        opposite = [*self.stated_limits(atom, -sign), *self.defined_limits(atom, -sign, Poly())]
        self._file(atom, sign, Limit(scale, rest))
        for other in opposite:
            if self._effort.total > self._deadline:
                break
            times = scale.over(other.scale)
            if times is None:
                self._add(rest * other.scale + other.offset * scale, depth + 1)
            else:
                self._add(rest + other.offset * times, depth + 1)

    def _only_option(self, fact: Poly, atoms: list[Expr]) -> Poly | None:
        """`i < max(0, n)` is `i < 0` or `i < n`. Where one is ruled out, this is the other."""
        for atom in atoms:
            if isinstance(atom, e.Min | e.Max):
                factor, rest = fact.split(atom)
                a, b = (factor * poly(x) + rest for x in atom.operands)
                for option, other in (a, b), (b, a):
                    if self.proves(-other - 1):
                        return option
        return None

    def _file(self, atom: Expr, sign: int, limit: Limit) -> None:
        # The new limit was not provable, so it is tighter than one that differs by a constant.
        kept = [
            old
            for old in self.stated_limits(atom, sign)
            if old.offset.terms != limit.offset.terms or old.scale.expr is not limit.scale.expr
        ]
        self._limits[atom, sign] = (*kept[: _MAX_LIMITS - 1], limit)
        if self._lowest_new is None or atom.rank < self._lowest_new:
            self._lowest_new = atom.rank
        self._found.clear()
        self._children.clear()


def _is_iterated(atom: Expr) -> bool:
    """Whether this is a choice that is vast as a tree. Its cases only lead to more of the same."""
    return isinstance(atom, e.Select) and bool(atom.rank[1] > 1000)


def _converts_exactly(data: Expr) -> bool:
    dtype = data.dtype
    return dtype.is_integer and dtype.lanes == 1 and (dtype.is_signed or dtype.bits < 64)


def _data_range(data: Expr) -> tuple[int | None, int | None]:
    """What an integer of a wrapping type can be, as an index."""
    match data:
        case e.FloorMod(_, IntImm(_, divisor)) if 0 < divisor < 2**63:
            return 0, divisor - 1
        case e.BitAnd(_, IntImm(_, mask)) | e.BitAnd(IntImm(_, mask), _) if 0 <= mask < 2**63:
            return 0, mask
    dtype = data.dtype
    if dtype.is_bool or (dtype.is_integer and dtype.bits < 32):
        return dtype.limits
    return (0 if dtype.is_unsigned and dtype.bits < 64 else None), None
