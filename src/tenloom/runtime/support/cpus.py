"""How many CPUs this process may use: its affinity mask, and the quota of its cgroups.

`driver/shipping/linux.ll` does the same for a C program, which has no Python to ask.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def usable_cpus(root: Path = Path("/")) -> int:
    """More threads than a quota allows would be stopped for part of every period."""
    has_mask = hasattr(os, "sched_getaffinity")
    return min([len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1, *quotas(root)])


def quotas(root: Path) -> Iterator[int]:
    """The CPUs, rounded up, that the process's cgroup and each one above it are limited to.

    A container sees its own cgroup at the top of the mount, and the folders below are missing.
    """
    try:
        lines = os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers:  # Version 2 has one hierarchy for them all.
            mount, files = "sys/fs/cgroup", ["cpu.max"]
        elif "cpu" in controllers.split(","):
            mount, files = "sys/fs/cgroup/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for folder in (root / mount / x for x in (group, *group.parents)):
            with suppress(OSError, ValueError):  # No limit is "max", or -1.
                quota, period = map(
                    int, b" ".join((folder / x).read_bytes() for x in files).split()
                )
                if quota > 0 and period > 0:
                    yield -(-quota // period)
