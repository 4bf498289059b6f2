"""The form of a call: all that the user's function can see of its arguments."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from tenloom.frontend.jit.arrays import FLOATS, as_nd, constant_key, is_array
from tenloom.frontend.jit.marks import Marks
from tenloom.ir.dtype import INT32, INT64, DType
from tenloom.runtime.devices import Device

# The position of an argument, then its position in each list or tuple that holds it.
Path = tuple[int, ...]


class Fixed(IntEnum):
    """Which of a call's numbers are constants, whatever `symbolic` says. Each adds to the last."""

    NOTHING = 0
    FLOATS = 1
    INTEGERS = 2


@dataclass(frozen=True)
class Size:
    """An integer that is left to run time. It has the type that it would have as a constant."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Array:
    name: str
    shape: tuple[int | Size, ...]
    dtype: DType


@dataclass(frozen=True)
class Float:
    name: str


@dataclass(frozen=True)
class Constant:
    """It does not hold its value, which a cache of forms would then keep alive."""

    key: Hashable
    path: Path


@dataclass(frozen=True)
class Nested:
    kind: type
    items: tuple[Form, ...]


Form = Array | Size | Float | Constant | Nested


class Call:
    """The `forms` of some arguments, with the `sizes` that their variables have this time.

    `paths` lead to what the kernel takes. `names` pairs each argument's with its parameter's.
    """

    def __init__(
        self,
        function: str,
        names: Sequence[tuple[str, str]],
        values: Sequence[Any],
        marks: Marks,
        fixed: Fixed,
    ) -> None:
        self.sizes: dict[str, int] = {}
        self.paths: list[Path] = []
        self.arrays: list[Any] = []
        self.devices: list[Device] = []
        self.constants: dict[Path, Any] = {}
        self._function, self._marks, self._fixed = function, marks, fixed
        self.scalars: set[type] = set()  # The types of the numbers that are left to run time.
        self._unnamed: dict[int, str] = {}
        self.forms = tuple(
            self._form(value, *name, (n,))
            for n, (name, value) in enumerate(zip(names, values, strict=True))
        )

    def _form(self, value: Any, name: str, parameter: str, path: Path) -> Form:
        if isinstance(value, list | tuple):
            items = [
                self._form(x, f"{name}[{n}]", parameter, (*path, n)) for n, x in enumerate(value)
            ]
            return Nested(type(value), tuple(items))
        if is_array(value):
            self.paths.append(path)
            return self._array(value, name, parameter)
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(value, FLOATS) and len(path) == 1 and self._fixed < Fixed.FLOATS:
            self.paths.append(path)
            self.scalars.add(float)
            return Float(name)
        is_marked = type(value) is int and self._marks.is_variable(parameter)
        if is_marked and self._fixed < Fixed.INTEGERS and INT64.holds(value):
            self.paths.append(path)
            self.scalars.add(int)
            return self._size(name, value)
        self.constants[path] = value
        return Constant(constant_key(value), path)

    def _array(self, value: Any, name: str, parameter: str) -> Array:
        view = as_nd(value, f"argument '{name}' of '{self._function}'")
        self.arrays.append(value)
        self.devices.append(view.device)
        shape: list[int | Size] = [*view.shape]
        for axis, mark in self._marks.of_axes(parameter, view.shape).items():
            length = view.shape[axis]
            # Operators demand one variable for axes that must agree, so equal lengths share one.
            if not isinstance(mark, str):
                mark = self._unnamed.setdefault(length, f"{name}.shape[{axis}]")
            shape[axis] = self._size(mark, length)
        return Array(name, tuple(shape), view.dtype)

    def _size(self, name: str, value: int) -> Size:
        return Size(name, INT32 if INT32.holds(self.sizes.setdefault(name, value)) else INT64)
