"""Closure conversion: what a branch or a loop's body uses from outside becomes its parameters.

def if_true():          ->      def if_true(x: R.Tensor((n * m,)), sizes: R.Shape([n, m])):
    return R.reshape(x, (n, m))     return R.reshape(x, (n, m))
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.dtype import INT64
from tenloom.ir.saving.hashing import structural_hash
from tenloom.ir.visit import ordered
from tenloom.relax.bindings import BindingBlock, SeqExpr, VarBinding
from tenloom.relax.expr import Call, Expr, ShapeExpr, Var
from tenloom.relax.function import Function, sizes_in, variables
from tenloom.relax.op.calls import MATCH_CAST
from tenloom.relax.op.control import carried_results, cond
from tenloom.relax.rewriting import in_normal_form, mapped
from tenloom.relax.struct_info import StructInfo

_DIGITS = 12

Axes = Sequence[tuple[int, int]]  # The number of a result, and an axis of it.


class OpenGraph(NamedTuple):
    """Bindings that may use the variables of the functions around them, and `outer_sizes`."""

    params: Sequence[Var]
    values: Mapping[Var, Expr]
    result: Expr
    outer_sizes: Set[tir.Var]

    def free_variables(self) -> list[Var]:
        used = [x for value in (*self.values.values(), self.result) for x in variables(value)]
        return [x for x in used if x not in self.values and x not in self.params]

    def free_sizes(self) -> set[tir.Var]:
        own: set[tir.Var] = set()
        free = set(sizes_in(self.params))
        for value in (*self.values.values(), self.result):
            if isinstance(value, Call) and value.op is MATCH_CAST:
                own |= set(sizes_in([value])) - self.outer_sizes - set(sizes_in(value.args))
            own.update(value.new_sizes)
            free |= set(sizes_in([value])) - own
        return free

    def function(self, captured: Sequence[Expr]) -> Function:
        names = {x: Var(getattr(x, "name_hint", "sizes"), x.struct_info) for x in captured}
        names |= {x: Var(x.name_hint, x.struct_info) for x in self.values}
        bindings = [VarBinding(names[var], mapped(x, names, {})) for var, x in self.values.items()]
        body = SeqExpr([BindingBlock(bindings)], mapped(self.result, names, {}))
        return Function([*self.params, *(names[x] for x in captured)], body)


def closed(graphs: Sequence[OpenGraph]) -> tuple[list[Function], list[Expr]]:
    """Private functions that take the same values after their own parameters, and those values."""
    captured: list[Expr] = list(dict.fromkeys(x for g in graphs for x in g.free_variables()))
    given = [*captured, *graphs[0].params]
    used = set(sizes_in(captured)).union(*(graph.free_sizes() for graph in graphs))
    if hidden := used.difference(x for value in given for x in value.struct_info.sizes):
        captured.append(ShapeExpr(ordered(hidden)))
    return [graph.function(captured) for graph in graphs], captured


def branch(predicate: Any, if_true: OpenGraph, if_false: OpenGraph) -> Expr:
    """An `R.cond` that brings its graphs to any module that it joins.

    Each is named by its hash, so a function that the module has under that name is the same one.
    """
    graphs, captured = closed([if_true, if_false])
    names = [
        GlobalVar(f"{stem}_{structural_hash(graph).structure[:_DIGITS]}", graph, True)
        for stem, graph in zip(("if_true", "if_false"), graphs, strict=True)
    ]
    return cond(predicate, names[0], names[1], captured)


def If(cond: Any, true_branch: Any, false_branch: Any) -> Expr:
    """TVM's spelling of a branch, which gives an `R.cond`. Each side is a value or a `SeqExpr`."""

    def opened(side: Any) -> OpenGraph:
        body = in_normal_form(side if isinstance(side, SeqExpr) else SeqExpr((), side))
        values = {x.var: x.value for block in body.blocks for x in block.bindings}
        return OpenGraph([], values, body.body, set(sizes_in(values.values())))

    return branch(cond, opened(true_branch), opened(false_branch))


def generalized(
    params: Sequence[StructInfo], result: Expr, changing: set[tir.Expr]
) -> list[StructInfo]:
    """A loop's carried values, with a new variable for each size that its `result` changes.

    `changing` has the variables made so far, and gains the new ones.
    """

    def wider(old: tir.Expr, new: tir.Expr) -> tir.Expr:
        if old is new or old in changing:
            return old
        changing.add(var := tir.Var("size", INT64))
        return var

    pairs = zip(params, carried_results(params, result.struct_info), strict=True)
    return [before.with_sizes(map(wider, before.sizes, after.sizes)) for before, after in pairs]


def unsteady_axes(trip: OpenGraph, changing: Set[tir.Expr]) -> Axes:
    """The axes of a loop's slices whose sizes are not known before the loop."""
    steady, results = trip.free_sizes() - changing, trip.result.struct_info.fields
    return [
        (n, axis)
        for n in range(1 + len(trip.params), len(results))
        for axis, extent in enumerate(results[n].shape)
        if not extent.free_vars <= steady
    ]
