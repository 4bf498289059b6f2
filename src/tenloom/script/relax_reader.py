"""Reading an `R.function`."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import BaseFunc, plain_attrs
from tenloom.relax import op
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Call, DataflowVar, Expr, Var, as_value
from tenloom.relax.function import Function, out_of_scope
from tenloom.relax.op import match_cast, nn
from tenloom.relax.op.calls import checked, kernel_name
from tenloom.relax.op.versions import as_printed
from tenloom.relax.signatures import Operand, matched
from tenloom.relax.sizes import naming, renamed, size_vars
from tenloom.relax.struct_info import StructInfo, as_struct_info, paired_sizes
from tenloom.script.reader import Reader, kind_of, suggestion

_EXTERN = "Call a registered function through te.extern, in a definition for R.emit_te."
MISSING = {
    "Prim": 'Take a size as R.Shape(["n"]), and any other number as R.Tensor((), dtype).',
    "Object": "Each value is an R.Tensor, an R.Shape or an R.Tuple.",
    "Callable": "Call another function of the module as cls.name(x).",
    **dict.fromkeys(["call_packed", "call_pure_packed", "call_dps_packed", "print"], _EXTERN),
}
_COMPARISONS: dict[type[ast.AST], Any] = {ast.Eq: op.equal, ast.NotEq: op.not_equal}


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


def emit_te(func: Any, *args: Any, **kwargs: Any) -> Any:
    """A call of the kernel that `func` defines, as in `BlockBuilder.emit_te`."""
    _misplaced("emit_te", "in an R.function of an I.ir_module, which can hold its kernel")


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
        # Sizes are made in the order of their declarations, which the terms of a sum then keep.
        self._declarations = {stmt for stmt in ast.walk(node) if self._declared(stmt)}
        with naming(self._sizes):
            params = [self._parameter(arg) for arg in self.parameters(node)]
            # The body may use a size by its name in text, unless that would hide `T`, `R` or `I`.
            for name in self._sizes.keys() - self.names.keys() - set("TRI"):
                self.bind(name, self._sizes[name])
            self._known = set(size_vars(x for p in params for x in p.struct_info.sizes))
            with self._builder.drafting(params, self._attrs) as made:
                for stmt in self._taken(self.statements(node)):
                    if isinstance(stmt, ast.Return) and stmt.value is not None:
                        break
                    self._statement(stmt)
                else:
                    raise self.error(node.body[-1], f"'{node.name}' must end by returning a value")
                with self.at(stmt):
                    result = self._annotated(self.value(stmt.value), node.returns, "the result")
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
                        "It has assignments, dataflow blocks and one last return.",
                        "Repeat layers with a relax.BlockBuilder.",
                    )

    def _taken(self, body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
        """The statements, with the branch that it takes in place of each `if`."""
        for stmt in body:
            if isinstance(stmt, ast.If):
                with self.at(stmt.test):
                    branch = self.choose(self.value(stmt.test), stmt.body, stmt.orelse)
                yield from self._taken(branch)
            else:
                yield stmt

    def choose(self, condition: Any, if_true: Any, if_false: Any) -> Any:
        if isinstance(condition, Expr) or getattr(condition, "free_vars", None):
            what = "a graph has no branches, and this condition is not known until it runs"
            raise DefinitionError(diagnosis(what, "Compute both sides, and choose with R.where."))
        return if_true if condition else if_false

    def operate(self, op: type[ast.AST], *operands: Any) -> Any:
        if op in _COMPARISONS and any(isinstance(x, Expr) for x in operands):
            return _COMPARISONS[op](*operands)
        return super().operate(op, *operands)

    def _calls(self, node: ast.expr, callee: object) -> bool:
        return isinstance(node, ast.Call) and self.value(node.func) is callee

    def _dataflow(self, body: Sequence[ast.stmt]) -> None:
        listed: list[ast.expr] = []
        match body[-1]:
            case ast.Expr(ast.Call(_, args, []) as call) if self._calls(call, output):
                listed, body = args, body[:-1]
        latest: dict[str, list[ast.expr]] = {}  # For each name, the stores that may be its last.
        for stmt in body:
            for x in ast.walk(stmt):
                if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store):
                    latest[x.id] = [x, *(latest.get(x.id, []) if isinstance(stmt, ast.If) else [])]
        for name in listed:
            if not isinstance(name, ast.Name):
                raise self.error(name, "R.output takes the names of variables")
            self._outputs.update(latest.get(name.id, []))
        before = dict(self.names)
        with self._builder.dataflow():
            for stmt in self._taken(body):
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
        if isinstance(value, DataflowVar) and value in self._hidden:
            with self.at(node):
                raise out_of_scope(value, was_bound=True)
        return value

    def attribute(self, owner: Any, name: str, node: ast.expr) -> Any:
        if name in MISSING and getattr(owner, "__name__", None) == "tenloom.script.relax":
            raise self.error(node, f"R.{name} is not supported", MISSING[name])
        if owner is not nn:
            return super().attribute(owner, name, node)
        if name not in nn.__all__:
            raise self.error(node, f"R.nn has no operator '{name}'", *suggestion(name, nn.__all__))
        return getattr(nn, name)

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


def _is_declaration(target: ast.expr, value: ast.expr) -> bool:
    match target, value:
        case ast.Name(), ast.Call(ast.Attribute(ast.Name(), dtype), []):
            return bool(re.fullmatch("u?int(8|16|32|64)|index", dtype))
    return False


def _holds_values(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return value == () or any(map(_holds_values, value))
    return isinstance(value, Expr)
