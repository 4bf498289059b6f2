"""32-bit indices in kernels whose sizes are symbolic.

Lowering narrows a kernel where that is right for every size. Here it is narrowed if that is right
for some, and interval arithmetic then tells whether a call has such sizes.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT32
from tenloom.ir.expr import ONE, ZERO, Expr, Var
from tenloom.ir.gpu import Launch, is_shared
from tenloom.ir.stmt import Allocate, Block, For, Let
from tenloom.ir.visit import accesses, expressions, ordered, statements, walk

Interval = tuple[int, int]
_ANY: Interval = (-(2**63), 2**63)


class SizeLimit:
    """The values of the host's variables for which every index of a kernel fits 32 bits."""

    def __init__(self, launch: Launch) -> None:
        self._spans: dict[Expr, list[tuple[Expr, Expr]]] = {}
        for axis in launch.axes:
            self._spans[axis.var] = [(ZERO, e.Sub(axis.extent, ONE))]
        roots = [*expressions(launch.body)]
        for access in accesses(launch.body):
            if (lanes := access.buffer.dtype.lanes) > 1:
                roots += [ops.multiply(ops.add(index, 1), lanes) for index in access.indices]
        # Sibling blocks may bind one variable to different values.
        for stmt in statements(launch.body):
            match stmt:
                case For(var, start, stop):
                    self._spans.setdefault(var, []).append((start, stop))
                case Let(var, value):
                    self._spans.setdefault(var, []).append((value, value))
                case Allocate(buffer) if is_shared(buffer):
                    roots.append(ops.multiply(buffer.size, buffer.dtype.itemsize))
        self._indices = [x for x in walk(*roots) if x.dtype.element == INDEX]
        used = frozenset().union(*(x.free_vars for x in (*roots, *launch.exprs)))
        self.sizes = [x for x in ordered(used) if x not in self._spans and not x.dtype.is_float]
        self._known: dict[tuple[Interval, ...], bool] = {}

    def allows(self, values: Mapping[Var, Any]) -> bool:
        """Sizes between the same powers of two share an answer, unless they are near the limit."""
        given = [int(values[var]) for var in self.sizes]
        rough = tuple(map(_between_powers, given))
        if rough not in self._known:
            self._known[rough] = self._fits(rough)
        return self._known[rough] or self._fits([(x, x) for x in given])

    def _fits(self, sizes: Iterable[Interval]) -> bool:
        known: dict[Expr, Interval] = dict(zip(self.sizes, sizes, strict=True))

        def interval(root: Expr) -> Interval:
            for node in walk(root, enter=lambda x: x not in known and x.dtype.element == INDEX):
                if node not in known:
                    known[node] = _ANY  # It stands, if a variable is bound in terms of itself.
                    ends = [interval(x) for span in self._spans.get(node, ()) for x in span]
                    known[node] = _hull(*ends) if ends else _interval(node, known)
            return known[root]

        least, most = INT32.limits
        return all(least < low and high < most for low, high in map(interval, self._indices))


def size_limits(launches: Iterable[Launch]) -> dict[Launch, SizeLimit]:
    """For each wide kernel that the smallest sizes would let be narrow."""
    limits = {launch: SizeLimit(launch) for launch in launches if not launch.is_narrow}
    return {x: limit for x, limit in limits.items() if limit.allows(dict.fromkeys(limit.sizes, 1))}


def narrowed(block: Block, launches: Container[Launch]) -> Block:
    """`block` with those kernels marked as narrow."""
    return tuple(
        replace(stmt, is_narrow=stmt.is_narrow or stmt in launches)
        if isinstance(stmt, Launch)
        else stmt.map_blocks(lambda inner: narrowed(inner, launches))
        for stmt in block
    )


def _between_powers(value: int) -> Interval:
    return (
        (1 << value.bit_length() - 1, (1 << value.bit_length()) - 1) if value > 0 else (value,) * 2
    )


def _hull(*intervals: Interval) -> Interval:
    return min(low for low, _ in intervals), max(high for _, high in intervals)


def _interval(node: Expr, known: Mapping[Expr, Interval]) -> Interval:
    match node:
        case e.IntImm(_, value):
            return value, value
        case e.Cast(_, source) | e.Broadcast(source):
            return known.get(source) or (_ANY if source.dtype.is_float else source.dtype.limits)
        case e.Select(_, a, b):
            return _hull(known[a], known[b])
        case e.Ramp(base, stride, lanes):
            (low, high), (least, most) = known[base], known[stride]
            return low + min(0, least * (lanes - 1)), high + max(0, most * (lanes - 1))
        case e.Binary(a, b):
            return _binary(node, known[a], known[b])
    return _ANY


def _binary(node: e.Binary, a: Interval, b: Interval) -> Interval:
    size = max(map(abs, a))
    match node:
        case e.Add():
            return a[0] + b[0], a[1] + b[1]
        case e.Sub():
            return a[0] - b[1], a[1] - b[0]
        case e.Mul():
            corners = [x * y for x, y in product(a, b)]
            return min(corners), max(corners)
        case e.Min():
            return min(a[0], b[0]), min(a[1], b[1])
        case e.Max():
            return max(a[0], b[0]), max(a[1], b[1])
        case e.Div() | e.FloorDiv() if b[0] > 0:
            return min(a[0] // y for y in b), max(a[1] // y + (a[1] < 0) for y in b)
        case e.Div() | e.FloorDiv():
            return -size, size
        case e.Mod() | e.FloorMod():
            most = max(map(abs, b))
            return (0, min(size, most)) if a[0] >= 0 and b[0] >= 0 else (-most, most)
    return _ANY
