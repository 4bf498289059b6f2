import itertools
import random

import pytest
from helpers.arrays import stale
from helpers.programs import buffer, load, loop, ramp, store

from tenloom.errors import BoundsError
from tenloom.interp import Interpreter
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Allocate, Evaluate

i = Var("i")
B, S = buffer("B", 64), buffer("S", 1)


def run(*body):
    b = stale(64)
    Interpreter(Function("f", (B,), body))(b)
    return b


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
@pytest.mark.parametrize(
    ("body", "element", "first", "second"),
    [
        (store(B, 0, i), 0, "written", "written"),
        (store(B, i + 1, load(B, i)), 1, "written", "read"),
        (store(B, i, load(B, i + 1)), 1, "read", "written"),
        (store(B, ramp(i * 3, 4), 0.0), 3, "written", "written"),
        (store(B, ramp(i * 4, 4), load(B, ramp(i * 4 + 1, 4))), 4, "read", "written"),
    ],
)
def test_a_race_names_both_accesses(kind, body, element, first, second):
    with pytest.raises(BoundsError) as error:
        run(loop(i, 2, body, kind=kind))
    assert f"the {kind} loop 'i' race on B[{element}]" in str(error.value)
    assert f"{first} where i = 0, and {second} where i = 1" in str(error.value)


def test_scratch_is_private_only_inside_the_loop():
    body = store(S, 0, i), store(B, i, load(S, 0))
    assert run(loop(i, 3, Allocate(S), *body, kind="parallel"))[:3].tolist() == [0, 1, 2]
    with pytest.raises(BoundsError, match=r"race on S\[0\]"):
        run(Allocate(S), loop(i, 3, *body, kind="parallel"))


def test_races_are_exactly_those_of_brute_force():
    rng = random.Random(0)
    verdicts = []

    def grow(variables):
        """A statement, and a function from its variables' values to (accesses, has a race)."""
        if len(variables) == 3 or (variables and rng.random() < 0.35):
            weights = [rng.choice([0, 1, 2, 2, 4, 4, 8, 8]) for _ in variables]
            base, writes = rng.randrange(16), rng.random() < 0.5

            def place(values):
                return base + sum(w * v for w, v in zip(weights, values, strict=True))

            at = place(variables)
            stmt = store(B, at, 0.0) if writes else Evaluate(load(B, at))
            return stmt, lambda values: ({(place(values), writes)}, False)
        var, kind = Var("v"), rng.choice(["serial", "parallel"])
        parts = [grow([*variables, var]) for _ in range(rng.choice([1, 2]))]

        def trace(values):
            runs = [[inner([*values, v]) for _, inner in parts] for v in range(2)]
            touched = [set().union(*(accesses for accesses, _ in x)) for x in runs]
            clash = any(a == b and (p or q) for (a, p), (b, q) in itertools.product(*touched))
            inside = any(raced for x in runs for _, raced in x)
            return touched[0] | touched[1], inside or (clash and kind == "parallel")

        return loop(var, 2, *[stmt for stmt, _ in parts], kind=kind), trace

    for _ in range(400):
        stmt, trace = grow([])
        try:
            run(stmt)
            verdicts.append(False)
        except BoundsError:
            verdicts.append(True)
        assert verdicts[-1] == trace([])[1], stmt
    assert 50 < sum(verdicts) < 350
