"""What holds for every back end."""

import pytest
from helpers.every_target import EVERY_TARGET
from helpers.programs import launch

import tenloom as tl
from tenloom.ir.expr import Var
from tenloom.ir.function import Function
from tenloom.ir.stmt import Check

x, tx = Var("x", "int32"), Var("threadIdx.x")


def showing(count, condition):
    return Check(condition, tuple(part for n in range(count) for part in (" ", x + n)))


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_a_message_may_fill_the_failure_record(target):
    kernel = tl.build(Function("f", (x,), (showing(15, x < 0),)), target=target)
    with pytest.raises(tl.BoundsError, match=" ".join(map(str, range(3, 18)))):
        kernel(3)


@pytest.mark.parametrize("target", ["llvm", "c", "opencl", "cuda", "nvptx"])
def test_a_message_that_would_overrun_the_failure_record_is_refused(target):
    is_gpu = tl.target.Target(target).is_gpu
    body = launch({tx: 8}, showing(16, tx < x)) if is_gpu else showing(16, x < 0)
    with pytest.raises(tl.TargetError, match="shows 16 values"):
        tl.build(Function("f", (x,), (body,)), target=target)
