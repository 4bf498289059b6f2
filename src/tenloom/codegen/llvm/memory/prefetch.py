"""Prefetches."""

from __future__ import annotations

from tenloom.arith.poly import Poly, poly
from tenloom.codegen.llvm.builder import Builder
from tenloom.codegen.llvm.expressions import Evaluation
from tenloom.codegen.llvm.memory.accesses import Memory, address
from tenloom.codegen.llvm.values import I32, PTR, VOID, constant
from tenloom.ir.buffer import Buffer
from tenloom.ir.expr import Expr, Var

# A read, kept in every level of the cache, of data.
_HINTS = tuple(constant(I32, hint) for hint in (0, 3, 1))


def prefetch(
    code: Builder,
    evaluation: Evaluation,
    buffer: Buffer,
    indices: tuple[Expr, ...],
    step: Var | None,
) -> None:
    """Ask for an element's line, inside a loop over `step`.

    LLVM's loop strength reduction weighs every way to group the terms of an address, which for a
    tile's prefetches doubles the time to generate code. So those that the loop leaves alone are
    added first, behind an intrinsic that does nothing and that it cannot see through.
    """
    offset = poly(buffer.offset(indices))
    terms = offset.terms.items()
    still = Poly(0, {m: w for m, w in terms if not any(step in x.free_vars for x in m)})
    start = code.call(PTR, "@llvm.strip.invariant.group", evaluation.address(buffer, (still.expr,)))
    pointer = address(code, Memory(start), buffer.dtype, evaluation.value((offset - still).expr))
    code.call(VOID, "@llvm.prefetch", pointer, *_HINTS)
