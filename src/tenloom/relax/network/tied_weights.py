"""Tied weights: one copy serves both a lookup of rows and a product, as in a language model.

The product needs panels, and would otherwise get a packed copy of its own. So the table is stored
in panels, and every kernel reads it through them:

    table[j, k]    ->    panels[j // 64, k, j % 64]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tenloom.auto.building.packing import Packing
from tenloom.auto.cpu.products.register_tiles import usual_width
from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.function import Function
from tenloom.relax.kernels.convolutions import used_by
from tenloom.relax.kernels.definitions import applied, computes, kernel_definition
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.base import as_placeholder
from tenloom.relax.rewriting import rewritten
from tenloom.relax.transform.base import graphs, plain_definition, sizes_at, with_graphs
from tenloom.relax.transform.kernel_calls import call_like
from tenloom.target.machines import Cpu
from tenloom.tensor.compute import compute
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of

_MIN_BYTES = 1 << 16


class _Table(NamedTuple):
    """Where a matrix lies in memory. A constant and its transpose have the same."""

    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    @staticmethod
    def of(array: Any) -> _Table:
        return _Table(array.ctypes.data, array.shape, array.strides, array.dtype)


def share_tied_weights(mod: IRModule, machine: Cpu) -> IRModule:
    tables: dict[_Table, Any] = {}
    multiplied: set[_Table] = set()
    for constant, is_reduced, is_looked_up in _uses(mod):
        if is_looked_up:
            tables[_Table.of(constant.data.memory)] = constant
        if is_reduced:
            multiplied.add(_Table.of(constant.data.memory.T))
    panels = {}
    for key in multiplied.intersection(tables):
        array = tables[key].data.memory
        packing = Packing(((0, usual_width(machine, array.itemsize)),), (0, 2, 1))
        panels[key] = Constant.borrowed(packing.applied(array), tables[key].name)

    def change(function: Function, functions: Functions) -> Function:
        return rewritten(function, lambda call, _: _through_panels(call, panels, functions))

    return with_graphs(mod, change) if panels else mod


def _matrices(call: Any) -> Iterator[tuple[int, Constant]]:
    for n, arg in enumerate(call.args[1]):
        is_matrix = isinstance(arg, Constant) and arg.struct_info.ndim == 2
        if is_matrix and arg.data.memory.nbytes >= _MIN_BYTES:
            yield n, arg


def _uses(mod: IRModule) -> Iterator[tuple[Constant, bool, bool]]:
    """Each large matrix of a call, whether it is summed down, and whether data picks rows."""
    for call in (x.value for graph in graphs(mod).values() for x in graph.bindings):
        if definition := plain_definition(call, mod):
            for n, constant in _matrices(call):
                rows = [
                    (op, read.indices[0])
                    for op in computes(definition)
                    for read in reads_in(*op.formula.exprs)
                    if tensor_of(read) is definition.inputs[n]
                ]
                is_reduced = any(used_by(row, op.reduce_axis) for op, row in rows)
                yield constant, is_reduced, any(row.has_load for _, row in rows)


def _through_panels(call: Call, panels: Mapping[_Table, Constant], functions: Functions) -> Expr:
    if (definition := plain_definition(call, functions)) is None:
        return call
    args = list(call.args[1])
    inputs = list(map(as_placeholder, args))
    views = list(inputs)
    for n, constant in _matrices(call):
        for step in 1, -1:
            if (
                packed := panels.get(_Table.of(constant.data.memory.transpose((0, 1)[::step])))
            ) is not None:
                args[n], inputs[n] = packed, as_placeholder(packed)
                views[n] = _unpacked(inputs[n], views[n], step)
                break
    if all(x is y for x, y in zip(inputs, views, strict=True)):
        return call
    outputs = applied(definition, views, sizes_at(call, definition))
    return call_like(call, kernel_definition(inputs, outputs), args, functions)


def _unpacked(panels: Tensor, like: Tensor, step: int) -> Any:
    """The table, or its transpose for a `step` of -1. Reads of it are checked as they were."""
    width = panels.shape[2]

    def element(*indices: Any) -> Any:
        j, k = indices[::step]
        return panels(j // width, k, j % width)

    return compute(like.shape, element, like.name)
