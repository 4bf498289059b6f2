"""An illegal schedule names the stage, the axis, the user's line and the way out."""

import pytest
from helpers.arrays import whole
from helpers.both_targets import check, matmul, next_line, refused, two_stages

import tenloom as tl
from tenloom import ScheduleError, te

A, B, C = matmul()
(i, j), (k,) = C.op.axis, C.op.reduce_axis
X, Y, Z = two_stages()


@pytest.fixture
def s():
    return te.create_schedule([C.op, Z.op])


@pytest.mark.parametrize("primitive", ["parallel", "vectorize"])
def test_a_reduction_axis_cannot_run_at_once(s, primitive):
    with refused(ScheduleError, "'k' of stage 'C'", "rfactor", "'i' or 'j'", next_line()):
        getattr(s[C], primitive)(k)
    _, inner = s[C].split(k, factor=2)
    with refused(ScheduleError, "'k.inner' comes from the reduction axis 'k'", next_line()):
        getattr(s[C], primitive)(inner)


USES = {
    "split": lambda s, axis: s[C].split(axis, factor=2),
    "fuse": lambda s, axis: s[C].fuse(axis, j),
    "reorder": lambda s, axis: s[C].reorder(j, axis),
    "tile": lambda s, axis: s[C].tile(j, axis, 2, 2),
    "vectorize": lambda s, axis: s[C].vectorize(axis),
    "parallel": lambda s, axis: s[C].parallel(axis),
    "unroll": lambda s, axis: s[C].unroll(axis),
    "prefetch": lambda s, axis: s[C].prefetch(A, axis, 1),
    "compute_at": lambda s, axis: s[Y].compute_at(s[C], axis),
    "rfactor": lambda s, axis: s.rfactor(C, axis),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_an_axis_must_be_one_of_the_stages_loops(s, use):
    s[C].split(i, factor=4)
    always = "of stage 'C'", "now [i.outer, i.inner, j, k]", f":{use.__code__.co_firstlineno})"
    with refused(ScheduleError, "axis 'i'", "into [i.outer, i.inner]", *always):
        use(s, i)
    with refused(ScheduleError, "axis 'y'", "belongs to stage 'B'", *always):
        use(s, Y.op.axis[0])
    with refused(ScheduleError, "axis 'r'", "no axis of this schedule", *always):
        use(s, te.reduce_axis((0, 4), name="r"))
    with refused(ScheduleError, "Pass an axis", *always):
        use(s, 0)


def test_an_axis_that_moved_says_where_it_went(s):
    Sum = s.cache_write(C, "local")
    with refused(ScheduleError, "'k' of stage 'C'", "belongs to stage 'C.local'", next_line()):
        s[C].split(k, factor=2)
    s.rfactor(Sum, k)
    with refused(ScheduleError, "'k' of stage 'C.local'", "s[tensor].op", next_line()):
        s[Sum].split(k, factor=2)


BAD = {
    "factor 0": (lambda s: s[C].split(i, factor=0), "'i' of stage 'C'", "at least 1"),
    "nparts -1": (lambda s: s[C].split(i, nparts=-1), "'i' of stage 'C'", "at least 1"),
    "no factor": (lambda s: s[C].split(i), "'i' of stage 'C'", "factor or nparts"),
    "both": (lambda s: s[C].split(i, 2, 2), "'i' of stage 'C'", "factor or nparts"),
    "float factor": (lambda s: s[C].split(i, 13 / 2), "factor of axis 'i'", "int(...)"),
    "axis factor": (lambda s: s[C].split(i, j), "factor of axis 'i'", "scalar arguments"),
    "tile by 0": (lambda s: s[C].tile(i, j, 2, 0), "'j' of stage 'C'", "at least 1"),
    "tile twice": (lambda s: s[C].tile(i, i, 2, 2), "'i' of stage 'C'", "two different"),
    "fuse apart": (lambda s: s[C].fuse(i, k), "'k' of stage 'C'", "Reorder them"),
    "fuse kinds": (lambda s: s[C].fuse(j, k), "'k' of stage 'C'", "one kind"),
    "reorder twice": (lambda s: s[C].reorder(j, i, j), "'j' of stage 'C'", "List it once"),
    "inline a sum": (lambda s: s[C].compute_inline(), "stage 'C'", "compute_at"),
    "inline an input": (lambda s: s[A].compute_inline(), "'A', which is an input", "cache_read"),
    "split an input": (lambda s: s[A].split(i, 2), "'A', which is an input", "cache_read"),
    "attach to itself": (lambda s: s[C].compute_at(s[C], i), "'i' of stage 'C'", "its reader"),
    "rfactor spatial": (lambda s: s.rfactor(C, i), "'i' of stage 'C'", "not a reduction axis"),
    "factor_axis 3": (lambda s: s.rfactor(C, k, 3), "'k' of stage 'C'", "from -3 to 2"),
    "factor_axis None": (lambda s: s.rfactor(C, k, None), "'k' of stage 'C'", "from -3 to 2"),
    "align a sum": (lambda s: s[C].storage_align(k, 8, 1), "'k' of stage 'C'", "[i, j]"),
    "align to 0": (lambda s: s[C].storage_align(i, 0, 1), "'i' of stage 'C'", "at least 1"),
    "align to n": (lambda s: s[C].storage_align(i, te.var(), 1), "stage 'C'", "constant"),
    "no such reader": (lambda s: s.cache_read(X, "local", [C]), "'A' for 'C'", "read it directly"),
    "no readers": (lambda s: s.cache_read(A, "local", []), "'A'", "at least one reader"),
    "swapped": (lambda s: s.cache_read(A, [C], "local"), "not a scope", '"local"'),
    "write an input": (lambda s: s.cache_write(A, "local"), "'A'", "te.compute"),
    "write two stages": (lambda s: s.cache_write([C, Z], "local"), "cache_write", "one stage"),
    "foreign tensor": (lambda s: s[te.placeholder(1, name="Q")], "'Q' is not part", "outputs"),
    "foreign stage": (lambda s: s[Y].compute_at(te.create_schedule(C)[C], i), "'C'", "not part"),
    "no outputs": (lambda s: te.create_schedule([]), "cannot schedule", "output's op"),
}


@pytest.mark.parametrize(("call", "subject", "way_out"), BAD.values(), ids=BAD)
def test_a_refused_call_leaves_the_schedule_as_it_was(s, call, subject, way_out):
    before = str(tl.lower(s, [A, B, C, X, Z]))
    line = f"(test_refusals.py:{call.__code__.co_firstlineno})"
    with refused(tl.TenloomError, subject, way_out, line):
        call(s)
    assert str(tl.lower(s, [A, B, C, X, Z])) == before


def test_a_refused_tile_splits_neither_loop(s):
    s[C].bind(j, te.thread_axis("threadIdx.x"))
    with refused(tl.ScheduleError, "tile axis 'j'", "bound to threadIdx.x"):
        s[C].tile(i, j, 2, 2)
    assert s[C].leaf_iter_vars == [i, j, k]

    State = te.placeholder((8,), name="State")
    Sums = te.scan(te.compute((1,), lambda t: 0.0), te.compute((8,), lambda t: State[t - 1]), State)
    steps = te.create_schedule(Sums.op)[Sums]
    outer, inner = steps.split(Sums.op.scan_axis, 4)
    with refused(tl.ScheduleError, "must stay in order"):
        steps.tile(outer, inner, 2, 2)
    assert steps.leaf_iter_vars == [outer, inner]


def test_a_producer_cannot_be_attached_out_of_a_readers_reach():
    Other = te.compute(X.shape, lambda i, j: Y[i, j] + Z[i, j], name="Other")
    s = te.create_schedule(Other.op)
    line = next_line()
    s[Y].compute_at(s[Z], Z.op.axis[0])
    with refused(ScheduleError, "'B' at axis 'i' of stage 'C'", "'Other' reads it outside", line):
        tl.build(s, [X, Other])
    s[Y].compute_root()
    x = whole((13, 11))
    check(s, {X: x}, {Other: 3 * x + 3})


def test_a_stage_cannot_be_attached_to_one_that_does_not_read_it(s):
    line = next_line()
    s[Y].compute_at(s[C], j)
    with refused(ScheduleError, "'B' at axis 'j' of stage 'C'", "compute_root", line):
        tl.lower(s, [A, B, C, X, Z])


def test_a_stage_cannot_be_attached_to_an_inlined_one(s):
    Cache = s.cache_read(X, "local", [Y])
    line = next_line()
    s[Cache].compute_at(s[Y], Y.op.axis[0])
    s[Y].compute_inline()
    with refused(ScheduleError, "'A.local' at axis 'y'", "'B' is inlined", "a reader of", line):
        tl.lower(s, [A, B, C, X, Z])


def test_a_stage_cannot_stay_attached_to_a_loop_that_cache_write_moved(s):
    Cache = s.cache_read(A, "local", [C])
    line = next_line()
    s[Cache].compute_at(s[C], k)
    s.cache_write(C, "local")
    with refused(ScheduleError, "'A.local' at axis 'k' of stage 'C'", "Attach it after", line):
        tl.lower(s, [A, B, C, X, Z])


def test_an_output_stays_at_the_root(s):
    line = next_line()
    s[Z].compute_at(s[Y], Y.op.axis[0])
    with refused(ScheduleError, "'C', which no other stage reads", "its reader", line):
        tl.lower(s, [A, B, C, X, Z])
    s[Z].compute_inline()
    with refused(ScheduleError, "'C', which no other stage reads", "at the root"):
        tl.lower(s, [A, B, C, X, Z])
