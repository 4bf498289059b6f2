"""Winograd's inner product for float32 products of constant weights."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tenloom.arith.counts import ceil_div, evened
from tenloom.auto.cpu.products.paired import TILES_IN_A_BAND, most_parts
from tenloom.auto.typical_sizes import estimate
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import TRUE, Read
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.relax.expr import Call, Constant
from tenloom.relax.expr import Expr as Value
from tenloom.relax.function import Function, parts
from tenloom.relax.kernels.balancing import Balanced, balanced, runs_of
from tenloom.relax.kernels.convolutions import float32_factors, used_by
from tenloom.relax.kernels.definitions import computes, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.kernels.paired_products import paired_product
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.transform.base import graphs, plain_definition, with_graphs
from tenloom.relax.transform.kernel_calls import (
    call_like,
    definition_at,
    on_operands,
    signature_with_constants,
)
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import same_size
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Tensor, redirected, tensor_of

# In cycles: a vector's triple, an element of the left side, and a vector of results.
_STEP, _COPYING, _SCALING = 1.08, 0.9, 3
_LEAST_GAIN = 1.1
_MIN_ROWS = 32  # With fewer, a product waits for its weights.
_MOST_COPIES = 3  # Of an input that windows read several times.
_HEIGHT, _REGISTERS = 5, 32  # A tile of four vectors fills them, with two of each operand.


class _Product(NamedTuple):
    """A stage that sums `left` times the input at `place`, whose axes are best put in `order`."""

    op: ComputeOp
    left: Read
    place: int
    order: tuple[int, ...]


def pair_terms(mod: IRModule, machine: Cpu) -> IRModule:
    """Rewrite each large product, unless something else needs its weights as they are."""
    if machine.adds_per_cycle < machine.fmas_per_cycle or machine.vector_registers < _REGISTERS:
        return mod
    found: dict[object, tuple[Definition, list[_Product]]] = {}
    others: Counter[int] = Counter()
    for graph in graphs(mod).values():
        for value in (*(x.value for x in graph.bindings), graph.body.body):
            others.update(_address(x) for x in _constants(value))
            if written := plain_definition(value, mod):
                assert isinstance(value, Call)
                if (key := signature_with_constants(value)) not in found:
                    found[key] = _products_of(value, written, machine)
                others.subtract(_address(value.args[1][x.place]) for x in found[key][1])
    prepared: dict[object, list[Constant] | None] = {}

    def operands(weights: Any, product: _Product) -> list[Constant] | None:
        array = weights.data.memory.transpose(product.order)
        key = _address(weights), array.shape, array.strides
        if key not in prepared:
            made = None if others[key[0]] else balanced(array)
            prepared[key] = made and [Constant.borrowed(x, weights.name) for x in made]
        return prepared[key]

    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, Call] = {}

        def paired(call: Call, body: GraphBody) -> Value:
            if not plain_definition(call, functions):
                return call
            (definition, products), args = found[signature_with_constants(call)], list(call.args[1])
            chosen = {x.place: new for x in products if (new := operands(args[x.place], x))}
            if not chosen:
                return call
            args = [new for n, old in enumerate(args) for new in chosen.get(n, [old])]
            if (key := (signature_with_constants(call), *chosen)) not in earlier:
                own = _with(definition, products, chosen)
                earlier[key] = call_like(call, own, args, functions, "_paired")
            return on_operands(earlier[key], args)

        return rewritten(function, paired)

    return with_graphs(mod, change)


def _constants(value: Value) -> Iterator[Constant]:
    return (x for x in parts(value) if isinstance(x, Constant))


def _address(constant: Any) -> int:
    """A constant and its transpose have the same."""
    return int(constant.data.memory.ctypes.data)


def _products_of(
    call: Call, written: Definition, machine: Cpu
) -> tuple[Definition, list[_Product]]:
    if not any(op.reduce_axis for op in computes(written)):
        return written, []
    definition = definition_at(call, written)
    readers = Counter(x for op in computes(definition) for x in op.input_tensors)
    places = {
        x: n
        for n, (x, arg) in enumerate(zip(definition.inputs, call.args[1], strict=True))
        if isinstance(arg, Constant) and readers[x] == 1
    }
    products = (_product(op, places) for op in computes(definition))
    return definition, [x for x in products if x and _pays(x, machine)]


def _product(op: ComputeOp, places: Mapping[Tensor, int]) -> _Product | None:
    formula = op.formula
    reads = sorted(float32_factors(op), key=lambda x: tensor_of(x) in places)
    if [tensor_of(x) in places for x in reads] != [False, True] or formula.domain is not TRUE:
        return None
    left, right = reads
    axes = [*op.reduce_axis, *op.axis[-1:]]
    dimensions = {index: n for n, index in enumerate(right.indices)}
    order = [dimensions[x] for axis in axes if (x := as_index(axis.var)) in dimensions]
    if len(op.axis) < 2 or used_by(left, axes[-1:]):
        return None
    if not len(order) == len(axes) == len(right.indices):
        return None
    extents = [*(span.extent for span in formula.ranges), op.shape[-1]]
    if not all(map(same_size, extents, (tensor_of(right).shape[n] for n in order))):
        return None
    return _Product(op, left, places[tensor_of(right)], tuple(order))


def _pays(product: _Product, machine: Cpu) -> bool:
    """By an estimate of the cycles, if there are tasks for all the cores."""
    op, lanes = product.op, machine.lanes(FLOAT32.itemsize)
    *outer, last, columns = map(estimate, op.shape)
    *window, depth = (estimate(span.extent) for span in op.formula.ranges)
    rows, height = math.prod(outer) * last, _height(op)
    bands, parts = max(1, rows // (TILES_IN_A_BAND * height)), most_parts(columns)
    given = math.prod(map(estimate, tensor_of(product.left).shape))
    if rows < _MIN_ROWS or bands * parts < machine.cores:
        return False
    # These are for one row and one place in the window.
    steps = math.prod(runs_of(depth)) * ceil_div(last, height) * height / last
    copies = 1 if bands >= max(2, machine.cores) else min(parts, machine.cores)
    paired = (
        _STEP * steps * columns / lanes + _COPYING * depth * copies + _SCALING * columns / lanes
    )
    plain = depth * columns / lanes / machine.fmas_per_cycle
    return _LEAST_GAIN * paired < plain and rows * math.prod(window) * depth <= _MOST_COPIES * given


def _height(op: ComputeOp) -> int:
    return _HEIGHT if op.shape[-2].free_vars else evened(estimate(op.shape[-2]), _HEIGHT)


def _with(
    definition: Definition, products: Sequence[_Product], chosen: Mapping[int, Sequence[Constant]]
) -> Definition:
    """A copy that takes the four arrays of `Balanced` in place of some weights."""
    given = {n: Balanced(*map(as_placeholder, constants)) for n, constants in chosen.items()}
    paired = {x.op: x for x in products if x.place in given}
    tensors: dict[Tensor, Tensor] = {}
    for op in computes(definition):
        if product := paired.get(op):
            left = redirected(product.left, tensors)
            tensors[op.output(0)] = paired_product(op, left, given[product.place], _height(op))
        elif not tensors.keys().isdisjoint(op.input_tensors):
            tensors.update(zip(op.outputs, op.reading(tensors).outputs, strict=True))
    inputs = [new for n, old in enumerate(definition.inputs) for new in given.get(n, [old])]
    return kernel_definition(inputs, [tensors.get(x, x) for x in definition.outputs])
