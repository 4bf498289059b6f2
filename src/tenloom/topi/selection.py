"""Operators that select a number of elements which only the data can tell.

A tensor's shape is known before it is computed, so each gives a result with room to spare. A graph
counts what was selected, and gives that part.
"""

from __future__ import annotations

from functools import reduce
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.numerics import math
from tenloom.tensor.compute import compute
from tenloom.tensor.extern import extern
from tenloom.tensor.handwritten.builder import BufferVar, IRBuilder
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import widened
from tenloom.topi.loops import counter, every_index
from tenloom.topi.shapes import check_extents, check_tensors, described, refuse
from tenloom.topi.sorting import StableOrder


def nonzero(data: Tensor, size: Any, fill_value: int = -1) -> Any:
    """The indices of the first `size` elements that are not zero, with a row for each axis.

    If there are fewer, the remaining columns hold `fill_value`.
    """
    check_tensors("nonzero", data)

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        out, found = ib.buffer_ptr(outs[0]), counter(ib, "found")
        with every_index(ib, data.shape) as i, ib.if_scope(found[0] < size):
            # The next element overwrites a zero's indices. A branch on data would be mispredicted.
            for axis, index in enumerate(i):
                out[axis, found[0]] = index.astype("int64")
            found[0] += data(*i).astype("bool").astype("int64")
        with ib.for_range(found[0], size) as spare:
            for axis in range(data.ndim):
                out[axis, spare] = ops.const(fill_value, "int64")
        return ib.get()

    return extern([(data.ndim, size)], [data], body, "T_nonzero", "int64")


def unique(rows: Tensor, is_sorted: bool = True) -> Any:
    """Group the equal rows of a matrix, in sorted order or in order of their first appearance.

    It gives the number of groups, the first row of each group, the group of each row, and the size
    of each group. Past the last group there are zeros. A NaN equals nothing.
    """
    check_tensors("unique", rows, rank=2)
    count = rows.shape[0]

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        total, first, groups, sizes = map(ib.buffer_ptr, outs)
        order, is_new = _sorted_rows(ib, rows)
        found = counter(ib, "found")
        with ib.for_range(0, count, kind="vectorize") as rank:
            first[rank] = sizes[rank] = ops.const(0, "int64")
        # No branch here depends on the data. The least row of a group is the first of its ranks.
        start = counter(ib, "start")
        with ib.for_range(0, count) as rank:
            found[0] += is_new[rank].astype("int64")
            start[0] += (rank - start[0]) * is_new[rank].astype("int64")
            group = ib.let("group", found[0] - 1)
            groups[order[rank]] = group if is_sorted else order[start[0]]
            if is_sorted:
                first[group], sizes[group] = order[start[0]], rank + 1 - start[0]
        if not is_sorted:
            # Until they are numbered, `groups` holds the first row that equals each.
            found[0] = ops.const(0, "int64")
            with ib.for_range(0, count, dtype="int64") as row:
                with ib.if_scope(ops.equal(groups[row], row)):
                    first[found[0]], groups[row] = row, found[0]
                    found[0] += 1
                with ib.else_scope():
                    groups[row] = groups[groups[row]]
                sizes[groups[row]] += 1
        total[()] = found[0]
        return ib.get()

    return extern([(), (count,), (count,), (count,)], [rows], body, "T_unique", "int64")


def _sorted_rows(ib: IRBuilder, rows: Tensor) -> tuple[BufferVar, BufferVar]:
    """For each rank, the row that has it, and whether that differs from the row before."""
    count, width = rows.shape
    order, is_new = ib.allocate("int64", [count], "order"), ib.allocate("bool", [count], "is_new")
    by_column = StableOrder(ib, rows.dtype, count)
    if width == 1:  # The keys tell what is equal, with no reads at random.
        by_column.sort(count, lambda row: rows(row, 0))
        with ib.for_range(0, count) as rank:
            order[rank] = by_column[rank]
            differs = ops.not_equal(by_column.key(rank), by_column.key(ops.maximum(rank - 1, 0)))
            is_new[rank] = ops.equal(rank, 0) | differs | by_column.is_nan(rank)
        return order, is_new

    moved = ib.allocate("int64", [count], "moved")
    with ib.for_range(0, count) as rank:
        order[rank] = rank.astype("int64")
    with ib.for_range(0, width) as column:
        by_column.sort(count, lambda rank: rows(order[rank], width - 1 - column))
        with ib.for_range(0, count) as rank:
            moved[rank] = order[by_column[rank]]
        with ib.for_range(0, count) as rank:
            order[rank] = moved[rank]
    with ib.for_range(0, count) as rank:
        row, before = ib.let("row", order[rank]), order[ops.maximum(rank - 1, 0)]
        is_new[rank] = ops.equal(rank, 0)
        with ib.for_range(0, width) as column:
            is_new[rank] |= ops.not_equal(rows(row, column), rows(before, column))
    return order, is_new


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    center_point_box: bool = False,
) -> Any:
    """For each image and class, the boxes that no better one overlaps: best first, and then -1s.

    `boxes` is (images, boxes, 4): two opposite corners, or a centre and a width and a height.
    `scores` and the result are (images, classes, boxes). The limits have no axes. A box is dropped
    if its intersection over union with one that is kept is above `iou_threshold`, or unless its
    score is above `score_threshold`. A threshold of NaN drops none.
    """
    check_tensors("non_max_suppression", boxes, scores, rank=3)
    check_tensors("non_max_suppression", max_boxes, iou_threshold, score_threshold, rank=0)
    check_extents("non_max_suppression", boxes, 0, scores, 0)
    check_extents("non_max_suppression", boxes, 1, scores, 2)
    if boxes.shape[2] != 4 or not (boxes.dtype.is_float and score_threshold.dtype.is_float):
        refuse(f"non_max_suppression needs floats, four to a box, but got {described(boxes)}")
    corners, count = _corners(boxes, center_point_box), boxes.shape[1]

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        out = ib.buffer_ptr(outs[0])
        with every_index(ib, scores.shape[:2], parallel=True) as [image, label]:
            passing, passed = ib.allocate("int64", [count], "passing"), counter(ib, "passed")
            with ib.for_range(0, count) as n:
                out[image, label, n] = ops.const(-1, "int64")
                is_good = scores(image, label, n) > score_threshold()
                with ib.if_scope(ops.any_of(is_good, math.isnan(score_threshold()))):
                    passing[passed[0]] = n.astype("int64")
                    passed[0] += 1
            order, candidates = StableOrder(ib, scores.dtype, count), ib.let("count", passed[0])
            order.sort(candidates, lambda n: scores(image, label, passing[n]), is_ascend=False)
            kept, found = ib.allocate(corners.dtype, (4, count), "kept"), counter(ib, "found")
            with ib.for_range(0, candidates) as rank, ib.if_scope(found[0] < max_boxes()):
                number, hits = ib.let("number", passing[order[rank]]), counter(ib, "hits")
                box = [ib.let("corner", corners(image, number, n)) for n in range(4)]
                with ib.for_range(0, ib.let("others", found[0])) as other:
                    overlap = _overlap(box, [kept[n, other] for n in range(4)])
                    hits[0] += (overlap > iou_threshold()).astype("int64")
                with ib.if_scope(ops.equal(hits[0], 0)):
                    for side, corner in enumerate(box):
                        kept[side, found[0]] = corner
                    out[image, label, found[0]] = number
                    found[0] += 1
        return ib.get()

    inputs = list(dict.fromkeys([corners, scores, max_boxes, iou_threshold, score_threshold]))
    return extern([scores.shape], inputs, body, "T_non_max_suppression", "int64")


def _corners(boxes: Tensor, has_centres: bool) -> Any:
    """Each box as its two least coordinates, and then its two greatest."""

    def corner(image: Expr, box: Expr, n: Expr) -> Expr:
        a, b = widened(boxes(image, box, n % 2)), widened(boxes(image, box, n % 2 + 2))
        a, b = (a - b / 2, a + b / 2) if has_centres else (a, b)
        return ops.select(n < 2, ops.minimum(a, b), ops.maximum(a, b))

    return compute(boxes.shape, corner, "corners")


def _overlap(a: list[Expr], b: list[Expr]) -> Any:
    """The intersection over the union of two boxes, which is NaN if both are empty."""
    sides = (ops.minimum(a[n + 2], b[n + 2]) - ops.maximum(a[n], b[n]) for n in range(2))
    shared = reduce(ops.multiply, (ops.maximum(side, 0) for side in sides))
    first, second = ((x[2] - x[0]) * (x[3] - x[1]) for x in (a, b))
    return shared / (first + second - shared)
