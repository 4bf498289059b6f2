"""The kinds of node that schedules are saved as. docs/saving.md lists them.

A schedule is saved as the primitives that made it, so a loaded one has passed the same checks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tenloom.ir.dtype import DType
from tenloom.ir.expr import Expr, Var
from tenloom.ir.index import as_index
from tenloom.ir.saving.forms import ANY, COUNT, FLAG, TEXT, many, node, optional, pairs, require
from tenloom.ir.saving.kinds import Field, Role, register
from tenloom.ir.saving.nodes import EXPR, NAME, THREAD, TYPE
from tenloom.ir.stmt import Thread
from tenloom.schedule.history import PRIMITIVES, OverAxes, Part, Step, replay
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import ThreadAxis, ThreadVar
from tenloom.tensor.axis import as_size
from tenloom.tensor.graph import operations
from tenloom.tensor.tensor import Operation


@dataclass(frozen=True)
class _StageOp:
    """An operation that a primitive made: the stage's `op` if it `is_current`, or its first."""

    stage: Stage
    is_current: bool


@dataclass(frozen=True)
class _StageAxis:
    """An axis that a primitive made."""

    stage: Stage
    number: int


def defined_ops(schedule: Schedule) -> list[Operation]:
    """The operations that had stages before any primitive was applied."""
    ops = operations(schedule.outputs)
    return [stage.origin_op for stage in schedule.created[: len(ops)]]


def _made_by(schedule: Schedule) -> Iterator[tuple[Any, Any]]:
    ops = set(defined_ops(schedule))
    axes = {axis for op in ops for axis in op.root_axes}
    for stage in schedule.created:
        for op in {stage.origin_op, stage.op} - ops:
            yield op, _StageOp(stage, op is not stage.origin_op)
        for number, axis in enumerate(stage.all_iter_vars):
            if axis not in axes:
                yield axis, _StageAxis(stage, number)


def remade(
    outputs: Sequence[Operation], ops: Sequence[Operation], steps: Sequence[Step]
) -> Schedule:
    """The schedule that `steps` make, given the `defined_ops` by which they number its stages."""
    schedule = create_schedule(outputs)
    stages = [schedule[op] for op in ops]
    is_complete = len(set(stages)) == len(stages) == len(schedule.created)
    require(is_complete, "it must list each operation that its outputs need, once")
    # The file's order numbers the stages, whatever order a later tenloom makes them in.
    schedule.created = stages
    for index, stage in enumerate(stages):
        stage.index = index
    replay(schedule, steps)
    return schedule


def _check_step(step: Step) -> None:
    is_known = (step.primitive, step.stage is not None) in PRIMITIVES
    require(is_known, f"{step.primitive!r} is no primitive that this tenloom knows")
    for arg in (*step.args, *step.options.values()):
        for item in arg if isinstance(arg, tuple) else [arg]:
            require(not isinstance(item, list | tuple | dict), "its arguments are nested too deep")


def _thread_variable(name: str, dtype: DType, thread: Thread) -> ThreadVar:
    var = ThreadVar(name, dtype)
    var.thread = thread
    return var


def _thread_axis(var: ThreadVar, extent: Expr | None) -> ThreadAxis:
    size = None if extent is None else as_index(as_size(extent, "a thread axis's extent"))
    axis = ThreadAxis(var.thread, var.name, size)
    axis.var = var
    return axis


register(
    "thread_variable",
    ThreadVar,
    NAME,
    TYPE,
    Field("thread", THREAD),
    make=_thread_variable,
    has_identity=True,
)
register(
    "thread_axis",
    ThreadAxis,
    Field("variable", node(ThreadVar), "var"),
    Field("extent", optional(EXPR), lambda axis: axis.dom and axis.dom.extent),
    make=_thread_axis,
    has_identity=True,
)
register(
    "part",
    Part,
    Field("stage", COUNT),
    Field("output", optional(COUNT)),
    Field("axis", optional(COUNT)),
)
register(
    "over_axes",
    OverAxes,
    Field("value", EXPR),
    Field("variables", many(node(Var)), role=Role.BINDS),
    Field("axes", many(node(Part))),
)
register(
    "step",
    Step,
    Field("primitive", TEXT),
    Field("stage", optional(COUNT)),
    Field("arguments", many(ANY), "args"),
    Field("options", pairs(TEXT, ANY)),
    check=_check_step,
)
register(
    "schedule",
    Schedule,
    Field("outputs", many(node(Operation))),
    Field("operations", many(node(Operation)), defined_ops),
    Field("steps", many(node(Step)), "history"),
    make=remade,
    has_identity=True,
    stand_ins=_made_by,
)
register(
    "stage",
    Stage,
    Field("schedule", node(Schedule)),
    Field("number", COUNT, "index"),
    make=lambda schedule, number: schedule.created[number],
)
register(
    "stage_operation",
    _StageOp,
    Field("stage", node(Stage)),
    Field("current", FLAG, "is_current"),
    make=lambda stage, is_current: stage.op if is_current else stage.origin_op,
)
register(
    "stage_axis",
    _StageAxis,
    Field("stage", node(Stage)),
    Field("number", COUNT),
    make=lambda stage, number: stage.all_iter_vars[number],
)
