"""What `tl.compile` adds to an ONNX import: sizes, and builds for the values of inputs."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.models import SIGNS, SUM, parsed, watch_builds
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom.frontend.model import versions

X = np.arange(24, dtype="float32").reshape(2, 3, 4)


@pytest.fixture
def builds(monkeypatch):
    return watch_builds(monkeypatch)


def test_several_outputs_are_a_tuple():
    model = tl.compile(parsed(SIGNS))
    assert type(model(X)) is tuple
    assert_array_equal(model(-X), [X, X])
    assert [str(x) for x in model.outputs] == ["a: float32[2, 3, n]", "b: float32[2, 3, n]"]


def test_symbolic_frees_an_axis_that_the_file_fixes(builds):
    with pytest.raises(tl.ArgumentError, match=r"input 'x' must have shape \(2, 3, n\)"):
        tl.compile(parsed(SIGNS), (X[:1],))
    model = tl.compile(parsed(SIGNS), (X[:1],), symbolic={"x": {0: "batch"}})
    assert builds == [{"batch": 1, "n": 4}]
    assert_array_equal(model(np.tile(X, (3, 1, 2)))[1], -np.tile(X, (3, 1, 2)))


def test_an_input_that_decides_an_axis_gets_a_build_for_each_value(builds):
    model = tl.compile(parsed(SUM))
    assert builds == [] and "built at the call" in repr(model)
    for axis, x in (0, X), (2, X), (0, X[:1]), (2, X[:1]):
        assert_array_equal(model(x, [axis]), x.sum(axis))
    assert builds == [{"n": 2}] * 2
    for axes, message in ([0, 1], r"'axes' cannot have the shape \(2,\)"), ([7], "7"):
        with pytest.raises(tl.TenloomError, match=message):
            model(X, axes)


def test_threads_that_want_one_version_build_it_once(builds):
    model, start = tl.compile(parsed(SUM)), threading.Barrier(4)

    def call(n):
        start.wait()
        return model(X, [n % 2])

    with ThreadPoolExecutor(4) as pool:
        for n, result in enumerate(pool.map(call, range(4))):
            assert_array_equal(result, X.sum(n % 2))
    assert len(builds) == 2


def test_the_oldest_version_makes_room(builds, monkeypatch):
    monkeypatch.setattr(versions, "MOST_VERSIONS", 2)
    model = tl.compile(parsed(SUM))
    for axis in 0, 1, 2, 1, 0:
        assert_array_equal(model(X, [axis]), X.sum(axis))
    assert len(builds) == 4 and "2 times" in repr(model)


def test_a_stored_model_has_the_versions_built_so_far():
    with pytest.raises(tl.ArgumentError, match="Give example inputs, or call it first"):
        pickle.dumps(tl.compile(parsed(SUM)))
    model = tl.compile(parsed(SUM), (X, [0]))
    model(X, [1])
    stored = pickle.loads(pickle.dumps(model))
    for axis in 0, 1:
        assert_array_equal(stored(X, [axis]), X.sum(axis))
    with pytest.raises(tl.ArgumentError, match=r"no version for 'axes' = \[2\]"):
        stored(X, [2])


def test_an_input_with_no_declared_rank_takes_any():
    source = parsed("flip (float[1] x) => (float[1] y) { y = Neg(x) }")
    for value in source.graph.input[0], source.graph.output[0]:
        value.type.tensor_type.ClearField("shape")
    for model in tl.compile(source), tl.compile(source, (X,)):
        for x in X, X[0], X[0, 0, 1]:
            assert_array_equal(model(x), -x)
    model = pickle.loads(pickle.dumps(tl.compile(source, (X,), symbolic={"x": 0})))
    assert_array_equal(model(X[:1]), -X[:1])


def test_builds_at_the_call_share_their_weights_in_memory_and_in_a_file():
    onnx = pytest.importorskip("onnx")
    source = parsed(
        "total (float[n] x, int64[1] axes) => (float[?] y)"
        "{ scaled = Mul(x, w) y = ReduceSum<keepdims = 0>(scaled, axes) }"
    )
    w = np.random.default_rng(0).random((2**17, 2), "float32")
    source.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    model = tl.compile(source)
    for axis in 0, 1:
        model(w[0], [axis])
    stored = pickle.dumps(model)
    assert len(stored) < 1.5 * w.nbytes
    np.testing.assert_allclose(pickle.loads(stored)(w[0], [1]), w @ w[0], rtol=1e-5)
