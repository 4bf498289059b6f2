"""Any expression reads back as the same node, and hand-written arithmetic agrees with NumPy."""

import random

import numpy as np
import pytest

import tenloom as tl
from tenloom.ir import assert_structural_equal
from tenloom.ir import expr as e
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import BOOL, INDEX, as_dtype
from tenloom.ir.foreign import ForeignCall, Language
from tenloom.ir.function import Function
from tenloom.ir.stmt import Evaluate, For, Let
from tenloom.script import from_source

INTEGERS = ["index", "index", "int32", "int64", "int8", "uint32", "uint64"]
TYPES = [*INTEGERS, "float32", "float16", "bfloat16", "float64", "bool"]
SCALARS = {name: e.Var(f"{name} x", name) for name in TYPES}
BUFFERS = {name: Buffer("B", as_dtype(name), (e.IntImm(INDEX, 9),)) for name in TYPES}
ARITHMETIC = [e.Add, e.Sub, e.Mul, e.Div, e.Mod, e.Min, e.Max]
INTEGRAL = [e.FloorDiv, e.FloorMod, e.BitAnd, e.BitOr, e.BitXor, e.ShiftLeft, e.ShiftRight]
LANGUAGES = [x for x in Language if x is not Language.PTX]  # An instruction is a whole statement.


def leaf(rng, dtype):
    if dtype == INDEX and rng.random() < 0.5:
        source = as_dtype(rng.choice(INTEGERS[2:]))
        return e.Cast(INDEX, rng.choice([SCALARS[source], e.Load(BUFFERS[source], (e.ZERO,))]))
    if rng.random() < 0.4:
        return SCALARS[dtype]
    if dtype.is_float:
        return e.FloatImm(dtype, rng.choice([-0.0, 2, np.inf, np.nan, 1e-7, rng.gauss(0, 99)]))
    return e.IntImm(dtype, dtype.wrap(rng.choice([0, 1, 1, 3, -2, 2**40, *dtype.limits])))


def grow(rng, dtype, depth):
    def part(kind=dtype):
        return grow(rng, as_dtype(kind), rng.randrange(depth))

    if depth == 0:
        return leaf(rng, dtype)
    other = rng.choice([x for x in TYPES if x != dtype])
    forms = [
        lambda: e.Cast(dtype, part(other)),
        lambda: e.Select(part(BOOL), part(), part()),
        lambda: e.Load(BUFFERS[dtype], (part(INDEX),)),
        lambda: ForeignCall(dtype, rng.choice(LANGUAGES), "f", (part(other), part())),
    ]
    if dtype.is_bool:
        forms += [lambda: rng.choice([e.EQ, e.NE, e.LT, e.LE])(part(other), part(other))] * 5
        forms += [lambda: rng.choice([e.And, e.Or, e.NE])(part(), part()), lambda: e.Not(part())]
    else:
        forms += [lambda: rng.choice(ARITHMETIC + INTEGRAL * dtype.is_integer)(part(), part())] * 9
    if dtype.is_float:
        forms += [lambda: e.Call(dtype, rng.choice(["exp", "abs", "round"]), (part(),))]
        forms += [lambda: e.Call(dtype, rng.choice(["pow", "atan2"]), (part(), part()))]
    elif dtype.is_signed:
        forms += [lambda: e.Call(dtype, rng.choice(["abs", "clz"]), (part(),))]
    return rng.choice(forms)()


def statement(rng):
    dtype = as_dtype(rng.choice(TYPES))
    value, index = grow(rng, dtype, 4), grow(rng, INDEX, 3)
    line = e.Ramp(index, rng.choice([e.ONE, grow(rng, INDEX, 1)]), 4)
    vector = e.Select(e.LT(line, e.Broadcast(index, 4)), *[e.Load(BUFFERS[dtype], (line,))] * 2)
    return rng.choice(
        [
            Evaluate(value),
            Let(e.Var("v", dtype), value),
            For(e.Var("i"), index, grow(rng, INDEX, 3), ()),
            Evaluate(e.NE(vector, e.Broadcast(value, 4))),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_expressions_read_back_with_nothing_folded_or_retyped(seed):
    rng = random.Random(seed)
    body = tuple(statement(rng) for _ in range(60))
    function = Function("main", (*SCALARS.values(), *BUFFERS.values()), body)
    assert_structural_equal(from_source(function.script()), function)


def test_deep_and_shared_expressions_read_back():
    deep = shared = e.Cast(INDEX, SCALARS["int32"])
    for _ in range(400):
        deep, shared = 3 - deep * 2, (shared + shared * shared) % 1009
    function = Function("main", (SCALARS["int32"],), (Evaluate(deep), Evaluate(shared)))
    assert_structural_equal(from_source(function.script()), function)


@pytest.mark.parametrize(
    ("dtype", "text", "reference"),
    [
        ("int32", "(A[i] * 123456789 + 7) // 3", None),
        ("uint32", "((A[i] ^ i) * 2654435761) >> 7", None),
        ("uint64", "(A[i] * 11400714819323198485 + i) >> 40", None),
        ("int64", "(A[i] * 6364136223846793005 + i) * 31 % 1000", None),
        ("int32", "-A[i] % 7 + ~A[7 - i]", None),
        (
            "int32",
            "A[i] if 2 < i <= 5 and not i == 4 else -1",
            "np.where(i % 2 * (i // 2 % 3), A, -1)",
        ),
        ("int32", "max(A[i], 40) + abs(i - 3)", "np.maximum(A, 40) + abs(i - 3)"),
        ("float64", "A[i] * 0.1 + i", None),
        ("float32", "T.floor(T.sqrt(A[i])) + A[i] ** 2 // 5", "np.floor(A**0.5) + A**2 // 5"),
    ],
)
def test_arithmetic_agrees_with_numpy(dtype, text, reference):
    function = from_source(f"""
        @T.prim_func
        def main(A: T.Buffer(8, "{dtype}"), B: T.Buffer(8, "{dtype}")):
            for i in range(8):
                B[i] = {text}
    """)
    A, B = (np.arange(8) * 13 + 1).astype(dtype), np.zeros(8, dtype)
    tl.build(function)(A, B)
    i = np.arange(8, dtype=dtype if "int" in dtype else int)
    np.testing.assert_allclose(B, eval(reference or text, {"A": A, "i": i, "np": np}), rtol=1e-15)
