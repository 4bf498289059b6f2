"""The way from a graph to machine code: sharing, the cache, workers, folding and packing."""

import json
import os
import pickle
import warnings

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.runtime_programs import run_script
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.auto.building import kernels, scheduling, workers
from tenloom.auto.tuning.log import Log
from tenloom.auto.tuning.task import TuningTask
from tenloom.lowering import defined_function
from tenloom.script import relax as R


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))


@pytest.fixture
def built_here(monkeypatch):
    """The names of the kernels that this process schedules. Workers have lists of their own."""
    names = []

    def scheduled_function(function, *args):
        names.append(function.name)
        return scheduling.scheduled_function(function, *args)

    monkeypatch.setattr(kernels, "scheduled_function", scheduled_function)
    monkeypatch.setattr(kernels, "num_threads", lambda: 1)
    return names


@pytest.fixture
def fresh_workers(built_here, monkeypatch):
    monkeypatch.setattr(kernels, "num_threads", lambda: 2)
    monkeypatch.setattr(kernels, "_SPAWN_SECONDS", 0)
    monkeypatch.setattr(workers, "can_fork", lambda: False)


def graph(body, *shapes, dtype="float32"):
    params = [relax.Var(f"x{n}", R.Tensor(shape, dtype)) for n, shape in enumerate(shapes)]
    builder = relax.BlockBuilder()
    with builder.function("main", params):
        builder.emit_func_output(body(builder, *params))
    return builder.get()


def main(built):
    return relax.VirtualMachine(built, tl.cpu())["main"]


W = whole((75, 24), seed=1)


def layer():
    return graph(lambda _, x: (R.linear(x, R.const(W) * 2) + 1, R.max(x, axis=1)), ("n", 24))


def check_layer(built):
    y, peaks = main(built)(x := whole((9, 24)))
    assert_array_equal(y.numpy(), x @ W.T * 2 + 1)
    assert_array_equal(peaks.numpy(), x.max(1))


def test_a_graph_is_built_with_no_block_form_and_no_lifting(monkeypatch):
    monkeypatch.setattr(defined_function, "create_prim_func", None)
    monkeypatch.setattr(defined_function, "lifted", None)
    check_layer(relax.build(layer()))


def test_a_cached_graph_compiles_nothing_and_still_packs_its_weights(built_here):
    cold = relax.build(layer())
    assert built_here == ["multiply", *cold.kernels]
    built_here.clear()
    check_layer(warm := relax.build(layer()))
    assert not built_here
    assert [x.shape for x in warm.constants] == [x.shape for x in cold.constants] != [(24, 75)]


def test_packing_can_be_disabled():
    with tl.transform.PassContext(disabled_pass=["PackWeights"]):
        check_layer(built := relax.build(layer()))
    assert [x.shape for x in built.constants] == [(24, 75)]


def test_one_product_serves_a_constant_and_a_parameter():
    w = whole((40, 40), seed=1)
    module = graph(lambda _, x, v: (x @ R.const(w), x @ v, R.const(w) + v), (40, 40), (40, 40))
    x, v = whole((40, 40)), whole((40, 40), seed=2)
    for got, wanted in zip(main(relax.build(module))(x, v), (x @ w, x @ v, w + v), strict=True):
        assert_array_equal(got.numpy(), wanted)


MOVES = [
    (lambda c: R.permute_dims(c, (2, 0, 1)), lambda a: a.transpose(2, 0, 1)),
    (lambda c: R.reshape(c, (10, 12)), lambda a: a.reshape(10, 12)),
    (lambda c: R.flatten(R.permute_dims(c)), lambda a: a.T.ravel()),
    (lambda c: R.flip(c, 1), lambda a: a[:, ::-1]),
    (lambda c: R.strided_slice(c, [0, 2], [1, 5], [3, 0], [1, -2]), lambda a: a[1:3, :, 5:0:-2]),
    (lambda c: R.broadcast_to(R.expand_dims(c, 0), (2, 4, 5, 6)), lambda a: np.stack([a, a])),
    (lambda c: R.split(c, 2)[1], lambda a: a[2:]),
]


@pytest.mark.parametrize(("move", "expected"), MOVES)
def test_moving_a_constants_elements_needs_no_kernel(move, expected, built_here):
    a = np.arange(120, dtype="int16").reshape(4, 5, 6)
    folded = relax.transform.FoldConstant()(graph(lambda _: move(R.const(a))))
    assert_array_equal(folded["main"].body.body.data.numpy(), expected(a))
    assert not built_here


def test_folded_calls_feed_one_another():
    a = whole((4, 6))

    def body(_):
        doubled = R.permute_dims(R.const(a) * 2)
        return R.tile(doubled, (2, 1)) + R.sum(doubled)

    folded = relax.transform.FoldConstant()(graph(body))
    assert_array_equal(
        folded["main"].body.body.data.numpy(), np.tile(2 * a.T, (2, 1)) + 2 * a.sum()
    )


def test_folding_refuses_a_move_that_is_out_of_range():
    def shifted(a):
        return te.compute(a.shape, lambda i, j: a[i, j + 1])

    with pytest.raises(tl.TenloomError, match="range"):
        relax.transform.FoldConstant()(graph(lambda b: b.emit_te(shifted, R.const(W))))


def test_a_cached_kernel_cites_its_own_names_and_lines(built_here):
    first = lambda a: te.compute(a.shape, lambda i: a[a[i]], "first")  # noqa: E731
    moved = lambda a: te.compute(a.shape, lambda i: a[a[i]], "first")  # noqa: E731
    other = lambda a: te.compute(a.shape, lambda i: a[a[i]], "other")  # noqa: E731
    for define, name in (first, "first"), (moved, "first"), (other, "other"), (first, "first"):
        built = relax.build(graph(lambda b, x: b.emit_te(define, x), (2,), dtype="int32"))
        line = define.__code__.co_firstlineno
        with pytest.raises(tl.BoundsError, match=rf"'{name}' \(test_building.py:{line}\)"):
            main(built)(np.int32([0, 7]))
    assert len(built_here) == 2


def test_a_cached_kernels_function_is_the_one_that_was_built(built_here):
    first = lambda a: te.compute(a.shape, lambda i: a[a[i]], "first")  # noqa: E731
    moved = lambda a: te.compute(a.shape, lambda i: a[a[i]], "first")  # noqa: E731
    builds = [
        relax.build(graph(lambda b, x: b.emit_te(define, x), (100,), dtype="int32"))
        for define in (first, moved)
    ]
    drop_all = tl.tir.transform.prim_func_pass(lambda function, *_: function.with_body(()))
    with tl.transform.PassContext(config={"tir.add_lower_pass": [(1, drop_all)]}):
        functions = [x.program.function for built in builds for x in built.kernels.values()]
    built, cached = (str(function.body) for function in functions)
    old, new = (f"test_building.py:{x.__code__.co_firstlineno}" for x in (first, moved))
    assert len(built_here) == 1 and old in built and cached == built.replace(old, new)


def test_a_graphs_kernel_takes_its_tuned_schedule(tmp_path):
    module = graph(lambda _, x: -x, (8, 8))  # A build would otherwise merge these axes.
    (Y,) = relax.get_pipeline()(module)["negative"].definition.outputs
    schedule = te.create_schedule(Y.op)
    schedule[Y].parallel(Y.op.axis[0])
    log = Log(tmp_path / "log", TuningTask([Y]), tl.target.Target("llvm"))
    log.append("best", steps=json.loads(log.definition.saved(schedule)))
    sources = [relax.build(module, log=x).get_source() for x in (None, log.path)]
    assert ["tenloom_parallel_for" in x for x in sources] == [False, True]


def test_a_kernel_with_a_scan_keeps_its_definition():
    module = graph(lambda b, x: b.emit_te(topi.cumsum, x, 0), (5, 3))
    assert isinstance(module["cumsum"].with_attr("note", 1), defined_function.DefinedFunction)
    assert_array_equal(main(relax.build(module))(whole((5, 3))).numpy(), whole((5, 3)).cumsum(0))


def test_a_narrowed_kernel_is_still_scheduled_once_it_is_parsed():
    legal = relax.transform.LegalizeOps()(graph(lambda _, x: -x, ("n", "m")))
    parsed = tl.script.from_source(tl.tir.transform.ForceNarrowIndexToInt32()(legal).script())
    with tl.target.Target("cuda"):
        text = tl.tir.transform.DefaultGPUSchedule()(parsed).script()
    assert "threadIdx.x" in text and "32-bit indices" in text


@pytest.mark.parametrize("target", ["llvm", "interp"])
def test_fresh_workers_build_every_kernel(target, fresh_workers, built_here):
    check_layer(relax.build(layer(), target))
    assert built_here == ["multiply"]


def test_a_cached_kernel_still_gives_its_source_and_is_stored_whole(built_here):
    module = graph(lambda _, x: (R.sum(x), R.max(x, axis=1)), ("n", 3))
    cold, warm = relax.build(module), relax.build(module)
    assert len(built_here) == 2 and warm.get_source("asm") == cold.get_source("asm")
    assert pickle.dumps(warm) == pickle.dumps(cold)
    assert main(warm)(whole((5, 3)))[0].numpy() == whole((5, 3)).sum()


def test_what_a_worker_cannot_build_is_refused_in_the_users_process(fresh_workers):
    def beyond(a):
        return te.compute(a.shape, lambda i: a[i + 9], "beyond")

    module = graph(lambda b, x: (b.emit_te(beyond, x), -x), (4,))
    with pytest.raises(tl.TenloomError, match=r"(?s)'beyond'.*test_building.py"):
        relax.build(module)


def test_a_worker_reports_only_clean_successes(monkeypatch):
    monkeypatch.setattr(workers, "can_fork", lambda: True)
    tasks = [lambda: 1 / 0, lambda: warnings.warn("x", stacklevel=1) or b"w", lambda: b"fine"]
    assert list(workers.in_workers([*tasks, lambda: os._exit(1)], 2)) == [(2, b"fine")]


def test_a_script_with_no_guard_builds_in_workers_even_beside_a_thread_in_blas():
    script = """
import threading, numpy as np, tenloom as tl
from tenloom import relax
from tenloom.auto.building import kernels
from tenloom.script import relax as R
kernels._FORK_SECONDS = kernels._SPAWN_SECONDS = 0
forks, done = [], threading.Event()
os.register_at_fork(before=lambda: forks.append(1))

def check(n):
    x = relax.Var("x", R.Tensor((n,), "float32"))
    built = relax.build(relax.Function([x], relax.Tuple([-x, x + x])))
    print(relax.VirtualMachine(built, tl.cpu())["main"](np.ones(n, "f"))[1].numpy().sum(), end=" ")
    print(len(forks), end=" ")

def multiply(a=np.ones((300, 300))):
    while not done.is_set():
        a @ a

check(2)
threading.Thread(target=multiply).start()
check(3)
done.set()
"""
    assert run_script(script, TENLOOM_NUM_THREADS="2") == "4.0 2 6.0 2"


def test_only_a_long_build_shows_a_bar(monkeypatch, capsys):
    monkeypatch.setenv("TENLOOM_CACHE_MB", "0")
    for seconds, shows in (np.inf, False), (0, True):
        monkeypatch.setattr(kernels, "_QUIET_SECONDS", seconds)
        relax.build(layer(), "interp")
        assert ("Building" in capsys.readouterr().err) == shows
