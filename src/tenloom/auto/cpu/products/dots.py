"""Contractions of narrow types, whose register tiles step by a dot-product instruction."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

from tenloom.auto.contraction import Contraction
from tenloom.auto.pairing import pairings
from tenloom.auto.pattern import Pattern, elements
from tenloom.intrinsics.instructions import dot_product
from tenloom.ir.expr import TRUE, ZERO, Read
from tenloom.target.machines import Cpu
from tenloom.tensor.intrinsic import TensorIntrin


@dataclass(frozen=True, eq=False)
class DotStep:
    """The `intrin` takes so many `terms` of the last reduction axis at a time.

    `left` and `right` are its operands, as the stage names them.
    """

    intrin: TensorIntrin
    terms: int
    left: Read
    right: Read

    def is_left_in_place(self, pattern: Pattern) -> bool:
        """Whether the terms of a step are neighbours in the memory that the left side is in."""
        is_last = pattern.plain_axes(self.left)[-1] is pattern.reducing[-1]
        return is_last and not pattern.producer(self.left).is_inlined


def dot_step(way: Contraction, machine: Cpu) -> DotStep | None:
    """The first of the machine's instructions that computes the contraction, if one does."""
    orders = (x for y in machine.dots for x in permutations([y.first, y.second]))
    return next(filter(None, (step_of(way, *x) for x in dict.fromkeys(orders))), None)


def step_of(way: Contraction, left_dtype: str, right_dtype: str) -> DotStep | None:
    """How the dot product of those types computes the contraction, if it does."""
    p, axis = way.pattern, way.pattern.reducing[-1]
    is_whole = p.formula.where is TRUE and all(span.min is ZERO for span in p.formula.ranges)
    if not is_whole or not {left_dtype, right_dtype} <= {x.dtype for x in p.written}:
        return None
    intrin = dot_product(left_dtype, right_dtype)
    terms = elements(intrin.inputs[0])
    for pairing in pairings(p, intrin) if p.extents[axis] >= terms else ():
        left, right = (p.own(pairing.operands[x]) for x in intrin.inputs)
        if (
            list(pairing.axes.values()) == [way.columns[-1], axis]
            and isinstance(left, Read)
            and isinstance(right, Read)
            and way.packable(way.columns, way.rows) == [right]
            and not any(x.has_load for x in left.indices)
            and all(_has_plain_terms(p, x) for x in (left, right))
        ):
            return DotStep(intrin, terms, left, right)
    return None


def _has_plain_terms(pattern: Pattern, read: Read) -> bool:
    """Whether the last reduction axis is all of one index, and is in no other."""
    axis = pattern.reducing[-1]
    moved = [x for x in pattern.indices(read) if pattern.vars[axis] in x.free_vars]
    return len(moved) == pattern.plain_axes(read).count(axis) == 1
