import pytest
from helpers.random_indices import scenes

from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX

n, m, f, o, i, j = (e.Var(name) for name in "nmfoij")


def below(var, stop):
    return ops.all_of(var >= 0, var < stop)


def test_bounds_hold_at_every_point():
    for scene in scenes(4000, 300):
        assert not scene.facts.contradictory, scene
        for depth in (1, 2, 3):
            expr = scene.index(depth)
            value, values = poly(expr), scene.values(expr)
            assert scene.facts.least(value) <= values.min(), (scene, expr)
            assert scene.facts.most(value) >= values.max(), (scene, expr)
            assert not scene.facts.proves(value - int(values.min()) - 1), (scene, expr)


tile = ops.minimum(8, n - o * 8)
run_time_tile = ops.minimum(f, n - o * f)
part = (n + 3) // 4
fused = [n >= 0, m >= 0, below(i, n * m)]

# The facts, an index, and an extent that it must be proved to lie within.
CASES = {
    "uneven tail": ([below(o, 4), below(i, ops.minimum(8, 30 - o * 8))], o * 8 + i, 30),
    "symbolic tail": ([below(o, (n + 7) // 8), below(i, tile)], o * 8 + i, n),
    "a tile is never empty": ([below(o, (n + 7) // 8)], tile - 1, 8),
    "a clamped extent": ([below(i, ops.maximum(0, part) * 2)], i, part * 2),
    "guarded tail": ([below(o, (n + 7) // 8), below(i, 8), o * 8 + i < n], o * 8 + i, n),
    "run-time tail": ([f >= 1, below(o, (n - 1) // f + 1), below(i, run_time_tile)], o * f + i, n),
    "a run-time tile is never empty": ([f >= 1, below(o, (n - 1) // f + 1)], run_time_tile - 1, f),
    "nparts": ([below(o, 4), below(i, part), o * part + i < n], o * part + i, n),
    "row of a fused loop": (fused, i // m, n),
    "column of a fused loop": (fused, i % m, m),
    "flattened": ([below(i, n), below(j, m)], i * m + j, n * m),
    "reversed": ([below(i, n)], n - 1 - i, n),
    "stencil": ([below(i, n - 2), below(j, 3)], i + j, n),
    "strided": ([below(i, n // 2), below(j, 2)], i * 2 + j, n),
    "halved": ([below(i, n * 2)], i // 2, n),
    "clamped": ([n >= 1], ops.maximum(ops.minimum(i, n - 1), 0), n),
    "wrapped": ([n >= 1], i % n, n),
    "mirrored": ([n >= 2, below(i, n + 1)], ops.select(i < 1, 1 - i, i - 1), n),
    "triangular": ([below(i, n), below(j, i + 1)], i - j, n),
    "a byte": ([], e.Cast(INDEX, e.Var("byte", "uint8")), 256),
    "past the first": ([below(i, n), i != 0], i - 1, n),
}


@pytest.mark.parametrize("name", CASES)
def test_an_access_is_proved_in_range(name):
    conditions, position, extent = CASES[name]
    facts = Facts().assuming(ops.all_of(*conditions))
    assert facts.proves(poly(position))
    assert facts.proves(poly(extent - 1 - position))
    assert not facts.proves(poly(extent - 3 - position))


def test_opposed_facts_are_a_contradiction():
    assert Facts().assuming(below(i, n)).assuming(n <= 0).contradictory


def test_assuming_leaves_the_first_facts_as_they_were():
    facts = Facts().assuming(i >= 0)
    assert facts.assuming(i >= 5).least(poly(i)) == 5
    assert facts.least(poly(i)) == 0


def test_whatever_was_assumed_is_proved():
    for scene in scenes(7000, 100):
        value = poly(scene.index(3))
        facts = scene.facts.assuming(value.expr >= 0)
        assert facts.contradictory or facts.proves(value), (scene, value)
