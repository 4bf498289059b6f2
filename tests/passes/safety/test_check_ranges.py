"""Indices that come from data: a bad one is an error that names it, and a good one never is."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.segments import Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

targets = pytest.mark.parametrize("target", ["interp", "llvm"])


def lookup(element, dtype="int32", count=11):
    """`Out[i] = element(Table, Ids, i)`, for a table of ten."""
    Table = te.placeholder((10,), name="Table")
    Ids = te.placeholder((count,), dtype=dtype, name="Ids")
    Out = te.compute((count,), lambda i: element(Table, Ids, i), name="Out")
    return te.create_schedule(Out.op), [Table, Ids, Out]


def looked_up(f, ids, dtype="int32"):
    """The result, from a table that holds 100 more than its index."""
    out = stale(len(ids))
    f(np.arange(100, 110, dtype="float32"), np.array(ids, dtype), out)
    return out


def plain(Table, Ids, i):
    return Table[Ids[i]]


@targets
@pytest.mark.parametrize("mark", [None, "parallel", "vectorize", "unroll"])
@pytest.mark.parametrize("bad", [10, -1, 2**31 - 1, -(2**31)])
def test_a_bad_index_names_the_tensor_the_value_and_its_source(bad, mark, target):
    s, args = lookup(plain)
    if mark:
        getattr(s[args[-1]], mark)(args[-1].op.axis[0])
    f = tl.build(s, args, target)
    message = rf"index {bad} .*'Table', of size 10, with Ids\[9\] = {bad}\n.*'Out'"
    with pytest.raises(tl.TenloomError, match=message):
        looked_up(f, [*range(9), bad, 9])
    assert_array_equal(looked_up(f, [*range(10), 0]), [*range(100, 110), 100])


@targets
@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32", "int64", "uint64"])
def test_the_extremes_of_any_type_are_reported_as_they_are(dtype, target):
    f = tl.build(*lookup(plain, dtype, count=1), target)
    for bad in filter(None, [np.iinfo(dtype).min, np.iinfo(dtype).max]):
        with pytest.raises(tl.TenloomError, match=rf"'Table'.*Ids\[0\] = {bad}"):
            looked_up(f, [bad], dtype)


@targets
def test_each_axis_is_checked_though_the_offset_lies_inside_the_array(target):
    Table = te.placeholder((4, 5), name="Table")
    Ids = te.placeholder((2,), dtype="int32", name="Ids")
    Out = te.compute((1,), lambda _: Table[Ids[0], Ids[1]], name="Out")
    f = tl.build(te.create_schedule(Out.op), [Table, Ids, Out], target)
    for ids, axis in ((0, 5), 1), ((1, -1), 1), ((4, 0), 0):
        with pytest.raises(tl.TenloomError, match=f"axis {axis} of 'Table'"):
            f(whole((4, 5)), np.int32(ids), stale(1))


@targets
def test_an_index_of_an_index_is_checked_before_it_is_followed(target):
    f = tl.build(*lookup(lambda Table, Ids, i: Table[Ids[Ids[i]]], count=2), target)
    with pytest.raises(tl.TenloomError, match=r"index 1000000000 .*'Ids'"):
        looked_up(f, [10**9, 0])


@targets
def test_any_index_into_an_empty_table_is_bad_but_none_need_be_read(target):
    p = Segments(gathers=True).by_rows()
    f = p.build(target)
    p.check(f, starts=[0, 0], ids=[0], rows=0)
    with pytest.raises(tl.TenloomError, match=r"index 0 .*'Data', of size 0"):
        p.check(f, starts=[0, 1], ids=[0], rows=0)


def test_errors_from_many_threads_name_one_real_culprit_and_leave_the_kernel_usable():
    p = Segments(gathers=True).by_rows()
    f, starts = p.build("llvm"), range(0, 4001, 2)
    for _ in range(20):
        with pytest.raises(tl.TenloomError, match=r"index (\d+) .*'Data'.*Ids\[\1\] = \1\b"):
            p.check(f, starts, ids=range(4000))
    p.check(f, starts, ids=np.arange(4000) % 24)


@targets
@pytest.mark.parametrize("place", ["root", "inline", "attached"])
def test_an_index_into_a_computed_tensor_is_checked_against_its_shape(place, target):
    def element(Table, Ids, i):
        return te.compute((5,), lambda k: Table[k] + 1.0, name="Half")[Ids[i]]

    s, args = lookup(element, count=2)
    half = next(stage for stage in s.stages if stage.op.name == "Half")
    if place == "inline":
        half.compute_inline()
    elif place == "attached":
        half.compute_at(s[args[-1]], args[-1].op.axis[0])
    f = tl.build(s, args, target)
    assert_array_equal(looked_up(f, [4, 0]), [105, 101])
    for bad in 5, -1, 10**9:
        with pytest.raises(tl.TenloomError, match=f"index {bad} .*'Half', of size 5"):
            looked_up(f, [0, bad])


@targets
def test_an_inlined_gather_keeps_its_check(target):
    def element(Table, Ids, i):
        return te.compute((2,), lambda k: Table[Ids[k]], name="Picked")[1 - i] * 2.0

    s, args = lookup(element, count=2)
    next(stage for stage in s.stages if stage.op.name == "Picked").compute_inline()
    with pytest.raises(tl.TenloomError, match=r"'Table'.*Ids\[1\] = 12\n.*'Picked'"):
        looked_up(tl.build(s, args, target), [0, 12])


@targets
def test_an_error_through_two_caches_names_the_tensor_that_the_user_wrote(target):
    s, (Table, Ids, Out) = lookup(plain, count=2)
    s.cache_read(s.cache_read(Table, "shared", [Out]), "local", [Out])
    s.cache_read(Ids, "local", [Out])
    with pytest.raises(tl.TenloomError, match=r"index 12 .* of 'Table',"):
        looked_up(tl.build(s, [Table, Ids, Out], target), [0, 12])


@targets
@pytest.mark.parametrize("schedule", ["plain", "vector", "cache", "cache in a tile"])
@pytest.mark.parametrize(
    "element",
    [
        lambda T, Ids, i: te.if_then_else(te.all(Ids[i] >= 0, Ids[i] < 10), T[Ids[i]], 0.0),
        lambda T, Ids, i: te.if_then_else(te.any(Ids[i] < 0, Ids[i] > 9), 0.0, T[Ids[i]]),
        lambda T, Ids, i: te.if_then_else(Ids[i] * Ids[i] < 49, T[Ids[i]], 0.0),
        lambda T, Ids, i: te.if_then_else(i % 2 == 0, T[Ids[i]], 0.0),
        lambda T, Ids, i: (
            te.all(Ids[i] >= 0, Ids[i] < 10, T[Ids[i]] > 0) * T[te.max(te.min(Ids[i], 9), 0)]
        ),
    ],
)
def test_a_read_that_a_condition_guards_raises_no_error(element, schedule, target):
    s, (Table, Ids, Out) = lookup(element, count=5)
    outer, inner = s[Out].split(Out.op.axis[0], factor=4)
    if schedule == "vector":
        s[Out].vectorize(inner)
    elif schedule != "plain":
        Cache = s.cache_read(Table, "local", [Out])
        s[Cache].compute_at(s[Out], inner if schedule == "cache" else outer)
    f = tl.build(s, [Table, Ids, Out], target)
    assert_array_equal(looked_up(f, [3, -7, 0, 30_000, 6]), [103, 0, 100, 0, 106])


@targets
def test_a_condition_that_guards_one_side_leaves_the_other_checked(target):
    s, args = lookup(lambda T, Ids, i: te.if_then_else(Ids[i] >= 0, T[Ids[i]], 0.0), count=2)
    f = tl.build(s, args, target)
    assert_array_equal(looked_up(f, [-1, 9]), [0, 109])
    with pytest.raises(tl.TenloomError, match=r"index 10 .*'Table'"):
        looked_up(f, [-1, 10])


@targets
@pytest.mark.parametrize("guard", ["where", "if_then_else"])
def test_a_length_past_the_data_is_fine_if_the_terms_are_guarded(guard, target):
    def element(Table, Ids, i):
        r = te.reduce_axis((0, Ids[i]), name="r")
        if guard == "where":
            return te.sum(Table[r * r], axis=r, where=r * r < 5)
        return te.sum(te.if_then_else(r * r < 5, Table[r * r], 0.0), axis=r)

    f = tl.build(*lookup(element, count=2), target)
    assert_array_equal(looked_up(f, [2, 50]), [201, 305])


@targets
def test_a_loose_bound_on_the_indices_raises_no_error(target):
    def element(Table, Ids, i):
        r = te.reduce_axis((0, Ids[i]), name="r")
        return te.sum(Table[r * (6 - r)], axis=r)

    f = tl.build(*lookup(element, count=1), target)
    assert looked_up(f, [7]) == 735
    with pytest.raises(tl.TenloomError, match=r"index -7 .*'Table'"):
        looked_up(f, [8])


@targets
def test_indices_that_no_segment_uses_are_not_checked(target):
    p = Segments(gathers=True).by_rows()
    p.check(p.build(target), starts=[1, 3], ids=[-5, 2, 3, 10**9])


@targets
@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(
    "starts", [[5, -(2**63)], [2**63 - 1, -5], [-(2**63), 5], [0, 2**63 - 1], [2**62, -(2**62) - 9]]
)
def test_ends_whose_difference_overflows_are_an_error(starts, is_split, target):
    p = Segments(dtype="int64")
    if is_split:
        p.stage.split(p.r, factor=4)
    with pytest.raises(
        tl.TenloomError, match=rf"Starts\[\d\] = {max(starts, key=abs)}|{starts[0]}"
    ):
        p.check(p.build(target), starts)


@targets
def test_an_unsigned_length_is_not_taken_for_a_negative_one(target):
    def element(Table, Ids, i):
        r = te.reduce_axis((0, Ids[i]), name="r")
        return te.sum(Table[r], axis=r)

    with pytest.raises(tl.TenloomError, match=rf"Ids\[0\] = {2**64 - 1}"):
        looked_up(tl.build(*lookup(element, "uint64", 1), target), [2**64 - 1], "uint64")


@targets
def test_a_length_that_min_caps_may_be_the_largest_integer(target):
    def element(Table, Ids, i):
        r = te.reduce_axis((0, te.min(Ids[i], 10)), name="r")
        return te.sum(Table[r], axis=r)

    s, args = lookup(element, "int64", 1)
    s[args[-1]].split(args[-1].op.reduce_axis[0], factor=4)
    assert looked_up(tl.build(s, args, target), [2**63 - 1], "int64") == 1045


def test_an_index_that_is_kept_in_range_is_not_checked():
    for element in (
        lambda T, Ids, i: T[Ids[i] % 10],
        lambda T, Ids, i: T[Ids[i] & 7],
        lambda T, Ids, i: T[te.max(te.min(Ids[i], 9), 0)],
        lambda T, Ids, i: te.if_then_else(te.all(Ids[i] >= 0, Ids[i] < 10), T[Ids[i]], 0.0),
    ):
        assert "T.check" not in str(tl.lower(*lookup(element)))


def test_a_range_is_tested_once_for_a_segment_and_an_index_once_for_a_row():
    p = Segments(gathers=True).by_rows()
    lines = str(tl.lower(p.s, p.args)).splitlines()
    segment, row = (line for line in lines if "T.check" in line)
    assert "'Ids'" in segment and "'Data'" in row
    assert (
        lines[lines.index(segment) - 2]
        .lstrip()
        .startswith("if 0 < T.index(Starts[i + 1] - Starts[i])")
    )


@targets
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_without_checks_none_is_emitted_and_the_result_is_the_same(dtype, target):
    p = Segments(gathers=True, dtype=dtype).by_rows()
    assert "T.check" not in str(tl.lower(p.s, p.args, checks=False))
    p.check(p.build(target, checks=False))


@pytest.mark.parametrize("checks", [True, False])
def test_a_certain_overrun_is_refused_at_build(checks):
    with pytest.raises(tl.TenloomError, match=r"index 10 .*'Table'"):
        tl.build(*lookup(lambda Table, Ids, i: Table[i]), checks=checks)


@targets
def test_sizes_that_do_not_fit_fail_before_anything_is_written(target):
    s, args = lookup(lambda Table, Ids, i: Table[i], count=te.var("count"))
    out = stale(11)
    with pytest.raises(tl.TenloomError, match=r"index 10 .*'Table'"):
        tl.build(s, args, target)(whole(10), whole(11, "int32"), out)
    assert_array_equal(out, stale(11))
