"""Reading an `R.function`."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.function import BaseFunc, plain_attrs
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import DataflowVar, Expr, GlobalVar, Var, as_value
from tenloom.relax.function import Function, out_of_scope
from tenloom.relax.op import match_cast, nn
from tenloom.relax.op.calls import checked
from tenloom.relax.signatures import Operand, matched
from tenloom.relax.sizes import naming, renamed, size_vars
from tenloom.relax.struct_info import StructInfo, as_struct_info
from tenloom.script.reader import Reader, kind_of, suggestion


def _misplaced(name: str, place: str) -> NoReturn:
    raise DefinitionError(diagnosis(f"R.{name} belongs {place}"))


def dataflow() -> Any:
    """`with R.dataflow():` opens a block whose variables stay inside it, but for its outputs."""
    _misplaced("dataflow", "in a 'with' statement of an R.function, and not inside another")


def output(*outputs: Any) -> Any:
    """Name the variables that last beyond a dataflow block."""
    _misplaced("output", "at the end of a dataflow block")


def func_attr(attrs: Mapping[str, Any]) -> Any:
    """Give the function attributes."""
    _misplaced("func_attr", "in the body of an R.function, as a statement")


class GraphReader(Reader):
    ATTRIBUTES = Reader.ATTRIBUTES | {"struct_info", "ndim", "values"}

    def function(  # type: ignore[override]
        self,
        node: ast.FunctionDef,
        private: bool = False,
        pure: bool = True,
        check_well_formed: bool = True,
    ) -> Function:
        self._builder = BlockBuilder()
        self._attrs: dict[str, Any] = {} if private else {"global_symbol": node.name}
        self._sizes: dict[str, Any] = {}
        self._outputs: set[ast.expr] = set()
        self._hidden: set[Var] = set()
        *body, last = self.statements(node) or node.body
        if not isinstance(last, ast.Return) or last.value is None:
            raise self.error(last, f"'{node.name}' must end by returning a value")
        # Sizes are made in the order of their declarations, which the terms of a sum then keep.
        self._declarations = {stmt for stmt in ast.walk(node) if self._declared(stmt)}
        with naming(self._sizes):
            params = [self._parameter(arg) for arg in self.parameters(node)]
            self._known = set(size_vars(x for p in params for x in p.struct_info.sizes))
            with self._builder.drafting(params, self._attrs) as made:
                for stmt in body:
                    self._statement(stmt)
                with self.at(last):
                    result = self._annotated(self.value(last.value), node.returns, "the result")
                    self._builder.emit_func_output(result)
        return made[0]

    def _declared(self, stmt: ast.AST) -> bool:
        """If `stmt` is `n = T.int64()`, or several of those in tuples, make its sizes."""
        if not isinstance(stmt, ast.Assign):
            return False
        names, calls = (getattr(x, "elts", [x]) for x in (stmt.targets[0], stmt.value))
        if len(names) != len(calls) or not all(map(_is_declaration, names, calls)):
            return False
        for name, call in zip(names, calls, strict=True):
            with self.at(call):
                kind = tir.SizeVar if self.arguments(call)[1].get("is_size_var") else tir.Var
                self.bind(name.id, self._sizes.setdefault(name.id, kind(name.id, call.func.attr)))
        return True

    def _parameter(self, arg: ast.arg) -> Var:
        with self.at(arg):
            self.bind(arg.arg, var := Var(arg.arg, self._info(self.annotation(arg.annotation))))
        return var

    def _info(self, annotation: Any) -> StructInfo:
        info = as_struct_info(annotation)
        return info.substituted(renamed(size_vars(info.sizes)))

    def _statement(self, stmt: ast.stmt) -> None:
        with self.at(stmt):
            match stmt:
                case ast.Assign([target]) if stmt in self._declarations:
                    for name in getattr(target, "elts", [target]):
                        self.bind(name.id, self._sizes[name.id])
                case ast.Assign([target], value):
                    self._assign(target, self.value(value))
                case ast.AnnAssign(ast.Name(name) as target, annotation, ast.expr() as value):
                    self._assign(
                        target, self._annotated(self.value(value), annotation, f"'{name}'")
                    )
                case ast.AugAssign(ast.Name() as target, op, value):
                    self._assign(target, self.operate(type(op), *map(self.value, (target, value))))
                case ast.With([ast.withitem(call, None)], body) if self._calls(call, dataflow):
                    self._dataflow(body)
                case ast.Expr(ast.Call(_, [attrs], []) as call) if self._calls(call, func_attr):
                    self._attrs.update(plain_attrs(self.value(attrs)))
                case ast.Expr(ast.Call() as call):
                    self._builder.emit(self.value(call), "_")
                case ast.Pass():
                    pass
                case _:
                    raise self.error(
                        stmt,
                        f"an R.function cannot have this statement ({kind_of(stmt)}) here",
                        "It has assignments, dataflow blocks and one last return. Choose between",
                        "tensors with R.where, and repeat layers with a relax.BlockBuilder.",
                    )

    def _calls(self, node: ast.expr, callee: object) -> bool:
        return isinstance(node, ast.Call) and self.value(node.func) is callee

    def _dataflow(self, body: Sequence[ast.stmt]) -> None:
        listed: list[ast.expr] = []
        match body[-1]:
            case ast.Expr(ast.Call(_, args, []) as call) if self._calls(call, output):
                listed, body = args, body[:-1]
        stores = (x for stmt in body for x in ast.walk(stmt) if isinstance(x, ast.Name))
        latest = {x.id: x for x in stores if isinstance(x.ctx, ast.Store)}
        for name in listed:
            if not isinstance(name, ast.Name):
                raise self.error(name, "R.output takes the names of variables")
            self._outputs.add(latest.get(name.id, name))
        before = dict(self.names)
        with self._builder.dataflow():
            for stmt in body:
                self._statement(stmt)
            for name in listed:
                self.value(name)
        for key in latest:
            if isinstance(var := self.names.get(key), DataflowVar):
                self._hidden.add(var)
                self.bind(key, before.get(key, var))

    def _assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            items = list(self._builder.normalize([value])[0] if isinstance(value, Expr) else value)
            if len(items) != len(target.elts):
                raise self.error(target, f"cannot unpack {len(items)} values into these names")
            for inner, item in zip(target.elts, items, strict=True):
                self._assign(inner, item)
        elif not isinstance(target, ast.Name):
            raise self.error(target, "only a name can be assigned to: tensors never change")
        elif _holds_values(value):
            emit = self._builder.emit_output if target in self._outputs else self._builder.emit
            self.bind(target.id, emit(value, target.id))
        else:
            self.bind(target.id, value)

    def _annotated(self, value: Any, annotation: ast.expr | None, role: str) -> Expr:
        if annotation is None:
            return as_value(value)
        with self.at(annotation):
            info = self.annotation(annotation)
            return self._fitted(as_value(value), self._info(() if info is None else info), role)

    def _fitted(self, value: Expr, info: StructInfo, role: str) -> Expr:
        """`value` as an `info`. A size that is new there stands from now on for the value's."""
        unknown = set(size_vars(info.sizes)) - self._known
        match = matched([Operand(role, info, value.struct_info)], unknown, {})
        for var, extent in match.sizes.items():
            self._sizes[var.name] = extent
            if self.names.get(var.name) is var:
                self.bind(var.name, extent)
        return checked(value, info.substituted(match.sizes)) if match.demands else value

    def value(self, node: ast.expr) -> Any:
        value = super().value(node)
        if isinstance(value, DataflowVar) and value in self._hidden:
            with self.at(node):
                raise out_of_scope(value, was_bound=True)
        return value

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        if owner is not nn:
            return super().attribute(owner, name, node)
        if name not in nn.__all__:
            raise self.error(node, f"R.nn has no operator '{name}'", *suggestion(name, nn.__all__))
        return getattr(nn, name)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if callee is match_cast and len(args) == 2:
            info = self._info(args[1])
            if not self._known.issuperset(size_vars(info.sizes)):
                return self._fitted(as_value(args[0]), info, "the operand of R.match_cast")
        return super().call(callee, args, keywords)

    def member(self, name: str, function: BaseFunc) -> GlobalVar:
        return GlobalVar(name, function)


def _is_declaration(target: ast.expr, value: ast.expr) -> bool:
    match target, value:
        case ast.Name(), ast.Call(ast.Attribute(ast.Name(), dtype), []):
            return bool(re.fullmatch("u?int(8|16|32|64)|index", dtype))
    return False


def _holds_values(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return value == () or any(map(_holds_values, value))
    return isinstance(value, Expr) and not isinstance(value, GlobalVar)
