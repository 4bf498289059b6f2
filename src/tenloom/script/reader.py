"""Working out the value of an expression in a script, without executing it.

To read a new kind of function, subclass `Reader` and give that to `definitions.Decorator`:

    class GraphReader(Reader):
        def function(self, node, private=False):     # The decorator's keywords arrive here.
            for arg in self.parameters(node):
                self.bind(arg.arg, Var(arg.arg, self.annotation(arg.annotation)))
            for stmt in self.statements(node):
                with self.at(stmt):                  # Any error inside gets this line and column.
                    ...self.value(stmt.value)...; raise self.error(stmt, "what", "advice")

    function = Decorator(GraphReader)                # This is `R.function`.
"""

from __future__ import annotations

import ast
import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from functools import partial, reduce
from types import ModuleType
from typing import Any, ClassVar

from tenloom.errors import Diagnosis, InternalError, TenloomError
from tenloom.ir.function import BaseFunc
from tenloom.script.source import ScriptError, Source

MAX_ITEMS = 10_000  # In a list or a string that a script makes.
_MAX_BITS = 4096
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    **{ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul},
    **{ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod},
    **{ast.Pow: operator.pow, ast.MatMult: operator.matmul, ast.BitXor: operator.xor},
    **{ast.LShift: operator.lshift, ast.RShift: operator.rshift},
    **{ast.BitAnd: operator.and_, ast.BitOr: operator.or_},
    **{ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le},
    **{ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not},
    **{ast.USub: operator.neg, ast.UAdd: operator.pos, ast.Invert: operator.invert},
    **{ast.Not: operator.not_, ast.And: lambda a, b: a and b, ast.Or: lambda a, b: a or b},
}
_BUILT_IN = {x.__name__: x for x in (abs, bool, float, int, len, max, min)}


class Namespace:
    """A value whose attributes a script looks up by name, as it does a module's functions."""

    def member(self, name: str, reader: Reader) -> Any:
        """The attribute `name`. Raise a `TenloomError` if there is none."""
        raise NotImplementedError


class Reader:
    """Reads one function of `source`. `outer` has the names that surround it.

    Text can reach only literals, a few built-ins, what the modules `T`, `R` and `I` list in their
    `__all__`, and the `ATTRIBUTES` of what those give. Values that the user's own Python supplied
    are theirs, and a script may use their attributes and call them.
    """

    ATTRIBUTES: ClassVar[frozenset[str]] = frozenset({"shape", "dtype", "astype"})

    def __init__(self, source: Source, outer: Mapping[str, Any]) -> None:
        self.source, self.outer = source, outer
        self.names: ChainMap[str, Any] = ChainMap()
        self.here: ast.AST = ast.Pass(lineno=1, col_offset=0, end_lineno=1, end_col_offset=0)
        # In a module: the names that are taken. A function that is added joins the module.
        self.fellows: dict[str, Any] | None = None
        self._theirs: dict[int, Any] = {}

    def function(self, node: ast.FunctionDef, **options: Any) -> BaseFunc:
        raise NotImplementedError

    def member(self, name: str, function: BaseFunc) -> Any:
        """What `Module.name` stands for. `function` is that member, already read."""
        return function

    def bind(self, name: str, value: Any) -> None:
        self.names[name] = value

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Names that are bound inside end with it."""
        self.names = self.names.new_child()
        yield
        self.names = self.names.parents

    def error(self, node: ast.AST, what: str, *details: str) -> ScriptError:
        return self.source.error(node, what, *details)

    @contextmanager
    def at(self, node: ast.AST) -> Iterator[None]:
        """Whatever goes wrong inside, and has no place in the text yet, gets that of `node`."""
        outer, self.here = self.here, node
        try:
            yield
            self.here = outer
        except (ScriptError, InternalError):
            raise
        except RecursionError:
            advice = "Name parts of it with T.meta_var."
            raise self.error(node, "this is nested too deeply", advice) from None
        except TenloomError as fault:
            text = fault.args[0]
            parts = text.parts if isinstance(text, Diagnosis) else (str(fault),)
            raise self.error(node, *parts) from None
        except Exception as fault:  # Builders get whatever the text holds, and may fail in any way.
            raise self.error(node, str(fault) or type(fault).__name__) from fault

    def parameters(self, node: ast.FunctionDef) -> list[ast.arg]:
        """The parameters, once they are known to be plain, annotated and distinct."""
        args = node.args
        for extra in filter(None, [args.vararg, args.kwarg, *args.kwonlyargs, *args.defaults]):
            raise self.error(extra, "a parameter cannot be starred, keyword-only or optional")
        params, seen = args.posonlyargs + args.args, set()
        for param in params:
            if param.annotation is None:
                raise self.error(param, f"the parameter '{param.arg}' needs a type annotation")
            if param.arg in seen:
                raise self.error(param, f"two parameters are named '{param.arg}'")
            seen.add(param.arg)
        return params

    def statements(self, node: ast.FunctionDef | ast.ClassDef) -> list[ast.stmt]:
        """The body, without its docstring."""
        return node.body[ast.get_docstring(node, clean=False) is not None :]

    def annotation(self, node: ast.expr | None) -> Any:
        return None if node is None else self.value(node)

    def value(self, node: ast.expr) -> Any:
        """The value of an expression. Operators go through `operate`, and calls through `call`."""
        with self.at(node):
            return self._value(node)

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self.lookup(node, name)
            case ast.Attribute(owner, name):
                return self.attribute(self.value(owner), name, node)
            case ast.Tuple(items):
                return tuple(self._items(items))
            case ast.List(items):
                return self._items(items)
            case ast.Dict(keys, values) if all(keys):
                return dict(zip(self._items(keys), self._items(values), strict=True))  # type: ignore[arg-type]
            case ast.Slice():
                return slice(*(x and self.value(x) for x in (node.lower, node.upper, node.step)))
            case ast.Subscript(owner, index):
                return self.subscript(self.value(owner), self.value(index))
            case ast.Call(function):
                callee = self.value(function)
                return self.call(callee, *self.arguments(node))
            case ast.BinOp():
                return self._chain(node)
            case ast.UnaryOp(op, operand):
                return self.operate(type(op), self.value(operand))
            case ast.BoolOp(op, [first, *rest]):
                result = self.value(first)
                for operand in rest:
                    if is_plain(result) and bool(result) == isinstance(op, ast.Or):
                        break
                    result = self.operate(type(op), result, self.value(operand))
                return result
            case ast.Compare(left, ops, rights):
                sides = self._items([left, *rights])
                result, *more = map(self.operate, map(type, ops), sides, sides[1:])
                for test in more:
                    result = self.operate(ast.And, result, test)
                return result
            case ast.IfExp(test, body, orelse):
                if is_plain(condition := self.value(test)):
                    return self.value(body if condition else orelse)
                return self.choose(condition, self.value(body), self.value(orelse))
            case ast.JoinedStr(parts):
                return reduce(partial(self.operate, ast.Add), self._items(parts), "")
            case ast.FormattedValue(part, -1, None) if isinstance(x := self.value(part), int | str):
                return str(x)
        raise self.error(node, f"a script cannot have this kind of expression ({kind_of(node)})")

    def _chain(self, node: ast.expr) -> Any:
        """`a + b + c + ...` is as deep as it is long, so this does not recurse on it."""
        links = []
        while isinstance(node, ast.BinOp):
            links.append(node)
            node = node.left
        result = self.value(node)
        for link in reversed(links):
            with self.at(link):
                result = self.operate(type(link.op), result, self.value(link.right))
        return result

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            value = self.value(node.value if isinstance(node, ast.Starred) else node)
            if not isinstance(node, ast.Starred):
                items.append(value)
            elif isinstance(value, list | tuple) and len(items) + len(value) <= MAX_ITEMS:
                items += value
            else:
                raise self.error(node, f"only a list of up to {MAX_ITEMS} items can be unpacked")
        return items

    def arguments(self, node: ast.Call) -> tuple[list[Any], dict[str, Any]]:
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            keywords.update(value if keyword.arg is None else {keyword.arg: value})
        return self._items(node.args), keywords

    def lookup(self, node: ast.expr, name: str) -> Any:
        if name in self.names:
            return self.names[name]
        if name in self.outer:
            return self._own(self.outer[name])
        if name in _BUILT_IN:
            return _BUILT_IN[name]
        raise self.error(node, f"'{name}' is not defined here", *suggestion(name, self.names))

    def _own(self, value: Any) -> Any:
        if not is_plain(value) and not type(value).__module__.startswith("tenloom."):
            self._theirs[id(value)] = value
        return value

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        if isinstance(owner, Namespace):
            return owner.member(name, self)
        if isinstance(owner, ModuleType) and owner.__name__.startswith("tenloom.script"):
            if name in owner.__all__ or (name not in dir(owner) and hasattr(owner, name)):
                return getattr(owner, name)
            what = f"{ast.unparse(node)} is not part of the text form"
            raise self.error(node, what, *suggestion(name, owner.__all__))
        if id(owner) in self._theirs:
            return self._own(getattr(owner, name))
        if name not in self.ATTRIBUTES or is_plain(owner):
            raise self.error(node, f"a script cannot use the attribute '{name}' of this")
        return getattr(owner, name)

    def subscript(self, owner: Any, index: Any) -> Any:
        return owner[index]

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        result = callee(*args, **keywords)
        return self._own(result) if id(callee) in self._theirs else result

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        """`if_true if condition else if_false`, where `condition` is no Python constant."""
        return if_true if condition else if_false

    def operate(self, op: type[ast.AST], *operands: Any) -> Any:
        """Python's operator `op`, such as `ast.Add`, unless its result would be vast."""
        if op not in _OPERATORS:
            raise ValueError("a script cannot use 'in'")
        match operands:
            case int(a), int(b) if op in (ast.Pow, ast.LShift, ast.Mult):
                bits = {ast.Pow: (abs(a) > 1) * b * a.bit_length(), ast.LShift: b + a.bit_length()}
                if bits.get(op, a.bit_length() + b.bit_length()) > _MAX_BITS:
                    raise ValueError(f"this number has more than {_MAX_BITS} bits")
            case a, b if any(isinstance(x, str | bytes | list | tuple) for x in operands):
                sizes = [len(x) if hasattr(x, "__len__") else x for x in operands if is_plain(x)]
                if op is ast.Mod or (op is ast.Mult and len(sizes) < 2):
                    raise ValueError("a script cannot use this operator on a string or a list")
                if op in (ast.Add, ast.Mult) and _OPERATORS[op](*[*sizes, 0][:2]) > MAX_ITEMS:
                    raise ValueError(f"a script cannot make more than {MAX_ITEMS} items")
        return _OPERATORS[op](*operands)


def is_plain(value: Any) -> bool:
    """Whether `value` is one of Python's own constants or containers."""
    return value is None or isinstance(value, int | float | str | bytes | tuple | list | dict)


def kind_of(node: ast.AST) -> str:
    return re.sub("(?<=.)([A-Z])", r" \1", type(node).__name__).lower()


def suggestion(name: str, known: Any) -> list[str]:
    return [f"Did you mean '{close}'?" for close in get_close_matches(name, list(known), 1)]
