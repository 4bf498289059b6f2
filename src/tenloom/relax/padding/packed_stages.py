"""Definitions on packed tokens, and those that pack and unpack them.

A packed tensor has one row, whose positions are all the tokens that are kept. `sources` has the
place of each in the flattened batch, and `ranks` counts the kept tokens up to each place.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.relax.kernels.definitions import copied
from tenloom.relax.padding.tokens import Place, TokenAnalysis
from tenloom.tensor.compute import ComputeOp, compute, spatial_axis
from tenloom.tensor.tensor import Tensor, tensor_of


def packed(items: Sequence[Any], place: Place, row: Any, token: Any) -> list[Any]:
    """Indices or extents, with those of a packed tensor at the `place`."""
    changes = {place.batch: row, place.position: token}
    return [changes.get(n, item) for n, item in enumerate(items)]


def _dense_indices(place: Place, source: Expr, length: Expr) -> dict[int, Expr]:
    if place.batch in (None, place.position):
        return {place.position: source}
    assert place.batch is not None
    return {place.batch: ops.floordiv(source, length), place.position: ops.floormod(source, length)}


def pack(dense: Tensor, sources: Tensor, place: Place, length: Expr) -> Any:
    def element(*at: Expr) -> Expr:
        moved = _dense_indices(place, as_index(sources(0, at[place.position])), length)
        return dense(*(moved.get(n, index) for n, index in enumerate(at)))

    return compute(packed(dense.shape, place, 1, sources.shape[1]), element, "packed")


def unpack(
    values: Tensor,
    kept: Tensor,
    ranks: Tensor,
    shape: Sequence[Any],
    place: Place,
    analysis: TokenAnalysis,
) -> Any:
    """The dense tensor of that `shape`. A token that is not kept repeats its row's first that is.

    Zeros would not do: a division by a norm of 0 gives a NaN, which no mask clears. With no
    tokens at all, it holds ones.
    """
    count = as_index(values.shape[place.position])

    def element(*at: Expr) -> Expr:
        row, position = analysis.token_at(place, at)
        position = ops.select(kept(row, position), position, ZERO)
        rank = as_index(ranks(row * analysis.length + position))
        token = ops.minimum(rank - ops.select(kept(row, position), ONE, ZERO), count - 1)
        one = ops.const(1, values.dtype)
        return ops.select(count > 0, values(*packed(at, place, 0, token)), one)

    return compute(shape, element, "unpacked")


def cleared(dense: Tensor, mask: Tensor, places: Sequence[Place], analysis: TokenAnalysis) -> Any:
    """A result, with zeros wherever one of its tokens is padding."""

    def element(*at: Expr) -> Expr:
        are_real = (mask(*analysis.token_at(place, at)).astype("bool") for place in places)
        return ops.select(ops.all_of(*are_real), dense(*at), ops.const(0, dense.dtype))

    return compute(dense.shape, element, "cleared")


def packed_stage(
    op: ComputeOp,
    tensors: Mapping[Tensor, Tensor],
    places: Mapping[Tensor, Place],
    sources: Tensor,
    length: Expr,
) -> ComputeOp:
    """A copy that reads `tensors`. Those that have `places` are packed, as it is if it has one."""
    place = places.get(op.output(0))
    shape = packed(op.shape, place, ops.convert(1), sources.shape[1]) if place else op.shape
    axes = [spatial_axis(axis.name, extent) for axis, extent in zip(op.axis, shape, strict=True)]
    values: dict[Var, Expr] = {old.var: new.var for old, new in zip(op.axis, axes, strict=True)}
    token = as_index(axes[place.position]) if place else ZERO
    if place:
        dense = _dense_indices(place, as_index(sources(0, token)), length)
        values |= {op.axis[n].var: index for n, index in dense.items()}

    def moved(read: Read) -> Expr:
        source = tensor_of(read)
        at = packed(read.indices, places[source], ZERO, token) if source in places else read.indices
        return Read(tensors.get(source, source), tuple(at))

    return copied(op, axes, values, moved)
