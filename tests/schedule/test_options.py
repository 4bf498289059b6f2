"""Loop options and `specialize`: each changes the code and not the result, or is refused."""

import numpy as np
import pytest
from helpers.arrays import stale, whole
from helpers.llvm_machines import AVX2, AVX512, run
from helpers.segments import Segments
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.auto.choices import Choices
from tenloom.auto.scheduler import scheduled
from tenloom.ir.stmt import Allocate, For, If
from tenloom.ir.visit import statements


def product(m, n):
    A, B = te.placeholder((m, 9), name="A"), te.placeholder((9, n), name="B")
    k = te.reduce_axis((0, 9), "k")
    return [A, B, te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")]


def tiled(m, n):
    *_, C = args = product(m, n)
    s = te.create_schedule(C.op)
    tile = s[s.cache_write(C, "local")]
    _, panel, _, j = s[C].tile(*C.op.axis, 6, 32)
    s[C].vectorize(j)
    tile.compute_at(s[C], panel)
    tile.reorder(*tile.op.reduce_axis, *tile.op.axis)
    tile.unroll(tile.op.axis[0])
    tile.vectorize(tile.op.axis[1])
    return s, tile, args


def check_product(s, args, heights, widths):
    kernel = tl.build(s, args)
    for m in heights:
        for n in widths:
            kernel(a := whole((m, 9)), b := whole((9, n)), c := stale((m, n)))
            assert_array_equal(c, a @ b)


def lowered(s, args, kind):
    body = tl.lower(s, args, target=AVX512)["main"].body
    return [x for x in statements(body) if isinstance(x, kind)]


def doubling(size):
    X = te.placeholder((size,), name="X")
    Y = te.compute((size,), lambda i: X[i] * 2, "Y")
    s = te.create_schedule(Y.op)
    outer, inner = s[Y].split(Y.op.axis[0], 1024)
    s[Y].vectorize(inner)
    return s, s[Y], outer, [X, Y]


@pytest.mark.parametrize(
    ("options", "heights"),
    [
        ({"strategy": "round_up", "sizes": [1, 3]}, [6, 1, 3, 5]),
        ({"strategy": "round_up"}, [6, 5]),
        ({"strategy": "round_up", "peel": False}, [6]),
        ({"strategy": "guard"}, [6, None]),
        ({"strategy": "guard", "peel": False}, [None]),
    ],
)
def test_a_tail_has_the_versions_that_it_is_given(options, heights):
    s, tile, args = tiled(te.var("m"), 32)
    tile.tail(tile.op.axis[0], **options)
    sums = [x.body for x in lowered(s, args, For) if x.var.name == "k"]
    assert [None if isinstance(x[-1], If) else len(x) // 2 for x in sums] == heights
    check_product(s, args, range(14), [32])


def test_a_tail_follows_its_axis_through_a_split():
    s, tile, args = tiled(te.var("m"), 32)
    tile.tail(tile.op.axis[0], "guard", peel=False)
    tile.split(tile.op.axis[0], 6)
    assert sum(x.var.name == "k" for x in lowered(s, args, For)) == 1
    check_product(s, args, range(8), [32])


def test_a_tail_is_rounded_up_beside_other_scratch():
    s, tile, args = tiled(te.var("m"), 32)
    s[s.cache_read(args[0], "local", [tile.op])].compute_at(s[args[2]], tile.attachment.axis)
    tile.tail(tile.op.axis[0], "round_up", [2])
    assert [len(x.body) for x in lowered(s, args, For) if x.var.name == "k"] == [12, 4, 10]
    check_product(s, args, range(8), [32])


@pytest.mark.parametrize(("multiple", "most", "row"), [(1, None, 21), (8, None, 24), (8, 99, 21)])
def test_rows_are_padded_as_asked(multiple, most, row):
    s, tile, args = tiled(6, 21)
    tile.pad_rows(multiple, most)
    assert [int(x.buffer.shape[-1]) for x in lowered(s, args, Allocate)] == [row]
    check_product(s, args, [6], [21])


def test_rows_of_any_length_can_be_padded():
    s, tile, args = tiled(6, te.var("n"))
    tile.compute_root()
    tile.pad_rows(8)
    assert "(n + 7) // 8 * 8" in str(tl.lower(s, args))
    check_product(s, args, [6], [0, 1, 8, 37])


@pytest.mark.parametrize("target", ["interp", "llvm"])
def test_strips_and_prefetches_are_obeyed_where_the_defaults_have_none(target):
    p = Segments(gathers=True, width=21)
    p.stage.reorder(p.r, p.j)
    p.stage.vectorize(p.j)
    p.stage.prefetch_rows(0)
    assert not any(x in str(tl.lower(p.s, p.args)) for x in ("_held", "T.prefetch"))
    p.stage.strip_accumulators(8, terms=3)
    p.stage.prefetch_rows(256)
    assert all(x in str(tl.lower(p.s, p.args)) for x in ("_held", "T.prefetch"))
    p.check(p.build(target), [0, 0, 7, 30], np.arange(30) % 24)


def test_strips_can_be_turned_off():
    p = Segments(width=300)
    p.stage.reorder(p.r, p.j)
    p.stage.vectorize(p.j)
    p.stage.strip_accumulators(0)
    assert "_held" not in str(tl.lower(p.s, p.args))


@pytest.mark.parametrize(("size", "least", "streams"), [(4096, 0, True), (1 << 23, None, False)])
def test_stores_are_streamed_as_asked(size, least, streams):
    s, stage, _, args = doubling(size)
    stage.stream_stores(least)
    for target in AVX2, "llvm -mtriple=aarch64-linux-gnu":
        assert ("nontemporal" in tl.build(s, args, target).get_source("ll")) == streams
    tl.build(s, args)(x := whole(size), y := stale(size))
    assert_array_equal(y, 2 * x)


@pytest.mark.parametrize("size", [20_000, te.var("n")])
@pytest.mark.parametrize("least", [100, 10**7])
def test_threads_wake_for_the_work_that_is_given(size, least):
    s, stage, outer, args = doubling(size)
    stage.parallel(outer, min_work=least)
    x, y = whole(20_000), stale(20_000)
    outcome = run(tl.lower(s, args)["main"], x, y, *[20_000] * (not isinstance(size, int)))
    assert bool(outcome.tasks) == (least == 100)
    assert_array_equal(y, 2 * x)


def test_each_version_knows_its_condition():
    s, _, args = tiled(6, n := te.var("n"))
    s[args[2]].specialize(n == 32)
    s[args[2]].specialize(n % 32 == 0)
    first = lowered(s, args, If)[0]
    for version in first.then, first.otherwise[0].then:
        assert "predicate" not in str(version)
    check_product(s, args, [6], [0, 31, 32, 64, 70])


def test_options_survive_printing_and_saving():
    s, tile, args = tiled(m := te.var("m"), 40)
    tile.tail(tile.op.axis[0], "round_up", [3], peel=False)
    tile.pad_rows(8)
    s[args[2]].parallel(s[args[2]].leaf_iter_vars[0], min_work=5)
    s[args[2]].stream_stores(None)
    s[args[2]].specialize(m < 7)
    exec(s.script(), pasted := {"C": args[2]})
    for again in (pasted["s"], args), tl.ir.load_json(tl.ir.save_json((s, args))):
        assert str(tl.lower(*again)) == str(tl.lower(s, args))
    for step in tl.explain_lowering(s, args):
        tl.ir.assert_structural_equal(tl.script.from_source(step.module.script()), step.module)
        tl.ir.assert_structural_equal(tl.ir.load_json(tl.ir.save_json(step.module)), step.module)
    assert "min_work=5" in step.module.script()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda out, tile: out.tail(out.leaf_iter_vars[-1], "round_up"), "no reduction"),
        (lambda out, tile: tile.tail(tile.op.reduce_axis[0], "round_up"), "last two loops"),
        (lambda out, tile: tile.tail(tile.op.axis[0], "shift"), "'guard' or 'round_up'"),
        (lambda out, tile: tile.tail(tile.op.axis[0], "guard", [2]), "takes sizes"),
        (lambda out, tile: tile.tail(tile.op.axis[0], "round_up", [0]), "tail sizes"),
        (lambda out, x: (x.tail(i := x.op.axis[0], "round_up"), x.parallel(i)), "'guard'"),
        (lambda out, tile: tile.strip_accumulators(8), "just outside 'j.c'"),
        (lambda out, tile: tile.strip_accumulators(8.5), "strip width"),
        (lambda out, tile: out.pad_rows(8), "keeps its layout"),
        (lambda out, tile: tile.prefetch_rows(64), "no row at an index"),
        (lambda out, tile: tile.prefetch_rows([64, 128]), "a size for each"),
        (lambda out, tile: tile.stream_stores(), "Only a result"),
        (lambda out, tile: out.parallel(out.leaf_iter_vars[0], -1), "min work"),
        (lambda out, tile: out.specialize(out.op.axis[0] < 3), "no axis"),
        (lambda out, tile: out.specialize(True), "symbolic sizes"),
    ],
)
def test_an_option_that_cannot_apply_is_refused_at_its_line(mistake, message):
    s, tile, args = tiled(te.var("m"), 40)
    with pytest.raises(tl.ScheduleError, match=rf"(?s)test_options.py.*{message}"):
        mistake(s[args[2]], tile)
        tl.lower(s, args)


def test_the_work_of_a_ragged_loop_cannot_be_counted():
    p = Segments()
    p.stage.parallel(p.stage.op.axis[0], min_work=100)
    with pytest.raises(tl.ScheduleError, match="lengths in memory"):
        tl.lower(p.s, p.args)


def test_the_rules_print_each_option_and_offer_others_to_the_tuner():
    ragged = Segments(gathers=True, width=te.var("width")).args[-1]
    outputs = [product(te.var("m"), te.var("n"))[-1], product(30, 30)[-1], ragged, ragged * 2]
    outputs.append(doubling(te.var("size"))[-1][-1])
    target, calls = tl.target.Target(AVX512), set()
    for output in outputs:
        usual = scheduled(output, target, choices := Choices()).script()
        for name, options in choices.offered.items():
            other = scheduled(output, target, Choices({name: options[-1]})).script()
            calls |= set(other.splitlines()) ^ set(usual.splitlines())
    names = "tail pad_rows strip_accumulators prefetch_rows stream_stores min_work specialize"
    assert [name for name in names.split() if name not in "".join(calls)] == []
