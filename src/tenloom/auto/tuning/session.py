"""A search in progress: what is tried, what is logged, and which schedule wins."""

from __future__ import annotations

import json
import math
import time
import warnings
import zlib
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import scheduled
from tenloom.auto.tuning.log import Log
from tenloom.auto.tuning.progress import Budget
from tenloom.auto.tuning.search import Decisions, Search, shares_of_work
from tenloom.auto.tuning.trial import WRONG, Outcome, Problem, Trial
from tenloom.auto.tuning.turns import machine_turn
from tenloom.auto.tuning.verdict import Verdict
from tenloom.auto.tuning.worker import run_trial, stop_workers
from tenloom.errors import TenloomError, diagnosis
from tenloom.ir.saving.hashing import digest
from tenloom.schedule.schedule import Schedule, create_schedule

_FINALISTS = 5
_SLOWEST_CHECKED = 0.01  # Seconds. Without a schedule, a kernel may take a hundred times as long.
_TRIAL_SECONDS, _FINAL_SECONDS = 0.2, 2.5  # Of timing.
# The ratios to the automatic schedule's time that lead after one trial, and that reach the final.
_LIKELY_WIN, _WIN = 0.95, 0.99


@dataclass(eq=False)
class _Candidate:
    """One that comes from the log has no `steps` until they are needed."""

    decisions: Decisions
    fingerprint: str
    steps: str | None = None
    ratio: float = math.inf
    kernel: bytes | None = None


class Session:
    """One search, from the automatic schedule's first run to the verdict in the log."""

    def __init__(self, problem: Problem, log: Log, executor: Executor, budget: Budget) -> None:
        self._problem, self._log, self._executor, self._budget = problem, log, executor, budget
        self._definition, self._target = log.definition, log.target
        self._search = Search(
            lambda wishes: self._decide(wishes)[0], shares_of_work(self._decide({})[1])
        )
        self._automatic = self._candidate({})
        # Earlier trials count only if they ran on the same sizes against the same schedule.
        self._setting = digest(self._automatic.fingerprint, *map(_summary, problem.samples))
        self._limits = Trial([])
        self._tried: dict[str, _Candidate] = {}
        self._running: dict[Future[Outcome], _Candidate] = {}
        self._holder: _Candidate | None = None  # The winner of an earlier search.
        self._standing = 1.0  # The ratio of the log's verdict.

    def run(self, workers: int, timeout: float | None) -> Verdict | None:
        """The result is that of the best finalist, if there was one."""
        try:
            self._start(timeout)
            self._resume()
            self._explore(workers)
            self._stop(idle_too=False)
            return self._final()
        finally:
            self._stop(idle_too=True)

    def _explore(self, workers: int) -> None:
        while True:
            while len(self._running) < workers:
                with machine_turn(is_alone=False):
                    candidate = self._next()
                if candidate is None:
                    break
                self._running[self._submit([candidate], _TRIAL_SECONDS)] = candidate
            if not self._running or self._budget.is_over:
                return
            for future in wait(self._running, self._budget.patience, FIRST_COMPLETED).done:
                self._record(self._running.pop(future), future)
            self._budget.show()

    def _decide(self, wishes: Decisions) -> tuple[Choices, Schedule]:
        choices, constants = Choices(wishes), self._definition.constants
        return choices, scheduled(self._definition.outputs, self._target, choices, constants)

    def _stop(self, idle_too: bool) -> None:
        for future in self._running:
            future.cancel()
        stop_workers(self._problem, idle_too=idle_too)

    def _start(self, timeout: float | None) -> None:
        """Run the automatic schedule, which shows what trials may take."""
        began, limit = time.monotonic(), timeout or 0.0
        self._problem = replace(self._problem, automatic=self._steps(self._automatic))
        first = Trial([], build_limit=limit, run_limit=limit)
        outcome = self._executor.submit(run_trial, self._problem, first).result()
        if outcome.failure or outcome.kernel is None:
            what = "cannot tune, since a worker could not run the automatic schedule"
            raise TenloomError(diagnosis(what, outcome.failure))
        self._problem = replace(self._problem, automatic=outcome.kernel)
        call, taken = outcome.verdicts[0].seconds, time.monotonic() - began
        build_limit, run_limit = timeout or 5 + 4 * taken, timeout or 2 + 40 * call
        self._limits = Trial([], build_limit=build_limit, run_limit=run_limit)
        self._budget.begin(call, _FINAL_SECONDS, 4 * (_FINALISTS + 1) * call)
        if call < _SLOWEST_CHECKED and not self._target.is_gpu and not self._definition.constants:
            self._check_reference()

    def _check_reference(self) -> None:
        """Trials are compared with the automatic schedule, and that with the plain loops."""
        plain = self._definition.saved(create_schedule(self._definition.outputs))
        trial = replace(self._limits, entrants=[plain], only_checks=True)
        future = self._executor.submit(run_trial, self._problem, trial)
        if not future.exception() and (failure := future.result().failure).startswith(WRONG):
            warnings.warn(
                "the unscheduled loops disagree with the automatic schedule, which trials are "
                f"compared with:{failure.partition(':')[2]}. A long sum of floats may round that "
                "differently. Otherwise it is a fault in tenloom.",
                RuntimeWarning,
                stacklevel=5,
            )

    def _resume(self) -> None:
        self._learn(self._automatic, 1.0)
        for decisions, fingerprint, ratio in self._log.trials(self._setting):
            self._learn(_Candidate(decisions, fingerprint), ratio)
        # The log's winner may be one that the rules can no longer make. It has to win again.
        if (schedule := self._log.schedule_of(best := self._log.best())) is not None:
            known = self._definition.fingerprint_of(schedule), self._definition.saved(schedule)
            holder = _Candidate(best.get("decisions", {}), *known)
            outcome = self._submit([holder], _TRIAL_SECONDS).result()
            if not outcome.failure:
                holder.ratio, holder.kernel = outcome.verdicts[0].ratio, outcome.kernel
                self._holder = self._tried[holder.fingerprint] = holder
                self._standing = min(1, holder.ratio)

    def _next(self) -> _Candidate | None:
        while self._budget.allows(len(self._running)) and (wishes := self._search.propose()):
            try:
                candidate = self._candidate(wishes)
            except Exception as error:  # Rules offer decisions one by one. Some may not combine.
                self._log.append("trial", decisions=wishes, failure=f"no schedule: {error}")
                self._budget.count(math.inf)
                continue
            if candidate.fingerprint not in self._tried:
                self._tried[candidate.fingerprint] = candidate
                self._search.note(candidate.decisions)
                return candidate
        return None

    def _candidate(self, wishes: Decisions) -> _Candidate:
        choices, schedule = self._decide(wishes)
        fingerprint = self._definition.fingerprint_of(schedule)
        return _Candidate(choices.taken, fingerprint, self._definition.saved(schedule))

    def _steps(self, candidate: _Candidate) -> str:
        candidate.steps = candidate.steps or self._candidate(candidate.decisions).steps
        return str(candidate.steps)

    def _submit(self, candidates: list[_Candidate], seconds: float) -> Future[Outcome]:
        to_beat = min(x.ratio for x in self._tried.values())
        entrants = [x.kernel or self._steps(x) for x in candidates]
        trial = replace(self._limits, entrants=entrants, seconds=seconds, to_beat=to_beat)
        return self._executor.submit(run_trial, self._problem, trial)

    def _record(self, candidate: _Candidate, future: Future[Outcome]) -> None:
        if future.cancelled() or future.exception() or not future.result().was_tried:
            # That says nothing of the schedule, so a later search tries it again.
            self._budget.count(math.inf)
            return
        outcome = future.result()
        if outcome.failure:
            ratio, result = math.inf, {"failure": outcome.failure}
        else:
            ratio, result = outcome.verdicts[0].ratio, _measured(outcome.verdicts[0])
        known = {"schedule": candidate.fingerprint, "decisions": candidate.decisions}
        self._log.append("trial", setting=self._setting, **known, **result)
        self._budget.count(ratio)
        candidate.kernel = outcome.kernel
        self._learn(candidate, ratio)
        if ratio < min(
            _LIKELY_WIN, _WIN * self._standing
        ):  # The search may never get to its final.
            self._crown(candidate, result)

    def _learn(self, candidate: _Candidate, ratio: float) -> None:
        self._tried[candidate.fingerprint], candidate.ratio = candidate, ratio
        self._search.note(candidate.decisions, ratio)

    def _final(self) -> Verdict | None:
        """Among many trials, the best time is partly luck. So the best few are timed again."""
        best = sorted((x for x in self._tried.values() if x.ratio < _WIN), key=lambda x: x.ratio)
        finalists = list(dict.fromkeys([*filter(None, [self._holder]), *best]))[:_FINALISTS]
        verdict = None
        if finalists:
            outcome = self._submit(finalists, self._budget.final_seconds).result()
            if outcome.failure:
                warnings.warn(f"the search's final failed: {outcome.failure}", stacklevel=1)
                return None
            results = zip(outcome.verdicts, finalists, strict=True)
            verdict, winner = min(results, key=lambda x: (not x[0].is_win, x[0].ratio))
            if verdict.is_win:
                self._crown(winner, _measured(verdict))
                self._budget.show(verdict.ratio)
                return verdict
        self._log.append("best", steps=None)
        self._budget.show(1.0)
        return verdict

    def _crown(self, winner: _Candidate, result: dict[str, Any]) -> None:
        self._standing, steps = result["ratio"], json.loads(self._steps(winner))
        self._log.append("best", decisions=winner.decisions, **result, steps=steps)


def _measured(verdict: Verdict) -> dict[str, Any]:
    return {name: float(f"{value:.4g}") for name, value in asdict(verdict).items()}


def _summary(sample: Any) -> str:
    """The values in an array of integers may be lengths, which speed depends on."""
    if not isinstance(sample, np.ndarray):
        return str(getattr(sample, "shape", sample))
    return f"{sample.shape}{zlib.crc32(sample.tobytes()) if sample.dtype.kind in 'iu' else ''}"
