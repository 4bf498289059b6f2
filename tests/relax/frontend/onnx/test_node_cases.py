"""The onnx package's own node tests. Each is right, but for the few that are listed as refused."""

import re

import pytest
from helpers import onnx_cases

import tenloom as tl

REFUSED = re.compile("test_(image_decoder_|tfidfvectorizer_|scan_sum$)")  # That Scan is of opset 8.
SHARDS = 32


def test_nearly_all_cases_must_be_right():
    cases = onnx_cases.all_cases()
    right = [name for name in cases if not REFUSED.match(name)]
    assert len(right) >= max(0.99 * len(cases), 1850)


@pytest.mark.parametrize("shard", range(SHARDS))
def test_each_case_is_right_or_is_listed_and_refused(shard):
    cases, faults = list(onnx_cases.all_cases().values()), []
    for case in cases[shard * len(cases) // SHARDS : (shard + 1) * len(cases) // SHARDS]:
        if REFUSED.match(case.name):
            with pytest.raises(tl.TenloomError, match="does not support"):
                tl.compile(case.model)
            continue
        try:
            onnx_cases.check(case)
        except (AssertionError, tl.TenloomError) as fault:
            faults.append(f"{case.name}: {fault}")
    assert not faults, "\n".join(faults)
