"""`cache_read` and `cache_write`."""

from __future__ import annotations

from dataclasses import replace

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import Cast, Expr, Read, Var
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.schedule.relations import of_kind, positions_down
from tenloom.schedule.rewriting.rebasing import factor_facts, index_of, leaf_extents, rebased
from tenloom.schedule.stage import Stage, add_stage, replace_op
from tenloom.tensor.axis import AxisKind
from tenloom.tensor.compute import ComputeOp, Formula, spatial_axis
from tenloom.tensor.tensor import Operation, Tensor


def cache_read(tensor: Tensor, scope: str, readers: list[Stage], widens: bool = False) -> Tensor:
    if not readers:
        raise ScheduleError(diagnosis(f"the cache of '{tensor.name}' needs at least one reader"))
    for reader in readers:
        if tensor not in set(reader.op.input_tensors):
            inputs = ", ".join(f"'{t.name}'" for t in reader.op.input_tensors) or "nothing"
            raise ScheduleError(
                diagnosis(
                    f"cannot cache '{tensor.name}' for '{reader.name}', which does not read it",
                    f"'{reader.name}' now reads {inputs}. List the stages that read it directly.",
                )
            )
    schedule = readers[0].schedule
    axes = [spatial_axis(f"ax{n}", extent) for n, extent in enumerate(tensor.shape)]
    dtype = FLOAT32 if widens and tensor.dtype.is_half else tensor.dtype
    formula = Formula((tensor(*axes).astype(dtype),))
    source = tensor.op
    renamed: dict[Var, Expr] = {a.var: b.var for a, b in zip(source.axis, axes, strict=False)}
    if isinstance(source, ComputeOp):
        # A cache of uneven tiles has elements that are never written, and must not be copied.
        formula = replace(formula, domain=substitute(source.formula.domain, renamed))
    cache = ComputeOp(f"{tensor.name}.{scope}", axes, (), formula)
    stage = add_stage(schedule, cache)
    stage.scope, stage.stands_for = scope, (schedule[tensor], renamed)
    stage.copy_of = tensor if dtype == tensor.dtype else None
    for reader in dict.fromkeys(readers):
        replace_op(reader, _reading(reader.op, tensor, cache.output(0)))
    return cache.output(0)


def _reading(op: Operation, tensor: Tensor, cache: Tensor) -> Operation:
    """A cache may be of a wider type. Its values are exact in both, so a round trip is left out."""
    if cache.dtype == tensor.dtype:
        return op.reading({tensor: cache})
    if not isinstance(op, ComputeOp):
        raise ScheduleError(diagnosis(f"only a te.compute can read '{tensor.name}' widened"))

    def moved(node: Expr) -> Expr:
        match node:
            case Read(source, indices) if source is tensor:
                return Cast(tensor.dtype, Read(cache, indices))
            case Cast(dtype, Cast(_, Read(source) as read)) if source is cache:
                return read.astype(dtype) if node.value.dtype == tensor.dtype else node
        return node

    formula = op.formula.map(lambda expr: rewrite(expr, moved, enter=has_load))
    return op.with_formula(formula, op.reduce_axis)


def cache_write(stage: Stage, scope: str, is_wide: bool = False) -> tuple[Tensor, ...]:
    op, schedule = stage.op, stage.schedule
    if not isinstance(op, ComputeOp):
        raise ScheduleError(
            diagnosis(f"cannot cache the writes of '{stage.name}'", "Only a te.compute has them.")
        )
    relations = of_kind(stage.relations, AxisKind.SPATIAL)
    roots = {axis: axis.dom for axis in op.axis if axis.dom}
    extents = leaf_extents(relations, roots, factor_facts(schedule.positive))
    leaves = [leaf for leaf in stage.leaf_iter_vars if leaf.kind is AxisKind.SPATIAL]
    axes = {leaf: spatial_axis(f"{leaf}.c", extents[leaf].expr) for leaf in leaves}
    new = rebased(relations, roots, extents, axes)
    formula = op.formula.accumulated if is_wide else op.formula
    formula = formula.map(lambda expr: substitute(expr, new.values))
    formula = replace(formula, domain=ops.all_of(new.exists, formula.domain))
    cache = ComputeOp(f"{op.name}.{scope}", list(axes.values()), op.reduce_axis, formula, op.tag)
    cache.line = op.line
    writer = add_stage(schedule, cache)
    writer.scope, writer.stands_for = scope, (stage, new.values)
    writer.blocking, stage.blocking = stage.blocking, None

    positions = positions_down(relations, extents, {axis: index_of(axis) for axis in op.axis})
    reads = (t(*(positions[leaf].expr for leaf in leaves)) for t in cache.outputs)
    copies = tuple(ops.astype(x, dtype) for x, dtype in zip(reads, op.dtypes, strict=True))
    replace_op(stage, op.with_formula(Formula(copies, domain=op.formula.domain), ()))
    stage.leaf_iter_vars, stage.relations = list(op.axis), []
    stage.marks = {axis: stage.marks[axis] for axis in op.axis if axis in stage.marks}
    return cache.outputs
