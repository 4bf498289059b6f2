"""The record of a schedule's primitives, from which it can be made again."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tenloom.ir.expr import Expr, Var
from tenloom.ir.operand import Equality
from tenloom.ir.visit import substitute
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Operation, Tensor

if TYPE_CHECKING:
    from tenloom.schedule.schedule import Schedule
    from tenloom.schedule.stage import Stage

Method = TypeVar("Method", bound=Callable[..., Any])

# By name, and by whether it is a stage's. Saved files use these names and the order of parameters.
PRIMITIVES: dict[tuple[str, bool], Callable[..., Any]] = {}


@dataclass(frozen=True)
class Part:
    """A stage, by order of creation; or one of its outputs; or one of its axes at that time."""

    stage: int
    output: int | None = None
    axis: int | None = None  # A position in `all_iter_vars`.


@dataclass(frozen=True, eq=False)
class OverAxes:
    """An expression whose `variables` are those of a stage's `axes`."""

    value: Expr
    variables: tuple[Var, ...]
    axes: tuple[Part, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """One call, on a stage or on the schedule, with a `Part` in place of each piece of it."""

    primitive: str
    stage: int | None
    args: tuple[Any, ...]
    options: dict[str, Any]


def primitive(method: Method) -> Method:
    """Record each successful call of a method of `Stage` or `Schedule`."""
    signature = inspect.signature(method)
    on_stage = method.__qualname__.startswith("Stage.")
    name = method.__name__.removeprefix("_")

    @functools.wraps(method)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        schedule: Schedule = self.schedule if on_stage else self
        values = *bound.args, *bound.kwargs.values()
        named = [schedule[x] for x in values if _has_stage(x, schedule)]
        step = Step(
            name,
            self.index if on_stage else None,
            tuple(_described(arg, schedule, named) for arg in bound.args[1:]),
            {key: _described(arg, schedule, named) for key, arg in bound.kwargs.items()},
        )
        count = len(schedule.history)
        result = method(self, *args, **kwargs)
        # The primitives that this one called in turn will be called again by it.
        schedule.history[count:] = [step]
        return result

    PRIMITIVES[name, on_stage] = recorded
    return cast(Method, recorded)


def _has_stage(arg: Any, schedule: Schedule) -> bool:
    from tenloom.schedule.stage import Stage

    if isinstance(arg, Stage):
        return arg.schedule is schedule
    return isinstance(arg, Tensor | Operation) and arg in schedule


def _described(arg: Any, schedule: Schedule, named: list[Stage]) -> Any:
    """`arg` in parts. An axis is looked for in the stages that the call has `named`."""
    if isinstance(arg, list | tuple):
        return tuple(_described(item, schedule, named) for item in arg)
    if isinstance(arg, IterVar):
        for stage in named:
            for number, axis in enumerate(stage.all_iter_vars):
                if axis is arg:
                    return Part(stage.index, axis=number)
    if isinstance(arg, Equality):
        arg = arg.as_expr()
    if isinstance(arg, Expr):
        used = {x.var: x for stage in named for x in stage.all_iter_vars if x.var in arg.free_vars}
        parts = _described(list(used.values()), schedule, named)
        return OverAxes(arg, tuple(used), parts) if used else arg
    if _has_stage(arg, schedule):
        return Part(schedule[arg].index, arg.value_index if isinstance(arg, Tensor) else None)
    return arg


def resolved(schedule: Schedule, arg: Any) -> Any:
    """What a step's argument stands for in the schedule, as that now is."""
    if isinstance(arg, tuple):
        return [resolved(schedule, item) for item in arg]
    if isinstance(arg, OverAxes):
        own = [axis.var for axis in resolved(schedule, arg.axes)]
        return substitute(arg.value, dict(zip(arg.variables, own, strict=True)))
    if not isinstance(arg, Part):
        return arg
    stage = schedule.created[arg.stage]
    if arg.axis is not None:
        return stage.all_iter_vars[arg.axis]
    return stage if arg.output is None else stage.origin_op.output(arg.output)


def take_step(schedule: Schedule, step: Step) -> Any:
    """Make a recorded call again, and return what it does."""
    receiver = schedule if step.stage is None else schedule.created[step.stage]
    options = {key: resolved(schedule, arg) for key, arg in step.options.items()}
    apply = PRIMITIVES[step.primitive, step.stage is not None]
    return apply(receiver, *resolved(schedule, step.args), **options)


def replay(schedule: Schedule, steps: Sequence[Step]) -> None:
    """Apply recorded steps to a new schedule of the same outputs."""
    for step in steps:
        take_step(schedule, step)
