"""A stored file that was damaged or edited gives the right result or a `TenloomError`.

For a longer run, set MUTATIONS to the number of cases that each test should try.
"""

import json
import os
import random
import warnings
from concurrent.futures import Executor, Future
from contextlib import suppress

import numpy as np
import pytest
from helpers import saved_programs as programs
from helpers.shipped_programs import check_gather, gather
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.auto.tuning.trial import Outcome
from tenloom.auto.tuning.verdict import Verdict
from tenloom.ir import load_json, save_json
from tenloom.script import relax as R

SEEDS = range(int(os.environ.get("MUTATIONS", 40)))
ODD = [None, True, 0, -1, 2**70, 0.5, 1e999, "", "0", "-3", "nan", "int8", [], [[]], {}, [None]]


def damaged(data, chance):
    start = chance.randrange(len(data))
    end = start + chance.choice([0, 1, 1, 8, 100, len(data)])
    flipped = bytes([data[start] ^ 1 << chance.randrange(8)])
    pieces = [b"", flipped, b"\r\n", bytes(len(data[start:end])), data[start:end] * 2]
    return data[:start] + chance.choice(pieces) + data[end:]


def edit(records, chance):
    """Give one field an odd value, or a likely one: a near number, or that of another record."""
    record = chance.choice(records)
    key = chance.choice(list(record))
    others = [x[key] for x in records if key in x]
    if isinstance(record[key], list | dict) and record[key] and chance.random() < 0.7:
        record = record[key]
        key = chance.choice(list(record) if isinstance(record, dict) else range(len(record)))
        others = [x for x in record if not isinstance(x, list | dict)] or ODD
    if type(record[key]) is int:
        others += [record[key] - 1, record[key] + 1] * len(others)
    record[key] = chance.choice(others if chance.random() < 0.8 else ODD)


def edited_json(value, chance):
    """Like a file that was edited by hand, it has no checksum."""
    document = json.loads(save_json(value))
    del document["checksum"]
    edit(document["nodes"], chance)
    return json.dumps(document)


def product_from(kernel):
    a, b = (np.arange(84 + n, dtype="float32").reshape(-1, 12) % 5 for n in (0, 36))
    kernel(a, b.T, 3, c := np.zeros((7, 10), "float32"))
    return c


def is_still_a_sum(tensor):
    """A reducer with another step or identity may break its promise, on which `rfactor` relies."""
    reducer = getattr(getattr(tensor.op, "formula", None), "combiner", None)
    if reducer is None:
        return True
    starts_at_zero = reducer.identity_element[0] is te.const(0, "float32")
    return starts_at_zero and reducer.result[0] is reducer.lhs[0] + reducer.rhs[0]


def test_an_edited_schedule_computes_its_edited_definition():
    saved, right = programs.scheduled_product(), 0
    for seed in SEEDS:
        with suppress(tl.TenloomError):
            match load_json(edited_json(saved, random.Random(seed))):
                case (te.Schedule() as s, [*_, te.Tensor() as C] as args) if is_still_a_sum(C):
                    found = product_from(tl.build(s, args, "interp"))
                    plain = tl.build(te.create_schedule(C.op), args, "interp")
                    assert_array_equal(found, product_from(plain), f"seed {seed}")
                    right += 1
    assert 0 < right < len(SEEDS)


def test_an_edited_module_that_the_interpreter_accepts_gives_the_same_in_machine_code():
    saved, right = tl.lower(*programs.scheduled_product()), 0
    for seed in SEEDS:
        with suppress(tl.TenloomError):
            module = load_json(edited_json(saved, random.Random(seed)))
            expected = product_from(tl.build(module, "interp"))
            assert_array_equal(product_from(tl.build(module)), expected, f"seed {seed}")
            right += 1
    assert 0 < right < len(SEEDS)


@pytest.mark.parametrize("name", ["f.so", "f.o", "f.ll"])
def test_a_damaged_kernel_is_refused_or_unharmed(name, tmp_path):
    kernel, path = tl.build(gather()), tmp_path / name
    (kernel.export_library if name == "f.so" else kernel.save)(path)
    data, refusals = path.read_bytes(), 0
    check_gather(tl.runtime.load_module(path))
    for seed in SEEDS:
        path.write_bytes(damaged(data, random.Random(seed)))
        try:
            loaded = tl.runtime.load_module(path)
        except tl.TenloomError as error:
            assert name in str(error)
            refusals += 1
        else:
            check_gather(loaded)
    assert 0 < refusals < len(SEEDS)


def test_a_damaged_model_is_refused_or_unharmed(tmp_path):
    x, path = relax.Var("x", R.Tensor(("n", 12), "float32")), tmp_path / "model.tenloom"
    a, w = (np.arange(84 + n, dtype="float32").reshape(-1, 12) % 5 for n in (0, 36))
    tl.compile(relax.Function([x], R.matmul(x, R.const(w.T)))).save(path)
    data, refusals = path.read_bytes(), 0
    for seed in SEEDS:
        (path := tmp_path / f"model{seed}.tenloom").write_bytes(damaged(data, random.Random(seed)))
        try:
            loaded = tl.load(path)
        except tl.TenloomError as error:
            assert path.name in str(error)
            refusals += 1
        else:
            assert_array_equal(loaded(a), a @ w.T)
    assert 0 < refusals < len(SEEDS)


class Flatterer(Executor):
    """It runs nothing, and finds every schedule faster than the automatic one."""

    def submit(self, task, problem, trial):
        verdicts = [Verdict(0.5, 0.5)] * max(1, len(trial.entrants))
        (done := Future()).set_result(Outcome(verdicts, b"kernel"))
        return done


def test_a_search_goes_on_from_a_damaged_log(tmp_path):
    A, path = te.placeholder((6, 20), name="A"), tmp_path / "log"
    args, a = [A, topi.sum(A * A, axis=1)], np.arange(120, dtype="float32").reshape(6, 20)

    def tune(trials):
        return tl.tune(args, trials=trials, log=path, executor=Flatterer(), progress=False)

    tune(3)
    data, right = path.read_bytes(), 0
    for seed in SEEDS:
        chance, records = random.Random(seed), [*map(json.loads, data.splitlines())]
        steps = records[-1]["steps"]
        if seed % 3 == 1:
            del steps["checksum"]
        edit(steps["nodes"] if seed % 3 == 1 else records, chance)
        edited = "\n".join(map(json.dumps, records)).encode()
        path.write_bytes(edited if seed % 3 else damaged(data, chance))
        with warnings.catch_warnings(action="ignore"), suppress(tl.TenloomError):
            tl.build(tune(0), args, "interp")(a, sums := np.zeros(6, "float32"))
            assert_array_equal(sums, (a * a).sum(axis=1), f"seed {seed}")
            tune(1)
            right += 1
    assert right >= len(SEEDS) // 2
