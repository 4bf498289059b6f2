"""Whether the order of a reduction's terms may change."""

from __future__ import annotations

import itertools

from tenloom.arith.facts import Facts
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.tensor.reduction import Combiner

_MAX_VALUES = 4


def commutes(combiner: Combiner) -> bool:
    """Whether the step gives the same either way round, on every mix of zeros and ones.

    A reducer promises that. But an argmax is often written to keep whichever of two equal values
    came first, and nobody who asked for no schedule expects to get the other.
    """
    if len(combiner.lhs) > _MAX_VALUES:
        return False
    samples = itertools.product(*([ops.const(n, x.dtype) for n in (0, 1)] for x in combiner.lhs))
    return all(
        simplify(one, Facts()) is simplify(other, Facts())
        for a, b in itertools.combinations(samples, 2)
        for one, other in zip(combiner(a, b), combiner(b, a), strict=True)
    )
