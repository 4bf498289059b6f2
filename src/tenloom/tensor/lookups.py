"""Refusing `i in {0, 5}` and `table.get(n)` in a traced function.

A symbol hashes by identity, so a set or a dict would miss it without ever asking `==`. A hash that
checks its caller would slow the whole compiler, so it is in place only while such a function runs.
"""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from tenloom.errors import DefinitionError, diagnosis, is_ours
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.operand import follows_tvm

_CONTAINS = dis.opmap["CONTAINS_OP"]
_watched: list[int] = []  # The threads that are inside `refusing_lookups`, once for each entry.


class SymbolLookupError(DefinitionError):
    """A set or a dict was asked for a symbol."""


def looks_up(code: CodeType) -> bool:
    """Whether the code, or a function inside it, uses `in` or `.get`."""
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return _CONTAINS in code.co_code[::2] or "get" in code.co_names or any(map(looks_up, inner))


@contextmanager
def refusing_lookups() -> Iterator[None]:
    _watched.append(threading.get_ident())
    _choose_hash()
    try:
        yield
    finally:
        _watched.remove(threading.get_ident())
        _choose_hash()


def _choose_hash() -> None:
    """It looks again, since another thread may have come or gone meanwhile."""
    nodes: Any = Expr
    while nodes.__hash__ is not (wanted := _watchful_hash if _watched else object.__hash__):
        nodes.__hash__ = wanted


def _watchful_hash(key: Expr) -> int:
    frame = sys._getframe(1)
    if not is_ours(frame) and threading.get_ident() in _watched and _is_lookup(frame):
        advice = "Compare it with te.any(x == a, x == b), and choose with te.if_then_else."
        raise SymbolLookupError(
            diagnosis(
                f"cannot look up '{key}' in a set or a dict, which hold Python's own values",
                "Convert it with int(...) first." if isinstance(key, IntImm) else advice,
            )
        )
    return object.__hash__(key)


def _is_lookup(frame: FrameType) -> bool:
    """Python's own library, which interns and caches expressions, means identity."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in sys.stdlib_module_names or follows_tvm():
        return False
    operation = frame.f_code.co_code[frame.f_lasti]
    is_get = "CALL" in dis.opname[operation] and "get" in frame.f_code.co_names
    return operation == _CONTAINS or is_get
