"""A mask that compares positions is a range of keys, and is never stored."""

import numpy as np
import pytest
from helpers.attention import Graph
from helpers.operators import random
from numpy.testing import assert_allclose

from tenloom.script import relax as R

KEYS, WIDTH = 211, 8
LEAST = float(np.finfo("float32").min)

# Each works on NumPy's arrays as on a graph's values, given `where` and the keys' positions.
MASKS = {
    "causal": lambda where, s, key, at: where(key <= at, s, -np.inf),
    "filled": lambda where, s, key, at: where((key + 2 > at) | (at - key >= 70), LEAST, s),
    "added": lambda where, s, key, at: s + where(~(at < key) & (key > at - 60), 0.0, LEAST),
}


def attention(mask):
    def define(q, k, v, at):
        scores = R.matmul(q, R.permute_dims(k, [0, 1, 3, 2]))
        masked = mask(R.where, scores, R.arange(KEYS), R.reshape(at, (2, 1, -1, 1)))
        return R.matmul(R.nn.softmax(masked), v)

    cache = 2, 1, KEYS, WIDTH
    return Graph(define, (2, 5, "n", WIDTH), cache, cache, ((2, "n"), "int64"))


def expected(mask, q, k, v, at):
    scores = (q @ k.swapaxes(2, 3)).astype("float64")
    scores = mask(np.where, scores, np.arange(KEYS), at[:, None, :, None])
    with np.errstate(invalid="ignore"):
        weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize(
    "name", ["added", *(pytest.param(x, marks=pytest.mark.slow) for x in ("causal", "filled"))]
)
def test_only_the_filled_part_of_a_cache_is_read(name):
    graph, (k, v) = attention(MASKS[name]), (random(2, 1, KEYS, WIDTH, seed=n) for n in (1, 2))
    allocated = [line for line in graph.built.as_text().splitlines() if "allocate" in line]
    assert not any(str(KEYS) in line or str(48 * KEYS) in line for line in allocated)
    for rows in 1, 2, 59:
        q, at = random(2, 5, rows, WIDTH), np.arange(rows) + np.array([[3], [100]])
        is_empty = np.arange(KEYS)[:, None] > at[:, None, -1:, None]
        poisoned = [np.where(is_empty, np.nan, x) for x in (k, v)]
        assert_allclose(graph(q, *poisoned, at), expected(MASKS[name], q, k, v, at), atol=2e-6)
        # A row with no key is NaN or a mean, and one past the end has them all.
        for at[0, 0], at[1, -1] in (-5, KEYS + 5), (2**40, -(2**40)):
            assert_allclose(graph(q, k, v, at), expected(MASKS[name], q, k, v, at), atol=2e-6)


def test_a_mask_that_is_no_range_is_still_applied():
    def mask(where, scores, key, at):
        return where((key < 4) | (key > at), scores, -np.inf)

    q, k, at = random(2, 5, 1, WIDTH), random(2, 1, KEYS, WIDTH), np.array([[9], [180]])
    assert_allclose(attention(mask)(q, k, k, at), expected(mask, q, k, k, at), atol=2e-6)
