import numpy as np
import pytest

import tenloom as tl
from tenloom import te


def running_sums(steps, width, back=1):
    X, state = (te.placeholder((steps, width), name=name) for name in ("X", "state"))
    first = te.compute((back, width), lambda t, j: X[t, j], name="first")
    step = te.compute((steps, width), lambda t, j: state[t - back, j] + X[t, j], name="step")
    return X, step, te.scan(first, step, state, name="Sums")


def run(s, X, Y, x, shape, target="interp"):
    kernel, y = tl.build(s, [X, Y], target), np.empty(shape, "float32")
    kernel(x, y)
    return y, kernel


def numbers(*shape):
    return np.random.default_rng(0).integers(-9, 9, shape).astype("float32")


@pytest.mark.parametrize(("back", "rows", "kept"), [(1, [8], 2), (3, [8], 4), (1, [3, 5], 3)])
def test_a_scan_stops_at_the_last_row_read_and_keeps_only_those_in_use(back, rows, kept):
    X, _, Sums = running_sums(9, 5, back)
    Y = te.compute((5,), lambda j: sum(Sums[row, j] for row in rows), name="Y")
    x = numbers(9, 5)
    y, kernel = run(te.create_schedule(Y.op), X, Y, x, 5)
    assert (y == sum(x[row::-back].sum(0) for row in rows)).all()
    assert kernel.stats.peak_elements["Sums"] == kept * 5
    assert kernel.stats.stores["Sums"] == (max(rows) + 1) * 5


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_a_wide_carry_follows_a_parallel_tile_of_symbolic_size(target):
    steps, width = te.var("steps"), te.var("width")
    X, step, Sums = running_sums(steps, width)
    Y = te.compute((width,), lambda j: Sums[steps - 1, j], name="Y")
    s = te.create_schedule(Y.op)
    tiles, _ = s[Y].split(Y.op.axis[0], 4)
    s[Y].parallel(tiles)
    s[Sums].compute_at(s[Y], tiles)
    s[step].widen_carry()
    s[step].vectorize(step.op.axis[1])
    x = numbers(6, 11)
    assert (run(s, X, Y, x, 11, target)[0] == x.sum(0)).all()


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_a_result_is_scanned_in_parallel_tiles(target):
    X, step, Sums = running_sums(6, te.var("width"))
    s = te.create_schedule(Sums.op)
    s[Sums].tile_scan(1, 4, parallel=True)
    s[step].vectorize(step.op.axis[1])
    x = numbers(6, 11)
    assert (run(s, X, Sums, x, x.shape, target)[0] == x.cumsum(0)).all()
    assert "T.parallel" in str(tl.lower(s, [X, Sums]))


def test_an_axis_that_a_step_reads_across_stays_whole():
    X, state = te.placeholder((3, 6), name="X"), te.placeholder((4, 3, 6), name="state")
    first = te.compute((1, 3, 6), lambda _, b, j: X[b, j], name="first")
    step = te.compute((4, 3, 6), lambda t, b, j: state[t - 1, b, 5 - j] + X[b, j], name="step")
    Scan = te.scan(first, step, state, name="Scan")
    Y = te.compute((3, 6), lambda b, j: Scan[3, b, j], name="Y")
    s = te.create_schedule(Y.op)
    with pytest.raises(tl.ScheduleError, match=r"'step' reads state.*not at its own 'j'"):
        s[Scan].tile_scan(2, 2)
    s[Scan].compute_at(s[Y], Y.op.axis[1])
    x = numbers(3, 6)
    y, kernel = run(s, X, Y, x, x.shape)
    assert (y == 2 * (x + x[:, ::-1])).all()
    assert kernel.stats.peak_elements["Scan"] == 2 * 6


@pytest.mark.parametrize(
    ("batch", "is_tiled"), [(1, False), (5, False), (19, True), (te.var("batch"), True)]
)
def test_an_automatic_recurrence_packs_its_weights_and_tiles_its_batch(batch, is_tiled):
    X, W = te.placeholder((6, batch, 72), name="X"), te.placeholder((72, 72), name="W")
    state, k = te.placeholder(X.shape, name="state"), te.reduce_axis((0, 72), "k")
    first = te.compute((1, batch, 72), lambda _, b, j: X[0, b, j])
    Back = te.compute(X.shape, lambda t, b, j: te.sum(state[t - 1, b, k] * W[j, k], k))
    H = te.scan(first, te.compute(X.shape, lambda *at: te.tanh(Back(*at) + X(*at))), state)
    s = tl.autoschedule(H)
    assert "cache_read(W" in s.script()
    assert ("tile_scan(1" in s.script()) == is_tiled
    x, w = numbers(6, batch if isinstance(batch, int) else 21, 72) / 9, numbers(72, 72) / 99
    expected, h = x.astype("float64"), np.empty_like(x)
    for t in range(1, 6):
        expected[t] = np.tanh(expected[t - 1] @ w.T + x[t])
    tl.build(s, [X, W, H])(x, w, h)
    np.testing.assert_allclose(h, expected, atol=1e-5)


def test_a_state_that_no_step_reads_is_tiled_too():
    X, _, _ = running_sums(4, 6)
    states = [te.placeholder(X.shape, name=name) for name in "ab"]
    first = te.compute((1, 6), lambda t, j: (X[t, j], X[t, j]))
    step = te.compute(X.shape, lambda t, j: (states[0][t - 1, j] + X[t, j], states[0][t - 1, j]))
    _, Before = te.scan(first, step, states)
    Y = te.compute((6,), lambda j: Before[3, j])
    s = te.create_schedule(Y.op)
    s[Before].compute_at(s[Y], s[Y].split(Y.op.axis[0], 4)[0])
    x = numbers(4, 6)
    assert (run(s, X, Y, x, 6)[0] == x[:3].sum(0)).all()


@pytest.mark.parametrize("back", [0, 1])
def test_an_update_that_another_reads_is_in_place_if_only_its_own_row_is(back):
    X = te.placeholder((5, 6), name="X")
    a, b = (te.placeholder(X.shape, name=name) for name in "ab")
    first = te.compute((1, 6), lambda t, j: (X[t, j], X[t, j]))
    A = te.compute(X.shape, lambda t, j: a[t - 1, j] + X[t, j], name="A")
    B = te.compute(X.shape, lambda t, j: b[t - 1, j] + A[te.max(t - back, 1), j], name="B")
    _, Sums = te.scan(first, [A, B], [a, b])
    x = numbers(5, 6)
    y, kernel = run(te.create_schedule(Sums.op), X, Sums, x, x.shape)
    terms = x.cumsum(0)[[0, *(max(t - back, 1) for t in range(1, 5))]]
    assert (y == terms.cumsum(0)).all()
    assert ("A" in kernel.stats.stores) == bool(back)
