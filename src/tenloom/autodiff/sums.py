"""Sums under conditions, and how to run them over few more points than the conditions allow.

    sum over y < 62, r < 3, where y + r == x:  G[y] * W[r]
    ->  sum over r < 3, where 0 <= x - r < 62:  G[x - r] * W[r]

Each step changes one variable, so that the new one still reaches every point that counts. The
conditions stay until they are proved, so what cannot be solved is slow, and never wrong.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify, slack_of
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import rewrite, substitute
from tenloom.tensor.axis import is_fixed, within
from tenloom.tensor.tensor import in_range, reads_in

_SYMBOLIC_EXTENT = 1 << 24  # Stands for one when loops are compared.
_SHORT_LOOP = 16  # Up to this a loop keeps its constant extent, so that it can be unrolled.
_MAX_CHANGES = 6  # For each variable.
_MAX_CHOICES = 6  # How many minima, maxima and selects in indices a sum is split at.


@dataclass(frozen=True, eq=False)
class Sum:
    """The total of `term` over `spans`, outermost first, where `conditions` hold.

    A span is safe to evaluate anywhere. A condition is safe after those before it.
    """

    spans: dict[Var, Interval]
    conditions: tuple[Expr, ...]
    term: Expr

    def substituted(self, values: dict[Var, Expr]) -> Sum:
        return Sum(
            {v: span.map(lambda x: substitute(x, values)) for v, span in self.spans.items()},
            tuple(substitute(x, values) for x in self.conditions),
            substitute(self.term, values),
        )

    def in_loops(self, facts: Facts) -> Facts:
        for var, span in self.spans.items():
            facts = facts.assuming(within(var, span.map(lambda x: simplify(x, facts))))
        return facts


class _Limit(NamedTuple):
    """`sign * scale * var + rest >= 0`, with a positive `scale`, because of `source`."""

    sign: int
    scale: Poly
    rest: Poly
    source: Expr


class _Change(NamedTuple):
    """`var` becomes `start + step * t`, for `t` below `extent`.

    It `is_exact` if one `t` is sure to meet the limits that it came from. It `unblocks` if it
    settles a quotient, so that the remainder can be solved next.
    """

    var: Var
    start: Poly
    step: Poly
    extent: Poly
    is_exact: bool = False
    unblocks: bool = False


def is_short(span: Interval) -> bool:
    return isinstance(span.extent, IntImm) and span.extent.value <= _SHORT_LOOP


def solved(total: Sum, outer: Facts, choices: int = _MAX_CHOICES) -> Iterator[Sum]:
    """Sums that add up to `total` wherever `outer` holds."""
    total, facts = _tidied(total, outer)
    for _ in range(_MAX_CHANGES * len(total.spans)):
        if facts.contradictory or not (change := _best_change(total, outer, facts)):
            break
        total, facts = _tidied(_changed(total, change), outer)
    if facts.contradictory:
        return
    if choices and (cases := _cases(total)):
        for case in cases:
            yield from solved(case, outer, choices - 1)
        return
    total, facts = _tidied(_narrowed(total, outer, facts), outer)
    if not facts.contradictory:
        yield replace(total, term=_plain(total.term, facts))


def _tidied(total: Sum, outer: Facts) -> tuple[Sum, Facts]:
    """`total` without the conditions that follow from others, and all that holds for a term."""
    facts, kept = total.in_loops(outer), []
    for condition in sorted(total.conditions, key=lambda x: x.has_load):
        for part in ops.conjuncts(_plain(condition, facts)):
            kept.append(part)
            facts = facts.assuming(part)
    return replace(total, conditions=tuple(kept)), facts


def _plain(expr: Expr, facts: Facts) -> Expr:
    """`expr` simplified, with `a % b` for each `a - a // b * b`."""

    def with_remainders(node: Expr) -> Expr:
        if node.dtype != INDEX or not isinstance(node, e.Add | e.Sub):
            return node
        value = poly(node)
        for atom in value.atoms:
            if isinstance(atom, e.FloorDiv) and facts.proves(poly(atom.b) - 1):
                (factor, rest), a, b = value.split(atom), poly(atom.a), poly(atom.b)
                if (times := factor.over(b)) is not None:
                    joined = rest + times * (a - rules.floormod(a, b, facts))
                    value = joined if len(joined.terms) < len(value.terms) else value
        return value.expr

    def by_difference(node: Expr) -> Expr:
        if isinstance(node, e.EQ) and node.a.dtype == INDEX:
            sides = with_remainders(e.Sub(node.a, node.b)), with_remainders(e.Sub(node.b, node.a))
            if len(poly(sides[0]).terms) < sum(len(poly(x).terms) for x in node.operands):
                return e.EQ(sides[max(poly(sides[0]).terms.values(), default=0) < 0], ZERO)
        return with_remainders(node)

    return simplify(rewrite(simplify(expr, facts), by_difference), facts)


def _slacks(condition: Expr) -> list[Poly]:
    """Polynomials that are at least zero where `condition` holds."""
    if isinstance(condition, e.EQ) and condition.a.dtype == INDEX:
        difference = poly(condition.a) - poly(condition.b)
        return [difference, -difference]
    slack = slack_of(condition)
    return [] if slack is None else [slack]


def _equations(total: Sum) -> list[Poly]:
    """Polynomials that are zero for every term."""
    return [slacks[0] for slacks in map(_slacks, total.conditions) if len(slacks) == 2]


def _isolated(value: Poly, var: Var) -> tuple[Poly, Expr, Poly] | None:
    """`value` as `factor * atom + rest`, if `var` is in that atom alone and the factor is fixed."""
    atoms = [atom for atom in value.atoms if var in atom.free_vars]
    if len(atoms) != 1:
        return None
    factor, rest = value.split(atoms[0])
    return (factor, atoms[0], rest) if is_fixed(factor.expr) else None


def _limits(var: Var, conditions: tuple[Expr, ...], facts: Facts) -> Iterator[_Limit]:
    """The limits that the conditions put on `var`, through quotients too."""
    for test, slack in ((t, x) for t in conditions if var in t.free_vars for x in _slacks(t)):
        while parts := _isolated(slack, var):
            factor, atom, rest = parts
            sign = facts.sign(factor)
            if not facts.proves(factor * sign - 1):
                break
            if atom is var:
                yield _Limit(sign, factor * sign, rest, test)
            if not isinstance(atom, e.FloorDiv) or not facts.proves(poly(atom.b) - 1):
                break
            a, b = poly(atom.a), poly(atom.b)
            room = rules.floordiv(rest, factor * sign, facts) * b
            slack = room + a if sign > 0 else room + b - 1 - a


def _changes(var: Var, total: Sum, facts: Facts) -> Iterator[_Change]:
    span = total.spans[var]
    if span.extent is ONE:
        yield _Change(var, poly(span.min), Poly(1), Poly(1), True)
    limits = list(_limits(var, (*total.conditions, *within(var, span).operands), facts))
    remainders = [
        x for value in _equations(total) for x in value.atoms if isinstance(x, e.FloorMod)
    ]
    is_wrapped = any(var in x.free_vars for x in remainders)
    for low, high in product(limits, limits):
        width, scale = low.rest + high.rest, low.scale
        if low.sign > 0 > high.sign and scale.expr is high.scale.expr and is_fixed(width.expr):
            is_exact = (width + 1).expr is scale.expr
            count = Poly(1) if is_exact else rules.floordiv(width, scale, facts) + 1
            if scale.expr is ONE:
                unblocks = is_wrapped and low.source is high.source
                yield _Change(var, -low.rest, Poly(1), count, is_exact, unblocks)
            else:
                last = rules.floordiv(high.rest, scale, facts)
                yield _Change(var, last, Poly(-1), count, is_exact)


def _strides(var: Var, total: Sum, facts: Facts) -> Iterator[_Change]:
    """A known remainder leaves one value of `var` in each period."""
    span = total.spans[var]
    for equation in _equations(total):
        parts = _isolated(equation, var)
        if not parts or not isinstance(atom := parts[1], e.FloorMod):
            continue
        period, linear = poly(atom.b), poly(atom.a).linear_in(var)
        if not (linear and is_fixed(atom.b) and is_fixed(span.extent) and facts.proves(period - 1)):
            continue
        (factor, _, rest), (pace, offset), first = parts, linear, poly(span.min)
        if (factor * factor).expr is ONE and (pace * pace).expr is ONE:
            skipped = rules.floormod((-rest * factor - offset) * pace - first, period, facts)
            count = rules.ceildiv(poly(span.extent), period, facts)
            yield _Change(var, first + skipped, period, count)


def _length(count: Poly) -> int:
    """About how long a loop is."""
    degree = max(map(len, count.terms), default=0)
    return int(_SYMBOLIC_EXTENT**degree) if degree else max(count.constant, 1)


def _best_change(total: Sum, outer: Facts, facts: Facts) -> _Change | None:
    """Of the changes that shorten a loop, one that leaves no gaps, and that shortens it most."""
    order, loops = list(total.spans), total.in_loops(outer)

    def gain(change: _Change) -> float:
        return _length(poly(total.spans[change.var].extent)) / _length(change.extent)

    def is_allowed(change: _Change) -> bool:
        start, users = change.start.expr, (_uses(x, change.var) for x in total.spans.values())
        inner = order[next((n for n, is_user in enumerate(users) if is_user), len(order)) :]
        # The start moves ahead of the conditions, which may have guarded its reads.
        tests = [test for read in reads_in(start) for test in in_range(read)]
        return (
            (change.extent.expr is ONE or change.unblocks or gain(change) > 1)
            and start.free_vars.isdisjoint(inner)
            and all(simplify(test, loops) is e.TRUE for test in tests)
        )

    for source in _changes, _strides:
        if found := [x for var in order for x in source(var, total, facts) if is_allowed(x)]:
            return max(
                found, key=lambda x: (not x.start.expr.has_load, x.is_exact, x.unblocks, gain(x))
            )
    return None


def _uses(span: Interval, var: Var) -> bool:
    return any(var in end.free_vars for end in span)


def _changed(total: Sum, change: _Change) -> Sum:
    var, spans = change.var, dict(total.spans)
    # That a size is positive does not always follow, once it multiplies a variable.
    sizes = [e.LT(ZERO, x) for x in [spans[var].extent] if is_fixed(x)]
    conditions = *sizes, within(var, spans[var]), *total.conditions
    if change.extent.expr is ONE:
        del spans[var]
        value = change.start
    else:
        spans[var] = Interval(ZERO, change.extent.expr)
        value = change.start + change.step * poly(var)
    return Sum(spans, conditions, total.term).substituted({var: value.expr})


def _cases(total: Sum) -> list[Sum]:
    """The sum on each side of a choice in an equation, such as the one that clamps an index."""
    for atom in (atom for equation in _equations(total) for atom in equation.atoms):
        is_choice = isinstance(atom, e.Min | e.Max | e.Select) and not atom.has_load
        if is_choice and not atom.free_vars.isdisjoint(total.spans):
            a, b = atom.operands[-2:]
            if not isinstance(atom, e.Select) and a.free_vars.isdisjoint(total.spans):
                a, b = b, a  # A tie goes to the side that moves, which leaves less to sum.
            is_first = e.LE(a, b) if isinstance(atom, e.Min) else e.LE(b, a)
            test = atom.condition if isinstance(atom, e.Select) else is_first
            return [
                replace(total, conditions=(side, *_with(atom, branch, total.conditions)))
                for side, branch in ((test, a), (ops.logical_not(test), b))
            ]
    return []


def _with(old: Expr, new: Expr, exprs: tuple[Expr, ...]) -> list[Expr]:
    return [rewrite(expr, lambda node: new if node is old else node) for expr in exprs]


def _narrowed(total: Sum, outer: Facts, facts: Facts) -> Sum:
    """`total` with each loop cut to the limits of its variable, which may vary with outer ones."""
    spans: dict[Var, Interval] = {}
    loops, tests = total.in_loops(outer), tuple(x for x in total.conditions if not x.has_load)
    loaded = tuple(x for x in total.conditions if x.has_load)
    for var, given in total.spans.items():
        span = given.map(lambda x: simplify(x, outer))
        ends = {1: [poly(span.min)], -1: [poly(span.min) + poly(span.extent) - 1]}
        inner = total.spans.keys() - spans.keys()
        relaxation = Relaxation(lambda atom: not atom.free_vars.isdisjoint(inner), outer)
        for sign, scale, rest, _ in _limits(var, tests, facts):
            for most in relaxation.highs(rest, loops)[:1]:
                if not most.expr.has_load and not (is_short(span) and (most.terms or scale.terms)):
                    ends[sign].append(rules.floordiv(most, scale, outer) * -sign)
        for sign, scale, rest, test in _limits(var, () if is_short(span) else loaded, facts):
            if scale.expr is ONE and inner.isdisjoint(rest.expr.free_vars):
                needs = (x for read in reads_in(test) for x in in_range(read))
                if all(simplify(x, outer) is e.TRUE for x in needs):
                    ends[sign].append(rest * -sign)
        first, last = rules.maximum(ends[1], outer), rules.minimum(ends[-1], outer)
        spans[var] = Interval(first.expr, (last - first + 1).expr)
        outer = outer.assuming(within(var, spans[var]))
    return replace(total, spans=spans)
