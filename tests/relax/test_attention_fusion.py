"""Attention is one kernel, however it is spelled."""

import re

import numpy as np
import pytest
from helpers.attention import Graph, expected, packed
from helpers.operators import random
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom.script import relax as R

HEADS, WIDTH = 6, 8
SCALE, LEAST = WIDTH**-0.5, float(np.finfo("float32").min)


def heads(x):
    b, n, width = x.struct_info.shape
    return R.permute_dims(R.reshape(x, (b, n, width // WIDTH, WIDTH)), [0, 2, 1, 3])


def merged(y):
    b, _, n, _ = y.struct_info.shape
    return R.reshape(R.permute_dims(y, [0, 2, 1, 3]), (b, n, HEADS * WIDTH))


def flat(x):
    b, h, *matrix = x.struct_info.shape
    return R.reshape(x, (b * h, *matrix))


def transposed(x):
    return R.permute_dims(x, [*range(x.struct_info.ndim - 2), -1, -2])


def repeated(x):
    b, h, n, d = x.struct_info.shape
    each = R.broadcast_to(R.expand_dims(x, 2), (b, h, HEADS // int(h), n, d))
    return R.reshape(each, (b, HEADS, n, d))


def eager(q, k, v, bias):
    scores = R.matmul(heads(q), transposed(heads(k))) / WIDTH**0.5 + bias
    return merged(R.matmul(R.nn.softmax(scores), heads(v)))


def exported(q, k, v, bias):
    """As PyTorch writes `scaled_dot_product_attention` to ONNX, with grouped heads."""
    q, k, v = heads(q), repeated(heads(k)), repeated(heads(v))
    b, _, n, _ = k.struct_info.shape
    k = R.reshape(transposed(flat(k)), (b, HEADS, WIDTH, n))
    weights = R.nn.softmax(R.matmul(q * SCALE**0.5, k * SCALE**0.5) + bias)
    return merged(R.matmul(R.where(R.isnan(weights), 0.0, weights), v))


def batched(q, k, v, bias):
    """Products of three axes, around a softmax of four."""
    q, k, v = heads(q), heads(k), heads(v)
    b, _, n, _ = q.struct_info.shape
    scores = R.reshape(R.matmul(flat(q * SCALE), transposed(flat(k))), (b, HEADS, n, n))
    weights = flat(R.nn.safe_softmax(R.maximum(bias + scores, LEAST)))
    return merged(R.reshape(R.matmul(weights, flat(v)), (b, HEADS, n, WIDTH)))


def operands(batch, length, shared=HEADS):
    sizes = HEADS, shared, shared
    return [random(batch, length, h * WIDTH, seed=n) for n, h in enumerate(sizes)]


def by_head(arrays):
    return [x.reshape(*x.shape[:2], -1, WIDTH) for x in arrays]


@pytest.mark.parametrize(
    ("define", "shared", "sizes"),
    [(eager, HEADS, (2, 53)), (exported, 2, ("b", "n")), (batched, HEADS, ("b", "n"))],
)
def test_attention_that_is_spelled_out_is_one_kernel(define, shared, sizes):
    b, n = sizes
    graph = Graph(define, *((b, n, h * WIDTH) for h in (HEADS, shared, shared)), (b, 1, n, n))
    assert ["key_margins" in x for x in graph.kernels] == [True, False]
    for batch, length in [(1, 1), (3, 17), (2, 101)] if b == "b" else [sizes]:
        arrays, bias = operands(batch, length, shared), random(batch, 1, length, length)
        want = expected(*by_head(arrays), bias).reshape(arrays[0].shape)
        assert_allclose(graph(*arrays, bias), want, atol=2e-6)


def test_the_guard_of_an_exporter_gives_zeros_for_each_row_whose_softmax_is_nan():
    arrays, bias = operands(1, 19), random(1, 1, 19, 19)
    want = expected(*by_head(arrays), bias).reshape(arrays[0].shape)
    bias[..., 2, :], bias[..., 5, 3], bias[..., 7, 0] = -np.inf, np.nan, np.inf
    want[:, [2, 5, 7]] = 0
    graph = Graph(exported, *(x.shape for x in arrays), bias.shape)
    assert_allclose(graph(*arrays, bias), want, atol=2e-6)


def test_with_no_guard_a_row_of_nothing_but_minus_infinity_is_nan():
    arrays, bias = operands(1, 19), np.zeros((1, 1, 19, 19), "float32")
    bias[..., 16:, :] = -np.inf
    got = Graph(eager, *(x.shape for x in arrays), bias.shape)(*arrays, bias)
    assert np.isnan(got[0, 16:]).all() and np.isfinite(got[0, :16]).all()


def test_weights_that_are_also_a_result_are_computed_once():
    def define(q, k, v):
        weights = R.nn.softmax(R.matmul(q, transposed(k)))
        return R.concat([R.matmul(weights, v), weights], 1)

    q, k, v = (random(7, 5, seed=n) for n in range(3))
    graph, powers = Graph(define, q.shape, k.shape, v.shape), np.exp(np.float64(q) @ k.T)
    weights = powers / powers.sum(1, keepdims=True)
    assert sum("softmax" in x for x in graph.kernels) == 1
    assert_allclose(graph(q, k, v), np.hstack([weights @ v, weights]), atol=2e-6)


@pytest.mark.parametrize(("rows", "shared"), [(1, 6), (1, 2), (2, 1), ("m", 3)])
def test_a_few_queries_attend_to_a_cache_of_any_length(rows, shared):
    cache = (1, "n", shared, 20)
    graph = Graph(R.nn.attention, (1, rows, 6, 20), cache, cache)
    assert len(graph.kernels) == (2 if rows == "m" else 1)
    for length, count in (1, 2), (53, 0), (37, 50), (409, 1):
        q = random(1, count if rows == "m" else rows, 6, 20)
        k, v = (random(1, length, shared, 20, seed=n) for n in (1, 2))
        assert_allclose(graph(q, k, v), expected(q, k, v), atol=2e-6)
    assert not graph(q, k[:, :0], v[:, :0]).any()


@pytest.mark.parametrize("hidden", [False, LEAST])
def test_layers_that_share_a_mask_share_its_margins_and_skip_what_it_hides(hidden):
    def define(q, k, v, mask):
        return R.nn.attention(R.nn.attention(q, k, v, mask), k, v, mask, scale=SCALE / 2)

    shape = "b", "n", 2, WIDTH
    graph = Graph(
        define, shape, shape, shape, (("b", 1, "n", "n"), "float32" if hidden else "bool")
    )
    assert (
        len(graph.kernels) == 4 and sum("key_margins" in x for x in graph.kernels) == 1
    )  # And a transpose.
    q, k, v = (random(2, 151, 2, WIDTH, seed=n) for n in range(3))
    seen = np.tri(151, dtype=bool) & (np.arange(151) >= [[[[0]]], [[[53]]]])  # Padded on the left.
    mask = np.where(seen, 0, hidden).astype("float32") if hidden else seen
    want = expected(expected(q, k, v, mask) / 2, k, v, mask)
    assert_allclose(graph(q, k, v, mask), want, atol=2e-6)
    v[0, 96:] = np.nan
    assert_allclose(graph(q, k, v, mask)[0, :96], want[0, :96], atol=2e-6)


def test_a_mask_of_keys_that_a_library_expands_is_never_stored_for_each_query():
    def define(q, k, v, keep):
        b, n = keep.struct_info.shape
        every_query = R.reshape(R.arange(0, n), (1, 1, n, 1)) >= 0
        seen = R.logical_and(every_query, R.reshape(keep, (b, 1, 1, n)))
        return eager(q, k, v, R.where(R.broadcast_to(seen, (b, 1, n, n)), 0.0, LEAST))

    graph = Graph(define, *[("b", "n", HEADS * WIDTH)] * 3, (("b", "n"), "bool"))
    stored = re.findall(r"allocate \w+: \w+\[(.*)\]", graph.built.as_text())
    assert stored and all(shape.count("n") <= 1 for shape in stored)
    arrays, keep = operands(3, 61), np.arange(61) < np.array([[61], [7], [0]])
    want = expected(*by_head(arrays), np.where(keep, 0, LEAST)[:, None, None])
    assert_allclose(graph(*arrays, keep), want.reshape(3, 61, -1), atol=2e-6)


def test_a_row_that_a_band_and_a_bias_hide_between_them_takes_the_mean_of_its_band():
    q, k, v = (random(1, 101, 2, WIDTH, seed=n) for n in range(3))
    bias = np.where(np.arange(101) < 59, LEAST, 0).astype("float32")
    graph = Graph(
        lambda *x: R.nn.attention(*x, causal_mask="TopLeft"), q.shape, k.shape, v.shape, (101,)
    )
    want = expected(q, k, v, np.where(np.tri(101), bias, -np.inf))
    assert_allclose(graph(q, k, v, bias), want, atol=2e-6)


def test_one_build_masks_a_cache_for_one_query_and_for_many():
    cache = "b", "n", 2, WIDTH
    mask = ("b", 1, "m", "n"), "bool"
    graph = Graph(R.nn.attention, ("b", "m", HEADS, WIDTH), cache, cache, mask)
    k, v = (random(2, 131, 2, WIDTH, seed=n) for n in (1, 2))
    for rows in 1, 2, 59:
        q, seen = (
            random(2, rows, HEADS, WIDTH),
            np.tri(rows, 131, 40, bool) & np.ones((2, 1, 1, 1), bool),
        )
        seen[1, ..., :45] = False
        want = expected(q, k, v, seen)
        poisoned = np.where(np.arange(131)[:, None, None] < 40 + rows, v, np.nan)
        assert_allclose(graph(q, k, poisoned, seen)[0], want[0], atol=2e-6)
        assert_allclose(graph(q, k, v, seen), want, atol=2e-6)


def test_a_causal_window_skips_the_keys_on_both_sides():
    shape = 1, "n", 2, WIDTH
    options = {"causal_mask": "BottomRight", "window_size": 10}
    graph = Graph(lambda *x: R.nn.attention(*x, **options), (1, "m", 2, WIDTH), shape, shape)
    q, k, v = (random(1, size, 2, WIDTH, seed=n) for n, size in enumerate((103, 211, 211)))
    want = expected(q, k, v, (np.tri(103, 211, 108) - np.tri(103, 211, 98)) > 0)
    assert_allclose(graph(q[:, -1:], k, v), want[:, -1:], atol=2e-6)
    v[:, :99] = v[:, 156:] = np.nan
    assert_allclose(graph(q, k, v)[:, :48], want[:, :48], atol=2e-6)


@pytest.mark.parametrize(("shared", "causal"), [(HEADS, False), (2, True)])
def test_ragged_attention_is_attention_in_each_sequence(shared, causal):
    shapes = [("t", h, 20) for h in (HEADS, shared, shared)]
    graph = Graph(lambda *x: R.nn.ragged_attention(*x, causal=causal), *shapes, (("s",), "int64"))
    for tokens, offsets in (131, [2, 2, 9, 10, 77, 130]), (1, [0, 1]), (5, [0]), (0, [0, 0]):
        q, k, v = (random(tokens, *shape[1:], seed=n) for n, shape in enumerate(shapes))
        v[:2] = np.nan if tokens > 1 else 1
        want = packed(q, k, v, offsets, causal)
        assert_allclose(graph(q, k, v, np.int64(offsets)), want, atol=2e-6)
    if not causal:
        with pytest.raises(tl.BoundsError, match="out of range"):
            graph(*[random(3, HEADS, 20)] * 3, np.int64([0, 4]))


def test_a_product_that_takes_one_slice_of_its_weights_has_an_epilogue():
    def define(q, k, v):
        weights = R.nn.softmax(R.matmul(q, transposed(k)))
        return R.nn.relu(R.matmul(R.strided_slice(weights, [0], [0], [1]), v))

    q, k, v = (random(n, 40, 16, seed=seed) for seed, n in enumerate((2, 2, 1)))
    powers = np.exp(q[:1] @ k[0].T)
    want = np.maximum(powers / powers.sum(-1, keepdims=True) @ v, 0)
    assert_allclose(Graph(define, q.shape, k.shape, v.shape)(q, k, v), want, atol=1e-5)
