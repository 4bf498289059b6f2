"""What a kernel costs by its definition, in floating-point operations and in bytes moved."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.expr import ONE, ZERO, Expr
from tenloom.ir.function import Function
from tenloom.ir.index import as_index
from tenloom.ir.visit import substitute, walk
from tenloom.lowering.defined_function import DefinedFunction
from tenloom.relax.kernels.definitions import computes, is_fusable
from tenloom.tensor.compute import ComputeOp
from tenloom.tensor.tensor import reads_in


class Cost(NamedTuple):
    """Index expressions in the kernel's own sizes, or None for what cannot be counted."""

    flops: Expr | None = None
    traffic: Expr | None = None

    def at(self, sizes: Mapping[e.Var, Expr]) -> Cost:
        """The same, in a caller's sizes."""
        return Cost(*(None if count is None else substitute(count, sizes) for count in self))


def cost_of(kernel: Function) -> Cost:
    """An arithmetic operation or a function of floats counts as one, and a multiply-add as two.

    Integers count only in a sum of products.

    Each output is moved once, and so is each input, but for a table of which few rows are read.
    Nothing is counted for loops that are written by hand, a scan, an extern or a ragged range.
    """
    if not (isinstance(kernel, DefinedFunction) and is_fusable(kernel.definition)):
        return Cost()
    flops: Expr = ZERO
    reads: dict[object, Expr] = defaultdict(lambda: ZERO)
    for op in computes(kernel.definition):
        if (terms := _terms(op)) is None:
            return Cost()
        flops = ops.add(flops, _operations(op, terms))
        for read in reads_in(*op.formula.exprs):
            reads[read.tensor] = ops.add(reads[read.tensor], terms)
    moved = {x: ops.minimum(_product(x.shape), _tidy(reads[x])) for x in kernel.definition.inputs}
    moved |= {x: _product(x.shape) for x in kernel.definition.outputs}
    traffic = reduce(ops.add, [ops.multiply(n, x.dtype.itemsize) for x, n in moved.items()])
    return Cost(_tidy(flops), _tidy(traffic))


def _terms(op: ComputeOp) -> Expr | None:
    """How often the formula is evaluated. A range that varies is taken at the middle element."""
    extents = [as_index(extent) for extent in op.shape]
    pairs = zip(op.axis, extents, strict=True)
    middle: dict[e.Var, Expr] = {axis.var: ops.floordiv(extent, 2) for axis, extent in pairs}
    for axis, span in zip(op.reduce_axis, op.formula.ranges, strict=True):
        start, extent = substitute(span.min, middle), substitute(span.extent, middle)
        if extent.has_load:
            return None
        middle[axis.var] = ops.add(start, ops.floordiv(extent, 2))
        extents.append(extent)
    return _product(extents)


def _operations(op: ComputeOp, terms: Expr) -> Expr:
    """Of so many terms. Where a position decides, each arm of a choice counts for half of them."""
    formula = op.formula
    roots = *formula.values, *(formula.combiner.result if formula.combiner else ())

    is_product = bool(formula.combiner) and isinstance(formula.values[0], e.Mul)

    def count(enter: Callable[[Expr], bool]) -> int:
        nodes = walk(*roots, enter=lambda node: not isinstance(node, e.Read) and enter(node))
        counted = (x for x in nodes if isinstance(x, e.Binary | e.Call))
        return sum(
            x.dtype.is_float or (is_product and isinstance(x, e.Add | e.Mul)) for x in counted
        )

    always = count(lambda node: not isinstance(node, e.Select) or node.condition.has_load)
    return ops.floordiv(ops.multiply(terms, always + count(lambda node: True)), 2)


def _product(extents: Iterable[Expr]) -> Expr:
    return _tidy(reduce(ops.multiply, [ONE, *map(as_index, extents)]))


def _tidy(count: Expr) -> Expr:
    return poly(count).expr
