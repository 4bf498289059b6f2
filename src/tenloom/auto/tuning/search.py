"""Which decisions to try next."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from tenloom.auto.choices import Choices, Option
from tenloom.auto.pattern import Pattern
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage
from tenloom.tensor.compute import FormulaOp
from tenloom.tensor.graph import producers_first

Decisions = Mapping[str, Option]

# These are in logarithms of the time.
_EFFECT = 0.2  # How much a decision usually matters.
_NOISE = 0.06  # What the sum of the decisions' effects leaves unexplained.
_RANK = 0.012  # How much worse each later option on offer is expected to be.
_WORST = math.log(2)  # A failure counts as this, and a slower result as no more.
_DARING = 0.6  # How many standard deviations better than expected a change is hoped to be.
_PARENTS = 6
_LEAST_SHARE = 0.05  # A stage of little arithmetic may still wait for memory.


@dataclass(eq=False)
class _Point:
    decisions: Decisions
    score: float | None = None  # Its trial is still running if there is none.
    choices: Choices | None = None


def shares_of_work(schedule: Schedule) -> dict[str, float]:
    """By the number that starts the names of a stage's decisions: its share of the busiest's work.

    A stage has the work of those that it stands in for or that run in its loops.
    """
    work = Counter[Stage]()
    for stage in (x for x in schedule.stages if isinstance(x.op, FormulaOp) and not x.is_inlined):
        own = Pattern(stage).work
        hosts = producers_first([stage], lambda x: [x.attachment.host] if x.attachment else [])
        work.update(dict.fromkeys({*hosts, *(x.stands_for[0] for x in hosts if x.stands_for)}, own))
    return {str(stage.index): own / max(work.values()) for stage, own in work.items()}


class Search:
    """Changes one decision of a fast schedule at a time, the most hopeful change first.

    A Bayesian linear model gives each option an effect on the time. An option that was never tried
    is hopeful for being unknown, and one that helped elsewhere for its effect, so wins combine.
    `decide` runs the rules on some wishes, and gives their choices. `shares` says how much of the
    time each stage may take, and so how much can be hoped of its decisions.
    """

    def __init__(self, decide: Callable[[Decisions], Choices], shares: Mapping[str, float]) -> None:
        self._decide, self._shares = decide, shares
        self._points: dict[frozenset[tuple[str, Option]], _Point] = {}
        self._asked: set[frozenset[tuple[str, Option]]] = set()

    def note(self, decisions: Decisions, ratio: float | None = None) -> None:
        """A schedule's time next to the automatic one's, or with none, that it is being tried."""
        point = self._points.setdefault(frozenset(decisions.items()), _Point(decisions))
        point.score = None if ratio is None else min(_WORST, math.log(ratio))

    def propose(self) -> Decisions | None:
        """Wishes that were not made before. There are none left if all lead to failures."""
        scores = {x: x.score for x in self._points.values() if x.score is not None}
        parents = sorted((x for x in scores if scores[x] < _WORST), key=scores.__getitem__)
        for start in range(0, len(parents), _PARENTS):
            changes = [x for point in parents[start:][:_PARENTS] for x in self._changes(point)]
            if changes:
                predict = self._model()
                _, _, wishes = min(changes, key=lambda x: scores[x[0]] + predict(*x))
                self._asked.add(frozenset(wishes.items()))
                return wishes
        return None

    def _changes(self, point: _Point) -> Iterator[tuple[_Point, str, Decisions]]:
        point.choices = point.choices or self._decide(point.decisions)
        for name, options in point.choices.offered.items():
            for option in options:
                wishes = point.choices.taken | {name: option}
                key = frozenset(wishes.items())
                if key not in self._asked and key not in self._points:
                    yield point, name, wishes

    def _model(self) -> Callable[[_Point, str, Decisions], float]:
        """What to hope for from changing one decision of a point."""
        columns: dict[tuple[str, Option], int] = {}
        rows = [[columns.setdefault(x, len(columns)) for x in key] for key in self._points]
        design = np.zeros((len(rows), len(columns) + 1))
        for number, row in enumerate(rows):
            design[number, [*row, -1]] = 1
        scores = np.array([point.score for point in self._points.values()], float)
        is_done = ~np.isnan(scores)

        # `@` would wake BLAS's threads, which then spin while a trial is timed.
        def inverse(x: np.ndarray) -> np.ndarray:
            evidence = np.einsum("ij,ik", x, x) / _NOISE**2
            return np.linalg.inv(evidence + np.eye(x.shape[1]) / _EFFECT**2)

        totals = np.einsum("ij,i", design[is_done], scores[is_done]) / _NOISE**2
        effects = np.einsum("jk,k", inverse(design[is_done]), totals)
        spread = inverse(design)  # Trials that are running will teach what they try.

        def predict(point: _Point, name: str, wishes: Decisions) -> float:
            assert point.choices is not None
            old = columns.get((name, point.choices.taken[name]))
            new = columns.get((name, wishes[name]))
            if old is None or new is None:
                rank = point.choices.offered[name].index(wishes[name])
                share = max(_LEAST_SHARE, self._shares.get(name.partition(".")[0], 1))
                return _RANK * min(rank, 8) + 1e-4 * rank - _DARING * _EFFECT * math.sqrt(share)
            variance = spread[new, new] + spread[old, old] - 2 * spread[new, old]
            return float(effects[new] - effects[old] - _DARING * math.sqrt(max(0, variance)))

        return predict
