"""Tensor intrinsics for real instructions. docs/tensorize.md shows how to use them."""

from tenloom.intrinsics.float32 import float32_gemm
from tenloom.intrinsics.instructions import dot_product
from tenloom.intrinsics.int8 import int8_gemm
from tenloom.intrinsics.mma import mma

__all__ = ["dot_product", "float32_gemm", "int8_gemm", "mma"]
