"""A definition as a member of a module."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

from tenloom.ir.function import Function
from tenloom.ir.saving.hashing import StructuralHash, digest, structural_hash
from tenloom.lowering.block_form import create_prim_func
from tenloom.lowering.lifting import lifted
from tenloom.lowering.size_limits import without_size_limits
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import PlaceholderOp, Tensor

SCHEDULED = "tir.is_scheduled"  # The attribute of a function whose loops must stay as they are.


class DefinedFunction(Function):
    """A function that is its `definition`, which is all that graph passes and builds read.

    Whoever prints, saves or inspects it sees `loops`. Unless they are the ones that it was lifted
    from, they are made then, in the block form.
    """

    saved_as = Function
    definition: Definition

    def __new__(cls, definition: Definition | None = None, /, **fields: Any) -> Any:
        # `dataclasses.replace` gives only fields, and what it changed may be no definition.
        return super().__new__(cls) if definition else Function(**fields)

    def __init__(self, definition: Definition, /, **fields: Any) -> None:
        """The `fields` are `name`, `attrs`, `is_private` and `loops`."""
        vars(self).update({"attrs": {}, **fields, "definition": definition})

    @cached_property
    def loops(self) -> Function:
        return create_prim_func(self.definition.args)

    params, body, llvm_imports, c_imports, level, lines = (
        property(attrgetter(f"loops.{field}"))
        for field in ("params", "body", "llvm_imports", "c_imports", "level", "lines")
    )

    def relabelled(self, **labels: Any) -> Function:
        if labels.get("attrs", {}).get(SCHEDULED):
            return replace(self, **labels)
        fields = vars(self) | labels
        return DefinedFunction(fields.pop("definition"), **fields)


def with_definition(function: Any) -> Any:
    """A module's member, with the definition that its loops lift to if it has none yet."""
    if not isinstance(function, Function) or isinstance(function, DefinedFunction):
        return function
    if (args := lifted(without_size_limits(function))) is None:
        return function
    outputs = [x for x in args if isinstance(x, Tensor) and not isinstance(x.op, PlaceholderOp)]
    labels = {key: getattr(function, key) for key in ("name", "attrs", "is_private")}
    return DefinedFunction(Definition(args, outputs), loops=function, **labels)


def hash_of(function: Any) -> StructuralHash:
    """The structural hash of any member of a module."""
    if not isinstance(function, DefinedFunction):
        return structural_hash(function)
    structure, names, lines = function.definition.hash
    attrs = sorted(function.attrs.items())
    return StructuralHash(digest(structure, attrs), digest(names, function.name), lines)


def parameters(function: Function) -> list[Any]:
    """Its scalar variables, and for each array a buffer or a tensor. This makes no loops."""
    if isinstance(function, DefinedFunction):
        return list(function.definition.args)
    return list(function.params)
