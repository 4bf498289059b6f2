"""The `schedule_*` functions of topi's back ends. Every one of them is `tl.autoschedule`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tenloom
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target

__all__ = [
    "compare_numpy_tvm",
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


def default_schedule(outs: Any, auto_inline: bool) -> Schedule:
    return CURRENT.schedule(outs)


def get_injective_schedule(target: str | Target) -> Callable[[Any], Schedule]:
    return lambda outs: tenloom.autoschedule(outs, target)


get_broadcast_schedule = get_elemwise_schedule = get_reduce_schedule = get_injective_schedule


def compare_numpy_tvm(
    inputs: Any, output: Any, target: Any, device: Any, compute: Any, schedule: Any
) -> None:
    """Fail unless the operator `compute`, on these arrays, gives `output`."""
    tensors = [tenloom.te.placeholder(x.shape, x.dtype) for x in inputs]
    with Target(target):
        result = compute(*tensors)
        kernel = tenloom.build(schedule([result]), [*tensors, result])
    got = tenloom.nd.empty(output.shape, result.dtype, device)
    kernel(*(tenloom.nd.array(x, device) for x in inputs), got)
    tenloom.testing.assert_allclose(got.numpy(), output, rtol=1e-4, atol=1e-4)


def dispatch(target: str | Target, dispatch_map: Mapping[str, Any]) -> Any:
    """The entry for the first of the target's keys that has one, or else the "generic" one."""
    key = next((key for key in Target(target).keys if key in dispatch_map), "generic")
    return dispatch_map[key]
