"""Passes that do work on constants once, at build."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.auto.building.kernels import build_kernels
from tenloom.auto.building.packing import CONSTANTS
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.function import Function, parts, sizes_in, variables
from tenloom.relax.kernels.definitions import (
    applied,
    computes,
    is_reshape,
    kernel_definition,
    rearranges,
    strided_view,
)
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import TensorOp, as_placeholder
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.signatures import arguments, scalars_of
from tenloom.relax.struct_info import TupleStructInfo
from tenloom.relax.transform.base import plain_definition, sizes_at, with_graphs
from tenloom.relax.transform.legalize import kernel_call
from tenloom.target import Target
from tenloom.tensor.definition import Definition

_FREE_ELEMENTS = 1 << 12
_MOST_GROWTH = 4

Move = Callable[[list[Any]], list[Any]]  # From the arrays of inputs to views that hold the outputs.


class _Folded(NamedTuple):
    """A call whose `outputs` hold no values yet. It has a `move`, or else needs its kernel."""

    call: Call
    kernel: Any
    move: Move | None
    outputs: list[Constant]


class _Evaluator:
    """Runs calls on this machine's CPU. They wait for `finish`, to be built all at once."""

    def __init__(self) -> None:
        self._waiting: deque[_Folded] = deque()

    def result(self, call: Call, functions: Mapping[str, Any]) -> Expr:
        name = next((x.name for x in call.args[1] if x.name != Constant.name), Constant.name)
        outputs = [Constant.empty(info, name) for info in call.struct_info.leaves]
        definition = plain_definition(call, functions)
        move = _move(call, definition) if definition and rearranges(definition) else None
        self._waiting.append(_Folded(call, functions[kernel_name(call)], move, outputs))
        if any(not x.struct_info.ndim for x in outputs):
            self.finish()  # An operator puts a number's value in its formula.
        return Tuple(outputs) if isinstance(call.struct_info, TupleStructInfo) else outputs[0]

    def finish(self) -> None:
        kernels = [x.kernel for x in self._waiting if not x.move]
        built = iter(build_kernels(kernels, Target("llvm")) if kernels else ())
        while self._waiting:  # Each call's operands may be freed once it has run.
            call, kernel, move, outputs = self._waiting.popleft()
            inputs, results = ([x.data.memory for x in side] for side in (call.args[1], outputs))
            if move:
                for result, view in zip(results, move(inputs), strict=True):
                    result[...] = view
            else:
                inputs = [np.asarray(x, order="C") for x in inputs]
                next(built).module(*arguments(kernel, inputs + results, map(int, scalars_of(call))))
            for result in results:
                result.flags.writeable = False


def _move(call: Call, definition: Definition) -> Move | None:
    """What gives the results of a call that only moves elements, if NumPy's strides can say how."""
    inputs = list(map(as_placeholder, call.args[1]))
    definition = kernel_definition(inputs, applied(definition, inputs, sizes_at(call, definition)))
    reads: dict[Any, Any] = {
        x: read
        for op in computes(definition)
        for x, read in zip(op.outputs, op.formula.values, strict=True)
    }
    shapes = {x: tuple(map(int, x.shape)) for x in reads}
    if is_reshape(definition):
        return lambda given: [given[0].reshape(shapes[definition.outputs[0]])]
    views: dict[Any, Any] = {x: strided_view(x.op, read) for x, read in reads.items()}
    if None in views.values() or any(0 in shape for shape in shapes.values()):
        return None

    def move(given: list[Any]) -> list[Any]:
        arrays = dict(zip(inputs, given, strict=True))
        for tensor, (offset, strides) in views.items():
            source = np.ravel(arrays[reads[tensor].tensor])
            steps = [stride * source.itemsize for stride in strides]
            arrays[tensor] = np.lib.stride_tricks.as_strided(source[offset:], shapes[tensor], steps)
        return [arrays[x] for x in definition.outputs]

    return move


def fold_constants(mod: IRModule) -> IRModule:
    """Constant folding: replace each call on constants by its result, unless that is far larger.

    y = R.matmul(x, R.permute_dims(R.const(w)))   ->   y = R.matmul(x, R.const(w.T))
    """
    evaluator, scratch = _Evaluator(), Functions({})

    def change(function: Function, functions: Functions) -> Function:
        def folded(call: Call, body: GraphBody) -> Expr:
            if not _is_worth_folding(call):
                return call
            if isinstance(call.op, TensorOp):
                return evaluator.result(kernel_call(call, scratch, {}), scratch)
            return evaluator.result(call, functions) if plain_definition(call, functions) else call

        return rewritten(function, folded)

    mod = with_graphs(mod, change)
    evaluator.finish()
    return mod


def _is_worth_folding(call: Call) -> bool:
    if variables(call) or sizes_in([call]):
        return False
    tensors = [x for x in parts(call) if isinstance(x, Constant)]
    given, made = (
        sum(math.prod(map(int, leaf.shape)) for x in side for leaf in x.struct_info.leaves)
        for side in (tensors, [call])
    )
    return made <= max(_MOST_GROWTH * given, _FREE_ELEMENTS)


def pack_weights(mod: IRModule) -> IRModule:
    """Weight packing: let each kernel that reduces over a constant choose its constants' layouts.

    The scheduler makes the choice, and the program then holds each array as it chose.

        R.call_tir(cls.matmul, (x, w))   ->   R.call_tir(cls.matmul_packed, (x, w))
    """

    def change(function: Function, functions: Functions) -> Function:
        def packed(call: Call, body: GraphBody) -> Expr:
            if (definition := plain_definition(call, functions)) is None:
                return call
            args = list(call.args[1])
            constants = [n for n, arg in enumerate(args) if isinstance(arg, Constant)]
            reduced = {x for op in computes(definition) if op.reduce_axis for x in op.input_tensors}
            if reduced.isdisjoint(definition.inputs[n] for n in constants):
                return call
            sizes = sizes_at(call, definition)
            if any(own is not given for own, given in sizes.items()):
                inputs = list(map(as_placeholder, args))
                definition = kernel_definition(inputs, applied(definition, inputs, sizes))
            name, is_tuple = kernel_name(call), isinstance(call.struct_info, TupleStructInfo)
            attrs = {CONSTANTS: constants}
            return functions.call(definition, args, f"{name}_packed", is_tuple, [name], attrs)

        return rewritten(function, packed)

    return with_graphs(mod, change)
