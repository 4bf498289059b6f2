"""Each stage's formula, made ready for loops: in indices, with its reads guarded, and inlined.

Nothing here depends on a stage's loops. Most reads are proved in range at this point, where an
axis is still a plain variable. The rest are wrapped in `InRange`, which survives inlining.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.errors import ScheduleError, diagnosis
from tenloom.ir import ops
from tenloom.ir.expr import LE, LT, ZERO, Expr, InRange, Read, Var
from tenloom.ir.ranges import Interval
from tenloom.ir.visit import Descent, bare, descend, has_load, rebuilt, rewrite, substitute, walk
from tenloom.lowering.bounds.float_contraction import FloatContraction
from tenloom.lowering.bounds.scan_members import enclosing_scans, scans_by_state
from tenloom.lowering.bounds.scan_rows import ScanRows
from tenloom.lowering.bounds.scan_times import ScanTimes
from tenloom.lowering.interface import Interface
from tenloom.schedule.schedule import Schedule
from tenloom.schedule.stage import Stage, copied_name
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import Formula, FormulaOp
from tenloom.tensor.scan import ScanOp
from tenloom.tensor.tensor import reads_in, tensor_of

MAX_INLINED_COPIES = 4096  # In one expression, besides two for each read that the user wrote.


@dataclass(frozen=True, eq=False)
class StageFormula:
    """A formula in `variables`, one for each root axis. `facts` hold wherever it is evaluated."""

    variables: dict[IterVar, Var]
    formula: Formula
    facts: Facts


class StageFormulas:
    def __init__(self, schedule: Schedule, interface: Interface) -> None:
        self._schedule, self._interface = schedule, interface
        scans = [stage for stage in schedule.created if isinstance(stage.op, ScanOp)]
        # The step that each scan is at. Its loops give it a value.
        self.steps = {stage: Var("step") for stage in scans}
        self.scan_of = scans_by_state(scans)
        self.enclosing = enclosing_scans(schedule, self.scan_of)
        self._times = ScanTimes(schedule, self.enclosing, self.steps)
        self._rows = ScanRows(schedule, self.scan_of, interface.sizes)
        repeated = [stage for stage in schedule.stages if stage.origin_op in interface.repeated]
        self._contraction = FloatContraction(schedule, self.enclosing, repeated)
        self._own: dict[Stage, StageFormula] = {}
        self._expanded: dict[Expr, Expr] = {}
        computes = [stage.op for stage in schedule.created if isinstance(stage.op, FormulaOp)]
        written = sum(len(reads_in(*op.formula.exprs)) for op in computes)
        self._copies, self._max_copies = 0, MAX_INLINED_COPIES + 2 * written

    def __getitem__(self, stage: Stage) -> StageFormula:
        """The definition of a compute stage, which reads no inlined tensor."""
        own = self._own_definition(stage)
        return replace(own, formula=self._contraction.tidied(own.formula.map(self.inlined)))

    def inlined(self, expr: Expr) -> Expr:
        self._copies = 0
        return descend(self._expand(expr))

    def _own_definition(self, stage: Stage) -> StageFormula:
        if stage not in self._own:
            assert isinstance(stage.op, FormulaOp)
            # An intrinsic accumulates in the type that it was declared with.
            formula = stage.op.formula if stage.tensorized else stage.op.formula.accumulated
            whole = replace(formula, domain=self._domain(stage, stage.op))
            self._own[stage] = self._prepared(stage.op, self._contraction.formula(stage, whole))
        return self._own[stage]

    def _domain(self, stage: Stage, op: FormulaOp) -> Expr:
        """Where the stage has elements. In a scan: where their time has come, and their rows."""
        limit = substitute(self._times.limit(stage), self._interface.sizes)
        domain = ops.all_of(op.formula.domain, limit)
        for state, row in self._rows.of(stage):
            domain = ops.all_of(domain, LE(ZERO, row), LT(row, self.steps[self.scan_of[state]]))
        return domain

    def _prepared(self, op: FormulaOp, formula: Formula) -> StageFormula:
        variables = {axis: Var(axis.name) for axis in op.root_axes}
        values = {axis.var: var for axis, var in variables.items()}
        lookup: dict[Var, Expr] = {v: self._interface.sizes.get(v, v) for v in op.free_vars}
        formula = formula.map(lambda x: substitute(x, lookup | values))
        if self._interface.stretched:
            formula = formula.map(lambda expr: rewrite(expr, self._stretched, has_load))
        spans = [Interval(ZERO, self._interface.index(extent)) for extent in op.extents]
        ranges = dict(zip(variables.values(), [*spans, *formula.ranges], strict=True))

        reader = f"'{op.name}' ({op.line})"
        guard = partial(self._guarded, reader=reader)

        # A range may be evaluated outside every loop but those of the axes that it uses.
        for var in list(ranges)[len(spans) :]:
            used = _closure(ranges[var], ranges)
            known = self._within(
                {v: ranges[v] for v in ranges if v in used}, formula.domain, ranges
            )
            ranges[var] = ranges[var].map(lambda end: guard(end, known))
        spatial = self._within(dict(list(ranges.items())[: len(spans)]), formula.domain, ranges)
        inner = self._within(ranges, formula.domain, ranges)
        where = guard(formula.where, inner)
        term = inner.assuming(formula.where)
        position = []
        for n, given in enumerate(formula.position):
            index, extent = guard(given, term), self._interface.index(op.shape[n])
            if not _is_below(given, extent, term):
                index = InRange(index, extent, index, f"axis {n} of '{op.name}'", reader, True)
            position.append(index)
        guarded = Formula(
            tuple(guard(value, term) for value in formula.values),
            formula.combiner and formula.combiner.map(lambda x: guard(x, spatial)),
            tuple(ranges.values())[len(spans) :],
            where,
            tuple(guard(value, spatial) for value in formula.init),
            formula.domain,
            tuple(position),
        )
        return StageFormula(variables, guarded, inner)

    def _stretched(self, node: Expr) -> Expr:
        if not isinstance(node, Read):
            return node
        source = tensor_of(node)
        while (copied := self._schedule[source].copy_of) is not None:
            source = copied
        if source not in self._interface.stretched:
            return node
        pairs = zip(self._interface.shape_of(source), node.indices, strict=True)
        return node.with_operands([ops.select(ops.equal(n, 1), ZERO, i) for n, i in pairs])

    def _within(
        self, ranges: dict[Var, Interval], domain: Expr, every: dict[Var, Interval]
    ) -> Facts:
        facts = self._interface.facts
        for var, span in ranges.items():
            facts = facts.in_loop(var, span.min, ops.add(span.min, span.extent))
        for part in ops.conjuncts(domain):
            if all(var in ranges for var in part.free_vars if var in every):
                facts = facts.assuming(part)
        return facts

    def _guarded(self, expr: Expr, facts: Facts, reader: str) -> Expr:
        """`expr` with an `InRange` for each index that `facts` do not keep in range."""
        doubtful: set[tuple[Expr, int]] = set()
        for node, path in loads_with_paths(facts, expr, widen=True):
            if isinstance(node, Read):
                for number, (given, extent, _) in enumerate(self._demands(node)):
                    if not _is_below(given, extent, path.facts):
                        doubtful.add((node, number))
        done: dict[Expr, Expr] = {}
        for node in walk(expr, enter=has_load) if doubtful else ():
            new = read = rebuilt(node, [done.get(x, x) for x in node.operands])
            if isinstance(read, Read):
                for number, (given, extent, place) in enumerate(self._demands(read)):
                    if (node, number) in doubtful:
                        new = InRange(given, extent, new, place, reader, False)
            done[node] = new
        return done.get(expr, expr)

    def _demands(self, read: Read) -> list[tuple[Expr, Expr, str]]:
        """Each index that must be in range, with the end of that range and its name in an error."""
        tensor = tensor_of(read)
        name = copied_name(self._schedule[tensor], tensor)
        pairs = enumerate(zip(read.indices, self._interface.shape_of(tensor), strict=True))
        axes = [(index, extent, f"axis {n} of '{name}'") for n, (index, extent) in pairs]
        rows = [
            (row, self.steps[self.scan_of[state]], f"the rows of '{state.name}' so far")
            for state, row in self._rows.behind(read)
        ]
        return rows + axes[tensor in self.scan_of :]

    def _expand(self, node: Expr) -> Descent[Expr]:
        if not node.has_load:
            return node
        if node not in self._expanded:
            operands = []
            for operand in node.operands:
                operands.append((yield self._expand(operand)))
            new = self._contraction.fused(node, rebuilt(node, operands))
            if isinstance(new, Read) and (stage := self._schedule[tensor_of(new)]).is_inlined:
                # Indices in normal form make overlapping stencils share their reads.
                indices = tuple(poly(index).expr for index in new.indices)
                normal = Read(new.tensor, indices)
                if normal not in self._expanded:
                    self._expanded[normal] = yield self._expand(self._element(stage, normal))
                new = self._expanded[normal]
            elif isinstance(new, InRange) and (read := self._inlined_read(node)) is not None:
                indices = tuple(self._expanded.get(index, index) for index in read.indices)
                new = _checked_first(new, self._expanded[read], indices)
            self._expanded[node] = new
        return self._expanded[node]

    def _inlined_read(self, node: Expr) -> Read | None:
        """The read of an inlined tensor that `node` checks, if it does."""
        if isinstance(read := bare(node), Read) and self._schedule[tensor_of(read)].is_inlined:
            return read
        return None

    def _element(self, stage: Stage, read: Read) -> Expr:
        self._copies += 1
        if self._copies > self._max_copies:
            raise ScheduleError(
                diagnosis(
                    f"inlining '{stage.name}' makes more than {self._max_copies} copies",
                    "Each inlined stage multiplies the reads of the one before. Keep some of them",
                    "in memory, with compute_at or compute_root.",
                    line=stage.op.line,
                )
            )
        own = self._own_definition(stage)
        value = own.formula.values[tensor_of(read).value_index]
        return substitute(value, dict(zip(own.variables.values(), read.indices, strict=True)))


def _is_below(given: Expr, extent: Expr, facts: Facts) -> bool:
    """Whether `0 <= given < extent` is proved."""
    index = poly(simplify(given, facts))
    return facts.proves(index) and facts.proves(poly(extent) - 1 - index)


def _checked_first(demand: InRange, element: Expr, indices: tuple[Expr, ...]) -> Expr:
    """`demand`, made before any check inside `element`, an inlined tensor's value at `indices`.

    Those checks may read what is in range only if it holds. Checks are made from the inside out, so
    each such read gets a copy of `demand`.
    """
    given = set(walk(*indices, enter=has_load))
    tested: list[Expr] = []
    for inner, path in loads_with_paths(Facts(), element, widen=True):
        if isinstance(inner, InRange) and inner not in given:
            tested += inner.index, inner.extent, *path.conditions
    if not (exposed := set(reads_in(*tested)) - given):
        return demand
    done: dict[Expr, Expr] = {}
    for node in walk(demand.value, enter=lambda x: x.has_load and x not in given):
        new = rebuilt(node, [done.get(x, x) for x in node.operands])
        done[node] = replace(demand, value=new) if node in exposed else new
    return replace(demand, value=done.get(demand.value, demand.value))


def _closure(span: Interval, ranges: dict[Var, Interval]) -> set[Var]:
    """The variables that `span` uses, and those that their ranges use in turn."""
    used = set(span.min.free_vars | span.extent.free_vars)
    for var, other in reversed(ranges.items()):
        if var in used:
            used |= other.min.free_vars | other.extent.free_vars
    return used
