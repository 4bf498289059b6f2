"""Operators that sort, search, or select by order. Ties keep their order, and NaN is greatest."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr, Tuple, as_value, const
from tenloom.relax.op.base import operator
from tenloom.relax.op.indexing import after, index_tensor, nonzero, sized_by
from tenloom.relax.op.shapes import flatten, narrow, stack, take
from tenloom.relax.struct_info import Shape
from tenloom.tensor.tensor import Tensor
from tenloom.topi.shapes import as_axis, spliced, tidy, volume
from tenloom.topi.sorting import exactly_topk


@operator("sort")
def sort(x: Tensor, axis: int = -1, descending: bool = False) -> Any:
    """`x` in order along an axis."""
    return topi.sort(x, axis, not descending)


@operator("argsort")
def argsort(data: Tensor, axis: int = -1, descending: bool = False, dtype: str = "int64") -> Any:
    """The positions that put `data` in order along an axis."""
    return topi.argsort(data, None, axis, not descending, dtype)


@operator("topk")
def topk(
    data: Tensor,
    k: Any = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int64",
) -> Any:
    """The `k` first "values" in order, their "indices", or "both". `k` may be a size."""
    return exactly_topk(data, k, axis, ret_type, not largest, dtype)


def _rows(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return [[(0, n), (1, n)] for n in range(len(shapes[0]) - 1)]


@operator("searchsorted", "sorted_sequence values", _rows, promotes=True)
def searchsorted(
    sorted_sequence: Tensor, values: Tensor, right: bool = False, out_dtype: str = "int64"
) -> Any:
    """Where each value would go in a sorted row: before its equals, or with `right` after them."""
    return topi.searchsorted(sorted_sequence, values, right, out_dtype)


def bucketize(
    input_tensor: Any, boundaries: Any, out_int32: bool = False, right: bool = False
) -> Expr:
    """The bucket of each element, between sorted `boundaries`."""
    return searchsorted(boundaries, input_tensor, right, "int32" if out_int32 else "int64")


@operator("group_slices")
def group_slices(x: Tensor, axis: int, sorted: bool = True) -> Any:
    """`topi.unique` of the slices along an axis. Its results have room for every slice."""
    at = as_axis(axis, x)
    slices = topi.transpose(x, [at, *spliced(range(x.ndim), at)])
    return topi.unique(topi.reshape(slices, [x.shape[at], tidy(volume(slices.shape[1:]))]), sorted)


def unique(
    x: Any,
    sorted: bool = True,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Expr:
    """The distinct elements, or slices along an axis: sorted, or in the order that they come in.

    Their number is a new size. If asked, the result is a tuple that also has where each first
    comes, which of them each element of the flat `x` is, and how often each comes.
    """
    x = flatten(x) if axis is None else as_value(x)
    total, first, inverse, counts = group_slices(x, axis or 0, sorted)
    definition, count = sized_by(total, first)
    first, counts = (after(definition, narrow(part, 0, 0, count)) for part in (first, counts))
    wanted = zip(
        (first, inverse, counts), (return_index, return_inverse, return_counts), strict=True
    )
    values, more = take(x, first, axis or 0), [part for part, is_wanted in wanted if is_wanted]
    return Tuple([values, *more]) if more else values


def _boxes(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return [[(0, 0), (1, 0)], [(0, 1), (1, 2)], [4, (0, 2)]]


@operator("kept_boxes", "boxes scores max_boxes iou_threshold score_threshold", _boxes, alike=None)
def kept_boxes(
    boxes: Tensor,
    scores: Tensor,
    max_boxes: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    center_point_box: bool = False,
) -> Any:
    """`topi.non_max_suppression`, whose result has room for every box."""
    limits = max_boxes, iou_threshold, score_threshold
    return topi.non_max_suppression(boxes, scores, *limits, center_point_box)


def non_max_suppression(
    boxes: Any,
    scores: Any,
    max_boxes: Any,
    iou_threshold: Any,
    score_threshold: Any = math.nan,
    center_point_box: bool = False,
) -> Expr:
    """A row (image, class, box) for each of the `kept_boxes`. Their number is a new size."""
    thresholds = (
        const(x, "float32") if isinstance(x, int) else x for x in (iou_threshold, score_threshold)
    )
    kept = kept_boxes(boxes, scores, max_boxes, *thresholds, center_point_box)
    found = nonzero(kept >= 0)
    places = [take(found, n, 0) for n in range(3)]
    return stack([*places[:2], index_tensor(kept, places)], axis=1)
