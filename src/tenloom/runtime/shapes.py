"""Solving a function's size variables from the shapes of its arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, ZERO, Expr, FloatImm, IntImm, Var
from tenloom.ir.function import Function
from tenloom.ir.numerics.fold import COMPARISONS, INTEGER_RESULTS, fold
from tenloom.ir.visit import walk


@dataclass(frozen=True, eq=False)
class Equation:
    """An axis of an argument whose length is `coefficient * var + offset`, unless it is empty."""

    var: Var
    buffer: Buffer
    axis: int
    coefficient: Expr
    offset: Expr

    @property
    def is_plain(self) -> bool:
        return self.coefficient is ONE and self.offset is ZERO

    @property
    def needs(self) -> frozenset[Var]:
        return self.coefficient.free_vars | self.offset.free_vars


def array_shape(buffer: Buffer) -> tuple[Expr, ...]:
    """The shape of the array that is passed for a buffer: vector lanes are a last axis."""
    lanes = buffer.dtype.lanes
    return (*buffer.shape, IntImm(INDEX, lanes)) if lanes > 1 else buffer.shape


class SizeSolver:
    """The equations that a function's shapes give.

    `plan` has one for each size, in an order in which each needs only scalars and earlier sizes.
    """

    def __init__(self, function: Function) -> None:
        self._sizes = function.sizes
        self._equations = [
            Equation(var, buffer, axis, *line)
            for buffer in function.buffers
            for axis, extent in enumerate(buffer.shape)
            for var in function.sizes
            if (line := _as_line(extent, var))
        ]
        self._equations.sort(key=lambda x: (not x.is_plain, len(x.coefficient.free_vars)))
        self.plan: list[Equation] = []
        known = {param for param in function.params if isinstance(param, Var)}
        while ready := [x for x in self._equations if x.var not in known and x.needs <= known]:
            self.plan.append(ready[0])
            known.add(ready[0].var)
        for var in function.sizes:
            if var not in known:
                raise _unsolvable(function, var)

    def solve(
        self, shapes: Mapping[Buffer, tuple[int, ...]], values: dict[Var, float]
    ) -> dict[Var, Equation]:
        """Add the sizes to `values`, which holds the scalars, and say where each came from.

        The caller checks the shapes afterwards: lengths that no value explains give a near one.
        """
        sources: dict[Var, Equation] = {}
        while len(sources) < len(self._sizes):
            solved = len(sources)
            guesses: list[tuple[int, Equation]] = []
            for equation in self._equations:
                if equation.var in values or not equation.needs <= values.keys():
                    continue
                length = shapes[equation.buffer][equation.axis]
                coefficient = evaluate(equation.coefficient, values)
                value = (length - evaluate(equation.offset, values)) // (coefficient or 1)
                if equation.is_plain or (length and coefficient):
                    values[equation.var], sources[equation.var] = value, equation
                else:
                    guesses.append((value if coefficient else INDEX.limits[1], equation))
            if len(sources) == solved:
                # An empty axis gives only an upper bound, and `0 * var` not even that.
                bound, equation = min(guesses, key=lambda guess: guess[0])
                values[equation.var] = 0 if bound == INDEX.limits[1] else bound
                sources[equation.var] = equation
        return sources


def evaluate(extent: Expr, values: Mapping[Var, float]) -> int:
    """The value of an index expression. It is exact, so an overflow cannot pass for a length."""
    if isinstance(extent, IntImm):
        return extent.value
    if isinstance(extent, Var):
        return int(values[extent])
    known: dict[Expr, float] = {}
    for node in walk(extent):
        match node:
            case Var():
                known[node] = values[node]
            case IntImm() | FloatImm():
                known[node] = node.value
            case e.Binary(a, b) if node.dtype == INDEX:
                known[node] = INTEGER_RESULTS[type(node)](int(known[a]), int(known[b]))
            case e.Compare(a, b):
                known[node] = COMPARISONS[type(node)](known[a], known[b])
            case e.Select(condition, if_true, if_false):
                known[node] = known[if_true if known[condition] else if_false]
            case e.Cast(dtype, value) if dtype == INDEX and value.dtype.is_integer:
                known[node] = known[value]
            case _:
                operands = [ops.const(known[x], x.dtype) for x in node.operands]
                result = fold(node.with_operands(operands))
                if not isinstance(result, IntImm | FloatImm):
                    raise ArgumentError(
                        diagnosis(
                            f"cannot work out '{node}' in the extent '{extent}' of an argument",
                            "Use integer arithmetic in shapes, or give the extent its own te.var.",
                        )
                    )
                known[node] = result.value
    return int(known[extent])


def _as_line(extent: Expr, var: Var) -> tuple[Expr, Expr] | None:
    """The coefficient of `var` in `extent` and the rest, if `extent` is linear in it."""
    if isinstance(extent, e.Max) and extent.b is ZERO:
        extent = extent.a
    lines: dict[Expr, tuple[Expr, Expr]] = {}
    for node in walk(extent, enter=lambda node: var in node.free_vars):
        match node:
            case Var():
                lines[node] = ONE, ZERO
            case e.Add(a, b) | e.Sub(a, b):
                combine = ops.add if isinstance(node, e.Add) else ops.subtract
                (p, q), (r, s) = lines.get(a, (ZERO, a)), lines.get(b, (ZERO, b))
                lines[node] = combine(p, r), combine(q, s)
            case e.Mul(a, b) if (a in lines) != (b in lines):
                (p, q), factor = (lines[a], b) if a in lines else (lines[b], a)
                lines[node] = ops.multiply(p, factor), q if q is ZERO else ops.multiply(q, factor)
            case _:
                return None
    line = lines.get(extent)
    return None if line is None or line[0] is ZERO else line


def _unsolvable(function: Function, var: Var) -> ArgumentError:
    uses = [
        f"'{extent}' in '{buffer.name}'"
        for buffer in function.buffers
        for extent in buffer.shape
        if var in extent.free_vars
    ]
    return ArgumentError(
        diagnosis(
            f"cannot solve '{var.name}' from the shapes of the arguments of '{function.name}'",
            f"It appears only as {', '.join(uses)}.",
            f"Add '{var.name}' to the arguments, or make it an extent of an array.",
        )
    )
