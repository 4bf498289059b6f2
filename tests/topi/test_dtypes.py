"""16-bit floats are worked on in float32, and mixed types promote."""

import numpy as np
import pytest
from helpers.operators import Run, check, random, run_graph

import tenloom as tl
from tenloom import te, topi
from tenloom.ir.dtype import as_dtype
from tenloom.script import relax as R
from tenloom.topi import nn

TOLERANCE = {"float16": 2e-3, "bfloat16": 1.6e-2}
halves = pytest.mark.parametrize("dtype", TOLERANCE)


def uniform(*shape, dtype, seed=0):
    return np.random.default_rng(seed).random(shape, "float32").astype(as_dtype(dtype).numpy)


def exact(x):
    return x.astype("float64")


@halves
@pytest.mark.parametrize("operator", ["matmul", "einsum", "tensordot", "R.matmul"])
def test_products_of_16_bit_floats_are_summed_in_float32(operator, dtype):
    a, b = uniform(8, 4096, dtype=dtype), uniform(4096, 16, dtype=dtype, seed=1)
    run = {
        "matmul": tl.jit(lambda A, B: topi.matmul(A, B)),
        "einsum": tl.jit(lambda A, B: topi.einsum("ik,kj->ij", A, B)),
        "tensordot": tl.jit(lambda A, B: topi.tensordot(A, B, 1)),
        "R.matmul": lambda a, b: run_graph(R.matmul, a, b),
    }[operator]
    np.testing.assert_allclose(exact(run(a, b)), exact(a) @ exact(b), rtol=TOLERANCE[dtype])


@pytest.mark.parametrize(("operator", "reference"), [(R.variance, np.var), (R.std, np.std)])
def test_float16_variance_is_finite_when_only_single_squares_overflow(operator, reference):
    x = (random(4096) * 100).astype("float16")
    np.testing.assert_allclose(exact(run_graph(operator, x)), reference(exact(x)), rtol=3e-3)


@halves
def test_cumsum_of_16_bit_floats_keeps_rising(dtype):
    got = tl.jit(lambda X: topi.cumsum(X))(np.ones(6000, as_dtype(dtype).numpy))
    np.testing.assert_allclose(exact(got), np.arange(1, 6001), rtol=TOLERANCE[dtype])


def offsets(*values):
    return te.compute((2,), lambda i: te.if_then_else(i == 0, *values))


def zeros(*shape):
    return topi.full(shape, "int32", 0)


def row(x, n=0):
    return topi.take(topi.reshape(x, (-1, x.shape[-1])), n, 0)


def image(x):
    return topi.reshape(x, (1, 40, 8, 5))


def filters(x):
    return topi.reshape(topi.strided_slice(x, [0], [18]), (2, 40, 3, 3))


# Each takes a matrix of 40 by 40.
ROUNDED_ONCE = {
    "dense": lambda x: nn.dense(x, x, row(x)),
    "einsum": lambda x: topi.einsum("ij,jk,kl->il", x, x, x),
    "conv": lambda x: nn.conv2d_nhwc(
        *(topi.transpose(f(x), p) for f, p in [(image, (0, 2, 3, 1)), (filters, (2, 3, 1, 0))]),
        1,
        1,
        1,
    ),
    "winograd": lambda x: nn.conv2d_winograd_nchw(image(x), filters(x), padding=1),
    "group_norm": lambda x: nn.group_norm(image(x), row(x), row(x, 1), 4, 1, (2, 3)),
    "batch_norm": lambda x: nn.batch_norm(x, *[row(x)] * 4, training=True)[0],
    "leaky_relu": lambda x: nn.leaky_relu(-x, 0.013),
    "elemwise_sum": lambda x: topi.elemwise_sum([row(x, n) for n in range(20)]),
    "cumprod": lambda x: topi.cumprod(topi.clip(x, 0.75, None), 1),
    "prod": lambda x: topi.prod(topi.clip(x, 0.75, None), 1),
    "scatter": lambda x: topi.scatter_nd(x, zeros(1, 40), x, "add"),
    "sparse_dense": lambda x: nn.sparse_dense(x, row(x), zeros(40), offsets(0, 40)),
    "sparse_add": lambda x: nn.sparse_add(
        topi.expand_dims(row(x), 0), row(x), zeros(40), offsets(0, 40)
    ),
    "segment_mean": lambda x: topi.segment_mean(x, offsets(0, 40)),
    "gradient": lambda x: te.gradient(topi.matmul(x, w := topi.identity(x)), w, x)[0],
}


@halves
@pytest.mark.parametrize("name", ROUNDED_ONCE)
@pytest.mark.slow
def test_16_bit_floats_keep_their_type_and_are_rounded_once(name, dtype):
    x = uniform(40, 40, dtype=dtype)
    got, wanted = (Run(ROUNDED_ONCE[name], y, target="llvm").outputs[0] for y in (x, exact(x)))
    assert got.dtype == x.dtype
    half_a_step = {"float16": 2**-11, "bfloat16": 2**-8}[dtype]
    np.testing.assert_allclose(exact(got), wanted, rtol=1.02 * half_a_step, atol=1e-6)


def test_gelu_tanh_keeps_float16():
    assert run_graph(R.nn.gelu_tanh, np.float16([-1, 0, 1])).dtype == np.float16


def test_a_number_that_float16_cannot_hold_still_scales_it():
    x = np.full(70_000, 700, "float16")
    got = run_graph(lambda a: a / a.struct_info.shape[0] + a * 1e-8 * 1e5, x, symbolic=[0])
    np.testing.assert_allclose(got, np.full_like(x, 0.71), rtol=5e-3, strict=True)


def test_a_blur_of_a_uint8_image_does_not_truncate_its_filter():
    pixels, blur = np.full((1, 1, 4, 4), 80, "uint8"), np.full((1, 1, 2, 2), 0.25, "float32")
    wanted = np.full((1, 1, 3, 3), 80, "float32")
    np.testing.assert_allclose(tl.jit(lambda X, W: nn.conv2d(X, W, 1, 0, 1))(pixels, blur), wanted)
    np.testing.assert_allclose(run_graph(R.nn.conv2d, pixels, blur), wanted, strict=True)


def test_the_sum_of_a_uint8_image_does_not_wrap():
    x = np.full((32, 64), 100, "uint8")
    assert tl.jit(topi.sum)(x) == run_graph(R.sum, x) == x.sum()


BYTES, FRACTIONS = np.uint8([[200, 3], [100, 255]]), np.float32([[0.5, -1.25], [300, 2]])
WIDE = BYTES.astype("int64")
PROMOTED = {
    "bytes": (lambda b, f: topi.matmul(b, b), lambda b, f: b @ b, WIDE @ WIDE),
    "shorts": (
        lambda b, f: nn.dense(*[b.astype("int16")] * 2),
        lambda b, f: R.linear(*[b.astype("int16")] * 2),
        WIDE @ WIDE.T,
    ),
    "bias": (
        lambda b, f: nn.dense(b, b, row(f)),
        lambda b, f: R.linear(b, b, FRACTIONS[0]),
        np.float32(WIDE @ WIDE.T + FRACTIONS[0]),
    ),
    "out_dtype": (
        lambda b, f: nn.matmul(f, f, out_dtype="int32"),
        lambda b, f: R.matmul(f, f, "int32"),
        np.int32(FRACTIONS @ FRACTIONS),
    ),
    "einsum": (lambda b, f: topi.einsum("ij->", b), lambda b, f: R.einsum([b], "ij->"), WIDE.sum()),
    "prod": (lambda b, f: topi.prod(b), lambda b, f: R.prod(b), WIDE.prod()),
    "mean": (None, lambda b, f: R.mean(b), np.float32(WIDE.mean())),
    "elemwise_sum": (lambda b, f: topi.elemwise_sum([b, b]), None, 2 * WIDE),
    "concatenate": (
        lambda b, f: topi.concatenate([f, b]),
        lambda b, f: R.concat([f, b]),
        np.concatenate([FRACTIONS, BYTES]),
    ),
    "clip": (
        lambda b, f: topi.clip(b, 3.5, 300),
        lambda b, f: R.clip(b, 3.5, 300),
        np.float32(WIDE.clip(3.5)),
    ),
    "where": (
        lambda b, f: topi.where(f > 0, b, -1),
        lambda b, f: R.where(f > 0, b, -1),
        np.int16(np.where(FRACTIONS > 0, WIDE, -1)),
    ),
    "full_like": (
        lambda b, f: topi.full_like(b, 0.5),
        lambda b, f: R.full_like(b, 0.5),
        np.full((2, 2), 0.5, "float32"),
    ),
    "pad": (
        lambda b, f: nn.pad(b, 1, pad_value=-1),
        lambda b, f: R.nn.pad(b, [1] * 4, -1),
        np.int16(np.pad(WIDE, 1, constant_values=-1)),
    ),
    "dilate": (
        lambda b, f: nn.dilate(b, [1, 2], np.inf),
        None,
        np.float32([[200, np.inf, 3], [100, np.inf, 255]]),
    ),
    "sequence_mask": (lambda b, f: topi.sequence_mask(b, zeros(2), 0.5), None, 0 * FRACTIONS + 0.5),
    "scale_shift": (
        lambda b, f: nn.scale_shift_nchw(b, row(f), row(f, 1)),
        None,
        BYTES * FRACTIONS[0] + FRACTIONS[1],
    ),
    "scatter": (
        lambda b, f: topi.scatter_elements(b, zeros(2, 2), f, 0, "add"),
        None,
        np.stack([BYTES[0] + FRACTIONS.sum(0), BYTES[1]]),
    ),
}


@pytest.mark.parametrize("name", PROMOTED)
def test_mixed_types_promote_and_narrow_integers_widen(name):
    in_topi, in_graph, wanted = PROMOTED[name]
    if in_topi:
        check(in_topi, wanted, BYTES, FRACTIONS, symbolic=(), tolerance=0)
    if in_graph:
        got = run_graph(in_graph, BYTES, FRACTIONS, target="interp")
        np.testing.assert_array_equal(got, np.asarray(wanted), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value", "wanted"),
    [
        ("bool", 1.0, "bool"),
        ("int8", 2**40, "int64"),
        ("uint64", -1, "float32"),
        ("int32", 1e300, "float64"),
        ("float16", -np.inf, "float16"),
        ("float16", -1e9, "float32"),
    ],
)
def test_a_value_to_fill_with_is_never_wrapped_or_made_infinite(dtype, value, wanted):
    x = np.ones(1, dtype)
    check(lambda a: nn.pad(a, 1, 0, value), np.array([value, 1], wanted), x, tolerance=0)


def test_a_limit_that_no_element_passes_leaves_the_type():
    check(lambda a: topi.clip(a, -1e9, 1), np.float16([-2, 1]), np.float16([-2, 2]))
