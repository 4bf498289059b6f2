import re

import pytest
from fuzz.cases import Case
from fuzz.choices import Choices, shrunk
from fuzz.schedules import PRIMITIVES

# The last three divide a sum by a constant where the carry decides a bound, which few cases do.
SEEDS = [*range(120), 209, 222, 393]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.slow
def test_a_random_schedule_of_a_random_pipeline_gives_numpys_answer(seed):
    case = Case(Choices(seed))
    failure = case.failure()
    assert failure is None, f"{failure.kind}\n{failure.detail}\n{case.standalone()}"


def test_a_careless_schedule_is_refused_or_gives_numpys_answer():
    cases = [Case(Choices(seed), is_careless=True) for seed in range(120, 160)]
    for case in cases:
        assert case.failure(["interp"]) is None, case.standalone()
    assert 5 < sum(case.was_refused for case in cases) < 25


def test_the_seeds_draw_every_feature():
    cases = [Case(Choices(seed)) for seed in SEEDS]
    text = "\n".join(case.text for case in cases if not case.may_be_refused)
    features = [rf"\.{primitive}\(" for primitive in PRIMITIVES]
    features += [r"te\.scan", r"argmax\(", "where=", "init=", r"nparts=f\d", r"\[\(\)\]"]
    features += [r"reduce_axis\(\(t\w+\[", r"reduce_axis\(\(0, T\w+\[", r"placeholder\(.*\b0[,)]"]
    assert [feature for feature in features if not re.search(feature, text)] == []


def test_a_wrong_program_is_caught():
    case = Case(Choices())
    case.text = case.text.replace("[i]", "[2 - i]")
    assert case.failure().kind == "interp: wrong result"


def test_a_shrunk_case_is_small_and_stands_alone():
    def factors(record):
        return "rfactor" in Case(Choices(record=record)).text

    choices = next(c for c in map(Choices, SEEDS) if "rfactor" in Case(c).text)
    case = Case(Choices(record=shrunk(choices.record, factors)))
    assert "rfactor" in case.text and len(case.text.splitlines()) < 15
    exec(case.standalone(), {})
