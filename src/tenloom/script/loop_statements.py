"""The assignments, branches and calls of a loop function. `loop_nests` adds loops and blocks."""

from __future__ import annotations

import ast
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import ops
from tenloom.ir import stmt as s
from tenloom.ir.expr import Expr, Var
from tenloom.ir.foreign import Address
from tenloom.ir.operand import Operand
from tenloom.ir.stmt import Block, Stmt
from tenloom.script.forms import Form, Loops
from tenloom.script.loop_expressions import ExpressionReader
from tenloom.script.macros import MacroCall
from tenloom.script.reader import is_plain, kind_of
from tenloom.script.source import Source
from tenloom.script.values import UNNAMED, BufferType, Region, ScalarType
from tenloom.script.views import Part, Reshaped
from tenloom.tensor.handwritten.buffers import UserBuffer, converted

MAX_NESTING = 90  # Python reads no text that is indented 100 times.
MAX_EXPANSIONS = 10_000

_KEEP_IN_A_BUFFER = 'Keep what changes in a buffer: x = T.alloc_buffer((), "float32"), then x[()].'


class StatementReader(ExpressionReader):
    def __init__(self, source: Source, outer: Mapping[str, Any]) -> None:
        super().__init__(source, outer)
        self.places: dict[Stmt, ast.AST] = {}
        self.depth = 0
        self.rest: Iterator[ast.stmt] = iter(())  # What follows the statement that is being read.
        self._assigned: set[str] = set()
        self._expansions = 0

    def emit(self, stmt: Stmt, node: ast.AST, done: list[Stmt]) -> None:
        self.places[stmt] = node
        done.append(stmt)

    def sequence(self, nodes: Iterable[ast.stmt], done: list[Stmt]) -> None:
        outer, self.rest = self.rest, self._taken(nodes)
        for node in self.rest:
            with self.at(node):
                if self.depth > MAX_NESTING:
                    raise self.error(node, f"statements nest at most {MAX_NESTING} deep")
                self.statement(node, done)
        self.rest = outer

    def block(self, nodes: Iterable[ast.stmt]) -> Block:
        done: list[Stmt] = []
        self.depth += 1
        with self.scope():
            self.sequence(nodes, done)
        self.depth -= 1
        return tuple(done)

    def _taken(self, nodes: Iterable[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements, with the branch that it takes in place of each `if` on a Python value."""
        for node in nodes:
            if isinstance(node, ast.If) and is_plain(known := self.value(node.test)):
                yield from self._taken(node.body if known else node.orelse)
            else:
                yield node

    def statement(self, node: ast.stmt, done: list[Stmt]) -> None:
        match node:
            case ast.Assign([target], value) | ast.AnnAssign(
                target, ast.Attribute(_, "Buffer" | "handle"), ast.expr() as value
            ):
                self._put(target, self.value(value), done)
            case ast.Assign():
                raise self.error(node, "a statement has one '='", "Write one for each name.")
            case ast.AugAssign(target, op, value):
                self._put(target, self.operate(type(op), *map(self.value, (target, value))), done)
            case ast.AnnAssign(ast.Name(name) as target, annotation, ast.expr() as value):
                if not isinstance(kind := self.value(annotation), ScalarType):
                    raise self.error(annotation, "a name's type is a scalar's, such as T.int32")
                with self.at(value):
                    typed = converted(self.value(value), kind.dtype, f"'{name}'")
                self.emit(s.Let(var := Var(name, kind.dtype), typed), node, done)
                self._name_value(target, var)
            case ast.While(test, body, []):
                self.emit(s.While(self._condition(test), self.block(body)), node, done)
            case ast.If(test, body, orelse):
                branch = s.If(self._condition(test), self.block(body), self.block(orelse))
                self.emit(branch, node, done)
            case ast.Assert(test, message):
                text = f"'{ast.unparse(test)}' fails" if message is None else self.value(message)
                said = f"{text} ({self.source.place(node)})"
                self.emit(s.Check(self._condition(test), (said,)), node, done)
            case ast.Expr(ast.Constant()) | ast.Pass():
                pass
            case ast.Expr(value):
                self.effect(self.value(value), node, done)
            case _:
                raise self.error(
                    node, f"a T.prim_func cannot have this statement ({kind_of(node)})"
                )

    def _condition(self, node: ast.expr) -> Expr:
        with self.at(node):
            return ops.as_condition(self.value(node))

    def effect(self, value: Any, node: ast.stmt, done: list[Stmt]) -> None:
        match value:
            case MacroCall():
                self._expand(value, node, done)
            case Stmt():
                self.emit(replace(value), node, done)  # type: ignore[type-var]
            case Operand() if value.as_expr().dtype != "bool":
                self.emit(s.Evaluate(value.as_expr()), node, done)
            case _:
                raise self.error(node, "this does nothing here", "Assign it, or remove it.")

    def _expand(self, call: MacroCall, node: ast.stmt, done: list[Stmt]) -> None:
        self._expansions += 1
        if self._expansions > MAX_EXPANSIONS:
            raise self.error(node, f"a function calls macros at most {MAX_EXPANSIONS} times")
        macro, placed = call.macro, len(self.places)
        saved = self.source, self.outer, self.names, self._assigned
        if macro.is_hygienic:
            self.outer, self.names = macro.outer, ChainMap(self.names.maps[-1])
        self.source, self.names = macro.source, self.names.new_child(call.arguments)
        self._assigned = set()
        self.sequence(macro.body, done)
        self.source, self.outer, self.names, self._assigned = saved
        # The macro may be in another file, so its statements take the place of the call.
        for made in list(islice(reversed(self.places), len(self.places) - placed)):
            self.places[made] = node

    def held(self, name: str, value: Any, node: ast.AST, done: list[Stmt]) -> Any:
        """`value` as it is now. A position cannot change, and a name would hide it from proofs."""
        if type(value) in (tuple, list):
            return type(value)(self.held(name, item, node, done) for item in value)
        if not isinstance(value, Operand):
            return value
        value = value.as_expr()
        if not value.operands and not value.has_load:
            return value
        if value.dtype.is_integer and not value.has_load:
            return value
        self.emit(s.Let(var := Var(name, value.dtype), value), node, done)
        return var

    def lookup(self, node: ast.expr, name: str) -> Any:
        if name in self._assigned and name not in self.names:  # Python's of that name is not meant.
            why = "It was assigned in a loop or a branch, and ended with that."
            raise self.error(node, f"'{name}' is not defined here", why, _KEEP_IN_A_BUFFER)
        return super().lookup(node, name)

    def _name_value(self, target: ast.Name, value: Any) -> None:
        name = target.id
        if any(name in outer for outer in self.names.maps[1:-1]):
            what = f"'{name}' has its value outside this loop or branch, and cannot be changed"
            raise self.error(target, what, _KEEP_IN_A_BUFFER)
        self._assigned.add(name)
        self.bind(name, value)

    def _put(self, target: ast.expr, value: Any, done: list[Stmt]) -> None:
        pairs = list(self.unpacked(target, value))
        if len(pairs) > 1 and any(isinstance(place, ast.Subscript) for place, _ in pairs):
            pairs = [(place, self.held("value", x, target, done)) for place, x in pairs]
        for place, item in pairs:
            (self._store if isinstance(place, ast.Subscript) else self.assign)(place, item, done)

    def _store(self, target: ast.Subscript, value: Any, done: list[Stmt]) -> None:
        with self.at(target):
            if not isinstance(buffer := self.value(target.value), UserBuffer):
                raise self.error(target.value, "only the elements of a buffer can be assigned")
            self.emit(buffer.store(buffer.indices(self.value(target.slice)), value), target, done)

    def assign(self, target: ast.Name, value: Any, done: list[Stmt]) -> None:
        name = target.id
        match value:
            case Form("match_buffer", (Region() as region, kind)):
                starts, lengths = region.box()
                starts = self.held(f"{name}.start", starts, target, done)
                self.bind(name, Part(self.buffer(name, kind), region.buffer, starts, lengths))
            case BufferType() if value.data is not None:
                self.bind(name, Reshaped(self.buffer(name, value), value.data))
            case Form("allocate", kind):
                self._allocate(name, kind, target, done)
                self.bind(name, self.names[name].data)
            case Form("alloc_buffer", kind):
                self._allocate(name, kind, target, done)
            case Form("meta_var", inner):
                self._name_value(target, inner)
            case Form() | Loops() | Stmt() | MacroCall():
                raise self.error(target, "this gives no value to assign")
            case _:
                if isinstance(value, Var) and value.name == UNNAMED:
                    value.name = name
                self._name_value(target, self.held(name, value, target, done))

    def _allocate(self, name: str, kind: Any, node: ast.AST, done: list[Stmt]) -> None:
        if kind.data is None:
            return self.emit(s.Allocate(self.buffer(name, kind)), node, done)
        scratch = (x.buffer for x in self.places if isinstance(x, s.Allocate))
        if not isinstance(kind.data, Address) or kind.data.buffer not in scratch:
            what = f"'{name}' can be placed only in scratch, and is no view of what is there"
            raise DefinitionError(diagnosis(what, "T.decl_buffer gives a view."))
        return self.emit(s.Place(self.buffer(name, kind), kind.data), node, done)
