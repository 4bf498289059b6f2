"""Forward and backward through the ragged softmax pooling of examples/, against PyTorch."""

from __future__ import annotations

import runpy
from collections.abc import Callable
from functools import partial

import torch
from harness import THREADS, table
from ragged import EXAMPLES, SEGMENTS, Case, Sides, measure, random_starts


def training_sides(width: int, count: int) -> Sides:
    """Forward and backward by autograd. Each side gives the gradient of the scores."""
    Starts = torch.from_numpy(random_starts("int32"))
    rows, Owner = int(Starts[-1]), torch.repeat_interleave(Starts.diff().long())
    Scores, Data = (torch.rand(rows) * 8).requires_grad_(), torch.rand(rows, width).requires_grad_()
    Head = torch.rand(SEGMENTS, width) - 0.5

    def composed() -> torch.Tensor:
        Peak = torch.full((SEGMENTS,), -torch.inf).scatter_reduce_(
            0, Owner, Scores.detach(), "amax"
        )
        Exp = (Scores - Peak.index_select(0, Owner)).exp()
        Total = torch.zeros(SEGMENTS).index_add_(0, Owner, Exp)
        Weighted = Data * (Exp / Total.index_select(0, Owner))[:, None]
        return torch.zeros(SEGMENTS, width).index_add_(0, Owner, Weighted)

    def step(forward: Callable[[], torch.Tensor]) -> torch.Tensor:
        # These gradients cancel to near zero, so they are moved to where a ratio can compare them.
        return torch.autograd.grad(forward(), [Scores, Data], Head)[0] + 4

    ours = runpy.run_path(str(EXAMPLES / "ragged_training.py"))["softmax_pooling"]
    return {
        "tenloom": partial(step, partial(ours, Starts, Scores, Data)),
        "PyTorch": partial(step, composed),
    }


def report() -> str:
    rows = []
    for width in 32, 128:
        for count in THREADS:
            ours, theirs = measure(Case("", partial(training_sides, width)), count).values()
            times = f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}x"
            rows.append([str(width), str(count), *times])
    return table(["Width", "Threads", "tenloom, ms", "PyTorch, ms", "Speed-up"], rows)


if __name__ == "__main__":
    print(report())
