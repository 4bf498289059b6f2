"""Timing calls."""

from __future__ import annotations

import itertools
import math
import numbers
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tenloom.errors import ArgumentError, diagnosis


@dataclass(frozen=True)
class BenchmarkResult:
    """The seconds that one call took, on average, in each repeat."""

    results: tuple[float, ...]

    @property
    def mean(self) -> float:
        return float(np.mean(self.results))

    @property
    def median(self) -> float:
        return float(np.median(self.results))

    @property
    def min(self) -> float:
        return min(self.results)

    @property
    def max(self) -> float:
        return max(self.results)

    @property
    def std(self) -> float:
        return float(np.std(self.results))

    def __str__(self) -> str:
        units = (("s", 1.0), ("ms", 1e-3), ("us", 1e-6))
        unit, scale = next((pair for pair in units if self.median >= pair[1]), units[-1])
        names = ("mean", "median", "min", "max", "std")
        return ", ".join(f"{name} {getattr(self, name) / scale:.3f} {unit}" for name in names)


@dataclass(frozen=True)
class Timer:
    """Times `repeat` runs of `number` calls, after one call to warm up.

    A run shorter than `min_repeat_ms` is dropped, and made again with more calls. `wait` returns
    when the calls so far have finished. `prepare` is given the arguments before each run.
    """

    function: Callable[..., object]
    number: int
    repeat: int
    min_repeat_ms: float
    wait: Callable[[], None]
    prepare: Callable[..., object] | None = None
    cooldown_interval_ms: float = 0
    repeats_to_cooldown: int = 1

    def __post_init__(self) -> None:
        for name in "number", "repeat", "repeats_to_cooldown":
            if not isinstance(count := getattr(self, name), numbers.Integral) or count < 1:
                what = f"{name} must be a positive integer, but got {count!r}"
                raise ArgumentError(diagnosis(what))
        for name in "min_repeat_ms", "cooldown_interval_ms":
            if not isinstance(span := getattr(self, name), numbers.Real) or not math.isfinite(span):
                raise ArgumentError(diagnosis(f"{name} must be a finite number, but got {span!r}"))

    def __call__(self, *args: object) -> BenchmarkResult:
        function, number, least = self.function, self.number, self.min_repeat_ms / 1000
        function(*args)
        self.wait()
        results: list[float] = []
        while len(results) < self.repeat:
            if self.prepare:
                self.prepare(*args)
            start = time.perf_counter()
            for _ in itertools.repeat(None, number):
                function(*args)
            self.wait()
            elapsed = time.perf_counter() - start
            if elapsed >= least:
                results.append(elapsed / number)
                if self.cooldown_interval_ms > 0 and not len(results) % self.repeats_to_cooldown:
                    time.sleep(self.cooldown_interval_ms / 1000)
            else:
                number = int(1.2 * number * least / max(elapsed, 1e-7)) + 1
        return BenchmarkResult(tuple(results))
