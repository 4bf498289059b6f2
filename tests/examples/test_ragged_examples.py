"""The ragged examples, each against plain NumPy on one segment at a time."""

import math
import runpy
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers.arrays import stale, whole
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te

EXAMPLES = Path(__file__).parents[2] / "examples"
LENGTHS = [0, 3, 0, 0, 19, 1, 8, 0]
STARTS = np.cumsum([0, *LENGTHS], dtype="int32")
OWNER = np.repeat(np.arange(len(LENGTHS), dtype="int32"), LENGTHS)
SEGMENTS = [slice(*ends) for ends in pairwise(STARTS)]
ROWS = sum(LENGTHS)

targets = pytest.mark.parametrize("target", ["llvm", "interp"])
widths = pytest.mark.parametrize(("width", "is_symbolic"), [(1, False), (21, False), (37, True)])


def built(name, target, width, is_symbolic=False, **options):
    define = runpy.run_path(str(EXAMPLES / f"{name}.py"))[name]
    return tl.build(*define(te.var("width") if is_symbolic else width, **options), target)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def softmax(scores):
    powers = np.exp(scores.astype("float64"))
    return powers / powers.sum(axis=0)


@targets
@widths
def test_segment_sum(target, width, is_symbolic):
    data, out = whole((ROWS, width)), stale((len(LENGTHS), width))
    built("segment_sum", target, width, is_symbolic)(STARTS, data, out)
    assert_array_equal(out, [data[rows].sum(axis=0) for rows in SEGMENTS])


@targets
@widths
def test_segment_max_gives_the_first_of_the_largest(target, width, is_symbolic):
    data, shape = whole((ROWS, width)), (len(LENGTHS), width)
    peak, where = stale(shape), stale(shape, "int32")
    built("segment_max", target, width, is_symbolic)(STARTS, data, peak, where)
    lowest = np.finfo("float32").min
    assert_array_equal(peak, [data[rows].max(axis=0, initial=lowest) for rows in SEGMENTS])
    for found, rows, length in zip(where, SEGMENTS, LENGTHS, strict=True):
        assert_array_equal(found, rows.start + data[rows].argmax(axis=0) if length else -1)


@targets
@widths
def test_segment_softmax_survives_large_scores(target, width, is_symbolic):
    scores, out = normal((ROWS, width)) + 200, stale((ROWS, width))
    built("segment_softmax", target, width, is_symbolic)(STARTS, OWNER, scores, out)
    assert_allclose(out, np.concatenate([softmax(scores[rows]) for rows in SEGMENTS]), rtol=1e-5)


@targets
@widths
def test_softmax_pooling(target, width, is_symbolic):
    scores, data, out = normal(ROWS) + 200, normal((ROWS, width), 1), stale((len(LENGTHS), width))
    f = built("softmax_pooling", target, width, is_symbolic)
    f(STARTS, scores, data, out)
    assert_allclose(out, [softmax(scores[rows]) @ data[rows] for rows in SEGMENTS], atol=1e-5)
    if target == "interp":
        assert f.stats.stores["Exp"] == ROWS


@targets
@widths
def test_embedding_bag(target, width, is_symbolic):
    indices = np.random.default_rng(0).integers(13, size=ROWS)
    weights, table, out = whole(ROWS), whole((13, width), seed=1), stale((len(LENGTHS), width))
    f = built("embedding_bag", target, width, is_symbolic)
    f(STARTS.astype("int64"), indices, weights, table, out)
    assert_array_equal(out, [weights[bag] @ table[indices[bag]] for bag in SEGMENTS])


@targets
@widths
def test_csr_matmul(target, width, is_symbolic):
    matrix = whole((9, 14)) * (whole((9, 14), seed=1) > 2)
    matrix[[0, 4, 8]] = 0
    stored = np.nonzero(matrix)
    starts = np.searchsorted(stored[0], range(10)).astype("int32")
    dense, out = whole((14, width), seed=2), stale((9, width))
    f = built("csr_matmul", target, width, is_symbolic)
    f(starts, stored[1].astype("int32"), matrix[stored], dense, out)
    assert_array_equal(out, matrix @ dense)


@targets
@widths
def test_roi_max_pooling_with_boxes_empty_tiny_and_over_the_edge(target, width, is_symbolic):
    images, bins = whole((2, 9, 11, width)), 3
    boxes = [
        [0, 0, 0, 9, 11],
        [1, 2, 3, 7, 10],
        [1, 4, 4, 5, 5],
        [0, 3, 3, 3, 8],
        [1, -5, 6, 4, 20],
    ]
    out = stale((len(boxes), bins, bins, width))
    built("roi_max_pooling", target, width, is_symbolic, bins=bins)(images, np.int32(boxes), out)

    def cut(first, last, number):
        start, stop = ((last - first) * n / bins + first for n in (number, number + 1))
        return slice(max(math.floor(start), 0), max(math.ceil(stop), 0))

    for b, y, x in np.ndindex(out.shape[:3]):
        image, top, left, bottom, right = boxes[b]
        pixels = images[image, cut(top, bottom, y), cut(left, right, x)]
        assert_array_equal(out[b, y, x], pixels.max(axis=(0, 1)) if pixels.size else 0)


@targets
@pytest.mark.parametrize("depth", [3, 13])
@pytest.mark.parametrize("causal", [False, True])
def test_varlen_attention(target, depth, causal):
    (q, k, v), out = normal((3, ROWS, depth)), stale((ROWS, depth))
    f = built("varlen_attention", target, depth, causal=causal)
    f(STARTS, OWNER, q, k, v, out)
    allowed = (OWNER[:, None] == OWNER) & (np.tri(ROWS, dtype=bool) | (not causal))
    scores = np.where(allowed, q @ k.T / math.sqrt(depth), -np.inf)
    assert_allclose(out, softmax(scores.T).T @ v, atol=1e-5)
    if target == "interp":
        assert f.stats.stores["Exp"] == allowed.sum()


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("segment_sum", "[27. 30. 33.]"),
        ("segment_max", "[-1 -1]"),
        ("segment_softmax", "0.25"),
        ("softmax_pooling", "10.7"),
        ("embedding_bag", "Indices[1] = 40"),
        ("csr_matmul", "[ 8. 11.]"),
        ("roi_max_pooling", "[19. 21.]"),
        ("varlen_attention", "[["),
    ],
)
def test_an_example_runs_by_itself(name, shown, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert shown in capsys.readouterr().out


def test_a_model_learns_through_a_ragged_layer():
    pytest.importorskip("torch")
    assert runpy.run_path(str(EXAMPLES / "ragged_training.py"))["train"](60) > 0.95
