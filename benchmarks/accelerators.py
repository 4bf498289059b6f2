"""The example accelerator's programs, in its simulator's cycles. No machine changes these."""

from __future__ import annotations

import sys
from pathlib import Path

from harness import table

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))

from accelerator.device import register
from accelerator.programs import PROGRAMS
from accelerator.simulator import simulate


def report() -> str:
    target, rows = register(), []
    for program in PROGRAMS:
        function, arrays = program(target)
        _, cycles = simulate(function, *arrays)
        parts = cycles.matrix, cycles.vector, cycles.dma, cycles.stalled
        shares = [f"{part / cycles.total:.1%}" for part in parts]
        rows.append([f"`{program.__name__}`", f"{cycles.total:,}", *shares])
    return table(["Program", "Cycles", "Matrix unit", "Vector unit", "DMA", "Waiting"], rows)
