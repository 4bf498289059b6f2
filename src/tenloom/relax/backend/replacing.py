"""Putting other builds of some kernels in a built graph, with the weights as those want them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

from tenloom.auto.building.entries import BuiltKernel
from tenloom.auto.building.packing import Packing, laid_out
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.expr import Expr, IntImm
from tenloom.relax.backend.executable import Executable, KernelSource
from tenloom.relax.backend.program import Home, KernelCall, Value
from tenloom.runtime.ndarray import NDArray


def unpacked(args: Sequence[Any], function: Any, packings: Mapping[int, Packing]) -> list[Any]:
    """The arguments of a call, with each packed constant as the definition has it."""
    return [
        packings[n].undone(x, _shape_of(function, n)) if n in packings else x
        for n, x in enumerate(args)
    ]


def with_kernels(built: Executable, new: Mapping[str, BuiltKernel]) -> Executable:
    """`built` with the `new` kernels, each of the same definition as the one that it replaces."""
    arrays: list[tuple[Any, Packing | None]] = []
    places: dict[object, int] = {}

    def constant(value: Value, shape: Any, old: Packing | None, packing: Packing | None) -> Value:
        key = value.place, None if old == packing else (old, packing, *shape)
        if key not in places:
            places[key], array = len(arrays), built.constants[value.place].memory
            if old != packing:
                array = old.undone(array, shape) if old else array.reshape(shape)
            arrays.append((array, None if old == packing else packing))
        if old != packing:
            extents = packing.shape_of(shape) if packing else shape
            value = replace(value, shape=[IntImm(INDEX, extent) for extent in extents])
        return replace(value, place=places[key])

    def changed(node: Any) -> Any:
        match node:
            case KernelCall(kernel, args) if kernel in new:
                (function, old), packings = built.sources[kernel], new[kernel].packings
                own = [
                    constant(x, _shape_of(function, n), old.get(n), packings.get(n))
                    if isinstance(x, Value) and n in {*old, *packings}
                    else changed(x)
                    for n, x in enumerate(args)
                ]
                return replace(node, args=own)
            case Value():
                return constant(node, (), None, None) if node.home is Home.CONSTANT else node
            case list() | tuple():
                return type(node)(map(changed, node))
        if is_dataclass(node) and not isinstance(node, Expr | type):
            return replace(node, **{x.name: changed(getattr(node, x.name)) for x in fields(node)})
        return node

    programs = changed(list(built.programs.values()))
    constants = [NDArray(copy, as_dtype(copy.dtype)) for copy in laid_out(arrays)]
    kernels = built.kernels | {name: kernel.module for name, kernel in new.items()}
    sources = {x: KernelSource(built.sources[x].function, new[x].packings) for x in new}
    return Executable(programs, kernels, constants, built.target, built.sources | sources)


def _shape_of(function: Any, position: int) -> list[int]:
    return [int(extent) for extent in function.definition.inputs[position].shape]
