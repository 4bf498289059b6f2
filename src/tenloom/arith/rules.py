"""Quotients, remainders, minima and maxima of polynomials, in the simplest form the facts allow."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import reduce

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir import expr as e
from tenloom.ir.expr import Expr

_MAX_OPERANDS = 12  # Of one minimum. Comparing them takes quadratic time.


def floordiv(a: Poly, b: Poly, facts: Facts) -> Poly:
    return divmod_(a, b, facts)[0]


def floormod(a: Poly, b: Poly, facts: Facts) -> Poly:
    return divmod_(a, b, facts)[1]


def ceildiv(a: Poly, b: Poly, facts: Facts) -> Poly:
    """The quotient by a positive `b`, rounded up."""
    return floordiv(a - 1, b, facts) + 1 if b.terms else floordiv(a + b - 1, b, facts)


def divmod_(a: Poly, b: Poly, facts: Facts) -> tuple[Poly, Poly]:
    """The floor quotient and its remainder."""
    if not b.terms and b.constant <= 0:
        if b.constant == 0:
            return Poly(), Poly()
        quotient, remainder = divmod_(-a, -b, facts)
        return quotient, -remainder
    if not facts.proves(b - 1):
        return _atoms(a, b)
    whole, rest = a.divide(b)
    quotient, remainder = _by_variable(rest, b, facts) if b.terms else _by_constant(rest, b, facts)
    if b.terms and quotient.terms and rest.size > a.size:
        return _by_variable(a, b, facts)
    return whole + quotient, remainder


def _atoms(a: Poly, b: Poly) -> tuple[Poly, Poly]:
    return poly(e.FloorDiv(a.expr, b.expr)), poly(e.FloorMod(a.expr, b.expr))


def _by_variable(a: Poly, b: Poly, facts: Facts) -> tuple[Poly, Poly]:
    for quotient in (0, -1):
        remainder = a - b * quotient
        if facts.proves(remainder) and facts.proves(b - 1 - remainder):
            return Poly(quotient), remainder
    return _atoms(a, b)


def _by_constant(a: Poly, b: Poly, facts: Facts) -> tuple[Poly, Poly]:
    divisor = b.constant
    # With a = step * coarse + fine, and fine inside one step, only `coarse` decides the quotient.
    steps = {divisor, math.gcd(divisor, a.content)}
    steps |= {math.gcd(divisor, weight) for weight in a.terms.values()}
    for step in sorted(steps - {1} or {1}, reverse=True):
        coarse, fine = a.divide(Poly(step))
        least = facts.least(fine)
        if not math.isinf(least) and facts.most(fine) < (least // step + 1) * step:
            carry = int(least // step)
            if step == divisor:
                return coarse + carry, fine - carry * step
            quotient, remainder = divmod_(coarse + carry, Poly(divisor // step), facts)
            return quotient, remainder * step + fine - carry * step
    quotient, remainder = _atoms(a, b)
    match (a - a.constant).expr:
        case e.FloorDiv(inner, e.IntImm(_, first)) if first > 0:
            dividend = poly(inner) + a.constant * first
            quotient = _atoms(dividend, b * first)[0]
        case e.FloorMod(inner, e.IntImm(_, first)) if first > 0 and first % divisor == 0:
            remainder = _atoms(poly(inner) + a.constant, b)[1]
    return quotient, remainder


def recombined(value: Poly, facts: Facts) -> Poly:
    """`value` with each `a // b * b + a % b` put back together.

    Remainders are tried one by one, and then all at once, as those of three fused axes need.
    """
    remainders = [atom for atom in value.atoms if isinstance(atom, e.FloorMod)]
    if not remainders or len(value.terms) < 2:
        return value
    for chosen in [*([atom] for atom in remainders), *[remainders] * (len(remainders) > 1)]:
        joined = value
        for atom in chosen:
            a, b = poly(atom.a), poly(atom.b)
            factor, rest = joined.split(atom)
            if rest.free_vars & atom.a.free_vars and facts.proves(b - 1):
                joined = rest + factor * (a - floordiv(a, b, facts) * b)
        # The dividend's own divisions may surface, but those by a size cost far more.
        has_fewer = any(_divisions(joined, x) < _divisions(value, x) for x in (False, True))
        if has_fewer and joined.size < value.size:
            return recombined(joined, facts)
    return value


def _divisions(value: Poly, by_sizes: bool) -> int:
    divisors = (atom.b for atom in value.atoms if isinstance(atom, e.FloorDiv | e.FloorMod))
    return sum(not (by_sizes and isinstance(divisor, e.IntImm)) for divisor in divisors)


def minimum(values: Iterable[Poly], facts: Facts) -> Poly:
    return _extreme(e.Min, values, facts)


def maximum(values: Iterable[Poly], facts: Facts) -> Poly:
    return _extreme(e.Max, values, facts)


def _extreme(kind: type[e.Min | e.Max], values: Iterable[Poly], facts: Facts) -> Poly:
    flat = [operand for value in values for operand in operands_of(kind, value)]
    kept = undominated(flat, 1 if kind is e.Max else -1, facts)
    for value in kept if len(kept) < len(flat) or len(kept) > 1 else ():
        # The facts may leave one value only, as they do for the last tile of a constant size.
        if value.terms and facts.least(value) == facts.most(value):
            known = Poly(int(facts.least(value)))
            return _extreme(kind, [known if x is value else x for x in kept], facts)
    if len(kept) == 1:
        return kept[0]
    kept.sort(key=lambda value: [atom.rank for atom in value.atoms])
    return poly(reduce(kind, (value.expr for value in kept)))


def operands_of(kind: type[Expr], value: Poly) -> Iterator[Poly]:
    """The values that `value` is the `Min` or the `Max` of. It may be its own only one."""
    stack, count = [value], 1
    while stack:
        value = stack.pop()
        choices = [atom for atom in value.atoms if isinstance(atom, e.Min | e.Max)]
        if len(choices) == 1 and count < _MAX_OPERANDS:
            factor, rest = value.split(choices[0])
            if not factor.terms and (factor.constant > 0) == isinstance(choices[0], kind):
                stack += [factor * poly(x) + rest for x in reversed(choices[0].operands)]
                count += 1
                continue
        yield value


def undominated(values: list[Poly], sign: int, facts: Facts) -> list[Poly]:
    """Those that may be the greatest, or with `sign` -1 the least. Of equals, the simplest."""
    kept: list[Poly] = []
    for value in sorted(values, key=lambda value: value.size):
        if not any(facts.proves((other - value) * sign) for other in kept):
            kept = [other for other in kept if not facts.proves((value - other) * sign)]
            kept.append(value)
    return kept
