import numpy as np
import pytest
from helpers.operators import check, random

import tenloom as tl
from tenloom import te, topi


@pytest.mark.parametrize("symbolic", [None, True])
@pytest.mark.parametrize(
    ("shape", "axis"), [((2**24 + 2**22 + 3,), 0), ((3, 500_001), 1), ((500_001, 3), 0)]
)
@pytest.mark.slow
def test_a_long_running_sum_does_not_drift(shape, axis, symbolic):
    x = np.full(shape, 0.1, "float32")
    got = tl.jit(lambda X: topi.cumsum(X, axis), symbolic=symbolic)(x)
    assert abs(got / x.cumsum(axis, "float64") - 1).max() < 2e-6


def test_a_long_running_product_does_not_drift():
    x = np.full(1_000_000, 1.00001, "float32")
    np.testing.assert_allclose(tl.jit(topi.cumprod)(x), x.cumprod(dtype="float64"), rtol=1e-6)


@pytest.mark.parametrize("exclusive", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_one_kernel_sums_every_length_across_its_blocks(axis, exclusive):
    X = te.placeholder((te.var("m"), te.var("n")))
    Y = topi.cumsum(X, axis, exclusive=exclusive)
    kernel = tl.build(tl.autoschedule(Y), [X, Y])
    for length in [*range(10), 63, 64, 65, 72, 127, 128, 129, 513]:
        x = random(*[(length, 3), (3, length)][axis], dtype="int32").astype("float32")
        kernel(x, got := np.full_like(x, np.nan))
        np.testing.assert_array_equal(got, x.cumsum(axis) - x * exclusive)


@pytest.mark.parametrize("axis", [0, 1])
def test_an_infinity_or_a_nan_spoils_only_what_follows(axis):
    x = np.ones((2, 300), "float32")
    x[0, 67], x[1, 130] = np.inf, np.nan
    x = x if axis else x.T.copy()
    check(lambda a: topi.cumsum(a, axis), x.cumsum(axis), x, symbolic=(), target="llvm")


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_running_sum_needs_no_float64_on_a_gpu(axis):
    x = random(*[(150, 3), (3, 150)][axis])
    Y = topi.cumsum(X := te.placeholder(x.shape), axis)
    schedule, got = tl.autoschedule(Y, "opencl"), np.empty_like(x)
    assert "double" not in tl.build(schedule, [X, Y], "opencl").imported_modules[0].get_source()
    tl.build(schedule, [X, Y], "interp")(x, got)
    np.testing.assert_allclose(got, x.cumsum(axis, "float64"), atol=2e-5)


@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64"])
@pytest.mark.parametrize("exclusive", [False, True])
def test_blocks_of_integers_wrap_as_one_running_sum_does(dtype, exclusive):
    info = np.iinfo(dtype)
    a = np.random.default_rng(0).integers(info.min, info.max, (3, 531), dtype)
    expected = a.cumsum(1, dtype) - a * np.array(exclusive, dtype)
    actual = tl.jit(lambda x: topi.cumsum(x, 1, dtype, exclusive))(a)
    np.testing.assert_array_equal(actual, expected, strict=True)
