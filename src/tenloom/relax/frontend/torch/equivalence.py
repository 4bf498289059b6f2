"""Value numbering of exported programs, which proves that two agree where some sizes are 1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import ExportedProgram

from tenloom.relax.frontend.torch.nodes import arguments_of, has_effect, operator_name
from tenloom.relax.frontend.torch.symbols import SYMBOLIC, evaluated_at, expression
from tenloom.relax.frontend.torch.tensors import as_array, memory_of
from tenloom.relax.frontend.torch.writes.stored import state_of, written_in

# Each gives its operand if it keeps the shape.
_VIEWS = {
    "view",
    "reshape",
    "_unsafe_view",
    "expand",
    "slice.Tensor",
    "contiguous",
    "clone",
    "alias",
}


class ValueNumbering:
    """Values with one number are equal, whenever the sizes named in `units` are 1."""

    def __init__(self, units: Collection[str]) -> None:
        self._units = units
        self._numbers: dict[Hashable, int] = {}
        self._sizes: dict[Any, Any] = {}
        self._draws: Counter[Hashable] = Counter()

    def of_program(
        self, program: ExportedProgram, names: Mapping[Any, str], guards: Sequence[Any]
    ) -> tuple[int, set[Any]]:
        """A number for all that a program gives and checks, and its guards in the same terms."""
        self._draws.clear()
        self._sizes = {
            symbol: sympy.S.One if name in self._units else sympy.Symbol(name, integer=True)
            for symbol, name in names.items()
        }
        inputs: list[Hashable] = []
        written = set(written_in(program))
        for spec in program.graph_signature.input_specs:
            # The name of a tensor that the module made says only how many came before it.
            if (made := program.constants.get(spec.target)) is None:
                inputs.append(spec.target or spec.arg.name)
            elif spec.target in written:
                inputs.append(memory_of(made))
            else:
                inputs.append((made.dtype, made.shape, as_array(made).tobytes()))
        conditions = {evaluated_at(x, self._sizes) for x in guards} - {sympy.true}
        return self._number(
            (self._of_graph(program.graph_module, inputs), *state_of([program]))
        ), conditions

    def _of_graph(self, module: torch.fx.GraphModule, inputs: Sequence[Hashable]) -> int:
        placeholders = module.graph.find_nodes(op="placeholder")
        numbers = {x: self._number(("input", y)) for x, y in zip(placeholders, inputs, strict=True)}
        effects = []
        for node in module.graph.nodes:
            if node.op == "get_attr":
                inner = module.get_submodule(node.target)
                count = len(inner.graph.find_nodes(op="placeholder"))
                numbers[node] = self._of_graph(inner, range(count))
            elif node.op != "placeholder":
                numbers[node] = self._of_node(node, numbers)
                if has_effect(node) and operator_name(node.target) != "_assert_tensor_metadata":
                    effects.append(numbers[node])
        return self._number(tuple(effects))

    def _of_node(self, node: torch.fx.Node, numbers: Mapping[torch.fx.Node, int]) -> int:
        name, given = operator_name(node.target), arguments_of(node)
        if name in _VIEWS and self._shape(node) == self._shape(given["self"]):
            return numbers[given["self"]]
        if name == "slice.Tensor":  # It has several spellings, and its shape says where it ends.
            given |= {"start": given["start"] or 0, "end": [*node.meta["val"].shape]}
        if name == "scaled_dot_product_attention" and self._shape(given["key"])[-2] == 1:
            given["is_causal"] = False  # Every query sees the first key.
        key = name, self._key([*given.items()], numbers)
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):
            self._draws[key] += 1  # Two draws with the same arguments differ.
        return self._number((key, self._draws[key]))

    def _key(self, given: Any, numbers: Mapping[torch.fx.Node, int]) -> Hashable:
        if isinstance(given, list | tuple):
            return tuple(self._key(x, numbers) for x in given)
        fake = given.meta.get("val") if isinstance(given, torch.fx.Node) else given
        if isinstance(fake, (*SYMBOLIC, int)):
            return str(evaluated_at(expression(fake), self._sizes))
        return numbers[given] if isinstance(given, torch.fx.Node) else repr(given)

    def _shape(self, node: torch.fx.Node) -> list[Any]:
        return [evaluated_at(expression(x), self._sizes) for x in node.meta["val"].shape]

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))
