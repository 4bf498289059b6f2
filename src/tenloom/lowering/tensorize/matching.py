"""Whether a tile computes what an intrinsic does, and on which parts of which tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NoReturn

from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError
from tenloom.ir import expr as e
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ONE, TRUE, ZERO, Cast, Expr, IntImm, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.stmt import LoopKind
from tenloom.ir.visit import substitute
from tenloom.lowering.bounds.frames import Loop
from tenloom.lowering.bounds.tile import tile_refusal
from tenloom.lowering.interface import Interface
from tenloom.lowering.tensorize.mismatch import Listing, listed, loop_line, side_by_side
from tenloom.passes.safety.check_ranges import unchecked
from tenloom.schedule.directives import Tail
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of

if TYPE_CHECKING:
    from tenloom.lowering.bounds.inference import StagePlan

_POINT = Loop(None, ONE, LoopKind.SERIAL)  # For an axis with no loop in the tile.
COMMUTING = e.Add, e.Mul, e.Min, e.Max, e.BitAnd, e.BitOr, e.BitXor, e.EQ, e.NE
_MAX_ORDERS = 64


@dataclass(frozen=True, eq=False)
class Side:
    """An axis of the intrinsic, with its `extent`, and the tile's `loop` that stands for it."""

    axis: IterVar
    extent: Expr
    loop: Loop

    @property
    def position(self) -> Expr:
        return ZERO if self.loop.var is None else self.loop.var


@dataclass(frozen=True, eq=False)
class Operand:
    """A tensor of the intrinsic, as the part of `tensor` that starts at `origin`.

    Its axes run along `dimensions`. `uses` gives its own indices for each element of `tensor` that
    the tile touches.
    """

    tensor: Tensor
    origin: tuple[Expr, ...]
    dimensions: tuple[int, ...]
    uses: dict[Expr, tuple[Expr, ...]] = field(default_factory=dict)


class Match:
    """Pairs the intrinsic's axes, tensors and variables with the tile's, or raises an error.

    `values` has what the intrinsic's sizes and scalar parameters stand for. `pattern` is the
    intrinsic's formula in the tile's variables.
    """

    def __init__(self, stage: Stage, plan: StagePlan, interface: Interface) -> None:
        assert stage.tensorized is not None and plan.nest.tile is not None
        self.stage, self.plan, self.tile = stage, plan, plan.nest.tile
        self.intrin, self.tail = stage.tensorized.intrin, stage.tensorized.tail
        self.has_init = isinstance(stage.op, ComputeOp) and bool(stage.op.formula.init)
        self.values: dict[Var, Expr] = {}
        self.operands: dict[Tensor, Operand] = {}
        self.sides: list[Side] = []
        self._interface, self._locals = interface, frozenset(self.tile.variables)
        facts, op = plan.nest.core.facts, self.intrin.op
        self.pattern = op.formula
        # The facts inside the tile include its conditions, so they would simplify this away.
        self._formula = replace(plan.formula, where=self.tile.where).map(unchecked)
        self._require_same_kind()
        element = tuple(map(unchecked, plan.element))
        origin = self._origin(element)
        spatial = self._paired(op.axis, stage.op.axis, "spatial")
        self._paired(op.reduce_axis, stage.op.reduce_axis, "reduction")
        self._fit_extents()
        positions = {side.axis.var: side.position for side in self.sides}
        self.pattern = op.formula.map(lambda x: substitute(x, self.known | positions))
        values = tuple(simplify(value, facts) for value in self.pattern.values)
        self.pattern = replace(self.pattern, values=values)
        self._compare_formulas()
        self._require_safe_hoisting()
        own = tuple(side.position for side in self.sides[: len(spatial)])
        for formal, tensor in zip(op.outputs, stage.origin_op.outputs, strict=True):
            self.operands[formal] = Operand(tensor, origin, spatial, {Read(tensor, element): own})

    def size(self, extent: Expr) -> Expr:
        """An integer in the intrinsic's variables, as an index in the kernel's."""
        return simplify(substitute(as_index(extent), self.known), self.tile.site.facts)

    def is_fixed(self, expr: Expr) -> bool:
        """Whether `expr` has one value for a whole call of the kernel."""
        return not expr.has_load and expr.free_vars.isdisjoint(self.tile.site.variables)

    def is_free(self, extent: Expr) -> bool:
        """Whether `extent` is a variable that neither the tile nor the kernel gives a value."""
        return isinstance(extent, Var) and extent not in {*self.known, *self._interface.params}

    @property
    def known(self) -> dict[Var, Expr]:
        """`values`, and the sizes that the intrinsic may share with the kernel."""
        own = set(self.intrin.scalar_params)
        return {v: x for v, x in self._interface.sizes.items() if v not in own} | self.values

    def _origin(self, element: Sequence[Expr]) -> tuple[Expr, ...]:
        """The tile's first element. Under a fuse, it is only now that a box can be told."""
        facts, origin = self.tile.init_site.facts, []  # A reset uses it too, before any `where`.
        for loop in self.tile.loops.values():
            facts = facts if loop.var is None else facts.in_loop(loop.var, ZERO, loop.extent)
        for axis, given in zip(self.stage.op.axis, element, strict=True):
            index, step = simplify(given, facts), self.tile.loops.get(axis, _POINT).var
            origin.append(index if step is None else (poly(index) - poly(step)).expr)
            if not self._locals.isdisjoint(origin[-1].free_vars):
                raise tile_refusal(
                    self.stage,
                    f"A tile may run from one row into the next, as '{axis}' is {index}.",
                    "Split the axes that the tile needs first, and fuse only the outer parts.",
                )
        return tuple(origin)

    def _require_same_kind(self) -> None:
        theirs, ours = self.pattern, self._formula
        if (theirs.combiner is None) != (ours.combiner is None):
            reducing = "intrinsic reduces" if theirs.combiner else "loops reduce"
            left, right = (f.combiner.name if f.combiner else "=" for f in (theirs, ours))
            self._differ(left, right, f"Only the {reducing}.")
        if len(theirs.values) != len(ours.values):
            self._differ(
                theirs.values[-1],
                ours.values[-1],
                f"They have {len(theirs.values)} and {len(ours.values)} outputs.",
            )

    def _paired(
        self, theirs: Sequence[IterVar], ours: Sequence[IterVar], kind: str
    ) -> tuple[int, ...]:
        """Pair axes in order, leaving out those of one iteration that are too many."""
        loops = [self.tile.loops.get(axis, _POINT) for axis in ours]
        units = [n for n, loop in enumerate(loops) if loop.var is None]
        units.sort(key=lambda n: loops[n] is not _POINT)
        kept = _without(len(loops), units, len(theirs))
        if len(kept) != len(theirs):
            extra = loops[kept[0]] if len(kept) > len(theirs) else _POINT
            self._differ(
                self._loop_line(theirs[0]) if len(kept) < len(theirs) else "",
                loop_line(str(extra.var), extra.extent),
                f"The intrinsic has {len(theirs)} {kind} axes, and the tile {len(kept)}.",
            )
        for axis, n in zip(theirs, kept, strict=True):
            assert axis.dom is not None
            size = axis.dom.extent
            if isinstance(size, Var) and size not in self.values:
                self.values[size] = loops[n].extent
            self.sides.append(Side(axis, size, loops[n]))
        return kept

    def _fit_extents(self) -> None:
        """A tile may be smaller than the intrinsic only where that makes it an edge."""
        facts = self.tile.site.facts
        self.sides = [replace(side, extent=self.size(side.extent)) for side in self.sides]
        wholes = {loop: axis.dom.extent for axis, loop in self.tile.loops.items() if axis.dom}
        for side in self.sides:
            spare = poly(side.extent) - poly(side.loop.extent)
            whole = wholes.get(side.loop)
            is_whole = isinstance(whole, IntImm) and facts.proves(
                poly(side.loop.extent) - whole.value
            )
            takes_edges = self.tail is not Tail.LOOPS
            is_short = not spare.terms and spare.constant > 0 and not is_whole
            if facts.proves(-spare - 1) or (is_short and (side.loop is _POINT or not takes_edges)):
                self._differ(
                    self._loop_line(side.axis),
                    loop_line(str(side.loop.var), side.loop.extent),
                    f"The intrinsic takes {side.extent} steps of '{side.axis}', "
                    f"and the tile has {side.loop.extent}. Split by {side.extent}.",
                )

    def _compare_formulas(self) -> None:
        theirs, ours = self.pattern, self._formula
        pairs = list(zip(theirs.values, ours.values, strict=True))
        if theirs.combiner and ours.combiner:
            names = ours.combiner.lhs, ours.combiner.rhs
            if [x.dtype for x in theirs.values] == [x.dtype for x in ours.values]:
                steps = tuple(simplify(x, self.tile.site.facts) for x in theirs.combiner(*names))
                combiner = replace(theirs.combiner, lhs=names[0], rhs=names[1], result=steps)
                self.pattern = replace(theirs, combiner=combiner)
                own = (simplify(x, self.tile.site.facts) for x in ours.combiner.result)
                pairs += zip(steps, own, strict=True)
            identities = theirs.combiner.identity_element, ours.combiner.identity_element
            pairs += zip(*identities, strict=True)
            starts = (simplify(x, self.plan.nest.init_core.facts) for x in theirs.init)
            pairs += zip(starts, ours.init, strict=False)
            if theirs.where is not TRUE:
                pairs.append((theirs.where, ours.where))
        self._compare_in_any_order(pairs)
        for formal in self.intrin.inputs:
            if formal not in self.operands:
                self._differ(formal.name, "", f"Nothing in the loops stands for '{formal.name}'.")
        for scalar in self.intrin.scalar_params:
            if scalar not in self.values:
                self._differ(scalar, "", f"Nothing in the loops gives '{scalar}' a value.")

    def _compare_in_any_order(self, pairs: Sequence[tuple[Expr, Expr]]) -> None:
        """Backtrack over the order of commuting operands. An error is for the order as written."""
        values, swaps, errors = self.values, list[bool](), []
        for _ in range(_MAX_ORDERS):
            self.values, self.operands = dict(values), {}
            try:
                return self._compare(pairs, swaps)
            except ScheduleError as error:
                errors.append(error)
            while swaps and swaps[-1]:
                swaps.pop()
            if not swaps:
                break
            swaps[-1] = True
        raise errors[0]

    def _compare(self, pairs: Sequence[tuple[Expr, Expr]], swaps: list[bool]) -> None:
        """`swaps` has a choice for each commuting operation that is met, and grows to fit."""
        stack, seen, choices = list(pairs)[::-1], set(), 0
        scalars = set(self.intrin.scalar_params)
        while stack:
            pair = theirs, ours = stack.pop()
            if pair in seen:
                continue
            seen.add(pair)
            if theirs.dtype != ours.dtype:
                self._differ(theirs, ours, f"One is {theirs.dtype}, and the other {ours.dtype}.")
            elif isinstance(scalar := _uncast(theirs), Var) and scalar in scalars:
                self._bind(scalar, theirs, ours)
            elif isinstance(theirs, Read) and isinstance(ours, Read):
                stack += reversed(self._pair_reads(theirs, ours))
            elif is_same_operation(theirs, ours):
                operands = ours.operands
                if isinstance(ours, COMMUTING):
                    swaps += [False] * (choices == len(swaps))
                    operands = operands[::-1] if swaps[choices] else operands
                    choices += 1
                stack += reversed(list(zip(theirs.operands, operands, strict=True)))
            else:
                self._differ(theirs, ours, "Inline or rewrite until the two bodies are the same.")

    def _bind(self, scalar: Var, theirs: Expr, ours: Expr) -> None:
        if not self._locals.isdisjoint(ours.free_vars):
            self._differ(theirs, ours, f"The scalar '{scalar}' must be the same all over the tile.")
        if theirs is not scalar and theirs.dtype != INDEX:
            if not isinstance(ours, Cast) or ours.value.dtype not in (scalar.dtype, INDEX):
                self._differ(theirs, ours, f"The scalar '{scalar}' is {scalar.dtype}.")
            ours = ours.value
        if (earlier := self.values.setdefault(scalar, ours)) is not ours:
            self._differ(theirs, ours, f"The scalar '{scalar}' already stands for '{earlier}'.")

    def _pair_reads(self, theirs: Read, ours: Read) -> list[tuple[Expr, Expr]]:
        """Record where the intrinsic's tensor lies. Returns the indices still to be compared."""
        formal, tensor = tensor_of(theirs), tensor_of(ours)
        known = self.operands.get(formal)
        fixed = [n for n, x in enumerate(ours.indices) if self._locals.isdisjoint(x.free_vars)]
        dimensions = known.dimensions if known else _without(tensor.ndim, fixed, formal.ndim)
        if known and known.tensor is not tensor:
            why = f"'{formal.name}' already stands for '{known.tensor.name}'."
            self._differ(theirs, ours, why)
        if len(dimensions) != formal.ndim:
            why = f"The tile moves along {len(dimensions)} axes of '{tensor.name}'."
            self._differ(theirs, ours, f"'{formal.name}' has {formal.ndim} axes. {why}")
        origin, pending = list(ours.indices), []
        for index, n in zip(theirs.indices, dimensions, strict=True):
            if index.has_load or not index.free_vars.isdisjoint(self.intrin.scalar_params):
                pending.append((index, origin[n]))
                origin[n] = ZERO
            else:
                origin[n] = (poly(origin[n]) - poly(index)).expr
        if any(not self._locals.isdisjoint(start.free_vars) for start in origin):
            self._differ(theirs, ours, "Their indices must differ by an offset fixed for the tile.")
        if known and any(a is not b for a, b in zip(known.origin, origin, strict=True)):
            why = f"Another read has put the start of '{formal.name}' at {list(known.origin)}."
            self._differ(theirs, ours, why)
        operand = self.operands.setdefault(formal, Operand(tensor, tuple(origin), dimensions))
        operand.uses[ours] = tuple(
            (poly(ours.indices[n]) - poly(origin[n])).expr for n in dimensions
        )
        return pending

    def _require_safe_hoisting(self) -> None:
        """Scalars and origins are read before the call, whatever the conditions inside it."""
        hoisted = [self.values[scalar] for scalar in self.intrin.scalar_params]
        hoisted += [start for operand in self.operands.values() for start in operand.origin]
        if reads := reads_in(*hoisted):
            ours, facts = self._formula, self.tile.site.facts
            certain = [ours.where] if self.pattern.where is not TRUE else ours.values
            paths = loads_with_paths(facts, *certain)
            safe = {node for node, path in paths if not path.conditions}
            safe.update(reads_in(*map(unchecked, self.plan.nest.values.values())))
            for read in reads:
                if read not in safe:
                    why = "It would have to be read before the call, outside its condition."
                    self._differ("", read, why)

    def _loop_line(self, axis: IterVar) -> str:
        assert axis.dom is not None
        return loop_line(axis.name, axis.dom.extent)

    def _differ(self, theirs: Expr | str, ours: Expr | str, why: str) -> NoReturn:
        op = self.intrin.op
        names: dict[Var, Expr] = {
            side.loop.var: Var(side.axis.name) for side in self.sides if side.loop.var is not None
        }
        marked = theirs if isinstance(theirs, str) else repr(substitute(theirs, names))
        left = listed(
            [(axis.name, axis.dom.extent) for axis in op.root_axes if axis.dom],
            f"{op.name}{list(op.axis)}",
            self.pattern.map(lambda expr: substitute(expr, names)),
        )
        right = listed(
            [(str(x.var), x.extent) for x in self.tile.loops.values() if x.var is not None],
            f"{self.stage.name}{list(self.plan.element)}",
            self._formula,
        )
        table = side_by_side(
            Listing(f"the intrinsic '{self.intrin.name}'", left, marked),
            Listing("the loops", right, str(ours)),
        )
        raise tile_refusal(self.stage, "The computations differ, first at the marks.", *table, why)


def _without(count: int, droppable: Sequence[int], wanted: int) -> tuple[int, ...]:
    """The numbers below `count`, less the first of `droppable` that it takes to leave `wanted`."""
    dropped = droppable[: max(count - wanted, 0)]
    return tuple(n for n in range(count) if n not in dropped)


def _uncast(expr: Expr) -> Expr:
    return expr.value if isinstance(expr, Cast) else expr


def is_same_operation(a: Expr, b: Expr) -> bool:
    """Whether two nodes differ in nothing but their operands."""
    if type(a) is not type(b) or len(a.operands) != len(b.operands):
        return False
    if any(x.dtype != y.dtype for x, y in zip(a.operands, b.operands, strict=True)):
        return isinstance(a, Cast)  # The operands then show the difference best.
    return (a.with_operands(b.operands) if a.operands else a) is b
