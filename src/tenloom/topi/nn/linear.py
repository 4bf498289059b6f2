"""Products with dense weights."""

from __future__ import annotations

from typing import Any

from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.promotion import common_type
from tenloom.tensor.axis import as_shape, reduce_axis, same_size
from tenloom.tensor.compute import broadcast, compute
from tenloom.tensor.tensor import Tensor
from tenloom.topi.contraction import matrix_product
from tenloom.topi.dtypes import Accumulation, converted, product_type, widened, working_type
from tenloom.topi.shapes import check_extents, check_tensors, refuse


def _biased(
    operator: str,
    a: Tensor,
    b: Tensor,
    flips: tuple[bool, bool],
    bias: Tensor | None,
    dtype: object,
) -> Any:
    """The product plus the bias, rounded once."""
    if bias is None:
        return matrix_product(operator, a, b, *flips, dtype)
    check_tensors(operator, a, b)
    check_tensors(f"the bias of {operator}", bias, rank=1)
    own = product_type(a, b)
    result = as_dtype(dtype or common_type(own, bias.dtype))
    work = working_type(common_type(own, as_dtype(dtype or own)))
    product = matrix_product(operator, a, b, *flips, work)
    if product.ndim:
        check_extents(operator, bias, 0, product, product.ndim - 1)

    def body(x: Expr, shift: Expr) -> Expr:
        return (x + widened(shift)).astype(result)

    return broadcast(body, [product, bias], f"{product.name}_bias")


def matmul(
    tensor_a: Tensor,
    tensor_b: Tensor,
    bias: Tensor | None = None,
    out_dtype: object = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Any:
    """The matrix product, plus a row."""
    return _biased("matmul", tensor_a, tensor_b, (transpose_a, transpose_b), bias, out_dtype)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: object = None
) -> Any:
    """`data @ weight.T + bias`."""
    return _biased("dense", data, weight, (False, True), bias, out_dtype)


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
    product = matrix_product(
        "batch_matmul", tensor_a, tensor_b, transpose_a, transpose_b, out_dtype
    )
    shape = product.shape if oshape is None else as_shape(oshape, "batch_matmul")
    if len(shape) != 3 or not all(map(same_size, shape, product.shape)):
        refuse(f"oshape is {shape}, but the product has the shape {product.shape}")
    return product


def gather_matmul(data: Tensor, weights: Tensor, choices: Tensor) -> Any:
    """Row `i` of `data` times the matrix `weights[choices[i]]`, as in a mixture of experts."""
    check_tensors("gather_matmul", data, rank=2)
    check_tensors("gather_matmul", weights, rank=3)
    check_tensors("gather_matmul", choices, rank=1)
    check_extents("gather_matmul", data, 1, weights, 1)
    check_extents("gather_matmul", data, 0, choices, 0)
    sums, k = Accumulation.of([data, weights], None), reduce_axis((0, data.shape[1]), "k")

    def body(i: Expr, j: Expr) -> Any:
        return sums.total([data(i, k), weights(choices(i), k, j)], [k])

    total = compute((data.shape[0], weights.shape[2]), body, "T_gather_matmul", "gather_matmul")
    return converted(total, sums.result)
