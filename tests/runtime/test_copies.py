import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tenloom as tl
from tenloom import te
from tenloom.runtime import copies


@pytest.fixture
def compiled_copies(monkeypatch):
    shapes, (kernel,) = [], copies.kernels
    monkeypatch.setattr(copies, "kernels", [lambda *x: shapes.append(x[0].shape) or kernel(*x)])
    return shapes


def test_large_transposed_arguments_are_copied_by_a_kernel(compiled_copies):
    A = te.placeholder((te.var("m"), te.var("n")), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="B")
    kernel = tl.build(te.create_schedule(B.op), [A, B])
    x = np.random.default_rng(0).random((301, 250), dtype="float32")
    out = np.zeros_like(x)
    kernel(x.T, out.T)
    assert_array_equal(out, x + 1)
    assert compiled_copies == [(250, 301), (250, 301), (301, 250)]


def test_numpy_copies_what_it_is_good_at(compiled_copies):
    x = np.random.default_rng(0).random((600, 250))
    for view in x[::2], x[:9].T, x.astype(">f8").T, x.view("complex128").T:
        copy = copies.plain_copy(view)
        assert copy.flags.c_contiguous and copy.dtype.isnative
        assert_array_equal(copy, view)
    assert not compiled_copies
