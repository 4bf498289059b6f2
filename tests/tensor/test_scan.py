import itertools

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, next_line, refused

import tenloom as tl
from tenloom import te


def cumulative_sum(shape):
    X = te.placeholder(shape, name="X")
    state = te.placeholder(shape, name="state")
    init = te.compute((1, shape[1]), lambda _, i: X[0, i], name="init")
    update = te.compute(shape, lambda t, i: state[t - 1, i] + X[t, i], name="update")
    return X, init, update, te.scan(init, update, state, inputs=[X], name="Sums")


@pytest.mark.parametrize("rows", [1, 2, 9])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_a_cumulative_sum(rows, is_symbolic):
    X, _, _, Sums = cumulative_sum((te.var("m"), te.var("n")) if is_symbolic else (rows, 5))
    x = whole((rows, 5))
    stats = check(None, {X: x}, {Sums: x.cumsum(0)})
    assert dict(stats.stores) == {"Sums": x.size}


def test_a_scan_of_no_rows_writes_nothing():
    X, _, _, Sums = cumulative_sum((te.var("m"), 5))
    check(None, {X: whole((0, 5))}, {Sums: np.zeros((0, 5))})


@pytest.mark.parametrize("by", [{"factor": 4}, {"nparts": 2}], ids=str)
def test_the_time_axis_splits_and_the_rows_run_in_parallel_vectors(by):
    X, init, update, Sums = cumulative_sum((te.var("m"), te.var("n")))
    s = te.create_schedule(Sums.op)
    s[Sums].split(Sums.op.scan_axis, **by)
    for tensor in init, update:
        outer, inner = s[tensor].split(tensor.op.axis[1], factor=8)
        s[tensor].parallel(outer)
        s[tensor].vectorize(inner)
    x = whole((10, 19))
    check(s, {X: x}, {Sums: x.cumsum(0)})


def test_an_init_of_two_rows_lets_a_step_look_two_back():
    state = te.placeholder((20,), "int64", name="state")
    init = te.compute((2,), lambda t: t.astype("int64"))
    update = te.compute((20,), lambda t: state[t - 1] + state[t - 2])
    expected = [0, 1]
    while len(expected) < 20:
        expected.append(expected[-1] + expected[-2])
    check(None, {}, {te.scan(init, update, state): expected})


def test_several_states_of_different_shapes_step_together():
    m, n = te.var("m"), te.var("n")
    X = te.placeholder((m, n), name="X")
    sums, lagged = te.placeholder((m, n), name="sums"), te.placeholder((m, 2), name="lagged")
    inits = [te.compute((1, n), lambda _, i: X[0, i]), te.compute((1, 2), lambda _, i: 0.0)]
    updates = [
        te.compute((m, n), lambda t, i: sums[t - 1, i] + X[t, i]),
        te.compute((m, 2), lambda t, i: lagged[t - 1, i] + sums[t - 1, 0]),
    ]
    Sums, Lagged = te.scan(init=inits, update=updates, state_placeholder=[sums, lagged])
    x = whole((6, 4))
    lags = np.concatenate([[0], x[:-1, 0].cumsum().cumsum()])
    check(None, {X: x}, {Sums: x.cumsum(0), Lagged: np.stack([lags, lags], 1)})
    check(None, {X: x}, {Lagged: np.stack([lags, lags], 1)})


PLANS = ["root", "inline", "in update", "in scan", "cache", "rfactor", "input in step", "scan in"]


@pytest.mark.parametrize("plan", PLANS)
def test_a_cell_of_several_stages_is_scheduled_like_any_others(plan):
    steps, width = te.var("steps"), 5
    X = te.placeholder((steps, width), "int32", name="X")
    W = te.placeholder((width, width), "int32", name="W")
    state = te.placeholder(X.shape, "int32", name="state")
    k = te.reduce_axis((0, width), name="k")
    Input = te.compute(X.shape, lambda t, i: X[t, i] * 2, name="Input")
    Half = te.compute(X.shape, lambda t, i: state[t - 1, i] // 2, name="Half")
    Mixed = te.compute(X.shape, lambda t, i: te.sum(Half[t, k] * W[k, i], axis=k), name="Mixed")
    update = te.compute(X.shape, lambda t, i: Mixed[t, i] % 17 + Input[t, i], name="update")
    init = te.compute((1, width), lambda _, i: Input[0, i], name="init")
    H = te.scan(init, update, state, name="H")
    Out = te.compute(X.shape, lambda t, i: H[t, i] + 1, name="Out")
    s = te.create_schedule(Out.op)
    match plan:
        case "inline":
            for tensor in Half, Input, update, init:
                s[tensor].compute_inline()
        case "in update":
            outer, _ = s[update].split(update.op.axis[1], factor=2)
            s[Mixed].compute_at(s[update], outer)
            s[Half].compute_at(s[Mixed], k)
        case "in scan":
            _, inner = s[H].split(H.op.scan_axis, factor=4)
            for tensor in Half, Mixed, update:
                s[tensor].compute_at(s[H], inner)
        case "cache":
            s[s.cache_read(state, "local", [Half])].compute_at(s[Half], Half.op.axis[0])
            s.cache_read(W, "local", [Mixed])
            s.cache_write(update, "local")
        case "rfactor":
            s.rfactor(Mixed, s[Mixed].split(k, factor=2)[1])
        case "input in step":
            cache = s.cache_read(Input, "local", [update])
            s[cache].compute_at(s[H], s[H].split(H.op.scan_axis, factor=4)[0])
        case "scan in":
            s[H].compute_at(s[Out], s[Out].split(Out.op.axis[0], factor=4)[0])
    x, w = whole((7, width), "int32"), whole((width, width), "int32", seed=1)
    h = 2 * x
    for t in range(1, 7):
        h[t] += (h[t - 1] // 2 @ w) % 17
    stats = check(s, {X: x, W: w}, {Out: h + 1})
    assert stats.peak_elements["Mixed"] <= width


def test_a_step_may_reduce_over_all_earlier_rows():
    state = te.placeholder((8,), "int32", name="state")

    def catalan(t):
        k = te.reduce_axis((0, t), name="k")
        return te.sum(state[k] * state[t - 1 - k], axis=k)

    Catalan = te.scan(te.compute((1,), lambda _: 1), te.compute((8,), catalan), state)
    check(None, {}, {Catalan: [1, 1, 2, 5, 14, 42, 132, 429]})


def test_one_scan_feeds_another_and_an_input_may_be_the_init():
    X, _, _, Sums = cumulative_sum((6, 3))
    First, state = te.placeholder((1, 3), name="First"), te.placeholder((6, 3), name="state")
    update = te.compute((6, 3), lambda t, i: te.max(state[t - 1, i], Sums[t, i]))
    x, first = whole((6, 3)), whole((1, 3), seed=1)
    expected = np.maximum.accumulate(np.concatenate([first, x.cumsum(0)[1:]]))
    check(None, {X: x, First: first}, {te.scan(First, update, state): expected})


@pytest.mark.parametrize("primitive", ["parallel", "vectorize"])
def test_the_steps_cannot_run_at_once(primitive):
    *_, Sums = cumulative_sum((6, 3))
    stage = te.create_schedule(Sums.op)[Sums]
    with refused(tl.ScheduleError, "'Sums.idx'", "stage 'Sums'", "of the update", next_line()):
        getattr(stage, primitive)(Sums.op.scan_axis)


def test_a_scan_has_no_spatial_loop_to_make():
    *_, Sums = cumulative_sum((6, 3))
    with refused(tl.ScheduleError, "stage 'Sums'", "one that it reads", next_line()):
        te.create_schedule(Sums.op)[Sums].fuse(*Sums.op.axis)


def test_two_scans_cannot_share_a_state():
    X, init, update, Sums = cumulative_sum((6, 3))
    Again = te.scan(init, update, Sums.op.state_placeholder, name="Again")
    with refused(tl.DefinitionError, "'state' is a state of both 'Sums' and 'Again'", "its own"):
        tl.lower(te.create_schedule([Sums.op, Again.op]), [X, Sums, Again])


def test_the_steps_cannot_be_reordered():
    *_, Sums = cumulative_sum((6, 3))
    stage = te.create_schedule(Sums.op)[Sums]
    outer, inner = stage.split(Sums.op.scan_axis, factor=2)
    with refused(tl.ScheduleError, "stage 'Sums'", "in order", next_line()):
        stage.reorder(inner, outer)


@pytest.mark.parametrize("back", [0, 2])
def test_a_step_cannot_read_a_row_that_does_not_exist_yet(back):
    state = te.placeholder((6,), name="state")
    update = te.compute((6,), lambda t: state[t - back] + 1, name="update")
    Scan = te.scan(te.compute((1,), lambda _: 0.0), update, state)
    with refused(tl.BoundsError, "the rows of 'state' so far", "'update'"):
        tl.build(te.create_schedule(Scan.op), [Scan])


def test_a_stage_of_the_cell_cannot_be_used_outside_the_steps():
    X, _, update, Sums = cumulative_sum((6, 3))
    with refused(tl.ScheduleError, "'update' cannot be a result", "scan's own output"):
        tl.build(te.create_schedule(Sums.op), [X, update, Sums])
    Out = te.compute((6, 3), lambda t, i: Sums[t, i] + update[t, i], name="Out")
    with refused(tl.ScheduleError, "'Out' cannot be a result", "scan's own output"):
        tl.build(te.create_schedule(Out.op), [X, Out])


def test_the_init_cannot_read_the_state():
    state = te.placeholder((6,), name="state")
    init = te.compute((1,), lambda t: state[t], name="init")
    Scan = te.scan(init, te.compute((6,), lambda t: state[t - 1]), state, name="Scan")
    with refused(tl.ScheduleError, "'init' depends on that scan's state"):
        tl.build(te.create_schedule(Scan.op), [Scan])


def test_the_cell_cannot_run_for_several_steps_at_once():
    X, _, update, Sums = cumulative_sum((6, 3))
    s = te.create_schedule(Sums.op)
    outer, _ = s[Sums].split(Sums.op.scan_axis, factor=2)
    line = next_line()
    s[update].compute_at(s[Sums], outer)
    with refused(tl.ScheduleError, "'update'", "'Sums.idx.outer'", "inside that scan", line):
        tl.build(s, [X, Sums])


def test_the_parts_must_fit_the_state():
    X, init, update, _ = cumulative_sum((6, 3))
    with refused(tl.DefinitionError, "'update' does not fit", "(6, 4)", "(6, 3)"):
        te.scan(init, update, te.placeholder((6, 4)))
    with refused(tl.DefinitionError, "one init and one update for each"):
        te.scan([init, init], [update], [X])
    with refused(tl.DefinitionError, "must be a placeholder"):
        te.scan(init, update, update)


def doubling_sums(shape):
    X, State = (te.placeholder(shape, "int32", name) for name in ("X", "state"))
    Step = te.compute(shape, lambda t, i: State[t - 1, i] + X[t, i], "step")
    Update = te.compute(shape, lambda t, i: 2 * Step[t, i], "update")
    Rows = te.scan(te.compute((1, shape[1]), lambda t, i: X[t, i]), Update, State)
    return X, State, Step, Update, Rows


def test_a_cache_that_is_wider_than_its_reads_skips_the_rows_to_come():
    n = te.var("n")
    X, State, Step, _, Rows = doubling_sums((2, n))
    s, x = te.create_schedule(Rows.op), whole((2, 3), "int32")
    s[Step].fuse(*Step.op.axis)
    s.cache_read(State, "local", [Step])
    check(s, {n: 3, X: x}, {Rows: [x[0], 2 * (x[0] + x[1])]})


def test_idle_blocks_compute_nothing_from_the_rows_to_come():
    X, _, Step, Update, Rows = doubling_sums((4, 3))
    s, x, rows = te.create_schedule(Rows.op), whole((4, 3), "int32"), np.zeros((4, 3), "int32")
    outer, block = s[Update].split(Update.op.axis[0], 2)
    rest, thread = s[Update].split(outer, 2)
    s[Update].reorder(block, thread, rest)
    s[Update].bind(block, te.thread_axis("blockIdx.x"))
    s[Update].bind(thread, te.thread_axis("threadIdx.x"))
    s[Step].compute_at(s[Update], block)
    tl.build(s, [X, Rows], "interp")(x, rows)
    np.testing.assert_equal(rows, list(itertools.accumulate(x, lambda last, row: 2 * (last + row))))


def test_a_row_to_come_is_refused_through_any_stage():
    State = te.placeholder((5,), "int32", "state")
    Step = te.compute((5,), lambda t: State[t - 1] + 1, "step")
    Update = te.compute((5,), lambda t: Step[te.min(t + 1, 4)], "update")
    Rows = te.scan(te.compute((1,), lambda t: 0), Update, State)
    with refused(tl.BoundsError, "index 1", "the rows of 'state' so far", "'update'"):
        check(None, {}, {Rows: np.zeros(5)})


@pytest.mark.parametrize("rows", [1, te.var("rows")], ids=str)
def test_a_scan_with_no_steps_still_takes_in_its_first_row(rows):
    X, init, _, Sums = cumulative_sum((rows, 3))
    s = te.create_schedule(Sums.op)
    s[init].compute_inline()
    s[Sums].fuse(*s[Sums].split(Sums.op.scan_axis, 2))
    x = whole((1, 3))
    check(s, {X: x}, {Sums: x})


def test_a_scan_that_nothing_reads_does_not_run():
    X, *_, Sums = cumulative_sum((4, 3))
    Out = te.compute((4,), lambda t: te.if_then_else(2 * t == 1, Sums[t, 0], X[t, 1]), "Out")
    s, x = te.create_schedule(Out.op), whole((4, 3))
    s[Sums].compute_at(s[Out], Out.op.axis[0])
    assert not check(s, {X: x}, {Out: x[:, 1]}).stores.get("Sums")


def test_a_prefetch_of_the_state_of_a_scan_inside_the_loop_does_nothing():
    X, _, _, Sums = cumulative_sum((4, 3))
    Out = te.compute((4, 3), lambda t, i: Sums[t, i], "Out")
    s, x = te.create_schedule(Out.op), whole((4, 3))
    s[Sums].compute_at(s[Out], Out.op.axis[0])
    s[Out].prefetch(Sums.op.state_placeholder[0], Out.op.axis[0], 1)
    assert "prefetch" not in str(tl.lower(s, [X, Out]))
    check(s, {X: x}, {Out: x.cumsum(0)})
