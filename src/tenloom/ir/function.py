"""Functions and modules."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.stmt import Block
from tenloom.ir.visit import ordered, written_buffers


@dataclass(frozen=True, eq=False, repr=False)
class Function:
    """A kernel. Its parameters are row-major arrays and scalars, in the caller's order.

    `llvm_imports` are modules of LLVM IR, as text, that define C functions for the body to call.
    `c_imports` are C source that does the same for the target "c".
    """

    name: str
    params: tuple[Buffer | Var, ...]
    body: Block
    llvm_imports: tuple[str, ...] = ()
    c_imports: tuple[str, ...] = ()

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(param for param in self.params if isinstance(param, Buffer))

    @cached_property
    def sizes(self) -> tuple[Var, ...]:
        """The index variables that are not passed, but solved from the arrays' shapes."""
        in_shapes = {var for b in self.buffers for extent in b.shape for var in extent.free_vars}
        return tuple(ordered(in_shapes - {p for p in self.params if isinstance(p, Var)}))

    @cached_property
    def outputs(self) -> tuple[Buffer, ...]:
        """The array parameters that the body writes."""
        written = written_buffers(self.body)
        return tuple(buffer for buffer in self.buffers if buffer in written)

    def script(self) -> str:
        """The function as text, in TVMScript's style."""
        from tenloom.ir.printer import format_function

        return format_function(self)

    def __repr__(self) -> str:
        return self.script()


class _NoSuchFunction(ArgumentError, KeyError):
    """`in` and `get` need a `KeyError`, which would print its text in quotes."""

    __str__ = Exception.__str__


class IRModule(Mapping[str, Function]):
    """Functions by name."""

    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = dict(functions)

    def __getitem__(self, name: str) -> Function:
        if name not in self.functions:
            known = ", ".join(map(repr, self.functions)) or "none"
            raise _NoSuchFunction(diagnosis(f"no function is named {name!r}", f"There is {known}."))
        return self.functions[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def script(self) -> str:
        """The module as text, in TVMScript's style."""
        from tenloom.ir.printer import format_module

        return format_module(self)

    def __repr__(self) -> str:
        return self.script()
