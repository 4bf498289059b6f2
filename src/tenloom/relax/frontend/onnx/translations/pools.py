"""Pools."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import for_images, spatial_axes
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.translations.convolutions import window_settings
from tenloom.relax.frontend.onnx.translations.shapes import reshaped
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.relax.sizes import product
from tenloom.topi.dtypes import working_type
from tenloom.topi.nn.utils import SPACES
from tenloom.topi.shapes import one_each


def _settings(node: Node, x: Expr) -> dict[str, Any]:
    kernel = one_each(node["kernel_shape"], rank_of(x) - 2, "its kernel_shape")
    is_same = node["auto_pad"].startswith("SAME")  # That decides the count by itself.
    ceil_mode = bool(node["ceil_mode"]) and not is_same
    return {
        "pool_size": kernel,
        "ceil_mode": ceil_mode,
        **window_settings(node, shape_of(x)[2:], kernel),
    }


@translates("MaxPool")
def _max_pool(node: Node, x: Expr) -> Any:
    settings, is_column_major = _settings(node, x), node["storage_order"]
    maxima = for_images("max_pool{}d", x)(x, **settings)
    if not node.wants(1):
        return maxima
    batch, channels, *extents = shape_of(x)
    positions = R.nn.max_pool_indices(x, **settings)
    if is_column_major:
        ranks = R.permute_dims(reshaped(R.arange(product(extents)), extents[::-1]))
        positions = R.take(R.flatten(ranks), positions)
    images = reshaped(R.arange(product([batch, channels])), [batch, channels, *[1] * len(extents)])
    return maxima, positions + images * product(extents)


@translates("AveragePool")
def _average_pool(node: Node, x: Expr) -> Any:
    settings, has_padding = _settings(node, x), bool(node["count_include_pad"])
    if has_padding and max(settings["dilation"]) > 1:
        # In ONNX's reference, a dilated window also counts the taps that overhang the padding.
        return for_images("sum_pool{}d", x)(x, **settings) / product(settings["pool_size"])
    return for_images("avg_pool{}d", x)(x, count_include_pad=has_padding, **settings)


@translates("GlobalAveragePool GlobalMaxPool")
def _global_pool(node: Node, x: Expr) -> Any:
    kind, reduction = ("max", R.max) if "Max" in node.op_type else ("avg", R.mean)
    if not 0 < len(spatial_axes(x)) <= len(SPACES):
        return reduction(x, spatial_axes(x), keepdims=True)
    return for_images(f"adaptive_{kind}_pool{{}}d", x)(x, 1)


def lp_norm(x: Expr, p: float, total: Callable[[Expr], Expr]) -> Any:
    """The `p`-norms of the parts of `x` that `total` sums, in float32 at least."""
    size = abs(converted(x, working_type(dtype_of(x))))
    if p == 1:
        return total(size)
    return R.sqrt(total(size * size)) if p == 2 else total(size**p) ** (1 / p)


@translates("LpPool")
def _lp_pool(node: Node, x: Expr) -> Any:
    pool, settings = for_images("sum_pool{}d", x), _settings(node, x)
    return converted(lp_norm(x, node["p"], lambda y: pool(y, **settings)), dtype_of(x))


@translates("GlobalLpPool")
def _global_lp_pool(node: Node, x: Expr) -> Any:
    norms = lp_norm(x, node["p"], lambda y: R.sum(y, spatial_axes(x), keepdims=True))
    return converted(norms, dtype_of(x))


@translates("MaxUnpool")
def _max_unpool(node: Node, x: Expr, indices: Expr, output_shape: Expr | None = None) -> Any:
    kernel = one_each(node["kernel_shape"], rank_of(x) - 2, "its kernel_shape")
    settings, shape = window_settings(node, shape_of(x)[2:], kernel), shape_of(x)
    for n, stride in enumerate(settings["strides"]):
        shape[2 + n] = (
            (shape[2 + n] - 1) * stride + kernel[n] - sum(settings["padding"][n :: len(kernel)])
        )
    shape = shape if output_shape is None else node.sizes(output_shape)
    blank = R.zeros([product(shape)], dtype_of(x))
    return reshaped(R.scatter_nd(blank, R.expand_dims(R.flatten(indices), 1), R.flatten(x)), shape)
