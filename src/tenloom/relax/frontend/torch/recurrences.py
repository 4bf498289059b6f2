"""Exporting recurrent layers for every length.

Export records such a layer as one node, but finds the shapes of its results by unrolling it. That
fixes the length, and takes time for each step. The shapes are plain, so they are given directly.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch._decomp import decomposition_table
from torch._subclasses.fake_tensor import is_fake
from torch.fx.experimental.proxy_tensor import get_proxy_mode

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


@contextmanager
def recurrences_kept_whole() -> Iterator[None]:
    """Within this, fake tensors go through an LSTM, a GRU or an RNN in one step."""
    with ExitStack() as patches:
        for name in "lstm", "gru", "rnn_tanh", "rnn_relu":
            layer = getattr(torch.ops.aten, name).input
            stand_in = partial(_results_like, layer.py_kernels[_COMPOSITE])
            patches.enter_context(patch.dict(layer.py_kernels, {_COMPOSITE: stand_in}))
            patches.enter_context(patch.dict(decomposition_table, {layer: stand_in}))
            patches.enter_context(patch.dict(layer._dispatch_cache, clear=True))
        yield


def _results_like(unrolled: Callable[..., Any], x: torch.Tensor, states: Any, *others: Any) -> Any:
    if not is_fake(x) or get_proxy_mode() is not None:  # The values count, or the steps are traced.
        return unrolled(x, states, *others)
    *_, bidirectional, batch_first = others
    firsts = [states] if isinstance(states, torch.Tensor) else states
    steps, batch = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    outputs = x.new_empty(steps, batch, firsts[0].shape[2] * (1 + bidirectional))
    lasts = [first.new_empty(first.shape) for first in firsts]
    return outputs.transpose(0, 1) if batch_first else outputs, *lasts
