"""Symbolic kernels have 32-bit indices for the calls whose sizes allow it."""

import numpy as np
import pytest
from helpers import gpus
from helpers.programs import buffer, launch, store

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.expr import SizeVar, Var
from tenloom.ir.function import Function


def built(define, *shapes):
    inputs = [te.placeholder([*map(SIZES.get, shape)]) for shape in shapes]
    return tl.build(tl.autoschedule(result := define(*inputs), "cuda"), [*inputs, result], "cuda")


SIZES = {name: te.var(name) for name in "mnk"}


@pytest.mark.parametrize(
    ("define", "shapes"),
    [(topi.transpose, ["mn"]), (topi.nn.softmax, ["mn"]), (topi.matmul, ["mk", "kn"])],
)
def test_the_limit_is_near_two_billion_elements(define, shapes):
    module = built(define, *shapes)
    assert "long long" not in module.get_source().partition("__global__")[2]
    (limit,) = module._limits.values()
    for m, n, fits in [
        (1, 1, True),
        (30_011, 30_011, True),
        (2**20, 2**11, False),
        (3, 2**30, False),
    ]:
        sizes = {"m": m, "n": n, "k": 7}
        assert limit.allows({var: sizes[var.name] for var in limit.sizes}) == fits


def test_an_index_from_data_stays_wide():
    Table, Ids = te.placeholder((SIZES["n"],)), te.placeholder((SIZES["m"],), "int64")
    Out = te.compute(Ids.shape, lambda i: Table[Ids[i]])
    module = tl.build(tl.autoschedule(Out, "opencl"), [Table, Ids, Out], "opencl")
    with pytest.raises(tl.BoundsError, match=str(2**32)):
        gpus.run(module, np.ones(3, "float32"), np.int64([2**32]), np.ones(1, "float32"))


def test_a_call_with_larger_sizes_gets_wide_kernels():
    thread, n, out = Var("threadIdx.x"), SizeVar("n"), buffer("Out", 3, "int64")
    body = launch({thread: 3}, store(out, thread, (thread * n * n // 7).astype("int64")))
    module = tl.build(Function("f", (out, n), (body,)), target="opencl")
    assert "int n" in module.get_source()
    for size in 5, 32_767, 32_768, 2**30, 9:
        result = gpus.run(module, np.zeros(3, "int64"), size)[0]
        assert result.tolist() == [x * size * size // 7 for x in range(3)]
