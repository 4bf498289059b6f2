"""TVM's hybrid script: a Python function of loops, which on tensors defines a `te.extern`."""

from __future__ import annotations

import ast
import functools
import inspect
import operator
import textwrap
import types
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable
from contextlib import contextmanager
from typing import Any

import numpy as np

from tenloom import te, tir
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.operand import Operand, tvm_rules
from tenloom.ir.visit import expressions
from tenloom.tensor.handwritten.builder import BufferVar, IRBuilder
from tenloom.tensor.tensor import Tensor, tensors_in
from tenloom.topi.elementwise import round_away

__all__ = ["script"]

_TYPES = [
    f"{x}{n}" for x in ("int", "uint", "float") for n in (8, 16, 32, 64) if (x, n) != ("float", 8)
]
_LOOPS = {"range": "serial", **{kind: kind for kind in ("parallel", "unroll", "vectorize")}}
_IN_PLACE = {"Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv"}
_IN_PLACE |= {"Mod": "mod", "BitAnd": "and_", "BitOr": "or_", "BitXor": "xor"}

# What a script may call without importing it: on arrays, and on tensors.
_ON_ARRAYS: dict[str, Any] = {
    **dict.fromkeys([*_LOOPS, "const_range"], range),
    **{
        name: getattr(np, name)
        for name in (*_TYPES, "exp", "log", "power", "round", "sqrt", "tanh")
    },
    "allocate": lambda shape, dtype="float32", scope="global": np.zeros(shape, dtype),
    "output_tensor": lambda shape, dtype="float32": np.zeros(shape, dtype),
    "bind": lambda tag, extent: range(extent),
    "ceil_div": lambda a, b: (a + b - 1) // b,
    "likely": lambda condition: condition,
    "popcount": np.bitwise_count,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_ON_TENSORS: dict[str, Any] = {
    **{name: getattr(tir, name) for name in _ON_ARRAYS if hasattr(tir, name)},
    **{name: functools.partial(ops.cast, name) for name in _TYPES},
    "ceil_div": ops.ceildiv,
    "round": round_away,
    "max": lambda *values: functools.reduce(ops.maximum, values),
    "min": lambda *values: functools.reduce(ops.minimum, values),
    "len": lambda x: x.shape[0] if isinstance(x, Tensor) else len(x),
    **{"_all": ops.all_of, "_any": ops.any_of, "_not": ops.logical_not, "_select": ops.select},
}


def script(pyfunc: Any) -> Callable[..., Any]:
    """On arrays the function runs as Python. On tensors it gives the tensors that it fills."""

    @functools.wraps(pyfunc)
    def either(*args: Any) -> Any:
        if any(isinstance(arg, Operand) for arg in args):
            with tvm_rules():
                return _Reader(pyfunc, args).outputs()
        names = pyfunc.__globals__ | _ON_ARRAYS
        plain = types.FunctionType(
            pyfunc.__code__, names, None, pyfunc.__defaults__, pyfunc.__closure__
        )
        return plain(*args)

    return either


class _Array(BufferVar):
    @property
    def shape(self) -> Any:
        return self.asobject().shape

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, ops.astype(value, self.dtype))


class _Cell(_Array):
    """A scalar that is assigned in several places, and so lives in memory."""


class _Names(ChainMap[str, Any]):
    def __getitem__(self, name: str) -> Any:
        value = super().__getitem__(name)
        return value[0] if isinstance(value, _Cell) else value


class _Symbolic(ast.NodeTransformer):
    """Turns what would ask Python for the truth of a value into a call."""

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
        return self._call("_all" if isinstance(node.op, ast.And) else "_any", node.values)

    def visit_IfExp(self, node: ast.IfExp) -> ast.expr:
        return self._call("_select", [node.test, node.body, node.orelse])

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        is_not = isinstance(node.op, ast.Not)
        return self._call("_not", [node.operand]) if is_not else self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        if len(node.ops) == 1:
            return self.generic_visit(node)
        links = zip([node.left, *node.comparators], node.ops, node.comparators, strict=False)
        return self._call("_all", [ast.Compare(a, [op], [b]) for a, op, b in links])

    def _call(self, name: str, args: Iterable[ast.expr]) -> ast.expr:
        return ast.Call(ast.Name(name, ast.Load()), [self.visit(arg) for arg in args], [])


def _names_in(tree: ast.AST, use: type[ast.expr_context]) -> list[str]:
    return [x.id for x in ast.walk(tree) if isinstance(x, ast.Name) and isinstance(x.ctx, use)]


def _reads_memory(value: Any) -> bool:
    return isinstance(value, Expr) and value.has_load


class _Reader:
    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        lines, first = inspect.getsourcelines(function)
        tree = _Symbolic().visit(ast.parse(textwrap.dedent("".join(lines))))
        self._tree = ast.increment_lineno(ast.fix_missing_locations(tree), first - 1).body[0]
        self._file, self._builder = function.__code__.co_filename, IRBuilder()
        self._writes = Counter(_names_in(tree, ast.Store))
        given = inspect.signature(function).bind(*args)
        given.apply_defaults()
        own = {"allocate": self._allocate, "output_tensor": self._output}
        outer = inspect.getclosurevars(function).nonlocals
        self._globals = function.__globals__ | dict(outer) | _ON_TENSORS | own
        self._names = _Names(dict(given.arguments))

    def outputs(self) -> Any:
        *body, last = self._tree.body
        self._block(body, self._names)
        result = self._value(last.value) if isinstance(last, ast.Return) and last.value else None
        arrays = result if isinstance(result, tuple) else (result,)
        if not all(isinstance(array, _Array) for array in arrays):
            raise self._fault(last, "it must end by returning what output_tensor made")
        code, buffers = self._builder.get(), [array.asobject() for array in arrays]
        inputs, shapes = tensors_in(expressions(code)), [x.shape for x in buffers]
        return te.extern(shapes, inputs, lambda *_: code, self._tree.name, out_buffers=buffers)

    def _allocate(self, shape: Any, dtype: str = "float32", scope: str = "global") -> _Array:
        return _Array(self._builder, self._builder.allocate(dtype, shape, scope=scope).asobject())

    def _output(self, shape: Any, dtype: str = "float32") -> _Array:
        return _Array(self._builder, tir.decl_buffer(shape, dtype, self._tree.name))

    def _value(self, node: ast.expr) -> Any:
        for name in _names_in(node, ast.Load):
            is_bound = name in self._names or name in _names_in(node, ast.Store)
            if name in self._writes and not is_bound:
                rule = f"a name lasts to the end of its block, so assign '{name}' before that block"
                raise self._fault(node, rule)
        return eval(compile(ast.Expression(node), self._file, "eval"), self._globals, self._names)

    def _block(self, body: list[ast.stmt], names: _Names) -> None:
        outer, self._names = self._names, names
        for stmt in body:
            self._statement(stmt)
        self._names = outer

    def _statement(self, stmt: ast.stmt) -> None:
        builder = self._builder
        match stmt:
            case ast.Assign([target], value):
                self._assign(target, self._settled(self._value(value)))
            case ast.AugAssign(target, op, value) if type(op).__name__ in _IN_PLACE:
                old = ast.copy_location(ast.parse(ast.unparse(target), mode="eval").body, target)
                combine = getattr(operator, _IN_PLACE[type(op).__name__])
                self._assign(target, combine(self._value(old), self._value(value)))
            case ast.If(test, then, otherwise):
                condition = ops.as_condition(self._value(test))
                if isinstance(condition, IntImm):
                    return self._block(then if condition else otherwise, self._names)
                with builder.if_scope(condition):
                    self._block(then, self._names.new_child())
                with builder.else_scope():
                    self._block(otherwise, self._names.new_child())
            case ast.For(ast.Name(name), ast.Call(ast.Name("const_range"), args), body, []):
                for step in range(*(int(self._value(arg)) for arg in args)):
                    self._block(body, self._names.new_child({name: step}))
            case ast.For(ast.Name(name), ast.Call(ast.Name(kind), args), body, []):
                with self._loop(stmt, name, kind, [self._value(arg) for arg in args]) as var:
                    self._block(body, self._names.new_child({name: var}))
            case ast.Assert(test, message):
                text = self._value(message) if message else "an assert of a hybrid script failed"
                builder.emit(tir.AssertStmt(self._value(test), text, 0))
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case _:
                raise self._fault(stmt, "it has only assignments, for, if, assert and one return")

    @contextmanager
    def _loop(self, stmt: ast.stmt, name: str, kind: str, args: list[Any]) -> Any:
        if kind == "bind" and len(args) == 2:
            with self._builder.new_scope():
                self._builder.scope_attr(axis := te.thread_axis(args[0]), "thread_extent", args[1])
                yield axis.var
        elif kind in _LOOPS and len(args) in (1, 2):
            start, stop = [0, *args][-2:]
            with self._builder.for_range(start, stop, name, kind=_LOOPS[kind]) as var:
                yield var
        else:
            raise self._fault(stmt, f"a loop is over {', '.join(_LOOPS)} or bind, with no step")

    def _settled(self, value: Any) -> Any:
        """A tuple's reads are made now, before any of its targets is written, as in a swap."""
        if type(value) not in (tuple, list):
            return value
        items = map(self._settled, value)
        return type(value)(self._builder.let("item", x) if _reads_memory(x) else x for x in items)

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Subscript(array, index) if isinstance(place := self._value(array), _Array):
                place[self._value(index)] = value
            case ast.Tuple(targets):
                for part, item in zip(targets, value, strict=True):
                    self._assign(part, item)
            case ast.Name(name):
                self._assign_name(name, value)
            case _:
                raise self._fault(
                    target, "it may write only to what output_tensor or allocate made"
                )

    def _assign_name(self, name: str, value: Any) -> None:
        old = next((names[name] for names in self._names.maps if name in names), None)
        is_scalar = isinstance(value, Operand | int | float) and not isinstance(value, Tensor)
        if old is not None and not (is_scalar and isinstance(old, _Cell)):
            what = f"a hybrid script cannot assign to the argument, index or tensor '{name}'"
            raise DefinitionError(diagnosis(what, "Give the new value another name."))
        if is_scalar and self._writes[name] > 1:
            if old is None:
                scratch = self._builder.allocate(ops.convert(value).dtype, 1, name, "local")
                old = self._names[name] = _Cell(self._builder, scratch.asobject())
            if ops.convert(value).dtype.is_float and not as_dtype(old.dtype).is_float:
                what = f"a hybrid script cannot assign a float to '{name}', which is {old.dtype}"
                advice = "Its first value gives it its type, so start from a float such as 0.0."
                raise DefinitionError(diagnosis(what, advice))
            old[0] = value
        else:
            is_computed = is_scalar and isinstance(value, Operand)
            self._names[name] = self._builder.let(name, value) if is_computed else value

    def _fault(self, node: ast.stmt | ast.expr, rule: str) -> DefinitionError:
        what = f"cannot read line {node.lineno} of the hybrid script '{self._tree.name}'"
        return DefinitionError(diagnosis(what, f"{rule[0].upper()}{rule[1:]}."))
