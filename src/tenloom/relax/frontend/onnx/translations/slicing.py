"""Operators that take some of a tensor's elements by position."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from tenloom.ir import ops
from tenloom.ir.index import INDEX_LIMIT
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import is_known, rank_of, shape_of
from tenloom.relax.op.base import attribute
from tenloom.relax.sizes import are_equal, size
from tenloom.topi.shapes import refuse, spliced


@translates("Gather", takes=Takes.BITS)
def _gather(node: Node, x: Expr, indices: Expr) -> Expr:
    axis = node.axis(x)
    extent = shape_of(x)[axis]
    if is_known(indices) and not rank_of(indices) and not is_known(x):
        (position,) = node.sizes(indices)
        if isinstance(position, int) and isinstance(extent, int) and -extent <= position < extent:
            position %= extent  # A slice fuses with anything, and a lookup does not.
            return R.squeeze(R.strided_slice(x, [axis], [position], [position + 1]), axis)
    return R.take(x, indices, axis)


@translates("Slice", takes=Takes.BITS)
def _slice(
    node: Node, x: Expr, starts: Any = None, ends: Any = None, axes: Any = None, steps: Any = None
) -> Expr:
    starts = node.sizes(node.get("starts", starts), signed=True)
    ends = node.sizes(node.get("ends", ends), signed=True)
    axes = node.get("axes", axes)
    axes = node.ints(range(len(starts)) if axes is None else axes, "axes")
    steps = node.ints([1] * len(starts) if steps is None else steps, "steps")
    if not len(starts) == len(ends) == len(axes) == len(steps):
        refuse("its starts, ends, axes and steps differ in length")
    for n, axis in enumerate(axes):
        extent = shape_of(x)[node.axis(x, axis)]
        # Unlike Python's, a backward slice that starts before the first element keeps that one.
        if steps[n] < 0 and not (isinstance(starts[n], int) and starts[n] >= -1):
            start = max(starts[n], -INDEX_LIMIT) if isinstance(starts[n], int) else starts[n]
            starts[n] = attribute(ops.maximum(size(0) + start, -extent))
    cuts = [
        span for span in zip(axes, starts, ends, steps, strict=True) if not _is_whole(*span[1:])
    ]
    return R.strided_slice(x, *zip(*cuts, strict=True)) if cuts else x


def _is_whole(start: Any, end: Any, step: int) -> bool:
    return (start, step) == (0, 1) and isinstance(end, int) and end >= INDEX_LIMIT


def cut(node: Node, x: Expr, lengths: Sequence[Any], axis: int) -> list[Expr]:
    """The parts of some lengths along an axis, which they must fill."""
    shape, cuts = shape_of(x), [*accumulate(lengths, initial=0)]
    if are_equal(cuts[-1], shape[axis]) is False or any(n == -1 for n in lengths):
        refuse(f"the lengths {list(lengths)} do not add up to the {shape[axis]} of axis {axis}")
    if not are_equal(cuts[-1], shape[axis]):
        x = node.builder.match_cast(x, x.struct_info.shaped(spliced(shape, axis, cuts[-1])))
    if all(isinstance(n, int) for n in cuts):  # These fold, where `x` is a shape.
        return [R.strided_slice(x, [axis], [start], [end]) for start, end in pairwise(cuts)]
    return list(node.builder.emit(R.split(x, cuts[1:-1], axis)))


@translates("Split", since=2, takes=Takes.BITS)
def _split(node: Node, x: Expr, lengths: Any = None) -> tuple[Expr, ...]:
    axis, count = node.axis(x), node.get("num_outputs", node.output_count)
    if (lengths := node.get("split", lengths)) is None:
        extent = shape_of(x)[axis]
        longest = extent // count if node.opset < 18 else (extent + count - 1) // count
        ends = [longest * n for n in range(count + 1)]
        if node.opset >= 18:
            ends = [*(ops.minimum(end, extent) for end in ends[:-1]), extent]
        lengths = attribute([end - start for start, end in pairwise(ends)])
    if len(lengths := node.sizes(lengths)) != node.output_count:
        refuse(f"it makes {len(lengths)} parts, but has {node.output_count} outputs")
    return tuple(cut(node, x, lengths, axis))


@translates("Trilu")
def _trilu(node: Node, x: Expr, k: Expr | None = None) -> Expr:
    if k is None or is_known(k):
        return (R.triu if node["upper"] else R.tril)(x, 0 if k is None else node.sizes(k)[0])
    rows, columns = shape_of(x)[node.axis(x, -2) :]
    diagonal = R.arange(columns) - R.expand_dims(R.arange(rows), 1)
    k = R.reshape(k, ())
    return R.where(diagonal >= k if node["upper"] else diagonal <= k, x, R.zeros_like(x))
