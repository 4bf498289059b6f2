"""The conditions under which each part of an expression is evaluated."""

from __future__ import annotations

from collections.abc import Iterator

from tenloom.arith.facts import Facts
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import BOOL
from tenloom.ir.expr import Expr
from tenloom.ir.visit import has_load, walk

MAX_PATHS = 1000


class Path:
    """A chain of branches taken, in order."""

    def __init__(self, facts: Facts, parent: Path | None = None, test: Expr = e.TRUE) -> None:
        self.facts, self.parent, self.test = facts, parent, test
        self._branches: dict[Expr, Path] = {}

    def branch(self, test: Expr) -> Path:
        if test not in self._branches:
            self._branches[test] = Path(self.facts.assuming(test), self, test)
        return self._branches[test]

    def ancestors(self) -> Iterator[Path]:
        path = self.parent
        while path is not None:
            yield path
            path = path.parent

    @property
    def conditions(self) -> list[Expr]:
        return [path.test for path in (self, *self.ancestors()) if path.parent][::-1]


def loads_with_paths(facts: Facts, *roots: Expr) -> list[tuple[Expr, Path]]:
    """Each node that touches memory, operands first, once for each way to reach it."""
    nodes = list(walk(*roots, enter=has_load))
    start = Path(facts)
    reached: dict[Expr, dict[Path, None]] = {root: {start: None} for root in roots}
    for node in reversed(nodes):
        paths = reached[node] = _merged(reached[node])
        if len(paths) > MAX_PATHS:
            raise DefinitionError(
                diagnosis(
                    f"one read is reached under more than {MAX_PATHS} different conditions",
                    "Give the part that they share a te.compute of its own, and do not inline it.",
                )
            )
        for operand, test in zip(node.operands, _tests(node), strict=True):
            if operand.has_load:
                onward = paths if test is None else {path.branch(test): None for path in paths}
                reached.setdefault(operand, {}).update(onward)
    return [
        (node, path) for node in nodes for path in reached[node] if not path.facts.contradictory
    ]


def _tests(node: Expr) -> list[Expr | None]:
    """For each operand, what must hold for it to be evaluated."""
    match node:
        case e.Select(test, _, _) if test.dtype == BOOL:
            return [None, test, ops.logical_not(test)]
        case e.Logical(test, _) if test.dtype == BOOL:
            return [None, test if isinstance(node, e.And) else ops.logical_not(test)]
    return [None] * len(node.operands)


def _merged(paths: dict[Path, None]) -> dict[Path, None]:
    """The same ways, less those that extend another, and with opposite branches joined."""
    if len(paths) == 1:
        return paths
    merged = dict(paths)
    pending = list(paths)
    for path in pending:
        parent = path.parent
        if parent and parent not in merged and parent.branch(ops.logical_not(path.test)) in merged:
            merged[parent] = None
            pending.append(parent)
    return {p: None for p in merged if not any(outer in merged for outer in p.ancestors())}
