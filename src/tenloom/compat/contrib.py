"""The parts of `tvm.contrib` that only TVM's programs need."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tenloom
from tenloom import te, tir
from tenloom.runtime import Module, NDArray
from tenloom.tensor.tensor import Tensor

PRODUCTS = "tvm.contrib.cblas.matmul", "tvm.contrib.cblas.batch_matmul"


def matmul(
    lhs: Tensor, rhs: Tensor, transa: bool = False, transb: bool = False, **options: Any
) -> Any:
    """A matrix product as a `te.extern`. A kernel that tenloom schedules does BLAS's work."""
    shape = tenloom.topi.matmul(lhs, rhs, transa, transb).shape

    def call(ins: Any, outs: Any) -> Any:
        return tir.call_packed(PRODUCTS[lhs.ndim > 2], *ins, *outs, transa, transb)

    return te.extern(shape, [lhs, rhs], call, **{"name": "C", **options})


batch_matmul = matmul


def multiply(a: NDArray, b: NDArray, c: NDArray, transa: int = 0, transb: int = 0) -> None:
    """What `PRODUCTS` are registered as."""
    _kernel(a.shape, b.shape, a.dtype, bool(transa), bool(transb))(a, b, c)


@functools.lru_cache(maxsize=32)
def _kernel(
    a: tuple[int, ...], b: tuple[int, ...], dtype: str, transa: bool, transb: bool
) -> Module:
    lhs, rhs = te.placeholder(a, dtype, "lhs"), te.placeholder(b, dtype, "rhs")
    product = tenloom.topi.matmul(lhs, rhs, transa, transb, dtype)
    return tenloom.build(tenloom.autoschedule(product), [lhs, rhs, product], "llvm")


def to_pytorch_func(tvm_func: Callable[..., Any]) -> Callable[..., Any]:
    """`tvm_func`, since a kernel takes PyTorch's tensors as they are."""
    return tvm_func


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Any], Any]:
    """A decorator that leaves its function as it is. TVM's saved time with pickles on disk."""
    return lambda function: function


def parse_compute_version(compute_version: str) -> tuple[int, ...]:
    """The major and the minor number of a version such as "8.6"."""
    return tuple(map(int, compute_version.split(".")[:2]))


def have_fp16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (5, 3)


def have_int8(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (6, 1)


def have_bf16(compute_version: str) -> bool:
    return parse_compute_version(compute_version) >= (8, 0)
