"""Finding the functions and modules of a script: under decorators, or in text."""

from __future__ import annotations

import ast
import linecache
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from types import FrameType, FunctionType, ModuleType
from typing import Any

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir.function import BaseFunc, Function, IRModule
from tenloom.script.reader import Namespace, Reader, kind_of, suggestion
from tenloom.script.source import Source, definition_of

_PARTS = {"I": "ir", "T": "tir", "R": "relax"}
_PACKAGES = ("tenloom", "tvm")


@dataclass(frozen=True)
class _Definition:
    """A function that is not read yet. `key` is its name in a module."""

    decorator: Decorator
    source: Source
    node: ast.FunctionDef
    outer: Mapping[str, Any]
    key: str

    def read(self, more: Mapping[str, Any], fellows: dict[str, Any] | None = None) -> BaseFunc:
        reader = self.decorator.reader(self.source, ChainMap(more, self.outer))  # type: ignore[arg-type]
        reader.fellows = fellows
        with reader.at(self.node):
            return reader.function(self.node, **self.decorator.options)


@dataclass(frozen=True)
class Decorator:
    """`T.prim_func` or `R.function`. Called with keywords, it gives one that has those options.

    A function in a module's class waits for `I.ir_module`, and can then name its fellows as
    `Module.name`, which `Reader.member` turns into a value.
    """

    reader: type[Reader]
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, func: Any = None, **options: Any) -> Any:
        decorator = replace(self, options={**self.options, **options})
        if func is None:
            return decorator
        if not isinstance(func, FunctionType):
            raise ArgumentError(diagnosis(f"this decorator takes a Python function, not {func!r}"))
        source, node = definition_of(func)
        outer = _surroundings(func, caller := sys._getframe(1))
        definition = _Definition(decorator, source, node, outer, node.name)
        return definition if _is_in_module(caller) else definition.read({})


def _is_in_module(frame: FrameType) -> bool:
    """A class's code starts at its decorator."""
    first = linecache.getline(frame.f_code.co_filename, frame.f_code.co_firstlineno)
    return "__qualname__" in frame.f_locals and "ir_module" in first


def _surroundings(function: FunctionType, frame: FrameType | None) -> Mapping[str, Any]:
    """Annotations may use variables that are in no closure, so the frames around count too."""
    scopes: list[Any] = [{}]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            scopes[0][name] = cell.cell_contents
        except ValueError:  # It is the module's own name, or another that is not yet assigned.
            continue
    code = function.__code__
    while frame is not None:
        if any(constant is code for constant in frame.f_code.co_consts):
            is_class = "__qualname__" in frame.f_locals
            own = frame.f_locals.items()
            scopes.append({k: v for k, v in own if not (is_class and isinstance(v, _Definition))})
            code = frame.f_code
        frame = frame.f_back
    return ChainMap(*scopes, function.__globals__)


class _Members(Namespace):
    """The functions of a module. Each is read when it is first needed."""

    def __init__(self, name: str, members: Mapping[str, _Definition | BaseFunc]) -> None:
        self._name, self._members = name, dict(members)
        self._keys = {k: x.key if isinstance(x, _Definition) else k for k, x in members.items()}
        self._open: set[str] = set()
        self._functions: dict[str, Any] = dict.fromkeys(self._keys.values())

    def member(self, name: str, reader: Reader) -> Any:
        if name not in self._members:
            what = f"{self._name} has no function '{name}'"
            raise DefinitionError(diagnosis(what, *suggestion(name, self._members)))
        return reader.member(self._keys[name], self._function(name))

    def _function(self, name: str) -> BaseFunc:
        member = self._members[name]
        if isinstance(member, BaseFunc):
            return member
        if name in self._open:
            raise DefinitionError(diagnosis(f"'{name}' cannot call itself, directly or not"))
        self._open.add(name)
        function = member.read({self._name: self}, self._functions)
        if isinstance(function, Function) and function.name == member.node.name != member.key:
            function = (
                function if _names_itself(member.node) else replace(function, name=member.key)
            )
        self._members[name] = function
        return function

    def module(self) -> IRModule:
        if len(set(self._keys.values())) < len(self._keys):
            raise DefinitionError(diagnosis(f"two functions of {self._name} have one name"))
        for name, key in self._keys.items():
            self._functions[key] = self._function(name)
        return IRModule(self._functions)


def _names_itself(node: ast.FunctionDef) -> bool:
    return any(isinstance(x, ast.Constant) and x.value == "global_symbol" for x in ast.walk(node))


def ir_module(mod: Any = None, check_well_formed: bool = True) -> Any:
    """Make an `IRModule` of a class of `T.prim_func`s and `R.function`s. All are always checked."""
    if mod is None:
        return ir_module
    if not isinstance(mod, type):
        raise ArgumentError(diagnosis(f"I.ir_module takes a class, not {mod!r}"))
    members = {}
    for name, member in vars(mod).items():
        if isinstance(member, FunctionType) and member.__name__ != "__annotate__":
            what = f"'{name}' of {mod.__name__} needs the decorator T.prim_func or R.function"
            raise DefinitionError(diagnosis(what))
        if isinstance(member, _Definition | BaseFunc):
            members[member.node.name if isinstance(member, _Definition) else name] = member
    return _Members(mod.__name__, members).module()


def module_attrs(attrs: Mapping[str, Any]) -> None:
    """Notes on a module. They change nothing, and are not kept."""


def named(name: str) -> Callable[[Any], Any]:
    """File a module's function under `name`, which need be no identifier."""
    if not isinstance(name, str):
        raise ArgumentError(diagnosis(f"a function's name is a string, not {name!r}"))
    return _Naming(name)


@dataclass(frozen=True)
class _Naming:
    name: str

    def __call__(self, definition: Any) -> _Definition:
        if not isinstance(definition, _Definition):
            raise DefinitionError(diagnosis("I.named goes above a decorated function of a module"))
        return replace(definition, key=self.name)


class _Package(Namespace):
    """`tenloom` or `tvm` in text, where only `script` can be reached."""

    def member(self, name: str, reader: Reader) -> Any:
        if name != "script":
            raise DefinitionError(diagnosis(f"a script can use only 'script', and not '{name}'"))
        return import_module("tenloom.script")


class _Prelude(dict[str, Any]):
    """`I`, `T` and `R` are imported when a script first uses them."""

    def __contains__(self, name: object) -> bool:
        return name in _PARTS or super().__contains__(name)

    def __missing__(self, name: str) -> ModuleType:
        return import_module(f"tenloom.script.{_PARTS[name]}")


def from_source(
    program: str | bytes,
    extra_vars: Mapping[str, Any] | None = None,
    check_well_formed: bool = True,
) -> Any:
    """The last module or function that `program` defines. None of the text is executed.

    `I`, `T` and `R` need no import. `extra_vars` are further names for the text to use.
    """
    if isinstance(program, bytes):
        program = program.decode(errors="surrogateescape")
    if not isinstance(program, str) or not isinstance(extra_vars, Mapping | None):
        what = f"from_source takes text and a dict, but got a {type(program).__name__}"
        raise ArgumentError(diagnosis(what, "Read the file first, as in path.read_bytes()."))
    source = Source(program, "<script>")
    packages = dict.fromkeys(_PACKAGES, _Package())
    top = _TopReader(source, ChainMap(dict(extra_vars or {}), _Prelude(packages)))
    defined = [
        x for stmt in source.body if isinstance(x := top.statement(stmt), BaseFunc | IRModule)
    ]
    if not defined:
        advice = "Start a class with @I.ir_module, or a function with @T.prim_func or @R.function."
        raise DefinitionError(diagnosis("this script defines no module and no function", advice))
    return defined[-1]


class _TopReader(Reader):
    """Reads what lies outside the functions."""

    def statement(self, stmt: ast.stmt) -> BaseFunc | IRModule | None:
        with self.at(stmt):
            match stmt:
                case ast.FunctionDef(name):
                    self.bind(name, function := self._definition(stmt).read({}))
                    return function
                case ast.ClassDef(name):
                    self.bind(name, module := self._module(stmt))
                    return module
                case ast.Import() | ast.ImportFrom():
                    self._import(stmt)
                case ast.Assign([ast.Name(name)], value):
                    self.bind(name, self.value(value))
                case ast.Pass() | ast.Expr(ast.Constant()):
                    pass
                case ast.Expr(ast.Call(ast.Attribute(_, "module_attrs")) as call):
                    self.value(call)
                case _:
                    what = (
                        f"a script cannot have this statement ({kind_of(stmt)}) outside a function"
                    )
                    raise self.error(stmt, what)
        return None

    def _import(self, stmt: ast.Import | ast.ImportFrom) -> None:
        package = getattr(stmt, "module", None)
        for alias in stmt.names if package != "__future__" else ():
            root, *path = (f"{package}.{alias.name}" if package else alias.name).split(".")
            if root not in _PACKAGES or path[:1] not in ([], ["script"]):
                raise self.error(alias, "a script can import only from tenloom.script")
            value: Any = _Package()
            if not (package or alias.asname):
                path, alias = [], ast.alias(root)
            for name in path:
                value = self.attribute(value, name, ast.copy_location(ast.Name(name), stmt))
            self.bind(alias.asname or alias.name, value)

    def _definition(self, node: ast.FunctionDef) -> _Definition:
        decorators = [self.value(x) for x in node.decorator_list]
        if not decorators or not isinstance(decorators[-1], Decorator):
            raise self.error(node, f"'{node.name}' needs the decorator T.prim_func or R.function")
        outer = ChainMap(dict(self.names), self.outer)  # type: ignore[arg-type]
        definition = _Definition(decorators.pop(), self.source, node, outer, node.name)
        for decorator, place in zip(decorators, node.decorator_list, strict=False):
            if not isinstance(decorator, _Naming):
                raise self.error(place, "only I.named can decorate a function further")
            definition = decorator(definition)
        return definition

    def _module(self, node: ast.ClassDef) -> IRModule:
        decorators = [self.value(x) for x in node.decorator_list]
        if len(decorators) != 1 or decorators[0] is not ir_module or node.bases or node.keywords:
            raise self.error(node, f"'{node.name}' must be a plain class under I.ir_module")
        members: dict[str, _Definition] = {}
        with self.scope():
            for stmt in node.body:
                if not isinstance(stmt, ast.FunctionDef):
                    self.statement(stmt)
                elif members.setdefault(stmt.name, self._definition(stmt)).node is not stmt:
                    raise self.error(stmt, f"two functions are named '{stmt.name}'")
        return _Members(node.name, members).module()
