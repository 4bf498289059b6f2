"""The second half of attention: a softmax, and the product of its weights with the values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tenloom.ir import ops
from tenloom.ir.expr import Expr
from tenloom.ir.numerics.math import exp, isnan
from tenloom.tensor.compute import broadcast
from tenloom.tensor.reduction import max_, sum_
from tenloom.tensor.tensor import Tensor
from tenloom.topi.contraction import matmul
from tenloom.topi.dtypes import product_type, widened, working_type
from tenloom.topi.nn.channels import check_floats
from tenloom.topi.reduction import finite_max, reduced
from tenloom.topi.shapes import check_choice


def softmax_matmul(
    scores: Tensor, values: Tensor, guard: str = "none", dtype: object = None
) -> Any:
    """`matmul(softmax(scores), values)`, which divides each row by its total after the product.

    With the `guard` "empty", a row of nothing but -inf gives zeros. With "nan", so does any other
    row whose softmax is NaN.
    """
    check_floats("softmax_matmul", scores)
    check_choice("the guard of softmax_matmul", guard, ("none", "empty", "nan"))
    work, maximum = working_type(scores.dtype), finite_max if guard == "empty" else max_
    limits = np.finfo(work.numpy)
    # Smaller weights change no total, and their products may be subnormal, which some CPUs trap on.
    least = math.log(limits.tiny / limits.eps)

    def weight(score: Expr, peak: Expr) -> Expr:
        gap = widened(score) - peak
        return ops.select(gap < least, ops.const(0, work), exp(ops.maximum(gap, least)))

    peak = reduced(scores, -1, True, lambda x, k: maximum(widened(x), k), "T_softmax_maxelem")
    weights = broadcast(weight, [scores, peak], "T_softmax_exp")
    total = reduced(weights, -1, True, sum_, "T_softmax_expsum")
    # In any row but one of -inf, the maximum alone adds 1.
    scale = broadcast(lambda x: 1 / ops.maximum(x, 1), [total], "T_softmax_scale")

    def scaled(x: Expr, by: Expr) -> Expr:
        value = ops.select(isnan(by), 0, x * by) if guard == "nan" else x * by
        return value.astype(dtype or product_type(scores, values))

    return broadcast(scaled, [matmul(weights, values), scale], "T_softmax_matmul")
