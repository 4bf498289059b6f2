"""The builders, and through them constant folding."""

import itertools
import operator

import numpy as np
import pytest
from helpers.programs import buffer, load, loop, store

from tenloom.errors import DefinitionError
from tenloom.interp import Interpreter
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import as_dtype
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rewrite

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
COMMON = [operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.ne]
i, x = Var("i"), Var("x", "float32")


def samples(name):
    if name in FLOATS:
        numbers = [0.0, -0.0, 0.1, 1, -2.5, 7, 257, 6e4, np.inf, -np.inf, np.nan]
        return np.array(numbers).astype(as_dtype(name).numpy)
    if name == "bool":
        return np.array([False, True])
    limits = np.array([np.iinfo(name).min, np.iinfo(name).max], name)
    return np.concatenate([limits, np.array([0, 1, -1, 2, 7, -7, 8, 63, 64]).astype(name)])


def assert_folds_to(node, expected):
    node = ops.convert(node)
    if node.dtype == "int32":  # What overflows is left for later, when it is known to be data.
        node = rewrite(node, fold)
    assert node.dtype.numpy == expected.dtype
    assert repr(float(node.value)) == repr(float(expected))
    assert node.dtype.is_float or node.value == int(expected)


@pytest.mark.parametrize("name", INTEGERS + FLOATS)
def test_constants_fold_to_numpys_results(name):
    cases = [(f, f) for f in COMMON]
    if name in INTEGERS:
        names = ["floordiv", "mod", "and_", "or_", "xor", "lshift", "rshift"]
        cases += [(getattr(operator, f),) * 2 for f in names]
        cases += [(ops.minimum, np.minimum), (ops.maximum, np.maximum), (ops.truncmod, np.fmod)]
        cases += [(ops.truncdiv, lambda a, b: (a - np.fmod(a, b)) // b)]
        cases += [(lambda a, b: abs(a) + ~b * -a,) * 2]
    for (build, reference), a, b in itertools.product(cases, samples(name), samples(name)):
        with np.errstate(all="ignore"):
            expected = reference(a, b)
        assert_folds_to(build(ops.const(a.item(), name), ops.const(b.item(), name)), expected)


def test_casts_fold_to_numpys_results_or_not_at_all():
    for source, target in itertools.permutations(["bool", *INTEGERS, *FLOATS], 2):
        for value in samples(source):
            node = ops.astype(ops.const(value.item(), source), target)
            if isinstance(node, e.Cast):
                assert not 0 <= float(value) <= 127
                continue
            with np.errstate(all="ignore"):
                assert_folds_to(node, value.astype(target))


@pytest.mark.parametrize("name", ["float32", "float64"])
@pytest.mark.parametrize("function", [operator.floordiv, operator.mod, lambda a, b: -a / abs(b)])
def test_float_operators_give_numpys_results(name, function):
    a, b = (grid.ravel() for grid in np.meshgrid(samples(name), samples(name)))
    A, B, C = (buffer(label, len(a), name) for label in "ABC")
    c = np.zeros_like(a)
    body = loop(i, len(a), store(C, i, function(load(A, i), load(B, i))))
    Interpreter(Function("f", (A, B, C), (body,)))(a, b, c)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(c, function(a, b))


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("int8", "int32", "int32"),
        ("int32", "uint32", "uint32"),
        ("uint8", "int16", "int16"),
        ("bool", "int8", "int8"),
        ("uint64", "index", "index"),
        ("int64", "float16", "float16"),
        ("float16", "bfloat16", "float32"),
        ("float32x4", "float64", "float64x4"),
        ("uint32", 1, "uint32"),
        ("uint32", -1, "int64"),
        ("int32", 2**40, "int64"),
        ("int8", 1000, "int32"),
        ("int32", 0.5, "float32"),
    ],
)
def test_operands_are_promoted_to_one_type(a, b, expected):
    left, right = Var("a", a), Var("b", b) if isinstance(b, str) else b
    assert (left + right).dtype == (right + left).dtype == expected


def test_an_integer_power_wraps():
    assert_folds_to(ops.const(-7) ** 21, (np.array([-7], "int32") ** 21)[0])


def test_a_literal_keeps_its_precision_beside_a_double():
    wide = Var("wide", "float64")
    assert (wide * 0.1).b.value == 0.1
    assert (wide * (2**60)).b.value == 2**60


def test_identities_hold_for_integers_only():
    assert (i + 0) * 1 // 1 - 0 is i
    assert isinstance(x + 0, e.Add)  # -0.0 + 0.0 is 0.0.
    assert isinstance(x * 0, e.Mul)


def test_equal_expressions_are_one_object():
    assert x * 2 + i is x * 2 + i
    assert Var("i") is not Var("i")
    assert ops.const(0.0) is not ops.const(-0.0)
    assert ops.const(float("nan")) is ops.const(float("nan"))


def test_conditions_keep_their_order():
    conditions = [i < 4, x < 1, i > 0]
    found = ops.conjuncts(ops.all_of(conditions[0], True, ops.all_of(*conditions[1:])))
    assert list(map(id, found)) == list(map(id, conditions))
    assert ops.all_of(i < 4, False) is ops.any_of() is e.FALSE


@pytest.mark.parametrize("name", INTEGERS + FLOATS)
def test_the_extreme_values_are_the_last_finite_ones(name):
    dtype = as_dtype(name)
    for bound, direction in ((ops.min_value(name), -1), (ops.max_value(name), 1)):
        if dtype.is_float:
            ends = np.array([direction * np.inf, 0]).astype(name)
            assert bound.value == float(np.nextafter(*ends))
        else:
            assert dtype.holds(bound.value)
            assert not dtype.holds(bound.value + direction)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: i / 2, "ambiguous"),
        (lambda: i**-1, "cannot raise"),
        (lambda: x & 1, "integer operands"),
        (lambda: x + "1", "cannot use a str"),
        (lambda: x + 1j, "cannot use a complex"),
        (lambda: ops.const(np.str_("1"), "int32"), "cannot use a str"),
        (lambda: ops.const(np.complex64(1), "float32"), "cannot use a complex"),
        (lambda: ops.const(256, "uint8"), "not an integer of type uint8"),
        (lambda: ops.const(np.inf, "int32"), "not an integer of type int32"),
        (lambda: i + 10**400, "not an integer"),
        (lambda: bool(i < 4), "not known until"),
        (lambda: e.Add(i, x), "one type"),
        (lambda: Var("a", "int8x2") + Var("b", "int8x4"), "equal lanes"),
    ],
)
def test_bad_operands_are_refused(build, message):
    with pytest.raises(DefinitionError, match=message):
        build()


def test_a_python_float_becomes_an_integer_without_rounding_to_float32():
    assert ops.astype(16777217.0, "int32").value == 16777217
    assert ops.astype(1e-50, "bool").value == 1
