"""TVM's containers. Here they are a tuple and a dict."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, SupportsIndex, TypeVar, overload

from tenloom.ir import ops
from tenloom.ir.operand import Equality

T = TypeVar("T")


class Array(tuple[T, ...]):
    """A tuple that joins with lists too, as do its slices. TVM's slices are lists."""

    __slots__ = ()

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> Array[T]: ...

    def __getitem__(self, index: Any) -> Any:
        found = tuple.__getitem__(self, index)
        return Array(found) if type(index) is slice else found

    def __add__(self, other: Any) -> Array[T]:
        return Array((*self, *other)) if isinstance(other, list | tuple) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        return other + type(other)(self) if type(other) in (list, tuple) else NotImplemented


Map = dict


def convert(value: Any) -> Any:
    """A number as a constant, and a list or a dict with its numbers so. All else is as it was."""
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    return ops.convert(value) if isinstance(value, numbers.Real | Equality) else value
