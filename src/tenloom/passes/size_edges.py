"""Versions of a register tile whose height or width is not known until the call."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ZERO, Load
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Block, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    loaded_buffers,
    rewrite,
    rewrite_statements,
    statements,
    substitute,
    walk,
)
from tenloom.passes.context import calls_out, has_loop, map_body, map_inside, map_statements

_HEIGHTS = 2, 4  # And the greatest that an edge can have.
_MAX_HEIGHT, _MAX_VECTORS = 16, 8


def size_edges(function: Function, vector_bytes: int) -> Function:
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
        return _by_width(stmts, tile, facts, vector_bytes // tile.buffer.dtype.itemsize)

    def statement(stmt: Stmt, facts: Facts) -> Block:
        return (map_inside(stmt, facts, block) if has_loop(stmt, LoopKind.UNROLLED) else stmt,)

    return map_body(function, block)


@dataclass(frozen=True)
class _Nest:
    """An unrolled loop, over a vectorized one, over a store. Both start at zero."""

    rows: For
    columns: For
    store: Store

    @property
    def total(self) -> Load:
        return Load(self.store.buffer, self.store.indices)


@dataclass(frozen=True)
class _Tile:
    """Scratch that only `nests` write, all of the same height and width."""

    buffer: Buffer
    nests: list[_Nest]
    height: Poly
    width: Poly


def _as_nest(stmt: Stmt, buffer: Buffer) -> _Nest | None:
    match stmt:
        case For(
            kind=LoopKind.UNROLLED,
            body=(For(kind=LoopKind.VECTORIZED, body=(Store(mask=None) as store,)) as columns,),
        ) if store.buffer is buffer and stmt.start is columns.start is ZERO:
            return _Nest(stmt, columns, store)
    return None


def _tile_in(block: Block) -> _Tile | None:
    """The tile that a block allocates and sums into, if it has just one."""
    buffers = [stmt.buffer for stmt in block if isinstance(stmt, Allocate)]
    if len(buffers) != 1:
        return None
    inner, (buffer,) = list(statements(block)), buffers
    nests = [nest for stmt in inner if (nest := _as_nest(stmt, buffer))]
    stores = [x for x in inner if isinstance(x, Store) and x.buffer is buffer]
    ends = {(nest.rows.stop, nest.columns.stop) for nest in nests}
    is_sum = any(buffer in loaded_buffers(store.value) for store in stores)
    if len(ends) != 1 or len(stores) != len(nests) or not is_sum:
        return None
    bound = {stmt.var for stmt in inner if isinstance(stmt, For | Let)}
    ((height, width),) = ends
    if any(end.has_load or not bound.isdisjoint(end.free_vars) for end in (height, width)):
        return None
    return _Tile(buffer, nests, poly(height), poly(width))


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
    """Whether each element reads only its own total, and the tile has room for so many rows."""
    strides = set()
    for nest in tile.nests:
        line = poly(tile.buffer.offset(nest.store.indices)).linear_in(nest.rows.var)
        if line is None or line[0].terms or line[1].expr is not nest.columns.var:
            return False
        loads = {
            x for x in walk(nest.store.value) if isinstance(x, Load) and x.buffer is tile.buffer
        }
        if calls_out(nest.store.value) or not loads <= {nest.total}:
            return False
        strides.add(line[0].constant)
    stride = strides.pop()
    is_apart = not strides and facts.most(tile.width) <= stride
    return is_apart and facts.proves(poly(tile.buffer.size) - stride * height)


def _with_height(block: Block, tile: _Tile, height: int) -> Block:
    def repeated(stmt: Stmt) -> Block:
        if (nest := _as_nest(stmt, tile.buffer)) is None:
            return (stmt,)
        row = {nest.rows.var: ops.minimum(nest.rows.var, (tile.height - 1).expr)}
        moved = substitute(nest.total, row)
        value = rewrite(
            substitute(nest.store.value, row), lambda x: nest.total if x is moved else x
        )
        columns = replace(nest.columns, body=(replace(nest.store, value=value),))
        return (replace(nest.rows, stop=Poly(height).expr, body=(columns,)),)

    return rewrite_statements(block, repeated)
