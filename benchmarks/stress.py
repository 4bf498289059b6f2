"""How tenloom bears size and repetition. Each figure comes from a process of its own, on Linux."""

from __future__ import annotations

import gc
import os
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import stress_models as models
from harness import table

import tenloom as tl
from tenloom import te
from tenloom.schedule.schedule import Schedule
from tenloom.tensor.tensor import Tensor

T = TypeVar("T")
Program = tuple[Schedule, list[Tensor]]

BUILDS, CALLS, MODEL_CALLS, LAYERS = 2000, 1_000_000, 100_000, 50
ROWS, COLUMNS = 32_771, 65_537  # Their product is just over 2**31.
SHAPES = {
    "terms": ("Terms of one expression", 1000),
    "root": ("Stages in a chain", 100),
    "inlined": ("Stages, inlined", 100),
    "attached": ("Stages, at a loop of the last", 100),
    "automatic": ("Stages, with `tl.autoschedule`", 100),
}


def apart(function: Callable[..., T], *args: Any) -> T:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def peak_megabytes() -> float:
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def large(shape: str, size: int) -> Program:
    """On an input of ones, each element of the result is `size + 1`."""
    chain = [te.placeholder((16 + size,), "int32", name="A")]
    if shape == "terms":
        chain.append(te.compute((16,), lambda i: sum(chain[0][i + j] for j in range(size + 1))))
    else:
        for number in range(size):
            chain.append(te.compute((16,), lambda i: chain[-1][i] + 1, name=f"T{number}"))
    first, *between, last = chain
    if shape == "automatic":
        return tl.autoschedule(last), [first, last]
    s = te.create_schedule(last.op)
    outer, _ = s[last].split(last.op.axis[0], factor=4)
    for tensor in between:
        if shape == "inlined":
            s[tensor].compute_inline()
        elif shape == "attached":
            s[tensor].compute_at(s[last], outer)
    return s, [first, last]


def cost_of_building(shape: str, size: int) -> tuple[float, float]:
    """Seconds, and megabytes at the peak, once a small build has loaded the compiler."""
    tl.build(*large(shape, 2))
    memory, start = resident_megabytes(), time.perf_counter()
    kernel = tl.build(*large(shape, size))
    cost = time.perf_counter() - start, peak_megabytes() - memory
    kernel(np.ones(16 + size, "int32"), out := np.zeros(16, "int32"))
    assert (out == size + 1).all()
    return cost


def cost_of_compiling(layer: str, count: int) -> tuple[float, float]:
    """As `cost_of_building`, for a model of so many layers. No kernel comes from the disk."""
    os.environ["TENLOOM_CACHE_MB"] = "0"
    x, proto = np.ones(models.SHAPE, "float32"), models.stack(layer, count)
    tl.compile(models.stack("out = Neg(in)", 1))
    memory, start = resident_megabytes(), time.perf_counter()
    model = tl.compile(proto, (x,))
    cost = time.perf_counter() - start, peak_megabytes() - memory
    np.testing.assert_allclose(model(x), models.reference(proto, x), 1e-3)
    return cost


def growth() -> str:
    works = [(label, cost_of_building, shape, size) for shape, (label, size) in SHAPES.items()]
    works += [(label, cost_of_compiling, x, LAYERS) for label, x in models.LAYERS.items()]
    rows = []
    for label, cost, work, size in works:
        small, big = (apart(cost, work, n) for n in (size, 10 * size))
        rows.append(
            [
                f"{label}: {size:,} and {10 * size:,}",
                f"{small[0]:.2f} s and {big[0]:.2f} s, {big[0] / small[0]:.1f}x",
                f"{small[1]:.1f} MB and {big[1]:.1f} MB",
            ]
        )
    return table(["Ten times the size", "Time to define and build", "Memory added"], rows)


def unrolled() -> Program:
    A = te.placeholder((1000, 1000, 1000), name="A")
    s = te.create_schedule((B := A + 1).op)
    for axis in B.op.axis:
        s[B].unroll(axis)
    return s, [A, B]


def wide() -> Program:
    A = te.placeholder((4,), "float32x1000000", name="A")
    return te.create_schedule((B := A + A).op), [A, B]


def doubling() -> Program:
    chain = [te.placeholder((2**30,), name="A")]
    for power in reversed(range(30)):
        chain.append(te.compute((2**power,), lambda i: chain[-1][2 * i] + chain[-1][2 * i + 1]))
    s = te.create_schedule(chain[-1].op)
    for tensor in chain[1:-1]:
        s[tensor].compute_inline()
    return s, [chain[0], chain[-1]]


def seconds_to_refuse(program: Callable[[], Program]) -> float:
    start = time.perf_counter()
    try:
        tl.build(*program())
    except tl.TenloomError:
        return time.perf_counter() - start
    raise AssertionError(f"{program.__name__} was built")


def seconds_to_refuse_model(depth: int, calls: int) -> float:
    proto, start = models.nested_functions(depth, calls), time.perf_counter()
    try:
        tl.compile(proto)
    except tl.TenloomError:
        return time.perf_counter() - start
    raise AssertionError("the model was compiled")


def refusals() -> str:
    programs = {
        "Unrolling 10⁹ iterations": unrolled,
        "A vector of 10⁶ lanes": wide,
        "Inlining that makes 2³⁰ reads": doubling,
    }
    rows = [[label, f"{apart(seconds_to_refuse, x):.2f} s"] for label, x in programs.items()]
    functions = {"A model of 10²⁰ nodes": (21, 10), "A model nested 10,000 deep": (10_000, 1)}
    rows += [[k, f"{apart(seconds_to_refuse_model, *x):.2f} s"] for k, x in functions.items()]
    return table(["Past a limit", "Refused after"], rows)


def shifted(A: Tensor, amount: int) -> Tensor:
    """It has scratch, and a constant that makes each build another program."""
    B = te.compute(A.shape, lambda i: A[i] + amount, name="B")
    return te.compute(A.shape, lambda i: B[A.shape[0] - 1 - i], name="C")


def threaded(amount: int) -> Any:
    A = te.placeholder((te.var("n"),), "int32", name="A")
    s = te.create_schedule((C := shifted(A, amount)).op)
    s[C].parallel(C.op.axis[0])
    return tl.build(s, [A, C])


def memory_over(work: str, count: int) -> list[float]:
    """Megabytes resident after each quarter of the repetitions."""
    a, out = np.zeros((2, 8), "int32")
    kernel, function = threaded(1), tl.jit(shifted)
    marks = []
    for number in range(count):
        if work == "build":
            threaded(number)(a, out)
        elif work == "call":
            kernel(a, out)
        else:
            out = function(a, 1)
        assert out[0] == (number if work == "build" else 1)
        if (number + 1) % (count // 4) == 0:
            marks.append(resident_megabytes())
    return marks


def memory_over_shapes() -> list[float]:
    """As `memory_over`, for a Transformer layer. Its calls have 4,096 shapes, in a random order."""
    model = tl.compile(models.stack(models.LAYERS["Transformer layers"], 1, "n, 1, length, 32"))
    rng, marks = np.random.default_rng(0), []
    for _ in range(4):
        for n, length in rng.integers(1, [17, 257], (MODEL_CALLS // 4, 2)):
            assert model(np.ones((n, 1, length, 32), "float32")).shape[2] == length
        marks.append(resident_megabytes())
    return marks


def repetition() -> str:
    works = [
        ("builds, each called and dropped", "build", BUILDS),
        ("calls of a kernel with scratch", "call", CALLS),
        ("calls of a `jit` function", "jit", CALLS),
    ]
    rows = [
        [f"{count:,} {label}", *(f"{x:.1f} MB" for x in apart(memory_over, work, count))]
        for label, work, count in works
    ]
    label = f"{MODEL_CALLS:,} calls of a model, with changing shapes"
    rows.append([label, *(f"{x:.1f} MB" for x in apart(memory_over_shapes))])
    return table(["Memory resident after", "A quarter", "Half", "Three quarters", "All"], rows)


def past_two_billion(way: str) -> float:
    """Seconds to write one array of bytes from another, and then to check every element."""

    def upside_down(A: Tensor) -> Tensor:
        return te.compute(A.shape, lambda i, j: ~A[A.shape[0] - 1 - i, j], name="B")

    pattern = np.random.default_rng(0).integers(0, 255, ROWS + COLUMNS, "uint8")
    a = np.lib.stride_tricks.sliding_window_view(pattern, COLUMNS)[:ROWS].copy()
    if way == "jit":
        kernel = tl.jit(upside_down).build(a)
    else:
        shape = (te.var("m"), te.var("n")) if way == "symbolic" else a.shape
        A = te.placeholder(shape, "uint8", name="A")
        s = te.create_schedule((B := upside_down(A)).op)
        rows, columns = B.op.axis
        s[B].parallel(s[B].fuse(rows, s[B].split(columns, factor=4096)[0]))
        kernel = tl.build(s, [A, B], "c" if way == "c" else "llvm")
    start = time.perf_counter()
    kernel(a, b := np.zeros(a.shape, "uint8"))
    assert all(np.array_equal(~x, y) for x, y in zip(a[::-1], b, strict=True))
    return time.perf_counter() - start


def large_tensors() -> str:
    ways = {
        "constant": "A fused, parallel loop",
        "symbolic": "The same, with symbolic sizes",
        "c": 'The same, for target `"c"`',
        "jit": "`tl.jit`",
    }
    rows = [[label, f"{apart(past_two_billion, way):.1f} s"] for way, label in ways.items()]
    return table([f"{ROWS * COLUMNS:,} elements read and written", "Run and checked in"], rows)


def report() -> str:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENLOOM_CACHE_DIR"] = folder
        return "\n\n".join(part() for part in (growth, refusals, repetition, large_tensors))


if __name__ == "__main__":
    print(report())
