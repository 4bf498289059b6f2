"""Where the user's integers, of whatever type, become indices."""

from __future__ import annotations

from collections.abc import Set

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, UINT64
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rewrite, walk

_ARITHMETIC = (e.Add, e.Sub, e.Mul, e.Div, e.FloorDiv, e.Min, e.Max)

INDEX_LIMIT = 1 << 60  # No array is as long, and a few such values add up safely.


def as_index(value: ops.Value, role: str = "an index") -> Expr:
    """`value` with its arithmetic done in `index`, where it cannot wrap.

    What is meant to wrap stays data, and is converted afterwards: arithmetic narrower than 32 bits,
    bit operations, and the dividend of a remainder of loaded values, as in a hash. The upper half
    of uint64 has no index, so it is divided as data, and saturates under `min` and `max`.
    """
    root = ops.convert(value)
    if root.dtype.lanes > 1 or not (root.dtype.is_integer or root.dtype.is_bool):
        raise DefinitionError(
            diagnosis(
                f"{role} must be an integer, but '{root}' is {root.dtype}",
                "Convert it with int(...) or .astype('int32').",
            )
        )
    if root.dtype == INDEX or not root.operands:
        return ops.astype(root, INDEX)
    done: dict[Expr, Expr] = {}

    def converted(node: Expr) -> Expr:
        return done[node] if node in done else ops.astype(node, INDEX)

    def saturated(node: Expr) -> Expr:
        if node.dtype != UINT64 or node in done:
            return converted(node)
        return ops.astype(ops.minimum(node, 4 * INDEX_LIMIT), INDEX)

    for node in walk(root, enter=_is_arithmetic):
        match node:
            case e.Min() | e.Max():
                done[node] = fold(node.with_operands([saturated(x) for x in node.operands]))
            case e.Cast(_, inner):
                done[node] = converted(inner)
            case e.Select(condition, a, b):
                done[node] = e.Select(widen_comparisons(condition), converted(a), converted(b))
            case e.ShiftLeft(a, IntImm(_, count)):
                done[node] = e.Mul(converted(a), IntImm(INDEX, 1 << count))
            case e.ShiftRight(a, IntImm(_, count)):
                done[node] = e.FloorDiv(converted(a), IntImm(INDEX, 1 << count))
            case _:
                done[node] = fold(node.with_operands([converted(x) for x in node.operands]))
    return converted(root)


def _is_arithmetic(node: Expr) -> bool:
    if node.dtype == INDEX or not node.dtype.is_integer or node.dtype.bits < 32:
        return False
    match node:
        case e.Cast(dtype, inner):
            return inner.dtype.is_integer and (inner.dtype.bits <= dtype.bits or not inner.has_load)
        case e.Mod(a, _) | e.FloorMod(a, _):
            return not a.has_load
        case e.Div(a, _) | e.FloorDiv(a, _) if node.dtype == UINT64:
            return not a.has_load or isinstance(a, e.Add | e.Sub)
        case e.ShiftLeft(a, IntImm(_, count)) | e.ShiftRight(a, IntImm(_, count)):
            return not a.has_load and 0 <= count < 31
    return isinstance(node, (*_ARITHMETIC, e.Select))


def widen_comparisons(expr: Expr, axes: Set[e.Var] = frozenset()) -> Expr:
    """Compare positions and sizes as indices, so that conditions can guard and narrow reads.

    Comparisons of loaded values alone stay in their own type, which is faster in a vector. One
    of the `axes` with 64-bit data may become the end of a loop, so the data saturates first.
    """

    def widened(node: Expr) -> Expr:
        if not isinstance(node, e.Compare) or not _mentions_variable(node):
            return node
        dtype = node.a.dtype
        if not dtype.is_integer or dtype.lanes > 1 or dtype == INDEX:
            return node
        ends_loop = node.has_load and any(_is_position(side, axes) for side in node.operands)
        if dtype == UINT64 and not ends_loop:
            return node
        return node.with_operands([_widened_side(side, ends_loop) for side in node.operands])

    return rewrite(expr, widened, enter=lambda node: bool(node.free_vars))


def _is_position(side: Expr, axes: Set[e.Var]) -> bool:
    """Whether `side` is arithmetic on axes. A vast constant marks a hash of them."""
    if side.has_load or axes.isdisjoint(side.free_vars):
        return False
    return all(abs(node.value) < 1 << 31 for node in walk(side) if isinstance(node, IntImm))


def _widened_side(side: Expr, saturates: bool) -> Expr:
    if not side.has_load:
        return as_index(side)
    # Without its promotion, a length is the same expression here as in an index.
    if isinstance(side, e.Cast) and side.value.dtype.is_integer:
        side = side.value if all(map(side.dtype.holds, side.value.dtype.limits)) else side
    if saturates and side.dtype.bits == 64:
        side = ops.minimum(side, INDEX_LIMIT)
        side = ops.maximum(side, -INDEX_LIMIT) if side.dtype.is_signed else side
    return ops.astype(side, INDEX)


def _mentions_variable(expr: Expr) -> bool:
    outside_reads = walk(expr, enter=lambda node: not isinstance(node, e.Read | e.Load))
    return any(isinstance(node, e.Var) for node in outside_reads)
