"""Functions and modules."""

from __future__ import annotations

import enum
from collections.abc import Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.callees import GlobalVar
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import FloatImm, IntImm, Var
from tenloom.ir.saving.pickling import Saved
from tenloom.ir.stmt import Block, For, Stmt
from tenloom.ir.visit import ordered, rewrite_statements, substitute_block, written_buffers


class Scriptable(Saved):
    """What has a text form."""

    def script(self) -> str:
        raise NotImplementedError

    def show(self, style: str | None = None, black_format: bool | None = None) -> None:
        """Print `script()`, highlighted in a terminal or a notebook.

        `style` is "light", "dark", "ansi" or one of Pygments'. `black_format` changes nothing.
        """
        from tenloom.ir.text.highlight import show

        show(self.script(), style)

    def __repr__(self) -> str:
        return self.script()


class BaseFunc(Scriptable):
    """What a module holds. A higher layer adds a kind of function in two steps.

    1. Subclass this and write `script_lines`, with `Names` and `ExprPrinter` from `ir.expr_text`.
    2. Give each of its node types to `ir.saving.kinds.register`, which is all that structural
       equality and `save_json` need. A module's functions are compared one pair at a time.
    """

    @property
    def subgraphs(self) -> Mapping[str, BaseFunc]:
        """The functions that join a module with it, by name, unless the module has them."""
        return {}

    def script_lines(self, name: str, members: Mapping[str, str]) -> list[str]:
        """The decorator, `def name(...)` and the body, not indented.

        `members` has the identifier of each function in the module, which is called `Module`.
        """
        raise NotImplementedError

    def script(self) -> str:
        """The function as text, which `script.from_source` reads back."""
        return "\n".join(self.script_lines("main", {}))


class Level(enum.Enum):
    """How far a function has come, and so what `lower` and `build` have still to do."""

    WRITTEN = "written"  # It may have blocks and sizes of any type, and nothing is checked yet.
    LOOPS = "loops"  # Each doubtful access is marked, but no pass has run.
    LOWERED = "lowered"


@dataclass(frozen=True, eq=False, repr=False)
class Function(BaseFunc):
    """A kernel. Its parameters are row-major arrays and scalars, in the caller's order.

    `llvm_imports` are modules of LLVM IR, as text, that define C functions for the body to call.
    `c_imports` are C source that does the same for the target "c". `attrs` are plain values for
    passes to read. `lines` has the place in the user's text of each statement that has one.
    """

    name: str
    params: tuple[Buffer | Var, ...]
    body: Block
    llvm_imports: tuple[str, ...] = ()
    c_imports: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    is_private: bool = False
    level: Level = Level.LOWERED
    lines: Mapping[Stmt, str] = field(default_factory=dict)

    @cached_property
    def buffers(self) -> tuple[Buffer, ...]:
        return tuple(param for param in self.params if isinstance(param, Buffer))

    @cached_property
    def sizes(self) -> tuple[Var, ...]:
        """The variables that are not passed, but solved from the arrays' shapes."""
        in_shapes = {var for b in self.buffers for extent in b.shape for var in extent.free_vars}
        return tuple(ordered(in_shapes - {p for p in self.params if isinstance(p, Var)}))

    @cached_property
    def outputs(self) -> tuple[Buffer, ...]:
        """The array parameters that the body writes."""
        written = written_buffers(self.body)
        return tuple(buffer for buffer in self.buffers if buffer in written)

    @property
    def buffer_map(self) -> dict[Buffer, Buffer]:
        """As in TVM, `buffer_map[param]` is an array parameter's buffer. Here that is itself."""
        return {buffer: buffer for buffer in self.buffers}

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        """A copy with one more attribute, or with a dict of them. "global_symbol" renames it."""
        added = plain_attrs(key if isinstance(key, Mapping) else {key: value})
        name = str(added.pop("global_symbol", self.name))
        return self.relabelled(name=name, attrs={**self.attrs, **added})

    def relabelled(self, **labels: Any) -> Function:
        """A copy with another `name`, `attrs` or `is_private`."""
        return replace(self, **labels)

    def with_body(self, new_body: Any) -> Function:
        """A copy with another body: a block, one statement, or what a builder made."""
        block = (new_body,) if isinstance(new_body, Stmt) else new_body
        if not isinstance(block, tuple) or not all(isinstance(stmt, Stmt) for stmt in block):
            raise ArgumentError(diagnosis(f"a body is made of statements, but got {new_body!r}"))
        return replace(self, body=rewrite_statements(block, _in_indices), level=Level.WRITTEN)

    def without_attr(self, key: str) -> Function:
        return self.relabelled(attrs={k: v for k, v in self.attrs.items() if k != key})

    def script_lines(self, name: str, members: Mapping[str, str]) -> list[str]:
        from tenloom.ir.text.printer import function_lines

        key = next((key for key, member in members.items() if member == name), name)
        return function_lines(self, name, key)

    def script(self) -> str:
        from tenloom.ir.text.printer import format_function

        return format_function(self)


def _in_indices(stmt: Stmt) -> Block:
    """A user's loop counts in a `te.var`."""
    if isinstance(stmt, For) and stmt.var.dtype != INDEX:
        index = Var(stmt.var.name)
        return (replace(stmt, var=index, body=substitute_block(stmt.body, {stmt.var: index})),)
    return (stmt,)


def plain_attrs(attrs: Any) -> dict[str, Any]:
    """Attributes as strings, numbers and lists of them."""

    def plain(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(plain, value))
        if isinstance(value, IntImm | FloatImm):
            return bool(value) if value.dtype.is_bool else value.value
        if not isinstance(value, str | int | float):
            what = f"an attribute is a string, a number or a list of them, but got {value!r}"
            raise ArgumentError(diagnosis(what))
        return value

    if not isinstance(attrs, Mapping) or not all(isinstance(key, str) for key in attrs):
        raise ArgumentError(diagnosis(f"attributes are a dict with string keys, not {attrs!r}"))
    return {key: plain(value) for key, value in attrs.items()}


class _NoSuchFunction(ArgumentError, KeyError):
    """`in` and `get` need a `KeyError`, which would print its text in quotes."""

    __str__ = Exception.__str__


class _Name(str):
    """A function's name, which a pass that was written for TVM takes for a `GlobalVar`."""

    name_hint = property(str)


def _name(key: Any) -> Any:
    return getattr(key, "name_hint", key)


class IRModule(Scriptable, MutableMapping[str, Any]):
    """Loop functions and graph functions, by name. A graph's `GlobalVar` can stand for its name."""

    def __init__(self, functions: Mapping[Any, Any] | None = None) -> None:
        self.functions: dict[str, Any] = {}
        if not isinstance(functions, Mapping | None):
            what = f"a module is made of a dict of functions, not a {type(functions).__name__}"
            raise ArgumentError(diagnosis(what, 'Write IRModule({"main": function}).'))
        for name, function in (functions or {}).items():
            self._put(name, function)
        for function in list(self.values()):
            self._adopt(function)

    @staticmethod
    def from_expr(expr: BaseFunc, functions: Mapping[Any, Any] | None = None) -> IRModule:
        """A module of one function, under its own name or else "main", beside `functions`."""
        return IRModule({**(functions or {}), getattr(expr, "name", None) or "main": expr})

    def __getitem__(self, name: Any) -> Any:
        if _name(name) not in self.functions:
            known = ", ".join(map(repr, self.functions)) or "none"
            what = f"no function is named {_name(name)!r}"
            raise _NoSuchFunction(diagnosis(what, f"There is {known}."))
        return self.functions[_name(name)]

    def __setitem__(self, name: Any, function: Any) -> None:
        """Put a function in the module, in place of any of that name."""
        self._put(name, function)
        self._adopt(function)

    def _adopt(self, function: BaseFunc) -> None:
        for name, subgraph in function.subgraphs.items():
            if name not in self.functions:
                self[name] = subgraph

    def _put(self, name: Any, function: Any) -> None:
        if not isinstance(_name(name), str) or not isinstance(function, BaseFunc):
            what = f"a module holds functions by name, but {name!r} is a {type(function).__name__}"
            advice = "Make one with T.prim_func, R.function or te.create_prim_func."
            raise ArgumentError(diagnosis(what, advice))
        self.functions[_name(name)] = function

    def __delitem__(self, name: Any) -> None:
        self[name]  # It says which functions there are.
        del self.functions[_name(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.functions)

    def __len__(self) -> int:
        return len(self.functions)

    def functions_items(self) -> list[tuple[str, Any]]:
        """Names and functions, in a list that assigning to the module leaves as it is."""
        return [(_Name(name), function) for name, function in self.functions.items()]

    def get_global_var(self, name: str) -> GlobalVar:
        """What a graph calls the function `name` by."""
        return GlobalVar(name, self[name])

    def get_global_vars(self) -> list[GlobalVar]:
        return list(map(self.get_global_var, self))

    def astext(self, show_meta_data: bool = True) -> str:
        return self.script()

    def clone(self) -> IRModule:
        return IRModule(self)

    update_func = __setitem__

    def script(self) -> str:
        """The module as text, which `script.from_source` reads back."""
        from tenloom.ir.text.printer import format_module

        return format_module(self)
