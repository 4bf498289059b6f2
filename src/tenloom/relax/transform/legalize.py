"""From operators to calls of kernels."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tenloom.errors import ArgumentError, DefinitionError, diagnosis
from tenloom.ir.callees import Op
from tenloom.ir.function import IRModule
from tenloom.relax.block_builder import BlockBuilder
from tenloom.relax.expr import Call, Expr, as_value
from tenloom.relax.expr_functor import PyExprMutator
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import TensorOp, call_key
from tenloom.relax.rewriting import rewritten
from tenloom.relax.signatures import require_fit
from tenloom.relax.transform.base import with_graphs
from tenloom.relax.transform.kernel_calls import on_operands
from tenloom.tensor.tensor import Tensor

Rule = Callable[[BlockBuilder, Call], Expr]


def legalize(mod: IRModule, rules: Mapping[str, Rule]) -> IRModule:
    """Give each operator's definition a kernel, unless one of the user's `rules` replaces it.

    c = R.multiply(a, b)   ->   c = R.call_tir(cls.multiply, (a, b), out_sinfo=...)
    """
    earlier: dict[object, Call] = {}
    if rules:
        mod = _with_rules(mod, rules)

    def change(function: Function, functions: Functions) -> Function:
        return rewritten(function, lambda call, _: kernel_call(call, functions, earlier))

    return with_graphs(mod, change)


def kernel_call(call: Call, functions: Functions, earlier: dict[object, Call]) -> Any:
    """What does the work of an operator's call, with a kernel that joins `functions`.

    `earlier` has the calls made so far, so that the like layers of a network are defined once.
    """
    if not isinstance(call.op, TensorOp):
        return call
    key = call_key(call, lambda operand: operand.struct_info)
    if key not in earlier:
        args, inputs, result = call.op.defined(call)
        is_tuple = not isinstance(result, Tensor)
        definition = kernel_definition(inputs, result if is_tuple else [result])
        earlier[key] = functions.call(definition, args, call.op.name.rpartition(".")[2], is_tuple)
    return on_operands(earlier[key], call.op.tensors(call))


def _with_rules(mod: IRModule, rules: Mapping[str, Rule]) -> IRModule:
    class Applier(PyExprMutator):
        def visit_call_(self, op: Expr) -> Any:
            call = self.visit_expr_post_order(op)
            if (name := call.op.name) not in rules:
                return call
            if not callable(rules[name]):
                what = f"the rule for '{name}' must be a function of a builder and a call"
                raise ArgumentError(diagnosis(f"{what}, but is {rules[name]!r}"))
            result = as_value(rules[name](self.builder_, call))
            require_fit(f"what the rule for '{name}' gives", call.struct_info, result.struct_info)
            return result

    for name in rules:
        try:
            Op.get(name)
        except DefinitionError as error:  # TVM has more operators, so a port may have spare rules.
            warnings.warn(f"LegalizeOps has a rule that it cannot use: {error}", stacklevel=1)
    applier = Applier(mod)
    for name, function in mod.items():
        if isinstance(function, Function):
            applier.builder_.update_func(name, applier.visit_expr(function))
    return applier.builder_.get()
