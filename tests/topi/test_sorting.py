import re

import numpy as np
import pytest
from helpers.llvm_machines import AVX512
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import te, topi


@pytest.mark.parametrize("shape", [(0,), (1,), (13,), (2, 8, 3)])
@pytest.mark.slow
def test_ties_keep_their_order_in_either_direction(shape):
    x, axis = random(*shape, dtype="int32") // 4, len(shape) // 2
    wanted = [np.argsort(keys, axis, kind="stable") for keys in (x, -x)]
    check(lambda a: [topi.argsort(a, None, axis, up, "int64") for up in (1, 0)], wanted, x)


@pytest.mark.slow
def test_long_rows_are_sorted_with_nan_greatest():
    x = random(5, 1000)
    x[:, ::7], x[:, 1::9] = np.nan, -np.inf
    wanted = np.sort(x)
    check(
        lambda a: [topi.sort(a), topi.sort(a, -1, False)],
        [wanted, wanted[:, ::-1]],
        x,
        target="llvm",
    )


@pytest.mark.parametrize(("k", "count"), [(2, 2), (0, 5), (9, 5)])
def test_topk_gives_the_greatest_and_their_positions(k, count):
    x = random(5, 3)
    check(lambda a: topi.topk(a, k, 0), [-np.sort(-x, 0)[:count], np.argsort(-x, 0)[:count]], x)


@pytest.mark.slow
def test_one_build_sorts_rows_of_every_length():
    A = te.placeholder((te.var("n"),), "float32", name="A")
    results = [topi.sort(A), topi.argsort(A), topi.argsort(A.astype("float64"), is_ascend=False)]
    kernel = tl.build(tl.autoschedule(results, "llvm"), [A, *results])
    rng = np.random.default_rng(0)
    for n in [*range(300), 1023, 2048, 2049, 4097, 12_289, 33_000, 65_536, 300_001]:
        a = rng.integers(-n, n + 1, n).astype("float32")
        values, up, down = np.empty_like(a), np.empty(n, "int64"), np.empty(n, "int64")
        kernel(a, values, up, down)
        np.testing.assert_array_equal(values, np.sort(a))
        np.testing.assert_array_equal(up, np.argsort(a, kind="stable"))
        np.testing.assert_array_equal(down, np.argsort(-a, kind="stable"))


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "uint32", "int64", "uint64", "float16", "float64"]
)
@pytest.mark.slow
def test_every_type_is_sorted_up_to_its_limits(dtype):
    a = np.random.default_rng(0).integers(0, 256, 40 * 8, "uint8")
    a = a[:40] > 99 if dtype == "bool" else a.view(dtype)[:40].copy()
    if a.dtype.kind == "f":
        a[:8] = [np.nan, np.inf, 0.0, -0.0, -np.nan, -np.inf, 0.0, np.nan]
    elif dtype != "bool":
        a[:4] = [np.iinfo(dtype).max, np.iinfo(dtype).min] * 2
    up, down, order = tl.jit(lambda a: [topi.sort(a), topi.sort(a, 0, False), topi.argsort(a)])(a)
    np.testing.assert_array_equal(up, np.sort(a), strict=True)
    np.testing.assert_array_equal(down, np.sort(a)[::-1], strict=True)
    np.testing.assert_array_equal(order, np.argsort(a, kind="stable"))


@pytest.mark.parametrize(("shape", "axis"), [((2, 20_001), 1), ((1500, 7), None)])
def test_a_long_search_finds_the_first_or_the_last_of_the_best(shape, axis):
    def define(a):
        return [topi.argmax(a, axis, True), topi.argmin(a, axis, select_last_index=True)]

    search, rng = tl.jit(define), np.random.default_rng(0)
    for special, places in (9, [-1]), (-9, [0]), (-9, [-2000, -3]), (9, [-900, -2]), (np.nan, [77]):
        a = rng.integers(-5, 5, shape).astype("float32")
        a.flat[places] = special
        rows = a.ravel() if axis is None else a
        first, last = search(a)
        np.testing.assert_array_equal(first, a.argmax(axis, keepdims=True), strict=True)
        np.testing.assert_array_equal(last, rows.shape[-1] - 1 - rows[..., ::-1].argmin(-1))


@pytest.mark.parametrize("axis", [0, 1])
def test_only_updates_that_cannot_meet_are_shared_among_threads(axis):
    rng = np.random.default_rng(0)
    a, places = rng.integers(0, 9, (2, 700, 600))
    A, Places = (te.placeholder(a.shape, "int64") for _ in range(2))
    B = topi.scatter_elements(A, Places, A, axis, "add")
    schedule, actual, expected = tl.autoschedule(B, "llvm"), np.empty_like(a), a.copy()
    *_, scattering = re.findall(r"for (\w+) in T.parallel", str(tl.lower(schedule, [A, Places, B])))
    assert scattering.startswith(f"i{1 - axis}")
    tl.build(schedule, [A, Places, B])(a, places, actual)
    rows, columns = np.indices(a.shape)
    np.add.at(expected, (rows, places) if axis else (places, columns), a)
    np.testing.assert_array_equal(actual, expected)


def test_a_sort_is_scheduled_automatically():
    X, x, got = te.placeholder((6, 50)), random(6, 50), np.empty((6, 3), "float32")
    Y = topi.topk(X * 2, 3, ret_type="values") + 1
    tl.build(tl.autoschedule(Y, "llvm"), [X, Y])(x, got)
    np.testing.assert_allclose(got, np.sort(x)[:, :-4:-1] * 2 + 1, 1e-6)


@pytest.mark.parametrize(
    ("mode", "join"),
    [("add", np.add), ("mul", np.multiply), ("min", np.minimum), ("max", np.maximum)],
)
def test_scattered_updates_to_one_position_are_combined(mode, join):
    x, places, updates = random(3, 4, 5), np.int32([[2, 0, 2], [1, 3, 1]]), random(3, 5)
    wanted = x.copy()
    join.at(wanted, tuple(places), updates)
    check(lambda *a: topi.scatter_nd(*a, mode), wanted, x, places, updates, symbolic=[4, 5])


def test_scattered_elements_may_count_from_the_end_but_not_go_past_it():
    x, places, updates = random(2, 5), np.int64([[4, -5, 4], [1, -1, 2]]), random(2, 3)
    wanted = x.copy()
    np.put_along_axis(wanted, places, updates, 1)
    check(lambda *a: topi.scatter_elements(*a, 1), wanted, x, places, updates, target="llvm")
    with pytest.raises(tl.TenloomError, match="index 5 is out of range"):
        Run(lambda *a: topi.scatter_elements(*a, 1), x, places + 1, updates, target="llvm")


def test_argsort_gives_every_position_of_a_long_array():
    got = tl.jit(topi.argsort)(np.zeros(2**24 + 4, "uint8"))[-4:]
    np.testing.assert_array_equal(got, np.arange(2**24, 2**24 + 4), strict=True)


@pytest.mark.slow
def test_argsort_leaves_what_is_not_valid_in_place():
    x, counts = random(4, 11), np.int32([0, 7, 11, 99])
    wanted = [[*np.argsort(row[:n]), *range(n, 11)] for row, n in zip(x, counts, strict=True)]
    check(topi.argsort, np.int64(wanted), x, counts)


@pytest.mark.parametrize("size", [3, 4_000_000], ids=["dense", "sparse"])
@pytest.mark.parametrize(("mode", "update"), [("add", 0.1), ("mul", 1.00001)])
def test_a_long_scatter_does_not_drift(mode, update, size):
    x, updates = np.ones(size, "float32"), np.full(300_000, update, "float32")
    places, wanted = np.full(300_000, -2), np.ones(size)
    wanted[-2] = 1 + updates.sum(dtype=float) if mode == "add" else updates.prod(dtype=float)
    got = tl.jit(lambda *a: topi.scatter_elements(*a, 0, mode))(x, places, updates)
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


@pytest.mark.parametrize("count", [60, 100_000])
def test_rows_that_meet_in_one_are_added_without_drift(count):
    x, rows, places = random(3, 4), np.full((count, 4), 0.1, "float32"), np.ones((1, count), "int8")
    wanted = x + np.outer([0, 1, 0], rows.sum(0, float))
    arrays, options = (x, places, rows), {"tolerance": 2e-6, "target": "llvm"}
    check(lambda *a: topi.scatter_nd(*a, "add"), np.float32(wanted), *arrays, **options)


def test_a_scatter_out_of_range_names_the_result():
    arrays = random(3, 4), np.full((1, 100), 3), random(100, 4)
    with pytest.raises(tl.BoundsError, match="axis 0 of 'T_scatter_nd"):
        Run(lambda *a: topi.scatter_nd(*a, "add"), *arrays, target="llvm")


def test_a_network_shuffles_its_vectors_in_registers():
    X = te.placeholder((32,), "int32", "X")
    Y = topi.sort(X)
    code = tl.build(te.create_schedule(Y.op), [X, Y], AVX512).get_source("ll")
    assert not [line for line in code.splitlines() if "alloca" in line and "pair" in line]
