import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te, topi
from tenloom.auto.building import scheduling
from tenloom.errors import ArgumentError, BoundsError
from tenloom.frontend.jit.layouts import layout_of
from tenloom.lowering.pipeline import loop_function
from tenloom.runtime.signature import Signature

BLOCK = np.random.default_rng(0).standard_normal((6, 20, 18), dtype="float32")
X = BLOCK[0]
VIEWS = {
    "transposed": X.T,
    "rows": X[::3],
    "columns": X[:, 3:12],
    "steps": X.T[::2, 1::5],
    "backwards": X[::-1, 15:2:-2],
    "broadcast": np.broadcast_to(X[:, 4:5], (20, 7)),
    "windows": sliding_window_view(X[0], 4),
}


@pytest.fixture
def no_copies(monkeypatch):
    """Only `bind` copies an argument."""
    monkeypatch.setattr(Signature, "bind", lambda *_: pytest.fail("an argument was copied"))


@pytest.fixture
def builds(tmp_path, monkeypatch):
    monkeypatch.setenv("TENLOOM_CACHE_DIR", str(tmp_path))
    schedules = []
    monkeypatch.setattr(
        scheduling, "loop_function", lambda *args: schedules.append(args[0]) or loop_function(*args)
    )
    return schedules


def random_view(rng):
    slices = [slice(*rng.integers(0, 3, 1), None) for _ in BLOCK.shape]
    view = BLOCK[*slices][
        *(slice(None, None, rng.choice([1, 1, 1, -1, 2, -3, 30])) for _ in slices)
    ]
    view = view.transpose(rng.permutation(3))
    return np.broadcast_to(view[:, :1], view.shape) if rng.random() < 0.2 else view


def test_a_base_holds_every_element_and_ends_at_the_last():
    rng, strided = np.random.default_rng(0), 0
    for view in (random_view(rng) for _ in range(300)):
        if layout := layout_of(view):
            base = layout.base_of(view)
            assert base.flags.c_contiguous
            bounds = map(np.lib.array_utils.byte_bounds, (base, view))
            assert next(bounds) == next(bounds)
            found = base[layout.base_indices(view.shape, np.indices(view.shape))]
            assert_array_equal(found, view)
            strided += 1
    assert strided > 250


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_is_read_where_it_lies(name, no_copies):
    view = VIEWS[name]
    function = tl.jit(lambda A, scale: (A * scale, topi.sum(A, 1)))
    for scale in 2.0, 3.0, 4.0:  # The third call is native.
        scaled, sums = function(view, scale)
        assert_array_equal(scaled, view * np.float32(scale))
        assert_allclose(sums, view.sum(1), atol=1e-5)


def test_results_lie_as_numpys_do(no_copies):
    function = tl.jit(lambda A, B: (topi.nn.softmax(A), A + B, topi.transpose(A)))
    softmax, mixed, turned = function(X.T, X.T.copy())
    assert_allclose(softmax, np.exp(X.T) / np.exp(X.T).sum(1, keepdims=True), rtol=1e-5)
    assert_array_equal(mixed, 2 * X.T)
    assert_array_equal(turned, X)
    assert softmax.flags.f_contiguous and mixed.flags.c_contiguous and turned.flags.c_contiguous


def test_products_scans_and_externs_take_views(no_copies):
    function = tl.jit(lambda A, B: (topi.matmul(A, B), topi.cumsum(A * 2, 0), topi.sort(B)))
    a, b = X.T, BLOCK[1, :, ::2]
    product, sums, ordered = function(a, b)
    assert_allclose(product, a @ b, atol=1e-5)
    assert_allclose(sums, np.cumsum(a * 2, 0), atol=1e-5)
    assert_array_equal(ordered, np.sort(b))


def test_one_symbolic_build_serves_every_size_and_stride(builds, no_copies):
    function = tl.jit(lambda A: topi.sum(A * A), symbolic=True)
    for view in X[:, :5], X[2::3, 4:], BLOCK[:, 3, 1:], BLOCK[:, 3, 1:], BLOCK[:, 3, 1:]:
        assert_allclose(function(view), (view * view).sum(), rtol=1e-5)
    assert len(builds) == 1


def test_strides_that_keep_changing_share_a_build(builds):
    function = tl.jit(lambda A: -A)
    for step in range(1, 10):
        assert_array_equal(function(X[::step][:2, :6]), -X[::step][:2, :6])
    assert len(builds) == 3


def test_errors_speak_of_the_view():
    named = tl.jit(lambda A, B: A + B, symbolic={"A": ("m", "n"), "B": ("m", "n")})
    with pytest.raises(ArgumentError, match=r"'B'.* but got \(20, 7\)"):
        named(X, VIEWS["broadcast"])
    pick = tl.jit(lambda A, At: te.compute(At.shape, lambda i: A[0, At[i]]))
    with pytest.raises(BoundsError, match=r"'A'.*9"):
        pick(VIEWS["columns"], np.array([9]))  # The base has an element there.


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[::-1], lambda x: np.broadcast_to(x[0], x.shape)]
)
def test_an_output_may_overlap_a_view(view):
    function = tl.jit(lambda A: A + 1)
    for _ in range(2):
        x = X[:18].copy()
        expected = view(x) + 1
        assert function(view(x), out=x) is x
        assert_array_equal(x, expected)
    expected = x.T + 1
    function(x.T, out=x.T)
    assert_array_equal(x.T, expected)


def test_what_is_no_view_of_elements_is_still_copied():
    records = np.zeros(5, [("flag", "u1"), ("value", "f4")])
    records["value"] = range(5)
    function = tl.jit(lambda A: A + 1)
    for array in 3 * [records["value"], np.arange(10, dtype=">f4")[::2] / 2]:
        assert function(array).tolist() == [1, 2, 3, 4, 5]


def test_pytorch_views_are_read_and_differentiated():
    torch = pytest.importorskip("torch")
    function = tl.jit(lambda A, B: topi.exp(A) * B)
    x, row = torch.from_numpy(X.copy()).requires_grad_(), torch.from_numpy(X[:, 0].copy())
    a, b = x.T[1:], row.expand(17, 20)
    ours, theirs = function(a, b), a.exp() * b
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x)[0] for y in (ours, theirs)))
    with torch.no_grad():
        for _ in range(3):
            torch.testing.assert_close(function(a, b), theirs)
    assert ours.T.is_contiguous() and function(a, b).requires_grad
