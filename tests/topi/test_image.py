import numpy as np
import pytest
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import topi

POSITIONS = {
    "half_pixel": lambda i, old, new: (i + 0.5) * old / new - 0.5,
    "pytorch_half_pixel": lambda i, old, new: ((i + 0.5) * old / new - 0.5) * (new > 1),
    "align_corners": lambda i, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, old, new: i * old / new,
    "tf_half_pixel_for_nn": lambda i, old, new: (i + 0.5) * old / new,
}


@pytest.mark.parametrize("mode", POSITIONS)
@pytest.mark.parametrize("size", [(1, 9), (7, 3)])
def test_linear_resizing_interpolates_along_each_axis(mode, size):
    x = wanted = random(1, 4, 5, 2)
    for axis, new in enumerate(size, 1):
        old = x.shape[axis]
        at = POSITIONS[mode](np.arange(new), old, new)
        weights = np.array([np.interp(at, range(old), unit) for unit in np.eye(old)], "float32")
        wanted = np.moveaxis(np.tensordot(wanted, weights, (axis, 0)), -1, axis)
    check(lambda a: topi.image.resize2d(a, None, size, "NHWC", "linear", mode), wanted, x)


@pytest.mark.parametrize(
    ("rounding", "whole"),
    [
        ("", np.floor),
        ("ceil", np.ceil),
        ("round_prefer_floor", lambda x: np.ceil(x - 0.5)),
        ("round_prefer_ceil", lambda x: np.floor(x + 0.5)),
    ],
)
def test_the_nearest_pixel_is_found_by_the_rounding_asked_for(rounding, whole):
    x, options = random(1, 1, 3, dtype="int8"), ("NCW", "nearest_neighbor", "asymmetric", rounding)
    wanted = x.take(whole(np.arange(12) / 4).astype(int), 2, mode="clip")
    check(lambda a: topi.image.resize1d(a, None, [12], *options), wanted, x)


@pytest.mark.parametrize("exclude", [False, True])
def test_cubic_resizing_applies_keys_kernel(exclude):
    x, at = random(1, 1, 5), POSITIONS["half_pixel"](np.arange(8), 5, 8)
    places, a = np.arange(-2, 7), -0.75
    d = abs(at - places[:, None])
    near, far = (a + 2) * d**3 - (a + 3) * d**2 + 1, a * (d**3 - 5 * d**2 + 8 * d - 4)
    weights = np.select([d < 1, d < 2], [near, far])
    if exclude:
        weights[(places < 0) | (places > 4)] = 0
    wanted = (x.take(places, 2, mode="clip") @ (weights / weights.sum(0))).astype("float32")
    options = {"method": "cubic", "bicubic_alpha": a, "bicubic_exclude": exclude}
    check(lambda image: topi.image.resize1d(image, None, [8], **options), wanted, x)


@pytest.mark.parametrize("method", ["linear", "cubic"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32"])
def test_integers_round_and_saturate(dtype, method):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = np.array([[[least, least, most, most, 7, 8, 0]]], dtype)

    def resize(a):
        return topi.image.resize1d(a, None, [23], method=method)

    (exact,), (got,) = Run(resize, x.astype("float64")).outputs, Run(resize, x).outputs
    assert got.dtype == dtype
    np.testing.assert_allclose(got, exact.clip(least, most), rtol=0, atol=0.51)


def test_cubic_resize_of_bytes_saturates_at_an_edge():
    torch = pytest.importorskip("torch")
    image = np.zeros((1, 1, 8, 8), "uint8")
    image[..., 4:] = 255

    @tl.jit
    def widen(X):
        return topi.image.resize2d(X, [0.0] * 4, (8, 20), "NCHW", "cubic", bicubic_alpha=-0.75)

    doubles = torch.from_numpy(image).double()
    expected = torch.nn.functional.interpolate(doubles, (8, 20), mode="bicubic")
    np.testing.assert_allclose(widen(image), expected.clamp(0, 255).numpy(), atol=1.01)


def test_a_crop_is_extrapolated_outside_the_image():
    x = random(1, 1, 9)
    wanted = np.interp(np.linspace(0.2, 1.3, 6) * 8, range(9), x[0, 0], right=5).astype("float32")
    options = {"extrapolation_value": 5.0, "output_shape": (1, 1, 6)}

    def crop(a):
        mode = "tf_crop_and_resize"
        return topi.image.resize1d(a, [0.2, 1.3], [6], "NCW", "linear", mode, **options)

    check(crop, wanted[None, None], x)
