"""Copying a definition with other axes for its tensors: reordered, merged or dropped."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tenloom.arith.poly import poly
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT64
from tenloom.ir.expr import ONE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import has_load, rewrite, substitute
from tenloom.relax.kernels.definitions import computes, copied, kernel_definition
from tenloom.relax.sizes import product
from tenloom.tensor.axis import IterVar, axis_vars, var
from tenloom.tensor.compute import ComputeOp, compute, is_map, spatial_axis
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Operation, Tensor, placeholder, reads_in, tensor_of
from tenloom.topi.shapes import ravel, tidy

# For each new axis, the old ones that it runs through, outermost first. Those of extent 1 may be
# left out. NCHW becomes (N * H * W, C) by `((0, 2, 3), (1,))`.
Axes = tuple[tuple[int, ...], ...]


def reindexed(
    definition: Definition,
    axes: Mapping[Operation, Axes],
    terms: Mapping[Operation, Sequence[IterVar]],
) -> Definition:
    """A copy in which some operations have new `axes`, and some reduce over other `terms`.

    A stage must use the axes that it merges only side by side, to index axes that are merged too.
    Its `terms` are its reduction axes in another order, perhaps without those of one step.
    """
    tensors: dict[Tensor, Tensor] = {}
    for old in definition.inputs:
        shape = _shape(old, axes[old.op]) if old.op in axes else old.shape
        tensors[old] = placeholder(shape, old.dtype, old.name)
    for op in computes(definition):
        new = _copy(op, tensors, axes, terms.get(op, op.reduce_axis))
        tensors.update(zip(op.outputs, new.outputs, strict=True))
    inputs, outputs = ([tensors[x] for x in xs] for xs in (definition.inputs, definition.outputs))
    return kernel_definition(inputs, outputs)


def flattened(definition: Definition) -> Definition | None:
    """The definition for one axis of any length, if it works element by element on one shape."""
    stages, length, position = computes(definition), var("length", INT64), Var("position", INDEX)
    shapes = {
        tuple(map(as_index, x.shape))
        for x in (*definition.inputs, *(op.output(0) for op in stages))
    }
    if len(shapes) > 1 or not all(map(is_map, stages)) or any(op.free_vars for op in stages):
        return None
    tensors = {x: placeholder((length,), x.dtype, "operand") for x in definition.inputs}
    for op in stages:
        own = tuple(
            ZERO if is_unit(n) else as_index(x) for x, n in zip(op.axis, op.shape, strict=True)
        )

        def moved(node: Expr) -> Expr:
            is_own = isinstance(node, Read) and node.indices == own
            return (
                Read(tensors[tensor_of(node)], (position,))
                if isinstance(node, Read) and is_own
                else node
            )

        value = rewrite(op.formula.values[0], moved, enter=has_load)
        if axis_vars([value]) or any(x.indices != (position,) for x in reads_in(value)):
            return None
        tensors[op.output(0)] = compute(
            (length,), lambda i: substitute(value, {position: as_index(i)}), op.name
        )
    return kernel_definition(
        *([tensors[x] for x in xs] for xs in (definition.inputs, definition.outputs))
    )


def in_order(order: Sequence[int]) -> Axes:
    return tuple((n,) for n in order)


def is_unit(extent: Expr) -> bool:
    return as_index(extent) is ONE


def _shape(tensor: Tensor, axes: Axes) -> list[Expr]:
    runs = ([tensor.shape[n] for n in run] for run in axes)
    return [run[0] if len(run) == 1 else tidy(product(run)) for run in runs]


def _copy(
    op: ComputeOp,
    tensors: Mapping[Tensor, Tensor],
    axes: Mapping[Operation, Axes],
    terms: Sequence[IterVar],
) -> ComputeOp:
    own = axes.get(op, in_order(range(len(op.axis))))
    spans = dict(zip(op.reduce_axis, op.formula.ranges, strict=True))
    # A merged axis stands for the innermost of its run, with the others held at zero.
    values: dict[Var, Expr] = {axis.var: ZERO for axis in op.axis}
    values |= {axis.var: span.min for axis, span in spans.items() if axis not in set(terms)}
    spatial = []
    for run, extent in zip(own, _shape(op.output(0), own), strict=True):
        spatial.append(spatial_axis(op.axis[run[-1]].name, ops.convert(extent)))
        values[op.axis[run[-1]].var] = spatial[-1].var

    def moved(read: Read) -> Expr:
        old, indices = tensor_of(read), read.indices
        runs = axes.get(old.op, in_order(range(old.ndim)))
        flat = (ravel([indices[n] for n in run], [old.shape[n] for n in run]) for run in runs)
        return Read(tensors[old], tuple(x if x.has_load else poly(x).expr for x in flat))

    copy = copied(op, spatial, values, moved, terms)
    copy.line = op.line
    return copy
