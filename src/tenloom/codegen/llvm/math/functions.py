"""Floating-point functions as LLVM IR, for scalars and vectors. docs/math.md gives their errors."""

from dataclasses import dataclass
from functools import cache

from tenloom.codegen.llvm.math import approximations
from tenloom.codegen.llvm.math import gpu as gpu_math
from tenloom.codegen.llvm.math.float_code import FloatCode
from tenloom.ir.numerics.functions import FLOAT_BINARY
from tenloom.target import Target

_APPROXIMATIONS = {
    "exp": approximations.exp,
    "exp2": approximations.exp2,
    "log": approximations.log,
    "log2": approximations.log2,
    "tanh": approximations.tanh,
    "sigmoid": approximations.sigmoid,
    "erf": approximations.erf,
}


@dataclass(frozen=True, slots=True)
class MathFunction:
    """A function called as `T @symbol(T[, T])`, and the top-level IR that its module needs.

    Two functions may share a definition. Its text is then the same, and a module takes it once.
    """

    symbol: str
    definitions: tuple[str, ...]


def math_function(name: str, element: str, lanes: int, target: Target) -> MathFunction:
    """The function `name` on `lanes` values of `element`, which is "float" or "double"."""
    fused = has_fma(target)
    return _define(name, element, lanes, fused, target.has_feature("avx512f"), target.is_gpu)


def has_fma(target: Target) -> bool:
    return target.architecture == "aarch64" or target.has_feature("fma") or target.is_gpu


@cache
def _define(
    name: str, element: str, lanes: int, fused: bool, avx512: bool, on_gpu: bool
) -> MathFunction:
    code = FloatCode(element, lanes, fused, avx512)
    arguments = ("%x", "%y") if name in FLOAT_BINARY or name == "fmod" else ("%x",)
    result = _emit(code, name, on_gpu, *arguments)
    symbol = f"tenloom.{name}.{code.suffix}"
    return MathFunction(symbol, code.finish(symbol, arguments, result))


def _emit(code: FloatCode, name: str, on_gpu: bool, *arguments: str) -> str:
    library = gpu_math.call if on_gpu else FloatCode.libm
    match name:
        case _ if name in _APPROXIMATIONS:
            return _APPROXIMATIONS[name](code, *arguments)
        case "sqrt" | "floor" | "ceil" | "trunc" | "nearbyint" | "copysign":
            return code.intrinsic(name, *arguments)
        case "rsqrt":
            return code.div(1.0, code.intrinsic("sqrt", *arguments))
        case "round":
            # Without SSE4.1 this becomes a call, and not every libm has `roundeven`.
            return code.intrinsic("nearbyint", *arguments)
        case "fmod" if not on_gpu:
            return code.arithmetic("frem", *arguments)
        case "exp10" if not on_gpu:
            # Not every libm has `exp10`.
            return code.libm("pow", 10.0, *arguments)
        case "pow":
            # A constant exponent of 2 leaves only the product.
            x, y = arguments
            is_square = code.compare("oeq", y, 2.0)
            return code.select(is_square, code.mul(x, x), library(code, name, x, y))
        case _:
            return library(code, name, *arguments)
