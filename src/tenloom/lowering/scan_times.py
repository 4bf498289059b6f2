"""The steps of a scan at which each element of a stage inside it may be read.

An update's row is read at its own step alone, and that carries over to what it reads. A region may
be wider, and its spare elements must not run: a check that they fail is no fault of the program.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tenloom.arith.poly import poly
from tenloom.ir.expr import Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import axis_vars
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import reads_in, tensor_of


@dataclass(frozen=True, eq=False)
class Time:
    """An element is read only while `value`, less the scan's step, is from `least` to `most`."""

    value: Expr
    least: int = 0
    most: int = 0


def scan_times(schedule: Schedule, enclosing: Mapping[Stage, Stage]) -> dict[Stage, Time]:
    """The time of each stage that has one, in terms of its axes."""
    times: dict[Stage, Time] = {}
    # For each read of a stage, the times that it allows, by their value.
    offers: dict[Stage, list[dict[Expr, Time]]] = defaultdict(list)
    for stage in reversed(schedule.stages if enclosing else ()):
        op = stage.op
        if isinstance(op, ComputeOp):
            if stage in enclosing and (time := _own(stage, times, offers[stage])):
                times[stage] = time
            for read in reads_in(*op.formula.exprs):
                source = schedule[tensor_of(read)]
                is_timed = stage in times and enclosing.get(source) is enclosing[stage]
                found = _passed_on(times[stage], read, source) if is_timed else ()
                offers[source].append({time.value: time for time in found})
        else:
            for tensor in op.input_tensors:
                source = schedule[tensor]
                is_update = isinstance(op, ScanOp) and enclosing.get(source) is stage
                rows = [as_index(axis) for axis in source.op.axis[:1]] if is_update else []
                offers[source].append({row: Time(row) for row in rows})
    return times


def _own(stage: Stage, times: Mapping[Stage, Time], offers: list[dict[Expr, Time]]) -> Time | None:
    if stage.stands_for:
        original, values = stage.stands_for
        time = times.get(original)
        return time and replace(time, value=poly(substitute(time.value, values)).expr)
    for value in offers[0] if offers else ():
        if all(value in offer for offer in offers):
            agreed = [offer[value] for offer in offers]
            return Time(value, min(x.least for x in agreed), max(x.most for x in agreed))
    return None


def _passed_on(time: Time, read: Read, source: Stage) -> Iterator[Time]:
    """The reader's `time`, in each way that the axes of `source` can say it."""
    used = {as_index(var): var for var in axis_vars([time.value])}
    renamed: dict[Var, Expr] = {}
    for axis, index in zip(source.op.axis, read.indices, strict=False):
        if not (shift := poly(index) - poly(time.value)).terms:
            yield Time(as_index(axis), time.least + shift.constant, time.most + shift.constant)
        elif index in used:
            renamed[used[index]] = axis.var
    if used and len(renamed) == len(used):
        yield replace(time, value=poly(substitute(time.value, renamed)).expr)
