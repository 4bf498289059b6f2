"""A compiled subgraph, and the passage of PyTorch's tensors into it and out of it.

A kernel reads and writes dense, row-major arrays. A tensor that PyTorch lays out in another order,
such as channels last, crosses with its axes in that order, and is permuted inside the graph.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tenloom import relax
from tenloom.errors import TenloomError
from tenloom.frontend.model.arrays import as_tensor as tensor_on
from tenloom.relax import op as R
from tenloom.relax.frontend.torch.symbols import SYMBOLIC, expression, numbers_in
from tenloom.relax.frontend.torch.tensors import Weights, as_tensor, dtype_of
from tenloom.relax.frontend.torch.translator import Translator
from tenloom.runtime.devices import cpu

Conversion = Callable[[Any], Any]


class Subgraph(torch.nn.Module):  # type: ignore[misc]
    """It is translated when it is made, and can be called once it is built."""

    def __init__(self, module: torch.fx.GraphModule) -> None:
        super().__init__()
        builder = relax.BlockBuilder()
        self._translator = Translator(builder, Weights(borrow=True), devices=["cpu"])
        self._params: list[relax.Var] = []
        self._inputs: list[tuple[int, Conversion]] = []
        self._outputs: list[Conversion] = []
        fakes = {x.name: x.meta.get("val") for x in module.graph.find_nodes(op="placeholder")}
        tensors = [x for x in fakes.values() if isinstance(x, torch.Tensor)]
        self._extents = {s for x in tensors for n in x.shape for s in expression(n).free_symbols}
        self._bare_extents = {expression(n) for x in tensors for n in x.shape}
        numbers = [n for x in fakes.values() for n in numbers_in(x) if isinstance(n, torch.SymInt)]
        self._typical = {str(n): n.node.hint for n in numbers if n.node.has_hint()}
        with builder.function("main"):
            args = [self._argument(n, name, fake) for n, (name, fake) in enumerate(fakes.items())]
            values = self._translator.inline(module, args)
            self._translator.finish()
            nodes = module.graph.output_node().args[0]
            results = [self._result(x, y.meta["val"]) for x, y in zip(values, nodes, strict=True)]
            self._has_seed = bool(self._translator.draws)
            builder.emit_func_output(
                results, self._params + [self._translator.seed] * self._has_seed
            )
        self._mod = builder.get()

    def build(self, target: str) -> None:
        """Compile it, for the sizes of the call that was traced."""
        names = self._translator.symbols.named
        sizes = {name: x for name, x in self._typical.items() if name in names}
        machine = relax.VirtualMachine(relax.build(self._mod, target, sizes=sizes), cpu())
        self._run = machine["main"].flat()
        del self._mod, self._translator

    def __call__(self, *args: Any) -> list[Any]:
        arrays = [convert(args[n]) for n, convert in self._inputs]
        if self._has_seed:
            arrays.append(torch.empty((), dtype=torch.int64).random_())
        return [convert(x) for convert, x in zip(self._outputs, self._run(*arrays), strict=True)]

    def _argument(self, position: int, name: str, fake: Any) -> Any:
        """What stands for a placeholder, or None if the graph cannot read it or need not."""
        if isinstance(fake, torch.Tensor):
            try:
                info = self._translator.parameter(name, fake).struct_info
            except TenloomError:  # Its readers are refused, so it goes to no subgraph in the end.
                return None
            order = _memory_order(fake)
            convert = _dense if order is None else lambda x: _dense(x.permute(order))
            info = info if order is None else info.shaped(info.shape[n] for n in order)
            param = self._taken(position, relax.Var(name, info), convert)
            return param if order is None else R.permute_dims(param, np.argsort(order))
        if not isinstance(fake, SYMBOLIC):
            return None
        symbols, formula = self._translator.symbols, expression(fake)
        if not formula.is_Symbol or formula in self._bare_extents:
            return None
        if formula in self._extents or _is_size(fake):
            symbols.declare(fake)
            info = relax.ShapeStructInfo([symbols.size(fake)])
            self._taken(position, relax.Var(name, info), lambda x: (x,))
            return None
        info = relax.TensorStructInfo((), dtype := dtype_of(fake))
        return self._taken(position, relax.Var(name, info), lambda x: np.array(x, dtype.numpy))

    def _taken(self, position: int, param: relax.Var, convert: Conversion) -> relax.Var:
        self._params.append(param)
        self._inputs.append((position, convert))
        return param

    def _result(self, value: Any, fake: Any) -> Any:
        if fake is None:
            self._outputs.append(lambda _: None)
            return relax.const(0)
        value = as_tensor(value, dtype_of(fake))
        if not isinstance(fake, torch.Tensor):
            self._outputs.append(np.ndarray.item)
        elif (order := _memory_order(fake)) is None:
            self._outputs.append(tensor_on)
        else:
            inverse = np.argsort(order).tolist()
            self._outputs.append(lambda x: tensor_on(x.transpose(inverse)))
            return R.permute_dims(value, order)
        return value


def _is_size(fake: Any) -> bool:
    ranges = fake.node.shape_env
    return isinstance(fake, torch.SymInt) and bool(ranges.bound_sympy(expression(fake)).lower >= 0)


def _dense(tensor: torch.Tensor) -> Any:
    return tensor.contiguous()


def _memory_order(fake: torch.Tensor) -> list[int] | None:
    """The axes from the longest stride to the shortest, or None if that is their own order."""
    extents, strides = ([*map(optimization_hint, x)] for x in (fake.shape, fake.stride()))
    moving = [n for n in range(fake.ndim) if extents[n] != 1 and strides[n]]
    places = iter(sorted(moving, key=lambda n: -strides[n]))
    order = [next(places) if n in moving else n for n in range(fake.ndim)]
    return None if order == sorted(order) else order
