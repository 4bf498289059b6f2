"""Operators on the scores of attention. The pass that fuses attention writes it in these."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.relax.op.base import broadcasting, operator
from tenloom.relax.op.reductions import matrix_agreement, out_type
from tenloom.relax.struct_info import Shape
from tenloom.tensor.axis import IterVar, reduce_axis
from tenloom.tensor.compute import broadcast
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn import attention


def _with_margins(shapes: Sequence[Shape], attrs: Mapping[str, Any]) -> Any:
    return matrix_agreement(shapes[:2], attrs)


@operator("nn.softmax_matmul", "scores values", matrix_agreement, alike=None)
def softmax_matmul(
    scores: Tensor,
    values: Tensor,
    guard: str = "none",
    out_dtype: str | None = None,
    narrow_weights: bool = False,
) -> Any:
    """`matmul(softmax(scores), values)`. A `guard` gives zeros for an "empty" or a "nan" row.

    With `narrow_weights`, the softmax is rounded to a 16-bit result's type, for a matrix unit.
    """
    return attention.softmax_matmul(
        scores, values, guard, out_type(out_dtype), None, narrow_weights
    )


@operator("nn.band_mask")
def band_mask(scores: Tensor, diagonal: Any = 0, window: int | None = None) -> Any:
    """-inf for all but the keys of row `i` up to `i + diagonal`, or the last `window` of those."""
    return attention.band_mask(scores, diagonal, window)


@operator("nn.key_bound")
def key_bound(position: Tensor, keys: Any, extra: int = 0) -> Any:
    """`position + extra`, held within 0 and `keys`, as a uint32."""
    return attention.key_bound(position, keys, extra)


@operator("nn.range_mask", "scores starts stops", broadcasting, alike=None)
def range_mask(scores: Tensor, starts: Tensor, stops: Tensor, fill: float) -> Any:
    """`fill` for all but the keys of each row from its start up to its stop, of `key_bound`."""
    return attention.range_mask(scores, starts, stops, fill)


@operator("nn.range_margins", "starts stops", broadcasting)
def range_margins(starts: Tensor, stops: Tensor, keys: Any, block: int) -> Any:
    """The `key_margins` of a `range_mask`."""
    return attention.range_margins(starts, stops, keys, block)


@operator("nn.key_margins")
def key_margins(bias: Tensor, block: int) -> Any:
    """How many keys each `block` of rows masks at its start, and how many at its end."""
    return attention.key_margins(bias, block)


@operator("nn.bounded_softmax_matmul", "scores values before after", _with_margins, alike=None)
def bounded_softmax_matmul(
    scores: Tensor,
    values: Tensor,
    before: Tensor,
    after: Tensor,
    block: int,
    guard: str = "none",
    out_dtype: str | None = None,
) -> Any:
    """`softmax_matmul` of the keys between the margins that `key_margins` gave."""
    keys = attention.keys_in_blocks(scores, before, after, block)
    return attention.softmax_matmul(scores, values, guard, out_type(out_dtype), keys)


@operator("nn.query_blocks")
def query_blocks(bias: Tensor, block: int) -> Any:
    """A mask or a bias with each `block` of its rows transposed, as attention reads it."""
    return attention.query_blocks(bias, block)


@operator("nn.from_query_blocks")
def from_query_blocks(blocks: Tensor, rows: Any, keys: Any, block: int) -> Any:
    """The inverse of `query_blocks`. Fused with its reader, it copies nothing."""
    return attention.from_query_blocks(blocks, rows, keys, block)


@operator("nn.first_query")
def first_query(x: Tensor) -> Any:
    """The first row of each matrix, or zeros if it has none."""
    return attention.first_query(x)


@operator("nn.if_one_query", "one many", broadcasting)
def if_one_query(one: Tensor, many: Tensor, queries: Any) -> Any:
    """Chooses by the size `queries`. A kernel does no work for the side that is not chosen."""
    is_one = ops.equal(queries, 1)
    return broadcast(lambda x, y: ops.select(is_one, x, y), [one, many], "T_if_one_query")


@operator("nn.segment_bounds")
def segment_bounds(offsets: Tensor, tokens: Any) -> Any:
    """Where the segment of each token starts, and where it ends."""
    return attention.segment_bounds(offsets, tokens)


@operator("nn.ragged_softmax_matmul", "scores values starts stops", _with_margins, alike=None)
def ragged_softmax_matmul(
    scores: Tensor,
    values: Tensor,
    starts: Tensor,
    stops: Tensor,
    guard: str = "none",
    out_dtype: str | None = None,
) -> Any:
    """`softmax_matmul` in which row `i` takes the keys from `starts[i]` up to `stops[i]`."""

    def keys(*row: Expr) -> IterVar:
        return reduce_axis((starts(row[-1]), stops(row[-1])), "key")

    return attention.softmax_matmul(scores, values, guard, out_type(out_dtype), keys)
