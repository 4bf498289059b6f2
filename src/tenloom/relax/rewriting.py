"""Normal form, and the one way in which passes rebuild a function.

In normal form each call and each choice of a field is the value of a binding of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

from tenloom.ir import expr as tir
from tenloom.ir.visit import Descent, descend
from tenloom.relax.bindings import BindingBlock, DataflowBlock, SeqExpr, VarBinding
from tenloom.relax.expr import (
    Call,
    DataflowVar,
    Expr,
    Tuple,
    TupleGetItem,
    Var,
    as_value,
    in_layers,
)
from tenloom.relax.function import Function, sizes_in, variables
from tenloom.relax.op.calls import MATCH_CAST, is_check
from tenloom.relax.sizes import Sizes, solved
from tenloom.relax.struct_info import items_of


def on_operands(value: Expr, operands: Sequence[Expr]) -> Expr:
    is_same = all(new is old for new, old in zip(operands, value.operands, strict=True))
    return value if is_same else value.rebuilt(operands, {})


def _is_named(operand: Expr) -> bool:
    return not isinstance(operand, Call | TupleGetItem) and all(map(_is_named, operand.operands))


def normalized(value: Any, bind: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    """`value`, once `bind` has named each call inside it. `done` has those that are named."""

    if isinstance(value, Call) and value not in done and all(map(_is_named, value.operands)):
        return value

    def visit(node: Expr, is_root: bool) -> Descent[Expr]:
        if node in done:
            return done[node]
        operands = []
        for operand in node.operands:
            operands.append((yield visit(operand, False)))
        new = on_operands(node, operands)
        if isinstance(new, TupleGetItem) and isinstance(new.tuple_value, Tuple):
            return new.tuple_value.fields[new.index]
        if not is_root and isinstance(new, Call | TupleGetItem):
            new = done[node] = bind(new)
        return new

    return descend(visit(as_value(value), True))


def in_normal_form(body: SeqExpr) -> SeqExpr:
    blocks: list[BindingBlock] = []
    bindings: list[VarBinding] = []
    kind: type[Var] = Var

    def bind(value: Expr) -> Expr:
        bindings.append(VarBinding(kind("lv", value.struct_info), value))
        return bindings[-1].var

    def close(block: type[BindingBlock]) -> None:
        if blocks and block is type(blocks[-1]) is BindingBlock:
            bindings[:0] = blocks.pop().bindings
        if bindings:
            blocks.append(block(tuple(bindings)))
        bindings.clear()

    for block in items_of(body.blocks, "a function's blocks", BindingBlock):
        kind = DataflowVar if isinstance(block, DataflowBlock) else Var
        done: dict[Expr, Expr] = {}
        for binding in items_of(block.bindings, "a block's bindings", VarBinding):
            value = normalized(binding.value, bind, done)
            bindings.append(binding if value is binding.value else replace(binding, value=value))
        close(type(block))
    kind = Var
    (result,) = normalized(Tuple([body.body]), bind, {}).operands
    close(BindingBlock)
    return SeqExpr(tuple(blocks), result)


def mapped(value: Expr, values: Mapping[Any, Expr], sizes: Sizes) -> Expr:
    """A binding's value, with others in place of some variables and sizes."""
    if isinstance(value, Var):
        return values.get(value, value)
    operands = [mapped(operand, values, sizes) for operand in value.operands]
    return value.rebuilt(operands, sizes) if sizes else on_operands(value, operands)


def operands_of(values: Mapping[Any, Expr], value: Any, operator: str) -> tuple[Expr, ...]:
    """Those of a value that is the result of an operator, and otherwise none."""
    call = values.get(value, value)
    return call.args if isinstance(call, Call) and call.op.name == f"relax.{operator}" else ()


def follow_sizes(old: Expr, new: Expr, sizes: dict[tir.Var, tir.Expr]) -> None:
    """Note in `sizes` what stands for each that `old` defines, now that `new` takes its place."""
    if old.new_sizes:
        places = dict(zip(old.struct_info.sizes, new.struct_info.sizes, strict=True))
        for var in old.new_sizes:
            sizes.pop(var, None)
            if places[var] is not var:
                sizes[var] = places[var]


class GraphBody:
    """The bindings of a function that is being made. It binds only calls, and their fields."""

    def __init__(self) -> None:
        self.values: dict[Var, Expr] = {}
        self._name = "lv"
        self._sizes: set[tir.Var] = set()  # Those of the parameters, and those defined so far.
        self._depth = 0  # How many functions are being copied, one within another.

    def bind(self, value: Expr, name: str = "") -> Expr:
        """An operand that stands for `value`, by default named as the binding being copied."""
        value = normalized(value, self.bind, {})
        if not isinstance(value, Call | TupleGetItem):
            return value
        var = DataflowVar(name or self._name, value.struct_info)
        self.values[var] = value
        self._sizes.update(value.new_sizes)
        return var

    def copy(self, function: Function, args: Sequence[Expr], sizes: Sizes, change: Change) -> Expr:
        """Add the bindings of `function`, as `change` gives them, and return its result.

        No size is then defined twice, and none by a `match_cast`.
        """
        values: dict[Var, Expr] = dict(zip(function.params, args, strict=True))
        sizes = dict(sizes)
        self._sizes.update(sizes_in(args))
        self._depth += 1
        for binding in function.bindings:
            if defined := function.defined_sizes.get(binding.var):
                sizes.update(self._stand_ins(binding.value, defined, values, sizes))
            self._name, value = binding.var.name_hint, mapped(binding.value, values, sizes)
            if isinstance(value, Call):
                with in_layers(value.layers):
                    value = change(value, self)
            values[binding.var] = self._bind_as(binding.var, value)
            follow_sizes(binding.value, values[binding.var], sizes)
        self._depth -= 1
        return mapped(function.body.body, values, sizes)

    def _bind_as(self, var: Var, value: Expr) -> Expr:
        """`bind`, to the old variable if it fits. Its readers then need not be made again."""
        is_own = self._depth == 1 and var not in self.values and isinstance(value, Call)
        if not is_own or value.struct_info != var.struct_info:
            return self.bind(value)
        self.values[var] = normalized(value, self.bind, {})
        self._sizes.update(value.new_sizes)
        return var

    def _stand_ins(
        self, call: Any, defined: Set[tir.Var], values: Mapping[Var, Expr], sizes: Sizes
    ) -> Sizes:
        """What takes the place of the sizes that a call defines, before it is copied."""
        if call.op is MATCH_CAST:
            actual = mapped(call.args[0], values, sizes).struct_info.sizes
            return solved(zip(call.struct_info.sizes, actual, strict=True), defined, sizes)
        taken = [var for var in call.new_sizes if self._depth > 1 or var in self._sizes]
        return {var: tir.Var(var.name, var.dtype) for var in taken}

    def function(
        self, params: Sequence[Var], result: Expr, attrs: Mapping[str, Any], is_dataflow: bool
    ) -> Function:
        """A function of one block, with the checks and the bindings that the result needs."""
        outputs = set(variables(result))
        needed = self._needed(result)
        names: dict[Var, Var] = {}
        bindings = []
        for var, value in self.values.items():
            if var in needed:
                kind = DataflowVar if is_dataflow and var not in outputs else Var
                names[var] = var if type(var) is kind else kind(var.name_hint, var.struct_info)
                bindings.append(VarBinding(names[var], mapped(value, names, {})))
        block = (DataflowBlock if is_dataflow else BindingBlock)(bindings)
        return Function(params, SeqExpr([block], mapped(result, names, {})), attrs=attrs)

    def _needed(self, result: Expr) -> set[Var]:
        """The checks, and the bindings whose values or sizes those or the result use."""
        definers = {size: var for var, value in self.values.items() for size in value.new_sizes}

        def used(value: Expr) -> Iterable[Var]:
            yield from variables(value)
            yield from (
                definers[x] for x in (sizes_in([value]) if definers else ()) if x in definers
            )

        needed = {*used(result), *(var for var, value in self.values.items() if is_check(value))}
        for var, value in reversed(self.values.items()):
            needed.update(used(value) if var in needed else ())
        return needed

    def in_place_of(self, old: Function, result: Expr, params: Any = None) -> Function:
        is_dataflow = any(isinstance(block, DataflowBlock) for block in old.body.blocks)
        return self.function(
            old.params if params is None else params, result, old.attrs, is_dataflow
        )


Change = Callable[[Call, GraphBody], Expr]


def unchanged(call: Call, body: GraphBody) -> Expr:
    return call


def rewritten(function: Function, change: Change = unchanged) -> Function:
    """`function`, with what `change` gives for each call, and with nothing that is unused."""
    body = GraphBody()
    return body.in_place_of(function, body.copy(function, function.params, {}, change))
