"""The maximum, the sum or the mean of each window."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics.math import isnan
from tenloom.tensor.axis import IterVar, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import Reducer, extreme, max_, min_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.dtypes import converted, is_symbolic_integer, total_type
from tenloom.topi.nn.padding import padded
from tenloom.topi.nn.utils import SPACES, get_pad_tuple, reach, window_count
from tenloom.topi.reduction import average, sum_for_mean
from tenloom.topi.shapes import (
    as_int,
    check_choice,
    check_tensors,
    layout_axes,
    one_each,
    ravel,
    steps,
    tidy,
    volume,
)


@dataclass(frozen=True)
class Windows:
    """The `count` windows along one axis, once that has the padding `before` and `beyond` it.

    `first` and `size` take a window's number. Of what lies beyond, only `after` was asked for.
    """

    count: Any
    first: Callable[[Expr], Any]
    size: Callable[[Expr], Any]
    dilation: int = 1
    before: Any = 0
    after: Any = 0
    beyond: Any = 0

    def divisor(self, number: Expr, extent: Expr, count_include_pad: bool) -> Any:
        """How many of a window's taps fall on what counts."""
        size, skipped = self.size(number), (self.before, self.beyond)
        if count_include_pad:
            skipped = 0, tidy(self.beyond - self.after)
        if skipped == (0, 0):
            return size
        ends = skipped[0], extent + self.before + self.beyond - skipped[1]
        low, high = (ops.ceildiv(x - self.first(number), self.dilation) for x in ends)
        return ops.maximum(ops.minimum(high, size) - ops.maximum(low, 0), 1)


def sliding_windows(
    data: Tensor,
    axes: Sequence[int],
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    ceil_mode: bool,
    must_start_inside: bool = True,
) -> dict[int, Windows]:
    """Windows of one size, a `stride` apart, by axis."""
    rank = len(axes)
    sizes = [
        x if is_symbolic_integer(x) else as_int(x, "the kernel", least=1)
        for x in one_each(kernel, rank, "the kernel")
    ]
    strides, gaps = steps(stride, rank, "the stride"), steps(dilation, rank, "the dilation")
    spans = list(map(reach, sizes, gaps))
    pads = get_pad_tuple(padding, spans)

    def along(n: int) -> Windows:
        before, after = pads[n], pads[rank + n]
        beyond = after + strides[n] - 1 if ceil_mode else after
        if ceil_mode and must_start_inside:
            beyond = ops.maximum(ops.minimum(beyond, spans[n] - 1), after)
        count = window_count(data, axes[n], before + beyond, spans[n], strides[n])
        taps, inside = sizes[n], tidy(data.shape[axes[n]] + before + after)
        if isinstance(inside, int) and isinstance(spans[n], int) and 0 < inside < spans[n]:
            # The only window overhangs, perhaps by far, and what it finds there never counts.
            taps, beyond = -(-inside // gaps[n]), after
        first, size = (lambda i: i * strides[n]), (lambda _: taps)
        return Windows(count, first, size, gaps[n], before, after, tidy(beyond))

    return {axis: along(n) for n, axis in enumerate(axes)}


def adaptive_windows(data: Tensor, axes: Sequence[int], output_size: Any) -> dict[int, Windows]:
    """Windows that cover each axis evenly in so many steps, by axis."""

    def along(extent: Expr, count: Any) -> Windows:
        if same_size(extent % count, 0):
            size = tidy(extent // count)
            return Windows(count, lambda i: i * size, lambda _: size)

        def first(i: Expr) -> Any:
            return i * extent // count

        return Windows(count, first, lambda i: ops.ceildiv((i + 1) * extent, count) - first(i))

    counts = zip(axes, one_each(output_size, len(axes), "the output_size"), strict=True)
    return {axis: along(as_index(data.shape[axis]), count) for axis, count in counts}


def _over_windows(
    data: Tensor,
    windows: Mapping[int, Windows],
    reduction: Callable[[Sequence[Expr], list[Expr], list[IterVar]], Any],
    name: str,
) -> Any:
    """`reduction(the result's indices, an element's in the padded image, the taps)`."""

    def body(*indices: Expr) -> Any:
        at, taps = list(indices), []
        for n, (axis, window) in enumerate(windows.items()):
            taps.append(reduce_axis((0, window.size(indices[axis])), f"rv{n}"))
            at[axis] = window.first(indices[axis]) + taps[-1] * window.dilation
        return reduction(indices, at, taps)

    shape = [windows[n].count if n in windows else x for n, x in enumerate(data.shape)]
    return compute(shape, body, name, name)


def _pooled(
    data: Tensor,
    windows: Mapping[int, Windows],
    pool_type: str,
    maximum: Reducer = max_,
    count_include_pad: bool = True,
) -> Any:
    check_choice("the pool_type", pool_type, ("max", "avg", "sum"))
    pads = [x.before for x in windows.values()] + [x.beyond for x in windows.values()]
    if pool_type == "max":
        image = padded(data, list(windows), pads, extreme(data.dtype, -1))
        return _over_windows(data, windows, lambda _, at, k: maximum(image(*at), k), "pool_max")
    image = padded(data, list(windows), pads)
    total = _over_windows(data, windows, lambda _, at, k: sum_for_mean(image(*at), k), "pool_sum")
    if pool_type == "sum":
        return converted(total, total_type(data.dtype))

    def mean(*i: Expr) -> Expr:
        counts = (x.divisor(i[n], data.shape[n], count_include_pad) for n, x in windows.items())
        return average(total(*i), volume(counts), data.dtype)

    return compute(total.shape, mean, "pool_avg", tag.ELEMWISE)


def positions_of_maxima(data: Tensor, windows: Mapping[int, Windows]) -> Any:
    """Where each window's maximum is among the pooled axes, in row-major order, as int64.

    As in PyTorch, the last NaN wins, and then the first of a tie.
    """
    best = _pooled(data, windows, "max")
    extents = [data.shape[axis] for axis in windows]

    def least_rank(i: Sequence[Expr], at: list[Expr], taps: list[IterVar]) -> Any:
        at = [x - windows[n].before if n in windows else x for n, x in enumerate(at)]
        position = ravel([at[axis] for axis in windows], extents).astype(INT64)
        rank = ops.select(ops.equal(data(*at), best(*i)), position, extreme(INT64, 1))
        if data.dtype.is_float:  # Complements come before all positions, and the last one first.
            rank = ops.select(isnan(data(*at)), ~position, rank)
        is_inside = ops.all_of(*(x for n in windows for x in (at[n] >= 0, at[n] < data.shape[n])))
        return min_(ops.select(is_inside, rank, extreme(INT64, 1)), taps)

    ranks = _over_windows(data, windows, least_rank, "pool_rank")
    return broadcast(lambda x: ops.maximum(x, ~x), [ranks], "pool_position")


def sliding(
    letters: str, maximum: Reducer = max_, must_start_inside: bool = True
) -> Callable[..., Any]:
    """The pooling of some axes. A window that overhangs `must_start_inside`, as in PyTorch."""

    def pool(
        data: Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = f"NC{letters}",
        count_include_pad: bool = True,
    ) -> Any:
        """The "max", "sum" or "avg" of each window. `ceil_mode` keeps one that overhangs."""
        check_tensors(pool.__name__, data)
        axes = layout_axes(layout, letters, data)
        settings = kernel, stride, dilation, padding, ceil_mode, must_start_inside
        windows = sliding_windows(data, axes, *settings)
        return _pooled(data, windows, pool_type, maximum, count_include_pad)

    pool.__name__ = pool.__qualname__ = f"pool{len(letters)}d"
    return pool


pool1d, pool2d, pool3d = map(sliding, SPACES)


def adaptive_pool(data: Tensor, output_size: Any, pool_type: str, layout: str = "NCHW") -> Any:
    """Pooling with windows that cover the image evenly in `output_size` steps."""
    return adaptive(data, output_size, pool_type, layout, "HW")


def adaptive(
    data: Tensor,
    output_size: Any,
    pool_type: str,
    layout: str,
    letters: str,
    maximum: Reducer = max_,
) -> Any:
    """`adaptive_pool` of the axes that have some `letters` in the layout."""
    check_tensors("adaptive_pool", data)
    windows = adaptive_windows(data, layout_axes(layout, letters, data), output_size)
    return _pooled(data, windows, pool_type, maximum)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    """The "max" or the "avg" of each whole image, which keeps its axes with extent 1."""
    return adaptive_pool(data, 1, pool_type, layout)
