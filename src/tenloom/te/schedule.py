"""Schedules and their bounds, under the names of TVM's `te.schedule`."""

from collections.abc import Mapping

from tenloom.ir.ranges import Range
from tenloom.schedule.groups import AutoInlineBroadcast, AutoInlineElemWise, AutoInlineInjective
from tenloom.schedule.relations import Fuse, Singleton, Split
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

__all__ = [
    "AutoInlineBroadcast",
    "AutoInlineElemWise",
    "AutoInlineInjective",
    "Fuse",
    "InferBound",
    "IterVar",
    "Schedule",
    "Singleton",
    "Split",
    "Stage",
    "create_schedule",
]


def InferBound(sch: Schedule) -> Mapping[IterVar, Range]:
    """The range of every axis of every stage. `tl.explain_bounds` says how each came about."""
    from tenloom.lowering.report.bounds import infer_bound

    return infer_bound(sch)
