import numpy as np
import pytest
from fuzz.automatic import check_chain
from fuzz.cases import Case
from fuzz.choices import Choices

import tenloom as tl
from tenloom import te, topi


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_a_random_pipeline_scheduled_by_the_rules_gives_numpys_answer(seed):
    case = Case(Choices(seed), is_automatic=True)
    assert case.failure() is None, case.standalone()


@pytest.mark.parametrize("seed", [*range(30), 100])
@pytest.mark.slow
def test_a_chain_of_operators_scheduled_by_the_rules_gives_numpys_answer(seed):
    check_chain(seed)


def test_a_stage_that_a_packed_copy_takes_over_is_no_products_epilogue():
    rng = np.random.default_rng(0)
    shapes = (200, 64), (64, 64), (200, 64), (64, 1100)
    x, w, scale, v = (rng.integers(-2, 3, shape).astype("float32") for shape in shapes)
    X, W, Scale, V = args = [te.placeholder(shape) for shape in shapes]
    Hidden = topi.maximum(topi.matmul(X, W) * Scale, -2.0)
    Out = topi.matmul(topi.transpose(V), Hidden, transp_b=True)
    out = np.zeros((1100, 200), "float32")
    tl.build(tl.autoschedule(Out), [*args, Out])(x, w, scale, v, out)
    np.testing.assert_array_equal(out, v.T @ np.maximum(x @ w * scale, -2).T)


def test_inlining_a_formula_that_ignores_an_index_leaves_its_table_unread():
    A, k = te.placeholder((3, 3), "int32"), te.reduce_axis((0, 3))
    Copy, Twos = te.compute((3, 3), lambda i, j: (A[i, j], te.const(2, "int32")))
    Picks = te.compute((3,), lambda i: Copy[i, i] % 3)
    Out = te.compute((3, 3), lambda i, j: te.sum(Twos[Picks[k], j], axis=k))
    out = np.zeros((3, 3), "int32")
    tl.build(tl.autoschedule(Out), [A, Out])(np.ones((3, 3), "int32"), out)
    assert (out == 6).all()
