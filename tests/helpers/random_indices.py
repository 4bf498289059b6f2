"""Random index expressions and facts, and their values at every point of a small grid."""

import random

import numpy as np

from tenloom.arith.facts import Facts
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX

_SPANS = {"n": range(-2, 8), "m": range(-2, 6), "i": range(-4, 10), "j": range(-3, 9)}
_GRID = [axis.ravel() for axis in np.meshgrid(*_SPANS.values())]


def _quotient(a, b):
    return np.where(b == 0, 0, a // np.where(b == 0, 1, b))


def _truncated(a, b):
    return _quotient(abs(a), abs(b)) * np.sign(a) * np.sign(b)


_MEANINGS = {
    e.Add: np.add,
    e.Sub: np.subtract,
    e.Mul: np.multiply,
    e.FloorDiv: _quotient,
    e.FloorMod: lambda a, b: np.where(b == 0, 0, a - _quotient(a, b) * b),
    e.Div: _truncated,
    e.Mod: lambda a, b: np.where(b == 0, 0, a - _truncated(a, b) * b),
    e.Min: np.minimum,
    e.Max: np.maximum,
    e.BitAnd: np.bitwise_and,
    e.LT: np.less,
    e.LE: np.less_equal,
    e.EQ: np.equal,
    e.NE: np.not_equal,
    e.And: np.logical_and,
    e.Or: np.logical_or,
    e.Not: np.logical_not,
    e.Select: np.where,
}


def index(value):
    return e.IntImm(INDEX, value)


class Scene:
    """Two sizes and two loop variables, with random facts about them.

    With `linear`, every factor and divisor is a constant, so that a solver can decide the result.
    """

    def __init__(self, seed, linear=False):
        self.rng, self.linear = random.Random(seed), linear
        self.variables = [e.Var(name) for name in _SPANS]
        self.sizes, self.loops = self.variables[:2], self.variables[2:]
        self.outer_conditions = [self._size_fact() for _ in range(self.rng.randrange(4))]
        self.conditions = self.outer_conditions + self._loop_facts()
        self.outer, self.facts = (
            self._assumed(self.outer_conditions),
            self._assumed(self.conditions),
        )
        self._points = dict(zip(self.variables, _GRID, strict=True))
        holds = self.values(ops.all_of(*self.conditions))
        self._points = {var: column[holds] for var, column in self._points.items()}
        self.is_empty = not holds.any()

    def __repr__(self):
        return f"given {self.conditions}"

    def values(self, expr):
        """`expr` at each point where the facts hold."""
        return np.broadcast_to(self._evaluated(expr), self._points[self.variables[0]].shape)

    def _evaluated(self, node):
        match node:
            case e.Var():
                return self._points[node]
            case e.IntImm(dtype, value):
                return np.array(value, dtype.numpy)
            case e.Cast(dtype, value):
                return self._evaluated(value).astype(dtype.numpy)
        return _MEANINGS[type(node)](*map(self._evaluated, node.operands))

    @staticmethod
    def _assumed(conditions):
        facts = Facts()
        for condition in conditions:
            facts = facts.assuming(condition)
        return facts

    def _size_fact(self):
        rng = self.rng
        if rng.random() < 0.7:
            return e.LE(index(rng.choice([0, 1, 1, 2])), rng.choice(self.sizes))
        return self.condition(1, self.sizes)

    def _loop_facts(self):
        rng, found, known = self.rng, [], list(self.sizes)
        for var in self.loops:
            if rng.random() < 0.9:
                start = index(0) if rng.random() < 0.7 else self.index(1, known)
                stop = self.index(rng.randrange(3), known)
                stop = index(rng.randrange(1, 9)) if rng.random() < 0.3 else stop
                found.append(e.And(e.LE(start, var), e.LT(var, stop)))
            known.append(var)
        return found + [self.condition(rng.randrange(3)) for _ in range(rng.choice([0, 0, 1, 2]))]

    def constant(self):
        return index(self.rng.choice([-4, -3, -2, -1, 0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6, 8, 12]))

    def index(self, depth, variables=None):
        rng, variables = self.rng, variables or self.variables
        if depth == 0:
            return self.constant() if rng.random() < 0.2 else rng.choice(variables)

        def part():
            return self.index(rng.choice([depth - 1, rng.randrange(depth)]), variables)

        def factor():
            if self.linear or rng.random() < 0.6:
                return self.constant()
            return rng.choice(self.sizes) if rng.random() < 0.6 else part()

        match rng.choice("++--**//%%mmttrrsdc"):
            case "+":
                return e.Add(part(), part())
            case "-":
                return e.Sub(part(), part())
            case "*":
                return e.Mul(part(), factor())
            case "/":
                return e.FloorDiv(part(), factor())
            case "%":
                return e.FloorMod(part(), factor())
            case "m":
                return rng.choice([e.Min, e.Max])(part(), part())
            case "t":
                by = factor()
                tiled = e.Add(e.Mul(part(), by), part())
                return rng.choice([e.FloorDiv, e.FloorMod])(tiled, rng.choice([by, factor()]))
            case "r":
                whole, by = part(), factor()
                scale = rng.choice([by, by, factor()])
                return e.Add(e.Mul(e.FloorDiv(whole, by), scale), e.FloorMod(whole, by))
            case "s":
                return e.Select(self.condition(depth - 1, variables), part(), part())
            case "d":
                return rng.choice([e.Div, e.Mod])(part(), factor())
        return part() if self.linear else self._through_data(part())

    def _through_data(self, value):
        rng = self.rng
        dtype = rng.choice(["int8", "uint8", "int16", "int32", "int64", "bool"])
        data = e.Cast(dtype, e.Mul(value, index(rng.choice([1, 1, 37]))))
        if dtype != "bool" and rng.random() < 0.4:
            data = rng.choice([e.FloorMod, e.BitAnd])(data, e.IntImm(data.dtype, rng.randrange(8)))
        return e.Cast(INDEX, data)

    def condition(self, depth, variables=None):
        rng = self.rng
        if depth and rng.random() < 0.3:
            a, b = (self.condition(depth - 1, variables) for _ in range(2))
            return rng.choice([e.And(a, b), e.Or(a, b), e.Not(a)])
        kind = rng.choice([e.LT, e.LT, e.LE, e.LE, e.EQ, e.NE])
        sides = self.index(depth, variables), self.index(rng.randrange(depth + 1), variables)
        if not self.linear and rng.random() < 0.1:
            dtype = rng.choice(["int8", "uint8", "int32", "uint64"])
            return kind(*(e.Cast(dtype, side) for side in sides))
        return kind(*sides)


def scenes(first, count, linear=False):
    """The scenes of consecutive seeds, less those whose facts hold nowhere on the grid."""
    drawn = (Scene(seed, linear) for seed in range(first, first + count))
    return (scene for scene in drawn if not scene.is_empty)
