"""`te.update`, against the same loops in Python."""

import random as choices

import numpy as np
import pytest
from helpers.every_target import EVERY_TARGET
from helpers.gradients import check_gradient
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import te, topi
from tenloom.tensor.definition import Definition

IDS = np.int32([2, 0, 2, 4, 2, 0, 1])
PRODUCT = te.comm_reducer(lambda x, y: x * y, lambda dtype: 1)
REDUCERS = {
    "replace": (None, lambda old, new: new),
    "sum": (te.sum, np.add),
    "max": (te.max, np.maximum),
    "product": (PRODUCT, np.multiply),
}


def by_rows(reducer):
    def define(Table, Ids, Rows):
        return te.update(
            Table, Rows.shape, lambda p, j: ((Ids[p], j), Rows[p, j], Ids[p] != 1), reducer, "U"
        )

    return define


def in_turn(step, table, ids, rows):
    table = table.copy()
    for at, row in zip(ids, rows, strict=True):
        if at != 1:
            table[at] = step(table[at], row)
    return table


def placeholders(count=7, width=3):
    shapes = {"Table": (5, width), "Ids": (count,), "Rows": (count, width)}
    return [te.placeholder(x, "int32" if k == "Ids" else "float32", k) for k, x in shapes.items()]


@pytest.mark.parametrize("name", REDUCERS)
def test_each_point_is_applied_in_turn_and_has_a_gradient(name):
    reducer, step = REDUCERS[name]
    arrays = random(5, 3, dtype="float64"), IDS, random(7, 3, dtype="float64")
    check(by_rows(reducer), in_turn(step, *arrays), *arrays)
    check_gradient(by_rows(reducer), *arrays, symbolic=[])


def test_only_the_axes_that_a_position_gives_away_are_spatial():
    Cache, Starts = te.placeholder((2, 9, 4, 6)), te.placeholder((2,), "int32")

    def point(t, b, p, d, e):
        return (b, Starts[b] + t, Starts[p], d + e), 1

    op = te.update(Cache, (3, 2, 2, 2, 2), point).op
    assert (str(list(op.axis)), str(list(op.reduce_axis))) == ("[t, b]", "[p, d, e]")


def test_a_domain_may_be_ragged():
    def owners(Rows, Starts):
        domain = Starts.shape[0] - 1, lambda i: (Starts[i], Starts[i + 1])
        return te.update(Rows, domain, lambda i, r: (r, i))

    check(owners, np.int32([9, 0, 0, 2, 2, 9]), np.full(6, 9, "int32"), np.int32([1, 3, 3, 5]))


def test_several_values_are_reduced_together():
    def step(a, b):
        return [te.if_then_else(b[0] > a[0], y, x) for x, y in zip(a, b, strict=True)]

    def best(Ids, Scores):
        initial = topi.full([5], "float32", -9), topi.full([5], "int32", -1)
        argmax = te.comm_reducer(step, lambda *_: (-np.inf, -1))
        return te.update(initial, Ids.shape, lambda p: (Ids[p], (Scores[p], p)), argmax)[1]

    check(best, np.int32([5, 6, 2, -1, 3]), IDS, np.float32([1, 2, 7, 0, 3, 4, 5]))


def test_a_16_bit_sum_is_rounded_once():
    ones, ids = np.ones(3000, "float16"), np.zeros(3000, "int8")
    found = Run(lambda x, i: topi.unsorted_segment_sum(x, i, 1), ones, ids, target="llvm").outputs
    np.testing.assert_array_equal(found[0], np.float16([3000]), strict=True)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_position_is_checked_unless_its_condition_fails(target):
    arrays = random(1, 3), np.int32([0, 1] * 50), random(100, 3)
    run = Run(by_rows(te.sum), *arrays, symbolic=[1, 100], target=target)
    np.testing.assert_allclose(run.outputs[0], in_turn(np.add, *arrays), 1e-5)
    arrays[1][7] = -3
    with pytest.raises(tl.BoundsError, match=r"-3 .* axis 0 of 'U', of size 1, with B\[7\] = -3"):
        run.kernel(*arrays, *run.outputs)


def shuffle_loops(rng, s, U):
    stage = s[U]
    for _ in range(rng.randrange(3)):
        how = rng.choice(["factor", "nparts"])
        stage.split(rng.choice(stage.leaf_iter_vars), **{how: rng.randrange(2, 5)})
    if rng.random() < 0.3:
        terms = [x for x in stage.leaf_iter_vars if x.kind.value == "reduction"]
        stage = s[s.rfactor(U, rng.choice(terms), rng.randrange(3))]
    stage.reorder(*rng.sample(stage.leaf_iter_vars, len(stage.leaf_iter_vars)))
    for loop in (x for x in stage.leaf_iter_vars if x.kind.value == "spatial"):
        marks = [stage.parallel, stage.unroll, id, id]
        rng.choice([stage.vectorize, id] if loop is stage.leaf_iter_vars[-1] else marks)(loop)
    return stage


@pytest.mark.parametrize("seed", range(30))
def test_no_schedule_changes_a_sum(seed):
    rng, is_by_element = choices.Random(seed), seed % 3 == 0
    count, width = (te.var("n"), te.var("d")) if seed % 2 else (21, 5)
    Table, Ids, Rows = args = placeholders(count, width)
    Twice = te.compute(Rows.shape, lambda p, j: 2 * Rows[p, j])

    def point(p, j):
        return ((Ids[p] + j * is_by_element) % 5, j), Twice[p, j], Ids[p] + j * (seed % 5 == 0) != 1

    U = te.update(Table, Rows.shape, point, te.sum)
    s = te.create_schedule(U)
    stage = shuffle_loops(rng, s, U)
    stage.sum_in_blocks(rng.choice([1, 2, 3, 200]))
    s[Twice].compute_at(stage, stage.leaf_iter_vars[0]) if seed % 4 else s[Twice].compute_inline()
    table, ids, rows = random(5, 5), np.tile(IDS, 3), random(21, 5)
    wanted, found = table.copy(), np.empty_like(table)
    for p, j in np.ndindex(21, 5):
        if ids[p] + j * (seed % 5 == 0) != 1:
            wanted[(ids[p] + j * is_by_element) % 5, j] += 2 * rows[p, j]
    tl.build(s, [*args, U], "interp" if seed % 7 else "llvm")(table, ids, rows, found)
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-5)


def test_a_schedule_that_would_change_the_result_is_refused():
    args = placeholders()
    U = by_rows(None)(*args)
    s = te.create_schedule(U)
    outer, inner = s[U].split(U.op.reduce_axis[0], 2)
    for attempt, why in [
        (lambda: s[U].parallel(outer), "the last must win"),
        (lambda: s[U].bind(inner, te.thread_axis("threadIdx.x")), "the last must win"),
        (lambda: s[U].reorder(inner, outer), "must stay inside 'p.outer'"),
        (lambda: s[U].tile(outer, inner, 2, 2), "must stay inside 'p.outer'"),
        (lambda: s.rfactor(U, outer), "with a reducer"),
        (lambda: tl.lower(s, [*args, U.op.initial[0], U]), "'U.initial', which the update"),
    ]:
        with pytest.raises(tl.ScheduleError, match=why):
            attempt()
    s[U.op.initial[0]].compute_inline()
    with pytest.raises(tl.ScheduleError, match="Leave it whole"):
        tl.lower(s, [*args, U])


@pytest.mark.parametrize(
    ("point", "why"),
    [
        (lambda p: p, "Return `position, value`"),
        (lambda p: ((p, p), 1), "1 axes, but its position has 2"),
        (lambda p: (p * 0.5, 1), "a position in 'U'"),
        (lambda p: (p, 0.5), "would store the float32"),
        (lambda p: (p, (1, 2)), "1 initial values, but is given 2"),
        (lambda p: (p, te.reduce_axis((0, 2), "k")), "uses the axis 'k'"),
        (lambda p: (p, te.sum(p, axis=te.reduce_axis((0, 2)))), "has a reduction"),
    ],
)
def test_a_faulty_definition_is_refused(point, why):
    with pytest.raises(tl.DefinitionError, match=why):
        te.update(te.placeholder((4,), "int32"), (4,), point, name="U")


def test_a_scheduled_update_is_saved_printed_and_hashed():
    args = placeholders()
    U = by_rows(te.sum)(*args)
    s = te.create_schedule(U)
    Copies = s.rfactor(U, s[U].split(U.op.reduce_axis[0], nparts=2)[0])
    s[Copies].parallel(Copies.op.axis[0])
    wanted = str(tl.lower(s, [*args, U]))
    assert str(tl.lower(*tl.ir.load_json(tl.ir.save_json((s, [*args, U]))))) == wanted
    names = {"te": te, "U": U}
    exec(s.script(), names)
    assert str(tl.lower(names["s"], [*args, U])) == wanted
    assert "U.rf" in str(tl.explain_bounds(s, [*args, U]))

    def key(reducer):
        args = placeholders()
        return Definition([*args, U := by_rows(reducer)(*args)], [U]).hash.structure

    assert key(te.sum) == key(te.sum) != key(te.max)


def test_in_place_it_touches_only_the_rows_that_it_writes():
    Table, *rest = placeholders()
    U = by_rows(None)(Table, *rest)
    definition = Definition([Table, *rest, U], [U])
    assert definition.updated_inputs[U] is Table
    own = definition.in_place(U)
    kernel = tl.build(tl.autoschedule(own.outputs), own.args, "interp")
    table, rows = random(5, 3), random(7, 3)
    wanted = in_turn(lambda _, new: new, table, IDS, rows)
    kernel(IDS, rows, table)
    np.testing.assert_array_equal(table, wanted)
    assert kernel.stats.stores.total() == 6 * 3
    Moved = te.update(Table, (3,), lambda j: ((0, j), Table[1, j]))
    assert not Definition([Table, Moved], [Moved]).updated_inputs
