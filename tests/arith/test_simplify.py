import itertools

import numpy as np
import pytest
import z3
from helpers.random_indices import index, scenes

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.simplify import at_least_zero, simplify, slack_of
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX, as_dtype

n, m, p, f, o, i, j = (e.Var(name) for name in "nmpfoij")


def given(*conditions):
    return Facts().assuming(ops.all_of(*conditions))


def below(var, stop):
    return ops.all_of(var >= 0, var < stop)


@pytest.mark.parametrize("first", [0, 1000])
def test_simplifying_keeps_every_value_where_the_facts_hold(first):
    for scene in scenes(first, 150):
        for depth in (1, 2, 3):
            for expr in (scene.index(depth), scene.condition(depth - 1)):
                result = simplify(expr, scene.facts)
                assert np.array_equal(scene.values(result), scene.values(expr)), (scene, expr)


def solver_term(node):
    if isinstance(node, e.Var):
        return z3.Int(node.name)
    if isinstance(node, e.IntImm):
        return z3.BoolVal(bool(node)) if node.dtype.is_bool else z3.IntVal(node.value)
    terms = [solver_term(x) for x in node.operands]
    if isinstance(node, e.FloorDiv | e.FloorMod | e.Div | e.Mod):
        a, b = terms[0], node.b.value
        if b == 0:
            return z3.IntVal(0)
        quotient = a / b if b > 0 else -a / -b
        if isinstance(node, e.Div | e.Mod):
            quotient = z3.If(a >= 0, a / abs(b), -(-a / abs(b))) * (1 if b > 0 else -1)
        return quotient if isinstance(node, e.FloorDiv | e.Div) else a - quotient * b
    meanings = {
        e.Add: lambda a, b: a + b,
        e.Sub: lambda a, b: a - b,
        e.Mul: lambda a, b: a * b,
        e.Min: lambda a, b: z3.If(a < b, a, b),
        e.Max: lambda a, b: z3.If(a < b, b, a),
        e.LT: lambda a, b: a < b,
        e.LE: lambda a, b: a <= b,
        e.EQ: lambda a, b: a == b,
        e.NE: lambda a, b: a != b,
        e.And: z3.And,
        e.Or: z3.Or,
        e.Not: z3.Not,
        e.Select: z3.If,
    }
    return meanings[type(node)](*terms)


def test_simplifying_keeps_the_value_for_all_integers():
    for scene in scenes(2000, 120, linear=True):
        for expr in (scene.index(2), scene.index(3), scene.condition(1)):
            solver = z3.SimpleSolver()
            solver.add(*map(solver_term, scene.conditions))
            solver.add(solver_term(expr) != solver_term(simplify(expr, scene.facts)))
            assert solver.check() == z3.unsat, (scene, expr)


def test_a_condition_survives_the_trip_through_its_slack():
    for scene in scenes(3000, 60):
        value = scene.index(2)
        condition, truth = at_least_zero(poly(value)), scene.values(value) >= 0
        assert np.array_equal(scene.values(condition), truth), value
        if not isinstance(condition, e.IntImm):
            assert np.array_equal(scene.values(slack_of(condition).expr) >= 0, truth)
            assert np.array_equal(scene.values(slack_of(e.Not(condition)).expr) < 0, truth)


CASES = {
    "like terms": ([], (i + j) * 2 - i - j * 2, i),
    "quotient of a split": ([below(i, 8)], (o * 8 + i) // 8, o),
    "remainder of a split": ([below(i, 8)], (o * 8 + i) % 8, i),
    "split inside a row": ([below(i, 4)], (o * 4 + i) // 12, o // 3),
    "column of a split inside a row": ([below(i, 4)], (o * 4 + i) % 12, o % 3 * 4 + i),
    "quotient of a run-time split": ([below(i, f)], (o * f + i) // f, o),
    "remainder of a run-time split": ([below(i, f)], (o * f + i) % f, i),
    "fuse then flatten": ([], i // 7 * 7 + i % 7, i),
    "fuse then flatten, symbolic": ([n >= 0, m >= 0, below(i, n * m)], i // m * m + i % m, i),
    "fuse three then flatten": ([], i // 5 // 3 * 15 + i // 5 % 3 * 5 + i % 5, i),
    "fuse three then flatten, symbolic": (
        [n >= 0, m >= 0, p >= 0, below(i, n * m * p)],
        (i // p // m * m + i // p % m) * p + i % p,
        i,
    ),
    "fuse, split, then flatten": (
        [m >= 1, below(i, 8)],
        (o * 8 + i) // m * m + (o * 8 + i) % m,
        o * 8 + i,
    ),
    "nested quotients": ([], i // 4 // 3, i // 12),
    "nested remainders": ([], i % 12 % 4, i % 4),
    "full tile": ([below(o, 3)], ops.minimum(8, 30 - o * 8), index(8)),
    "last tile": ([o >= 3, o < 4], ops.minimum(8, 30 - o * 8), index(6)),
    "full tile, symbolic": ([below(o, n // 8)], ops.minimum(8, n - o * 8), index(8)),
    "full run-time tile": ([f >= 1, below(o, n // f)], ops.minimum(f, n - o * f), f),
    "guard of a full tile": ([below(o, n // 8), below(i, 8)], o * 8 + i < n, e.TRUE),
    "truncation of what is not negative": ([i >= 0], ops.truncdiv(i, 4), i // 4),
    "division by zero": ([], i // 0 + i % 0, index(0)),
    "clamp inside the range": ([below(i, n)], ops.maximum(ops.minimum(i, n - 1), 0), i),
    "branch under its condition": ([], ops.select(i < 4, ops.minimum(i, 9), i), i),
    "narrowing that fits": ([below(i, 100)], e.Cast(INDEX, e.Cast("int8", i)), i),
}


@pytest.mark.parametrize("name", CASES)
def test_what_lowering_needs_is_simplified(name):
    conditions, expr, expected = CASES[name]
    assert simplify(expr, given(*conditions)) is (
        expected if expected is e.TRUE else poly(expected).expr
    )


@pytest.mark.parametrize(
    "expr", [(o * f + i) // f, i // f * f + i % f, e.Cast(INDEX, e.Cast("int8", i)), f // f]
)
def test_what_needs_a_missing_fact_is_kept(expr):
    assert poly(simplify(expr, Facts())).size >= poly(expr).size


def test_float_arithmetic_is_left_alone():
    x = e.Var("x", "float32")
    for expr in (x - x, x * 0.0, x + 0.0, (x + 1.0) - 1.0, x < x):
        assert simplify(expr, Facts()) is expr


def test_a_very_deep_index_needs_no_recursion():
    expr = i
    for step in range(3000):
        expr = ops.minimum(expr, 7) + 1 if step % 2 else expr - 1
    assert simplify(expr, given(below(i, 4))) is i


def test_three_fused_axes_are_put_back_together_after_a_split():
    fused, facts = o * 64 + i, given(below(o, 784), below(i, 64))
    offset = fused // 56 // 56 * 3136 + fused // 56 % 56 * 56 + fused % 56
    assert simplify(offset, facts) is simplify(fused, facts)


@pytest.mark.parametrize("rows", [1, 3, n])
def test_a_position_among_some_rows_is_in_one_of_them_and_may_be_in_the_last(rows):
    facts = given(n >= 1, m >= 1, below(i, m * rows))
    assert simplify(i // m < rows, facts) is e.TRUE
    assert simplify(i // m < rows - 1, facts) is not e.TRUE
    assert simplify((i + 1) // m < rows, facts) is not e.TRUE


def test_remainders_that_nearly_make_up_a_position_keep_its_value():
    for a, b, off in itertools.product((2, 5), (3, 4), itertools.product((0, 1), repeat=3)):
        fused = o * 8 + i
        parts = (
            fused // a // b * (a * b + off[0]),
            fused // a % (b + off[1]) * a,
            fused % (a + off[2]),
        )
        solver, offset = z3.SimpleSolver(), sum(parts, index(0))
        solver.add(solver_term(below(i, 8)))
        solver.add(solver_term(offset) != solver_term(simplify(offset, given(below(i, 8)))))
        assert solver.check() == z3.unsat, offset


def test_only_a_round_trip_that_keeps_every_value_is_dropped():
    names = "bool int8 uint8 int16 uint16 int32 uint32 int64 float16 bfloat16 float32 float64"
    bits, dropped = np.random.default_rng(0).bytes(8000), 0
    for own, other in itertools.permutations(map(as_dtype, names.split()), 2):
        x = e.Var("x", own)
        if simplify(e.Cast(own, e.Cast(other, x)), Facts()) is x:
            values, dropped = np.frombuffer(bits, own.numpy), dropped + 1
            with np.errstate(invalid="ignore"):
                back = values.astype(other.numpy).astype(own.numpy)
                assert ((back == values) | (values != values)).all(), (own, other)
    assert dropped > 10
