"""Which scan each state and each stage belongs to."""

from __future__ import annotations

from collections.abc import Mapping

from tenloom.errors import DefinitionError, diagnosis
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import Tensor


def scans_by_state(scans: list[Stage]) -> dict[Tensor, Stage]:
    owners: dict[Tensor, Stage] = {}
    for stage in scans:
        assert isinstance(stage.op, ScanOp)
        for state in stage.op.state_placeholder:
            if (owner := owners.setdefault(state, stage)) is not stage:
                raise DefinitionError(
                    diagnosis(
                        f"'{state.name}' is a state of both '{owner.name}' and '{stage.name}'",
                        "Give each scan a placeholder of its own.",
                        line=stage.op.line,
                    )
                )
    return owners


def enclosing_scans(schedule: Schedule, scan_of: Mapping[Tensor, Stage]) -> dict[Stage, Stage]:
    """For each stage that depends on a scan's state, the innermost such scan."""
    order = {stage: n for n, stage in enumerate(schedule.stages if scan_of else ())}
    open_scans: dict[Stage, set[Stage]] = {}
    for stage in order:
        scans = {scan_of.get(tensor) for tensor in stage.origin_op.outputs}
        scans = scans.union(*(open_scans[schedule[t]] for t in stage.op.input_tensors))
        open_scans[stage] = {scan for scan in scans if scan and scan is not stage}
    return {s: min(scans, key=order.__getitem__) for s, scans in open_scans.items() if scans}
