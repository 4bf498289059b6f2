"""From solved sums to the stages that compute them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import simplify
from tenloom.autodiff.derivatives import Flow, position_tests
from tenloom.autodiff.sums import Sum
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT32, DType
from tenloom.ir.expr import TRUE, ZERO, Expr, Read, Var
from tenloom.ir.index import as_index
from tenloom.ir.visit import rewrite, substitute, walk
from tenloom.tensor.axis import AxisKind, IterVar, is_fixed
from tenloom.tensor.compute import compute
from tenloom.tensor.reduction import sum_, widened
from tenloom.tensor.tensor import in_range, reads_in, tensor_of

_MAX_PADDING = 256


def inside(axes: dict[Var, Expr]) -> Facts:
    """What holds for each element of a tensor with these variables and extents."""
    facts = Facts()
    for var, extent in axes.items():
        facts = facts.in_loop(var, ZERO, as_index(extent))
    return facts


def added_up(sums: Sequence[Sum], axes: dict[Var, Expr], dtype: DType, name: str) -> Any:
    """The tensor that is the total of `sums`. `axes` has its variables, and their extents."""
    parts: list[Expr] = []
    for total in sums:
        if not total.spans:
            parts.append(Flow(total.conditions, total.term).expr)
            continue
        term = total.term if total.term.dtype.bits >= 32 else widened(total.term, FLOAT32)
        total = _with_padding(replace(total, term=term), inside(axes))
        if len(sums) == 1 and term.dtype == dtype:
            return _stage(total, axes, name)
        parts.append(_stage(total, axes, f"{name}.{len(parts)}")(*axes))
    whole = reduce(ops.add, parts) if parts else ops.const(0)
    return _stage(Sum({}, (), whole.astype(dtype)), axes, name)


def _stage(total: Sum, axes: dict[Var, Expr], name: str) -> Any:
    def body(*indices: Expr) -> Any:
        values = dict(zip(axes, indices, strict=True))
        reducing: list[IterVar] = []
        for var, span in total.spans.items():
            dom = span.map(lambda end: substitute(end, values))
            reducing.append(IterVar(var.name, AxisKind.REDUCTION, dom))
            values[var] = reducing[-1].var
        own = total.substituted(values)
        # Tests of positions leave terms out. Tests of floats choose a value, which vectorizes.
        where = position_tests(own.conditions)
        term = Flow(own.conditions[len(where) :], own.term).expr
        return sum_(term, axis=reducing, where=ops.all_of(*where)) if reducing else term

    return compute(list(axes.values()), body, name, varargs_names=[var.name for var in axes])


def _with_padding(total: Sum, outer: Facts) -> Sum:
    """A product of tensors padded with zeros, in place of conditions that keep its reads in range.

    That is how a convolution is written to be fast.
    """
    nodes = walk(total.term, enter=lambda node: node.dtype.is_float)
    reads = reads_in(total.term)
    if (
        any(x.has_load for x in total.conditions)
        or len(reads) < 2
        or not all(isinstance(node, e.Mul | e.Cast | Read) for node in nodes)
        or not all(read.dtype.is_float for read in reads)
        or not all(is_fixed(end) for span in total.spans.values() for end in span)
        or any(x.has_load for read in reads for x in read.indices)
    ):
        return total
    loops = total.in_loops(outer)
    valid = reduce(Facts.assuming, (x for read in reads for x in in_range(read)), loops)
    kept = tuple(x for x in total.conditions if simplify(x, valid) is not TRUE)
    if len(kept) == len(total.conditions):
        return total
    padded: dict[Expr, Expr] = {
        read: new for read in reads if (new := _padded(read, loops)) is not None
    }
    if len(padded) < len(reads):
        return total
    return Sum(total.spans, kept, rewrite(total.term, lambda x: padded.get(x, x)))


def _padded(read: Read, facts: Facts) -> Expr | None:
    """The same element from a tensor that has zeros wherever else it may fall, if that is near."""
    tensor = tensor_of(read)
    pairs = list(zip(map(poly, read.indices), map(as_index, tensor.shape), strict=True))
    margins = [(-facts.least(i), facts.most(i + 1 - poly(extent))) for i, extent in pairs]
    most = max((x for sides in margins for x in sides), default=0)
    if not 0 < most <= _MAX_PADDING:
        return None if most > 0 else read
    before, after = ([int(max(x, 0)) for x in side] for side in zip(*margins, strict=True))

    def body(*indices: Expr) -> Expr:
        inner = tensor(*(i - n for i, n in zip(indices, before, strict=True)))
        assert isinstance(inner, Read)
        sides = (x for both in zip(before, after, strict=True) for x in both)
        return Flow(tuple(x for x, n in zip(in_range(inner), sides, strict=True) if n), inner).expr

    shape = [extent + (a + b) for extent, a, b in zip(tensor.shape, before, after, strict=True)]
    wider = compute(shape, body, f"{tensor.name}.pad")
    return wider(*((i + n).expr for (i, _), n in zip(pairs, before, strict=True)))  # type: ignore[no-any-return]
