"""Determinants."""

from __future__ import annotations

from typing import Any

from tenloom.ir import ops
from tenloom.ir.dtype import INT64
from tenloom.tensor.extern import extern
from tenloom.tensor.handwritten.builder import IRBuilder
from tenloom.tensor.tensor import Tensor
from tenloom.topi.dtypes import widened, working_type
from tenloom.topi.loops import every_index
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.shapes import check_extents, described, refuse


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
