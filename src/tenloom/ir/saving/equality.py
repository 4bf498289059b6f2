"""Structural equality: two values are equal when their saved forms match, names apart."""

from __future__ import annotations

from typing import Any

from tenloom.errors import ArgumentError, diagnosis
from tenloom.ir import ops
from tenloom.ir.blocks import BlockAxis
from tenloom.ir.expr import Expr
from tenloom.ir.function import IRModule
from tenloom.ir.gpu import LaunchAxis
from tenloom.ir.ranges import Range
from tenloom.ir.saving.kinds import Role, kind_of, reachable
from tenloom.ir.stmt import Stmt
from tenloom.ir.visit import bare

_EXCERPT = 200


def structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> bool:
    """Whether two values are the same but for their names and the identity of what they define.

    A variable or a tensor that a bare expression or statement only uses must be the same object
    on both sides, unless `map_free_vars` is set. Modules must file their functions under the same
    names, in any order.
    """
    return _difference(lhs, rhs, map_free_vars) is None


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    """Raise a `ValueError` that shows the first difference, unless `structural_equal` holds."""
    if (found := _difference(lhs, rhs, map_free_vars)) is not None:
        what, *sides = found
        left, right = (_excerpt(side) for side in sides)
        raise ArgumentError(
            diagnosis(f"the two differ in {what}", f"Left:  {left}", f"Right: {right}")
        )


def _excerpt(value: Any) -> str:
    lines = [line for line in repr(value).split("\n") if not line.startswith("@")]
    return lines[0][:_EXCERPT] if lines else ""


def _difference(lhs: Any, rhs: Any, map_free_vars: bool) -> tuple[str, Any, Any] | None:
    """What differs first, and the innermost statements or other values that show it."""
    if isinstance(lhs, Expr) and isinstance(rhs, int | float):
        rhs = ops.convert(rhs)
    elif isinstance(rhs, Expr) and isinstance(lhs, int | float):
        lhs = ops.convert(lhs)
    matcher = _Matcher()
    if (found := matcher.difference(lhs, rhs)) is not None:
        return found
    if map_free_vars or not matcher.renamed or not matcher.renamed - _defined(lhs):
        return None
    return "their free variables", lhs, rhs


def _modules_difference(lhs: IRModule, rhs: IRModule) -> tuple[str, Any, Any] | None:
    if lhs.keys() != rhs.keys():
        return "the names of their functions", sorted(lhs), sorted(rhs)
    for name in lhs:
        if (found := _Matcher().difference(lhs[name], rhs[name])) is not None:
            return f"{found[0]}, in {name!r}", found[1], found[2]
    return None


class _Matcher:
    """Pairs what has an identity one to one. All keys are ids, of values that `_held` keeps."""

    def __init__(self) -> None:
        self.renamed: set[int] = set()
        self._right: dict[int, int] = {}
        self._left: dict[int, int] = {}
        self._equal: set[tuple[int, int]] = set()
        self._held: list[Any] = []

    def difference(self, lhs: Any, rhs: Any) -> tuple[str, Any, Any] | None:
        stack: list[tuple[Any, Any, bool, tuple[Any, Any]]] = [(lhs, rhs, False, (lhs, rhs))]
        while stack:
            a, b, binds, shown = stack.pop()
            a, b = bare(a), bare(b)  # A mark says only what the access itself does.
            if isinstance(a, IRModule) and isinstance(b, IRModule):
                if (found := _modules_difference(a, b)) is not None:
                    return found
                continue
            shown = (a, b) if isinstance(a, Stmt) else shown
            kind = kind_of(a)
            if kind is not kind_of(b):
                return f"kind: {kind.name} against {kind_of(b).name}", shown[0], shown[1]
            self._held += a, b
            if kind.has_identity:
                if self._right.get(id(a)) == id(b):
                    continue
                if not self._paired(id(a), id(b), binds):
                    return f"which {kind.name} they use", shown[0], shown[1]
            elif (id(a), id(b)) in self._equal:
                continue
            self._equal.add((id(a), id(b)))
            for field in reversed([x for x in kind.fields if x.role is not Role.LABEL]):
                parts = field.of(a), field.of(b)
                left, right = (field.form.write(part, lambda _: 0) for part in parts)
                if left != right:
                    return f"the {field.name} of a {kind.name}", shown[0], shown[1]
                children = zip(*map(field.form.children, parts), strict=True)
                # Only statements open scopes. Two reductions may share an axis, and must agree.
                rebinds = field.role is Role.BINDS and isinstance(a, Stmt | LaunchAxis | BlockAxis)
                stack += reversed([(x, y, rebinds, shown) for x, y in children])
        return None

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
