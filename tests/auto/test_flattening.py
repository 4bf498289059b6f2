import numpy as np
import pytest

import tenloom as tl
from tenloom import te, topi

CASES = {
    "flattened": (lambda a: topi.max(topi.reshape(a, [-1])), lambda a: a.max()),
    "tall": (topi.sum, lambda a: a.sum()),
    "repeated": (lambda a: topi.repeat(topi.reshape(a, [-1]), 3, 0), lambda a: a.repeat(3)),
}


@pytest.mark.parametrize("name", CASES)
def test_short_rows_are_read_as_whole_vectors(name):
    define, reference = CASES[name]
    a = np.random.default_rng(0).integers(-99, 99, (60_001, 5))
    A = te.placeholder(a.shape, "int64", name="A")
    B = define(A)
    target = "llvm -mtriple=x86_64-linux-gnu -mcpu=skylake-avx512"
    text = str(tl.lower(tl.autoschedule(B, target), [A, B], target=target))
    loads = [line for line in text.splitlines() if "A[" in line]
    assert any(" + 8]" in line[line.index("A[") :] for line in loads), loads
    np.testing.assert_array_equal(tl.jit(define)(a), reference(a))
