"""Branches, loops and sizes from data, in native code and in the executor."""

import pytest
from helpers.control_graphs import CASES, check_case, check_failures, check_imported_model
from helpers.gpus import opencl


@pytest.fixture(params=["llvm", "interp", "opencl"])
def target(request):
    if request.param == "opencl":
        opencl()
    return request.param


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_control_flow_gives_what_numpy_does(name, target):
    check_case(name, target)


def test_a_check_in_a_branch_fails_only_when_the_branch_runs(target):
    check_failures(target)


@pytest.mark.slow
def test_an_imported_model_with_control_flow_matches_onnxs_reference(target):
    check_imported_model(target)
