"""Gathers whose lanes are at known distances from one another, as a dense load and a shuffle.

A[i + (lane + 1) % 4]    ->    shuffle(A[i : i + 4], [1, 2, 3, 0])
"""

from __future__ import annotations

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.ir import ops
from tenloom.ir.expr import ONE, Broadcast, Load, Ramp
from tenloom.tensor.handwritten.calls import one_lane


def as_permutation(load: Load) -> tuple[Load, list[int]] | None:
    """The elements from the least offset to the greatest, and each lane's place among them."""
    offset, lanes = load.buffer.offset(load.indices), load.dtype.lanes
    is_gather = offset.dtype.lanes == lanes > 1 and not isinstance(offset, Ramp | Broadcast)
    if not is_gather or load.mask is not None or offset.has_load:
        return None
    places = []
    for lane in range(lanes):
        if (own := one_lane(offset, ops.const(lane))) is None:
            return None
        places.append(poly(simplify(own, Facts())))
        if (places[-1] - places[0]).terms:
            return None
    first = min(places, key=lambda place: place.constant)
    order = [(place - first).constant for place in places]
    if not 0 < max(order) < 2 * lanes:
        return None
    return Load(load.buffer, (Ramp(first.expr, ONE, max(order) + 1),)), order
