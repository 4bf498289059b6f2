"""A seeded slice of the families of models. `python -m fuzz --only modules` runs more."""

import sys
from collections import Counter

import pytest
from fuzz.choices import Choices
from fuzz.worker import Worker

pytest.importorskip("onnxruntime")
from fuzz.models.graphs import GraphCase
from fuzz.models.mutants import check_mutant

pytestmark = pytest.mark.filterwarnings(
    "ignore:precision=.*changes nothing", "ignore:.*multi-threaded"
)


def assert_right(case):
    assert case.failure() is None, case.standalone()
    assert not case.was_refused, case.error


# Between them they have a loop, a scan, attention, int8, and both of Winograd's methods.
@pytest.mark.parametrize("seed", [3, 6, 7, 12, 20, 465, pytest.param(11, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_random_graph_gives_what_onnx_runtime_does(seed):
    assert_right(GraphCase(Choices(seed)))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [3, 8, 10, 18, 465])
def test_a_random_module_gives_what_pytorch_does(seed):
    pytest.importorskip("torch")
    from fuzz.models.modules import ModuleCase

    assert_right(ModuleCase(Choices(seed)))


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
@pytest.mark.slow
def test_a_mutated_file_is_refused_or_right_within_bounds_on_memory_and_time():
    worker = Worker(check_mutant, patience=60)
    outcomes = {seed: worker.outcome(seed) for seed in range(60)}
    worker.close()
    counts = Counter(outcomes.values())
    assert counts.keys() <= {"refused", "right", "unchecked"}, outcomes
    assert counts["refused"] >= 30 and counts["right"] >= 8
