"""What the rules know of a CPU."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tenloom.auto.pattern import Pattern
from tenloom.target import Target

_USUAL_CACHES = {1: 32 << 10, 2: 512 << 10}
_USUAL_CORES = 8


@dataclass(frozen=True)
class Machine:
    """Sizes are in bytes, and those of the caches are for one core."""

    target: Target
    registers: int
    first_cache: int
    second_cache: int
    cores: int
    waking: int = 1 << 17  # Waking a thread costs about this many additions, done in vectors.

    def lanes(self, pattern: Pattern) -> int:
        """How many of a stage's results, or of their accumulators, fit in a register."""
        values = pattern.op.formula.accumulated.values
        return max(1, self.target.vector_bytes // max(x.dtype.itemsize for x in values))


@cache
def machine_of(target: Target) -> Machine:
    is_host = target.runs_here
    caches = _USUAL_CACHES | (_host_caches() if is_host else {})
    cores = (os.cpu_count() if is_host else None) or _USUAL_CORES
    return Machine(target, target.vector_registers, caches[1], caches[2], cores)


def _host_caches() -> dict[int, int]:
    """The size of each level that holds data, where Linux tells it."""
    return {
        int((size.parent / "level").read_text()): int(size.read_text().strip("K\n")) << 10
        for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if (size.parent / "type").read_text().strip() != "Instruction"
    }
