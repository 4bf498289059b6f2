"""Constant folding that leaves narrow weights narrow.

A call that would widen a large constant is not folded. It and the calls after it go into the
definition of the kernel that reads them, which then decodes the weights as it goes:

    w = dequantize(codes, scales)    ->    y[i, j] = sum(x[i, k] * (codes[j, k] * scales[j]))
    y = linear(x, w)

The arithmetic stays the model's own. For a product, the constants are also put in panels. Values
that repeat along the sum are then stored once, and those that fit 4 bits two to a byte.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import Read
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.ir.numerics.fold import ELEMENTWISE
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import applied, computes, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.op.calls import is_kernel_call
from tenloom.relax.precision.panels import Panels, panel_width
from tenloom.relax.precision.uses import Linear, use_of
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.transform.base import plain_definition, sizes_at, with_graphs
from tenloom.relax.transform.constants import fold_constants
from tenloom.relax.transform.kernel_calls import call_like, definition_at, is_tuple
from tenloom.target import Target
from tenloom.tensor.compute import ComputeOp, compute, is_map
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of
from tenloom.topi.shapes import ravel

# In elements. Only a product can decode in registers, so other readers need more to be worth it.
_MIN_WEIGHTS, _MIN_OTHER = 1 << 10, 1 << 16
_MOST_KEPT = 0.75  # Of the bytes that folding would give.


def fold_narrowly(mod: IRModule, target: Target, widens_halves: bool) -> IRModule:
    """With `widens_halves`, 16-bit floats are folded too, for a precision to narrow again."""
    deferred: list[Call] = []

    def must_wait(call: Call) -> bool:
        given = [x for x in call.args[1] if isinstance(x, Constant)] if is_kernel_call(call) else []
        if not given or is_tuple(call):
            return False
        source, made = max(given, key=_bytes).struct_info, call.struct_info
        is_exempt = source.dtype.is_bool or (widens_halves and source.dtype.is_half)
        is_wider = made.dtype.itemsize > source.dtype.itemsize and source.dtype.itemsize < 4
        if is_wider and not is_exempt and _count(made) >= _count(source) >= _MIN_WEIGHTS:
            deferred.append(call)
        return bool(deferred) and deferred[-1] is call

    mod = fold_constants(mod, must_wait)
    if not deferred:
        return mod

    def change(graph: Function, functions: Functions) -> Function:
        return rewritten(graph, _Decoder(functions, target).change)

    return fold_constants(with_graphs(mod, change))


def _count(info: Any) -> int:
    return math.prod(map(int, info.shape))


def _bytes(value: Expr) -> int:
    return _count(value.struct_info) * int(value.struct_info.dtype.itemsize)


class _Decoder:
    def __init__(self, functions: Functions, target: Target) -> None:
        self._functions, self._target = functions, target
        self._constants: dict[Tensor, Constant] = {}
        self._decoded: dict[Expr, Tensor | None] = {}

    def change(self, call: Call, body: GraphBody) -> Expr:
        if (written := plain_definition(call, self._functions)) is None:
            return call
        args = list(call.args[1])
        sources = [self._source(x, body) for x in args]
        waiting = [
            n for n, x in enumerate(sources) if x is not None and not isinstance(args[n], Constant)
        ]
        if not waiting or all(x is not None for x in sources):
            return call
        definition = definition_at(call, written)
        views = list(map(as_placeholder, args))
        operands, before = dict(zip(views, args, strict=True)), list(views)
        for n in waiting:
            formal, source = definition.inputs[n], _as_one_stage(sources[n])
            uses = [
                use_of(x, {formal}) for x in computes(definition) if formal in set(x.input_tensors)
            ]
            use = uses[0] if len(uses) == 1 and isinstance(uses[0], Linear) else None
            if use and self._target.kind.name == "llvm":
                source = self._in_panels(source, use)
            kept = sum(_bytes(self._constants[x]) for x in source.op.input_tensors)
            is_large = _count(source) >= (_MIN_WEIGHTS if use else _MIN_OTHER)
            if is_large and kept <= _MOST_KEPT * _bytes(args[n]):
                views[n] = source
        if all(x is y for x, y in zip(views, before, strict=True)):
            return call
        outputs = applied(definition, views, {})
        operands |= self._constants
        inputs = [
            op.output(0) for op in operations(x.op for x in views) if op.output(0) in operands
        ]
        new = kernel_definition(inputs, outputs)
        return call_like(call, new, [operands[x] for x in inputs], self._functions)

    def _source(self, value: Expr, body: GraphBody) -> Any:
        """A value as stages that read only constants and reduce nothing, if it is that."""
        if isinstance(value, Constant):
            return self._placeholder(value)
        if value not in self._decoded:
            call: Any = body.values.get(value)  # type: ignore[call-overload]
            definition = call is not None and plain_definition(call, self._functions)
            self._decoded[value] = None
            if definition and not is_tuple(call) and all(map(is_map, computes(definition))):
                inputs = [self._source(x, body) for x in call.args[1]]
                if all(x is not None for x in inputs):
                    (made,) = applied(definition, inputs, sizes_at(call, definition))
                    is_fixed = not any(op.free_vars for op in operations([made.op]))
                    self._decoded[value] = made if is_fixed else None
        return self._decoded[value]

    def _placeholder(self, constant: Constant) -> Tensor:
        tensor = as_placeholder(constant)
        self._constants[tensor] = constant
        return tensor

    def _in_panels(self, weights: Tensor, use: Linear) -> Any:
        """The same stage, but that what varies along both the columns and the sum is in panels."""
        op: Any = weights.op
        places = {index: n for n, index in enumerate(use.weights.indices)}
        if not all(as_index(axis) in places for axis in use.axes):
            return weights
        dimensions = [places[as_index(axis)] for axis in use.axes]
        axes, shape = [op.axis[n].var for n in dimensions], [int(op.shape[n]) for n in dimensions]
        grid = dict.fromkeys((x.var for x in op.axis), 0) | dict(
            zip(axes, np.ix_(*map(range, shape)), strict=True)
        )
        row, terms = axes[: use.batch + 1], axes[use.batch + 1 :]
        width = panel_width(shape[use.batch], self._target.machine)

        def moved(node: e.Expr) -> e.Expr:
            if not isinstance(node, Read) or row[-1] not in node.free_vars:
                return node
            if node.free_vars.isdisjoint(terms):
                return node
            given = self._constants[tensor_of(node)]
            values = np.broadcast_to(_evaluated(node, grid, given.data.memory), shape)
            stored = _compressed(values, use.batch, width)
            tensor = self._placeholder(Constant.borrowed(stored.array, given.name))
            first = ravel(terms[:-1], shape[use.batch + 1 : -1]) * stored.steps
            k = as_index(terms[-1]) // stored.period if stored.period < shape[-1] else e.ZERO
            value = stored.panels.read(tensor, row, first, k)
            value = value.astype(node.dtype)
            return value + ops.const(stored.least, node.dtype) if stored.least else value

        if any(x.has_load for read in reads_in(op.body[0]) for x in read.indices):
            return weights
        return _with_value(op, rewrite(op.body[0], moved, enter=has_load))


class _Stored(NamedTuple):
    """An `array` of `panels`, with one value for each `period` along the sum, less the `least`.

    Each tap of a window has so many `steps`, or 0 if they all have the same values.
    """

    array: Any
    panels: Panels
    period: int
    steps: int
    least: int


def _compressed(values: Any, batch: int, width: int) -> _Stored:
    """For an array of `(batch..., column, tap..., term)`."""
    bits, outer = values.view(f"u{values.itemsize}"), tuple(range(values.ndim - 1))
    changes = np.flatnonzero((bits[..., 1:] != bits[..., :-1]).any(outer)) + 1
    period = math.gcd(*changes.tolist()) or values.shape[-1]
    values = values[..., ::period].reshape(
        *values.shape[: batch + 1], -1, -(-values.shape[-1] // period)
    )
    bits = values.view(bits.dtype)
    has_taps = bool((bits != bits[..., :1, :]).any())
    values = values if has_taps else values[..., :1, :]
    least, panels = 0, Panels(width)
    if period == 1 and values.dtype in (np.int8, np.uint8):
        least = 0 if values.min() >= 0 else -8
        if has_nibbles := least <= values.min() and values.max() < least + 16:
            padding = [*[(0, 0)] * (values.ndim - 1), (0, values.shape[-1] % 2)]
            values, panels = (
                np.pad((values - least).view(np.uint8), padding),
                Panels(width, 1, True),
            )
        least *= has_nibbles
    array = panels.packed(values.reshape(*values.shape[:-2], -1))
    return _Stored(array, panels, period, has_taps * values.shape[-1] // panels.step, int(least))


def _evaluated(read: Read, grid: Mapping[e.Var, Any], array: Any) -> Any:
    """A read at each point of an open grid. Where a condition guards it, any element will do."""
    known: dict[e.Expr, Any] = {}
    for node in walk(*read.indices):
        match node:
            case e.Var():
                known[node] = grid[node]
            case e.IntImm(_, number):
                known[node] = number
            case e.Cast(_, value):
                known[node] = known[value]
            case _:
                known[node] = ELEMENTWISE[type(node)](*(known[x] for x in node.operands))
    pairs = zip(read.indices, array.shape, strict=True)
    return array[tuple(np.clip(known[index], 0, extent - 1) for index, extent in pairs)]


def _as_one_stage(tensor: Tensor) -> Any:
    """A stage with the formulas of all those before it in its own."""

    def expanded(node: e.Expr) -> e.Expr:
        if not isinstance(node, Read) or not isinstance(op := tensor_of(node).op, ComputeOp):
            return node
        at: dict[e.Var, e.Expr] = {
            x.var: index for x, index in zip(op.axis, node.indices, strict=True)
        }
        return rewrite(substitute(op.body[0], at), expanded, enter=has_load)

    op: Any = tensor.op
    return _with_value(op, rewrite(op.body[0], expanded, enter=has_load))


def _with_value(op: ComputeOp, value: e.Expr) -> Any:
    def element(*at: e.Expr) -> e.Expr:
        return substitute(value, {x.var: y for x, y in zip(op.axis, at, strict=True)})

    return compute(op.shape, element, op.name)
