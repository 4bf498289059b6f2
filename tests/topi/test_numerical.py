import numpy as np
import pytest
from helpers.operators import check, random

from tenloom.topi.numerical import det, dft


def in_parts(x):
    return np.stack([x.real, x.imag], -1).astype("float32")


@pytest.mark.parametrize("length", [1, 7, 67, 400, 67 * 70])
def test_a_transform_of_any_length_is_numpys(length):
    x = random(2, length, 2)
    wanted = in_parts(np.fft.fft(x[..., 0] + 1j * x[..., 1].astype("float64")))
    check(
        dft,
        wanted,
        x,
        symbolic=[length] * (length == 7),
        tolerance=1e-5 * length**0.5,
        target="llvm",
    )


@pytest.mark.parametrize("length", [5, 8, 13])
def test_one_sided_transforms_cut_or_pad_their_input(length):
    x, spectrum = random(9, 3, 1), random(4, 3, 2)
    wanted = in_parts(np.fft.rfft(x[..., 0], length, 0))
    check(lambda a: dft(a, 0, length, onesided=True), wanted, x)
    wanted = np.fft.irfft(spectrum[..., 0] + 1j * spectrum[..., 1], length, 0)[..., None]
    check(lambda a: dft(a, 0, length, True, True), wanted, spectrum, symbolic=[4])


def test_determinants_pivot_and_may_be_zero():
    x = random(3, 5, 5, dtype="float64")
    x[0, 0, 0], x[1, :, 2] = 0, 0
    check(det, np.linalg.det, x, target="llvm")
    check(det, np.linalg.det, x[0, :0, :0].copy(), symbolic=())
