"""A mask is a bound: under `jit` and `autoschedule`, the terms that it removes are skipped."""

import numpy as np
import pytest
from helpers.attention import expected, packed
from helpers.llvm_machines import ARM, AVX2, AVX512
from helpers.operators import random
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.stmt import Allocate, For, Prefetch
from tenloom.ir.visit import statements

LEAST = np.finfo("float32").min


def attend(Q, K, V, masked, softmax=topi.nn.softmax):
    S = topi.einsum("ihd,jhd->hij", Q, K)
    M = te.compute(S.shape, lambda h, i, j: masked(S[h, i, j] * 0.25, i, j), "M")
    return topi.einsum("hij,jhd->ihd", softmax(M), V)


def operands(rows, keys):
    return random(rows, 2, 16), random(keys, 2, 16, seed=1), random(keys, 2, 16, seed=2)


def dense(q, k, v, bias):
    return expected(q[None], k[None], v[None], bias)[0]


def stores(function, *arrays):
    """How many elements the automatic schedule writes in the interpreter, and its result."""
    args = [te.placeholder(x.shape, x.dtype) for x in arrays]
    Out = function(*args)
    kernel = tl.build(tl.autoschedule(Out, AVX2), [*args, Out], "interp")
    kernel(*arrays, out := np.empty([*map(int, Out.shape)], "float32"))
    return sum(kernel.stats.stores.values()), out


POSITIONS = {
    "causal": lambda i, j: j <= i,
    "window": lambda i, j: (j <= i + 3) & (i - 40 < j),
    "steep": lambda i, j: 2 * j >= i,
}


@pytest.mark.parametrize("name", POSITIONS)
def test_a_mask_of_positions_is_right_at_every_length(name):
    def function(Q, K, V):
        return attend(Q, K, V, lambda s, i, j: te.if_then_else(POSITIONS[name](i, j), s, -np.inf))

    jitted = tl.jit(function, symbolic={"Q": {0: "m"}, "K": {0: "n"}, "V": {0: "n"}})
    for rows, keys in (1, 1), (47, 101), (151, 151), (223, 7):
        arrays, seen = operands(rows, keys), POSITIONS[name](*np.indices((rows, keys)))
        want = np.where(seen.any(1)[:, None, None], dense(*arrays, seen), np.nan)
        assert_allclose(jitted(*arrays), want, atol=2e-6)


@pytest.mark.parametrize("rows", [1, 101])
def test_keys_past_a_length_are_never_read(rows):
    def function(Q, K, V, Length):
        return attend(Q, K, V, lambda s, i, j: te.if_then_else(j < Length[0], s, -np.inf))

    (q, k, v), jitted = operands(rows, 211), tl.jit(function)
    for length in 300, 211, 53, 1:
        k[length:] = v[length:] = np.nan
        want = dense(q, k[:length], v[:length], None)
        assert_allclose(jitted(q, k, v, np.int64([length])), want, atol=2e-6)


@pytest.mark.parametrize("hidden", [False, -np.inf, LEAST, -1e4])
def test_a_mask_that_is_data_may_have_holes_and_rows_with_no_key(hidden):
    def function(Q, K, V, Mask):
        def masked(s, i, j):
            return te.if_then_else(Mask[i, j], s, -np.inf) if hidden is False else s + Mask[i, j]

        return attend(Q, K, V, masked, topi.nn.activation.safe_softmax)

    i, j = np.indices((149, 173))
    seen = (j <= i) & (j >= 61) & (random(149, 173) < 1)
    mask = seen if hidden is False else np.where(seen, random(149, 173), hidden).astype("float32")
    q, k, v = operands(149, 173)
    want = dense(q, k, v, mask)
    want[~seen.any(1)] = v.mean(0) if hidden == LEAST else want[~seen.any(1)]
    jitted = tl.jit(function)
    assert_allclose(jitted(q, k, v, mask), want, atol=2e-3 if hidden == -1e4 else 2e-6)
    if hidden != -1e4:
        v[:61] = v[149:] = np.nan
        assert_allclose(jitted(q, k, v, mask)[96:], want[96:], atol=2e-6)


def test_a_softmax_along_the_queries_is_not_taken_for_one_along_the_keys():
    def function(Q, K, V):
        def masked(s, i, j):
            return te.if_then_else(j <= i, s, LEAST)

        return attend(Q, K, V, masked, lambda x: topi.nn.softmax(x, 1))

    q, k, v = operands(60, 131)
    scores = np.where(np.tri(60, 131), np.einsum("ihd,jhd->hij", q, k) * 0.25, LEAST)
    powers = np.exp(scores - scores.max(1, keepdims=True))
    want = np.einsum("hij,jhd->ihd", powers / powers.sum(1, keepdims=True), v)
    assert_allclose(tl.jit(function)(q, k, v), want, atol=1e-5)


def test_a_sum_loops_over_only_the_terms_that_it_chooses():
    def function(X, Lengths):
        k = te.reduce_axis((0, X.shape[1]), "k")
        return te.compute(
            Lengths.shape, lambda i: te.sum(te.if_then_else(k < Lengths[i], X[i, k], 0), k)
        )

    x, lengths = random(5, 1009), np.int32([-4, 0, 7, 30, 2000])
    few, out = stores(function, x, lengths)
    assert_allclose(out, np.where(np.arange(1009) < lengths[:, None], x, 0).sum(1), atol=1e-4)
    assert few < stores(function, x, np.full(5, 1009, "int32"))[0] / 2


def test_a_masked_softmax_keeps_its_zeros_and_its_nans():
    def function(X):
        M = te.compute(X.shape, lambda i, j: te.if_then_else(j < i, X[i, j], -np.inf))
        return topi.nn.softmax(M)

    x = random(131, 257)
    powers = np.exp(np.float64(x)) * np.tri(131, 257, -1)
    with np.errstate(invalid="ignore"):
        assert_allclose(tl.jit(function)(x), powers / powers.sum(1, keepdims=True), atol=1e-6)


@pytest.mark.parametrize(
    ("stop", "where"),
    [
        (lambda i: i + 1, lambda j: None),
        (lambda i: te.min(i // 7 * 7 + 7, 101), lambda j: None),
        (lambda i: te.min(i // 32 * 32 + 32, 101), lambda j: None),
        (lambda i: i + 1, lambda j: j % 3 == 0),
    ],
)
def test_attention_may_be_defined_with_ranges_in_place_of_a_mask(stop, where):
    def function(X):
        def over(reducer, i, term):
            j = te.reduce_axis((0, stop(i)), "j")
            return reducer(term(j), j, where=where(j))

        S = topi.einsum("id,jd->ij", X, X)
        Peak = te.compute((101,), lambda i: over(te.max, i, lambda j: S[i, j]))
        Exp = te.compute(S.shape, lambda i, j: te.exp(S[i, j] - Peak[i]))
        Total = te.compute((101,), lambda i: over(te.sum, i, lambda j: Exp[i, j]))
        Sum = te.compute(X.shape, lambda i, d: over(te.sum, i, lambda j: Exp[i, j] * X[j, d]))
        return te.compute(X.shape, lambda i, d: Sum[i, d] / Total[i])

    x, keys = random(101, 16) / 2, np.arange(101)
    stops = np.array([int(stop(i)) for i in range(101)])
    seen = (keys < stops[:, None]) & (True if where(0) is None else where(keys))
    want = dense(4 * x[:, None], x[:, None], x[:, None], seen)[:, 0]
    assert_allclose(tl.jit(function)(x), want, atol=2e-6)


def ragged(Q, K, V, Starts, Owner):
    def keys(t):
        return te.reduce_axis((Starts[Owner[t]], Starts[Owner[t] + 1]), "u")

    S = topi.einsum("ihd,jhd->hij", Q, K)
    Peak = te.compute(S.shape[:2], lambda h, t: te.max(S[h, t, (u := keys(t))], u), "Peak")
    Exp = te.compute(S.shape, lambda h, t, u: te.exp((S[h, t, u] - Peak[h, t]) * 0.25), "Exp")
    Total = te.compute(Peak.shape, lambda h, t: te.sum(Exp[h, t, (u := keys(t))], u), "Total")
    Weights = te.compute(S.shape, lambda h, t, u: Exp[h, t, u] / Total[h, t], "Weights")
    return te.compute(
        V.shape, lambda t, h, d: te.sum(Weights[h, t, (u := keys(t))] * V[u, h, d], u), "Out"
    )


def test_ragged_attention_keeps_each_sequence_to_itself_and_checks_its_offsets():
    tokens = {0: "tokens"}
    jitted = tl.jit(
        ragged, symbolic=dict.fromkeys(["Q", "K", "V", "Owner"], tokens) | {"Starts": 0}
    )
    lengths = [3, 0, 41, 1, 1, 17, 131, 5]
    starts, owner = np.cumsum([0, *lengths], dtype="int32"), np.repeat(np.int32(range(8)), lengths)
    q, k, v = operands(starts[-1], starts[-1])
    want = packed(q, k, v, starts)
    k[45], v[46], want[45], want[46:63] = np.nan, np.inf, np.nan, np.inf
    assert_allclose(jitted(q, k, v, starts, owner), want, atol=2e-6)
    starts[-1] += 1
    with pytest.raises(tl.BoundsError, match="index 199 is out of range"):
        jitted(q, k, v, starts, owner)


@pytest.mark.parametrize("target", [AVX2, AVX512, ARM])
def test_ragged_attention_needs_memory_linear_in_the_tokens(target):
    args = [te.placeholder((8192, 12, 32)) for _ in "QKV"]
    args += te.placeholder((257,), "int32"), te.placeholder((8192,), "int32")
    args.append(ragged(*args))
    lowered = tl.lower(tl.autoschedule(args[-1], target), args, target=target)["main"]
    sizes = [int(x.buffer.size) for x in statements(lowered.body) if isinstance(x, Allocate)]
    assert max(sizes) <= 8192 * 32


def test_a_tile_of_ragged_attention_prefetches_only_its_own_keys():
    args = [te.placeholder((8192, 12, 32)) for _ in "QKV"]
    args += te.placeholder((257,), "int32"), te.placeholder((8192,), "int32")
    args.append(ragged(*args))
    lowered = tl.lower(tl.autoschedule(args[-1], AVX2), args, target=AVX2)["main"]
    loops = [x for x in statements(lowered.body) if isinstance(x, For)]
    hinting = [x for x in loops if all(isinstance(y, For | Prefetch) for y in statements(x.body))]
    assert hinting and all(int(x.stop) <= 8 for x in hinting)


def test_a_schedule_with_bounds_prints_as_python_that_makes_it_again():
    args = [
        te.placeholder(x.shape, name=name) for x, name in zip(operands(99, 99), "QKV", strict=True)
    ]
    Out = attend(*args, lambda s, i, j: te.if_then_else(j <= i, s, -np.inf))
    schedule, names = tl.autoschedule(Out), {Out.name: Out}
    exec(schedule.script(), names)
    assert schedule.script().count("bound_terms") == 3
    assert str(tl.lower(names["s"], [*args, Out])) == str(tl.lower(schedule, [*args, Out]))
