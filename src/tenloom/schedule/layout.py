"""`transform_layout`. A new layout is the old axes split, fused and reordered, as loops are."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.errors import ScheduleError, diagnosis, user_line
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import ONE, ZERO, Expr, FloorDiv, FloorMod, IntImm, Var
from tenloom.ir.index import as_index
from tenloom.ir.ops import convert, less_equal
from tenloom.ir.visit import substitute
from tenloom.schedule.relations import (
    ByAxis,
    Fuse,
    Relation,
    Singleton,
    Split,
    extents_down,
    positions_down,
)
from tenloom.tensor.axis import AxisKind, IterVar
from tenloom.tensor.compute import ComputeOp, axis_names

if TYPE_CHECKING:
    from tenloom.schedule.stage import Stage

AXIS_SEPARATOR = "axis_separator"  # Memory is flat on every target here, so it separates nothing.


@dataclass(frozen=True, eq=False)
class Layout:
    """How a tensor's own axes, the `roots`, become the `axes` of its memory."""

    roots: tuple[IterVar, ...]
    relations: tuple[Relation, ...]
    axes: tuple[IterVar, ...]
    line: str

    def extents(self, shape: Sequence[Expr], facts: Facts) -> ByAxis:
        roots = dict(zip(self.roots, map(poly, shape), strict=True))
        return extents_down(self.relations, roots, facts, may_shrink=lambda axis: False)

    def indices(self, extents: ByAxis, element: Sequence[Expr]) -> tuple[Expr, ...]:
        roots = dict(zip(self.roots, map(poly, element), strict=True))
        positions = positions_down(self.relations, extents, roots)
        return tuple(positions[axis].expr for axis in self.axes)


def index_map(stage: Stage, function: Callable[..., Any]) -> tuple[list[Var], list[Expr]]:
    """The user's function as data: its parameters, and the indices that it makes of them."""
    rank = len(stage.layout.axes if stage.layout else stage.op.shapes[0])
    if not callable(function):
        raise _refusal(stage, f"Give a function of its {rank} indices, not {function!r}.")
    variables = [Var(name, INT32) for name in axis_names(function, rank, stage.name, None)]
    result = function(*variables)
    indices = result if isinstance(result, list | tuple) else [result]
    return variables, [convert(x) for x in indices if x is not AXIS_SEPARATOR]


def transform_layout(stage: Stage, variables: list[Var], indices: list[Expr]) -> list[IterVar]:
    """Give the stage the layout, and a `te.compute` the loops that write it in order."""
    op, old = stage.op, stage.layout
    shape = [as_index(extent) for extent in op.shapes[0]]
    if any(len(other) != len(shape) for other in op.shapes):
        raise _refusal(stage, "Its outputs have different numbers of axes.")
    has_loops = isinstance(op, ComputeOp)
    if old is None:
        own = [IterVar(f"ax{n}", AxisKind.SPATIAL) for n in range(len(shape))]
        roots = tuple(op.axis if has_loops else own)
        old = Layout(roots, (), roots, "")
    if has_loops and not set(old.axes) <= set(stage.leaf_iter_vars) - set(stage.marks):
        raise _refusal(stage, "Its loops are already scheduled. Transform the layout first.")
    if len(variables) != len(old.axes):
        raise _refusal(stage, f"It has {len(old.axes)} axes.")
    sizes = Facts()
    for extent in shape:
        sizes = sizes.assuming(less_equal(ZERO, extent))
    own_vars = {var: Var(var.name, INDEX) for var in variables}
    wanted = [poly(substitute(as_index(x), own_vars)).expr for x in indices]
    found = _Derivation(
        stage, dict(zip(own_vars.values(), old.axes, strict=True)), old.extents(shape, sizes)
    )
    axes = found.axes_of(wanted)
    stage.layout = Layout(old.roots, (*old.relations, *found.relations), tuple(axes), user_line())
    if not has_loops:
        return []
    stage.relations += found.relations
    others = [x for x in stage.leaf_iter_vars if x not in set(old.axes)]
    stage.leaf_iter_vars = [*found.unused, *axes, *others]
    return axes


@dataclass(frozen=True, eq=False)
class _Digits:
    """`source // low % (high // low)`, or with no `high`, `source // low`."""

    source: Expr
    low: int = 1
    high: int | None = None


class _Derivation:
    """Finds the splits and fuses that some indices amount to, which proves them one to one."""

    def __init__(self, stage: Stage, roots: dict[Var, IterVar], extents: ByAxis) -> None:
        self._stage, self._roots, self._extents = stage, roots, extents
        self._cuts: dict[Expr, set[int]] = {}
        self._parts: dict[Expr, dict[tuple[int, int | None], IterVar]] = {}
        self.relations: list[Relation] = []
        self.unused = list(roots.values())

    def axes_of(self, indices: list[Expr]) -> list[IterVar]:
        for index in indices:
            self._find_cuts(index)
        axes = [self._take(index) for index in indices]
        for axis in self.unused:
            if self._extents[axis].expr is not ONE:
                raise _refusal(self._stage, f"No index tells apart the elements along '{axis}'.")
        return axes

    def _digits(self, index: Expr) -> _Digits:
        match index:
            case FloorDiv(a, IntImm(_, size)) | FloorMod(a, IntImm(_, size)) if size > 0:
                whole = self._digits(poly(a).expr)
                cut = whole.low * size
                if whole.high is None or whole.high % cut == 0:
                    is_upper = isinstance(index, FloorDiv)
                    ends = (cut, whole.high) if is_upper else (whole.low, cut)
                    return _Digits(whole.source, *ends)
        return _Digits(index)

    def _terms(self, source: Expr) -> list[Expr]:
        return [x for x in poly(source).atoms if not x.free_vars.isdisjoint(self._roots)]

    def _find_cuts(self, index: Expr) -> None:
        digits = self._digits(index)
        self._cuts.setdefault(digits.source, set()).update({digits.low, digits.high or 1} - {1})
        for term in self._terms(digits.source):
            if term is not digits.source:
                self._find_cuts(term)

    def _take(self, index: Expr) -> IterVar:
        digits = self._digits(index)
        if digits.high == digits.low or index is ZERO:
            unit = IterVar("singleton", AxisKind.SPATIAL)
            self._relate(Singleton(unit), Poly(1))
            return self.unused.pop()
        if digits.source not in self._parts:
            self._parts[digits.source] = self._split(digits.source)
        axis = self._parts[digits.source].get((digits.low, digits.high))
        if axis is None or axis not in self.unused:
            raise self._misfit(index)
        self.unused.remove(axis)
        return axis

    def _split(self, source: Expr) -> dict[tuple[int, int | None], IterVar]:
        rest = self._roots[source] if isinstance(source, Var) and source in self._roots else None
        rest, low = rest or self._fused(source), 1
        parts: dict[tuple[int, int | None], IterVar] = {}
        for cut in sorted(self._cuts[source]):
            if cut % low:
                raise self._misfit(source)
            size = Poly(cut // low)
            outer, inner = (IterVar(f"{rest}.{x}", rest.kind) for x in ("outer", "inner"))
            count = rules.ceildiv(self._extents[rest], size, Facts())
            self.unused.remove(rest)
            self._relate(Split(rest, outer, inner, size.expr, False), count, size)
            parts[low, cut], rest, low = inner, outer, cut
        return parts | {(low, None): rest}

    def _fused(self, source: Expr) -> IterVar:
        terms, rest = self._terms(source), poly(source)
        if len(terms) < 2:
            raise self._misfit(source)
        weights: dict[IterVar, Poly] = {}
        for term in terms:
            weights[self._take(term)], rest = rest.split(term)
        fused: IterVar | None = None
        while weights:
            step = self._extents[fused].expr if fused else ONE
            fitting = [axis for axis, weight in weights.items() if weight.expr is step]
            if not fitting or rest.expr is not ZERO:
                raise self._misfit(source)
            outer = min(fitting, key=lambda axis: self._extents[axis].expr is not ONE)
            del weights[outer]
            if fused is None:
                fused = outer
                continue
            inner, fused = fused, IterVar(f"{outer}.{fused}.fused", outer.kind)
            self._relate(Fuse(outer, inner, fused), self._extents[outer] * self._extents[inner])
            self.unused.pop()
        assert fused is not None
        self.unused.append(fused)
        return fused

    def _relate(self, relation: Relation, *extents: Poly) -> None:
        self.relations.append(relation)
        self._extents.update(zip(relation.results, extents, strict=True))
        self.unused += relation.results

    def _misfit(self, index: Expr) -> ScheduleError:
        return _refusal(
            self._stage,
            f"The index '{index}' repeats another, or leaves gaps.",
            "Use each axis once: whole, split as i // 4 and i % 4, or fused as i * extent + j.",
        )


def _refusal(stage: Stage, *details: str) -> ScheduleError:
    return ScheduleError(diagnosis(f"cannot transform the layout of '{stage.name}'", *details))
