"""The walk over an FX graph, which emits the translation of each node."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from tenloom.errors import DefinitionError, TenloomError
from tenloom.ir.dtype import BOOL
from tenloom.relax import op as R
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Constant, Expr, Var
from tenloom.relax.frontend.torch.decomposition import decomposition_of, traced
from tenloom.relax.frontend.torch.nodes import (
    arguments_of,
    first_line,
    layer_of,
    live_nodes,
    operator_name,
    reads_data,
)
from tenloom.relax.frontend.torch.symbols import SYMBOLIC, Symbols, expression
from tenloom.relax.frontend.torch.table import TRANSLATIONS, Context
from tenloom.relax.frontend.torch.tensors import Weights, as_tensor, dtype_of, shape_of
from tenloom.relax.frontend.torch.unsupported import Refusal, Unsupported
from tenloom.relax.frontend.torch.writes.mutation import out_of_place
from tenloom.relax.sizes import are_equal
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.topi.shapes import as_number, refuse

# Keywords that say where a result lies, or give its type, which the node's fake tensor has too.
_IMPLIED = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}
_IMPLIED |= {"output_dtype", "requires_grad"}

_OTHER_SIZES = (
    "At other sizes the module takes another path, or makes another Python number of a size.\n"
    "Compile it again, with an example of the sizes that you need."
)

# A decomposition may use its own operator on fewer axes. One that does so for ever is no help.
_MOST_RECURSIONS = 8


class Translator:
    """Emits FX graphs into the function that `builder` is building.

    A node that is refused does not stop the walk, so that `finish` can name them all. If `devices`
    names some types of device, a tensor on any other is refused.
    """

    def __init__(
        self, builder: BlockBuilder, weights: Weights, devices: Sequence[str] = ()
    ) -> None:
        self.builder, self.weights, self.symbols = builder, weights, Symbols(builder)
        self.seed = Var("seed", TensorStructInfo((), "int64"))
        self.draws: list[torch.fx.Node] = []  # The nodes that have used the seed.
        self._devices = devices
        self._open: list[torch.fx.Node] = []  # The node in hand, after those whose graphs hold it.
        self._refusals: list[Refusal] = []
        self._decomposing: list[Any] = []

    def draw(self, node: torch.fx.Node) -> tuple[Var, int]:
        """The seed, and a stream of random numbers that no other node has."""
        self.draws.append(node)
        return self.seed, len(self.draws) - 1

    def parameter(self, name: str, fake: torch.Tensor) -> Var:
        """A variable for a tensor like `fake`. Its symbols that are new become sizes."""
        for extent in fake.shape:
            self.symbols.declare(extent)
        return Var(name, TensorStructInfo(self.symbols.shape(fake), dtype_of(fake)))

    def inline(self, module: torch.fx.GraphModule, args: Sequence[Any]) -> list[Any]:
        """Emit a graph with `args` for its placeholders, and give its results in a flat list.

        A number among either is as for a Scalar in `translates`.
        """
        placeholders = module.graph.find_nodes(op="placeholder")
        values = dict(zip(placeholders, args, strict=True))
        for node, value in values.items():
            self.define(node.meta.get("val"), value)
        for node in live_nodes(module.graph):
            if node.op == "get_attr":
                value = operator.attrgetter(node.target)(module)
                is_tensor = isinstance(value, torch.Tensor)
                values[node] = self.weights.constant(value, node.target) if is_tensor else value
            elif node.op not in ("placeholder", "output"):
                with self.builder.layer(layer_of(node)):
                    values[node] = self._attempted(node, values)
        results = pytree.tree_leaves(module.graph.output_node().args)
        return [self._argument(x, values) for x in results]

    def check(self, condition: Any, message: str) -> None:
        """Raise a BoundsError at the call unless a condition, as `Symbols.scalar` gives, holds."""
        if not (isinstance(known := as_number(condition), int) and known):
            self.builder.emit(R.assert_op(as_tensor(condition, BOOL), message))

    def assume(self, guards: Sequence[Any]) -> None:
        """Check some of PyTorch's conditions on sizes, and simplify later sizes by them."""
        for guard in guards:
            needs = self.symbols.described(guard)
            self.check(
                self.symbols.scalar(guard),
                f"the model was exported for sizes with {needs}\n{_OTHER_SIZES}",
            )
        for guard in guards:
            if isinstance(guard, sympy.Eq):
                short, long = sorted(guard.args, key=sympy.count_ops)
                self.symbols.values.setdefault(long, self.symbols.scalar(short))

    def finish(self) -> None:
        """Raise one error for all the nodes that were refused."""
        if self._refusals:
            raise Unsupported(self._refusals)

    def _attempted(self, node: torch.fx.Node, values: dict[Any, Any]) -> Any:
        self._open.append(node)
        try:
            return self._translated(node, values)
        except TenloomError as fault:
            if self._decomposing:
                raise
            reason = getattr(fault.args[0], "parts", fault.args)[0]
            self._refusals.append(Refusal(node, self._open[0], reason))
            return pytree.tree_map(self._stand_in, node.meta.get("val"))
        finally:
            self._open.pop()

    def _stand_in(self, fake: Any) -> Any:
        """A value to go on with, in a graph that will never be built."""
        if isinstance(fake, SYMBOLIC):
            self.symbols.declare(fake)
        try:
            return self.parameter("refused", fake) if isinstance(fake, torch.Tensor) else None
        except TenloomError:  # Its readers are refused for its type, before they look at it.
            return None

    def _translated(self, node: torch.fx.Node, values: dict[Any, Any]) -> Any:
        fake = node.meta.get("val")
        if node.target is operator.getitem:
            fields = values[node.args[0]]
            return None if fields is None else fields[node.args[1]]
        if isinstance(fake, (*SYMBOLIC, int, float)) and not reads_data(node):
            return None  # Each reader translates its formula.
        for value in pytree.tree_leaves([fake, *(x.meta.get("val") for x in node.all_input_nodes)]):
            if isinstance(value, torch.Tensor):
                dtype_of(value)
                if self._devices and value.device.type not in self._devices:
                    refuse(f"it has a tensor on {value.device}")
        target = out_of_place(node.target) or node.target
        result = NotImplemented
        if translation := TRANSLATIONS.get(operator_name(target)):
            args, kwargs = self._arguments(target, node, values)
            result = translation(Context(self, node, values), *args, **kwargs)
        if result is NotImplemented:
            result = self._decomposed(target, node, values)
        return self.conformed(result, fake)

    def _decomposed(self, target: Any, node: torch.fx.Node, values: dict[Any, Any]) -> Any:
        decomposition = decomposition_of(target)
        if decomposition is None or self._decomposing.count(target) == _MOST_RECURSIONS:
            what = f"it needs {operator_name(target)}, which" if self._decomposing else "it"
            refuse(f"{what} has no translation")
        try:
            graph, guards = traced(decomposition, node)
        except Exception as fault:  # PyTorch raises errors of every type.
            raise DefinitionError(f"PyTorch cannot decompose it, by {first_line(fault)}") from fault
        self.assume(guards)
        self._decomposing.append(target)
        try:
            results = self.inline(graph, [values[x] for x in node.all_input_nodes])
        finally:
            self._decomposing.pop()
        return results if isinstance(node.meta["val"], list | tuple) else results[0]

    def _arguments(
        self, target: Any, node: torch.fx.Node, values: dict[Any, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        if not isinstance(target, torch._ops.OpOverload):
            args = [self._argument(x, values) for x in node.args]
            return args, {key: self._argument(x, values) for key, x in node.kwargs.items()}
        args, kwargs = [], {}
        for formal, given in zip(
            target._schema.arguments, arguments_of(node).values(), strict=True
        ):
            value = self._argument(given, values, is_size="int" in str(formal.type))
            if not formal.kwarg_only:
                args.append(value)
            elif formal.name not in _IMPLIED:
                kwargs[formal.name] = value
        return args, kwargs

    def _argument(self, given: Any, values: dict[Any, Any], is_size: bool = False) -> Any:
        if isinstance(given, list | tuple):
            return [self._argument(x, values, is_size) for x in given]
        fake = given.meta.get("val") if isinstance(given, torch.fx.Node) else given
        if isinstance(fake, (*SYMBOLIC, int, float)):
            return (self.symbols.size if is_size else self.symbols.scalar)(fake)
        return values[given] if isinstance(given, torch.fx.Node) else given

    def define(self, fake: Any, value: Any) -> None:
        """Let the new symbols of a placeholder stand for the sizes, or the number, of `value`."""
        if isinstance(fake, SYMBOLIC) and value is not None:
            self.symbols.define(fake, value)
        elif isinstance(fake, torch.Tensor) and value is not None:
            for extent, actual in zip(fake.shape, shape_of(value), strict=True):
                if not isinstance(extent, int):
                    self.symbols.define(extent, actual)

    def conformed(self, result: Any, fake: Any) -> Any:
        """`result`, emitted, with the types and the shapes that PyTorch traced."""
        if result is None or fake is None:
            return None
        if isinstance(fake, list | tuple):
            return [self.conformed(x, y) for x, y in zip(result, fake, strict=True)]
        if not isinstance(fake, torch.Tensor):
            return self._conformed_number(result, fake)
        value = self._emitted(as_tensor(result, dtype_of(fake)))
        if len(shape_of(value)) == fake.ndim:
            self.define(fake, value)
        shape = self.symbols.shape(fake)
        if len(shape) == len(shape_of(value)) and all(map(are_equal, shape, shape_of(value))):
            return value
        return self.builder.match_cast(value, TensorStructInfo(shape, dtype_of(fake)))

    def _conformed_number(self, result: Any, fake: Any) -> Any:
        if isinstance(result, Expr):
            result = self._emitted(as_tensor(result, dtype_of(fake)))
        # A `torch._check` may have given the number another name.
        if not self.symbols.define(fake, result) and result is not self.symbols.scalar(fake):
            both = [as_tensor(x, dtype_of(fake)) for x in (result, self.symbols.scalar(fake))]
            self.check(R.equal(*both), f"the model needs this number to be {expression(fake)}")
        return result

    def _emitted(self, value: Expr) -> Expr:
        return value if isinstance(value, Var | Constant) else self.builder.emit(value)
