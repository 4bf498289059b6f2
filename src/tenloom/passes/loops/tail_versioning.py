"""Tail-tile versioning, for a register tile whose height or width is not known until the call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import takewhile

from tenloom.analysis.context import (
    calls_out,
    has_loop,
    is_stable,
    map_body,
    map_inside,
    map_statements,
)
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.arith.simplify import at_least_zero
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import ZERO, Expr, Load
from tenloom.ir.function import Function
from tenloom.ir.stmt import NEVER, Allocate, Block, Check, For, If, Let, LoopKind, Stmt, Store
from tenloom.ir.visit import (
    expressions,
    loaded_buffers,
    loads_in,
    rewrite,
    rewrite_statements,
    statements,
    substitute,
)
from tenloom.passes.normalize.simplify import simplify_block
from tenloom.target import Target, defaults


def version_tails(function: Function, target: Target) -> Function:
    """Round a tail up to one of a few sizes, so that its loop over the terms has no branch.

    for k in ...:                              if rows <= 2:
        for i in T.unroll(rows):        ->         for k in ...:
            Tile[i, :] += A[i, k] * B[k, :]            for i in T.unroll(2):
                                                           Tile[i, :] += A[min(i, rows - 1), k] ...
                                               elif rows <= 4: ...

    Spare rows repeat the last. Where it is the columns that are unknown, vectorizing makes fewer
    vectors of a narrower version.
    """

    def block(stmts: Block, facts: Facts) -> Block:
        tile = _tile_in(stmts)
        if tile is None:
            return map_statements(stmts, facts, statement)
        if tile.height.terms:
            stmts = _by_height(stmts, tile, facts)
        # The corner where both tails meet runs too rarely to be worth versions of each width.
        is_corner = tile.height.terms and tile.sum.rows.options.peel != 0
        return stmts if is_corner or not tile.width.terms else _by_width(stmts, tile, facts, target)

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

    @property
    def accumulates(self) -> bool:
        is_sum = any(store.buffer in loaded_buffers(store.value) for store in self.stores)
        return is_sum and self.rows.kind is LoopKind.UNROLLED


@dataclass(frozen=True)
class _Tile:
    """The accumulators: scratch that only `nests` write, all of the same height and width."""

    buffers: set[Buffer]
    nests: list[_Nest]
    sum: _Nest

    height = property(lambda self: poly(self.sum.rows.stop))
    width = property(lambda self: poly(self.sum.columns.stop))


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
    """The tile that a block allocates and sums into. Unasked, only if that is all its scratch."""
    scratch = {stmt.buffer for stmt in block if isinstance(stmt, Allocate) and stmt.buffer.shape}
    inner = list(statements(block)) if scratch else []
    nests = [nest for stmt in inner if (nest := _as_nest(stmt, scratch))]
    if not (sums := [nest for nest in nests if nest.accumulates]):
        return None
    asked = [x for x in sums if x.rows.options.round_up or x.columns.options.round_up]
    first = (asked or sums)[0]
    height, width = first.rows.stop, first.columns.stop
    if asked:  # A tile of partial sums inside it has the same rows, and takes the same version.
        nested = {stmt.buffer for stmt in inner if isinstance(stmt, Allocate)} - scratch
        parts = [nest for stmt in inner if (nest := _as_nest(stmt, nested))]
        summed = {store.buffer for x in parts if x.accumulates for store in x.stores}
        nests += [x for x in parts if all(store.buffer in summed for store in x.stores)]
    nests = [x for x in nests if x.rows.stop is height and x.columns.stop is width]
    own = [store.buffer for nest in nests for store in nest.stores]
    buffers = set(own) if asked else scratch
    bound = {stmt.var for stmt in inner if isinstance(stmt, For | Let)}
    if not all(bound.isdisjoint(x.free_vars) and _is_known(x, block) for x in (height, width)):
        return None
    is_alone = len(own) == sum(isinstance(x, Store) and x.buffer in buffers for x in inner)
    return _Tile(buffers, nests, first) if is_alone else None


def _is_known(end: Expr, block: Block) -> bool:
    """Whether it is known before the block. It may load what a loop does before any check."""
    if not end.has_load:
        return True
    early = takewhile(
        lambda stmt: not any(isinstance(x, Check) for x in statements((stmt,))), block
    )
    return any(isinstance(x, For) and x.stop is end for x in early) and is_stable(end, block)


def _dispatch(extent: Poly, versions: Mapping[int, Block], otherwise: Block) -> Block:
    for size in sorted(versions, reverse=True):
        otherwise = (If(at_least_zero(-extent + size), versions[size], otherwise),)
    return otherwise


def _by_width(block: Block, tile: _Tile, facts: Facts, target: Target) -> Block:
    most, options = facts.most(tile.width), tile.sum.columns.options
    lanes = target.machine.lanes(max(buffer.dtype.itemsize for buffer in tile.buffers))
    sizes = defaults.tail_widths(most, lanes) if options.round_up is None else options.tail_sizes
    return _dispatch(tile.width, {size: block for size in sizes or () if size < most}, block)


def _by_height(block: Block, tile: _Tile, facts: Facts) -> Block:
    most, options = facts.most(tile.height), tile.sum.rows.options
    rounds = most <= defaults.MAX_ROUNDED_HEIGHT if options.round_up is None else options.round_up
    if not rounds or not 0 < most < NEVER or not _can_repeat_rows(tile, int(most), facts):
        return block
    sizes = options.tail_sizes or () if options.round_up else defaults.tail_heights(int(most))
    versions = {size: _with_height(block, tile, size) for size in sizes if size < most}
    if not facts.proves(tile.height - 1):  # With no rows, there is none to repeat.
        versions[0] = simplify_block(block, facts.assuming(at_least_zero(-tile.height)))
    return _dispatch(tile.height, versions, _with_height(block, tile, int(most)))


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
