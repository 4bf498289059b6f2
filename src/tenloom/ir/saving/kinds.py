"""The table of node kinds. A name in a file means what this table says, or nothing."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.saving.forms import Form
from tenloom.ir.support.registry import Registry


class Role(enum.Enum):
    """What a field means to structural equality."""

    MEANING = enum.auto()
    LABEL = enum.auto()  # A name or a line number, which changes no result.
    BINDS = enum.auto()  # Variables, buffers or axes that the node introduces.


@dataclass(frozen=True)
class Field:
    """`name` is the file's. `source` is the attribute that holds the value, or a getter.

    A file leaves out a field whose JSON is `usual`, which is how a kind can gain a field.
    """

    name: str
    form: Form
    source: str | Callable[[Any], Any] = ""
    role: Role = Role.MEANING
    usual: Any = ...

    def of(self, value: Any) -> Any:
        if isinstance(self.source, str):
            return getattr(value, self.source or self.name)
        return self.source(value)


@dataclass(frozen=True)
class Kind:
    """`make` takes the fields in order. `check` raises unless a value is fit to save and to load.

    A value that `has_identity` is equal only to itself. `stand_ins` lists what a value makes again
    when it is loaded, each with the node to save in its place.
    """

    name: str
    fields: tuple[Field, ...]
    make: Callable[..., Any]
    check: Callable[[Any], None]
    has_identity: bool
    stand_ins: Callable[[Any], Iterable[tuple[Any, Any]]]


KINDS: Registry[Kind] = Registry()
_by_type: Registry[Kind] = Registry()


def register(
    name: str,
    types: type | tuple[type, ...],
    *fields: Field,
    make: Callable[..., Any] | None = None,
    check: Callable[[Any], None] = lambda value: None,
    has_identity: bool = False,
    stand_ins: Callable[[Any], Iterable[tuple[Any, Any]]] = lambda value: (),
) -> None:
    """Add a kind for exactly these types: a subclass may hold more than its fields tell."""
    types = types if isinstance(types, tuple) else (types,)
    kind = KINDS[name] = Kind(name, fields, make or types[0], check, has_identity, stand_ins)
    _by_type.update(dict.fromkeys(types, kind))


def kind_of(value: Any) -> Kind:
    """A subclass that adds only methods names its base in `saved_as`."""
    base = vars(type(value)).get("saved_as", type(value))
    if (kind := _by_type.get(base) or _by_type.find(base)) is None:
        raise ArgumentError(
            diagnosis(
                f"a {type(value).__name__} has no saved form, so it cannot be saved or compared",
                "Use tensors, operations, expressions, schedules and lowered modules, with",
                "numbers, strings, lists, tuples and dicts around them.",
            )
        )
    return kind


def reachable(roots: Iterable[Any], stand_ins: Mapping[int, Any]) -> Iterator[Any]:
    """The roots and all that they hold, once each. `stand_ins` replaces values by their `id`."""
    seen: dict[int, Any] = {}
    stack = list(roots)
    while stack:
        value = stack.pop()
        value = stand_ins.get(id(value), value)
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            for field in kind_of(value).fields:
                stack += field.form.children(field.of(value))
