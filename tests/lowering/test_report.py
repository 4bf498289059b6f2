import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from fuzz.cases import HEADER, Case
from fuzz.choices import Choices
from helpers import saved_programs

import tenloom as tl
from tenloom import te
from tenloom.lowering.report import census

# How a reader of shape (n, n) uses P and the axis k in 0:3, and why P's region is then too large.
READS = {
    "plain": (lambda P, i, j, k: P[i, j], []),
    "transposed and shifted": (lambda P, i, j, k: P[j + 2, i], []),
    "sliding window": (lambda P, i, j, k: P[i + k, j], []),
    "windows that touch": (lambda P, i, j, k: P[3 * i + k, j], []),
    "even and odd": (lambda P, i, j, k: P[2 * i, j] + P[2 * i + 1, j], []),
    "upsampled": (lambda P, i, j, k: P[i // 2, j // 3], []),
    "clamped": (lambda P, i, j, k: P[te.max(i - 1, 0), j], []),
    "padded": (lambda P, i, j, k: te.if_then_else(i >= 1, P[i - 1, j], 0.0), []),
    "full stencil": (lambda P, i, j, k: sum(P[i + a, j + b] for a in (0, 1) for b in (0, 1)), []),
    "one inside another": (lambda P, i, j, k: P[i + k, j] + P[i + 1, j], []),
    "strided": (lambda P, i, j, k: P[2 * i, j], ["strided"]),
    "windows apart": (lambda P, i, j, k: P[4 * i + k, j], ["strided"]),
    "diagonal": (lambda P, i, j, k: P[i, i], ["slanted"]),
    "skewed": (lambda P, i, j, k: P[i + j, j], ["slanted"]),
    "triangle": (lambda P, i, j, k: te.if_then_else(j <= i, P[i, j], 0.0), ["slanted"]),
    "corners": (lambda P, i, j, k: P[i + 1, j] + P[i, j + 1], ["hull"]),
    "every third": (lambda P, i, j, k: te.if_then_else(i % 3 == 0, P[i, j], 0.0), ["condition"]),
    "squares": (lambda P, i, j, k: P[k * k, j], ["nonlinear"]),
}


@pytest.fixture(params=["counted", "reasoned"])
def method(request, monkeypatch):
    """A large stage is not counted, and must get the same causes."""
    if request.param == "reasoned":
        monkeypatch.setattr(census, "MAX_POINTS", 0)


def kinds(stage):
    return [widening.kind for widening in stage.widenings]


def spans(ranges):
    return [(int(r.min), int(r.extent)) for r in ranges]


def source(*shape):
    X = te.placeholder(shape, name="X")
    return X, te.compute(shape, lambda *i: X(*i) + 1.0, name="P")


def reading(read, n):
    (X, P), k = source(4 * n + 8, 4 * n + 8), te.reduce_axis((0, 3), name="k")
    Out = te.compute((n, n), lambda i, j: te.sum(read(P, i, j, k), axis=k), name="Out")
    return te.create_schedule(Out.op), X, P, Out


@pytest.mark.parametrize("name", READS)
@pytest.mark.parametrize("size", [7, "n"])
@pytest.mark.parametrize("is_split", [False, True])
def test_a_cause_shows_exactly_where_the_box_holds_more_than_is_read(name, size, is_split, method):
    read, expected = READS[name]
    s, _, P, Out = reading(read, te.size_var("n") if size == "n" else size)
    if is_split:
        s[Out].tile(*Out.op.axis, 4, 2)
    assert kinds(tl.explain_bounds(s)[P]) == expected


@pytest.mark.parametrize("name", READS)
def test_the_counts_are_those_of_a_real_call(name):
    read, expected = READS[name]
    s, X, P, Out = reading(read, 7)
    f, out, used = tl.build(s, [X, Out], "interp"), np.zeros((7, 7), "float32"), 0
    f(np.zeros((36, 36), "float32"), out)
    report, compiled = tl.explain_bounds(s)[P], tl.build(s, [X, Out])
    (top, rows), (left, columns) = spans(report.region)
    for y, x in np.ndindex(36, 36):
        poisoned = np.zeros((36, 36), "float32")
        poisoned[y, x] = np.nan
        compiled(poisoned, out)
        if np.isnan(out).any():
            assert top <= y < top + rows and left <= x < left + columns
            used += 1
    spare = f.stats.stores["P"] - used
    waste = f"{spare} of them never read" if spare else "each of them read"
    assert f"{f.stats.stores['P']} elements computed in a call, {waste}" in str(report)
    assert (rows * columns > used) == bool(expected)


@pytest.mark.parametrize(("start", "expected"), [(12, []), (14, []), (15, ["hull"])])
def test_two_requests_are_widened_only_if_they_leave_a_gap(start, expected, method):
    _, P = source(100)
    A = te.compute((10,), lambda i: P[i + 4], name="Same")
    B = te.compute((8,), lambda i: P[i + start], name="Same")
    report = tl.explain_bounds(te.create_schedule([A.op, B.op]))[P]
    assert kinds(report) == expected
    assert sorted(map(spans, report.requests.values())) == [[(4, 10)], [(start, 8)]]


@pytest.mark.parametrize(("length", "expected"), [(20, []), (19, ["output"])])
def test_an_output_is_widened_only_if_its_readers_need_less(length, expected, method):
    X, P = source(20)
    Out = te.compute((length,), lambda i: P[i], name="Out")
    report = tl.explain_bounds(te.create_schedule(Out.op), [X, P, Out])
    assert kinds(report[P]) == expected and kinds(report[Out]) == []
    assert spans(report[P].union) == [(0, length)] and spans(report[P].region) == [(0, 20)]


@pytest.mark.parametrize(
    ("factor", "expected"), [(None, []), (14, []), (28, []), (4, ["wrapped"]), (20, ["slanted"])]
)
def test_a_fused_loop_widens_the_box_only_if_it_stops_inside_a_row(factor, expected, method):
    _, P = source(10, 14)
    Out = te.compute(P.shape, lambda y, x: P[y, x], name="Out")
    s = te.create_schedule(Out.op)
    fused = s[Out].fuse(*Out.op.axis)
    if factor:
        s[P].compute_at(s[Out], s[Out].split(fused, factor=factor)[0])
    assert [kind for kind in kinds(tl.explain_bounds(s)[P]) if kind != "storage"] == expected


def test_a_ragged_cache_is_widened_in_its_region_outside_the_row_and_in_its_storage_inside():
    (_, P), Lengths = source(11), te.placeholder((5,), "int32", name="Lengths")

    def row(n):
        r = te.reduce_axis((0, Lengths[n]), name="r")
        return te.sum(P[r], axis=r)

    Sums = te.compute((5,), row, name="Sums")
    s = te.create_schedule(Sums.op)
    [outside] = tl.explain_bounds(s)[P].widenings
    assert outside.kind == "data" and "Lengths[n]" in outside.cause
    s[P].compute_at(s[Sums], Sums.op.axis[0])
    report = tl.explain_bounds(s)[P]
    assert kinds(report) == ["storage"] and list(map(int, report.storage)) == [11]
    assert "needs min(11, Lengths[n]) and gets 11" in str(report)


def test_a_ragged_loop_that_runs_under_a_guard_says_so():
    X = te.placeholder((6,), name="X")

    def prefix(i):
        r = te.reduce_axis((0, i + 1), name="r")
        return te.sum(X[r], axis=r)

    Y = te.compute((6,), prefix, name="Y")
    s = te.create_schedule(Y.op)
    assert kinds(tl.explain_bounds(s)[Y]) == []
    s[Y].reorder(*Y.op.reduce_axis, *Y.op.axis)
    assert kinds(tl.explain_bounds(s)[Y]) == ["ragged"]


@pytest.mark.parametrize(("factor", "expected"), [(5, []), (8, ["alignment"])])
def test_alignment_is_a_widening_only_if_it_pads(factor, expected):
    _, P = source(4, 10)
    s = te.create_schedule(te.compute(P.shape, lambda i, j: P[i, j]).op)
    s[P].storage_align(P.op.axis[0], factor, 0)
    assert kinds(tl.explain_bounds(s)[P]) == expected


def test_hand_written_code_asks_for_all_of_its_input():
    s, (X, _) = saved_programs.hand_written()
    report = tl.explain_bounds(s)
    assert spans(report[X].requests["Reversed"]) == [(0, 10)]
    assert [kinds(stage) for stage in report.values()] == [[], [], []]
    assert "tensorized with" in str(report)


def test_bounds_are_in_the_users_own_variables():
    n = te.var("n")
    _, P = source(n)
    Out = te.compute((n,), lambda i: P[i], name="Out")
    s = te.create_schedule(Out.op)
    outer, inner = s[Out].split(Out.op.axis[0], factor=4)
    s[P].compute_at(s[Out], outer)
    bounds = te.schedule.InferBound(s)
    assert bounds[Out.op.axis[0]].extent is n and spans([bounds[inner]]) == [(0, 4)]
    assert bounds[outer].extent.free_vars == {n} and str(bounds[outer].extent) == "(n + 3) // 4"
    assert bounds[P.op.axis[0]].min.free_vars == {outer.var}
    assert tl.explain_bounds(s)[P].region[0].min is bounds[P.op.axis[0]].min
    s[P].compute_inline()
    assert te.schedule.InferBound(s)[P.op.axis[0]].extent is n


def test_a_loop_outside_is_told_from_its_namesake_inside():
    X = te.placeholder((4, 30), name="X")
    P = te.compute(X.shape, lambda i, j: X[i, j], name="P")
    Out = te.compute(X.shape, lambda i, j: P[i, j], name="Out")
    s = te.create_schedule(Out.op)
    s[P].compute_at(s[Out], Out.op.axis[0])
    s[P].vectorize(s[P].split(P.op.axis[1], factor=8)[1])
    assert str(tl.explain_bounds(s)[P]).split("\n") == [
        "P: float32[4, 30], computed at i of Out",
        "  requests  Out asks for [Out.i : Out.i + 1, 0:30]",
        "              reading P[Out.i, j]",
        "              relaxing j in 0:30",
        "  union     [Out.i : Out.i + 1, 0:30]",
        "  region    [Out.i : Out.i + 1, 0:30]",
        "            120 elements computed in a call, each of them read",
        "  axes      i in Out.i : Out.i + 1, j in 0:30",
        "            split j by 8 -> j.outer in 0:4, j.inner in 0:8",
        "  loops     for i in 0:1",
        "              for j.outer in 0:4",
        "                for j.inner in 0 : min(8, 30 - j.outer * 8)  (vectorized)",
        "  storage   float32[1, 30], 120 bytes, global scratch",
    ]


def parsed(page):
    return ElementTree.fromstring(page.replace("<details open", "<details"))


def test_names_stay_text_in_the_page():
    name = "<script>\"a\" & 'é'\x01"
    X = te.placeholder((te.var(name),), name=name)
    Y = te.compute(X.shape, lambda *i: X(*i), name=name, varargs_names=[name])
    s = te.create_schedule(Y.op)
    s[Y].split(Y.op.axis[0], factor=2)
    page = parsed(tl.explain_bounds(s)._repr_html_())
    assert not [x for x in page.iter() if x.tag.endswith("script")]
    labels = [x.text for x in page.findall(".//{*}text")]
    assert labels.count(name.replace("\x01", r"\x01")) == 3


@pytest.mark.parametrize("name", ["for", 'l\'été "à" b'])
def test_stages_of_one_name_each_keep_it(name):
    X = te.placeholder((4,), name=name)
    P = te.compute(X.shape, lambda i: X[i], name=name)
    Y = te.compute(X.shape, lambda i: P[i] + X[i], name=name)
    report = tl.explain_bounds(te.create_schedule(Y.op))
    page = parsed(report._repr_html_())
    assert [x.text for x in page.findall(".//summary/b")] == [name] * 3
    boxes = [x.text for x in page.find(".//{*}svg").findall(".//{*}title")]
    assert boxes == [f"{name}: {place}" for place in ("input", "at the root", "output")]
    assert [*report[X].requests] == [name, f"{name} (2)"]


def test_no_two_boxes_of_a_picture_overlap():
    page = parsed(tl.explain_bounds(*saved_programs.scheduled_product())._repr_html_())
    pictures = page.findall(".//{*}svg")
    assert len(pictures) == 5
    for picture in pictures:
        left, _, width, _ = map(float, picture.get("viewBox").split())
        boxes = [
            [float(x.get(k)) for k in ("y", "x", "width")] for x in picture.findall(".//{*}rect")
        ]
        edge = {}
        for y, x, size in sorted(boxes):
            assert edge.get(y, left) <= x <= left + width - size
            edge[y] = x + size


@pytest.mark.parametrize("seed", range(1, 31))
def test_waste_in_a_random_schedule_always_has_a_cause(seed):
    case, names = Case(Choices(seed)), {}
    try:
        exec(HEADER + case.text, names)
        report = tl.explain_bounds(names["s"], names["args"])
    except tl.ScheduleError:
        assert case.may_be_refused
        return
    parsed(report._repr_html_())
    for stage in report.values():
        assert stage.widenings or not re.search("never read", str(stage))


def random_read(chance):
    def index(*axes):
        total = sum(chance.choice([0, 0, 1, 1, 2, 3]) * axis for axis in axes) + chance.randrange(3)
        return chance.choice([total] * 4 + [total // 2, total % 5, te.min(total, 6)])

    def term(P, *axes):
        i, j, k = axes
        read = P[index(i, k, *[j] * (chance.random() < 0.2)), index(j)]
        test = chance.choice([None] * 5 + [i + k >= 2, j < i, j % 2 == 0, i != 2])
        return read if test is None else te.if_then_else(test, read, 0.0)

    return lambda *args: sum(term(*args) for _ in range(chance.choice([1, 1, 2])))


@pytest.mark.parametrize("seed", range(100))
def test_the_form_of_the_indices_explains_all_the_waste_that_counting_finds(seed):
    chance = random.Random(seed)
    (_, P), k = source(60, 30), te.reduce_axis((0, 3), name="k")
    read = random_read(chance)
    Out = te.compute((7, 6), lambda i, j: te.sum(read(P, i, j, k), axis=k), name="Out")
    s = te.create_schedule(Out.op)
    loops = list(s[Out].tile(*Out.op.axis, chance.randint(2, 4), chance.randint(2, 4)))
    if chance.random() < 0.3:
        loops[:2] = [s[Out].fuse(*loops[:2])]
    if chance.random() < 0.6:
        s[P].compute_at(s[Out], chance.choice(loops))
    report = tl.explain_bounds(s)[P]
    # A quotient's bound may overshoot under a split's tail, and only counting can tell.
    assert "loose" not in kinds(report) or "// 2" in str(report)


def test_shared_memory_is_asked_for_by_all_the_threads_of_a_block():
    X = te.placeholder((64,), name="X")
    Y = te.compute(X.shape, lambda i: X[i], name="Y")
    s = te.create_schedule(Y.op)
    shared, (blocks, threads) = s.cache_read(X, "shared", [Y]), s[Y].split(Y.op.axis[0], factor=16)
    s[Y].bind(blocks, te.thread_axis("blockIdx.x"))
    s[Y].bind(threads, te.thread_axis("threadIdx.x"))
    s[shared].compute_at(s[Y], threads)
    report = tl.explain_bounds(s)
    assert int(report[shared].region[0].extent) == 16 and kinds(report[shared]) == []
    assert "relaxing i.inner (threadIdx.x) in 0:16" in str(report[shared])


def test_what_is_not_in_the_schedule_is_refused():
    X, P = source(3)
    report = tl.explain_bounds(te.create_schedule(P.op))
    assert X in report and source(3)[1] not in report
    with pytest.raises(tl.ScheduleError, match="not part of this schedule"):
        report[source(3)[1]]
    with pytest.raises(tl.ArgumentError, match="create_schedule"):
        tl.explain_bounds(P)
