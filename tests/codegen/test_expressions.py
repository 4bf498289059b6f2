"""Guards, shared nodes and very deep expressions."""

import numpy as np
import pytest
from helpers.llvm_machines import buffer, function, index, run

from tenloom.codegen.llvm import emit_kernel
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.stmt import Allocate, For, LoopKind, Store
from tenloom.target import Target

data, out, at = buffer("data", "int32", 4), buffer("out", "int32"), e.Var("at")
element = e.Load(data, (at,))
VALUES = [5, -6, 7, 8]


def storing(value):
    return function([data, out, at], Store(out, (), ops.astype(value, "int32")))


def evaluate(value, position):
    result = np.zeros((), "int32")
    run(storing(value), VALUES, result, position)
    return result


def emitted(value):
    return emit_kernel(storing(value), Target()).text


@pytest.mark.parametrize(
    ("value", "inside", "outside"),
    [
        (ops.select(at < 4, element, -1), 7, -1),
        (ops.select(at >= 4, -1, element), 7, -1),
        (ops.all_of(at < 4, element > 0), 1, 0),
        (ops.any_of(at >= 4, element < 0), 0, 1),
        (ops.select(at < 4, element, 1) + ops.select(at < 3, element * 2, 2), 21, 3),
    ],
)
def test_a_condition_guards_a_load(value, inside, outside):
    assert evaluate(value, 2) == inside
    assert evaluate(value, 1 << 50) == outside


def test_a_choice_between_plain_values_does_not_branch():
    assert " br " not in emitted(ops.select(ops.all_of(element > 0, at < 3), at, 0))


@pytest.mark.parametrize(
    "step",
    [
        lambda x, n, select: x * x + x,
        lambda x, n, select: select(x > n, x + 1, x * 3),
        lambda x, n, select: select(n % 3, x + 1, x * 3),
        lambda x, n, select: select(n % 3, x, 1) + x,
    ],
)
def test_shared_nodes_are_not_emitted_again(step):
    value, expected = element, np.array([VALUES[1]], "int32")
    for n in range(40):
        value = step(value, ops.astype(at + n, "int32"), ops.select)
        expected = step(expected, n + 1, lambda *args: np.where(*args).astype("int32"))
    assert emitted(value).count("\n") < 2000
    assert evaluate(value, 1) == expected[0]


def test_a_sum_may_be_ten_thousand_deep():
    value = element
    for n in range(10_000):
        value = value + e.Load(data, (index(n % 4),))
    assert evaluate(value, 0) == VALUES[0] + 2500 * sum(VALUES)


def test_guards_may_nest_ten_thousand_deep():
    value = element
    for n in range(10_000):
        value = ops.select(ops.equal(at, n + 4), n, value)
    assert evaluate(value, 4 + 1234) == 1234


def test_a_huge_vector_expression_may_read_scratch_inside_a_task():
    scratch, rows, i = buffer("scratch", "int32", 4), buffer("rows", "int32", 2, 4), e.Var("i")
    lanes = (e.Ramp(e.ZERO, e.ONE, 4),)
    value, expected = e.Load(scratch, lanes), np.array(VALUES, "int32") + np.int32([[0], [1]])
    for _ in range(3000):
        value, expected = value * 3 + 1, expected * 3 + 1
    body = (
        Allocate(scratch),
        Store(scratch, lanes, e.Load(data, lanes) + ops.astype(i, "int32")),
        Store(rows, (e.Ramp(i * 4, e.ONE, 4),), value),
    )
    result = np.zeros((2, 4), "int32")
    run(function([data, rows], For(i, e.ZERO, index(2), body, LoopKind.PARALLEL)), VALUES, result)
    np.testing.assert_array_equal(result, expected)
