"""The `schedule_*` functions of topi's back ends. Every one of them is `tl.autoschedule`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tenloom
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target

__all__ = [
    "dispatch",
    "get_broadcast_schedule",
    "get_elemwise_schedule",
    "get_injective_schedule",
    "get_reduce_schedule",
]


@dataclass(frozen=True)
class _BackEnd:
    """Schedules for the current target if that has `key`, and otherwise for `default`."""

    key: str | None
    default: str

    def __getattr__(self, name: str) -> Callable[..., Schedule]:
        if not name.startswith("schedule_") or name.endswith("_from_existing"):
            raise AttributeError(name)
        return self.schedule

    def schedule(self, outs: Any, *settings: Any) -> Schedule:
        """Some operators also take a layout or the like, which their formulas make plain."""
        target = Target.current()
        fits = target is not None and self.key in (None, *target.keys)
        return tenloom.autoschedule(outs, target if target and fits else self.default)


CURRENT, CPU, GPU = _BackEnd(None, "llvm"), _BackEnd("cpu", "llvm"), _BackEnd("gpu", "cuda")


def get_injective_schedule(target: str | Target) -> Callable[[Any], Schedule]:
    return lambda outs: tenloom.autoschedule(outs, target)


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def dispatch(target: str | Target, dispatch_map: Mapping[str, Any]) -> Any:
    """The entry for the first of the target's keys that has one, or else the "generic" one."""
    key = next((key for key in Target(target).keys if key in dispatch_map), "generic")
    return dispatch_map[key]
