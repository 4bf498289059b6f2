"""Scheduling and compiling one kernel of a graph."""

from __future__ import annotations

from dataclasses import replace
from itertools import takewhile

from tenloom.auto.scheduler import autoschedule
from tenloom.driver.build import build
from tenloom.errors import DefinitionError, TargetError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import LE, ONE, ZERO, Expr, IntImm, Var
from tenloom.ir.function import Function, Level
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Allocate, Check, For, LoopKind, Thread
from tenloom.ir.visit import statements
from tenloom.lowering.block_form import scheduled_function
from tenloom.relax.kernels.members import INDEX_BITS, TOO_LARGE, definition_of
from tenloom.runtime.module import Module
from tenloom.target import Target


def scheduled(kernel: Function, target: Target) -> Function:
    """`kernel` with the automatic schedule, unless it has a schedule or cannot be given one."""
    definition = definition_of(kernel)
    if definition is None:
        return _in_one_thread(kernel) if target.is_gpu else kernel
    schedule = autoschedule(list(definition.outputs), target)
    loops = scheduled_function(schedule, definition.args, kernel.name)
    attrs = {**kernel.without_attr(INDEX_BITS).attrs, **loops.attrs}
    result = replace(loops, attrs=attrs, is_private=kernel.is_private)
    return narrowed(result) if INDEX_BITS in kernel.attrs else result


def _in_one_thread(kernel: Function) -> Function:
    """Loops whose order matters, or may, can run on a GPU only as they are."""
    for stmt in statements(kernel.body):
        if isinstance(stmt, Launch) or (isinstance(stmt, For) and stmt.thread):
            return kernel
    if kernel.level is Level.LOWERED or kernel.attrs.get("tir.is_scheduled"):
        return kernel
    host = tuple(takewhile(lambda stmt: isinstance(stmt, Allocate | Check), kernel.body))
    block = For(Var("block"), ZERO, ONE, kernel.body[len(host) :], LoopKind.THREAD, Thread.BLOCK_X)
    return kernel.with_body((*host, block))


def compiled(kernel: Function, target: Target) -> Module:
    return build(scheduled(kernel, target), target=target)


def schedule_for_gpu(kernel: Function) -> Function:
    target = Target.current()
    if target is None or not target.is_gpu:
        what = f"DefaultGPUSchedule needs a GPU as the current target, but that is {target}"
        raise TargetError(diagnosis(what, "Run it inside 'with tl.target.Target(\"cuda\"):'."))
    return scheduled(kernel, target)


def narrowed(kernel: Function) -> Function:
    """`kernel`, behind checks that each array has fewer than 2**31 elements.

    Lowering then uses 32-bit indices in each launch where those bounds prove it safe.
    """
    if kernel.attrs.get(INDEX_BITS) == 32:
        return kernel
    scratch = [stmt.buffer for stmt in kernel.body if isinstance(stmt, Allocate)]
    known = {*kernel.sizes, *(x for x in kernel.params if not isinstance(x, Buffer))}
    limited: dict[Expr, str] = {}
    for buffer in (*kernel.buffers, *scratch):
        limited |= {x: f"an extent of '{buffer.name}'" for x in buffer.shape if x not in limited}
        limited.setdefault(buffer.size, f"the number of elements in '{buffer.name}'")
    checks = []
    for count, role in limited.items():
        what = f"'{kernel.name}' {TOO_LARGE} {role}"
        if isinstance(count, IntImm) and not INT32.holds(count.value):
            advice = "Leave out ForceNarrowIndexToInt32: no target needs it."
            raise DefinitionError(diagnosis(f"{what}: {count.value}", advice))
        if count.free_vars and count.free_vars <= known:
            checks.append(Check(LE(count, IntImm(INDEX, INT32.limits[1])), (f"{what}: ", count)))
    return replace(kernel, body=(*checks, *kernel.body), attrs={**kernel.attrs, INDEX_BITS: 32})
