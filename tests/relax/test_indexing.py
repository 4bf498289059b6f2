"""Graph operators whose positions, or whose sizes, come from data."""

import numpy as np
import pytest
from helpers.graphs import assert_graph_gives, run
from helpers.operators import random

import tenloom as tl
from tenloom.script import relax as R

X = random(3, 4, 5)
ROWS, COLUMNS = np.int64([[2], [-3]]), np.int32([4, -1, 0, 0, 2, 1])


def put(x, key, values, join=None):
    x = x.copy()
    join.at(x, key, values) if join else x.__setitem__(key, values)
    return x


def test_index_tensors_broadcast_and_their_axes_go_where_numpy_puts_them():
    def graph(x, i, j):
        keys = [i], [None, i], [i, None, j], [None, i, j], [i, i, j], [1, None, j]
        return [R.index_tensor(x, key) for key in keys]

    def numpy(x, i, j):
        return x[i], x[:, i], x[i, :, j], x[:, i, j], x[i, i, j], x[1, :, j]

    assert_graph_gives(graph, numpy, X, ROWS, COLUMNS)


def test_gathers_count_from_the_end():
    places, pairs = random(3, 4, 2, dtype="int64") % 10 - 5, random(3, 6, 2, dtype="int8") % 6 - 3

    def graph(x, i, p):
        return R.gather_elements(x, i, -1), R.gather_nd(x, p), R.gather_nd(x, p, batch_dims=1)

    def numpy(x, i, p):
        a, b = p[..., 0], p[..., 1]
        return np.take_along_axis(x, i, -1), x[a, b], x[np.arange(3)[:, None], a, b]

    assert_graph_gives(graph, numpy, X, places, pairs)


def test_values_broadcast_and_replace_or_join_what_is_there():
    def graph(x, i, j, v):
        return [
            R.index_put(x, [i, None, j], v, accumulate=True),
            R.index_put(x, [None, i], 7.0),
            R.index_put(x, [i], R.expand_dims(v, 1), reduction="max"),
            R.scatter_nd(x, i, R.take(x, R.const([0, 1]), 0), "mul"),
        ]

    def numpy(x, i, j, v):
        whole = slice(None)
        return [
            put(x, (i, whole, j), v, np.add),
            put(x, (whole, i), 7.0),
            put(x, i, v[:, None], np.maximum),
            put(x, i[:, 0], x[:2], np.multiply),
        ]

    assert_graph_gives(graph, numpy, X, ROWS, COLUMNS, random(4))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_scatter_may_leave_out_the_element_that_it_updates(dtype):
    x, places, updates = np.array([[5, 6, 7], [2, 2, 0], [-4, 1, 3]], dtype)
    modes = [(mode, own) for mode in ("add", "mul", "min", "max", "mean") for own in (True, False)]

    def graph(*args):
        return [R.scatter_elements(*args, 0, mode, include_self=own) for mode, own in modes]

    def numpy(x, places, updates):
        mean = np.mean if dtype == "float32" else lambda terms: sum(terms) // len(terms)
        join = {"add": sum, "mul": np.prod, "min": min, "max": max, "mean": mean}
        for mode, own in modes:
            terms = [[*updates[places == n], *[old] * own] or [old] for n, old in enumerate(x)]
            yield np.array(list(map(join[mode], terms)), dtype)

    assert_graph_gives(graph, numpy, x, places.astype("int64"), updates)


def test_a_mean_of_small_integers_does_not_wrap():
    x, places = np.int8([100, 120, -3]), np.int64([1, 0, 0])
    got = run(lambda x, i: R.scatter_elements(x, i, x, 0, "mean"), x, places)
    np.testing.assert_array_equal(got.numpy(), np.int8([72, 110, -3]), strict=True)


@pytest.mark.parametrize("span", [(1, None, 2), (-3, -1, 1), (-9, 99, 3), (4, 2, 1)])
def test_a_slice_is_replaced(span):
    key = (..., slice(*span))
    assert_graph_gives(
        lambda x, y: [R.slice_scatter(x, y, *span, axis=-1)],
        lambda x, y: [put(x, key, y)],
        X,
        -X[key],
    )


def test_a_mask_takes_its_values_in_order():
    mask, source = X[0] > 0, random(9, 9)
    where = np.broadcast_to(mask, X.shape)

    def graph(x, mask, source):
        return R.masked_scatter(x, mask, source), R.index_put(x, [None, mask], 0.5)

    def numpy(x, mask, source):
        return put(x, where, source.ravel()[: where.sum()]), put(x, where, 0.5)

    assert_graph_gives(graph, numpy, X, mask, source)


@pytest.mark.parametrize(
    "graph",
    [
        lambda x, i: R.index_tensor(x, [i - 1]),
        lambda x, i: R.index_put(x, [None, i + 2], 1.0),
        lambda x, i: R.gather_nd(x, i + 1),
        lambda x, i: R.masked_scatter(x, x > 0.0, R.astype(i, "float32")),
        lambda x, i: R.topk(x, 6),
    ],
)
def test_a_position_out_of_range_is_an_error(graph):
    with pytest.raises(tl.BoundsError):
        run(graph, X, ROWS, symbolic=True)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (lambda x, i: R.index_tensor(x, [i] * 4), "too many indices"),
        (lambda x, i: R.index_tensor(x, [x]), "position"),
        (lambda x, i: R.index_tensor(x, [i > 0]), r"must be R.Tensor\(\(3, 4\)"),
        (lambda x, i: R.index_put(x, [i], x), "broadcast"),
        (lambda x, i: R.topk(x, 6), "cannot take 6"),
        (lambda x, i: R.index_put(i, [i], 1.5), "'x1' is int64, and cannot take 1.5"),
    ],
)
def test_indices_that_cannot_fit_are_refused(graph, message):
    with pytest.raises(tl.DefinitionError, match=message):
        run(graph, X, ROWS)


@pytest.mark.parametrize("k", [0, 1, 7, 40])
@pytest.mark.slow
def test_topk_keeps_the_order_of_ties_and_takes_nan_for_greatest(k):
    x = random(40, 3, dtype="int32").astype("float32") // 3
    x[::9] = np.nan

    def numpy(x):
        for keys in -np.nan_to_num(x, nan=99), x:
            order = np.argsort(keys, 0, kind="stable")[:k]
            yield from (np.take_along_axis(x, order, 0), order)

    assert_graph_gives(lambda x: [*R.topk(x, k, 0), *R.topk(x, k, 0, largest=False)], numpy, x)


@pytest.mark.slow
def test_sorting_and_searching():
    x = random(3, 50, dtype="int32")

    def graph(x, y):
        rows = R.sort(x)
        found = [R.searchsorted(rows, y, right) for right in (False, True)]
        return R.argsort(x, 0, descending=True), *found, R.bucketize(y, R.take(rows, 0, 0))

    def numpy(x, y):
        rows = np.sort(x)
        found = [
            np.array([np.searchsorted(*pair, side) for pair in zip(rows, y, strict=True)])
            for side in ("left", "right")
        ]
        return np.argsort(-x, 0, kind="stable"), *found, np.searchsorted(rows[0], y)

    assert_graph_gives(graph, numpy, x, random(3, 9, dtype="int32") * np.float32(1.5))


def test_nonzero_of_a_given_size_is_cut_short_or_filled_up():
    x = np.float32([[0, 3, 0], [np.nan, -0.0, 1]])
    wanted = np.int64([[0, 1], [1, 0]]), np.int64([[0, 1, 1, -1], [1, 0, 2, -1]])
    assert_graph_gives(lambda x: [R.nonzero(x, 2), R.nonzero(x, 4)], lambda x: wanted, x)


def keys(x, i, j):
    """Subscripts that mean the same to NumPy and to a graph."""
    mask = x[0] > 0.0
    yield from (x[:, 0], x[-1], x[..., None], x[None, 1, ::-2, -2], x[1:, ..., 1:-1], x[()])
    yield from (x[0, 1, 2], x[x.shape[0] - 1, : x.shape[2] - 3], x[[2, 0]], x[i, 1:, j])
    yield from (x[1, :, j], x[:, i, None, j], x[:, i, ..., j], x[..., i, j], x[:, j[2]], x[[]])
    yield from (
        x[x > 0.0],
        x[:, mask],
        x[1, mask, None],
        x[::2, mask[:, 0], 1],
        x[x[:, 0, 0] > 9.0],
    )


@pytest.mark.slow
def test_subscripts_mean_what_they_do_in_numpy():
    assert_graph_gives(lambda *args: list(keys(*args)), keys, X, ROWS, COLUMNS)


@pytest.mark.parametrize("key", [(0, 0, 0, 0), (..., ...), 1.5, True, "a", 3, (0, -5)])
def test_a_subscript_that_numpy_would_refuse_is_refused(key):
    with pytest.raises(tl.TenloomError, match="ind"):
        run(lambda x: x[key], X)


def test_a_position_beyond_a_symbolic_extent_is_an_error_at_the_call():
    with pytest.raises(tl.BoundsError):
        run(lambda x: x[:, -5], X, symbolic=True)


@pytest.mark.parametrize("axis", [None, 0, 1])
@pytest.mark.slow
def test_unique_groups_elements_or_slices(axis):
    def numpy(x):
        values, first, inverse, counts = np.unique(x, True, True, True, axis)
        in_order = np.take(values, np.argsort(first), axis)
        return values, first, inverse.ravel(), counts, in_order

    def graph(x):
        return *R.unique(x, True, True, True, True, axis), R.unique(x, False, axis=axis)

    assert_graph_gives(graph, numpy, random(9, 40, dtype="int8")[[0, 1, 0, 2]].T // 7)


def suppressed(boxes, scores, most, limit, least):
    """Each box in turn, against all that are kept."""
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(1), []
    for n in np.argsort(-scores, kind="stable"):
        shared = (np.minimum(high[n], high[kept]) - np.maximum(low[n], low[kept])).clip(0).prod(1)
        if scores[n] > least and not np.any(shared / (areas[n] + areas[kept] - shared) > limit):
            kept.append(n)
    return kept[:most]


@pytest.mark.parametrize("limits", [(1000, 0.3, -0.5), (5, 0.0, -9.0), (9, 0.5, 9.0)])
@pytest.mark.slow
def test_non_max_suppression_keeps_what_a_plain_search_does(limits):
    boxes, scores = random(2, 300, 4), random(2, 3, 300).round(1)
    pairs = np.ndindex(2, 3)
    wanted = [(b, c, n) for b, c in pairs for n in suppressed(boxes[b], scores[b, c], *limits)]
    got = run(lambda *args: R.non_max_suppression(*args, *limits), boxes, scores, symbolic=True)
    np.testing.assert_array_equal(got.numpy(), np.reshape(wanted, (-1, 3)))
