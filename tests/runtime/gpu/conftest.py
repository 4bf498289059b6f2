import sys

import pytest
from helpers.programs import buffer, launch, load, store

import tenloom as tl
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.function import Function


@pytest.fixture
def dev():
    """The CUDA device, real or mock."""
    if not tl.cuda().exist:
        pytest.skip("there is no CUDA device")
    return tl.cuda()


@pytest.fixture
def mock():
    if "helpers.mock_cuda" not in sys.modules:
        pytest.skip("test_cuda_setup.py runs this, in a process with the mock driver")
    return sys.modules["helpers.mock_cuda"]


@pytest.fixture(scope="session")
def increment():
    """B = A + 1."""
    block, n = Var("blockIdx.x"), SizeVar("n")
    A, B = buffer("A", n), buffer("B", n)
    body = launch({block: n}, store(B, block, load(A, block) + 1))
    return tl.build(Function("f", (A, B), (body,)), target="cuda")
