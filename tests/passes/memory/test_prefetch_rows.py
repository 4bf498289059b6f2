"""Automatic prefetches. The interpreter would catch a look ahead that left its array."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.segments import Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

targets = pytest.mark.parametrize("target", ["interp", "llvm"])
MIDDLING, LARGE = 20_000, 600_000


def lookup(rows, row=lambda Ids, i: Ids[i], width=16):
    Table = te.placeholder((rows, width), name="Table")
    Ids = te.placeholder((100,), dtype="int32", name="Ids")
    Out = te.compute((100, width), lambda i, j: Table[row(Ids, i), j], name="Out")
    return te.create_schedule(Out.op), [Table, Ids, Out]


def prefetches(s, args):
    return str(tl.lower(s, args)).count("T.prefetch")


@targets
@pytest.mark.parametrize("checks", [True, False])
@pytest.mark.parametrize("rows", [MIDDLING, LARGE])
def test_looking_past_a_segment_stops_at_the_last_index_and_trusts_none(rows, checks, target):
    p = Segments(gathers=True).by_rows()
    assert prefetches(p.s, p.args)
    f, ids = p.build(target, checks=checks), np.arange(90) * 211
    p.check(f, [0, 3, 3, 70, 90], ids, rows=rows)
    p.check(f, [0, 3, 20], [*ids[:20], *[2**31 - 1, -(2**31)] * 30], rows=rows)


@targets
def test_an_index_of_an_index_is_followed_only_while_it_is_in_range(target):
    s, args = lookup(LARGE, lambda Ids, i: te.if_then_else(i < 20, Ids[Ids[i]], 0))
    assert prefetches(s, args)
    table, ids, out = whole((LARGE, 16)), np.int32([*range(20), *[10**9] * 80]), stale((100, 16))
    tl.build(s, args, target)(table, ids, out)
    assert_array_equal(out, table[np.where(ids < 20, ids, 0)])


def test_a_table_that_fits_the_cache_is_not_prefetched():
    assert prefetches(*lookup(LARGE)) == 2
    assert prefetches(*lookup(MIDDLING, width=32)) == 2
    assert prefetches(*lookup(MIDDLING)) == 0  # A core runs far ahead through rows of one line.
    assert prefetches(*lookup(5 * MIDDLING)) == 1
    assert prefetches(*lookup(1000)) == 0


def test_rows_that_straddle_lines_are_prefetched_from_a_smaller_table():
    assert prefetches(*lookup(2000, width=31)) == 2
    assert prefetches(*lookup(2000, width=16)) == 0


def test_consecutive_rows_are_left_to_the_hardware():
    p = Segments().by_rows()
    assert prefetches(p.s, p.args) == 0


def test_indices_in_scratch_are_not_read_before_they_are_written():
    s, (Table, Ids, Out) = lookup(LARGE)
    s[s.cache_read(Ids, "local", [Out])].compute_at(s[Out], Out.op.axis[0])
    assert prefetches(s, [Table, Ids, Out]) == 0


def test_a_table_that_the_schedule_prefetches_is_left_to_it():
    s, (Table, Ids, Out) = lookup(LARGE)
    s[Out].prefetch(Table, Out.op.axis[0], 4)
    assert prefetches(s, [Table, Ids, Out]) == 1
