"""Bound inference's expressions, in the user's own variables and names."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable

from tenloom.arith import rules
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.ir.expr import ZERO, Cast, Expr, FloorDiv, FloorMod, Max, Min, Select, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.stmt import For
from tenloom.ir.visit import rebuilt, substitute, walk
from tenloom.lowering.bounds.frames import Frame
from tenloom.lowering.bounds.inference import Bounds
from tenloom.lowering.bounds.nest import Nest
from tenloom.passes.safety.check_ranges import unchecked
from tenloom.schedule.relations import Fuse, positions_up
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar

_NAMEABLE = Min | Max | FloorDiv | FloorMod | Select
_LONG_PART = 56  # Letters.


def _plain(expr: Expr) -> str:
    return re.sub(r"(?<![\w.])T\.(?=(min|max|if_then_else)\()", "", str(expr))


def leaf_loops(nest: Nest) -> dict[IterVar, For]:
    """The loop of each leaf axis. One of a single iteration has none."""
    loops, outer = {}, nest.head
    for leaf, inner in nest.inside.items():
        for frame in inner.inside(outer):
            if frame.loop:
                loops[leaf] = frame.loop
        outer = inner
    return loops


def _fused_away(stage: Stage, nest: Nest) -> dict[Expr, IterVar]:
    """The quotients and remainders of fused loops, each with the axis whose position it is."""
    loops = leaf_loops(nest)
    extents = {axis: poly(span.extent) for axis, span in nest.ranges.items()}
    leaves = {x: poly(loops[x].var) if x in loops else Poly() for x in stage.leaf_iter_vars}
    positions, _ = positions_up(stage.relations, extents, leaves)
    axes = [axis for x in stage.relations if isinstance(x, Fuse) for axis in x.sources]
    return {
        expr: axis
        for axis in axes
        for expr in (positions[axis].expr, simplify(positions[axis].expr, nest.core.facts))
        if isinstance(expr, FloorDiv | FloorMod) and nest.ranges[axis].min is ZERO
    }


class Wording:
    def __init__(self, bounds: Bounds) -> None:
        self._facts = bounds.interface.facts
        self._users: dict[Var, Expr] = {
            index: var for var, index in bounds.interface.sizes.items() if isinstance(index, Var)
        }
        self._axes: dict[Expr, tuple[Stage, IterVar]] = {}  # By the expression of the position.
        for stage, plan in bounds.plans.items():
            for leaf, loop in leaf_loops(plan.nest).items():
                self._axes[loop.var], self._users[loop.var] = (stage, leaf), leaf.var
            self._axes |= {x: (stage, axis) for x, axis in _fused_away(stage, plan.nest).items()}
        self._site, self._names = bounds.root, Counter[str]()
        self._parts: dict[Expr, tuple[Var, str]] = {}

    def expr(self, expr: Expr) -> Expr:
        """`expr` in the variables that the user made, or that their axes have."""
        own = substitute(unchecked(expr), self._users)
        return own.value if isinstance(own, Cast) and own.value.dtype.is_integer else own

    def ranges(self, spans: Iterable[Interval]) -> tuple[Interval, ...]:
        return tuple(span.map(self.expr) for span in spans)

    def look_from(self, site: Frame, stages: Iterable[Stage]) -> None:
        """From now on, a loop around `site` that has a namesake gets its stage's name too."""
        hosts = [self._axes[var][0] for var in site.variables if var in self._axes]
        self._site, self._parts = site, {}
        self._names = Counter(x.name for stage in {*hosts, *stages} for x in stage.all_iter_vars)

    def text(self, expr: Expr) -> str:
        """`expr` for a reader. An axis that was fused away goes by name, as does a long part."""
        root, done = unchecked(expr), dict[Expr, Expr]()
        for node in walk(root, enter=lambda node: node not in self._axes):
            done[node] = rebuilt(
                node, [done[x] if x in done else self._named(x) for x in node.operands]
            )
            if isinstance(node, _NAMEABLE) and len(text := _plain(done[node])) > _LONG_PART:
                name = Var(f"part{len(self._parts) + 1}", node.dtype)
                done[node] = self._parts.setdefault(node, (name, text))[0]
        return _plain(done[root] if root in done else self._named(root))

    def parts(self, lines: Iterable[str]) -> list[str]:
        """What each name stands for that `text` has put in these lines, or in another's meaning."""
        shown, meanings = "\n".join(lines), list[str]()
        for name, text in reversed(self._parts.values()):
            if re.search(rf"\b{name}\b", shown):
                meanings.insert(0, f"{name} = {text}")
                shown += f"\n{text}"
        return meanings

    def _named(self, position: Expr) -> Var:
        stage, axis = self._axes[position]
        is_unclear = self._names[axis.name] > 1 and not any(
            var in self._axes and var not in self._site.variables for var in position.free_vars
        )
        return Var(f"{stage.name}.{axis.name}" if is_unclear else axis.name)

    def span(self, span: Interval) -> str:
        """As in a Python slice."""
        stops = [poly(span.min) + extent for extent in rules.operands_of(Min, poly(span.extent))]
        return self.ends(span.min, rules.minimum(stops, self._facts).expr)

    def ends(self, start: Expr, stop: Expr) -> str:
        texts = self.text(start), self.text(stop)
        return (" : " if any(" " in text for text in texts) else ":").join(texts)

    def box(self, spans: Iterable[Interval]) -> str:
        return f"[{', '.join(map(self.span, spans))}]"

    def shape(self, extents: Iterable[Expr]) -> str:
        return f"[{', '.join(map(self.text, extents))}]"
