"""Random pipelines, scheduled by the rules for accelerators of many designs."""

import re
from dataclasses import replace

import pytest
from fuzz.cases import Case
from fuzz.choices import Choices
from helpers.data_sheets import SHEETS

DESIGNS = [x for x in SHEETS.values() if x.vector]


def drawn(seed):
    """A case, whose target "sheet" is now registered. Units are narrow, as tensors are small."""
    options = {"lanes": 4, "vector_dtypes": ("float32", "int32"), "shape": (2, 4, 2)}
    replace(DESIGNS[seed % len(DESIGNS)], **options).register("interp" if seed % 2 else "llvm")
    case = Case(Choices(seed), is_automatic=True)
    case.text = re.sub(
        r"schedule_anyhow\(s, \d+\)", 's = tl.autoschedule(s.outputs, "sheet")', case.text
    )
    return case


@pytest.mark.parametrize("seed", range(6))
def test_a_random_pipeline_gives_numpys_answer(seed):
    case = drawn(seed)
    assert case.failure(["sheet"]) is None, case.text
