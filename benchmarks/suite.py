"""Automatic schedules against NumPy, PyTorch, hand-scheduled Halide, ONNX Runtime and Numba.

    python benchmarks/suite.py [WORD ...]

runs the cases whose names have all the words, such as `conv threads=1`.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numba
import numpy as np
import torch
from chart import draw
from harness import THREADS, best_times, geometric_mean, table, threads
from suite_cases import NEIGHBOURS, SUITE, Case, writing

import tenloom as tl

LIBRARIES = ("NumPy", "PyTorch")


@dataclass(frozen=True)
class Result:
    case: str
    threads: int
    ours: float
    peers: dict[str, float]

    @property
    def over_libraries(self) -> float:
        return min(self.peers[name] for name in LIBRARIES if name in self.peers) / self.ours

    @property
    def best_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def over_best(self) -> float:
        return self.peers[self.best_peer] / self.ours


def measure(case: Case, count: int) -> Result:
    torch.set_num_threads(count)
    numba.set_num_threads(count)
    with threads(count), torch.inference_mode():
        kernel = tl.build(tl.autoschedule(case.args[-1], "llvm"), case.args)
        sides = {"tenloom": writing(kernel, *case.arrays), **case.peers(count)}
        expected = np.array(sides["tenloom"]())
        for name, run in sides.items():
            case.arrays[-1].fill(-1)
            np.testing.assert_allclose(np.asarray(run()), expected, 1e-4, 1e-3, False, name)
        times = best_times(sides, rounds=3, seconds=0.15)
    shown = ", ".join(f"{name} {seconds * 1e3:.3g}" for name, seconds in times.items())
    print(f"{case.name}, threads={count}, ms: {shown}", file=sys.stderr)
    return Result(case.name, count, times.pop("tenloom"), times)


def results(makers: Iterable[Callable[[], Case]], words: Sequence[str] = ()) -> list[Result]:
    return [
        measure(case, count)
        for case in (make() for make in makers)
        for count in THREADS
        if all(word.lower() in f"{case.name} threads={count}".lower() for word in words)
    ]


def summary(found: Sequence[Result]) -> str:
    """A table with a row for each case, and its means."""
    counts = sorted({result.threads for result in found})
    header, rows = ["Case"], {result.case: [result.case] for result in found}
    means, leasts = ["**Geometric mean**"], ["**Least**"]
    for count in counts:
        header += [f"{count} thread{'s' * (count > 1)}, ms", "NumPy, PyTorch", "Best peer"]
        column = [result for result in found if result.threads == count]
        for x in column:
            ratios = f"{x.over_libraries:.2f}x", f"{x.over_best:.2f}x {x.best_peer}"
            rows[x.case] += [f"{x.ours * 1e3:.3g}", *ratios]
        both = [x.over_libraries for x in column], [x.over_best for x in column]
        means += ["", *(f"**{geometric_mean(ratios):.2f}x**" for ratios in both)]
        leasts += ["", *(f"{min(ratios):.2f}x" for ratios in both)]
    return table(header, [*rows.values(), means, leasts])


def report() -> str:
    suite, neighbours = results(SUITE), results(NEIGHBOURS)
    draw("suite", {(x.case, x.threads): x.over_best for x in suite})
    return f"{summary(suite)}\n\nOn neighbouring shapes:\n\n{summary(neighbours)}"


if __name__ == "__main__":
    print(summary(results(SUITE + NEIGHBOURS, words=sys.argv[1:])))
