"""Graph functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import BaseFunc, plain_attrs
from tenloom.ir.text.expressions import identifier
from tenloom.ir.visit import ordered
from tenloom.relax.expr import (
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    map_sizes,
)
from tenloom.relax.signatures import require_fit
from tenloom.relax.sizes import size_vars, solved
from tenloom.relax.struct_info import as_struct_info, items_of


class Function(BaseFunc):
    """A graph, from `params` to `body.body`. It is checked when it is made, and never changes.

    Every symbolic size in it is solved from the shapes of the parameters. A function that lacks
    the attribute `global_symbol` is private: only its own module calls it.
    """

    def __init__(
        self,
        params: Iterable[Var],
        body: SeqExpr | Expr,
        ret_struct_info: Any = None,
        is_pure: bool = True,
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        from tenloom.relax.rewriting import in_normal_form

        self.params = items_of(params, "a function's parameters", Var)
        self.body = in_normal_form(body if isinstance(body, SeqExpr) else SeqExpr((), body))
        self.attrs = plain_attrs(attrs or {})
        self.ret_struct_info = self.body.body.struct_info
        _check_scopes(self)
        _check_sizes(self)
        if ret_struct_info is not None:
            require_fit("the result", as_struct_info(ret_struct_info), self.ret_struct_info)

    @property
    def bindings(self) -> list[VarBinding]:
        return [binding for block in self.body.blocks for binding in block.bindings]

    @property
    def is_private(self) -> bool:
        return "global_symbol" not in self.attrs

    @cached_property
    def sizes(self) -> tuple[tir.Var, ...]:
        return tuple(size_vars(x for param in self.params for x in param.struct_info.sizes))

    @cached_property
    def callees(self) -> list[str]:
        """The names of the functions that it calls."""
        calls = [x.value for x in self.bindings if isinstance(x.value, Call)]
        return [x.name for call in calls for x in (call.op, *call.args) if isinstance(x, GlobalVar)]

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        added = {key: value} if isinstance(key, str) else key
        return Function(self.params, self.body, attrs={**self.attrs, **added})

    with_attrs = with_attr

    def without_attr(self, key: str) -> Function:
        attrs = {name: value for name, value in self.attrs.items() if name != key}
        return Function(self.params, self.body, attrs=attrs)

    def called_as(self, name: GlobalVar, args: Iterable[Any]) -> Call:
        return Call(name, args)

    def script_lines(self, name: str, members: Mapping[str, str]) -> list[str]:
        from tenloom.relax.printer import function_lines

        return function_lines(self, name, members)

    def script(self) -> str:
        name = identifier(str(self.attrs.get("global_symbol", "main")))
        return "\n".join(self.script_lines(name, {}))


def parts(value: Expr) -> Iterator[Expr]:
    """A binding's value, its operands, and the fields of the tuples among those."""
    yield value
    for operand in value.operands:
        yield from parts(operand)


def variables(value: Expr) -> list[Var]:
    return [part for part in parts(value) if isinstance(part, Var)]


def sizes_in(values: Iterable[Expr]) -> list[tir.Var]:
    """The size variables in some values' struct infos and attributes."""
    found: list[tir.Expr] = []
    for part in (part for value in values for part in parts(value)):
        if not isinstance(part, Tuple | TupleGetItem | GlobalVar):
            found += part.struct_info.sizes
        if isinstance(part, Call):
            map_sizes(tuple(part.attrs.values()), found.append)
    return size_vars(found)


def _check_scopes(function: Function) -> None:
    visible: set[Var] = set()
    bound: set[Var] = set()

    def bind(var: Var) -> None:
        if not isinstance(var, Var):
            raise DefinitionError(diagnosis(f"only a relax.Var can be bound, and not {var!r}"))
        if var in bound:
            raise DefinitionError(diagnosis(f"the variable '{var.name_hint}' is bound twice"))
        visible.add(var)
        bound.add(var)

    def use(value: Expr) -> None:
        for var in variables(value):
            if var not in visible:
                raise out_of_scope(var, var in bound)

    for param in function.params:
        bind(param)
    for block in function.body.blocks:
        for binding in block.bindings:
            use(binding.value)
            bind(binding.var)
            role = f"'{binding.var.name_hint}'"
            require_fit(role, binding.var.struct_info, binding.value.struct_info)
        if isinstance(block, DataflowBlock):
            visible -= {x.var for x in block.bindings if isinstance(x.var, DataflowVar)}
    use(function.body.body)


def out_of_scope(var: Var, was_bound: bool) -> DefinitionError:
    if was_bound:
        what = f"'{var.name_hint}' is used outside of its dataflow block"
        return DefinitionError(diagnosis(what, "List it in R.output, or bind it with emit_output."))
    what = f"'{var.name_hint}' is neither a parameter of the function nor bound before it is used"
    return DefinitionError(diagnosis(what))


def _check_sizes(function: Function) -> None:
    extents: Sequence[tir.Expr] = [x for p in function.params for x in p.struct_info.sizes]
    known = solved([(x, tir.Var("given")) for x in extents], set(function.sizes))
    used = sizes_in([*function.params, *(x.value for x in function.bindings), function.body.body])
    for var in ordered(set(used) - known.keys()):
        raise DefinitionError(
            diagnosis(
                f"cannot solve the size '{var.name}' from the shapes of the parameters",
                f'Make it an extent of one, or add a parameter that is R.Shape(["{var.name}"]).',
            )
        )
