"""Every operation, on scalars and on vectors, against its definition."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from helpers.programs import buffer, load, loop, ramp, store

from tenloom.interp import Interpreter
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.function import Function
from tenloom.ir.numerics import functions

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(params=["scalar", "vector"])
def apply(request):
    """Runs `build` on the elements of some arrays."""

    def run(build, *arrays):
        count, i = len(arrays[0]), e.Var("i")
        at = i if request.param == "scalar" else ramp(0, count)
        inputs = [buffer("x", count, x.dtype) for x in arrays]
        value = build(*[load(x, at) for x in inputs])
        output = buffer("y", count, value.dtype.element)
        body = loop(i, count // at.dtype.lanes, store(output, at, value))
        result = np.zeros(count, output.dtype.numpy)
        Interpreter(Function("f", (*inputs, output), (body,)))(*arrays, result)
        return result

    return run


def samples(name):
    dtype = as_dtype(name)
    if dtype.is_bool:
        return np.array([False, True])
    if dtype.is_float:
        values = [0.0, -0.0, 0.1, 1, -1.5, 2.5, 3, 257, 2049, -6e4, 1e-7, np.inf, -np.inf, np.nan]
        return np.array(values).astype(dtype.numpy)
    least, greatest = dtype.limits
    values = [least, greatest, 0, 1, 2, 7, -1, -2, -7, 100, dtype.bits - 1, dtype.bits, 64]
    return np.array([dtype.wrap(x) for x in values], dtype.numpy)


def pairs(name):
    values = samples(name)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def assert_same(actual, expected):
    assert actual.dtype == expected.dtype
    assert list(map(repr, actual.tolist())) == list(map(repr, expected.tolist()))


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_and_division_by_zero_is_zero(apply, name):
    dtype = as_dtype(name)
    definitions = {
        e.Add: lambda a, b: a + b,
        e.Sub: lambda a, b: a - b,
        e.Mul: lambda a, b: a * b,
        e.Div: lambda a, b: b and math.trunc(Fraction(a, b)),
        e.Mod: lambda a, b: b and a - b * math.trunc(Fraction(a, b)),
        e.FloorDiv: lambda a, b: b and math.floor(Fraction(a, b)),
        e.FloorMod: lambda a, b: b and a - b * math.floor(Fraction(a, b)),
        e.Min: min,
        e.Max: max,
        e.BitAnd: lambda a, b: a & b,
        e.BitOr: lambda a, b: a | b,
        e.BitXor: lambda a, b: a ^ b,
        e.ShiftLeft: lambda a, b: a * 2**b if 0 <= b < dtype.bits else 0,
        e.ShiftRight: lambda a, b: a // 2**b if 0 <= b < dtype.bits else -(a < 0),
    }
    x, y = pairs(name)
    for node, definition in definitions.items():
        expected = [dtype.wrap(value) for value in map(definition, x.tolist(), y.tolist())]
        assert apply(node, x, y).tolist() == expected, node
    assert_same(apply(lambda a: a // ops.const(7, name), x), x // 7)
    assert_same(apply(lambda a: a % ops.const(7, name), x), x % 7)


@pytest.mark.parametrize("name", FLOATS)
def test_floats_round_after_each_operation(apply, name):
    x, y = pairs(name)
    definitions = [
        (lambda a, b: a + b - a, lambda a, b: a + b - a),
        (lambda a, b: a * b / a, lambda a, b: a * b / a),
        (e.Mod, np.fmod),
        (e.Min, np.minimum),
        (e.Max, np.maximum),
    ]
    for build, definition in definitions:
        with np.errstate(all="ignore"):
            expected = definition(x, y)
        np.testing.assert_array_equal(apply(build, x, y).tolist(), expected.tolist())


@pytest.mark.parametrize("name", ["bool", "int8", "uint64", *FLOATS])
def test_comparisons_choose_as_pythons_do(apply, name):
    x, y = pairs(name)
    values = list(zip(x.tolist(), y.tolist(), strict=True))
    assert apply(e.EQ, x, y).tolist() == [a == b for a, b in values]
    assert apply(e.NE, x, y).tolist() == [a != b for a, b in values]
    assert apply(lambda a, b: ~(a < b), x, y).tolist() == [not a < b for a, b in values]
    either = apply(lambda a, b: (a < b) | (b <= a) & (a <= b), x, y)
    assert either.tolist() == [a <= b for a, b in values]
    chosen = apply(lambda a, b: e.Select(a <= b, a, b), x, y)
    assert_same(chosen, np.array([a if a <= b else b for a, b in values], x.dtype))


def test_casts_are_numpys(apply):
    for source, target in itertools.permutations(["bool", *INTEGERS, *FLOATS], 2):
        x, dtype = samples(source), as_dtype(target)
        actual = apply(lambda a: e.Cast(dtype.with_lanes(a.dtype.lanes), a), x)
        if source in FLOATS and dtype.is_integer:
            fits = [math.isfinite(v) and dtype.holds(int(v)) for v in x.tolist()]
            x, actual = x[fits], actual[fits]
        with np.errstate(all="ignore"):
            assert_same(actual, x.astype(dtype.numpy))


def test_a_large_integer_is_rounded_once(apply):
    x = np.array([2**60 + 2**36 + 1] * 2)
    actual = apply(lambda a: e.Cast(as_dtype("float32").with_lanes(a.dtype.lanes), a), x)
    assert actual.tolist() == [2**60 + 2**37] * 2


@pytest.mark.parametrize("name", FLOATS)
def test_float_functions_are_cs(apply, name):
    definitions = {
        "exp10": lambda x: 10**x,
        "rsqrt": lambda x: x**-0.5,
        "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
        "round": round,
        "nearbyint": round,
        "abs": abs,
    }
    dtype = as_dtype(name)
    for function in sorted(
        functions.FLOAT_UNARY | functions.FLOAT_BINARY - {"nextafter"} | {"abs"}
    ):
        x = np.array([0.125, 0.5, 0.75] if function in ("asin", "acos", "atanh") else [1.5, 2.5, 3])
        args = [x, -x[::-1]] if function in functions.FLOAT_BINARY else [x]
        actual = apply(lambda *a: ops.call(function, *a), *[a.astype(dtype.numpy) for a in args])
        exact = map(definitions.get(function) or getattr(math, function), *args)
        assert actual.tolist() == pytest.approx(list(map(dtype.round, exact)), rel=1e-14), function
    for function in sorted(functions.FLOAT_UNARY):
        assert math.isnan(apply(lambda a: ops.call(function, a), samples(name))[-1])
    ones = np.ones(2, dtype.numpy)
    above = apply(lambda a: ops.call("nextafter", a, a + a), ones)
    assert_same(above, (ones.view(f"u{ones.itemsize}") + 1).view(ones.dtype))


def test_bit_functions_see_twos_complement(apply):
    x = np.array([0, 1, -1, -128, 37], "int8")
    assert apply(lambda a: ops.call("popcount", a), x).tolist() == [0, 1, 8, 1, 3]
    assert apply(lambda a: ops.call("clz", a), x).tolist() == [8, 7, 0, 0, 2]
    assert apply(abs, x).tolist() == [0, 1, 1, -128, 37]
    floats = np.array([1.0, -2.0], "float32")
    bits = apply(lambda a: e.Call(f"uint32x{a.dtype.lanes}", "reinterpret", (a,)), floats)
    assert bits.tolist() == [0x3F800000, 0xC0000000]


def test_a_ramp_of_data_wraps_and_reinterpret_can_change_the_lanes():
    out = buffer("out", 1, "uint32")
    lanes = e.Ramp(ops.const(254, "uint8"), ops.const(1, "uint8"), 4)
    result = np.zeros(1, "uint32")
    packed = e.Call("uint32", "reinterpret", (lanes,))
    Interpreter(Function("f", (out,), (store(out, 0, packed),)))(result)
    assert result.view("uint8").tolist() == [254, 255, 0, 1]
