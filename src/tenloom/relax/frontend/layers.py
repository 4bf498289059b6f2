"""What both importers' translations of layers share. Images have their channels first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.index import as_index
from tenloom.relax import op as R
from tenloom.relax.expr import Constant, Expr
from tenloom.relax.op.elementwise import converted
from tenloom.topi.dtypes import working_type
from tenloom.topi.nn.utils import SPACES
from tenloom.topi.shapes import refuse, tidy


def for_images(name: str, images: Expr) -> Callable[..., Any]:
    """The operator of `R.nn` for the rank of some images, by a name such as "conv{}d"."""
    if not 1 <= (rank := images.struct_info.ndim - 2) <= len(SPACES):
        refuse(f"it needs 1 to 3 spatial axes, but its input is {images.struct_info.shape}")
    found: Callable[..., Any] = getattr(R.nn, name.format(rank))
    return found


def spatial_axes(images: Expr) -> list[int]:
    """Those after the batch and the channels."""
    return list(range(2, images.struct_info.ndim))


def by_channel(values: Expr, images: Expr) -> Expr:
    """A row with a value for each channel, shaped to broadcast against some images."""
    return R.expand_dims(values, [axis - 1 for axis in spatial_axes(images)])


def convolved(name: str, x: Expr, weight: Expr, bias: Expr | None, **settings: Any) -> Any:
    """A convolution by its name in `for_images`, plus a bias. A 16-bit float is rounded once."""
    dtype = x.struct_info.dtype
    if bias is None:
        return for_images(name, x)(x, weight, **settings)
    work = working_type(dtype)
    total = for_images(name, x)(x, weight, **settings, out_dtype=None if work == dtype else work)
    return converted(total + by_channel(converted(bias, total.struct_info.dtype), x), dtype)


def same_padding(
    extents: Sequence[Any], spans: Sequence[Any], strides: Sequence[int], lower: bool = False
) -> list[Any]:
    """The padding that gives a window for each stride, with the larger half last unless `lower`."""
    before, after = [], []
    for extent, span, stride in zip(map(as_index, extents), spans, strides, strict=True):
        total = tidy((ops.ceildiv(extent, stride) - 1) * stride + span - extent)
        # A symbolic one is left negative where the last pixels go unread, so the count stays plain.
        total = max(total, 0) if isinstance(total, int) and not extent.free_vars else total
        before.append(tidy((ops.maximum(total, 0) + int(lower)) // 2))
        after.append(tidy(total - before[-1]))
    return before + after


def padded(x: Expr, widths: Sequence[Any], mode: str, value: Expr) -> Expr:
    """`R.nn.pad`, where the value of constant padding is a tensor with one element."""
    if mode != "constant":
        return R.nn.pad(x, widths, pad_mode=mode)
    if isinstance(value, Constant):
        return R.nn.pad(x, widths, value.data.memory.item())
    is_inside = R.nn.pad(R.ones_like(x, "bool"), widths, False)
    return R.where(is_inside, R.nn.pad(x, widths, 0), R.reshape(value, []))


def affine(x: Expr, axes: Sequence[int], gamma: Expr | None, beta: Expr | None) -> dict[str, Any]:
    """The arguments of a normalization for a scale and a shift along `axes`, if it has them."""
    unused = R.zeros([x.struct_info.shape[axis] for axis in axes], x.struct_info.dtype)
    return {
        "gamma": unused if gamma is None else gamma,
        "beta": unused if beta is None else beta,
        "scale": gamma is not None,
        "center": beta is not None,
    }


def moments(x: Expr, axes: Sequence[int], epsilon: float, keepdims: bool) -> tuple[Expr, Expr]:
    """The mean, and one over the standard deviation, in float32 at least."""
    x = converted(x, working_type(x.struct_info.dtype))
    return R.mean(x, axes, keepdims), R.rsqrt(R.variance(x, axes, keepdims) + epsilon)


def gru_biases(of_inputs: Expr, recurrent: Expr) -> tuple[Expr, Expr]:
    """The bias of the projection for `R.nn.gru`, and that operator's own: the last third."""
    first, second, last = R.split(recurrent, 3)
    return of_inputs + R.concat([first, second, R.zeros_like(last)]), last
