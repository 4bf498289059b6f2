"""How much of a search's budget is spent, and the bar that shows it."""

from __future__ import annotations

import math
import time

from tqdm import tqdm

_BAR = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
_REFRESH = 0.5  # Seconds.


class Budget:
    """Some of the `seconds` are kept back for the final."""

    def __init__(self, seconds: float | None, trials: int | None, name: str, show: bool) -> None:
        self._seconds = math.inf if seconds is None else seconds
        self._trials = math.inf if trials is None else trials
        self._began, self._end = time.monotonic(), math.inf
        self.final_seconds = 0.0
        self.done = self._failed = 0
        self._automatic, self._best = 0.0, 1.0
        self._bar = tqdm(desc=f"Tuning {name}", total=1, bar_format=_BAR, disable=not show)

    def __enter__(self) -> Budget:
        return self

    def __exit__(self, *failure: object) -> None:
        self._bar.close()

    def begin(self, automatic: float, usual_final: float, least_final: float) -> None:
        """The automatic schedule's time is known, and with it how long a final takes."""
        self._automatic = automatic
        self.final_seconds = min(usual_final, self._seconds / 15, self._trials / 20)
        kept = 1.3 * max(self.final_seconds, least_final)
        self._end = self._began + self._seconds - min(kept, self._seconds / 2)

    def allows(self, running: int) -> bool:
        """Whether another trial may start, and is likely to end in time."""
        now = time.monotonic()
        usual = (now - self._began) / self.done if self.done else 0
        return self.done + running < self._trials and now + (running + 1) * usual < self._end

    @property
    def is_over(self) -> bool:
        return time.monotonic() >= self._end

    @property
    def patience(self) -> float:
        return max(0, min(_REFRESH, self._end - time.monotonic()))

    def count(self, ratio: float) -> None:
        self.done += 1
        self._failed += ratio == math.inf
        self._best = min(self._best, ratio)

    def show(self, verdict: float | None = None) -> None:
        spent = max((time.monotonic() - self._began) / self._seconds, self.done / self._trials)
        self._bar.n, ratio = (1, verdict) if verdict else (min(1, spent), self._best)
        failed = f" ({self._failed} failed)" if self._failed else ""
        speed = f"{1000 * ratio * self._automatic:.3g} ms, {1 / ratio:.2f}x automatic"
        self._bar.set_postfix_str(f"{self.done} trials{failed}, {speed}")
