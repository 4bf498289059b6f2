"""Operators that read, write or select at positions that come from data."""

from __future__ import annotations

import math
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.loops import with_extent
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import Takes, translates
from tenloom.relax.frontend.onnx.values import rank_of, shape_of
from tenloom.topi.shapes import check_choice, refuse

_REDUCTIONS = {"none": "update", **{x: x for x in ("add", "mul", "max", "min", "mean")}}


def _reduction(node: Node) -> str:
    check_choice("its reduction", name := node.get("reduction", "none"), list(_REDUCTIONS))
    return _REDUCTIONS[name]


def _positions(node: Node, indices: Expr) -> Expr:
    """Indices whose last extent, which says how many axes they cover, is a constant."""
    (count,) = node.ints([shape_of(indices)[node.axis(indices, -1)]], "number of indexed axes")
    return with_extent(indices, -1, count)


@translates("GatherElements")
def _gather_elements(node: Node, x: Expr, indices: Expr) -> Expr:
    return R.gather_elements(x, indices, node.axis(x))


@translates("GatherND")
def _gather_nd(node: Node, x: Expr, indices: Expr) -> Expr:
    return R.gather_nd(x, _positions(node, indices), node.get("batch_dims", 0))


@translates("Scatter ScatterElements")
def _scatter_elements(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    return R.scatter_elements(x, indices, updates, node.axis(x), _reduction(node))


@translates("ScatterND")
def _scatter_nd(node: Node, x: Expr, indices: Expr, updates: Expr) -> Expr:
    return R.scatter_nd(x, _positions(node, indices), updates, _reduction(node))


@translates("TensorScatter", takes=Takes.BITS)
def _tensor_scatter(node: Node, cache: Expr, update: Expr, starts: Expr | None = None) -> Expr:
    check_choice("its mode", node["mode"], ["linear", "circular"])
    if not (axis := node.axis(cache)) or rank_of(update) != rank_of(cache):
        refuse("its update must have the cache's axes, and its axis cannot be that of the batch")
    batch, room = shape_of(cache)[0], shape_of(cache)[axis]
    places = R.expand_dims(R.arange(shape_of(update)[axis]), 0)
    places = places if starts is None else places + R.reshape(starts, [batch, 1])
    places = places % room if node["mode"] == "circular" else places
    # Indexing puts the axes of the index tensors first.
    order = [0, axis, *(n for n in range(1, rank_of(update)) if n != axis)]
    rows = R.expand_dims(R.arange(batch), 1)
    return R.index_put(cache, [rows, places], R.permute_dims(update, order), axes=[0, axis])


@translates("ReverseSequence")
def _reverse_sequence(node: Node, x: Expr, lengths: Expr) -> Expr:
    time, batch = node["time_axis"], node["batch_axis"]
    if {time, batch} != {0, 1} or rank_of(x) < 2:
        refuse("its time and its batch must be axes 0 and 1 of its input, in either order")
    places = [R.expand_dims(R.arange(shape_of(x)[n]), 1 - n) for n in (0, 1)]
    lengths = R.expand_dims(lengths, time)
    places[time] = R.where(places[time] < lengths, lengths - 1 - places[time], places[time])
    return R.index_tensor(x, places)


@translates("NonZero")
def _nonzero(node: Node, x: Expr) -> Expr:
    return R.nonzero(x)


@translates("Compress")
def _compress(node: Node, x: Expr, condition: Expr) -> Expr:
    if rank_of(condition) != 1:
        refuse(f"its condition must have one axis, but has {rank_of(condition)}")
    axis = None if node["axis"] is None else node.axis(x)
    return R.take(x, R.flatten(R.nonzero(condition)), axis)


@translates("Unique")
def _unique(node: Node, x: Expr) -> tuple[Expr, ...]:
    axis = None if node["axis"] is None else node.axis(x)
    return tuple(node.builder.emit(R.unique(x, bool(node["sorted"]), True, True, True, axis)))


@translates("TopK")
def _top_k(node: Node, x: Expr, count: Expr | None = None) -> tuple[Expr, ...]:
    node.ignore("sorted")  # Where the order is free, sorted is one that will do.
    if len(sizes := [node["k"]] if count is None else node.sizes(count)) != 1:
        refuse(f"its K must be one number, but has {len(sizes)}")
    is_largest = bool(node.get("largest", 1))
    return tuple(node.builder.emit(R.topk(x, sizes[0], node.axis(x), largest=is_largest)))


@translates("NonMaxSuppression")
def _non_max_suppression(node: Node, boxes: Expr, scores: Expr, *given: Any) -> Expr:
    limits: list[Any] = [0, 0.0, math.nan]
    for n, limit in enumerate(given):
        limits[n] = limits[n] if limit is None else R.reshape(limit, ())
    most, overlap, least = limits
    return R.non_max_suppression(
        boxes, scores, most, overlap, least, bool(node["center_point_box"])
    )
