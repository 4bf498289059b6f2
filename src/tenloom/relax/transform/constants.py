"""Passes that do work on constants once, at build."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tenloom.auto.packing import pack_constants
from tenloom.ir.function import IRModule
from tenloom.relax.compiling import compiled
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.function import Function, parts, sizes_in, variables
from tenloom.relax.kernels.definitions import Definition, operations
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import TensorOp, as_placeholder
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.signatures import arguments, scalars_of
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.base import plain_definition, sizes_at, with_graphs
from tenloom.relax.transform.legalize import kernel_call
from tenloom.runtime import ndarray
from tenloom.target import Target
from tenloom.tensor.tensor import PlaceholderOp

_FREE_ELEMENTS = 1 << 12
_MOST_GROWTH = 4


class _Evaluator:
    """Runs calls on this machine's CPU. It compiles each kernel once."""

    def __init__(self) -> None:
        self.scratch = Functions({})
        self._built: dict[object, Any] = {}

    def result(self, call: Call, functions: Mapping[str, Any]) -> Expr:
        kernel = functions[kernel_name(call)]
        if kernel not in self._built:
            self._built[kernel] = compiled(kernel, Target("llvm"))
        inputs = [x.data for x in call.args[1]]
        outputs = [ndarray.empty(x.shape, x.dtype) for x in call.struct_info.leaves]
        self._built[kernel](*arguments(kernel, inputs + outputs, map(int, scalars_of(call))))
        values = list(map(Constant, outputs))
        return Tuple(values) if isinstance(call.struct_info, TupleStructInfo) else values[0]


def fold_constants(mod: IRModule) -> IRModule:
    """Replace each call on constants by its result, unless that is far larger than they are."""
    evaluator = _Evaluator()

    def change(function: Function, functions: Functions) -> Function:
        def folded(call: Call, body: GraphBody) -> Expr:
            if not _is_worth_folding(call):
                return call
            if isinstance(call.op, TensorOp):
                return evaluator.result(kernel_call(call, evaluator.scratch, {}), evaluator.scratch)
            return evaluator.result(call, functions) if plain_definition(call, functions) else call

        return rewritten(function, folded)

    return with_graphs(mod, change)


def _is_worth_folding(call: Call) -> bool:
    if variables(call) or sizes_in([call]):
        return False
    tensors = [x for x in parts(call) if isinstance(x, Constant)]
    given, made = (
        sum(math.prod(map(int, leaf.shape)) for x in side for leaf in x.struct_info.leaves)
        for side in (tensors, [call])
    )
    return made <= max(_MOST_GROWTH * given, _FREE_ELEMENTS)


def pack_weights(mod: IRModule, target: Target) -> IRModule:
    """Lay out each constant operand of a contraction as the target's kernel reads it best."""
    evaluator = _Evaluator()

    def change(function: Function, functions: Functions) -> Function:
        def packed(call: Call, body: GraphBody) -> Expr:
            definition = plain_definition(call, functions)
            if definition is None or not definition.contracts:
                return call
            args = {as_placeholder(arg): arg for arg in call.args[1]}
            outputs = definition.applied(list(args), sizes_at(call, definition))
            constants = [tensor for tensor, arg in args.items() if isinstance(arg, Constant)]
            outputs, layouts = pack_constants(outputs, constants, target)
            if not layouts:
                return call
            for tensor, layout in layouts.items():
                sources = _placeholders([layout])
                recipe = Definition.of(sources, [layout])
                making = evaluator.scratch.call(recipe, [args[x] for x in sources], "pack", False)
                args[tensor] = evaluator.result(making, evaluator.scratch)
            inputs = _placeholders(outputs)
            is_tuple = isinstance(call.struct_info, TupleStructInfo)
            name, operands = kernel_name(call), [args[x] for x in inputs]
            packed = Definition.of(inputs, outputs)
            return functions.call(packed, operands, f"{name}_packed", is_tuple, [name])

        return rewritten(function, packed)

    return with_graphs(mod, change)


def _placeholders(outputs: Any) -> list[Any]:
    return [op.output(0) for op in operations(outputs) if isinstance(op, PlaceholderOp)]
