"""Recurrent layers, in one direction each. Their inputs are projected beforehand, by `R.linear`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom import topi
from tenloom.relax.expr import Expr
from tenloom.relax.op.base import operator
from tenloom.relax.struct_info import Shape


def _layer(define: Callable[..., Any], operands: str) -> Callable[..., Expr]:
    lengths = operands.split().index("lengths")

    def one_batch(shapes: Sequence[Shape], attrs: object) -> Any:
        yield [(0, 1), *((n, 0) for n in range(lengths, len(shapes)))]
        yield [(1, 0), *((n, 1) for n in range(lengths + 1, len(shapes)))]

    return operator(f"nn.{define.__name__}", operands, one_batch, alike=None)(define)


rnn = _layer(topi.nn.rnn, "inputs weight lengths hidden")
gru = _layer(topi.nn.gru, "inputs weight bias lengths hidden")
lstm = _layer(topi.nn.lstm, "inputs weight peepholes lengths hidden cell")
