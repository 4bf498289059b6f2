import random
import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from fuzz.automatic import AnyChoices
from fuzz.cases import HEADER, Case, through_opencl
from fuzz.choices import Choices as Draws
from helpers.gpus import also_compile_as_cuda, needs_nvrtc, opencl, ptx

import tenloom as tl
from tenloom import te, topi
from tenloom.auto.choices import Choices
from tenloom.auto.gpu import rows
from tenloom.auto.scheduler import scheduled
from tenloom.ir.gpu import Launch
from tenloom.ir.visit import statements
from tenloom.target import Target
from tenloom.target.machines import GPU

SMALL = "-max_num_threads=8 -max_shared_memory_per_block=512"


def automatic_failure(seed, target="interp"):
    """What goes wrong when a random pipeline is given the rules' schedule in place of its own."""
    case = Case(Draws(seed))
    definition = case.text.partition("s = te.create_schedule(")[0]
    limits = random.Random(seed).choice([SMALL, "-max_num_threads=6", ""])
    names = {}
    exec(HEADER + definition, names)
    outputs = [names[name] for name in case.expected]
    choices = AnyChoices(seed) if seed % 2 else Choices()
    s = scheduled(outputs, Target(f"opencl {limits}"), choices)
    args = [names[name] for name in [*case.given, *case.expected]]
    kernel = tl.build(s, args, f"{target} {limits}", checks=case.checks)
    tl.build(s, args, f"cuda {limits}")  # It refuses a stage that is in no kernel.
    call = kernel if target == "interp" else lambda *args: through_opencl(kernel, *args)
    return (wrong := case._wrong_result(call)) and f"{wrong}\n{definition}\n{s}"


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.slow
def test_a_random_pipeline_gives_numpys_answer_with_no_race(seed, monkeypatch):
    monkeypatch.setattr(rows, "_FEW_TERMS", 2)  # These pipelines are small.
    assert automatic_failure(seed) is None


def product(A, B):
    k = te.reduce_axis((0, A.shape[1]), "k")
    return te.compute((A.shape[0], B.shape[1]), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")


def normalized(X):
    mean = topi.sum(X, axis=1, keepdims=True) / X.shape[1]
    return (X - mean) * topi.rsqrt(topi.sum((X - mean) * (X - mean), axis=1, keepdims=True))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def convolved(x, w):
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,fcij->nfyx", windows[:, :, ::2, ::2], w)


def recurrence(X, W):
    State = te.placeholder(X.shape, name="State")
    First = te.compute((1, X.shape[1]), lambda _, i: X[0, i], "First")
    k = te.reduce_axis((0, X.shape[1]), "k")
    Mixed = te.compute(X.shape, lambda t, i: te.sum(State[t - 1, k] * W[i, k], k), "Mixed")
    return te.scan(First, te.compute(X.shape, lambda t, i: Mixed[t, i] + X[t, i]), State)


def recurred(x, w):
    states = [x[0]]
    for row in x[1:]:
        states.append(w @ states[-1] + row)
    return np.array(states)


def first_peak(X):
    """Its reducer keeps the earlier of equal values, so the terms must stay in order."""

    def step(x, y):
        return [te.if_then_else(x[1] >= y[1], a, b) for a, b in zip(x, y, strict=True)]

    argmax = te.comm_reducer(step, lambda a, b: (te.const(-1, a), te.min_value(b)))
    k = te.reduce_axis((0, X.shape[1]), "k")
    return te.compute(X.shape[:1], lambda i: argmax((k, X[i, k]), k))[0]


# The definition, NumPy's, the shapes, and how many kernels it should take.
CASES = {
    "broadcast": (lambda A, B: A * 2 + B, lambda a, b: a * 2 + b, [(5, 1, 7), (3, 7)], 1),
    "product": (product, np.matmul, [(19, 37), (37, 21)], 1),
    "epilogue": (
        lambda A, B: topi.transpose(topi.nn.relu(product(A, B))),
        lambda a, b: np.maximum(a @ b, 0).T,
        [(9, 18), (18, 11)],
        1,
    ),
    "gram": (lambda A: product(A, topi.transpose(A)), lambda a: a @ a.T, [(9, 18)], 1),
    "batched": (topi.nn.batch_matmul, lambda a, b: a @ b.mT, [(2, 5, 9), (2, 6, 9)], 1),
    "convolution": (
        lambda X, W: topi.nn.conv2d_nchw(X, W, 2, 1, 1),
        convolved,
        [(2, 3, 7, 9), (5, 3, 3, 3)],
        1,
    ),
    "rows": (lambda X: topi.sum(X, axis=1), lambda x: x.sum(1), [(5, 70)], 1),
    "columns": (lambda X: topi.max(X, axis=0), lambda x: x.max(0), [(20, 300)], 1),
    "total": (topi.sum, np.sum, [(6, 1, 50)], 1),
    "softmax": (topi.nn.softmax, lambda x: softmax(x, 1), [(5, 70)], 1),
    "softmax across": (lambda X: topi.nn.softmax(X, 1), lambda x: softmax(x, 1), [(2, 20, 3)], 1),
    "norm": (
        normalized,
        lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) / 45**0.5,
        [(3, 45)],
        1,
    ),
    "argmax": (first_peak, lambda x: x.argmax(1), [(3, 90)], 1),
    "scan": (recurrence, recurred, [(3, 17), (17, 17)], 2),
}


def arguments(define, shapes, is_symbolic=False):
    sizes = {n: te.var(f"n{n}") for shape in shapes for n in shape if is_symbolic and n > 3}
    inputs = [te.placeholder([sizes.get(n, n) for n in shape]) for shape in shapes]
    return [*inputs, define(*inputs)]


def check(name, target, limits="", is_symbolic=False, choices=None):
    define, reference, shapes, _ = CASES[name]
    args = arguments(define, shapes, is_symbolic)
    s = scheduled(args[-1], Target(f"opencl {limits}"), choices or Choices())
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype("float32") for shape in shapes]
    expected = reference(*arrays)
    out = np.full(np.shape(expected), 77, args[-1].dtype)
    kernel = tl.build(s, args, f"{target} {limits}")
    through_opencl(kernel, *arrays, out) if target == "opencl" else kernel(*arrays, out)
    np.testing.assert_allclose(out, expected, 1e-5, 1e-6, err_msg=str(s))


def kernels(s, args):
    (function,) = tl.lower(s, args, target="cuda").values()
    return sum(isinstance(stmt, Launch) for stmt in statements(function.body))


@pytest.mark.parametrize("name", CASES)
def test_each_kind_of_stage_takes_few_kernels_and_keeps_to_small_limits(name):
    check(name, "interp", SMALL)
    args = arguments(CASES[name][0], CASES[name][2])
    assert kernels(tl.autoschedule(args[-1], "cuda"), args) == CASES[name][3]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.slow
def test_symbolic_sizes_and_other_decisions_give_the_same(name):
    check(name, "interp", "-max_num_threads=16", True, AnyChoices(name))


@pytest.mark.parametrize("name", ["product", "convolution", "softmax"])
def test_the_kernels_run_on_opencl(name):
    opencl()
    check(name, "opencl")


@pytest.mark.parametrize("name", ["product", "softmax"])
def test_a_device_with_one_thread_and_no_shared_memory_is_served(name):
    check(name, "interp", "-max_num_threads=1 -max_shared_memory_per_block=0")


def test_a_large_product_shares_both_operands_and_sums_in_registers():
    args = arguments(product, [(1024, 1024), (1024, 1024)])
    s = tl.autoschedule(args[-1], "cuda")
    scopes = sorted(stage.scope for stage in s.stages if stage.scope)
    assert scopes == ["local"] * 3 + ["shared"] * 2
    also_compile_as_cuda(tl.lower(s, args, target="cuda"))


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("define", "reference", "shapes"),
    [
        (lambda A, B: A - B, np.subtract, [(5, 7), (5, 7)]),
        (lambda A, B: A - B, np.subtract, [(5, 1, 12), (12,)]),
        (lambda A, B: A - B, np.subtract, [(5, 13), (5, 1)]),
        (lambda A: topi.transpose(A, (2, 1, 0)), np.transpose, [(37, 2, 19)]),
    ],
)
def test_a_thread_takes_several_elements_of_a_large_map(
    monkeypatch, define, reference, shapes, is_symbolic
):
    small = replace(GPU, busy_threads=1, block_threads=64)
    monkeypatch.setattr(sys.modules["tenloom.auto.gpu.elements"], "GPU", small)
    monkeypatch.setitem(CASES, "map", (define, reference, shapes, 1))
    check("map", "interp", is_symbolic=is_symbolic)


@needs_nvrtc
def test_a_large_map_moves_16_bytes_at_a_time_and_converts_in_hardware():
    A = te.placeholder((2**20,), "float16")
    code = ptx(tl.build(tl.autoschedule(B := A * A, "cuda"), [A, B], "cuda"))
    assert re.findall(r"(?:ld|st)\.global\S*", code) == ["ld.global.nc.v4.u32", "st.global.v4.u32"]
    assert code.count("cvt.rn.f16.f32") == 8 and code.count(";") < 100


def test_a_long_sum_is_shared_among_blocks():
    args = arguments(topi.sum, [(1_000_003,)])
    s, x = tl.autoschedule(args[-1], "opencl"), np.arange(1_000_003, dtype="float32") % 5
    assert kernels(s, args) == 2
    opencl()
    through_opencl(tl.build(s, args, "opencl"), x, out := np.zeros((), "float32"))
    assert out == x.sum()


@pytest.mark.parametrize("width", [1, 300])
def test_ragged_rows_of_any_width(width):
    Starts, X = te.placeholder((5,), "int32"), te.placeholder((te.var("n"), width))

    def element(i, j):
        p = te.reduce_axis((Starts[i], Starts[i + 1]), "p")
        return te.sum(X[p, j], p)

    Sums = te.compute((4, width), element)
    starts, x = np.int32([0, 0, 41, 42, 50]), np.arange(50 * width, dtype="float32") % 7
    x, out = x.reshape(50, width), np.ones((4, width), "float32")
    tl.build(tl.autoschedule(Sums, "cuda"), [Starts, X, Sums], "interp")(starts, x, out)
    np.testing.assert_array_equal(out, [part.sum(0) for part in np.split(x, starts[1:-1])])
