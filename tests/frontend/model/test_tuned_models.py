"""`tl.tune` of a whole model."""

import json
import pickle

import numpy as np
import pytest
from helpers.operators import random

import tenloom as tl
from tenloom import relax
from tenloom.auto.choices import Choices
from tenloom.auto.tuning import session
from tenloom.auto.tuning.search import Search, shares_of_work
from tenloom.auto.tuning.verdict import Verdict
from tenloom.frontend.model import tuning
from tenloom.relax import op as R

X, W = random(20, 100), random(100, 100)
WANTED = np.maximum(X @ W, 0) @ W + W[:20]


def compiled():
    """Its weights are packed for two kernels, and read as they are by a third."""
    x, w = relax.Var("x", relax.TensorStructInfo(X.shape, "float32")), relax.const(W)
    rows = relax.Var("rows", relax.TensorStructInfo((20,), "int64"))
    products = R.matmul(R.nn.relu(R.matmul(x, w)), w)
    return tl.compile(relax.Function([x, rows], relax.Tuple([products, R.take(w, rows, 0)])))


def check(model):
    np.testing.assert_allclose(sum(model(X, np.arange(20))), WANTED, 1e-4, 1e-3)


@pytest.fixture
def another_packing_wins(monkeypatch):
    """The one trial has a tile of another width, and each kernel's final says that it is faster."""

    def propose(search):
        (name, tiles), *_ = (x for x in search._decide({}).offered.items() if "tile" in x[0])
        return {name: next(x for x in tiles if x.split("x")[1] != tiles[0].split("x")[1])}

    def final(search):
        search._crown(list(search._tried.values())[-1], {"ratio": 0.5})

    monkeypatch.setattr(Search, "propose", propose)
    monkeypatch.setattr(session.Session, "_final", final)


@pytest.mark.parametrize("ratio", [0.8, 0.995])
def test_winners_stay_only_if_the_whole_model_gains(
    ratio, another_packing_wins, monkeypatch, tmp_path, capsys
):
    race = tuning._race
    monkeypatch.setattr(tuning, "_race", lambda *x: Verdict(race(*x[:3], 0).seconds, ratio))
    model, log, inputs = compiled(), tmp_path / "log", (X, np.arange(20))
    tuned = tl.tune(model, inputs=inputs, trials=1, log=log, workers=1)
    again = tl.tune(compiled(), inputs=inputs, seconds=0, log=log)
    for each in model, tuned, again, pickle.loads(pickle.dumps(tuned)):
        check(each)
    said, trial = capsys.readouterr().err, json.loads(log.read_text().splitlines()[0])
    assert trial["seconds"] > 0 and "Tuned matmul" in said

    def shapes(x):
        return sorted(array.shape for array in x.rehearsal(inputs, {})[0].built.constants)

    assert shapes(again) == shapes(tuned)
    if ratio < 0.9:
        assert "1.25x the model as it was" in said and shapes(tuned) != shapes(model)
    else:
        assert "within the noise" in said and tuned is model


def test_a_model_needs_inputs_its_own_target_and_its_definitions():
    model, inputs = compiled(), (X, np.arange(20))
    for attempt, why in [
        (lambda: tl.tune(model), "needs typical inputs"),
        (lambda: tl.tune(model, "cuda", inputs=inputs), "Give the target to tl.compile"),
        (lambda: tl.tune(pickle.loads(pickle.dumps(model)), inputs=inputs), "and then save"),
    ]:
        with pytest.raises(tl.ArgumentError, match=why):
            attempt()


def test_a_gain_is_a_win_only_beyond_the_noise():
    rng = np.random.default_rng(0)

    def wins(ratio, spread):
        times = rng.lognormal(0, spread, (50, 2, 20))
        return sum(Verdict.of(a, ratio * b).is_win for a, b in times)

    assert (wins(0.95, 0.005), wins(0.997, 0.0001)) == (50, 0) and wins(1, 0.2) <= 2


def test_the_busiest_stage_is_searched_first():
    A, B = (tl.te.placeholder(shape) for shape in [(8, 300), (300, 300)])
    s = tl.te.create_schedule([Small := A + 1, Large := tl.topi.matmul(B, B)])

    def decide(wishes):
        choices = Choices(wishes)
        for tensor in Small, Large:
            choices.pick(f"{s[tensor].index}.way", 0, [1, 2])
        return choices

    search = Search(decide, shares_of_work(s))
    search.note(decide({}).taken, 1.0)
    assert [search.propose()[f"{s[Small].index}.way"] for _ in range(4)] == [0, 0, 1, 2]
