"""`tune`."""

from __future__ import annotations

import numbers
import uuid
from collections.abc import Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any

from tenloom.auto.scheduler import autoschedule
from tenloom.auto.tuning.log import Log, LogName
from tenloom.auto.tuning.progress import Budget
from tenloom.auto.tuning.samples import Argument, is_input, samples_for
from tenloom.auto.tuning.session import Session
from tenloom.auto.tuning.task import TuningTask
from tenloom.auto.tuning.trial import Problem
from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir.expr import Var
from tenloom.ir.saving.files import save_json
from tenloom.runtime.support.cpus import usable_cpus
from tenloom.runtime.support.threads import num_threads
from tenloom.schedule.schedule import Schedule
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

_USUAL_SECONDS = 60
_MAX_WORKERS = 8


def tune(
    args: Sequence[Argument],
    target: str | Target = "llvm",
    *,
    seconds: float | None = None,
    trials: int | None = None,
    inputs: Any = None,
    log: LogName = None,
    executor: Executor | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Schedule:
    """The fastest schedule that a search around the automatic one finds, by measuring.

    `args` are as for `build`. The search ends after `seconds` or `trials`, by default a minute.
    `inputs` gives typical sizes, scalars and arrays of indices. Results are added to the `log`,
    where `jit` and later searches find them. Up to `workers` trials run at once on the `executor`,
    and each may take `timeout` seconds to build, and as long to run.
    """
    _check(args, executor)
    _require("seconds", seconds, numbers.Real, 0)
    _require("trials", trials, numbers.Integral, 0)
    _require("workers", workers, numbers.Integral, 1)
    _require("timeout", timeout, numbers.Real, 0.001)
    if seconds is None and trials is None:
        seconds = _USUAL_SECONDS
    workers = workers or min(_MAX_WORKERS, usable_cpus())
    machine, definition = Target(target), TuningTask([x for x in args if not is_input(x)])
    samples, book = samples_for(args, inputs, definition), Log(log, definition, machine)
    if seconds != 0 and trials != 0:
        book.require_writable()
        key, saved = uuid.uuid4().hex, save_json(list(args))
        problem = Problem(key, saved, samples, machine.built_in, machine.cpu, num_threads())
        pool = ThreadPoolExecutor(workers) if executor is None else nullcontext(executor)
        with (
            pool as runner,
            Budget(seconds, trials, definition.outputs[-1].name, progress) as budget,
        ):
            Session(problem, book, runner, budget).run(workers, timeout)
    return book.schedule_of(book.best()) or autoschedule(definition.outputs, machine)


def _check(args: Any, executor: Any) -> None:
    is_list = isinstance(args, list | tuple) and all(isinstance(x, Tensor | Var) for x in args)
    if not is_list or all(map(is_input, args)):
        advice = "Pass a list of the inputs and the outputs, such as [A, B, C]."
        raise ArgumentError(diagnosis("tune needs the kernel's arguments", advice))
    if not isinstance(executor, Executor | None):
        what = f"cannot run trials on a {type(executor).__name__}"
        advice = "Pass a concurrent.futures.Executor. For Dask, that is client.get_executor()."
        raise ArgumentError(diagnosis(what, advice))


def _require(name: str, value: Any, kind: Any, least: float) -> None:
    if value is not None and not (isinstance(value, kind) and least <= value <= 1e8):
        noun = "a whole number" if kind is numbers.Integral else "a number"
        what = f"{name} must be {noun} from {least} to 100,000,000, but is {value!r}"
        raise ArgumentError(diagnosis(what))
