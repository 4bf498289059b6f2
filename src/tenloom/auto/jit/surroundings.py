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
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from operator import is_
from pathlib import Path
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

Test = Callable[[], bool]

_MOST_ITEMS, _MOST_BYTES = 256, 16 * 1024  # Of a container, and of an array, that is watched.
_MOST_VALUES = 4096
_PLAIN = (bool, int, float, str, np.number, np.bool_, np.dtype)
_CONTAINERS = (tuple, list, set, dict, deque)
_UNSPOKEN = {"__call__", "__getattr__", "__getitem__", "__iter__", "__len__"}
_BY_STRING = {"getattr", "hasattr", "attrgetter", "vars", "__dict__"}
_TYPE_TESTS = {"isinstance", "type", "isscalar", "hasattr", "__class__"}
_LIBRARIES = tuple(
    f"{folder}/"
    for folder in (
        Path(__file__).parents[2],
        sysconfig.get_path("stdlib"),
        site.getusersitepackages(),
        *site.getsitepackages(),
    )
)


class Surroundings:
    """What a function and the constants of a call can reach, as it is now."""

    def __init__(self, function: Callable[..., Any], constants: list[Any]) -> None:
        self.names: set[str] = set()  # All that the user's code mentions.
        self.tests: dict[Hashable, Test] = {}  # By their places. Each is true until a change there.
        self._tables: dict[Hashable, tuple[dict[Any, Any], dict[Any, Any]]] = {}  # With a copy.
        self._unset: set[Hashable] = set()
        self._strings: set[str] = set()
        self._own = getattr(inspect.unwrap(function), "__globals__", None)
        self._objects: list[tuple[Any, set[str]]] = []  # Each with the names that are watched.
        self._seen: dict[int, Any] = {}
        waiting = deque([function, *constants])
        while waiting and len(self._seen) < _MOST_VALUES:
            if id(value := waiting.popleft()) not in self._seen:
                self._seen[id(value)] = value
                waiting += self._parts(value)
            if not waiting:
                waiting += self._attributes()

    @property
    def tests_types(self) -> bool:
        """Whether the code may tell a float from what stands in for one."""
        return not self.names.isdisjoint(_TYPE_TESTS)

    def inputs_since(self, before: Surroundings) -> list[Test]:
        """The tests, but for what the function has changed itself, such as a count of its runs.

        To give something its first value is no change, and a dict's entries count one by one.
        """
        own = {place for place, holds in before.tests.items() if not holds()} - before._unset
        tests = [holds for place, holds in self.tests.items() if place not in own and holds()]
        for place, (table, old) in before._tables.items():
            if place in own and place in self._tables:
                kept = {key: x for key, x in table.items() if _same(old.get(key, x), x)}
                tests.append(partial(_has_entries, table, kept))
        return tests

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
            case cached_property():
                yield value.func
            case staticmethod() | classmethod():
                yield value.__func__
            case CellType():
                with suppress(ValueError):  # The variable has no value yet.
                    yield self._watched(value, "cell_contents")
            case np.ndarray():
                if value.nbytes <= _MOST_BYTES:
                    data = value.tobytes()
                    self.tests[id(value)] = lambda: value.tobytes() == data
            case ModuleType():
                self._objects += [] if _is_library(value) else [(value, set())]
            case str() if value.isidentifier():
                self._strings.add(value)
            case _ if str(type(value).__module__).startswith("tenloom."):
                yield inspect.getattr_static(value, "__wrapped__", None)
            case _ if value is not None and type(value) not in _PLAIN:
                if isinstance(value, _CONTAINERS) and len(value) <= _MOST_ITEMS:
                    yield from (items := _items(value))
                    if not isinstance(value, tuple):
                        self.tests[id(value)] = lambda: _are_same(_items(value), items)
                    if isinstance(value, dict):
                        self._tables[id(value)] = value, dict(value)
                if type(value) not in _CONTAINERS:
                    self._objects.append((value, set()))

    def _read_by(self, function: FunctionType) -> Iterator[Any]:
        space, code = function.__globals__, function.__code__
        if space is not self._own and code.co_filename.startswith(_LIBRARIES):
            if function.__name__ == "__getitem__":  # A library's container may hold the user's.
                self.names.update(code.co_names)
            if hasattr(function, "dispatch"):  # It is from `functools.singledispatch`.
                self.names.add("type")
                yield from getattr(function, "registry", {}).values()
            yield getattr(function, "__wrapped__", None)
            return
        self._watched(function, "__code__")  # A notebook that reloads a module replaces it.
        self._objects += [(function, set())] if vars(function) else []
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield from (cell for name, cell in cells if name != "__class__")
        for name in "__defaults__", "__kwdefaults__":
            if getattr(function, name):
                yield self._watched(function, name)
        for step, name in _mentions(code):
            (self._strings if step == "LOAD_CONST" else self.names).add(name)
            if step == "IMPORT_NAME":
                yield from (sys.modules.get(x) for x in (name, name.partition(".")[0]))
            elif step == "LOAD_GLOBAL" and name in space and not _is_library(space[name]):
                yield self._watched(space, name, dict.get)

    def _attributes(self) -> Iterator[Any]:
        """Those of the objects found so far, by the names found so far. No property is run."""
        strings = self._strings if self.names & _BY_STRING else set()
        for owner, done in self._objects:
            made = {"__init__", "__post_init__"} if isinstance(owner, type) else set()
            for name in sorted((self.names | strings | made | _UNSPOKEN) - done):
                done.add(name)
                yield from self._attribute(owner, name, may_come=name in strings)

    def _attribute(self, owner: Any, name: str, may_come: bool) -> Iterator[Any]:
        classes = (owner if isinstance(owner, type) else type(owner)).__mro__
        inherited = [vars(x)[name] for x in classes if name in vars(x)]
        yield from (
            x for x in inherited if hasattr(type(x), "__get__")
        )  # `super` reaches them all.
        own = {} if isinstance(owner, type) else getattr(owner, "__dict__", {})
        if name in own and not (inherited and inspect.isdatadescriptor(inherited[0])):
            yield self._watched(owner, name)
        elif inherited:
            first = inherited[0]
            if isinstance(first, MemberDescriptorType) or not hasattr(type(first), "__get__"):
                yield self._watched(owner, name)
            elif isinstance(first, FunctionType) and not name.startswith("__"):
                self._watched(owner, name)
        elif any("__getattr__" in vars(x) for x in classes):
            # It most likely looks in a dict of the object's, as a PyTorch module does.
            tables = [x for x in own.values() if isinstance(x, dict) and name in x]
            yield from (self._watched(x, name, dict.get) for x in tables)
            if may_come and not tables:
                self._watched(own, name, dict.get)
        elif may_come:
            self._watched(owner, name)

    def _watched(self, owner: Any, name: str, read: Callable[..., Any] = getattr) -> Any:
        value, place = read(owner, name, None), (id(owner), name)
        self.tests[place] = lambda: (now := read(owner, name, None)) is value or _same(now, value)
        if value is None:
            self._unset.add(place)
        return value


@lru_cache(maxsize=1024)
def _mentions(code: CodeType) -> tuple[tuple[str, str], ...]:
    """The names that some code and its inner functions read, each after its instruction."""
    found: list[tuple[str, str]] = []
    for step in dis.get_instructions(code):
        if step.opcode in dis.hasname and not step.opname.startswith("STORE"):
            found.append((step.opname, step.argval))
        elif step.opname == "MATCH_CLASS":
            found.append((step.opname, "isinstance"))
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            found += _mentions(constant)
        for x in constant if isinstance(constant, tuple) else [constant]:
            if isinstance(x, str) and x.isidentifier():
                found.append(("LOAD_CONST", x))
    return tuple(dict.fromkeys(found))


def _is_library(value: Any) -> bool:
    if not isinstance(value, ModuleType):
        return False
    is_built_in = value.__name__ in sys.builtin_module_names
    return is_built_in or str(vars(value).get("__file__")).startswith(_LIBRARIES)


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else [*container]


def _has_entries(table: dict[Any, Any], entries: dict[Any, Any]) -> bool:
    return all(key in table and _same(table[key], x) for key, x in entries.items())


def _same(a: Any, b: Any) -> bool:
    """Whether no function can tell them apart, as it can 1 and 1.0, or 0.0 and -0.0."""
    if a is b or type(a) is not type(b):
        return a is b
    if type(a) is MethodType:
        return a == b  # type: ignore[no-any-return]
    if type(a) is tuple:
        return _are_same(a, b)
    return isinstance(a, _PLAIN) and bool(a == b) and (bool(a) or repr(a) == repr(b))


def _are_same(items: Any, others: Any) -> bool:
    if len(items) != len(others):
        return False
    return all(map(is_, items, others)) or all(map(_same, items, others))
