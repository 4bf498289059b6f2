"""Tail-tile versioning, for a register tile whose height or width is not known until the call."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.analysis.context import calls_out, has_loop, map_body, map_inside, map_statements
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    loads_in,
    rewrite,
    rewrite_statements,
    statements,
    substitute,
)

_HEIGHTS = 2, 4  # And the greatest that an edge can have.
_MAX_HEIGHT, _MAX_VECTORS = 16, 8


def version_tails(function: Function, vector_bytes: int) -> Function:
    """Branch around an edge tile, so that its loop over the terms has no branch and few idle lanes.

    for k in ...:                              if rows <= 2:
        for i in T.unroll(rows):        ->         for k in ...:
            Tile[i, :] += A[i, k] * B[k, :]            for i in T.unroll(2):
                                                           Tile[i, :] += A[min(i, rows - 1), k] ...
                                               elif rows <= 4: ...

    Spare rows repeat the last. Where it is the columns that are unknown, there is a version for
    half of them, of which vectorizing then makes half as many vectors.
    """

    def block(stmts: Block, facts: Facts) -> Block:
        tile = _tile_in(stmts)
        if tile is None:
            return map_statements(stmts, facts, statement)
        if tile.height.terms:
            return _by_height(stmts, tile, facts)
        itemsize = max(buffer.dtype.itemsize for buffer in tile.buffers)
        return _by_width(stmts, tile, facts, vector_bytes // itemsize)

    def statement(stmt: Stmt, facts: Facts) -> Block:
        return (map_inside(stmt, facts, block) if has_loop(stmt, LoopKind.UNROLLED) else stmt,)

    return map_body(function, block)


@dataclass(frozen=True)
class _Nest:
    """A loop over rows, over a vectorized one, over stores. Both start at zero."""

    rows: For
    columns: For

    @property
    def stores(self) -> list[Store]:
        return [stmt for stmt in self.columns.body if isinstance(stmt, Store)]


@dataclass(frozen=True)
class _Tile:
    """The accumulators: scratch that only `nests` write, all of the same height and width."""

    buffers: set[Buffer]
    nests: list[_Nest]
    height: Poly
    width: Poly


def _as_nest(stmt: Stmt, buffers: set[Buffer]) -> _Nest | None:
    match stmt:
        case For(
            kind=LoopKind.UNROLLED | LoopKind.SERIAL,
            body=(For(kind=LoopKind.VECTORIZED) as columns,),
        ):
            nest = _Nest(stmt, columns)
            is_plain = all(isinstance(x, Store | Let) for x in columns.body)
            is_own = all(x.buffer in buffers and x.mask is None for x in nest.stores)
            return nest if is_plain and is_own and stmt.start is columns.start is ZERO else None
    return None


def _tile_in(block: Block) -> _Tile | None:
    """The tile that a block allocates and sums into, if it has just one."""
    buffers = {stmt.buffer for stmt in block if isinstance(stmt, Allocate) and stmt.buffer.shape}
    if not buffers:
        return None
    inner = list(statements(block))
    nests = [nest for stmt in inner if (nest := _as_nest(stmt, buffers))]
    stores = [x for x in inner if isinstance(x, Store) and x.buffer in buffers]
    ends = {(nest.rows.stop, nest.columns.stop) for nest in nests}
    unrolled = (x for nest in nests if nest.rows.kind is LoopKind.UNROLLED for x in nest.stores)
    is_sum = any(store.buffer in loaded_buffers(store.value) for store in unrolled)
    if len(ends) != 1 or len(stores) != sum(len(x.stores) for x in nests) or not is_sum:
        return None
    bound = {stmt.var for stmt in inner if isinstance(stmt, For | Let)}
    ((height, width),) = ends
    if any(end.has_load or not bound.isdisjoint(end.free_vars) for end in (height, width)):
        return None
    return _Tile(buffers, nests, poly(height), poly(width))


def _by_width(block: Block, tile: _Tile, facts: Facts, lanes: int) -> Block:
    most = facts.most(tile.width)
    if not tile.width.terms or not lanes < most <= _MAX_VECTORS * lanes:
        return block
    half = (int(most) + lanes - 1) // lanes // 2 * lanes
    return (If(at_least_zero(-tile.width + half), block, block),)


def _by_height(block: Block, tile: _Tile, facts: Facts) -> Block:
    most = facts.most(tile.height)
    if not 0 < most <= _MAX_HEIGHT or not _can_repeat_rows(tile, int(most), facts):
        return block
    versions = _with_height(block, tile, int(most))
    for height in reversed([0, *(height for height in _HEIGHTS if height < most - 1)]):
        test = at_least_zero(-tile.height + height)
        versions = (If(test, _with_height(block, tile, height), versions),)
    return versions


def _can_repeat_rows(tile: _Tile, height: int, facts: Facts) -> bool:
    """Whether each element reads only its own totals, and the tile has room for so many rows."""
    strides: set[tuple[Buffer, int]] = set()
    for nest in tile.nests:
        values = expressions(nest.columns.body)
        if calls_out(*values):
            return False
        accesses: list[Load | Store] = [*nest.stores, *loads_in(*values)]
        for access in (x for x in accesses if x.buffer in tile.buffers):
            line = poly(access.buffer.offset(access.indices)).linear_in(nest.rows.var)
            if line is None or line[0].terms or line[1].expr is not nest.columns.var:
                return False
            strides.add((access.buffer, line[0].constant))
    return len(strides) == len(dict(strides)) and all(
        facts.most(tile.width) <= stride and facts.proves(poly(buffer.size) - stride * height)
        for buffer, stride in strides
    )


def _with_height(block: Block, tile: _Tile, height: int) -> Block:
    def repeated(stmt: Stmt) -> Block:
        if (nest := _as_nest(stmt, tile.buffers)) is None:
            return (stmt,)
        row = {nest.rows.var: ops.minimum(nest.rows.var, (tile.height - 1).expr)}
        loads = loads_in(*expressions(nest.columns.body))
        totals = {substitute(x, row): x for x in loads if x.buffer in tile.buffers}

        def clamped(value: Expr) -> Expr:
            return rewrite(substitute(value, row), lambda x: totals.get(x, x))

        steps = (x for x in nest.columns.body if isinstance(x, Store | Let))
        columns = replace(
            nest.columns, body=tuple(replace(x, value=clamped(x.value)) for x in steps)
        )
        return (replace(nest.rows, stop=Poly(height).expr, body=(columns,)),)

    return rewrite_statements(block, repeated)
