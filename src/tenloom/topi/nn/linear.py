"""Products with dense and sparse weights."""

from __future__ import annotations

from typing import Any

from tenloom.ir.expr import Expr
from tenloom.ir.index import as_index
from tenloom.tensor.axis import as_shape, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.reduction import sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.contraction import matrix_product
from tenloom.topi.shapes import check_extents, check_tensors, described, refuse, tidy
from tenloom.topi.transform import reshape


def _biased(operator: str, product: Tensor, bias: Tensor | None) -> Any:
    if bias is None:
        return product
    check_tensors(f"the bias of {operator}", bias, rank=1)
    if product.ndim:
        check_extents(operator, bias, 0, product, product.ndim - 1)
    return broadcast(lambda x, b: x + b.astype(x.dtype), [product, bias], f"{product.name}_bias")


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    """The matrix product, summed in `out_dtype` or the type of `tensor_a`, plus a row."""
    check_tensors("matmul", tensor_a)
    dtype = out_dtype or tensor_a.dtype
    product = matrix_product("matmul", tensor_a, tensor_b, transpose_a, transpose_b, dtype)
    return _biased("matmul", product, bias)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: object = None
) -> Any:
    """`data @ weight.T + bias`, summed in `out_dtype` or the type of `data`."""
    check_tensors("dense", data)
    product = matrix_product("dense", data, weight, False, True, out_dtype or data.dtype)
    return _biased("dense", product, bias)


def batch_matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    oshape: Any = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = True,
) -> Any:
    """A product for each matrix of two batches. By default the second is transposed."""
    check_tensors("batch_matmul", tensor_a, tensor_b, rank=3)
    dtype = out_dtype or tensor_a.dtype
    product = matrix_product("batch_matmul", tensor_a, tensor_b, transpose_a, transpose_b, dtype)
    shape = product.shape if oshape is None else as_shape(oshape, "batch_matmul")
    if len(shape) != 3 or not all(map(same_size, shape, product.shape)):
        refuse(f"oshape is {shape}, but the product has the shape {product.shape}")
    return product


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
    check_tensors("sparse_dense", sparse_data)
    check_tensors("sparse_dense", dense_data, rank=2)
    check_tensors("sparse_dense", sparse_indices, sparse_indptr, rank=1)
    if sparse_data.ndim not in (1, 3):
        refuse(f"sparse_dense needs a list of numbers or blocks, but got {described(sparse_data)}")
    rows, block = [tidy(sparse_indptr.shape[0] - 1)], sparse_data.shape[1:]
    rows += block[:1]

    def body(*indices: Expr) -> Any:
        other = indices[-1 if sparse_lhs else 0]
        row, *within = indices[:-1] if sparse_lhs else indices[1:]
        stored = reduce_axis((sparse_indptr[row], sparse_indptr[row + 1]), "elem_idx")
        column, across = as_index(sparse_indices[stored]), []
        if block:
            across = [reduce_axis((0, block[1]), "c")]
            column = column * block[1] + across[0]
        term = sparse_data(stored, *within, *across) * dense_data[other, column]
        return sum_(term, [stored, *across])

    shape = [*rows, dense_data.shape[0]] if sparse_lhs else [dense_data.shape[0], *rows]
    product = compute(shape, body, "sparse_dense", "sparse_dense")
    if not block:
        return product
    height = rows[0] * block[0]
    return reshape(product, (height, shape[-1]) if sparse_lhs else (shape[0], height))
