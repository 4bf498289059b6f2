"""GPU thread axes, and which loops may be bound to them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import ZERO, Expr
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.ranges import Interval, Range
from tenloom.ir.stmt import Thread
from tenloom.schedule.loops import position_of, refusal, require_independent
from tenloom.tensor.axis import AxisKind, AxisVar, IterVar, as_size, axis_vars
from tenloom.tensor.update import UpdateOp

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage


class ThreadVar(AxisVar):
    """A thread's own number along `thread`, for use in a store predicate."""

    __slots__ = ("thread",)

    thread: Thread


class ThreadAxis(IterVar):
    """What a loop can be bound to. If it has a `dom`, the launch has that extent."""

    __slots__ = ("thread",)

    def __init__(self, thread: Thread, name: str, extent: Expr | None) -> None:
        super().__init__(name, AxisKind.SPATIAL, None if extent is None else Interval(ZERO, extent))
        self.var = var = ThreadVar(name, self.var.dtype)
        self.thread = var.thread = thread

    @property
    def thread_tag(self) -> str:
        return self.thread.value


def thread_axis(dom: Any = None, tag: str = "", name: str = "") -> ThreadAxis:
    """An axis for `bind`: "blockIdx.x" to "blockIdx.z", "threadIdx.x" to "threadIdx.z", "vthread".

    The tag may come first. `dom`, a pair `(0, extent)`, fixes how many there are.
    """
    if isinstance(dom, str):
        dom, tag = None, dom
    threads = {thread.value: thread for thread in Thread} | {"cthread": Thread.VIRTUAL}
    thread = threads.get("vthread" if str(tag).startswith("vthread") else str(tag))
    if thread is None:
        tags = ", ".join(thread.value for thread in Thread)
        raise ScheduleError(diagnosis(f"unknown thread axis {tag!r}", f"Use one of: {tags}."))
    ends = list(dom) if isinstance(dom, tuple | list | Range) else [0, dom]
    if len(ends) != 2 or as_index(ends[0]) is not ZERO:
        raise ScheduleError(diagnosis(f"the range of {tag} must be (0, extent), but is {dom!r}"))
    extent = None if dom is None else as_index(as_size(ends[1], f"the extent of {tag}"))
    return ThreadAxis(thread, str(name or tag), extent)


def bindings(stage: Stage) -> dict[IterVar, ThreadAxis]:
    """The stage's loops that are bound, outermost first."""
    marks = ((leaf, stage.marks.get(leaf)) for leaf in stage.leaf_iter_vars)
    return {leaf: mark.thread for leaf, mark in marks if mark and mark.thread}


def require_bindable(stage: Stage, axis: IterVar, to: object) -> None:
    position_of(stage, axis, "bind")
    if not isinstance(to, ThreadAxis):
        why = f'{to!r} is no thread axis. Make one with te.thread_axis("threadIdx.x").'
        raise refusal(stage, "bind", axis, why)
    if axis.kind is AxisKind.SCAN or isinstance(stage.op, UpdateOp):
        require_independent(stage, axis, "bind")
    if axis.kind is AxisKind.REDUCTION and not to.thread.is_in_block:
        raise refusal(
            stage,
            "bind",
            axis,
            f"It is a reduction axis, and results cannot be combined along {to.thread_tag}.",
            "Bind it to a threadIdx axis, or use s.rfactor on it first.",
        )
    for other, taken in bindings(stage).items():
        if other is not axis and taken.thread is to.thread and to.thread is not Thread.VIRTUAL:
            why = f"'{other}' is already bound to {to.thread_tag}. Fuse them, or use another axis."
            raise refusal(stage, "bind", axis, why)


def require_unbound(stage: Stage, axis: IterVar, action: str) -> None:
    if bound := bindings(stage).get(axis):
        why = f"It is bound to {bound.thread_tag}. Bind a loop after it has its final shape."
        raise refusal(stage, action, axis, why)


def as_predicate(stage: Stage, predicate: Any) -> Expr:
    condition = widen_comparisons(ops.as_condition(predicate))
    own = {axis.var for axis in stage.all_iter_vars}
    strangers = [x for x in axis_vars([condition]) if x not in own and not isinstance(x, ThreadVar)]
    if condition.has_load or strangers:
        raise ScheduleError(
            diagnosis(
                f"cannot use '{condition}' as the store predicate of '{stage.name}'",
                "It may use thread axes, the stage's own axes and sizes, and may read no tensor.",
            )
        )
    return condition
