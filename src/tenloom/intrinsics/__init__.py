"""Tensor intrinsics for real instructions. docs/tensorize.md shows how to use them."""

from tenloom.intrinsics.float32 import float32_gemm
from tenloom.intrinsics.int8 import int8_gemm
from tenloom.intrinsics.mma import mma

__all__ = ["float32_gemm", "int8_gemm", "mma"]
