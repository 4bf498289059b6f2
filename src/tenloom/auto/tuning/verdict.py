"""What timings in turns say of a rival: its gain, and whether that is more than noise."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

_LEAST_NOISE = 0.01  # Where code and data happen to lie changes a time by this much.


@dataclass(frozen=True)
class Verdict:
    """A call takes `seconds`, which is `ratio` times the standard's time, give or take `noise`."""

    seconds: float
    ratio: float
    noise: float = _LEAST_NOISE

    @staticmethod
    def of(standard: Sequence[float], rival: Sequence[float]) -> Verdict:
        """From a time for each in every round. The noise is that of the median ratio, at 95%."""
        ratios = np.sort(np.divide(rival, standard))
        middle, reach = (len(ratios) - 1) / 2, math.sqrt(len(ratios))
        low = max(0, math.floor(middle - reach))
        noise = (ratios[-1 - low] - ratios[low]) / 2
        # Disturbances only add time. To win, a rival must do so in the quiet and round by round.
        quiet = np.quantile([standard, rival], 0.25, 1)
        ratio = max(quiet[1] / quiet[0], np.median(ratios))
        return Verdict(float(quiet[1]), float(ratio), max(_LEAST_NOISE, float(noise)))

    @property
    def is_win(self) -> bool:
        return self.ratio < 1 - self.noise

    def against(self, standard: str) -> str:
        """A sentence for the user."""
        speed = f"{1 / self.ratio:.2f}x {standard} when timed afresh"
        noise = f"the noise of {self.noise:.0%}"
        if self.is_win:
            return f"{speed}, in {1000 * self.seconds:.3g} ms, with {noise[4:]}."
        why = f"within {noise}" if self.ratio < 1 + self.noise else "a loss"
        return f"no gain. The best was {speed}, which is {why}."
