"""Gathers within a vector."""

import numpy as np
from helpers.llvm_machines import AVX512

import tenloom as tl
from tenloom import te


def test_a_permutation_within_a_vector_is_a_shuffle_and_no_gather():
    X = te.placeholder((50, 16), name="X")
    Y = te.compute(X.shape, lambda i, j: X[i, j // 4 * 4 + (j + 1) % 4] - X[i, (j + 5) % 16])
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[1])
    assert "gather" not in tl.build(s, [X, Y], AVX512).get_source("asm")
    x, y = np.arange(800, dtype="float32").reshape(50, 16) ** 2, np.empty((50, 16), "float32")
    tl.build(s, [X, Y])(x, y)
    within = np.roll(x.reshape(50, 4, 4), -1, 2).reshape(50, 16)
    np.testing.assert_array_equal(y, within - np.roll(x, -5, 1))
