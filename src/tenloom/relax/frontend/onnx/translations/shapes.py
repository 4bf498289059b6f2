"""Operators that read a shape, or give the same elements another one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import check_stretches, fitted, joined_shape
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import (
    Value,
    is_known,
    known_tensor,
    objects,
    rank_of,
    shape_of,
)
from tenloom.relax.op.base import attribute
from tenloom.relax.sizes import product
from tenloom.topi.shapes import quotient, refuse


@translates("Identity", takes=Takes.ANYTHING)
def _identity(node: Node, x: Value) -> Value:
    return x


@translates("Shape", takes=Takes.ANYTHING)
def _shape(node: Node, x: Expr) -> Expr:
    node.scope.importer.extents.update(shape_of(x))
    return known_tensor(objects(shape_of(x)[node["start"] : node["end"]]), "int64")


@translates("Size", takes=Takes.ANYTHING)
def _size(node: Node, x: Expr) -> Expr:
    return known_tensor(objects([product(shape_of(x))]).reshape(()), "int64")


def reshaped(x: Expr, shape: Sequence[Any]) -> Expr:
    """`R.reshape`, with a 0 for an empty axis and nothing else."""
    old, new = shape_of(x), list(attribute(list(shape)))
    if (0 in old) != (0 in new) and -1 not in new:  # The call checks that both are empty.
        x = R.match_cast(R.flatten(x), x.struct_info.shaped([product(new)]))
    return x if old == new else R.reshape(x, new)


def as_matrix(x: Expr, axis: int) -> Expr:
    """The axes before `axis` as rows, and the others as columns."""
    shape = shape_of(x)
    return reshaped(x, [product(shape[:axis]), product(shape[axis:])])


@translates("Reshape", since=5, takes=Takes.BITS)
def _reshape(node: Node, x: Expr, shape: Expr) -> Expr:
    old, copies_zeros = shape_of(x), not node["allowzero"]
    if not is_known(shape):
        return reshaped(x, _computed_shape(node, old, shape, copies_zeros))
    new = node.sizes(shape)
    for n, extent in enumerate(new):
        if isinstance(extent, tir.Expr) and node.may_be_negative(extent):
            new[n] = _unless_rest(extent, old, new[:n] + new[n + 1 :])
    if copies_zeros and 0 in new[len(old) :]:
        refuse(f"the 0 in the new shape {tuple(new)} is past the axes of its input")
    return reshaped(
        x, [old[n] if copies_zeros and size == 0 else size for n, size in enumerate(new)]
    )


def _unless_rest(extent: Any, old: Sequence[Any], others: Sequence[Any]) -> Any:
    """A symbolic extent, or what the others leave if it is -1 at the call."""
    if {-1, 0}.intersection(others):
        return extent
    rest = quotient(product(old), ops.maximum(product(others), 1))
    return ops.select(ops.equal(extent, -1), rest, extent)


def _computed_shape(node: Node, old: Sequence[Any], shape: Expr, copies_zeros: bool) -> list[Any]:
    """The sizes that a tensor asks for. Kernels work out its 0s and its -1, so they are plain."""
    asked = node.known_sizes(shape)
    if copies_zeros:
        padded = [*old, *[0] * len(asked)][: len(asked)]
        shape = R.where(R.equal(shape, 0), known_tensor(objects(padded), "int64"), shape)
        asked = [padded[n] if extent == 0 else extent for n, extent in enumerate(asked)]
    is_rest = R.equal(shape, -1)
    others = R.maximum(R.prod(R.where(is_rest, 1, shape)), 1)
    count = known_tensor(objects([product(old)]), "int64")
    computed = node.sizes(R.where(is_rest, R.floor_divide(count, others), shape))
    return [b if a is None else a for a, b in zip(asked, computed, strict=True)]


@translates("Flatten", takes=Takes.BITS)
def _flatten(node: Node, x: Expr) -> Expr:
    return as_matrix(x, rank_of(x) if node["axis"] == rank_of(x) else node.axis(x))


@translates("Squeeze", takes=Takes.BITS)
def _squeeze(node: Node, x: Expr, axes: Any = None) -> Expr:
    if (axes := node.get("axes", axes)) is None:
        axes = [n for n, extent in enumerate(node.ints(shape_of(x), "rank")) if extent == 1]
    return R.squeeze(x, node.ints(axes, "axes"))


@translates("Unsqueeze", takes=Takes.BITS)
def _unsqueeze(node: Node, x: Expr, axes: Any = None) -> Expr:
    return R.expand_dims(x, node.ints(node.get("axes", axes), "axes"))


@translates("Transpose", takes=Takes.BITS)
def _transpose(node: Node, x: Expr) -> Expr:
    return R.permute_dims(x, node["perm"])


@translates("Expand", takes=Takes.BITS)
def _expand(node: Node, x: Expr, shape: Expr) -> Expr:
    asked = node.sizes(shape)
    whole = joined_shape(node, shape_of(x), asked)
    check_stretches(node, asked, whole[len(whole) - len(asked) :])
    x = fitted(node, x, whole)
    return x if shape_of(x) == whole else R.broadcast_to(x, whole)


@translates("Tile", since=6, takes=Takes.BITS)
def _tile(node: Node, x: Expr, repeats: Expr) -> Expr:
    if len(counts := node.sizes(repeats)) != rank_of(x):
        refuse(f"it has {len(counts)} repeats for {rank_of(x)} axes")
    return R.tile(x, counts)


@translates("Concat", since=4, takes=Takes.BITS)
def _concat(node: Node, *parts: Expr) -> Expr:
    axis = node.axis(parts[0])
    filled = [x for x in parts if shape_of(x)[axis : axis + 1] != [0]] or parts[:1]
    return filled[0] if len(filled) == 1 else R.concat(filled, axis)
