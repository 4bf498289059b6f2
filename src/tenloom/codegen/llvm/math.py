"""Floating-point functions as LLVM IR, for scalars and vectors. docs/math.md gives their errors."""

from dataclasses import dataclass
from functools import cache

from tenloom.codegen.llvm.float_code import FloatCode
from tenloom.ir.functions import FLOAT_BINARY
from tenloom.target import Target

# LLVM has no intrinsic for these.
_LIBM_ONLY = frozenset({"expm1", "log1p", "erf", "asinh", "acosh", "atanh", "hypot", "nextafter"})


@dataclass(frozen=True, slots=True)
class MathFunction:
    """A function called as `T @symbol(T[, T])`, and the top-level IR that its module needs.

    Two functions may share a definition. Its text is then the same, and a module takes it once.
    """

    symbol: str
    definitions: tuple[str, ...]


def math_function(name: str, element: str, lanes: int, target: Target) -> MathFunction:
    """The function `name` on `lanes` values of `element`, which is "float" or "double"."""
    return _define(name, element, lanes, target.has_feature("fma"))


@cache
def _define(name: str, element: str, lanes: int, fused: bool) -> MathFunction:
    code = FloatCode(element, lanes, fused)
    arguments = ("%x", "%y") if name in FLOAT_BINARY or name == "fmod" else ("%x",)
    result = _emit(code, name, *arguments)
    symbol = f"tenloom.{name}.{code.suffix}"
    return MathFunction(symbol, code.finish(symbol, arguments, result))


def _emit(code: FloatCode, name: str, *arguments: str) -> str:
    match name:
        case "sigmoid":
            decay = code.intrinsic("exp", code.sub(-0.0, *arguments))
            return code.div(1.0, code.add(1.0, decay))
        case "rsqrt":
            return code.div(1.0, code.intrinsic("sqrt", *arguments))
        case "round":
            # Without SSE4.1 this becomes a call, and not every libm has `roundeven`.
            return code.intrinsic("nearbyint", *arguments)
        case "exp10":
            # Not every libm has `exp10`.
            return code.intrinsic("pow", 10.0, *arguments)
        case "fmod":
            return code.arithmetic("frem", *arguments)
        case _ if name in _LIBM_ONLY:
            return code.libm(name, *arguments)
        case _:
            return code.intrinsic(name, *arguments)
