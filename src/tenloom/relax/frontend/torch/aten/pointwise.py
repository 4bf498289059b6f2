"""Operators that work element by element. Operands are converted to the type of the result."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch

from tenloom.relax import op as R
from tenloom.relax.expr import Expr
from tenloom.relax.frontend.torch.table import Context, translates
from tenloom.relax.frontend.torch.tensors import DTYPES

_SAME_NAMES = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_not ceil cos cosh erf exp exp2 expm1 floor
    hypot log log10 log1p log2 maximum minimum round rsqrt sigmoid sign sin sinh sqrt tan tanh trunc
"""


def _both(*names: str) -> str:
    """The overloads for a tensor and for a number, and the primitive that decompositions use."""
    return " ".join(f"{name}.Tensor {name}.Scalar prims.{name}" for name in names)


def _promoting(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda ctx, *operands: operator(*map(ctx.cast, operands))


def _in_own_type(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    """For a function with steps, where it matters that a number is rounded to 16 bits first."""
    return lambda ctx, *operands: operator(*(ctx.cast(ctx.cast(x, ctx.dtype)) for x in operands))


def _comparing(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    def translation(ctx: Context, a: Any, b: Any) -> Expr:
        dtype = DTYPES[torch.result_type(*(_example(ctx.fake(n)) for n in range(2)))]
        return operator(ctx.cast(a, dtype), ctx.cast(b, dtype))

    return translation


def _example(fake: Any) -> Any:
    """What promotes as `fake` does. Asking PyTorch about a symbol would make it a constant."""
    if isinstance(fake, torch.Tensor):
        return torch.empty([0][: fake.ndim], dtype=fake.dtype, device="meta")
    return {torch.SymInt: 0, torch.SymFloat: 0.0, torch.SymBool: False}.get(type(fake), fake)


def _logical(operator: Callable[..., Expr]) -> Callable[..., Expr]:
    return lambda ctx, *operands: operator(*(ctx.cast(x, "bool") for x in operands))


for _name in _SAME_NAMES.split():
    translates(f"{_name} prims.{_name}")(_promoting(getattr(R, _name)))
for _name in "and", "or", "xor":
    _names = f"{_both(f'bitwise_{_name}', f'__{_name}__')} bitwise_{_name}.Scalar_Tensor"
    translates(_names)(_promoting(getattr(R, f"bitwise_{_name}")))
for _name in "and", "or", "xor", "not":
    translates(f"logical_{_name}")(_logical(getattr(R, f"logical_{_name}")))
for _name, _short in ("left", "l"), ("right", "r"):
    _names = f"bitwise_{_name}_shift.Tensor bitwise_{_name}_shift.Tensor_Scalar"
    _names += f" bitwise_{_name}_shift.Scalar_Tensor {_both(f'__{_short}shift__')}"
    translates(_names)(_promoting(getattr(R, f"{_name}_shift")))
for _name in "isnan", "isinf", "isfinite":
    translates(f"{_name} prims.{_name}")(lambda _, x, name=_name: getattr(R, name)(x))

_COMPARISONS = {"eq": R.equal, "ne": R.not_equal, "lt": R.less, "le": R.less_equal}
for _name, _operator in (_COMPARISONS | {"gt": R.greater, "ge": R.greater_equal}).items():
    translates(_both(_name))(_comparing(_operator))

translates("neg prims.neg")(_promoting(R.negative))
translates("sgn")(_promoting(R.sign))
translates("square")(_promoting(R.square))
translates("max.other")(_promoting(R.maximum))
translates("min.other")(_promoting(R.minimum))
translates("relu")(lambda _, x: R.nn.relu(x))
translates("silu")(lambda _, x: R.nn.silu(x))
translates(_both("mul"))(_promoting(R.multiply))
translates(_both("copysign"))(_promoting(R.copysign))
translates("nextafter")(lambda ctx, *both: R.nextafter(*(ctx.cast(x, ctx.dtype) for x in both)))
translates(_both("fmod"))(_in_own_type(R.mod))
translates(f"{_both('remainder')} remainder.Scalar_Tensor")(_in_own_type(R.floor_mod))


def scaled(ctx: Context, value: Any, factor: Any) -> Expr:
    """`value` times a factor that is most often 1, in the type that `ctx` works in."""
    is_one = isinstance(factor, int | float) and factor == 1
    return ctx.cast(value) if is_one else ctx.cast(value) * ctx.cast(factor)


@translates(_both("add"))
def _add(ctx: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ctx.cast(a) + scaled(ctx, b, alpha)


@translates(_both("sub"))
def _subtract(ctx: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    return ctx.cast(a) - scaled(ctx, b, alpha)


@translates(_both("rsub"))
def _subtract_from(ctx: Context, a: Any, b: Any, alpha: Any = 1) -> Any:
    return _subtract(ctx, b, a, alpha)


@translates(f"{_both('div', 'true_divide')} div.Tensor_mode div.Scalar_mode")
def _divide(ctx: Context, a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return R.floor_divide(ctx.cast(a), ctx.cast(b))
    quotient = R.divide(ctx.cast(a), ctx.cast(b))
    return R.trunc(ctx.cast(quotient, ctx.dtype)) if rounding_mode == "trunc" else quotient


@translates("floor_divide floor_divide.Scalar")
def _floor_divide(ctx: Context, a: Any, b: Any) -> Any:
    return _divide(ctx, a, b, "floor")


@translates("reciprocal prims.reciprocal")
def _reciprocal(ctx: Context, x: Any) -> Any:
    return _divide(ctx, 1, x)


# PyTorch computes these powers with no `pow`, which differs at -0 and at -inf, and is much slower.
_POWERS: dict[float, Callable[[Expr], Expr]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: R.sqrt,
    -0.5: R.rsqrt,
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


@translates("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar prims.pow")
def _power(ctx: Context, base: Any, exponent: Any) -> Any:
    is_number = isinstance(exponent, int | float)
    if is_number and exponent in _POWERS and (ctx.dtype.is_float or exponent > 0):
        return _POWERS[exponent](ctx.cast(base))
    if ctx.dtype.is_bool:
        return ctx.cast(base) | ~ctx.cast(exponent)
    power = R.power if ctx.dtype.is_float else R.integer_power
    return power(ctx.cast(base), ctx.cast(exponent))


@translates("clamp clamp.Tensor clamp_min clamp_min.Tensor hardtanh")
def _clamp(ctx: Context, x: Any, low: Any = None, high: Any = None) -> Any:
    raised = ctx.cast(x) if low is None else R.maximum(ctx.cast(x), ctx.cast(low))
    return raised if high is None else R.minimum(raised, ctx.cast(high))


translates("clamp_max clamp_max.Tensor")(lambda ctx, x, high: _clamp(ctx, x, None, high))
translates("relu6")(lambda ctx, x: _clamp(ctx, x, 0, 6))
translates("hardsigmoid")(lambda ctx, x: _clamp(ctx, ctx.cast(x) + 3, 0, 6) / 6)
translates("hardswish")(lambda ctx, x: ctx.cast(x) * _clamp(ctx, ctx.cast(x) + 3, 0, 6) / 6)


@translates("where.self where.ScalarSelf where.ScalarOther where.Scalar prims.where")
def _where(ctx: Context, condition: Expr, a: Any, b: Any) -> Any:
    return R.where(ctx.cast(condition, "bool"), ctx.cast(a, ctx.dtype), ctx.cast(b, ctx.dtype))


@translates(_both("masked_fill"))
def _masked_fill(ctx: Context, x: Expr, mask: Expr, value: Any) -> Any:
    return _where(ctx, mask, value, x)


@translates("gelu")
def _gelu(ctx: Context, x: Expr, approximate: str) -> Any:
    return (R.nn.gelu_tanh if approximate == "tanh" else R.nn.gelu)(x)


@translates("leaky_relu")
def _leaky_relu(ctx: Context, x: Expr, slope: Any) -> Any:
    if isinstance(slope, int | float):
        return R.nn.leakyrelu(x, float(slope))
    return _where(ctx, x > 0, x, scaled(ctx, x, slope))


@translates("elu")
def _elu(ctx: Context, x: Expr, alpha: Any, scale: Any, input_scale: Any) -> Any:
    below = scaled(ctx, R.expm1(scaled(ctx, x, input_scale)), alpha)
    return scaled(ctx, R.where(x > 0, ctx.cast(x), below), scale)


@translates("erfc prims.erfc")
def _erfc(ctx: Context, x: Expr) -> Any:
    return 1 - R.erf(ctx.cast(x, "float64"))  # The difference cancels most of the digits.


def _ignoring_nan(choose: Callable[..., Expr]) -> Callable[..., Expr]:
    return _promoting(lambda a, b: R.where(R.isnan(a), b, R.where(R.isnan(b), a, choose(a, b))))


translates("fmax prims.fmax")(_ignoring_nan(R.maximum))
translates("fmin prims.fmin")(_ignoring_nan(R.minimum))


@translates("signbit prims.signbit")
def _signbit(ctx: Context, x: Expr) -> Any:
    signed = ctx.cast(x, "float32")
    return R.copysign(R.ones_like(signed), signed) < 0


@translates("nan_to_num")
def _nan_to_num(ctx: Context, x: Expr, nan: Any, above: Any, below: Any) -> Any:
    if not ctx.dtype.is_float:
        return x
    most = ctx.dtype.greatest_finite
    y = _where(ctx, R.isnan(x), 0 if nan is None else nan, x)
    y = _where(ctx, R.equal(x, math.inf), most if above is None else above, y)
    return _where(ctx, R.equal(x, -math.inf), -most if below is None else below, y)
