import numpy as np
import pytest
from helpers.operators import check, random

import tenloom as tl
from tenloom import te, topi
from tenloom.topi.reduction import mean


@pytest.mark.parametrize(
    ("axis", "keepdims"), [(None, False), (-1, True), ((2, 0), False), ((), False)]
)
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "all", "any"])
def test_reductions(name, axis, keepdims):
    x = random(2, 3, 4) > 0 if name in ("all", "any") else random(2, 3, 4)
    expected = getattr(np, name)(x, axis, keepdims=keepdims)
    check(lambda a: getattr(topi, name)(a, axis, keepdims), expected, x)


@pytest.mark.parametrize("name", ["all", "any"])
def test_one_element_decides_a_long_row_wherever_it_is(name):
    places = [0, 255, 256, 8191, 8192, 19_999]
    x = np.zeros((len(places) + 1, 20_000), bool)
    x[range(len(places)), places] = True
    x = (x if name == "any" else ~x).reshape(-1, 100, 200)
    expected = getattr(np, name)(x, (1, 2), keepdims=True)
    check(lambda a: getattr(topi, name)(a, (1, 2), True), expected, x)


def test_reductions_of_nothing_and_of_rank_0():
    check(lambda a: topi.sum(a, 1), np.zeros(2, "float32"), random(2, 0))
    check(topi.prod, np.prod, random(0))
    check(topi.max, np.max, random())
    check(topi.argmax, np.int64(0), random())


@pytest.mark.parametrize("target", ["interp", "llvm"])
@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_positions_break_ties_and_find_nan_as_numpy_does(name, target):
    inf, nan = np.inf, np.nan
    x = np.float32([[1, 3, 3, 1], [-inf] * 4, [inf] * 4, [0, nan, 9, nan], [2, 0, 5, 4]])
    ours, theirs = getattr(topi, name), getattr(np, name)
    expected = theirs(x, 1), 3 - theirs(x[:, ::-1], 1, keepdims=True), theirs(x)
    check(
        lambda a: (ours(a, 1), ours(a, 1, True, select_last_index=True), ours(a)),
        [y.astype("int64") for y in expected],
        x,
        target=target,
    )


def test_the_position_among_extreme_integers():
    check(lambda a: topi.argmax(a, 0), np.int64(0), np.full(3, -128, "int8"))


def test_extremes_keep_infinities_and_nan():
    x = np.float32([[-np.inf, -np.inf], [np.inf, np.inf], [1, np.nan]])
    check(lambda a: [topi.max(a, 1), topi.min(a, 1)], [x.max(1), x.min(1)], x, target="llvm")


@pytest.mark.parametrize("name", ["max", "min", "argmax", "argmin"])
def test_an_empty_axis_has_no_extreme(name):
    with pytest.raises(tl.DefinitionError, match="along axis 1 of 'A'"):
        getattr(topi, name)(te.placeholder((2, 0), name="A"), -1)


def test_narrow_floats_are_summed_wide():
    check(topi.sum, np.float16(2100), np.ones(2100, "float16"), symbolic=())


@pytest.mark.parametrize("axis", [None, 0, -1])
@pytest.mark.slow
def test_running_totals(axis):
    for x in random(2, 3), random(2, 0):
        check(lambda a: topi.cumsum(a, axis), np.cumsum(x, axis), x)
    x = random(3, 4, dtype="int8")
    check(lambda a: topi.cumprod(a, axis, "int64"), np.cumprod(x, axis, "int64"), x)
    check(lambda a: topi.cumsum(a, exclusive=True), np.int64([0, 1, 3]), np.int8([1, 2, 4]))


def test_collapse_sum_undoes_a_broadcast():
    x = random(2, 3, 4)
    check(lambda a: topi.collapse_sum(a, (a.shape[1], 1)), x.sum((0, 2))[:, None], x)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_segment_reductions(name):
    x, offsets = random(7, 3), np.int32([0, 2, 2, 6, 7])
    empty = {"max": -np.inf, "min": np.inf}.get(name, 0)
    rows = [
        getattr(np, name)(part, 0) if len(part) else [empty] * 3
        for part in np.split(x, offsets[1:-1])
    ]
    check(getattr(topi, f"segment_{name}"), np.float32(rows), x, offsets)


@pytest.mark.parametrize(
    ("axis", "text"), [(2, "out of range for 'A'"), ((1, -1), "'A' twice"), (0.5, "integer")]
)
def test_a_bad_axis_is_named(axis, text):
    with pytest.raises(tl.DefinitionError, match=text):
        topi.sum(te.placeholder((2, 3), name="A"), axis)


def test_an_array_is_not_a_tensor():
    with pytest.raises(tl.DefinitionError, match="needs a tensor, but got a ndarray"):
        topi.sum(np.zeros(3))


def test_sums_count_bools():
    x = random(4, 9) > 0
    check(lambda a: topi.sum(a, 1), x.sum(1, "int64"), x)
    check(lambda a: topi.cumsum(a, 1), x.cumsum(1, "int64"), x)


@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_mean_of_integers_is_right_where_their_sum_would_wrap(dtype):
    x = np.full(4, np.iinfo(dtype).max, dtype)
    check(topi.segment_mean, x[:1], x, np.int32([0, 4]), tolerance=0)
    check(lambda a: topi.nn.pool1d(a, 4, 1, 1, 0, "avg"), x[None, None, :1], x[None, None])


def test_a_float_mean_of_timestamps_does_not_wrap():
    x = np.full(10, 1_700_000_000_000_000_000)
    check(lambda a: mean(a, dtype="float64"), np.float64(1.7e18), x)


def test_a_long_product_of_unsigned_bytes_does_not_wrap():
    x = np.full((60_000, 2), 200, "uint8")
    check(
        lambda a: topi.matmul(topi.transpose(a), a), np.full((2, 2), 2_400_000_000), x, tolerance=0
    )


@pytest.mark.parametrize("last", [False, True])
def test_positions_in_long_rows_of_bytes(last):
    x = np.random.default_rng(0).integers(0, 200, (3, 33_001), "uint8")
    x[0, [0, 2047]] = x[1, [2048, 33_000]] = 255
    expected = 33_000 - x[:, ::-1].argmax(1) if last else x.argmax(1)
    check(lambda a: topi.argmax(a, 1, select_last_index=last), expected, x)
