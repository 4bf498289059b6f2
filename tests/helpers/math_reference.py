"""Runs a floating-point function over an array, and measures it against the true values."""

import ctypes
import math
from functools import cache

import mpmath
import numpy as np

from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.math.functions import math_function
from tenloom.ir.numerics.functions import FLOAT_BINARY
from tenloom.runtime.support.jit import load_object, procedure
from tenloom.target import Target

_SAME_NAME = ["exp", "expm1", "log", "log10", "log1p", "sin", "cos", "tan", "asin", "acos", "atan"]
_SAME_NAME += ["atan2", "hypot", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"]
# In float64, these are as good as exact for a float32 result.
NUMPY = {name: getattr(np, name) for name in [*_SAME_NAME, "exp2", "log2", "pow"]} | {
    "exp10": lambda x: np.power(10, x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}
_MPMATH = {name: getattr(mpmath, name) for name in [*_SAME_NAME, "sigmoid", "erf"]} | {
    "exp2": lambda x: mpmath.power(2, x),
    "exp10": lambda x: mpmath.power(10, x),
    "log2": lambda x: mpmath.log(x, 2),
    "pow": mpmath.power,
}
# Past 2000 these do not change in float64, and mpmath gets slow.
_SETTLED = {"exp", "exp2", "exp10", "expm1", "sigmoid", "sinh", "cosh", "tanh", "erf"}

_LOOP = """
define void @run(ptr %xs, ptr %ys, ptr %results, i64 %count) {{
entry:
  br label %loop
loop:
  %i = phi i64 [0, %entry], [%next, %loop]
  %x.at = getelementptr {element}, ptr %xs, i64 %i
  %y.at = getelementptr {element}, ptr %ys, i64 %i
  %result.at = getelementptr {element}, ptr %results, i64 %i
  %x = load {vector}, ptr %x.at, align 1
  %y = load {vector}, ptr %y.at, align 1
  %result = call {vector} @{symbol}({arguments})
  store {vector} %result, ptr %result.at, align 1
  %next = add i64 %i, {lanes}
  %more = icmp slt i64 %next, %count
  br i1 %more, label %loop, label %done
done:
  ret void
}}
"""


def loop_ir(name, dtype, lanes, target):
    """A module whose function `run` applies `name` to arrays, `lanes` elements at a time."""
    element = {"float32": "float", "float64": "double"}[dtype]
    vector = element if lanes == 1 else f"<{lanes} x {element}>"
    function = math_function(name, element, lanes, target)
    operands = ("%x", "%y") if name in FLOAT_BINARY | {"fmod"} else ("%x",)
    arguments = ", ".join(f"{vector} {operand}" for operand in operands)
    loop = _LOOP.format(
        element=element, vector=vector, symbol=function.symbol, arguments=arguments, lanes=lanes
    )
    return "\n".join([*function.definitions, loop])


@cache
def compiled(name, dtype, lanes, target):
    """A function of contiguous arrays, whose length `lanes` divides."""
    machine = Target() if target.is_gpu else target  # A GPU's math is plain IR, so it runs here.
    code = compile_ir(loop_ir(name, dtype, lanes, target), machine).object_code
    library = load_object(code, ["run"], {})
    run = procedure(library["run"], *[ctypes.c_void_p] * 3, ctypes.c_int64)

    def apply(x, y=None, out=None):
        y, out = x if y is None else y, np.empty_like(x) if out is None else out
        assert x.dtype == y.dtype == dtype and len(x) == len(y) and len(x) % lanes == 0
        run(x.ctypes.data, y.ctypes.data, out.ctypes.data, len(x))
        return out

    apply.library = library  # The code is unloaded when this is collected.
    return apply


def sample(name, dtype, count):
    """Finite arguments in the domain: of every size, near 1, and up to overflow and underflow."""
    rng, info, quarter = np.random.default_rng(0), np.finfo(dtype), count // 4
    signs = rng.choice([-1, 1], quarter)
    sizes = [
        np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp - 1e-3, quarter)) * signs,
        np.exp2(rng.uniform(-5, 4, quarter)) * signs,
        rng.uniform(-1.5, 1.5, quarter),
        rng.uniform(-1.2, 1.2, quarter) * info.maxexp,
    ]
    x = np.concatenate(sizes).astype(dtype)
    match name:
        case "log" | "log2" | "log10":
            return np.abs(x)
        case "log1p":
            return np.where(x <= -1, -x, x)
        case "acosh":
            return 1 + np.abs(x)
        case "asin" | "acos" | "atanh":
            return np.where(np.abs(x) < 1, x, np.fmod(x, 1))
        case "sin" | "cos" | "tan":  # The hard ones are next to a multiple of pi / 2.
            x[::8] = np.rint(np.exp2(rng.uniform(0, 32, len(x[::8])))) * (np.pi / 2)
    return x


def samples(name, dtype, count):
    """A `sample` for each argument. Powers take every size, and so do their exponents."""
    x, rng = sample(name, dtype, count), np.random.default_rng(1)
    if name not in FLOAT_BINARY:
        return (x,)
    if name != "pow":
        return x, np.concatenate([rng.permutation(part) for part in np.split(x, 4)])
    results = rng.uniform(-1.2, 1.2, count) * np.finfo(dtype).maxexp
    y = np.where(np.arange(count) % 2, results / np.log2(np.abs(x)), rng.uniform(-4, 4, count))
    return x, np.where(x < 0, np.rint(y), y).astype(dtype)


def _exact(name, *args):
    within = [x.clip(-2000, 2000) if name in _SETTLED else x for x in args]
    return np.array([_MPMATH[name](*map(mpmath.mpf, each)) for each in zip(*within, strict=True)])


class Truth:
    """A function's true values, each as the nearest float and an offset from it in ULPs."""

    @np.errstate(all="ignore")
    @mpmath.workprec(100)
    def __init__(self, name, x, *others, references=NUMPY):
        wide = [each.astype("float64") for each in (x, *others)]
        exact = references[name](*wide) if x.dtype == "float32" else _exact(name, *wide)
        self.nearest = exact.astype(x.dtype)
        # A true value just short of a power of two has the smaller ULP of the floats below it.
        size = np.abs(self.nearest)
        self.ulp = np.spacing(np.where(np.abs(exact) < size, np.nextafter(size, 0), size))
        self.offset = ((exact - self.nearest) / self.ulp).astype("float64")

    def errors(self, results):
        """In ULPs. An infinity or a NaN is either right or infinitely wrong."""
        with np.errstate(all="ignore"):
            errors = np.abs((results - self.nearest) / self.ulp - self.offset)
        same = (results == self.nearest) | (np.isnan(results) & np.isnan(self.nearest))
        return np.where(np.isfinite(errors), errors, np.where(same, 0, np.inf))
