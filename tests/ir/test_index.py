import pytest

from tenloom.errors import TenloomError
from tenloom.ir import expr as e
from tenloom.ir import ops
from tenloom.ir.buffer import Buffer
from tenloom.ir.dtype import INDEX, as_dtype
from tenloom.ir.index import as_index, widen_comparisons
from tenloom.ir.numerics.fold import fold
from tenloom.ir.visit import rewrite

i, unsigned, small = e.Var("i", "int32"), e.Var("u", "uint32"), e.Var("s", "int8")
loaded = e.Load(Buffer("A", as_dtype("int32"), ()), ())
wide = e.Load(Buffer("W", as_dtype("int64"), ()), ())
VALUES = {i: 2**30, unsigned: 3, small: 100, loaded: 2**30 + 1, wide: 2**32 + 5}


def value_of(expr):
    def known(node):
        return e.IntImm(node.dtype, VALUES[node]) if node in VALUES else fold(node)

    return rewrite(expr, known).value


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (7, 7),
        (i * 8 + 1, 2**33 + 1),
        (unsigned - 5, -2),
        ((unsigned - 5) // 2, -1),
        (ops.maximum(unsigned - 5, 0), 0),
        (i * 4 % 7, 2**32 % 7),
        (i << 3, 2**33),
        ((i * -8 + 1) >> 2, (-(2**33) + 1) >> 2),
        (loaded * 4, 2**32 + 4),
        (small.astype("int32") * 3, 300),
        ((i.astype("int64") * 4).astype("int32"), 2**32),
        (ops.select(i * 4 > 0, i * 2, 0), 2**31),
        (i > 0, 1),
    ],
)
def test_index_arithmetic_does_not_wrap(expr, expected):
    assert as_index(expr).dtype == INDEX
    assert value_of(as_index(expr)) == expected


@pytest.mark.parametrize(
    ("expr", "expected"),
    [
        (small + small, -56),
        (loaded * 4 % 7, 4),
        (loaded << 2, 4),
        ((i * 4) | 1, 1),
        (wide.astype("int32"), 5),
        ((i + 300).astype("uint8"), 44),
    ],
)
def test_what_is_meant_to_wrap_still_does(expr, expected):
    assert value_of(as_index(expr)) == expected


def test_a_float_is_no_index():
    with pytest.raises(TenloomError, match="the row must be an integer"):
        as_index(i * 0.5, "the row")


def test_positions_are_compared_without_wrapping():
    assert value_of(widen_comparisons(i * 4 > 0))
    assert value_of(widen_comparisons(unsigned - 5 < 0))


def test_loaded_values_are_compared_as_data():
    only_data = loaded * 2 < 0
    assert widen_comparisons(only_data) is only_data
    assert value_of(widen_comparisons(loaded * 2 < i))
