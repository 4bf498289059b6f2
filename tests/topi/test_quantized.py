import ml_dtypes
import numpy as np
import pytest
from helpers.operators import Run, check

import tenloom as tl
from tenloom import topi
from tenloom.topi.quantized import decode, dequantize, encode, quantize
from tenloom.topi.quantized.narrow import FORMATS

FLOATS = [name for name in FORMATS if name.startswith("float")]


def run(define, x):
    return Run(define, x, target="llvm").outputs[0]


def every_code(name):
    info = ml_dtypes.finfo(name) if name in FLOATS else ml_dtypes.iinfo(name)
    return np.arange(1 << info.bits).astype("uint8")


@pytest.mark.parametrize("name", FORMATS)
def test_every_code_has_the_value_that_ml_dtypes_gives_it(name):
    codes = every_code(name)
    got = run(lambda x: decode(x, name), codes)
    np.testing.assert_array_equal(got, codes.view(name).astype(got.dtype))


@pytest.mark.parametrize("name", FORMATS)
def test_values_ties_and_their_neighbours_round_as_in_ml_dtypes(name):
    values = np.sort(every_code(name).view(name).astype("float64"))
    with np.errstate(all="ignore"):
        x = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * 1.03, [np.inf, 1e30]])
        x = x.astype("float32")
        x = np.concatenate([x, np.nextafter(x, x * 2), np.nextafter(x, x / 2)])
        x = x[x >= 2.0**-126] if "e8m0" in name else x
        wanted = x.astype(name).astype("float32")
    got = run(lambda y: encode(y, name, saturate=False), x).view(name).astype("float32")
    np.testing.assert_array_equal(got, wanted)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "float8_e5m2fnuz", "int4"])
def test_what_is_out_of_range_saturates(name):
    info = ml_dtypes.finfo(name) if name in FLOATS else ml_dtypes.iinfo(name)
    got = run(lambda x: encode(x, name), np.float64([-np.inf, -1e9, 1e300])).view(name)
    assert got.astype("float32").tolist() == [info.min, info.min, info.max]


def test_a_double_is_rounded_once():
    just_past_a_tie = np.float64([1.0625 + 1e-12])
    got = run(lambda x: encode(x, "float8_e4m3fn"), just_past_a_tie)
    assert got.view("float8_e4m3fn")[0] == 1.125


def test_the_last_block_may_be_short():
    x = np.float32([[0.5, 1.5, -300, 5, 7], [1, 2, 3, 4, 900]])
    scale, zero = np.float32([[1, 2], [0.5, 4]]), np.int8([[0, 3], [-9, 1]])
    steps, shifts = (y.repeat(3, 1)[:, :5] for y in (scale, zero))
    codes = (np.rint(x / steps) + shifts).clip(-128, 127).astype("int8")
    check(lambda *y: quantize(*y, 1, "int8", 3), codes, x, scale, zero, symbolic=())
    values = (codes.astype("float32") - shifts) * steps
    check(lambda *y: dequantize(*y, 1, block_size=3), values, codes, scale, zero, symbolic=())
    with pytest.raises(tl.DefinitionError, match="does not fit blocks of 2"):
        Run(lambda *y: topi.quantized.quantize(*y, 1, "int8", 2), x, scale, zero)
