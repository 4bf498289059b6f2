"""The kernels that a graph calls, directly or from its branches and loops."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as tir
from tenloom.ir import function as loops
from tenloom.ir.foreign import Address
from tenloom.ir.stmt import Store
from tenloom.ir.visit import expressions, statements, walk
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.expr import Call
from tenloom.relax.function import Function
from tenloom.relax.op.calls import CALL_TIR, UPDATE_STATE, as_call_tir, kernel_name
from tenloom.relax.signatures import match_kernel
from tenloom.relax.transform.kernel_calls import signature_of


def called_kernels(function: Function, mod: Mapping[str, Any]) -> dict[str, loops.Function]:
    """The kernels by name, once it is sure that each fits its calls."""
    kernels: dict[str, Any] = {}
    distinct: dict[object, Call] = {}
    for call in (x.value for x in function.bindings if isinstance(x.value, Call)):
        for graph in call.graphs:
            kernels |= called_kernels(mod[graph.name], mod)
        call = as_call_tir(call) if call.op is UPDATE_STATE else call
        if call.op is CALL_TIR:
            distinct.setdefault(signature_of(call), call)
    for call in distinct.values():
        kernel = kernels[kernel_name(call)] = mod.get(kernel_name(call))
        match_kernel(call, kernel)
    for kernel in (x for x in kernels.values() if not isinstance(x, DefinedFunction)):
        _require_started(kernel)
    return kernels


def _require_started(kernel: loops.Function) -> None:
    """An output holds whatever its memory held before, so a kernel cannot only add to it."""
    stores = [x for x in statements(kernel.body) if isinstance(x, Store)]
    started = {x.buffer for x in walk(*expressions(kernel.body)) if isinstance(x, Address)}
    for store in stores:
        own, value = tir.Load(store.buffer, store.indices), store.value
        if not (isinstance(value, tir.Binary) and any(x is own for x in value.operands)):
            started.add(store.buffer)
    for store in (x for x in stores if x.buffer in kernel.outputs and x.buffer not in started):
        what = f"'{kernel.name}' updates its output '{store.buffer.name}', but never sets it"
        advice = "The outputs of R.call_tir are new memory. Give each a first value, as in T.init."
        raise DefinitionError(diagnosis(what, advice, line=kernel.lines.get(store)))
