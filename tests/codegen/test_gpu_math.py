import numpy as np
import pytest
from helpers.math_reference import compiled, sample

from tenloom.codegen.llvm.math.functions import math_function
from tenloom.errors import TargetError
from tenloom.ir.numerics.functions import FLOAT_BINARY
from tenloom.target import Target

GPU = Target("nvptx")
# The figures of docs/math.md.
FLOAT32_ONLY = dict.fromkeys(["pow", "exp10", "sin", "cos", "tan"], 1)
ULPS = {"fmod": 0, "nextafter": 0} | dict.fromkeys(["expm1", "log1p", "log10", "hypot"], 2)
ULPS |= dict.fromkeys(["sinh", "cosh", "asinh", "acosh", "atanh"], 3)
ULPS |= dict.fromkeys(["asin", "acos", "atan", "atan2"], 4)
CASES = [(name, "float32") for name in ULPS | FLOAT32_ONLY] + [(name, "float64") for name in ULPS]


def arguments(name, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, info.max, np.inf]
    edges = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    x = np.concatenate([sample("exp", dtype, 40_000), np.arange(1, 2000, dtype=dtype) * np.pi / 2])
    if name not in FLOAT_BINARY | {"fmod"}:
        return [np.concatenate([edges, x])]
    pairs = zip(
        np.meshgrid(edges, edges), (x, np.random.default_rng(0).permutation(x)), strict=True
    )
    return [np.concatenate([grid.ravel(), rest]) for grid, rest in pairs]


@np.errstate(all="ignore")
def steps_from_numpy(name, dtype):
    """How many floats apart the two results are, once their NaNs and signs are seen to agree."""
    args = arguments(name, dtype)
    reference = (lambda x: np.power(10, x)) if name == "exp10" else getattr(np, name)
    wide = dtype if name == "nextafter" else np.longdouble
    expected = reference(*(x.astype(wide) for x in args)).astype(dtype)
    actual = compiled(name, dtype, 1, GPU)(*args)
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    a, b = (x[~np.isnan(expected)].view(f"i{x.itemsize}") for x in (actual, expected))
    np.testing.assert_array_equal(a < 0, b < 0)
    return np.abs(a - b)


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_the_stand_ins_for_the_c_library_are_within_their_bounds(name, dtype):
    assert steps_from_numpy(name, dtype).max() <= (ULPS | FLOAT32_ONLY)[name]


@pytest.mark.parametrize("name", FLOAT32_ONLY)
def test_a_function_that_float64_lacks_is_named(name):
    with pytest.raises(TargetError, match=f"no '{name}' for float64"):
        math_function(name, "double", 1, GPU)
