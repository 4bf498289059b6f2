"""Recurrent layers, in one direction each.

Each takes its `inputs` already projected and biased, as (time, batch, gates * hidden): that product
does not depend on the state, so it is one large one outside the scan. `weight` is the recurrent
one, (hidden, gates * hidden). An item's state stands still past its entry in `lengths`, where its
outputs are zeros. Each gives its outputs, (time, batch, hidden), and then its last states.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.axis import reduce_axis, same_size
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.scan import scan
from tenloom.tensor.tensor import Tensor, placeholder
from tenloom.topi.dtypes import widened, working_type
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.shapes import (
    as_list,
    check_choice,
    check_tensors,
    described,
    one_each,
    refuse,
    tidy,
)

# Each takes a value, and then as many numbers as its name is given with: ("leaky_relu", 0.1).
ACTIVATIONS: dict[str, Callable[..., Any]] = {
    "relu": lambda x: ops.maximum(x, 0),
    "tanh": math.tanh,
    "sigmoid": math.sigmoid,
    "softsign": lambda x: x / (1 + ops.absolute(x)),
    "softplus": lambda x: ops.maximum(x, 0) + math.log1p(math.exp(-ops.absolute(x))),
    "leaky_relu": lambda x, alpha: ops.select(x < 0, alpha * x, x),
    "thresholded_relu": lambda x, alpha: ops.select(x > alpha, x, 0),
    "elu": lambda x, alpha: ops.select(x < 0, alpha * math.expm1(x), x),
    "affine": lambda x, alpha, beta: alpha * x + beta,
    "scaled_tanh": lambda x, alpha, beta: alpha * math.tanh(beta * x),
    "hard_sigmoid": lambda x, alpha, beta: ops.minimum(ops.maximum(alpha * x + beta, 0), 1),
}

Element = Callable[..., Any]  # Of a step, an item and a feature.


def rnn(
    inputs: Tensor,
    weight: Tensor,
    lengths: Tensor,
    hidden: Tensor,
    reverse: bool = False,
    activations: Any = ("tanh",),
    clip: float | None = None,
) -> list[Tensor]:
    """Elman's recurrence, `h = f(x + h @ weight)`. `clip` bounds what goes into a gate."""
    layer = _Recurrence("rnn", inputs, weight, lengths, [hidden], "h", "h", reverse)
    [f], fed_back = _functions(activations, 1, clip), layer.product(layer.before[0], "h")
    return layer.results(
        [layer.update(0, lambda *at: f(layer.input("h", *at) + fed_back("h", *at)))]
    )


def gru(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor,
    lengths: Tensor,
    hidden: Tensor,
    reverse: bool = False,
    activations: Any = ("sigmoid", "tanh"),
    clip: float | None = None,
    order: str = "rzn",
    linear_before_reset: bool = True,
) -> list[Tensor]:
    """Gated recurrent units. `order` is that of the reset gate, the update gate and the new value.

    `bias` is the new value's recurrent one. With `linear_before_reset`, as in PyTorch, the reset
    gate scales the biased product. Otherwise it scales the state.
    """
    layer = _Recurrence("gru", inputs, weight, lengths, [hidden], "rzn", order, reverse)
    layer.check_shape(bias, [layer.width])
    [f, g], [before] = _functions(activations, 2, clip), layer.before
    fed_back = layer.product(before, "rzn" if linear_before_reset else "rz")

    def gate(name: str, *at: Expr) -> Any:
        return f(layer.input(name, *at) + fed_back(name, *at))

    new = fed_back
    if not linear_before_reset:
        reset = compute(layer.shape, lambda *at: gate("r", *at) * before(*at), "gru_reset")
        new = layer.product(reset, "n")

    def step(*at: Expr) -> Any:
        recalled = new("n", *at) + bias[at[-1]].astype(layer.work)
        recalled = gate("r", *at) * recalled if linear_before_reset else recalled
        candidate = g(layer.input("n", *at) + recalled)
        return candidate + gate("z", *at) * (before(*at) - candidate)

    return layer.results([layer.update(0, step)])


def lstm(
    inputs: Tensor,
    weight: Tensor,
    peepholes: Tensor,
    lengths: Tensor,
    hidden: Tensor,
    cell: Tensor,
    reverse: bool = False,
    activations: Any = ("sigmoid", "tanh", "tanh"),
    clip: float | None = None,
    order: str = "ifgo",
    input_forget: bool = False,
) -> list[Tensor]:
    """Long short-term memory. `order` is that of the input, forget and output gates and the cell's.

    `peepholes`, (3, hidden), show the cell to the input, the output and the forget gate. With
    `input_forget`, the forget gate is one less the input gate.
    """
    layer = _Recurrence("lstm", inputs, weight, lengths, [hidden, cell], "ifgo", order, reverse)
    layer.check_shape(peepholes, [3, layer.width])
    [f, g], [h] = _functions(activations[:2], 2, clip), _functions(activations[2:], 1, None)
    fed_back = layer.product(layer.before[0], "ifgo")

    def gate(name: str, memory: Expr, *at: Expr) -> Any:
        seen = peepholes["iof".index(name), at[-1]].astype(layer.work) * memory
        return f(layer.input(name, *at) + fed_back(name, *at) + seen)

    def remembered(*at: Expr) -> Any:
        old = layer.before[1](*at)
        let_in = gate("i", old, *at)
        kept = 1 - let_in if input_forget else gate("f", old, *at)
        return kept * old + let_in * g(layer.input("g", *at) + fed_back("g", *at))

    cells = layer.update(1, remembered)
    shown = layer.update(0, lambda *at: gate("o", cells(*at), *at) * h(cells(*at)))
    return layer.results([shown, cells])


def _functions(activations: Any, count: int, clip: float | None) -> list[Callable[[Expr], Any]]:
    def function(name: str, *numbers: float) -> Callable[[Expr], Any]:
        check_choice("the activation", name, list(ACTIVATIONS))
        if clip is None:
            return lambda x: ACTIVATIONS[name](x, *numbers)
        return lambda x: ACTIVATIONS[name](ops.minimum(ops.maximum(x, -clip), clip), *numbers)

    return [function(*as_list(x)) for x in one_each(activations, count, "the activations")]


class _Recurrence:
    """The scan of a layer. Row `t` of a state is its value after `t` steps."""

    def __init__(
        self,
        name: str,
        inputs: Tensor,
        weight: Tensor,
        lengths: Tensor,
        firsts: Sequence[Tensor],
        gates: str,
        order: str,
        reverse: bool,
    ) -> None:
        check_floats(name, inputs)
        check_tensors(name, inputs, rank=3)
        check_tensors(name, weight, rank=2)
        if sorted(order) != sorted(gates):
            refuse(f"the order of {name} must have each letter of {gates!r}, but is {order!r}")
        self.name, self.order, self.reverse = name, order, reverse
        self.inputs, self.weight, self.lengths, self.firsts = inputs, weight, lengths, firsts
        (self.steps, batch, _), self.width = inputs.shape, weight.shape[0]
        self.check_shape(inputs, [self.steps, batch, self.width * len(gates)])
        self.check_shape(weight, [self.width, self.width * len(gates)])
        self.check_shape(lengths, [batch])
        for first in firsts:
            self.check_shape(first, [batch, self.width])
        self.work = working_type(inputs.dtype)
        self.shape = tidy(as_index(self.steps) + 1), batch, self.width
        self.states = [placeholder(self.shape, self.work, f"{name}_state") for _ in firsts]
        self.before: list[Element] = [
            lambda t, *at, state=x: state(t - 1, *at) for x in self.states
        ]

    def check_shape(self, x: Tensor, shape: Sequence[Any]) -> None:
        check_tensors(self.name, x, rank=len(shape))
        if not all(map(same_size, x.shape, shape)):
            refuse(f"{self.name} needs the shape {tuple(map(tidy, shape))}, but got {described(x)}")

    def input(self, gate: str, t: Expr, item: Expr, j: Expr) -> Any:
        column = self.order.index(gate) * self.width + j
        return self.inputs[self._time(t), item, column].astype(self.work)

    def product(self, state: Element, gates: str) -> Callable[..., Any]:
        """What reads `state @ weight` for one of some gates."""
        first, *_, last = sorted(2 * [self.order.index(gate) for gate in gates])
        k = reduce_axis((0, self.width), "k")
        products = compute(
            (*self.shape[:2], tidy((last - first + 1) * self.width)),
            lambda t, item, j: sum_(
                state(t, item, k) * widened(self.weight[k, first * self.width + j]), k
            ),
            f"{self.name}_product",
        )
        return lambda gate, t, item, j: products[
            t, item, (self.order.index(gate) - first) * self.width + j
        ]

    def update(self, state: int, step: Element) -> Tensor:
        """The later rows of the state of that number, where `step` gives an element of one."""

        def following(t: Expr, item: Expr, j: Expr) -> Expr:
            is_running = self._time(t) < self.lengths[item]
            return ops.select(is_running, step(t, item, j), self.before[state](t, item, j))

        result: Tensor = compute(self.shape, following, f"{self.name}_step")
        return result

    def results(self, updates: list[Tensor]) -> list[Tensor]:
        """The outputs and the last states."""
        first = compute(
            (1, *self.shape[1:]),
            lambda _, *at: [x(*at).astype(self.work) for x in self.firsts],
            f"{self.name}_init",
        )
        scanned = scan(_listed(first), updates, self.states, name=self.name)
        states, dtype = _listed(scanned), self.inputs.dtype

        def output(time: Expr, item: Expr, j: Expr) -> Expr:
            value = states[0][self.steps - time if self.reverse else time + 1, item, j]
            return ops.select(time < self.lengths[item], value, 0).astype(dtype)

        def last(state: Tensor) -> Any:
            return compute(
                self.shape[1:],
                lambda *at: state(self.steps, *at).astype(dtype),
                f"{self.name}_last",
            )

        outputs = compute((self.steps, *self.shape[1:]), output, f"{self.name}_output")
        return [outputs, *map(last, states)]

    def _time(self, t: Expr) -> Any:
        return self.steps - t if self.reverse else t - 1


def _listed(tensors: Any) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)
