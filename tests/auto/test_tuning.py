"""Searches with real workers. No test says which schedule is fastest, unless one sleeps."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from helpers.gpus import opencl

import tenloom as tl
from tenloom import te, tir
from tenloom.auto.tuning import session
from tenloom.auto.tuning.log import best_schedule


def product(m=24):
    A, B = te.placeholder((m, 16), name="A"), te.placeholder((16, 40), name="B")
    k = te.reduce_axis((0, 16), "k")
    return [A, B, te.compute((m, 40), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")]


def check_product(s, args):
    a, b = (np.arange(n, dtype="float32") % 7 for n in (24 * 16, 16 * 40))
    a, b, c = a.reshape(24, 16), b.reshape(16, 40), np.ones((24, 40), "float32")
    tl.build(s, args)(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def records(path, kind):
    return [x for x in map(json.loads, path.read_text().splitlines()) if x["kind"] == kind]


@pytest.fixture
def log(tmp_path):
    return tmp_path / "new folder" / "log.jsonl"


def test_a_second_search_goes_on_where_the_first_stopped(log, capsys):
    for count in (2, 4):
        args = product()
        s = tl.tune(args, trials=2, log=log, workers=1)
        trials = records(log, "trial")
        assert len({x["schedule"] for x in trials}) == len(trials) == count
        assert all(x["seconds"] > 0 for x in trials)
        assert "2 trials" in capsys.readouterr().err
    check_product(s, args)
    assert str(tl.tune(args, trials=0, log=log)) == str(s)


# `helper` is all that a kernel does, and each schedule brings its own.
HELPERS = {
    "slow": "call i32 @usleep(i32 20000)\n ret i32 1",
    "crashes": "store volatile i32 0, ptr null\n ret i32 1",
    "hangs": "call i32 @usleep(i32 900000000)\n ret i32 1",
    "wrong": "ret i32 2",
    "malformed": "nonsense",
    "fast": "ret i32 1",
}


@pytest.mark.slow
def test_each_kind_of_failure_costs_one_trial_and_the_winner_reaches_jit(log, monkeypatch):
    def rules(outputs, target, choices, constants):
        s, way = te.create_schedule(outputs), choices.pick("way", "slow", [*HELPERS, "missing"])
        source = f"declare i32 @usleep(i32)\ndefine i32 @helper() {{\n {HELPERS[way]}\n}}"
        s[outputs[0]].pragma(None, "import_llvm", source)
        return s

    def helped(X):
        return te.compute((1,), lambda i: X[i] + tir.call_extern("int32", "helper"))

    monkeypatch.setattr(session, "scheduled", rules)
    X = te.placeholder((1,), "int32")
    s = tl.tune([X, helped(X)], trials=50, log=log, progress=False)
    found = {x["decisions"]["way"]: x.get("failure", "") for x in records(log, "trial")}
    assert {way: failure.partition(":")[0] for way, failure in found.items()} == {
        "crashes": "crashed",
        "hangs": "out of time",
        "wrong": "wrong result",
        "malformed": "refused",
        "missing": "no schedule",
        "fast": "",
    }
    assert "helper() {\\n ret i32 1" in str(s)
    # Only the tuned schedule has a `helper` to call.
    assert tl.jit(helped, log=log)(np.int32([4])) == 5


def test_ragged_and_symbolic_kernels_run_on_the_inputs_given(log):
    n, total, scale = te.var("n"), te.var("total"), te.var("scale", "float32")
    Starts, X = te.placeholder((n + 1,), "int32", "Starts"), te.placeholder((total, 40), name="X")

    def element(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), "p")
        return te.sum(te.sqrt(X[p, j]) * scale, p)

    args = [Starts, X, scale, te.compute((n, 40), element)]
    with pytest.raises(tl.ArgumentError, match="value for 'Starts'"):
        tl.tune(args)
    inputs = {Starts: [0, 3, 3, 9], "total": 9, scale: 0.5}
    tl.tune(args, trials=1, inputs=inputs, log=log, workers=1)
    assert records(log, "best") and all("seconds" in x for x in records(log, "trial"))
    with pytest.raises(tl.TenloomError, match=r"(?s)automatic schedule.*index .* 'X'"):
        tl.tune(args, trials=1, inputs=inputs | {"total": 8}, log=log)


def test_sizes_and_scalars_that_are_not_given_are_made_up(log):
    A, B, C = product(te.var("m"))
    scale = te.var("scale", "float32")
    tl.tune([A, B, scale, C * scale], trials=1, log=log, workers=1)
    assert ["seconds" in x for x in records(log, "trial")] == [True]


def test_an_automatic_schedule_that_is_wrong_is_noticed(log, monkeypatch):
    def rules(outputs, target, choices, constants):
        s = te.create_schedule(outputs)
        s[outputs[0]].set_store_predicate(outputs[0].axis[0] > 0)
        return s

    monkeypatch.setattr(session, "scheduled", rules)
    with pytest.warns(RuntimeWarning, match="disagree.* 'C' has"):
        tl.tune(product(), trials=1, log=log, progress=False)


def test_a_gpus_schedules_are_tuned_on_it(log):
    opencl()
    A = te.placeholder((3000,))
    tl.tune([A, A * 2], "opencl", trials=1, log=log, workers=1)
    assert ["seconds" in x for x in records(log, "trial")] == [True]


def test_a_trial_that_the_executor_loses_is_left_for_the_next_search(log):
    class Leaky(ThreadPoolExecutor):
        def submit(self, task, problem, trial):
            if not trial.entrants:
                return super().submit(task, problem, trial)
            (lost := Future()).set_exception(ConnectionError())
            return lost

    args = product()
    with Leaky() as executor:
        s = tl.tune(args, trials=3, log=log, executor=executor)
    assert str(s) == str(tl.autoschedule(args[-1])) and records(log, "trial") == []
    assert best_schedule(args[-1], "llvm", log) is None


def test_trials_run_on_a_dask_cluster(log):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    # Even with no dashboard, the scheduler serves HTTP unless it is told where.
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    args = product()
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        s = tl.tune(args, trials=3, log=log, executor=client.get_executor(), workers=2)
    assert ["seconds" in x for x in records(log, "trial")] == [True] * 3
    check_product(s, args)


SCRIPT = """
import signal, sys
import tenloom as tl
from tenloom import te

signal.signal(signal.SIGINT, signal.default_int_handler)
print("started")
A = te.placeholder((64, 64))
tl.tune([A, tl.topi.matmul(A, A)], seconds=600, log=sys.argv[1])
"""


def test_ctrl_c_stops_a_script_with_no_main_guard_and_keeps_its_trials(log, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    command = [sys.executable, script, log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not (log.exists() and log.read_text()):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate()
    assert out == b"started\n" and errors.strip().endswith(b"KeyboardInterrupt")
    assert {"seconds" in x for x in records(log, "trial")} == {True}


def test_a_search_ends_when_its_time_does(log):
    args = product()
    check_product(tl.tune(args, seconds=0.01, log=log), args)
    assert records(log, "trial") == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seconds": float("nan")}, "seconds must be a number"),
        ({"trials": 1.5}, "trials must be a whole number"),
        ({"workers": 0}, "workers must be"),
        ({"timeout": -1}, "timeout must be"),
        ({"executor": "dask"}, "get_executor"),
        ({"inputs": {"Z": 1}}, "'Z' is none"),
        ({"inputs": {"m": 2.5}}, "'m' is int32"),
        ({"inputs": {"A": [[1], [1, 2]]}}, "'A' is not an array of float32"),
        ({"inputs": {"A": [10**400]}}, "'A' is not an array of float32"),
        ({"inputs": 3}, "cannot match"),
        ({"log": 3}, "file's name"),
        ({"log": "a\0"}, "file's name"),
        ({"log": "."}, "cannot be read"),
        ({"args": product()[:2]}, "inputs and the outputs"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises(tl.ArgumentError, match=message):
        tl.tune(**{"args": product(te.var("m")), "inputs": {"m": 3}} | options)
