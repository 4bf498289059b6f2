import numpy as np
import pytest
from helpers.operators import check, random

import tenloom as tl
from tenloom import te, topi

NUMPY_NAMES = {"mod": "fmod", "floor_mod": "mod", "identity": "copy"}
COMPARING = (
    "equal not_equal less less_equal greater greater_equal logical_and logical_or logical_xor"
)
ARITHMETIC = "add subtract multiply maximum minimum mod floor_mod floor_divide"
UNARY = (
    "identity negative abs sign exp log log2 log10 sqrt sin cos tan asin acos atan sinh cosh tanh "
    "asinh acosh atanh floor ceil trunc round isnan isinf isfinite logical_not"
)


def reference(name):
    return np.errstate(all="ignore")(getattr(np, NUMPY_NAMES.get(name, name)))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("name", f"{COMPARING} {ARITHMETIC}".split())
def test_binary_operators_broadcast(name, dtype):
    a, b = random(4, 1, 3, dtype="int32").astype(dtype), np.array([[-3], [2]], dtype)
    check(getattr(topi, name), reference(name), a, b)


@pytest.mark.parametrize(
    "name", ["bitwise_and", "bitwise_or", "bitwise_xor", "left_shift", "right_shift"]
)
def test_bit_operators(name):
    check(getattr(topi, name), reference(name), random(2, 3, dtype="int32"), np.int32([0, 1, 5]))


@pytest.mark.parametrize("name", UNARY.split())
def test_unary_operators(name):
    check(getattr(topi, name), reference(name), np.float32([-2.5, -0.3, 0, 0.6, 1.5, 7]))


def test_integers_divide_toward_zero():
    check(topi.divide, np.int32([-2, 2]), np.int32([-7, 7]), np.int32([3]))
    check(topi.divide, np.divide, random(3), random(2, 3))


def test_an_operand_may_be_a_scalar_of_rank_0_or_empty():
    check(lambda a: topi.subtract(2, a), lambda a: 2 - a, random(3))
    check(topi.add, np.add, random(), random(seed=1))
    check(topi.add, np.add, random(2, 0), random(1))
    assert topi.add(te.var("n"), 1).dtype == "int32"


def test_extents_that_are_written_differently_broadcast():
    n = te.var("n")
    assert (te.placeholder((2 * n,)) + te.placeholder((n + n,))).ndim == 1


def test_where_broadcasts_three_ways():
    check(topi.where, np.where, np.int32([[0], [3]]), random(3), random(4, 1, 1))


def test_clip_keeps_the_type_and_survives_wide_limits():
    check(lambda a: topi.clip(a, -0.5, 0.25), lambda a: a.clip(-0.5, 0.25), random(9))
    check(lambda a: topi.clip(a, 0, 255), lambda a: a.clip(0), random(9, dtype="int8"))


def test_conversions():
    check(lambda a: topi.cast(a, "int8"), lambda a: a.astype("int8"), random(5) * 9)
    check(lambda a: topi.reinterpret(a, "int32"), lambda a: a.view("int32"), random(5))


def test_filled_and_repeated_tensors():
    check(lambda: topi.full((2, 3), "int8", 7), np.full((2, 3), 7, "int8"))
    check(lambda a: topi.full_like(a, 0.1), np.full(3, 0.1), np.zeros(3), tolerance=0)
    check(lambda a: topi.elemwise_sum([a, a, a]), lambda a: a + a + a, random(3))
    wide = np.broadcast_to(random(3, 1), (2, 3, 4))
    check(lambda a: topi.broadcast_to(a, (2, a.shape[0], 4)), wide, random(3, 1))


@pytest.mark.parametrize("ends", [(5,), (2, 11, 3), (9, 2, -2), (3, 1), (0.5, 2, 0.25)])
def test_arange(ends):
    check(lambda: topi.arange(*ends), np.arange(*ends, dtype="float32"))


def test_arange_of_a_symbolic_length():
    positions = np.arange(1, 6, 2, dtype="int32")
    check(lambda a: topi.arange(1, a.shape[0], 2, "int32"), positions, random(6))


def test_shapes_that_do_not_broadcast_are_named():
    A, B = te.placeholder((2, 3), name="A"), te.placeholder((2,), name="B")
    with pytest.raises(tl.DefinitionError, match=r"\(2, 3\) of 'A' and \(2,\) of 'B'"):
        topi.add(A, B)
    with pytest.raises(tl.DefinitionError, match=r"'A' of shape \(2, 3\) to \(3, 3\)"):
        topi.broadcast_to(A, (3, 3))


def test_helpers_for_shapes():
    n = te.var("n")
    assert topi.utils.get_const_tuple((te.const(3), n, n - n + 2)) == (3, n, 2)
    assert topi.utils.get_const_int(topi.utils.prod((2, te.const(3)))) == 6
    assert int(topi.utils.ravel_index((1, 2, 3), (4, 5, 6))) == 45
    assert list(map(int, topi.utils.unravel_index(45, (4, 5, 6)))) == [1, 2, 3]
    assert not topi.utils.equal_const_int(n, 3)
    assert topi.nn.get_pad_tuple("SAME", (4, 3)) == (2, 1, 1, 1)
    assert topi.nn.get_pad_tuple((1, 2), (3, 3)) == (1, 2, 1, 2)
    assert topi.tag.is_injective(topi.nn.pad(te.placeholder((2,)), [1]).op.tag)


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_clip_takes_none_for_no_limit(dtype):
    x = random(9, dtype=dtype)
    check(lambda a: [topi.clip(a, None, 0), topi.clip(a, 0, None)], [x.clip(None, 0), x.clip(0)], x)


@pytest.mark.parametrize("number", [np.int64, np.float32, te.const])
def test_a_constant_limit_past_the_type_does_not_wrap(number):
    x = np.int8([-100, 0, 100])
    check(lambda a: topi.clip(a, number(-300), number(300)), x, x)


@pytest.mark.parametrize("limits", ["int32", "int64", "float16", "float32"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "uint32", "int64"])
def test_a_tensor_of_limits_past_the_type_does_not_wrap(dtype, limits):
    x = np.array([0, 5, 100, 100], dtype)
    low, high = np.array([[-1, -300, 0, -300], [300, 300, 7, 256]], limits)
    wanted = x.clip(low, high)
    check(
        topi.clip, wanted.astype(limits) if "float" in limits else wanted, x, low, high, symbolic=()
    )
    check(lambda a: topi.clip(a, None, 300), x, x, symbolic=())


def test_arange_counts_exactly():
    check(lambda: topi.arange(0, 2**60 + 1, 2**59, "int64"), np.int64([0, 2**59, 2**60]))
    check(lambda: topi.arange(np.int64(1), te.const(2.0), np.float32(0.5)), np.float32([1, 1.5]))
    fine = np.arange(0, 7, 1e-4).astype("float16")
    check(lambda: topi.arange(0, 7, 1e-4, "float16"), fine, tolerance=1e-3, target="llvm")


@pytest.mark.parametrize("stop", [np.inf, np.nan, "9"])
def test_arange_needs_a_finite_number(stop):
    with pytest.raises(tl.DefinitionError):
        topi.arange(stop)
