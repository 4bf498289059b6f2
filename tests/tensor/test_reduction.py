import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, refused

from tenloom import DefinitionError, te, tir

A = te.placeholder((5, 7), name="A")
k = te.reduce_axis((0, 7), name="k")
a = whole((5, 7))


def rows(body):
    return te.compute((5,), body, name="B")


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int64", "float16", "bfloat16", "float64"])
def test_reductions_keep_the_type_of_their_terms_but_for_sums_of_narrow_integers(dtype):
    X, x = te.placeholder((5, 7), dtype, name="X"), whole((5, 7), dtype)
    expected = {
        rows(lambda i: te.sum(X[i, k], axis=k)): x.sum(
            1, dtype="int64" if "int" in dtype else dtype
        ),
        rows(lambda i: te.min(X[i, k], axis=k)): x.min(1),
        rows(lambda i: te.max(X[i, k], k)): x.max(1),
    }
    check(None, {X: x}, expected)


def test_several_axes_with_any_start_are_reduced_at_once():
    y, x = te.reduce_axis((1, 4), name="y"), te.reduce_axis((-2, 3), name="x")
    B = te.compute((), lambda: te.sum(A[y, x + 2] * x, axis=[y, x]), name="B")
    check(None, {A: a}, {B: (a[1:4, :5] * np.arange(-2, 3)).sum()})


def test_a_reduction_over_nothing_gives_the_identity():
    none, top = te.reduce_axis((3, 3)), np.inf
    expected = {
        rows(lambda i: te.sum(A[i, none], axis=none)): [0] * 5,
        rows(lambda i: te.max(A[i, none], axis=none)): [-top] * 5,
        rows(lambda i: te.min(A[i, none], axis=none)): [top] * 5,
        rows(lambda i: te.sum(A[i, 0], axis=[])): a[:, 0],
    }
    check(None, {A: a}, expected)


def test_where_leaves_terms_out_and_guards_their_reads():
    expected = {
        rows(lambda i: te.sum(A[i, k], axis=k, where=A[i, k] > 0)): a.clip(0).sum(1),
        rows(lambda i: te.sum(A[i, k + i], axis=k, where=k + i < 7)): np.triu(a).sum(1),
        rows(lambda i: te.sum(A[i, k], axis=k, where=i == 2)): a.sum(1) * (np.arange(5) == 2),
    }
    check(None, {A: a}, expected)


def test_init_replaces_the_identity():
    Bias, bias = te.placeholder((5,), name="Bias"), whole(5, seed=1)
    expected = {
        rows(lambda i: te.sum(A[i, k], axis=k, init=10)): a.sum(1) + 10,
        rows(lambda i: te.sum(A[i, k], axis=k, init=Bias[i], where=k < 0)): bias,
        rows(lambda i: te.max(A[i, k], axis=k, init=Bias[i])): np.maximum(a.max(1), bias),
    }
    check(None, {A: a, Bias: bias}, expected)


def test_a_reducer_of_ones_own_also_works_on_plain_values():
    product = te.comm_reducer(
        fcombine=lambda x, y: x * y, fidentity=lambda t: tir.const(1, dtype=t), name="product"
    )
    expected = {
        rows(lambda i: product(A[i, k], axis=k)): a.prod(1),
        rows(lambda i: product(A[i, 0], A[i, 1], 2)): a[:, 0] * a[:, 1] * 2,
        rows(lambda i: te.max(*(A[i, j] for j in range(7)))): a.max(1),
    }
    check(None, {A: a}, expected)


def argmax(x, y):
    first = te.any(x[1] > y[1], te.all(x[1] == y[1], x[0] < y[0]))
    return tir.Select(first, x[0], y[0]), tir.Select(first, x[1], y[1])


@pytest.mark.parametrize("plan", ["plain", "vectorize", "rfactor", "cache_write", "attach"])
def test_a_tuple_reducer_finds_the_argmax(plan):
    reducer = te.comm_reducer(argmax, lambda t0, t1: (tir.const(-1, t0), te.min_value(t1)))
    Where, Best = rows(lambda i: reducer((k, A[i, k]), axis=k))
    Picked = te.compute((5,), lambda i: Best[i] + Where[i], name="Picked")
    s = te.create_schedule(Picked.op)
    match plan:
        case "vectorize":
            s[Where].reorder(k, Where.op.axis[0])
            s[Where].vectorize(Where.op.axis[0])
        case "rfactor":
            partials, _ = s.rfactor(Where, s[Where].split(k, factor=3)[1])
            s[partials].parallel(partials.op.axis[0])
        case "cache_write":
            _, cache = s.cache_write([Where, Best], "local")
            s[cache].compute_at(s[Best], Best.op.axis[0])
        case "attach":
            s[Best].compute_at(s[Picked], Picked.op.axis[0])
    check(s, {A: a}, {Where: a.argmax(1), Picked: a.max(1) + a.argmax(1)})


def test_a_tuple_reducer_sees_only_the_old_totals():
    def softmax_step(x, y):
        top = te.max(x[0], y[0])
        return top, x[1] * te.exp(x[0] - top) + y[1] * te.exp(y[0] - top)

    online = te.comm_reducer(softmax_step, lambda t0, t1: (te.min_value(t0), te.const(0, t1)))
    Top, Total = rows(lambda i: online((A[i, k], 1.0), axis=k))
    total = np.exp(a - a.max(1, keepdims=True)).sum(1)
    check(None, {A: a}, {Top: a.max(1), Total: total}, rtol=1e-5)


def test_two_stages_may_share_a_reduction_axis():
    Mean = te.compute((5,), lambda i: te.sum(A[i, k], axis=k), name="Mean")
    Spread = rows(lambda i: te.max(A[i, k] - Mean[i], axis=k))
    s = te.create_schedule(Spread.op)
    s[Mean].split(k, factor=2)
    s[Mean].compute_at(s[Spread], s[Spread].split(k, factor=3)[0])
    check(s, {A: a}, {Spread: a.max(1) - a.sum(1)})


pair = te.comm_reducer(lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda t0, t1: (0, 0), name="pair")
BAD = {
    "no axis": (lambda i: te.sum(A[i, 0]), "te.reduce_axis"),
    "a numbered axis": (lambda i: te.sum(A[i, 0], axis=0), "cannot reduce over '0'"),
    "a spatial axis": (lambda i: te.sum(A[i, 0], axis=i), "cannot reduce over 'i'"),
    "an axis twice": (lambda i: te.sum(A[i, k], axis=[k, k]), "'k' is reduced over twice"),
    "the axis in init": (lambda i: te.sum(A[i, k], axis=k, init=A[i, k]), "uses the axis 'k'"),
    "too short an init": (lambda i: pair((A[i, k], 1), axis=k, init=0), "'pair' reduces 2"),
    "a vector where": (lambda i: te.sum(i, k, where=k.astype("boolx2")), "te.if_then_else"),
    "a bare extent": (lambda i: te.reduce_axis(7, "r"), "te.reduce_axis((start, stop))"),
    "a bare identity": (lambda i: te.comm_reducer(te.add, 0), "must be a function"),
}


@pytest.mark.parametrize(("body", "phrase"), BAD.values(), ids=BAD)
def test_a_bad_reduction_is_refused(body, phrase):
    with refused(DefinitionError, "test_reduction.py:", phrase):
        rows(body)
