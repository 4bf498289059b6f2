import pytest
from helpers.random_indices import index, scenes

from tenloom.arith import rules
from tenloom.arith.facts import Facts
from tenloom.arith.poly import poly
from tenloom.arith.relax import Relaxation
from tenloom.arith.simplify import simplify
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.dtype import INDEX

n, m, f, o, i, j = (e.Var(name) for name in "nmfoij")


def below(var, stop):
    return ops.all_of(var >= 0, var < stop)


def over(variables, outer):
    return Relaxation(lambda atom: not atom.free_vars.isdisjoint(variables), outer)


@pytest.mark.parametrize("kept", [0, 1])
def test_bounds_are_never_too_tight(kept):
    found = 0
    for scene in scenes(5000 + 1000 * kept, 150):
        relaxed = scene.loops[kept:]
        relaxation = over(relaxed, scene.outer)
        for depth in (1, 2, 3):
            expr = scene.index(depth)
            for sign, side in ((1, relaxation.lows), (-1, relaxation.highs)):
                for bound in side(poly(expr), scene.facts):
                    found += 1
                    assert bound.free_vars.isdisjoint(relaxed), (scene, expr, bound)
                    gap = scene.values(expr) - scene.values(bound.expr)
                    assert (gap * sign >= 0).all(), (scene, expr, bound)
    assert found > 300


byte = e.Cast(INDEX, e.Var("byte", "int8"))

# Facts about the outer loops and the relaxed ones (`i` and `j`), an index, and its two ends.
CASES = {
    "tile": ([], [below(i, 8)], o * 8 + i, o * 8, o * 8 + 7),
    "tail": (
        [],
        [below(i, 8), o * 8 + i < n],
        o * 8 + i,
        o * 8,
        ops.minimum(o * 8 + 7, n - 1),
    ),
    "run-time tile": ([f >= 1], [below(i, f)], o * f + i, o * f, o * f + f - 1),
    "stencil": ([], [below(i, 8), below(j, 3)], o * 8 + i + j - 1, o * 8 - 1, o * 8 + 8),
    "reversed": ([], [below(i, 4)], n - 1 - (o * 4 + i), n - o * 4 - 4, n - o * 4 - 1),
    "rows of a fused tile": ([m >= 1], [below(i, 4)], (o + i) // m, o // m, (o + 3) // m),
    "columns of a whole fused loop": ([m >= 1], [i >= 0], i % m, index(0), m - 1),
    "triangular": ([], [below(i, n), below(j, i + 1)], i - j, index(0), n - 1),
    "symbolic stride": ([m >= 0], [below(i, n), below(j, m)], i * m + j, index(0), n * m - 1),
    "padded": (
        [],
        [below(i, 8), o + i >= 1],
        o + i - 1,
        ops.maximum(o - 1, 0),
        o + 6,
    ),
    "a cast is a point": ([], [below(i, 4)], byte + i, byte, byte + 3),
}


@pytest.mark.parametrize("name", CASES)
def test_a_box_is_bounded_exactly(name):
    outside, inside, position, low, high = CASES[name]
    outer = Facts().assuming(ops.all_of(*outside))
    facts, relaxation = outer.assuming(ops.all_of(*inside)), over([i, j], outer)
    assert rules.maximum(relaxation.lows(poly(position), facts), outer).expr is simplify(low, outer)
    highs = relaxation.highs(poly(position), facts)
    assert rules.minimum(highs, outer).expr is simplify(high, outer)


def test_what_has_no_bound_is_named():
    relaxation, facts = over([i], Facts()), Facts().assuming(i >= 0)
    assert relaxation.highs(poly(o + i), facts) == []
    assert list(relaxation.obstacles) == [i]
