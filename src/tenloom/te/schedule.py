"""Schedules and their bounds, under the names of TVM's `te.schedule`."""

from tenloom.lowering.report.bounds import infer_bound as InferBound
from tenloom.schedule.schedule import Schedule, create_schedule
from tenloom.schedule.stage import Stage

__all__ = ["InferBound", "Schedule", "Stage", "create_schedule"]
