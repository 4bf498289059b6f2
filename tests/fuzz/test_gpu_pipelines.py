import re

import pytest
from fuzz.cases import Case
from fuzz.choices import Choices
from fuzz.gpu_schedules import TARGETS

# Long cases can take a minute each, so they are left to campaigns.
SEEDS = [x for x in range(30, 130) if Case(Choices(x), is_gpu=True).text.count("\n") < 35]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_random_gpu_schedule_gives_numpys_answer_with_no_race(seed):
    case = Case(Choices(seed), is_gpu=True)
    failure = case.failure(TARGETS)
    assert failure is None, f"{failure.kind}\n{failure.detail}\n{case.standalone(TARGETS)}"


def test_the_seeds_draw_every_feature():
    cases = [Case(Choices(seed), is_gpu=True) for seed in SEEDS]
    text = "\n".join(case.text for case in cases if not case.may_be_refused)
    features = ["blockIdx.y", "threadIdx.y", "vthread", r"thread_axis\(\(0, ", "double_buffer"]
    features += [r'cache_read\(.*"shared"', r'cache_(read|write)\(.*"local"', r"s\[R\d+\]\.bind"]
    features += [r"bind\(\w+_k", r'var\("n[xy]"', r'var\("[nmp]", "int64"', r'=tir.const\(\d, "int']
    assert [feature for feature in features if not re.search(feature, text)] == []
