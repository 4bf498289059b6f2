"""What LLVM is told not to do to a loop."""

from __future__ import annotations

from tenloom.arith.poly import poly
from tenloom.codegen.llvm.builder import Module
from tenloom.ir import expr as e
from tenloom.ir import stmt as s
from tenloom.ir.visit import expressions, statements, walk

# A body this long has been unrolled by its schedule. More copies would only be slow to compile.
_UNROLLED_STATEMENTS = 4
# A loop this short may vanish instead, as a window's does, and its steps then share their loads.
_FEW_STEPS = 16
_MAX_INTERLEAVED = 8  # Up to this stride, LLVM stores whole vectors after shuffles.

_NO_REMAINDER = '!{!"llvm.loop.unroll.runtime.disable"}'
_NO_VECTORS = '!{!"llvm.loop.vectorize.enable", i1 false}'
_AS_WRITTEN = '!{!"llvm.loop.unroll.disable"}, !{!"llvm.loop.isvectorized", i32 1}'
_HINTS = _NO_REMAINDER, _AS_WRITTEN, _NO_VECTORS, f"{_NO_REMAINDER}, {_NO_VECTORS}"


def loop_hints(loop: s.For, module: Module, is_streamed: bool) -> str:
    """The metadata for the branch that closes `loop`."""
    if not (hints := _hints(loop, module.target.machine.vector_registers, is_streamed)):
        return ""
    node = f"!{_HINTS.index(hints)}"
    module.include(f"{node} = distinct !{{{node}, {hints}}}")
    return f", !llvm.loop {node}"


def only_checks(stmt: s.Stmt) -> bool:
    return all(isinstance(inner, s.Check | s.For | s.If) for inner in statements((stmt,)))


def _hints(loop: s.For, registers: int, is_streamed: bool) -> str:
    only_prefetches = all(isinstance(stmt, s.Prefetch) for stmt in loop.body)
    # Unrolled, the pieces of streamed lines would be stored out of order, and the steps of a
    # tile that fills the registers would be interleaved, which spills it.
    totals = [x for x in loop.body if isinstance(x, s.Store) and _is_total(x, loop)]
    is_fixed = loop.options.stays_rolled or only_checks(loop) or only_prefetches or is_streamed
    if is_fixed or len(totals) > registers * 2 // 3 or _has_tile_loop(loop):
        return _AS_WRITTEN
    # The end of a ragged loop is mispredicted, and a loop over the remainder's would be too.
    is_ragged = any(end.has_load for end in loop.exprs)
    hints = [_NO_REMAINDER] if is_ragged or len(loop.body) >= _UNROLLED_STATEMENTS else []
    inner = list(statements(loop.body))
    if any(_stores_a_vector(x) or _scatters(x, loop) for x in inner) or _may_divide_in_a_branch(
        loop
    ):
        hints.append(_NO_VECTORS)
    return ", ".join(hints)


def _has_tile_loop(nest: s.For) -> bool:
    """Whether it is or holds a long loop that its schedule has unrolled and vectorized.

    Copies of such a loop, or of its body, save nothing, and are slow to compile.
    """
    for loop in (x for x in statements((nest,)) if isinstance(x, s.For)):
        vectors = sum(map(_stores_a_vector, loop.body))
        steps = poly(loop.stop) - poly(loop.start)
        if vectors >= _UNROLLED_STATEMENTS and (steps.terms or steps.constant > _FEW_STEPS):
            return True
    return False


def _stores_a_vector(stmt: s.Stmt) -> bool:
    return isinstance(stmt, s.Store) and stmt.value.dtype.lanes > 1


def _scatters(stmt: s.Stmt, loop: s.For) -> bool:
    """Whether steps store far apart. LLVM would scatter vectors, at a tenth of scalars' speed."""
    if not isinstance(stmt, s.Store):
        return False
    line = poly(stmt.indices[-1]).linear_in(loop.var) if stmt.indices else None
    return line is not None and abs(line[0].constant) > _MAX_INTERLEAVED


def _is_total(store: s.Store, loop: s.For) -> bool:
    """Whether each step of the loop stores the same vector."""
    return store.value.dtype.lanes > 1 and not any(loop.var in x.free_vars for x in store.indices)


def _may_divide_in_a_branch(loop: s.For) -> bool:
    """LLVM 22's vectorizer makes such a division only if the first lane takes the branch.

    The other lanes then get their address from a quotient that was never worked out.
    """
    nodes = list(walk(*expressions(loop.body)))
    divisors = (x.b for x in nodes if isinstance(x, e.Div | e.Mod | e.FloorDiv | e.FloorMod))
    if not any(x.dtype.is_integer and not isinstance(x, e.IntImm) for x in divisors):
        return False
    has_choice = any(isinstance(node, e.Select | e.Logical) for node in nodes)
    return has_choice or any(stmt.blocks for stmt in statements(loop.body))
