"""A tensor has one value for all its readers, wherever a multiply may be fused into an add."""

import platform

import numpy as np
import pytest
from helpers import gpus
from helpers.arrays import stale
from helpers.every_target import EVERY_TARGET, needs_cc
from numpy.testing import assert_allclose, assert_array_equal

import tenloom as tl
from tenloom import relax, te, topi
from tenloom.script import relax as R

N = 37  # Some vectors, and a tail.
FMA = "llvm -mtriple=x86_64-linux-gnu -mcpu=haswell"
FORMULAS = {
    "product": lambda a, b, c: a * b,
    "negated product": lambda a, b, c: -(a * b),
    "multiply-add": lambda a, b, c: a * b + c,
    "multiply-subtract": lambda a, b, c: a * b - c,
    "two products": lambda a, b, c: c * a - a * b,
    "product of a multiply-add": lambda a, b, c: (c - a * b) * b,
}


def noise(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def run(s, args, target, *inputs):
    outputs = [stale(tuple(map(int, x.shape)), str(x.dtype)) for x in args[len(inputs) :]]
    tl.build(s, args, target)(*inputs, *outputs)
    return outputs


def row_formula(formula, dtype="float32"):
    """`A * B` is the same all along a row, so a vector loop over a row takes it out."""
    A, B, C = (te.placeholder(shape, dtype) for shape in ((N,), (N,), (N, N)))
    T = te.compute((N, N), lambda i, j: FORMULAS[formula](A[i], B[i], C[i, j]), "T")
    arrays = [noise(*map(int, x.shape), dtype=dtype, seed=n) for n, x in enumerate((A, B, C))]
    return [A, B, C], T, arrays


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_an_inlined_tensor_is_the_same_for_a_vector_reader_and_a_scalar_one(formula, dtype, target):
    inputs, T, (a, b, c) = row_formula(formula, dtype)
    Copy = te.compute(T.shape, lambda i, j: T[i, j])
    Gap = te.compute(T.shape, lambda i, j: T[i, j] - Copy[i, j])
    s = te.create_schedule(Gap.op)
    s[T].compute_inline()
    s[Copy].vectorize(Copy.op.axis[1])
    copy, gap = run(s, [*inputs, Copy, Gap], target, a, b, c)
    assert_array_equal(gap, 0)
    expected = np.broadcast_to(FORMULAS[formula](a[:, None], b[:, None], c), copy.shape)
    assert_allclose(copy, expected, atol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("is_inlined", [True, False])
@pytest.mark.parametrize("formula", FORMULAS)
def test_a_tensor_that_is_also_an_output_is_what_its_reader_saw(formula, is_inlined):
    inputs, Part, arrays = row_formula(formula)
    T = te.compute(Part.shape, lambda i, j: (Part[i, j] + 1) * 0.3)
    Out = te.compute(T.shape, lambda i, j: T[i, j] + inputs[2][i, j])
    s = te.create_schedule(Out.op)
    s[Part].compute_inline()
    s[T].compute_inline() if is_inlined else s[T].compute_at(s[Out], Out.op.axis[0])
    t, out = run(s, [*inputs, T, Out], "llvm", *arrays)
    assert_array_equal(out, t + arrays[2])


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize("second", [lambda i: i, lambda i: N - 1 - i], ids=["same", "mirrored"])
def test_a_product_that_one_reader_reads_twice_is_rounded_both_times(second, target):
    X = te.placeholder((N,))
    T = te.compute(X.shape, lambda i: X[i] * 0.3)
    Gap = te.compute(X.shape, lambda i: T[i] - T[second(i)])
    s, x = te.create_schedule(Gap.op), noise(N)
    s[T].compute_inline()
    t = x * np.float32(0.3)
    assert_array_equal(run(s, [X, Gap], target, x)[0], t - t[second(np.arange(N))])


def test_a_product_is_the_same_where_its_padding_is_simplified_away_and_where_it_is_not():
    X, Z = te.placeholder((N,)), te.placeholder((N,))
    T = te.compute((N + 1,), lambda i: te.if_then_else(i < N, X[i] * 0.3, 0.0))
    Out = te.compute((N, 2), lambda i, j: T[i + j] + Z[i])
    s, x, z = te.create_schedule(Out.op), noise(N), noise(N, seed=1)
    s[T].compute_inline()
    s[Out].unroll(Out.op.axis[1])
    t = np.append(x * np.float32(0.3), np.float32(0))
    expected = np.stack([t[:-1] + z, t[1:] + z], axis=1)
    assert_array_equal(run(s, [X, Z, Out], "llvm", x, z)[0], expected)


def test_a_multiply_add_is_the_same_where_its_product_is_a_constant():
    X = te.placeholder((N,))
    T = te.compute((8, N), lambda i, j: i.astype("float32") * 0.3 + X[j])
    Copy = te.compute(T.shape, lambda i, j: T[i, j])
    Gap = te.compute(T.shape, lambda i, j: T[i, j] - Copy[i, j])
    s = te.create_schedule(Gap.op)
    s[T].compute_inline()
    s[Copy].unroll(Copy.op.axis[0])
    assert_array_equal(run(s, [X, Gap], "llvm", noise(N))[0], 0)


def test_overlapping_tiles_compute_the_same_element_alike():
    X, Y = te.placeholder((N,), "float32"), te.placeholder((64,), "float32")
    T = te.compute((N, 64), lambda i, j: X[i] * 0.3 + Y[j])
    Pairs = te.compute((N, 48, 2), lambda i, j, k: T[i, j + k])
    s = te.create_schedule(Pairs.op)
    s[T].compute_at(s[Pairs], s[Pairs].split(Pairs.op.axis[1], 8)[0])
    s[T].vectorize(s[T].split(T.op.axis[1], 8)[1])
    (pairs,) = run(s, [X, Y, Pairs], "llvm", noise(N), noise(64, seed=1))
    assert_array_equal(pairs[:, 1:, 0], pairs[:, :-1, 1])


def padded_scores():
    x, mask = noise(4, 40), np.zeros((4, 40), "float32")
    mask[1] = np.finfo("float32").min
    scores = (x.astype("float64") + mask) * 0.3
    weights = np.exp(scores - scores.max(axis=1, keepdims=True))
    return x, mask, weights / weights.sum(axis=1, keepdims=True)


def scaled_softmax(X, M):
    return topi.nn.softmax((X + M) * 0.3)


@pytest.mark.parametrize("through", ["jit", "symbolic", "graph"])
def test_softmax_of_scaled_scores_is_finite_for_a_padded_row(through):
    x, mask, expected = padded_scores()
    if through == "graph":
        X, M = (relax.Var(name, R.Tensor(x.shape, "float32")) for name in "XM")
        builder = relax.BlockBuilder()
        with builder.function("main", [X, M]):
            builder.emit_func_output(builder.emit(R.nn.softmax((X + M) * 0.3)))
        machine = relax.VirtualMachine(relax.build(builder.get(), "llvm"), tl.cpu())
        got = machine["main"](x, mask).numpy()
    else:
        got = tl.jit(scaled_softmax, symbolic=through == "symbolic")(x, mask)
    assert_allclose(got, expected, atol=1e-6)


def scheduled_softmax(target):
    args = [te.placeholder((4, 40)), te.placeholder((4, 40))]
    args.append(scaled_softmax(*args))
    return tl.autoschedule(args[-1], target), args


@needs_cc
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
def test_a_c_compiler_that_fuses_all_it_can_keeps_a_tensor_to_one_value(monkeypatch):
    monkeypatch.setenv("CC", "cc -march=native -ffp-contract=fast")
    x, mask, expected = padded_scores()
    assert_allclose(run(*scheduled_softmax("c"), "c", x, mask)[0], expected, atol=1e-6)


def test_opencl_keeps_a_tensor_to_one_value():
    x, mask, expected = padded_scores()
    module = tl.build(*scheduled_softmax("opencl"), "opencl")
    assert "FP_CONTRACT OFF" in module.get_source()
    assert_allclose(gpus.run(module, x, mask, stale(x.shape))[-1], expected, atol=1e-6)


def test_nvidias_compilers_are_given_a_multiply_that_they_may_not_fuse():
    module = tl.build(*scheduled_softmax("nvptx"), "nvptx").imported_modules[0]
    scaling = [x.split()[0] for x in module.object_code.decode().splitlines() if "3E99999A" in x]
    assert set(scaling) == {"mul.rn.f32"}
    module = tl.build(*scheduled_softmax("cuda"), "cuda")
    assert "__fmul_rn" in module.get_source() and "* 0.3f" not in module.get_source()
    assert not gpus.HAS_NVRTC or "mul.rn.f32" in gpus.ptx(module)


def test_a_product_that_one_sum_reads_again_and_again_is_still_fused():
    A, k = te.placeholder((64, 64)), te.reduce_axis((0, 8))
    Squares = A * A
    Out = te.compute((64, 56), lambda i, j: te.sum(Squares[i, j + k], axis=k))
    s = te.create_schedule(Out.op)
    s[Squares].compute_inline()
    assert "vfmadd" in tl.build(s, [A, Out], FMA).get_source("asm")


@pytest.mark.parametrize(
    "function",
    [
        topi.matmul,
        lambda A, B: topi.sum(A * B, axis=1),
        lambda A, B: topi.sum(topi.expand_dims(A, 2) * B, axis=1),
        lambda A, B: topi.sum(topi.transpose(A * B), axis=0),
        lambda A, B: A * 0.3 + B,
        lambda A, B: te.compute(A.shape, lambda i, j: A[i, j] * B[i, j] + 1) / (A + B),
    ],
)
def test_a_product_with_one_reader_is_still_fused(function):
    A, B = te.placeholder((64, 64)), te.placeholder((64, 64))
    Out = function(A, B)
    assembly = tl.build(tl.autoschedule(Out, FMA), [A, B, Out], FMA).get_source("asm")
    assert "vfmadd" in assembly and "vmul" not in assembly


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_tensor_of_several_inlined_stages_is_fused_alike_for_all_its_readers(formula):
    inputs = [te.placeholder(shape) for shape in ((N, 1), (N, 1), (N, N))]
    A, B, C = (topi.broadcast_to(x, (N, N)) for x in inputs)
    T = FORMULAS[formula](A, B, C)
    Copy = te.compute(T.shape, lambda i, j: T[i, j])
    Gap = te.compute(T.shape, lambda i, j: T[i, j] - Copy[i, j])
    s = te.create_schedule(Gap.op)
    for stage in s.stages:
        if isinstance(stage.op, te.ComputeOp) and stage not in (s[Copy], s[Gap]):
            stage.compute_inline()
    s[Copy].vectorize(Copy.op.axis[1])
    arrays = [noise(*map(int, x.shape), seed=n) for n, x in enumerate(inputs)]
    copy, gap = run(s, [*inputs, Copy, Gap], "llvm", *arrays)
    assert_array_equal(gap, 0)
    assert_allclose(copy, np.broadcast_to(FORMULAS[formula](*arrays), copy.shape), atol=1e-5)
    has_sum = formula not in ("product", "negated product")
    assert ("multiply_add" in str(tl.lower(s, [*inputs, Gap]))) == has_sum


def test_a_multiply_add_with_two_readers_is_still_fused_and_prints_as_text_that_parses():
    inputs, T, _ = row_formula("two products")
    Out = te.compute(T.shape, lambda i, j: T[i, j] + T[j, i])
    s = te.create_schedule(Out.op)
    s[T].compute_inline()
    module = tl.lower(s, [*inputs, Out], target=FMA)
    assert "vfnmadd" in tl.build(module, target=FMA).get_source("asm")
    assert tl.ir.structural_equal(tl.script.from_source(module.script()), module)
    assert tl.ir.structural_equal(tl.ir.load_json(tl.ir.save_json(module)), module)
