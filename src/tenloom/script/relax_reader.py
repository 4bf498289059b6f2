"""Reading an `R.function`."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Sequence
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir import ops
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import BaseFunc, plain_attrs
from tenloom.relax import op
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.closures import If, OpenGraph, branch
from tenloom.relax.expr import Call, DataflowVar, Expr, Tuple, Var, as_value
from tenloom.relax.function import Function, out_of_scope
from tenloom.relax.op import image, match_cast, nn
from tenloom.relax.op.calls import checked, kernel_name
from tenloom.relax.op.control import as_predicate, tensor_to_shape
from tenloom.relax.op.versions import as_printed
from tenloom.relax.signatures import Operand, matched
from tenloom.relax.sizes import naming, renamed, size, size_vars
from tenloom.relax.struct_info import StructInfo, as_struct_info, paired_sizes
from tenloom.script.reader import Reader, kind_of, suggestion
from tenloom.script.relax_forms import (
    MISSING,
    SizeParameter,
    always_returns,
    dataflow,
    emit_te,
    func_attr,
    is_declaration,
    names_read_after,
    output,
    stores_in,
)

_ON_VALUES: dict[type[ast.AST], Any] = {
    ast.Eq: op.equal,
    ast.NotEq: op.not_equal,
    ast.Not: lambda a: op.logical_not(as_predicate(a)),
    ast.And: lambda a, b: If(a, as_predicate(b), False),
    ast.Or: lambda a, b: If(a, True, as_predicate(b)),
}
_ON_SIZES: dict[type[ast.AST], Any] = {ast.Eq: ops.equal, ast.NotEq: ops.not_equal}
_ON_SIZES |= {ast.And: ops.all_of, ast.Or: ops.any_of, ast.Not: ops.logical_not}


class GraphReader(Reader):
    ATTRIBUTES = Reader.ATTRIBUTES | {"struct_info", "ndim", "values"}

    def function(  # type: ignore[override]
        self,
        node: ast.FunctionDef,
        private: bool = False,
        pure: bool = True,
        check_well_formed: bool = True,
    ) -> Function:
        self._builder, self._node = BlockBuilder(), node
        self._size_params: dict[Var, StructInfo] = {}
        self._attrs: dict[str, Any] = {} if private else {"global_symbol": node.name}
        self._sizes: dict[str, Any] = {}
        self._outputs: set[ast.expr] = set()
        self._hidden: set[Var] = set()
        # Sizes are made in the order of their declarations, which the terms of a sum then keep.
        self._declarations = {stmt for stmt in ast.walk(node) if self._declared(stmt)}
        with naming(self._sizes):
            params = [self._parameter(arg) for arg in self.parameters(node)]
            # The body may use a size by its name in text, unless that would hide `T`, `R` or `I`.
            for name in self._sizes.keys() - self.names.keys() - set("TRI"):
                self.bind(name, self._sizes[name])
            self._known = set(size_vars(x for p in params for x in p.struct_info.sizes))
            with self._builder.drafting(params, self._attrs) as made:
                for param, shape in self._size_params.items():
                    given = self._fitted(tensor_to_shape(param), shape, f"'{param.name_hint}'")
                    self._builder.emit(given, param.name_hint)
                result = self._block(self.statements(node), may_return=True)
                with self.at(self._returned):
                    result = self._annotated(result, node.returns, "the result")
                    self._builder.emit_func_output(result)
        return made[0]

    def _declared(self, stmt: ast.AST) -> bool:
        """If `stmt` is `n = T.int64()`, or several of those in tuples, make its sizes."""
        if not isinstance(stmt, ast.Assign):
            return False
        names, calls = (getattr(x, "elts", [x]) for x in (stmt.targets[0], stmt.value))
        if len(names) != len(calls) or not all(map(is_declaration, names, calls)):
            return False
        for name, call in zip(names, calls, strict=True):
            with self.at(call):
                kind = tir.SizeVar if self.arguments(call)[1].get("is_size_var") else tir.Var
                self.bind(name.id, self._sizes.setdefault(name.id, kind(name.id, call.func.attr)))
        return True

    def _parameter(self, arg: ast.arg) -> Var:
        with self.at(arg):
            given = self.annotation(arg.annotation)
            is_size = isinstance(given, SizeParameter)
            self.bind(arg.arg, var := Var(arg.arg, self._info(given.info if is_size else given)))
            if is_size:
                self._size_params[var] = self._info(given.shape)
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
                case ast.AugAssign(ast.Name() as target, by, value):
                    self._assign(target, self.operate(type(by), *map(self.value, (target, value))))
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
                        "It has assignments, branches and dataflow blocks, and ends by returning.",
                        "Repeat layers with a relax.BlockBuilder, or loop with R.while_loop.",
                    )

    def _block(self, body: Sequence[ast.stmt], may_return: bool) -> Any:
        """Read some statements. If they return, give that value."""
        waiting = deque(body)
        while waiting:
            match stmt := waiting.popleft():
                case ast.Return(ast.expr() as result) if may_return:
                    self._returned = stmt
                    with self.at(stmt):
                        return as_value(self.value(result))
                case ast.If(test, then, orelse):
                    with self.at(test):
                        if not _is_unknown(condition := self.value(test)):
                            waiting.extendleft(reversed(then if condition else orelse))
                            continue
                        predicate = as_predicate(condition)
                    with self.at(stmt):
                        if may_return and (always_returns(then) or always_returns(orelse)):
                            sides = (self._side([*x, *waiting], True)[0] for x in (then, orelse))
                            return branch(predicate, *sides)
                        self._merge(stmt, predicate)
                case _:
                    self._statement(stmt)
        if may_return:
            raise self.error(
                self._node.body[-1], f"'{self._node.name}' must end by returning a value"
            )
        return ()

    def _side(self, body: Sequence[ast.stmt], may_return: bool) -> tuple[OpenGraph, dict[str, Any]]:
        """One side of a branch, and the names at its end. The sizes that it names end with it."""
        sizes, known = dict(self._sizes), set(self._known)
        with self.scope():
            graph = self._builder.trace(lambda: self._block(body, may_return), [])
            names = {k: x for k, x in self.names.items() if not self._is_hidden(x)}
        self._known = known
        self._sizes.clear()
        self._sizes.update(sizes)
        return graph, names

    def _merge(self, stmt: ast.If, predicate: Expr) -> None:
        """A branch gives the names that it assigns, if both sides have them and they are read."""
        sides = [self._side(body, False) for body in (stmt.body, stmt.orelse)]
        targets, later = [], names_read_after(stmt, self._node)
        for name, stores in stores_in(stmt).items():
            values = [names[name] for _, names in sides if name in names]
            if name not in later or len(values) < len(sides):
                continue
            if all(isinstance(x, Expr) for x in values):
                targets.append(next((x for x in stores if x in self._outputs), stores[0]))
            elif values[0] is values[1]:
                self.bind(name, values[0])
            else:
                what = f"'{name}' depends on a branch, so it must be a value of the graph"
                raise self.error(stores[0], what, "Make it one with R.const or R.shape.")
        graphs = (x._replace(result=Tuple(names[y.id] for y in targets)) for x, names in sides)
        results = self._builder.emit(branch(predicate, *graphs))
        for target, result in zip(targets, results, strict=True):
            self._assign(target, result)

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if not _is_unknown(condition):
            return if_true if condition else if_false
        if all(map(_is_size, (condition, if_true, if_false))):
            return size(ops.select(condition, size(if_true), size(if_false)))
        return If(condition, if_true, if_false)

    def operate(self, op: type[ast.AST], *operands: Any) -> Any:
        if op in _ON_VALUES and any(isinstance(x, Expr) for x in operands):
            return _ON_VALUES[op](*operands)
        if op in _ON_SIZES and all(map(_is_size, operands)) and any(map(_is_unknown, operands)):
            return _ON_SIZES[op](*operands)
        return super().operate(op, *operands)

    def _calls(self, node: ast.expr, callee: object) -> bool:
        return isinstance(node, ast.Call) and self.value(node.func) is callee

    def _dataflow(self, body: Sequence[ast.stmt]) -> None:
        listed: list[ast.expr] = []
        match body[-1]:
            case ast.Expr(ast.Call(_, args, []) as call) if self._calls(call, output):
                listed, body = args, body[:-1]
        latest: dict[str, list[ast.Name]] = {}  # For each name, the stores that may be its last.
        for stmt in body:
            for key, stores in stores_in(stmt).items():
                latest[key] = (
                    [*stores, *latest.get(key, [])] if isinstance(stmt, ast.If) else stores[-1:]
                )
        for name in listed:
            if not isinstance(name, ast.Name):
                raise self.error(name, "R.output takes the names of variables")
            self._outputs.update(latest.get(name.id, []))
        before = dict(self.names)
        with self._builder.dataflow():
            self._block(body, may_return=False)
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
            self.bind(target.id, var := emit(value, target.id))
            self._known.update(size_vars(var.struct_info.sizes))
        else:
            self.bind(target.id, value)

    def _annotated(self, value: Any, annotation: ast.expr | None, role: str) -> Expr:
        if annotation is None:
            return as_value(value)
        with self.at(annotation):
            info = self.annotation(annotation)
            info = self._info(() if info is None else info)
            return self._fitted(as_printed(as_value(value), info), info, role)

    def _fitted(self, value: Expr, info: StructInfo, role: str) -> Expr:
        """`value` as an `info`. A size that is new there stands from now on for the value's."""
        unknown = set(size_vars(info.sizes)) - self._known
        value = self._under_names(value, info, unknown)
        unknown -= self._known
        match = matched([Operand(role, info, value.struct_info)], unknown, {})
        for var, extent in match.sizes.items():
            self._sizes[var.name] = extent
            if self.names.get(var.name) is var:
                self.bind(var.name, extent)
        return checked(value, info.substituted(match.sizes)) if match.demands else value

    def _under_names(self, value: Expr, info: StructInfo, unknown: set[tir.Var]) -> Expr:
        """A call that defines sizes takes the variables that its annotation has for them."""
        names: dict[tir.Var, tir.Var] = {}
        for wanted, actual in paired_sizes(info, value.struct_info) or ():
            if actual in set(value.new_sizes) - names.keys() and wanted in unknown - self._known:
                names[actual] = wanted  # type: ignore[index, assignment]
                self._known.add(wanted)  # type: ignore[arg-type]
        if not names or not isinstance(value, Call):
            return value
        return Call(value.op, value.args, struct_info=value.struct_info.substituted(names))

    def value(self, node: ast.expr) -> Any:
        value = super().value(node)
        if self._is_hidden(value):
            with self.at(node):
                raise out_of_scope(value, was_bound=True)
        return value

    def _is_hidden(self, value: Any) -> bool:
        return isinstance(value, DataflowVar) and value in self._hidden

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        if name in MISSING and getattr(owner, "__name__", None) == "tenloom.script.relax":
            raise self.error(node, f"R.{name} is not supported", MISSING[name])
        if owner is not nn and owner is not image:
            return super().attribute(owner, name, node)
        if name not in owner.__all__:
            what = f"R.{owner.__name__.rpartition('.')[2]} has no operator '{name}'"
            raise self.error(node, what, *suggestion(name, owner.__all__))
        return getattr(owner, name)

    def call(self, callee: Any, args: list[Any], keywords: dict[str, Any]) -> Any:
        if callee is emit_te and self.fellows is not None:
            made: Any = BlockBuilder(self.fellows).call_te(*args, **keywords)
            self.fellows[kernel_name(made)] = made.args[0].function
            return made
        if callee is match_cast and len(args) == 2:
            info = self._info(args[1])
            if not self._known.issuperset(size_vars(info.sizes)):
                return self._fitted(as_value(args[0]), info, "the operand of R.match_cast")
        return super().call(callee, args, keywords)

    def member(self, name: str, function: BaseFunc) -> GlobalVar:
        return GlobalVar(name, function)


def _is_unknown(value: Any) -> bool:
    """Whether only a call can tell the value."""
    return isinstance(value, Expr) or bool(getattr(value, "free_vars", None))


def _is_size(value: Any) -> bool:
    """Whether it is an integer or a truth, which may depend on sizes."""
    return isinstance(value, int) or (isinstance(value, tir.Expr) and not value.dtype.is_float)


def _holds_values(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return value == () or any(map(_holds_values, value))
    return isinstance(value, Expr)
