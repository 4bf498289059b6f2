import gc
import pickle
import sys
import weakref
from collections import namedtuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te

Pair = namedtuple("Pair", "sum product")
X = np.arange(12, dtype="float32").reshape(3, 4)


def python_calls(function, *args):
    """The result, and the names of the Python functions that gave it, but for the guard."""
    names = []
    sys.setprofile(lambda frame, event, _: event == "call" and names.append(frame.f_code.co_name))
    try:
        result = function(*args)
    finally:
        sys.setprofile(None)
    return result, [name for name in names if name != "guard"]


def warm(function, *args):
    for _ in range(2):
        function(*args)
    return function


def test_a_repeated_call_runs_no_python():
    function = tl.jit(lambda pair, scale, n: [pair[0] * scale + n, pair[1] * 2])
    for x in X, X[0]:
        warm(function, (x, x), 0.5, 1000)
    for x in pickle.loads(pickle.dumps(X + 1)), X[1]:
        (first, second), names = python_calls(function, (x, x + 1), 3.0, int("1000"))
        assert not names
        assert_array_equal(first, x * 3 + 1000)
        assert_array_equal(second, 2 * x + 2)
        assert first.flags.writeable


def test_a_call_that_differs_in_any_way_is_not_repeated():
    function = tl.jit(lambda A, n: Pair(A + n, A * n))
    unaligned = np.ndarray(X.shape, X.dtype, bytearray(49), 1)
    unaligned[...] = X
    arrays = X[:2], X[::-1], X.ravel(), X.astype("int32"), X.astype(">f4"), unaligned
    for x, n in [*((x, 2) for x in arrays), (X, 3), (X, 2.5), (X, True)]:
        result = warm(function, X, 2)(x, n)
        assert_array_equal(result.sum, x + n)
        assert_array_equal(result.product, x * n)
    with pytest.raises(tl.ArgumentError, match="masked"):
        function(np.ma.array(X), 2)


def test_a_repeated_call_still_checks_its_guard_and_its_bounds():
    class Picker:
        offset = 0

        @tl.jit
        def pick(self, A, At):
            return te.compute(At.shape, lambda i: A[At[i] + self.offset])

    picker, row = Picker(), X[0]
    warm(picker.pick, row, np.array([1]))
    with pytest.raises(tl.BoundsError):
        picker.pick(row, np.array([4]))
    picker.offset = 2
    assert warm(picker.pick, row, np.array([1]))(row, np.array([1])) == 3
    watched = [*map(weakref.ref, (picker, row))]
    del picker, row
    gc.collect()
    assert [x() for x in watched] == [None, None]


def test_pytorch_tensors_are_repeated_only_where_that_is_right():
    torch = pytest.importorskip("torch")
    if not hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
        pytest.skip("this PyTorch has no C exchange interface")
    x = torch.from_numpy(X)
    function = warm(tl.jit(lambda A: A + 1), x)
    result, names = python_calls(function, x * 2)
    assert not names and torch.equal(result, x * 2 + 1)
    assert result.resize_(20).shape == (20,)
    tracked = x.clone().requires_grad_()
    assert function(tracked).requires_grad
    with torch.no_grad():
        assert not python_calls(function, tracked)[1]
    with pytest.raises(tl.ArgumentError, match="negation"):
        function(torch._neg_view(x))
    with pytest.raises(tl.ArgumentError):
        function(x.to_sparse())
