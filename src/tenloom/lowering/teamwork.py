"""What thread bindings mean for a stage: whose memory it is in, and where threads must meet."""

from __future__ import annotations

from collections import defaultdict

from tenloom.ir.expr import Var
from tenloom.ir.stmt import Thread
from tenloom.lowering.frames import Frame
from tenloom.schedule.loops import refusal, surviving
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.tensor.axis import AxisKind, IterVar


def crossing(stage: Stage) -> list[IterVar]:
    """The reduction loops that are bound to threads."""
    return [leaf for leaf in bindings(stage) if leaf.kind is AxisKind.REDUCTION]


def loop_order(stage: Stage) -> list[IterVar]:
    """The loops, outermost first. A reduction across threads does one element at a time."""
    across = dict.fromkeys(crossing(stage))
    if not across:
        return stage.leaf_iter_vars
    return sorted(
        stage.leaf_iter_vars, key=lambda x: (x.kind is AxisKind.REDUCTION, x not in across)
    )


class Teamwork:
    """A stage is shared if the threads of a block compute it together, each for all the others."""

    def __init__(self, schedule: Schedule) -> None:
        stages = [stage for stage in schedule.stages if not stage.is_inlined]
        self._around: dict[Stage, set[Thread]] = defaultdict(set)
        self._meetings: dict[Stage, list[IterVar]] = defaultdict(list)
        for stage in reversed(stages):
            if place := _place(stage):
                host, leaf = place
                order, bound = loop_order(host), bindings(host)
                outer = order[: order.index(leaf) + 1]
                self._around[stage] = self._around[host] | {
                    bound[x].thread for x in outer if x in bound
                }
                self._refuse_nested_blocks(stage)
        for stage in stages:
            self._meetings[stage] += crossing(stage)
            has_threads = any(x.thread.is_in_block for x in bindings(stage).values())
            if (place := _place(stage)) and (
                self.is_shared(stage) or has_threads or self._meetings[stage]
            ):
                self._meetings[place[0]].append(place[1])

    def is_in_kernel(self, stage: Stage) -> bool:
        return bool(self._around[stage] - {Thread.VIRTUAL})

    def is_shared(self, stage: Stage) -> bool:
        if not self.is_in_kernel(stage):
            return False
        bound = bindings(stage)
        if any(x.kind is AxisKind.SPATIAL and bound[x].thread.is_in_block for x in bound):
            return True  # No thread would have all of it, whatever the scope says.
        if stage.scope in ("", "global"):
            return not any(thread.is_in_block for thread in self._around[stage])
        return stage.scope.startswith(("shared", "warp"))

    def scope(self, stage: Stage) -> str:
        """The memory that holds the stage's tensors."""
        if not self.is_in_kernel(stage):
            is_a_kernel = any(x.thread is not Thread.VIRTUAL for x in bindings(stage).values())
            return "global" if is_a_kernel or not stage.scope else stage.scope
        if self.is_shared(stage):
            return stage.scope if stage.scope.startswith("shared") else "shared"
        return "local" if stage.scope in ("", "global") else stage.scope

    def relaxed(self, stage: Stage, site: Frame) -> frozenset[Var]:
        """The threads around `site` that the stage's region must serve all at once."""
        own = {axis.thread for axis in bindings(stage).values()} - {Thread.VIRTUAL}
        threads = site.threads
        return frozenset(x for x in threads if self.is_shared(stage) or threads[x] in own)

    def idle(self, stage: Stage, site: Frame) -> list[Var]:
        """The threads around `site` of which only the first has any part in a shared stage."""
        own = {axis.thread for axis in bindings(stage).values()}
        threads = site.threads if self.is_shared(stage) else {}
        return [var for var, thread in threads.items() if thread.is_in_block and thread not in own]

    def meeting(self, stage: Stage) -> int | None:
        """The depth of the innermost loop that every thread must enter, to work with the others."""
        depths = {leaf: depth for depth, leaf in enumerate(loop_order(stage))}
        return max((depths[leaf] for leaf in self._meetings[stage]), default=None)

    def _refuse_nested_blocks(self, stage: Stage) -> None:
        for leaf, axis in bindings(stage).items():
            if axis.thread.is_block and self.is_in_kernel(stage):
                raise refusal(
                    stage,
                    "bind",
                    leaf,
                    "It is computed inside a kernel, whose blocks cannot wait for each other.",
                    f"Bind it to threadIdx and not {axis.thread_tag}, or compute it at the root.",
                    line=stage.marks[leaf].line,
                )


def _place(stage: Stage) -> tuple[Stage, IterVar] | None:
    at = stage.attachment
    leaf = surviving(at.host, at.axis) if at else None
    return (at.host, leaf) if at and leaf else None
