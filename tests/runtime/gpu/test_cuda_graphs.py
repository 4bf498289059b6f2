"""Graphs and imported models on a CUDA device, real or mock."""

import pytest
from helpers.control_graphs import CASES, check_case, check_failures


@pytest.mark.parametrize("name", CASES)
def test_control_flow_gives_what_numpy_does(name, dev):
    check_case(name, "cuda")


def test_a_check_in_a_branch_fails_only_when_the_branch_runs(dev):
    check_failures("cuda")
