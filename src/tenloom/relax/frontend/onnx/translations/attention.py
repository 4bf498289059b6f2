"""Attention, and rotary position embeddings."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.onnx.broadcasting import fitted
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.translations.shapes import reshaped
from tenloom.relax.frontend.onnx.values import dtype_of, plain_type, rank_of, shape_of
from tenloom.relax.op.elementwise import converted
from tenloom.relax.sizes import are_equal
from tenloom.topi.dtypes import working_type
from tenloom.topi.shapes import refuse


def swapped(x: Expr) -> Expr:
    """Between (batch, head, position, feature) and (batch, position, head, feature)."""
    return R.permute_dims(x, [0, 2, 1, 3])


def by_position(x: Expr, heads: int | None) -> Expr:
    """(batch, position, head, feature), from heads that are side by side, or that come first."""
    if rank_of(x) == 4:
        return swapped(x)
    if rank_of(x) != 3 or not heads or heads < 0:
        refuse(f"it needs four axes, or three and a number of heads, but has {shape_of(x)}")
    batch, length, width = shape_of(x)
    return reshaped(x, [batch, length, heads, width // heads])


def side_by_side(x: Expr) -> Expr:
    """(batch, position, head * feature), from (batch, position, head, feature)."""
    batch, length, heads, width = shape_of(x)
    return reshaped(x, [batch, length, heads * width])


def appended(past: Expr | None, new: Expr) -> Expr:
    """A cache of (batch, head, position, feature), with `new` of (batch, position, ...) last."""
    return swapped(new) if past is None else R.concat([past, swapped(new)], 2)


@translates("Attention")
def _attention(
    node: Node,
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    lengths: Expr | None = None,
) -> Any:
    """The rarer forms, which `R.nn.attention` lacks, are left to the function body."""
    node.ignore("qk_matmul_output_mode")
    work, left = working_type(dtype_of(query)), node.get("left_window_size", -1)
    is_wider = node["softmax_precision"] and plain_type(node["softmax_precision"]).bits > work.bits
    has_other_window = node.get("right_window_size", -1) > 0 or not node["is_causal"]
    is_windowed = max(left, node.get("right_window_size", -1)) >= 0
    if node["softcap"] or node.wants(3) or lengths is not None or is_wider:
        return NotImplemented
    q = by_position(query, node["q_num_heads"])
    k, v = (by_position(x, node["kv_num_heads"]) for x in (key, value))
    keys, values = appended(past_key, k), appended(past_value, v)
    (batch, rows, heads, _), columns = shape_of(q), shape_of(keys)[2]
    is_offset = past_key is not None and node["is_causal"] and not are_equal(rows, shape_of(k)[1])
    is_padded = mask is not None and not (rank_of(mask) and are_equal(shape_of(mask)[-1], columns))
    if is_offset or is_padded or (is_windowed and has_other_window):
        return NotImplemented
    if mask is not None:
        mask = fitted(node, mask, [batch, heads, rows, columns])
        mask = converted(mask, work) if dtype_of(mask).is_integer else mask
    if past_key is not None:
        k, v = swapped(keys), swapped(values)
    corner = ("TopLeft" if past_key is None else "BottomRight") if node["is_causal"] else None
    y = R.nn.attention(q, k, v, mask, node["scale"], corner, left + 1 if left >= 0 else None)
    y = converted(y, dtype_of(query))
    return swapped(y) if rank_of(query) == 4 else side_by_side(y), keys, values


def rotated(x: Expr, cos: Expr, sin: Expr, is_interleaved: bool) -> Expr:
    """Rotate pairs of the first features of (batch, position, head, feature), one for each angle.

    A pair is two neighbours if they are interleaved, and otherwise one from each half.
    """
    *outer, width = shape_of(x)
    half = shape_of(cos)[-1]
    cos, sin = R.expand_dims(cos, -2), R.expand_dims(sin, -2)
    spans = (
        [(0, 2 * half, 2), (1, 2 * half, 2)] if is_interleaved else [(0, half), (half, 2 * half)]
    )
    a, b = (R.strided_slice(x, [3], *([n] for n in span)) for span in spans)
    parts = [cos * a - sin * b, sin * a + cos * b]
    if is_interleaved:
        parts = [reshaped(R.stack(parts, 4), [*outer, 2 * half])]
    if not are_equal(2 * half, width):
        parts.append(R.strided_slice(x, [3], [2 * half], [width]))
    return R.concat(parts, 3) if len(parts) > 1 else parts[0]


@translates("RotaryEmbedding")
def rotary_embedding(node: Node, x: Expr, cos: Expr, sin: Expr, places: Any = None) -> Expr:
    """`cos` and `sin` have a row for each position, or a table of rows that `places` choose."""
    heads = by_position(x, node["num_heads"] or _heads_of(x, cos))
    batch, length, _, width = shape_of(heads)
    half = (node["rotary_embedding_dim"] or width) // 2
    if are_equal(shape_of(cos)[-1], half) is False:
        refuse(f"it rotates {half} pairs, but has angles for {shape_of(cos)[-1]}")
    if places is not None:
        cos, sin = R.take(cos, places, 0), R.take(sin, places, 0)
    cos, sin = (fitted(node, angles, [batch, length, half]) for angles in (cos, sin))
    y = rotated(heads, cos, sin, bool(node["interleaved"]))
    return swapped(y) if rank_of(x) == 4 else side_by_side(y)


def _heads_of(x: Expr, cos: Expr) -> int | None:
    """How many heads there are if each is rotated whole."""
    width, half = shape_of(x)[-1], shape_of(cos)[-1]
    return (
        width // (2 * half) if isinstance(width, int) and isinstance(half, int) and half else None
    )
