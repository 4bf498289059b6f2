"""Moving hand-written scratch to the loops that it belongs to, and cutting it to their tile.

TVM's scheduled text allocates every cache whole, at the top of its function, and counts on this.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from tenloom.analysis.context import entry_facts, inside_loop, map_inside
from tenloom.analysis.divergence import is_injective
from tenloom.arith.facts import Facts
from tenloom.arith.poly import Poly, poly
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX
from tenloom.ir.expr import Expr, IntImm, Load, Var
from tenloom.ir.foreign import Address
from tenloom.ir.function import Function
from tenloom.ir.gpu import Combine, is_shared
from tenloom.ir.stmt import Allocate, Block, For, Free, If, Let, LoopKind, Prefetch, Stmt, Store
from tenloom.ir.visit import has_load, loaded_buffers, statements, walk
from tenloom.passes.memory.accesses import Indices, map_accesses
from tenloom.passes.normalize.opaque_blocks import Site
from tenloom.passes.safety.check_ranges import unchecked

_LONGEST_TILE = 1 << 20

Access = tuple[Load | Store | Address | Prefetch, Facts]


@dataclass(frozen=True, eq=False)
class _Window:
    """The part of one axis that is in use."""

    start: Poly
    extent: int


def sink_scratch(function: Function, site: Site) -> Function:
    """Allocate scratch inside the loops whose iterations each have their own part of it.

    S = alloc(n, shared)                     for b in blockIdx.x(n // 8):
    for b in blockIdx.x(n // 8):       ->        S = alloc(8, shared)
        for t in ...: S[8 * b + t] = ...         for t in ...: S[t] = ...
    """

    @cache
    def touched(stmt: Stmt) -> frozenset[Buffer]:
        own = [stmt.buffer] if isinstance(stmt, Store | Prefetch | Free) else []
        own += stmt.totals + stmt.others if isinstance(stmt, Combine) else ()
        inner = (touched(x) for block in stmt.blocks for x in block)
        return frozenset(own).union(loaded_buffers(*stmt.exprs), *inner)

    def path_to(block: Block, buffer: Buffer) -> list[For | If]:
        """The loops and branches that are around every use."""
        match [stmt for stmt in block if buffer in touched(stmt)]:
            case [For(body=body) | If(then=body, otherwise=()) as user]:
                is_around = buffer not in loaded_buffers(*user.exprs)
                return [user, *path_to(body, buffer)] if is_around else []
        return []

    def sunk(block: Block, facts: Facts, around: tuple[For, ...]) -> Block:
        def inside(stmt: Stmt) -> Stmt:
            loops = (*around, stmt) if isinstance(stmt, For) else around
            return map_inside(stmt, facts, lambda body, known: sunk(body, known, loops))

        block = tuple(map(inside, block))
        for stmt in reversed(block):
            if isinstance(stmt, Allocate) and (path := path_to(block, stmt.buffer)):
                block = _moved(block, stmt, path, facts, any(loop.thread for loop in around))
        return block

    if not any(isinstance(stmt, Allocate) for stmt in statements(function.body)):
        return function
    return replace(function, body=sunk(function.body, entry_facts(function.params), site.loops))


def _accesses(block: Block, buffer: Buffer, facts: Facts) -> list[Access]:
    """In the order in which they first happen."""
    found: list[Access] = []
    for stmt in block:
        for node in (*walk(*stmt.exprs, enter=has_load), stmt):
            if isinstance(node, Load | Store | Address | Prefetch) and node.buffer is buffer:
                found.append((node, facts))
        for inner in stmt.blocks:
            known = inside_loop(stmt, facts) if isinstance(stmt, For) else facts
            found += _accesses(inner, buffer, known)
    return found


def _moved(
    block: Block, allocation: Allocate, path: list[For | If], facts: Facts, is_in_kernel: bool
) -> Block:
    buffer, loops = allocation.buffer, [x for x in path if isinstance(x, For)]
    accesses = _accesses((path[0],), buffer, facts)
    is_on_gpu = is_in_kernel or any(getattr(x, "thread", None) for x in statements((path[0],)))
    if not accesses or (is_on_gpu and buffer.scope == "global"):
        return block
    if not isinstance(accesses[0][0], Store | Address):
        return block  # It reads what an earlier iteration left.
    used = {var for access, _ in accesses for index in access.indices for var in index.free_vars}
    if loops and loops[0].kind is not LoopKind.PARALLEL:
        # An outer loop may carry elements that an iteration picks through a name or an inner loop.
        for stmt in reversed(list(statements((path[0],)))):
            if isinstance(stmt, Let | For) and stmt.var in used:
                used |= (stmt.value if isinstance(stmt, Let) else stmt.start).free_vars
    # It must go into a kernel, and into a parallel loop whose iterations would share it.
    needs = (
        n + 1
        for n, x in enumerate(loops)
        if (x.thread and not is_in_kernel) or (x.kind is LoopKind.PARALLEL and x.var not in used)
    )
    least = next(needs, 0)
    for depth in range(len(loops), max(least - 1, 0), -1):
        windows = _windows(buffer, accesses, loops[:depth])
        if depth == least or (any(windows) and _are_apart(windows, loops[least:depth])):
            break
    else:
        return block
    shape = (
        IntImm(INDEX, x.extent) if x else y for x, y in zip(windows, buffer.shape, strict=True)
    )
    tile = replace(buffer, shape=tuple(shape))

    def shifted(source: Buffer, indices: Indices) -> tuple[Buffer, Indices]:
        if source is not buffer or not any(windows):
            return tile if source is buffer else source, indices
        pairs = zip(indices, windows, strict=True)
        return tile, tuple(index - x.start.expr if x else index for index, x in pairs)

    # Shared scratch belongs to the whole block of threads, whichever of them fill it.
    holders = [n for n, x in enumerate(loops[:depth]) if not _is_seen_by_others(x, buffer)]
    home = loops[max([least - 1, *holders, 0])]

    def entered(stmt: Stmt) -> Stmt:
        if stmt is home:
            return replace(home, body=(Allocate(tile), *map_accesses(home.body, shifted)))
        return stmt.map_blocks(lambda x: tuple(map(entered, x))) if stmt in path else stmt

    if not holders and not least:
        return block
    return tuple(entered(stmt) for stmt in block if stmt is not allocation)


def _is_seen_by_others(loop: For, buffer: Buffer) -> bool:
    return is_shared(buffer) and loop.thread is not None and not loop.thread.is_block


def _windows(buffer: Buffer, accesses: list[Access], loops: list[For]) -> list[_Window | None]:
    """For each axis, a short range that holds all accesses in one iteration of the `loops`."""
    fixed = {loop.var for loop in loops if not _is_seen_by_others(loop, buffer)}
    indices = [index for access, _ in accesses for index in access.indices]
    is_plain = buffer.strides is None and all(x.dtype.lanes == 1 for x in indices)
    if not is_plain or any(
        isinstance(x, Address) or len(x.indices) != len(buffer.shape) for x, _ in accesses
    ):
        return [None] * len(buffer.shape)
    return [
        _window([(unchecked(x.indices[n]), facts) for x, facts in accesses], extent, fixed)
        for n, extent in enumerate(buffer.shape)
    ]


def _window(indices: list[tuple[Expr, Facts]], extent: Expr, fixed: set[Var]) -> _Window | None:
    if any(index.has_load for index, _ in indices):
        return None
    terms = poly(indices[0][0]).terms.items()
    base = Poly(0, {atoms: n for atoms, n in terms if all(x.free_vars <= fixed for x in atoms)})
    low = min(facts.least(poly(index) - base) for index, facts in indices)
    high = max(facts.most(poly(index) - base) for index, facts in indices)
    whole = extent.value if isinstance(extent, IntImm) else _LONGEST_TILE
    is_short = base.terms and 0 <= high - low < min(whole - 1, _LONGEST_TILE)
    return _Window(base + int(low), int(high - low) + 1) if is_short else None


def _are_apart(windows: list[_Window | None], loops: list[For]) -> bool:
    """Whether no iteration of the `loops` can want what another one wrote."""
    if any(loop.kind is LoopKind.VECTORIZED for loop in loops):
        return False
    outermost = list(takewhile(lambda loop: loop.kind is LoopKind.PARALLEL, loops))
    ordered = {x.var: x for x in loops[len(outermost) :] if x.thread is None}
    moving, told = set[Var](), set[Var]()
    for window in filter(None, windows):
        moving |= window.start.free_vars
        own = (ordered[var] for var in window.start.free_vars & ordered.keys())
        counts = {loop.var: poly(loop.stop) - poly(loop.start) for loop in own}
        if is_injective(window.start, counts, window.extent - 1):
            told |= window.start.free_vars
    return told >= ordered.keys() and all(loop.var in moving for loop in outermost)
