"""Normal form, and the one way in which passes rebuild a function.

In normal form each call and each choice of a field is the value of a binding of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tenloom.ir.visit import Descent, descend
from tenloom.relax.expr import (
    BindingBlock,
    Call,
    DataflowBlock,
    DataflowVar,
    Expr,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    VarBinding,
    as_value,
    in_layers,
)
from tenloom.relax.function import Function, variables
from tenloom.relax.op.calls import is_check
from tenloom.relax.sizes import Sizes
from tenloom.relax.struct_info import items_of


def on_operands(value: Expr, operands: Sequence[Expr]) -> Expr:
    is_same = all(new is old for new, old in zip(operands, value.operands, strict=True))
    return value if is_same else value.rebuilt(operands, {})


def normalized(value: Any, bind: Callable[[Expr], Expr], done: dict[Expr, Expr]) -> Expr:
    """`value`, once `bind` has named each call inside it. `done` has those that are named."""

    def visit(node: Expr, is_root: bool) -> Descent[Expr]:
        if node in done:
            return done[node]
        operands = []
        for operand in node.operands:
            operands.append((yield visit(operand, False)))
        new = on_operands(node, operands)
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


class GraphBody:
    """The bindings of a function that is being made. It binds only calls, and their fields."""

    def __init__(self) -> None:
        self.values: dict[Var, Expr] = {}
        self._name = "lv"

    def bind(self, value: Expr) -> Expr:
        """An operand that stands for `value`. It takes the name of the binding being copied."""
        value = normalized(value, self.bind, {})
        if isinstance(value, TupleGetItem) and isinstance(value.tuple_value, Tuple):
            return value.tuple_value.fields[value.index]
        if not isinstance(value, Call | TupleGetItem):
            return value
        var = DataflowVar(self._name, value.struct_info)
        self.values[var] = value
        return var

    def copy(self, function: Function, args: Sequence[Expr], sizes: Sizes, change: Change) -> Expr:
        """Add the bindings of `function`, as `change` gives them, and return its result."""
        values: dict[Var, Expr] = dict(zip(function.params, args, strict=True))
        for binding in function.bindings:
            self._name, value = binding.var.name_hint, mapped(binding.value, values, sizes)
            if isinstance(value, Call):
                with in_layers(value.layers):
                    value = change(value, self)
            values[binding.var] = self.bind(value)
        return mapped(function.body.body, values, sizes)

    def function(
        self, params: Sequence[Var], result: Expr, attrs: Mapping[str, Any], is_dataflow: bool
    ) -> Function:
        """A function of one block, with the checks and the bindings that the result needs."""
        outputs = set(variables(result))
        needed = outputs | {var for var, value in self.values.items() if is_check(value)}
        for var, value in reversed(self.values.items()):
            needed.update(variables(value) if var in needed else ())
        names: dict[Var, Var] = {}
        bindings = []
        for var, value in self.values.items():
            if var in needed:
                kind = DataflowVar if is_dataflow and var not in outputs else Var
                names[var] = kind(var.name_hint, var.struct_info)
                bindings.append(VarBinding(names[var], mapped(value, names, {})))
        block = (DataflowBlock if is_dataflow else BindingBlock)(bindings)
        return Function(params, SeqExpr([block], mapped(result, names, {})), attrs=attrs)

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
