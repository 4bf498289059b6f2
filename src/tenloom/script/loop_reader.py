"""Reading a `T.prim_func`: its signature here, and its body in `loop_nests`."""

from __future__ import annotations

import ast
import re
from dataclasses import replace
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import HANDLE, INT64
from tenloom.ir.expr import Var
from tenloom.ir.foreign import Import
from tenloom.ir.function import Function, Level, plain_attrs
from tenloom.ir.index import as_index
from tenloom.ir.stmt import Stmt
from tenloom.ir.text.printer import FLAT
from tenloom.ir.verify import IllFormed, verify
from tenloom.passes.normalize.gather_imports import distinct_texts
from tenloom.passes.safety.well_formed import check_thread_loops
from tenloom.script import forms
from tenloom.script.forms import Form
from tenloom.script.loop_nests import NestReader
from tenloom.script.values import UNNAMED, BufferType, Region, ScalarType
from tenloom.tensor.axis import same_size

_DECLARES = re.compile(r"u?int\d+|index|var|SizeVar")


class LoopReader(NestReader):
    def function(  # type: ignore[override]
        self, node: ast.FunctionDef, private: bool = False, check_well_formed: bool = True
    ) -> Function:
        self._params: dict[str, Buffer | Var] = {}
        self._imports: list[Import] = []
        self.bind("range", forms.range_)
        done: list[Stmt] = []
        with self.scope():
            self.sequence(self._signature(node), done)
        for arg in self.parameters(node):
            if isinstance(param := self._params[arg.arg], Var) and param.dtype == HANDLE:
                advice = f"Write A = T.match_buffer({arg.arg}, shape, dtype)."
                raise self.error(arg, f"the handle '{arg.arg}' is not matched to a buffer", advice)
        params = tuple(self._params[arg.arg] for arg in self.parameters(node))
        llvm, c = distinct_texts(self._imports)
        lines = {stmt: self.source.place(place) for stmt, place in self.places.items()}
        body = tuple(done)
        function = Function(node.name, params, body, llvm, c, {}, bool(private), Level.WRITTEN)
        function = replace(function, lines=lines).with_attr(self._attrs)
        try:
            check_thread_loops(body)
            verify(function)
        except IllFormed as fault:
            place = self.places.get(fault.statement) if fault.statement else None
            raise self.error(place or node, fault.what, *fault.advice) from None
        return function

    def _signature(self, node: ast.FunctionDef) -> list[ast.stmt]:
        """Bind the parameters, and what their annotations may need. Give the rest of the body."""
        if self.annotation(node.returns) is not None and node.returns:
            raise self.error(node.returns, "a T.prim_func returns nothing", "Write to a parameter.")
        args, rest = self.parameters(node), []
        self._attrs: dict[str, Any] = {}
        for stmt in self.statements(node):
            with self.at(stmt):
                match stmt:
                    case ast.Expr(ast.Call(ast.Attribute(_, "func_attr")) as call):
                        self._attrs |= plain_attrs(self.value(call).value)
                    case ast.Assign([target], value) | ast.AnnAssign(target, _, value) if (
                        _declares_sizes(value)
                    ):
                        self._declare(target, self.annotation(value), {arg.arg for arg in args})
                    case _:
                        rest.append(stmt)
        self.allows_flat = bool(self._attrs.pop(FLAT, False))
        # Scalars go first, since the shape of an array before them may use them.
        for arg in sorted(args, key=lambda arg: "Buffer" in ast.dump(arg.annotation or arg)):
            with self.at(arg.annotation or arg):
                self._parameter(arg.arg, self.annotation(arg.annotation))
        match rest:
            case [*before, ast.Return(None | ast.Constant(None))]:
                return before
        return rest

    def _declare(self, target: ast.expr, value: Any, params: set[str]) -> None:
        for name, var in self.unpacked(target, value):
            if name.id in params or name.id in self.names.maps[0]:
                raise self.error(name, f"'{name.id}' is declared twice")
            self.assign(name, var, [])

    def _parameter(self, name: str, kind: Any) -> None:
        if isinstance(kind, str):  # Quoted, so that Python does not evaluate it.
            kind = self._quoted(kind)
        if isinstance(kind, BufferType):
            self._array(name, name, kind)
        elif isinstance(kind, ScalarType) or (isinstance(kind, Var) and kind.name == UNNAMED):
            self._params[name] = (type(kind) if isinstance(kind, Var) else Var)(name, kind.dtype)
            self.bind(name, self._params[name])
        else:
            advice = 'Use T.Buffer(shape, "float32"), T.handle, or a scalar type such as T.int32.'
            raise DefinitionError(diagnosis(f"'{name}' has no type that a kernel takes", advice))

    def _quoted(self, text: str) -> Any:
        tree = ast.parse(text.strip(), mode="eval").body
        for node in ast.walk(tree):
            ast.copy_location(node, self.here)
        return self.value(tree)

    def _array(self, param: str, name: str, kind: BufferType) -> None:
        buffer = self.buffer(name, kind)
        if buffer.strides is not None:  # Those that say nothing of the layout are dropped.
            packed = self.buffer(name, BufferType(kind.shape, kind.dtype, scope=kind.scope))
            pairs = zip(kind.strides or (), packed.element_strides, strict=True)
            if all(isinstance(x, Var) or same_size(as_index(x), y) for x, y in pairs):
                buffer = packed
        if kind.data is not None or buffer.strides is not None:
            what = f"the parameter '{name}' cannot declare its data, or strides with gaps"
            raise DefinitionError(
                diagnosis(what, "Leave them out: arrays of any layout are taken.")
            )
        self._params[param] = buffer

    def extent(self, value: Any) -> Any:
        """A size in quotes is an expression, in which a new name is a new size."""
        if not isinstance(value, str):
            return value
        for name in re.findall(r"(?<![.\w])[^\W\d]\w*(?![.\w(])", value):
            if name not in self.names and name not in self.outer:
                self.names.maps[-2][name] = Var(name, INT64)
        return self._quoted(value)

    def assign(self, target: ast.Name, value: Any, done: list[Stmt]) -> None:
        match value:
            case Form("match_buffer", (handle, kind)) if not isinstance(handle, Region):
                self._match(target.id, handle, kind)
            case _:
                super().assign(target, value, done)

    def _match(self, name: str, handle: Any, kind: BufferType) -> None:
        param = next((key for key, x in self._params.items() if x is handle), None)
        if param is None or handle.dtype != HANDLE or self.depth:
            what = "T.match_buffer takes a T.handle parameter, once, at the top of the function"
            raise DefinitionError(diagnosis(what, "For a part of a buffer, write A[i, 0:4]."))
        self._array(param, name, kind)

    def emit(self, stmt: Stmt, node: ast.AST, done: list[Stmt]) -> None:
        if isinstance(stmt, Import):
            self._imports.append(stmt)
        else:
            super().emit(stmt, node, done)


def _declares_sizes(value: ast.expr | None) -> bool:
    match value:
        case ast.Tuple(items):
            return bool(items) and all(map(_declares_sizes, items))
        case ast.Call(ast.Attribute(_, name), args):
            return bool(_DECLARES.fullmatch(name)) and (name in ("var", "SizeVar") or not args)
    return False
