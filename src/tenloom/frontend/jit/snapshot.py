"""The values that a function can reach besides its arguments' arrays, as they were before it ran.

The code that runs gives the globals that it reads, and the names of attributes. Any object that is
reached is asked for every such name, with no property run. To see too much only costs a trace.
"""

from __future__ import annotations

import gc
import inspect
import keyword
import site
import sys
import sysconfig
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    MethodWrapperType,
    ModuleType,
)
from typing import Any, NamedTuple

from tenloom.frontend.jit import values
from tenloom.frontend.jit.bytecode import Access, Use, Via, accesses, has_integer_keys
from tenloom.frontend.jit.values import MISSING, is_atom, package_of

# Past these, a guard would take about as long as a trace.
MOST_ITEMS, MOST_BYTES = 4096, 2**20
_IMPLICIT = "__call__", "__getattr__", "__getitem__", "__init__", "__iter__", "__post_init__"
_INSTALLED = (
    "<frozen ",
    *(f"{x}/" for x in (Path(__file__).parents[2], sysconfig.get_path("stdlib"))),
    *(f"{x}/" for x in (site.getusersitepackages(), *site.getsitepackages())),
)


class Edge(NamedTuple):
    """A value, and the Python that reads it from its owner `{}`. With none, it is there to stay."""

    source: str | None
    value: Any


@dataclass
class Node:
    """An object. `contents` are a container's items or an array's bytes, if they are few enough.

    `parts` are followed whatever the code mentions, such as the object of a bound method.
    """

    value: Any
    parts: list[Edge]
    layout: Any = None
    contents: Any = None
    edges: dict[Access, list[Edge]] = field(default_factory=dict)


class Snapshot:
    """`blind_spot` says what the function has done that no snapshot can follow, if anything."""

    def __init__(self, roots: Iterable[Any]) -> None:
        self.blind_spot: str | None = None
        self.tests_types = False
        self.codes: dict[int, CodeType] = {}  # Those that ran, by identity.
        self.uses: dict[Access, set[Use]] = {}
        self.globals: dict[tuple[int, Access], tuple[dict[str, Any], Any]] = {}
        self._mentioned = dict.fromkeys(Access(Via.ATTRIBUTE, name) for name in _IMPLICIT)
        self._optional: set[str] = set()
        self._strings: set[str] = set()
        self._takes_strings = False
        self._nodes: dict[int, Node] = {}
        self._owners: list[Node] = []  # Those that any access may lead on from.
        self._items_left, self._bytes_left = 8 * MOST_ITEMS, 4 * MOST_BYTES
        self._reach(roots)

    def add_code(self, code: CodeType, space: dict[str, Any]) -> None:
        """Take in what `code`, whose globals are `space`, is about to read."""
        if id(code) in self.codes:
            return
        self.codes[id(code)], found = code, accesses(code)
        if found.computes_names:
            self.blind_spot = f"'{code.co_name}' computes the name of an attribute"
        self.tests_types |= found.tests_types and not is_installed(code)
        self._takes_strings |= found.takes_strings
        self._strings.update(found.strings)
        for access, use in found.read:
            self.uses.setdefault(access, set()).add(use)
        reached = self._ask_for(found.optional)
        if found.expects_absence and not is_installed(code):
            reached += self._ask_for(x.key for x, _ in found.read if x.via is Via.ATTRIBUTE)
        for access in *(access for access, _ in found.read), *found.updated:
            if access.via is Via.IMPORT:
                for name in access.key, access.key.partition(".")[0]:
                    reached += self._global(sys.modules, Access(Via.IMPORT, name))
                    self.uses[Access(Via.IMPORT, name)] = {None}
            elif access.via is Via.GLOBAL:
                reached += self._global(space, access)
            else:
                reached += self._mention(access)
        self._reach([*reached, *self._mention(Access(Via.ATTRIBUTE, code.co_name))])

    def add_strings(self, strings: Iterable[str]) -> None:
        """Take in what may be the names of attributes."""
        self._reach(strings)

    def may_look_up_integers(self) -> bool:
        """Whether the user's code may do as `n in {1, 2}` does, which no variable would match."""
        own = [accesses(code) for code in self.codes.values() if not is_installed(code)]
        if not any(x.looks_up for x in own):
            return False
        tables = [
            x.value for x in self._nodes.values() if isinstance(x.value, dict | set | frozenset)
        ]
        return any(x.makes_integer_table for x in own) or any(map(has_integer_keys, tables))

    def nodes(self) -> list[Node]:
        return [*self._nodes.values()]

    def node(self, value: Any) -> Node:
        """A value that was first seen after the trace, such as a cached result, is as it is now."""
        self._reach([value])
        return self._nodes[id(value)]

    def _global(self, space: dict[str, Any], access: Access) -> list[Any]:
        value = space.get(access.key, MISSING)
        return [self.globals.setdefault((id(space), access), (space, value))[1]]

    def _ask_for(self, names: Iterable[str]) -> list[Any]:
        reached = []
        for name in sorted({*names} - self._optional):
            self._optional.add(name)
            self.uses.setdefault(access := Access(Via.ATTRIBUTE, name), set()).add(None)
            self._mentioned.pop(access, None)  # Those that lack it are asked again.
            reached += self._mention(access)
        return reached

    def _mention(self, access: Access) -> list[Any]:
        if access in self._mentioned:
            return []
        self._mentioned[access] = None
        return [value for node in self._owners for value in self._follow(node, access)]

    def _follow(self, node: Node, access: Access) -> list[Any]:
        if access in node.edges or not (edges := [*self._edges(node.value, access)]):
            return []
        node.edges[access] = edges
        return [edge.value for edge in edges]

    def _reach(self, found: Iterable[Any]) -> None:
        waiting = deque(found)
        while True:
            if not waiting and self._takes_strings:
                waiting += self._ask_for(self._strings)
            if not waiting:
                return
            value = waiting.popleft()
            if is_atom(value):
                self._strings.update(values.identifiers(value))
            elif id(value) not in self._nodes:
                node = self._nodes[id(value)] = Node(value, [*_parts(value)])
                waiting += self._look_inside(node)

    def _look_inside(self, node: Node) -> list[Any]:
        value, reached = node.value, [part.value for part in node.parts]
        if values.is_array(value):
            node.layout, size = values.layout(value), values.size_in_bytes(value)
            if size <= min(MOST_BYTES, self._bytes_left):
                node.contents = values.data(value)
                self._bytes_left -= size
            return reached
        if isinstance(value, values.CONTAINERS):
            node.layout = len(value)
            if len(value) <= min(MOST_ITEMS, self._items_left):
                reached += (items := values.items(value))
                node.contents = items
                self._items_left -= len(value)
        if not values.is_ours(value):
            self._owners.append(node)
            reached += [x for access in self._mentioned for x in self._follow(node, access)]
        return reached

    def _edges(self, owner: Any, access: Access) -> Iterator[Edge]:
        via, key = access
        if via is Via.ATTRIBUTE and isinstance(owner, ModuleType):
            if key in vars(owner) or key in self._optional:
                yield _attribute_edge(key, vars(owner).get(key, MISSING))
        elif via is Via.ATTRIBUTE:
            yield from _attribute(owner, key, key in self._optional)
        elif via is Via.CELL and isinstance(owner, FunctionType):
            if key in (names := owner.__code__.co_freevars) and owner.__closure__:
                with suppress(ValueError):  # The variable has no value yet.
                    n = names.index(key)
                    yield Edge(
                        f"{{}}.__closure__[{n}].cell_contents", owner.__closure__[n].cell_contents
                    )
        elif via is Via.ITEM:
            literal = repr(key).replace("{", "{{").replace("}", "}}")
            if type(owner) in (dict, defaultdict):
                yield Edge(f"{{}}.get({literal}, MISSING)", owner.get(key, MISSING))
            elif type(owner) in (list, tuple) and key in range(-len(owner), len(owner)):
                yield Edge(f"{{}}[{literal}]", owner[key])


def is_installed(code: CodeType) -> bool:
    """Whether `code` is a library's, and so is not replaced as a notebook's cells are."""
    return code.co_filename.startswith(_INSTALLED)


def is_table_lookup(code: CodeType) -> bool:
    """A PyTorch module reads all its tables to find one name, which `_attribute` does instead."""
    is_lookup = code.co_qualname in ("Module.__getattr__", "Module.__setattr__")
    return is_lookup and code.co_filename.endswith("torch/nn/modules/module.py")


def is_library(space: dict[str, Any]) -> bool:
    """Whether these are the globals of an installed module."""
    is_built_in = space.get("__name__") in sys.builtin_module_names
    return is_built_in or str(space.get("__file__")).startswith(_INSTALLED)


def _parts(value: Any) -> Iterator[Edge]:
    kind: Any = type(value)

    def attributes(*names: str) -> list[Edge]:
        return [_attribute_edge(name, getattr(value, name)) for name in names]

    match value:
        case FunctionType():
            names = "__defaults__", "__kwdefaults__"
            yield from attributes(*(name for name in names if getattr(value, name)))
            if is_installed(value.__code__):
                yield from _users_functions(gc.get_referents(*value.__closure__ or ()))
        case MethodType():
            yield from attributes("__func__", "__self__")
        case BuiltinFunctionType() | MethodWrapperType():
            is_free = package_of(type(value.__self__)) == "pybind11_builtins"
            if not (is_free or isinstance(value.__self__, ModuleType | type | None)):
                yield from attributes("__self__")
        case partial():
            yield from attributes("func", "args", "keywords")
        case property():
            yield Edge(None, value.fget)
        case cached_property():
            yield Edge(None, value.func)
        case staticmethod() | classmethod():
            yield Edge(None, value.__func__)
        case weakref.ref():
            yield Edge("{}()", value())
        case _ if package_of(kind) == "numpy" and not values.has_native_state(kind):
            yield Edge("getattr({}, '__dict__', None)", getattr(value, "__dict__", None))
        case _ if values.is_ours(value):
            held = [] if isinstance(value, type | ModuleType) else gc.get_referents(value)
            yield from _users_functions(held)


def _users_functions(held: list[Any]) -> Iterator[Edge]:
    """What a reducer, a function under `jit` or a library's wrapper holds, and will call."""
    for value in held:
        for x in value.values() if type(value) is dict else [value]:
            is_users = isinstance(x, FunctionType) and not is_installed(x.__code__)
            if is_users or (callable(x) and not isinstance(x, FunctionType | type)):
                yield Edge(None, x)


def _attribute(owner: Any, name: str, is_optional: bool) -> Iterator[Edge]:
    """Where Python would find an attribute. If it `is_optional`, its absence counts too."""
    is_class = isinstance(owner, type)
    classes = (owner if is_class else type(owner)).__mro__
    has_dict = not is_class and type(owner).__dictoffset__
    own = object.__getattribute__(owner, "__dict__") if has_dict else {}
    if name == "__dict__":
        yield from [Edge("{}.__dict__", own)] if has_dict else []
        return
    inherited = [vars(x)[name] for x in classes if name in vars(x) and not values.is_sealed(x)]
    # `super` reaches them all.
    yield from (Edge(None, x) for x in inherited if hasattr(type(x), "__get__"))
    fallback = next((vars(x)["__getattr__"] for x in classes if "__getattr__" in vars(x)), None)
    if name in own and not (inherited and inspect.isdatadescriptor(inherited[0])):
        yield _attribute_edge(name, own[name])
    elif inherited:
        yield from _inherited(owner, name, inherited[0])
    elif has_dict and isinstance(fallback, FunctionType) and is_table_lookup(fallback.__code__):
        tables = [key for key, x in own.items() if isinstance(x, dict) and name in x]
        for key in filter(str.isidentifier, tables):
            yield Edge(f"{{}}.__dict__[{key!r}][{name!r}]", own[key][name])
        if is_optional and not tables:
            yield _attribute_edge(name, MISSING)
    elif is_optional and not any(name in vars(x) for x in classes):
        if has_dict and fallback:  # What that reads is recorded when it runs.
            yield Edge(f"{{}}.__dict__.get({name!r}, MISSING)", MISSING)
        elif has_dict or not values.is_sealed(classes[0]):
            yield _attribute_edge(name, MISSING)


def _inherited(owner: Any, name: str, found: Any) -> Iterator[Edge]:
    """The way to what a class has `found` for `name`, which runs none of its code."""
    is_class, plain = isinstance(owner, type), _attribute_edge(name, found).source
    if isinstance(found, MemberDescriptorType) or not hasattr(type(found), "__get__"):
        yield _attribute_edge(name, getattr(owner, name, MISSING))
    elif name.startswith("__") or keyword.iskeyword(name):
        return
    elif isinstance(found, FunctionType):
        yield Edge(plain if is_class else f"{plain}.__func__", found)
    elif isinstance(found, staticmethod | classmethod):
        yield Edge(plain if type(found) is staticmethod else f"{plain}.__func__", found.__func__)
    elif type(found) is property:
        yield Edge(plain if is_class else f"type({{}}).{name}", found)


def _attribute_edge(name: str, value: Any) -> Edge:
    if value is MISSING or keyword.iskeyword(name):
        return Edge(f"getattr({{}}, {name!r}, MISSING)", value)
    return Edge(f"{{}}.{name}", value)
