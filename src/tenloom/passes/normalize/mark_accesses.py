"""Marking every access of a hand-written function, for `check_ranges` to prove or to check."""

from __future__ import annotations

from dataclasses import replace

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INT64
from tenloom.ir.expr import ONE, TRUE, ZERO, Expr, InRange, IntImm, Load, Ramp, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, Check, Evaluate, For, If, Stmt, Store
from tenloom.ir.visit import has_load, loads_in, rewrite
from tenloom.tensor.handwritten.calls import one_lane


def mark_accesses(function: Function) -> Function:
    """Wrap each index in an `InRange` that names the statement's line.

    B[i] = A[i + 1]    ->    B[i] = in_range(i, n, in_range(i + 1, m, A[i + 1]))

    A masked or gathered vector is marked lane by lane, in a loop ahead of its statement.
    """

    def marked(block: Block, line: str | None) -> Block:
        done: list[Stmt] = []
        for stmt in block:
            here = function.lines.get(stmt) or (stmt.var.line if isinstance(stmt, For) else line)
            marker = _Marker(f"'{function.name}'" + (f" ({here})" if here else ""))
            done += marker.statement(stmt.map_blocks(lambda inner: marked(inner, here)))
        return tuple(done)

    return replace(function, body=marked(function.body, None))


def _is_lane_by_lane(access: Load | Store) -> bool:
    gathers = any(x.dtype.lanes > 1 and not isinstance(x, Ramp) for x in access.indices)
    return gathers or access.mask is not None


class _Marker:
    def __init__(self, user: str) -> None:
        self._user = user

    def statement(self, stmt: Stmt) -> Block:
        if isinstance(stmt, Check) and not stmt.condition.has_load:
            return (stmt,)
        stmt = stmt.map_exprs(lambda expr: rewrite(expr, self._load, enter=has_load))
        loads = loads_in(*stmt.exprs)
        ahead: list[Stmt] = []
        if any(map(_is_lane_by_lane, loads)):
            for node, path in loads_with_paths(Facts(), *stmt.exprs):
                if isinstance(node, Load) and _is_lane_by_lane(node):
                    ahead.append(If(ops.all_of(*path.conditions), self._lanes(node)))
        if isinstance(stmt, Store) and _is_lane_by_lane(stmt):
            ahead.append(If(TRUE, self._lanes(stmt)))
        elif isinstance(stmt, Store):
            stmt = replace(stmt, value=self._marked(stmt, stmt.indices, stmt.value))
        return *ahead, stmt

    def _load(self, node: Expr) -> Expr:
        if isinstance(node, Load) and not _is_lane_by_lane(node):
            return self._marked(node, node.indices, node)
        return node

    def _marked(self, access: Load | Store, indices: tuple[Expr, ...], value: Expr) -> Expr:
        buffer, limits = access.buffer, []
        is_flat = len(indices) != len(buffer.shape) or (len(indices) == 1 and buffer.strides)
        if is_flat or buffer.strides:
            limits.append((buffer.offset(indices), buffer.size, "the elements"))
        if not is_flat:
            pairs = enumerate(zip(indices, buffer.shape, strict=True))
            limits += [(index, extent, f"axis {n}") for n, (index, extent) in pairs]
        for index, extent, place in limits:
            ends = [index]
            if isinstance(index, Ramp):
                ends = [index.base, index.base + index.stride * (index.lanes - 1)]
            for end in ends:
                where = f"{place} of '{buffer.name}'"
                value = InRange(end, extent, value, where, self._user, isinstance(access, Store))
        return value

    def _lanes(self, access: Load | Store) -> Block:
        lane, spills = Var("lane"), list[Stmt]()
        indices = tuple(_in_lane(index, lane, spills) for index in access.indices)
        is_on = TRUE if access.mask is None else _in_lane(access.mask, lane, spills)
        count = IntImm(ONE.dtype, access.indices[0].dtype.lanes if indices else 1)
        check = If(is_on, (Evaluate(self._marked(access, indices, ZERO)),))
        return *spills, For(lane, ZERO, count, (check,))


def _in_lane(vector: Expr, lane: Var, spills: list[Stmt]) -> Expr:
    """One lane of `vector`. Unless it is arithmetic on scalars, it goes through memory."""
    loads = any(x.dtype.lanes > 1 for x in loads_in(vector))
    if not loads and (scalar := one_lane(vector, lane)) is not None:
        return scalar
    lanes = vector.dtype.lanes
    copy = Buffer("lanes", INT64, (IntImm(ONE.dtype, lanes),), "local")
    whole = ops.astype(vector, INT64.with_lanes(lanes))
    spills += Allocate(copy), Store(copy, (Ramp(ZERO, ONE, lanes),), whole)
    return ops.astype(Load(copy, (lane,)), vector.dtype.element)
