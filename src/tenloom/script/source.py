"""The user's text, and errors that point into it."""

from __future__ import annotations

import ast
import inspect
import linecache
import os
import re
import warnings
from types import FunctionType

from tenloom.errors import ArgumentError, DefinitionError, diagnosis

MAX_LENGTH = 20_000_000
_SHOWN = 120  # Characters of a line, around the fault.


class ScriptError(DefinitionError):
    """A fault in a script, at `lineno` and `offset` of `filename`. Both count from 1."""

    filename: str
    lineno: int
    offset: int


class Source:
    """Python text and its syntax tree. A byte order mark and line endings make no difference."""

    def __init__(self, text: str, filename: str) -> None:
        if len(text) > MAX_LENGTH:
            what = f"a script has at most {MAX_LENGTH} characters, but this has {len(text)}"
            raise ArgumentError(diagnosis(what))
        self.filename = filename
        self._lines = re.split(r"\r\n?|\n", text.removeprefix("\ufeff"))
        code = (line for line in self._lines if line.strip() and not line.lstrip().startswith("#"))
        # Indented text is parsed as the body of a branch, so that each column stays where it is.
        shift = next(code, "x")[0] in " \t"
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse("\n".join(["if 1:"] * shift + self._lines))
        except SyntaxError as fault:
            if fault.lineno is None:
                raise self._unreadable() from None
            raise self._error(fault.lineno - shift, fault.offset or 1, 1, fault.msg) from None
        except ValueError:
            raise self._unreadable() from None
        except (RecursionError, MemoryError):
            longest = max(range(len(self._lines)), key=lambda n: len(self._lines[n]))
            raise self._error(longest + 1, 1, 1, "this is nested too deeply for Python") from None
        self.body = ast.increment_lineno(tree, -shift).body if shift else tree.body
        if shift:
            assert isinstance(self.body[0], ast.If)
            self.body[:1] = self.body[0].body + self.body[0].orelse

    def _unreadable(self) -> ScriptError:
        for number, line in enumerate(self._lines, 1):
            if found := re.search("[\0\ud800-\udfff]", line):
                return self._error(number, found.start() + 1, 1, f"{found[0]!r} is not text")
        return self._error(1, 1, 1, "this is not Python")

    def place(self, node: ast.AST) -> str:
        """`file.py:line:column`."""
        number, column, _ = self._span(node)
        return f"{os.path.basename(self.filename)}:{number}:{column}"

    def error(self, node: ast.AST, what: str, *details: str) -> ScriptError:
        return self._error(*self._span(node), what, *details)

    def _span(self, node: ast.AST) -> tuple[int, int, int]:
        number, start, last, end = (getattr(node, name) for name in node._attributes)
        line = self._lines[number - 1].encode()  # Python counts these columns in bytes.
        before, own = line[:start], line[start : end if last == number else None]
        return number, len(before.decode(errors="ignore")) + 1, len(own.decode(errors="ignore"))

    def _error(self, number: int, column: int, width: int, *message: str) -> ScriptError:
        number = min(max(number, 1), len(self._lines))
        line = "".join(x if x.isprintable() else " " for x in self._lines[number - 1])
        first = max(min(len(line) - len(line.lstrip()), column - 1), column - _SHOWN // 2, 0)
        marks = " " * (column - 1 - first) + "^" * min(max(width, 1), _SHOWN // 2)
        place = f"{os.path.basename(self.filename)}:{number}:{column}"
        shown = f"  {line[first : first + _SHOWN]}", f"  {marks}"
        error = ScriptError(diagnosis(message[0], *shown, *message[1:], line=place))
        error.filename, error.lineno, error.offset = self.filename, number, column
        return error


def definition_of(function: FunctionType) -> tuple[Source, ast.FunctionDef]:
    """A Python function's own lines of its file or notebook cell, each at its number."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    lines = linecache.getlines(code.co_filename, function.__globals__)
    own = inspect.getblock(lines[code.co_firstlineno - 1 :]) if code.co_name.isidentifier() else []
    source = Source("\n" * (code.co_firstlineno - 1) + "".join(own), code.co_filename)
    match source.body:
        case [ast.FunctionDef(code.co_name) as node]:
            return source, node
    raise ArgumentError(
        diagnosis(
            f"cannot find the source of '{code.co_name}'",
            "Define it with 'def' in a file or a notebook, or pass its text to from_source.",
        )
    )
