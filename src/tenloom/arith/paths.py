"""The conditions under which each part of an expression is evaluated."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator

from tenloom.arith.facts import Facts
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import BOOL
from tenloom.ir.expr import Expr
from tenloom.ir.foreign import ForeignCall
from tenloom.ir.visit import has_load, walk

MAX_PATHS = 1000
_MAX_PLAIN_PATHS = 32


class Path:
    """A chain of branches taken, in order."""

    def __init__(self, facts: Facts, parent: Path | None = None, test: Expr = e.TRUE) -> None:
        self.facts, self.parent, self.test = facts, parent, test
        self._branches: dict[Expr, Path] = {}

    def branch(self, test: Expr) -> Path:
        if test not in self._branches:
            self._branches[test] = Path(self.facts.assuming(test), self, test)
        return self._branches[test]

    @property
    def opposite(self) -> Path | None:
        """The path that goes the other way at the last branch, if it has been taken."""
        return self.parent and self.parent._branches.get(ops.logical_not(self.test))

    def ancestors(self) -> Iterator[Path]:
        path = self.parent
        while path is not None:
            yield path
            path = path.parent

    @property
    def conditions(self) -> list[Expr]:
        return [path.test for path in (self, *self.ancestors()) if path.parent][::-1]


def loads_with_paths(facts: Facts, *roots: Expr, widen: bool = False) -> list[tuple[Expr, Path]]:
    """Each node that touches memory, operands first, once for each way to reach it.

    Ways can double with each choice. With `widen`, where very many lead to plain reads, the
    branches that they all begin with stand for them. What `has_exact_paths` is never widened.
    """
    nodes = list(walk(*roots, enter=has_load))
    exact: set[Expr] = set()
    for node in nodes:
        if not widen or has_exact_paths(node) or not exact.isdisjoint(node.operands):
            exact.add(node)
    start = Path(facts)
    reached: dict[Expr, dict[Path, None]] = {root: {start: None} for root in roots}
    for node in reversed(nodes):
        paths = reached[node] = _merged(reached[node])
        if len(paths) > _MAX_PLAIN_PATHS and node not in exact:
            paths = reached[node] = {_common_start(paths): None}
        elif len(paths) > MAX_PATHS:
            raise DefinitionError(
                diagnosis(
                    f"one read is reached under more than {MAX_PATHS} different conditions",
                    "Give the part that they share a te.compute of its own, and do not inline it.",
                )
            )
        for operand, test in zip(node.operands, branch_tests(node), strict=True):
            if operand.has_load:
                onward = paths if test is None else {path.branch(test): None for path in paths}
                reached.setdefault(operand, {}).update(onward)
    return [
        (node, path) for node in nodes for path in reached[node] if not path.facts.contradictory
    ]


def branch_tests(node: Expr) -> list[Expr | None]:
    """For each operand, what must hold for it to be evaluated."""
    match node:
        case e.Select(test, _, _) if test.dtype == BOOL:
            return [None, test, ops.logical_not(test)]
        case e.Logical(test, _) if test.dtype == BOOL:
            return [None, test if isinstance(node, e.And) else ops.logical_not(test)]
    return [None] * len(node.operands)


def has_exact_paths(node: Expr) -> bool:
    """A check, a gather and a call may do harm outside their conditions."""
    is_gather = isinstance(node, e.Read | e.Load) and any(map(has_load, node.operands))
    return is_gather or isinstance(node, e.InRange | ForeignCall)


def _common_start(paths: Collection[Path]) -> Path:
    """The longest path that each of them is, or extends."""
    counts = Counter(start for path in paths for start in (path, *path.ancestors()))
    return next(start for start, count in counts.items() if count == len(paths))


def _merged(paths: dict[Path, None]) -> dict[Path, None]:
    """The same ways, less those that extend another, and with opposite branches joined."""
    if len(paths) == 1:
        return paths
    merged = dict(paths)
    pending = list(paths)
    for path in pending:
        parent = path.parent
        if parent and parent not in merged and path.opposite in merged:
            merged[parent] = None
            pending.append(parent)
    return {p: None for p in merged if not any(outer in merged for outer in p.ancestors())}
