"""Schedules and their bounds, under the names of TVM's `te.schedule`."""

from collections.abc import Mapping

from tenloom.ir.ranges import Range
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

__all__ = ["InferBound", "Schedule", "Stage", "create_schedule"]


def InferBound(sch: Schedule) -> Mapping[IterVar, Range]:
    """The range of every axis of every stage. `tl.explain_bounds` says how each came about."""
    from tenloom.lowering.report.bounds import infer_bound

    return infer_bound(sch)
