import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.programs import buffer, index, load, loop, ramp, store

from tenloom.errors import BoundsError, InternalError
from tenloom.interp import Interpreter
from tenloom.ir import ops
from tenloom.ir.expr import InRange, Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Check, Free, If, Let, Prefetch, While

i, j, k = Var("i"), Var("j"), Var("k")
n = Var("n")
A, B, S = buffer("A", 6), buffer("B", 6), buffer("S", 6)


def build(params, *body):
    return Interpreter(Function("f", params, body))


def run(*body):
    """Run `body` from A, which counts from 0, to B."""
    b = stale(6)
    f = build((A, B), *body)
    f(np.arange(6, dtype="float32"), b)
    return b.tolist(), f.stats


def test_a_product_of_symbolic_size_is_right_and_counted():
    X, Y, Z = buffer("X", (n, 3)), buffer("Y", (3, 5)), buffer("Z", (n, 5))
    total, scale = buffer("total", ()), Var("scale", "float32")
    cell = (
        Allocate(total),
        store(total, (), 0.0),
        loop(k, 3, store(total, (), load(total, ()) + load(X, (i, k)) * load(Y, k * 5 + j))),
        store(Z, (i, j), load(total, 0) * scale),
    )
    f = build((X, Y, scale, Z), loop(i, n, loop(j, 5, *cell, kind="vectorized"), kind="parallel"))
    for rows in (4, 0, 2):
        x, y, z = whole((rows, 3)), whole((3, 5), seed=1), stale((rows, 5))
        f(x, y, 2, z)
        np.testing.assert_array_equal(z, x @ y * 2)
        assert f.stats.stores["Z"] == rows * 5
        assert f.stats.loads["X"] == rows * 15
        assert f.stats.peak_elements["total"] == min(rows, 1)


def test_statistics_join_buffers_of_one_name():
    padded, small = buffer("S", (2, 3), strides=(4, 1)), buffer("S", 2)
    _, stats = run(
        Allocate(padded),
        store(padded, (1, 2), 5.0),
        store(B, 0, load(padded, 6)),
        Free(padded),
        Allocate(small),
        store(small, ramp(0, 2), 1.0),
    )
    assert stats.stores == {"S": 3, "B": 1}
    assert stats.peak_elements == {"S": 8}


def test_a_let_and_a_loops_ends_are_read_once():
    x = Var("x", "float32x2")
    result, _ = run(
        store(B, ramp(0, 2), 3.0),
        Let(x, load(B, ramp(0, 2))),
        loop(i, index(load(B, 0)), store(B, 0, load(B, 0) + 1)),
        While(load(B, 1) < 10, (store(B, 1, load(B, 1) * 2),)),
        If(load(B, 1) < 10, (), (store(B, ramp(2, 2), x),)),
        Prefetch(A, (index(1000),)),
    )
    assert result == [6, 12, 3, 3, 77, 77]


def test_all_lanes_are_computed_before_any_is_written():
    result, _ = run(
        store(B, ramp(0, 6), load(A, ramp(0, 6))), store(B, ramp(0, 6), load(B, ramp(5, 6, -1)))
    )
    assert result == [5, 4, 3, 2, 1, 0]


def test_an_element_may_be_a_vector():
    X, Y = buffer("X", 3, "int32x2"), buffer("Y", 3, "int32x2")
    x, y = whole((3, 2), "int32"), stale((3, 2), "int32")
    some = ramp(1, 4) < 3
    f = build(
        (X, Y), store(Y, 0, load(X, 2)), store(Y, ramp(1, 4), load(X, ramp(1, 4, -1), some), some)
    )
    f(x, y)
    np.testing.assert_array_equal(y, x[::-1])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([store(B, 6, 0.0)], r"B\[6\] is out of range"),
        ([store(B, 0, load(A, -1))], r"A\[-1\] is out of range"),
        ([store(B, ramp(3, 4), 0.0)], r"B\[6\] is out of range"),
        ([store(B, ramp(0, 4), load(A, ramp(2, 4, -1)))], r"A\[-1\] is out of range"),
        ([store(B, ramp(4, 4), 0.0, ramp(4, 4) < 7)], r"B\[6\] is out of range"),
        ([Allocate(G := buffer("G", (2, 3))), store(G, (0, 3), 0.0)], r"G\[0, 3\] is out of"),
        ([Allocate(G), store(B, 0, load(G, 5))], r"G\[1, 2\] is read while still unwritten"),
        ([Allocate(S), store(S, 0, 0.0), store(B, ramp(0, 2), load(S, ramp(0, 2)))], r"S\[1\]"),
        (
            [loop(i, 2, Allocate(S), If(i < 1, (store(S, 0, 1.0),)), store(B, i, load(S, 0)))],
            r"S\[0\] is read while still unwritten",
        ),
        ([Allocate(buffer("N", (-1, -1)))], r"cannot allocate 'N' with shape \(-1, -1\)"),
        (
            [loop(i, 7, store(B, i, InRange(i, index(5), load(A, i + 1), "axis 0 of 'A'")))],
            "index 5 is out of range for axis 0 of 'A'",
        ),
        ([store(B, ramp(2, 2, 0), 0.0)], r"lanes of one store race on B\[2\]"),
        ([loop(i, 6, Check(i < 4, ("{i} is ", i, ", not ", index(3))))], r"^\{i\} is 4, not 3$"),
    ],
)
def test_a_bad_access_is_named(body, message):
    with pytest.raises(BoundsError, match=message):
        run(*body)


def test_scratch_too_large_to_address_is_a_memory_error():
    with pytest.raises(MemoryError):
        run(Allocate(buffer("huge", (2**31, 2**31))))


def test_an_ill_formed_function_is_refused():
    with pytest.raises(InternalError, match="'S' is used out of scope"):
        run(store(S, 0, 0.0))


def test_masked_lanes_touch_no_memory():
    lanes = ramp(i * 4, 4)
    value = load(A, lanes, lanes < 6)
    quotient = ops.astype(value * 2, "int32x4") // ops.astype(value + 1, "int32x4")
    result, stats = run(loop(i, 2, store(B, lanes, quotient, lanes < 6)))
    assert result == [0, 1, 1, 1, 1, 1]
    assert stats.loads["A"] == stats.stores["B"] == 6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8", "uint64", "bool"])
@pytest.mark.parametrize("fill", [0, 1])
@pytest.mark.parametrize("lanes", [1, 4])
def test_a_masked_lane_that_is_stored_is_visibly_wrong(dtype, fill, lanes):
    X, Y = buffer("X", lanes, dtype), buffer("Y", lanes, dtype)
    at = ramp(0, lanes)
    x = np.full(lanes, fill, X.dtype.numpy)
    y = x.copy()
    build((X, Y), store(Y, at, load(X, at, at < lanes - 1)))(x, y)
    assert (x == y).tolist() == [True] * (lanes - 1) + [False]


@pytest.mark.parametrize("depth", [0, 39, 200])
def test_a_scalar_condition_guards_loads(depth):
    far = load(A, i + 3)
    for _ in range(depth):
        far = far + 0.0
    chosen = ops.select(i < 3, far, -1) + ops.select(i >= 3, 0, far)
    both, either = (i < 3) & (far > 3), (i >= 3) | (far > 4)
    result, stats = run(loop(i, 6, store(B, i, chosen + both * 100 + either * 1000)))
    assert result == [6, 108, 1110, 999, 999, 999]
    assert stats.loads["A"] == 3


def test_the_message_of_a_passed_check_is_not_evaluated():
    assert run(Check(load(A, 0) < 1, (index(load(A, 99)),)))[1].loads["A"] == 1


def test_expressions_of_every_depth_run():
    sums, gathers = [load(A, 1)], [load(A, 1)]
    for _ in range(45):
        sums.append(ops.maximum(sums[-1] + 1, 0))
        gathers.append(load(A, index(gathers[-1])))
    for depth, (total, gather) in enumerate(zip(sums, gathers, strict=True)):
        assert run(store(B, 0, total), store(B, 1, gather))[0][:2] == [depth + 1, 1]


def test_ten_thousand_nested_choices_run():
    value, never, outside = load(A, i), i < 0, load(A, 99)
    for _ in range(10_000):
        value = ops.select(never, outside, value)
    assert run(loop(i, 2, store(B, i, value)))[0][:3] == [0, 1, 77]


def test_a_long_chain_of_conditions_stops_at_the_first_false_one():
    condition = ops.const(True)
    for step in reversed(range(100)):
        condition = (i + step < 6) & ((load(A, i + step) < 0) | condition)
    assert run(loop(i, 6, store(B, i, condition)))[1].loads["A"] == 6 + 5 + 4 + 3 + 2 + 1


def test_shared_operands_are_not_expanded():
    value = load(A, i)
    for _ in range(200):
        value = ops.select(i < 3, value + 1, value - 1)
    assert run(loop(i, 6, store(B, i, value)))[0] == [200, 201, 202, -197, -196, -195]


def test_loops_nest_deeper_than_pythons():
    variables = [Var("for") for _ in range(60)]
    body = store(B, variables[0] * 3 + variables[-1], load(A, variables[-1]))
    for var, extent in zip(variables[::-1], [3, *[1] * 58, 2], strict=True):
        body = loop(var, extent, body)
    assert run(body)[0] == [0, 1, 2, 0, 1, 2]


def test_the_users_text_is_never_code():
    X, v = buffer('"); raise {0}\n', 2), Var("import os; é")
    x = stale(2)
    build((X,), loop(v, 2, store(X, v, v)))(x)
    assert x.tolist() == [0, 1]


def test_a_strided_output_is_written_and_a_failure_leaves_the_kernel_usable():
    f = build((B, n), loop(i, n, store(B, i, i), kind="parallel"))
    b = stale(12)
    with pytest.raises(BoundsError):
        f(b[::2], 7)
    f(b[::2], 6)
    assert b.tolist() == [0, 77, 1, 77, 2, 77, 3, 77, 4, 77, 5, 77]
