"""Stores that bypass the caches, for results too large to stay in them.

An ordinary store first reads the cache line that it is about to overwrite. Sparing that is a third
of the traffic of a copy.
"""

from __future__ import annotations

from functools import partial, reduce

from tenloom.arith.poly import poly
from tenloom.codegen.common import byte_count
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.memory.accesses import Place, address
from tenloom.codegen.llvm.values import Value
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import IntImm, Ramp
from tenloom.ir.function import Function
from tenloom.ir.stmt import NEVER, For, Let, Store
from tenloom.ir.visit import expressions, loaded_buffers, statements
from tenloom.target import Target
from tenloom.target.machines import Cpu

_LONG_ROW = 1 << 14  # In elements.
_ALIGNMENT = 16  # The least that the instructions take, and what `malloc` gives.


def streamed_buffers(function: Function, target: Target) -> set[Buffer]:
    """The arguments that are never read."""
    read = loaded_buffers(*expressions(function.body))
    return set() if target.is_gpu else set(function.buffers) - read


def least_bytes(loop: For, machine: Cpu) -> int:
    """The size from which a loop's buffer is streamed."""
    given = loop.options.stream_min_bytes
    return machine.min_streamed or NEVER if given is None else given


def streamed_stores(loop: For, buffers: set[Buffer], machine: Cpu) -> list[Store]:
    """The stores with which an innermost loop fills long runs of those that may be large."""
    least = least_bytes(loop, machine)
    sizes = {
        x: poly(byte_count(x.buffer))
        for x in loop.body
        if isinstance(x, Store) and x.buffer in buffers
    }
    stores = [x for x, n in sizes.items() if least <= (NEVER - 1 if n.terms else n.constant)]
    if not 0 < len(stores) <= machine.write_buffers or any(
        isinstance(x, For) for x in statements(loop.body)
    ):
        return []
    # A place that is named inside the loop may be anywhere at each step.
    named = {stmt.var for stmt in loop.body if isinstance(stmt, Let)}
    is_regular = all(named.isdisjoint(index.free_vars) for x in stores for index in x.indices)
    return (
        stores if is_regular and all(_fills_runs(store, loop, machine) for store in stores) else []
    )


def _fills_runs(store: Store, loop: For, machine: Cpu) -> bool:
    match store.indices:
        case (Ramp(base, IntImm(_, 1), lanes),) if store.mask is None and not base.has_load:
            size, steps = lanes * store.buffer.dtype.itemsize, poly(loop.stop) - poly(loop.start)
            line = poly(base).linear_in(loop.var)
            is_dense = line is not None and not line[0].terms and line[0].constant == lanes
            is_long = bool(steps.terms) or steps.constant * size >= machine.min_streamed_run
            is_plain = store.buffer.dtype.lanes == 1 and not store.buffer.dtype.is_bool
            return is_dense and is_long and is_plain and size % _ALIGNMENT == 0
    return False


def can_stream(
    code: Builder, loop: For, first: Place, steps: Value, size: Value, row: Value
) -> Value:
    """Whether to stream `steps` vectors from `first` on, in a buffer of `size` bytes.

    A `row` that is not whole vectors ends in an ordinary store, to a line that is partly streamed.
    """
    machine = code.target.machine
    start = code.cast("ptrtoint", address(code, first.memory, first.dtype, first.offset), "i64")
    is_whole = code.compare("eq", code.op("and", row, first.lanes - 1), 0)
    tests = (
        code.compare("sge", size, least_bytes(loop, machine)),
        code.compare("eq", code.op("and", start, _ALIGNMENT - 1), 0),
        code.compare(
            "sge", steps, machine.min_streamed_run // (first.lanes * first.dtype.itemsize)
        ),
        code.op("or", is_whole, code.compare("sge", row, _LONG_ROW)),
    )
    return reduce(partial(code.op, "and"), tests)


def stream(code: Builder, place: Place, value: Value) -> None:
    pointer = address(code, place.memory, place.dtype, place.offset)
    code.write(f"store {value}, {pointer}, align {_ALIGNMENT}, !nontemporal !{{i32 1}}")
