"""The tuples, dicts and strings that a user's program is handed. Each only adds ways to read it."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any, SupportsIndex, TypeVar, overload

from tenloom.ir import ops
from tenloom.ir.operand import Equality
from tenloom.ir.stmt import Allocate, Block, Check, Let, Stmt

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


class String(str):
    """A string that also reads as a constant does, by its `value`."""

    value = property(str.__str__)


class StmtSeq(tuple[Stmt, ...]):
    """A block as a user's program sees it: a tuple that also has the attributes of its `head`.

    So `loop.body.value` reads a loop's only store, and `body.body` what follows an allocation.
    """

    __slots__ = ()

    @property
    def head(self) -> Stmt | None:
        """A lone statement, or a first one that holds for all the rest. A sequence has none."""
        return self[0] if len(self) == 1 or self._opens_scope else None

    @property
    def _opens_scope(self) -> bool:
        return bool(self) and isinstance(self[0], Allocate | Check | Let)

    def __getattr__(self, name: str) -> Any:
        if name == "body" and self._opens_scope:
            return StmtSeq(self[1:])
        if name == "seq":
            return self
        if name.startswith("__") or self.head is None:
            raise AttributeError(f"a sequence of statements has no attribute {name!r}")
        return getattr(self.head, name)

    def __repr__(self) -> str:
        from tenloom.ir.text.printer import format_block

        return format_block(self)


def nested(block: Block) -> StmtSeq:
    """`block`, with every block in it a `StmtSeq`."""
    return StmtSeq(stmt.map_blocks(nested) for stmt in block)


def convert(value: Any) -> Any:
    """A number as a constant, and a list or a dict with its numbers so. All else is as it was."""
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    return ops.convert(value) if isinstance(value, numbers.Real | Equality) else value
