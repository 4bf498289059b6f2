"""The graphs that export makes of `with` blocks, where those change no value."""

from __future__ import annotations

from typing import Any

from tenloom.relax.frontend.torch.table import Context, translates


@translates("higher_order.wrap_with_set_grad_enabled")
def _with_grad_mode(ctx: Context, is_enabled: bool, body: Any, *operands: Any) -> Any:
    return ctx.translator.inline(body, operands)


@translates("higher_order.wrap_with_autocast")
def _with_autocast(
    ctx: Context, device: str, dtype: Any, is_enabled: bool, cache: Any, body: Any, *operands: Any
) -> Any:
    """One that is enabled has been traced again, with its conversions spelled out."""
    assert not is_enabled
    return ctx.translator.inline(body, operands)
