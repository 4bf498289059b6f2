"""Structural equality: two values are equal when their saved forms match, names apart."""

from __future__ import annotations

from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.gpu import LaunchAxis
from tenloom.ir.ranges import Range
from tenloom.ir.saving.kinds import Role, kind_of, reachable
from tenloom.ir.stmt import Stmt


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two values are the same but for their names and the identity of what they define.

    A variable or a tensor that a bare expression or statement only uses must be the same object
    on both sides, unless `map_free_vars` is set.
    """
    if isinstance(lhs, Expr) and isinstance(rhs, int | float):
        rhs = ops.convert(rhs)
    elif isinstance(rhs, Expr) and isinstance(lhs, int | float):
        lhs = ops.convert(lhs)
    matcher = _Matcher()
    if not matcher.matches(lhs, rhs):
        return False
    return map_free_vars or not matcher.renamed - _defined(lhs)


class _Matcher:
    """Pairs what has an identity one to one. All keys are ids, of values that `_held` keeps."""

    def __init__(self) -> None:
        self.renamed: set[int] = set()
        self._right: dict[int, int] = {}
        self._left: dict[int, int] = {}
        self._equal: set[tuple[int, int]] = set()
        self._held: list[Any] = []

    def matches(self, lhs: Any, rhs: Any) -> bool:
        stack = [(lhs, rhs, False)]
        while stack:
            a, b, binds = stack.pop()
            kind = kind_of(a)
            if kind is not kind_of(b):
                return False
            self._held += a, b
            if kind.has_identity:
                if self._right.get(id(a)) == id(b):
                    continue
                if not self._paired(id(a), id(b), binds):
                    return False
            elif (id(a), id(b)) in self._equal:
                continue
            self._equal.add((id(a), id(b)))
            for field in reversed([x for x in kind.fields if x.role is not Role.LABEL]):
                parts = field.of(a), field.of(b)
                left, right = (field.form.write(part, lambda _: 0) for part in parts)
                if left != right:
                    return False
                children = zip(*map(field.form.children, parts), strict=True)
                # Only statements open scopes. Two reductions may share an axis, and must agree.
                rebinds = field.role is Role.BINDS and isinstance(a, Stmt | LaunchAxis)
                stack += reversed([(x, y, rebinds) for x, y in children])
        return True

    def _paired(self, a: int, b: int, binds: bool) -> bool:
        if a in self._right or b in self._left:
            if not binds:
                return False
            # Sibling blocks may bind one variable again where the other side has a new one.
            self._left.pop(self._right.pop(a, 0), None)
            self._right.pop(self._left.pop(b, 0), None)
            self._equal.clear()
        self._right[a], self._left[b] = b, a
        if a != b:
            self.renamed.add(a)
        return True


def _defined(root: Any) -> set[int]:
    """The ids of what `root` binds, and of all that belongs to the definitions that it lists."""
    definitions, stack, seen = [], [root], set()
    while stack:
        value = stack.pop()
        if not isinstance(value, list | tuple | dict | Expr | Stmt | Range):
            definitions.append(value)
        elif isinstance(value, list | tuple | dict) and id(value) not in seen:
            seen.add(id(value))
            stack += [*value, *value.values()] if isinstance(value, dict) else value
    defined = {id(value) for value in reachable(definitions, {})}
    for value in reachable([root], {}):
        for field in kind_of(value).fields:
            for bound in field.form.children(field.of(value)) if field.role is Role.BINDS else ():
                defined |= {id(bound), id(getattr(bound, "var", bound))}
    return defined
