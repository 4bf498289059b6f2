"""Linear layers that flatten their rows and then restore them, as `addmm` and ONNX's `Gemm` must.

    reshape(reshape(x, (b * n, k)) @ w + bias, (b, n, m))    ->    x @ w + bias

The second reshape would keep what follows out of the product's epilogue. Coalescing merges the
axes again, once the kernel is whole.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeGuard

from tenloom.ir.function import IRModule
from tenloom.relax.expr import Call, Expr, Var, in_layers
from tenloom.relax.function import Function, variables
from tenloom.relax.op.base import TensorOp, broadcasting
from tenloom.relax.op.shapes import reshape
from tenloom.relax.rewriting import GraphBody, rewritten
from tenloom.relax.sizes import are_equal, product
from tenloom.relax.transform.base import with_graphs


def unflatten_linear_layers(mod: IRModule) -> IRModule:
    return with_graphs(mod, lambda function, _: _unflattened(function))


def _unflattened(function: Function) -> Function:
    values = [*(x.value for x in function.bindings), function.body.body]
    uses = Counter(var for value in values for var in variables(value))

    def change(call: Call, body: GraphBody) -> Expr:
        if not _is(call, "reshape") or (found := _layer(call, body.values, uses)) is None:
            return call
        result, calls = found
        for step in calls:
            with in_layers(step.layers):
                result = body.bind(Call(step.op, [result, *step.args[1:]], step.attrs))
        return result

    is_needed = any(_is(x, "matmul") and x.struct_info.ndim == 2 for x in values)
    return rewritten(function, change) if is_needed else function


def _layer(
    restore: Call, values: Mapping[Var, Any], uses: Counter[Any]
) -> tuple[Expr, list[Call]] | None:
    """The value that was flattened, and the product and the maps of each row that follow it."""
    calls: list[Call] = []
    value: Any = restore.args[0]
    while not (calls and _is(calls[0], "matmul")):
        call = values.get(value)
        if not isinstance(call, Call) or uses[value] != 1 or not _works_by_rows(call):
            return None
        calls.insert(0, call)
        value = call.args[0]
    if not _is(flatten := values.get(value), "reshape"):
        return None
    before, flat, after = (x.struct_info.shape for x in (flatten.args[0], flatten, restore))
    rows, columns = calls[-1].struct_info.shape
    is_restored = len(after) > 2 and before[: len(after) - 1] == after[:-1] and after[-1] is columns
    if not (is_restored and are_equal(rows, product(after[:-1]))):
        return None
    source, shape = flatten.args[0], (*after[:-1], flat[-1])
    return source if before == shape else reshape(source, shape), calls


def _works_by_rows(call: Call) -> bool:
    """Whether each row of its first operand, a matrix, gives one row whatever the others are."""
    ranks = [getattr(x.struct_info, "ndim", None) for x in call.args]
    if _is(call, "matmul"):
        return ranks == [2, 2]
    is_map = isinstance(call.op, TensorOp) and call.op.agreement is broadcasting
    return (is_map or _is(call, "astype")) and ranks[0] == 2 and set(ranks[1:]) <= {0, 1}


def _is(value: Any, name: str) -> TypeGuard[Call]:
    return isinstance(value, Call) and value.op.name == f"relax.{name}"
