"""Operators on sparse matrices, which are in compressed rows of numbers or of blocks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import reduce_axis
from tenloom.tensor.compute import compute
from tenloom.tensor.extern import extern
from tenloom.tensor.handwritten.builder import IRBuilder
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.tensor.update import update
from tenloom.topi.dtypes import Accumulation, converted, promoted
from tenloom.topi.nn.padding import padded
from tenloom.topi.shapes import (
    as_int,
    check_choice,
    check_extents,
    check_tensors,
    described,
    refuse,
    spliced,
    tidy,
    unravel,
)
from tenloom.topi.transform import reshape


def _row_count(
    operator: str, data: Tensor, indices: Tensor, indptr: Tensor, ranks: Sequence[int]
) -> Any:
    check_tensors(operator, data)
    check_tensors(operator, indices, indptr, rank=1)
    if data.ndim not in ranks:
        items = "numbers or blocks" if ranks[1:] else "numbers"
        refuse(f"{operator} needs a list of {items}, but got {described(data)}")
    return tidy(indptr.shape[0] - 1)


def _product(
    operator: str,
    dense: Tensor,
    element: Callable[[Sequence[Expr], Expr], Expr],
    others: Sequence[Any],
    at: int,
    sparse: Sequence[Tensor],
    ranks: Sequence[int],
) -> Any:
    """Each row of `sparse` times `element(others, column)`. The rows are the result's axis `at`."""
    data, indices, indptr = sparse
    rows = [_row_count(operator, data, indices, indptr, ranks), *data.shape[1:2]]
    sums = Accumulation.of([data, dense])

    def body(*i: Expr) -> Any:
        row, *within = i[at : at + len(rows)]
        stored = reduce_axis((indptr[row], indptr[row + 1]), "elem_idx")
        column, across = as_index(indices[stored]), []
        if data.ndim == 3:
            across = [reduce_axis((0, data.shape[2]), "c")]
            column = column * data.shape[2] + across[0]
        factors = data(stored, *within, *across), element(spliced(i, at, count=len(rows)), column)
        return sums.total(factors, [stored, *across])

    product = compute(spliced(others, at, *rows, count=0), body, operator, operator)
    if rows[1:]:
        product = reshape(product, spliced(others, at, rows[0] * rows[1], count=0))
    return converted(product, sums.result)


def sparse_dense(
    dense_data: Tensor,
    sparse_data: Tensor,
    sparse_indices: Tensor,
    sparse_indptr: Tensor,
    sparse_lhs: bool = False,
) -> Any:
    """`dense @ sparse.T`, or with `sparse_lhs`, `sparse @ dense.T`.

    The sparse matrix is in compressed rows, of numbers or, if its data has three axes, of blocks.
    """
    check_tensors("sparse_dense", dense_data, rank=2)

    def element(i: Sequence[Expr], column: Expr) -> Expr:
        return dense_data(*i, column)

    sparse, at = (sparse_data, sparse_indices, sparse_indptr), 0 if sparse_lhs else 1
    return _product("sparse_dense", dense_data, element, dense_data.shape[:1], at, sparse, (1, 3))


def sparse_conv2d(
    dense_data: Tensor,
    sparse_data: Tensor,
    sparse_indices: Tensor,
    sparse_indptr: Tensor,
    layout: str = "NHWC",
    kernel_size: int = 1,
) -> Any:
    """A convolution that keeps the image's size. Each row of the sparse matrix is a filter.

    Its columns run in the order of `layout`. Data with two axes holds blocks of one column.
    """
    check_tensors("sparse_conv2d", dense_data, rank=4)
    check_choice("the layout of sparse_conv2d", layout, ("NHWC", "NCHW"))
    size, at = as_int(kernel_size, "the kernel_size", least=1), layout.index("C")
    if size % 2 == 0:
        refuse(f"the kernel_size of sparse_conv2d must be odd, but is {size}")
    image: Tensor = padded(dense_data, [layout.index(x) for x in "HW"], [size // 2] * 4)
    window = spliced([size, size], at - 1, dense_data.shape[at], count=0)

    def element(i: Sequence[Expr], column: Expr) -> Expr:
        taps = unravel(column, window) if size > 1 else spliced([0, 0], at - 1, column, count=0)
        corner = spliced(i[1:], at - 1, 0, count=0)
        return image(i[0], *map(ops.add, corner, taps))

    sparse, others = (sparse_data, sparse_indices, sparse_indptr), spliced(dense_data.shape, at)
    return _product("sparse_conv2d", dense_data, element, others, at, sparse, (1, 2, 3))


def sparse_add(
    dense_data: Tensor, sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor
) -> Any:
    """`dense + sparse`. Entries that share a place all count."""
    check_tensors("sparse_add", dense_data, rank=2)
    rows = _row_count("sparse_add", sparse_data, sparse_indices, sparse_indptr, (1,))
    offsets = compute((rows,), lambda i: sparse_indptr[i], sparse_indptr.name)
    check_extents("sparse_add", dense_data, 0, offsets, 0)
    dtype = promoted(dense_data, sparse_data)
    entries = rows, lambda row: (sparse_indptr[row], sparse_indptr[row + 1])

    def entry(row: Expr, k: Expr) -> Any:
        return (row, sparse_indices[k]), sparse_data[k]

    return update(converted(dense_data, dtype), entries, entry, sum_, "sparse_add")


def sparse_transpose(sparse_data: Tensor, sparse_indices: Tensor, sparse_indptr: Tensor) -> Any:
    """The data, indices and indptr of the transpose of a square matrix, by a counting sort."""
    sparse = [sparse_data, sparse_indices, sparse_indptr]
    rows = _row_count("sparse_transpose", sparse_data, sparse_indices, sparse_indptr, (1,))
    check_extents("sparse_transpose", sparse_data, 0, sparse_indices, 0)

    def body(ins: Any, outs: Any) -> Any:
        ib = IRBuilder()
        data, indices, indptr = map(ib.buffer_ptr, outs)
        free = ib.allocate(indptr.dtype, (rows,), "free")  # Each column's count, then next place.
        one = ops.const(1, indptr.dtype)
        with ib.for_range(0, sparse_data.shape[0]) as k:  # The arrays may have room to spare.
            data[k], indices[k] = ops.const(0, data.dtype), ops.const(0, indices.dtype)
        with ib.for_range(0, rows) as column:
            free[column] = ops.const(0, indptr.dtype)
        with ib.for_range(sparse_indptr[0], sparse_indptr[rows]) as k:
            free[sparse_indices[k]] += one
        indptr[0] = ops.const(0, indptr.dtype)
        with ib.for_range(0, rows) as column:
            indptr[column + 1] = indptr[column] + free[column]
            free[column] = indptr[column]
        with (
            ib.for_range(0, rows) as row,
            ib.for_range(sparse_indptr[row], sparse_indptr[row + 1]) as k,
        ):
            place = ib.let("place", free[sparse_indices[k]])
            data[place], indices[place] = sparse_data[k], row.astype(indices.dtype)
            free[sparse_indices[k]] = place + one
        return ib.get()

    shapes, dtypes = [x.shape for x in sparse], [x.dtype for x in sparse]
    return list(extern(shapes, list(dict.fromkeys(sparse)), body, "sparse_transpose", dtypes))
