"""What `explain_bounds` says of repeated work, intrinsics, long bounds, scans and scopes."""

import re

import numpy as np
import pytest
from helpers import small_device

import tenloom as tl
from tenloom import te


def smoothed(rows, columns):
    """`P` is attached to tiles of 8 rows that overlap by 2, and again for each of `columns`."""
    X = te.placeholder((rows + 2,), name="X")
    P = te.compute(X.shape, lambda i: X[i] * 2.0, name="P")
    Y = te.compute((columns, rows), lambda j, i: P[i] + P[i + 1] + P[i + 2], name="Y")
    s = te.create_schedule(Y.op)
    s[P].compute_at(s[Y], s[Y].split(Y.op.axis[1], 8)[0])
    return s, X, P, Y


def test_a_small_stage_s_repeats_are_those_that_the_interpreter_counts():
    s, X, P, Y = smoothed(30, 3)
    kernel = tl.build(s, [X, Y], "interp")
    kernel(np.ones(32, "float32"), np.empty((3, 30), "float32"))
    report = tl.explain_bounds(s)
    assert report[P].times == kernel.stats.stores["P"] / 32
    assert report[Y].times == 1 and "repeats" not in str(report[Y])


def test_the_repeats_of_a_large_or_symbolic_stage_come_from_its_loops():
    s, _, P, _ = smoothed(80_000, 40)
    assert "repeats   about 50 times over" in str(tl.explain_bounds(s)[P])
    s, _, P, _ = smoothed(80, n := te.var("n"))
    assert tl.explain_bounds(s)[P].times is n


@pytest.mark.parametrize(
    ("capacity", "verdict"), [(2048, "75%"), (1024, "150%, which does not fit")]
)
def test_each_scope_s_occupancy_is_shown_even_if_it_overflows(capacity, verdict):
    device = small_device.register("llvm", capacity)
    report = tl.explain_bounds(*small_device.thirty_cubed("llvm"), device)
    sizes = {name: int(size) for name, size in report.scopes["local.UB"].buffers.items()}
    assert sizes == {"C.local.UB": 16 * 16 * 4, "A.local.UB": 16 * 16, "B.local.UB": 16 * 16}
    assert f"local.UB: 1536 of {capacity} bytes, {verdict}\n" in str(report)
    assert len(re.findall(r"for .*\(tensorized with matrix unit\)", str(report))) == 3
    assert "vectorized" not in str(report)


def test_the_long_parts_of_a_region_are_named_once():
    X, Box = te.placeholder((999,), name="X"), te.placeholder((9, 2), "int32", name="Boxes")
    P = te.compute(X.shape, lambda i: X[i] * 2.0, name="P")

    def total(region, part):
        start, length = Box[region, 0], Box[region, 1] - Box[region, 0]
        k = te.reduce_axis((start + length * part // 7, start + length * (part + 1) // 7), "k")
        return te.sum(P[k], k)

    Y = te.compute((9, 7), total, name="Y")
    s = te.create_schedule(Y.op)
    s[P].compute_at(s[Y], Y.op.axis[1])
    rows = tl.explain_bounds(s)[P].rows
    meanings = dict(line.split(" = ") for line in rows["where"])
    assert set(re.findall(r"part\d+", str(rows))) == set(meanings)
    assert max(map(len, rows["region"])) < 100


def test_each_state_of_a_scan_has_its_own_requests():
    X = te.placeholder((8, 6), name="X")
    states = [te.placeholder((8, n)) for n in (6, 4)]
    firsts = [te.compute((1, x.shape[1]), lambda _, j: X[0, j]) for x in states]
    steps = [te.compute(x.shape, lambda t, j, x=x: x[t - 1, j] + X[t, j]) for x in states]
    Wide, Narrow = te.scan(firsts, steps, states, name="S")
    Y = te.compute((3,), lambda j: Wide[5, j + 3] + Narrow[7, j], name="Y")
    text = str(tl.explain_bounds(te.create_schedule(Y.op))[Wide])
    assert "Y asks for S.v0[5:6, 3:6]" in text and "Y asks for S.v1[7:8, 0:3]" in text
