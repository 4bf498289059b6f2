"""The lengths to trace a module at, which are not always those of its examples.

A symbolic length must be at least 2, and a variant needs one at 1. Others may have to move with
it, as the length of a decoder's mask is that of the cache and the new tokens together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from itertools import combinations

Place = tuple[int, int]  # An input among the leaves, and one of its axes. An integer has axis 0.
Lengths = dict[Place, int]

_LEAST = 2


def for_any_size(examples: Lengths, names: Mapping[Place, Hashable]) -> Iterator[Lengths]:
    """The examples' lengths, grown to 2. In each further guess, one that is a sum stays that."""
    yield (grown := {place: max(length, _LEAST) for place, length in examples.items()})
    sizes = _sizes(names)
    for total in sizes:
        terms = combinations((x[0] for x in sizes if x is not total), 2)
        sums = {
            grown[a] + grown[b] for a, b in terms if examples[a] + examples[b] == examples[total[0]]
        }
        yield from (grown | dict.fromkeys(total, x) for x in sorted(sums - {grown[total[0]]}))


def for_units(
    general: Lengths, names: Mapping[Place, Hashable], units: Collection[Place]
) -> Iterator[Lengths]:
    """The `general` lengths, with `units` at 1. In each further guess, another shrinks as much."""
    yield (shrunk := general | dict.fromkeys(units, 1))
    sizes = _sizes(names)
    for loss in sorted(
        {general[x] - 1 for x in units} | {sum(general[x[0]] - shrunk[x[0]] for x in sizes)}
    ):
        for size in sizes:
            if (length := shrunk[size[0]] - loss) >= _LEAST:
                yield shrunk | dict.fromkeys(size, length)


def _sizes(names: Mapping[Place, Hashable]) -> list[list[Place]]:
    """The places that share each name."""
    sizes = defaultdict(list)
    for place, name in names.items():
        sizes[name].append(place)
    return list(sizes.values())
