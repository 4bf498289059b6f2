"""LLVM's types, values and names, and how each is spelled."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tenloom.ir.dtype import DType

_ELEMENTS = {"float32": "float", "float64": "double", "handle": "ptr"}


@dataclass(slots=True, unsafe_hash=True)  # Never changed. Frozen ones are slow to make.
class Type:
    """A scalar if it has one lane, and otherwise a vector."""

    element: str
    lanes: int = 1

    @property
    def is_float(self) -> bool:
        return self.element in ("float", "double")

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"


@dataclass(slots=True, unsafe_hash=True)
class Value:
    """A register or a constant. It prints with its type, as an argument does."""

    type: Type
    ref: str

    @property
    def is_constant(self) -> bool:
        return not self.ref.startswith("%")

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"


I1, I8, I32, I64, PTR, VOID = map(Type, ("i1", "i8", "i32", "i64", "ptr", "void"))
NO = Value(I1, "false")


@cache
def register_type(dtype: DType) -> Type:
    """The type that values are computed in. A 16-bit float is held as its bits."""
    return Type(_ELEMENTS.get(dtype.element, f"i{dtype.bits}"), dtype.lanes)


@cache
def memory_type(dtype: DType) -> Type:
    """The type that values are stored and passed in."""
    return Type("i8", dtype.lanes) if dtype.is_bool else register_type(dtype)


def extension(dtype: DType) -> str:
    """C callers widen small integers, and some callees rely on it."""
    if dtype.is_float or dtype.lanes > 1 or dtype.bits >= 32:
        return ""
    return " signext" if dtype.is_signed else " zeroext"


def constant(kind: Type, number: float) -> Value:
    """`number` in every lane."""
    if kind.is_float:
        # LLVM spells a float as the bits of the double that equals it.
        text = f"0x{struct.pack('>d', number).hex().upper()}"
    elif kind.element == "ptr":
        text = f"inttoptr (i64 {number} to ptr)" if number else "null"
    else:
        text = str(int(number))
    return Value(kind, text if kind.lanes == 1 else f"splat ({kind.element} {text})")


def literal(dtype: DType, number: float) -> Value:
    """A scalar constant of the program."""
    if dtype.is_half:
        number = int(np.array(number, dtype.numpy).view(np.uint16))
    return constant(register_type(dtype), number)


def sequence(element: str, numbers: Iterable[int]) -> Value:
    """A constant vector of integers."""
    lanes = [f"{element} {number}" for number in numbers]
    return Value(Type(element, len(lanes)), f"<{', '.join(lanes)}>")


def identifier(name: str) -> str:
    """What is left of a user's name once it is safe in LLVM IR and in C. It may not be unique."""
    return re.sub(r"^(?=[0-9])|[^A-Za-z0-9_]", "_", name[:64])


def global_name(name: str) -> str:
    """A reference to the symbol that has exactly this name."""
    if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", name):
        return f"@{name}"
    return '@"' + "".join(f"\\{byte:02X}" for byte in name.encode()) + '"'
