"""Graph functions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir.callees import GlobalVar
from tenloom.ir.function import BaseFunc, IRModule, plain_attrs
from tenloom.ir.text.expressions import identifier
from tenloom.ir.visit import ordered
from tenloom.relax.bindings import DataflowBlock, SeqExpr, VarBinding
from tenloom.relax.expr import Call, DataflowVar, Expr, Tuple, TupleGetItem, Var
from tenloom.relax.op.base import is_number
from tenloom.relax.op.calls import MATCH_CAST, is_check
from tenloom.relax.op.control import number_as
from tenloom.relax.signatures import require_fit
from tenloom.relax.sizes import size_vars, solved
from tenloom.relax.struct_info import as_struct_info, items_of


class Function(BaseFunc):
    """A graph, from `params` to `body.body`. It is checked when it is made, and never changes.

    Every symbolic size in it is solved from the shapes of the parameters, or else is defined by a
    binding before it is used: `defined_sizes` has those, by the binding's variable. A function that
    lacks the attribute `global_symbol` is private: only its own module calls it.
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
        self.defined_sizes = _defined_sizes(self)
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

    @cached_property
    def subgraphs(self) -> Mapping[str, BaseFunc]:
        """The branches that were written inside it, and so need no module to hold them."""
        calls = [x.value for x in self.bindings if isinstance(x.value, Call)]
        return {x.name: x.function for call in calls for x in call.graphs if x.is_attached}

    @cached_property
    def has_checks(self) -> bool:
        """Whether a call of it may fail for a reason that its result does not depend on."""
        return any(is_check(binding.value) for binding in self.bindings)

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Function:
        """A copy with one more attribute, or with all those of a mapping."""
        added = {key: value} if isinstance(key, str) else key
        return Function(self.params, self.body, attrs={**self.attrs, **added})

    with_attrs = with_attr

    def without_attr(self, key: str) -> Function:
        """A copy that lacks an attribute."""
        attrs = {name: value for name, value in self.attrs.items() if name != key}
        return Function(self.params, self.body, attrs=attrs)

    def called_as(self, name: GlobalVar, args: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
        """A call of it under a `name`. A number or a size takes the type of its parameter."""
        rest = [param.name_hint for param in self.params[len(args) :]]
        if keywords and sorted(keywords) != sorted(rest):
            what = f"'{name.name}' is given the keywords {', '.join(keywords)}"
            needs = f"After {len(args)} by position, it takes {', '.join(rest) or 'nothing'}."
            raise DefinitionError(diagnosis(what, needs))
        given = [*args, *(keywords[key] for key in rest if keywords)]
        for n, param in enumerate(self.params[: len(given)]):
            if is_number(given[n]) and (dtype := getattr(param.struct_info, "dtype", None)):
                given[n] = number_as(given[n], dtype, f"'{param.name_hint}' of '{name.name}'")
        return Call(name, given)

    def script_lines(self, name: str, members: Mapping[str, str]) -> list[str]:
        from tenloom.relax.printer import function_lines

        return function_lines(self, name, members)

    def script(self) -> str:
        name = identifier(str(self.attrs.get("global_symbol", "main")))
        if self.subgraphs:  # Text can name them only as members of a module.
            return IRModule({name: self}).script()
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
        if isinstance(part, Call):
            found += part.own_sizes
        elif not isinstance(part, Tuple | TupleGetItem | GlobalVar):
            found += part.struct_info.sizes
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


def _defined_sizes(function: Function) -> dict[Var, Set[tir.Var]]:
    known = _solvable([x for param in function.params for x in param.struct_info.sizes], set())
    _require_known(function.params, known)
    defined: dict[Var, Set[tir.Var]] = {}
    for binding in function.bindings:
        value, new = binding.value, set(binding.value.new_sizes)
        if isinstance(value, Call) and value.op is MATCH_CAST:
            new = _solvable(value.struct_info.sizes, known)
        if new:
            defined[binding.var] = new
            known |= new
        _require_known([value], known)
    _require_known([function.body.body], known)
    return defined


def _solvable(extents: list[tir.Expr], known: Set[tir.Var]) -> set[tir.Var]:
    """The variables, other than the `known` ones, that the values of some extents settle."""
    unknown = set(size_vars(extents)) - known
    return set(solved([(x, tir.Var("given")) for x in extents], unknown))


def _require_known(values: Iterable[Expr], known: Set[tir.Var]) -> None:
    for var in ordered(set(sizes_in(values)) - known):
        raise DefinitionError(
            diagnosis(
                f"cannot solve the size '{var.name}' from the shapes of the parameters",
                f'Make it an extent of one, or add a parameter that is R.Shape(["{var.name}"]).',
                "If a call defines it, bind that call to a variable first.",
            )
        )
