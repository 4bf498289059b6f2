"""ONNX's broadcasting, in which a symbolic size that is 1 at the call stretches too.

The graph's operators stretch only the constant 1, and require all other sizes to be equal. That
keeps their indices plain, so a size is tested at the call only where it can matter.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Expr, ShapeExpr
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.values import dtype_of
from tenloom.relax.sizes import are_equal, size
from tenloom.relax.struct_info import Shape, ShapeStructInfo, TensorStructInfo
from tenloom.topi.shapes import refuse

_ONE = size(1)


def broadcast(node: Node, *tensors: Expr, skip: int = 0) -> list[Expr]:
    """Tensors whose axes, but for the last `skip`, are of equal sizes or the constant 1."""
    shapes = [x.struct_info.shape for x in tensors]
    joined = joined_shape(node, *(shape[: max(len(shape) - skip, 0)] for shape in shapes))
    return [
        fitted(node, x, [*joined, *shape[max(len(shape) - skip, 0) :]])
        for x, shape in zip(tensors, shapes, strict=True)
    ]


def joined_shape(node: Node, *shapes: Sequence[Any]) -> list[tir.Expr]:
    """The shape that some shapes broadcast to."""
    rank = max(map(len, shapes))
    padded = [Shape([*[1] * (rank - len(shape)), *shape]) for shape in shapes]
    joined = [reduce(partial(_joined, node), extents) for extents in zip(*padded, strict=True)]
    for shape in padded:
        for own, whole in zip(shape, joined, strict=True):
            if are_equal(own, whole) is False and are_equal(own, _ONE) is False:
                refuse(f"the shapes {' and '.join(f'{Shape(x)}' for x in shapes)} do not broadcast")
    return joined


def fitted(node: Node, x: Expr, shape: Sequence[Any]) -> Expr:
    """`x` with the last sizes of `shape`, wherever its own is not the constant 1."""
    own = x.struct_info.shape
    if len(own) > len(shape):
        refuse(f"the shape {own} does not broadcast to {Shape(shape)}")
    pairs = list(zip(own, Shape(shape[len(shape) - len(own) :]), strict=True))
    wanted = [old if old is _ONE else new for old, new in pairs]
    if all(old is new for old, new in zip(own, wanted, strict=True)):
        return x
    kept = [old if _may_stretch(node, old, new) else new for old, new in pairs]
    if any(old is not new for old, new in zip(own, kept, strict=True)):
        x = node.builder.match_cast(x, TensorStructInfo(kept, dtype_of(x)))
    if all(old is new for old, new in zip(kept, wanted, strict=True)):
        return x
    check_stretches(node, kept, wanted)
    return R.stretch(x, wanted)


def check_stretches(node: Node, own: Sequence[Any], whole: Sequence[Any]) -> None:
    """Have the call check that each size of `own` is 1, or that of `whole`."""
    pairs = zip(Shape(own), Shape(whole), strict=True)
    stretched = Shape([ops.select(ops.equal(old, 1), new, old) for old, new in pairs])
    if not all(map(are_equal, stretched, Shape(whole))):
        node.builder.match_cast(ShapeExpr(stretched), ShapeStructInfo(whole))


def _joined(node: Node, a: tir.Expr, b: tir.Expr) -> tir.Expr:
    if a is b or b is _ONE:
        return a
    match _may_stretch(node, a, b), _may_stretch(node, b, a):
        case True, False:
            return b
        case False, True:
            return a
        case False, False:  # They must be equal, and the plainer one serves later proofs best.
            return b if not b.free_vars or b is _uncapped(a) else a
    members, known = _members(node, a) | _members(node, b), node.scope.importer.broadcasts
    either = size(ops.select(ops.equal(a, 1), b, a))
    either = next((x for x in known if known[x] == members), either)
    known[either] = members
    return either


def _may_stretch(node: Node, a: tir.Expr, b: tir.Expr) -> bool:
    """Whether `a` can be 1 while `b` is not."""
    if a is _ONE:
        return True
    if are_equal(a, _ONE) is False or are_equal(_uncapped(a), _uncapped(b)):
        return False
    return not _members(node, b) <= _members(node, a)


def _members(node: Node, extent: tir.Expr) -> frozenset[tir.Expr]:
    """The sizes that met in a broadcast to give `extent`. If it is 1, so are they all."""
    return node.scope.importer.broadcasts.get(extent, frozenset([extent]))


def _uncapped(extent: tir.Expr) -> tir.Expr:
    """`n` for the `min(n, 512)` of a slice of a table, which is 1 exactly when `n` is."""
    match extent:
        case tir.Min(inner, tir.IntImm(_, cap)) | tir.Min(tir.IntImm(_, cap), inner) if cap > 1:
            return size(inner)
    return extent
