"""The maximum or the mean of each window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import Reducer, extreme, max_
from tenloom.tensor.tensor import Tensor
from tenloom.topi import tag
from tenloom.topi.nn.padding import padded
from tenloom.topi.nn.utils import get_pad_tuple, layout_axes, reach, window_count
from tenloom.topi.reduction import average, sum_for_mean
from tenloom.topi.shapes import check_choice, check_tensors, one_each, steps, tidy, volume

# From the number of a spatial axis and a position along it in the result.
Window = Callable[[int, Expr], tuple[Any, Any, int]]  # The first element, the count, the step.
Divisor = Callable[[int, Expr], Any]


def _pooled(
    data: Tensor,
    axes: Sequence[int],
    counts: Sequence[Any],
    pool_type: str,
    window: Window,
    divisor: Divisor,
    maximum: Reducer = max_,
) -> Any:
    check_choice("the pool_type", pool_type, ("max", "avg"))
    shape = [dict(zip(axes, counts, strict=True)).get(n, x) for n, x in enumerate(data.shape)]

    def pooled(*indices: Expr) -> Any:
        at, taps = list(indices), []
        for n, axis in enumerate(axes):
            first, count, step = window(n, indices[axis])
            taps.append(reduce_axis((0, count), f"rv{n}"))
            at[axis] = first + taps[-1] * step
        return (maximum if pool_type == "max" else sum_for_mean)(data(*at), taps)

    if pool_type == "max":
        return compute(shape, pooled, "pool_max", "pool_max")
    total = compute(shape, pooled, "pool_sum", "pool_sum")

    def mean(*indices: Expr) -> Expr:
        count = volume(divisor(n, indices[axis]) for n, axis in enumerate(axes))
        return average(total(*indices), count, data.dtype)

    return compute(shape, mean, "pool_avg", tag.ELEMWISE)


def sliding(
    letters: str, maximum: Reducer = max_, must_start_inside: bool = True
) -> Callable[..., Any]:
    """The pooling of some axes. A window that overhangs `must_start_inside`, as in PyTorch."""
    rank = len(letters)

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
        """The "max" or the "avg" of each window. `ceil_mode` keeps one that overhangs the end."""
        check_tensors(pool.__name__, data)
        axes = layout_axes(layout, letters, data)
        sizes, strides = steps(kernel, rank, "the kernel"), steps(stride, rank, "the stride")
        gaps = steps(dilation, rank, "the dilation")
        spans = list(map(reach, sizes, gaps))
        pads = get_pad_tuple(padding, spans)
        before, after = pads[:rank], pads[rank:]
        overhang = [step - 1 if ceil_mode else 0 for step in strides]
        beyond = [
            tidy(ops.maximum(ops.minimum(x + y, span - 1), x) if must_start_inside else x + y)
            for x, y, span in zip(after, overhang, spans, strict=True)
        ]
        counts = [
            window_count(data, axis, before[n] + beyond[n], spans[n], strides[n])
            for n, axis in enumerate(axes)
        ]

        def divisor(n: int, position: Expr) -> Any:
            """How many of a window's taps fall on what counts."""
            skipped = (0, beyond[n] - after[n]) if count_include_pad else (before[n], beyond[n])
            if skipped == (0, 0):
                return sizes[n]
            stop = data.shape[axes[n]] + before[n] + beyond[n] - skipped[1]
            low, high = (
                ops.ceildiv(x - position * strides[n], gaps[n]) for x in (skipped[0], stop)
            )
            return ops.maximum(ops.minimum(high, sizes[n]) - ops.maximum(low, 0), 1)

        filler = extreme(data.dtype, -1) if pool_type == "max" else 0
        image = padded(data, axes, [*before, *beyond], filler)
        return _pooled(
            image,
            axes,
            counts,
            pool_type,
            lambda n, i: (i * strides[n], sizes[n], gaps[n]),
            divisor,
            maximum,
        )

    pool.__name__ = pool.__qualname__ = f"pool{rank}d"
    return pool


pool1d, pool2d, pool3d = map(sliding, ("W", "HW", "DHW"))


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
    check_tensors("adaptive_pool", data)
    axes = layout_axes(layout, letters, data)
    counts = one_each(output_size, len(axes), "the output_size")

    def window(n: int, position: Expr) -> tuple[Any, Any, int]:
        extent, count = as_index(data.shape[axes[n]]), counts[n]
        if same_size(extent % count, 0):
            return position * tidy(extent // count), tidy(extent // count), 1
        first = position * extent // count
        return first, ops.ceildiv((position + 1) * extent, count) - first, 1

    return _pooled(data, axes, counts, pool_type, window, lambda n, i: window(n, i)[1], maximum)


def global_pool(data: Tensor, pool_type: str, layout: str = "NCHW") -> Any:
    """The "max" or the "avg" of each whole image, which keeps its axes with extent 1."""
    return adaptive_pool(data, 1, pool_type, layout)
