"""`split`, `fuse` and `reorder`: the primitives that change a stage's nest of loops."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tenloom.errors import ScheduleError, diagnosis, user_line
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.stmt import LoopKind
from tenloom.schedule.loops import position_of, refusal, require_loops
from tenloom.schedule.relations import Fuse, Singleton, Split
from tenloom.schedule.threads import require_unbound
from tenloom.schedule.updates import require_same_winner
from tenloom.tensor.axis import AxisKind, IterVar, as_size
from tenloom.tensor.compute import FormulaOp

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage


def split(stage: Stage, parent: IterVar, factor: Any, nparts: Any) -> tuple[IterVar, IterVar]:
    """The outer and the inner loop. Each keeps the parent's mark, if it can have that."""
    position = position_of(stage, parent, "split")
    require_unbound(stage, parent, "split")
    size, role = _split_size(stage, parent, factor, nparts)
    if not isinstance(size, IntImm):
        stage.schedule.positive.setdefault(size, f"{role} of '{stage.name}' ({user_line()})")
    outer, inner = (IterVar(f"{parent}.{part}", parent.kind) for part in ("outer", "inner"))
    stage.relations.append(Split(parent, outer, inner, size, nparts is not None))
    _set_loops(stage, [position], [outer, inner])
    if mark := stage.marks.pop(parent, None):
        if mark.kind is not LoopKind.VECTORIZED:
            stage.marks[outer] = mark
        if mark.kind is not LoopKind.PARALLEL:
            stage.marks[inner] = mark
    return outer, inner


def singleton(stage: Stage) -> IterVar:
    """What a fuse of no axes gives: an outermost loop of one step."""
    require_loops(stage, "fuse")
    if not isinstance(stage.op, FormulaOp):
        raise ScheduleError(
            diagnosis(
                f"cannot fuse no axes of stage '{stage.name}'",
                "Only a te.compute has spatial loops. Schedule one that it reads.",
            )
        )
    axis = IterVar("singleton", AxisKind.SPATIAL)
    stage.relations.append(Singleton(axis))
    stage.leaf_iter_vars = [axis, *stage.leaf_iter_vars]
    return axis


def fuse(stage: Stage, args: Sequence[IterVar]) -> IterVar:
    """One loop in place of some adjacent ones."""
    positions = [position_of(stage, axis, "fuse") for axis in args]
    start, stop = min(positions), min(positions) + len(args)
    # As in TVM, a pair may come in either order, and is fused in the order of its loops.
    if (sorted(positions) if len(args) == 2 else positions) != list(range(start, stop)):
        raise refusal(
            stage,
            f"fuse {', '.join(map(repr, args[:-1]))} with",
            args[-1],
            f"They are not adjacent and in order: the loops are {stage.leaf_iter_vars}.",
            "Reorder them first.",
        )
    fused, *others = stage.leaf_iter_vars[start:stop]
    for axis in args if others else ():
        require_unbound(stage, axis, "fuse")
    for axis in others:
        if axis.kind is not fused.kind:
            raise refusal(
                stage,
                f"fuse the {fused.kind.value} axis '{fused}' with the {axis.kind.value}",
                axis,
                "Fuse only axes of one kind.",
            )
    for inner in others:
        outer, fused = fused, IterVar(f"{fused}.{inner}.fused", fused.kind)
        stage.relations.append(Fuse(outer, inner, fused))
        marks = [stage.marks.pop(axis) for axis in (outer, inner) if axis in stage.marks]
        if marks:
            stage.marks[fused] = marks[0]
    _set_loops(stage, positions, [fused])
    stage.reordered_at = user_line()
    return fused


def reorder(stage: Stage, args: Sequence[IterVar]) -> None:
    """Permute some loops among their own places."""
    positions = [position_of(stage, axis, "reorder") for axis in args]
    for count, (axis, position) in enumerate(zip(args, positions, strict=True)):
        if position in positions[:count]:
            raise refusal(stage, "reorder", axis, "It is listed twice. List it once.")
    steps = [n for axis, n in zip(args, positions, strict=True) if axis.kind is AxisKind.SCAN]
    if steps != sorted(steps):
        raise refusal(stage, "reorder", args[0], "A scan's steps must stay in order.")
    moved = dict(zip(sorted(positions), args, strict=True))
    loops = [moved.get(n, axis) for n, axis in enumerate(stage.leaf_iter_vars)]
    require_same_winner(stage, loops)
    stage.leaf_iter_vars = loops
    stage.reordered_at = user_line()


def require_tileable(stage: Stage, x_parent: IterVar, y_parent: IterVar, y_factor: Any) -> None:
    """What the later steps of `tile` would refuse, so that a refusal changes no loop."""
    if position_of(stage, x_parent, "tile") == position_of(stage, y_parent, "tile"):
        raise refusal(stage, "tile", x_parent, "It is listed twice. Give two different axes.")
    if x_parent.kind is AxisKind.SCAN:
        raise refusal(stage, "tile", x_parent, "A scan's steps must stay in order.")
    if x_parent.kind is y_parent.kind:
        swapped = {x_parent: y_parent, y_parent: x_parent}
        require_same_winner(stage, [swapped.get(x, x) for x in stage.leaf_iter_vars])
    require_unbound(stage, y_parent, "tile")
    _split_size(stage, y_parent, y_factor, None)


def _set_loops(stage: Stage, positions: Sequence[int], loops: Sequence[IterVar]) -> None:
    """Put `loops` in place of those at `positions`, which are adjacent.

    The list is a new one, because the user may be iterating over the old.
    """
    old = stage.leaf_iter_vars
    stage.leaf_iter_vars = [*old[: min(positions)], *loops, *old[max(positions) + 1 :]]


def _split_size(stage: Stage, parent: IterVar, factor: Any, nparts: Any) -> tuple[Expr, str]:
    """The one that is given, as an index, and what an error calls it."""
    if (factor is None) == (nparts is None):
        raise refusal(stage, "split", parent, "Give either factor or nparts.")
    role = f"{'the factor' if nparts is None else 'nparts'} of axis '{parent}'"
    size = as_index(as_size(factor if nparts is None else nparts, role))
    if isinstance(size, IntImm) and size.value < 1:
        raise refusal(stage, "split", parent, f"Make {role} at least 1; it is {size}.")
    if isinstance(size, IntImm) and size.value > INDEX_LIMIT:
        size = IntImm(size.dtype, INDEX_LIMIT)  # One tile either way, and sums cannot wrap.
    return size, role
