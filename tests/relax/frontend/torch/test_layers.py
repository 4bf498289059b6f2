"""Layers and their gradients against PyTorch: odd sizes, no batch, an empty batch, ceil_mode."""

import itertools

import pytest

import tenloom as tl

torch = pytest.importorskip("torch")

from helpers.aten import assert_same, check, check_cases  # noqa: E402

F, aten = torch.nn.functional, torch.ops.aten


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


LINE, IMAGE, VOLUME = randn(2, 4, 11), randn(2, 4, 7, 9), randn(1, 2, 5, 4, 6)
EMPTY, ROW = randn(0, 4, 7, 9), randn(4)


def test_convolutions():
    filters, half = randn(6, 2, 3, 2), torch.float16
    check_cases(
        [
            (F.conv1d, LINE, randn(4, 1, 4), ROW, 2, 3, 2, 4),
            (F.conv1d, LINE[0], randn(3, 4, 4), None, 1, "same"),
            (F.conv2d, IMAGE, filters, randn(6), (2, 1), (0, 2), (1, 3), 2),
            (F.conv2d, IMAGE[0], filters, None, 1, "valid", 1, 2),
            (F.conv2d, EMPTY, filters, randn(6), 2, 1, 1, 2),
            (F.conv3d, VOLUME, randn(3, 2, 2, 3, 1), None, 2, 1),
            (aten.convolution, IMAGE, filters, None, [2], [1], [1], False, [0], 2),
            (F.conv2d, IMAGE.to(half), filters.to(half), randn(6).to(half), 1, 0, 1, 2),
        ]
    )


def test_transposed_convolutions():
    filters = randn(4, 3, 3, 2)
    check_cases(
        [
            (F.conv_transpose1d, LINE, randn(4, 2, 2), ROW, 5, 1, 3, 2),
            (F.conv_transpose2d, IMAGE, filters, randn(3), (2, 3), (3, 1), (1, 2)),
            (F.conv_transpose2d, IMAGE[0], filters, None, 2, 1, 1, 2, (2, 3)),
            (F.conv_transpose2d, IMAGE, filters, None, 1, 1, 1, 4, 2),
            (F.conv_transpose2d, EMPTY, filters, None, 2),
            (F.conv_transpose3d, VOLUME, randn(2, 1, 2, 3, 4), None, (2, 1, 2), 1),
        ]
    )


@pytest.mark.parametrize("transposed", [False, True])
def test_the_gradients_of_convolutions(transposed):
    def case(x, weight, stride, padding, dilation, extra, groups):
        settings = stride, padding, dilation, transposed, [extra * transposed], groups
        grad = randn(*aten.convolution(x, weight, None, *settings).shape)
        return aten.convolution_backward, grad, x, weight, [grad.shape[1]], *settings, [True] * 3

    check_cases(
        [
            case(LINE, randn(4, 4, 3), [3], [1], [1], 2, 1),
            case(IMAGE, randn(4, 2, 3, 2), [2, 1], [1, 2], [1, 2], 1, 2),
            case(IMAGE, randn(4, 1, 3, 3), [1, 1], [1, 1], [1, 1], 0, 4),
            case(EMPTY, randn(4, 4, 1, 1), [2, 2], [0, 0], [1, 1], 0, 1),
            case(VOLUME, randn(2, 2, 2, 3, 1), [2, 2, 2], [0, 1, 0], [2, 1, 1], 1, 1),
        ],
        tolerance=1e-4,
    )


def test_max_pools_and_their_positions():
    ties = IMAGE.round()
    ties[0, 0, 2:4, 2], ties[1, 1] = torch.nan, -torch.inf
    check_cases(
        [
            (F.max_pool1d, LINE, 3, None, 1, 2),
            (F.max_pool2d, IMAGE[0], 2, 2, 1, 1, True),
            (aten.max_pool2d_with_indices, ties, [3, 2], [2, 3], [1, 1], [1, 2], True),
            (aten.max_pool2d_with_indices, IMAGE[0], [2]),
            (aten.max_pool2d_with_indices, EMPTY, [3], [2], [1]),
            (aten.max_pool2d_with_indices, (IMAGE * 9).to(torch.int8), [3], [1], [1]),
            (aten.max_pool3d_with_indices, VOLUME, [2, 3, 2], [2], [0, 1, 1], [1], True),
            (aten.adaptive_max_pool2d, ties, [3, 11]),
            (aten.adaptive_max_pool3d, VOLUME[0], [2, 3, 1]),
        ]
    )


def test_average_pools():
    windows = itertools.product([False, True], [False, True], [None, -3])
    check_cases(
        [
            *((F.avg_pool2d, IMAGE, (4, 3), (2, 4), 1, *options) for options in windows),
            (F.avg_pool1d, LINE[0], 2, 3, 1, True),
            (F.avg_pool2d, EMPTY, 2),
            (F.avg_pool2d, (IMAGE * 9).long(), 2, 1),
            (F.avg_pool3d, VOLUME, 3, 2, 1, True, False),
            (F.adaptive_avg_pool1d, LINE, 4),
            (F.adaptive_avg_pool2d, IMAGE, 1),
            (aten._adaptive_avg_pool2d, IMAGE[0], [10, 3]),
            (aten._adaptive_avg_pool2d, EMPTY, [2, 2]),
            (aten._adaptive_avg_pool3d, VOLUME, [2, 4, 4]),
        ]
    )


def test_the_gradients_of_pools():
    def of_average(x, *window):
        rank = len(window[0])
        grad = randn(*getattr(aten, f"avg_pool{rank}d")(x, *window).shape)
        return getattr(aten, f"avg_pool{rank}d_backward"), grad, x, *window

    def of_maximum(x, *window):
        _, positions = aten.max_pool2d_with_indices(x, *window)
        return aten.max_pool2d_with_indices_backward, randn(*positions.shape), x, *window, positions

    check_cases(
        [
            of_average(IMAGE, [4, 3], [2, 4], [1, 1], True, False, None),
            of_average(IMAGE[0], [3, 3], [2, 2], [1, 0], True, True, 5),
            of_average(EMPTY, [2, 2], [], [0], False, True, None),
            of_average(VOLUME, [2, 2, 3], [1], [1], False, True, None),
            of_maximum(IMAGE, [3, 3], [2, 1], [1, 1], [1, 2], True),
            of_maximum(IMAGE[0], [2], [], [0], [1], False),
            of_maximum(EMPTY, [2], [], [0], [1], False),
            (aten._adaptive_avg_pool2d_backward, randn(2, 4, 3, 11), IMAGE),
            (aten._adaptive_avg_pool2d_backward, randn(4, 1, 3), IMAGE[0]),
            (aten._adaptive_avg_pool3d_backward, randn(1, 2, 2, 3, 4), VOLUME),
        ]
    )


def test_normalizations():
    plane, spread = randn(7, 9), ROW.abs() + 0.5
    check_cases(
        [
            (F.layer_norm, IMAGE + 20, [7, 9], plane, None),
            (aten.native_layer_norm, IMAGE, [9], None, plane[0], 1e-3),
            (aten.native_layer_norm, EMPTY, [9], None, None, 1e-3),
            (aten.native_layer_norm, LINE.half(), [11], None, None, 1e-3),
            (F.rms_norm, LINE * 1e-4, [11]),
            (F.rms_norm, LINE.half() * 0.01, [11]),
            (F.rms_norm, IMAGE, [7, 9], plane, 0.1),
            (F.group_norm, IMAGE, 2, ROW, ROW),
            (F.group_norm, LINE[..., 0], 1),
            (aten.native_group_norm, IMAGE, ROW, None, 2, 4, 63, 2, 1e-5),
            (aten.native_group_norm, EMPTY, None, None, 0, 4, 63, 2, 1e-5),
            (F.instance_norm, IMAGE, None, None, ROW, ROW),
            (F.instance_norm, IMAGE, ROW, spread, None, None, False),
            (F.batch_norm, LINE[..., 0], ROW, spread),
            (F.batch_norm, IMAGE, None, None, ROW, ROW, True),
            (aten._native_batch_norm_legit_no_training, IMAGE, ROW, None, ROW, spread, 0.1, 1e-3),
            (aten._native_batch_norm_legit.no_stats, IMAGE, ROW, ROW, True, 0.1, 1e-3),
            (F.local_response_norm, IMAGE, 2),
        ]
    )


def test_a_batch_norm_in_training_moves_its_statistics():
    def step(x, mean, variance):
        mean, variance = mean.clone(), variance.clone()
        results = aten._native_batch_norm_legit(x, ROW, None, mean, variance, True, 0.3, 1e-3)
        return *results, mean, variance

    check(step, IMAGE, ROW, ROW.abs())


def test_the_gradients_of_normalizations():
    grad, weight, every = IMAGE.flip(2), randn(9), [True] * 3
    _, *rows = aten.native_layer_norm(IMAGE, [9], weight, weight, 1e-5)
    _, *groups = aten.native_group_norm(IMAGE, ROW, ROW, 2, 4, 63, 2, 1e-5)
    _, *channels = aten.native_batch_norm(IMAGE, ROW, ROW, None, None, True, 0.1, 1e-5)
    check_cases(
        [
            (aten.native_layer_norm_backward, grad, IMAGE, [9], *rows, weight, weight, every),
            (aten.native_group_norm_backward, grad, IMAGE, *groups, ROW, 2, 4, 63, 2, every),
            (
                aten.native_batch_norm_backward,
                grad,
                IMAGE,
                ROW,
                None,
                None,
                *channels,
                True,
                1e-5,
                every,
            ),
        ],
        tolerance=1e-4,
    )


def test_padding_and_its_gradients():
    modes = "constant", "reflect", "replicate", "circular"
    check_cases(
        [
            *(
                (F.pad, IMAGE, widths, mode)
                for mode in modes
                for widths in [(2, 6, 0, 3), (-2, 3, 4, -1)]
            ),
            (aten.constant_pad_nd, (LINE * 9).to(torch.int8), [1, -3, 2, 0, 0, 1], -1.5),
            (aten.constant_pad_nd, LINE > 0, [1, 1], True),
            (aten.constant_pad_nd, EMPTY, [0, 0, 0, 0, 0, 0, 1, 2], -torch.inf),
            (aten.constant_pad_nd, ROW[0], []),
            (aten.reflection_pad1d, LINE[0], [10, 0]),
            (aten.reflection_pad2d, EMPTY, [1, 1, 1, 1]),
            (aten.reflection_pad3d, VOLUME, [1, 2, 3, 0, 0, 4]),
            (aten.replication_pad3d, VOLUME[0], [9, 2, 3, 0, 0, 4]),
            (aten.reflection_pad2d_backward, randn(2, 4, 12, 10), IMAGE, [-2, 3, 4, 1]),
            (aten.replication_pad2d_backward, randn(2, 4, 12, 10), IMAGE, [-2, 3, 4, 1]),
        ]
    )


def interpolate(x, mode, align_corners=None, antialias=False, **size):
    return (
        lambda y: F.interpolate(
            y, mode=mode, align_corners=align_corners, antialias=antialias, **size
        )
    ), x


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_the_nearest_pixel_is_pytorchs_even_where_float32_falls_short(mode):
    ramps = {old: torch.arange(old * 1.0).reshape(1, 1, -1) for old in (14, 26, 28)}
    check_cases(
        [
            *(interpolate(x, mode, size=new) for x in ramps.values() for new in (22, 41, 46)),
            interpolate(IMAGE, mode, scale_factor=(1.7, 0.6)),
            interpolate((IMAGE * 9).to(torch.uint8), mode, scale_factor=2),
            interpolate(EMPTY, mode, scale_factor=3),
            interpolate(VOLUME, mode, size=(3, 4, 7)),
        ]
    )


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("antialias", [False, True])
def test_smooth_resizing(mode, antialias):
    sizes = {"size": (1, 20)}, {"size": (7, 4)}, {"scale_factor": (0.45, 1.05)}
    check_cases(
        [interpolate(IMAGE, mode, x, antialias, **size) for x in (False, True) for size in sizes]
    )


def test_resizing_along_one_and_three_axes_and_its_gradients():
    grad, shape = randn(2, 4, 12, 4), list(IMAGE.shape)
    check_cases(
        [
            interpolate(LINE.double(), "linear", True, size=5),
            interpolate(VOLUME, "trilinear", scale_factor=1.5),
            interpolate(EMPTY, "bilinear", size=(3, 3)),
            (aten.upsample_nearest2d_backward, grad, [12, 4], shape),
            (aten.upsample_nearest2d_backward, randn(2, 4, 14, 18), [14, 18], shape, 2.0, 2.0),
            (aten.upsample_bilinear2d_backward, grad, [12, 4], shape, False),
            (aten.upsample_bicubic2d_backward, grad, [12, 4], shape, True),
            (aten._upsample_bilinear2d_aa_backward, grad, [12, 4], shape, False),
        ]
    )


@pytest.mark.parametrize("method", range(3))
def test_sampling_on_a_grid(method):
    grid = randn(2, 3, 5, 2) * 1.5
    grid[0, 0] = torch.tensor([[-1, 1], [0, 0], [1, -3], [0.25, 5], [-2, 2]])
    options = itertools.product(range(3), [False, True])
    cases = [(aten.grid_sampler_2d, IMAGE, grid, method, *x) for x in options]
    cases += [(aten.grid_sampler_2d, IMAGE[..., :1], grid, method, 2, True)]
    cases += [(aten.grid_sampler_2d, EMPTY, grid[:0], method, 0, False)]
    cases += [(aten.grid_sampler_3d, VOLUME, randn(1, 2, 3, 4, 3), method % 2, method, False)]
    check_cases(cases, tolerance=5e-5)


def test_grids_patches_and_distances():
    points = randn(2, 1, 5, 3).round(decimals=1)
    check_cases(
        [
            (F.affine_grid, randn(2, 2, 3), [2, 1, 4, 5], False),
            (F.affine_grid, randn(1, 3, 4), [1, 1, 2, 3, 4], True),
            (F.fold, randn(2, 12, 12), (7, 9), (3, 2), (1, 2), (1, 0), (2, 3)),
            (F.fold, randn(8, 4), (3, 3), 2),
            (F.fold, randn(0, 8, 4), (3, 3), 2),
            *(
                (aten._cdist_forward, points, randn(3, 4, 3), p, None)
                for p in (0.5, 1, 2, torch.inf)
            ),
            (torch.linalg.det, IMAGE[..., :7]),
            (torch.cdist, points[0], points[0], 0.0),
            (aten._cdist_forward, points[..., :0], points[..., :0], torch.inf, None),
            *((aten._pdist_forward, randn(rows, 3), 3.0) for rows in (1, 2, 9)),
        ]
    )


def test_one_build_serves_every_image_size():
    filters = randn(4, 4, 3, 3) / 6

    def network(x):
        y = F.max_pool2d(F.conv2d(F.pad(x, (1, 2, 0, 1), "reflect"), filters, ROW, 2, 1), 2, 1)
        y = F.group_norm(F.conv_transpose2d(y, filters, None, 2, 1), 2)
        y = F.interpolate(y, x.shape[2:], mode="bilinear") + x
        return (
            F.interpolate(y, scale_factor=2),
            F.adaptive_avg_pool2d(y, (2, 3)),
            F.avg_pool2d(y, 3, 2, 1, True),
        )

    check(network, randn(2, 4, 12, 15), also=[(randn(3, 4, 9, 22),)], tolerance=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.nn.LSTM(3, 5, 2, batch_first=True, bidirectional=True),
        lambda: torch.nn.GRU(3, 37, bidirectional=True),
        lambda: torch.nn.RNN(3, 5, 2, "relu", bias=False),
    ],
)
@pytest.mark.slow
def test_one_build_of_a_recurrent_layer_serves_every_length(make):
    torch.manual_seed(0)
    layer = make().eval()
    model = tl.compile(layer, (randn(4, 6, 3),), symbolic={"input": {0: "rows", 1: "columns"}})
    for x in randn(4, 6, 3), randn(9, 1, 3), randn(1, 70, 3):
        assert_same(model(x), layer(x))


class Tagger(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.lstm = torch.nn.LSTM(3, 5, **options)

    def forward(self, x):
        y, _ = self.lstm(x)
        y[:, 0] = 1  # A write through a view has the whole program traced again.
        return y


def test_the_length_stays_symbolic_through_a_write_and_after_a_plain_export():
    tagger = Tagger().eval()
    torch.export.export(tagger, (randn(4, 2, 3),))
    model = tl.compile(tagger, (randn(4, 2, 3),), symbolic={"x": {0: "length"}})
    assert_same(model(randn(7, 2, 3)), tagger(randn(7, 2, 3)))


def test_an_lstm_with_projections_is_unrolled_for_one_length():
    tagger = Tagger(proj_size=2).eval()
    assert_same(tl.compile(tagger, (randn(2, 2, 3),))(randn(2, 2, 3)), tagger(randn(2, 2, 3)))
