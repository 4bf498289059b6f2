from functools import partial

import numpy as np
import pytest
from helpers.operators import check, random

import tenloom as tl
from tenloom import te
from tenloom.topi import nn, testing, utils


@pytest.fixture
def F():
    return pytest.importorskip("torch").nn.functional


def by_torch(function, *arrays, **options):
    return function(*map(pytest.importorskip("torch").from_numpy, arrays), **options).numpy()


def laid_out(array, old, new):
    return np.ascontiguousarray(np.einsum(f"{old}->{new}", array))


@pytest.mark.parametrize(
    ("stride", "padding", "dilation"), [(1, 0, 1), ((2, 1), (1, 2), 1), (2, 1, (1, 2))]
)
@pytest.mark.parametrize(
    ("layout", "kernel"), [("NCHW", "OIHW"), ("NHWC", "HWIO"), ("HWCN", "HWIO")]
)
def test_convolution(F, layout, kernel, stride, padding, dilation):
    x, w = random(2, 2, 5, 6), random(3, 2, 2, 3)
    y = by_torch(F.conv2d, x, w, stride=stride, padding=padding, dilation=dilation)
    check(
        lambda a, b: getattr(nn, f"conv2d_{layout.lower()}")(a, b, stride, padding, dilation),
        laid_out(y, "NCHW", layout),
        laid_out(x, "NCHW", layout),
        laid_out(w, "OIHW", kernel),
    )


def test_same_padding_puts_the_larger_half_first(F):
    x, w = random(1, 1, 4, 5), random(1, 1, 2, 3)
    y = by_torch(F.conv2d, np.pad(x, [(0, 0), (0, 0), (1, 0), (2, 2)]), w, dilation=(1, 2))
    check(lambda a, b: nn.conv2d(a, b, 1, "SAME", (1, 2)), y, x, w)
    check(lambda a, b: nn.conv2d(a, b, 1, (1, 2, 0, 2), (1, 2)), y, x, w)


def test_a_convolution_without_padding_reads_its_input():
    X, W = te.placeholder((1, 2, 5, 5)), te.placeholder((3, 2, 3, 3))
    assert nn.conv2d(X, W, 1, "VALID", 1).op.input_tensors == (X, W)


@pytest.mark.parametrize("outputs", [2, 6])
def test_groups(F, outputs):
    x, w = random(1, 4, 5, 5), random(outputs, 2, 3, 3)
    y = by_torch(F.conv2d, x, w, padding=1, stride=2, groups=2)
    check(lambda a, b: nn.group_conv2d_nchw(a, b, 2, 1, 1, 2), y, x, w, symbolic=[5])
    x, w, y = (laid_out(a, "NCHW", new) for a, new in ((x, "NHWC"), (w, "HWCN"), (y, "NHWC")))
    check(lambda a, b: nn.group_conv2d_nhwc(a, b, 2, 1, 1, 2), y, x, w, symbolic=[5])


@pytest.mark.parametrize("multiplier", [1, 2])
def test_depthwise(F, multiplier):
    x, w = random(1, 4, 5, 5), random(4, multiplier, 3, 3)
    y = by_torch(F.conv2d, x, w.reshape(-1, 1, 3, 3), padding=1, groups=4)
    check(lambda a, b: nn.depthwise_conv2d_nchw(a, b, 1, 1, 1), y, x, w)
    x, y = laid_out(x, "NCHW", "NHWC"), laid_out(y, "NCHW", "NHWC")
    for kernel in "HWOI", "HWIO":
        filters = laid_out(w, "OIHW", kernel)
        check(lambda a, b: nn.depthwise_conv2d_nhwc(a, b, 1, 1, 1, kernel), y, x, filters)


def test_other_convolutions(F):
    x, w = random(2, 3, 7), random(2, 3, 3)
    check(lambda a, b: nn.conv1d(a, b, 2), by_torch(F.conv1d, x, w, stride=2), x, w)
    x, w = random(1, 2, 3, 4, 3), random(2, 2, 2, 2, 2)
    check(lambda a, b: nn.conv3d_ncdhw(a, b, 1, 0, 1), by_torch(F.conv3d, x, w), x, w)
    x, w = random(1, 2, 3, 4), random(2, 3, 3, 2)
    y = by_torch(F.conv_transpose2d, x, w, stride=2, padding=(1, 2), output_padding=(1, 0))
    check(lambda a, b: nn.conv2d_transpose_nchw(a, b, 2, (1, 2), "float32", (1, 0)), y, x, w)


@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("padding", [0, 1])
def test_pooling(F, padding, ceil_mode):
    x, options = random(1, 2, 6, 7) - 2, dict(stride=2, padding=padding, ceil_mode=ceil_mode)
    y = by_torch(F.max_pool2d, x, kernel_size=3, dilation=(2, 1), **options)
    check(lambda a: nn.pool2d(a, (3, 3), (2, 2), (2, 1), [padding] * 4, "max", ceil_mode), y, x)
    for counts in True, False:
        y = by_torch(F.avg_pool2d, x, kernel_size=3, count_include_pad=counts, **options)
        check(
            lambda a: nn.pool2d(a, 3, 2, 1, padding, "avg", ceil_mode, "NHWC", counts),
            *(laid_out(a, "NCHW", "NHWC") for a in (y, x)),
        )


def test_a_window_that_would_start_past_the_image_is_dropped(F):
    x = random(1, 1, 5)
    x[0, 0, 0] = -np.inf
    for kind, pool in ("max", F.max_pool1d), ("avg", F.avg_pool1d):
        y = by_torch(pool, x, kernel_size=2, padding=1, ceil_mode=True)
        check(lambda a: nn.pool1d(a, 2, 2, 1, 1, kind, True), y, x)


def test_upsampling(F):
    x = random(1, 2, 3, 4)
    check(lambda a: nn.upsampling(a, 2, 1.5), by_torch(F.interpolate, x, scale_factor=(2, 1.5)), x)
    y = by_torch(F.interpolate, x, scale_factor=2, mode="bilinear", align_corners=True)
    check(lambda a: nn.upsampling(a, 2.0, 2, method="bilinear", align_corners=True), y, x)


@pytest.mark.parametrize("mode", ["symmetric", "reflect"])
def test_mirror_pad(mode):
    x = random(3, 4)
    check(
        lambda a: nn.mirror_pad(a, [2, 0], [1, 3], mode.upper()),
        np.pad(x, [(2, 1), (0, 3)], mode),
        x,
    )


def test_normalizations_across_channels(F):
    x, gamma, beta = random(2, 6, 1, 4), random(6), random(6, seed=1)
    y = by_torch(lambda a, *affine: F.group_norm(a, 3, *affine), x, gamma, beta)
    check(lambda *a: nn.group_norm(*a, 3, 1, [2, 3]), y, x, gamma, beta)
    y = by_torch(F.local_response_norm, x, size=4, alpha=0.5, k=2)
    check(lambda a: nn.lrn(a, 4, alpha=0.5), y, x)
    check(nn.scale_shift_nchw, x * gamma[:, None, None] + beta[:, None, None], x, gamma, beta)


def test_the_references_agree_with_pytorch(F):
    x, w, options = random(2, 4, 5, 6), random(4, 2, 3, 3), dict(stride=(2, 1), padding=1)
    y = by_torch(F.conv2d, x, w.reshape(8, 1, 3, 3), groups=4, **options)
    close = partial(np.testing.assert_allclose, atol=1e-5, strict=True)
    close(testing.depthwise_conv2d_python_nchw(x, w, (2, 1), "SAME"), y)
    nhwc, hwoi = laid_out(x, "NCHW", "NHWC"), laid_out(w, "OIHW", "HWOI")
    close(testing.depthwise_conv2d_python_nhwc(nhwc, hwoi, **options), laid_out(y, "NCHW", "NHWC"))
    w = random(3, 4, 2, 3)
    y = by_torch(F.conv2d, x, testing.dilate_python(w, (1, 1, 2, 1)), padding=(0, 2))
    close(y, by_torch(F.conv2d, x, w, padding=(0, 2), dilation=(2, 1)))
    hwcn, hwio = laid_out(x, "NCHW", "HWCN"), laid_out(w, "OIHW", "HWIO")
    y = by_torch(F.conv2d, x, w, padding=(0, 2))
    close(testing.conv2d_hwcn_python(hwcn, hwio, 1, (0, 2)), laid_out(y, "NCHW", "HWCN"))
    close(testing.softmax_python(x), by_torch(F.softmax, x, dim=1))
    close(testing.log_softmax_python(x, -1), by_torch(F.log_softmax, x, dim=-1))
    close(testing.batch_matmul(x[0], x[1]), np.einsum("bik,bjk->bij", *x))


def test_traverse_inline_stops_at_the_convolution():
    Conv = nn.conv2d(te.placeholder((1, 2, 5, 5)), te.placeholder((3, 2, 3, 3)), 1, 1, 1)
    Biased = Conv + 1
    Y, seen = nn.relu(Biased), []
    s = te.create_schedule(Y.op)
    utils.traverse_inline(s, Y.op, seen.append)
    assert seen == [Conv.op, Biased.op, Y.op]
    assert [stage.op for stage in s.stages if stage.is_inlined] == [Biased.op]


def test_the_mean_of_small_integers_does_not_wrap():
    x = np.full((1, 1, 4), 100, "int8")
    check(lambda a: nn.pool1d(a, 2, 2, 1, 0, "avg"), x[..., :2], x)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_adaptive_and_global_pooling(F, kind):
    x, pool = random(2, 1, 6, 7), getattr(F, f"adaptive_{kind}_pool2d")
    check(lambda a: nn.adaptive_pool(a, (3, 4), kind), by_torch(pool, x, output_size=(3, 4)), x)
    check(lambda a: nn.global_pool(a, kind), by_torch(pool, x, output_size=1), x)


def test_pad_and_dilate():
    x = random(2, 3)
    check(lambda a: nn.pad(a, [1, 0], [0, 2], 7), np.pad(x, [(1, 0), (0, 2)], constant_values=7), x)
    check(lambda a: nn.pad(a, [1]), np.zeros(2, "float32"), random(0))
    spread = np.zeros((2, 7), "float32")
    spread[:, ::3] = x
    check(lambda a: nn.dilate(a, [1, 3]), spread, x)


def test_activations(F):
    x, slope = random(2, 3, 4) * 3, random(3)
    check(nn.relu, by_torch(F.relu, x), x)
    check(nn.relu, lambda a: a.clip(0), random(5, dtype="int8"))
    check(nn.gelu, by_torch(F.gelu, x), x)
    check(lambda a: nn.leaky_relu(a, 0.1), by_torch(F.leaky_relu, x, negative_slope=0.1), x)
    check(nn.prelu, by_torch(F.prelu, x, slope), x, slope)
    check(nn.flatten, x.reshape(2, 12), x)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_survives_large_and_masked_scores(F, name, dtype):
    x = random(2, 3, 4, dtype=dtype) * 200
    x[0, 0, 0] = -np.inf
    for axis in 0, -1:
        y = by_torch(getattr(F, name), x, dim=axis)
        check(lambda a: getattr(nn, name)(a, axis), y, x, tolerance=np.finfo(dtype).eps * 8)


def test_layer_norm_survives_a_large_mean():
    x, gamma, beta = random(2, 3, 4) + 1000, random(3, 4), random(3, 4, seed=1)
    centred = x - x.mean((1, 2), "float64", keepdims=True)
    y = centred / np.sqrt(centred.var((1, 2), keepdims=True) + 1e-5) * gamma + beta
    check(lambda *a: nn.layer_norm(*a, [1, 2]), y.astype("float32"), x, gamma, beta, tolerance=1e-3)


def test_other_normalizations(F):
    x, gamma, beta, mean = random(2, 3, 4), *(random(3, seed=n) for n in range(3))
    y = by_torch(F.layer_norm, x, normalized_shape=(4,), eps=0.1)
    check(lambda a: nn.layer_norm(a, None, None, -1, 0.1), y, x)
    y = by_torch(F.rms_norm, x, normalized_shape=(4,), eps=1e-5) * random(4)
    check(lambda a, w: nn.rms_norm(a, w, [-1]), y, x, random(4))
    y = by_torch(F.batch_norm, x, mean, mean**2, gamma, beta)
    check(nn.batch_norm, [y, mean, mean**2], x, gamma, beta, mean, mean**2)


@pytest.mark.parametrize(
    ("define", "text"),
    [
        (lambda x, w: nn.conv2d(x, w, 1, 0, 1), r"'X' of shape \(1, 4, 5, 5\) as NCHW with 'W'"),
        (lambda x, w: nn.group_conv2d_nchw(x, w, 0, 0, 1, 2), "stride must be at least 1"),
        (lambda x, w: nn.group_conv2d_nchw(x, w, 1, 0, 3, 2), "window of 7 does not fit axis 2"),
        (lambda x, w: nn.group_conv2d_nchw(x, w, 1, "same", 1, 2), "'VALID', 'SAME'"),
        (lambda x, w: nn.depthwise_conv2d_nchw(x, w, 1, 0, 1), "axis 0 of 'W'"),
        (lambda x, w: nn.conv2d(x, w, 1, 0, 1, "NCHW4c"), "layout 'NCHW4c' does not fit"),
        (lambda x, w: nn.conv2d(x, w, 1, 0, 1, "NC4HW"), "layout 'NC4HW' does not fit"),
        (lambda x, w: nn.conv2d(x, w, 1, 0, 1, None), "layout None does not fit"),
        (lambda x, w: nn.pool2d(x, 2, 2, 1, 0, "mean"), "'max', 'avg'"),
        (lambda x, w: nn.pad(x, [1, 1]), "must have 4 values"),
        (lambda x, w: nn.softmax(x.astype("int32")), "needs floats"),
        (lambda x, w: nn.layer_norm(x, w, None, -1), "'W'"),
    ],
)
def test_mistakes_are_named(define, text):
    with pytest.raises(tl.DefinitionError, match=text):
        define(te.placeholder((1, 4, 5, 5), name="X"), te.placeholder((6, 2, 3, 3), name="W"))
