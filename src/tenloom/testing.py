"""Helpers for a user's tests, under the names of `tvm.testing`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenloom.arith import Analyzer
from tenloom.runtime import enabled as device_enabled

__all__ = ["assert_allclose", "assert_prim_expr_equal", "check_numerical_grads", "device_enabled"]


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


def check_numerical_grads(
    function: Callable[..., Any],
    input_values: Any,
    grad_values: Any,
    function_value: Any = None,
    delta: float = 1e-3,
    atol: float = 1e-2,
    rtol: float = 0.1,
) -> None:
    """Fail unless the gradients of a scalar function are near its central differences.

    The arrays come in lists, or in dicts by keyword. Nearness is that of whole gradients, by norm.
    """
    is_named = isinstance(input_values, Mapping)
    inputs: dict[Any, Any] = dict(input_values if is_named else enumerate(input_values))
    for key, gradient in grad_values.items() if is_named else enumerate(grad_values):
        point = np.array(inputs[key])
        given: dict[Any, Any] = inputs | {key: point}
        slopes = np.zeros(point.shape)
        for index in np.ndindex(point.shape):
            middle = point[index]
            for step in delta, -delta:
                point[index] = middle + step
                value = function(**given) if is_named else function(*given.values())
                slopes[index] += float(value) / (2 * step)
            point[index] = middle
        if np.shape(gradient) != point.shape:
            raise AssertionError(f"the gradient of input {key} does not have its shape")
        distance = np.linalg.norm(slopes - gradient)
        if not distance <= atol * point.size**0.5 + rtol * np.linalg.norm(slopes):
            raise AssertionError(f"the gradient of input {key} is {gradient}, and not {slopes}")


def assert_prim_expr_equal(lhs: Any, rhs: Any) -> None:
    """Fail unless two expressions can be proved to have one value."""
    if not Analyzer().can_prove_equal(lhs, rhs):
        raise AssertionError(f"cannot prove that {lhs} equals {rhs}")
