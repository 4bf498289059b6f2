"""The rules for registered accelerators. docs/accelerators.md describes them.

Stages are grouped as for any target. Each is covered with the device's intrinsics and transfers,
and the group is tiled to fit the scopes. A declaration can demand more than the rules can see, so
the schedule is then lowered on trial, and a group that fails is planned again with more caution.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from copy import copy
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
from tenloom.auto.pattern import Pattern
from tenloom.auto.summation import keep_sums_exact
from tenloom.errors import ScheduleError, TargetError
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

_Plan = tuple[Tiler, Sizes]


class _Caution(NamedTuple):
    """How to plan a group. With no `share` of the scopes to fill, it stays as loops."""

    share: float = 1
    depth: int = 2
    may_fuse: bool = True
    is_rigid: bool = False  # Each buffer is a single tile.
    only_reduces: bool = False  # The other intrinsics are left out.
    failure: str = ""  # That of the boldest plan.


_LOOPS = _Caution(share=0)
_CAUTIONS = (
    _Caution(),
    _Caution(share=0.6),
    _Caution(share=0.6, depth=1),
    _Caution(share=0.3, depth=1, may_fuse=False),
    _Caution(depth=1, may_fuse=False, is_rigid=True),
    _Caution(share=0.6, only_reduces=True),
    _LOOPS,
)


def schedule_device(
    outputs: Any, target: Target, choices: Choices, constants: Set[Tensor]
) -> Schedule:
    memories = Memories(target)

    def attempt(cautions: Mapping[int, _Caution], default: _Caution) -> _Attempt:
        planned = defaultdict(lambda: default, cautions)
        return _Attempt(create_schedule(outputs), target, memories, constants, planned)

    def boldest(leader: int) -> _Caution:
        failure = ""
        for caution in _CAUTIONS:
            if caution is _LOOPS or not (own := attempt({leader: caution}, _LOOPS).failure):
                break
            failure = failure or own
        return caution._replace(failure=failure)

    whole = attempt({}, _CAUTIONS[0])
    if whole.failure:
        is_own_fault = attempt({}, _LOOPS).failure  # The definition's, which `build` will report.
        whole = attempt({} if is_own_fault else {x: boldest(x) for x in whole.leaders}, _LOOPS)
    choices.placements = whole.placements
    return whole.schedule


class _Attempt:
    """A schedule, and the `failure` of its lowering if there is one.

    `cautions` says how to plan the group of each of the `leaders`.
    """

    def __init__(
        self,
        schedule: Schedule,
        target: Target,
        memories: Memories,
        constants: Set[Tensor],
        cautions: Mapping[int, _Caution],
    ) -> None:
        self.schedule, self._target, self._memories = schedule, target, memories
        self._flow = flow = DeviceFlow(schedule, target, constants, memories.home)
        groups = {group.leader.stage.index: group for group in groups_of(flow, {})}
        self.leaders, self.failure, self.placements = list(groups), "", list[Placement]()
        try:
            for leader, group in reversed(groups.items()):
                caution, known = cautions[leader], set(flow.reasons)
                self._schedule(group, caution)
                if caution.only_reduces or not caution.share:
                    flow.reasons |= dict.fromkeys(flow.reasons.keys() - known, caution.failure)
            keep_sums_exact(schedule)
            self.placements = placements(schedule, target, flow.reasons)
        except (ScheduleError, TargetError) as error:
            self.failure = f"its schedule for the device was refused: {error}"

    def _schedule(self, group: FusionGroup, caution: _Caution) -> None:
        for pattern, plan in reversed(self._plans(group, caution).items()):
            placed = plan[0].placed if plan else []
            if self._flow.is_shared_load(pattern.stage):
                pattern.stage.compute_inline()
            elif plan is None:
                self._flow.reasons[pattern.stage] = "its smallest tiles do not fit the scopes"
            elif any(x.part.pairing or (x.part.is_load and x.part.operands) for x in placed):
                Stager(*plan, self._flow).schedule()
            else:
                self._flow.reasons |= {x.pattern.stage: x.part.reason for x in placed}
                for stage in filter(self._flow.is_shared_load, plan[0].group.members):
                    stage.compute_inline()

    def _plans(self, group: FusionGroup, caution: _Caution) -> dict[Pattern, _Plan | None]:
        """The plan of each leader, readers first. A group stays whole if that fits, and pays.

        Otherwise it loses the first member that left it fewer axes to tile.
        """
        apart = {x: self._plan(FusionGroup(x, x.spatial), caution) for x in group.patterns}
        if not (group.members and caution.may_fuse):
            return apart
        times = [_time(y) for x, y in apart.items() if not self._flow.is_shared_load(x.stage)]
        if (fused := self._plan(group, caution)) and _time(fused) <= sum(times):
            return {group.leader: fused}
        ranks = [len(group.tracks[x.stage]) for x in group.patterns]
        if (cut := ranks.count(ranks[0])) == len(ranks):
            return apart
        flow = copy(self._flow)
        flow.patterns = {x.stage: x for x in group.patterns}
        flow.whole = flow.whole | {group.patterns[cut].stage}
        return {x: y for own in groups_of(flow, {}) for x, y in self._plans(own, caution).items()}

    def _plan(self, group: FusionGroup, caution: _Caution) -> _Plan | None:
        if not caution.share:
            return None
        covers: dict[Stage, Part] = {}
        memories, intrinsics = self._memories, self._target.kind.intrinsics
        intrinsics = tuple(x for x in intrinsics if x.op.reduce_axis or not caution.only_reduces)
        for pattern in reversed(group.patterns):
            selector = Selector(pattern, self._flow, memories, intrinsics, covers, caution.is_rigid)
            covers[pattern.stage] = selector.cover(GLOBAL if pattern is group.leader else None)
        for depth in dict.fromkeys([caution.depth if memories.is_asynchronous else 1, 1]):
            tiler = Tiler(group, covers, memories, caution.share, depth)
            if (sizes := tiler.best()) is not None:
                return tiler, sizes
        return None


def _time(plan: _Plan | None) -> float:
    return plan[0].time(plan[1]) if plan else math.inf
