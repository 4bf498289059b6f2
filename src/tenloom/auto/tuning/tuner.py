"""The search for one kernel's schedule."""

from __future__ import annotations

import numbers
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from tenloom.auto.tuning.log import Log, LogName
from tenloom.auto.tuning.progress import Budget
from tenloom.auto.tuning.samples import Argument, samples_for
from tenloom.auto.tuning.session import Session
from tenloom.auto.tuning.trial import Problem
from tenloom.errors import ArgumentError, TargetError, diagnosis
from tenloom.ir.saving.files import save_json
from tenloom.runtime.support.cpus import usable_cpus
from tenloom.runtime.support.threads import num_threads

_MAX_WORKERS = 8


@dataclass(frozen=True)
class Tuner:
    """The options of `tl.tune`."""

    seconds: float | None
    trials: int | None
    log: LogName
    executor: Executor | None
    workers: int | None
    timeout: float | None
    progress: bool

    def __post_init__(self) -> None:
        if not isinstance(self.executor, Executor | None):
            what = f"cannot run trials on a {type(self.executor).__name__}"
            advice = "Pass a concurrent.futures.Executor. For Dask, that is client.get_executor()."
            raise ArgumentError(diagnosis(what, advice))
        _require("seconds", self.seconds, numbers.Real, 0)
        _require("trials", self.trials, numbers.Integral, 0)
        _require("workers", self.workers, numbers.Integral, 1)
        _require("timeout", self.timeout, numbers.Real, 0.001)

    @property
    def measures(self) -> bool:
        return self.seconds != 0 and self.trials != 0

    def search(self, name: str, args: Sequence[Argument], inputs: Any, book: Log) -> None:
        """Spend the budget on the definition of `book`, and write the winner there."""
        if book.target.kind.is_accelerator:
            what = f"cannot tune for the accelerator '{book.target}'"
            why = "Trials are timed on this machine's CPU. Use tl.autoschedule, which needs none."
            raise TargetError(diagnosis(what, why))
        samples = samples_for(args, inputs, book.definition)
        if not self.measures:
            return
        book.require_writable()
        workers, target = self.workers or min(_MAX_WORKERS, usable_cpus()), book.target
        key, saved = uuid.uuid4().hex, save_json(list(args))
        problem = Problem(key, saved, samples, target.built_in, target.cpu, num_threads())
        given = self.executor
        with (
            ThreadPoolExecutor(workers) if given is None else nullcontext(given) as runner,
            Budget(self.seconds, self.trials, name, self.progress) as budget,
        ):
            verdict = Session(problem, book, runner, budget).run(workers, self.timeout)
        nothing = f"no gain. None of {budget.done} trials beat the automatic schedule."
        self.say(name, verdict.against("the automatic schedule") if verdict else nothing)

    def say(self, name: str, outcome: str) -> None:
        """Tell the user how a search ended."""
        if self.progress:
            print(f"Tuned {name}: {outcome}", file=sys.stderr)


def _require(name: str, value: Any, kind: Any, least: float) -> None:
    if value is not None and not (isinstance(value, kind) and least <= value <= 1e8):
        noun = "a whole number" if kind is numbers.Integral else "a number"
        what = f"{name} must be {noun} from {least} to 100,000,000, but is {value!r}"
        raise ArgumentError(diagnosis(what))
