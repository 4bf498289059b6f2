"""Normalizations. Their statistics are in float32 at least, whatever the stash_type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import affine, moments, spatial_axes
from tenloom.relax.frontend.onnx.broadcasting import fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.translations.pools import lp_norm
from tenloom.relax.frontend.onnx.values import dtype_of, plain_type, rank_of, shape_of
from tenloom.relax.op.elementwise import converted


def _stashed(node: Node, x: Expr) -> Any:
    is_double = plain_type(node.get("stash_type", 1)) == "float64"
    return converted(x, "float64") if is_double else x


def _last_axes(node: Node, x: Expr) -> list[int]:
    return list(range(node.axis(x), rank_of(x)))


def _spans(values: Expr | None, x: Expr, axes: Sequence[int]) -> bool:
    """Whether a scale or a shift has a value for each position of `axes`, with no broadcast."""
    own = [shape_of(x)[axis] == 1 for axis in axes]
    return values is None or [extent == 1 for extent in shape_of(values)] == own


@translates("BatchNormalization", since=7)
def _batch_norm(node: Node, x: Expr, *parameters: Expr) -> Any:
    training, momentum = bool(node["training_mode"]), 1 - node["momentum"]
    results = R.nn.batch_norm(
        x, *parameters, epsilon=node["epsilon"], momentum=momentum, training=training
    )
    return tuple(node.builder.emit(results)) if training else results[0]


@translates("LayerNormalization")
def _layer_norm(node: Node, x: Expr, scale: Expr, bias: Expr | None = None) -> Any:
    axes, epsilon, wide = _last_axes(node, x), node["epsilon"], _stashed(node, x)
    if _spans(scale, x, axes) and _spans(bias, x, axes):
        y = R.nn.layer_norm(wide, axes=axes, epsilon=epsilon, **affine(x, axes, scale, bias))
    else:
        y = R.nn.layer_norm(wide, axes=axes, epsilon=epsilon, **affine(x, axes, None, None))
        y = converted(y, dtype_of(x)) * fitted(node, scale, shape_of(x))
        y = y if bias is None else y + fitted(node, bias, shape_of(x))
    statistics = moments(wide, axes, epsilon, True) if node.wants(1) or node.wants(2) else ()
    stash = plain_type(node.get("stash_type", 1))
    return converted(y, dtype_of(x)), *(converted(value, stash) for value in statistics)


@translates("RMSNormalization")
def _rms_norm(node: Node, x: Expr, scale: Expr) -> Any:
    axes, dtype = _last_axes(node, x), dtype_of(scale)
    if _spans(scale, x, axes):
        return converted(R.nn.rms_norm(_stashed(node, x), scale, axes, node["epsilon"]), dtype)
    ones = R.ones(shape_of(x)[axes[0] :], dtype)
    y = R.nn.rms_norm(_stashed(node, x), ones, axes, node["epsilon"])
    return converted(y, dtype) * fitted(node, scale, shape_of(x))


@translates("GroupNormalization")
def _group_norm(node: Node, x: Expr, scale: Expr, bias: Expr) -> Any:
    groups = node["num_groups"]
    if node.opset < 21:  # It had a scale and a shift for each group.
        [each] = node.ints([shape_of(x)[1] // groups], "number of channels")
        scale, bias = R.repeat(scale, each), R.repeat(bias, each)
    y = R.nn.group_norm(_stashed(node, x), scale, bias, groups, 1, spatial_axes(x), node["epsilon"])
    return converted(y, dtype_of(x))


@translates("InstanceNormalization")
def _instance_norm(node: Node, x: Expr, scale: Expr, bias: Expr) -> Any:
    return R.nn.instance_norm(x, scale, bias, 1, spatial_axes(x), node["epsilon"])


@translates("LpNormalization")
def _lp_normalization(node: Node, x: Expr) -> Any:
    norms = lp_norm(x, node["p"], lambda y: R.sum(y, node.axis(x), keepdims=True))
    scaled = converted(x, dtype_of(norms)) / R.where(R.equal(norms, 0.0), 1.0, norms)
    return converted(scaled, dtype_of(x))


@translates("LRN")
def _lrn(node: Node, x: Expr) -> Any:
    settings = {name: node[name] for name in ("size", "bias", "alpha", "beta")}
    if settings["size"] % 2:
        return R.nn.lrn(x, **settings)
    # ONNX's window of an even size reaches further forward, and TVM's further back.
    return R.flip(R.nn.lrn(R.flip(x, 1), **settings), 1)
