"""`explain_bounds` and `InferBound`, and how a report is printed and rendered."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

from tenloom.errors import ArgumentError, ScheduleError, diagnosis
from tenloom.ir.ranges import Interval
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.emit.storage import Storage
from tenloom.lowering.interface import Interface
from tenloom.lowering.report.findings import Examiner, Findings
from tenloom.lowering.report.occupancy import Occupancy, default_arguments, occupancies, unplaced
from tenloom.lowering.report.pictures import TONES, Graph, escaped
from tenloom.lowering.report.wording import Wording
from tenloom.lowering.tensorize.matching import Match
from tenloom.lowering.tensorize.windows import demanded_extents
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.target import Target
from tenloom.tensor.axis import IterVar
from tenloom.tensor.tensor import Operation, Tensor

_WIDTH, _LABEL = 100, 12
_LAST_INDEX = re.compile(r" \w+\]")
_RULE = f"1px solid {TONES['plain']}66"
_CODE = "font:12.5px/1.5 monospace;text-align:left"


def _inferred(schedule: Schedule, args: Sequence[Any] | None) -> Bounds:
    if not isinstance(schedule, Schedule):
        raise ArgumentError(
            diagnosis(
                f"cannot infer the bounds of a {type(schedule).__name__}",
                "Make a schedule with te.create_schedule.",
            )
        )
    return Bounds(
        schedule, Interface(schedule, default_arguments(schedule) if args is None else args)
    )


def infer_bound(sch: Schedule) -> dict[IterVar, Interval]:
    """The range of every axis of every stage. Those of a split ignore its tail."""
    bounds = _inferred(sch, None)
    say = Wording(bounds)
    found = {x: x.dom for stage in sch.stages for x in stage.op.root_axes if x.dom}
    for plan in bounds.plans.values():
        found |= {axis: span.map(say.expr) for axis, span in plan.nest.ranges.items()}
    return found


def explain_bounds(
    s: Schedule, args: Sequence[Any] | None = None, target: str | Target | None = None
) -> BoundsReport:
    """What each stage computes and stores, and why. Print it, or index it by a tensor.

    `args` are as for `build`, and by default the inputs and the outputs. With an accelerator as
    its `target`, the report also says how full each scope is, even if one overflows.
    """
    bounds, scopes = _inferred(s, args), {}
    if target is not None and (machine := Target(target)).kind.scopes:
        steps = unplaced(s, default_arguments(s) if args is None else args, machine)
        scopes = occupancies(steps[-1].function, machine)
    return BoundsReport(bounds, scopes)


class StageReport(Findings):
    """One stage's part of a report. Its ranges are in the loops around the stage.

    `requests` has what each reader asks for, by name, and `union` the box around those. `region` is
    the box that the loops cover, `loops` each axis's range, and `storage` the buffer's shape.
    `times` is how many times over its elements are computed.
    """

    def __repr__(self) -> str:
        lines = [f"{self.name}: {self.type}, {self.place}"]
        for label, row in self.rows.items():
            parts = [part for line in row for part in _wrapped(line)]
            lines += [f"  {'' if n else label:{_LABEL - 2}}{x}" for n, x in enumerate(parts)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        rows = []
        for label, lines in self.rows.items():
            text = "\n".join(part for line in lines for part in _wrapped(line))
            tint = f"background:{TONES['warm']}24;border-radius:4px" if label == "widened" else ""
            rows.append(
                f'<div style="display:flex;padding:2px 6px;{tint}">'
                f'<div style="flex:0 0 10ch;opacity:.7">{label}</div>'
                f'<div style="white-space:pre-wrap;overflow-wrap:anywhere">'
                f"{escaped(text)}</div></div>"
            )
        tree = self.axis_tree
        picture = tree.svg(f"The axes of {self.name}") if tree.nodes else ""
        return (
            f'<details open style="{_CODE};border:{_RULE};border-radius:8px;margin:8px 0;'
            f'padding:6px 10px"><summary style="cursor:pointer"><b>{escaped(self.name)}</b>: '
            f"{escaped(self.type)}, {escaped(self.place)}</summary>"
            '<div style="display:flex;flex-wrap:wrap;gap:8px 32px;margin-top:4px">'
            f'<div style="flex:0 1 auto;min-width:min(60ch,100%)">{"".join(rows)}</div>'
            f'<div style="overflow-x:auto">{picture}</div></div></details>'
        )


class BoundsReport(Mapping[Stage, StageReport]):
    """A report for each stage, from the outputs back. Index it as you would the schedule.

    `scopes` has the occupancy of each of an accelerator's scopes.
    """

    def __init__(self, bounds: Bounds, scopes: Mapping[str, Occupancy]) -> None:
        self._schedule, self._graph, self.scopes = bounds.schedule, Graph(), scopes
        storage, say = _storage(bounds), Wording(bounds)
        stages, guests = self._schedule.stages, defaultdict[Stage, list[Stage]](list)
        self._stages: dict[Stage, StageReport] = {}
        for stage in stages:
            found = Examiner(stage, bounds, storage, say, guests[stage]).findings()
            self._stages[stage] = StageReport(**vars(found))
            if stage.attachment:
                guests[stage.attachment.host].append(stage)
            tone = "warm" if found.widenings else "cool" if stage in bounds.plans else "plain"
            detail = found.place.removeprefix("computed ") + ", widened" * bool(found.widenings)
            self._graph.add(stage, stage.name, detail, tone)
            producers = dict.fromkeys(self._schedule[x] for x in stage.op.input_tensors)
            self._graph.edges += [(producer, stage) for producer in producers]

    def __getitem__(self, key: Tensor | Operation | Stage) -> StageReport:
        return self._stages[self._schedule[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._schedule if isinstance(key, Tensor | Operation) else key in self._stages

    def __iter__(self) -> Iterator[Stage]:
        return reversed(self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, [*self.values(), *self.scopes.values()]))

    def _repr_html_(self) -> str:
        picture = self._graph.svg("The stages, each above its readers")
        cards = "".join(stage._repr_html_() for stage in self.values())
        cards += "".join(
            f'<pre style="{_CODE}">{escaped(repr(x))}</pre>' for x in self.scopes.values()
        )
        return f'<div><div style="overflow:auto;max-height:640px">{picture}</div>{cards}</div>'


def _storage(bounds: Bounds) -> Storage:
    matches = []
    for stage, plan in bounds.plans.items():
        if stage.tensorized:
            with suppress(ScheduleError):  # The report is a way to find out why it does not match.
                matches.append(Match(stage, plan, bounds.interface))
    return Storage(bounds, demanded_extents(matches))


def _wrapped(line: str) -> list[str]:
    """`line` within the page's width, broken where it is least deep in brackets."""
    indent, parts = len(line) - len(line.lstrip()) + 4, []
    width = max(_WIDTH - _LABEL, indent + 40)
    while len(line) > width:
        depths = accumulate((x in "([") - (x in ")]") for x in line[: width + 1])
        breaks = [
            (depth - 2 * (line[n - 1] == ",") - (line[n - 1] == ":"), -n)
            for n, depth in enumerate(depths)
            if line[n] == " " and n > indent + 15 and not _LAST_INDEX.match(line, n)
        ]
        if not breaks:
            break
        cut = -min(breaks)[1]
        parts.append(line[:cut])
        line = " " * indent + line[cut + 1 :]
    return [*parts, line]
