"""Index narrowing's precondition: checks that each array has fewer than 2**31 elements.

    def f(A: Buffer[n, m]): ...    ->    def f(A: Buffer[n, m]):
                                             assert n < 2**31 and m < 2**31 and n * m < 2**31

Lowering then uses 32-bit indices in each launch where those bounds prove it safe.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import dropwhile

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import LE, Expr, IntImm
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Check

INDEX_BITS = "tir.index_bits"  # The attribute of a function that keeps these limits when scheduled.

_LIMIT = IntImm(INDEX, INT32.limits[1])


def with_size_limits(function: Function) -> Function:
    if function.attrs.get(INDEX_BITS) == 32:
        return function
    known = {*function.sizes, *(x for x in function.params if not isinstance(x, Buffer))}
    checks = []
    for count, role in _limited(function).items():
        what = f"'{function.name}' has 32-bit indices, which cannot hold {role}"
        if isinstance(count, IntImm) and not INT32.holds(count.value):
            advice = "Leave out ForceNarrowIndexToInt32: no target needs it."
            raise DefinitionError(diagnosis(f"{what}: {count.value}", advice))
        if count.free_vars and count.free_vars <= known:
            checks.append(Check(LE(count, _LIMIT), (f"{what}: ", count)))
    return replace(function, body=(*checks, *function.body)).with_attr(INDEX_BITS, 32)


def without_size_limits(function: Function) -> Function:
    """Whatever schedules the function puts them back."""
    if INDEX_BITS not in function.attrs:
        return function
    limits = {LE(count, _LIMIT) for count in _limited(function)}
    body = dropwhile(lambda x: isinstance(x, Check) and x.condition in limits, function.body)
    return replace(function, body=tuple(body))


def _limited(function: Function) -> dict[Expr, str]:
    """Each count that must fit, and what it counts."""
    scratch = [stmt.buffer for stmt in function.body if isinstance(stmt, Allocate)]
    limited: dict[Expr, str] = {}
    for buffer in (*function.buffers, *scratch):
        limited |= {x: f"an extent of '{buffer.name}'" for x in buffer.shape if x not in limited}
        limited.setdefault(buffer.size, f"the number of elements in '{buffer.name}'")
    return limited
