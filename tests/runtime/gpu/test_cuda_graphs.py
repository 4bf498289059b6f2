"""Graphs and imported models on a CUDA device, real or mock."""

import numpy as np
import pytest
from helpers.control_graphs import CASES, check_case, check_failures, check_imported_model

import tenloom as tl
from tenloom import relax

TARGET = "cuda"
MARKS = {"loops_that_are_written_by_hand": pytest.mark.slow}  # Its sort is slow to compile.


@pytest.mark.parametrize("name", [pytest.param(x, marks=MARKS.get(x, ())) for x in CASES])
def test_control_flow_gives_what_numpy_does(name, dev):
    check_case(name, TARGET)


def test_a_check_in_a_branch_fails_only_when_the_branch_runs(dev):
    check_failures(TARGET)


def test_a_model_copies_host_arrays_and_leaves_device_arrays_there(dev):
    x, rows = relax.Var("x", relax.TensorStructInfo(("n",), "float32")), np.arange(5, dtype="f4")
    model = tl.compile(relax.Function([x], x * x), target="cuda")
    assert model(rows).tolist() == [0, 1, 4, 9, 16]
    result = model(tl.nd.array(rows, dev))
    assert (result.device, result.numpy().tolist()) == (dev, [0, 1, 4, 9, 16])
    assert model.profile(rows).total.calls == 1


def test_an_imported_model_with_control_flow_matches_onnxs_reference(dev):
    check_imported_model(TARGET)


def test_a_size_from_data_gives_pytorch_a_tensor_in_its_own_memory(torch):
    x = relax.Var("x", relax.TensorStructInfo(("n",), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.op.nonzero(x)))
    result = tl.compile(builder.get(), target="cuda")(torch.tensor([0.0, 3, 0, 1]).cuda())
    assert result.cpu().flatten().tolist() == [1, 3] and result.untyped_storage().resizable()
