"""The forms that a node's field may take in a file."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from tenloom.ir.dtype import as_dtype


class Malformed(Exception):
    """A node breaks a rule of the format. Whoever catches this says which node."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Malformed(otherwise)


def excerpt(data: Any) -> str:
    """A piece of JSON, short enough for a message."""
    text = json.dumps(data)
    return text if len(text) <= 40 else f"{text[:37]}..."


@dataclass(frozen=True)
class Form:
    """`write(value, refer)` gives JSON, and `read(data, follow)` gives the value back.

    `refer` turns another node into its number. `follow` does the reverse, for a node of some types.
    """

    write: Callable[[Any, Callable[[Any], Any]], Any]
    read: Callable[[Any, Callable[[Any, tuple[type, ...]], Any]], Any]

    def children(self, value: Any) -> list[Any]:
        found: list[Any] = []
        self.write(value, found.append)
        return found


def _scalar(
    what: str, fits: Callable[[Any], object], parse: Callable[[Any], Any], show: Callable[..., Any]
) -> Form:
    def read(data: Any, _: object) -> Any:
        if not fits(data):
            raise Malformed(f"{excerpt(data)} is not {what}")
        return parse(data)

    return Form(lambda value, _: show(value), read)


def _spelled(pattern: str) -> Callable[[Any], object]:
    return lambda data: isinstance(data, str) and re.fullmatch(pattern, data)


TEXT = _scalar("a string", lambda data: isinstance(data, str), str, str)
FLAG = _scalar("true or false", lambda data: isinstance(data, bool), bool, bool)
COUNT = _scalar("a count", lambda data: type(data) is int and data >= 0, int, int)
DTYPE = _scalar("a dtype", lambda data: isinstance(data, str), as_dtype, str)
# Constants are strings: JSON has no NaN, and many of its readers round integers past 2**53.
MOST_DIGITS = 400
INTEGER = _scalar(
    "an integer in a string", _spelled(f"-?[0-9]{{1,{MOST_DIGITS}}}"), int, "{:d}".format
)
REAL = _scalar(
    "a float in a string",
    _spelled(r"nan|-?(inf|[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?)"),
    float,
    lambda value: repr(float(value)),
)


def one_of(choices: Mapping[str, Any]) -> Form:
    names = {value: name for name, value in choices.items()}
    return _scalar(
        f"one of {', '.join(choices)}",
        lambda data: isinstance(data, str) and data in choices,
        choices.__getitem__,
        names.__getitem__,
    )


def node(*types: type) -> Form:
    """The number of an earlier node, which is of one of `types`."""
    return Form(lambda value, refer: refer(value), lambda data, follow: follow(data, types))


def optional(form: Form) -> Form:
    return Form(
        lambda value, refer: None if value is None else form.write(value, refer),
        lambda data, follow: None if data is None else form.read(data, follow),
    )


def many(form: Form) -> Form:
    def read(data: Any, follow: Any) -> tuple[Any, ...]:
        if not isinstance(data, list):
            raise Malformed(f"{excerpt(data)} is not a list")
        return tuple(form.read(item, follow) for item in data)

    return Form(lambda values, refer: [form.write(value, refer) for value in values], read)


def pairs(key: Form, value: Form) -> Form:
    """A mapping, as a list of pairs: the order of an object's members may not survive."""

    def read(data: Any, follow: Any) -> dict[Any, Any]:
        if not isinstance(data, list) or not all(type(x) is list and len(x) == 2 for x in data):
            raise Malformed(f"{excerpt(data)} is not a list of pairs")
        return {key.read(k, follow): value.read(v, follow) for k, v in data}

    return Form(
        lambda items, refer: [
            [key.write(k, refer), value.write(v, refer)] for k, v in items.items()
        ],
        read,
    )


ANY = node(object)
