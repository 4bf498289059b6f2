"""The record of a schedule's primitives, from which it can be made again."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Operation, Tensor

if TYPE_CHECKING:
    from tenloom.schedule.schedule import Schedule

Method = TypeVar("Method", bound=Callable[..., Any])

PRIMITIVES: set[tuple[str, bool]] = set()  # Each name, and whether it is a stage's.


@dataclass(frozen=True)
class Part:
    """A stage, by order of creation; or one of its outputs; or one of its loops at that time."""

    stage: int
    output: int | None = None
    leaf: int | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """One call, on a stage or on the schedule, with a `Part` in place of each piece of it."""

    primitive: str
    stage: int | None
    args: tuple[Any, ...]


def primitive(method: Method) -> Method:
    """Record each successful call of a method of `Stage` or `Schedule`."""
    signature = inspect.signature(method)
    on_stage = method.__qualname__.startswith("Stage.")
    PRIMITIVES.add((method.__name__, on_stage))

    @functools.wraps(method)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> Any:
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()
        schedule: Schedule = self.schedule if on_stage else self
        # An axis belongs to the stage last named, and reduction axes may be shared between stages.
        owner, described = self.index if on_stage else None, []
        for arg in bound.args[1:]:
            described.append(_described(arg, schedule, owner))
            if isinstance(described[-1], Part) and not (on_stage and isinstance(arg, Tensor)):
                owner = described[-1].stage
        result = method(self, *args, **kwargs)
        step = Step(method.__name__, self.index if on_stage else None, tuple(described))
        schedule.history.append(step)
        return result

    return cast(Method, recorded)


def _described(arg: Any, schedule: Schedule, owner: int | None) -> Any:
    from tenloom.schedule.stage import Stage

    if isinstance(arg, list | tuple):
        return tuple(_described(item, schedule, owner) for item in arg)
    if isinstance(arg, IterVar) and owner is not None:
        leaves = schedule.created[owner].leaf_iter_vars
        return next((Part(owner, leaf=n) for n, leaf in enumerate(leaves) if leaf is arg), arg)
    if isinstance(arg, Tensor):
        return Part(schedule[arg].index, output=arg.value_index)
    if isinstance(arg, Operation | Stage):
        return Part(schedule[arg].index)
    return arg


def replay(schedule: Schedule, steps: Sequence[Step]) -> None:
    """Apply recorded steps to a new schedule of the same outputs."""

    def resolved(arg: Any) -> Any:
        if isinstance(arg, tuple):
            return [resolved(item) for item in arg]
        if not isinstance(arg, Part):
            return arg
        stage = schedule.created[arg.stage]
        if arg.leaf is not None:
            return stage.leaf_iter_vars[arg.leaf]
        return stage if arg.output is None else stage.origin_op.output(arg.output)

    for step in steps:
        receiver = schedule if step.stage is None else schedule.created[step.stage]
        getattr(receiver, step.primitive)(*map(resolved, step.args))
