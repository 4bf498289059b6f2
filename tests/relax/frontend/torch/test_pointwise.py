"""Operators that work element by element, against PyTorch."""

import itertools
import math
from functools import partial

import pytest

torch = pytest.importorskip("torch")
from helpers.aten import check, check_cases, tensor  # noqa: E402

aten, F = torch.ops.aten, torch.nn.functional

SPECIAL = torch.tensor(
    [-math.inf, -7.5, -2.5, -1, -0.5, -0.0, 0, 1e-6, 0.5, 1, 2, 3.5, math.inf, math.nan]
)
WHOLE = torch.tensor([-7, -3, -2, -1, 1, 2, 3, 64])
TRUTHS = torch.tensor([True, False])
SCALAR, EMPTY = torch.tensor(0.75), torch.empty(0, 3)

OF_FLOATS = """
    acos acosh asin asinh atan atanh cos cosh erf exp exp2 expm1 log log10 log1p log2 reciprocal
    rsqrt sigmoid sin sinh sqrt tan tanh
"""
OF_ANY = """
    abs ceil floor isinf isnan isfinite logical_not neg relu round sign signbit square trunc
"""
ACTIVATIONS = [
    F.gelu,
    partial(F.gelu, approximate="tanh"),
    F.silu,
    F.elu,
    lambda x: aten.elu(x, 0.5, 2, 3),
    F.leaky_relu,
    F.hardtanh,
    F.relu6,
    F.hardswish,
    F.hardsigmoid,
]
ARITHMETIC = "add sub mul div remainder fmod pow"
COMPARISONS = "eq ne lt le gt ge"
BITWISE = "bitwise_and bitwise_or bitwise_xor"
OF_TENSORS = "maximum minimum atan2 logical_and logical_or logical_xor"
DIVISIONS = [partial(torch.div, rounding_mode=mode) for mode in ("floor", "trunc")]


def named(*lists):
    return [getattr(torch, name) for names in lists for name in names.split()]


def pairs(values):
    return values[:, None].clone(), values.clone()


@pytest.mark.parametrize(
    "x", [SPECIAL, SCALAR, EMPTY, WHOLE.int()], ids=["special", "scalar", "empty", "int"]
)
@pytest.mark.slow
def test_functions_of_one_tensor(x):
    check_cases([(f, x) for f in named(OF_FLOATS, OF_ANY)])


@pytest.mark.parametrize(
    "x", [SPECIAL[1:-2], SPECIAL[-1:], SCALAR, EMPTY], ids=["finite", "nan", "scalar", "empty"]
)
def test_activations(x):
    check_cases([(f, x) for f in ACTIVATIONS])


@pytest.mark.parametrize(
    "operands",
    [pairs(SPECIAL), (SCALAR, SCALAR * 3), (EMPTY, tensor(3)), pairs(WHOLE)],
    ids=["special", "scalar", "empty", "int"],
)
def test_functions_of_two_tensors_broadcast(operands):
    check_cases([(f, *operands) for f in named(ARITHMETIC, COMPARISONS, OF_TENSORS) + DIVISIONS])


@pytest.mark.parametrize(("x", "number"), [(SPECIAL, -2.5), (WHOLE.int(), 3), (WHOLE, 0.5)])
def test_a_number_beside_a_tensor(x, number):
    overloads = [
        getattr(aten, name).Scalar
        for name in f"{ARITHMETIC} {COMPARISONS}".split()
        if name != "pow"
    ]
    functions = [*overloads, torch.pow, torch.rsub, lambda x, y: y**x, lambda x, y: y % x]
    functions += [partial(aten.div.Scalar_mode, rounding_mode=x) for x in ("floor", "trunc", None)]
    check_cases([(f, x, number) for f in functions])


def test_powers_that_need_no_logarithm():
    check_cases([(torch.pow, SPECIAL, n) for n in (0, 1, 2, 3, 0.5, -0.5, -1, -2)])


def test_bits_and_bools():
    byte = torch.tensor([0, 1, 130, 255], dtype=torch.uint8)
    operands = [
        pairs(WHOLE),
        pairs(TRUTHS),
        (WHOLE.short(), 6),
        (TRUTHS, True),
        (byte[:0], byte[0]),
    ]
    cases = [(f, *x) for f in named(BITWISE) for x in operands]
    cases += [(torch.bitwise_not, x) for x in (WHOLE, TRUTHS, byte, byte[1], byte[:0])]
    cases += [(f, *pairs(TRUTHS)) for f in named("add mul div maximum lt")]
    cases += [(lambda x: (x << 3, x >> 1, 1 << x.abs() % 9), WHOLE), (torch.sign, TRUTHS)]
    cases += [(lambda x: (x + 200, x * x, x - 3, -x, x**3, x.sign(), x == 255), byte)]
    check_cases(cases)


def test_types_promote_as_in_pytorch():
    dtypes = torch.bool, torch.uint8, torch.int32, torch.float16, torch.bfloat16, torch.float64
    cases = [
        (lambda a, b: (a * b, a < b), tensor(3, dtype=a), tensor(*shape, dtype=b))
        for a, b in itertools.combinations(dtypes, 2)
        for shape in ([], [3])
    ]
    check_cases([*cases, (lambda x: x == 0.1, torch.tensor([0.1, 0.2], dtype=torch.float16))])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats(dtype):
    x = SPECIAL.to(dtype)
    cases = [(f, x) for f in named("exp tanh erf round sqrt isnan")]
    cases += [(f, *pairs(x)) for f in named("add div pow remainder maximum")]
    check_cases(
        [*cases, (F.gelu, x[1:-2]), (lambda x: x * 1e5 * 1e-5, x), (torch.mul, x / 64, 1e5)]
    )


def test_choices_and_limits():
    x, y = pairs(SPECIAL)
    check_cases(
        [
            (torch.where, x > 0, y, SCALAR),
            (torch.where, TRUTHS, 2, WHOLE[:, None].float()),
            (torch.where, TRUTHS[0], SCALAR, WHOLE[0]),
            (torch.where, EMPTY > 0, EMPTY, 1.5),
            (torch.masked_fill, y, x > 0, -math.inf),
            (torch.masked_fill, WHOLE, WHOLE > 0, SCALAR),
            (torch.clamp, y, -1, 2),
            (torch.clamp, y, 2, -1),
            (torch.clamp, WHOLE, None, 0.5),
            (torch.clamp, SCALAR, 1),
            (torch.clamp, EMPTY, 1),
            (torch.clamp, y, x, SCALAR),
            (torch.clamp, y, None, x),
            (torch.nan_to_num, y),
            (torch.nan_to_num, y, 1, 2, 3),
            (partial(torch.add, alpha=-3), WHOLE, WHOLE),
            (partial(torch.sub, alpha=0.5), x, y),
            (torch.copysign, x, y[:-1]),
            (torch.hypot, x, y),
            (torch.nextafter, x, y),
        ]
    )


def test_conversions_between_all_types():
    dtypes = torch.bool, torch.uint8, torch.int16, torch.int64, torch.bfloat16, torch.float32
    x = torch.tensor([0, 0.5, 1, 2.7, 100])
    cases = [(lambda x: [x.to(new) for new in dtypes], x.to(old)) for old in dtypes]
    check_cases([*cases, (lambda x: x.view(torch.int32), x), (torch.Tensor.double, EMPTY)])


def test_operators_with_no_translation_are_decomposed():
    functions = [F.softplus, F.mish, F.logsigmoid, F.selu, F.softsign, F.hardshrink, torch.frac]
    functions += [F.glu, torch.logit, torch.sinc, torch.erfc, torch.deg2rad, F.normalize, F.celu]
    cases = [(f, tensor(2, 4)) for f in functions]
    functions = [torch.logaddexp, torch.xlogy, torch.fmax, F.mse_loss, F.cosine_similarity]
    cases += [(f, tensor(2, 4), tensor(2, 4)) for f in [*functions, torch.isclose]]
    check_cases([*cases, (torch.lerp, tensor(3), tensor(3), 0.25)])


def test_sizes_are_numbers_too():
    def function(x):
        n = x.shape[0]
        return (
            x * n,
            x / math.sqrt(2) / n**0.5,
            x.long() % n,
            x > n / 4,
            x + (n + 1) // 2,
            x[: torch.sym_int(n * 0.5)],
        )

    check(function, tensor(5), also=[(tensor(8),)])
