"""Contractions of narrow types, whose register tiles step by a dot-product instruction."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import permutations

from tenloom.auto.contraction import Contraction
from tenloom.auto.pairing import pairings
from tenloom.auto.pattern import Pattern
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
    p, axis = way.pattern, way.pattern.reducing[-1]
    if p.formula.where is not TRUE or any(span.min is not ZERO for span in p.formula.ranges):
        return None
    given, packable = {x.dtype for x in p.written}, way.packable(way.columns, way.rows)
    for instruction in machine.dots:
        dtypes = instruction.first, instruction.second
        if not given.issuperset(dtypes) or p.extents[axis] < instruction.terms:
            continue
        for intrin in dict.fromkeys(dot_product(*x) for x in permutations(dtypes)):
            for pairing in pairings(p, intrin):
                left, right = (p.own(pairing.operands[x]) for x in intrin.inputs)
                if (
                    list(pairing.axes.values()) == [way.columns[-1], axis]
                    and isinstance(left, Read)
                    and isinstance(right, Read)
                    and packable == [right]
                    and not any(x.has_load for x in left.indices)
                    and all(_has_plain_terms(p, x) for x in (left, right))
                ):
                    return DotStep(intrin, instruction.terms, left, right)
    return None


def _has_plain_terms(pattern: Pattern, read: Read) -> bool:
    """Whether the last reduction axis is all of one index, and is in no other."""
    axis = pattern.reducing[-1]
    moved = [x for x in pattern.indices(read) if pattern.vars[axis] in x.free_vars]
    return len(moved) == pattern.plain_axes(read).count(axis) == 1
