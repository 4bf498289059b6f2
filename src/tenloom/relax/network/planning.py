"""Passes that tell each kernel what the graph knows, such as its weights and its sizes."""

from __future__ import annotations

from typing import Any

from tenloom.auto.building.packing import CONSTANTS
from tenloom.auto.typical_sizes import TYPICAL_SIZES, estimate, is_typical, sizes_of
from tenloom.ir.dtype import FLOAT32
from tenloom.ir.function import IRModule
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call, Constant, Expr
from tenloom.relax.function import Function
from tenloom.relax.kernels.definitions import computes
from tenloom.relax.kernels.members import Functions
from tenloom.relax.op.calls import is_kernel_call, kernel_name
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.transform.base import graphs, plain_definition, sizes_at, with_graphs
from tenloom.relax.transform.kernel_calls import call_like, definition_at, on_operands, signature_of
from tenloom.runtime.support.float_mode import FLUSHES_SUBNORMALS
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import reads_in


def pack_weights(mod: IRModule) -> IRModule:
    """Weight packing: let each kernel that reduces over a constant choose its constants' layouts.

    The scheduler makes the choice, and the program then holds each array as it chose.

        R.call_tir(cls.matmul, (x, w))   ->   R.call_tir(cls.matmul_packed, (x, w))
    """

    def change(function: Function, functions: Functions) -> Function:
        earlier: dict[object, Call] = {}

        def packed(call: Call, body: GraphBody) -> Expr:
            if (definition := plain_definition(call, functions)) is None:
                return call
            args = list(call.args[1])
            constants = [n for n, arg in enumerate(args) if isinstance(arg, Constant)]
            weights = {definition.inputs[n].op for n in constants}
            stages = computes(definition)
            reduced = [x for op in stages if op.reduce_axis for x in op.input_tensors]
            if any(x.dtypes[0].itemsize < 4 for x in weights):
                # Told that its table is constant, a lookup decodes only the rows that it takes.
                reduced += [op.output(0) for op in stages]
            sources = ({op for op in operations([x.op]) if not op.input_tensors} for x in reduced)
            if not any(x and x <= weights for x in sources):
                return call
            if (key := (signature_of(call), *constants)) not in earlier:
                own, attrs = definition_at(call, definition), {CONSTANTS: constants}
                earlier[key] = call_like(call, own, args, functions, "_packed", attrs)
            return on_operands(earlier[key], args)

        return rewritten(function, packed)

    return with_graphs(mod, change)


def note_typical_sizes(mod: IRModule) -> IRModule:
    """Give each kernel the values that its sizes have where the graph's are typical.

    One that several calls share is planned for the largest of theirs.
    """
    noted: dict[str, list[int]] = {}
    calls: list[Any] = [x.value for graph in graphs(mod).values() for x in graph.bindings]
    for call in {signature_of(x): x for x in calls if is_kernel_call(x)}.values():
        if isinstance(kernel := mod[name := kernel_name(call)], DefinedFunction):
            given = sizes_at(call, kernel.definition)
            sizes = [given.get(var, var) for var in sizes_of(kernel.definition)]
            if any(map(is_typical, sizes)):
                values = list(map(estimate, sizes))
                noted[name] = list(map(max, values, noted.get(name, values)))
    kernels = {name: mod[name].with_attr(TYPICAL_SIZES, x) for name, x in noted.items()}
    return IRModule({**mod, **kernels})


def flush_subnormals(mod: IRModule) -> IRModule:
    """Let each kernel that sums float32 products take subnormal numbers for zero.

    One such weight would otherwise slow every row that it multiplies, on Intel's CPUs.
    """
    kernels = {
        name: kernel.with_attr(FLUSHES_SUBNORMALS, True)
        for name, kernel in mod.items()
        if isinstance(kernel, DefinedFunction)
        and any(map(_sums_products, computes(kernel.definition)))
    }
    return IRModule({**mod, **kernels})


def _sums_products(op: ComputeOp) -> bool:
    value = op.formula.values[0]
    return bool(op.reduce_axis) and value.dtype == FLOAT32 and len(reads_in(value)) > 1
