"""Simplification. Indices are normalized; other types only have constants folded."""

from __future__ import annotations

from typing import NamedTuple

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import BOOL, INDEX
from tenloom.ir.expr import FALSE, TRUE, Expr, IntImm
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import Descent, descend, rebuilt, walk

# Branches are simplified under their conditions only this deep, because each gets its own cache.
_MAX_CONDITIONS = 6
# A choice that is reached under more sets of conditions than this is simplified under none.
_MAX_CONTEXTS = 8


class _Task(NamedTuple):
    """One call of `simplify`: its facts, and how often it has worked on each choice."""

    facts: Facts
    visits: dict[Expr, int]


def simplify(expr: Expr, facts: Facts) -> Expr:
    """An expression that has the value of `expr` wherever `facts` hold."""
    if (known := _settled(expr, facts)) is not None:
        return known
    return descend(_simplified(expr, facts, 0, _Task(facts, {})))


def normalized(value: Poly, facts: Facts) -> Poly:
    return poly(simplify(value.expr, facts))


def at_least_zero(value: Poly) -> Expr:
    """The condition `value >= 0`, with nothing negated on either side."""
    value = value.reduced(value.content or 1)
    positive = Poly(0, {m: weight for m, weight in value.terms.items() if weight > 0})
    negative = positive - value + value.constant
    if (positive.terms and value.constant < -1) or not negative.terms:
        return fold(e.LE((negative - value.constant).expr, positive.expr))
    return e.LT(negative.expr, (positive + value.constant + 1).expr)


def slack_of(condition: Expr) -> Poly | None:
    """The polynomial that is at least zero exactly where `condition` holds, if there is one."""
    match condition:
        case e.LT(a, b) | e.LE(a, b) if a.dtype == INDEX:
            return poly(b) - poly(a) - isinstance(condition, e.LT)
        case e.Not(e.LT() | e.LE() as inner):
            slack = slack_of(inner)
            return None if slack is None else -slack - 1
    return None


def _settled(node: Expr, facts: Facts) -> Expr | None:
    """The result, where no operand has to be simplified for it."""
    if not node.operands:
        return node
    if (known := facts.simplified.get(node)) is None and _is_polynomial(node):
        value = poly(node)
        if not any(atom.operands for monomial in value.terms for atom in monomial):
            known = facts.simplified[node] = value.expr
    return known


def _simplified(node: Expr, facts: Facts, conditions: int, task: _Task) -> Descent[Expr]:
    if (result := _settled(node, facts)) is not None:
        return result
    if _is_polynomial(node):
        changed = {}
        for atom in (atom for atom in poly(node).atoms if atom.operands):
            if (new := (yield _simplified(atom, facts, conditions, task))) is not atom:
                changed[atom] = poly(new)
        value = poly(node).replace(changed) if changed else poly(node)
        result = rules.recombined(value, facts).expr
    elif isinstance(node, (e.Select, e.Logical)) and node.operands[0].dtype == BOOL:
        task.visits[node] = task.visits.get(node, 0) + 1
        if task.visits[node] > _MAX_CONTEXTS and facts is not task.facts:
            result = yield _simplified(node, task.facts, 0, task)
        else:
            result = yield _branches(node, facts, conditions, task)
    else:
        operands = []
        for operand in node.operands:
            if (new := _settled(operand, facts)) is None:
                new = yield _simplified(operand, facts, conditions, task)
            operands.append(new)
        result = _rewritten(fold(rebuilt(node, operands)), facts)
    if result.dtype == BOOL and (truth := facts.truth_of(result)) is not None:
        result = TRUE if truth else FALSE
    facts.simplified[node] = result
    return result


def _is_polynomial(node: Expr) -> bool:
    is_sum = node.dtype == INDEX and isinstance(node, (e.Add, e.Sub, e.Mul))
    return is_sum and (node,) not in poly(node).terms


def _branches(node: Expr, facts: Facts, conditions: int, task: _Task) -> Descent[Expr]:
    test = yield _simplified(node.operands[0], facts, conditions, task)
    taken_if = (False,) if isinstance(node, e.Or) else (True, False)
    informative = conditions < _MAX_CONDITIONS and _compares_indices(test)
    operands = [test]
    for branch, truth in zip(node.operands[1:], taken_if, strict=False):
        if isinstance(test, IntImm) and bool(test) != truth:
            operands.append(branch)
        elif informative:
            known = facts.assuming(test if truth else ops.logical_not(test))
            # The facts speak of the test's own choices as they are, so those stay as they are.
            for choice in _outermost_choices(node.operands[0]):
                known.simplified.setdefault(choice, facts.simplified.get(choice, choice))
            operands.append((yield _simplified(branch, known, conditions + 1, task)))
        else:
            operands.append((yield _simplified(branch, facts, conditions, task)))
    if operands[-1] is operands[-2]:
        return operands[-1]  # type: ignore[no-any-return]
    return fold(rebuilt(node, operands))


def _outermost_choices(test: Expr) -> list[Expr]:
    others = walk(test, enter=lambda node: not isinstance(node, e.Select))
    return [x for node in others for x in node.operands if isinstance(x, e.Select)]


def _compares_indices(test: Expr) -> bool:
    while isinstance(test, e.Not | e.Logical):
        test = test.operands[-1]
    return isinstance(test, e.Compare) and test.a.dtype == INDEX


def _rewritten(node: Expr, facts: Facts) -> Expr:
    """`node`, whose operands are simplified, after the rule for its own operation."""
    match node:
        case e.Compare(a, b) if a.dtype == INDEX:
            return _decided(node, [poly(b) - poly(a)], facts)
        case e.Compare(a, b) if a.dtype.element == INDEX:
            lefts, rights = _end_lanes(a), _end_lanes(b)
            ends = [y - x for x, y in zip(lefts, rights, strict=False)]
            return _decided(node, ends, facts) if ends else node
        case e.Not(e.LT(a, b) | e.LE(a, b) as order) if a.dtype.is_integer:
            return e.LE(b, a) if isinstance(order, e.LT) else e.LT(b, a)
        case e.Select(e.Broadcast(test), a, b):
            return fold(e.Select(test, a, b))
        case e.Logical(e.Broadcast(IntImm() as truth) as known, other) | e.Logical(
            other, e.Broadcast(IntImm() as truth) as known
        ):
            return other if bool(truth) == isinstance(node, e.And) else known
        case e.Cast(dtype, e.Cast(_, inner) as wide) if inner.dtype == dtype and wide.widens:
            return inner
        case e.Load(buffer, indices, e.Broadcast(IntImm(_, 1))):
            return e.Load(buffer, indices)
    if node.dtype != INDEX:
        return node
    match node:
        case e.Cast(_, e.Cast(narrow, inner)) if inner.dtype == INDEX and narrow.is_integer:
            low, high = narrow.limits
            fits = facts.proves(poly(inner) - low) and facts.proves(-poly(inner) + high)
            return inner if fits or narrow.bits == 64 else node
        case e.FloorDiv(a, b):
            return rules.floordiv(poly(a), poly(b), facts).expr
        case e.FloorMod(a, b):
            return rules.floormod(poly(a), poly(b), facts).expr
        case e.Div(a, b) | e.Mod(a, b) if facts.proves(poly(a)) and facts.proves(poly(b)):
            return rules.divmod_(poly(a), poly(b), facts)[isinstance(node, e.Mod)].expr
        case e.Min(a, b):
            return rules.minimum([poly(a), poly(b)], facts).expr
        case e.Max(a, b):
            return rules.maximum([poly(a), poly(b)], facts).expr
    return node


def _end_lanes(vector: Expr) -> list[Poly]:
    match vector:
        case e.Broadcast(value):
            return [poly(value)] * 2
        case e.Ramp(base, stride, lanes):
            return [poly(base), poly(base) + poly(stride) * (lanes - 1)]
    return []


def _decided(comparison: Expr, gaps: list[Poly], facts: Facts) -> Expr:
    """`comparison`, or its truth. Its right side less its left is always between the `gaps`."""
    least, most = min(map(facts.least, gaps)), max(map(facts.most, gaps))
    match comparison:
        case e.LT():
            always, never = least > 0, most <= 0
        case e.LE():
            always, never = least >= 0, most < 0
        case e.EQ():
            always, never = least == most == 0, least > 0 or most < 0
        case _:
            always, never = least > 0 or most < 0, least == most == 0
    return ops.const(always, comparison.dtype) if always or never else comparison
