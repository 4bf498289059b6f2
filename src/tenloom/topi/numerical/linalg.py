"""Determinants and distances."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import FLOAT64, INT64
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.ir.numerics import math
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.builder import IRBuilder
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.extern import extern
from tenloom.tensor.reduction import max_, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import widened, working_type
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.scattering import every_index
from tenloom.topi.shapes import check_extents, check_tensors, described, refuse, tidy


def det(a: Tensor) -> Any:
    """The determinant of each square matrix, by elimination with partial pivoting."""
    check_floats("det", a)
    if a.ndim < 2:
        refuse(f"det needs matrices, but got {described(a)}")
    check_extents("det", a, a.ndim - 2, a, a.ndim - 1)
    size, work = a.shape[-1], working_type(a.dtype)

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        with every_index(ib, a.shape[:-2], parallel=True) as batch:
            rows = ib.allocate(work, (size, size), "rows")
            product, pivot = (ib.allocate(x, 1, scope="local") for x in (work, INT64))
            with every_index(ib, (size, size)) as (i, j):
                rows[i, j] = widened(a(*batch, i, j))
            product[0] = ops.const(1, work)
            with ib.for_range(0, size) as k:
                pivot[0] = k
                with ib.for_range(k + 1, size) as i:
                    is_larger = ops.absolute(rows[i, k]) > ops.absolute(rows[pivot[0], k])
                    pivot[0] = ops.select(is_larger, i, pivot[0])
                with ib.for_range(k, size) as j:
                    displaced = ib.let("displaced", rows[k, j])
                    rows[k, j] = rows[pivot[0], j]
                    rows[pivot[0], j] = displaced
                product[0] *= ops.select(ops.equal(pivot[0], k), rows[k, k], -rows[k, k])
                with ib.if_scope(ops.not_equal(rows[k, k], 0)), ib.for_range(k + 1, size) as i:
                    factor = ib.let("factor", rows[i, k] / rows[k, k])
                    with ib.for_range(k + 1, size) as j:
                        rows[i, j] -= factor * rows[k, j]
            ib.emit(outs[0].vstore(batch, product[0].astype(a.dtype)))
        return ib.get()

    return extern([a.shape[:-2]], [a], body, "det", a.dtype)


def cdist(a: Tensor, b: Tensor, p: float = 2.0) -> Any:
    """The `p`-norm of the difference between each row of `a` and each row of `b`, by batch."""
    check_floats("cdist", a)
    check_tensors("cdist", b, rank=a.ndim)
    if a.ndim < 2:
        refuse(f"cdist needs matrices, but got {described(a)}")
    for axis in [*range(a.ndim - 2), a.ndim - 1]:
        check_extents("cdist", a, axis, b, axis)

    def difference(i: Sequence[Expr], k: Expr) -> Any:
        return widened(a(*i[:-1], k)) - widened(b(*i[:-2], i[-1], k))

    return _norms(difference, [*a.shape[:-1], b.shape[-2]], a, p)


def pdist(a: Tensor, p: float = 2.0) -> Any:
    """What lies above the diagonal of `cdist(a, a)`, row by row."""
    check_floats("pdist", a)
    check_tensors("pdist", a, rank=2)
    count = as_index(a.shape[0])
    pairs = tidy(count * (count - 1) // 2)

    def rows(pair: Expr) -> list[Expr]:
        """Counted from the end, the rows of the triangle have 1, 2, 3 and so on pairs."""
        back = pairs - 1 - as_index(pair)
        row = ((math.sqrt(back.astype(FLOAT64) * 8 + 1) - 1) / 2).astype(INT64)
        return [count - 2 - row, count - 1 - back + row * (row + 1) // 2]

    first, second = compute((pairs,), rows, "pdist_rows")
    return _norms(lambda i, k: widened(a[first(*i), k]) - widened(a[second(*i), k]), [pairs], a, p)


def _norms(difference: Callable[..., Expr], shape: Sequence[Any], a: Tensor, p: float) -> Any:
    if not p >= 0:
        refuse(f"a distance needs a p that is not negative, but got {p}")
    k = reduce_axis((0, a.shape[-1]), "k")

    def total(*i: Expr) -> Any:
        size = ops.absolute(difference(i, k))
        if p == inf:
            return max_(size, k, init=ops.const(0, size.dtype))
        term = ops.minimum(math.ceil(size), 1) if p == 0 else size if p == 1 else size**p
        return sum_(term, k)

    def root(x: Expr) -> Expr:
        return (x if p in (0, 1, inf) else math.sqrt(x) if p == 2 else x ** (1 / p)).astype(a.dtype)

    return broadcast(root, [compute(shape, total, "distance_total")], "distance")
