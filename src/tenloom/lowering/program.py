"""From a schedule and its arguments to a function of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function, Level
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.emit.statements import Directives, program_body
from tenloom.lowering.interface import Interface
from tenloom.passes.memory.accesses import used_from_outside
from tenloom.passes.memory.layouts import Relayout
from tenloom.schedule.schedule import Schedule, create_schedule


def build_loops(schedule: Schedule, args: Sequence[Any], name: str) -> tuple[Function, Directives]:
    """The loops of a schedule, and what it asks passes to do to them."""
    if not isinstance(schedule, Schedule):
        what = f"cannot lower a {type(schedule).__name__}"
        raise ArgumentError(diagnosis(what, "Make a schedule with te.create_schedule."))
    interface, directives = Interface(schedule, args), Directives()
    for tensor, buffer in interface.buffers.items():
        if tensor in schedule and (layout := schedule[tensor].layout):
            directives.layouts[buffer] = Relayout(buffer, layout, interface.facts)
    body = (*interface.checks, *program_body(Bounds(schedule, interface), directives))
    if interface.repeated:
        body += program_body(Bounds(create_schedule(interface.repeated), interface), directives)
    imports = (x for stage in schedule.created for x in stage.imports)
    return Function(str(name), interface.params, (*imports, *body), level=Level.WRITTEN), directives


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
