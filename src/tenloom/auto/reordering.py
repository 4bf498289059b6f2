"""Whether the order of a reduction's terms may change, and which order follows memory."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.expr import FloatImm, IntImm, Read
from tenloom.tensor.axis import IterVar
from tenloom.tensor.reduction import Combiner

_MAX_VALUES = 4


def commutes(combiner: Combiner) -> bool:
    """False if some mix of zeros and ones shows that the step depends on the order of its operands.

    A reducer promises that. But an argmax is often written to keep whichever of two equal values
    came first, and nobody who asked for no schedule expects to get the other.
    """
    if len(combiner.lhs) > _MAX_VALUES:
        return False
    samples = itertools.product(*([ops.const(n, x.dtype) for n in (0, 1)] for x in combiner.lhs))
    for a, b in itertools.combinations(samples, 2):
        for results in zip(combiner(a, b), combiner(b, a), strict=True):
            one, other = (simplify(result, Facts()) for result in results)
            if one is not other and all(isinstance(x, IntImm | FloatImm) for x in (one, other)):
                return False
    return True


def following(read: Read, axes: Sequence[IterVar], order: Sequence[int] | None) -> list[IterVar]:
    """The axes, in the `order` in which the dimensions that they index are stored.

    One that indexes none stays after the axis before it.
    """
    stored = range(len(read.indices)) if order is None else order
    places, place = {}, -1
    for axis in axes:
        used = (n for n, k in enumerate(stored) if axis.var in read.indices[k].free_vars)
        places[axis] = place = next(used, place)
    return sorted(axes, key=places.__getitem__)
