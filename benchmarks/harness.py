"""Fair timing: the sides take turns, and each gets a pause for the last one's threads to sleep."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from threadpoolctl import threadpool_limits

import tenloom as tl

PAUSE = 0.3
THREADS = (1, 2)


def best_times(
    sides: Mapping[str, Callable[[], object]], rounds: int = 3, seconds: float = 0.25
) -> dict[str, float]:
    """Each side's best time for one call. Check the results before asking."""
    best = dict.fromkeys(sides, math.inf)
    # One thread leaves nothing spinning, so its turns can be short, and share the machine's moods.
    pause, turns = (PAUSE, 1) if tl.runtime.num_threads() > 1 else (0, 4)
    for _ in range(rounds * turns):
        for name, run in sides.items():
            time.sleep(pause)
            # A batch lasts about a millisecond, so that reading the clock costs nothing.
            batch = max(1, int(1e-3 / min(_timed(run, 1), _timed(run, 1))))
            deadline = time.perf_counter() + seconds / turns
            while True:
                best[name] = min(best[name], _timed(run, batch))
                if time.perf_counter() > deadline:
                    break
    return best


def _timed(run: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) / count


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Give tenloom, BLAS and OpenMP the same number of threads."""
    before = tl.runtime.num_threads()
    tl.runtime.set_num_threads(count)
    with threadpool_limits(count):
        yield
    tl.runtime.set_num_threads(before)


def geometric_mean(values: Sequence[float]) -> float:
    return math.exp(sum(map(math.log, values)) / len(values))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


class Result(NamedTuple):
    """A case, with its speed over its peer's for each number of threads."""

    name: str
    ratios: Sequence[float]


def summary(families: Mapping[str, Sequence[Result]], counts: Sequence[int], floor: float) -> str:
    """The means by family, and then the cases under the `floor`. A case may be in several."""
    labels = [f"{count} thread{'s' * (count > 1)}" for count in counts]
    rows = []
    for family, results in families.items():
        rows.append([family, str(len(results))])
        for ratios in zip(*(result.ratios for result in results), strict=True):
            rows[-1] += [f"{geometric_mean(ratios):.2f}x", f"{min(ratios):.2f}x"]
    header = [f"{label}, {what}" for label in labels for what in ("geometric mean", "least")]
    means = table(["Family", "Cases", *header], rows)
    lost = {x.name: x.ratios for xs in families.values() for x in xs if min(x.ratios) < floor}
    if not lost:
        return f"{means}\n\nNo case is under {floor}x."
    worst_first = sorted(lost, key=lambda name: min(lost[name]))
    losses = [[name, *(f"{ratio:.2f}x" for ratio in lost[name])] for name in worst_first]
    return f"{means}\n\n{table([f'Cases under {floor}x', *labels], losses)}"
