"""The model object, on modules of graphs, which need neither PyTorch nor ONNX."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from helpers.gpus import opencl
from helpers.models import watch_builds
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.script import ir as I
from tenloom.script import relax as R


@I.ir_module
class Scaled:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), scale: R.Tensor((), "float32")):
        return x * scale


@I.ir_module
class Nested:
    @R.function
    def pairs(
        pair: R.Tuple(R.Tensor(("n",), "int8"), R.Tensor(("n",), "int8")), size: R.Shape(["m"])
    ):
        return pair[0] + pair[1], (pair[1], R.shape_of(pair[0])), R.ones(size, "bfloat16")


X, TWO = np.arange(12, dtype="float32").reshape(3, 4), np.array(2, "float32")


@pytest.fixture(scope="module")
def scaled():
    return tl.compile(Scaled)


def test_inputs_come_by_position_or_by_name(scaled):
    for result in scaled(X, TWO), scaled(X, scale=TWO), scaled(scale=TWO, x=X):
        assert type(result) is np.ndarray
        assert_array_equal(result, X * 2)


@pytest.mark.parametrize(
    "x",
    [
        X[::-1],
        np.asfortranarray(X),
        np.broadcast_to(X[0], (5, 4)),
        X.astype(">f4"),
        X[:0],
        np.frombuffer(b"\0" + X.tobytes(), "float32", offset=1).reshape(3, 4),
        X.tolist(),
    ],
    ids=["reversed", "columns", "read-only", "big-endian", "empty", "misaligned", "list"],
)
def test_an_input_may_have_any_layout(scaled, x):
    assert_array_equal(scaled(x, TWO), np.asarray(x) * 2)


@pytest.mark.parametrize("scale", [3, 0.5, True, np.float32(4), np.nan])
def test_a_number_stands_for_a_tensor_with_no_axes(scaled, scale):
    assert_array_equal(scaled(X, scale), X * scale)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ((X,), {}, "no value for the input 'scale'.*\n.*x, scale"),
        ((X, TWO, TWO), {}, "got 3 inputs by position"),
        ((X, TWO), {"x": X}, "'x' both by position and by name"),
        ((X,), {"scael": TWO}, "no input named 'scael'"),
        ((X.astype("float64"), TWO), {}, "input 'x' must have dtype float32, but got float64"),
        ((X.T, TWO), {}, r"input 'x' must have shape \(n, 4\).* but got \(4, 3\)"),
        ((X[0], TWO), {}, "input 'x' must have rank 2"),
        ((X, "2"), {}, "input 'scale' must be an array of float32.* but got a str"),
        ((X, 1e39), {}, "input 'scale' must be .* numbers that fit, but got 1e.39"),
        ((None, TWO), {}, "input 'x' must be an array of float32.* but got None"),
        (([[1], [1, 2]], TWO), {}, "input 'x' must be an array"),
        ((np.ma.masked_less(X, 3), TWO), {}, "input 'x' is a masked array"),
    ],
)
def test_a_wrong_input_is_named_with_what_was_expected(scaled, args, named, message):
    with pytest.raises(tl.ArgumentError, match=message):
        scaled(*args, **named)


def test_tuples_and_shapes_keep_their_structure():
    model, a = tl.compile(Nested), np.array([1, 2, 3], "int8")
    for each in model, pickle.loads(pickle.dumps(model)):
        total, (second, shape), ones = each((a, [4, 5, 6]), size=(2,))
        assert (total.tolist(), second.tolist(), shape) == ([5, 7, 9], [4, 5, 6], (3,))
        assert (ones.dtype, ones.tolist()) == (ml_dtypes.bfloat16, [1, 1])
    for pair, size, message in [
        ((a,), (2,), "input 'pair' must have 2 items, but got a tuple of 1"),
        (
            (a, [1, 2, 300]),
            (2,),
            r"input 'pair\[1\]' must be an array of int8, or numbers that fit",
        ),
        ((a, [1, 2, 0.5]), (2,), "numbers that fit"),
        ((a, a), (-1,), "input 'size' must be a tuple of integers that are not negative"),
    ]:
        with pytest.raises(tl.ArgumentError, match=message):
            model(pair, size)


def test_results_are_of_the_kind_of_the_inputs(scaled):
    result = scaled(tl.nd.array(X), TWO)
    assert isinstance(result, tl.nd.NDArray)
    assert_array_equal(result.numpy(), X * 2)


def test_examples_give_the_sizes_to_plan_for(monkeypatch):
    planned = watch_builds(monkeypatch)
    assert tl.compile(Scaled, {"scale": 1.0, "x": X})(X[:1], 2).shape == (1, 4)
    with pytest.raises(tl.ArgumentError, match="input 'x' must have shape"):
        tl.compile(Scaled, (X.T, TWO))
    assert planned == [{"n": 3}]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (Scaled, {"precision": "int3"}, "there is no precision 'int3'"),
        (Scaled, {"padding": "mask"}, "padding='mask' names no input"),
        (Scaled, {"inputs": "llvm"}, "inputs must be a tuple or a dict"),
        (Scaled, {"symbolic": {"x": 1}}, "axis 1 of 'x', which the model fixes at 4"),
        (Scaled, {"symbolic": {"y": 0}}, "'y', which is no parameter"),
        (Scaled, {"target": "abacus"}, "abacus"),
        (tl.IRModule({}), {}, "needs one graph"),
        (len, {}, "cannot compile a builtin_function_or_method"),
        ("model.tenloom", {}, "Open it with tl.load"),
        ("model.h5", {}, r"\.onnx or a \.pt2"),
    ],
)
def test_what_cannot_be_compiled_is_refused(source, options, message):
    with pytest.raises(tl.TenloomError, match=message):
        tl.compile(source, **options)


def test_a_model_says_what_it_takes_and_gives(scaled):
    assert [(x.name, x.dtype, x.shape) for x in scaled.inputs] == [
        ("x", "float32", ["n", 4]),
        ("scale", "float32", []),
    ]
    assert repr(scaled).splitlines() == [
        "<Model 'main' for llvm",
        "  input  x: float32[n, 4]",
        "  input  scale: float32[]",
        "  output output_0: float32[n, 4]>",
    ]


def test_an_extent_that_is_a_formula_reads_as_one():
    x = relax.Var("x", R.Tensor(("n + 1",), "int8"))
    model = tl.compile(relax.Function([x], R.concat([x, x])))
    assert [x.shape for x in (*model.inputs, *model.outputs)] == [["n + 1"], ["n * 2 + 2"]]


def test_a_model_is_saved_pickled_and_copied(scaled, tmp_path):
    scaled.save(tmp_path / "scaled.tenloom")
    twins = tl.load(tmp_path / "scaled.tenloom"), pickle.loads(pickle.dumps(scaled))
    for twin in *twins, copy.deepcopy(scaled):
        assert_array_equal(twin(scale=3, x=X), X * 3)
        assert repr(twin) == repr(scaled)


def test_load_refuses_a_file_that_holds_no_model(tmp_path):
    relax.build(Scaled).export_library(tmp_path / "graph.so")
    with pytest.raises(tl.ArgumentError, match=r"holds no model.*\n.*load_module"):
        tl.load(tmp_path / "graph.so")


def test_threads_share_a_model(scaled):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: scaled(X[: n % 4], n), range(64)))
    for n, result in enumerate(results):
        assert_array_equal(result, X[: n % 4] * n)


def test_a_gpu_model_copies_host_arrays_and_leaves_device_arrays_there():
    device = opencl()
    model = pickle.loads(pickle.dumps(tl.compile(Scaled, target="opencl")))
    result = model(X[::-1], 2)
    assert type(result) is np.ndarray
    assert_allclose(result, X[::-1] * 2)
    result = model(tl.nd.array(X, device), 3)
    assert result.device == device
    assert_allclose(result.numpy(), X * 3)


def test_a_cuda_model_is_built_and_saved_with_no_gpu(tmp_path):
    tl.compile(Scaled, target="cuda").save(tmp_path / "cuda.tenloom")
    assert tl.load(tmp_path / "cuda.tenloom").target.startswith("cuda")
