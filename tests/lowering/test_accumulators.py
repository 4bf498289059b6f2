"""Sums keep their precision: wider accumulators for narrow types, and blocks for long sums."""

import numpy as np
import pytest
from helpers.arrays import whole
from helpers.both_targets import check, matmul, refused
from numpy.testing import assert_allclose

import tenloom as tl
from tenloom import ScheduleError, te, topi

halves = pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
either_shape = pytest.mark.parametrize("symbolic", [None, True])


def product(A, B):
    k = te.reduce_axis((0, A.shape[1]), name="k")
    shape = A.shape[0], B.shape[1]
    return te.compute(shape, lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def tiled(s, C):
    (i, j), (k,) = C.op.axis, C.op.reduce_axis
    io, jo, ii, ji = s[C].tile(i, j, 2, 4)
    ko, ki = s[C].split(k, 16)
    s[C].reorder(io, jo, ko, ii, ki, ji)
    s[C].vectorize(ji)


def terms_outermost(s, C):
    s[C].reorder(*C.op.reduce_axis, *C.op.axis)
    s[C].parallel(C.op.axis[0])


def cached(s, C):
    s[s.cache_write(C, "local")].compute_at(s[C], s[C].op.axis[0])


def factored(s, C):
    s.rfactor(C, s[C].split(C.op.reduce_axis[0], 3)[1])


def a_thread_each(s, C):
    s[C].reorder(C.op.axis[0], *C.op.reduce_axis, C.op.axis[1])
    s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))
    s[C].bind(C.op.axis[1], te.thread_axis("threadIdx.x"))


def across_threads(s, C):
    s[C].bind(C.op.axis[0], te.thread_axis("blockIdx.x"))
    s[C].bind(s[C].split(C.op.reduce_axis[0], 4)[1], te.thread_axis("threadIdx.x"))


def one_thread_stores(s, C):
    thread = te.thread_axis("threadIdx.x")
    s[C].bind(C.op.axis[1], thread)
    s[C].set_store_predicate(thread.var < 5)


CPU_SCHEDULES = [lambda s, C: None, tiled, terms_outermost, cached, factored]
GPU_SCHEDULES = [a_thread_each, across_threads, one_thread_stores]


def run(schedule, args, arrays, target):
    result = np.empty([int(x) for x in args[-1].shape], args[-1].dtype.numpy)
    tl.build(schedule, args, target)(*arrays, result)
    return result


@halves
@pytest.mark.parametrize("schedule", CPU_SCHEDULES + GPU_SCHEDULES)
def test_a_16_bit_sum_is_rounded_once_under_any_schedule(dtype, schedule):
    """Whole numbers make the float32 sum exact, though neither its terms nor it fit 16 bits."""
    A, B = te.placeholder((3, 70), dtype, name="A"), te.placeholder((70, 5), dtype, name="B")
    rng, C = np.random.default_rng(0), product(A, B)
    a, b = rng.integers(-20, 90, (3, 70)), rng.integers(-30, 31, (70, 5))
    s = te.create_schedule(C.op)
    schedule(s, C)
    arrays = [x.astype(C.dtype.numpy) for x in (a, b)]
    for target in ["interp"] + ["llvm"] * (schedule in CPU_SCHEDULES):
        assert (run(s, [A, B, C], arrays, target) == np.float32(a @ b).astype(C.dtype.numpy)).all()


@halves
def test_the_block_form_of_a_16_bit_sum_is_rounded_once(dtype):
    A, B = te.placeholder((2, 3000), dtype, name="A"), te.placeholder((3000, 2), dtype, name="B")
    C = product(A, B)
    c = np.empty((2, 2), C.dtype.numpy)
    tl.build(te.create_prim_func([A, B, C]))(
        np.ones((2, 3000), c.dtype), np.ones((3000, 2), c.dtype), c
    )
    assert (c == np.float32(3000).astype(c.dtype)).all()


def test_a_16_bit_reduction_may_pass_the_types_range_on_the_way():
    X, k = te.placeholder((3,), "float16", name="X"), te.reduce_axis((0, 3))
    times = te.comm_reducer(lambda x, y: x * y, lambda t: 1)
    expected = {
        te.compute((), lambda: times(X[k], axis=k)): 2**10,
        te.compute((), lambda: te.sum(X[k] * X[k] / 2048, axis=k, init=2)): 1026,
    }
    check(None, {X: np.float16([1024, 1024, 1 / 1024])}, expected)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
def test_sums_of_narrow_integers_and_of_their_products_do_not_wrap(dtype):
    X, k = te.placeholder((3000,), dtype, name="X"), te.reduce_axis((0, 3000))
    top = 1 if dtype == "bool" else int(np.iinfo(dtype).max)
    expected = {
        te.compute((), lambda: te.sum(X[k], axis=k)): top * 3000,
        te.compute((), lambda: te.sum(X[k] * X[k], axis=k)): top * top * 3000,
    }
    check(None, {X: np.full(3000, top, dtype)}, expected)


@pytest.mark.parametrize("dtype, a", [("uint8", [200, 100, 3]), ("int8", [127, 0, -128])])
def test_a_sum_of_differences_of_bytes_is_the_true_distance(dtype, a):
    X, k = te.placeholder((3,), dtype, name="X"), te.reduce_axis((0, 3))
    step, gap = X[k] - X[2 - k], a[0] - a[2]
    expected = {
        te.compute((), lambda: te.sum(te.abs(step), axis=k)): 2 * gap,
        te.compute((), lambda: te.sum(step * step, axis=k)): 2 * gap**2,
    }
    check(None, {X: np.array(a, dtype)}, expected)


def test_the_greatest_of_minus_infinities_is_minus_infinity():
    def greatest(X):
        k = te.reduce_axis((0, 3))
        return te.compute((1,), lambda i: te.max(X[k], axis=k))

    assert tl.jit(greatest)(np.full(3, -np.inf, "float32"))[0] == -np.inf


@either_shape
def test_long_float32_sum_is_about_as_exact_as_numpys(symbolic):
    x = np.full(2**25, 0.1, "float32")
    assert_allclose(tl.jit(topi.sum, symbolic=symbolic)(x), x.sum(dtype="float64"), rtol=1e-5)


def test_column_sums_over_a_symbolic_number_of_rows_are_about_as_exact_as_pytorchs():
    x = 250 + 70 * np.random.default_rng(0).random((2**22, 2), "float32")
    total = tl.jit(symbolic={"X": 0})(lambda X: topi.sum(X, axis=0))
    assert_allclose(total(x), x.sum(0, dtype="float64"), rtol=1e-5)


@either_shape
@pytest.mark.parametrize(
    "shape, axis", [((3, 2**20), 1), ((2**14, 300), 0), ((20_000, 3, 7, 11), (0, 2, 3))]
)
def test_a_long_sum_along_any_axes_does_not_drift(shape, axis, symbolic):
    x = np.full(shape, 0.1, "float32")
    total = tl.jit(lambda X: topi.sum(X, axis), symbolic=symbolic)
    assert_allclose(total(x), x.sum(axis, dtype="float64"), rtol=1e-5)


@either_shape
@pytest.mark.parametrize(
    "rows, terms, columns", [(21, 100_000, 70), (2, 50_000, 170), (9, 3000, 33)]
)
def test_a_long_matrix_product_does_not_drift(rows, terms, columns, symbolic):
    a, b = np.full((rows, terms), 0.1, "float32"), np.ones((terms, columns), "float32")
    a *= np.arange(1, rows + 1, dtype="float32")[:, None]
    assert_allclose(tl.jit(product, symbolic=symbolic)(a, b), np.float64(a) @ b, rtol=1e-5)


@either_shape
@pytest.mark.parametrize("width", [(), (5,), (300,)])
def test_a_long_segment_does_not_drift(width, symbolic):
    offsets = np.int32([0, 0, 3, 131, 260, 40_000])
    x = np.full((40_000, *width), 0.1, "float32")
    expected = np.multiply.outer(np.diff(offsets), np.float64(x[0]))
    assert_allclose(tl.jit(topi.segment_sum, symbolic=symbolic)(x, offsets), expected, rtol=1e-5)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan, 3e38])
@pytest.mark.parametrize("place", [0, 5000, 9990])
def test_compensation_keeps_infinities_and_nans(special, place):
    x = np.ones((10_000, 2), "float32")
    x[[place, place + 9, place - 500], 0] = special
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(tl.jit(lambda X: topi.sum(X, 0))(x), x.sum(0))


@pytest.mark.parametrize("terms", [1, 3, 40])
@pytest.mark.parametrize("schedule", [x for x in CPU_SCHEDULES + GPU_SCHEDULES if x is not tiled])
def test_blocks_take_each_term_once_under_any_schedule(schedule, terms):
    A, B, C = matmul(3, 5, 101)
    a, b = whole((3, 101)), whole((101, 5), seed=1)
    s = te.create_schedule(C.op)
    s[C].sum_in_blocks(terms)
    schedule(s, C)
    for target in ["interp"] + ["llvm"] * (schedule in CPU_SCHEDULES):
        assert (run(s, [A, B, C], [a, b], target) == a @ b).all()


def test_blocks_follow_a_reduction_into_its_cache():
    X, k = te.placeholder((1, 10**6), name="X"), te.reduce_axis((0, 10**6))
    S = te.compute((1,), lambda i: te.sum(X[i, k], axis=k), name="S")
    s = te.create_schedule(S.op)
    s[S].sum_in_blocks(100)
    s.cache_write(S, "local")
    x = np.full((1, 10**6), 0.1, "float32")
    assert_allclose(run(s, [X, S], [x], "llvm"), x.sum(dtype="float64"), rtol=1e-5)


def test_blocks_that_cannot_be_made_are_refused():
    A, B, C = matmul(3, 5, 101)
    s = te.create_schedule(C.op)
    with refused(ScheduleError, "'C' in blocks", "at least 1"):
        s[C].sum_in_blocks(0)
    with refused(ScheduleError, "'A' in blocks", "no reduction"):
        s[A].sum_in_blocks(8)
    s[C].sum_in_blocks(8)
    tiled(s, C)
    with refused(ScheduleError, "'C' in blocks", "'i.inner' lies between"):
        tl.lower(s, [A, B, C])
