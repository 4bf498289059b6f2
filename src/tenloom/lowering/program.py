"""From a schedule and its arguments to a function of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.emit.layouts import relaid
from tenloom.lowering.emit.statements import program_body
from tenloom.lowering.interface import Interface
from tenloom.passes.memory.accesses import used_from_outside
from tenloom.passes.normalize.gather_imports import gather_imports
from tenloom.schedule.schedule import Schedule, create_schedule


def loop_function(schedule: Schedule, args: Sequence[Any], name: str) -> Function:
    interface = Interface(schedule, args)
    body = (*interface.checks, *program_body(Bounds(schedule, interface)))
    if interface.repeated:
        body += program_body(Bounds(create_schedule(interface.repeated), interface))
    given = {buffer: schedule[t].layout for t, buffer in interface.buffers.items() if t in schedule}
    body, new = relaid(body, {buffer: x for buffer, x in given.items() if x}, interface.facts)
    params = tuple(new.get(x, x) if isinstance(x, Buffer) else x for x in interface.params)
    imports = (x for stage in schedule.created for x in stage.imports)
    return gather_imports(Function(name, params, (*imports, *body)))


def missing_arguments(function: Function) -> list[Buffer | Var]:
    """The inputs and variables that the function uses and is not given."""
    buffers, variables = used_from_outside(function.body)
    used: list[Buffer | Var] = [*buffers, *variables]
    missing = set(used).difference(function.params, function.sizes)
    return sorted(missing, key=lambda thing: thing.name)


def require_arguments(function: Function) -> None:
    if missing := missing_arguments(function):
        names = ", ".join(f"'{thing.name}'" for thing in missing)
        raise ArgumentError(
            diagnosis(
                f"the kernel uses {names}, which its arguments do not give",
                "List every input tensor, and every variable that is not in the shape of one.",
            )
        )
