"""The pass behind `precision=`: products with constant weights, and lookups in them, go narrow.

    y = matmul(x, w)    ->    q = quantize(x)
                              y = matmul_int8(q, codes, scales)

It runs before fusion, so the activations' conversion joins the kernel that makes them. Products of
the same activations share one conversion.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tenloom.errors import diagnosis
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.kernels.definitions import computes, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.precision import stages
from tenloom.relax.precision.formats import BITS, Format, format_of
from tenloom.relax.precision.uses import Linear, Lookup, use_of
from tenloom.relax.precision.weights import Weights, narrowed
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.transform.base import graphs, plain_definition, with_graphs
from tenloom.relax.transform.kernel_calls import (
    call_like,
    definition_at,
    on_operands,
    signature_with_constants,
)
from tenloom.target import Target
from tenloom.tensor.definition import Definition
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Tensor, redirected, tensor_of

_TABLE_BITS = 8  # A vocabulary's scores suffer most from rounding, and tied weights give those.

Uses = list[tuple[Linear | Lookup, int]]  # Each with the place of its weights among the operands.


def narrow_products(mod: IRModule, precision: str, target: Target) -> IRModule:
    narrower = _Narrower(mod, precision, target)
    if not narrower.has_work:
        what = f"precision={precision!r} changes nothing: no large product has constant weights"
        advice = "Weights that are inputs stay as they are, as do those that are narrow already."
        warnings.warn(diagnosis(what, advice), RuntimeWarning, stacklevel=1)
        return mod
    return with_graphs(mod, narrower.changed)


def _identity(array: Any) -> object:
    """Where an array lies. Tied weights have the same, once each is arranged by its use."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


class _Narrower:
    def __init__(self, mod: IRModule, precision: str, target: Target) -> None:
        self._precision, self._target = precision, target
        self._found: dict[object, tuple[Definition, Uses]] = {}
        self._weights: dict[object, list[Constant]] = {}
        self._looked_up, self._multiplied = set[object](), set[object]()
        for call in (x.value for graph in graphs(mod).values() for x in graph.bindings):
            for use, array in self._arrays(call, mod):
                kind = self._multiplied if isinstance(use, Linear) else self._looked_up
                kind.add(_identity(array))
        self.has_work = bool(self._looked_up or self._multiplied)

    def changed(self, graph: Any, functions: Functions) -> Any:
        calls: dict[object, tuple[Call, list[int]]] = {}
        conversions = _Conversions(functions)

        def change(call: Call, body: GraphBody) -> Expr:
            if not (arrays := list(self._arrays(call, functions))):
                return call
            definition, uses = self._found[signature_with_constants(call)]
            args, forms, added = list(call.args[1]), [self._format(*x) for x in arrays], []
            for (use, place), (_, array), form in zip(uses, arrays, forms, strict=True):
                own: list[Expr] = [*self._narrowed(array, use.batch, form, args[place].name)]
                if isinstance(use, Linear) and tensor_of(use.left) in definition.inputs:
                    given = args[definition.inputs.index(tensor_of(use.left))]
                    own.append(conversions.of(given, use.along, form, body))
                added.append(own)
            operands = [*args, *(x for own in added for x in own)]
            if (key := (signature_with_constants(call), *forms)) not in calls:
                shapes = [array.shape for _, array in arrays]
                new, kept = _with(definition, [x for x, _ in uses], shapes, forms, added)
                suffix = f"_{self._precision}"
                calls[key] = (
                    call_like(call, new, [operands[n] for n in kept], functions, suffix),
                    kept,
                )
            return on_operands(calls[key][0], [operands[n] for n in calls[key][1]])

        return rewritten(graph, change)

    def _arrays(self, call: Any, functions: Any) -> Iterator[tuple[Linear | Lookup, Any]]:
        """Each use that a call has of weights, with a view of them in the order of that."""
        if (written := plain_definition(call, functions)) is None:
            return
        args = list(call.args[1])
        if not any(isinstance(x, Constant) and x.struct_info.ndim > 1 for x in args):
            return
        if (key := signature_with_constants(call)) not in self._found:
            definition = definition_at(call, written)
            pairs = zip(definition.inputs, args, strict=True)
            constants = {x: y for x, y in pairs if isinstance(y, Constant)}
            uses = filter(None, (use_of(op, constants) for op in computes(definition)))
            places = [(x, definition.inputs.index(tensor_of(x.weights))) for x in uses]
            self._found[key] = definition, places
        for use, place in self._found[key][1]:
            yield use, use.arranged(args[place].data.memory)

    def _format(self, use: Linear | Lookup, array: Any) -> Format:
        bits, where = BITS[self._precision], _identity(array)
        bits = max(bits, _TABLE_BITS) if where in self._looked_up else bits
        form = format_of(bits, array.shape[-1], array.shape[use.batch], self._target)
        return form if where in self._multiplied else replace(form, terms=1, width=1)

    def _narrowed(self, array: Any, batch: int, form: Format, name: str) -> list[Constant]:
        if (key := (_identity(array), batch, form)) not in self._weights:
            self._weights[key] = narrowed(array, batch, form, name)
        return self._weights[key]


class _Conversions:
    """The calls that make a graph's activations narrow, each made once."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._calls: dict[object, Call | None] = {}
        self._values: dict[object, Expr] = {}

    def of(self, x: Expr, along: int, form: Format, body: GraphBody) -> Expr:
        kind = x.struct_info, along, replace(form, width=0)
        if kind not in self._calls:
            given, self._calls[kind] = as_placeholder(x), None
            if (result := stages.left_operand(given, along, form)) is not given:
                definition = kernel_definition([given], [result])
                name = "cast" if form.bits == 16 else "quantize"
                self._calls[kind] = self._functions.call(definition, [x], name, False)
        if (call := self._calls[kind]) is not None and (x, kind) not in self._values:
            self._values[x, kind] = body.bind(on_operands(call, [x]))
        return self._values.get((x, kind), x)


def _with(
    definition: Definition,
    uses: Sequence[Linear | Lookup],
    shapes: Sequence[Sequence[int]],
    forms: Sequence[Format],
    added: Sequence[Sequence[Expr]],
) -> tuple[Definition, list[int]]:
    """A copy in which each use has its `added` operands, and the places of those that it keeps."""
    inputs, tensors = list(definition.inputs), dict[Tensor, Tensor]()
    chosen = {x[0].op: x for x in zip(uses, shapes, forms, added, strict=True)}

    for op in computes(definition):
        if op in chosen:
            use, shape, form, operands = chosen[op]
            inputs += (own := list(map(as_placeholder, operands)))
            weights = Weights(own, shape, use.batch, form)
            if isinstance(use, Lookup):
                row = redirected(use.weights.indices[0], tensors)
                tensors[op.output(0)] = stages.rows_of(use, row, weights)
                continue
            left = tensors.get(source := tensor_of(use.left), source)
            left = (
                own[-1] if left in definition.inputs else stages.left_operand(left, use.along, form)
            )
            tensors[op.output(0)] = stages.product(use, left, weights)
        elif not tensors.keys().isdisjoint(op.input_tensors):
            tensors.update(zip(op.outputs, op.reading(tensors).outputs, strict=True))
    outputs = [tensors.get(x, x) for x in definition.outputs]
    needed = set(operations(x.op for x in outputs))
    kept = [n for n, x in enumerate(inputs) if x.op in needed]
    return kernel_definition([inputs[n] for n in kept], outputs), kept
