"""How large a model may be. A few hundred bytes of a file can stand for any number of nodes."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tenloom.topi.shapes import refuse

MOST_NODES, MOST_NESTING, MOST_ITEMS = 1_000_000, 30, 10_000
MOST_ELEMENTS = 2**40


def check_nodes(count: int) -> None:
    """The nodes of a function count for each call, and those of an unrolled loop for each trip."""
    _check(count, MOST_NODES, "nodes, once functions are inlined and loops over sequences unrolled")


def check_nesting(depth: int) -> None:
    """Protobuf itself reads only a few more levels of subgraphs."""
    _check(depth, MOST_NESTING, "levels of subgraphs and calls of functions")


def check_items(count: int, what: str) -> None:
    """Each item of a sequence, and each trip of a loop over one, is written out."""
    _check(count, MOST_ITEMS, what)


def check_elements(shape: Sequence[object]) -> None:
    """A fused tensor takes no memory, so nothing else would stop a call that takes days."""
    count = math.prod(extent for extent in shape if isinstance(extent, int))
    _check(count, MOST_ELEMENTS, "elements in a tensor")


def _check(count: int, most: int, what: str) -> None:
    if count > most:
        refuse(f"it has more than {most:,} {what}", "That is the most that tenloom imports.")
