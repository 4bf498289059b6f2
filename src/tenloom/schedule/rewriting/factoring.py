"""`rfactor`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import TRUE, ZERO, Expr
from tenloom.ir.index import as_index
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import substitute, walk
from tenloom.schedule.loops import position_of, refusal
from tenloom.schedule.relations import ancestors, of_kind
from tenloom.schedule.rewriting.rebasing import factor_facts, index_of, leaf_extents, rebased
from tenloom.schedule.stage import Stage, add_stage, replace_op
from tenloom.tensor.axis import AxisKind, IterVar, axis_vars
from tenloom.tensor.compute import ComputeOp, Formula, FormulaOp, compute, spatial_axis
from tenloom.tensor.tensor import Tensor, as_tensors, tensor_of
from tenloom.tensor.update import UpdateOp


def rfactor(stage: Stage, axis: IterVar, place: int) -> tuple[Tensor, ...]:
    position_of(stage, axis, "rfactor")
    op, schedule = stage.op, stage.schedule
    if not isinstance(op, FormulaOp) or axis.kind is not AxisKind.REDUCTION:
        raise refusal(stage, "rfactor", axis, "It is not a reduction axis, nor made from one.")
    if isinstance(op, UpdateOp) and (op.replaces or not op.initial):
        why = "Only an update with a reducer and an initial value has parts that can be joined."
        raise refusal(stage, "rfactor", axis, why)
    rank = len(op.shape) + 1
    if place not in range(-rank, rank):
        raise refusal(stage, "rfactor", axis, f"Give a factor_axis from {-rank} to {rank - 1}.")
    place, facts = int(place) % rank, factor_facts(schedule.positive)
    relations = of_kind(stage.relations, AxisKind.REDUCTION)
    roots = dict(zip(op.reduce_axis, op.formula.ranges, strict=True))
    extents = leaf_extents(relations, roots, facts)
    count = extents[axis]
    sources = [root for root in roots if root in ancestors(relations, axis)]
    if any(root.var in count.free_vars for root in sources):
        raise refusal(
            stage,
            "rfactor",
            axis,
            f"Its extent, {count}, changes with an axis that is fused into it.",
            "Keep a ragged axis apart from those that it depends on.",
        )
    # Where the count changes within one reduction, all the parts are joined. There is then a spare
    # term, so that a length past the end of the data is still read there, and caught.
    is_nested = any(root.var in count.free_vars for root in roots)
    most = count.expr
    if _varies(most):
        capped = {
            root: Interval(ZERO, (_cap(op, root, stage, axis) + is_nested).expr) for root in sources
        }
        most = leaf_extents(relations, roots | capped, facts)[axis].expr

    stand_ins = {axis: spatial_axis(axis.name, most)}
    for leaf in stage.leaf_iter_vars:
        if leaf.kind is AxisKind.REDUCTION and leaf is not axis:
            span = Interval(ZERO, extents[leaf].expr)
            is_whole = leaf in roots and roots[leaf].min is ZERO and not _varies(span.extent)
            stand_ins[leaf] = leaf if is_whole else IterVar(leaf.name, leaf.kind, span)
    new = rebased(relations, roots, extents, stand_ins, None if most is count.expr else axis)
    spatial = [spatial_axis(x.name, extent) for x, extent in zip(op.axis, op.extents, strict=True)]
    renamed: dict[e.Var, Expr] = {a.var: b.var for a, b in zip(op.axis, spatial, strict=True)}
    factored, *remaining = stand_ins.values()
    remaining = _dependencies_first(remaining, new.values, stage, axis)

    def moved(expr: Expr) -> Expr:
        return substitute(substitute(expr, new.values), renamed)

    partial = replace(
        op.formula.accumulated,
        ranges=tuple(
            Interval(ZERO, new.extent(as_index(x.dom.extent))) for x in remaining if x.dom
        ),
        where=ops.all_of(new.exists, op.formula.where),
        init=(),
    ).map(moved)
    if isinstance(op, UpdateOp):
        return _private_copies(stage, op, [factored, *spatial], remaining, partial, place)
    assert isinstance(op, ComputeOp)
    spatial.insert(place, factored)
    partials = ComputeOp(f"{op.name}.rf", spatial, remaining, partial, op.tag)
    partials.line = op.line
    first = add_stage(schedule, partials)
    first.stands_for, first.blocking = (stage, renamed), stage.blocking

    parts = Interval(ZERO, most if is_nested else count.expr)
    joining = IterVar(f"{axis}.v", AxisKind.REDUCTION, parts)
    indices = list(op.axis)
    indices.insert(place, joining)
    terms = tuple(x(*indices).astype(t) for x, t in zip(partials.outputs, op.dtypes, strict=True))
    final = replace(op.formula, values=terms, ranges=(parts,), where=TRUE)
    replace_op(stage, op.with_formula(final, [joining]))
    stage.relations = of_kind(stage.relations, AxisKind.SPATIAL)
    stage.leaf_iter_vars = [x for x in stage.leaf_iter_vars if x.kind is AxisKind.SPATIAL]
    stage.marks = {x: stage.marks[x] for x in stage.leaf_iter_vars if x in stage.marks}
    stage.leaf_iter_vars.append(joining)
    return partials.outputs


def _private_copies(
    stage: Stage,
    op: UpdateOp,
    axes: list[IterVar],
    terms: list[IterVar],
    formula: Formula,
    place: int,
) -> tuple[Tensor, ...]:
    """Each step of the first of `axes` updates a copy of its own. The stage then joins them."""
    own = [spatial_axis(f"ax{n}", extent) for n, extent in enumerate(op.shape)]
    count = axes[0].dom.extent if axes[0].dom else ZERO
    joining = IterVar(f"{axes[0]}.v", AxisKind.REDUCTION, Interval(ZERO, as_index(count)))

    def beside(items: Sequence[Any], part: Any) -> list[Any]:
        return [*items[:place], part, *items[place:]]

    shape, name = beside(op.shape, count), f"{op.name}.rf"
    blank = compute(shape, lambda *_: op.combiner.identity_element, f"{name}.initial")
    initial = as_tensors(blank, name)
    formula = replace(formula, position=tuple(beside(formula.position, as_index(axes[0]))))
    copies = UpdateOp(name, tuple(shape), initial, axes, terms, formula, op.tag)
    add_stage(stage.schedule, initial[0].op)
    add_stage(stage.schedule, copies).blocking = stage.blocking
    parts = tuple(x(*beside(own, joining)) for x in copies.outputs)
    init = tuple(x(*own) for x in op.initial)
    final = Formula(parts, op.combiner, (Interval(ZERO, as_index(count)),), init=init)
    replace_op(stage, ComputeOp(op.name, own, [joining], final, op.tag, op.attrs))
    copies.line = stage.op.line = op.line
    stage.leaf_iter_vars, stage.relations, stage.marks = [*own, joining], [], {}
    return copies.outputs


def _varies(expr: Expr) -> bool:
    return expr.has_load or bool(axis_vars([expr]))


def _cap(op: FormulaOp, root: IterVar, stage: Stage, factored: IterVar) -> Poly:
    """A bound on a ragged extent, from the axes that it uses or the tensors that it indexes."""
    facts, spans = Facts(), dict(zip(op.root_axes, op.root_ranges, strict=True))
    for axis, span in spans.items():
        position = index_of(axis) - poly(span.min)
        facts = facts.assuming(at_least_zero(position))
        facts = facts.assuming(at_least_zero(poly(span.extent) - 1 - position))
    extent = poly(spans[root].extent)
    caps = Relaxation(_varies, Facts()).highs(extent, facts)
    # Every term reads these, so there are no more terms than the tensor has positions.
    exprs = *op.formula.values, *(end for span in op.formula.ranges for end in span)
    always = walk(*exprs, enter=lambda x: not isinstance(x, e.Select | e.Logical))
    is_loose = not caps or extent.expr.has_load  # All that bounds a load is its dtype.
    for read in always if is_loose and op.formula.where is TRUE else ():
        if isinstance(read, e.Read):
            for index, size in zip(read.indices, tensor_of(read).shape, strict=True):
                step, rest = poly(index).split(index_of(root).expr)
                if not step.terms and step.constant and root.var not in rest.free_vars:
                    caps.append(poly(as_index(size)))
    if not caps:
        raise refusal(
            stage,
            "rfactor",
            factored,
            f"The extent of '{root}' is {extent}, and nothing bounds the number of parts.",
            "Split it with nparts and factor the outer part, or with factor and the inner part.",
        )
    return rules.minimum(caps, Facts())


def _dependencies_first(
    axes: list[IterVar], values: dict[e.Var, Expr], stage: Stage, factored: IterVar
) -> list[IterVar]:
    """The axes, each after those that its extent uses, and otherwise in the same order."""
    uses = {x: substitute(x.dom.extent, values).free_vars for x in axes if x.dom}
    ordered: list[IterVar] = []
    while uses:
        ready = next((x for x in uses if not any(y.var in uses[x] for y in uses)), None)
        if ready is None:
            raise refusal(
                stage,
                "rfactor",
                factored,
                f"The extent of '{next(iter(uses))}' depends on that loop.",
            )
        ordered.append(ready)
        del uses[ready]
    return ordered
