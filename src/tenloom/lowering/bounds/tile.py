"""The loops that a tensor intrinsic replaces, as a box with one loop for each root axis."""

from __future__ import annotations

from dataclasses import dataclass

from tenloom.errors import ScheduleError
from tenloom.ir.expr import Expr, Var
from tenloom.lowering.bounds.frames import Frame, Loop
from tenloom.schedule.loops import refusal, surviving
from tenloom.schedule.relations import Fuse, Relation, Split, descendants
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import AxisKind, IterVar


@dataclass(frozen=True, eq=False)
class Tile:
    """A tile starts in `site`, and a reduction's init of it in `init_site`.

    `loops` have nominal extents, and `steps` are the reduction loops outside them. An element
    exists if its `bounds` hold. A term does if `term_bounds` and then `where` hold too.
    """

    site: Frame
    init_site: Frame
    loops: dict[IterVar, Loop]
    steps: tuple[Loop, ...]
    bounds: tuple[Expr, ...]
    term_bounds: tuple[Expr, ...]
    where: Expr

    @property
    def variables(self) -> list[Var]:
        return [loop.var for loop in self.loops.values() if loop.var is not None]


class Tiling:
    """A stage's loops, less the splits, fuses and order that matter only inside its tile.

    `parts` has, for each root axis that the tile moves along, the axes that it covers whole,
    outermost first. The last of them runs through them all. Most stages have no tile.
    """

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        count = _first_inside(stage) if stage.tensorized else len(stage.leaf_iter_vars)
        self.outer = stage.leaf_iter_vars[:count]
        self.covered = set(stage.leaf_iter_vars[count:])
        self.relations: list[Relation] = []
        for relation in reversed(stage.relations):
            if self.covered.issuperset(relation.results):
                self.covered.update(relation.sources)
            else:
                self.relations.insert(0, relation)
        roots = stage.op.root_axes if stage.tensorized else ()
        self.parts = {root: parts for root in roots if (parts := self._parts(root))}
        # An edge that runs as loops has its contiguous axis innermost, and vectorized.
        lanes = [self.parts[root][-1] for root in stage.op.axis[-1:] if root in self.parts]
        self.lanes = lanes[0] if lanes else None
        inner = [parts[-1] for parts in self.parts.values() if parts[-1] is not self.lanes]
        self.leaves = self.outer + inner + lanes
        if stage.tensorized:
            self._require_nothing_attached()
            self._require_even_ranges()
            self._require_one_thread()

    def _parts(self, axis: IterVar, is_finest: bool = True) -> list[IterVar]:
        if axis in self.covered:
            return [axis]
        match next((r for r in self.relations if axis in set(r.sources)), None):
            case Split(_, outer, inner):
                coarse = self._parts(outer, False)
                if coarse and inner not in self.covered:
                    raise tile_refusal(
                        self.stage,
                        f"The tile has gaps along '{axis}': it takes steps of '{outer}', "
                        f"but not all of '{inner}'.",
                        "Reorder the loops so that the inner parts of each axis are in the tile.",
                    )
                return coarse + self._parts(inner, is_finest and not coarse)
            case Fuse(outer, inner, fused) if parts := self._parts(fused):
                if axis is outer:
                    return []
                # One loop may keep within a row. Matching checks that it does.
                if is_finest and len(parts) == 1 and axis.kind is AxisKind.SPATIAL:
                    return parts
                raise tile_refusal(
                    self.stage,
                    f"A part of '{fused}' is not a box in '{outer}' and '{inner}'.",
                    "Split the axes that the tile needs first, and fuse only the outer parts.",
                )
        return []

    def _require_nothing_attached(self) -> None:
        stage, outer = self.stage, set(self.outer)
        uses = [(f"'{x.tensor.name}' is prefetched", x.axis) for x in stage.lookaheads]
        for other in stage.schedule.created:
            if other.attachment and other.attachment.host is stage:
                uses.append((f"'{other.name}' is computed", other.attachment.axis))
        for use, axis in uses:
            if (loop := surviving(stage, axis)) is not None and loop not in outer:
                raise tile_refusal(
                    stage,
                    f"{use} at '{loop}', a loop that the intrinsic replaces.",
                    f"Move that to a loop outside the tile: {self.outer or 'there is none yet'}.",
                )

    def _require_even_ranges(self) -> None:
        for axis in self.stage.op.reduce_axis:
            assert axis.dom is not None
            used = axis.dom.min.free_vars | axis.dom.extent.free_vars
            for other in self.parts:
                if other.var in used:
                    raise tile_refusal(
                        self.stage,
                        f"The range of '{axis}' changes with '{other}', so the tile is no box.",
                        f"Keep every loop of '{other}' outside the tile.",
                    )

    def _require_one_thread(self) -> None:
        stage = self.stage
        if stage.store_predicate is not None:
            raise tile_refusal(stage, "An intrinsic stores a whole tile. Drop the store predicate.")
        for leaf, mark in stage.marks.items():
            if mark.thread and leaf in self.covered:
                why = f"'{leaf}' is bound to a thread, and the intrinsic replaces that loop."
                raise tile_refusal(stage, why, "Bind a loop outside the tile.")


def _first_inside(stage: Stage) -> int:
    assert stage.tensorized is not None
    heirs = descendants(stage.relations, stage.tensorized.axis)
    for position, leaf in enumerate(stage.leaf_iter_vars):
        if leaf in heirs:
            return position
    raise tile_refusal(
        stage, "cache_write or rfactor has since moved that loop. Tensorize after they are done."
    )


def tile_refusal(stage: Stage, *details: str) -> ScheduleError:
    assert stage.tensorized is not None
    return refusal(stage, "tensorize", stage.tensorized.axis, *details, line=stage.tensorized.line)
