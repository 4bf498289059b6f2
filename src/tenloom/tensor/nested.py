"""Reductions inside larger expressions. Each becomes a stage, which the expression reads.

    Mean[i] = sum(X[i, k], axis=k) / 9    ->    Mean.sum[i] = sum(X[i, k], axis=k)
                                                Mean[i] = Mean.sum[i] / 9

A stage has only the axes that its reduction uses. The hard case is a reduction under a condition,
since its stage is computed whether or not the condition holds. So the condition goes with it,
unless all its reads are proved to be in range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, cast

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import Descent, choice, descend, rebuilt, substitute, walk
from tenloom.tensor.axis import AxisKind, IterVar, is_fixed, within
from tenloom.tensor.reduction import Reduce
from tenloom.tensor.tensor import in_range, reads_in, tensor_of

Loops = dict[Var, Interval]  # In indices, the outermost first.
Guards = tuple[Expr, ...]  # Each may guard the reads of those after it.


def is_one_reduction(bodies: Sequence[Expr]) -> bool:
    """Whether `bodies` are all the values of one reduction, in order."""
    first = bodies[0]
    return isinstance(first, Reduce) and tuple(bodies) == _values(first)


def unnested(
    bodies: Sequence[Expr], axes: Sequence[IterVar], name: str, compute: Callable[..., Any]
) -> Sequence[Expr]:
    """`bodies` with no reduction that is only a part of them. `compute` makes the new stages."""
    first = bodies[0]
    is_whole = is_one_reduction(bodies)
    parts = (*first.operands, *_ends(first)) if is_whole else bodies
    if not any(isinstance(node, Reduce) for node in walk(*parts)):
        return bodies
    stages, loops = _Stages(name, compute), _loops(axes)
    if isinstance(first, Reduce) and is_whole:
        return _values(descend(stages.flat(first, loops, ())))
    return [descend(stages.visit(body, loops, ())) for body in bodies]


def guarded_at(
    bodies: Sequence[Expr],
    values: Mapping[Var, Expr],
    guard: Expr,
    change: Callable[[Expr], Expr] = lambda expr: expr,
) -> Sequence[Expr]:
    """A stage's `bodies` after `change`, at `values` of its axes.

    They read nothing where `guard` fails.
    """
    guard = substitute(guard, values)

    def safe(value: Expr) -> Expr:
        return ops.select(guard, value, ops.const(0, value.dtype)) if value.has_load else value

    if not isinstance(total := bodies[0], Reduce):
        return [safe(substitute(change(body), values)) for body in bodies]
    changed: Any = total.with_operands([*map(change, total.operands)])
    total = _on_new_axes(_on_new_axes(changed, values, change), {}, safe)
    where = ops.all_of(guard, total.condition)
    return _values(replace(total, condition=where, init=tuple(map(safe, total.init))))


class _Stages:
    def __init__(self, name: str, compute: Callable[..., Any]) -> None:
        self._name, self._compute, self._count = name, compute, 0
        self._done: dict[Expr, list[tuple[set[Expr], Any]]] = defaultdict(list)

    def visit(self, node: Expr, loops: Loops, guards: Guards) -> Descent[Expr]:
        """`node` with reads in place of its reductions. It is evaluated where `guards` hold."""
        if not node.operands:
            return node
        key = _values(node)[0] if isinstance(node, Reduce) else node
        found = next((x for needed, x in self._done[key] if needed.issubset(guards)), None)
        if found is None:
            if isinstance(node, Reduce):
                found = self._stage((yield self.flat(node, loops, guards)), loops, guards)
            else:
                found = yield self._operands(node, loops, guards)
            self._done[key].append((set() if found is node else set(guards), found))
        return cast(Expr, found[node.value_index] if isinstance(node, Reduce) else found)

    def flat(self, total: Reduce, loops: Loops, guards: Guards) -> Descent[Reduce]:
        """`total`, with no other reduction inside it."""
        init, ends, inner = [], {}, loops
        for value in total.init:
            init.append((yield self.visit(value, loops, guards)))
        for axis in total.axis:
            assert axis.dom
            for end in axis.dom:
                ends[end] = yield self.visit(end, inner, guards)
            inner = inner | {axis.var: axis.dom.map(lambda end: as_index(ends[end]))}
        # An axis that is reduced over again is another variable here.
        guards = tuple(x for x in guards if x.free_vars.isdisjoint(k.var for k in total.axis))
        where, source = (yield self.visit(total.condition, inner, guards)), []
        for term in total.source:
            source.append((yield self.visit(term, inner, (*guards, *ops.conjuncts(where)))))
        total = replace(total, source=tuple(source), condition=where, init=tuple(init))
        if all(new is old for old, new in ends.items()):
            return total
        return _on_new_axes(total, {}, ends.__getitem__)

    def _operands(self, node: Expr, loops: Loops, guards: Guards) -> Descent[Expr]:
        operands: list[Expr] = []
        branches = choice(node)
        for operand in node.operands:
            own = guards
            if branches and operands and branches[1] is not branches[2]:
                test = operands[0] if operand is branches[1] else ops.logical_not(operands[0])
                own = *guards, *ops.conjuncts(test)
            operands.append((yield self.visit(operand, loops, own)))
        return rebuilt(node, operands)

    def _stage(self, total: Reduce, loops: Loops, guards: Guards) -> list[Expr]:
        """A read of each of the values of `total`, from a stage of its own."""
        total = _on_new_axes(total, {})
        is_safe = _is_safe(total, loops)
        guard = TRUE if is_safe else ops.all_of(*guards)
        used = {v for x in (*total.operands, *_ends(total), guard) for v in x.free_vars}
        box: Loops = {}
        for var in reversed(loops):
            if var in used:
                box = {var: self._covering(var, total, loops)} | box
                used |= box[var].min.free_vars
        # A range that would bring in another axis is left to bound inference.
        limits = [
            within(as_index(var), span) if var in box else span.extent > 0
            for var, span in loops.items()
            if not is_fixed(span.extent) and (var in box or not is_safe)
        ]
        limits = [x for x in limits if x.free_vars & loops.keys() <= box.keys()]
        guard = ops.all_of(*limits, guard)

        def body(*indices: Expr) -> Any:
            values: dict[Var, Expr] = {}
            for (var, span), index in zip(box.items(), indices, strict=True):
                start = substitute(span.min, values)
                values[var] = index if start is ZERO else start + as_index(index)
            return guarded_at([total], values, guard)

        name = f"{self._name}.{total.combiner.name}{self._count or ''}"
        self._count += 1
        shape, names = [span.extent for span in box.values()], [var.name for var in box]
        made = self._compute(shape, body, name, varargs_names=names)
        at = [as_index(var) - span.min for var, span in box.items()]
        return [tensor(*at) for tensor in (made if isinstance(made, tuple) else [made])]

    def _covering(self, var: Var, total: Reduce, loops: Loops) -> Interval:
        """A range of one extent for all elements, which has every value that `var` takes."""
        span = loops[var]
        if all(map(is_fixed, span)):
            return span
        certain = total.source if total.condition is TRUE else [total.condition]
        for read in walk(*certain, *_ends(total), enter=lambda node: not choice(node)):
            for axis, index in enumerate(read.indices if isinstance(read, Read) else ()):
                if isinstance(read, Read) and index is as_index(var):
                    return Interval(ZERO, as_index(tensor_of(read).shape[axis]))
        relaxation = Relaxation(lambda atom: not is_fixed(atom), Facts())
        for most in relaxation.highs(poly(span.extent), _inside(loops)):
            return Interval(span.min, ops.maximum(most.expr, 0))
        raise DefinitionError(
            diagnosis(
                f"a reduction in '{self._name}' uses the axis '{var}', whose range has no limit",
                "Give it a te.compute of its own, with a large enough shape, and read that.",
            )
        )


def _values(total: Reduce) -> tuple[Expr, ...]:
    return tuple(replace(total, value_index=n) for n in range(len(total.source)))


def _ends(total: Any) -> list[Expr]:
    return [end for axis in total.axis for end in axis.dom]


def _loops(axes: Sequence[IterVar]) -> Loops:
    return {axis.var: axis.dom.map(as_index) for axis in axes if axis.dom}


def _inside(loops: Loops) -> Facts:
    return reduce(Facts.assuming, (within(as_index(v), x) for v, x in loops.items()), Facts())


def _is_safe(total: Reduce, loops: Loops) -> bool:
    """Whether it may be evaluated for every element. A loaded range may be endless for some."""
    if any(end.has_load for end in _ends(total)):
        return False
    facts = _inside(loops | _loops(total.axis))
    tests = (test for read in reads_in(total) for test in in_range(read))
    return all(simplify(test, facts) is TRUE for test in tests)


def _on_new_axes(
    total: Reduce, given: Mapping[Var, Expr], as_end: Callable[[Expr], Expr] = lambda end: end
) -> Reduce:
    """`total` with values for outer variables. `substitute` alone would miss the ranges."""
    values, axes = dict(given), []
    for axis in total.axis:
        assert axis.dom
        dom = axis.dom.map(lambda end: substitute(as_end(end), values))
        axes.append(IterVar(axis.name, AxisKind.REDUCTION, dom))
        values[axis.var] = axes[-1].var
    return Reduce(
        total.combiner.map(lambda x: substitute(x, given)),
        tuple(substitute(x, values) for x in total.source),
        tuple(axes),
        substitute(total.condition, values),
        tuple(substitute(x, given) for x in total.init),
        total.value_index,
    )
