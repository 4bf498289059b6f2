import numpy as np
import pytest
from helpers.operators import Run, check, random

import tenloom as tl
from tenloom import topi

STARTS, COLUMNS = np.int32([0, 2, 2, 5]), np.int32([0, 2, 1, 2, 1])
ROWS = np.repeat(np.arange(3), np.diff(STARTS))


@pytest.mark.parametrize("sparse_lhs", [False, True])
@pytest.mark.parametrize("block", [(), (2, 3)])
def test_sparse_dense(block, sparse_lhs):
    starts, columns, values = np.int32([0, 2, 2, 3]), np.int32([0, 3, 1]), random(3, *block)
    cells = np.zeros((3, 4, *block), "float32")
    cells[[0, 0, 2], columns] = values
    matrix = cells.transpose(0, 2, 1, 3).reshape(6, 12) if block else cells
    x = random(5, matrix.shape[1])
    expected = matrix @ x.T if sparse_lhs else x @ matrix.T
    check(lambda *a: topi.nn.sparse_dense(*a, sparse_lhs), expected, x, values, columns, starts)


def test_sparse_add_counts_each_entry():
    x, values = random(3, 4), random(5)
    wanted = x.copy()
    np.add.at(wanted, (ROWS, COLUMNS), values)
    check(topi.nn.sparse_add, wanted, x, values, COLUMNS, STARTS, symbolic=[5], target="llvm")


def test_sparse_transpose_sorts_the_entries_by_column():
    values, order = random(5), np.argsort(COLUMNS, kind="stable")
    wanted = values[order], ROWS[order].astype("int32"), np.int32([0, 1, 3, 5])
    check(topi.nn.sparse_transpose, wanted, values, COLUMNS, STARTS, target="llvm")
    with pytest.raises(tl.BoundsError):
        Run(topi.nn.sparse_transpose, values, COLUMNS + 1, STARTS, target="llvm")


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("block", [(2,), (2, 3)])
def test_sparse_conv2d(block, layout, size):
    x, values, width = random(2, 9, 4, 5), random(5, *block), (*block, 1)[1]
    columns, cells = COLUMNS * size, np.zeros((3, 9 * size**2 // width, 2, width), "float32")
    np.add.at(cells, (ROWS, columns), values.reshape(5, 2, width))
    order = ["NCHW".index(letter) for letter in layout]
    filters = cells.transpose(0, 2, 1, 3).reshape(np.take([6, 9, size, size], order))
    wanted = topi.testing.conv2d_nchw_python(x, filters.transpose(np.argsort(order)), 1, size // 2)
    arrays = x.transpose(order).copy(), values, columns, STARTS
    wanted = wanted.transpose(order)
    check(lambda *a: topi.nn.sparse_conv2d(*a, layout, size), wanted, *arrays, symbolic=[5])
