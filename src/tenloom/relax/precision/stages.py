"""The definitions that take the place of a product or a lookup, once its weights are narrow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir.dtype import FLOAT32, INT32
from tenloom.ir.expr import ZERO, Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.relax.precision.formats import Format
from tenloom.relax.precision.uses import Linear, Lookup
from tenloom.relax.precision.weights import Weights
from tenloom.tensor.axis import IterVar, reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import converted, plain_sum
from tenloom.topi.transform import transpose


def left_operand(x: Tensor, along: int, form: Format) -> Any:
    """Activations as the product reads them, with the terms last, after any axis of groups."""
    if along != x.ndim - 1:
        x = transpose(x, [*(n for n in range(x.ndim) if n != along), along])
    if not same_size(x.shape[-1], depth := form.grouping.depth):
        whole, shape = x, (*x.shape[:-1], x.shape[-1] // depth, depth)
        x = compute(shape, lambda *at: whole(*at[:-2], at[-2] * depth + at[-1]), f"{x.name}_groups")
    return converted(x, form.left) if form.bits == 16 else form.activations.quantize(x)


def product(use: Linear, left: Tensor, weights: Weights) -> Any:
    """In integers, each group of each tap has a sum of its own, which the two scales multiply.

    parts[i, j, g] = sum(left[i, g, k] * codes[j, g, k]) - zero[j, g] * sum(left[i, g, k])
    result[i, j] = sum(parts[i, j, g] * left_scale[i, g] * scale[j, g])
    """
    op, form, codes = use.op, weights.form, weights.codes()
    taps, tap_extents = use.axes[use.batch + 1 : -1], weights.shape[use.batch + 1 : -1]

    def rows(at: Sequence[Expr | IterVar]) -> tuple[list[Expr], list[Expr]]:
        """Both sides' indices but those of the terms, given the result's and the taps'."""
        values = _values([*op.axis, *taps], at)
        indices = [x for n, x in enumerate(use.left.indices) if n != use.along]
        if use.group is not None and use.extents[use.group] > 1:
            indices.append(as_index(use.group))
        return [substitute(x, values) for x in indices], [values[x.var] for x in use.axes[:-1]]

    if form.bits == 16:
        *window, k = (reduce_axis((0, x), "k") for x in (*tap_extents, form.grouping.depth))

        def total(*at: Expr) -> Any:
            i, j = rows([*at, *window])
            term = left(*i, k).astype(FLOAT32) * codes(*j, 0, k).astype(FLOAT32)
            return plain_sum(term, [*window, k])

        return converted(compute(op.shape, total, op.name), op.dtypes[0])

    activations, groups = form.activations, (*tap_extents, form.grouping.count)
    k = reduce_axis((0, form.grouping.size), "k")
    across = [reduce_axis((0, x), "group") if x > 1 else ZERO for x in groups]

    def part(*at: Expr) -> Any:
        (i, j), g = rows(at[:-1]), at[-1]
        term = left(*i, g, k).astype(INT32) * codes(*j, g, k).astype(INT32)
        if not activations.is_summed:
            return plain_sum(term, k)
        return plain_sum(term, k, init=weights.zero(*j, g) * activations.negated_sum(left, *i, g))

    parts = compute((*op.shape, *groups), part, f"{op.name}_parts")

    def scaled(*at: Expr) -> Any:
        (i, j), g = rows([*at, *across[:-1]]), as_index(across[-1])
        scale = activations.scale(left, *i, g) * weights.scale(*j, g)
        term = parts(*at, *across).astype(FLOAT32) * scale
        axes = [x for x in across if x is not ZERO]
        return plain_sum(term, axes) if axes else term

    return converted(compute(op.shape, scaled, op.name), op.dtypes[0])


def rows_of(use: Lookup, row: Expr, weights: Weights) -> Any:
    """Only the chosen rows are unpacked, and rotated back."""
    op, form, codes = use.op, weights.form, weights.codes()
    grouping = form.grouping

    def value(*at: Expr) -> Any:
        if form.bits == 16:
            return codes(*at).astype(FLOAT32)
        steps = codes(*at).astype(INT32) - weights.zero(*at[:-1])
        return steps.astype(FLOAT32) * weights.scale(*at[:-1])

    def chosen(*at: Expr) -> Any:
        return table(substitute(row, _values(op.axis[:-1], at[:-2])), *at[-2:])

    table = compute(codes.shape, value, codes.name)
    rows = grouping.rotated(compute((*op.shape[:-1], *codes.shape[1:]), chosen, op.name))

    def element(*at: Expr) -> Any:
        return rows(*at[:-1], at[-1] // grouping.size, at[-1] % grouping.size)

    return converted(compute(op.shape, element, f"{op.name}_rows"), op.dtypes[0])


def _values(axes: Sequence[IterVar], at: Sequence[Expr | IterVar]) -> dict[Var, Expr]:
    return {axis.var: as_index(x) for axis, x in zip(axes, at, strict=True)}
