"""Winograd's inner product: where it is chosen, and that its error stays that of a plain sum."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import relax
from tenloom.relax import pipeline
from tenloom.relax.network.inner_products import pair_terms
from tenloom.script import relax as R
from tenloom.target.machines import Cpu

WEIGHTS = np.random.default_rng(1).standard_normal((200, 330), "float32")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _spare_adders(monkeypatch):
    """The kernels are right on any CPU, though only faster on some."""
    machine = Cpu(64, 32, adds_per_cycle=2, cores=2)
    monkeypatch.setattr(pipeline, "pair_terms", lambda mod, _: pair_terms(mod, machine))


def built(body, shape, fast_math=True):
    """The function, and whether it pairs terms."""
    x = relax.Var("x", R.Tensor(shape, "float32"))
    executable = relax.build(relax.Function([x], body(x)), "llvm", fast_math=fast_math)
    main = relax.VirtualMachine(executable, tl.cpu())["main"]
    return lambda x: main(x).numpy(), any("paired" in name for name in executable.kernels)


def product(weights, rows="rows"):
    return built(lambda x: R.matmul(x, weights), (rows, len(weights)))


def assert_as_exact_as_a_sum(found, x, weights):
    """By the size of each result's own terms. The worst of a plain product is near 3e-6."""
    x, weights = x.astype("float64"), weights.astype("float64")
    assert (abs(found - x @ weights) <= 1e-5 * np.sqrt(x**2 @ weights**2)).all()


def test_any_number_of_rows_is_right_and_no_row_depends_on_the_others(rng):
    run, is_paired = product(WEIGHTS)
    x = rng.standard_normal((1031, 200), "float32")
    whole = run(x)
    assert is_paired
    assert_as_exact_as_a_sum(whole, x, WEIGHTS)
    for rows in 0, 1, 4, 5, 6, 99, 256, 512:
        assert_array_equal(run(x[:rows]), whole[:rows])


@pytest.mark.parametrize("shape", [(64, 96, 512), (197, 2310, 200), (43, 1024, 1000)])
def test_positive_inputs_and_weights_do_not_pile_up_errors(shape, rng):
    rows, depth, columns = shape
    x = rng.random((rows, depth), "float32") + 3
    weights = rng.standard_normal((columns, depth), "float32").T + np.float32(0.05)
    run, is_paired = product(weights, rows)
    assert is_paired
    assert_as_exact_as_a_sum(run(x), x, weights)


def test_rows_features_and_columns_may_have_any_scales(rng):
    features, columns = 10 ** rng.uniform(-5, 5, (200, 1)), 10 ** rng.uniform(-5, 5, 330)
    weights = (WEIGHTS * features * columns).astype("float32")
    x = rng.standard_normal((60, 200)) / features.T * np.logspace(-25, 25, 60)[:, None]
    run, is_paired = product(weights)
    assert is_paired
    assert_as_exact_as_a_sum(run(x := x.astype("float32")), x, weights)


def test_small_weights_bring_the_largest_inputs_back_into_range(rng):
    weights, x = WEIGHTS * np.float32(1e-10), rng.standard_normal((9, 200), "float32") * 3e37
    run, is_paired = product(weights)
    assert is_paired
    assert_as_exact_as_a_sum(run(x), x, weights)


def test_zeros_stay_exact_and_a_nan_stays_in_its_row(rng):
    weights, x = WEIGHTS.copy(), rng.standard_normal((12, 200), "float32")
    weights[:, 7] = weights[11] = x[3] = 0
    x[5, 11], x[6, 0] = 1e30, np.nan
    run, is_paired = product(weights)
    found, others = run(x), np.arange(12) != 6
    assert is_paired and np.isnan(found[6]).all()
    assert_as_exact_as_a_sum(found[others], x[others], weights)


def test_a_strided_convolution_is_a_product_too(rng):
    filters = rng.standard_normal((512, 48, 3, 3), "float32")
    run, is_paired = built(lambda x: R.nn.conv2d(x, filters, 2, 1), ("n", 48, 21, 29))
    x = rng.standard_normal((3, 48, 21, 29), "float32")
    windows = sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))
    patches = windows[:, :, ::2, ::2].transpose(0, 2, 3, 1, 4, 5)
    assert is_paired
    found = run(x).transpose(0, 2, 3, 1).reshape(-1, 512)
    assert_as_exact_as_a_sum(found, patches.reshape(-1, 432), filters.reshape(512, -1).T)


def with_entries(index, value):
    weights = WEIGHTS.copy()
    weights[index] = value
    return weights


@pytest.mark.parametrize(
    "weights",
    [
        np.triu(WEIGHTS),
        with_entries(np.s_[5:, 9], 0),
        with_entries(np.s_[9, 5:], 1e-9),
        with_entries(np.s_[9, ::8], 1e-5),
        with_entries(np.s_[9, 7], 0),
    ],
    ids=["triangle", "column", "row", "some", "one"],
)
def test_weights_that_keep_large_inputs_from_some_results_are_left_alone(weights, rng):
    run, is_paired = product(weights)
    x = rng.standard_normal((20, 200), "float32")
    x[:, 9] *= 1e8
    assert not is_paired
    assert_as_exact_as_a_sum(run(x), x, weights)


def test_it_is_not_chosen_unasked_or_where_it_would_cost_more():
    assert not built(lambda x: R.matmul(x, WEIGHTS), (500, 200), fast_math=False)[1]
    assert not product(WEIGHTS, rows=8)[1]
    assert not product(with_entries((0, 0), np.inf))[1]
    shared = relax.const(WEIGHTS)  # The sum would need a second copy.
    assert not built(lambda x: R.matmul(x, shared) + R.sum(shared * R.sum(x), 0), (500, 200))[1]
