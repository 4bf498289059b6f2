"""From a schedule and its arguments to a function of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.blocks import NamedBlock
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.gpu import Launch
from tenloom.ir.stmt import Allocate, For, Let, Place
from tenloom.ir.visit import expressions, loaded_buffers, statements
from tenloom.lowering.bounds import Bounds
from tenloom.lowering.interface import Interface
from tenloom.lowering.layouts import relaid
from tenloom.lowering.statements import program_body
from tenloom.passes.gather_imports import gather_imports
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
    stmts = list(statements(function.body))
    scratch = [stmt.buffer for stmt in stmts if isinstance(stmt, Allocate | Place)]
    exprs = expressions(function.body) + [extent for b in scratch for extent in b.shape]
    used = loaded_buffers(*exprs) | {var for expr in exprs for var in expr.free_vars}
    bound = [stmt.var for stmt in stmts if isinstance(stmt, For | Let)]
    bound += [axis.var for stmt in stmts if isinstance(stmt, Launch) for axis in stmt.axes]
    bound += [axis.var for stmt in stmts if isinstance(stmt, NamedBlock) for axis in stmt.axes]
    missing = used.difference(function.params, function.sizes, scratch, bound)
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
