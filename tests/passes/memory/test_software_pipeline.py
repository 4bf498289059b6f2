"""Pipelines of any depth, on a CPU and in a GPU's kernel."""

from dataclasses import replace

import pytest
from helpers.arrays import stale, whole
from helpers.devices import product
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.ir.asynchronous import Async, Wait
from tenloom.ir.gpu import Barrier
from tenloom.ir.stmt import For
from tenloom.ir.visit import rewrite_statements, statements


def staged(sizes, scopes=("local",), on_gpu=False):
    """A product in tiles of 2 x 2 x 2, with `A` through a cache in each scope, and `B` in one."""
    *_, C = args = product(*sizes)
    s, caches = te.create_schedule(C.op), []
    for scope in scopes:
        caches.append(s.cache_read(caches[-1] if caches else args[0], scope, [C]))
    caches.append(s.cache_read(args[1], scopes[0], [C]))
    io, jo, i, j = s[C].tile(*C.op.axis, 2, 2)
    ko, k = s[C].split(C.op.reduce_axis[0], 2)
    s[C].reorder(*((io, jo, i, j, ko, k) if on_gpu else (io, jo, ko, i, j, k)))
    threads = [te.thread_axis(f"{kind}Idx.{x}") for kind in ("block", "thread") for x in "yx"]
    for axis, thread in zip((io, jo, i, j), threads, strict=True) if on_gpu else ():
        s[C].bind(axis, thread)
    for cache in caches:
        s[cache].compute_at(s[C], ko)
        if s[cache].scope == "shared":
            for axis, thread in zip(cache.op.axis, threads[2:], strict=True):
                s[cache].bind(axis, thread)
    return s, list(args), [s[cache] for cache in caches]


def check(kernel, m, n, depth):
    a, b, c = whole((m, depth)), whole((depth, n), seed=1), stale((m, n))
    kernel(a, b, c)
    assert_array_equal(c, a @ b)
    return kernel.stats


@pytest.mark.parametrize("depth", [2, 3, 5])
def test_a_load_is_fetched_once_and_never_past_an_end(depth):
    s, args, stages = staged(map(te.var, "mnk"))
    for stage in stages:
        stage.pipeline(depth)
    kernel = tl.build(s, args, "interp")
    for m, n, terms in (3, 5, 7), (4, 1, 1), (0, 3, 3), (3, 3, 0):
        stats = check(kernel, m, n, terms)
        assert stats.loads["A"] == m * terms * -(-n // 2)
        assert stats.peak_elements["A.local"] == depth * 4


@pytest.mark.parametrize("depths", [(2, 2), (2, 4), (3, 2)])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_cache_of_a_cache_in_one_loop(depths, on_gpu):
    s, args, stages = staged(
        (3, 4, te.var("k")), ("shared" if on_gpu else "global", "local"), on_gpu
    )
    for stage, depth in zip(stages, depths, strict=False):
        stage.pipeline(depth)
    kernel = tl.build(s, args, "interp")
    for terms in 1, 13:
        check(kernel, 3, 4, terms)


def gpu_pipeline(depth):
    s, args, stages = staged((4, 4, 16), ("shared",), on_gpu=True)
    for stage in stages:
        stage.pipeline(depth)
    return tl.lower(s, args)["main"]


@pytest.mark.parametrize("depth", [2, 4])
def test_a_gpu_step_waits_once_and_has_one_barrier(depth):
    function = gpu_pipeline(depth)
    check(tl.build(function, target="interp"), 4, 4, 16)
    loop = next(
        x for x in statements(function.body) if isinstance(x, For) and x.var.name == "k.outer"
    )
    assert [type(x) for x in loop.body[:4]] == [Wait, Barrier, Async, Async]
    assert sum(isinstance(x, Barrier) for x in statements(loop.body)) == 1
    assert loop.body[0].pending.value == 2 * (depth - 2)


def test_the_interpreter_catches_a_gpu_that_waits_for_one_group_too_few():
    def change(stmt):
        return [replace(stmt, pending=stmt.pending + 1) if isinstance(stmt, Wait) else stmt]

    function = gpu_pipeline(3)
    broken = replace(function, body=rewrite_statements(function.body, change))
    with pytest.raises(tl.BoundsError, match="is read during a transfer"):
        check(tl.build(broken, target="interp"), 4, 4, 16)


def test_a_pipeline_prints_saves_and_replays():
    s, args, stages = staged((4, 4, 16), ("shared",), on_gpu=True)
    stages[0].pipeline(3)
    assert ".pipeline(3)" in s.script()
    lowered = tl.lower(s, args)
    assert str(tl.lower(*tl.ir.load_json(tl.ir.save_json([s, args])))) == str(lowered)
    assert tl.ir.structural_equal(tl.ir.load_json(tl.ir.save_json(lowered)), lowered)
    assert tl.ir.structural_equal(tl.script.from_source(lowered.script()), lowered)


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda s, C, caches: [x.compute_root() for x in caches], "computed at no loop"),
        (lambda s, C, caches: caches[1].compute_inline(), "computed at no loop"),
        (lambda s, C, caches: None, "needs 'A.global', which the same loop computes"),
        (
            lambda s, C, caches: [
                *(x.compute_at(s[C], s[C].leaf_iter_vars[0]) for x in caches),
                s[C].parallel(s[C].leaf_iter_vars[0]),
            ],
            "'i.outer' is parallel",
        ),
        (lambda s, C, caches: caches[1].pipeline(1), "depth from 2 to 64"),
    ],
)
def test_a_pipeline_that_cannot_apply_says_why(change, why):
    s, args, caches = staged((4, 4, 8), ("global", "local"))
    caches[1].double_buffer()
    with pytest.raises(tl.ScheduleError, match=rf"(?s)cannot pipeline 'A.global.local'.*{why}"):
        change(s, args[2], caches)
        tl.lower(s, args)


def test_a_loop_of_one_iteration_has_nothing_to_overlap_and_is_no_error():
    s, args, stages = staged((2, 2, 2))
    stages[0].pipeline(3)
    check(tl.build(s, args, "interp"), 2, 2, 2)
