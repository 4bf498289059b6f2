"""Exporting `cache[at] = x` and `cache[start:stop] = x`, where those are tensors with no axes.

PyTorch would ask for their values while it traces. It can trace the same subscript as a view.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class AssignmentsThroughViews(TorchFunctionMode):  # type: ignore[misc]
    """Within this, `a[i] = x` is `a[i].copy_(x)` if `i` has such a tensor and no other."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.__setitem__ or not _has_only_scalars(args[1]):
            return func(*args, **(kwargs or {}))
        view, value = args[0][args[1]], args[2]
        if not isinstance(value, torch.Tensor):
            return view.fill_(value)
        return view.copy_(value.reshape(value.shape[max(0, value.ndim - view.ndim) :]))


def _has_only_scalars(subscript: Any) -> bool:
    items = subscript if isinstance(subscript, tuple) else (subscript,)
    parts = [y for x in items for y in ((x.start, x.stop, x.step) if type(x) is slice else (x,))]
    tensors = [x for x in parts if isinstance(x, torch.Tensor)]
    is_basic = not any(isinstance(x, list | tuple | bool) for x in parts)
    return (
        bool(tensors) and is_basic and all(x.ndim == 0 and x.dtype != torch.bool for x in tensors)
    )
