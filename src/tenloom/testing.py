"""Helpers for a user's tests, under the names of `tvm.testing`."""

from typing import Any

import numpy as np

from tenloom.arith import Analyzer
from tenloom.runtime import enabled as device_enabled

__all__ = ["assert_allclose", "assert_prim_expr_equal", "device_enabled"]


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """As NumPy's, but with an absolute tolerance by default, and with no broadcasting."""
    got, wanted = np.asarray(actual), np.asarray(desired)
    if got.shape != wanted.shape:
        raise AssertionError(f"the shape is {got.shape}, but should be {wanted.shape}")
    # NumPy cannot compare bfloat16 with a tolerance.
    got, wanted = (x.astype("float32") if x.dtype.name == "bfloat16" else x for x in (got, wanted))
    np.testing.assert_allclose(got, wanted, rtol=rtol, atol=atol, verbose=verbose)


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Fail unless two expressions can be proved to have one value."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise AssertionError(f"cannot prove that {lhs} equals {rhs}")
