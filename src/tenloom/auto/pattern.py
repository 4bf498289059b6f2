"""How a stage reads memory: all that the rules know of a definition."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from functools import cache, cached_property, lru_cache
from itertools import pairwise

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import simplify
from tenloom.auto.typical_sizes import estimate
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import ZERO, Expr, IntImm, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import has_load, rewrite, substitute, walk
from tenloom.schedule.stage import Stage
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import ComputeOp, FormulaOp
from tenloom.tensor.tensor import PlaceholderOp, Tensor, reads_in, tensor_of, without_reads

Run = tuple[IterVar, ...]  # Adjacent axes that act as one.

_MAX_CASES = 8  # Along one axis.

# In additions, roughly. Whatever is not listed counts as one.
_DIVISION_COST, _FUNCTION_COST, _POSITION_TEST_COST = 8, 16, 4
_CHEAP_FUNCTIONS = frozenset({"abs", "reinterpret", "floor", "ceil", "trunc", "round", "copysign"})


def _planned(extent: Expr) -> int:
    """An axis that is typically of one step may have more, so the rules must not pass it over."""
    return max(estimate(extent), 2 if extent.free_vars else 1)


def elements(tensor: Tensor) -> int:
    return math.prod(map(_planned, tensor.shape))


def cost(*exprs: Expr) -> int:
    """What evaluating the expressions takes, in additions. A read counts as one."""
    total = 0
    for node in walk(*exprs, enter=lambda node: node.dtype != INDEX or node.has_load):
        match node:
            case e.Call(name=name) if name not in _CHEAP_FUNCTIONS:
                total += _FUNCTION_COST
            case e.Div() | e.Mod() | e.FloorDiv() | e.FloorMod():
                total += _DIVISION_COST
            case e.Select(condition) if not condition.has_load:
                total += _POSITION_TEST_COST
            case _:
                total += node.has_load
    return total


@cache
def _variable(position: int) -> Var:
    """All patterns share their variables, so that like stages share what is proved of them."""
    return Var(f"axis{position}")


@lru_cache(maxsize=1024)
def _inside(ranges: tuple[tuple[Expr, ...], ...]) -> Facts:
    """What holds in the loops of a stage, given the start and the extent of each."""
    if not ranges:
        return Facts()
    start, extent = ranges[-1]
    return _inside(ranges[:-1]).in_loop(_variable(len(ranges) - 1), start, ops.add(start, extent))


class Pattern:
    """The formula of a compute stage, with the stages that are now inlined put in place.

    `written` has the reads as the stage names them, and `reads` those that reach memory. A stage
    that is attached computes only a `tile`, which gives the extents of some of its axes.
    """

    def __init__(self, stage: Stage, tile: Mapping[IterVar, int] | None = None) -> None:
        assert isinstance(stage.op, FormulaOp)
        self.stage, self.op, self.tile = stage, stage.op, dict(tile or {})
        spans = dict(zip(self.op.root_axes, self.op.root_ranges, strict=True))
        self.ends = {axis: as_index(span.extent) for axis, span in spans.items()}
        self.extents = {axis: _planned(end) for axis, end in self.ends.items()} | self.tile
        self.vars = {axis: _variable(n) for n, axis in enumerate(self.op.root_axes)}
        renamed: dict[Var, Expr] = {axis.var: var for axis, var in self.vars.items()}
        self.formula = self.op.formula.map(lambda expr: substitute(expr, renamed))
        self._indices: dict[Read, list[Poly]] = {}
        self._strides: dict[tuple[Read, IterVar], int | None] = {}
        ranges = (tuple(substitute(end, renamed) for end in span) for span in spans.values())
        self._facts = _inside(tuple(ranges))
        self.written = self.reads = reads_in(*self.formula.exprs)
        self.absorb_inlined()

    def absorb_inlined(self) -> None:
        """Put the formula of each stage that is now inlined in place of the reads of it."""
        while inlined := [x for x in self.producers if x.is_inlined]:
            # Readers before their producers, or a shared one is put in once for each way to it.
            self._absorb(max(inlined, key=lambda stage: stage.index))

    def _absorb(self, producer: Stage) -> None:
        op = producer.op
        assert isinstance(op, ComputeOp)

        def expanded(node: Expr) -> Expr:
            if not isinstance(node, Read) or self.producer(node) is not producer:
                return node
            values: dict[Var, Expr] = {x.var: i for x, i in zip(op.axis, node.indices, strict=True)}
            return substitute(op.formula.values[tensor_of(node).value_index], values)

        self.formula = self.formula.map(lambda expr: rewrite(expr, expanded, enter=has_load))
        self.reads = reads_in(*self.formula.exprs)

    def own(self, expr: Expr) -> Expr:
        """A part of the stage's formula, in the variables that `written` has."""
        return substitute(expr, {axis.var: var for axis, var in self.vars.items()})

    def producer(self, read: Read) -> Stage:
        return self.stage.schedule[tensor_of(read)]

    @property
    def producers(self) -> list[Stage]:
        return list(dict.fromkeys(map(self.producer, self.reads)))

    def reads_of(self, producer: Stage) -> list[Read]:
        return [read for read in self.reads if self.producer(read) is producer]

    @property
    def spatial(self) -> list[IterVar]:
        """The spatial axes that have more than one step."""
        return [axis for axis in self.op.axis if self.extents[axis] > 1]

    @property
    def reducing(self) -> list[IterVar]:
        """The reduction axes that have more than one step."""
        return [axis for axis in self.op.reduce_axis if self.extents[axis] > 1]

    def volume(self, axes: Iterable[IterVar]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    @property
    def itemsize(self) -> int:
        """Of the widest result, or of its accumulator."""
        return max(x.dtype.itemsize for x in self.op.formula.accumulated.values)

    def is_constant(self, axis: IterVar) -> bool:
        return isinstance(self.ends[axis], IntImm)

    @property
    def work(self) -> int:
        """The cost of the whole stage."""
        return self.volume(self.op.root_axes) * (1 + cost(*self.formula.values))

    @cached_property
    def bounding(self) -> list[IterVar]:
        """The axes that the range of a reduction depends on."""
        return self.axes_in(*(end for span in self.formula.ranges for end in span))

    @property
    def is_ragged(self) -> bool:
        return bool(self.bounding) or any(x.has_load for span in self.formula.ranges for x in span)

    @property
    def case_axes(self) -> list[IterVar]:
        return self.cases(self.spatial)

    def cases(self, axes: Iterable[IterVar]) -> list[IterVar]:
        """The short axes that choose between formulas. Unrolled, each step has only its own."""
        tests = [
            node.condition
            for node in walk(*self.formula.values)
            if isinstance(node, e.Select) and isinstance(node.condition, e.EQ)
        ]
        chosen = {x for test in tests if len(used := self.axes_in(test)) == 1 for x in used}
        short = [x for x in axes if x in chosen and self.extents[x] <= _MAX_CASES]
        short = [x for x in short if self.is_constant(x)]
        return short if self.volume(short) <= _MAX_CASES**2 else []

    def axes_in(self, *exprs: Expr) -> list[IterVar]:
        used = frozenset().union(*(expr.free_vars for expr in exprs))
        return [axis for axis, var in self.vars.items() if var in used]

    def indices(self, read: Read) -> list[Poly]:
        if read not in self._indices:
            self._indices[read] = [poly(simplify(index, self._facts)) for index in read.indices]
        return self._indices[read]

    def uses(self, read: Read, axis: IterVar) -> bool:
        return any(self.vars[axis] in index.free_vars for index in self.indices(read))

    def plain_axes(self, read: Read) -> list[IterVar | None]:
        """For each index of a read, the axis that is all of it."""
        by_var: dict[Expr, IterVar] = {var: axis for axis, var in self.vars.items()}
        return [by_var.get(index.expr) for index in self.indices(read)]

    def period(self, axis: IterVar) -> int | None:
        """If the reads divide an axis by constants, the steps for which no quotient changes."""
        return math.gcd(*self.divisors(axis)) or None

    def divisors(self, axis: IterVar, reads: Iterable[Read] = ()) -> set[int]:
        """The constants that some `reads` divide an axis by. By default, all but reshapes count."""
        reads = reads or [read for read in self.reads if self._flat_stride(read, axis) is None]
        indices = (index.expr for read in reads for index in self.indices(read))
        return {self._divisor(node, axis) for node in walk(*indices)} - {0}

    def stride(self, read: Read, axis: IterVar) -> int | None:
        """How many elements a step of `axis` moves a read, within a period. None if that varies."""
        if (read, axis) not in self._strides:  # Weighing each register tile asks again.
            self._strides[read, axis] = self._stride(read, axis)
        return self._strides[read, axis]

    def _stride(self, read: Read, axis: IterVar) -> int | None:
        if (flat := self._flat_stride(read, axis)) is not None:
            return flat
        var, total = self.vars[axis], 0

        def within_period(node: Expr) -> Expr:
            if not self._divisor(node, axis):
                return node
            return var if isinstance(node, e.FloorMod) else ZERO

        for index, extent in zip(self.indices(read), tensor_of(read).shape, strict=True):
            line = poly(rewrite(index.expr, within_period)).linear_in(var)
            if line is None:
                return None
            step = _planned(line[0].expr) if line[0].terms else line[0].constant
            total = total * _planned(extent) + step
        return total

    def _flat_stride(self, read: Read, axis: IterVar) -> int | None:
        """The stride of a read of a reshaped tensor, whose quotients and remainders cancel."""
        indices, extents = self.indices(read), list(map(as_index, tensor_of(read).shape))
        is_divided = any(isinstance(x, e.FloorMod) for x in walk(*(i.expr for i in indices)))
        if not is_divided or not all(isinstance(extent, IntImm) for extent in extents[1:]):
            return None
        offset = poly(ZERO)
        for index, extent in zip(indices, extents, strict=True):
            offset = offset * _planned(extent) + index
        line = poly(simplify(offset.expr, self._facts)).linear_in(self.vars[axis])
        return None if line is None or line[0].terms else line[0].constant

    def overlap(self, reads: Iterable[Read], axis: IterVar) -> float:
        """The share of `reads` that the step before along `axis` has made already."""
        var = self.vars[axis]
        earlier: dict[Var, Expr] = {var: (poly(var) - 1).expr}
        now = {(tensor_of(read), tuple(x.expr for x in self.indices(read))) for read in reads}
        before = {
            (tensor, tuple(poly(substitute(index, earlier)).expr for index in indices))
            for tensor, indices in now
            if any(var in index.free_vars for index in indices)
        }
        return len(before & now) / max(1, len(now))

    def is_dense(self, axis: IterVar, most: int = 1) -> bool:
        """Whether vectors along `axis` are one element repeated, or have at `most` that stride."""
        return all(self.stride(read, axis) in range(-most, most + 1) for read in self.reads)

    def can_fuse(self, outer: IterVar, inner: IterVar) -> bool:
        """Whether one loop over both would walk each tensor as `inner` alone does."""
        axes = [x for x in self.op.root_axes if self.ends[x] is not e.ONE]
        if outer in self.tile or inner in self.tile or not _follows(axes, outer, inner):
            return False
        hidden = map(without_reads, self.formula.exprs[:-1])
        if not {outer, inner}.isdisjoint(self.axes_in(*hidden)):
            return False
        return all(self._is_merged(read, outer, inner) for read in self.reads)

    def runs(self, axes: Iterable[IterVar]) -> list[Run]:
        """The axes, with those that can be fused together."""
        found: list[Run] = []
        for axis in axes:
            joins = bool(found) and self.can_fuse(found[-1][-1], axis)
            found.append((*found.pop(), axis) if joins else (axis,))
        return found

    def _is_merged(self, read: Read, outer: IterVar, inner: IterVar) -> bool:
        pair = {self.vars[outer], self.vars[inner]}
        touched = sum(not pair.isdisjoint(index.free_vars) for index in self.indices(read))
        pairs = zip(self.plain_axes(read), map(as_index, tensor_of(read).shape), strict=True)
        sizes = [(axis, size) for axis, size in pairs if size is not e.ONE]
        is_whole = any(axis is inner and size is self.ends[inner] for axis, size in sizes)
        is_next = _follows([axis for axis, _ in sizes], outer, inner)
        is_merged = touched == 0 or (touched == 2 and is_whole and is_next)
        return is_merged or self._is_one_line(read, outer, inner)

    def _is_one_line(self, read: Read, outer: IterVar, inner: IterVar) -> bool:
        """Whether the rows of a slice of an argument follow one another at the same pace."""
        source = tensor_of(read)
        is_known = self.is_constant(inner) and not source.op.free_vars
        is_alone = not self.op.reduce_axis or len(self.reads) == 1  # A product packs whole axes.
        if not (is_known and is_alone and isinstance(source.op, PlaceholderOp)):
            return False
        lines = [
            x.linear_in(self.vars[axis]) for x in self.indices(read) for axis in (outer, inner)
        ]
        if not all(line and not line[0].terms for line in lines):
            return False
        return self.stride(read, outer) == (self.stride(read, inner) or 0) * self.extents[inner]

    def _divisor(self, node: Expr, axis: IterVar) -> int:
        """`c` for `axis // c` or `axis % c`, give or take multiples of `c`. Otherwise 0."""
        match node:
            case e.FloorDiv(a, IntImm(_, c)) | e.FloorMod(a, IntImm(_, c)) if c > 0:
                rest = poly(a) - poly(self.vars[axis])
                is_aligned = rest.content % c == 0 and rest.constant % c == 0
                return c if is_aligned and self.vars[axis] not in rest.free_vars else 0
        return 0


def _follows(axes: list[IterVar] | list[IterVar | None], first: IterVar, second: IterVar) -> bool:
    return any(a is first and b is second for a, b in pairwise(axes))
