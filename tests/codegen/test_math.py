import re
import shutil
import subprocess
from functools import cache

import numpy as np
import pytest
from helpers.math_reference import NUMPY, Truth, compiled, loop_ir, sample, samples

from tenloom.codegen.llvm import compile_ir
from tenloom.codegen.llvm.math.functions import math_function
from tenloom.ir.numerics.functions import FLOAT_BINARY, FLOAT_UNARY
from tenloom.target import Target

HOST = Target()
# On x86-64 the baseline has neither FMA nor an instruction that rounds to a whole number.
BASELINE = Target(f"llvm -mtriple={HOST.triple}")
NARROW = Target("llvm -mattr=-avx512f") if HOST.has_feature("avx512f") else HOST
GPU = Target("nvptx")
ARM = Target("llvm -mtriple=aarch64-linux-gnu")

# The figures of docs/math.md, rounded up.
ULPS = {"exp": 1.1, "exp2": 1.1, "log": 1.0, "log2": 1.5, "tanh": 2.7, "sigmoid": 2.5, "erf": 2.1}
ULPS |= {"exp10": 0.9, "expm1": 1.9, "log10": 1.1, "log1p": 1.0, "pow": 1.4, "hypot": 1.2}
ULPS |= {"sin": 0.9, "cos": 0.9, "tan": 1.0, "asin": 2.5, "acos": 1.3, "atan": 1.6, "atan2": 1.6}
ULPS |= {"sinh": 1.8, "cosh": 1.5, "asinh": 1.8, "acosh": 2.1, "atanh": 2.1}
EXACT = sorted((FLOAT_UNARY | FLOAT_BINARY | {"fmod"}) - set(ULPS))
SPELLED_OUT = {"rsqrt": lambda x: 1 / np.sqrt(x), "nearbyint": np.rint}
BRANCHING = {"sin", "cos", "tan", "pow"}

inline = pytest.mark.parametrize("name", ULPS)
dtypes = pytest.mark.parametrize("dtype", ["float32", "float64"])
targets = pytest.mark.parametrize("target", [HOST, BASELINE], ids=["host", "baseline"])


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, info.max, np.inf]
    return np.array([*sizes, np.nan, *np.negative(sizes), -np.nan], dtype)


def mixed(dtype):
    """Edges and ordinary arguments, in a number that 3, 8 and 32 divide."""
    return np.resize(np.concatenate([edges(dtype), sample("exp", dtype, 4000)]), 96 * 42)


def mixed_arguments(name, dtype):
    """`mixed`, or for a function of two, every pair of edges and then shuffled pairs."""
    if name not in FLOAT_BINARY | {"fmod"}:
        return (mixed(dtype),)
    sides = np.append(edges(dtype), np.array([3, -3, 5, -5], dtype))
    rests = mixed(dtype), np.random.default_rng(0).permutation(mixed(dtype))
    grids = np.meshgrid(sides, sides)
    return [np.concatenate([a.ravel(), b]) for a, b in zip(grids, rests, strict=True)]


@cache
def arguments_and_truth(name, dtype):
    args = samples(name, dtype, 200_000 if dtype == "float32" else 4000)
    return args, Truth(name, *args)


def assert_same_bits(actual, expected):
    """Which NaN an operation gives is left to the hardware and to LLVM."""
    actual, expected = (np.where(np.isnan(v), np.nan, v) for v in (actual, expected))
    np.testing.assert_array_equal(actual, expected, strict=True)
    np.testing.assert_array_equal(np.signbit(actual), np.signbit(expected))


@inline
@dtypes
@targets
@pytest.mark.slow
def test_error_is_within_the_documented_bound(name, dtype, target):
    args, truth = arguments_and_truth(name, dtype)
    errors = truth.errors(compiled(name, dtype, 8, target)(*args))
    assert errors.max() <= ULPS[name], [x[errors.argmax()] for x in args]


@dtypes
def test_the_measure_counts_steps_from_the_true_value(dtype):
    truth = Truth("exp2", np.array([3, 3, 3, 0.5, 5000, 5000], dtype))
    eight, info = np.array(8, dtype), np.finfo(dtype)
    results = [8, 8 + 3 * np.spacing(eight), np.nan, np.sqrt(2), np.inf, info.max]
    rounding = {"float32": 0.203, "float64": 0.435}[dtype]
    expected = [0, 3, np.inf, rounding, 0, np.inf]
    np.testing.assert_allclose(truth.errors(np.array(results, dtype)), expected, atol=1e-3)


@inline
@dtypes
@targets
def test_zeros_infinities_and_nans_come_out_as_in_numpy(name, dtype, target):
    args = mixed_arguments(name, dtype)
    with np.errstate(all="ignore"):
        expected = NUMPY[name](*(x.astype("float64") for x in args)).astype(dtype)
        if name == "pow":  # NumPy takes a shortcut that loses these, and C does not.
            expected[(args[0] == -np.inf) & (args[1] == 0.5)] = np.inf
    actual, x = compiled(name, dtype, 8, target)(*args), args[0]
    special = (x == 0) | ~np.isfinite(x) | ~np.isfinite(expected)
    special |= (expected == 0) & ((name != "sigmoid") | (x < -1e30))
    special |= (np.abs(x) > 1e30) & (np.abs(expected) == 1) & (name not in ("sin", "cos"))
    assert_same_bits(actual[special], expected[special])
    special |= expected == 0  # The plain formula of sigmoid gets there too soon.
    np.testing.assert_array_max_ulp(actual[~special], expected[~special], 3)


@pytest.mark.parametrize("name", ["exp", "exp2", "sigmoid"])
@dtypes
@targets
def test_overflow_and_underflow_begin_at_the_right_argument(name, dtype, target):
    info = np.finfo(dtype)
    exponents = np.array([info.maxexp, info.minexp, info.minexp - info.nmant - 1])
    limits = (exponents * (1 if name == "exp2" else np.log(2))).astype(dtype)[:, None]
    x = (limits + np.spacing(limits) * np.arange(-32, 32, dtype=dtype)).ravel()
    truth, actual = Truth(name, x), compiled(name, dtype, 8, target)(x)
    assert truth.errors(actual).max() <= ULPS[name]
    np.testing.assert_array_equal(actual == 0, truth.nearest == 0)


@dtypes
@targets
def test_powers_of_two_are_exact(dtype, target):
    info = np.finfo(dtype)
    n = np.resize(np.arange(info.minexp - info.nmant, info.maxexp), 2104)
    powers = np.ldexp(np.ones(len(n), dtype), n)
    assert_same_bits(compiled("exp2", dtype, 8, target)(n.astype(dtype)), powers)
    assert_same_bits(compiled("log2", dtype, 8, target)(powers), n.astype(dtype))


@dtypes
@targets
def test_whole_powers_that_a_float_holds_are_exact(dtype, target):
    digits = np.finfo(dtype).nmant
    pairs = [(a, b) for a in range(-300, 300) for b in range(54) if abs(a) ** b < 2**digits]
    x, y, powers = (
        np.resize(np.array(v, dtype), 4096)
        for v in zip(*((a, b, a**b) for a, b in pairs), strict=True)
    )
    np.testing.assert_array_equal(compiled("pow", dtype, 8, target)(x, y), powers)
    n = np.resize(np.arange(11 if dtype == "float32" else 23), 24)
    tens = np.array([10 ** int(each) for each in n], dtype)
    assert_same_bits(compiled("exp10", dtype, 8, target)(n.astype(dtype)), tens)
    assert_same_bits(compiled("log10", dtype, 8, target)(tens), n.astype(dtype))


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@dtypes
@targets
def test_the_angles_nearest_to_a_right_angle_keep_their_digits(name, dtype, target):
    # Of all floats, the first is the nearest to a multiple of pi / 2.
    hardest = {"float32": 16367173 * 2.0**72, "float64": 6381956970095103 * 2.0**797}[dtype]
    x = np.array([hardest, 1e22, np.finfo(dtype).max, *np.arange(1, 1022) * np.pi / 2], dtype)
    assert Truth(name, x).errors(compiled(name, dtype, 8, target)(x)).max() <= ULPS[name]


@pytest.mark.parametrize("name", ["tanh", "sigmoid", "erf"])
@dtypes
@targets
def test_saturating_functions_reach_one_and_never_pass_it(name, dtype, target):
    results = compiled(name, dtype, 8, target)(np.linspace(0, 50, 400_000, dtype=dtype))
    assert results.max() == results[-1] == 1


@inline
@dtypes
@targets
@pytest.mark.slow
def test_every_lane_count_gives_the_same_bits(name, dtype, target):
    args = mixed_arguments(name, dtype)
    scalar = compiled(name, dtype, 1, target)(*args)
    for lanes in (3, 8, 32):
        assert_same_bits(compiled(name, dtype, lanes, target)(*args), scalar)


@pytest.mark.parametrize("name", EXACT)
@dtypes
def test_other_functions_match_numpy_at_any_lane_count(name, dtype):
    args = mixed_arguments(name, dtype)
    with np.errstate(all="ignore"):
        expected = (SPELLED_OUT.get(name) or getattr(np, name))(*args)
    for lanes, target in (1, HOST), (16, HOST), (3, BASELINE), (1, GPU):
        assert_same_bits(compiled(name, dtype, lanes, target)(*args), expected)


@pytest.mark.skipif(not HOST.has_feature("fma"), reason="needs FMA")
@inline
@dtypes
def test_a_gpu_gives_the_same_bits_as_x86_with_fma(name, dtype):
    args = mixed_arguments(name, dtype)
    assert_same_bits(*(compiled(name, dtype, 1, target)(*args) for target in (GPU, NARROW)))


def called_with(name, arguments):
    """The optimized IR of a float32 function that calls `name` on the given text."""
    function = math_function(name, "float", 1, HOST)
    caller = f"""define float @caller(float %x) {{
      %result = call float @{function.symbol}({arguments})
      ret float %result
    }}"""
    return compile_ir("\n".join([*function.definitions, caller]), HOST).optimized_ir


@pytest.mark.parametrize("exponent", ["0.5", "2.0", "3.0"])
def test_a_square_a_cube_and_a_root_need_no_logarithm(exponent):
    assert "fdiv" in called_with("pow", "float %x, float 2.5")
    assert "fdiv" not in called_with("pow", f"float %x, float {exponent}")


@inline
@dtypes
@pytest.mark.parametrize(
    ("spec", "jump", "fused"),
    [
        ("llvm -mtriple=x86_64-linux-gnu -mcpu=haswell", r"call\w*|j\w+", r"vfmadd\w+p[sd]"),
        ("llvm -mtriple=aarch64-linux-gnu", r"bl?|b\.\w+|[ct]bn?z", r"fmla\s+v"),
    ],
    ids=["avx2", "neon"],
)
def test_vector_code_is_fused_and_needs_no_c_library(name, dtype, spec, jump, fused):
    target = Target(spec)
    assembly = compile_ir(loop_ir(name, dtype, 8, target), target).assembly
    assert re.search(fused, assembly)
    jumps = re.findall(rf"^\t({jump})\t(\S+)", assembly, re.MULTILINE)
    assert len(jumps) == 1 or name in BRANCHING  # The loop has one of its own.
    assert not any(goal.startswith(name) for _, goal in jumps)


ARM_MAIN = """
#include <stdio.h>
void run(void *, void *, void *, long);
static char x[1 << 16], results[1 << 16];
int main(void) {
  long bytes = fread(x, 1, sizeof x, stdin);
  run(x, x, results, bytes / ITEMSIZE);
  fwrite(results, 1, bytes, stdout);
}
"""


@pytest.mark.skipif(
    not (
        HOST.has_feature("fma")
        and all(map(shutil.which, ["qemu-aarch64", "aarch64-linux-gnu-gcc"]))
    ),
    reason="needs FMA, QEMU and a cross compiler",
)
@inline
@dtypes
@pytest.mark.slow
def test_aarch64_gives_the_same_bits_as_x86_with_fma(name, dtype, tmp_path):
    x = mixed(dtype)
    (tmp_path / "run.o").write_bytes(compile_ir(loop_ir(name, dtype, 8, ARM), ARM).object_code)
    (tmp_path / "main.c").write_text(ARM_MAIN)
    link = ["aarch64-linux-gnu-gcc", "-static", f"-DITEMSIZE={x.itemsize}", "main.c", "run.o"]
    subprocess.run(link, cwd=tmp_path, check=True)
    output = subprocess.check_output(["qemu-aarch64", tmp_path / "a.out"], input=x.tobytes())
    assert_same_bits(np.frombuffer(output, dtype), compiled(name, dtype, 8, NARROW)(x))
