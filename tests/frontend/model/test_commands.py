"""`tenloom compile` and `tenloom profile`."""

from pathlib import Path

import numpy as np
import pytest
from helpers.models import SIGNS, SUM, parsed, watch_builds
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.cli import main

X = np.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("signs.onnx").write_bytes(parsed(SIGNS).SerializeToString())
    Path("sum.onnx").write_bytes(parsed(SUM).SerializeToString())
    np.savez("sum.npz", X, axes=[1])
    np.savez("objects.npz", x=np.array([{}]))
    np.save("x.npy", X)


def test_compile_writes_a_model_that_is_planned_for_the_sizes(monkeypatch, capsys):
    builds = watch_builds(monkeypatch)
    assert main(["compile", "signs.onnx", "--size", "n=7"]) == 0
    assert main(["compile", "signs.onnx", "-o", "other"]) == 0
    assert builds == [{"n": 7}, {}]
    assert "Wrote signs.tenloom" in capsys.readouterr().out
    for name in "signs.tenloom", "other":
        assert_array_equal(tl.load(name)(-X), [X, X])


def test_a_library_comes_with_a_header_in_the_models_own_names():
    assert main(["compile", "signs.onnx", "--library", "signs.o"]) == 0
    header = Path("signs.h").read_text()
    assert "int32_t tl_signs(" in header and "} b;" in header
    assert Path("signs.o").exists() and not Path("signs.tenloom").exists()


def test_arrays_give_the_values_that_a_build_needs():
    assert main(["compile", "sum.onnx", "--inputs", "sum.npz"]) == 0
    assert_array_equal(tl.load("sum.tenloom")(X[:1], [1]), X[:1].sum(1))


@pytest.mark.parametrize(
    "command",
    ["signs.onnx --size n=5", "signs.tenloom --size n=5", "sum.onnx --inputs sum.npz"],
)
def test_profile_takes_a_source_or_a_model_file(command, capsys):
    tl.compile("signs.onnx").save("signs.tenloom")
    assert main(["profile", *command.split()]) == 0
    heading, *_, total = capsys.readouterr().out.splitlines()
    assert "GFLOP/s" in heading and "100.0%" in total


def test_a_size_may_have_any_name():
    source = parsed(SIGNS)
    for value in *source.graph.input, *source.graph.output:
        value.type.tensor_type.shape.dim[2].dim_param = "batch size"
    Path("spaced.onnx").write_bytes(source.SerializeToString())
    assert main(["profile", "spaced.onnx", "--size", "batch size=3"]) == 0


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("compile missing.onnx", "missing.onnx"),
        ("compile x.npy", "not named as an .onnx or a .pt2 file is"),
        ("compile signs.onnx -o signs.onnx", "would replace"),
        ("compile signs.onnx -o missing/x", "cannot write 'missing/x'"),
        ("compile signs.onnx --target abacus", "abacus"),
        ("compile signs.onnx --size m=3", "no size named 'm'\n  It has n."),
        ("compile sum.onnx", "Give arrays with --inputs"),
        ("compile sum.onnx --inputs sum.npz --library sum.o", "no one build serves it"),
        ("profile signs.onnx", "Add --size n=N"),
        ("profile signs.onnx --size n=999999999999999", "allocate"),
        ("profile signs.onnx --inputs sum.npz", "no input named 'axes'"),
        ("profile signs.onnx --inputs x.npy", "'x.npy' is not a whole .npz file"),
        ("profile signs.onnx --inputs objects.npz", "not a whole .npz file of numbers"),
        ("profile signs.onnx --inputs missing.npz", "cannot read 'missing.npz'"),
        ("profile x.npy", "cannot load 'x.npy'"),
        ("profile signs.tenloom --target opencl", "compiled already"),
    ],
)
def test_a_fault_is_one_message_and_writes_nothing(command, message, capsys):
    before = sorted(Path().iterdir())
    assert main(command.split()) == 1
    printed = capsys.readouterr()
    assert printed.err.startswith("tenloom: error: ") and message in printed.err
    assert ".py:" not in printed.err and not printed.out
    assert sorted(Path().iterdir()) == before


@pytest.mark.parametrize("size", ["n", "n=", "=3", "n=-1", "n=1.5"])
def test_a_size_is_a_name_and_a_length(size, capsys):
    with pytest.raises(SystemExit):
        main(["profile", "signs.onnx", "--size", size])
    assert "such as batch=1" in capsys.readouterr().err


def test_a_precision_narrows_a_source_and_is_refused_for_a_model_file(capsys):
    onnx, weights = pytest.importorskip("onnx"), np.arange(4096, dtype="float32").reshape(64, 64)
    source = parsed("layer (float[2, 64] x) => (float[2, 64] y) { y = MatMul(x, w) }")
    source.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    Path("layer.onnx").write_bytes(source.SerializeToString())
    assert main(["compile", "layer.onnx", "--precision", "bfloat16"]) == 0
    rows = tl.load("layer.tenloom")(np.eye(64, dtype="float32")[-2:])
    assert_array_equal(rows, np.round(weights[-2:] / 16) * 16)
    assert main(["profile", "layer.tenloom", "--precision", "int8"]) != 0
    assert "cannot take another precision" in capsys.readouterr().err
