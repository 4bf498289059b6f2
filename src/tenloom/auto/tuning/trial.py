"""A trial: build some schedules, check them, and time them in turns with the automatic one."""

from __future__ import annotations

import math
import pickle
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tenloom.auto.building.entries import BuiltKernel
from tenloom.auto.building.packing import Packing
from tenloom.auto.tuning.samples import Blank, Sample, difference, is_input, tolerance
from tenloom.auto.tuning.task import TuningTask
from tenloom.auto.tuning.turns import machine_turn
from tenloom.auto.tuning.verdict import Verdict
from tenloom.driver.build import build
from tenloom.errors import TargetError, diagnosis
from tenloom.ir.saving.files import load_json
from tenloom.runtime.devices import device
from tenloom.runtime.dlpack import Array
from tenloom.runtime.ndarray import array, empty
from tenloom.runtime.support.threads import set_num_threads
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

Entrant = str | bytes  # A schedule's saved steps, or the pickled kernel of an earlier trial.

WRONG = "wrong result"
_TURN = 0.002  # Seconds.
_STALE = 77  # What an output holds before a kernel is checked.
# A kernel that takes this many times as long as the best is timed no more after so many rounds.
_HOPELESS = ((1.5, 3), (1.15, 6), (1.05, 12))


@dataclass(frozen=True, eq=False)
class Problem:
    """What all the trials of one search have in common. `key` is its own."""

    key: str
    args: str
    samples: Sequence[Sample]
    target: str
    cpu: str
    threads: int
    automatic: Entrant = ""


@dataclass(frozen=True, eq=False)
class Trial:
    """It is timed for about `seconds`, unless it is clearly slower than the ratio `to_beat`.

    Without `entrants` it tries the automatic schedule itself. The limits are in seconds, or 0.
    """

    entrants: Sequence[Entrant]
    seconds: float = 0.0
    to_beat: float = 1.0
    build_limit: float = 0.0
    run_limit: float = 0.0
    only_checks: bool = False


@dataclass(frozen=True, eq=False)
class Outcome:
    """How each entrant did against the automatic schedule. Or what failed."""

    verdicts: Sequence[Verdict] = ()
    kernel: bytes | None = None  # That of a lone entrant which may be needed again.
    failure: str = ""
    was_tried: bool = True  # Not if the worker could not even run the automatic schedule.


class Bench:
    """A worker's arrays, and what the automatic schedule makes of them."""

    def __init__(self, problem: Problem, trial: Trial) -> None:
        self._target = Target(problem.target)
        if self._target.cpu != problem.cpu:
            what = f"a worker's CPU is {self._target.cpu}, but the search is for {problem.cpu}"
            raise TargetError(diagnosis(what, "Tune from such a machine, or give -mcpu."))
        set_num_threads(problem.threads)
        self._device = device(self._target)
        with _turn(trial.build_limit):
            self._args = load_json(problem.args)
            self._definition = TuningTask([x for x in self._args if not is_input(x)])
            self._automatic = self._kernel(problem.automatic)
            # Square roots and logarithms of made-up data would leave nothing to compare.
            for is_positive in (False, True):
                self._values = [
                    self._value(problem, n, is_positive) for n in range(len(self._args))
                ]
                self._expected = self._results(self._automatic)
                if not any(np.isnan(x).any() for x in self._expected.values()):
                    break

    def run(self, trial: Trial) -> Outcome:
        with _turn(trial.build_limit * len(trial.entrants)):
            kernels = list(map(self._kernel, trial.entrants))
            signal.setitimer(signal.ITIMER_REAL, trial.run_limit * len(kernels))
            for kernel in kernels:
                if fault := self._fault(kernel):
                    return Outcome(failure=f"{WRONG}: {fault}")
        if trial.only_checks:
            return Outcome()
        limit = trial.run_limit and trial.run_limit * (len(kernels) + 1) + trial.seconds
        with _turn(limit, is_alone=True):
            times = list(zip(*self._race([self._automatic, *kernels], trial), strict=True))
        # Without entrants, the one column is the automatic schedule's.
        columns = range(1, len(kernels) + 1) or range(1)
        verdicts = [Verdict.of(times[0], times[n]) for n in columns]
        if len(kernels) > 1 or verdicts[0].ratio > min(1, 1.1 * trial.to_beat):
            return Outcome(verdicts)
        with _turn(trial.build_limit):
            return Outcome(verdicts, pickle.dumps([self._automatic, *kernels][-1]))

    def _kernel(self, entrant: Entrant) -> BuiltKernel:
        if isinstance(entrant, bytes):
            return pickle.loads(entrant)  # type: ignore[no-any-return]
        schedule = self._definition.replayed(entrant)
        inputs = (x for x in enumerate(self._args) if isinstance(x[1], Tensor) and is_input(x[1]))
        layouts = {n: schedule[x].layout for n, x in inputs if x in schedule}
        packings = {n: Packing.of(layout) for n, layout in layouts.items() if layout}
        return BuiltKernel(build(schedule, self._args, self._target), packings)

    def _call(self, kernel: BuiltKernel) -> Callable[[], object]:
        """The kernel on the bench's arrays, with each constant packed as it wants."""
        values = list(self._values)
        for n, packing in kernel.packings.items():
            values[n] = array(
                np.ascontiguousarray(packing.applied(values[n].numpy())), self._device
            )
        return partial(kernel.module.__call__, *values)

    def _value(self, problem: Problem, position: int, is_positive: bool) -> Any:
        sample = problem.samples[position]
        if isinstance(sample, Blank) and not is_input(self._args[position]):
            return empty(sample.shape, sample.dtype, self._device)
        value = sample.filled(position, is_positive) if isinstance(sample, Blank) else sample
        return array(value, self._device) if isinstance(value, np.ndarray) else value

    def _results(self, kernel: BuiltKernel) -> dict[int, Array]:
        outputs = {n: x for n, x in enumerate(self._values) if not is_input(self._args[n])}
        for output in outputs.values():
            output.copyfrom(np.full(output.shape, _STALE, str(output.dtype)))
        self._call(kernel)()
        return {position: output.numpy() for position, output in outputs.items()}

    def _fault(self, kernel: BuiltKernel) -> str:
        for position, found in self._results(kernel).items():
            if fault := difference(found, self._expected[position], tolerance(self._definition)):
                return f"'{self._args[position].name}' {fault}"
        return ""

    def _race(self, kernels: list[BuiltKernel], trial: Trial) -> list[list[float]]:
        """Each round has a time for each kernel. A machine's speed changes little within one."""
        runs = list(map(self._call, kernels))
        calls = list(map(self._calls_in_a_turn, runs))
        rounds: list[list[float]] = []
        end = time.perf_counter() + trial.seconds
        while len(rounds) < 3 or time.perf_counter() < end:
            order = list(range(len(kernels)))[:: -1 if len(rounds) % 2 else 1]
            times = {n: self._time(runs[n], calls[n]) for n in order}
            rounds.append([times[n] for n in range(len(kernels))])
            lag = min(x[-1] for x in rounds) / min(x[0] for x in rounds) / trial.to_beat
            count = len(rounds) if time.perf_counter() < end else math.inf
            if len(kernels) == 2 and any(lag > x and count >= n for x, n in _HOPELESS):
                break
        return rounds

    def _calls_in_a_turn(self, run: Callable[[], object]) -> int:
        calls = 1
        while (taken := calls * self._time(run, calls)) < _TURN / 4:
            calls *= 4
        return max(1, round(calls * _TURN / taken))

    def _time(self, run: Callable[[], object], calls: int) -> float:
        if calls > 1:
            run()  # It takes the caches back from the kernel before.
            self._device.sync()
        start = time.perf_counter()
        for _ in range(calls):
            run()
        self._device.sync()
        return max(time.perf_counter() - start, 1e-9) / calls


@contextmanager
def _turn(limit: float, is_alone: bool = False) -> Iterator[None]:
    """The alarm ends the process even in machine code. Waiting for a turn does not count."""
    with machine_turn(is_alone):
        signal.setitimer(signal.ITIMER_REAL, limit)
        yield
        signal.setitimer(signal.ITIMER_REAL, 0)
