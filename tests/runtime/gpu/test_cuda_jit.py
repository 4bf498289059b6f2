"""`jit`, and so the automatic schedules. These run on a real device, and on the mock."""

import sys

import ml_dtypes
import numpy as np
import pytest
from helpers.arrays import whole
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import te, topi

IS_MOCK = "helpers.mock_cuda" in sys.modules
HALVES = [np.float16, ml_dtypes.bfloat16]


def softmax(x):
    return np.exp(x) / np.exp(x).sum(1, keepdims=True)


def convolved(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows, w, optimize=True)


# The definition, NumPy's, and shapes. Those past the first are too slow for the mock.
CASES = {
    "vectors": (lambda a, b: a * 2 + b, lambda a, b: a * 2 + b, [(131_101,)] * 2),
    "bias": (lambda a, b: a + b, np.add, [(1031, 132), (132,)], [(1031, 131), (131,)]),
    "transpose": (lambda a: topi.transpose(a), np.transpose, [(397, 331)]),
    "total": (lambda a: topi.sum(a), np.sum, [(70, 53)], [(1031, 4099)]),
    "columns": (lambda a: topi.sum(a, 0), lambda a: a.sum(0), [(37, 331)], [(4099, 1031)]),
    "softmax": (lambda a: topi.nn.softmax(a), softmax, [(5, 131)], [(211, 4099)]),
    "cumsum": (lambda a: topi.cumsum(a), np.cumsum, [(200,)], [(1_000_003,)]),
    "cumsum down": (lambda a: topi.cumsum(a, 0), lambda a: a.cumsum(0), [(200, 131)]),
    "product": (
        lambda a, b: topi.matmul(a, b),
        np.matmul,
        [(37, 132), (132, 44)],
        [(257, 389), (389, 131)],
        [(2052, 516), (516, 1028)],
    ),
    "linear": (
        lambda a, b: topi.nn.dense(a, b),
        lambda a, b: a @ b.T,
        [(13, 400), (36, 400)],
        [(2053, 516), (1031, 516)],
    ),
    "convolution": (
        lambda x, w: topi.nn.conv2d_nchw(x, w, 1, 1, 1),
        convolved,
        [(1, 3, 7, 9), (5, 3, 3, 3)],
        [(3, 37, 29, 31), (67, 37, 3, 3)],
    ),
}


def on_device(function, *arrays, **options):
    return tl.jit(function, **options)(*(tl.nd.array(x, tl.cuda()) for x in arrays)).numpy()


@pytest.mark.parametrize("symbolic", [None, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CASES)
def test_it_gives_numpys_answer(dev, name, symbolic):
    define, reference, *all_shapes = CASES[name]
    for shapes in all_shapes[: 1 if IS_MOCK else None]:
        arrays = [whole(shape, seed=n) for n, shape in enumerate(shapes)]
        marks = symbolic and {"x": ("n", None, "h", "w")} if name == "convolution" else symbolic
        expected = reference(*(x.astype("float64") for x in arrays))
        assert_allclose(on_device(define, *arrays, symbolic=marks), expected, 1e-5)


@pytest.mark.parametrize("half", HALVES)
def test_16_bit_floats_are_converted_exactly(dev, half):
    name, every = np.dtype(half).name, np.arange(2**16, dtype="uint16").view(half)
    with np.errstate(invalid="ignore", over="ignore"):
        wide = every.astype("float32")
        assert_array_equal(on_device(lambda x: x.astype("float32"), every), wide)
        ties = (wide[:-1].astype("float64") + wide[1:]) / 2
        # NumPy rounds twice on its way from float64 to bfloat16.
        for dtype in ["float32", "float64"] if half is np.float16 else ["float32"]:
            ties = ties.astype(dtype)
            values = np.concatenate([ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
            rounded = on_device(lambda x: x.astype(name), values)
            assert_array_equal(rounded.astype("float32"), values.astype(half).astype("float32"))


@pytest.mark.parametrize("half", HALVES)
def test_16_bit_products_are_summed_in_float32(dev, half):
    a, b = whole((37, 1031)), whole((1031, 19), seed=1)
    result = on_device(lambda a, b: topi.matmul(a, b), a.astype(half), b.astype(half))
    assert_array_equal(result.astype("float32"), (a @ b).astype(half).astype("float32"))


def test_ragged_softmax_pooling_takes_memory_in_proportion_to_its_data(dev):
    def pooled(Starts, Scores, Data):
        def over(term, *width):
            def element(i, *j):
                r = te.reduce_axis((Starts[i], Starts[i + 1]), "r")
                return te.sum(term(i, r, *j), r)

            return te.compute((segments, *width), element)

        segments = Starts.shape[0] - 1
        Exp = te.compute((segments, *Scores.shape), lambda i, r: te.exp(Scores[r] - i % 2))
        Total, Sum = over(lambda i, r: Exp[i, r]), over(lambda i, r, j: Exp[i, r] * Data[r, j], 300)
        return te.compute(Sum.shape, lambda i, j: Sum[i, j] / Total[i])

    starts, scores, data = np.int32([0, 1, 42, 45, 200]), whole(200) / 4, whole((200, 300))
    marks = {"Starts": ("starts",), "Scores": ("rows",), "Data": ("rows", None)}
    parts = zip(np.split(scores, starts[1:-1]), np.split(data, starts[1:-1]), strict=True)
    expected = [softmax(x[None].astype("float64"))[0] @ rows for x, rows in parts]
    assert_allclose(on_device(pooled, starts, scores, data, symbolic=marks), expected, 1e-4, 1e-5)
    arrays = [tl.nd.array(x, dev) for x in (starts, scores, data)]
    module = tl.jit(pooled, symbolic=marks).build(*arrays)
    module(*arrays, tl.nd.empty((4, 300), "float32", dev))
    assert [sum(plan.scratch) for _, plan in module._plans.values()] == [4 * 4]


def test_views_need_be_neither_aligned_for_vectors_nor_dense(torch):
    double, values = tl.jit(lambda x: x * 2), torch.from_numpy(whole(2**17 + 2))
    x, out = values.cuda(), torch.zeros_like(values).cuda()
    double(x[1:-1], out=out[1:-1])
    assert torch.equal(out.cpu(), torch.nn.functional.pad(2 * values[1:-1], (1, 1)))
    assert torch.equal(double(x[:9:2]).cpu(), 2 * values[:9:2])


def test_gradients_stay_on_the_device(torch):
    if IS_MOCK:
        pytest.skip("the mock's tensors have no autograd")
    x = torch.randn(37, 131, device="cuda", requires_grad=True)
    (got,) = torch.autograd.grad(tl.jit(lambda x: topi.nn.softmax(x) * x)(x).sum(), x)
    torch.testing.assert_close(got, torch.autograd.grad((x.softmax(1) * x).sum(), x)[0])
