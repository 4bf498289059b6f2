"""Building many kernels at once: from the disk cache if they are there, or else on every core."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from typing import Any, NamedTuple

from tenloom.auto.building.entries import BuiltKernel, entry_of, kernel_in
from tenloom.auto.building.packing import Packing
from tenloom.auto.building.scheduling import constants_of, scheduled_function
from tenloom.auto.tuning.log import LogName, best_schedule
from tenloom.auto.tuning.task import TuningTask
from tenloom.driver.build import compile_flat, flat_function
from tenloom.driver.cache import CacheEntry
from tenloom.driver.kernel import native_code
from tenloom.driver.shipping.archive import Record, pack, unpack
from tenloom.driver.shipping.records import deferred_record
from tenloom.errors import TenloomError
from tenloom.ir.function import Function
from tenloom.ir.saving.files import load_json, save_json
from tenloom.ir.transform import lowering_settings
from tenloom.lowering.defined_function import DefinedFunction, hash_of
from tenloom.runtime.module import Program
from tenloom.runtime.native import NativeCode, NativeModule
from tenloom.runtime.signature import Signature
from tenloom.runtime.support.threads import num_threads
from tenloom.target import Target
from tenloom.target.processor import host_processor
from tenloom.tensor.definition import Definition

_KERNEL_SECONDS, _REDUCTION_SECONDS = 0.03, 0.12  # A guess at how long a kernel takes to build.
_LOWERING_SHARE = 0.4  # Of that time. For any target but LLVM, a worker does no more.
_FORK_SECONDS, _SPAWN_SECONDS = 0.1, 0.5  # What workers cost, in a process that has PyTorch.
_QUIET_SECONDS = 3  # A shorter build shows no progress bar.


def build_kernels(
    functions: Sequence[Function], target: Target, log: LogName = None
) -> list[BuiltKernel]:
    """The kernel of each function. Those that differ only in their names share the first's."""
    structures = [hash_of(function).structure for function in functions]
    jobs: dict[str, _Job] = {}
    for structure, function in zip(structures, functions, strict=True):
        jobs[structure] = jobs.get(structure) or _Job(function, target, log)
    # No key describes a user's own passes or copies, and code for another machine cannot be loaded.
    is_foreign = target.kind.base == "llvm" and not host_processor().can_run(target.processor)
    is_storable = not (lowering_settings() or target.kind.copy or is_foreign)
    missing = [job for job in jobs.values() if not (is_storable and job.load(job.entry.read()))]
    _show_progress(_finished(missing, is_storable), len(missing))
    return [jobs[structure].kernel for structure in structures]


class _Lowered(NamedTuple):
    flat: Function
    loops: Function
    packings: Mapping[int, Packing]


class _Job:
    """One kernel to build. It has its `kernel` once it is loaded or built."""

    kernel: Any = None

    def __init__(self, function: Function, target: Target, log: LogName) -> None:
        self.function, self.target, self.tuned, steps = function, target, None, None
        self.seconds = _KERNEL_SECONDS
        if isinstance(function, DefinedFunction):
            outputs, stages = list(function.definition.outputs), function.definition.stages
            self.seconds += _REDUCTION_SECONDS * sum(bool(op.reduce_axis) for op in stages)
            self.tuned = best_schedule(outputs, target, log, constants_of(function))
            steps = self.tuned and TuningTask(outputs).fingerprint_of(self.tuned)
        # Where a definition is written changes only its messages, which `load` puts right.
        structure, names, lines = hash_of(function)
        numbers = {line: n for n, line in enumerate(dict.fromkeys(lines))}
        self.lines = list(numbers)
        self.entry = CacheEntry([structure, names, [numbers[x] for x in lines], steps], target)

    def load(self, record: Record | None) -> bool:
        """Take the kernel from a record, unless that is missing or damaged."""
        with suppress(TenloomError):
            self.kernel = record and kernel_in(record, self.lines)
        return self.kernel is not None

    def build(self, is_storable: bool) -> None:
        lowered = self._lowered()
        module = compile_flat(lowered.flat, self.target)
        self.kernel = BuiltKernel(module, lowered.packings)
        if is_storable and self.entry.limit:
            code = module.code if isinstance(module, NativeModule) else None
            self.entry.write(record := self._record(lowered, code))
            if code:  # It is then saved as a cached one is.
                self.load(record)

    def archive(self) -> bytes:
        """A worker's task, which loads nothing. A record holds code only for LLVM."""
        lowered = self._lowered()
        is_native = self.target.kind.base == "llvm"
        code = native_code(Signature(lowered.flat), self.target)[0] if is_native else None
        return pack(self._record(lowered, code))

    def _lowered(self) -> _Lowered:
        loops, packings = scheduled_function(self.function, self.target, self.tuned)
        return _Lowered(flat_function(loops, self.target), loops, packings)

    def _record(self, lowered: _Lowered, code: NativeCode | None) -> Record:
        # A record has only this spelling, for which a registered kind's loops lower otherwise.
        spelling = self.target.built_in
        loops = lowered.loops if spelling == str(self.target) else lowered.flat
        kernel = deferred_record(Program(lowered.flat, spelling), code, loops)
        return entry_of(kernel, lowered.packings, self.lines)

    def __getstate__(self) -> tuple[str, Target]:
        """For a fresh worker. A pickled function would be only its loops."""
        function, parts = self.function, None
        if isinstance(function, DefinedFunction):
            parts = [*function.definition.args], [*function.definition.outputs]
        source = (parts, function.name, dict(function.attrs)) if parts else function
        return save_json([source, self.tuned, self.lines]), self.target

    def __setstate__(self, state: tuple[str, Target]) -> None:
        (source, self.tuned, self.lines), self.target = load_json(state[0]), state[1]
        if isinstance(source, tuple):
            source = DefinedFunction(Definition(*source[0]), name=source[1], attrs=source[2])
        self.function = source


def _finished(jobs: list[_Job], is_storable: bool) -> Iterator[_Job]:
    """Build the jobs, and give each as it ends. Those that no worker finishes are built here."""
    left = dict.fromkeys(jobs)
    for job in _from_workers(jobs) if is_storable and len(jobs) > 1 else ():
        del left[job]
        yield job
    for job in left:
        job.build(is_storable)
        yield job


def _from_workers(jobs: list[_Job]) -> Iterator[_Job]:
    from tenloom.auto.building.workers import can_fork, in_workers

    jobs = sorted(jobs, key=lambda job: -job.seconds)
    share = 1 if jobs[0].target.kind.base == "llvm" else _LOWERING_SHARE
    gain = share * sum(job.seconds for job in jobs[1:])
    if num_threads() == 1 or gain <= (_FORK_SECONDS if can_fork() else _SPAWN_SECONDS):
        return
    count = min(len(jobs), num_threads())
    with closing(in_workers([job.archive for job in jobs], count)) as archives:
        for position, archive in archives:
            job, (record,) = jobs[position], unpack(archive, "a worker's kernel")
            if job.load(record):
                job.entry.write(record)
                yield job


def _show_progress(finished: Iterator[_Job], total: int) -> None:
    """Wait for all, with a bar once that has taken long."""
    began = time.monotonic()
    for done, _ in enumerate(finished, 1):
        if done < total and time.monotonic() - began > _QUIET_SECONDS:
            from tqdm import tqdm

            for _ in tqdm(finished, "Building", total, leave=False, unit="kernel", initial=done):
                pass
