import pickle

import ml_dtypes
import numpy as np
import pytest

from tenloom.errors import DefinitionError
from tenloom.ir.dtype import as_dtype

INTEGERS = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("name", ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64"])
def test_a_type_is_one_object_however_it_is_named(name):
    dtype, numpy = as_dtype(name), np.dtype(name)
    for spec in (numpy, numpy.type, f"{name}x1", pickle.loads(pickle.dumps(dtype))):
        assert as_dtype(spec) is dtype
    assert dtype.numpy == numpy
    assert dtype.with_lanes(4).itemsize == 4 * numpy.itemsize
    assert dtype.with_lanes(4).element is dtype


@pytest.mark.parametrize("name", INTEGERS)
def test_integers_wrap_as_numpys_do(name):
    dtype = as_dtype(name)
    assert dtype.limits == (np.iinfo(name).min, np.iinfo(name).max)
    values = np.random.default_rng(0).integers(-(2**63), 2**63, 100)
    assert list(map(dtype.wrap, values.tolist())) == values.astype(name).tolist()


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float32"])
@pytest.mark.filterwarnings("error")
def test_floats_round_halves_to_even(name):
    dtype = as_dtype(name)
    step = float(ml_dtypes.finfo(dtype.numpy).eps)
    assert dtype.round(1 + step / 2) == 1
    assert dtype.round(1 + 3 * step / 2) == 1 + 2 * step
    assert dtype.round(-1e300) == -np.inf


@pytest.mark.parametrize("spec", ["int7", "float32x0", "float32x2000", "", None, np.complex64])
def test_an_unknown_type_is_refused(spec):
    with pytest.raises(DefinitionError, match="unknown dtype"):
        as_dtype(spec)
