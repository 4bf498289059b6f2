"""The fused operators that ONNX Runtime's optimizers write into transformers.

The onnx package has no schemas for them, so their defaults are here.
"""

from __future__ import annotations

import math
from functools import partial, reduce
from typing import Any

from tenloom.ir import ops
from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import broadcast, fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.translations.activations import FORMULAS
from tenloom.relax.frontend.onnx.translations.attention import (
    appended,
    by_position,
    rotary_embedding,
    rotated,
    side_by_side,
    swapped,
)
from tenloom.relax.frontend.onnx.translations.shapes import reshaped
from tenloom.relax.frontend.onnx.translations.slicing import cut
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.op.base import attribute
from tenloom.relax.op.elementwise import converted
from tenloom.relax.sizes import are_equal
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse

contributed = partial(translates, domain="com.microsoft")


def _total(node: Node, *terms: Expr | None) -> Expr:
    """The sum of the terms that are given."""
    return reduce(R.add, broadcast(node, *(x for x in terms if x is not None)))


@contributed("Gelu BiasGelu FastGelu")
def _gelu(node: Node, x: Expr, bias: Expr | None = None) -> Expr:
    return (R.nn.gelu_tanh if node.op_type == "FastGelu" else R.nn.gelu)(_total(node, x, bias))


@contributed("QuickGelu")
def _quick_gelu(node: Node, x: Expr) -> Expr:
    return FORMULAS["Swish"]({"alpha": node.get("alpha", 1.702)}, x)


@contributed("FusedMatMul")
def _fused_matmul(node: Node, a: Expr, b: Expr) -> Expr:
    def arranged(x: Expr, side: str) -> Expr:
        axes = list(range(rank_of(x)))
        if node[f"transBatch{side}"]:
            axes = [*axes[1:-1], axes[0], axes[-1]]
        if node[f"trans{side}"]:
            axes[-2:] = axes[-2:][::-1]
        return x if axes == sorted(axes) else R.permute_dims(x, axes)

    product = R.matmul(*broadcast(node, arranged(a, "A"), arranged(b, "B"), skip=2))
    return product if node.get("alpha", 1) == 1 else product * node["alpha"]


def _layer_norm(node: Node, x: Expr, gamma: Expr, beta: Expr | None) -> Expr:
    beta = R.zeros_like(gamma) if beta is None else beta
    return R.nn.layer_norm(x, gamma, beta, -1, node.get("epsilon", 1e-12))


def _with_sum(node: Node, result: Expr, total: Expr) -> Any:
    if node.wants(1) or node.wants(2):
        refuse("its statistics, which are for training, are not supported")
    return result, None, None, total


@contributed("SkipLayerNormalization")
def _skip_layer_norm(
    node: Node, x: Expr, skip: Expr, gamma: Expr, beta: Any = None, bias: Any = None
) -> Any:
    total = _total(node, x, bias, skip)
    return _with_sum(node, _layer_norm(node, total, gamma, beta), total)


@contributed("SkipSimplifiedLayerNormalization")
def _skip_rms_norm(node: Node, x: Expr, skip: Expr, gamma: Expr, bias: Any = None) -> Any:
    total = _total(node, x, bias, skip)
    return _with_sum(node, R.nn.rms_norm(total, gamma, -1, node.get("epsilon", 1e-12)), total)


@translates("SimplifiedLayerNormalization")  # ONNX Runtime puts it in the default domain.
def _rms_norm(node: Node, x: Expr, gamma: Expr) -> Any:
    if node.get("stash_type", 1) != 1:
        refuse(f"its stash_type={node['stash_type']} is not supported")
    axes = list(range(node.axis(x, node.get("axis", -1)), rank_of(x)))
    return converted(R.nn.rms_norm(x, gamma, axes, node.get("epsilon", 1e-5)), dtype_of(gamma))


@contributed("EmbedLayerNormalization")
def _embed_layer_norm(
    node: Node,
    ids: Expr,
    segment_ids: Expr | None,
    words: Expr,
    places: Expr,
    segments: Expr | None,
    gamma: Expr,
    beta: Expr,
    mask: Expr | None = None,
    place_ids: Expr | None = None,
) -> Any:
    """Its second output counts each row's tokens, if its `mask_index_type` gives it one at all."""
    node.ignore("mask_index_type")
    batch, length = shape_of(ids)
    place_ids = R.arange(length) if place_ids is None else place_ids
    lookups = (words, ids), (places, place_ids), (segments, segment_ids)
    total = _total(node, *(R.take(x, n, 0) for x, n in lookups if None not in (x, n)))
    counts = (
        R.zeros([batch], "int32") if mask is None else R.sum(R.equal(mask, 1), 1, dtype="int32")
    )
    return _layer_norm(node, total, gamma, beta), counts, total


@contributed("RotaryEmbedding")
def _rotary_embedding(node: Node, x: Expr, places: Expr, cos: Expr, sin: Expr) -> Expr:
    """A single position is that of the first token."""
    if node.get("scale", 1) != 1 or node["is_packed_batching"]:
        refuse("a scale and packed batches are not supported")
    if rank_of(places) < 2 or shape_of(places) == [1, 1]:
        places = R.reshape(places, [1, 1]) + R.arange(shape_of(x)[-2])
    return rotary_embedding(node, x, cos, sin, places)


def _seen_keys(mask: Expr, batch: Any, columns: Any) -> Expr:
    """Bools for the scores, from each row's length, or from integers that are not 0."""
    if rank_of(mask) == 1 and are_equal(shape_of(mask)[0], batch):
        mask = R.arange(0, columns, 1, dtype_of(mask)) < R.expand_dims(mask, 1)
    if rank_of(mask) not in (2, 3):
        refuse(f"a mask of the shape {shape_of(mask)} is not supported")
    return R.expand_dims(R.astype(mask, "bool"), [1, 2] if rank_of(mask) == 2 else 1)


def _attended(node: Node, q: Expr, keys: Expr, values: Expr, mask: Any, bias: Any) -> Expr:
    """The mask's value is added to the scores that it hides, so a row of those is not zeros."""
    (batch, rows, heads, _), columns = shape_of(q), shape_of(keys)[2]
    work, hidden = working_type(dtype_of(q)), node.get("mask_filter_value", -10000.0)
    terms = [] if bias is None else [converted(bias, work)]
    if mask is not None:
        terms.append(R.where(_seen_keys(mask, batch, columns), R.zeros((), work), hidden))
    terms = [fitted(node, x, [batch, heads, rows, columns]) for x in terms]
    corner = "BottomRight" if node["unidirectional"] else None
    bias, scale = reduce(R.add, terms) if terms else None, node["scale"] or None
    return side_by_side(R.nn.attention(q, swapped(keys), swapped(values), bias, scale, corner))


@contributed("Attention")
def _attention(
    node: Node,
    x: Expr,
    weights: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    scores_bias: Expr | None = None,
) -> Any:
    """`past` and the second output have the keys and the values along their first axis."""
    if node["do_rotary"] or node["past_present_share_buffer"]:
        refuse("do_rotary and past_present_share_buffer are not supported")
    widths = node["qkv_hidden_sizes"] or [shape_of(weights)[1] // 3] * 3
    parts = cut(node, _total(node, R.matmul(x, weights), bias), widths, 2)
    q, k, v = (by_position(part, node["num_heads"]) for part in parts)
    caches = [None] * 2 if past is None else [R.squeeze(p, 0) for p in cut(node, past, [1, 1], 0)]
    keys, values = map(appended, caches, (k, v))
    y = _attended(node, q, keys, values, mask, scores_bias)
    return (y, R.stack([keys, values])) if node.wants(1) else y


@contributed("MultiHeadAttention")
def _multi_head_attention(
    node: Node,
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    scores_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
) -> Any:
    """Keys and values of four axes come from a cache, and have had their bias."""
    if key is None or value is None:
        refuse("packed queries, keys and values are not supported")
    parts = [query, key, value]
    if bias is not None:
        width = shape_of(query)[-1]
        biases = cut(node, bias, [width, width, shape_of(bias)[0] - 2 * width], 0)
        parts = [x + b if rank_of(x) == 3 else x for x, b in zip(parts, biases, strict=True)]
    q, k, v = (by_position(part, node["num_heads"]) for part in parts)
    keys, values = appended(past_key, k), appended(past_value, v)
    return _attended(node, q, keys, values, mask, scores_bias), keys, values


@contributed("GroupQueryAttention")
def _group_query_attention(
    node: Node,
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last: Expr,
    total: Expr,
    cos: Any = None,
    sin: Any = None,
    place_ids: Expr | None = None,
    bias: Expr | None = None,
) -> Any:
    """`last` is the place of each row's last token, and `total` the length of the longest row.

    New tokens end there, unless they are the whole of a prompt, which starts at 0 and is padded.
    """
    heads, shared = node["num_heads"], node["kv_num_heads"]
    for name in "softcap", "qk_output", "sliding_window_cache":
        if node[name]:
            refuse(f"its attribute {name}={node[name]} is not supported")
    if node["smooth_softmax"] == 1:
        refuse("its attribute smooth_softmax=1 is not supported")
    if key is None or value is None:
        width = shape_of(query)[-1] // (heads + 2 * shared)
        query, key, value = cut(node, query, [n * width for n in (heads, shared, shared)], 2)
    q, k, v = by_position(query, heads), by_position(key, shared), by_position(value, shared)
    (batch, rows, *_), (longest,) = shape_of(q), node.sizes(total)
    ends = R.astype(reshaped(last, [batch, 1]), "int64") + 1
    starts = R.where(R.equal(R.reshape(total, ()), rows), 0, ends - rows)
    places = starts + R.arange(rows)
    if node["do_rotary"]:
        cos, sin = (R.take(x, places if place_ids is None else place_ids, 0) for x in (cos, sin))
        q, k = (rotated(x, cos, sin, bool(node["rotary_interleaved"])) for x in (q, k))
    node.ignore("rotary_interleaved")
    columns = attribute(ops.maximum(longest, 0 if past_key is None else shape_of(past_key)[2]))
    keys, values = (_cache(*pair, starts, columns) for pair in ((past_key, k), (past_value, v)))
    behind = R.expand_dims(places, [1, 3]) - R.arange(columns)
    seen = (behind >= 0) & (R.arange(columns) < R.expand_dims(ends, [1, 2]))
    if (window := node.get("local_window_size", -1)) >= 0:
        seen &= behind < window
    if bias is not None:
        seen = R.where(seen, fitted(node, bias, [batch, heads, rows, columns]), -math.inf)
    y = R.nn.attention(q, swapped(keys), swapped(values), seen, node["scale"] or None)
    return side_by_side(y), keys, values


def _cache(past: Expr | None, new: Expr, starts: Expr, length: Any) -> Expr:
    """A cache of some length that has each row's past up to its start, its new tokens, and 0s."""
    joined, (batch, rows, heads, width) = appended(past, new), shape_of(new)
    offsets = R.arange(length) - R.expand_dims(starts, 1)
    places = R.where(offsets < 0, R.arange(length), R.minimum(offsets - rows, -1))
    places = R.broadcast_to(R.expand_dims(places, 3), [batch, heads, length, width])
    return R.where(R.expand_dims(offsets < rows, 3), R.gather_elements(joined, places, 2), 0.0)
