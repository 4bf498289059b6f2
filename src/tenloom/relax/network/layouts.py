"""Layout assignment: convolutions keep their channels last, and what follows them does too.

    y = conv(x)         y' = conv(x), stored as NHWC
    z = pool(y)    ->   z' = pool(y'), stored as NHWC
    return z            return transpose(z')

Any kernel can store its axes in another order, and read its operands in theirs. So the pass needs
no table of operators. A value goes back to its written order only for a reader that has no plain
definition, and fusion then makes that the epilogue of the kernel before it. An image that is
made by a transpose, as of tokens, is left where it lies.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenloom.auto.reordering import following
from tenloom.auto.typical_sizes import estimate
from tenloom.ir.callees import Op
from tenloom.ir.expr import Read
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.relax.expr import Call, Constant, Expr, Tuple
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.convolutions import Convolution, convolution, used_by
from tenloom.relax.kernels.definitions import computes, rearranges, remembered
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.reindexing import in_order, is_unit, reindexed
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.transform.base import plain_definition, with_graphs
from tenloom.relax.transform.kernel_calls import (
    call_like,
    definition_at,
    is_tuple,
    on_operands,
    results_of,
    signature_with_constants,
)
from tenloom.relax.transform.legalize import legalize
from tenloom.tensor.axis import IterVar, same_size
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Operation, PlaceholderOp, Tensor, reads_in, tensor_of

Order = tuple[int, ...]  # The written axes, as they are stored.

MIN_CHANNELS = 8  # Fewer would leave most of each vector empty.


class _Stored(NamedTuple):
    """What holds a value, with its axes in another order."""

    value: Expr
    order: Order


class _Relaid(NamedTuple):
    """A call in new layouts, with the order of each of its inputs and outputs that has one."""

    call: Call
    inputs: Sequence[Order | None]
    outputs: Sequence[Order | None]


def assign_layouts(mod: IRModule) -> IRModule:
    def change(graph: Function, functions: Functions) -> Function:
        return rewritten(graph, _Assigner(functions, _leads_to_images(graph, functions)).change)

    return legalize(with_graphs(mod, change), {})


def _leads_to_images(graph: Function, functions: Functions) -> list[bool]:
    """For each call, whether its result comes to a convolution by way of no other product."""
    images: set[Expr] = set()
    for binding in reversed(graph.bindings):
        if definition := plain_definition(binding.value, functions):
            convolves, multiplies = _products_in(definition)
            if convolves or (binding.var in images and not multiplies):
                images.update(variables(binding.value))
    return [x.var in images for x in graph.bindings if isinstance(x.value, Call)]


@remembered
def _products_in(definition: Definition) -> tuple[bool, bool]:
    """Whether it has a convolution, and whether it has any reduction of two reads."""
    sums = [x for x in computes(definition) if x.reduce_axis and len(x.input_tensors) > 1]
    return any(map(convolution, sums)), bool(sums)


class _Assigner:
    def __init__(self, functions: Functions, are_images: Iterable[bool]) -> None:
        self._functions, self._are_images = functions, iter(are_images)
        self._stored: dict[Expr, _Stored] = {}
        self._relaid: dict[object, _Relaid | None] = {}

    def change(self, call: Call, body: GraphBody) -> Expr:
        is_image, written = next(self._are_images), plain_definition(call, self._functions)
        if not written:
            return call
        args = list(call.args[1])
        if is_image and (order := _transposition(written)) and args[0] not in self._stored:
            image = self._as_written(args[0], order, body)
            return Tuple([image]) if is_tuple(call) else image
        given = tuple(self._stored[x].order if x in self._stored else None for x in args)
        key = signature_with_constants(call), given
        if key not in self._relaid:
            self._relaid[key] = self._in_new_layouts(call, given)
        if (relaid := self._relaid[key]) is None:
            return call
        made = on_operands(relaid.call, list(map(self._operand, args, relaid.inputs)))
        results = [
            self._as_written(x, order, body) if order else x
            for x, order in zip(results_of(body, made), relaid.outputs, strict=True)
        ]
        return Tuple(results) if is_tuple(call) else results[0]

    def _in_new_layouts(self, call: Call, given: Sequence[Order | None]) -> _Relaid | None:
        written: Any = plain_definition(call, self._functions)
        if not any(given) and not any(map(convolution, computes(written))):
            return None
        definition, args = definition_at(call, written), list(call.args[1])
        pairs = list(zip(definition.inputs, args, given, strict=True))
        orders = {x.op: order for x, _, order in pairs if order}
        terms = _choose(definition, orders, {x for x, arg, _ in pairs if isinstance(arg, Constant)})
        if not orders:
            return None
        new = reindexed(definition, {op: in_order(x) for op, x in orders.items()}, terms)
        inputs, outputs = (
            [orders.get(x.op) for x in xs] for xs in (definition.inputs, definition.outputs)
        )
        operands = list(map(self._operand, args, inputs))
        return _Relaid(call_like(call, new, operands, self._functions), inputs, outputs)

    def _operand(self, value: Expr, order: Order | None) -> Expr:
        if order and isinstance(value, Constant):
            return Constant.borrowed(value.data.memory.transpose(order), value.name)
        return self._stored[value].value if order else value

    def _as_written(self, stored: Expr, order: Order, body: GraphBody) -> Expr:
        """Few of these are ever read, so they get their kernels only afterwards."""
        axes, info = tuple(np.argsort(order).tolist()), stored.struct_info
        info = info.shaped(info.shape[n] for n in axes)
        value = body.bind(Call(Op.get("relax.permute_dims"), [stored], {"axes": axes}, (), info))
        self._stored[value] = _Stored(stored, order)
        return value


@remembered
def _transposition(definition: Definition) -> Order | None:
    """How the operand of a transpose holds its result, if the last axis moves."""
    stages = computes(definition)
    is_single = len(stages) == len(definition.inputs) == len(definition.outputs) == 1
    if not (is_single and rearranges(definition)):
        return None
    (op,), (read,) = stages, reads_in(*stages[0].formula.exprs)
    places = {as_index(axis.var): n for n, axis in enumerate(op.axis)}
    order = tuple(places[x] for x in read.indices if x in places)
    is_whole = len({*order}) == len(read.indices) == len(places) and all(
        map(same_size, tensor_of(read).shape, (op.shape[n] for n in order))
    )
    is_moved = is_whole and order and order[-1] != len(order) - 1
    return order if is_moved and estimate(op.shape[order[-1]]) >= MIN_CHANNELS else None


def _choose(
    definition: Definition, orders: dict[Operation, Order], constants: set[Tensor]
) -> dict[Operation, list[IterVar]]:
    """Add the order of each stage and constant to `orders`. The result has those of the terms."""
    terms: dict[Operation, list[IterVar]] = {}
    for op in computes(definition):
        reads, conv = reads_in(*op.formula.exprs), convolution(op)
        if conv and _wants_channels_last(conv, orders):
            image, last = tensor_of(conv.image), conv.image_channels
            if not isinstance(image.op, PlaceholderOp):  # Its padding can transpose it.
                _put_last(image, last, orders)
            loops = _following(conv.image, op.axis, orders)
            loops = [x for x in loops if x not in set(conv.channels)] + conv.channels
            terms[op] = _following(conv.image, op.reduce_axis, orders)
            if image.dtype.itemsize < 4:  # A dot-product instruction steps along the channels.
                channels = {x for n in last for x in used_by(conv.image.indices[n], terms[op])}
                terms[op].sort(key=channels.__contains__)
        else:
            led = [x for x in reads if tensor_of(x).op in orders and tensor_of(x) not in constants]
            if not led or (op.reduce_axis and len(reads) > 1 and not conv):
                continue
            leader = max(led, key=lambda read: len(used_by(read, op.axis)))
            loops = _following(leader, op.axis, orders)
        _set(op.output(0), [op.axis.index(x) for x in loops], orders)
        loops[-1:-1] = terms.get(op, ())
        for read in (x for x in reads if tensor_of(x) in constants):
            places = [max(map(loops.index, used_by(x, loops)), default=-1) for x in read.indices]
            _set(tensor_of(read), np.argsort(places, kind="stable").tolist(), orders)
    return terms


def _wants_channels_last(conv: Convolution, orders: Mapping[Operation, Order]) -> bool:
    """A depthwise one does too little work to repay a transpose, so it only follows its image."""
    if conv.is_depthwise:
        return False
    return estimate(conv.op.shape[conv.op.axis.index(conv.channels[-1])]) >= MIN_CHANNELS or (
        tensor_of(conv.image).op in orders
    )


def _following(
    read: Read, axes: Sequence[IterVar], orders: Mapping[Operation, Order]
) -> list[IterVar]:
    return following(read, axes, orders.get(tensor_of(read).op))


def _put_last(tensor: Tensor, last: Sequence[int], orders: dict[Operation, Order]) -> None:
    order = orders.get(tensor.op, range(tensor.ndim))
    _set(tensor, [*(n for n in order if n not in last), *last], orders)


def _set(tensor: Tensor, order: Sequence[int], orders: dict[Operation, Order]) -> None:
    """Note an order, unless it moves only axes of extent 1."""
    moved = [n for n in order if not is_unit(tensor.shape[n])]
    orders.pop(tensor.op, None)
    if moved != sorted(moved):
        orders[tensor.op] = tuple(order)
