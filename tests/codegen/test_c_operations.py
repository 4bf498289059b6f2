"""Scalar operations in each dialect of C, against the interpreter."""

import math

import ml_dtypes
import numpy as np
import pytest
from helpers import gpus
from helpers.programs import buffer, index, launch, load, loop, store

import tenloom as tl
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.function import Function
from tenloom.ir.numerics import functions

AT = e.Var("blockIdx.x")
INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMPARISONS = [e.EQ, e.NE, e.LT, e.LE]
ARITHMETIC = [e.Add, e.Sub, e.Mul, e.Div, e.Mod, e.Min, e.Max]
INTEGER_ONLY = [e.FloorDiv, e.FloorMod, e.BitAnd, e.BitOr, e.BitXor, e.ShiftLeft, e.ShiftRight]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


class Runner:
    """Runs statements for each `AT` below a size, and gives the arrays afterwards."""

    def __init__(self, target):
        self.target = target
        self.ulps = 16 if target == "opencl" else 3  # OpenCL allows that much for erf and pow.

    def __call__(self, params, size, body, *arrays):
        if self.target == "opencl":
            function = Function("f", tuple(params), (launch({AT: size}, *body),))
            gpus.also_compile_as_cuda(function)
            return gpus.run(tl.build(function, target="opencl"), *arrays)
        function = Function("f", tuple(params), (loop(AT, size, *body),))
        copies = [array.copy() for array in arrays]
        tl.build(function, target=self.target)(*copies)
        return copies


@pytest.fixture(params=["c", "opencl"])
def run(request):
    if request.param == "c":
        request.getfixturevalue("strict")
    return Runner(request.param)


def elementwise(run, formulas, *arrays):
    """Each formula's node, with its values by `run` and by the interpreter."""
    size = len(arrays[0])
    inputs = [buffer("x", size, x.dtype) for x in arrays]
    nodes = [formula(*(load(x, AT) for x in inputs)) for formula in formulas]
    # An OpenCL kernel may have only so many arguments, so results of one dtype share an array.
    outputs = {x.dtype: buffer("y", len(nodes) * size, x.dtype) for x in nodes}
    body = [store(outputs[x.dtype], AT + row * size, x) for row, x in enumerate(nodes)]
    blanks = [np.zeros(len(nodes) * size, dtype.numpy) for dtype in outputs]
    results = []
    for runner in run, Runner("interp"):
        filled = runner([*inputs, *outputs.values()], size, body, *arrays, *blanks)[len(arrays) :]
        rows = {dtype: x.reshape(-1, size) for dtype, x in zip(outputs, filled, strict=True)}
        results.append([rows[x.dtype][row] for row, x in enumerate(nodes)])
    return zip(nodes, *results, strict=True)


def same_bits(actual, expected):
    bits = f"u{actual.itemsize}"
    return (actual.view(bits) == expected.view(bits)) | (actual != actual) & (expected != expected)


def samples(dtype):
    kind = as_dtype(dtype)
    if kind.is_bool:
        return np.array([False, True])
    if kind.is_float:
        info = ml_dtypes.finfo(kind.numpy)
        sizes = [0, 0.3, 1, 2.5, 127.9, 2**15, 2**31, 2**63, math.inf, math.nan]
        sizes += [info.max, info.smallest_subnormal]
        return np.array([sign * float(x) for x in sizes for sign in (1, -1)]).astype(kind.numpy)
    numbers = [0, 1, -1, 3, -7, kind.bits - 1, kind.bits, 0x5A5A5A5A5A5A5A5A, *kind.limits]
    return np.array([kind.wrap(x) for x in numbers], kind.numpy)


def all_pairs(dtype):
    return np.repeat(x := samples(dtype), len(x)), np.tile(x, len(x))


@pytest.mark.parametrize("dtype", ["bool", *INTEGERS, *FLOATS])
@pytest.mark.slow
def test_operators_match_the_interpreter(dtype, run):
    kind = as_dtype(dtype)
    if kind.is_bool:
        nodes, unary = [*COMPARISONS, e.And, e.Or], []
    elif kind.is_float:
        nodes, unary = COMPARISONS + ARITHMETIC, ["abs", "sqrt", "floor", "ceil", "trunc", "round"]
    else:
        nodes = COMPARISONS + ARITHMETIC + INTEGER_ONLY
        unary = ["popcount", "clz", *["abs"] * kind.is_signed]
    formulas = [*nodes, *(lambda x, y, name=name: ops.call(name, x) for name in unary)]
    formulas += [lambda x, y, node=node: node(x, x) for node in COMPARISONS]
    values = samples(dtype)
    for value in dict.fromkeys(values[[0, 1, len(values) // 4, -2, -1]].tolist()):
        c = (e.FloatImm if kind.is_float else e.IntImm)(kind, value)
        formulas += [lambda x, y, node=node, c=c: node(x, c) for node in nodes]
        formulas += [lambda x, y, node=node, c=c: node(c, x) for node in nodes[:6]]
    for node, actual, expected in elementwise(run, formulas, *all_pairs(dtype)):
        # Which of two zeros is the lesser is not specified.
        either_zero = isinstance(node, e.Min | e.Max) & (actual == expected)
        assert np.all(same_bits(actual, expected) | either_zero), node


@pytest.mark.parametrize("dtype", FLOATS)
def test_float_functions_are_within_a_few_ulps_of_the_interpreter(dtype, run):
    formulas = [lambda x, y, f=f: ops.call(f, x) for f in sorted(functions.FLOAT_UNARY)]
    formulas += [lambda x, y, f=f: ops.call(f, x, y) for f in sorted(functions.FLOAT_BINARY)]
    info = ml_dtypes.finfo(as_dtype(dtype).numpy)
    for node, actual, expected in elementwise(run, formulas, *all_pairs(dtype)):
        ulps = 0 if node.name in ("nextafter", "copysign") else run.ulps
        np.testing.assert_allclose(
            *(x.astype("float64") for x in (actual, expected)),
            rtol=ulps * float(info.eps),
            atol=ulps * float(info.smallest_subnormal),
            err_msg=node.name,
        )


@pytest.mark.parametrize("source", ["bool", *INTEGERS, *FLOATS])
def test_conversions_match_the_interpreter(source, run):
    values = samples(source)
    formulas = [lambda x, t=t: e.Cast(as_dtype(t), x) for t in ["bool", *INTEGERS, *FLOATS]]
    for node, actual, expected in elementwise(run, formulas, values):
        unspecified = False
        if node.dtype.is_integer and as_dtype(source).is_float:
            exact = values.astype("float64").tolist()
            unspecified = ~np.array([math.isfinite(x) and node.dtype.holds(int(x)) for x in exact])
        assert np.all(same_bits(actual, expected) | unspecified), node


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_floats_widen_exactly_and_round_once(dtype, run):
    kind, n = as_dtype(dtype), e.SizeVar("n")

    def convert(values, result):
        x, y = buffer("x", n, values.dtype), buffer("y", n, result)
        out = np.empty(len(values), y.dtype.numpy)
        return run([x, y], n, [store(y, AT, load(x, AT))], values, out)[1]

    every = np.arange(2**16, dtype="uint16").view(kind.numpy)
    assert same_bits(convert(every, "float32"), every.astype("float32")).all()
    finite = every[: np.argmax(every == np.inf)]
    ties = (finite[:-1].astype("float64") + finite[1:].astype("float64")) / 2
    even = np.where(np.arange(len(ties)) % 2, finite[1:], finite[:-1])
    values = np.concatenate([np.nextafter(ties, 0), ties, -np.nextafter(ties, np.inf)])
    assert same_bits(convert(values, dtype), np.concatenate([finite[:-1], even, -finite[1:]])).all()
    ties = ties.astype("float32")
    values = np.concatenate([np.nextafter(ties, 0), ties, -np.nextafter(ties, np.inf)])
    assert same_bits(convert(values, dtype), np.concatenate([finite[:-1], even, -finite[1:]])).all()
    past_a_tie = np.array([2**62 + 2**54 + 1, -(2**62) - 2**54 - 1])
    assert convert(past_a_tie, "bfloat16").tolist() == [2**62 + 2**55, -(2**62) - 2**55]


def test_comparisons_that_look_settled_draw_no_warning(run):
    formulas = [
        lambda x: e.LE(index(0), index(x)),
        lambda x: e.EQ(e.BitAnd(x, ops.const(2, "uint8")), ops.const(1, "uint8")),
        lambda x: e.LT(ops.astype(x, "int16"), e.Cast(as_dtype("int16"), ops.const(2**16))),
    ]
    for node, actual, expected in elementwise(run, formulas, samples("uint8")):
        assert actual.tolist() == expected.tolist(), node
