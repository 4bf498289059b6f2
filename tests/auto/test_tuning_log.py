import json
import math
import threading
from pathlib import Path

import numpy as np
import pytest

import tenloom as tl
from tenloom import te
from tenloom.auto.choices import Choices
from tenloom.auto.tuning import log as logs
from tenloom.auto.tuning.log import Log, best_schedule
from tenloom.auto.tuning.log_lines import TornLineError, objects_in
from tenloom.auto.tuning.samples import difference
from tenloom.auto.tuning.search import Search
from tenloom.auto.tuning.task import TuningTask
from tenloom.auto.tuning.turns import machine_turn
from tenloom.target import Target

SAMPLE = Path(__file__).parent.parent / "data" / "tuning_version_1.jsonl"


def scaled(name="B", factor=2.0, size=te.var):
    A = te.placeholder((size(f"{name}_size"),), name=f"{name}_in")
    return te.compute(A.shape, lambda i: A[i] * factor, name)


def halved(B):
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(B.op.axis[0], B.shape[0] // 2 + 1)
    s[B].bind(outer, te.thread_axis("blockIdx.x"))
    s[B].unroll(inner)
    return s


def write_best(path, schedule, target="opencl"):
    log = Log(path, TuningTask(schedule.outputs), Target(target))
    log.append("best", steps=json.loads(log.definition.saved(schedule)))


def is_found(path, B=None):
    B = scaled("Other") if B is None else B
    found = best_schedule(B, "opencl", path)
    return found is not None and tl.ir.structural_equal(found, halved(B))


def test_a_result_serves_the_same_formula_under_any_names_and_no_other(tmp_path):
    path = tmp_path / "log"
    assert best_schedule(scaled(), "opencl", path) is None and not path.exists()
    write_best(path, halved(scaled()))
    assert is_found(path) and is_found(path, scaled(size=te.size_var))
    assert best_schedule(scaled(factor=3.0), "opencl", path) is None
    assert best_schedule(scaled(), "opencl -max_num_threads=8", path) is None


def test_which_operand_is_read_where_is_part_of_a_definition():
    A, B = te.placeholder((4, 4)), te.placeholder((4, 4))
    formulas = [lambda i, j: A[i, j] - B[i, j], lambda i, j: A[i, j] - A[i, j]]
    formulas += [lambda i, j: A[i, j] - B[j, i], lambda i, j: A[i, j] - A[j, i]]
    assert len({TuningTask(te.compute((4, 4), x)).fingerprint for x in formulas}) == 4


def test_a_result_is_for_its_number_of_threads(monkeypatch):
    B = scaled(factor=5.0)
    write_best(None, tl.autoschedule(B), "llvm")
    assert str(best_schedule(B, "llvm")) == str(tl.autoschedule(B))
    monkeypatch.setattr(logs, "num_threads", lambda: 4000)
    assert best_schedule(B, "llvm") is None


def test_the_first_version_is_read():
    assert is_found(SAMPLE)
    log = Log(SAMPLE, TuningTask(scaled()), Target("opencl"))
    assert [ratio for _, _, ratio in log.trials("sample")] == [0.5, math.inf]


@pytest.mark.parametrize("change", [lambda x: x.replace("\n", "\r\n\r\n"), lambda x: x.strip()])
def test_a_bom_and_other_line_ends_change_nothing(tmp_path, change):
    best = SAMPLE.read_text().splitlines(keepends=True)[-1]
    (path := tmp_path / "log").write_bytes(change(best).encode("utf-8-sig"))
    assert is_found(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_logs_that_windows_saved_and_joined_hold_the_same_records(tmp_path, encoding):
    (path := tmp_path / "log").write_bytes(
        SAMPLE.read_text().replace("\n", "\r\n").encode(encoding) * 2
    )
    clean = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    assert Log(path, TuningTask(scaled()), Target("opencl")).records == clean * 2


def test_a_name_may_start_with_a_tilde(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_best("~tuned.jsonl", halved(scaled()))
    assert is_found(tmp_path / "~tuned.jsonl")


def test_a_log_that_cannot_be_read_stops_only_those_who_named_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    (tmp_path / "tuning.jsonl").mkdir()
    with pytest.warns(UserWarning, match="no results that can be read"):
        assert best_schedule(scaled(), "opencl") is None
    for name in "tuning.jsonl", "x" * 300:
        with pytest.raises(tl.ArgumentError, match="cannot be read"):
            best_schedule(scaled(), "opencl", tmp_path / name)


@pytest.mark.parametrize("length", [1, 15, 60, 200])
def test_a_torn_line_spoils_neither_the_one_before_nor_the_one_after(tmp_path, length):
    path, torn = tmp_path / "log", SAMPLE.read_text().splitlines()[-1][:length]
    path.write_text(SAMPLE.read_text() + torn)
    with pytest.warns(UserWarning, match="line 4 that is cut short"):
        assert is_found(path)
    path.write_text(torn)
    with pytest.warns(UserWarning, match="line 1 that is cut short"):
        write_best(path, halved(scaled()))
        assert is_found(path)


def test_a_line_is_torn_wherever_it_is_cut():
    line = json.dumps({"a": [-1.5e-7, True, None, -math.inf, {"b": 'é "c" \\'}], "d": False})
    for length in range(1, len(line)):
        with pytest.raises(TornLineError):
            objects_in(line[:length])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("ending", ["},\n", "} , \r\n", "}", "},"])
def test_commas_between_records_and_lost_line_ends_change_nothing(tmp_path, ending):
    (path := tmp_path / "log").write_text(SAMPLE.read_text().replace("}\n", ending))
    clean = [json.loads(line) for line in SAMPLE.read_text().splitlines()]
    assert Log(path, TuningTask(scaled()), Target("opencl")).records == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5}", "0.5,}", "line 1 .*column"),
        ('"out of time"', "'out of time'", "line 2 .*column"),
        ('"ratio": 0.5}', '"ratio": "0.5"}', "line 1 .*'ratio'"),
        ('"kind": "best"', '"kind": "Best"', "line 3 .*'kind'"),
        ('"steps"', '"step"', "line 3 .*'steps'"),
        ('"machine"', '"Machine"', "line 1 .*'machine'"),
        ("0.5}\n", "0.5}\nsome notes\n", "line 2 "),
        ("0.5}\n", "0.5}\n[1, 2]\n", "line 2 "),
    ],
)
def test_a_damaged_line_is_reported_by_its_number(tmp_path, monkeypatch, old, new, message):
    (path := tmp_path / "tuning.jsonl").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(tl.ArgumentError, match=message):
        best_schedule(scaled(), "opencl", path)
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    with pytest.warns(UserWarning, match="damaged line"):
        best_schedule(scaled(), "opencl")


def test_another_file_is_not_written_to(tmp_path):
    (path := tmp_path / "notes.jsonl").write_text('{"my": "notes"}\n')
    B = scaled()
    with pytest.raises(tl.ArgumentError, match=r"notes\.jsonl' as a tuning log"):
        tl.tune([*B.op.input_tensors, B], inputs={"B_size": 4}, log=path)
    assert path.read_text() == '{"my": "notes"}\n'


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "newer tenloom"),
        ("unroll", "unravel", "Tune it anew"),
    ],
)
def test_a_result_that_cannot_be_used_is_passed_over_with_a_warning(tmp_path, old, new, message):
    (path := tmp_path / "log").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.warns(UserWarning, match=message):
        assert best_schedule(scaled(), "opencl", path) is None


def test_the_search_combines_wins_in_far_fewer_trials_than_there_are_schedules():
    effects = np.random.default_rng(0).normal(0, 0.15, (6, 5))

    def decide(wishes):
        choices = Choices(wishes)
        for name in range(6):
            choices.pick(str(name), 0, range(5))
        return choices

    def ratio(taken):
        return math.exp(sum(effects[int(x), taken[x]] - effects[int(x), 0] for x in taken))

    search, wishes, ratios = Search(decide, {}), decide({}).taken, []
    for _ in range(50):
        ratios.append(ratio(wishes))
        search.note(wishes, ratios[-1])
        wishes = search.propose()
    assert len(set(ratios)) == 50
    assert min(ratios) == ratio({str(n): row.argmin() for n, row in enumerate(effects)})


def test_rounding_is_no_difference_but_a_missing_term_or_a_nan_is():
    expected = np.float32([100, 1e-4, np.nan, -np.inf])
    assert not difference(expected + np.float32(1e-4), expected, 3e-4)
    assert "at [1]" in difference(expected + np.float32([0, 0.06, 0, 0]), expected, 3e-4)
    assert "at [0]" in difference(np.full(4, np.nan, "float32"), expected, 3e-4)
    assert difference(np.int64([2**60]), np.int64([2**60 + 1]), 3e-4)


def test_nothing_is_timed_while_something_builds():
    events = []

    def time_something():
        with machine_turn(is_alone=True):
            events.append("timed")

    with machine_turn(is_alone=False), machine_turn(is_alone=False):
        (timer := threading.Thread(target=time_something)).start()
        timer.join(0.1)
        events.append("built")
    timer.join()
    assert events == ["built", "timed"]
