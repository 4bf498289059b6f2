"""Operators on the scores of attention. The pass that fuses attention writes it in these."""

from __future__ import annotations

from typing import Any

from tenloom.relax.op.base import operator
from tenloom.relax.op.reductions import matrix_agreement, out_type
from tenloom.tensor.tensor import Tensor
from tenloom.topi.nn import attention


@operator("nn.softmax_matmul", "scores values", matrix_agreement, alike=None)
def softmax_matmul(
    scores: Tensor, values: Tensor, guard: str = "none", out_dtype: str | None = None
) -> Any:
    """`matmul(softmax(scores), values)`. A `guard` gives zeros for an "empty" or a "nan" row."""
    return attention.softmax_matmul(scores, values, guard, out_type(out_dtype))
