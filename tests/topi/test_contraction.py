import numpy as np
import pytest
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import te, topi


@pytest.mark.parametrize(
    "shapes",
    [
        ((2, 3), (3, 4)),
        ((3,), (5, 3, 4)),
        ((2, 3), (3,)),
        ((3,), (3,)),
        ((5, 1, 2, 3), (4, 3, 2)),
        ((2, 0), (0, 3)),
    ],
)
def test_matmul_is_numpys(shapes):
    check(topi.matmul, np.matmul, *(random(*shape) for shape in shapes))


def test_transposed_operands():
    a, b, bias = random(3, 2), random(4, 3), random(4)
    check(lambda x, y: topi.matmul(x, y, True, True), a.T @ b.T, a, b)
    check(lambda *x: topi.nn.matmul(*x, transpose_a=True), a.T @ b.T + bias, a, b.T.copy(), bias)
    check(topi.nn.dense, a.T @ b.T + bias, a.T.copy(), b, bias)
    a, b = random(1, 2, 3), random(5, 4, 3)
    check(topi.nn.batch_matmul, a @ b.mT, a, b)


def test_narrow_operands_are_summed_in_the_wide_type():
    a = np.full((2, 3), 100, "int8")
    check(
        lambda x, w: topi.nn.dense(x, w, out_dtype="int32"), np.full((2, 2), 30000, "int32"), a, a
    )


@pytest.mark.parametrize("axes", [0, 1, ((2, 1), (0, 2)), (-1, 0)])
def test_tensordot(axes):
    a, b = random(2, 3, 4), random(4, 2, 3)
    check(lambda x, y: topi.tensordot(x, y, axes), np.tensordot(a, b, axes), a, b)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ii", [(3, 3)]),
        ("ii->i", [(3, 3)]),
        ("ji", [(2, 3)]),
        ("i,j", [(2,), (3,)]),
        (",i->", [(), (3,)]),
        ("bhqd, bhkd -> bhqk", [(2, 3, 4, 2), (2, 3, 5, 2)]),
        ("...ij,...jk", [(4, 1, 2, 3), (5, 3, 2)]),
        ("i...j->j...", [(2, 3, 4)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ab,bc,cd,d,ex->ae", [(2, 3), (3, 4), (4, 5), (5,), (2, 3)]),
        ("i,i,i", [(1,), (1,), (3,)]),
    ],
)
def test_einsum(subscripts, shapes):
    arrays = [random(*shape) for shape in shapes]
    check(lambda *x: topi.einsum(subscripts, *x), np.einsum(subscripts, *arrays), *arrays)


def test_einsum_takes_the_cheap_pair_first():
    run = Run(lambda *x: topi.einsum("ij,jk,k", *x), random(9, 9), random(9, 9), random(9))
    assert sum(run.kernel.stats.stores.values()) <= 2 * (81 + 9)


@pytest.mark.parametrize(
    ("define", "text"),
    [
        (topi.matmul, r"axis 1 of 'A' of shape \(2, 3\) to be as long as axis 0 of 'B'"),
        (lambda a, b: topi.nn.dense(a, b, te.placeholder((5,), name="bias")), "'bias'"),
        (topi.nn.batch_matmul, "3 axes, but got 'A'"),
        (lambda a, b: topi.tensordot(a, b, ((0, 1), (0,))), "pairs the axes"),
        (lambda a, b: topi.einsum("ij,jk", a, b), "axis 0 of 'B'"),
        (lambda a, b: topi.einsum("ijk", a), "do not fit 'A'"),
        (lambda a, b: topi.einsum("ij->k", a), "'k' once"),
        (lambda a, b: topi.einsum("ij", a, b), "given 2"),
        (lambda a, b: topi.einsum("i..j", a), "cannot read"),
    ],
)
def test_mistakes_are_named(define, text):
    with pytest.raises(tl.DefinitionError, match=text):
        define(te.placeholder((2, 3), name="A"), te.placeholder((4, 3), name="B"))
