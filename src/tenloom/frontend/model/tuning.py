"""Tuning a compiled model: its slowest kernels one by one, and then the whole against the old."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tenloom.auto.building.kernels import build_kernels
from tenloom.auto.building.scheduling import as_planned, constants_of
from tenloom.auto.tuning.log import Log
from tenloom.auto.tuning.task import TuningTask
from tenloom.auto.tuning.tuner import Tuner
from tenloom.auto.tuning.turns import machine_turn
from tenloom.auto.tuning.verdict import Verdict
from tenloom.errors import ArgumentError, diagnosis
from tenloom.frontend.model.compiling import as_examples
from tenloom.frontend.model.model import Model
from tenloom.frontend.model.sources import Examples
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.backend.executable import Executable
from tenloom.relax.backend.profiling import StepProfile
from tenloom.relax.backend.replacing import unpacked, with_kernels
from tenloom.target import Target

# A search of less than this only starts its workers, and one of less than this share cannot matter.
_LEAST_SECONDS, _LEAST_TRIALS, _LEAST_SHARE = 3.0, 4, 0.01
_FINAL_SHARE, _USUAL_FINAL_SECONDS = 0.1, 2.0  # Of the budget, for timing the whole model.
_LEAST_ROUNDS = 7


def tune_model(model: Model, inputs: Any, tuner: Tuner) -> Model:
    """A model with the tuned kernels, or else `model` itself if they do not make it faster."""
    began, name = time.monotonic(), model.interface.name
    if (examples := as_examples(inputs)) is None:
        advice = "Pass inputs=, a tuple or a dict as for tl.compile."
        raise ArgumentError(diagnosis(f"tuning '{name}' needs typical inputs", advice))
    version, placed, operands = model.rehearsal(*examples)
    built, target = version.built, Target(model.target)
    if built.kernels and not built.sources:
        what = f"cannot tune '{name}', which was stored without the definitions of its kernels"
        raise ArgumentError(diagnosis(what, "Tune what tl.compile gives, and then save that."))
    books = {
        kernel: Log(tuner.log, TuningTask([*x.definition.outputs], constants_of(x)), target)
        for kernel, (x, _) in built.sources.items()
        if isinstance(x, DefinedFunction)
    }
    earlier = {kernel: book.best() for kernel, book in books.items()}
    final = _USUAL_FINAL_SECONDS if tuner.seconds is None else _FINAL_SHARE * tuner.seconds
    shares = _shares(model.profile(*examples.args, **examples.named), built, tuner)
    arguments = placed.graph.arguments_of(shares, operands) if shares else {}
    left = sum(shares.values())
    for kernel, share in shares.items():
        own = replace(
            tuner, trials=tuner.trials and round(tuner.trials * share / sum(shares.values()))
        )
        if tuner.seconds is not None:  # What one search leaves goes to the others.
            seconds = began + tuner.seconds - 1.5 * final - time.monotonic()
            own, left = replace(own, seconds=max(0, seconds * share / left)), left - share
        function, packings = built.sources[kernel]
        assert isinstance(function, DefinedFunction)
        given = unpacked(arguments[kernel], function, packings)
        with as_planned(function):
            label = f"{kernel.removeprefix('fused_')} ({share:.0%})"
            own.search(label, function.definition.args, given, books[kernel])

    rebuilt = _with_winners(
        built, {k: Log(tuner.log, x.definition, target) for k, x in books.items()}
    )
    tuned = model if rebuilt is built else model.with_build(version, rebuilt)
    if not tuner.measures:
        return tuned
    if tuned is model:
        tuner.say(name, "no gain. No kernel has a schedule that beats its automatic one.")
        return model
    verdict = _race(model, tuned, examples, final)
    tuner.say(name, verdict.against("the model as it was"))
    if verdict.is_win:
        return tuned
    for kernel in shares:  # Alone, a kernel had its weights in the cache. The model's word counts.
        if books[kernel].best() is not earlier[kernel]:
            books[kernel].append("best", steps=earlier[kernel].get("steps"))
    return model


def _shares(profile: Sequence[StepProfile], built: Executable, tuner: Tuner) -> dict[str, float]:
    """The kernels that the budget suffices for, slowest first, with their shares of the time."""
    total, first_names = sum(x.seconds for x in profile), dict[object, str]()
    seconds = defaultdict[str, float](float)
    for step in profile if tuner.measures else ():
        if isinstance(built.sources[step.kernel].function, DefinedFunction):
            name = first_names.setdefault(built.kernels[step.kernel], step.kernel)
            seconds[name] += step.seconds
    shares: dict[str, float] = {}
    for name, taken in sorted(seconds.items(), key=lambda x: -x[1]):
        part = taken / total / (taken / total + sum(shares.values()))
        budgets = (tuner.seconds, _LEAST_SECONDS), (tuner.trials, _LEAST_TRIALS)
        is_starved = any(given is not None and part * given < least for given, least in budgets)
        if shares and (is_starved or taken < _LEAST_SHARE * total):
            break
        shares[name] = taken / total
    return shares


def _with_winners(built: Executable, books: dict[str, Log]) -> Executable:
    names = [name for name, book in books.items() if book.best().get("steps") is not None]
    if not names:
        return built
    functions, book = [built.sources[name].function for name in names], books[names[0]]
    kernels = build_kernels(functions, book.target, book.path)
    return with_kernels(built, dict(zip(names, kernels, strict=True)))


def _race(old: Model, new: Model, examples: Examples, seconds: float) -> Verdict:
    """Calls in turns, each from the same state."""
    times: dict[Model, list[float]] = {old: [], new: []}
    end = time.monotonic() + seconds
    with machine_turn(is_alone=True):
        while len(times[old]) <= _LEAST_ROUNDS or time.monotonic() < end:
            for model in (old, new) if len(times[old]) % 2 else (new, old):
                for _ in range(2):  # The first takes the caches back from the other.
                    _, placed, operands = model.rehearsal(*examples)
                    start = time.perf_counter()
                    placed.run(*operands)
                    placed.graph.memory.device.sync()
                times[model].append(time.perf_counter() - start)
    return Verdict.of(times[old], times[new])
