"""Where the user's integers, of whatever type, become indices."""

from __future__ import annotations

from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, UINT64
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.fold import fold
from tenloom.ir.visit import rewrite, walk

_ARITHMETIC = (e.Add, e.Sub, e.Mul, e.Div, e.FloorDiv, e.Min, e.Max)


def as_index(value: ops.Value, role: str = "an index") -> Expr:
    """`value` with its arithmetic done in `index`, where it cannot wrap.

    What is meant to wrap stays data, and is converted afterwards: arithmetic narrower than 32 bits,
    bit operations, and the dividend of a remainder of loaded values, as in a hash.
    """
    root = ops.convert(value)
    if root.dtype.lanes > 1 or not (root.dtype.is_integer or root.dtype.is_bool):
        raise DefinitionError(
            diagnosis(
                f"{role} must be an integer, but '{root}' is {root.dtype}",
                "Convert it with int(...) or .astype('int32').",
            )
        )
    done: dict[Expr, Expr] = {}

    def converted(node: Expr) -> Expr:
        return done[node] if node in done else ops.astype(node, INDEX)

    for node in walk(root, enter=_is_arithmetic):
        match node:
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
        case e.ShiftLeft(a, IntImm(_, count)) | e.ShiftRight(a, IntImm(_, count)):
            return not a.has_load and 0 <= count < 31
    return isinstance(node, (*_ARITHMETIC, e.Select))


def widen_comparisons(expr: Expr) -> Expr:
    """Compare positions and sizes as indices, so that conditions can guard and narrow reads.

    Comparisons of loaded values alone stay in their own type, which is faster in a vector.
    """

    def widened(node: Expr) -> Expr:
        if not isinstance(node, e.Compare) or not _mentions_variable(node):
            return node
        dtype = node.a.dtype
        if not dtype.is_integer or dtype.lanes > 1 or dtype in (INDEX, UINT64):
            return node
        return node.with_operands([_widened_side(side) for side in node.operands])

    return rewrite(expr, widened, enter=lambda node: bool(node.free_vars))


def _widened_side(side: Expr) -> Expr:
    return ops.astype(side, INDEX) if side.has_load else as_index(side)


def _mentions_variable(expr: Expr) -> bool:
    outside_reads = walk(expr, enter=lambda node: not isinstance(node, e.Read | e.Load))
    return any(isinstance(node, e.Var) for node in outside_reads)
