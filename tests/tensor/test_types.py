import math

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check

from tenloom import te, tir

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
SIZE = 19


def elementwise(inputs, cases, rtol=0.0):
    """Each case pairs a function of elements with its values. Runs as scalars and as vectors."""
    tensors = [te.placeholder(x.shape, x.dtype.name, name=f"X{n}") for n, x in enumerate(inputs)]
    expected = {
        te.compute(inputs[0].shape, lambda i: f(*(t[i] for t in tensors)), name=f"case {n}"): x
        for n, (f, x) in enumerate(cases)
    }
    s, given = te.create_schedule(list(expected)), dict(zip(tensors, inputs, strict=True))
    check(s, given, expected, rtol)
    for tensor in expected:
        s[tensor].vectorize(tensor.op.axis[0])
    check(s, given, expected, rtol)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_have_bit_operations(dtype):
    rng, info = np.random.default_rng(0), np.iinfo(dtype)
    a, b = rng.integers(info.min, info.max, (2, SIZE), dtype, endpoint=True)
    same = [
        lambda x, y: x * y + x - y,
        lambda x, y: (x & y) | (~x ^ y),
        lambda x, y: -x,
        lambda x, y: abs(x),
        lambda x, y: x < y,
    ]
    three = te.const(3, dtype)
    cases = [(f, f(a, b)) for f in same] + [
        (lambda x, y: (x << three) + (y >> three), (a << 3) + (b >> 3)),
        (lambda x, y: te.max(x, y) - te.min(x, y), np.maximum(a, b) - np.minimum(a, b)),
        (lambda x, y: te.popcount(x), np.bitwise_count(a.view(f"u{a.itemsize}"))),
    ]
    elementwise([a, b], cases)


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_have_arithmetic(dtype):
    a, b = whole(SIZE, dtype), whole(SIZE, dtype, seed=1)
    same = [lambda x, y: x * y - x, lambda x, y: abs(-x) / 4, lambda x, y: x >= y]
    elementwise([a, b], [(f, f(a, b)) for f in same] + [(te.max, np.maximum(a, b))])


def test_bools_have_logic():
    a, b = whole(SIZE) > 0, whole(SIZE, seed=1) > 0
    same = [lambda x, y: x & ~y, lambda x, y: x | y, lambda x, y: x ^ y, lambda x, y: x == y]
    elementwise([a, b], [(f, f(a, b)) for f in same] + [(te.all, a & b), (te.any, a | b)])


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
def test_every_type_casts_to_every_other_as_in_numpy(dtype):
    a = (np.arange(SIZE) * 2.75).astype(dtype)
    kinds = ["bool", *INTEGERS, *FLOATS]
    elementwise([a], [(lambda x, to=to: x.astype(to), a.astype(to)) for to in kinds])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_the_division_family_rounds_as_named_for_every_sign(dtype):
    a, b = whole(SIZE, dtype), np.resize(np.array([3, -3, 4, -1, 7], dtype), SIZE)
    floors = [te.floordiv, te.indexdiv, lambda x, y: x // y]
    cases = [(f, a // b) for f in floors]
    cases += [(f, a % b) for f in (te.floormod, te.indexmod, lambda x, y: x % y)]
    cases += [(f, np.trunc(a / b)) for f in (te.truncdiv, te.div)] + [(te.truncmod, np.fmod(a, b))]
    elementwise([a, b], [*cases, (lambda x, y: x // (y - y), np.zeros(SIZE))])


def test_math_functions_agree_with_numpy():
    a = np.linspace(0.05, 0.95, SIZE, dtype="float32")
    names = ["exp", "log", "log2", "log10", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
    names += ["asin", "acos", "atan", "asinh", "atanh"]
    cases = [(getattr(te, name), getattr(np, name)(a)) for name in names]
    for name in "floor", "ceil", "trunc", "round":
        rounding = getattr(te, name)
        cases.append((lambda x, f=rounding: f(x * 8 - 4), getattr(np, name)(a * 8 - 4)))
    cases += [
        (te.sigmoid, 1 / (1 + np.exp(-a))),
        (te.erf, [math.erf(x) for x in a]),
        (te.rsqrt, a**-0.5),
        (lambda x: te.power(x, 1.5), a**1.5),
        (lambda x: te.fmod(x, 0.25), np.fmod(a, 0.25)),
        (lambda x: te.isnan(te.sqrt(x - 0.52)), a < 0.52),
    ]
    elementwise([a], cases, rtol=2e-6)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", "int32", "int32"),
        ("uint32", "int32", "uint32"),
        ("uint8", "int16", "int16"),
        ("int64", "float16", "float16"),
        ("float32", "float64", "float64"),
        ("float16", "bfloat16", "float32"),
        ("bool", "int8", "int8"),
        ("int8", 1, "int32"),
        ("uint64", 1, "uint64"),
        ("int32", 2**40, "int64"),
        ("float16", 1, "float16"),
        ("float16", 0.5, "float32"),
        ("int32", 0.5, "float32"),
        ("float64", 0.5, "float64"),
    ],
)
def test_operands_are_promoted(left, right, result):
    x, y = te.var("x", left), te.var("y", right) if isinstance(right, str) else right
    assert (x + y).dtype == (y + x).dtype == result


def test_constants_keep_all_their_bits():
    big, a = 2**63 + 5, np.arange(SIZE, dtype="uint64")
    elementwise([a], [(lambda x: x + big, a + big)])
    elementwise([np.ones(SIZE)], [(lambda x: x * 0.1, np.full(SIZE, 0.1))])
    assert tir.const(big, "uint64").value == big


def test_an_index_does_not_wrap_where_data_would():
    A, Picks = te.placeholder((4,), name="A"), te.placeholder((4,), "int32", name="Picks")
    Index = te.compute((4,), lambda i: A[Picks[i] * 2**30 // 2**30])
    Data = te.compute((4,), lambda i: Picks[i] * 2**30 // 2**30)
    a, picks = whole(4), np.arange(4, dtype="int32")
    check(None, {A: a, Picks: picks}, {Index: a, Data: [0, 1, -2, -1]})


def test_a_vector_type_has_its_lanes_on_a_last_axis():
    A = te.placeholder((5,), "float32x2", name="A")
    B = te.compute((5,), lambda i: A[i] * A[4 - i] + 1, name="B")
    a = whole((5, 2))
    check(None, {A: a}, {B: a * a[::-1] + 1})
