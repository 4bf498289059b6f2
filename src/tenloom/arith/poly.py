"""The normal form of an index: a constant plus weighted products of atoms.

An atom is whatever is not a sum or a product: a variable, a quotient, a minimum, a load.
"""

from __future__ import annotations

import math
import weakref
import zlib
from collections.abc import Iterable, Mapping
from functools import reduce
from itertools import chain
from operator import attrgetter
from typing import Any

from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.support.interning import remember
from tenloom.ir.visit import walk

Monomial = tuple[Expr, ...]

# A sum or product that would pass these stays one atom, so that normalizing takes linear time.
_MAX_TERMS = 64
_MAX_DEGREE = 8

# Atoms are ranked by their newest variables, and an atom outranks its own operands. Inner loops get
# newer variables, so sums come out with their loop invariants first.
rank = attrgetter("rank")

# The written sum of some terms, by `Poly.key`. The indices of an unrolled tile share a few of them.
_sums: dict[object, weakref.ref[Expr]] = {}


class Poly:
    """An immutable polynomial over atoms, with integer weights."""

    __slots__ = ("_expr", "constant", "terms")

    def __init__(self, constant: int = 0, terms: dict[Monomial, int] | None = None) -> None:
        self.constant = constant
        self.terms = terms or {}
        self._expr: Expr | None = None

    def __add__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly(self.constant + other, self.terms)
        if not (self.terms and other.terms):
            return Poly(self.constant + other.constant, self.terms or other.terms)
        return Poly(self.constant + other.constant, _merged(self.terms, other.terms.items()))

    def __neg__(self) -> Poly:
        return self * -1

    def __sub__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            return Poly(self.constant - other, self.terms)
        if not other.terms:
            return Poly(self.constant - other.constant, self.terms)
        negated = [(m, -weight) for m, weight in other.terms.items()]
        return Poly(self.constant - other.constant, _merged(self.terms, negated))

    def __mul__(self, other: Poly | int) -> Poly:
        if isinstance(other, int):
            if other == 1:
                return self
            terms = {m: weight * other for m, weight in self.terms.items()} if other else None
            return Poly(self.constant * other, terms)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        products = [
            (tuple(sorted(m + n, key=rank)), a * b)
            for m, a in self._all_terms()
            for n, b in other._all_terms()
        ]
        return _collected(products)

    def _all_terms(self) -> list[tuple[Monomial, int]]:
        return (
            [*self.terms.items(), ((), self.constant)] if self.constant else [*self.terms.items()]
        )

    @property
    def key(self) -> frozenset[tuple[Monomial, int]]:
        """Equal for polynomials that differ by a constant."""
        return frozenset(self.terms.items())

    @property
    def atoms(self) -> list[Expr]:
        """The distinct atoms, highest rank first."""
        return sorted(dict.fromkeys(chain(*self.terms)), key=rank, reverse=True)

    @property
    def free_vars(self) -> frozenset[Var]:
        return frozenset().union(*[atom.free_vars for m in self.terms for atom in m])

    @property
    def size(self) -> int:
        """About how many nodes it takes to write."""
        return sum(atom.rank[1] for m in self.terms for atom in m)

    @property
    def content(self) -> int:
        """The greatest common divisor of the weights, the constant apart."""
        return math.gcd(*self.terms.values())

    def reduced(self, divisor: int) -> Poly:
        """The floor of this over `divisor`, which must divide `content`."""
        if divisor == 1:
            return self
        return Poly(self.constant // divisor, {m: w // divisor for m, w in self.terms.items()})

    def split(self, atom: Expr) -> tuple[Poly, Poly]:
        """`(factor, rest)` such that this is `factor * atom + rest`."""
        with_atom: dict[Monomial, int] = {}
        rest: dict[Monomial, int] = {}
        for monomial, weight in self.terms.items():
            others = _without(monomial, atom)
            if others is None:
                rest[monomial] = weight
            else:
                with_atom[others] = weight
        return Poly(with_atom.pop((), 0), with_atom), Poly(self.constant, rest)

    def linear_in(self, var: Var) -> tuple[Poly, Poly] | None:
        """`split(var)`, if `var` is in neither part."""
        factor, rest = self.split(var)
        return None if var in factor.free_vars or var in rest.free_vars else (factor, rest)

    def divide(self, divisor: Poly) -> tuple[Poly, Poly]:
        """`(quotient, rest)` such that this is `quotient * divisor + rest`. Any pair may come."""
        if not divisor.terms:
            by = divisor.constant
            whole = {m: w // by for m, w in self.terms.items() if w % by == 0}
            left = {m: w for m, w in self.terms.items() if w % by}
            return Poly(self.constant // by, whole), Poly(self.constant % by, left)
        lead = max(divisor.terms, key=_monomial_rank)
        by, found = divisor.terms[lead], []
        for monomial, weight in self.terms.items():
            others: Monomial | None = monomial
            for atom in lead:
                others = None if others is None else _without(others, atom)
            if others is not None and weight % by == 0:
                found.append((others, weight // by))
        quotient = _collected(found)
        return quotient, self - quotient * divisor

    def over(self, divisor: Poly) -> Poly | None:
        """The quotient, if nothing is left over."""
        if divisor.constant == 1 and not divisor.terms:
            return self
        quotient, rest = self.divide(divisor)
        return None if rest.terms or rest.constant else quotient

    def replace(self, values: Mapping[Expr, Poly]) -> Poly:
        """This with polynomials in place of some atoms."""
        total = Poly(self.constant)
        for monomial, weight in self.terms.items():
            factors = [values[atom] if atom in values else _single(atom) for atom in monomial]
            total += reduce(Poly.__mul__, factors) * weight
        return total

    @property
    def expr(self) -> Expr:
        """The canonical expression: terms by rank, and the constant last."""
        if self._expr is None:
            self._expr = self._written()
            if self._expr.normal_form is None:
                object.__setattr__(self._expr, "normal_form", self)
        return self._expr

    def _written(self) -> Expr:
        if not self.terms:
            return _term((), self.constant)
        if self.constant > 0 and max(self.terms.values()) < 0:
            return reduce(_plus, self._ranked(), _term((), self.constant))
        total = self._written_terms()
        return _plus(total, ((), self.constant)) if self.constant else total

    def _written_terms(self) -> Expr:
        key = self.key
        if (known := _sums.get(key)) is not None and (total := known()) is not None:
            return total
        terms = self._ranked()
        # Start from a positive term, so that nothing needs negating.
        first = terms.pop(next((n for n, term in enumerate(terms) if term[1] > 0), 0))
        total = reduce(_plus, terms, _term(*first))
        if terms:  # Otherwise it may be an atom, which the key would keep alive.
            remember(_sums, key, total)
        return total

    def _ranked(self) -> list[tuple[Monomial, int]]:
        return sorted(self.terms.items(), key=lambda term: _monomial_rank(term[0]))

    def __repr__(self) -> str:
        return repr(self.expr)


def poly(expr: Expr) -> Poly:
    """The normal form of a scalar index."""
    if expr.normal_form is None:
        if _is_new_arithmetic(expr):
            for node in walk(expr, enter=_is_new_arithmetic):
                object.__setattr__(node, "normal_form", _combined(node))
        else:
            form = Poly(expr.value) if isinstance(expr, IntImm) else _single(expr)
            object.__setattr__(expr, "normal_form", form)
    found: Poly = expr.normal_form
    return found


def _is_new_arithmetic(node: Expr) -> bool:
    return node.normal_form is None and isinstance(node, (e.Add, e.Sub, e.Mul))


def _combined(node: Expr) -> Poly:
    a, b = map(poly, node.operands)
    form = a + b if isinstance(node, e.Add) else a - b if isinstance(node, e.Sub) else a * b
    if len(form.terms) > _MAX_TERMS or max(map(len, form.terms), default=0) > _MAX_DEGREE:
        return _single(node)
    return form


def _single(atom: Expr) -> Poly:
    if atom.rank is None:
        for node in walk(atom, enter=lambda node: node.rank is None):
            object.__setattr__(node, "rank", _rank_of(node))
    return Poly(0, {(atom,): 1})


def _rank_of(node: Expr) -> tuple[tuple[int, ...], int, int]:
    """Newest variables, size, and a digest. None depends on an address, so output repeats."""
    newest = tuple(sorted((var.serial for var in node.free_vars), reverse=True)[:4])
    # A remainder outranks its quotient, in terms of which it is defined.
    size = 1 + isinstance(node, e.FloorMod) + sum(x.rank[1] for x in node.operands)
    owner = getattr(node, "tensor", getattr(node, "buffer", node))
    label = node.value if isinstance(node, IntImm) else getattr(owner, "name", "")
    text = f"{type(node).__name__} {label!a} {[x.rank[2] for x in node.operands]}"
    return newest, size, zlib.crc32(text.encode())


def _monomial_rank(monomial: Monomial) -> list[Any]:
    return [atom.rank for atom in reversed(monomial)]


def _without(monomial: Monomial, atom: Expr) -> Monomial | None:
    for position, other in enumerate(monomial):
        if other is atom:
            return monomial[:position] + monomial[position + 1 :]
    return None


def _merged(
    terms: dict[Monomial, int], more: Iterable[tuple[Monomial, int]]
) -> dict[Monomial, int]:
    merged = dict(terms)
    for monomial, weight in more:
        if total := merged.get(monomial, 0) + weight:
            merged[monomial] = total
        else:
            del merged[monomial]
    return merged


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Poly:
    merged = _merged({}, terms)
    return Poly(merged.pop((), 0), merged)


def _term(monomial: Monomial, weight: int) -> Expr:
    if not monomial:
        return IntImm(INDEX, INDEX.wrap(weight))
    product = reduce(e.Mul, reversed(monomial))
    return product if weight == 1 else e.Mul(product, _term((), weight))


def _plus(total: Expr, term: tuple[Monomial, int]) -> Expr:
    monomial, weight = term
    return (e.Add if weight > 0 else e.Sub)(total, _term(monomial, abs(weight)))
