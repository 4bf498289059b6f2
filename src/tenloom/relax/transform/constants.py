"""Constant folding. A transpose, a reshape or a slice of a constant is a view of its memory."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.auto.building.kernels import build_kernels
from tenloom.ir.function import IRModule
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.function import Function, parts, sizes_in, variables
from tenloom.relax.kernels.definitions import (
    computes,
    is_reshape,
    rearranges,
    strided_view,
)
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.reindexing import flattened
from tenloom.relax.op.base import TensorOp
from tenloom.relax.op.calls import kernel_name
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.signatures import arguments, scalars_of
from tenloom.relax.transform.base import plain_definition, with_graphs
from tenloom.relax.transform.control import fold_control, is_control
from tenloom.relax.transform.kernel_calls import definition_at, is_tuple, signature_of
from tenloom.relax.transform.legalize import kernel_call
from tenloom.target import Target
from tenloom.tensor.definition import Definition

_FREE_ELEMENTS = 1 << 12
_MOST_GROWTH = 4

Move = Callable[[list[Any]], list[Any]]  # From the arrays of inputs to views that hold the outputs.


class _Method(NamedTuple):
    """How to run a call: by a `move`, or else by a kernel, which may take its arrays flattened."""

    kernel: Any
    move: Move | None = None
    is_flat: bool = False


class _Folded(NamedTuple):
    """A call whose `outputs` hold no values yet."""

    call: Call
    method: _Method
    outputs: list[Constant]


class _Evaluator:
    """Runs calls on this machine's CPU. They wait for `finish`, to be built all at once."""

    def __init__(self) -> None:
        self._waiting: deque[_Folded] = deque()
        self._unwritten: set[Constant] = set()
        self._methods: dict[object, _Method] = {}

    def result(self, call: Call, functions: Mapping[str, Any]) -> Expr:
        inputs = list(call.args[1])
        if (key := (functions[kernel_name(call)], signature_of(call))) not in self._methods:
            self._methods[key] = _method(call, functions)
        method = self._methods[key]
        name = next((x.name for x in inputs if x.name != Constant.name), Constant.name)
        if method.move and self._unwritten.isdisjoint(inputs):
            views = method.move([x.data.memory for x in inputs])
            outputs = [Constant.borrowed(view, name) for view in views]
        else:
            outputs = [Constant.empty(info, name) for info in call.struct_info.leaves]
            self._unwritten.update(outputs)
            self._waiting.append(_Folded(call, method, outputs))
            if any(not x.struct_info.ndim for x in outputs):
                self.finish()  # An operator puts a number's value in its formula.
        return Tuple(outputs) if is_tuple(call) else outputs[0]

    def finish(self) -> None:
        kernels = [x.method.kernel for x in self._waiting if not x.method.move]
        built = iter(build_kernels(kernels, Target("llvm")) if kernels else ())
        self._unwritten.clear()
        while self._waiting:  # Each call's operands may be freed once it has run.
            call, (kernel, move, is_flat), outputs = self._waiting.popleft()
            inputs, results = ([x.data.memory for x in side] for side in (call.args[1], outputs))
            if move:
                for result, view in zip(results, move(inputs), strict=True):
                    result[...] = view
            else:
                arrays = [np.asarray(x, order="C") for x in inputs] + results
                arrays = [x.reshape(-1) for x in arrays] if is_flat else arrays
                next(built).module(*arguments(kernel, arrays, map(int, scalars_of(call))))
            for result in results:
                result.flags.writeable = False


def _method(call: Call, functions: Mapping[str, Any]) -> _Method:
    kernel = functions[kernel_name(call)]
    if (definition := plain_definition(call, functions)) is None:
        return _Method(kernel)
    if rearranges(definition):
        return _Method(kernel, _move(definition_at(call, definition)))
    if flat := flattened(definition):  # Weights of all shapes then share one kernel.
        return _Method(DefinedFunction(flat, name=kernel.name, is_private=True), is_flat=True)
    return _Method(kernel)


def _move(definition: Definition) -> Move | None:
    """What gives the results of a call that only moves elements, if NumPy's strides can say how."""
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
        arrays = dict(zip(definition.inputs, given, strict=True))
        for tensor, (offset, strides) in views.items():
            source = np.ravel(arrays[reads[tensor].tensor])
            steps = [stride * source.itemsize for stride in strides]
            arrays[tensor] = np.lib.stride_tricks.as_strided(source[offset:], shapes[tensor], steps)
        return [arrays[x] for x in definition.outputs]

    return move


def fold_constants(
    mod: IRModule, must_wait: Callable[[Call], bool] = lambda call: False
) -> IRModule:
    """Constant folding: replace each call on constants by its result, unless that is far larger.

    A call that `must_wait` stays too.

    y = R.matmul(x, R.permute_dims(R.const(w)))   ->   y = R.matmul(x, R.const(w.T))
    """
    evaluator, scratch = _Evaluator(), Functions({})

    def change(function: Function, functions: Functions) -> Function:
        def folded(call: Call, body: GraphBody) -> Expr:
            if is_control(call):
                if isinstance(call.args[0], Constant):
                    evaluator.finish()
                return fold_control(call, body, functions, folded)
            if not _is_worth_folding(call) or must_wait(call):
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
