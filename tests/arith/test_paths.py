import pytest

from tenloom.arith.facts import Facts
from tenloom.arith.paths import loads_with_paths
from tenloom.arith.poly import poly
from tenloom.errors import TenloomError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import FLOAT32

n, i = e.Var("n"), e.Var("i")
load = e.Load(Buffer("A", FLOAT32, (n,)), (i,))


def paths_to_load(expr, facts=None):
    return [path for node, path in loads_with_paths(facts or Facts(), expr) if node is load]


def test_a_branch_knows_its_condition():
    (taken,) = paths_to_load(ops.select(i < n, load, 0.0))
    (other,) = paths_to_load(ops.select(i < n, 0.0, load))
    assert taken.facts.proves(poly(n - 1 - i))
    assert other.facts.proves(poly(i - n))


def test_the_left_of_a_logical_guards_the_right():
    (after_and,) = paths_to_load(ops.all_of(i < n, load > 0))
    (after_or,) = paths_to_load(ops.any_of(i >= n, load > 0))
    assert after_and.facts.proves(poly(n - 1 - i)) and after_or.facts.proves(poly(n - 1 - i))


@pytest.mark.parametrize(
    "expr", [ops.select(i < n, load, load * 2), ops.select(i < n, load, 0.0) + load]
)
def test_a_load_that_always_happens_has_no_condition(expr):
    assert [path.conditions for path in paths_to_load(expr)] == [[]]


def test_a_load_that_cannot_happen_is_left_out():
    assert paths_to_load(ops.select(i < 0, load, 0.0), Facts().assuming(i >= 0)) == []


def test_exponentially_many_paths_are_refused():
    expr = load
    for step in range(40):
        a, b = (e.Var(f"{name}{step}", "bool") for name in "ab")
        expr = ops.select(a, expr, 0.0) + ops.select(b, expr, 1.0)
    with pytest.raises(TenloomError, match="different conditions"):
        paths_to_load(expr)


def test_very_many_paths_to_a_plain_load_widen_to_what_they_share():
    expr = load
    for step in range(40):
        a, b = (e.Var(f"{name}{step}", "bool") for name in "ab")
        expr = ops.select(a, expr, 0.0) + ops.select(b, expr, 1.0)
    found = loads_with_paths(Facts(), ops.select(i < n, expr, 0.0), widen=True)
    paths = [path for node, path in found if node is load]
    assert 1 <= len(paths) <= 32 and all(path.facts.proves(poly(n - 1 - i)) for path in paths)
