"""Thread and storage scopes: whose memory a stage is in, and where threads must meet."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from tenloom.arith.poly import poly
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir.expr import EQ, ZERO, Expr, Var
from tenloom.ir.gpu import is_hardware
from tenloom.ir.index import as_index
from tenloom.ir.stmt import For, Thread
from tenloom.ir.visit import statements
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.tile import tile_refusal
from tenloom.schedule.directives import Attachment
from tenloom.schedule.loops import refusal, surviving
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.schedule.threads import bindings
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.extern import ExternOp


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


def holding_loop(at: Attachment) -> IterVar | None:
    """The loop that an attached stage runs in, if that is still there.

    It stays inside every loop that the schedule put it inside, whatever `loop_order` moves.
    """
    if (leaf := surviving(at.host, at.axis)) is None:
        return None
    written = at.host.leaf_iter_vars
    around = set(written[: written.index(leaf) + 1])
    return next(x for x in reversed(loop_order(at.host)) if x in around)


class ThreadScopes:
    """A stage is shared if the threads of a block compute it together, each for all the others."""

    def __init__(self, schedule: Schedule, scans: Mapping[Stage, Stage]) -> None:
        """`scans` has, for each stage that runs in the steps of a scan, that scan."""
        stages = [stage for stage in schedule.stages if not stage.is_inlined]
        self.has_kernels = any(map(_launches, stages))
        self.has_fragments = any(stage.fragment for stage in stages)
        self._around: dict[Stage, set[Thread]] = defaultdict(set)
        self._meetings: dict[Stage, list[IterVar]] = defaultdict(list)
        for stage in reversed(stages):
            if place := _place(stage, scans):
                host, leaf = place
                order, bound = loop_order(host), bindings(host)
                outer = order[: order.index(leaf) + 1]
                self._around[stage] = self._around[host] | {
                    bound[x].thread for x in outer if x in bound
                }
                self._refuse_nested_blocks(stage)
        for stage in stages:
            if stage.fragment:
                self._require_whole_warps(stage)
            self._meetings[stage] += crossing(stage)
            has_threads = any(x.thread.is_in_block for x in bindings(stage).values())
            if (place := _place(stage, scans)) and (
                self.is_shared(stage) or has_threads or self._meetings[stage]
            ):
                self._meetings[place[0]].append(place[1])

    def is_in_kernel(self, stage: Stage) -> bool:
        return bool(self._around[stage] - {Thread.VIRTUAL})

    def is_shared(self, stage: Stage) -> bool:
        if not self.is_in_kernel(stage) or stage.fragment:
            return False
        bound = bindings(stage)
        if any(x.kind is AxisKind.SPATIAL and bound[x].thread.is_in_block for x in bound):
            return True  # No thread would have all of it, whatever the scope says.
        if stage.scope in ("", "global"):
            return not any(thread.is_in_block for thread in self._around[stage])
        return stage.scope.startswith(("shared", "warp"))

    def is_private(self, stage: Stage) -> bool:
        """Whether each thread has a copy of its own."""
        return self.is_in_kernel(stage) and not self.is_shared(stage)

    def tile_multiples(self, stage: Stage) -> dict[int, int]:
        """What a thread's or a warp's own tile is rounded up to, by dimension."""
        steps = stage.tensorized.intrin.op.shape if stage.tensorized and stage.fragment else ()
        last = range(len(stage.op.axis) - len(steps), len(stage.op.axis))
        own = {
            n: poly(as_index(step)).constant for n, step in zip(last, steps, strict=True) if n >= 0
        }
        return own | stage.roundings if self.is_private(stage) else {}

    def scope(self, stage: Stage) -> str:
        """The memory that holds the stage's tensors."""
        if not self.is_in_kernel(stage):
            return "global" if _launches(stage) or not stage.scope else stage.scope
        if self.is_shared(stage):
            return stage.scope if stage.scope.startswith("shared") else "shared"
        return "local" if stage.scope in ("", "global") else stage.scope

    def relaxed(self, stage: Stage, site: Frame) -> frozenset[Var]:
        """The threads around `site` that the stage's region must serve all at once."""
        own = {axis.thread for axis in bindings(stage).values()} - {Thread.VIRTUAL}
        threads = site.threads
        return frozenset(x for x in threads if self.is_shared(stage) or threads[x] in own)

    def working(self, stage: Stage, site: Frame) -> list[Expr]:
        """Along each axis around `site` that a shared stage does not bind, only the first works."""
        own = {axis.thread for axis in bindings(stage).values()}
        threads = site.threads if self.is_shared(stage) else {}
        return [EQ(var, ZERO) for var, x in threads.items() if x.is_in_block and x not in own]

    def meeting(self, stage: Stage) -> int | None:
        """The depth of the innermost loop that every thread must enter, to work with the others."""
        depths = {leaf: depth for depth, leaf in enumerate(loop_order(stage))}
        return max((depths[leaf] for leaf in self._meetings[stage]), default=None)

    def _require_whole_warps(self, stage: Stage) -> None:
        if not self.is_in_kernel(stage) or Thread.X in self._around[stage] or bindings(stage):
            raise tile_refusal(
                stage,
                "A warp runs this intrinsic, and its lanes are the 32 threads along threadIdx.x.",
                "Bind none of the stage's loops, and compute it inside its reader's kernel, at a",
                "loop outside the one that is bound to threadIdx.x.",
            )

    def _refuse_nested_blocks(self, stage: Stage) -> None:
        if isinstance(stage.op, ExternOp) and _launches(stage) and self.is_in_kernel(stage):
            what = f"cannot compute '{stage.name}' inside a kernel, since it launches its own"
            line = stage.attachment.line if stage.attachment else None
            raise ScheduleError(diagnosis(what, "Compute it at the root.", line=line))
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


def _launches(stage: Stage) -> bool:
    if isinstance(stage.op, ExternOp):
        return any(isinstance(x, For) and is_hardware(x.thread) for x in statements(stage.op.body))
    return any(is_hardware(axis.thread) for axis in bindings(stage).values())


def _place(stage: Stage, scans: Mapping[Stage, Stage]) -> tuple[Stage, IterVar] | None:
    if at := stage.attachment:
        leaf = holding_loop(at)
        return (at.host, leaf) if leaf else None
    return (scans[stage], scans[stage].leaf_iter_vars[-1]) if stage in scans else None
