"""The rules for registered accelerators. docs/accelerators.md describes them.

Stages are grouped as for any target. Each is covered with the device's intrinsics and transfers,
and the group is tiled to fit the scopes. A declaration can demand more than the rules can see, so
the schedule is then lowered on trial, and a group that fails is planned again with more caution.
"""

from __future__ import annotations

from collections.abc import Callable, Set
from typing import Any, NamedTuple

from tenloom.auto.choices import Choices
from tenloom.auto.device.dataflow import DeviceFlow
from tenloom.auto.device.memories import GLOBAL, Memories
from tenloom.auto.device.parts import Part
from tenloom.auto.device.report import Placement, placements
from tenloom.auto.device.selection import Selector
from tenloom.auto.device.staging import Stager
from tenloom.auto.device.tiles import Sizes, Tiler
from tenloom.auto.grouping import FusionGroup, groups_of
from tenloom.auto.summation import keep_sums_exact
from tenloom.errors import ScheduleError, TargetError
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor


class _Caution(NamedTuple):
    """`share` is how much of each scope to fill. If `is_rigid`, a buffer is a single tile."""

    share: float = 1
    depth: int = 2
    may_fuse: bool = True
    is_rigid: bool = False


_CAUTIONS = (
    _Caution(),
    _Caution(share=0.6),
    _Caution(share=0.6, depth=1),
    _Caution(share=0.3, depth=1, may_fuse=False),
    _Caution(depth=1, may_fuse=False, is_rigid=True),
)


def schedule_device(
    outputs: Any, target: Target, choices: Choices, constants: Set[Tensor]
) -> Schedule:
    memories = Memories(target)

    def attempt(cautions: Callable[[int], _Caution | str]) -> _Attempt:
        return _Attempt(create_schedule(outputs), target, memories, constants, cautions)

    whole = attempt(lambda _: _CAUTIONS[0])
    if whole.failure:
        chosen: dict[int, _Caution | str] = {}
        for leader in whole.leaders:
            for caution in _CAUTIONS:
                alone = attempt(lambda x: caution if x == leader else "")
                if not alone.failure:
                    chosen[leader] = caution
                    break
                chosen.setdefault(leader, alone.failure)
        whole = attempt(chosen.__getitem__)
    choices.placements = whole.placements
    return whole.schedule


class _Attempt:
    """A schedule, and the `failure` of its lowering if there is one.

    `cautions` says how to plan the group of each of the `leaders`, or why it stays as loops.
    """

    def __init__(
        self,
        schedule: Schedule,
        target: Target,
        memories: Memories,
        constants: Set[Tensor],
        cautions: Callable[[int], _Caution | str],
    ) -> None:
        self.schedule, self._target, self._memories = schedule, target, memories
        self._flow = flow = DeviceFlow(schedule, target, constants)
        groups = {group.leader.stage.index: group for group in groups_of(flow, {})}
        self.leaders, self.failure, self.placements = list(groups), "", list[Placement]()
        try:
            for leader, group in reversed(groups.items()):
                if isinstance(caution := cautions(leader), str):
                    flow.reasons |= dict.fromkeys((x.stage for x in group.patterns), caution)
                else:
                    self._schedule(group, caution)
            keep_sums_exact(schedule)
            self.placements = placements(schedule, target, flow.reasons)
        except (ScheduleError, TargetError) as error:
            self.failure = f"its schedule for the device was refused: {error}"

    def _schedule(self, group: FusionGroup, caution: _Caution) -> None:
        """Keep a group together if that fits, and is faster than storing each of its stages."""
        fused = self._plan(group, caution) if group.members and caution.may_fuse else None
        apart = {x: self._plan(FusionGroup(x, x.spatial), caution) for x in group.patterns}
        times = [tiler.time(sizes) for tiler, sizes in filter(None, apart.values())]
        if fused and (len(times) < len(apart) or fused[0].time(fused[1]) <= sum(times)):
            apart = {group.leader: fused}
        for pattern, plan in reversed(apart.items()):
            if plan is None:
                self._flow.reasons[pattern.stage] = "its smallest tiles do not fit the scopes"
                continue
            parts = [x.part for x in plan[0].placed]
            if any(x.pairing or (x.is_load and x.operands) for x in parts):
                Stager(*plan, self._flow).schedule()
            else:
                self._flow.reasons |= {x.pattern.stage: x.part.reason for x in plan[0].placed}

    def _plan(self, group: FusionGroup, caution: _Caution) -> tuple[Tiler, Sizes] | None:
        covers: dict[Stage, Part] = {}
        memories, intrinsics = self._memories, self._target.kind.intrinsics
        for pattern in reversed(group.patterns):
            selector = Selector(pattern, self._flow, memories, intrinsics, covers, caution.is_rigid)
            covers[pattern.stage] = selector.cover(GLOBAL if pattern is group.leader else None)
        for depth in dict.fromkeys([caution.depth if memories.is_asynchronous else 1, 1]):
            tiler = Tiler(group, covers, memories, caution.share, depth)
            if (sizes := tiler.best()) is not None:
                return tiler, sizes
        return None
