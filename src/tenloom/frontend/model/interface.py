"""What a model takes and gives, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model import trees
from tenloom.frontend.model.trees import Tree
from tenloom.ir.expr import Expr, IntImm, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.relax.frontend.imported import Dimensions, Imported, Passing, Port


class Slot(NamedTuple):
    """A `Port` with its type. A `dtype` or a `shape` that is None is not known, or has no meaning.

    A symbolic extent is its text, such as "batch" or "2 * n".
    """

    name: str
    passing: Passing = Passing.TENSOR
    value: Any = None
    dtype: str | None = None
    shape: Dimensions | None = None

    def __str__(self) -> str:
        if self.passing == Passing.FIXED:
            return f"{self.name}={self.value!r}"
        if self.passing == Passing.SIZE:
            return f"{self.name}: int"
        if self.passing == Passing.NUMBER:
            return f"{self.name}: {self.dtype}"
        extents = ["..."] if self.shape is None else ["?" if x is None else x for x in self.shape]
        return f"{self.name}: {self.dtype or 'shape'}[{', '.join(map(str, extents))}]"


@dataclass(frozen=True)
class Interface:
    """`parameters` are in the order of a call by position. Their leaves are places in `inputs`."""

    name: str
    parameters: Mapping[str, Tree]
    inputs: Sequence[Slot]
    is_pytorch: bool = False  # Then a call that has no array gives tensors.

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """The value of each input in a call. A fixed one may be left out, but may not differ."""
        given = dict(zip(self.parameters, args, strict=False))
        if len(args) > len(given):
            raise self._refusal(f"got {len(args)} inputs by position")
        for name in named:
            if name in given:
                raise self._refusal(f"got the input '{name}' both by position and by name")
            if name not in self.parameters:
                raise self._refusal(f"has no input named '{name}'")
        given.update(named)
        values = [x.value for x in self.inputs]
        for name, tree in self.parameters.items():
            if name in given:
                for position, value in trees.flatten(tree, given[name], name):
                    values[position] = value
            elif any(self.inputs[n].passing != Passing.FIXED for n in trees.leaves(tree)):
                raise self._refusal(f"got no value for the input '{name}'")
        for slot, value in zip(self.inputs, values, strict=True):
            if slot.passing == Passing.FIXED:
                _require_same(slot, value)
        return values

    def _refusal(self, what: str) -> ArgumentError:
        takes = ", ".join(self.parameters) or "none"
        return ArgumentError(diagnosis(f"'{self.name}' {what}", f"Its inputs are: {takes}."))

    def to_json(self) -> Any:
        parameters = {name: trees.to_json(tree) for name, tree in self.parameters.items()}
        return {**vars(self), "parameters": parameters}

    @classmethod
    def from_json(cls, data: Any) -> Interface:
        parameters = {name: trees.from_json(tree) for name, tree in data["parameters"].items()}
        return cls(data["name"], parameters, slots_from_json(data["inputs"]), data["is_pytorch"])


def slots_from_json(data: Any) -> list[Slot]:
    return [Slot(name, Passing(passing), *rest) for name, passing, *rest in data]


def input_slots(imported: Imported) -> list[Slot]:
    return _slots(imported.inputs, [x.struct_info for x in imported.mod["main"].params])


def output_slots(imported: Imported) -> list[Slot]:
    return _slots(imported.outputs, imported.mod["main"].ret_struct_info.fields)


def _slots(ports: Sequence[Port], infos: Sequence[Any]) -> list[Slot]:
    remaining = iter(infos)

    def slot(port: Port) -> Slot:
        if port.passing == Passing.FIXED:
            return Slot(*port)
        info = next(remaining)
        dtype = port.dtype or (info.dtype and f"{info.dtype}")
        return Slot(*port[:3], dtype, [*map(_extent, info.shape)])

    return [*map(slot, ports)]


def _extent(extent: Expr) -> int | str:
    match extent:
        case IntImm():
            return extent.value
        case Var():
            return extent.name
    return str(substitute(as_index(extent), {x: Var(x.name) for x in extent.free_vars}))


def _require_same(slot: Slot, value: Any) -> None:
    """1 is not 1.0 or True, since each would give a result of another type."""
    if type(value) is not type(slot.value) or repr(value) != repr(slot.value):
        is_plain = isinstance(value, str | int | float | None)
        got = repr(value) if is_plain else f"a {type(value).__name__}"
        what = f"input '{slot.name}' must be {slot.value!r}, but got {got}"
        advice = "Compile again with this one, or make the input a tensor."
        raise ArgumentError(diagnosis(what, "The model was compiled for that value.", advice))
