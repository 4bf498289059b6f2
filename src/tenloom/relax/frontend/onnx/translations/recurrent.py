"""RNN, GRU and LSTM."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.layers import gru_biases
from tenloom.relax.frontend.onnx.node import Node
from tenloom.relax.frontend.onnx.table import translates
from tenloom.relax.frontend.onnx.values import dtype_of, rank_of, shape_of
from tenloom.relax.sizes import are_equal
from tenloom.topi.shapes import check_choice, refuse

_REVERSES = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_USUAL = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
# The defaults of alpha and beta, for the activations that take those.
_NUMBERS = {
    "LeakyRelu": [0.01],
    "ThresholdedRelu": [1.0],
    "Elu": [1.0],
    "Affine": [1.0, 0.0],
    "ScaledTanh": [1.0, 1.0],
    "HardSigmoid": [0.2, 0.5],
}


class _Layer:
    """What the three operators share. A weight or a state has a slice for each direction."""

    def __init__(self, node: Node, x: Expr, w: Expr, r: Expr, b: Expr | None, lengths: Any) -> None:
        if {rank_of(x), rank_of(w), rank_of(r)} != {3}:
            refuse("its X, W and R must have three axes each")
        check_choice("its direction", node["direction"], list(_REVERSES))
        self.node, self.w, self.r, self.b = node, w, r, b
        self.reverses, self.is_batch_first = _REVERSES[node["direction"]], bool(node["layout"])
        self.x = R.permute_dims(x, [1, 0, 2]) if self.is_batch_first else x
        (steps, self.batch, _), (directions, _, self.width) = shape_of(self.x), shape_of(r)
        wanted = len(self.reverses), node.get("hidden_size", self.width)
        if False in map(are_equal, (directions, self.width), wanted):
            refuse(f"its R has the shape {shape_of(r)}, against its direction or its hidden_size")
        self.lengths = R.full([self.batch], steps, "int64") if lengths is None else lengths

    def part(self, tensor: Expr | None, direction: int, *shape: Any, axis: int = 0) -> Expr:
        """One direction's slice of a tensor, or else zeros of that `shape`."""
        if tensor is None:
            return R.zeros(shape, dtype_of(self.x))
        return R.squeeze(R.strided_slice(tensor, [axis], [direction], [direction + 1]), axis)

    def state(self, tensor: Expr | None, direction: int) -> Expr:
        return self.part(tensor, direction, self.batch, self.width, axis=int(self.is_batch_first))

    def biases(self, direction: int) -> list[Expr]:
        """That of the inputs, and the recurrent one."""
        return list(R.split(self.part(self.b, direction, 2 * shape_of(self.r)[1]), 2))

    def projected(self, direction: int, bias: Expr) -> tuple[Expr, Expr]:
        """The inputs of the gates, and the recurrent weight."""
        inputs = R.linear(self.x, self.part(self.w, direction), None if self.b is None else bias)
        return inputs, R.permute_dims(self.part(self.r, direction))

    def results(self, run: Callable[..., Any]) -> tuple[Expr, ...]:
        """The outputs, where `run(direction, **options)` is the call for each direction."""
        node, each = self.node, len(_USUAL[self.node.op_type])
        functions, calls = _activations(node, len(self.reverses)), []
        for n, reverse in enumerate(self.reverses):
            own = functions[n * each : (n + 1) * each]
            calls.append(
                node.builder.emit(run(n, reverse=reverse, activations=own, clip=node["clip"]))
            )
        outputs, *states = zip(*calls, strict=True)
        y = R.stack(outputs, 1)
        y = R.permute_dims(y, [2, 0, 1, 3]) if self.is_batch_first else y
        return y, *(R.stack(state, int(self.is_batch_first)) for state in states)


def _activations(node: Node, directions: int) -> Sequence[tuple[Any, ...]]:
    """Each one takes the next alpha and the next beta, if it needs those."""
    numbers = [iter(node.get(f"activation_{name}", [])) for name in ("alpha", "beta")]
    return [
        (
            re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower(),
            *map(next, numbers, _NUMBERS.get(name, [])),
        )
        for name in node.get("activations", _USUAL[node.op_type] * directions)
    ]


@translates("RNN", since=7)
def _rnn(
    node: Node, x: Expr, w: Expr, r: Expr, b: Any = None, lengths: Any = None, h: Any = None
) -> Any:
    layer = _Layer(node, x, w, r, b, lengths)

    def run(n: int, **options: Any) -> Any:
        inputs = layer.projected(n, R.add(*layer.biases(n)))
        return R.nn.rnn(*inputs, layer.lengths, layer.state(h, n), **options)

    return layer.results(run)


@translates("GRU", since=7)
def _gru(
    node: Node, x: Expr, w: Expr, r: Expr, b: Any = None, lengths: Any = None, h: Any = None
) -> Any:
    layer = _Layer(node, x, w, r, b, lengths)
    settings = {"order": "zrn", "linear_before_reset": bool(node["linear_before_reset"])}

    def run(n: int, **options: Any) -> Any:
        bias, last = gru_biases(*layer.biases(n))
        inputs = layer.projected(n, bias)
        return R.nn.gru(*inputs, last, layer.lengths, layer.state(h, n), **options, **settings)

    return layer.results(run)


@translates("LSTM", since=7)
def _lstm(
    node: Node,
    x: Expr,
    w: Expr,
    r: Expr,
    b: Any = None,
    lengths: Any = None,
    h: Any = None,
    c: Any = None,
    p: Any = None,
) -> Any:
    layer = _Layer(node, x, w, r, b, lengths)
    settings = {"order": "iofg", "input_forget": bool(node["input_forget"])}

    def run(n: int, **options: Any) -> Any:
        inputs = layer.projected(n, R.add(*layer.biases(n)))
        peepholes = R.reshape(layer.part(p, n, 3 * layer.width), [3, -1])
        states = layer.state(h, n), layer.state(c, n)
        return R.nn.lstm(*inputs, peepholes, layer.lengths, *states, **options, **settings)

    return layer.results(run)
