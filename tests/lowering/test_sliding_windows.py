import numpy as np
import pytest

import tenloom as tl
from tenloom import te


def stencils(height, width=5, stride=1):
    """Two stencils of three rows, the first padded."""
    rows = stride * height + 2
    X = te.placeholder((rows, width), name="X")
    P = te.compute(X.shape, lambda y, x: X[y, x] * 2, name="P")
    k = te.reduce_axis((0, 3), "k")
    Q = te.compute(
        X.shape,
        lambda y, x: te.sum(P[y + k - 1, x], k, where=te.all(y + k >= 1, y + k <= rows)),
        name="Q",
    )
    Y = te.compute((height, width), lambda y, x: Q[stride * y, x] - Q[stride * y + 2, x], name="Y")
    return X, P, Q, Y


def run(s, X, Y, height, stride=1, target="interp"):
    x = np.random.default_rng(0).integers(-9, 9, (stride * height + 2, 5)).astype("float32")
    kernel, y = tl.build(s, [X, Y], target), np.empty((height, 5), "float32")
    kernel(x, y)
    p = np.pad(2 * x, [(1, 1), (0, 0)])
    q = p[:-2] + p[1:-1] + p[2:]
    assert (y == (q[:-2] - q[2:])[::stride]).all()
    return kernel


def roll(s, tensors, host, loop):
    for tensor in tensors:
        s[tensor].compute_at(s[host], loop)
        s[tensor].rolling_buffer()


@pytest.mark.parametrize("factor", [1, 4])
@pytest.mark.parametrize("height", [11, te.var("height")])
def test_a_chain_computes_each_row_once_into_a_few_rows(height, factor):
    X, P, Q, Y = stencils(height)
    s = te.create_schedule(Y.op)
    roll(s, [P, Q], Y, s[Y].split(Y.op.axis[0], factor)[0])
    stats = run(s, X, Y, 11).stats
    assert stats.stores["P"] == 13 * 5
    assert stats.peak_elements["Q"] == (factor + 2) * 5
    assert stats.peak_elements["P"] <= (factor + 4) * 5


@pytest.mark.parametrize("target", ["interp", "llvm"])
@pytest.mark.parametrize("stride", [1, 2])
def test_each_parallel_strip_has_a_window_of_its_own(stride, target):
    X, P, Q, Y = stencils(11, stride=stride)
    s = te.create_schedule(Y.op)
    strips, rows = s[Y].split(Y.op.axis[0], 4)
    s[Y].parallel(strips)
    roll(s, [P, Q], Y, rows)
    s[P].vectorize(P.op.axis[1])
    run(s, X, Y, 11, stride, target)


def test_a_plain_producer_computes_only_what_the_new_rows_read():
    X, P, Q, Y = stencils(11)
    s = te.create_schedule(Y.op)
    roll(s, [Q], Y, Y.op.axis[0])
    s[P].compute_at(s[Y], Y.op.axis[0])
    assert run(s, X, Y, 11).stats.stores["P"] <= (4 + 3 * 10) * 5


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s, Q, Y: s[Q].compute_root(), "computed at no loop"),
        (lambda s, Q, Y: s[Y].parallel(Y.op.axis[0]), "do not run in order"),
        (lambda s, Q, Y: s[Q].compute_at(s[Y], Y.op.axis[1]), "share none of it"),
        (lambda s, Q, Y: s[Y].fuse(*Y.op.axis), "moves along 2 axes"),
        (lambda s, Q, Y: s[Q].double_buffer(), "double_buffer"),
    ],
)
def test_a_window_that_cannot_slide_is_refused(change, reason):
    X, _, Q, Y = stencils(11)
    s = te.create_schedule(Y.op)
    roll(s, [Q], Y, Y.op.axis[0])
    with pytest.raises(tl.ScheduleError, match=reason):
        change(s, Q, Y)
        tl.lower(s, [X, Y])


def test_a_window_slides_over_clamped_edges():
    rows = te.var("rows")
    X = te.placeholder((rows,), name="X")
    P = te.compute((rows,), lambda y: X[y] * 2, name="P")
    Y = te.compute((rows,), lambda y: P[te.min(y + 1, rows - 1)] - P[te.max(y - 1, 0)], name="Y")
    s = te.create_schedule(Y.op)
    roll(s, [P], Y, Y.op.axis[0])
    kernel, x, y = tl.build(s, [X, Y], "interp"), np.float32([1, 4, 9, 16]), np.empty(4, "float32")
    kernel(x, y)
    assert y.tolist() == [6, 16, 24, 14]
    assert (kernel.stats.stores["P"], kernel.stats.peak_elements["P"]) == (4, 3)
