"""A stage's axes and loops, as lines to print and as a tree to draw."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tenloom.ir.expr import TRUE
from tenloom.ir.stmt import LoopKind
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.bounds.tile import Tiling
from tenloom.lowering.report.pictures import Graph
from tenloom.lowering.report.wording import Wording, leaf_loops
from tenloom.schedule.relations import Fuse, Singleton, Split
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import AxisKind, IterVar


class LoopLister:
    """Describes a stage that has a plan."""

    def __init__(self, stage: Stage, bounds: Bounds, say: Wording) -> None:
        self._stage, self._bounds, self._say = stage, bounds, say
        self._nest = bounds.plans[stage].nest
        self._loops = leaf_loops(self._nest)
        self._tensorized = Tiling(stage).covered if stage.tensorized else set()

    def axes(self, tree: Graph) -> list[str]:
        """The root axes, and then each split and fuse. They are added to `tree` too."""
        stage, steps = self._stage, []
        for axis in stage.all_iter_vars:
            detail = ", ".join(filter(None, [self._manner(axis), self._span(axis)]))
            tone = "cool" if axis.kind is AxisKind.SPATIAL else "violet"
            tree.add(axis, axis.name, detail, tone if axis in {*stage.leaf_iter_vars} else "plain")
        for relation in stage.relations:
            match relation:
                case Split(parent, _, _, size, counts_parts):
                    count = self._say.text(self._bounds.interface.index(size))
                    how = f"into {count} parts" if counts_parts else f"by {count}"
                    label, step = f"split {how}", f"split {parent} {how}"
                case Fuse(outer, inner):
                    label, step = "fuse", f"fuse {outer}, {inner}"
                case Singleton():
                    label, step = "fuse", "fuse nothing"
            steps.append((step, self._named(relation.results)))
            tree.add(relation, label, "", "bare")
            tree.edges += [(axis, relation) for axis in relation.sources]
            tree.edges += [(relation, axis) for axis in relation.results]
        width = max((len(step) for step, _ in steps), default=0)
        roots = [self._named(stage.op.root_axes)] if stage.op.root_axes else []
        return roots + [f"{step:{width}} -> {made}" for step, made in steps]

    def loops(self, guests: Sequence[Stage]) -> Iterator[str]:
        """The nest, with its guards and the `guests` that are attached to it."""
        nest, say, depth, outer = self._nest, self._say, 0, self._nest.site
        for leaf, inner in [(None, nest.head), *nest.inside.items(), (None, nest.core)]:
            lines = []
            if leaf is not None:
                loop, manner = self._loops.get(leaf), self._manner(leaf)
                if self._stage.tensorized and leaf in self._tensorized:
                    manner += f" with {self._stage.tensorized.intrin.name}"
                kind = f"  ({manner})" * bool(manner)
                lines.append(f"for {leaf} in {say.ends(*loop.exprs) if loop else '0:1'}{kind}")
            guards = [frame.guard for frame in inner.inside(outer) if frame.guard is not TRUE]
            for line in lines + [f"if {say.text(guard)}" for guard in guards]:
                yield "  " * depth + line
                depth += 1
            for guest in guests if leaf is not None else ():
                if self._bounds.plans[guest].nest.site is inner:
                    yield "  " * depth + f"compute {guest.name}"
            outer = inner

    def _span(self, axis: IterVar) -> str:
        return self._say.span(self._nest.ranges[axis])

    def _named(self, axes: Sequence[IterVar]) -> str:
        marks = {axis: " (tensorized)" * (axis in self._tensorized) for axis in axes}
        return ", ".join(f"{axis} in {self._span(axis)}{mark}" for axis, mark in marks.items())

    def _manner(self, axis: IterVar) -> str:
        """How an axis's loop runs, unless it is a plain one."""
        if axis in self._tensorized:
            return "tensorized"
        if (loop := self._loops.get(axis)) is None or loop.kind is LoopKind.SERIAL:
            return ""
        return loop.thread.value if loop.thread else loop.kind.name.lower()
