"""Pieces of C source."""

from __future__ import annotations

import enum
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_NOT_CODE = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL)


class Level(enum.IntEnum):
    """How loosely an expression binds."""

    ATOM = enum.auto()
    UNARY = enum.auto()
    PRODUCT = enum.auto()
    SUM = enum.auto()
    COMPARISON = enum.auto()
    BITWISE = enum.auto()
    AND = enum.auto()
    OR = enum.auto()
    CHOICE = enum.auto()


@dataclass(frozen=True)
class Code:
    """An expression. If it `is_narrow`, its C type may have 32 bits though its dtype has 64."""

    text: str
    level: Level = Level.ATOM
    is_narrow: bool = False

    def within(self, level: Level) -> str:
        """The text, for a place that takes nothing looser than `level`."""
        return self.text if self.level <= level else f"({self.text})"

    def __str__(self) -> str:
        return self.text


def call(function: str, *args: Code | str) -> Code:
    return Code(f"{function}({', '.join(map(str, args))})")


def prefixed(prefix: str, operand: Code) -> Code:
    """A cast or a unary operator."""
    return Code(prefix + operand.within(Level.UNARY), Level.UNARY)


def braced(head: str, body: Iterable[str]) -> list[str]:
    return [f"{head} {{", *indented(body), "}"]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def comment(text: str) -> str:
    """A comment of one line, whatever is in `text`."""
    printable = re.sub(r"[^ -~]", lambda found: ascii(found[0])[1:-1], text)
    # Part the pairs that would close the comment, open another or begin a trigraph.
    return "/* " + re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", printable) + " */"


def code_only(source: str) -> str:
    """`source` without its comments and strings."""
    return _NOT_CODE.sub(" ", source)


def identifiers(source: str) -> list[str]:
    """The names in `source`, in order of first use."""
    return list(dict.fromkeys(re.findall(r"\b[A-Za-z_]\w*", code_only(source))))


def function_head(name: str, params: Sequence[str]) -> list[str]:
    """`name`, with its result and qualifiers, up to the opening brace."""
    line = f"{name}({', '.join(params)}) {{"
    if len(line) <= 100 or not params:
        return [line]
    *others, last = params
    return [f"{name}(", *(f"    {param}," for param in others), f"    {last}) {{"]
