"""The innermost loops of a stage, and the loops that are left around them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tenloom.auto.pattern import Pattern, Run
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar


@dataclass(frozen=True, eq=False)
class Stride:
    """A loop that goes along `axes`, `size` elements at a time."""

    axes: Run
    loop: IterVar
    size: int = 1


@dataclass(eq=False)
class InnerLoops:
    """What a stage does in one step of its `strides`, which are free to be tiled and shared out.

    `helpers` are the stages that belong directly inside the last of those loops.
    """

    stage: Stage
    strides: list[Stride]
    helpers: list[Stage] = field(default_factory=list)

    def attach_helpers(self, loop: IterVar | None = None) -> None:
        for helper in self.helpers:
            if loop is None:
                loop = self.strides[-1].loop if self.strides else self.stage.fuse()
            helper.compute_at(self.stage, loop)


def put_last(stage: Stage, loops: Sequence[IterVar]) -> None:
    """Make these the innermost loops, in this order."""
    order = [leaf for leaf in stage.leaf_iter_vars if leaf not in set(loops)] + list(loops)
    moved = [new for old, new in zip(stage.leaf_iter_vars, order, strict=True) if old is not new]
    if moved:
        first = next(n for n, leaf in enumerate(order) if leaf is moved[0])
        stage.reorder(*order[first:])


def vector_runs(pattern: Pattern, axes: Sequence[IterVar], lanes: int) -> list[Run]:
    """The axes one by one, but for the last few, which are one run if that fills vectors better."""
    last = pattern.runs(axes)[-1] if axes else ()
    for count in range(1, len(last)):
        length = pattern.volume(last[-count:])
        is_known = all(map(pattern.is_constant, last[-count:]))
        if is_known and (length % lanes == 0 or length >= 16 * lanes):
            last = last[-count:]
            break
    return [(axis,) for axis in axes[: len(axes) - len(last)]] + [last] * bool(last)
