"""Instruction selection for `dot_product`, which an intrinsic writes and vectorizing widens."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INT32
from tenloom.ir.expr import ONE, Broadcast, Expr, IntImm, Load, Ramp
from tenloom.ir.function import Function
from tenloom.ir.numerics.functions import DOT_PRODUCT
from tenloom.ir.visit import expressions, map_exprs, rewrite, walk
from tenloom.target import Target
from tenloom.target.dots import DotInstruction


class Selected(NamedTuple):
    """An instruction, and its operands in its own order, each with a lane's terms in one word."""

    instruction: DotInstruction
    total: Expr
    words: tuple[Expr, Expr]


def expand_dot_products(function: Function, target: Target) -> Function:
    """Spell out each dot product that no instruction of the target can do.

    dot_product(t, a0, a1, b0, b1)    ->    t + float32(a0) * float32(b0) + float32(a1) * ...
    """

    def expanded(node: Expr) -> Expr:
        if not is_dot_product(node) or selected(node, target):
            return node
        total, first, second = _parts(node)
        pairs = zip(first, second, strict=True)
        return reduce(e.Add, (a.astype(node.dtype) * b.astype(node.dtype) for a, b in pairs), total)

    if not any(map(is_dot_product, walk(*expressions(function.body)))):
        return function
    return function.with_body(map_exprs(function.body, lambda expr: rewrite(expr, expanded)))


def is_dot_product(node: Expr) -> bool:
    return isinstance(node, e.Call) and node.name == DOT_PRODUCT


def selected(node: Expr, target: Target) -> Selected | None:
    """None unless it fits a register, and the terms of each side are neighbours in memory."""
    total, first, second = _parts(node)
    if target.kind.name != "llvm" or not 1 < node.dtype.lanes <= target.machine.lanes(4):
        return None
    for instruction in target.machine.dots:
        wanted = instruction.total, instruction.first, instruction.second, instruction.terms
        for a, b in (first, second), (second, first):
            if (total.dtype.element, a[0].dtype.element, b[0].dtype.element, len(a)) == wanted:
                x, y = _words(a), _words(b)
                return None if x is None or y is None else Selected(instruction, total, (x, y))
    return None


def _parts(node: Expr) -> tuple[Expr, Sequence[Expr], Sequence[Expr]]:
    total, *factors = node.operands
    return total, factors[: len(factors) // 2], factors[len(factors) // 2 :]


def _words(terms: Sequence[Expr]) -> Expr | None:
    """One dense load in place of a strided one for each term.

    B[0:64:4], B[1:65:4], B[2:66:4], B[3:67:4]    ->    reinterpret("int32x16", B[0:64])
    """
    lanes, count = terms[0].dtype.lanes, len(terms)
    if all(isinstance(x, Broadcast) for x in terms):
        word = _words([x.operands[0] for x in terms])
        return None if word is None else Broadcast(word, lanes)
    first, starts = terms[0], []
    for term in terms:
        match term, first:
            case Load(buffer, (index,), mask), Load() if buffer is first.buffer:
                is_interleaved = isinstance(index, Ramp) and index.stride is ops.const(
                    count, index.base.dtype
                )
                if mask is not first.mask or not (lanes == 1 or is_interleaved):
                    return None
                starts.append(poly(index.base if isinstance(index, Ramp) else index))
            case _:
                return None
    if any((x - starts[0] - n).expr is not e.ZERO for n, x in enumerate(starts)):
        return None
    assert isinstance(first, Load)
    mask = None if first.mask is None else _repeated(first.mask, count)
    load = Load(first.buffer, (Ramp(starts[0].expr, ONE, lanes * count),), mask)
    return e.Call(INT32.with_lanes(lanes), "reinterpret", (load,))


def _repeated(mask: Expr, count: int) -> Expr:
    """A mask with `count` lanes for each of its own."""
    lanes = mask.dtype.lanes
    words = ops.select(mask, IntImm(INT32, -1), IntImm(INT32, 0))
    parts = e.Call(f"int{32 // count}x{lanes * count}", "reinterpret", (words,))  # type: ignore[arg-type]
    return ops.as_condition(parts)
