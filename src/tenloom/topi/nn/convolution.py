"""Convolutions, all of them cases of `conv`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.ir.expr import Expr
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import Accumulation, converted
from tenloom.topi.nn.padding import padded
from tenloom.topi.nn.utils import get_pad_tuple, reach, window_count
from tenloom.topi.shapes import (
    check_choice,
    check_extents,
    check_tensors,
    described,
    layout_axes,
    quotient,
    refuse,
    spliced,
    steps,
    tidy,
)
from tenloom.topi.transform import rearranged, reshape

_AXIS_NAMES = {"N": "nn", "G": "gg", "C": "ff", "D": "zz", "H": "yy", "W": "xx"}


def conv(
    inp: Tensor,
    filt: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: Any,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Any:
    """Cross-correlation along one, two or three axes.

    A layout is an order of N, C and W, HW or DHW, and for the filter of O, I and the same.
    The filter's is by default OIHW for NCHW and the like, and otherwise HWIO and the like.
    """
    check_tensors("a convolution", inp, filt)
    letters = "".join(x for x in "DHW" if x in str(data_layout))
    if not 0 < len(letters) == inp.ndim - 2:
        refuse(f"the layout {data_layout!r} does not fit a convolution of {described(inp)}")
    check_tensors("a convolution", filt, rank=inp.ndim)
    _, channel, *space = layout_axes(data_layout, f"NC{letters}", inp)
    kernel_layout = kernel_layout or (f"OI{letters}" if channel == 1 else f"{letters}IO")
    outputs, inputs, *window = (
        filt.shape[n] for n in layout_axes(kernel_layout, f"OI{letters}", filt)
    )
    groups = tidy(groups)
    each = quotient(outputs, groups)
    if not (same_size(inputs * groups, inp.shape[channel]) and same_size(each * groups, outputs)):
        refuse(
            f"cannot convolve {described(inp)} as {data_layout} "
            f"with {described(filt)} as {kernel_layout}",
            f"With groups={groups}, C must be groups * I, and O a multiple of groups.",
        )
    strides = steps(stride, len(space), "the stride")
    gaps = steps(dilation, len(space), "the dilation")
    spans = list(map(reach, window, gaps))
    pads = get_pad_tuple(padding, spans)
    image = padded(inp, space, pads)
    extents = {"N": inp.shape[data_layout.index("N")], "G": groups, "C": each}
    for n, letter in enumerate(letters):
        both = pads[n] + pads[n + len(space)]
        extents[letter] = window_count(inp, space[n], both, spans[n], strides[n])

    # The group is an axis of its own, so that no index is divided.
    group_axes = "C" if groups == 1 else "G" if each == 1 else "GC"
    layout = data_layout.replace("C", group_axes)
    summed = dict(zip(letters, window, strict=True))
    summed |= {} if inputs == 1 and groups != 1 else {"C": inputs}
    taps: dict[str, Any] = {
        x: reduce_axis((0, summed[x]), "rc" if x == "C" else f"r{_AXIS_NAMES[x][0]}")
        for x in data_layout
        if x in summed
    }
    sums = Accumulation.of([inp, filt], out_dtype)

    def body(*indices: Expr) -> Any:
        at: dict[str, Any] = {"G": 0, "C": 0, **dict(zip(layout, indices, strict=True))}
        in_filter = {**taps, "O": at["G"] * each + at["C"], "I": taps.get("C", 0)}
        in_image = {"N": at["N"], "C": at["G"] * inputs + in_filter["I"]}
        for letter, step, gap in zip(letters, strides, gaps, strict=True):
            in_image[letter] = at[letter] * step + taps[letter] * gap
        pixel = image(*(in_image[x] for x in data_layout))
        weight = filt(*(in_filter[x] for x in kernel_layout))
        return sums.total([pixel, weight], list(taps.values()))

    name = f"{'' if groups == 1 else 'group_'}conv{len(space)}d_{data_layout.lower()}"
    names = [_AXIS_NAMES[x] for x in layout]
    result = compute([extents[x] for x in layout], body, name, name, varargs_names=names)
    if group_axes == "GC":
        result = reshape(result, spliced(result.shape, channel, outputs, count=2))
    return converted(result, sums.result)


def conv1d(
    data: Tensor,
    kernel: Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Any:
    """`conv` along one axis."""
    check_tensors("conv1d", data, rank=3)
    layouts = data_layout, kernel_layout
    return conv(data, kernel, strides, padding, dilation, groups, *layouts, out_dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: object = None,
) -> Any:
    """`conv` along two axes, in one group."""
    check_tensors("conv2d", input, rank=4)
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _in_layouts(data_layout: str, kernel_layout: str) -> Callable[..., Any]:
    def convolve(
        Input: Tensor,
        Filter: Tensor,
        stride: Any,
        padding: Any,
        dilation: Any,
        out_dtype: object = None,
    ) -> Any:
        layouts = data_layout, kernel_layout
        return conv2d(Input, Filter, stride, padding, dilation, *layouts, out_dtype)

    convolve.__name__ = convolve.__qualname__ = f"conv2d_{data_layout.lower()}"
    convolve.__doc__ = f"`conv2d` of {data_layout} with {kernel_layout}."
    return convolve


conv2d_nchw = _in_layouts("NCHW", "OIHW")
conv2d_nhwc = _in_layouts("NHWC", "HWIO")
conv2d_hwcn = _in_layouts("HWCN", "HWIO")


def conv3d_ncdhw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int = 1,
    out_dtype: object = None,
) -> Any:
    """`conv` of NCDHW with OIDHW."""
    return conv(Input, Filter, stride, padding, dilation, groups, "NCDHW", "OIDHW", out_dtype)


def group_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: object = None,
) -> Any:
    """`conv` of NCHW with OIHW. Each group of outputs sees its own group of inputs."""
    return conv(Input, Filter, stride, padding, dilation, groups, "NCHW", "OIHW", out_dtype)


def group_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    out_dtype: object = None,
) -> Any:
    """`conv` of NHWC with HWIO. Each group of outputs sees its own group of inputs."""
    return conv(Input, Filter, stride, padding, dilation, groups, "NHWC", "HWIO", out_dtype)


def depthwise_conv2d_nchw(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: object = None,
) -> Any:
    """Each channel with filters of its own, which are (channel, multiplier, height, width)."""
    filters = _one_group_each(Input, 1, Filter, 0, 1)
    return conv(
        Input, filters, stride, padding, dilation, Input.shape[1], "NCHW", "OIHW", out_dtype
    )


def depthwise_conv2d_nhwc(
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: object = None,
) -> Any:
    """Each channel with filters of its own. In their layout O is the channel, I the multiplier."""
    check_choice("the kernel_layout of a depthwise convolution", kernel_layout, ("HWOI", "HWIO"))
    filters = _one_group_each(Input, 3, Filter, *map(kernel_layout.index, "OI"))
    layouts = "NHWC", kernel_layout
    return conv(Input, filters, stride, padding, dilation, Input.shape[3], *layouts, out_dtype)


def _one_group_each(data: Tensor, channel: int, filters: Tensor, own: int, copy: int) -> Any:
    """Depthwise filters, with the multiplier's axis `copy` merged into the channel's."""
    check_tensors("a depthwise convolution", data, filters, rank=4)
    check_extents("a depthwise convolution", data, channel, filters, own)
    multiplier = filters.shape[copy]
    if multiplier == 1:
        return filters
    shape = spliced(spliced(filters.shape, own, filters.shape[own] * multiplier), copy, 1)
    return rearranged(
        filters,
        shape,
        lambda i: spliced(spliced(i, own, i[own] // multiplier), copy, i[own] % multiplier),
        f"{filters.name}_grouped",
    )
