"""The operators whose defaults differ from TVM's, with TVM's.

There a result has the type of the first operand, and the others are converted to that.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from tenloom import topi
from tenloom.ir import ops
from tenloom.ir.dtype import INT32, DType, as_dtype
from tenloom.ir.numerics import math
from tenloom.tensor.compute import broadcast
from tenloom.tensor.reduction import Reducer, comm_reducer
from tenloom.tensor.tensor import Tensor
from tenloom.topi import reduction
from tenloom.topi.dtypes import converted, plain_sum, promoted, saturated
from tenloom.topi.scattering import scatter_along
from tenloom.topi.shapes import as_list, check_tensors

__all__ = [
    "argmax",
    "argmin",
    "argsort",
    "clip",
    "collapse_sum",
    "cumprod",
    "cumsum",
    "einsum",
    "elemwise_sum",
    "floor_divide",
    "floor_mod",
    "full_like",
    "matmul",
    "max",
    "min",
    "prod",
    "scatter_elements",
    "scatter_nd",
    "sequence_mask",
    "sum",
    "take",
    "tensordot",
]

Operator = Callable[..., Any]
Arguments = dict[str, Any]


def _counting(dtype: DType) -> DType:
    return INT32 if dtype.is_bool else dtype


# The reducers of `te`.
sum_reducer = Reducer(
    plain_sum.fcombine,
    plain_sum.fidentity,
    "sum",
    lambda x: x.astype(_counting(x.dtype.element).with_lanes(x.dtype.lanes)),
)
max_reducer, min_reducer = reduction.finite_max, reduction.finite_min


def adapted(operator: Operator, change: Callable[[Arguments], None], **defaults: Any) -> Operator:
    """`operator` with other `defaults`, once `change` has edited its arguments by name."""
    own = inspect.signature(operator)
    listed = [x.replace(default=defaults.get(x.name, x.default)) for x in own.parameters.values()]
    signature = own.replace(parameters=listed)

    @functools.wraps(operator)
    def call(*args: Any, **keywords: Any) -> Any:
        bound = signature.bind(*args, **keywords)
        bound.apply_defaults()
        if _tensors(bound.arguments):  # Otherwise the operator says what is wrong.
            change(bound.arguments)
        return operator(*bound.args, **bound.kwargs)

    call.__signature__ = signature  # type: ignore[attr-defined]
    return call


def _tensors(given: Arguments) -> list[Tensor]:
    items = (x for value in given.values() for x in (value if type(value) is tuple else [value]))
    return [x for x in items if isinstance(x, Tensor)]


def _unchanged(given: Arguments) -> None:
    pass


def converting(operator: Operator, *names: str) -> Operator:
    """`operator`, with some arguments converted to the type of its first tensor."""

    def change(given: Arguments) -> None:
        dtype = _tensors(given)[0].dtype
        for name in names:
            if isinstance(value := given[name], Tensor):
                given[name] = converted(value, dtype)
            elif value is not None:
                given[name] = saturated(value, dtype)

    return adapted(operator, change)


def _in_first_type(given: Arguments) -> None:
    dtype = as_dtype(given["out_dtype"] or _counting(_tensors(given)[0].dtype))
    given["out_dtype"] = dtype
    for name, value in given.items():
        if isinstance(value, Tensor) and value.dtype.is_float and not dtype.is_float:
            given[name] = converted(value, dtype)


def product(operator: Any, **defaults: Any) -> Operator:
    """A product or a convolution, whose operands are converted to `out_dtype`."""
    return adapted(operator, _in_first_type, **defaults)


def _in_common_type(given: Arguments) -> None:
    given["out_dtype"] = given["out_dtype"] or _counting(promoted(*_tensors(given)))


def _in_own_type(given: Arguments) -> None:
    given["dtype"] = given["dtype"] or _counting(given["data"].dtype)


matmul, tensordot, einsum = (
    adapted(x, _in_common_type) for x in (topi.matmul, topi.tensordot, topi.einsum)
)
cumsum, cumprod = (adapted(x, _in_own_type) for x in (topi.cumsum, topi.cumprod))
take = adapted(topi.take, _unchanged, mode="clip")
clip, full_like = converting(topi.clip, "a_min", "a_max"), converting(topi.full_like, "fill_value")
sequence_mask = converting(topi.sequence_mask, "mask_value")
scatter_nd = converting(topi.scatter_nd, "updates")


def _sorted_type(given: Arguments) -> None:
    given["dtype"] = given["dtype"] if given["valid_count"] is None else INT32


argsort = adapted(topi.argsort, _sorted_type, dtype="float32")


def _reduction(name: str, reducer: Reducer) -> Operator:
    def reduce(data: Tensor, axis: Any = None, keepdims: bool = False) -> Any:
        if name in ("max", "min"):
            reduction.check_not_empty(name, data, axis)
        return reduction.reduced(data, axis, keepdims, reducer)

    reduce.__name__ = reduce.__qualname__ = name
    return reduce


sum, prod = _reduction("sum", sum_reducer), _reduction("prod", reduction.product)
max, min = _reduction("max", max_reducer), _reduction("min", min_reducer)


def _position(name: str) -> Operator:
    def find(
        data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Any:
        last = bool(select_last_index)
        return reduction.position_of_best(data, axis, keepdims, last, name, INT32)

    find.__name__ = find.__qualname__ = name
    return find


argmax, argmin = map(_position, ("argmax", "argmin"))


def collapse_sum(data: Tensor, target_shape: Any) -> Any:
    return converted(topi.collapse_sum(data, target_shape), _counting(data.dtype))


def elemwise_sum(xs: Any) -> Any:
    check_tensors("elemwise_sum", *as_list(xs))
    return converted(topi.elemwise_sum(xs), promoted(*as_list(xs)))


def _floor_divided(a: Any, b: Any) -> Any:
    x, y = ops.promote(a, b)
    return math.floor(x / y) if x.dtype.is_float else x // y


def floor_divide(lhs: Any, rhs: Any) -> Any:
    """Of floats, the floor of the rounded quotient: 1 by 0.1 is 10, where Python gives 9."""
    return broadcast(_floor_divided, [lhs, rhs], "T_floor_divide")


def floor_mod(lhs: Any, rhs: Any) -> Any:
    def rest(a: Any, b: Any) -> Any:
        x, y = ops.promote(a, b)
        return x - _floor_divided(x, y) * y if x.dtype.is_float else x % y

    return broadcast(rest, [lhs, rhs], "T_floor_mod")


def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "update"
) -> Any:
    """The "mean" is that of each update in turn with what is there."""
    check_tensors("scatter_elements", data, updates)
    updates = converted(updates, data.dtype)
    if reduction == "mean":
        halving = comm_reducer(lambda a, b: ops.truncdiv(a + b, 2), lambda _: 0, "mean")
        return scatter_along(data, indices, updates, axis, halving)
    return topi.scatter_elements(data, indices, updates, axis, reduction)


def _resizing(resize: Operator) -> Operator:
    """An integer result is truncated."""

    @functools.wraps(resize)
    def call(*args: Any, **keywords: Any) -> Any:
        given = inspect.signature(resize).bind(*args, **keywords).arguments
        check_tensors(resize.__name__, given["data"])
        dtype = as_dtype(given.get("out_dtype") or given["data"].dtype)
        is_exact = given.get("method") == "nearest_neighbor"
        work = given["data"].dtype if is_exact else dtype if dtype.is_float else "float32"
        return converted(resize(**{**given, "out_dtype": work}), dtype)

    return call


resize1d, resize2d, resize3d = (_resizing(getattr(topi.image, f"resize{n}d")) for n in "123")
