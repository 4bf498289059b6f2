"""The form in which TVM's importers give a model: one result bare, and weights as parameters."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from tenloom.ir.function import IRModule
from tenloom.ir.text.expressions import identifier
from tenloom.relax.bindings import SeqExpr
from tenloom.relax.expr import Constant, Expr, Var
from tenloom.relax.function import Function, parts
from tenloom.relax.rewriting import on_operands
from tenloom.relax.transform.base import graphs
from tenloom.runtime import ndarray
from tenloom.runtime.ndarray import NDArray


class Weight(Var):
    """A parameter that stands for one of a model's constants."""

    def __init__(self, name_hint: str, constant: Constant) -> None:
        super().__init__(name_hint, constant.struct_info)
        self.constant = constant


def with_parameters(main: Function, weights: Iterable[Expr], as_identifiers: bool) -> Function:
    """`main`, with a parameter for each of the `weights` that it uses, and no tuple of one."""
    spelled = identifier if as_identifiers else str
    values = [*(binding.value for binding in main.bindings), main.body.body]
    used = {part for value in values for part in parts(value)}
    new: dict[Expr, Var] = {x: Var(spelled(x.name_hint), x.struct_info) for x in main.params}
    new |= {x: Weight(spelled(x.name), x) for x in weights if isinstance(x, Constant) and x in used}

    def replaced(value: Expr) -> Expr:
        return new[value] if value in new else on_operands(value, [*map(replaced, value.operands)])

    blocks = [
        type(block)([replace(x, value=replaced(x.value)) for x in block.bindings])
        for block in main.body.blocks
    ]
    results = replaced(main.body.body)
    body = SeqExpr(blocks, results.operands[0] if len(results.operands) == 1 else results)
    return Function(list(new.values()), body, attrs={**main.attrs, "num_input": len(main.params)})


def detach_params(mod: IRModule) -> tuple[IRModule, dict[str, list[NDArray]]]:
    """An imported module, and for each graph the values of the weights among its parameters."""
    values = {
        name: [ndarray.array(x.constant.data) for x in graph.params if isinstance(x, Weight)]
        for name, graph in graphs(mod).items()
    }
    return mod, {name: arrays for name, arrays in values.items() if arrays}
