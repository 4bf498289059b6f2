"""Passes that decide where a graph's values are kept."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.ir.callees import Op
from tenloom.relax.expr import Call, Expr, TupleGetItem, Var, in_layers
from tenloom.relax.function import Function, variables
from tenloom.relax.kernels.definitions import is_reshape
from tenloom.relax.op.calls import CALL_TIR, MATCH_CAST
from tenloom.relax.op.shapes import reshape
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import estimate, product
from tenloom.relax.struct_info import TensorStructInfo
from tenloom.relax.transform.base import plain_definition

VIEWS = Op.get("relax.reshape"), MATCH_CAST  # These share their operand's memory.

_MOST_SPARE = 16

Output = tuple[Var, int]  # The variable of a `call_tir`, and the number of one of its outputs.


def restore_reshapes(function: Function, functions: Mapping[str, Any]) -> Function:
    """Turn each call of a kernel that only reshapes back into `R.reshape`, which copies nothing."""

    def change(call: Call, body: GraphBody) -> Expr:
        definition = plain_definition(call, functions)
        if definition and is_reshape(definition) and isinstance(call.struct_info, TensorStructInfo):
            return reshape(call.args[1][0], call.struct_info.shape)
        return call

    return rewritten(function, change)


def plan_memory(function: Function) -> Function:
    """Give each output of a kernel a block of scratch. Those that are never alive at once share.

    A block is as large as its largest tenant. What the function returns gets none, but new memory.
    """
    function = rewritten(function)
    owners, last_uses = _lifetimes(function)
    body = GraphBody()
    capacities: list[int] = []
    tenants: dict[int, Output] = {}
    for now, binding in enumerate(function.bindings):
        var, call = binding.var, binding.value
        if isinstance(call, Call) and call.op is CALL_TIR:
            blocks: list[int | None] = []
            for output, info in zip(owners[var], var.struct_info.leaves, strict=True):
                if last_uses[output] == len(owners):
                    blocks.append(None)
                    continue
                needed = estimate(product(info.shape)) * info.dtype.itemsize
                vacant = [block for block, tenant in tenants.items() if last_uses[tenant] < now]
                vacant.sort(key=lambda block: -last_uses[tenants[block]])
                block = _chosen(vacant, capacities, needed)
                capacities[block : block + 1] = [max([needed, *capacities[block : block + 1]])]
                tenants[block] = output
                blocks.append(block)
            with in_layers(call.layers):
                storage = {"storage": tuple(blocks)}
                call = Call(CALL_TIR, call.args, storage, call.sinfo_args, var.struct_info)
        body.values[var] = call
    return body.in_place_of(function, function.body.body)


def _chosen(vacant: list[int], capacities: list[int], needed: int) -> int:
    """The block that was freed last, and so may still be cached, of those that need not grow.

    A far larger one is left for a larger value, which would otherwise need a second.
    """
    usable = [block for block in vacant if capacities[block] <= _MOST_SPARE * needed]
    return max(usable, key=lambda x: min(capacities[x], needed), default=len(capacities))


def _lifetimes(function: Function) -> tuple[dict[Var, list[Output]], dict[Output, int]]:
    """The outputs whose memory each binding's variable may hold, and when each is last needed."""
    owners: dict[Var, list[Output]] = {}
    last_uses: dict[Output, int] = {}
    for now, binding in enumerate(function.bindings):
        var, value = binding.var, binding.value
        held = [output for x in variables(value) for output in owners.get(x, ())]
        if isinstance(value, Call) and value.op is CALL_TIR:
            owners[var] = [(var, n) for n, _ in enumerate(var.struct_info.leaves)]
        elif isinstance(value, Call) and value.op not in VIEWS:
            owners[var] = []  # What a branch or a loop gives has blocks of its own.
        elif isinstance(value, TupleGetItem) and held and held[0][0] is value.tuple_value:
            owners[var] = held = [held[value.index]]
        else:
            owners[var] = held
        last_uses.update(dict.fromkeys(held + owners[var], now))
    for var in variables(function.body.body):
        last_uses.update(dict.fromkeys(owners.get(var, ()), len(owners)))
    return owners, last_uses
