"""`explain_lowering`: the program after each pass."""

from __future__ import annotations

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, starmap
from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.function import Function, IRModule, Level
from tenloom.lowering.pipeline import Snapshot, function_snapshots, schedule_snapshots
from tenloom.lowering.report.listing import listing
from tenloom.lowering.report.pictures import escaped
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target

_TINTS = {"+": "#2ea04330", "-": "#f8514930"}  # Translucent, for light pages and dark ones.


@dataclass(frozen=True, eq=False, repr=False)
class LoweringStep:
    """The `module` that the pass called `name` leaves. It prints as what that pass changed."""

    name: str
    module: IRModule
    before: IRModule | None

    @cached_property
    def diff(self) -> str:
        """The lines that changed since the step before, as in a unified diff. Empty if none did."""
        if self.before is None:
            return ""
        lines = list(difflib.unified_diff(_lines(self.before), _lines(self.module), n=2))
        return "\n".join(" ..." if line.startswith("@@") else line for line in lines[3:])

    def __repr__(self) -> str:
        return repr(LoweringSteps([self]))

    def _repr_html_(self) -> str:
        return LoweringSteps([self])._repr_html_()


class LoweringSteps(list[LoweringStep]):
    """It prints as the first program, and then what each pass changed."""

    def _sections(self) -> Iterator[tuple[str, list[str]]]:
        """Titles and their lines. Passes that change nothing share one title."""
        for is_idle, steps in groupby(self, lambda x: x.before is not None and not x.diff):
            if is_idle:
                yield f"no change: {', '.join(step.name for step in steps)}", []
                continue
            for step in steps:
                lines = (
                    step.diff.split("\n") if step.diff else [f" {x}" for x in _lines(step.module)]
                )
                yield step.name, lines

    def __repr__(self) -> str:
        return "\n\n".join(
            "\n".join([f"== {title} ".ljust(80, "="), *lines]) if lines else f"({title})"
            for title, lines in self._sections()
        )

    def _repr_html_(self) -> str:
        sections = "".join(starmap(_section, self._sections()))
        return f'<div style="font:12.5px/1.5 monospace;text-align:left">{sections}</div>'


def explain_lowering(
    s: Schedule | Function,
    args: Sequence[Any] = (),
    name: str = "main",
    *,
    target: str | Target = "llvm",
    checks: bool = True,
) -> LoweringSteps:
    """The steps of `lower`, for a schedule or a function: the first program, then each pass's."""
    if isinstance(s, IRModule):
        advice = 'Pass one of its loop functions, such as module["main"].'
        raise ArgumentError(diagnosis("cannot explain the lowering of a whole module", advice))
    first = [Snapshot("given", s)] if isinstance(s, Function) else schedule_snapshots(s, args, name)
    steps = LoweringSteps()
    for step, function in first + function_snapshots(first[-1].function, Target(target), checks):
        if function.level is Level.LOOPS:  # Some passes are done, so `build` must start afresh.
            function = replace(function, level=Level.WRITTEN)
        module = IRModule({function.name: function})
        steps.append(LoweringStep(step, module, steps[-1].module if steps else None))
    return steps


def _lines(module: IRModule) -> list[str]:
    return [line for function in module.values() for line in listing(function)]


def _section(title: str, lines: list[str]) -> str:
    if not lines:
        return f'<div style="opacity:.7;margin:6px 0">{escaped(title)}</div>'
    rows = "".join(
        f'<div style="background:{_TINTS.get(line[0], "none")}">{escaped(line)}</div>'
        for line in lines
    )
    return (
        f'<details open style="margin:6px 0"><summary style="cursor:pointer"><b>{escaped(title)}'
        '</b></summary><div style="overflow-x:auto"><div style="white-space:pre;'
        f'width:max-content;min-width:100%">{rows}</div></div></details>'
    )
