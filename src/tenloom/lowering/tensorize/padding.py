"""The values that inputs can be padded with, and leave every result as it is.

Padding along a spatial axis only makes outputs that are thrown away. Along a reduction axis it
makes terms, each of which must be one that the reducer ignores, whatever real data it meets.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import islice, product

from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, FloatImm, IntImm, Read, Var
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rewrite, walk
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import Formula
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of, tensors_in

_MAX_TRIES = 5000
# Results that every implementation of a function gives exactly.
_EXACT = {
    **{(name, -math.inf): 0.0 for name in ("exp", "exp2", "exp10", "sigmoid")},
    **{(name, 0.0): 0.0 for name in ("sqrt", "sin", "tan", "tanh", "erf", "expm1", "log1p")},
    **{(name, 0.0): 0.0 for name in ("floor", "ceil", "trunc", "round", "popcount")},
    **{(name, 1.0): 0.0 for name in ("log", "log2", "log10")},
    ("exp", 0.0): 1.0,
}


class NoPadding(Exception):
    """Its arguments say why, a line each."""


def pad_values(formula: Formula, axes: Sequence[IterVar], has_init: bool) -> dict[Tensor, Expr]:
    """A value for each input of `formula`, whose reduction `axes` may be padded.

    With `has_init`, totals do not start from the reducer's identity.
    """
    reads = reads_in(*formula.values, formula.where)
    if gather := next((read for read in reads if any(i.has_load for i in read.indices)), None):
        raise NoPadding(f"The element that '{gather}' reads depends on data.")
    inputs = tensors_in(formula.exprs)
    # An integer division by zero may trap in outside code.
    divides = any(_divides_by_data(node) for node in walk(*formula.values))
    chosen = {tensor: ops.const(int(divides), tensor.dtype) for tensor in inputs}
    padded = [[t for t in inputs if _is_only_padding(t, axis, reads)] for axis in axes]
    searched = list(dict.fromkeys(tensor for tensors in padded for tensor in tensors))
    options = [_candidates(tensor, formula) for tensor in searched]
    for values in islice(product(*options), _MAX_TRIES):
        tried = chosen | dict(zip(searched, values, strict=True))
        if all(_is_ignored(formula, {t: tried[t] for t in own}, has_init) for own in padded):
            return tried
    raise NoPadding(*_reasons(formula, axes, padded, inputs))


def _divides_by_data(node: Expr) -> bool:
    is_division = isinstance(node, e.Div | e.Mod | e.FloorDiv | e.FloorMod)
    return is_division and node.operands[1].has_load


def _is_only_padding(tensor: Tensor, axis: IterVar, reads: list[Read]) -> bool:
    """Whether the padded steps of `axis` read no element of `tensor` that another step reads."""
    own = [read.indices for read in reads if tensor_of(read) is tensor]
    shared = [x for n, x in enumerate(own[0]) if all(indices[n] is x for indices in own)]
    position = ops.astype(axis.var, INDEX)
    if any(x.free_vars == {axis.var} and _is_line(x, position) for x in shared):
        return True
    # A packed layout has the axis as a quotient and a remainder.
    parts = {(type(x), x.b) for x in shared if isinstance(x, e.Binary) and x.a is position}
    return any(kind is e.FloorDiv and (e.FloorMod, by) in parts for kind, by in parts)


def _is_line(index: Expr, position: Expr) -> bool:
    return list(poly(index).terms) == [(position,)]


def _candidates(tensor: Tensor, formula: Formula) -> list[Expr]:
    """Constants of the tensor's type that are worth trying, the plainest first."""
    assert formula.combiner is not None
    dtype = tensor.dtype.element
    nodes = walk(*formula.combiner.identity_element, *formula.values)
    constants = [x.value for x in nodes if isinstance(x, IntImm | FloatImm) and x.dtype != INDEX]
    numbers: list[float] = [0, 1, *([-math.inf, math.inf] if dtype.is_float else dtype.limits)]
    numbers += [sign * value for value in constants for sign in (1, -1)]
    if not dtype.is_float:
        numbers = [dtype.wrap(int(x)) for x in numbers if math.isfinite(x)]
    return list(dict.fromkeys(ops.const(x, tensor.dtype) for x in numbers))


def _is_ignored(formula: Formula, pads: Mapping[Tensor, Expr], has_init: bool) -> bool:
    combiner = formula.combiner
    assert combiner is not None

    def settled(node: Expr) -> Expr:
        return pads.get(tensor_of(node), node) if isinstance(node, Read) else _folded(node)

    if rewrite(formula.where, settled) is e.FALSE:
        return True
    terms = [rewrite(value, settled) for value in formula.values]
    match combiner.result, terms:
        case [e.Min(Var(), Var()) | e.Max(Var(), Var()) as step], [term] if (
            formula.where is e.TRUE and term is _weakest(formula.values[0], step)
        ):
            return True  # A tile that is called has a real term too, which is at least as strong.
        case [e.Add(Var(), Var())], [FloatImm(_, 0.0)]:
            return True
        case [e.Min(Var(), Var()) | e.Max(Var(), Var()) as step], [FloatImm(_, value)]:
            if value == (math.inf if isinstance(step, e.Min) else -math.inf):
                return True
            if has_init:
                return False  # The identity is finite, and an init may lie beyond it.
    return all(a is b for a, b in zip(terms, combiner.identity_element, strict=True))


def _weakest(term: Expr, step: e.Min | e.Max) -> Expr | None:
    """The least value that `term` can have for a max, or the greatest for a min, if it is plain."""
    match term:
        case e.Call(dtype, "abs") if dtype.is_float and isinstance(step, e.Max):
            return ops.const(0, dtype)
        case e.Cast(dtype, value) if value.dtype.is_integer:
            low, high = value.dtype.limits
            if dtype.is_float or dtype.limits[0] <= low <= high <= dtype.limits[1]:
                end = ops.const(low if isinstance(step, e.Max) else high, value.dtype)
                return fold(term.with_operands([end]))
    return None


def _folded(node: Expr) -> Expr:
    """`node` as a constant, if it is sure to be one whatever its other operands are."""
    match node:
        case e.Mul(FloatImm(dtype, x), FloatImm(_, y)) if math.isfinite(x) and math.isfinite(y):
            # A product that rounds has another value when it is fused into a sum.
            result = FloatImm(dtype, x * y)
            is_exact = math.isfinite(result.value) and Fraction(x) * Fraction(y) == result.value
            return result if is_exact else node
        case e.Div(FloatImm(_, 0.0) as zero, FloatImm(_, y)) if y > 0:
            return zero
        case e.Min(FloatImm() as a, FloatImm() as b) | e.Max(FloatImm() as a, FloatImm() as b):
            if not (math.isnan(a.value) or math.isnan(b.value)):
                return a if (a.value < b.value) == isinstance(node, e.Min) else b
        case e.Mul(a, b) | e.BitAnd(a, b) if node.dtype.is_integer:
            if ops.const(0, node.dtype) in {a, b}:
                return ops.const(0, node.dtype)
        case e.Call(dtype, "abs", [FloatImm(_, x)]):
            return FloatImm(dtype, abs(x))
        case e.Call(_, "abs", [IntImm() as value]):
            return ops.absolute(value)
        case e.Call(dtype, name, [IntImm(_, x) | FloatImm(_, x)]) if (name, x) in _EXACT:
            return ops.const(_EXACT[name, x], dtype)
    return fold(node)


def _reasons(
    formula: Formula, axes: Sequence[IterVar], padded: list[list[Tensor]], inputs: Sequence[Tensor]
) -> list[str]:
    assert formula.combiner is not None
    terms = ", ".join(map(repr, formula.values))
    identity = ", ".join(map(repr, formula.combiner.identity_element))
    lines = [
        f"A padded step of {' or '.join(repr(x.name) for x in axes)} must leave the "
        f"{formula.combiner.name} as it is, but no value was found that makes",
        f"'{terms}' sure to be {identity}.",
    ]
    if real := [t for t in inputs if any(t not in set(tensors) for tensors in padded)]:
        names = " and ".join(f"'{tensor.name}'" for tensor in real)
        risk = ", which may be infinite or NaN" if any(t.dtype.is_float for t in real) else ""
        lines.append(f"Such a step still reads real elements of {names}{risk}.")
    return lines
