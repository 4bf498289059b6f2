import numpy as np
import pytest

import tenloom as tl
from tenloom import relax
from tenloom.relax import op as R
from tenloom.relax.network.softmax import recognize_softmax


def written_out(is_log, max_axis=1, sum_axis=-1, keepdims=True):
    x = relax.Var("x", relax.TensorStructInfo((2, 2), "float32"))
    shifted = x - R.max(x, max_axis, keepdims)
    total = R.sum(powers := R.exp(shifted), sum_axis, keepdims)
    result = shifted - R.log(total) if is_log else powers / total
    return tl.IRModule({"main": relax.Function([x], result)})


def operators(module):
    return [x.value.op.name for x in recognize_softmax(module)["main"].bindings]


@pytest.mark.parametrize("is_log", [False, True])
def test_a_softmax_that_is_written_out_becomes_the_operator(is_log):
    assert operators(written_out(is_log)) == [f"relax.nn.{'log_' * is_log}softmax"]


@pytest.mark.parametrize("change", [{"max_axis": 0}, {"sum_axis": None}, {"keepdims": False}])
def test_what_only_looks_like_one_stays(change):
    assert "relax.exp" in operators(written_out(True, **change))


def test_the_logarithm_of_a_probability_near_one_keeps_its_digits():
    got = tl.compile(written_out(True))(np.float32([[0, -30], [5, 5]]))
    np.testing.assert_allclose(got, [[-np.exp(-30), -30], [-np.log(2)] * 2], rtol=1e-5)
