"""Weakly typed integers: arithmetic on sizes, axes and Python numbers does not wrap.

Such a number is declared int32, as in TVM. Wherever it may not fit, it is worked out in int64:

    X[i] / float32(n * (n - 1))    ->    X[i] / float32(int64(n) * (int64(n) - 1))
"""

from __future__ import annotations

from collections.abc import Callable

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.errors import DefinitionError, diagnosis
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, INT32, INT64, DType
from tenloom.ir.expr import Expr, IntImm
from tenloom.ir.index import INDEX_LIMIT, as_index
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rebuilt, walk
from tenloom.tensor.axis import axis_vars

# The low 32 bits of these follow from the low 32 bits of their operands.
_MODULAR = (e.Add, e.Sub, e.Mul, e.ShiftLeft, e.BitAnd, e.BitOr, e.BitXor, e.Select)


def widen_integers(expr: Expr, facts: Callable[[], Facts]) -> Expr:
    """`expr`, with no weak integer narrowed before it meets a tensor. Most need no `facts`."""
    done: dict[Expr, Expr] = {}
    wide: dict[Expr, Expr] = {}  # The true values of the weak integers that may not fit.

    def widened(node: Expr) -> Expr:
        if node in wide:
            return wide[node]
        return ops.astype(done[node], INT64) if node.dtype == INT32 else done[node]

    def narrowed(node: Expr) -> Expr:
        """Where it meets int32 data. Arithmetic on axes may be a hash, which means to wrap."""
        is_size = node in wide and not axis_vars([node])
        return checked(wide[node], INT32, repr(node)) if is_size else done[node]

    for node in walk(expr):
        meets_data = node.has_load and isinstance(node, _MODULAR)
        done[node] = rebuilt(node, [narrowed(x) if meets_data else done[x] for x in node.operands])
        if not any(x in wide for x in node.operands) and not _may_overflow(node, facts):
            continue
        if isinstance(node, e.Cast):
            done[node] = ops.astype(wide[node.value], node.dtype)
        elif isinstance(node, e.Binary | e.Select) or _is_abs(node):
            operands = [*map(widened, node.operands)]
            exact = ops.absolute(*operands) if _is_abs(node) else fold(node.with_operands(operands))
            if node.dtype == INT32 and not node.has_load:
                wide[node] = exact
            if not isinstance(node, _MODULAR):
                done[node] = ops.astype(exact, node.dtype)
    return narrowed(expr)


def checked(value: Expr, dtype: DType, name: str) -> Expr:
    """An integer in a type that may not hold it, in which case the call raises `BoundsError`."""
    index = ops.astype(value, INDEX)
    most = min(dtype.greatest_finite if dtype.is_float else dtype.limits[1], INDEX_LIMIT)
    magnitude = index if dtype.is_unsigned or dtype.is_bool else ops.maximum(index, -1 - index)
    if isinstance(magnitude, IntImm) and magnitude.value > most:
        advice = "Convert it with astype('int64'), or the tensor that it meets."
        raise DefinitionError(diagnosis(f"{dtype} cannot hold '{name}', which is {index}", advice))
    place = f"the type {dtype} that '{name}' is given"
    return e.InRange(magnitude, IntImm(INDEX, int(most) + 1), ops.astype(value, dtype), place)


def _is_abs(node: Expr) -> bool:
    return isinstance(node, e.Call) and node.name == "abs"


def _may_overflow(node: Expr, facts: Callable[[], Facts]) -> bool:
    if node.dtype != INT32 or node.has_load:
        return False
    match node:
        case e.Add() | e.Sub() | e.Mul():
            value = poly(as_index(node))
        case e.ShiftLeft(a, IntImm(_, count)) if 0 <= count < 32:
            value = poly(as_index(a)) * (1 << count)
        case _:
            return isinstance(node, e.ShiftLeft)
    least, greatest = INT32.limits
    return not (facts().proves(value - least) and facts().proves(-value + greatest))
