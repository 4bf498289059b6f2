"""Which of a stage's axes and operands can play those of a tensor intrinsic.

Only the two definitions are compared. `sum(X[n, c, y + r, x + s] * W[o, c, r, s])` pairs with
`sum(A[i, k] * B[k, j])` as `i = o`, `j = x`, `k = c`, `A = W` and `B = X`, which leaves `n`, `y`,
`r` and `s` outside. A rule then lays the operands out as the intrinsic reads them, and lowering
checks the finished tile.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, product

from tenloom.arith.counts import ceil_div
from tenloom.auto.pattern import Pattern
from tenloom.ir.expr import TRUE, Expr, IntImm, Read, Var
from tenloom.ir.index import as_index
from tenloom.lowering.tensorize.matching import COMMUTING, is_same_operation
from tenloom.tensor.axis import IterVar
from tenloom.tensor.compute import Formula
from tenloom.tensor.intrinsic import TensorIntrin
from tenloom.tensor.tensor import Tensor, reads_in, tensor_of

_MAX_ASSIGNMENTS = 4096

Roles = dict[Expr, Expr]  # The stage's expression for each read and scalar of an intrinsic.


@dataclass(frozen=True, eq=False)
class Pairing:
    """One way for an intrinsic to compute a stage's tiles.

    `axes` gives the stage's axis for each of the intrinsic's, or None where the stage has none to
    spare, as a matrix times a vector has no columns. `operands` and `scalars` give parts of the
    stage's own formula. An operand is usually a read, but may be any expression of the right type.
    """

    pattern: Pattern
    intrin: TensorIntrin
    axes: dict[IterVar, IterVar | None]
    operands: dict[Tensor, Expr]
    scalars: dict[Var, Expr]
    domain: tuple[IterVar, ...]  # All the stage's axes, or those of the part that is paired.

    @property
    def outer(self) -> list[IterVar]:
        """The stage's other axes, such as batches and windows, whose loops stay outside."""
        paired = set(self.axes.values())
        return [axis for axis in self.domain if axis not in paired]

    def extent(self, formal: IterVar) -> int | None:
        """The intrinsic's steps along one of its axes, or None if it takes any number."""
        assert formal.dom is not None
        extent = as_index(formal.dom.extent)
        return extent.value if isinstance(extent, IntImm) else None

    def is_idle(self, formal: IterVar) -> bool:
        """Whether one of the intrinsic's axes has a single step, and nothing to play it."""
        return self.axes[formal] is None and self.extent(formal) == 1

    def dimensions(self, formal: Tensor) -> list[IterVar | None]:
        """For each index of an operand, the intrinsic's axis that is all of it, if one is."""
        by_index = {as_index(axis): axis for axis in self.axes}
        return [by_index.get(as_index(index)) for index in self._read(formal).indices]

    def repeats(self, formal: Tensor) -> list[IterVar]:
        """The stage's axes along which the intrinsic's operand moves and the stage's does not."""
        theirs, ours = self._read(formal).free_vars, self.operands[formal].free_vars
        paired = (y for x, y in self.axes.items() if y is not None and x.var in theirs)
        return [x for x in paired if x.var not in ours and self.pattern.extents[x] > 1]

    @property
    def calls(self) -> int:
        """How many tiles the whole stage has."""
        steps = {y: self.extent(x) for x, y in self.axes.items()}
        sizes = [(axis, self.pattern.extents[axis]) for axis in self.domain]
        return math.prod(ceil_div(size, steps.get(x, 1) or size) for x, size in sizes)

    @property
    def takes_all_terms(self) -> bool:
        """Whether one call is sure to go through the whole of a reduction."""
        steps = {y: self.extent(x) for x, y in self.axes.items()}
        sizes = [(k, self.pattern.extents[k]) for k in self.pattern.op.reduce_axis]
        return all(self.pattern.is_constant(k) and n <= (steps.get(k, 1) or n) for k, n in sizes)

    def _read(self, formal: Tensor) -> Read:
        return next(x for x in reads_in(*self.intrin.op.formula.exprs) if tensor_of(x) is formal)


def pairings(
    pattern: Pattern, intrin: TensorIntrin, part: tuple[Expr, Sequence[IterVar]] | None = None
) -> list[Pairing]:
    """Every way for the intrinsic to compute the stage as written, with the fewest calls first.

    Among equals, operands that are reads come first, and then those whose last index runs along
    the intrinsic's. A 16-bit sum is compared as it accumulates, in float32. A `part` of the
    formula, with its axes, is paired as the stage that `precompute` would make of it.
    """
    op, found = intrin.op, []
    formula = pattern.op.formula.accumulated if part is None else Formula(part[:1])
    domain = tuple(pattern.op.root_axes if part is None else part[1])
    for roles in unified(intrin, formula):
        operands = {tensor_of(x): y for x, y in roles.items() if isinstance(x, Read)}
        scalars = {x: y for x, y in roles.items() if isinstance(x, Var)}
        if len(operands) + len(scalars) < len(roles):
            continue  # It reads a tensor at two places, as a stencil does.
        options = [
            [*_candidates(formula, domain, intrin, roles, axis), None] for axis in op.root_axes
        ]
        for chosen in islice(product(*options), _MAX_ASSIGNMENTS):
            real = {axis for axis in chosen if axis is not None}
            # An axis goes without a partner only if every other has taken them.
            is_idle = any(
                x is None and not real.issuperset(y[:-1])
                for x, y in zip(chosen, options, strict=True)
            )
            if len(real) == sum(x is not None for x in chosen) and not is_idle:
                axes = dict(zip(op.root_axes, chosen, strict=True))
                if all(axes[k] is not None for k in op.reduce_axis):
                    found.append(Pairing(pattern, intrin, axes, operands, scalars, domain))
    return sorted(found, key=_inconvenience)


def unified(intrin: TensorIntrin, formula: Formula) -> Iterator[Roles]:
    """Each way to get `formula` by putting expressions in place of the intrinsic's operands."""
    theirs, ours = intrin.op.formula.accumulated, formula
    if [x.dtype for x in theirs.values] != [x.dtype for x in ours.values]:
        return
    if (theirs.combiner is None) != (ours.combiner is None) or theirs.init:
        return
    pairs = list(zip(theirs.values, ours.values, strict=True))
    if theirs.combiner and ours.combiner:
        steps = theirs.combiner(ours.combiner.lhs, ours.combiner.rhs)
        pairs += zip(steps, ours.combiner.result, strict=True)
        pairs += zip(theirs.combiner.identity_element, ours.combiner.identity_element, strict=True)
    if theirs.where is not TRUE:
        pairs.append((theirs.where, ours.where))
    yield from _unified(pairs, {}, set(intrin.scalar_params))


def _unified(
    pairs: Sequence[tuple[Expr, Expr]], roles: Roles, scalars: set[Var]
) -> Iterator[Roles]:
    if not pairs:
        yield roles
        return
    (theirs, ours), *rest = pairs
    if theirs.dtype != ours.dtype:
        return
    if isinstance(theirs, Read) or theirs in scalars:
        if roles.get(theirs, ours) is ours:
            yield from _unified(rest, roles | {theirs: ours}, scalars)
    elif is_same_operation(theirs, ours):
        orders = [ours.operands, ours.operands[::-1]][: 1 + isinstance(ours, COMMUTING)]
        for order in orders[: len(set(ours.operands))] or orders:
            yield from _unified([*zip(theirs.operands, order, strict=True), *rest], roles, scalars)


def _candidates(
    formula: Formula, domain: Sequence[IterVar], intrin: TensorIntrin, roles: Roles, formal: IterVar
) -> list[IterVar]:
    """The stage's axes that move nothing which the intrinsic's axis leaves in place."""
    still = [ours for theirs, ours in roles.items() if formal.var not in theirs.free_vars]
    still += [end for span in formula.ranges for end in span]
    still += [formula.where] if intrin.op.formula.where is TRUE else []
    axes = (axis for axis in domain if axis.kind is formal.kind or not formula.combiner)
    return [axis for axis in axes if not any(axis.var in x.free_vars for x in still)]


def _inconvenience(pairing: Pairing) -> tuple[int, ...]:
    def is_across(formals: Sequence[IterVar | None], indices: Sequence[Expr]) -> bool:
        axis = pairing.axes.get(formals[-1]) if formals and formals[-1] is not None else None
        return axis is None or not indices or axis.var not in indices[-1].free_vars

    reads = {x: y for x, y in pairing.operands.items() if isinstance(y, Read)}
    across = sum(is_across(pairing.dimensions(x), y.indices) for x, y in reads.items())
    across += is_across(pairing.intrin.op.axis, [x.var for x in pairing.pattern.op.axis])
    repeated = sum(len(pairing.repeats(x)) for x in pairing.operands)
    return pairing.calls, -len(reads), repeated, across
