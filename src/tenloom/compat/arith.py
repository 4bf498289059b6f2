"""Sets of integers that hold every value of an expression."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tenloom import arith
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index

__all__ = ["Analyzer", "IntSet", "IntervalSet", "ModularSet", "neg_inf", "pos_inf"]

_LEAST, _MOST = Var("neg_inf", "int64"), Var("pos_inf", "int64")


def neg_inf() -> Expr:
    return _LEAST


def pos_inf() -> Expr:
    return _MOST


class IntervalSet:
    """The integers from `min_value` to `max_value`, with both."""

    def __init__(self, min_value: Any, max_value: Any) -> None:
        self.min_value, self.max_value = ops.convert(min_value), ops.convert(max_value)

    @staticmethod
    def single_point(point: Any) -> IntervalSet:
        return IntervalSet(point, point)

    def is_everything(self) -> bool:
        return self.min_value is _LEAST and self.max_value is _MOST

    def __repr__(self) -> str:
        return f"IntervalSet[{self.min_value}, {self.max_value}]"


IntSet = IntervalSet


def int_set(analyzer: arith.Analyzer, expr: Any, dom_map: Mapping[Any, IntervalSet]) -> IntervalSet:
    """The values of `expr` while each variable of `dom_map` is in its set. Others are fixed."""
    facts, varying = Facts(), {ops.convert(var): span for var, span in dom_map.items()}
    for var, span in varying.items():
        for low, high in (span.min_value, var), (var, span.max_value):
            if low is not _LEAST and high is not _MOST:
                facts = facts.assuming(e.LE(as_index(low), as_index(high)))
    relaxation = Relaxation(lambda atom: not atom.free_vars.isdisjoint(varying), Facts())
    value, dtype = poly(as_index(analyzer.simplify(expr))), ops.convert(expr).dtype

    def end(bounds: list[Poly], unknown: Expr) -> Expr:
        return analyzer.simplify(ops.astype(bounds[0].expr, dtype)) if bounds else unknown

    lows, negated = (relaxation.lows(x, facts) or _by_corners(x, facts) for x in (value, -value))
    return IntervalSet(end(lows, _LEAST), end([-x for x in negated], _MOST))


def _by_corners(value: Poly, facts: Facts) -> list[Poly]:
    """A lower bound that needs no factor's sign: a product is least at its factors' ends."""
    least = value.constant
    for atoms, weight in value.terms.items():
        ends = [(facts.least(poly(x)), facts.most(poly(x))) for x in atoms]
        if any(map(math.isinf, itertools.chain(*ends))):
            return []
        least += min(weight * math.prod(map(int, corner)) for corner in itertools.product(*ends))
    return [Poly(least)]


@dataclass(frozen=True)
class ModularSet:
    """The integers `coeff * x + base`."""

    coeff: int
    base: int


def modular_set(analyzer: arith.Analyzer, expr: Any) -> ModularSet:
    """A remainder that every value of `expr` leaves."""
    return _modular(poly(as_index(analyzer.simplify(expr))))


def _reduced(coeff: int, base: int) -> ModularSet:
    return ModularSet(coeff, base % coeff if coeff else base)


def _modular(value: Poly) -> ModularSet:
    coeff, base = 0, value.constant
    for atoms, weight in value.terms.items():
        step, start = 0, weight
        for x in map(_of_atom, atoms):
            step, start = math.gcd(step * x.coeff, step * x.base, start * x.coeff), start * x.base
        coeff, base = math.gcd(coeff, step), base + start
    return _reduced(coeff, base)


def _of_atom(atom: Expr) -> ModularSet:
    match atom:
        case e.Min(a, b) | e.Max(a, b) | e.Select(_, a, b):
            x, y = _modular(poly(a)), _modular(poly(b))
            return _reduced(math.gcd(x.coeff, y.coeff, x.base - y.base), x.base)
        case e.FloorMod(a, e.IntImm(_, divisor)) | e.Mod(a, e.IntImm(_, divisor)) if divisor:
            x = _modular(poly(a))
            return _reduced(math.gcd(x.coeff, divisor), x.base)
    return ModularSet(1, 0)


class Analyzer(arith.Analyzer):
    """The simplifier and prover, which also finds these sets."""

    int_set, modular_set = int_set, modular_set
