"""`tl.tune`."""

from __future__ import annotations

from concurrent.futures import Executor
from typing import Any

from tenloom.auto.scheduler import autoschedule
from tenloom.auto.tuning.log import Log, LogName
from tenloom.auto.tuning.samples import is_input
from tenloom.auto.tuning.task import TuningTask
from tenloom.auto.tuning.tuner import Tuner
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model.model import Model
from tenloom.frontend.model.tuning import tune_model
from tenloom.ir.expr import Var
from tenloom.target import Target
from tenloom.tensor.tensor import Tensor

_USUAL_SECONDS = 60


def tune(
    args: Any,
    target: str | Target | None = None,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    inputs: Any = None,
    log: LogName = None,
    executor: Executor | None = None,
    workers: int | None = None,
    timeout: float | None = None,
    progress: bool = True,
) -> Any:
    """The fastest schedule that a search around the automatic one finds, by measuring.

    `args` are as for `build`. If `args` is a compiled model, so is the result, and `inputs` are
    those of a call. The search ends after `seconds` or `trials`, by default a minute.
    `inputs` gives typical sizes, scalars and arrays of indices. Results are added to the `log`,
    where `jit` and later searches find them. Up to `workers` trials run at once on the `executor`,
    and each may take `timeout` seconds to build, and as long to run.
    """
    if seconds is None and trials is None:
        seconds = _USUAL_SECONDS
    tuner = Tuner(seconds, trials, log, executor, workers, timeout, progress)
    if isinstance(args, Model):
        if target is not None and Target(target).built_in != args.target:
            what = f"cannot tune a model for '{target}', since it is built for '{args.target}'"
            raise ArgumentError(diagnosis(what, "Give the target to tl.compile."))
        return tune_model(args, inputs, tuner)
    is_list = isinstance(args, list | tuple) and all(isinstance(x, Tensor | Var) for x in args)
    if not is_list or all(map(is_input, args)):
        advice = "Pass a list of the inputs and the outputs, such as [A, B, C], or a model."
        raise ArgumentError(diagnosis("tune needs the kernel's arguments", advice))
    machine = Target("llvm" if target is None else target)
    definition = TuningTask([x for x in args if not is_input(x)])
    book = Log(log, definition, machine)
    tuner.search(definition.outputs[-1].name, args, inputs, book)
    return book.schedule_of(book.best()) or autoschedule(definition.outputs, machine)
