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

# In float64, these are as good as exact for a float32 result.
NUMPY = {
    "exp": np.exp,
    "exp2": np.exp2,
    "log": np.log,
    "log2": np.log2,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[float]),
}
_MPMATH = {
    "exp": mpmath.exp,
    "exp2": lambda x: mpmath.power(2, x),
    "log": mpmath.log,
    "log2": lambda x: mpmath.log(x, 2),
    "tanh": mpmath.tanh,
    "sigmoid": mpmath.sigmoid,
    "erf": mpmath.erf,
}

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
    return np.abs(x) if name.startswith("log") else x


def _exact(name, x):
    # Past 2000 nothing but a logarithm changes in float64, and mpmath gets slow.
    within = x if name.startswith("log") else x.clip(-2000, 2000)
    return np.array([_MPMATH[name](mpmath.mpf(value)) for value in within])


class Truth:
    """A function's true values, each as the nearest float and an offset from it in ULPs."""

    @np.errstate(all="ignore")
    @mpmath.workprec(100)
    def __init__(self, name, x, references=NUMPY):
        exact = references[name](x.astype("float64")) if x.dtype == "float32" else _exact(name, x)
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
