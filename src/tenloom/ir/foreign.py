"""Nodes that reach code outside the program. What that code does is not checked."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from tenloom.ir.buffer import Buffer
from tenloom.ir.callees import Op
from tenloom.ir.dtype import HANDLE, INDEX, DType, as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.stmt import Stmt


class Access(enum.Flag):
    """What outside code may do with the memory that it is handed."""

    READ = 1
    WRITE = 2


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Address(Expr):
    """A pointer to an element of a buffer. Indices are as in `Load`, scalar, and never checked.

    With a `layout`, it is the array that starts there: its extents, then its strides in elements.
    A Python function receives that array, and any other the pointer alone.
    """

    buffer: Buffer
    indices: tuple[Expr, ...]
    access: Access
    layout: tuple[Expr, ...] | None

    def __post_init__(self) -> None:
        operands = self.indices + (self.layout or ())
        self._require(all(x.dtype == INDEX for x in operands), "indices", *operands)
        self._derive(HANDLE, *operands, loads=True)

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        rank = len(self.indices)
        layout = None if self.layout is None else tuple(operands[rank:])
        return Address(self.buffer, tuple(operands[:rank]), self.access, layout)


# Before the name of a Python function, whose result is by default its last argument.
TRACE = "trace:"
# Before a JSON list: a Python function's name, then its arguments. Each is a string, or null where
# the kernel passes a value.
WITH_TEXT = "text:"


class Language(enum.Enum):
    """Where a foreign function lives."""

    C = "call_extern"  # In the function's imported code, or in the process.
    LLVM = "call_llvm_pure_intrin"  # An intrinsic.
    PYTHON = "call_packed"  # Registered by name.
    PTX = "call_ptx"  # One of `target.instructions`. It is all of an `Evaluate`, in a GPU kernel.


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class ForeignCall(Expr):
    """A call to outside code. Like a load, it is never moved past another statement.

    A C function's result is ignored where the call is all of an `Evaluate`, and may then be void.
    """

    dtype: DType
    language: Language
    name: str
    args: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self._derive(as_dtype(self.dtype), *self.args, loads=True)

    @property
    def op(self) -> Op:
        return Op.get(self.name if self.name.startswith("tir.") else f"tir.{self.language.value}")

    def with_operands(self, operands: Sequence[Expr]) -> Expr:
        return ForeignCall(self.dtype, self.language, self.name, tuple(operands))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Import(Stmt):
    """Source that defines C functions. Lowering moves it from the body to the `Function`."""

    language: Language
    text: str
