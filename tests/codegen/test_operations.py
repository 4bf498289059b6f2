"""Every operation and conversion, on scalars and vectors, against NumPy or exact arithmetic."""

import math
import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from helpers.llvm_machines import (
    ARM,
    AVX2,
    AVX512,
    MACHINES,
    X86,
    buffer,
    compiled,
    function,
    index,
    run,
)

from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.stmt import For, Store

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
LANES = 6

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def elementwise(formulas, dtypes, size):
    """A function that stores each formula of the inputs twice: by scalars, then by vectors."""
    inputs = [buffer("x", dtype, size) for dtype in dtypes]
    outputs, loops = [], []
    for lanes in (1, LANES):
        i = e.Var("i")
        at = (e.Ramp(i * lanes, e.ONE, lanes),)
        for formula in formulas.values():
            value = formula(*(e.Load(x, at) for x in inputs))
            outputs.append(buffer("y", value.dtype.element, size))
            loops.append(Store(outputs[-1], at, value))
        stores, loops = loops[-len(formulas) :], loops[: -len(formulas)]
        loops.append(For(i, e.ZERO, index(size // lanes), tuple(stores)))
    return function(inputs + outputs, *loops)


def check(machine, cases, *arrays):
    """`cases` has a formula and its expected values by name."""
    size = len(arrays[0]) + -len(arrays[0]) % LANES
    formulas = {name: formula for name, (formula, _) in cases.items()}
    kernel = elementwise(formulas, [x.dtype for x in arrays], size)
    results = [np.zeros(size, y.dtype.numpy) for y in kernel.params[len(arrays) :]]
    run(kernel, *(np.resize(x, size) for x in arrays), *results, on=machine)
    for result, (name, (_, expected)) in zip(results, [*cases.items()] * 2, strict=True):
        actual, wanted = result[: len(expected)], np.ma.getdata(expected)
        assert actual.dtype == wanted.dtype, name
        bits = f"u{actual.itemsize}"
        same = (actual.view(bits) == wanted.view(bits)) | ((actual != actual) & (wanted != wanted))
        wrong = np.flatnonzero(~same & ~np.ma.getmaskarray(expected))[:3]
        assert not len(wrong), (name, [x[wrong] for x in arrays], actual[wrong], wanted[wrong])


def edges(dtype):
    kind = as_dtype(dtype)
    if kind.is_bool:
        return np.array([False, True])
    if kind.is_float:
        info = ml_dtypes.finfo(kind.numpy)
        limits = [float(x) for x in (info.max, info.tiny, info.smallest_subnormal, 1 + info.eps)]
        sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 100.7, 255, 3e4, 3e9, math.inf, *limits]
        return np.array([*sizes, *(-float(x) for x in sizes), math.nan]).astype(kind.numpy)
    least, greatest = kind.limits
    numbers = [0, 1, 2, 3, 7, 100, kind.bits - 1, kind.bits, greatest // 3, greatest - 1, greatest]
    return np.array([*numbers, least, *(kind.wrap(-x) for x in numbers)], kind.numpy)


def pairs(dtype):
    return [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]


def call(name):
    return lambda *args: ops.call(name, *args)


def comparisons(a, b):
    return {
        "==": (e.EQ, a == b),
        "!=": (e.NE, a != b),
        "<": (e.LT, a < b),
        "<=": (e.LE, a <= b),
        "select": (lambda x, y: e.Select(e.LT(x, y), y, x), np.where(a < b, b, a)),
    }


def divisions(a, b):
    rest = np.fmod(a, b)
    return {e.Div: (a - rest) // b, e.Mod: rest, e.FloorDiv: a // b, e.FloorMod: a % b}


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_operations_wrap_and_never_trap(dtype, machine):
    a, b = pairs(dtype)
    bits = as_dtype(dtype).bits
    patterns = [int(x) % 2**bits for x in a]
    cases = comparisons(a, b) | {
        "+": (e.Add, a + b),
        "-": (e.Sub, a - b),
        "*": (e.Mul, a * b),
        "overflow": (lambda x, y: e.LT(x, e.Add(x, ops.const(1, x.dtype))), a < a + 1),
        "min": (e.Min, np.minimum(a, b)),
        "max": (e.Max, np.maximum(a, b)),
        "&": (e.BitAnd, a & b),
        "|": (e.BitOr, a | b),
        "^": (e.BitXor, a ^ b),
        "<<": (e.ShiftLeft, a << b),
        ">>": (e.ShiftRight, a >> b),
        "abs": (lambda x, y: ops.absolute(x), abs(a)),
        "popcount": (
            lambda x, y: ops.call("popcount", x),
            np.array([x.bit_count() for x in patterns], dtype),
        ),
        "clz": (
            lambda x, y: ops.call("clz", x),
            np.array([bits - x.bit_length() for x in patterns], dtype),
        ),
    }
    cases |= {node.symbol: (node, expected) for node, expected in divisions(a, b).items()}
    for divisor in {0, 7, 8, as_dtype(dtype).wrap(-1)}:
        for node, expected in divisions(a, np.full_like(a, divisor)).items():
            formula = lambda x, y, node=node, d=divisor: node(x, ops.const(d, x.dtype))  # noqa: E731
            cases[f"{node.symbol} {divisor}"] = formula, expected
    check(machine, cases, a, b)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", FLOATS)
def test_float_operations_round_as_numpy_does(dtype, machine):
    a, b = pairs(dtype)
    cases = comparisons(a, b) | {
        "+": (e.Add, a + b),
        "-": (e.Sub, a - b),
        "*": (e.Mul, a * b),
        "/": (e.Div, a / b),
        "fmod": (e.Mod, np.fmod(a, b)),
        "twice": (lambda x, y: e.Div(e.Sub(e.Add(x, y), y), y), (a + b - b) / b),
        "abs": (lambda x, y: ops.absolute(x), abs(a)),
        "sqrt": (lambda x, y: ops.call("sqrt", x), np.sqrt(a)),
        "floor": (lambda x, y: ops.call("floor", x), np.floor(a)),
        "copysign": (call("copysign"), np.copysign(a, b)),
        "nextafter": (call("nextafter"), np.where(a == b, b, np.nextafter(a, b))),
    }
    if as_dtype(dtype).bits == 16:
        cases["unfused"] = lambda x, y: e.Sub(e.Mul(x, y), x), a * b - a
    for node, reference in ((e.Min, np.minimum), (e.Max, np.maximum)):
        # Which of two zeros wins is not specified.
        cases[node.symbol] = node, np.ma.array(reference(a, b), mask=(a == 0) & (b == 0))
        for c in (0, 2.5, math.nan):
            expected = np.ma.array(reference(a, np.full_like(a, c)), mask=a == c)
            right = lambda x, y, node=node, c=c: node(x, ops.const(c, x.dtype))  # noqa: E731
            left = lambda x, y, node=node, c=c: node(ops.const(c, x.dtype), x)  # noqa: E731
            cases[f"{node.symbol}(x, {c})"] = right, expected
            cases[f"{node.symbol}({c}, x)"] = left, expected
    check(machine, cases, a, b)


@pytest.mark.parametrize("machine", MACHINES)
def test_bool_operations(machine):
    a, b = pairs("bool")
    logic = {"and": (e.And, a & b), "or": (e.Or, a | b), "not": (lambda x, y: e.Not(x), ~a)}
    check(machine, comparisons(a, b) | logic, a, b)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_join_sums_with_the_right_signs(dtype, machine):
    a, b, c = np.random.default_rng(0).integers(1, 100, (3, 24)).astype(dtype)
    cases = {
        "ab+c": (lambda x, y, z: x * y + z, a * b + c),
        "c+ab": (lambda x, y, z: z + x * y, c + a * b),
        "ab-c": (lambda x, y, z: x * y - z, a * b - c),
        "c-ab": (lambda x, y, z: z - x * y, c - a * b),
        "ab-bc": (lambda x, y, z: x * y - y * z, a * b - b * c),
    }
    check(machine, cases, a, b, c)


def nearest(number, dtype):
    """The 16-bit float nearest to an exact number, ties to even."""
    info = ml_dtypes.finfo(as_dtype(dtype).numpy)
    if number == 0 or not math.isfinite(number):
        return float(number)
    unit = Fraction(2) ** (max(math.frexp(number)[1] - 1, info.minexp) - info.nmant)
    rounded = abs(round(Fraction(number) / unit) * unit)
    return math.copysign(rounded if rounded <= float(info.max) else math.inf, number)


def converted(array, dtype):
    kind = as_dtype(dtype)
    exact = array.astype("float64") if as_dtype(array.dtype).is_float else array
    if kind.is_float and kind.bits == 16:
        return np.array([nearest(x, dtype) for x in exact.tolist()]).astype(kind.numpy)
    if kind.is_integer and exact.dtype.kind == "f":
        fits = [math.isfinite(x) and kind.holds(int(x)) for x in exact.tolist()]
        return np.ma.array(np.where(fits, np.trunc(exact), 0).astype(dtype), mask=~np.array(fits))
    return exact.astype(kind.numpy)


def near_ties(dtype):
    """Values on and beside the points halfway between 16-bit floats."""
    kind = as_dtype(dtype)
    if kind.is_float:
        ties = [
            (1 + odd * 2.0**-bits) * 2.0**p for odd in (1, 3) for bits in (8, 11) for p in (-14, 3)
        ]
        ties += [2.0**-25, 3 * 2.0**-25, 2.0**-134, 3 * 2.0**-134, 65520, 2.0**128 - 2.0**119]
        exact = np.array(ties + [-x for x in ties]).astype(kind.numpy)
        return np.concatenate(
            [exact, np.nextafter(exact, exact * 0), np.nextafter(exact, exact + exact)]
        )
    ties = [
        (2**bits + odd) << p for odd in (1, 3) for bits in (8, 11) for p in (0, 3, 21, 45, 54, 55)
    ]
    numbers = [sign * (tie + step) for tie in ties for step in (-1, 0, 1) for sign in (1, -1)]
    return np.array([x for x in numbers if kind.holds(x)], kind.numpy)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_conversions_round_once(source, machine):
    values = np.concatenate([edges(source), near_ties(source)])
    cases = {
        dtype: (
            lambda x, dtype=dtype: e.Cast(as_dtype(dtype).with_lanes(x.dtype.lanes), x),
            converted(values, dtype),
        )
        for dtype in ["bool", *INTEGERS, *FLOATS]
    }
    check(machine, cases, values)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_widens_and_every_midpoint_narrows(dtype, machine):
    kind = as_dtype(dtype)
    halves = np.arange(2**16).astype("uint16").view(kind.numpy)
    wide = halves.astype("float32")
    midpoints = wide / 2 + np.roll(wide, 1) / 2
    floats = [midpoints, np.nextafter(midpoints, np.inf), np.nextafter(midpoints, -np.inf)]
    cases = {"widen": (lambda *x: ops.astype(x[0], f"float32x{x[0].dtype.lanes}"), wide)}
    for n, values in enumerate(floats, 1):
        formula = lambda *x, n=n: ops.astype(x[n], x[0].dtype)  # noqa: E731
        cases[f"narrow {n}"] = formula, values.astype(kind.numpy)
    check(machine, cases, halves, *floats)


@pytest.mark.parametrize(
    ("source", "result"),
    [("float32", "int32"), ("uint16", "bfloat16"), ("bool", "uint8"), ("int64", "float64")],
)
def test_reinterpret_keeps_the_bits(source, result):
    values, kind = edges(source), as_dtype(result)
    formula = lambda x: e.Call(kind.with_lanes(x.dtype.lanes), "reinterpret", (x,))  # noqa: E731
    check("llvm", {"bits": (formula, values.view(kind.numpy))}, values)


@pytest.mark.parametrize("spec", [X86, AVX2, AVX512, f"{X86} -mcpu=sapphirerapids", ARM])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_16_bit_floats_need_no_helper_from_a_c_compiler(half, spec):
    def cast(x, dtype):
        return e.Cast(as_dtype(dtype).with_lanes(x.dtype.lanes), x)

    formulas = {
        "in": lambda x, y, z: cast(y, half) * x + cast(z, half),
        "wide": lambda x, y, z: cast(x, "float64") + cast(cast(x, "int64"), "float64"),
    }
    assembly = compiled(elementwise(formulas, [half, "float64", "int64"], 12), spec).assembly
    assert not re.findall(r"\s(?:callq|bl)\s+(\S+)", assembly)
