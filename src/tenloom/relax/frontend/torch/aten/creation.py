"""Operators that make a tensor from numbers, or that copy one."""

from __future__ import annotations

from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import stretched


# No value of a graph is ever written, so a copy is the value itself.
@translates("""
    alias alias_copy clone contiguous detach detach_ detach_copy lift_fresh lift_fresh_copy _to_copy
    to.dtype to.dtype_layout to.device to.other type_as resolve_conj resolve_neg positive
    prims.convert_element_type prims.clone prims.view_of
""")
def _same(ctx: Context, x: Expr, *settings: Any, copy: bool = False) -> Any:
    return x


@translates("copy")
def _copy(ctx: Context, old: Expr, new: Any, non_blocking: bool) -> Any:
    return stretched(ctx.cast(new, ctx.dtype), ctx.shape)


@translates("""
    zeros zeros_like new_zeros zero empty.memory_format empty_like empty_strided empty_permuted
    new_empty new_empty_strided prims.empty_strided prims.empty_permuted _efficientzerotensor
""")
def _zeros(ctx: Context, *sizes: Any) -> Any:
    return R.zeros(ctx.shape, ctx.dtype)


@translates("ones ones_like new_ones")
def _ones(ctx: Context, *sizes: Any) -> Any:
    return R.ones(ctx.shape, ctx.dtype)


@translates("full full_like new_full fill.Scalar fill.Tensor scalar_tensor")
def _full(ctx: Context, *args: Any) -> Any:
    return stretched(ctx.cast(args[-1], ctx.dtype), ctx.shape)


@translates("arange")
def _arange(ctx: Context, end: Any) -> Any:
    return R.arange(0, ctx.shape[0], 1, ctx.dtype)


@translates("arange.start arange.start_step")
def _arange_from(ctx: Context, start: Any, end: Any, step: Any = 1) -> Any:
    wide = "float64" if ctx.dtype.is_float else "int64"
    return R.arange(0, ctx.shape[0], 1, wide) * ctx.cast(step, wide) + ctx.cast(start, wide)


@translates("prims.iota")
def _iota(ctx: Context, length: Any, start: Any, step: Any) -> Any:
    return _arange_from(ctx, start, None, step)


@translates("_assert_tensor_metadata")
def _traced_already(ctx: Context, *metadata: Any) -> None:
    """The types and the shapes that it asserts are those that the graph is built for."""
