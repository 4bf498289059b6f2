"""Winograd convolution in place of a plain one, where an estimate of their cycles favours it.

It takes a float32 convolution of 3x3 with a stride of 1, whose channels are last and whose filters
are constant. The filters are transformed by a call of their own, which constant folding then runs.

Under a precision it is weighed against the narrow convolution. Only the smallest tiles are accurate
enough for bfloat16, and none for integers. The others stay in float32, so they must be small.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np

from tenloom.arith.poly import Poly, poly
from tenloom.auto.typical_sizes import estimate
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.expr import Expr
from tenloom.ir.function import IRModule
from tenloom.ir.index import as_index
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Constant, const
from tenloom.relax.expr import Expr as Value
from tenloom.relax.function import Function
from tenloom.relax.kernels.convolutions import convolution, float32_factors
from tenloom.relax.kernels.definitions import computes, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.calls import call_tir
from tenloom.relax.precision.formats import speedup
from tenloom.relax.precision.uses import MIN_DEPTH
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import plain_definition, with_graphs
from tenloom.relax.transform.constants import fold_constants
from tenloom.relax.transform.kernel_calls import (
    call_like,
    definition_at,
    on_operands,
    signature_with_constants,
)
from tenloom.target.machines import Cpu
from tenloom.tensor.axis import same_size, var
from tenloom.tensor.compute import ComputeOp, compute
from tenloom.tensor.definition import Definition
from tenloom.tensor.tensor import Tensor, placeholder, tensor_of
from tenloom.topi.nn.winograd import ALGORITHMS, Winograd
from tenloom.topi.transform import reshape

_TRANSFORM_CYCLES = 7  # For each vector of a transformed patch, on the way in or out.
_LEAST_GAIN = 1.15
_MOST_WIDE_BYTES = 3 << 20


class _Choice(NamedTuple):
    """A stage to replace, what it reads, and with what."""

    op: ComputeOp
    image: Tensor
    filters: Tensor
    algorithm: Winograd
    may_narrow: bool


def use_winograd(mod: IRModule, machine: Cpu, bits: int = 32) -> IRModule:
    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, tuple[Call, dict[int, _Choice]] | None] = {}

        def replaced(call: Call, body: GraphBody) -> Value:
            written = plain_definition(call, functions)
            if written is None or not any(len(op.reduce_axis) == 3 for op in computes(written)):
                return call
            args = list(call.args[1])
            key = signature_with_constants(call)
            if key not in earlier:
                definition = definition_at(call, written)
                pairs = zip(definition.inputs, args, strict=True)
                choices = _choices(
                    definition, {x for x, y in pairs if isinstance(y, Constant)}, machine, bits
                )
                places = {definition.inputs.index(x.filters): x for x in choices}
                earlier[key] = None
                if choices:
                    operands = _transformed(args, places, body, functions)
                    new = _with(definition, choices)
                    earlier[key] = call_like(call, new, operands, functions, "_winograd"), places
            if (found := earlier[key]) is None:
                return call
            return on_operands(found[0], _transformed(args, found[1], body, functions))

        return rewritten(function, replaced)

    return fold_constants(with_graphs(mod, change))


def _choices(
    definition: Definition, constants: set[Tensor], machine: Cpu, bits: int
) -> list[_Choice]:
    readers = [x for op in computes(definition) for x in op.input_tensors]
    found = []
    for op in filter(_is_3x3, computes(definition)):
        image, filters = sorted(op.input_tensors, key=constants.__contains__)
        conv = convolution(op)
        if (
            conv
            and tensor_of(conv.filters) is filters
            and filters in constants
            and readers.count(filters) == 1
        ):
            direct = bits if estimate(filters.shape[2]) >= MIN_DEPTH else 32
            own = {x: 16 if direct == 16 and x.tile == 2 else 32 for x in ALGORITHMS}
            size = math.prod(map(estimate, filters.shape)) // 9 * FLOAT32.itemsize
            cycles = {
                x: _cycles(op, x, machine, own[x])
                for x in ALGORITHMS
                if own[x] == direct or size * x.patch**2 <= _MOST_WIDE_BYTES
            }
            best = min(cycles, key=cycles.__getitem__, default=None)
            if best and _LEAST_GAIN * cycles[best] < _cycles(op, None, machine, direct):
                found.append(_Choice(op, image, filters, best, own[best] < 32))
    return found


def _is_3x3(op: ComputeOp) -> bool:
    """Whether it is `sum(image[n, y + i, x + j, c] * filters[i, j, c, f])`, over all of both.

    With groups, an axis for the group comes before `f`, and is part of both channels' indices.
    """
    conv, formula = convolution(op), op.formula
    if (
        not conv
        or len(op.axis) not in (4, 5)
        or len(op.reduce_axis) != 3
        or not float32_factors(op)
    ):
        return False
    n, y, x, *grouped, f, i, j, c = (poly(as_index(axis.var)) for axis in op.root_axes)
    (batch, height, width, *_, outputs), groups = op.shape, _groups(op)
    *window, inputs = (span.extent for span in formula.ranges)
    g, each = grouped[0] if grouped else Poly(), [poly(as_index(k)) for k in (inputs, outputs)]
    wanted: list[Any] = [n, y + i, x + j, g * each[0] + c, i, j, c, g * each[1] + f]
    shapes = [batch, height + 2, width + 2, inputs * groups, 3, 3, inputs, outputs * groups, 3, 3]
    reads = conv.image, conv.filters
    return (
        [len(read.indices) for read in reads] == [4, 4]
        and _are_same([k for read in reads for k in read.indices], [k.expr for k in wanted])
        and _are_same([*(k for read in reads for k in tensor_of(read).shape), *window], shapes)
    )


def _groups(op: ComputeOp) -> int:
    return estimate(op.shape[3]) if len(op.axis) == 5 else 1


def _are_same(these: Sequence[Expr], those: Sequence[Any]) -> bool:
    return all(map(same_size, these, those))


def _cycles(op: ComputeOp, algorithm: Winograd | None, machine: Cpu, bits: int) -> float:
    """The filters come from memory as the products run, so only the slower of the two counts.

    This is for one group.
    """
    batch, height, width, *_, outputs = map(estimate, op.shape)
    inputs, lanes = estimate(op.formula.ranges[2].extent), machine.lanes(FLOAT32.itemsize)
    tile, products = (algorithm.tile, algorithm.patch**2) if algorithm else (1, 9)
    rows = batch * math.ceil(height / tile) * math.ceil(width / tile)
    vectors = [math.ceil(channels / lanes) for channels in (inputs, outputs)]
    adding = rows * products * inputs * vectors[1] / machine.fmas_per_cycle
    adding /= speedup(bits, machine) if bits < 32 else 1
    fetching = products * inputs * outputs * bits / 8 / machine.memory_rate
    transforms = rows * products * sum(vectors) * _TRANSFORM_CYCLES if algorithm else 0
    return max(adding, fetching) + transforms


def _with(definition: Definition, choices: Sequence[_Choice]) -> Definition:
    """A copy that takes transformed filters."""
    tensors: dict[Tensor, Tensor] = {}
    chosen = {x.op: x for x in choices}
    for op in computes(definition):
        if choice := chosen.get(op):
            _, image, filters, algorithm, may_narrow = choice
            groups, each = _groups(op), op.shape[-1]
            shape = filters.shape[2], algorithm.patch, algorithm.patch, groups, each
            tensors[filters] = own = placeholder(shape, FLOAT32, filters.name)
            result = algorithm.convolve(
                tensors.get(image, image),
                each,
                lambda a, b, c, g, f: own(c, a, b, g, f),
                groups,
                may_narrow,
            )
            tensors[op.output(0)] = reshape(result, op.shape) if len(op.axis) == 5 else result
        elif not tensors.keys().isdisjoint(op.input_tensors):
            tensors.update(zip(op.outputs, op.reading(tensors).outputs, strict=True))
    inputs, outputs = (
        [tensors.get(x, x) for x in xs] for xs in (definition.inputs, definition.outputs)
    )
    return kernel_definition(inputs, outputs)


def _transformed(
    args: Sequence[Any], places: dict[int, _Choice], body: GraphBody, functions: Functions
) -> list[Value]:
    """The operands, with a call that transforms each of the filters at some `places`."""
    operands = list(args)
    for place, (op, _, filters, algorithm, _) in places.items():
        kernel = functions.add(_filter_kernel(algorithm.patch), "winograd_filters")
        weights = np.einsum("ai,bj->abij", algorithm.for_filters, algorithm.for_filters)
        channels: list[Any] = [filters.shape[2], _groups(op), op.shape[-1]]
        info = TensorStructInfo([channels[0], *weights.shape[:2], *channels[1:]], FLOAT32)
        grouped = args[place].data.memory.reshape(3, 3, *map(int, channels))
        given = [Constant.borrowed(grouped, args[place].name), const(weights, FLOAT32)]
        operands[place] = body.bind(call_tir(kernel, given, info))
    return operands


@cache
def _filter_kernel(patch: int) -> DefinedFunction:
    """It serves filters with any numbers of channels, and so is compiled once."""
    channels = [var(name, "int64") for name in ("inputs", "groups", "outputs")]
    filters = placeholder((3, 3, *channels), FLOAT32, "filters")
    weights = placeholder((patch, patch, 3, 3), FLOAT32, "weights")

    def element(c: Expr, a: Expr, b: Expr, g: Expr, f: Expr) -> Expr:
        return reduce(
            ops.add, (weights(a, b, i, j) * filters(i, j, c, g, f) for i, j in np.ndindex(3, 3))
        )

    # With the inputs outermost, each filter is read from memory once.
    result = compute((channels[0], patch, patch, *channels[1:]), element, "transformed")
    return DefinedFunction(
        kernel_definition([filters, weights], [result]), name="winograd_filters", is_private=True
    )
