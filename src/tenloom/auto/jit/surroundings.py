"""What a function reads besides its arguments, so that a kernel does not outlive a change to it.

Bytecode gives the globals and the attribute names that a function may read. Those are followed
through the user's own functions, objects and containers. To watch too much only costs a trace.
"""

from __future__ import annotations

import dis
import inspect
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from operator import is_
from pathlib import Path
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

Test = Callable[[], bool]

_MOST_ITEMS, _MOST_BYTES = 256, 16 * 1024  # Of a container, and of an array, that is watched.
_MOST_VALUES = 4096
_MISSING = object()
_LIBRARIES = tuple(
    f"{folder}/"
    for folder in (Path(__file__).parents[2], sysconfig.get_path("stdlib"), *site.getsitepackages())
)


class Surroundings:
    """`names` are all that the user's code mentions. Each of `tests` is true until a change."""

    def __init__(self, function: Callable[..., Any], constants: list[Any]) -> None:
        self.names: set[str] = set()
        self.tests: list[Test] = []
        self._own = getattr(inspect.unwrap(function), "__globals__", None)
        self._objects: list[tuple[Any, set[str]]] = []  # Each with the names that are watched.
        seen: dict[int, Any] = {}
        waiting = [function, *constants]
        while waiting and len(seen) < _MOST_VALUES:
            if id(value := waiting.pop(0)) not in seen:
                seen[id(value)] = value
                waiting += self._parts(value)
            if not waiting:
                waiting += self._attributes()

    def _parts(self, value: Any) -> Iterator[Any]:
        match value:
            case FunctionType():
                yield from self._read_by(value)
            case MethodType():
                yield from (value.__func__, value.__self__)
            case partial():
                yield from (value.func, value.args, value.keywords)
            case property():
                yield value.fget
            case staticmethod() | classmethod():
                yield value.__func__
            case CellType():
                with suppress(ValueError):  # The variable has no value yet.
                    yield self._watched(partial(getattr, value, "cell_contents"))
            case np.ndarray() if value.nbytes <= _MOST_BYTES:
                data = value.tobytes()
                self.tests.append(lambda: value.tobytes() == data)
            case tuple() | list() | set() | dict() if len(value) <= _MOST_ITEMS:
                yield from (items := _items(value))
                if not isinstance(value, tuple):
                    self.tests.append(lambda: _are_same(_items(value), items))
            case ModuleType():
                self._objects += [] if _is_library(value) else [(value, set())]
            case _ if str(type(value).__module__).startswith("tenloom."):
                yield inspect.getattr_static(value, "__wrapped__", None)
            case _:
                self._objects.append((value, set()))
                yield inspect.getattr_static(type(value), "__call__", None)

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        space = function.__globals__
        if space is not self._own and function.__code__.co_filename.startswith(_LIBRARIES):
            yield getattr(function, "__wrapped__", None)
            return
        yield from (*(function.__closure__ or ()), function.__defaults__)
        yield from (function.__kwdefaults__ or {}).values()
        if function.__defaults__:
            self._watched(partial(getattr, function, "__defaults__"))
        for name, is_global in _mentions(function.__code__):
            self.names.add(name)
            if is_global and name in space and not _is_library(space[name]):
                yield self._watched(partial(space.get, name, _MISSING))

    def _attributes(self) -> Iterator[Any]:
        """Those of the objects found so far, by the names found so far. No property is run."""
        for owner, done in self._objects:
            for name in sorted(self.names - done):
                done.add(name)
                stored = inspect.getattr_static(owner, name, _MISSING)
                if isinstance(stored, FunctionType | property | staticmethod | classmethod):
                    yield stored
                if isinstance(stored, MemberDescriptorType) or (
                    stored is not _MISSING
                    and (isinstance(owner, ModuleType) or not hasattr(type(stored), "__get__"))
                ):
                    yield self._watched(partial(getattr, owner, name, _MISSING))

    def _watched(self, read: Callable[[], Any]) -> Any:
        value = read()
        self.tests.append(lambda: read() is value)
        return value


@lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[tuple[str, bool], ...]:
    """The names in some code and in its inner functions, and whether each is a global's."""
    found = [
        (step.argval, step.opname == "LOAD_GLOBAL")
        for step in dis.get_instructions(code)
        if step.opcode in dis.hasname
    ]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += _mentions(constant)
        elif isinstance(constant, str) and constant.isidentifier():
            found.append((constant, False))  # It may be for `getattr`.
    return tuple(dict.fromkeys(found))


def _is_library(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    is_built_in = value.__name__ in sys.builtin_module_names
    return is_built_in or str(vars(value).get("__file__")).startswith(_LIBRARIES)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _are_same(items: list[Any], others: list[Any]) -> bool:
    return len(items) == len(others) and all(map(is_, items, others))
