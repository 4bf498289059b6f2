"""Floating-point functions as LLVM IR, for scalars and vectors. docs/math.md gives their errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from tenloom.codegen.llvm.math import exact, exponentials, logarithms, trigonometry
from tenloom.codegen.llvm.math.float_code import FloatCode
from tenloom.ir.numerics.functions import FLOAT_BINARY
from tenloom.target import Target

# Each is one sequence of correctly rounded operations, so every lane count gives the same bits.
_WRITTEN_OUT: dict[str, Callable[..., str]] = {
    name: getattr(module, name)
    for module, names in (
        (exponentials, "exp exp2 exp10 expm1 sigmoid sinh cosh tanh erf"),
        (logarithms, "log log2 log10 log1p asinh acosh atanh"),
        (trigonometry, "sin cos tan asin acos atan atan2 hypot"),
    )
    for name in names.split()
} | {"pow": logarithms.power, "nextafter": exact.nextafter, "fmod": exact.fmod}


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
    code = FloatCode(element, lanes, fused, avx512, on_gpu)
    arguments = ("%x", "%y") if name in FLOAT_BINARY or name == "fmod" else ("%x",)
    result = _emit(code, name, *arguments)
    symbol = f"tenloom.{name}.{code.suffix}"
    return MathFunction(symbol, code.finish(symbol, arguments, result))


def _emit(code: FloatCode, name: str, *arguments: str) -> str:
    match name:
        case "sqrt" | "floor" | "ceil" | "trunc" | "nearbyint" | "copysign":
            return code.intrinsic(name, *arguments)
        case "rsqrt":
            return code.div(1.0, code.intrinsic("sqrt", *arguments))
        case "round":
            # Without SSE4.1 this becomes a call, and not every libm has `roundeven`.
            return code.intrinsic("nearbyint", *arguments)
        case _:
            return _WRITTEN_OUT[name](code, *arguments)
