"""Recurrent layers, each direction of each layer as one scan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import gru_biases
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import shape_of

_SWAP = [1, 0, 2]


def _direction(
    kind: str, x: Expr, weights: Sequence[Expr], states: list[Expr], reverse: bool
) -> Any:
    of_inputs, recurrent, *biases = weights
    (steps, batch, _), (gates, width) = shape_of(x), shape_of(recurrent)
    dtype, lengths = x.struct_info.dtype, R.full([batch], steps, "int64")
    recurrent, biases = R.permute_dims(recurrent), biases or [R.zeros([gates], dtype)] * 2
    if kind == "gru":
        bias, last = gru_biases(*biases)
        return R.nn.gru(R.linear(x, of_inputs, bias), recurrent, last, lengths, *states, reverse)
    inputs = R.linear(x, of_inputs, R.add(*biases))
    if kind == "lstm":
        return R.nn.lstm(inputs, recurrent, R.zeros([3, width], dtype), lengths, *states, reverse)
    return R.nn.rnn(inputs, recurrent, lengths, *states, reverse, [kind.removeprefix("rnn_")])


@translates("lstm.input gru.input rnn_tanh.input rnn_relu.input")
def _recurrent(
    ctx: Context,
    x: Expr,
    firsts: Any,
    weights: list[Expr],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    reverses, each = [False, True][: 1 + bidirectional], 2 + 2 * has_biases
    has_projections = len(weights) > layers * len(reverses) * each
    if has_projections or (train and dropout and layers > 1):
        return NotImplemented
    kind, firsts = (
        str(ctx.node.target).split(".")[1],
        firsts if isinstance(firsts, list) else [firsts],
    )
    x = R.permute_dims(x, _SWAP) if batch_first else x
    lasts: list[list[Expr]] = []
    for _ in range(layers):
        outputs = []
        for reverse in reverses:
            n = len(lasts)
            states = [R.squeeze(R.strided_slice(first, [0], [n], [n + 1]), 0) for first in firsts]
            call = _direction(kind, x, weights[n * each : (n + 1) * each], states, reverse)
            output, *last = ctx.translator.builder.emit(call)
            outputs.append(output)
            lasts.append(last)
        x = R.concat(outputs, 2) if bidirectional else outputs[0]
    return R.permute_dims(x, _SWAP) if batch_first else x, *map(R.stack, zip(*lasts, strict=True))
