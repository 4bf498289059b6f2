"""The cost model: a record for each kind of machine, which the rules and the defaults read."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from tenloom.target.dots import DOT_INSTRUCTIONS, DotInstruction
from tenloom.target.processor import Processor

CACHE_LINE = 64


@dataclass(frozen=True)
class Cpu:
    """Sizes are in bytes and times in cycles. Caches and rates are those of one core."""

    vector_bytes: int
    vector_registers: int
    byte_dot: str = "portable"  # Its instruction for dot products of bytes.
    # Those for whole vectors, with LLVM's names.
    dots: Mapping[DotInstruction, str] = field(default_factory=dict, compare=False)
    loads_per_cycle: int = 2  # Of whole vectors, beside the multiply-adds.
    fmas_per_cycle: int = 2
    adds_per_cycle: int = 0  # Of floats, on units of their own, while the multiply-adds go on.
    fma_latency: int = 5  # With a cycle to spare.

    first_cache: int = 32 << 10
    second_cache: int = 512 << 10
    second_cache_rate: int = 32  # Bytes in a cycle.
    third_cache_rate: int = 20
    memory_rate: int = 8
    fetch_latency: int = 12  # Of a line that is far from the last, and not in the second cache.
    prefetched_streams: int = 16  # Rows that the hardware can follow at once.

    cores: int = 8
    wake_cost: int = 1 << 17  # Of the threads, in operations: some ten microseconds.

    # A result this large does not stay in the caches, so its stores may as well bypass them.
    min_streamed: int | None = 12 << 20
    min_streamed_run: int = 1024  # A line that is partly streamed costs many ordinary ones.
    write_buffers: int = 4  # Lines that can be streamed at once.

    # Below the first size of table, a core runs far enough ahead by itself. Past the second, no
    # cache holds it. The distances hide a miss, and still keep the rows in the first cache.
    cached_table: int = 512 << 10
    uncached_table: int = 32 << 20
    ahead_of_cache: int = 4096
    ahead_of_memory: int = 12288

    def lanes(self, itemsize: int) -> int:
        return max(1, self.vector_bytes // itemsize)


@dataclass(frozen=True)
class Gpu:
    """What a block may use is in a target's `limits`. Costs are in additions."""

    block_threads: int = 256
    busy_threads: int = 1 << 15  # It takes about this many to keep the device at work.
    coalesced: int = 32  # Threads whose reads of neighbours become one.
    store_cost: int = 64  # Of moving an element to global memory and back.
    fetch_cost: int = 16  # What every block may do again for each element that it fetches.
    multiprocessors: int = 128  # With fewer blocks than this, some of the device is idle.
    fetch_products: int = 32  # What is multiplied while one element of a tile is fetched.


# A CPU is of the first kind whose feature it has. With AVX-512, not all keep up two loads.
CPUS = {
    "avx512vnni": Cpu(64, 32, "avx512_vnni", loads_per_cycle=1),
    "avx512f": Cpu(64, 32, "avx2", loads_per_cycle=1),
    "avx2": Cpu(32, 16, "avx2"),
    "avx": Cpu(32, 16),
    "dotprod": Cpu(16, 32, "arm_dotprod", min_streamed=None),
    "neon": Cpu(16, 32, min_streamed=None),
}
# No feature tells this, so only CPUs on which it was measured are listed.
_ADDS_PER_CYCLE = {"znver5": 2}
BASELINE, GPU = Cpu(16, 16), Gpu()


@cache
def cpu_of(processor: Processor, is_host: bool) -> Cpu:
    """The record of its kind. The host has its own cores, and caches where Linux tells them."""
    kind = next((x for feature, x in CPUS.items() if feature in processor.enabled), BASELINE)
    dots = {
        instruction: name
        for instruction in DOT_INSTRUCTIONS
        for feature, size, name in instruction.spellings
        if feature in processor.enabled and size == kind.vector_bytes
    }
    kind = replace(kind, dots=dots, adds_per_cycle=_ADDS_PER_CYCLE.get(processor.cpu, 0))
    if not is_host:
        return kind
    caches = {
        int((size.parent / "level").read_text()): int(size.read_text().strip("K\n")) << 10
        for size in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
        if (size.parent / "type").read_text().strip() != "Instruction"
    }
    first, second = caches.get(1, kind.first_cache), caches.get(2, kind.second_cache)
    return replace(kind, first_cache=first, second_cache=second, cores=os.cpu_count() or kind.cores)
