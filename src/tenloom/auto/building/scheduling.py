"""Giving a module's function its schedule."""

from __future__ import annotations

from contextlib import AbstractContextManager
from itertools import takewhile

from tenloom.auto.building.packing import CONSTANTS, Packing
from tenloom.auto.choices import Choices
from tenloom.auto.device.report import PLACEMENTS
from tenloom.auto.scheduler import scheduled
from tenloom.auto.typical_sizes import TYPICAL_SIZES, planning_for, sizes_of
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.expr import ONE, ZERO, Var
from tenloom.ir.function import Function, Level
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Allocate, Check, For, LoopKind, Thread
from tenloom.ir.visit import statements
from tenloom.lowering.defined_function import SCHEDULED, DefinedFunction, with_definition
from tenloom.lowering.pipeline import loop_function
from tenloom.lowering.size_limits import INDEX_BITS, with_size_limits
from tenloom.passes.gpu.default_threads import bind_default_threads
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor


def scheduled_function(
    function: Function, target: Target, tuned: Schedule | None = None
) -> tuple[Function, dict[int, Packing]]:
    """The loops of a definition's `tuned` or automatic schedule. Other loops stay as they are.

    With them comes the packing of each constant input that has one, by its place among the inputs.
    """
    if not isinstance(function, DefinedFunction):
        return _in_one_thread(function) if target.is_gpu else function, {}
    definition = function.definition
    constants, choices = constants_of(function), Choices()
    with as_planned(function):
        schedule = tuned or scheduled(list(definition.outputs), target, choices, constants.keys())
    layouts = {n: schedule[x].layout for x, n in constants.items() if x in schedule}
    attrs = {**function.without_attr(INDEX_BITS).attrs, SCHEDULED: True}
    if choices.placements:
        attrs[PLACEMENTS] = [text for placement in choices.placements for text in placement]
    loops = loop_function(schedule, list(definition.args), function.name)
    loops = bind_default_threads(loops) if target.is_gpu else loops
    loops = loops.relabelled(attrs=attrs, is_private=function.is_private)
    packings = {n: Packing.of(layout) for n, layout in layouts.items() if layout}
    return with_size_limits(loops) if INDEX_BITS in function.attrs else loops, packings


def constants_of(function: DefinedFunction) -> dict[Tensor, int]:
    """The inputs that may be packed, with their places."""
    return {function.definition.inputs[n]: n for n in function.attrs.get(CONSTANTS, ())}


def as_planned(function: DefinedFunction) -> AbstractContextManager[None]:
    """Within this, the rules expect the function's typical sizes."""
    sizes = sizes_of(function.definition)
    return planning_for(dict(zip(sizes, function.attrs.get(TYPICAL_SIZES, ()), strict=False)))


def schedule_for_gpu(function: Function) -> Function:
    target = Target.current()
    if target is None or not target.is_gpu:
        what = f"DefaultGPUSchedule needs a GPU as the current target, but that is {target}"
        raise TargetError(diagnosis(what, "Run it inside 'with tl.target.Target(\"cuda\"):'."))
    return scheduled_function(with_definition(function), target)[0]


def _in_one_thread(function: Function) -> Function:
    """Loops whose order matters, or may, can run on a GPU only as they are."""
    for stmt in statements(function.body):
        if isinstance(stmt, Launch) or (isinstance(stmt, For) and stmt.thread):
            return function
    if function.level is Level.LOWERED or function.attrs.get(SCHEDULED):
        return function
    host = tuple(takewhile(lambda stmt: isinstance(stmt, Allocate | Check), function.body))
    body = function.body[len(host) :]
    block = For(Var("block"), ZERO, ONE, body, LoopKind.THREAD, Thread.BLOCK_X)
    return function.with_body((*host, block))
