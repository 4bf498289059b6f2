import sys

import pytest
from helpers.programs import buffer, launch, load, store

import tenloom as tl
from tenloom import te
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


@pytest.fixture
def torch(dev, increment):
    """PyTorch, with its tensors on that device."""
    torch = pytest.importorskip("torch")
    if "helpers.mock_cuda" in sys.modules:
        from helpers import mock_torch

        mock_torch.install()
    elif not torch.cuda.is_available():
        pytest.skip("this build of PyTorch has no CUDA")
    # Loading a kernel may wait for every stream, which would hide a missing order.
    increment(*(tl.nd.empty(1, "float32", dev) for _ in "AB"))
    torch.cuda._sleep(1)
    return torch


@pytest.fixture(scope="session")
def lookup():
    """Out = Table[Ids] + 1, in a kernel that checks and one that follows it."""
    Table, Ids = te.placeholder((7,), name="Table"), te.placeholder((3,), "int64", "Ids")
    Found = te.compute((3,), lambda i: Table[Ids[i]], "Found")
    Out = te.compute((3,), lambda i: Found[i] + 1, "Out")
    s = te.create_schedule(Out.op)
    for stage in Found, Out:
        s[stage].bind(stage.op.axis[0], te.thread_axis("threadIdx.x"))
    return tl.build(s, [Table, Ids, Out], "cuda")


@pytest.fixture(scope="session")
def increment():
    """B = A + 1."""
    block, n = Var("blockIdx.x"), SizeVar("n")
    A, B = buffer("A", n), buffer("B", n)
    body = launch({block: n}, store(B, block, load(A, block) + 1))
    return tl.build(Function("f", (A, B), (body,)), target="cuda")
