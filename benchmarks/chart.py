"""Results as a picture."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_COLOURS = "#1f6fb2", "#e08a1e"


def draw(name: str, ratios: Mapping[tuple[str, int], float]) -> None:
    """A bar for each case and number of threads, from 1x to its speed-up over the best peer."""
    cases = list(dict.fromkeys(case for case, _ in ratios))
    figure = Figure(figsize=(8, 0.34 * len(cases) + 1), layout="constrained")
    axes = figure.subplots()
    for place, count in enumerate(sorted({count for _, count in ratios})):
        own = [case for case in cases if (case, count) in ratios]
        rows = [cases.index(case) + 0.4 * place - 0.2 for case in own]
        label = f"{count} thread{'s' * (count > 1)}"
        gains = [ratios[case, count] - 1 for case in own]
        axes.barh(rows, gains, 0.38, left=1, color=_COLOURS[place], label=label)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(cases)), cases)
    axes.invert_yaxis()
    axes.set_xlabel("Untuned speed over the best peer's; left of the line is a loss")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.use_sticky_edges = False
    axes.legend(loc="lower right")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tenloom"}):
        figure.savefig(DOCS / f"{name}.svg", metadata={"Date": None, "Creator": None})
